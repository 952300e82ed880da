"""Written against release b5ea3de. Never edit it to suit a later one."""

import json
from pathlib import Path

import weber_mi as wm

RUN = "run --model ./model --domain mine.toml --domain years --quick --device cpu --out run"
RUN += " --only behaviour,causal --permutations 99 --resamples 99"
OTHERS = [
    "import --trials trials.csv --out imported",
    "import --trials trials.csv --out imported",
    "corpus --counts counts.json --out corpus",
]


def results():
    Path("counts.json").write_text(json.dumps([[n, 10**6 // n] for n in range(1, 1001)]))
    lm, task = wm.load("./model", device="cpu"), wm.comparisons("mine.toml").sample(3)
    activations = lm.capture(wm.probes("mine.toml"))
    direction = wm.fit_direction(activations, layer=1)
    space = wm.fit_subspace(activations, layer=1, rank=2)
    halved = [("blocks.1.hook_resid_pre", lambda stream, hook: stream / 2)]
    return {
        "thousands": wm.Domain.load("grams.csv").table()["value"],
        "distances": activations.distances().cosine[1, :5],
        "geometry": wm.geometry(activations, permutations=99).table["rho"].dropna()[:3],
        "score": lm.score(["It is", "We saw"], ["3", " 12"], hooks=halved).ravel(),
        "choose": lm.choose(task).table["logp_a"],
        "steer": wm.causal(lm.steer(task, direction)).table["delta_p"],
        "ablate": wm.effects(lm.ablate(task, space)).table["effect"],
        "read_rdms": wm.read_rdms(activations.distances().euclidean, "mine.toml").cosine[1, :5],
        "opened": wm.open_run("run")["activations/mine"].states[1, 0, 0],
    }
