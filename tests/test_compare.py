"""Models side by side: paired differences, shared stimuli, and the figure."""

import runpy
import shutil

import numpy as np
import pandas as pd
import pytest
from scipy.special import log_expit
from scipy.stats import ttest_rel

import tiny
import weber_mi as wm
from conftest import ROOT
from weber_mi.report import trends
from weber_mi.report.differences import what_differs
from weber_mi.report.models import models_table, pairs_of
from weber_mi.stats import intervals
from weber_mi.stats.paired import paired_difference, paired_test

STUDY = runpy.run_path(str(ROOT / "benchmarks" / "calibration_differences.py"))


def test_the_paired_interval_of_two_means_is_the_paired_t_tests():
    rng, units = np.random.default_rng(0), [f"item {i}" for i in range(12)]
    x = rng.normal(size=12)
    y = x + rng.normal(0.3, 0.2, 12)
    first, second = (intervals.mean(z, np.arange(12)) for z in (x, y))
    ours = paired_difference(
        first, second, *(pd.Series(m.influence, units) for m in (first, second))
    )
    assert (ours.low, ours.high) == pytest.approx(ttest_rel(x, y).confidence_interval())
    parts = (pd.Series(mean.influence, units) for mean in (first, second))
    assert paired_test(first, second, *parts)[1] == pytest.approx(ttest_rel(x, y).pvalue)


@pytest.mark.parametrize("other_units", ["item", "other"])
def test_cutting_an_interval_off_does_not_narrow_a_difference(other_units):
    rng = np.random.default_rng(0)
    means = [intervals.mean(rng.normal(0.9, 0.3, 12), np.arange(12)) for _ in range(2)]
    cut = [intervals.bounded(mean, most=1) for mean in means]
    assert all(mean.high > 1 for mean in means) and all(mean.high == 1 for mean in cut)
    parts = [
        pd.Series(mean.influence, [f"item {name}{i}" for i in range(12)])
        for mean, name in zip(means, ("item", other_units), strict=True)
    ]
    assert paired_difference(*cut, *parts).high == pytest.approx(
        paired_difference(*means, *parts).high
    )


@pytest.mark.parametrize("name", STUDY["CASES"])
def test_a_planted_difference_is_covered_by_a_narrower_interval(name):
    found = STUDY["simulate"](STUDY["CASES"][name], seed=1)
    assert found["covered"] and found["width"] < 1 and not found["two seeds differ"]


def imported(command, folder, below, above, largest=999):
    """A run of an observer with one k below 100, and another above."""
    rng = np.random.default_rng(0)
    small = np.geomspace(10, 700, 3000).round()
    pairs = np.unique(
        np.c_[small, np.ceil(small * np.exp(np.exp(rng.uniform(-5, -1, 3000))))], axis=0
    )
    a, b = np.r_[pairs, pairs[:, ::-1]].T
    size = np.sqrt(a * b) / 100
    odds = (a - b) / 20 / size ** np.where(size < 1, below, above) + rng.normal(size=len(a))
    table = pd.DataFrame(
        {"value_a": a, "value_b": b, "logp_a": log_expit(odds), "logp_b": log_expit(-odds)}
    )
    table[np.maximum(a, b) <= largest].to_csv(f"{folder}.csv", index=False)
    status, printed = command("import", "--trials", f"{folder}.csv", "--out", folder)
    assert status == 0, printed
    return folder


def test_runs_are_compared_on_what_they_share_from_their_own_tables(
    command, undrawn, tmp_path, monkeypatch
):
    whole = imported(command, tmp_path / "whole", 0.5, 2)
    small = imported(command, tmp_path / "small", 0.5, 2, largest=99)
    flat = imported(command, tmp_path / "flat", 0, 0)
    own = [wm.open_run(run).table("errors").k_errors.item() for run in (whole, small)]
    assert own[0] - own[1] > 0.5
    with monkeypatch.context() as patched:
        patched.setattr("weber_mi.runs.analysis.tabulate", None)
        result = wm.compare([whole, small, flat], reference="whole", out=tmp_path / "out")
    table = result.table.query("question == 'webers_law'").set_index("model")
    assert table.difference["small"] == pytest.approx(0) and not table.differs["small"]
    assert table.differs["flat"] and table.stimuli["flat"] == "the same"
    (caution,) = result.cautions
    assert caution.startswith("small and whole were not measured on the same stimuli")
    assert "flat differs from whole in" in (tmp_path / "out/report.html").read_text("utf-8")

    # An edited table is not trusted, and a fresh analysis gives what the saved one did.
    (flat / "tables/verdicts.csv").write_text("domain,question\n")
    again = wm.compare([whole, small, flat], reference="whole")
    pd.testing.assert_frame_equal(again.table, result.table)
    with pytest.raises(wm.InputError, match="Did you mean 'whole'"):
        wm.compare([whole, flat], reference="hole")


def named(*labels):
    """The table of models for runs with those names."""
    template, runs = wm.open_run(ROOT / "tests/runs/version_1"), {}
    for label in labels:
        record = template.manifest.model.model_copy(update={"label": label, "id": label})
        runs[label] = wm.Run(template.path, template.manifest.model_copy(update={"model": record}))
    return models_table(runs)


def test_checkpoints_are_set_against_their_own_models_previous_one():
    steps = [f"step{n}" for n in (0, 40, 10, 20, 30)]
    assert pairs_of(named(*steps), None)[0] == ("step10", "step0")
    assert pairs_of(named(*"abcde"), None) == [(name, "a") for name in "bcde"]
    assert len(pairs_of(named(*steps[:4]), None)) == 6
    two = named("net-1b-step5", "net-2b-step5", "net-1b-step9", "net-2b-step9")
    assert pairs_of(two, None) == [
        ("net-1b-step9", "net-1b-step5"),
        ("net-2b-step9", "net-2b-step5"),
    ]
    stages = ["stage2-step3-tokens9B", "stage1-step10-tokens1B", "stage1-step90-tokens8B"]
    assert pairs_of(named(*stages), "previous") == [(stages[2], stages[1]), (stages[0], stages[2])]
    effects = two[["model"]].assign(domain="d", question="q", measure="AUC", in_words="", label="q")
    effects = effects.assign(effect=0.7, effect_low=0.5, effect_high=1.0)
    figure = trends.figure({"models": two, "model_effects": effects}, {})
    assert [text.get_text() for text in figure.legends[0].get_texts()] == ["net-1b", "net-2b"]


def test_the_summary_is_corrected_for_the_number_of_tests():
    table = pd.DataFrame({"model": "x", "other": "y", "domain": "d", "question": ["p", "q"]})
    table = table.assign(difference=1.0, difference_low=0.1, difference_high=1.9, differs=True)
    (said,) = what_differs(table.assign(p_holm=[0.001, 0.08]), {})
    assert "differs from y in “p”" in said and "No difference is shown in “q”" in said


def test_runs_say_what_differs_besides_their_models(tiny_folder, tmp_path, without_sections):
    def run(name, noun="crowd", **options):
        (file := tmp_path / name / "mine.toml").parent.mkdir()
        file.write_text(
            f"items = [1, 2, 3, 5, 8, 13]\n[tasks.own]\n"
            f'questions = ["The {noun} {{word}} from {{a}} to {{b}}."]\n'
            'options = { a_larger = "fell", b_larger = "rose" }\n'
        )
        design = {"domains": [file], "only": ["thresholds"], "quick": True}
        return wm.run(tiny_folder, out=tmp_path / name / "run", **design, **options)

    plain, told = run("plain"), run("told", system="Think big.", turns=[("Hello?", "Hi.")])
    report = (told.path / "report.md").read_text("utf-8")
    assert "Think big." in report and "Hello? / Hi." in report
    for other, word in [
        (told, "system prompt (“Think big.” against none)"),
        (run("army", "army"), "different prompt templates"),
        (run("half", dtype="bfloat16"), "dtype"),
    ]:
        assert word in " ".join(wm.compare([plain, other]).cautions)


def test_the_figure_names_the_models_and_joins_only_a_family():
    sizes = {"distilgpt2": 82e6, "gpt2": 124e6, "gpt2-medium": 355e6, "SmolLM2-1.7B": 1.7e9}
    template = wm.open_run(ROOT / "tests/runs/version_1")
    runs = {}
    for name, size in sizes.items():
        record = template.manifest.model.model_copy(update={"label": name, "parameters": size})
        runs[name] = wm.Run(template.path, template.manifest.model_copy(update={"model": record}))
    models = models_table(runs)
    effects = models[["model"]].assign(
        domain="numerical", question="q", measure="AUC", in_words="", label="q"
    )
    effects = effects.assign(effect=[0.6, 0.7, 0.8, 0.9], effect_low=0.5, effect_high=1.0)
    figure = trends.figure({"models": models, "model_effects": effects}, {})
    (ax,) = figure.axes
    assert {"82M", "355M", "1.7B"} <= {label.get_text() for label in ax.get_xticklabels()}
    assert [text.get_text() for text in figure.legends[0].get_texts()] == list(sizes)
    assert sorted(len(line.get_xdata()) for line in ax.lines if line.get_linestyle() == "-") == [
        1,
        3,
    ]


MEASURED = []


def counted(lm):
    MEASURED.append(lm.name)
    return pd.DataFrame({"x": [len(MEASURED)]})


def test_checkpoints_of_one_model_share_their_twins(tmp_path, without_sections):
    twin = wm.Measurement(wm.Key("scores", "years", "twin"), counted, twin=1)
    experiment = wm.Experiment(name="mine", stage="mine", measure=lambda run: [twin])
    changes = {"step1": {"seed": 1}, "step2": {"seed": 2}, "wider": {"initializer_range": 0.1}}
    values = []
    for name, change in changes.items():
        model = tiny.save(tmp_path / name, **change)
        options = {"domains": ["years"], "only": ["mine"], "experiments": [experiment]}
        values.append(
            wm.run(model, out=tmp_path / "runs" / name, **options)[twin.key].table.x.item()
        )
    assert values == [1, 1, 2]
    shutil.rmtree(tmp_path / "runs/step1")
    assert wm.open_run(tmp_path / "runs/step2")[twin.key].table.x.item() == 1
