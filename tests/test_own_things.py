"""A researcher's own vectors and files, generation under steering, tuning curves and read-outs."""

from dataclasses import fields

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import Ridge

import planted
import weber_mi as wm
from weber_mi.core.task_states import TaskStates
from weber_mi.experiments.causes.decoding import carried_over, judge_knowledge, read_out
from weber_mi.stats.ridge import gram_matrix, held_out_predictions


@pytest.fixture(scope="module")
def lm(tiny_folder):
    return wm.load(tiny_folder, device="cpu")


@pytest.fixture(scope="module")
def years(lm):
    return lm.capture(wm.probes("years"))


def test_a_vector_of_ones_own_steers_as_the_fitted_direction_does(lm, years):
    fitted = wm.fit_direction(years, layer=1)
    own = wm.Direction.from_vector(7 * torch.tensor(fitted.vector), years, layer=1)
    opposite = wm.Direction.from_vector(-fitted.vector, years, layer=1)
    assert own.slope == pytest.approx(fitted.slope) == -opposite.slope
    task = wm.comparisons("years").sample(3)
    first, *others = (lm.steer(task, d, controls=0).table.logit for d in (fitted, own, opposite))
    for other in others:
        np.testing.assert_allclose(other, first, atol=1e-4)
    with pytest.raises(wm.InputError, match="as wide as"):
        wm.Direction.from_vector(np.ones(3), years, layer=1)


def test_codes_and_states_come_back_from_their_files(lm, years, tmp_path):
    states = lm.capture(wm.comparisons("numerical", "rose_fell").sample(2))
    codes = [fit(years, layer=1) for fit in (wm.fit_direction, wm.fit_subspace, wm.fit_curve)]
    for saved in (years, years.distances(), states, *codes):
        saved.save(tmp_path / "saved")
        loaded = (wm.Code if saved in codes else type(saved)).load(tmp_path / "saved")
        assert type(loaded) is type(saved)
        for field in fields(saved):
            before, after = getattr(saved, field.name), getattr(loaded, field.name)
            if isinstance(before, pd.DataFrame):
                assert after.to_json() == before.to_json()
            else:
                np.testing.assert_array_equal(after, before)
    with pytest.raises(wm.InputError, match=r"Use wm\.Curve\.load"):
        wm.Activations.load(tmp_path / "saved")
    (tmp_path / "saved").write_text("not that")
    with pytest.raises(wm.InputError, match="damaged"):
        wm.Activations.load(tmp_path / "saved")


@pytest.mark.parametrize("at", ["a", "all"])
def test_generation_equals_a_plain_loop_with_a_hook(lm, years, at):
    direction, prompt = wm.fit_direction(years, layer=1), "It ran from 1720 to"
    encoded = lm.encoder.encode(prompt)
    operand = encoded.tokens_of(12, 16)
    where = slice(operand.start, operand.stop if at == "a" else None)
    push = torch.tensor(-900 * (direction.largest - direction.smallest) * direction.vector)

    def add(stream, hook):
        stream[:, where] += push.to(stream)
        return stream

    ids = list(encoded.ids)
    for _ in range(5):
        hooks = [(lm.executor.site(1), add)]
        ids.append(
            int(lm.model.run_with_hooks(torch.tensor([ids]), fwd_hooks=hooks)[0, -1].argmax())
        )
    steered = lm.generate(prompt, direction, -900, at=at, max_new_tokens=5)
    assert lm.tokenizer.decode(ids).endswith(prompt + steered)
    assert steered != lm.generate(prompt, max_new_tokens=5)


def test_tuning_curves_find_planted_units_and_their_scale():
    acts = planted.activations(np.log, noise=0.05, blocks=1)
    acts.states[0, ..., 0] = 0
    acts.states[1, ..., 5] += np.exp(-(np.log(acts.values / 30) ** 2) / 2)[:, None]
    result = wm.tuning_curves(acts, top=2)
    found = result.table.set_index("unit")
    assert set(found.layer) == {1} and found["shape"].to_dict() == {0: "rises", 5: "peak"}
    assert found.preferred[5] == 30 and found.r2_log[5] > found.r2_linear[5] + 0.05
    titles = [ax.get_title() for ax in wm.plot(result).axes]
    assert sorted(titles) == ["layer 1, unit 0: rises", "layer 1, unit 5: peak"]


def test_held_out_predictions_equal_refits_without_either_item():
    rng = np.random.default_rng(0)
    x, y, items = rng.normal(size=(30, 8)), rng.normal(size=(30, 2)), rng.integers(25, size=(30, 2))
    ours, z = held_out_predictions(gram_matrix(x)[None], y, items)[0], (x - x.mean(0)) / x.std(0)
    for row in range(30):
        seen = ~np.isin(items, items[row]).any(axis=1)
        theirs = Ridge(0.1 * 8, fit_intercept=False).fit(z[seen], y[seen]).predict(z[[row]])
        np.testing.assert_allclose(ours[row], theirs[0], atol=1e-8)


@pytest.mark.parametrize(
    ("knows", "says", "expected"), [(1, 0, "yes"), (1, 1, "no"), (0, 0, "cannot_tell")]
)
def test_a_model_is_found_to_know_more_only_if_its_states_do(knows, says, expected):
    table, rng = (
        wm.comparisons("numerical", "rose_fell").sample(120).table,
        np.random.default_rng(0),
    )
    gap = np.log(table.value_a / table.value_b).to_numpy()

    def states(strength):
        drawn = rng.normal(size=(2, len(table), 48))
        drawn[1, :, 2:12] += strength * 9 * np.tanh(20 * gap)[:, None]
        drawn[:, :, 0] += strength * 9 * np.log(table.value_b.to_numpy())
        return TaskStates(table, drawn, [0, 1], "b.last", "resid", "numerical", "planted")

    own, probes = states(knows), planted.activations(np.log, blocks=1)
    trials = planted.answering(table, says * 4 * np.sign(gap) + rng.normal(size=len(gap)) / 2)
    transfer = carried_over(own, probes)
    tables = judge_knowledge(trials.table, read_out(own), [read_out(states(0))], transfer).tables
    row = tables["knowledge"]
    assert set(tables["influences"].question) == {"knows_more", "carries_over"}
    assert row.knows_more.item() == expected
    assert row.carries_over.item() == ("yes" if knows else "no")
