"""Estimation tasks, and the exponents of estimates against planted estimators."""

import runpy

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.stats import norm

import weber_mi as wm
from conftest import ROOT
from weber_mi.experiments.estimates.experiment import summary
from weber_mi.stats.quantiles import smooth_quantiles
from weber_mi.stats.within_groups import slope_within_groups

STUDY = runpy.run_path(str(ROOT / "benchmarks" / "calibration_estimates.py"))


def answering(task, median, deviation):
    """The `Estimates` of a model whose answer is a normal, rounded to whole numbers."""
    parts = []
    for prompt, row in task.table.iterrows():
        centre, spread = median(row), deviation(row)
        answers = np.arange(round(centre - 5 * spread), round(centre + 5 * spread) + 1)
        weights = np.diff(norm.cdf(np.r_[answers, answers[-1] + 1] - 0.5, centre, spread))
        about = row.drop(["prompt", "turns"]).to_dict() | {"prompt": prompt, "sampled": False}
        parts.append(pd.DataFrame({"estimate": answers, "weight": weights, **about}))
    return wm.Estimates(pd.concat(parts, ignore_index=True))


@pytest.mark.parametrize("name", STUDY["ESTIMATORS"])
def test_each_planted_estimator_is_recovered(name):
    estimator = STUDY["ESTIMATORS"][name]
    row = STUDY["simulate"](estimator, seed=0)
    assert row.stevens == pytest.approx(estimator.stevens, abs=0.05)
    assert row.spread == pytest.approx(estimator.spread, abs=0.15)
    assert row.can_estimate == (estimator.stevens > 0)


@pytest.mark.parametrize("centre", [10, 11, 12.5])
def test_the_quartiles_of_a_rounded_normal_are_the_normals(centre):
    grid, levels = np.arange(0, 30, 5.0), np.array([0.25, 0.5, 0.75])
    weights = norm.cdf(grid + 2.5, centre, 2.5) - norm.cdf(grid - 2.5, centre, 2.5)
    quartiles = smooth_quantiles(grid, weights, 5, levels, sampled=False)
    np.testing.assert_allclose(quartiles, norm.ppf(levels, centre, 2.5), atol=0.01)


@pytest.mark.parametrize("others", [[-1] * 3, [1] * 3, [-1, 1, 1], [9000] * 3, [-9, 4000, 9000]])
def test_a_prompts_median_rests_on_its_own_answers(others):
    sizes = np.array([10, 20, 40, 80, 160, 320, 640, 1280])
    table = pd.DataFrame({"value": sizes.repeat(30)})
    table["estimate"] = table.value + np.tile([0] * 27 + others, len(sizes))
    result = wm.estimation(wm.read_estimates(table))
    assert (result.points["median"] - sizes).abs().max() < 0.5
    assert not result.table.spread.item() > 0.1


def test_absorbing_the_templates_intercepts_equals_statsmodels():
    rng = np.random.default_rng(0)
    terms, groups, y = rng.normal(size=(60, 2)), np.arange(60) % 5, rng.normal(size=60)
    oracle = sm.OLS(y, np.c_[terms, np.eye(5)[groups]]).fit(cov_type="HC3")
    slope, parts = slope_within_groups(terms, y, groups)
    assert (slope, np.linalg.norm(parts)) == pytest.approx((oracle.params[0], oracle.bse[0]))


@pytest.mark.parametrize(
    ("high", "said"), [(0.9, "no clear evidence that the model can count"), (0.3, "does not count")]
)
def test_too_few_prompts_never_show_that_it_does_not_count(high, said):
    task = wm.estimation_prompts("numerical", "counting", count=6)
    table = wm.estimation(answering(task, lambda r: 5, lambda r: 1)).table
    table = table.assign(pilot_only=True, can_estimate=False, stevens_high=high)
    assert said in " ".join(summary({"estimates": table}))


def test_a_series_tells_its_level_from_its_noise():
    task = wm.estimation_prompts("numerical", "series")
    shown = task.table.text.str.split(", ", expand=True).astype(float)
    np.testing.assert_allclose(shown.std(axis=1), task.table.crossed_value, rtol=0.15)
    row = wm.estimation(answering(task, lambda r: r.value, lambda r: r.crossed_value)).table.iloc[0]
    assert (row.stevens, row.spread, row.spread_crossed) == pytest.approx((1, 0, 1), abs=0.01)


@pytest.mark.parametrize("counts_words", [False, True])
def test_counting_items_is_told_from_counting_words(counts_words):
    def count(row):
        return len(row.text.split(" " if counts_words else ","))

    estimates = answering(wm.estimation_prompts("numerical", "counting"), count, lambda r: 0.5)
    row = wm.estimation(estimates).table.iloc[0]
    assert (row.stevens, row.stevens_crossed) == pytest.approx((1, int(counts_words)), abs=0.01)


def test_earlier_turns_are_solved_rightly():
    table = wm.estimation_prompts("numerical", "counting_in_context", count=4).table
    assert table.crossed_value.nunique() == 2
    for question, answer in (turn for turns in table.turns for turn in turns):
        assert answer.endswith(f" {question.count(', ') + 1}.")


def test_spread_within_a_prompt_is_kept_apart_from_that_between_prompts():
    task, rng = wm.estimation_prompts("numerical", "carried_over"), np.random.default_rng(0)
    found = wm.estimation(answering(task, lambda r: r.value * rng.lognormal(0, 0.2), lambda r: 2))
    row = found.table.iloc[0]
    assert row.spread == pytest.approx(0, abs=0.01) and row.spread_between_low > 0.7
    assert (
        "or scalar variability, would give 1"
        in " ".join(summary({"estimates": found.table.assign(pilot_only=False)}))
        and wm.plot(found).axes
    )


def test_a_step_for_each_decade_has_no_exponent_within_decades():
    task = wm.estimation_prompts("numerical", "carried_over")
    estimates = answering(task, lambda r: 3 * 10 ** int(np.log10(r.value)), lambda r: 3)
    row = wm.estimation(estimates).table.iloc[0]
    assert row.stevens > 0.7 and row.stevens_within_decades == pytest.approx(0, abs=1e-6)


def test_an_answer_that_never_varies_has_no_spread():
    task = wm.estimation_prompts("numerical", "pages")
    row = wm.estimation(answering(task, lambda r: r.value, lambda r: 0.01)).table.iloc[0]
    assert row.stevens == pytest.approx(1) and np.isnan(row.spread) and "zero" in row.note


def test_a_task_reads_back_from_toml(tmp_path):
    wm.Domain.load("animals").save(tmp_path / "beasts.toml")
    table = wm.estimation_prompts(tmp_path / "beasts.toml", "mass").table
    horse = table[table.text == "horse"].iloc[0]
    assert horse.right_answer == 500 and "adult horse" in horse.reply and table.value.min() >= 1


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({"questions": "How many?"}, "no {x}"),
        ({"replies": ["a", "b"]}, "one for each"),
        ({"shows": "list"}, "needs a `span`"),
        ({"shows": "series"}, "`noises`"),
        ({"contexts": [[2, 3]] * 11}, "at most 10"),
        ({"words": [1, 3]}, "for a list"),
    ],
)
def test_a_task_that_cannot_be_asked_is_refused(given, said):
    with pytest.raises(wm.InputError, match=said.replace("{", r"\{")):
        wm.EstimationTask(**{"questions": "About {x} or"} | given)


def test_peoples_estimates_of_a_compressive_sense_are_reported_from_one_answer_each():
    values = np.geomspace(1, 1000, 200)
    answers = 10 * values**0.33 * np.random.default_rng(0).lognormal(0, 0.15, 200)
    found = wm.estimation(wm.read_estimates(pd.DataFrame({"value": values, "estimate": answers})))
    said = " ".join(summary({"estimates": found.table.assign(pilot_only=False)}))
    assert "power 0.33" in said and "between stimuli" in said
