"""E2-E4, H4-H6, the programme's verdicts and power, on planted truths."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import boxcox, expit, ndtri
from scipy.stats import chi2

import planted
import weber_mi as wm
from weber_mi.core.tables import stack
from weber_mi.experiments.paper import exploratory
from weber_mi.experiments.paper.hypotheses import hypotheses, programme
from weber_mi.experiments.paper.power import power
from weber_mi.stats.heterogeneity import cochrans_q
from weber_mi.stats.periodicity import spectrum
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


DENSE = wm.probes("numerical", dense=True, quick=True).in_digits()


def periodic(period, amplitude, domain, seed=0):
    acts = planted.activations(np.log, domain, noise=0.15, blocks=2, seed=seed)
    for axis, wave in ((2, np.cos), (3, np.sin)):
        acts.states[..., axis] += amplitude * wave(2 * np.pi * acts.values / period)[:, None]
    return acts


def periods(acts):
    fits = wm.geometry(acts, rivals={}, permutations=1).table
    return exploratory.periodicity(acts.distances(), fits, seed=0)


@pytest.mark.parametrize(("period", "domain"), [(10, DENSE), (7, DENSE), (20, "years")])
def test_e4_finds_a_planted_period(period, domain):
    (found,) = periods(periodic(period, 0.5, domain)).itertuples()
    assert found.period == period and found.p < 0.01 and not found.triggered
    assert found.significant == str(period)


def test_e4_is_triggered_when_the_period_drowns_magnitude():
    assert periods(periodic(7, 10, DENSE)).triggered.all()


def test_e4_seldom_finds_a_period_in_a_smooth_code():
    assert sum(periods(periodic(10, 0, DENSE, seed)).p.item() < 0.05 for seed in range(30)) <= 4


def test_e4_names_no_period_for_round_numbers_whose_leading_digit_would_pass_for_one():
    assert periods(periodic(9, 0.5, "numerical")).empty


def test_the_spectrum_is_that_of_an_fft_and_agrees_with_e4():
    numbers = wm.Domain(name="n", items=list(range(1, 101)))
    acts = periodic(10, 0.5, wm.probes(numbers))
    acts.states[..., 4] += 0.6 * (acts.values % 2)[:, None]
    states, logs = acts.centroids(1), np.log(acts.values)
    trend = np.column_stack([acts.values, np.vander(logs - logs.mean(), 6)])
    rest = states - trend @ np.linalg.lstsq(trend, states)[0]
    expected = (abs(np.fft.rfft(rest, 200, axis=0)) ** 2).sum(axis=1) / (100 * (rest**2).sum())
    ours = spectrum(states @ states.T, acts.values)
    np.testing.assert_allclose(ours.power, expected[1:], atol=1e-8)
    assert list(1 / ours.frequency[np.argsort(-ours.power)[:2]]) == [10, 2]
    assert periods(acts).significant.item() == "2, 10"


def test_cochrans_q_is_the_weighted_sum_of_squares():
    values, errors = np.array([0.2, 0.3, 0.15, 0.5]), np.array([0.05, 0.1, 0.04, 0.08])
    q = (((values - np.average(values, weights=errors**-2)) / errors) ** 2).sum()
    ours = cochrans_q(values, values - ndtri(0.975) * errors, values + ndtri(0.975) * errors)
    assert ours == pytest.approx((q, chi2.sf(q, 3)))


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
