"""Psychophysics of choices, against planted observers and outside oracles."""

import numpy as np
import pytest
import statsmodels.api as sm
from sklearn.metrics import roc_auc_score

import planted
import weber_mi as wm
from weber_mi.stats import choices
from weber_mi.stimuli.edits import Dose


def answers(result):
    return result.table.set_index("question").answer.to_dict()


def test_the_choice_model_equals_a_probit_where_nothing_lapses():
    rng = np.random.default_rng(3)
    x, side = rng.normal(size=4000), rng.choice([-1.0, 1.0], 4000)
    first = 2 * x + 0.5 - 0.3 * side + rng.normal(size=4000) > 0
    ours = choices.fit_choices(x, side, first)
    theirs = sm.Probit(first, np.column_stack([x, 1 + 0 * x, side])).fit(disp=0)
    np.testing.assert_allclose([ours.slope, ours.bias, ours.side_bias], theirs.params, atol=0.05)
    assert 0 <= ours.log_likelihoods.sum() - theirs.llf + 1e-3 < 2
    area = choices.auc(x.round(), first, np.arange(4000)).value
    assert area == pytest.approx(roc_auc_score(first, x.round()))


@pytest.mark.parametrize("lapse", [0, 0.1])
def test_choices_that_are_a_step_leave_the_threshold_open(lapse):
    rng = np.random.default_rng(0)
    x = rng.choice([-1, -0.5, -0.2, -0.01, 0.4, 0.7, 1], 700)
    first = (x > 0.2) ^ (rng.random(700) < lapse * (abs(x) == 1))
    step = choices.fit_choices(x, 0 * x, first).threshold(np.arange(700))
    assert step.high / step.low > 100
    noisy = x + rng.normal(0, 0.3, 700) > 0.2
    graded = choices.fit_choices(x, 0 * x, noisy).threshold(np.arange(700))
    assert graded.low < 0.6745 * 0.3 < graded.high < 2 * graded.low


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
        assert "close pairs" in wm.verdicts(trials=trials).table.evidence[3]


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
        assert "asked for the smaller" in result.table.evidence[3]
