"""E2-E4, H4-H6, the programme's verdicts and power, on planted truths."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import boxcox, expit, ndtri
from statsmodels.stats.meta_analysis import combine_effects

import planted
import weber_mi as wm
from weber_mi.core.tables import stack
from weber_mi.experiments.paper import exploratory
from weber_mi.experiments.paper.hypotheses import hypotheses, programme
from weber_mi.experiments.paper.power import power
from weber_mi.stats.heterogeneity import cochrans_q
from weber_mi.stats.scaling import differences


def verdict(name, tables):
    return hypotheses(tables).set_index("hypothesis").verdict[name]


def with_exponents(exponents, domain="numerical"):
    data = planted.activations(np.log, domain).distances()
    return replace(data, cosine=differences(boxcox(data.values, np.c_[exponents])))


def choices(evidence, domain="numerical"):
    trials = planted.observer(evidence, wm.comparisons(domain))
    result = wm.behaviour(trials, resamples=199)
    return {**result.tables(), **exploratory.of_choices(trials, result.tables())}


def test_the_free_exponent_passes_through_zero():
    table = exploratory.exponents(with_exponents([-0.3, 0, 0.4]))
    np.testing.assert_allclose(table.box_cox, [-0.3, 0, 0.4], atol=1e-3)
    assert list(table.stevens_at_bound) == [True, True, False]


@pytest.mark.parametrize(
    ("exponents", "expected"),
    [
        (np.linspace(0.9, 0.1, 9), "supported"),
        (np.linspace(0.1, 0.9, 9), "not_supported"),
        (np.linspace(0, -0.5, 9), "not_supported"),
    ],
)
def test_h5_needs_a_falling_exponent_and_does_not_rank_its_bound(exponents, expected):
    parts = [exploratory.exponents(with_exponents(exponents, d)) for d in ("numerical", "spatial")]
    assert verdict("H5", {"exponents": pd.concat(parts)}) == expected


def periods(period, amplitude, domain, seed=0):
    acts = planted.activations(np.log, domain, noise=0.15, blocks=2, seed=seed)
    for axis, wave in ((2, np.cos), (3, np.sin)):
        acts.states[..., axis] += amplitude * wave(2 * np.pi * acts.values / period)[:, None]
    return exploratory.periodicity(
        acts.distances(), wm.geometry(acts, permutations=9).table, seed=0
    )


@pytest.mark.parametrize(("period", "domain"), [(10, "numerical"), (7, "numerical"), (20, "years")])
def test_e4_finds_a_planted_period(period, domain):
    (found,) = periods(period, 0.5, domain).itertuples()
    assert found.period == period and found.p < 0.01 and not found.triggered


def test_e4_is_triggered_when_the_period_drowns_magnitude():
    assert periods(7, 10, "numerical").triggered.all()


def test_e4_seldom_finds_a_period_in_a_smooth_code():
    assert sum(periods(10, 0, "numerical", seed).p.item() < 0.05 for seed in range(30)) <= 4


def test_cochrans_q_agrees_with_statsmodels():
    values, errors = np.array([0.2, 0.3, 0.15, 0.5]), np.array([0.05, 0.1, 0.04, 0.08])
    theirs = combine_effects(values, errors**2).test_homogeneity()
    ours = cochrans_q(values, values - ndtri(0.975) * errors, values + ndtri(0.975) * errors)
    assert ours == pytest.approx((theirs.statistic, theirs.pvalue))


def test_constancy_holds_for_a_weber_observer_only():
    weber = choices(planted.weber(0.2))
    drifting = choices(lambda a, b: planted.weber(0.1 * np.sqrt(np.minimum(a, b)) ** 0.5)(a, b))
    assert weber["constancy"].q_p.item() > 0.05 and weber["constancy"].human_range.item()
    assert drifting["constancy"].q_p.item() < 0.01
    at_ratio = weber["d_prime"].query("ratio == 1.2").d_prime
    assert at_ratio.mean() == pytest.approx(np.sqrt(2) * ndtri(0.75), abs=0.15)


@pytest.mark.parametrize(("other", "expected"), [(0.25, "not_supported"), (0.7, "supported")])
def test_h4_compares_weber_fractions_across_domains(other, expected):
    numbers = choices(planted.weber(0.25))
    assert verdict("H4", numbers) == "not_evaluable"
    assert verdict("H4", stack([numbers, choices(planted.weber(other), "spatial")])) == expected


def test_h6_needs_more_than_distance():
    def distance_only(a, b):
        return np.sign(a - b) * ndtri(expit(0.3 + np.abs(a - b) / 300))

    assert verdict("H6", choices(planted.weber(0.2))) == "supported"
    tables = choices(distance_only)
    assert tables["effects"].distance_p.item() < 0.01 and verdict("H6", tables) == "not_supported"


@pytest.mark.parametrize(
    ("said", "expected"),
    [
        (["supported", "supported"], "supported"),
        (["supported", "not_evaluable"], "not_evaluable"),
        (["not_supported", "not_evaluable"], "not_supported"),
        (["supported"], "not_evaluable"),
    ],
)
def test_the_programme_needs_every_primary_model(said, expected):
    table = pd.DataFrame(
        zip("xab", ["not_supported", *said], strict=False), columns=["model", "verdict"]
    )
    assert programme(table.assign(hypothesis="H1", claim=""), ["a", "b"]).verdict.item() == expected


def test_power_matches_the_closed_forms_and_falls_with_noise():
    table = power(simulations=600).set_index(["hypothesis", "size"])
    known = table.dropna(subset="formula")
    np.testing.assert_allclose(known.power, known.formula, atol=0.06)
    assert known.formula["H3", -0.559] == pytest.approx(0.8, abs=0.001)
    assert table.power["H1", 0.3] == table.power["H2", 0.15] == 1
    assert table.power["H1", 10] < 0.4 and table.power["H2", 3] < 0.8


def test_the_power_command(command, tmp_path):
    status, printed = command("power", "--simulations", 20, "--out", tmp_path)
    assert status == 0 and "H7" in printed
    assert len(pd.read_csv(tmp_path / "tables/power.csv")) == 14
