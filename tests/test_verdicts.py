"""The five questions and the rival accounts, against planted truths and outside oracles."""

import runpy
from dataclasses import replace

import numpy as np
import pytest
import statsmodels.api as sm
from scipy.spatial.distance import cdist, pdist, squareform
from sklearn.cross_decomposition import PLSRegression
from sklearn.decomposition import PCA
from sklearn.linear_model import LinearRegression, RidgeCV
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.pipeline import make_pipeline

import planted
import weber_mi as wm
from conftest import ROOT
from weber_mi.analyses.accounts import ACCOUNTS
from weber_mi.analyses.planted import CODES, of_account, plant, saturating
from weber_mi.analyses.summaries import summarise
from weber_mi.stats import held_out, intervals, jackknife
from weber_mi.stats.linked import PartialRegression

DENSE = wm.probes("numerical", dense=True)
ITEMS = DENSE.items.query("format == 'digits'")


def answers(result):
    return result.table.set_index("question").answer.to_dict()


def judged(code, twin="noise", items=ITEMS, twins=3):
    rng = np.random.default_rng(1)
    others = [plant(CODES[twin], items, rng) for _ in range(twins)]
    return answers(wm.verdicts(plant(CODES[code], items, rng), twins=others))


def test_a_small_calibration():
    study = runpy.run_path(ROOT / "benchmarks/calibration.py")
    found = study["summary"]([row for seed in range(3) for row in study["simulate"](seed)])
    code, observer, direction = found["code"], found["observer"], found["direction"]
    spelling = ["digit count", "one-hot digits", "noise"]
    true = [
        *code.learned[["log", "square root", "linear"]],
        *code.compressive[["log", "square root"]],
        *code.loc["log", ["logarithmic", "fixed step"]],
        *code["own account"],
        observer.ratio_dependent["ratio"],
        direction.causal["used"],
    ]
    false = [
        *code.learned[spelling],
        *code.compressive[[*spelling, "linear", "linear, not saturating"]],
        *code.logarithmic.drop("log"),
        code["fixed step"]["linear"],
        *observer.ratio_dependent.drop("ratio"),
        *direction.causal.drop("used"),
    ]
    assert min(true) > 0.6 and np.mean(true) > 0.9
    assert max(false) < 0.4 and np.mean(false) < 0.05
    assert found["interval"].covers.mean() > 0.9
    assert code.H1["digit count"] == 1, "the paper's rule takes a count of digits for the log"


def test_a_code_that_untrained_twins_share_is_not_learned():
    assert list(judged("log").values())[:3] == ["yes", "yes", "yes"]
    assert list(judged("log", twin="log").values())[:3] == ["no", "cannot_tell", "cannot_tell"]
    assert list(judged("log", twins=2).values())[:3] == ["cannot_tell", "yes", "yes"]
    assert list(judged("linear").values())[:3:2] == ["yes", "no"]


def test_a_narrow_range_has_no_scale():
    found = judged("log", items=wm.probes("years", dense=True).items)
    assert (
        found["learned"] == "yes" and found["compressive"] == found["logarithmic"] == "cannot_tell"
    )


def test_measurements_that_do_not_belong_together_are_refused():
    acts = planted.activations(np.log)
    with pytest.raises(wm.InputError, match="other items"):
        wm.verdicts(acts, twins=[planted.activations(np.log, "temporal")])
    with pytest.raises(wm.InputError, match="one domain"):
        wm.verdicts(acts, trials=[planted.observer(planted.weber(0.2), wm.comparisons("spatial"))])


@pytest.mark.parametrize("domain", ["numerical", "temporal", "spatial", "years"])
def test_the_dense_design(domain):
    full, quick = (wm.probes(domain, dense=True, quick=q).items for q in (False, True))
    digits = full.query("format == 'digits'")
    assert digits.value.is_unique and digits.value.is_monotonic_increasing
    assert (
        set(quick.text) < set(full.text)
        and len(set(np.diff(digits.value[digits.part == "grid"]))) == 1
    )
    sizes = {"": 1, "second": 1, "minute": 60, "hour": 3600, "day": 86400, "metre": 1, "km": 1000}
    assert (
        digits.text.str.split().str[0].astype(int) * digits.unit.map(sizes) == digits.value
    ).all()


def test_digits_against_words_equals_a_plain_computation():
    acts = planted.activations(
        np.log, wm.probes("numerical", dense=True, quick=True), 0.3, blocks=1
    )
    digits, words = (half - half.mean(axis=0) for half in np.split(acts.centroids(1), 2))
    across = cdist(digits, words, "cosine")
    expected = squareform(across + across.T, checks=False)
    np.testing.assert_allclose(summarise(acts.distances()).across, expected / expected.mean())


def test_the_partial_correlation_equals_a_regression_with_a_dummy_for_each_item():
    y, x, *covariates = np.random.default_rng(0).random((4, 66))
    dummies = sum(np.eye(12)[side] for side in np.triu_indices(12, 1))
    fit = sm.OLS(y, np.column_stack([x, *covariates, dummies])).fit()
    expected = fit.tvalues[0] / np.hypot(fit.tvalues[0], np.sqrt(fit.df_resid))
    assert PartialRegression(np.array(covariates)).order(y, x).value == pytest.approx(expected)


def test_the_quick_jackknife_equals_leaving_each_item_out():
    x = np.random.default_rng(0).random(45)
    slow = [x[jackknife.pairs_among(kept)].sum() for kept in jackknife.leave_out(10)]
    np.testing.assert_allclose(jackknife.sums_without_each(x[None])[:, 0], [x.sum(), *slow])


@pytest.mark.parametrize("count", [3, 10])
def test_one_more_control_passes_the_bar_one_time_in_twenty(count):
    draws = np.random.default_rng(0).normal(3, 2, (6000, count + 1))
    passed = [row[0] > intervals.null_bound(row[1:]) for row in draws]
    assert np.mean(passed) == pytest.approx(0.05, abs=0.008)


def test_a_share_equals_a_clustered_regression_with_a_constant_instrument():
    rng = np.random.default_rng(0)
    clusters, bottom = np.arange(60) // 3, rng.normal(4, 1, 60)
    top = -0.4 * bottom + rng.normal(size=20)[clusters]
    value = top.sum() / bottom.sum()
    fit = sm.OLS(top - value * bottom, np.ones(60)).fit(
        cov_type="cluster", cov_kwds={"groups": clusters}, use_t=True
    )
    ours = intervals.ratio(top, bottom, clusters)
    np.testing.assert_allclose([ours.low, ours.high], value + fit.conf_int()[0] / bottom.mean())


def test_no_tested_pair_shares_an_item_with_a_fitted_one():
    ends, tested = np.array(np.triu_indices(21, 1)), 0
    for seen, new in held_out.halves(21):
        assert not set(ends[:, seen].ravel()) & set(ends[:, new].ravel())
        tested = tested + new
    assert tested.min() > 0


def test_readouts_equal_scikit_learns():
    rng = np.random.default_rng(0)
    points = rng.standard_normal((40, 60)) * np.geomspace(3, 0.3, 60)
    y, folds = points[:, :3].sum(axis=1) + rng.standard_normal(40), np.arange(40) % 5
    ours = held_out.readouts(points, y[:, None])
    models = {
        "pca": make_pipeline(PCA(1), LinearRegression()),
        "pls": PLSRegression(1, scale=False),
    }
    for name, model in models.items():
        theirs = cross_val_predict(model, points, y, cv=PredefinedSplit(folds))
        np.testing.assert_allclose(ours[name][:, 0], theirs.ravel(), atol=1e-8)
    x, known = points[folds > 0], y[folds > 0]
    ridge = RidgeCV(np.logspace(-6, 2, 17) * x.var(axis=0).sum()).fit(x, known)
    np.testing.assert_allclose(
        ours["ridge"][folds == 0, 0], ridge.predict(points[folds == 0]), atol=1e-4
    )


def modulo_3(a, b):
    return a.value % 3 != b.value % 3


@pytest.mark.parametrize(
    "name", ["spline", "frequency", "token_count", "edit_distance", "unit", "modulo_3"]
)
def test_the_other_accounts_win_their_own_codes(name):
    rng = np.random.default_rng(0)
    items = (
        wm.probes("temporal", dense=True).items.query("format == 'digits'")
        if name == "unit"
        else ITEMS
    )
    items = items.assign(
        frequency=rng.normal(size=len(items)), n_tokens=rng.integers(1, 4, len(items))
    )
    codes = {
        "spline": saturating(lambda v: np.tanh(2 * np.log(v / 60))),
        "modulo_3": lambda items: pdist(items[["value"]] % 3, "hamming"),
    }
    code = codes.get(name) or of_account(name)
    table = wm.rivals(plant(code, items, rng), {"modulo_3": modulo_3}).table.set_index("account")
    assert list(table.index[table.winner]) == [name] and table.unique[name] > 0
    assert set(table.index) <= {*ACCOUNTS, "modulo_3"} and table.unique.idxmax() == name


def test_an_account_that_explains_far_less_does_not_tie():
    """A steep code is mostly the offsets of a few small items, as in SmolLM2."""
    steep, digits = saturating(lambda values: values**-0.5), of_account("digits")
    data = plant(lambda items: steep(items) + 0.2 * digits(items), ITEMS, np.random.default_rng(0))
    table = wm.rivals(data).table.set_index("account")
    assert 0 < table.r2_low["digits"] < table.r2_high["digits"] < table.r2_low["power"]
    assert table.tied["power"] and not table.tied["digits"]


@pytest.mark.parametrize("noise", [0.3, 0.8])
def test_the_true_account_comes_near_the_noise_ceiling_and_stays_below(noise):
    table = wm.rivals(planted.activations(np.log, DENSE, noise, blocks=2)).table
    log = table.set_index("account").loc["log"]
    assert log.r2_low < log.noise_ceiling < min(1, log.r2 + 0.25)


def test_an_account_that_gives_no_distances_is_refused():
    with pytest.raises(wm.InputError, match=r"'signed' must give a distance"):
        wm.rivals(planted.activations(np.log), {"signed": lambda a, b: a.value - b.value})


def test_activations_are_selected_and_converted():
    acts = planted.activations(np.log)
    some = acts.select(layer=[1, 3], value=slice(10, 20), carrier=2)
    np.testing.assert_array_equal(some.to_numpy(), acts.states[[1, 3], 9:12, 2:3])
    assert tuple(some.to_torch().shape) == (2, 3, 1, 48) and list(some.probes.item) == [0, 1, 2]
    row = some.to_pandas().xs((3, 15), level=("layer", "value"))
    np.testing.assert_array_equal(row.to_numpy()[0], acts.states[3, 10, 2])
    np.testing.assert_array_equal(some.select(layer=3).states, acts.states[3:4, 9:12, 2:3])
    assert wm.geometry(acts.select(value=slice(10, None)), permutations=9).rdm.value_a.min() == 10
    one, every = (wm.geometry(each, permutations=9).table for each in (acts.select(layer=1), acts))
    np.testing.assert_allclose(one.rho, every.query("layer == 1").rho)
    with pytest.raises(wm.InputError, match="no value 11"):
        acts.select(value=[10, 11])
    hostile = replace(acts, model="<b>", probes=acts.probes.assign(token="<script>"))
    assert "<b>" not in hostile._repr_html_() and "<script>" not in hostile._repr_html_()


def test_a_curve_recovers_a_planted_one_between_its_magnitudes():
    acts = planted.activations(lambda v: np.log(v) ** 3, noise=0.005)
    curve, logs = wm.fit_curve(acts, layer=1), np.log(acts.values)
    step = curve.move(np.array([25.0]), np.array([400.0]), None) @ curve.basis
    assert step[0, 0] == pytest.approx(
        (np.log(400) ** 3 - np.log(25) ** 3) / (logs**3).std(), rel=0.01
    )


def test_check_needs_no_weights(command, tiny_folder, tmp_path):
    for file in tiny_folder.iterdir():
        if file.suffix != ".safetensors":
            (tmp_path / file.name).write_bytes(file.read_bytes())
    status, printed = command("check", "--model", tmp_path, "--quick", "--simulations", 1)
    assert status == 0 and "150, read at '0'" in printed and "logarithmic" in printed
    position = [line.split() for line in printed.splitlines() if line.split()[:1] == ["position"]]
    assert position[0][-1] == "0.97" and float(position[2][-1]) < 0.92
    assert command("check", "--domain", "numerals")[0] == 2
