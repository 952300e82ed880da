"""The error analysis by kind of pair, and the verdicts that it limits, against planted failures."""

from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from num2words import num2words
from scipy.special import log_expit, ndtr
from test_errors import judged, whole_numbers, with_odds

import planted
import weber_mi as wm
from weber_mi.stimuli.hard_pairs import hard_pairs, item_pairs, numeral_pairs, threshold_pairs


def all_pairs(values):
    return np.array(list(permutations(values, 2)), float).T


def noise(a, size=0.2):
    return np.random.default_rng(0).normal(0, size, len(a))


def failures(tables):
    return list(tables["kinds"].dropna(subset="rank").sort_values("rank").kind)


@pytest.mark.parametrize("unit", ["", " °C"])
def test_a_model_that_reverses_two_negatives_gets_no_yes(unit):
    a, b = all_pairs([*range(-45, 0, 4), *range(2, 90, 5)])
    texts = {"text_a": [f"{v:g}{unit}" for v in a], "text_b": [f"{v:g}{unit}" for v in b]}
    right = 3 * np.tanh(a - b) + noise(a)
    table, tables = judged(with_odds(a, b, np.where((a < 0) & (b < 0), -right, right), **texts))
    row = table.loc["can_compare"]
    assert failures(tables) == ["pairs of two negative numbers"] and row.answer == "cannot_tell"
    assert "(0% correct)" in row.headline and "other pairs, accuracy is 100%" in row.evidence
    assert judged(with_odds(a, b, right, **texts))[0].answer["can_compare"] == "yes"


def test_accuracy_is_given_for_single_prompts_and_for_both_orders():
    a, b = all_pairs(range(10, 200, 7))
    close = np.maximum(a / b, b / a) <= 1.1
    trials = with_odds(a, b, np.where(close, 1 + 0.1 * np.sign(a - b), 1 + 5 * np.sign(a - b)))
    kinds = wm.psychophysics(trials).tables()["kinds"].set_index("kind")
    row = kinds.loc["pairs with a ratio from 1.01 to 1.1"]
    assert (row.pairs, row.accuracy, row.accuracy_both_orders) == (close.sum() / 2, 0.5, 1)
    assert kinds.query("factor == 'ratio'").pairs.sum() == len(a) / 2
    theirs = wm.Trials(trials.table.assign(close=close)).summary(by="close").set_index("close")
    assert row.accuracy_both_orders_low == pytest.approx(theirs.accuracy_both_orders_low[True])


@pytest.mark.parametrize("single_only", [False, True])
def test_a_failure_on_far_pairs_rules_out_exact(single_only):
    a, b, rng = whole_numbers()
    small = rng.integers(10, 99, 80)
    large = (small * rng.uniform(3.1, 10, 80)).round()
    a, b = np.r_[a, small, large], np.r_[b, large, small]
    far = np.maximum(a / b, b / a) > 3
    exact = 3 * np.sign(a - b)
    assert judged(with_odds(a, b, exact))[0].in_words["webers_law"].startswith("exact")
    lost = 9 + 0.1 * exact if single_only else rng.normal(size=len(a))
    table, tables = judged(with_odds(a, b, np.where(far, lost, exact)))
    assert failures(tables) == ["pairs with a ratio from 3 to 10"]
    assert ("in single prompts" in table.headline["can_compare"]) == single_only
    assert "exact" not in table.in_words["webers_law"] and not tables["errors"].exact.item()


def test_a_failure_on_all_the_large_values_is_not_explained_away_by_k():
    a, b = all_pairs([*range(10, 40), *range(100, 1000, 40)])
    guessing = (a >= 100) & (b >= 100)
    _, tables = judged(with_odds(a, b, np.where(guessing, 0, 3 * np.sign(a - b)) + noise(a)))
    assert failures(tables) == ["pairs of 3-digit numerals"]


@pytest.mark.parametrize(
    ("mass", "valid", "answer"), [(0.01, False, "cannot_tell"), (0.3, True, "yes")]
)
def test_a_model_that_would_give_neither_answer_is_not_said_to_compare(mass, valid, answer):
    a, b = all_pairs(range(10, 100, 6))
    trials = with_odds(a, b, a - b + noise(a))
    table, tables = judged(wm.Trials(trials.table.assign(option_mass=mass, valid=valid)))
    assert table.answer["can_compare"] == answer
    assert tables["psychophysics"].can_compare.item() == valid


def test_a_users_own_column_is_a_kind_of_pair():
    pairs = pd.DataFrame(
        [(a, b) for a in range(10, 40) for b in (a + 9, a + 20)], columns=["a", "b"]
    )
    pairs["sign"] = np.where(pairs.a % 3 == 0, "painted", "printed")
    asked = wm.comparisons("numerical", "rose_fell", pairs=pairs).table
    odds = np.sign(asked.value_a - asked.value_b) * np.where(asked.sign == "painted", -2, 2)
    _, tables = judged(planted.answering(asked, odds))
    assert failures(tables) == ["pairs whose sign is painted"]


def test_a_list_of_trials_is_pooled_in_either_order():
    a, b = all_pairs(range(10, 200, 9))
    able = with_odds(a, b, np.tanh(a - b) + noise(a))
    guessing = with_odds(a, b, noise(a), task="other")
    (one, tables), (other, _) = judged([able, guessing]), judged([guessing, able])
    assert list(one.answer) == list(other.answer) and one.answer["can_compare"] != "yes"
    assert failures(tables) == ["pairs in the task “other”"]


def test_k_leaves_out_unequal_token_counts_and_the_verdict_names_them():
    a, b, rng = whole_numbers(count=4000)
    split_a, split_b = ((x > 400) & (x % 3 > 0) for x in (a, b))
    odds = 50 * (np.log(a / b) + 0.08 * (1.0 * split_a - split_b)) + rng.normal(size=len(a))
    table, tables = judged(with_odds(a, b, odds, n_tokens_a=1 + split_a, n_tokens_b=1 + split_b))
    assert table.effect_low["webers_law"] < 1 < table.effect_high["webers_law"] < 1.4
    assert failures(tables) == ["pairs whose smaller operand is split into more tokens"]
    assert wm.psychophysics(with_odds(a, b, odds)).k_errors.value > table.effect["webers_law"] + 0.1


@pytest.mark.parametrize(("bias", "said"), [(8, "favours"), (-8, "underrates"), (0.5, "")])
def test_a_bias_towards_a_format_is_allowed_for_or_named(bias, said):
    a, b, rng = whole_numbers(count=3000)
    a_in_words = (a > b) == ((a + b) % 3 == 0)
    texts = {
        f"text_{side}": [num2words(v) if w else f"{v:g}" for v, w in zip(x, words, strict=True)]
        for side, x, words in (("a", a, a_in_words), ("b", b, ~a_in_words))
    }
    odds = (a - b + np.where(a_in_words, bias, -bias)) / (0.03 * np.sqrt(a * b))
    row = judged(with_odds(a, b, odds + rng.normal(size=len(a)), **texts))[0].loc["webers_law"]
    if said:
        assert np.isnan(row.effect) and f"{said} an operand that is in words" in row.headline
    else:
        assert row.effect_low < 1 < row.effect_high < 1.4


def test_one_missing_log_probability_costs_only_that_pairs_confidence():
    a, b, rng = whole_numbers()
    odds = 8 * (a - b + rng.normal(0, 8, len(a))) / (a + b)
    table = pd.DataFrame({"value_a": a, "value_b": b, "choice": np.where(odds > 0, "A", "B")})
    table = table.assign(logp_a=log_expit(odds), logp_b=log_expit(-odds))
    whole = wm.psychophysics(wm.read_trials(table))
    table.loc[odds.argmax(), "logp_b"] = np.nan
    with pytest.warns(wm.WeberWarning, match="Kept 1 of the trials as choices"):
        (trials,) = wm.read_trials(table).values()
    fit = wm.psychophysics(trials)
    assert fit.k_confidence.value == pytest.approx(whole.k_confidence.value, abs=0.01)
    assert fit.k_errors.value == pytest.approx(whole.k_errors.value, abs=0.01)
    assert wm.behaviour(trials, resamples=19).table.n.item() == len(a)


def bisection(fraction, middle, repeats=48, rng=None):
    levels = np.array([400, 504, 636, 800, 1008, 1270, 1600])
    p = ndtr(0.6745 * np.log(levels / middle) / np.log1p(fraction))
    longer = rng.binomial(repeats, p) if rng else (repeats * p).round()
    return pd.DataFrame({"value": levels, "n_larger": longer, "n_trials": repeats})


@pytest.mark.parametrize(("fraction", "middle"), [(0.2, 900), (0.1, 760), (0.4, 700)])
def test_a_bisection_curve_gives_its_fraction_and_point_of_subjective_equality(fraction, middle):
    row = wm.psychophysics(wm.read_trials(bisection(fraction, middle), standard=800)).table.iloc[0]
    assert row.weber_fraction == pytest.approx(fraction, rel=0.1)
    assert row.pse_low < middle < row.pse_high < 1.25 * row.pse_low
    assert row.pse_ratio == pytest.approx(row.pse / 800)


def test_a_keen_observer_gets_a_tight_bound():
    row = wm.psychophysics(wm.read_trials(bisection(0.02, 900), standard=800)).table.iloc[0]
    assert np.isnan(row.weber_fraction) and 0.02 < row.largest_fraction < 0.06


def test_a_groups_interval_counts_the_variation_between_observers():
    fractions = 0.2 * np.exp(np.linspace(-0.5, 0.5, 6))
    table = pd.concat(
        bisection(fraction, 850, 400).assign(subject=f"p{number}")
        for number, fraction in enumerate(fractions)
    )
    fit = wm.psychophysics(wm.read_trials(table, standard=800))
    group = fit.tables()["groups"].iloc[0]
    half_width = 2.571 * np.log(fractions).std(ddof=1) / np.sqrt(6)
    assert len(fit.table) == group.observers == 6
    assert group.weber_fraction == pytest.approx(0.2, rel=0.02)
    assert group.weber_fraction_high == pytest.approx(0.2 * np.exp(half_width), rel=0.03)
    assert len(wm.plot(fit).axes) == 2


def test_columns_of_the_smaller_and_the_larger_are_no_positions():
    rng = np.random.default_rng(0)
    small = rng.choice([2, 4, 8, 16], 3000)
    large = small * rng.choice([1.25, 1.5, 2], 3000)
    right = rng.random(3000) < ndtr(np.log(large / small) / 0.6)
    trials = wm.read_trials(
        pd.DataFrame({"value_a": small, "value_b": large, "correct": 1 * right})
    )
    table, tables = judged(*trials.values())
    row = tables["psychophysics"].iloc[0]
    assert row.weber_fraction_low < np.expm1(0.6745 * 0.6) < row.weber_fraction_high
    assert row.k_errors_low < 1 < row.k_errors_high and table.answer["can_compare"] == "yes"


def test_the_hard_pairs_have_each_kind_that_the_domain_allows():
    rng = np.random.default_rng(0)
    pairs = hard_pairs(numeral_pairs(10, 999, [], rng), 4, ratios=True)
    unequal = [(a, b) for (a, _), (b, _) in pairs if len(a) < len(b)]
    assert sum(a[0] > b[0] for a, b in unequal) >= 4 <= sum(a[0] == b[0] for a, b in unequal)
    assert sum(b > 20 * a for (_, a), (_, b) in pairs) >= 4
    values = [-3, -2, -1, *range(500)]
    items = pd.DataFrame({"text": map(str, values), "value": values})
    signed = hard_pairs(item_pairs(items, rng), 4, ratios=False)
    assert sum(b < 0 for _, (_, b) in signed) == 3


def test_threshold_pairs_lie_where_they_can_show_it():
    pairs = threshold_pairs(lambda size: size / 200, 10, 999, 160, np.random.default_rng(0))
    small, large = np.array(pairs).T
    assert small.min() >= 80 and large.max() <= 999 and len(np.unique(pairs)) <= 160
    assert len(pairs) > 150 and np.all(large - small <= np.maximum(1, small / 100))


@pytest.mark.parametrize("both_orders", [True, False])
def test_a_kind_that_only_the_correction_spares_bars_a_yes(both_orders):
    """The observer is exact, except on 6 of its 20 pairs with a ratio above 100."""
    a, b = np.r_[np.c_[np.arange(10, 400), np.arange(11, 401)], np.c_[1:21, 5000:5020]].T
    wrong = np.isin(a, range(1, 7)) & (b >= 5000)
    if both_orders:
        a, b, wrong = np.r_[a, b], np.r_[b, a], np.r_[wrong, wrong]
    else:
        a, b = np.where(np.arange(len(a)) % 2, [a, b], [b, a])
    exact = 3.0 * np.sign(a - b)
    table, tables = judged(with_odds(a, b, np.where(wrong, -exact, exact)))
    kinds = tables["kinds"].set_index("kind")
    assert not kinds.fails.any() and kinds.doubtful["pairs with a ratio above 100"]
    assert table.answer["can_compare"] == "cannot_tell"
    assert "(70% correct)" in table.headline["can_compare"]
    assert table.in_words["webers_law"].endswith("other pairs may fail")
    assert not tables["errors"].exact.item()
    table, tables = judged(with_odds(a, b, exact))
    assert table.answer["can_compare"] == "yes" and not tables["kinds"].doubtful.any()
