"""Weber's law from errors, against planted observers and an outside oracle."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import log_expit, ndtr, ndtri

import weber_mi as wm
from weber_mi.core.questions import headlines
from weber_mi.stats import intervals
from weber_mi.stats.thresholds import fit_errors, largest_fraction


def whole_numbers(seed=0, count=1500, closest=0.002):
    """Pairs from 10 to 999, in both orders."""
    rng = np.random.default_rng(seed)
    small = np.geomspace(10, 900, count).round()
    large = np.ceil(small * np.exp(np.exp(rng.uniform(np.log(closest), 0, count))))
    both = np.unique(np.c_[small, large][large < 1000], axis=0)
    return *np.r_[both, both[:, ::-1]].T, rng


def with_odds(a, b, odds, **columns):
    scores = {"logp_a": log_expit(odds), "logp_b": log_expit(-odds)}
    table = pd.DataFrame({"value_a": a, "value_b": b, **scores, **columns})
    (trials,) = wm.read_trials(table).values()
    return trials


def judged(trials, **more):
    result = wm.verdicts(trials=trials, **more)
    return result.table.set_index("question"), result.tables()


def said(question, tables):
    return " ".join(headlines(tables, question))


def test_the_fit_has_a_probits_threshold_where_nothing_lapses():
    rng = np.random.default_rng(0)
    difference, trials = np.geomspace(0.1, 8, 40), np.full(40, 4000)
    right = rng.binomial(trials, ndtr(difference / 2))
    probit = sm.families.Binomial(sm.families.links.Probit())
    (slope,) = sm.GLM(np.c_[right, trials - right], difference, probit).fit().params
    fit = fit_errors(right / trials, trials, np.log(difference), np.ones((40, 1)), np.zeros(40))
    threshold, _ = fit.log_threshold(np.ones(1), 0.75)
    assert np.exp(threshold) == pytest.approx(ndtri(0.75) / slope, rel=0.01)
    assert fit.steepness == pytest.approx(1, abs=0.03) and fit.lapse < 0.003


def test_the_bound_holds_the_true_fraction_and_is_close():
    ratios, ones = np.geomspace(0.01, 1, 600), np.ones(600)
    draws = np.random.default_rng(0).random((40, 600)) < ndtr(0.6745 * ratios / np.log1p(0.005))
    bounds = np.array([largest_fraction(1.0 * right, ones, ratios, 0 * ones) for right in draws])
    assert np.mean(bounds > 0.005) >= 0.9 and np.median(bounds) < 0.01


def test_errors_and_confidence_have_exponents_of_their_own():
    a, b, rng = whole_numbers()
    found = wm.psychophysics(with_odds(a, b, 8 * (a - b + rng.normal(0, 8, len(a))) / (a + b)))
    assert found.k_errors.low < 0 < found.k_errors.high < 0.25 and found.k_confidence.value > 0.8
    assert found.table.k_errors.item() == found.k_errors.value


def test_the_thresholds_and_the_two_effects_are_the_planted_ones():
    a, b, rng = whole_numbers(count=4000)
    found = wm.psychophysics(with_odds(a, b, np.log(a / b) + rng.normal(0, 0.1, len(a))))
    bands = found.tables()["thresholds"].dropna(subset="threshold")
    # Both orders together halve the variance.
    truth = ndtri(bands.criterion) * 0.1 / np.sqrt(2)
    assert len(bands) >= 4 and np.allclose(bands.fraction, truth, rtol=0.35)
    assert np.mean((bands.fraction_low < truth) & (truth < bands.fraction_high)) >= 0.75
    row = found.tables()["errors"].iloc[0]
    assert row.distance_effect_low > 0 > row.size_effect_high
    assert row.size_effect == pytest.approx(-row.distance_effect, rel=0.2)
    cells = found.tables()["error_map"]
    assert cells.query("percent >= 30").accuracy.min() > 0.95
    assert cells.query("percent < 1 and judgements > 20").accuracy.max() < 0.75


def test_a_threshold_below_one_step_is_marked_and_not_printed():
    a, b, rng = whole_numbers()
    found = wm.psychophysics(with_odds(a, b, np.log(a / b) + rng.normal(0, 0.015, len(a))))
    bands = found.tables()["thresholds"]
    assert bands.below_one_step.iloc[0] and not bands.below_one_step.iloc[-1]
    assert bands.threshold[bands.below_one_step].isna().all()


@pytest.mark.parametrize(("closest", "answer"), [(0.002, "no"), (0.05, "cannot_tell")])
def test_a_model_without_errors_is_exact_only_if_the_design_could_show_it(closest, answer):
    a, b, _ = whole_numbers(closest=closest)
    table, tables = judged(with_odds(a, b, 8 * np.log(a / b)))
    row = table.loc["webers_law"]
    assert (
        row.answer == answer
        and np.isnan(row.effect)
        and ("75% correct is below" if answer == "no" else "only an upper limit") in row.evidence
    )
    assert ("exact" in said("webers_law", tables)) == (answer == "no")
    assert closest / 20 < tables["errors"].largest_fraction.item() < closest


def test_guesses_get_no_exponent():
    a, b, rng = whole_numbers()
    table, tables = judged(with_odds(a, b, rng.normal(size=len(a))))
    assert table.answer["can_compare"] == "no" and table.reason["webers_law"] == "not_applicable"
    assert tables["psychophysics"].k_errors.isna().all() and "thresholds" not in tables


@pytest.mark.parametrize("k", [0, 1])
def test_a_labs_few_pairs_give_an_exponent_and_lapses_do_not_bias_it(k):
    pairs = [(20, 22), (20, 26), (20, 40), (80, 82), (80, 90), (80, 110), (80, 160)] * 1500
    a, b = np.array([*pairs, *(pair[::-1] for pair in pairs)], float).T
    first = 0.075 + 0.85 * ndtr((a - b) / 6 / (np.sqrt(a * b) / 40) ** k)
    choices = np.where(np.random.default_rng(1).random(len(a)) < first, "A", "B")
    (trials,) = wm.read_trials(
        pd.DataFrame({"value_a": a, "value_b": b, "choice": choices})
    ).values()
    found = wm.psychophysics(trials)
    assert (
        found.k_confidence == found.k_errors
        and k - 0.25 < found.k_confidence.low < k < found.k_confidence.high < k + 0.25
    )
    assert found.tables()["errors"].lapse.item() == pytest.approx(0.15, abs=0.03)


def test_one_standard_gives_no_exponent():
    b = np.tile([70, 80, 90, 95, 105, 110, 125, 140], 200)
    choices = np.where(np.log(100 / b) > np.random.default_rng(0).normal(0, 0.15, len(b)), "A", "B")
    (trials,) = wm.read_trials(
        pd.DataFrame({"value_a": 100, "value_b": b, "choice": choices})
    ).values()
    assert "several baselines" in wm.psychophysics(trials).k_errors.reason


def test_an_interval_over_wordings_covers_their_mean():
    rng, wording = np.random.default_rng(0), np.arange(5).repeat(60)
    covered = []
    for _ in range(400):
        x = rng.normal(0, 0.5, 5)[wording] + rng.normal(size=300)
        items = np.c_[rng.integers(0, 200, 300), rng.integers(200, 400, 300)]
        found = intervals.dyadic(x.mean(), (x - x.mean()) / 300, items, wordings=wording)
        covered.append(found.low < 0 < found.high)
    assert 0.9 <= np.mean(covered) <= 0.98


def test_a_cue_that_decides_is_named_and_gets_no_exponent():
    fractions = [(n, d) for d in range(2, 13) for n in range(1, d) if np.gcd(n, d) == 1]
    (n, d), (m, e) = np.array([(x, y) for x in fractions for y in fractions if x != y]).transpose(
        1, 2, 0
    )
    texts = {"text_a": list(map("{}/{}".format, n, d)), "text_b": list(map("{}/{}".format, m, e))}
    table, tables = judged(with_odds(n / d, m / e, n - m + 0.1 * (n / d - m / e), **texts))
    kinds = tables["kinds"].query("factor == 'the numerals as displayed'")
    assert list(kinds.accuracy_both_orders) == [0, 1] and list(kinds.decides) == [True, False]
    assert table.answer["can_compare"] == "no" and table.reason["webers_law"] == "rival"
    assert table.effect[["webers_law", "ratio_dependent"]].isna().all()
    assert "judges by the numerals" in said("can_compare", tables) and not said(
        "webers_law", tables
    )


def test_a_model_that_guesses_across_units_compares_only_within_one():
    asked = wm.comparisons("temporal", "rose_fell").table
    noise = np.random.default_rng(0).normal(size=len(asked))
    odds = noise + 20 * np.log(asked.value_a / asked.value_b) * (asked.format != "crossed_units")
    texts = asked[["text_a", "text_b"]]
    table, _ = judged(with_odds(asked.value_a, asked.value_b, odds, **texts))
    assert table.in_words["can_compare"] == "partly: fails on 1 kind of pair"
    assert "fails on pairs in two units" in table.headline["can_compare"]
    few = (asked.format != "crossed_units") | asked.pair.isin(
        asked.pair[asked.format == "crossed_units"][:16]
    )
    table, _ = judged(with_odds(asked.value_a[few], asked.value_b[few], odds[few], **texts[few]))
    assert table.answer["can_compare"] == "cannot_tell" and "unit" in table.headline["can_compare"]


def test_a_model_that_calls_the_rarer_number_larger_does_not_pass_for_webers_law():
    a, b, rng = whole_numbers()
    numbers = np.arange(1000)
    frequency = -2 * np.log1p(numbers) + rng.normal(0, 0.3, 1000)
    trials = with_odds(a, b, frequency[b.astype(int)] - frequency[a.astype(int)])
    known = pd.DataFrame({"text": numbers.astype(str), "frequency": frequency})
    assert 0.75 < wm.psychophysics(trials).k_errors.value < 1.25
    table, tables = judged(trials, frequency=known)
    assert table.answer["webers_law"] != "yes" and "judges by frequency" in said(
        "can_compare", tables
    )


def session(pairs, repeats, noise, bias=0.0):
    """A Weber observer's choices, with the pairs in the order given."""
    a, b = np.array(list(pairs) * repeats, float).T
    first = np.random.default_rng(0).random(len(a)) < ndtr(np.log(a / b) / noise + bias)
    table = pd.DataFrame({"value_a": a, "value_b": b, "choice": np.where(first, "A", "B")})
    return next(iter(wm.read_trials(table).values()))


def test_a_bias_for_a_standard_that_always_comes_first_is_no_threshold_and_no_cue():
    ratios = (0.7, 0.8, 0.9, 0.95, 1.05, 1.1, 1.2, 1.3)
    pairs = [(s, round(s * r)) for s in (20, 40, 80, 160) for r in ratios]
    table, tables = judged(session(pairs, 150, 0.15, bias=0.8))
    bands = tables["thresholds"]
    assert set(table.answer[["can_compare", "webers_law"]]) == {"yes"} and len(bands) == 4
    np.testing.assert_allclose(bands.fraction, ndtri(bands.criterion) * 0.15, rtol=0.2)


def test_every_trial_of_an_accurate_person_counts():
    digits = [(a, b) for a in range(1, 10) for b in range(1, 10) if a != b]
    row = wm.psychophysics(session(digits, 30, 0.1)).tables()["errors"].iloc[0]
    assert row.judgements == 2160 and row.errors > 5


def test_with_the_larger_always_second_nothing_is_claimed():
    table, _ = judged(session([(s, s * r) for s in (10, 40, 160) for r in (1.1, 1.3)], 99, 0.15))
    assert table.evidence[["can_compare", "webers_law"]].str.contains("both orders").all()
