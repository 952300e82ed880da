"""Psychophysics of choices, against planted observers and outside oracles."""

import runpy
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import log_expit
from sklearn.metrics import roc_auc_score

import planted
import weber_mi as wm
from conftest import ROOT
from weber_mi.experiments.paper.hypotheses import hypotheses
from weber_mi.stats import choices, intervals, single_index
from weber_mi.stats.thresholds import fit_errors
from weber_mi.stimuli.edits import Dose


def answers(result):
    return result.table.set_index("question").answer.to_dict()


def on_confidence(result):
    return result.table.set_index("question").evidence["ratio_dependent"]


def test_the_psychometric_function_equals_a_probit_where_nothing_lapses():
    rng = np.random.default_rng(3)
    x, side = rng.normal(size=4000), rng.choice([-1.0, 1.0], 4000)
    first = 2 * x + 0.5 - 0.3 * side + rng.normal(size=4000) > 0
    sides = np.sign(x)[:, None] * np.column_stack([1 + 0 * x, side])
    right, ones = 1.0 * (first == (x > 0)), np.ones(4000)
    ours = fit_errors(right, ones, np.log(abs(x)), ones[:, None], sides, gaussian=True)
    theirs = sm.Probit(first, np.column_stack([x, 1 + 0 * x, side])).fit(disp=0)
    np.testing.assert_allclose(
        [np.exp(-ours.parameters[0]), *ours.biases], theirs.params, atol=0.05
    )
    assert 0 <= ours.log_likelihood - theirs.llf + 0.2 < 2
    area = choices.auc(x.round(), first, np.arange(4000)).value
    assert area == pytest.approx(roc_auc_score(first, x.round()))


def fraction_of_choices(log_ratio, first):
    table = pd.DataFrame({"value_a": 100 * np.exp(log_ratio), "value_b": 100.0})
    (trials,) = wm.read_trials(table.assign(choice=np.where(first, "A", "B"))).values()
    each = np.arange(len(trials))
    row = wm.psychophysics(wm.Trials(trials.table.assign(pair=each, cluster=each))).table.iloc[0]
    return wm.Estimate.of(row, "weber_fraction")


@pytest.mark.parametrize("lapse", [0, 0.1])
def test_choices_that_are_a_step_leave_the_threshold_open(lapse):
    rng = np.random.default_rng(0)
    x = rng.choice([-1, -0.5, -0.2, -0.01, 0.4, 0.7, 1], 700)
    step = (x > 0.2) ^ (rng.random(700) < lapse * (abs(x) == 1))
    assert fraction_of_choices(x, step).status == "not_identified"
    graded = fraction_of_choices(x, x + rng.normal(0, 0.3, 700) > 0.2)
    assert graded.low < np.expm1(0.6745 * 0.3) < graded.high < 2 * graded.low


def test_the_weber_fraction_is_that_of_the_curve_that_fits():
    """This curve is far flatter than a Gaussian."""
    rng = np.random.default_rng(0)
    x = rng.choice([-1, 1], 6000) * np.geomspace(0.001, 1, 6000)
    evidence = 0.6745 * np.sign(x) * (abs(x) / 0.01) ** 0.25
    fraction = fraction_of_choices(x, evidence + rng.normal(size=6000) > 0)
    assert fraction.low < 0.01 < fraction.high < 2 * fraction.low


def test_weber_fractions_by_format_see_through_a_bias_and_can_refuse():
    def fractions(fraction, task="cross_format", sign=1):
        observer = planted.observer(
            lambda a, b: sign * planted.weber(fraction, 0.6)(a, b),
            wm.comparisons("numerical", task),
        )
        return wm.verdicts(trials=[observer]).support["formats"]

    for table in (fractions(0.3), fractions(0.3, "smaller", -1)):
        assert len(table) == 5 and table.weber_fraction.median() == pytest.approx(0.3, abs=0.05)
    assert set(fractions(0.015).note) == {"the threshold is below the tested ratios"}
    assert fractions(20).weber_fraction.isna().all()


@pytest.mark.parametrize("lapses", [0, 0.01])
@pytest.mark.parametrize("domain", ["numerical", "temporal", "spatial"])
def test_a_model_at_ceiling_shows_neither_ratio_nor_difference(domain, lapses):
    for seed in range(3):
        table = wm.comparisons(domain, seed=seed).table
        slips = np.where(np.random.default_rng(seed).random(len(table)) < lapses, -3, 3)
        trials = planted.answering(table, slips * np.sign(table.value_a - table.value_b))
        result = wm.verdicts(trials=trials)
        assert answers(result)["ratio_dependent"] == "cannot_tell"
        assert "No exponent k was fitted" in on_confidence(result)


def test_a_dose_that_rounding_would_alter_is_not_applied():
    _, dose = Dose.both_signs("+40 minutes", {"minutes": 60})
    assert dose.applied("2 hours", 7200) is None
    assert dose.applied("15 minutes", 900)[:2] == ("55 minutes", 3300)


def test_a_model_that_prefers_the_larger_whatever_is_asked_gets_no_yes():
    larger = planted.observer(planted.weber(0.25))
    for sign, expected in {-1: "yes", 1: "cannot_tell"}.items():
        task = wm.comparisons("numerical", "smaller")
        smaller = planted.observer(lambda a, b, s=sign: s * planted.weber(0.25)(a, b), task)
        result = wm.verdicts(trials=[larger, smaller])
        assert answers(result)["ratio_dependent"] == expected
        assert ("asked for the smaller" in on_confidence(result)) == (sign > 0)


STUDY = runpy.run_path(str(ROOT / "benchmarks" / "calibration_choices.py"))


def with_odds(table, odds):
    table = table.assign(logp_a=log_expit(odds), logp_b=log_expit(-odds), chance=0.5)
    return wm.Trials(table.assign(option_mass=1.0, entropy=0.5, valid=True))


def graded(rule, name="rose_fell", noise=0.5, seed=0):
    table = wm.comparisons("numerical", name).sample(160).table
    errors = noise * np.random.default_rng(seed).standard_normal(len(table))
    return with_odds(table, rule(table.value_a, table.value_b) + errors)


def by_ratio(a, b):
    return 4 * np.log(a / b)


def surer_of_close_pairs(a, b):
    return np.sign(a - b) * (3 - 2 * abs(np.log(a / b)))


@pytest.mark.parametrize("name", STUDY["OBSERVERS"])
def test_each_planted_observer_is_judged_rightly(name):
    observer = STUDY["OBSERVERS"][name]
    found = STUDY["simulate"](observer, seed=1)
    for said, truth in zip(found.answer, observer.truth, strict=True):
        assert said != truth.removeprefix("not ") if "not" in truth else truth in (said, "any")
    row = found.loc["webers_law"]
    if observer.fails_on is not None:
        assert observer.fails_on in row.named and bool(row.named) == bool(observer.fails_on)
    is_withheld_for_a_bias = observer.design.endswith("words") and np.isnan(row.effect)
    if not np.isnan(observer.k) and not is_withheld_for_a_bias:
        assert abs(row.effect - observer.k) < max(1.5 * (row.effect_high - row.effect), 0.1)


def test_the_index_and_its_link_are_recovered_and_influence_equals_hc3():
    rng = np.random.default_rng(0)
    base, terms = rng.normal(size=500), rng.normal(size=(500, 2))
    y = 1 + np.tanh(base + terms @ [0.7, -0.3])
    fit = single_index.fit_index(y, base, terms, np.ones(500), np.zeros(2))
    np.testing.assert_allclose(fit.coefficients, [0.7, -0.3], atol=0.01)
    design = np.column_stack([terms, np.ones(500)])
    theirs = sm.OLS(y, design).fit(cov_type="HC3")
    assert np.linalg.norm(single_index.influence(design, theirs.resid)) == pytest.approx(
        theirs.bse[0]
    )


def test_intervals_allow_for_pairs_that_share_an_item():
    items, rng = np.array(np.triu_indices(25, 1)).T, np.random.default_rng(0)
    covered = []
    for _ in range(200):
        x = rng.normal(size=25)[items].sum(axis=1) + rng.normal(size=len(items))
        found = intervals.dyadic(x.mean(), (x - x.mean()) / len(x), items)
        covered.append(found.low < 0 < found.high)
    assert 0.9 <= np.mean(covered) <= 0.99


def test_a_rival_does_not_escape_by_missing_one_pair_badly():
    items, rng = np.arange(48).reshape(24, 2), np.random.default_rng(0)
    own, rival = rng.normal(size=24) ** 2, 9 * rng.normal(size=24) ** 2
    rival[0] += 300
    saved = intervals.error_saved(own, rival, items, floor=1e-3)
    assert saved.value == pytest.approx(rival.sum() - own.sum()) and saved.low > 0
    assert intervals.error_saved(rival, own, items, floor=1e-3).high == pytest.approx(-saved.low)


@pytest.mark.parametrize("spread", [1, 1.5, 4])
def test_the_error_saved_is_covered(spread):
    items, rng = np.arange(120).reshape(60, 2), np.random.default_rng(1)
    draws = rng.normal(size=(400, 2, 60)) ** 2 * [[1], [spread**2]]
    found = [intervals.error_saved(own, rival, items, floor=1e-3) for own, rival in draws]
    assert np.mean([each.low < 60 * (spread**2 - 1) < each.high for each in found]) > 0.92


@pytest.mark.parametrize(
    ("rule", "trend"), [(surer_of_close_pairs, "falls"), (lambda a, b: 3 * np.sign(a - b), "flat")]
)
def test_there_is_no_k_unless_margins_rise_and_the_verdict_says_why(rule, trend):
    trials = graded(rule, noise=0.2)
    found = wm.psychophysics(trials)
    assert found.table.trend.item() == trend and found.k_confidence.status == "not_identified"
    assert trend.removesuffix("s") in on_confidence(wm.verdicts(trials=trials))
    assert "nearly perfectly" in on_confidence(wm.verdicts(trials=trials))


def test_the_verdict_says_how_much_of_the_ratios_fit_is_only_the_format():
    def weaker_on_decimals(a, b):
        return by_ratio(a, b) + 2 * np.sign(a - b) * ((a % 1 == 0) & (b % 1 == 0))

    for rule, said in {by_ratio: False, weaker_on_decimals: True}.items():
        evidence = on_confidence(wm.verdicts(trials=graded(rule)))
        assert ("only the operands' units and notation" in evidence) == said


def test_wordings_are_pooled_only_if_they_agree():
    first, second = graded(by_ratio), graded(by_ratio, "up_down", seed=1)
    one, both = wm.psychophysics(first).k_confidence, wm.psychophysics([first, second]).k_confidence
    assert both.low < 1 < both.high and both.high - both.low < one.high - one.low
    again = wm.psychophysics([first, first]).k_confidence
    assert again.high - again.low == pytest.approx(one.high - one.low)
    assert set(wm.psychophysics([first, first]).curves.task) == {"rose_fell_1", "rose_fell_2"}
    two = wm.verdicts(wordings=[first, second])
    assert answers(two)["ratio_dependent"] == "yes" and "2 prompt templates only" in on_confidence(
        two
    )
    for other in (surer_of_close_pairs, lambda a, b: (a - b) / 30):
        split = wm.verdicts(wordings=[first, graded(other, "up_down")])
        assert answers(split)["ratio_dependent"] == "cannot_tell"
        assert "templates disagree" in on_confidence(split)


@pytest.mark.parametrize("lean", [0.25, -3, 12])
def test_a_constant_in_the_log_odds_moves_neither_k_nor_the_weber_fraction(lean):
    plain, leaning = (graded(lambda a, b, c=c: by_ratio(a, b) + c) for c in (0, lean))
    assert wm.psychophysics(leaning).k_confidence.value == pytest.approx(
        wm.psychophysics(plain).k_confidence.value
    )
    before, after = (wm.behaviour(each, resamples=19) for each in (plain, leaning))
    assert after.weber_fraction.value == pytest.approx(before.weber_fraction.value)
    assert before.weber_fraction.value == pytest.approx(np.expm1(0.6745 * 0.5 / 4), rel=0.3)
    assert after.table.can_compare.item()


@pytest.mark.parametrize("only_choices", [False, True])
def test_a_noiseless_observer_who_leans_has_no_weber_fraction_but_the_papers(only_choices):
    table = wm.comparisons("numerical").table
    odds = np.log(table.value_a / table.value_b) + 0.15
    trials = with_odds(table, 9 * np.sign(odds) if only_choices else odds)
    row = wm.behaviour(trials, resamples=19).table.iloc[0]
    assert np.isnan(row.weber_fraction) and 0.05 < row.paper_weber_fraction < 0.25
    papers = wm.behaviour(trials, resamples=19, remove_bias=False).weber_fraction
    assert papers.value == row.paper_weber_fraction


def test_accuracy_that_falls_with_the_ratio_supports_no_hypothesis_and_is_reported():
    result = wm.behaviour(
        planted.observer(lambda a, b: np.sign(a - b) * (1.6 - 1.3 * abs(np.log(a / b)))),
        resamples=19,
    )
    h2 = hypotheses(result.tables()).set_index("hypothesis").loc["H2"]
    assert result.table.delta_deviance.item() > 6 and h2.verdict == "not_supported"
    assert "falls" in h2.evidence and "falls" in result.summary


def test_a_few_pairs_at_a_new_ratio_leave_the_papers_fraction_in_place():
    table = planted.observer(planted.weber(0.3)).table
    extra = table[table.ratio == 3].head(6).assign(ratio=4.0)
    before, after = (
        wm.behaviour(wm.Trials(each), resamples=19, remove_bias=False).weber_fraction.value
        for each in (table, pd.concat([table, extra], ignore_index=True))
    )
    assert after == pytest.approx(before, rel=0.05)


def test_h4_reads_only_the_papers_domains():
    parts = []
    for domain, fraction in {"numerical": 0.15, "mine": 0.6}.items():
        task = wm.comparisons("numerical")
        task = replace(task, table=task.table.assign(domain=domain))
        parts.append(wm.behaviour(planted.observer(planted.weber(fraction), task), resamples=19))
    found = hypotheses({"behaviour": pd.concat(each.table for each in parts)})
    assert found.set_index("hypothesis").verdict["H4"] == "not_evaluable"


def test_choices_alone_are_not_drawn_as_log_odds():
    table = graded(lambda a, b: 4 * np.log(a / b), noise=1).table
    said = np.where(table.logp_a > table.logp_b, "A", "B")
    (trials,) = wm.read_trials(table[["value_a", "value_b"]].assign(choice=said)).values()
    found = wm.psychophysics(trials)
    np.testing.assert_allclose(found.curves.margin, 2 * found.curves.accuracy - 1, atol=0.05)
    assert wm.plot(found).axes[0].get_ylabel() == "proportion correct minus proportion wrong"
