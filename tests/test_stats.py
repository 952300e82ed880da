"""Each statistic against an outside implementation."""

import numpy as np
import pandas as pd
import pytest
import rsatoolbox
import statsmodels.api as sm
from scipy import optimize, stats
from scipy.spatial.distance import pdist, squareform
from skbio.stats.distance import mantel as skbio_mantel
from statsmodels.stats.proportion import proportion_confint

from weber_mi.core.activations import rdm
from weber_mi.stats import intervals
from weber_mi.stats.deviance import deviance_test
from weber_mi.stats.mantel import icc, mantel, spearman_interval
from weber_mi.stats.psychometric import fit_curves
from weber_mi.stats.scaling import coordinates, differences, fit_power, information, r_squared

VALUES = np.array([1, 2, 3, 5, 8, 10, 20, 30, 50, 100, 200, 500, 1000.0])
LOG = differences(np.log(VALUES))


def noisy_code(noise, seed, values=VALUES):
    points = noise * np.random.default_rng(seed).standard_normal((len(values), 8)) + 1
    points[:, 0] += np.log(values)
    return points


def test_rdms_and_rsa_agree_with_rsatoolbox():
    points = noisy_code(1, 0)
    theirs = rsatoolbox.rdm.calc_rdm(rsatoolbox.data.Dataset(points), method="euclidean")
    ours = rdm(points, "euclidean")
    np.testing.assert_allclose(ours**2 / 8, theirs.dissimilarities[0])
    rho, _ = mantel(ours[None], LOG, permutations=9, rng=np.random.default_rng(0))
    expected = rsatoolbox.rdm.compare(theirs, rsatoolbox.rdm.RDMs(LOG[None]), method="spearman")
    assert rho[0] == pytest.approx(expected.item())


def test_mantel_agrees_with_scikit_bio_at_every_layer():
    layers = np.stack([pdist(noisy_code(noise, 1)) for noise in (0.1, 2, 3, 9)])
    rho, p = mantel(layers, LOG, permutations=10_000, rng=np.random.default_rng(0))
    for i, layer in enumerate(layers):
        expected = skbio_mantel(
            squareform(layer), squareform(LOG), "spearman", 10_000, "greater", seed=1
        )
        assert rho[i] == pytest.approx(expected[0])
        assert p[i] == pytest.approx(expected[1], abs=4 * np.sqrt(2 * expected[1] / 10_000))
    assert p[0] == 1 / 10_001 and p[-1] > 0.05


def test_a_constant_rdm_has_no_rho_and_no_p():
    rho, p = mantel(np.zeros((1, len(LOG))), LOG, permutations=9, rng=np.random.default_rng(0))
    assert np.isnan(rho[0]) and np.isnan(p[0])


def test_the_interval_of_rho_covers_its_mean_over_new_stimuli():
    results = []
    for seed in range(150):
        values = np.exp(np.random.default_rng(seed + 1000).uniform(0, 7, 26))
        observed, predicted = pdist(noisy_code(0.7, seed, values)), differences(np.log(values))
        bounds = spearman_interval(observed[None], predicted)
        results.append((stats.spearmanr(observed, predicted)[0], *np.ravel(bounds)))
    rho, low, high = np.transpose(results)
    assert 0.9 <= np.mean((low < rho.mean()) & (rho.mean() < high)) < 1


def test_line_fits_agree_with_statsmodels():
    observed = pdist(noisy_code(1, 2))
    theirs = sm.OLS(observed, sm.add_constant(LOG)).fit()
    r2 = r_squared(observed[None], LOG)
    aic, bic = information(observed[None], r2, 2)
    constant = len(LOG) * (1 + np.log(2 * np.pi))
    expected = [theirs.rsquared, theirs.aic - constant, theirs.bic - constant]
    np.testing.assert_allclose([r2[0], aic[0], bic[0]], expected)


def test_the_power_fit_recovers_an_exponent_and_flags_its_bound():
    codes = np.stack([VALUES**0.337, VALUES**1.5, np.log(VALUES)])
    fit = fit_power(2 + 3 * differences(codes), VALUES)
    np.testing.assert_allclose(fit.exponent, [0.337, 1.5, 0.01], atol=1e-4)
    assert fit.at_bound.tolist() == [False, False, True]


def test_coordinates_keep_distances():
    distances = pdist(noisy_code(1, 3))
    np.testing.assert_allclose(pdist(coordinates(distances)), distances)


def test_icc_gives_shrout_and_fleiss_worked_example():
    ratings = [[9, 2, 5, 8], [6, 1, 3, 2], [8, 4, 6, 8], [7, 1, 2, 6], [10, 5, 6, 9], [6, 2, 4, 7]]
    assert icc(np.array(ratings, float)) == pytest.approx(0.909, abs=5e-4)


def test_clustered_intervals_agree_with_statsmodels():
    rng = np.random.default_rng(0)
    clusters = pd.factorize(rng.integers(30, size=200))[0]
    x = rng.standard_normal(30)[clusters] + rng.standard_normal(200)
    fit = sm.OLS(x, np.ones(200)).fit(cov_type="cluster", cov_kwds={"groups": clusters}, use_t=True)
    ours = intervals.mean(x, clusters)
    np.testing.assert_allclose([ours.low, ours.high], fit.conf_int()[0])


def test_repeating_each_trial_does_not_narrow_a_proportion():
    x = np.repeat(np.arange(200) < 150, 10).astype(float)
    ours = intervals.proportion(x, np.repeat(np.arange(200), 10))
    np.testing.assert_allclose(
        [ours.low, ours.high], proportion_confint(150, 200, method="wilson"), atol=1e-3
    )


def test_a_ratio_of_means_agrees_with_a_bootstrap():
    top, bottom = np.random.default_rng(0).gamma([[6], [2]], size=(2, 300))
    ours = intervals.ratio_of_means(top, bottom, np.arange(300))
    theirs = stats.bootstrap(
        (top, bottom), lambda a, b, axis: a.mean(axis) / b.mean(axis), paired=True, rng=1
    )
    np.testing.assert_allclose([ours.low, ours.high], theirs.confidence_interval, rtol=0.01)


def test_bca_agrees_with_scipy():
    x = np.random.default_rng(0).lognormal(size=40)
    theirs = stats.bootstrap((x,), np.mean, method="BCa", rng=1)
    jackknife = (x.sum() - x) / 39
    ours = intervals.bca(x.mean(), theirs.bootstrap_distribution, jackknife)
    np.testing.assert_allclose(ours, theirs.confidence_interval, rtol=2e-3)


def test_psychometric_fits_are_as_likely_as_scipys_best():
    rng = np.random.default_rng(0)
    x = np.log([1.05, 1.1, 1.2, 1.5, 2, 3])
    truth = 0.03 + 0.94 * stats.norm.cdf(
        rng.uniform(0, 0.6, (25, 1)) + rng.uniform(0.5, 6, (25, 1)) * x
    )
    correct = rng.binomial(250, truth).astype(float)
    ours = fit_curves(x, correct, np.full_like(correct, 250))(x)
    for k, fitted in zip(correct, ours, strict=True):

        def cost(theta, k=k):
            p = theta[2] / 2 + (1 - theta[2]) * stats.norm.cdf(theta[0] + theta[1] * x)
            return -stats.binom.logpmf(k, 250, np.clip(p, 1e-10, 1 - 1e-10)).sum()

        bounds = [(None, None), (0, 1000), (0, 0.5)]
        best = min(optimize.minimize(cost, [0, s, 0.1], bounds=bounds).fun for s in (1, 8))
        assert -stats.binom.logpmf(k, 250, fitted).sum() <= best + 0.02


def test_the_deviance_difference_agrees_with_statsmodels():
    rng = np.random.default_rng(0)
    log_ratio, difference = rng.uniform(0, 1, 500), rng.uniform(0, 900, 500)
    correct = 1.0 * (rng.random(500) < 0.5 + 0.45 * log_ratio)
    by_ratio, by_difference = (
        sm.GLM(correct, sm.add_constant(x), sm.families.Binomial()).fit().deviance
        for x in (log_ratio, difference)
    )
    ours = deviance_test(log_ratio, difference, correct, np.ones(500), np.arange(500))
    assert ours.delta_deviance == pytest.approx(by_difference - by_ratio, abs=1e-5)
    assert ours.deviance_p < ours.vuong_p < 0.05
