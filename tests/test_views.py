"""`wm.plot` of measurements, and the numbers behind `wm.explore`, against outside oracles."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import pdist, squareform
from scipy.stats import ortho_group
from sklearn.decomposition import PCA

import planted
import tiny
import weber_mi as wm
from weber_mi.figures.style import Figure, encoded

NUMBERS = wm.probes(wm.Domain(name="n", items=list(range(1, 61)), carriers=["A {x}", "B {x}"]))
ACTS = planted.activations(np.log, NUMBERS, noise=0.05)
ACTS.states[..., 2] += 0.5 * np.cos(2 * np.pi * ACTS.values / 10)[:, None]


def dots(ax):
    return np.vstack([collection.get_offsets() for collection in ax.collections])


def test_activations_are_drawn_on_their_principal_components_in_the_users_axes():
    figure = Figure()
    ax = figure.subplots()
    assert wm.plot(ACTS, layer=3, ax=ax) is figure
    centred = ACTS.centroids(3) - ACTS.centroids(3).mean(axis=0)
    u, sizes, _ = np.linalg.svd(centred, full_matrices=False)
    np.testing.assert_allclose(abs(dots(ax)), abs(u * sizes)[:, :2], atol=1e-8)
    assert ax.get_xlabel() == f"PC1 ({sizes[0] ** 2 / (sizes**2).sum():.0%} of variance)"
    np.testing.assert_array_equal(ax.collections[0].get_array(), ACTS.values)


@pytest.mark.parametrize(
    ("color", "levels", "points"),
    [
        ("last digit", 10, 60),
        ("token_count", 1, 60),
        ("carrier", 2, 120),
        (lambda items: items.value > 30, 2, 60),
        (np.arange(120) % 3, 3, 120),
    ],
)
def test_points_are_coloured_by_any_condition(color, levels, points):
    ax = wm.plot(ACTS, color=color).axes[0]
    assert len(ax.collections) == levels and len(dots(ax)) == points


def test_an_rdm_and_a_neuron_are_drawn_as_they_were_measured():
    (image,) = wm.plot(ACTS.distances(), layer=1, metric="euclidean").axes[0].images
    np.testing.assert_allclose(image.get_array(), squareform(pdist(ACTS.centroids(1))))
    (line,) = wm.plot(ACTS, layer=4, neuron=2).axes[0].lines
    np.testing.assert_allclose(line.get_xydata(), np.c_[ACTS.values, ACTS.centroids(4)[:, 2]])


def test_a_direction_and_a_curve_pass_through_their_activations():
    ax = wm.plot(wm.fit_direction(ACTS, layer=1), ACTS).axes[0]
    values, projections = dots(ax).T
    fitted = np.interp(values, *ax.lines[0].get_xydata().T)
    assert abs(projections - fitted).max() < 0.05 * np.ptp(projections)
    curve = wm.fit_curve(ACTS, layer=1, degree=3)
    alone, measured = (dots(wm.plot(curve, given).axes[0]) for given in (None, ACTS))
    assert abs(alone - measured)[:, 0].max() < 0.05 * np.ptp(alone)


def test_the_next_numerals_histogram_holds_its_probability():
    table = pd.DataFrame([{"prompt": "$a_$", "mass": 0.8, "median": 5, "q25": 3, "q75": 5}])
    distribution = pd.DataFrame({"prompt": 0, "value": [3, 5, 9], "probability": [0.3, 0.4, 0.1]})
    figure = wm.plot(wm.NextNumber(table, distribution))
    heights, edges, _ = figure.axes[0].patches[0].get_data()
    assert dict(zip(edges[:-1][heights > 0] + 0.5, heights[heights > 0], strict=True)) == (
        pytest.approx({3: 0.3, 5: 0.4, 9: 0.1})
    )
    assert encoded(figure, "png")


def test_every_measurement_has_a_picture():
    lm = wm.wrap(tiny.network(), tiny.tokenizer())
    acts = lm.capture(NUMBERS)
    task = wm.comparisons("numerical", "rose_fell")
    direction = wm.fit_direction(acts, layer=1)
    lens = lm.lens(["From $4_ to", "From $5^ to"])
    numerals = lm.next_number([f"From {n} to" for n in range(7)], resolution=0.2)
    results = [
        direction,
        wm.fit_subspace(acts, layer=1),
        lens,
        numerals,
        lm.inspect("It is 7", acts),
        wm.explore(acts),
        lm.capture(task.sample(4), at="b.last"),
        lm.choose(task.sample(4)),
        lm.shift(task.sample(2), direction, controls=2),
        lm.steer(task.sample(2), direction, controls=2),
        lm.estimate(wm.estimation_prompts("numerical", "carried_over", count=4), resolution=0.2),
    ]
    for result in results:
        assert any(ax.has_data() for ax in wm.plot(result).axes), type(result)
    assert "Which representation" in wm.plot(lm.interchange(task, swaps=8)).get_suptitle()
    assert encoded(wm.plot(lens), "png") and wm.plot(lens, layer=2).axes[0].has_data()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: wm.plot(ACTS, layer=9), "no layer 9"),
        (lambda: wm.plot(ACTS, color="colour"), "color"),
        (lambda: wm.plot(ACTS, color=[1, 2]), "each of the 60 points"),
        (lambda: wm.plot(ACTS, neuron=3), "which layer"),
        (lambda: wm.plot(ACTS, neuron=-1, layer=1), "0 to 47"),
        (lambda: wm.plot(ACTS.distances(), color="value"), "takes no `color`"),
        (lambda: wm.plot(wm.precision(ACTS), layer=1), "takes no `layer`"),
        (lambda: wm.plot(NUMBERS), "no plot of a Probes"),
        (lambda: wm.explore(ACTS, planted.activations(np.log)), "different items"),
        (lambda: wm.explore(ACTS, hypothesis="logg"), "hypothesis"),
        (lambda: wm.explore(NUMBERS), "Activations"),
    ],
)
def test_a_mistake_is_named(call, message):
    with pytest.raises(wm.InputError, match=message):
        call()


def test_the_explorer_refuses_too_many_points_before_any_work():
    many = wm.probes(wm.Domain(name="n", items=list(range(1, 1001)), carriers=["{x}"]))
    states = np.broadcast_to(np.float16(0), (101, 1000, 1, 4096))
    with pytest.raises(wm.InputError, match="100,000 points times layers"):
        wm.explore(wm.Activations(states, many.items, many.table, "n", "huge"))


@pytest.mark.parametrize("measured", [ACTS, ACTS.distances()])
def test_the_explorers_components_and_spectrum(measured):
    view = wm.explore(measured)
    pca = PCA(3).fit(ACTS.centroids(1))
    ours = view.table.query("layer == 1")[["pc1", "pc2", "pc3"]]
    np.testing.assert_allclose(abs(ours), abs(pca.transform(ACTS.centroids(1))), atol=1e-6)
    shares = view.variance.set_index("layer").loc[1, ["pc1", "pc2", "pc3"]]
    np.testing.assert_allclose(shares.astype(float), pca.explained_variance_ratio_)
    assert view.spectrum.period[view.spectrum.power.idxmax()] == pytest.approx(10)
    assert wm.explore(planted.activations(np.log)).spectrum.empty


def test_the_orientation_is_steady_though_the_components_swap_and_flip():
    angles = 2 * np.pi * ACTS.values / 13
    helix = np.c_[np.cos(angles), np.sin(angles), np.log(ACTS.values)]
    stretches = [[1.05, 1, 1], [1, 1.05, 1], [1, 1, 0.7], [1, 1.05, 1.1], [1.05, 1, 1]]
    layers = [
        10**k * helix * x @ ortho_group.rvs(8, random_state=k)[:3] for k, x in enumerate(stretches)
    ]
    first = replace(ACTS, states=np.stack(layers)[:, :, None].repeat(2, axis=2))
    second = replace(first, states=first.states[:3, ..., ::-1], model="other")
    table = wm.explore(first, second).table
    drawn = table[["x", "y", "z"]].to_numpy().reshape(8, 60, 3)
    assert np.sqrt(((drawn - drawn[2]) ** 2).sum(axis=2).mean(axis=1)).max() < 0.25
    unturned = table[["pc1", "pc2", "pc3"]].to_numpy()[:60]
    assert np.corrcoef(pdist(drawn[0]), pdist(unturned))[0, 1] == pytest.approx(1)
