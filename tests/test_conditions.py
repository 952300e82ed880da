"""Results by condition, against statsmodels, SciPy and planted accuracies."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from statsmodels.stats.proportion import proportion_confint

import weber_mi as wm
from weber_mi.stats.conditions import accuracy_by


def independent(difference, **columns):
    prompts = [f"prompt {i}" for i in range(len(difference))]
    table = pd.DataFrame({"prompt": prompts, "logp_a": difference, **columns})
    return table.assign(task="own", key="A", logp_b=0.0)


def in_both_orders(margins, bias=0.0):
    """Trials from a margin for each template and pair."""
    rows = []
    for (template, pair), margin in np.ndenumerate(margins):
        large, small = f"large {pair}", f"small {pair}"
        rows.append((template, large, small, "A", bias + margin))
        rows.append((template, small, large, "B", bias - margin))
    table = pd.DataFrame(rows, columns=["task", "text_a", "text_b", "key", "logp_a"])
    return table.assign(logp_b=0.0)


@pytest.mark.parametrize("level", [0.95, 0.999])
def test_independent_prompts_get_the_textbook_intervals(level):
    difference = np.random.default_rng(0).normal(0.5, 1, 80)
    table = independent(difference, kind=["x", "y"] * 40)
    summary = wm.Trials(table).summary(by="kind", level=level).set_index("kind")
    own, row = difference[1::2], summary.loc["y"]
    assert (row["n"], row["accuracy"]) == (40, (own > 0).mean())
    wilson = proportion_confint((own > 0).sum(), 40, 1 - level, "wilson")
    assert (row["accuracy_low"], row["accuracy_high"]) == pytest.approx(wilson, abs=0.005)
    student = stats.ttest_1samp(own, 0).confidence_interval(level)
    assert (row["logit_difference_low"], row["logit_difference_high"]) == pytest.approx(student)


def test_a_repeated_prompt_is_no_new_evidence():
    table = independent(np.random.default_rng(0).normal(0.5, 1, 30))
    once, often = accuracy_by(table), accuracy_by(pd.concat([table] * 5))
    assert often["n"].item() == 150
    assert often["logit_difference_low"].item() == pytest.approx(once["logit_difference_low"][0])
    assert often["accuracy_low"].item() == pytest.approx(once["accuracy_low"].item(), abs=0.01)


def test_both_orders_cancel_a_bias_that_single_prompts_show():
    row = accuracy_by(in_both_orders(np.ones((2, 20)), bias=3)).iloc[0]
    assert (row["n"], row["stimuli"], row["accuracy"]) == (80, 20, 0.5)
    assert (row["n_both_orders"], row["accuracy_both_orders"]) == (40, 1)


def test_intervals_cover_when_pairs_and_templates_both_vary():
    rng = np.random.default_rng(1)
    truth = stats.norm.cdf(1 / np.sqrt(0.7**2 + 1 + 0.5**2))
    covered = []
    for _ in range(150):
        margins = 1 + rng.normal(0, 0.7, (6, 1)) + rng.normal(0, 1, 30)
        row = accuracy_by(in_both_orders(margins + rng.normal(0, 0.5, (6, 30)))).iloc[0]
        covered.append(
            [
                row["accuracy_low"] <= truth <= row["accuracy_high"],
                row["logit_difference_low"] <= 1 <= row["logit_difference_high"],
            ]
        )
    assert (np.mean(covered, axis=0) >= 0.9).all()


def test_no_row_is_lost_to_a_missing_level_and_choices_have_no_logit_difference():
    table = independent([30.0, -30, 30], kind=["x", None, "x"], choices_only=True)
    summary = accuracy_by(table, "kind")
    assert summary["n"].tolist() == [2, 1]
    assert summary["logit_difference"].isna().all()


def test_a_misspelt_condition_is_refused_and_a_clashing_one_renamed():
    table = independent([1.0, 2], kind="x", n=3)
    with pytest.raises(wm.InputError, match="Did you mean 'kind'"):
        accuracy_by(table, "kinds")
    assert accuracy_by(table, "n")[["n_condition", "n"]].to_numpy().tolist() == [[3, 2]]
