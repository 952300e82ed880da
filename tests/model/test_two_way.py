"""Encoders and encoder-decoders against plain transformers, one sentence at a time."""

import copy
from functools import cache

import numpy as np
import pytest
import torch

import tiny
import weber_mi as wm
from weber_mi.core.errors import NotApplicable
from weber_mi.hooks.engine.devices import choose_dtype
from weber_mi.hooks.kinds import TWO_WAY
from weber_mi.hooks.loading.load import load_encoder
from weber_mi.hooks.loading.sources import resolve
from weber_mi.stimuli.probes import cross

TASK = wm.comparisons("numerical").sample(1)
ITEMS = wm.probes("numerical").items[::3]
PROBES = cross("numerical", ITEMS, ["It is {x} or so.", "It is {x} km away."])


@cache
def built(kind):
    hf = tiny.network(kind)
    return wm.wrap(hf, tiny.two_way_tokenizer(kind)), hf


def stream(hf, ids):
    """Layers 0 to L. T5's last is taken before its final norm, and BERT has none."""
    if hf.config.is_encoder_decoder:
        return tiny.hidden_states(hf.encoder, ids)
    with torch.no_grad():
        return torch.cat(hf(torch.tensor([ids]), output_hidden_states=True).hidden_states).numpy()


def answered(lm, hf, prompt, option):
    ids, labels = (torch.tensor([lm.tokenizer(text).input_ids]) for text in (prompt, option))
    with torch.no_grad():
        return -hf(ids, labels=labels[:, :-1]).loss.item() * (labels.shape[1] - 1)


def characters(text):
    return len("".join(text.split()))


@pytest.mark.parametrize("kind", TWO_WAY)
def test_activations_are_those_of_the_whole_sentence(kind):
    lm, hf = built(kind)
    states = lm.capture(PROBES).states
    assert lm.kind == TWO_WAY[kind] and lm.encoder.bos is None
    for row in PROBES.table.itertuples():
        position = characters(row.sentence[: row.end]) - (kind != "bert")
        expected = stream(hf, lm.tokenizer(row.sentence).input_ids)[:, position]
        np.testing.assert_allclose(states[:, row.item, row.carrier], expected, atol=2e-4)
    assert np.abs(states[1, :, 0] - states[1, :, 1]).max() > 0.01, "later words must count"


@pytest.mark.parametrize("kind", ["t5", "mt5"])
@pytest.mark.parametrize("task", ["cross_format", "symbolic"])
def test_options_are_teacher_forced_in_the_decoder(kind, task):
    lm, hf = built(kind)
    for row in lm.choose(wm.comparisons("numerical", task).sample(3)).table.itertuples():
        for (option, _), ours in ((row.option_a, row.logp_a), (row.option_b, row.logp_b)):
            theirs = answered(lm, hf, row.prompt + "\nAnswer:", option)
            assert ours == pytest.approx(theirs, abs=2e-4)


def test_a_text_is_never_confused_with_a_shorter_one_and_its_answer():
    lm, hf = built("t5")
    prompts, options = ["12", "12</s>3", "1234"], ["3</s>4", "345", "3"]
    expected = [[answered(lm, hf, prompt, option) for option in options] for prompt in prompts]
    np.testing.assert_allclose(lm.score(prompts, options, overlap=True), expected, atol=2e-4)


@pytest.mark.parametrize("layer", [0, 2, tiny.BLOCKS])
def test_steering_equals_a_torch_hook_on_the_encoder(layer):
    lm, hf = built("t5")
    axis = wm.fit_direction(lm.capture(PROBES), layer=layer)
    following = [*hf.encoder.block, hf.encoder.final_layer_norm][layer]
    table = lm.steer(TASK, axis, doses=[1, 30], controls=0).table
    for row in table.itertuples():
        prompt, position = row.prompt + "\nAnswer:", characters(row.prompt.split(" or B)")[0]) - 1
        before = stream(hf, lm.tokenizer(prompt).input_ids)[layer]
        shift = torch.zeros(before.shape)
        gap = axis.largest - before[position] @ axis.vector
        shift[position] = torch.tensor(row.dose * gap * axis.vector)
        with following.register_forward_pre_hook(lambda m, args, s=shift: (args[0] + s, *args[1:])):
            a, b = (answered(lm, hf, prompt, letter) for letter in "AB")
        assert row.position == position and row.logit == pytest.approx(a - b, abs=3e-4)
    assert (table.logit - table.logit_before).abs().max() > 0.01


def test_a_dose_and_an_ablation_run_in_the_encoder():
    lm, hf = built("t5")
    axis = wm.fit_direction(lm.capture(PROBES), layer=1)
    task = wm.comparisons("numerical", "contextual").sample(3)
    table = lm.shift(task, axis, "times 2", controls=1).table
    row = table.query("kind == 'text' and dose == 'times 2'").iloc[0]
    edited = row.prompt.replace(f"{row.value_a:g}", f"{2 * row.value_a:g}", 1) + "\nAnswer:"
    a, b = (answered(lm, hf, edited, letter) for letter in "AB")
    assert row.logit == pytest.approx(a - b, abs=2e-4)
    assert lm.ablate(TASK, axis, controls=0).table.eval("abs(logit - logit_before)").min() > 1e-5


def test_a_users_hook_sees_the_text_in_the_encoder_and_the_answer_in_the_decoder():
    (lm, hf), seen = built("t5"), []
    hooks = [
        ("encoder_blocks.1.hook_resid_pre", lambda t, hook: 2 * t),
        ("decoder_blocks.0.hook_resid_pre", lambda t, hook: seen.append(t.shape[1])),
    ]
    with hf.encoder.block[1].register_forward_pre_hook(lambda m, args: (2 * args[0], *args[1:])):
        expected = answered(lm, hf, "It was 5", "12")
    assert lm.score("It was 5", ["12"], hooks=hooks).item() == pytest.approx(expected, abs=2e-4)
    assert sorted(seen) == [1, 2]


@pytest.mark.parametrize(
    ("kind", "call", "why"),
    [
        ("bert", lambda lm: lm.choose(TASK), "writes no answer"),
        ("bert", lambda lm: lm.score("It was", ["A"]), "writes no answer"),
        ("bert", lambda lm: lm.steer(TASK, wm.fit_direction(lm.capture(PROBES), layer=1)), "no an"),
        ("bert", lambda lm: lm.inspect("It was 5"), "Inspection needs"),
        ("t5", lambda lm: lm.choose(wm.comparisons("years")), "A sentence to continue"),
        ("t5", lambda lm: lm.patch_heads(TASK), "Patching needs"),
        ("t5", lambda lm: lm.sweep(TASK), "Patching needs"),
        ("t5", lambda lm: lm.score("It was", ["五"]), "'五'.*unknown token"),
        ("t5", lambda lm: lm.score("五 or 6?", ["A"]), "'五'.*unknown token"),
        ("bert", lambda lm: lm.capture(cross("x", ITEMS.assign(text="五0"), ["{x}"])), "'五'"),
    ],
)
def test_what_does_not_apply_says_why(kind, call, why):
    with pytest.raises(NotApplicable, match=why):
        call(built(kind)[0])


@pytest.mark.parametrize(("kind", "dtype"), [("bert", "float16"), ("t5", "bfloat16")])
def test_a_folder_loads_in_half_precision_and_as_a_twin(tmp_path, kind, dtype):
    folder, (exact, _) = tiny.save(tmp_path, kind), built(kind)
    half = wm.load(folder, device="cpu", dtype=dtype)
    ours, theirs = (lm.capture(PROBES).states for lm in (half, exact))
    assert np.abs(ours - theirs).mean() < 0.03 * np.abs(theirs).mean()
    if kind == "t5":
        np.testing.assert_allclose(half.score("5", ["12"]), exact.score("5", ["12"]), rtol=0.03)
    first, again = (wm.load(folder, device="cpu", untrained=1).capture(PROBES) for _ in range(2))
    assert (first.states == again.states).all() and not np.allclose(first.states, theirs, atol=0.1)
    encoder = load_encoder(resolve(folder))
    assert (encoder.kind, encoder.encode("5")) == (exact.kind, exact.encoder.encode("5"))


def test_an_encoder_needs_no_head(tmp_path):
    exact, hf = built("bert")
    hf.bert.save_pretrained(tmp_path)
    exact.tokenizer.save_pretrained(tmp_path)
    ours = wm.load(tmp_path, device="cpu").capture(PROBES).states
    np.testing.assert_array_equal(ours, exact.capture(PROBES).states)


def test_t5_never_runs_in_fp16():
    lm, hf = built("t5")
    assert choose_dtype(None, torch.device("cuda"), lm.kind) == "float32"
    with pytest.raises(NotApplicable, match="bfloat16"):
        choose_dtype("fp16", torch.device("cuda"), lm.kind)
    with pytest.raises(NotApplicable, match="bfloat16"):
        wm.wrap(copy.deepcopy(hf).half(), lm.tokenizer)
