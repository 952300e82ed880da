"""Edits of an estimation task read the median of the number that the model writes."""

import numpy as np
import pandas as pd
import pytest
import torch

import tiny
import weber_mi as wm
from weber_mi.experiments.estimates import dose
from weber_mi.hooks.edits.steering import random_bases

TOK, COARSE = tiny.tokenizer(), {"resolution": 0.2}
SENTENCE = "It was {x} and is"
TASK = wm.estimation_prompts("numerical", wm.EstimationTask(questions=SENTENCE, values=[24, 76]))


@pytest.fixture(scope="module")
def lm():
    return wm.wrap(tiny.network("llama", TOK), TOK)


@pytest.fixture(scope="module")
def states(lm):
    return lm.capture(wm.probes("numerical"))


def written(lm, prompt, layer=0, position=0, step=0):
    """What the model writes with a step added by an ordinary hook."""

    def add(stream, hook):
        stream = stream.clone()
        stream[:, position] += torch.tensor(step, dtype=stream.dtype)
        return stream

    hooks = [(f"blocks.{layer}.hook_resid_pre", add)]
    return lm.next_number(prompt, hooks=hooks, **COARSE).table.iloc[0]


def test_a_dose_equals_a_hook_set_by_hand_at_each_layer(lm, states):
    curves = {layer: wm.fit_curve(states, layer=layer) for layer in (0, 2)}
    table = lm.shift(TASK, list(curves.values()), "times 2", controls=1, seed=42, **COARSE).table
    assert len(table) == 2 * 2 * 2 * 3 and "logit" not in table
    for row in table.itertuples():
        curve, new = curves[row.layer], row.value_a * row.written
        move = curve.move(np.array([row.value_a]), np.array([new]), None)[0]
        basis = curve.basis if row.kind == "fitted" else random_bases(1, *curve.basis.shape, 42)[0]
        if row.kind == "text":
            expected = written(lm, SENTENCE.format(x=round(new)))
        else:
            expected = written(lm, row.prompt, row.layer, row.position, move @ basis)
        assert (row.median, row.mass) == pytest.approx((expected["median"], expected.mass), 1e-3)
        assert row.median_before == written(lm, row.prompt)["median"]
    assert (table["median"] != table.median_before).any()


def test_an_ablation_equals_a_hook_set_by_hand(lm, states):
    space = wm.fit_subspace(states, layer=1, rank=3)
    shifts = lm.ablate(TASK, space, controls=0, **COARSE)
    for row in shifts.table.itertuples():
        state = tiny.hidden_states(tiny.network("llama", TOK), TOK.encode(row.prompt))[1]
        step = (space.centre - state[row.position]) @ space.basis.T @ space.basis
        expected = written(lm, row.prompt, 1, row.position, step)
        assert (row.median, row.mass) == pytest.approx((expected["median"], expected.mass), 1e-3)
    with pytest.raises(wm.InputError, match="comparison task"):
        wm.verdicts(shifts=shifts)


def test_the_true_state_at_the_embedding_is_the_edit_of_the_text(lm):
    design = wm.EstimationTask(questions=SENTENCE, values=range(10, 99, 2))
    edits = lm.interchange(
        wm.estimation_prompts("numerical", design), layers=[0], swaps=8, resolution=0.02
    )
    true = edits.table.query("kind == 'true' and use == 'accounts'")
    # The share of numerals that can't be read is sampled, with other draws for another text.
    patched, unedited = (
        abs(np.log(true[name] / true.mass_text)) for name in ("mass", "mass_before")
    )
    assert patched.max() < 0.07 and patched.mean() < unedited.mean() / 3
    assert abs(np.log(true.new_value / true.value_a)).min() > 0.4
    assert "true_state" in set(wm.used_accounts(edits).table.account)


def test_effects_recover_planted_factors():
    values = np.array([20, 40, 80, 160.0])
    rows = pd.DataFrame({"text_a": values.astype(str), "median_before": 0.9 * values})
    rows = rows.assign(domain="d", task="t", text_b="", layer=3, direction="curve", mass=1.0)
    parts = [
        rows.assign(dose=name, written=factor, expected=np.sign(factor - 1), kind=kind, control=0)
        .assign(median=0.9 * values * factor**power * [1.1, 1 / 1.1, 1, 1])
        for name, factor in {"divided by 2": 0.5, "times 2": 2}.items()
        for kind, power in {"fitted": 0.5, "random": 0, "text": 1}.items()
    ]  # fmt: skip
    shifts = pd.concat(parts, ignore_index=True)
    result = wm.effects(wm.Shifts(shifts))
    columns = ["written", "factor", "text_factor", "random_factor", "share_of_text"]
    expected = [[0.5, 0.5**0.5, 0.5, 1, 0.5], [2, 2**0.5, 2, 1, 0.5]]
    np.testing.assert_allclose(result.table[columns], expected)
    assert wm.plot(result).axes[0].get_ylabel() == "resulting factor in the median answer (95% CI)"
    ablated = shifts.query("dose == 'times 2' and kind == 'fitted'").assign(dose="ablated")
    ablated = ablated.assign(median=ablated.median_before * [2, 0.5, 2, 0.5], expected=0)
    assert wm.effects(wm.Shifts(ablated)).table.effect.item() == pytest.approx(np.log(2))


@pytest.mark.parametrize("design", [dose.QUICK, dose.FULL])
def test_a_run_steers_values_that_the_curve_has_not_seen(design):
    numerical = wm.Domain.load("numerical")
    task, fitted = dose._stimuli(numerical, "carried_over", design, 42)
    assert len(task) == design.prompts and not set(task.table.value) & set(fitted.table.value)
    assert dose._stimuli(numerical, "pages", design, 42) is None
    assert dose._stimuli(wm.Domain.load("animals"), "mass", design, 42) is None


def test_what_an_edit_cannot_mean_is_refused(lm, states):
    axis = wm.fit_direction(states, layer=1)
    with pytest.raises(wm.InputError, match="repeats the operand"):
        lm.ablate(wm.estimation_prompts("animals"), axis)
    with pytest.raises(wm.InputError, match="Leave `resolution` out"):
        lm.ablate(wm.comparisons("years").sample(1), axis, resolution=0.1)
    with pytest.raises(wm.InputError, match="needs Comparisons"):
        lm.ablate_components(TASK, "mlp1")


def test_the_curve_and_its_chord_equal_a_hook_set_by_hand(lm):
    template = "It had {x} and now has"
    curve = wm.fit_curve(lm.capture(wm.probes("numerical")), layer=1)
    paths = lm.steer_number(template, curve, 20, 180, steps=3, resolution=0.1)
    assert list(paths.table.target) == [20, 60, 180] * 3
    prompt = template.replace("{x}", "20")
    position = len(lm.tokenizer.encode("It had 20")) - 1
    steps = curve.move(np.array([20.0, 20]), np.array([60.0, 180]), None) @ curve.basis
    for path, vector in {"curve": steps[0], "chord": steps[1] / 2}.items():

        def add(stream, hook, vector=vector):
            stream[:, position] += stream.new_tensor(vector)
            return stream

        by_hand = lm.next_number(prompt, resolution=0.1, hooks=[("blocks.1.hook_resid_pre", add)])
        ours = paths.distribution.query(f"path == {path!r} and target == 60")
        np.testing.assert_allclose(ours.probability, by_hand.distribution.probability, rtol=1e-3)
    assert (paths.table.query("path == 'text' or dose == 0").distance < 1e-4).all()
    with pytest.raises(wm.InputError, match="range that the curve"):
        lm.steer_number(template, curve, 20, 10**6)
