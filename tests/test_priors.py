"""`weber-mi priors`: planted codes and observers, and one model that is really trained."""

import shutil
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
import pytest
import submitit
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import weber_mi as wm
from weber_mi.experiments.scale import design as planted
from weber_mi.experiments.sweep import Sweep
from weber_mi.hooks.text.asking import Asker
from weber_mi.hooks.text.encoding import Encoder
from weber_mi.priors import report as priors_report
from weber_mi.priors import training
from weber_mi.priors.fits import PREDICTIONS, CodeFit
from weber_mi.priors.stimuli import NUMBERS, PRIORS, PROBED, Prior, domain, examples
from weber_mi.priors.study import Study, is_done
from weber_mi.priors.summary import cautions, over_seeds, predictions, summary
from weber_mi.priors.sweep import sweep_priors
from weber_mi.priors.tally import tally_code, win_shares

ITEMS = pd.DataFrame({"text": PROBED.astype(str), "value": 1.0 * PROBED, "unit": "", "n_tokens": 1})
ONE = {"priors": ["power-1"], "tasks": ["compare"], "tokens": ["number"], "seeds": 1, "steps": 600}


def code(scale, prior, seed=0, examples=10**6):
    made = planted.CODES["noise"] if scale is None else planted.straight(scale)
    data = planted.plant(made, ITEMS, np.random.default_rng(seed))
    # Far from the origin, cosine distance is the squared Euclidean one, and doesn't bend the code.
    return CodeFit(replace(data, cosine=data.euclidean**2), prior, examples)


@pytest.mark.parametrize(("name", "power"), PREDICTIONS.items())
def test_each_predicted_code_is_recovered(name, power):
    """Under 1/n^1.5, the three codes are powers of n, which owe nothing to `Prior.line`."""
    exponent = 1 - 1.5 * power
    found = code(lambda n: n**exponent, PRIORS["power-1.5"])
    row, line = found.table([1]).iloc[0], found.line()
    assert (row.exponent, row.power) == pytest.approx((exponent, power), abs=0.15)
    misses = {each: abs(line.place - line[each.replace(" ", "_")]).mean() for each in PREDICTIONS}
    assert min(misses, key=misses.get) == name


def test_the_line_of_a_faint_code_is_found_too():
    found = code(lambda n: 1 / n, PRIORS["power-2"])
    noise = np.random.default_rng(0).standard_normal(found.cosine.shape[1])
    found.cosine = found.cosine / found.cosine.std() + 4 * noise
    line = found.line()
    assert found.table([0]).order[0] < 0.2 and abs(line.place - line.efficient_coding).mean() < 0.1


@pytest.mark.parametrize("prior", ["power-1", "two-peaked"])
def test_a_tally_of_wins_passes_for_efficient_coding(prior):
    shares = win_shares(examples(PRIORS[prior], "compare", 10**5, np.random.default_rng(0)))
    assert abs(shares - PRIORS[prior].density.cumsum()).mean() < 0.04
    row = CodeFit(tally_code(shares), PRIORS[prior], 10**5).table().iloc[0]
    assert row.power == pytest.approx(1, abs=0.1)


def test_a_code_without_order_gets_no_exponent():
    row = code(None, PRIORS["power-1"]).table([1]).iloc[0]
    assert np.isnan([row.exponent, row.power]).all() and row.exponent_status == "not_identified"


def test_numbers_that_training_never_shows_are_left_out():
    prior = Prior("half", np.where(NUMBERS < 550, 1, 1e-9))
    assert code(np.log, prior).values.tolist() == PROBED[PROBED < 550].tolist()


def test_no_task_has_a_scale_of_its_own():
    prior, rng = PRIORS["power-2"], np.random.default_rng(0)
    pairs, near, same = (examples(prior, t, 50_000, rng) for t in ("compare", "nearby", "identity"))
    a, b = pairs.operands.values()
    # Half of the mass of 1/n² from 100 to 1000 lies below 1 / (1/200 + 1/2000).
    for drawn in (a, b, near.operands["a"], same.operands["a"]):
        assert np.median(drawn) == pytest.approx(181, abs=2)
    assert abs(np.corrcoef(a, b)[0, 1]) < 0.02
    assert ((pairs.answers == "A") == (a > b))[a != b].all()
    assert (same.answers == same.operands["a"]).all() and same.ideal == pytest.approx(0)
    for middle in (350, 750):
        noise = (near.answers - near.operands["a"])[abs(near.operands["a"] - middle) < 50]
        assert noise.std() == pytest.approx(60, abs=3)


@pytest.mark.parametrize(("tokens", "length"), [("number", 5), ("digit", 9)])
def test_a_model_is_asked_in_the_very_tokens_that_it_was_trained_on(tokens, length):
    words, task = training.tokenizer(tokens), wm.comparisons(domain("compare")).sample(3)
    operands = {side: task.table[f"value_{side}"].to_numpy(int) for side in "ab"}
    text = examples(PRIORS["mirrored"], "compare", 6, np.random.default_rng(0))
    prompts, _ = training.encode(text._replace(operands=operands), words)
    asked = Asker(Encoder(words, None), task, None).ask_all()
    assert prompts.tolist() == [list(each.sentences[0].tokens) for each in asked]
    assert prompts.shape[1] == length


def rows(power):
    """Three seeds, whose codes follow the density to that power, give or take 0.01."""
    table = pd.DataFrame(product((0, 0.5, 1, 2), range(3)), columns=["alpha", "seed"])
    own = power + 0.01 * (table.seed - 1)
    return table.assign(
        model="m" + table.index.astype(str), prior="power-" + table.alpha.astype(str),
        task="compare", tokens="number", layer=0, headline=True, skill=0.9, learned=True, order=0.8,
        ordered=True, items=129, probes=129, exponent=1 - own * table.alpha, exponent_status="ok",
        power=own, power_status="ok",
    )  # fmt: skip


@pytest.mark.parametrize(
    ("power", "verdict"),
    [(1, "fits efficient coding"), (0, "fits no dependence"), (0.6, "fits none; nearest is squ")],
)
def test_the_verdicts(power, verdict):
    """Thresholds also grow with magnitude under every prior, which is no effect of density."""
    cells = rows(power).merge(pd.DataFrame({"baseline": [100, 300, 900], "step": 9}), how="cross")
    cells["density"] = cells.baseline**-cells.alpha
    cells["threshold"] = cells.baseline * (1 + cells.alpha) * cells.density**-cells.power
    found = predictions({"priors": rows(power), "thresholds": cells})
    assert found.power.tolist() == pytest.approx([power] * 3)
    assert (found.power_high - found.power).tolist() == pytest.approx([0.0248] * 3, abs=1e-4)
    assert found.verdict.str.startswith(verdict).all()

    hidden = cells.assign(threshold=cells.threshold.where(cells.baseline > 100))
    found = predictions({"priors": rows(power), "thresholds": hidden})
    assert found.verdict.iloc[-1] == "cannot tell"


def test_a_failed_model_is_named_and_a_fit_at_a_bound_gives_no_interval():
    table = rows(1)
    table.loc[4, ["skill", "learned"]] = 0.0, False
    table.loc[11, "exponent_status"] = "at_bound"
    cells = summary(table)
    assert cells.learned.tolist() == [3, 2, 3, 3] and cells.skill[1] == pytest.approx(0.6)
    assert cells.exponent_low.isna().tolist() == [False, False, False, True]
    assert "m4 (skill 0.00)" in next(cautions({"priors": table}))
    assert np.isnan(over_seeds(pd.Series([1.0, np.nan])).low)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Through `sweep`, with its job in this process, since another would load torch again."""
    out = tmp_path_factory.mktemp("priors")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(submitit, "LocalExecutor", submitit.DebugExecutor)
        assert [each.status for each in sweep_priors(Sweep(priors=ONE), out)] == ["done"]
    return out, Study(**ONE).configs()[0]


def test_the_weber_fraction_is_where_a_trained_model_is_right_three_times_in_four(study):
    out, config = study
    run, near = (
        wm.open_run(out / "runs" / config.name),
        pd.read_csv(out / "compared/tables/thresholds.csv"),
    )
    near = near.query("step == 600").set_index("baseline")
    network = AutoModelForCausalLM.from_pretrained(out / "models" / config.name)
    words = AutoTokenizer.from_pretrained(out / "models" / config.name)

    def accuracy(baseline, fraction):
        """Of plain transformers, on every number within 15% of the baseline, in both orders."""
        small = range(round(0.85 * baseline), round(1.15 * baseline))
        pairs = [(n, max(n + 1, round(n * (1 + fraction)))) for n in small]
        texts = [f"<s>{a} or {b}\nAnswer:" for a, b in [*pairs, *(p[::-1] for p in pairs)]]
        with torch.no_grad():
            logits = network(torch.tensor(words(texts).input_ids), logits_to_keep=1).logits
        a, b = logits[:, 0, words.convert_tokens_to_ids(["A", "B"])].numpy().T
        return np.mean((a > b) == np.repeat([False, True], len(pairs)))

    papers = {
        baseline: wm.behaviour(run[f"trials/compare/near_{baseline:g}"], resamples=99)
        for baseline in near.index
    }
    for fractions in (
        near.weber_fraction,
        {b: each.weber_fraction.value for b, each in papers.items()},
    ):
        below, at, above = (
            np.mean(
                [accuracy(baseline, fraction * times) for baseline, fraction in fractions.items()]
            )
            for times in (1 / 3, 1, 3)
        )
        assert at == pytest.approx(0.75, abs=0.04) and below < 0.68 and above > 0.85
    assert near.threshold[720] > 2 * near.threshold[120]


def test_the_command_resumes_and_writes_a_row_for_each_layer(study, command, monkeypatch):
    out, config = study
    weights = out / "models" / config.name / "model.safetensors"
    written = weights.stat().st_mtime_ns
    shutil.rmtree(out / "runs" / config.at(0))
    assert not is_done(config, out)
    # The sweep has drawn them once.
    monkeypatch.setattr(priors_report.figures, "SECTIONS", ())
    options = "--prior power-1 --task compare --tokens number --seeds 1 --steps 600"
    status, printed = command("priors", "--out", out, *options.split())
    assert status == 0 and "cannot tell" in printed and "three seeds" in printed
    assert is_done(config, out) and weights.stat().st_mtime_ns == written
    table, formation = (pd.read_csv(out / f"tables/{name}.csv") for name in ("priors", "formation"))
    assert table.layer.tolist() == [0, 1, 2] and table.learned.all()
    assert table.loc[1, ["prior", "alpha", "seed", "task"]].tolist() == ["power-1", 1, 0, "compare"]
    assert table.ordered[0] and table.power[0] == pytest.approx(1 - table.exponent[0], abs=0.02)
    assert not formation.learned[0] and not formation.ordered[0]
    choices, tally = (pd.read_csv(out / f"tables/{name}.csv") for name in ("choices", "tally"))
    near = pd.read_csv(out / "tables/thresholds.csv").query("step == 600")
    growth = np.polyfit(np.log(near.baseline), np.log(near.threshold), 1)[0]
    # The trained weights differ between CPUs as between seeds, over which k - growth has SD 0.18.
    assert choices.k_confidence.iloc[-1] == pytest.approx(growth, abs=0.55), (
        "k is how thresholds grow"
    )
    assert choices.k_confidence_low.iloc[-1] > 1 and growth > 1, (
        "and both grow faster than Weber's law"
    )
    assert [tally.k_confidence[0], tally.power[0]] == pytest.approx([1, 1], abs=0.2)
    assert len(list(out.glob("compared/figures/*.png"))) == 4


def test_counts_are_a_prior_whose_name_changes_with_them(tmp_path):
    def prior(extra):
        (tmp_path / "my counts.csv").write_text(
            "value,count\n" + "".join(f"{n},{1000 + extra * (n == 500)}\n" for n in range(1, 1001))
        )
        return Study(priors=[], counts=[str(tmp_path / "my counts.csv")]).configs()[0].prior

    flat, spiked = prior(0), prior(9000)
    assert flat.name != spiked.name and spiked.name.startswith("my-counts-")
    assert spiked.density[NUMBERS == 500] == pytest.approx(10 * spiked.density[0], rel=1e-3)


@pytest.mark.parametrize(
    ("file", "content", "arguments", "message"),
    [
        ("x", "", "priors --prior power1", "Did you mean 'power-1'"),
        ("c.csv", "value,count\n5,10", "priors --counts c.csv", "no count from 100 to 999"),
        ("c.csv", "value,count\n500,9999999", "priors --counts c.csv", "Give more steps"),
        ("out/models", "mine", "priors", "its own models"),
        ("out/study.json", "{}", "priors", "not from this version"),
        ("s.toml", "models = ['gpt2']\n[priors]", "sweep s.toml", "beside [priors]"),
        ("s.toml", "quick = true", "sweep s.toml", "no models"),
    ],
    ids=range(7),
)
def test_bad_input_is_refused_before_anything_is_written(
    command, tmp_path, monkeypatch, file, content, arguments, message
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / file).parent.mkdir(exist_ok=True)
    (tmp_path / file).write_text(content)
    before = set(tmp_path.rglob("*"))
    status, printed = command(*arguments.split(), "--out", "out")
    assert status == 2 and message in printed and set(tmp_path.rglob("*")) == before
