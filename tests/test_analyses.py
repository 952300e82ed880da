"""Each analysis on a planted truth."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit
from sklearn.decomposition import PCA
from sklearn.linear_model import Ridge
from sklearn.metrics import r2_score
from sklearn.model_selection import LeaveOneOut, cross_val_predict

import planted
import weber_mi as wm
from weber_mi.core.layers import primary_layers
from weber_mi.core.tabular import Steering, Trials
from weber_mi.experiments.paper import steering
from weber_mi.experiments.paper.hypotheses import hypotheses
from weber_mi.experiments.shared.directions import direction_table, probe_layer
from weber_mi.stimuli.domain import PAPER_DOMAINS


def verdict(name, tables):
    return hypotheses(tables).set_index("hypothesis").verdict[name]


def across(analysis, code, domains=PAPER_DOMAINS, **options):
    results = [analysis(planted.activations(code, d, noise=1e-7), **options) for d in domains]
    return {name: pd.concat(r.tables()[name] for r in results) for name in results[0].tables()}


def test_primary_layers_scale_with_depth():
    assert primary_layers(32) == range(16, 32) and primary_layers(28) == range(14, 28)


@pytest.mark.parametrize(
    ("code", "best"), [(np.log, "log"), (np.sqrt, "power"), (np.abs, "linear")]
)
def test_geometry_finds_the_planted_scale(code, best):
    table = wm.geometry(planted.activations(code, noise=1e-4), permutations=999).table
    found = table.query("metric == 'euclidean' and layer == 2").set_index("account")
    assert found.rho.idxmax() == best and found.r2[best] > 0.999 and found.p[best] == 0.001
    assert found.carrier_icc[best] > 0.99


def test_h1_needs_a_log_code_in_two_domains():
    assert verdict("H1", across(wm.geometry, np.log, permutations=99)) == "supported"
    assert verdict("H1", across(wm.geometry, np.abs, permutations=99)) == "not_supported"
    alone = across(wm.geometry, np.log, ["numerical", "years"], permutations=99)
    assert verdict("H1", alone) == "not_evaluable"


def test_fp16_states_are_upcast_before_any_arithmetic():
    acts = planted.activations(np.log)
    large = replace(acts, states=(acts.states * 3000).astype(np.float16))
    np.testing.assert_allclose(large.distances().euclidean, 3000 * acts.distances().euclidean, 0.1)
    # FP16 has nothing between 2048 and 2050.
    uneven = np.full_like(large.states, 2048)
    uneven[:, :, 0] = 2050
    assert 2048 < replace(acts, states=uneven).centroids(0).max().item() < 2050


@pytest.mark.parametrize(("code", "exponent"), [(np.log, 0), (np.abs, 1)])
def test_normalised_precision_has_the_exponent_of_the_code(code, exponent):
    table = wm.precision(planted.activations(code, noise=0)).table.set_index("measure")
    assert table.exponent["normalised"].to_numpy() == pytest.approx(exponent, abs=0.01)


def test_h3_passes_a_linear_code_and_fails_a_log_code():
    assert verdict("H3", across(wm.precision, np.abs)) == "supported"
    assert verdict("H3", across(wm.precision, np.log)) == "not_supported"


def test_directions_agree_with_scikit_learn():
    acts = planted.activations(np.log, noise=0.4)
    x, y = acts.centroids(2), np.log(acts.values)
    ridge, pc1 = (wm.fit_direction(acts, layer=2, method=m) for m in ("ridge", "pc1"))
    weights, component = Ridge(1).fit(x, y).coef_, PCA(1).fit(x).components_[0]
    np.testing.assert_allclose(ridge.vector, weights / np.linalg.norm(weights))
    held_out = cross_val_predict(Ridge(1), x, y, cv=LeaveOneOut())
    assert ridge.held_out_r2 == pytest.approx(r2_score(y, held_out))
    assert abs(pc1.vector @ component) == pytest.approx(1)
    assert pc1.r2 == pytest.approx(np.corrcoef(x @ component, y)[0, 1] ** 2)
    assert pc1.valid and pc1.vector[0] > 0.9 and pc1.largest > pc1.smallest


def test_a_probe_of_noise_fits_in_training_but_not_held_out():
    acts = planted.activations(np.log, noise=100)
    ridge, pc1 = (wm.fit_direction(acts, layer=1, method=m) for m in ("ridge", "pc1"))
    assert ridge.r2 > 0.99 and ridge.held_out_r2 < 0 and not pc1.valid


def test_the_probe_layer_is_the_earliest_near_the_best():
    acts = planted.activations(np.log)
    acts.states[:2] *= 0.1
    assert probe_layer(direction_table(acts)) == 2


@pytest.mark.parametrize("fraction", [0.12, 0.25, 0.6])
def test_a_simulated_observers_weber_fraction_is_recovered(fraction):
    result = wm.behaviour(planted.observer(planted.weber(fraction)), resamples=499)
    estimate = result.weber_fraction
    assert result.status == "ok" and estimate.low < fraction < estimate.high
    assert estimate.value == pytest.approx(fraction, rel=0.2)
    assert verdict("H2", result.tables()) == "supported"


def test_the_weber_fractions_interval_covers_the_truth():
    task = wm.comparisons("spatial")
    task = replace(task, table=task.table.query("baseline == 200"))
    estimates = [
        wm.behaviour(planted.observer(planted.weber(0.3), task, seed), resamples=199).weber_fraction
        for seed in range(60)
    ]
    assert np.mean([each.low < 0.3 < each.high for each in estimates]) >= 0.87
    assert np.median([each.high - each.low for each in estimates]) < 0.3


def test_an_observer_of_differences_fails_h2():
    result = wm.behaviour(planted.observer(lambda a, b: (a - b) / 40), resamples=99)
    assert result.table.delta_deviance.item() < 0
    assert verdict("H2", result.tables()) == "not_supported"


@pytest.mark.parametrize(
    ("evidence", "status", "words"),
    [
        (lambda a, b: 0 * a, "chance", "chance"),
        (lambda a, b: 0 * a + 9, "one_option", '"A" throughout'),
        (lambda a, b: 0 * a - 9, "one_option", '"B" throughout'),
        (lambda a, b: 9 * np.sign(a - b), "ceiling", "ceiling"),
        (lambda a, b: np.sign(b - a), "below_chance", "below chance"),
    ],
)
def test_no_weber_fraction_without_a_psychometric_curve(evidence, status, words):
    result = wm.behaviour(planted.observer(evidence))
    assert result.status == status and words in result.summary
    assert result.weber_fraction.status == "not_identified"
    assert result.table.weber_fraction.isna().all()


@pytest.mark.parametrize(("level", "words"), [(1.2, "even at the smallest"), (0.3, "largest")])
def test_a_threshold_outside_the_tested_ratios_is_not_identified(level, words):
    result = wm.behaviour(planted.observer(lambda a, b: level * np.sign(a - b)), resamples=99)
    assert result.status == "ok" and words in result.weber_fraction.reason
    assert np.isnan(result.weber_fraction.value)


def test_tied_options_are_unscorable():
    result = wm.behaviour(planted.answering(wm.comparisons("numerical").table, 0))
    assert result.status == "unscorable" and result.table.ties.item() == 3000


def test_a_tie_goes_to_b_as_in_the_paper():
    tied = planted.answering(wm.comparisons("numerical").table.query("key == 'B'"), 0)
    row = wm.behaviour(tied).table.iloc[0]
    assert (row.accuracy, row.first_option_rate) == (1, 0)


def test_asking_both_orders_does_not_double_the_evidence():
    table = planted.observer(planted.weber(0.3)).table.query("order == 0")
    swapped = table.assign(
        order=1, key=table.key.map({"A": "B", "B": "A"}), logp_a=table.logp_b, logp_b=table.logp_a
    )
    swapped = swapped.assign(text_a=table.text_b, text_b=table.text_a)
    once, twice = (
        wm.behaviour(Trials(t), resamples=99).table[["delta_deviance", "accuracy_low"]].to_numpy()
        for t in (table, pd.concat([table, swapped], ignore_index=True))
    )
    assert twice == pytest.approx(once)


def test_position_correction_undoes_an_unbalanced_key():
    table = planted.observer(planted.weber(0.3, bias=0.6)).table
    lopsided = table[(table.key == "A") | (table.pair % 3 == 0)]
    balanced, corrected = (wm.behaviour(Trials(t), resamples=99) for t in (table, lopsided))
    assert corrected.accuracy.value > balanced.accuracy.value + 0.04
    assert corrected.weber_fraction.value == pytest.approx(balanced.weber_fraction.value, rel=0.15)


def test_pooled_tasks_and_foreign_keys_are_refused():
    table = planted.observer(planted.weber(0.3)).table
    with pytest.raises(wm.InputError, match="must not be pooled"):
        wm.behaviour(Trials(pd.concat([table, table.assign(task="other")])))
    with pytest.raises(wm.InputError, match="must be A or B"):
        wm.behaviour(Trials(table.assign(key="11")))


def steered(moved):
    """Eight prompts at P(A) = 0.6 or 0.4, pushed down. Random directions move P by 0.01."""
    rows = [
        {
            "pair": pair, "prompt": str(pair), "key": "AB"[pair % 2], "control": control,
            "dose": dose, "push": -dose, "logit_before": logit(before),
            "logit": logit(before + (-0.2 * dose * (pair < moved) if control < 0 else 0.01)),
        }
        for pair, before in enumerate([0.6, 0.4] * 4)
        for control, dose in [(-1, 0.5), (-1, 1), (0, 1), (1, 1)]
    ]  # fmt: skip
    index = {"domain": "numerical", "task": "symbolic", "order": 0, "layer": 0, "favours": 1}
    return wm.causal(Steering(pd.DataFrame(rows).assign(**index, direction="ridge")))


def test_causal_measures_on_a_planted_effect():
    half, full = steered(8).table.itertuples()
    assert (half.delta_p_pushed, full.delta_p_pushed) == pytest.approx((0.1, 0.2))
    assert full.delta_p == pytest.approx(0) and full.p_before == pytest.approx(0.6)
    assert full.specificity == pytest.approx(20) and np.isnan(half.specificity)


@pytest.mark.parametrize(("moved", "expected"), [(6, "supported"), (5, "not_supported")])
def test_h7_needs_three_prompts_in_four(moved, expected):
    directions = direction_table(planted.activations(np.log))
    tables = steered(moved).tables() | {"directions": directions}
    summary = steering.summary(tables)
    assert verdict("H7", tables | {"steering_summary": summary}) == expected
    out_of_reach = summary.assign(abs_delta_p=1e-8, random_abs_delta_p=1e-9)
    assert verdict("H7", tables | {"steering_summary": out_of_reach}) == "not_evaluable"


def test_every_result_can_be_plotted():
    acts = planted.activations(np.log)
    choices = wm.behaviour(planted.observer(planted.weber(0.2)), resamples=99)
    for result in (wm.geometry(acts, permutations=9), choices, wm.precision(acts), steered(8)):
        figure = wm.plot(result)
        assert figure._repr_png_().startswith(b"\x89PNG") and figure.axes[0].has_data()
    with pytest.raises(wm.InputError, match="no plot"):
        wm.plot(wm.probes("years"))
