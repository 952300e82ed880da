"""The questions on the code and the rival accounts, against planted truths and outside oracles."""

import runpy
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.spatial.distance import pdist
from scipy.stats import t
from sklearn.cross_decomposition import PLSRegression
from sklearn.decomposition import PCA
from sklearn.linear_model import LinearRegression, RidgeCV
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.pipeline import make_pipeline

import planted
import weber_mi as wm
from conftest import ROOT
from weber_mi.experiments.scale.accounts import ACCOUNTS
from weber_mi.experiments.scale.design import (
    CODES,
    as_distances,
    noisy_states,
    of_account,
    plant,
    saturating,
    standardised,
    straight,
)
from weber_mi.experiments.scale.experiment import other_ranges
from weber_mi.experiments.scale.figures import draw_number_line
from weber_mi.experiments.scale.fits import Representation
from weber_mi.experiments.scale.questions import QUESTIONS, code_answers
from weber_mi.experiments.scale.robustness import robustness
from weber_mi.experiments.scale.rules.units import crosses_units
from weber_mi.figures.style import Figure
from weber_mi.stats import held_out, intervals, jackknife
from weber_mi.stats.components import shrink_scatter
from weber_mi.stats.linked import PartialRegression, power_scale
from weber_mi.stimuli.dense import larger_items
from weber_mi.stimuli.domain import get_domain
from weber_mi.stimuli.openings import frequency_table, shipped_frequencies
from weber_mi.stimuli.probes import cross

DENSE = wm.probes("numerical", dense=True)
ITEMS = DENSE.items.query("format == 'digits'")


def answers(result):
    return result.table.set_index("question").answer.to_dict()


def judged(code, twin="noise", items=ITEMS, twins=3):
    rng = np.random.default_rng(1)
    others = [plant(CODES[twin], items, rng) for _ in range(twins)]
    return answers(wm.verdicts(plant(CODES[code], items, rng), twins=others))


STUDY = runpy.run_path(ROOT / "benchmarks/calibration_code.py")


def test_a_small_calibration():
    rows = list(STUDY["simulate"](0, "quick"))
    rates = STUDY["rates"](rows)
    true, false = rates.query("right == 'y'"), rates.query("right == 'n'")
    assert true.yes.mean() > 0.8 and true.no.mean() < 0.03 and false.yes.mean() < 0.03
    assert np.mean([row["covers"] for row in rows if "covers" in row]) > 0.8
    assert set(true.query("yes == 1").question) == set(false.query("no == 1").question)


def drawn(truth, design="full"):
    rng, truth = np.random.default_rng(0), STUDY["TRUTHS"][truth]
    items = STUDY["drawn_items"](truth.domain, design, rng, 0).query("format == 'digits'")
    return as_distances(truth.model(items, rng), items)


@pytest.mark.parametrize(
    ("truth", "answer", "first"),
    [("log", "yes", "log"), ("square root", "no", "power"), ("rank", "no", "position")],
)
def test_the_verdict_and_the_table_of_rivals_agree(truth, answer, first):
    data = drawn(truth)
    table = wm.rivals(data).table
    assert answers(wm.verdicts(data))["logarithmic"] == answer
    assert table.account[0] == first and table.winner[0]
    assert table.set_index("account").tied["log"] == (answer == "yes")


def test_frequency_is_controlled_and_must_be_finite():
    data = drawn("frequency")
    assert wm.verdicts(data).table.effect[0] < 0.15
    unseen = data.items.frequency.where(data.items.value > 1, -np.inf)
    with pytest.raises(wm.InputError, match="frequency of '1' is missing or infinite"):
        wm.verdicts(replace(data, items=data.items.assign(frequency=unseen)))


def test_plain_numerals_are_controlled_for_frequency_by_default():
    usage = shipped_frequencies(ITEMS.text).frequency.to_numpy()
    rng = np.random.default_rng(0)
    usage_alone = plant(lambda items: usage[:, None], ITEMS, rng)
    table = wm.verdicts(usage_alone).table
    assert "yes" not in set(table.answer) and "GPT-2's estimates" in table.evidence[0]
    uncontrolled = wm.verdicts(replace(usage_alone, items=ITEMS.assign(frequency=0.0)))
    assert answers(uncontrolled)["compressive"] == "yes"


def test_without_any_control_for_frequency_no_scale_gets_a_yes():
    data = drawn("distances: log")
    assert answers(wm.verdicts(data))["logarithmic"] == "yes"
    bare = replace(data, items=data.items.drop(columns="frequency"))
    table = wm.verdicts(bare).table.set_index("question")
    assert list(table.reason[["compressive", "logarithmic"]]) == ["not_measured"] * 2
    assert "frequency=" in table.evidence["logarithmic"] and table.answer["crosses_units"] == "yes"


def test_the_finding_is_one_sentence_with_the_scope_the_estimate_and_the_verdict():
    rng = np.random.default_rng(1)
    twins = [plant(CODES["noise"], ITEMS, rng) for _ in range(3)]
    table = wm.verdicts(plant(CODES["linear"], ITEMS, rng), twins=twins).table
    (finding,) = QUESTIONS[0].summary({"verdicts": table})
    assert finding.startswith("For planted (1-989, layer 1), ") and ". " not in finding
    assert f"exponent of {wm.Estimate.of(table.iloc[2], 'effect'):.2f}" in finding
    assert finding.endswith(": the representation is not logarithmic.")


def usage_and_estimate(items, rng):
    """A model's true frequencies, and a table of ten sentences that each tilt and blur them."""
    logs = np.log(items.value.to_numpy())
    usage = 1.5 * (items.value % 5 == 0).to_numpy() - 1.3 * logs + rng.normal(0, 0.3, len(items))
    logp = usage + rng.normal(0.2, 0.3, (10, 1)) * logs + rng.normal(0, 0.4, (10, len(items)))
    return standardised(usage[:, None]), frequency_table(items, logp)


@pytest.mark.parametrize(("log_size", "expected"), [(0, "cannot_tell"), (1, "yes")])
def test_the_error_in_frequency_is_not_taken_for_a_number_line(log_size, expected):
    rng = np.random.default_rng(0)
    usage, table = usage_and_estimate(ITEMS, rng)
    logs = standardised(np.log(ITEMS[["value"]].to_numpy()))
    data = as_distances([noisy_states(np.c_[usage, log_size * logs], rng)] * 2, ITEMS)
    twins = [plant(CODES["noise"], ITEMS, rng) for _ in range(3)]
    allowed = answers(wm.verdicts(data, twins=twins, frequency=table))
    assert allowed["learned"] == allowed["compressive"] == expected
    taken_as_exact = wm.verdicts(data, twins=twins, frequency=table[["text", "frequency"]]).table
    assert taken_as_exact.answer[0] == "yes" and "one source" in taken_as_exact.evidence[0]
    with pytest.raises(wm.InputError, match="no row for '1'"):
        wm.verdicts(data, frequency=table[1:])


def test_a_code_of_length_and_first_digits_has_no_order():
    assert abs(Representation(drawn("digits from the left")).order.value) < 0.05


def test_a_log_that_ends_at_1000_is_said_to_end_there():
    domain = get_domain("numerical")
    larger = cross("numerical", larger_items(domain, 0), domain.carriers)
    ends = np.unique(np.r_[DENSE.items.value, larger.items.value])
    line = np.log(ends.clip(max=1000)) + ends.clip(min=1000) / 20_000
    dense, more = (planted.activations(np.log, each, 0.1, blocks=1) for each in (DENSE, larger))
    for each in (dense, more):
        each.states[..., 0] = np.interp(each.values, ends, line)[:, None] / 2
    code = Representation(dense)
    assert code_answers(code)["logarithmic"].in_words.startswith("yes, on 1-9")
    ranges = pd.DataFrame(other_ranges(code, dense, more)).set_index("range")
    assert list(ranges.index) == ["100-999", "1-9,999", "1-99,999", "1,000-99,999"]
    assert list(ranges.logarithmic[2:]) == ["no", "no"]
    assert ranges.exponent["1,000-99,999"] == pytest.approx(1, abs=0.15)


def test_influences_give_the_interval_and_pair_two_models_by_their_items():
    data = drawn("log", "quick")
    result = wm.verdicts(data)
    parts = result.support["influences"].groupby("question")
    for row in result.table[:3].itertuples():
        own = parts.get_group(row.question)
        assert list(own.unit) == [f"item {text}" for text in data.items.text]
        half = t.ppf(0.975, len(own) - 1) * np.linalg.norm(own.influence)
        assert half == pytest.approx(row.effect_high - row.effect)


@pytest.mark.parametrize("count", [10, 14])
def test_few_items_give_no_confident_mistake(count):
    said = []
    for seed in range(8):
        acts = planted.activations(np.log, noise=0.1, blocks=1, seed=seed)
        said += list(wm.verdicts(acts.select(value=acts.values[:count])).table.answer[:3])
    assert said.count("no") <= 1


def test_a_scale_is_judged_within_units_and_crossing_them_depends_on_their_sizes():
    data = drawn("distances: log")
    value = data.items.value.where(data.items.unit != "km", data.items.value / 30)
    right, wrong = (
        wm.verdicts(each).table.set_index("question")
        for each in (data, replace(data, items=data.items.assign(value=value)))
    )
    assert right.effect["logarithmic"] == pytest.approx(wrong.effect["logarithmic"], abs=0.01)
    assert right.answer["crosses_units"] == "yes" and wrong.answer["crosses_units"] != "yes"


@pytest.mark.parametrize(
    ("truth", "answer", "said"),
    [
        ("distances: log, and log numeral", "cannot_tell", "at best partial"),
        ("durations: log, and half a log numeral", "cannot_tell", "at best partial"),
        ("durations: log numeral", "no", "1 minute is represented like 0.9"),
        ("distances: a km is 200 metres", "cannot_tell", "1 km is represented like 200 metres"),
        ("distances: an axis for each unit", "cannot_tell", "No conversion factor"),
    ],
)
def test_a_code_fails_to_cross_units_only_if_their_sizes_count_for_nothing(truth, answer, said):
    found = crosses_units(Representation(drawn(truth)))
    assert found.answer == answer and said in found.evidence


def test_a_code_in_words_alone_is_not_called_absent():
    logs, rng = standardised(np.log(ITEMS[["value"]].to_numpy())), np.random.default_rng(0)
    found = [
        wm.verdicts(as_distances([noisy_states(np.r_[0 * logs, words], rng)] * 2, DENSE.items))
        for words in (logs, 0 * logs)
    ]
    assert [each.table.answer[0] for each in found] == ["cannot_tell", "no"]


def test_an_answer_names_its_layers():
    found = wm.verdicts(drawn("log in early layers only", "quick")).table
    assert found.layers[0] == "0-1" and found.answer[1] == "yes"
    one = planted.activations(np.log, noise=0.1).select(layer=1)
    twins = [planted.activations(np.sin, noise=9, seed=seed) for seed in (1, 2, 3)]
    assert list(wm.verdicts(one, twins=twins).table.loc[0, ["answer", "layers"]]) == ["yes", "1"]


def test_a_log_in_one_massive_dimension_does_not_speak_for_a_linear_rest():
    acts = planted.activations(np.log, wm.probes("numerical", dense=True, quick=True), 0.05)
    line = (acts.values - acts.values.mean()) / acts.values.std()
    acts.states[..., 2:] += 0.02 * line[:, None, None]
    assert answers(wm.verdicts(acts.distances()))["logarithmic"] == "yes"
    found = wm.verdicts(acts).table
    assert (
        list(found.answer[1:3]) == ["cannot_tell"] * 2
        and "five highest-variance" in found.evidence[2]
    )


def test_a_covariate_is_controlled_and_skewed_values_give_sane_scores():
    items, rng = wm.probes("animals").items, np.random.default_rng(0)
    kinds = plant(lambda items: pd.get_dummies(items.covariate_kind).to_numpy(float), items, rng)
    assert not wm.verdicts(kinds).table.effect_low[0] > 0.05
    assert wm.rivals(kinds).table.account[0] == "covariate_kind"
    table = wm.rivals(plant(CODES["log"], items, rng)).table
    assert table.r2.between(-0.1, 1).all() and table.unique.between(-0.1, 1).all()


def test_one_step_cannot_make_precision_fall():
    def falls(code):
        data = planted.activations(code, DENSE, noise=0.03, blocks=1).in_digits()
        return wm.verdicts(data).support["fixed_step"].falls.item()

    assert falls(np.log) and not falls(lambda values: values + 3000 * (values > 22))


def test_each_analysis_of_a_planted_root_finds_it():
    acts = planted.activations(np.sqrt, wm.probes("numerical", dense=True, quick=True), 0.05)
    table = robustness(Representation(acts)).set_index("choice")
    assert set(table.index) == {
        *("verdicts", "metric", "centring", "layers", "carrier", "controls", "range")
    }
    assert table.exponent.drop("centring").between(0.35, 0.65).all()
    ax = draw_number_line(Figure().subplots(), wm.rivals(acts).tables(), "numerical")
    amounts, places = ax.collections[0].get_offsets().T
    assert np.corrcoef(np.sqrt(amounts), places)[0, 1] > 0.995


def test_the_number_line_draws_a_misplaced_item_where_it_lies():
    moved = ITEMS.value.iloc[10]
    code = straight(lambda values: np.log(np.where(values == moved, 500, values)))
    line = Representation(
        plant(code, ITEMS.assign(frequency=0.0), np.random.default_rng(0))
    ).lines()
    line = line.set_index("value")
    line = line.query("distance == 'euclidean'")
    assert line.smooth[moved] < 0.5
    assert line.place[moved] == pytest.approx(np.interp(500, line.index, line.smooth), abs=0.08)


def test_a_code_that_untrained_twins_share_is_not_learned():
    assert list(judged("log").values())[:3] == ["yes", "yes", "yes"]
    assert list(judged("log", twin="log").values())[:3] == ["no", "cannot_tell", "cannot_tell"]
    assert list(judged("log", twins=2).values())[:3] == ["cannot_tell", "yes", "yes"]
    assert list(judged("linear").values())[:3:2] == ["yes", "no"]


def test_an_exponent_beyond_the_search_has_no_interval_and_is_still_judged():
    steep = wm.verdicts(planted.activations(lambda v: v**4, DENSE, blocks=1).distances()).table
    assert steep.effect[1] == 2 and np.isnan(steep.effect_low[1])
    assert (
        list(steep.answer[1:3]) == ["no", "no"] and "limit of the fitted range" in steep.evidence[1]
    )


def test_an_interval_reaches_another_dip_that_fits_as_well():
    """The family passes the true scale twice, at -1 and at 1."""
    values, rng = np.arange(1.0, 41), np.random.default_rng(0)
    observed = pdist(np.log(values)[:, None]) + rng.normal(0, 0.2, 780)
    regression = PartialRegression(np.empty((0, 780)))
    (fit,) = regression.profile(
        observed[None], lambda x: power_scale(values, x**2 - 1), np.linspace(-1.5, 1.6, 32)
    )
    assert abs(fit.value) == pytest.approx(1, abs=0.05) and fit.low < -0.9 and fit.high > 0.9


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
    ranges = digits.groupby("unit").value.agg(["min", "max"]).sort_values("min").to_numpy()
    assert (ranges[1:, 0] < ranges[:-1, 1]).all(), "each unit overlaps the next"


@pytest.mark.parametrize("groups", [np.zeros(14, int), np.arange(14) % 2])
def test_the_partial_correlation_equals_a_regression_with_a_dummy_for_each_item(groups):
    y, x, *covariates = np.random.default_rng(0).random((4, 91))
    dummies = sum(np.eye(14)[side] for side in np.triu_indices(14, 1))
    within = pdist(groups[:, None]) == 0
    fit = sm.OLS(y[within], np.column_stack([x, *covariates, dummies])[within]).fit()
    expected = fit.tvalues[0] / np.hypot(fit.tvalues[0], np.sqrt(fit.df_resid))
    ours = PartialRegression(np.array(covariates), groups).order(y, x)
    assert ours.value == pytest.approx(expected)


def test_shrinking_scatter_equals_rescaling_the_residuals_principal_axes():
    rng = np.random.default_rng(0)
    states = rng.standard_normal((60, 30)) * np.r_[20, 9, np.ones(28)]
    pca = PCA().fit(states)
    sizes = pca.explained_variance_.copy()
    sizes[:8] = sizes[:8].clip(max=sizes[8:].sum() / 8)
    expected = pdist(pca.transform(states) * np.sqrt(sizes / pca.explained_variance_))
    ours = shrink_scatter(pdist(states) ** 2, np.full((60, 1), 60**-0.5))
    np.testing.assert_allclose(ours, expected**2)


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
        "modulo_3": lambda items: np.eye(3)[items.value.astype(int) % 3],
    }
    code = codes.get(name) or of_account(name)
    table = wm.rivals(plant(code, items, rng), {"modulo_3": modulo_3}).table.set_index("account")
    assert list(table.index[table.winner]) == [name] and table.unique[name] > 0
    assert set(table.index) <= {*ACCOUNTS, "modulo_3"} and table.unique.idxmax() == name


def test_an_account_that_explains_far_less_does_not_tie():
    """A steep code is mostly the offsets of a few small items, as in SmolLM2."""
    steep, digits = saturating(lambda values: values**-0.5), of_account("digits")
    mixed = np.c_[standardised(steep(ITEMS)), 0.45 * standardised(digits(ITEMS))]
    data = plant(lambda items: mixed, ITEMS, np.random.default_rng(0))
    table = wm.rivals(data).table.set_index("account")
    assert 0 < table.r2_low["digits"] < table.r2_high["digits"] < table.r2_low["power"]
    assert table.tied["power"] and not table.tied["digits"]


@pytest.mark.parametrize("noise", [0.3, 0.8])
def test_the_true_account_comes_near_the_noise_ceiling_and_stays_below(noise):
    table = wm.rivals(planted.activations(np.log, DENSE, noise, blocks=2)).table
    log = table.set_index("account").loc["log"]
    assert log.r2_low < log.noise_ceiling < min(1, log.r2 + 0.25)


def test_features_predict_the_same_distances_as_their_pair_function():
    def both(items):
        return np.column_stack([np.sqrt(items.value), items.value % 3])

    def blocks(items):
        return {"root": np.sqrt(items.value), "parity": items.value % 2}

    def root_gap(a, b):
        return np.sqrt(a.value) - np.sqrt(b.value)

    mine = {
        "features": both,
        "pairs": lambda a, b: np.hypot(root_gap(a, b), a.value % 3 - b.value % 3),
        "blocks": blocks,
        "terms": lambda a, b: [root_gap(a, b) ** 2, a.value % 2 != b.value % 2],
    }
    r2 = wm.rivals(planted.activations(np.sqrt), mine).table.set_index("account").r2
    assert r2["features"] == pytest.approx(r2["pairs"]) != r2["blocks"]
    assert r2["blocks"] == pytest.approx(r2["terms"])
    with pytest.raises(wm.InputError, match="'short' must give a row of finite features"):
        wm.rivals(planted.activations(np.log), {"short": lambda items: items.value[1:]})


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


@pytest.mark.parametrize("values", [range(10, 1001, 10), [1, *range(10, 1001, 10)]])
def test_the_default_curve_does_not_swing_between_sparse_magnitudes(values):
    probes = wm.probes(wm.Domain(name="sparse", items=list(values), carriers=["It is {x}."]))
    acts = planted.activations(np.log, probes, noise=0.02)
    curve = wm.fit_curve(acts, layer=1)
    between = np.geomspace(min(values), 30, 20)
    steps = curve.move(np.full(20, 100.0), between, None) @ curve.basis
    planted_steps = np.log(between / 100) / np.log(acts.values).std()
    assert steps[:, 0] == pytest.approx(planted_steps, abs=0.2)
    assert np.abs(steps[:, 1:]).max() < 0.3


def test_check_needs_no_weights(command, tiny_folder, tmp_path):
    for file in tiny_folder.iterdir():
        if file.suffix != ".safetensors":
            (tmp_path / file.name).write_bytes(file.read_bytes())
    status, printed = command("check", "--model", tmp_path, "--quick", "--simulations", 1)
    assert status == 0 and "150, read at '0'" in printed and "logarithmic" in printed
    position = [line.split() for line in printed.splitlines() if line.split()[:1] == ["position"]]
    assert position[0][-1] == "0.97" and float(position[2][-1]) < 0.92
    assert command("check", "--domain", "numerals")[0] == 2
