"""Written against release 2ce20d5. tests/test_releases.py applies the changelog's steps to it."""

import pandas as pd

import weber_mi as wm

RUN = "run --model ./model --domain mine.toml --domain years --quick --device cpu --out run"
RUN += " --only behaviour,causal --permutations 99 --resamples 99"
OTHERS = ["check --domain mine.toml --model ./model", "import --trials trials.csv --out imported"]
KEY = wm.Key("scores", "mine", "digits")


def digits(lm, prefix):
    return pd.DataFrame({"logp": lm.score(prefix, list("123"))[0]})


def results():
    lm = wm.load("./model", device="cpu")
    words = {"a_larger": "down", "b_larger": "up"}
    own = wm.Task(questions="From {a} to {b} it went", options=words)
    task = wm.comparisons("mine.toml", own).sample(3)
    activations = lm.capture(wm.probes("mine.toml"), layers=[1, 2])
    states = activations.centroids(1)
    wm.Direction.from_vector(states[-1] - states[0], activations, layer=1).save("mine.safetensors")
    direction = wm.Direction.load("mine.safetensors")
    experiment = wm.Experiment(
        name="digits",
        measure=lambda run: [wm.Measurement(KEY, digits, {"prefix": "It is"})],
        analyse=lambda run, tables: {"digits": run[KEY].table},
        tables=("digits",),
    )
    options = {"domains": ["mine.toml"], "only": ["precision"], "device": "cpu", "quick": True}
    run = wm.run("./model", out="own", experiments=[experiment], **options)
    trials = lm.comparison_map(wm.comparisons("numerical", "rose_fell"), range(10, 40), pairs=200)
    texts = {"corrupt": "From 7 to 3 it went", "options": ["up", "down"]}
    halved = [("blocks.1.hook_resid_pre", lambda stream, hook: stream / 2)]
    replies = pd.DataFrame({"value": [10, 20, 40, 80], "estimate": ["9", "21.", "about 35", "70"]})
    return {
        "thousands": wm.Domain.load("grams.csv").table()["value"],
        "score": lm.score(["It is", "We saw"], ["3", " 12"], hooks=halved).ravel(),
        "map": trials.table.sort_values(["value_a", "value_b"])["logp_a"][:5],
        "k": wm.psychophysics(trials).table["k"].fillna(0),
        "texts": lm.patch("From 3 to 7 it went", "mlp0", at="all", **texts).table["change"],
        "stevens": wm.estimation(wm.read_estimates(replies)).table["stevens"],
        "ability": wm.open_run("run").table("ability")["answer"].eq("yes"),
        "capture": lm.capture(task, at="b.last", site="mlp").states[0, 0],
        "choose": lm.choose(task).table["logp_b"],
        "shift": wm.effects(lm.shift(task, direction, controls=2)).table["effect"],
        "patch": lm.patch(wm.comparisons("years").sample(2), ["mlp0"], at="a").table["change"],
        "experiment": run.table("digits")["logp"],
        "opened": wm.open_run("run").table("pilot")["accuracy"],
    }
