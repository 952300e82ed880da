"""Each kind of model that `wrap` takes must give what plain transformers gives."""

import copy
from functools import cache
from importlib.metadata import version

import numpy as np
import pytest
import torch
from transformer_lens.model_bridge.sources import build_bridge_from_module
from transformers import AutoModelForCausalLM

import tiny
import weber_mi as wm
from weber_mi.core.layers import site
from weber_mi.hooks.edits.steering import random_bases
from weber_mi.hooks.loading.quantisation import loading_options

KINDS = ["llama", "gpt2", "mistral", "qwen2", "gpt_neox", "bridge"]
if version("transformer-lens").startswith("3."):
    KINDS.append("hooked")


def wrapped(kind, hf, tok):
    if kind == "hooked":
        return wm.wrap(tiny.hooked_transformer(hf, tok), tok)
    if kind == "bridge":
        own = copy.deepcopy(hf)
        return wm.wrap(build_bridge_from_module(own, type(hf).__name__, hf_config=own.config), tok)
    return wm.wrap(hf, tok)


@cache
def built(kind):
    tok = tiny.tokenizer(chat=True)
    hf = tiny.network("llama" if kind in ("bridge", "hooked") else kind, tok)
    return wrapped(kind, hf, tok), hf


@pytest.fixture(params=KINDS)
def pair(request):
    return built(request.param)


def plain(lm, text):
    return lm.tokenizer(text, add_special_tokens=False).input_ids


def test_activations_equal_hidden_states(pair):
    lm, hf = pair
    probes = wm.probes("spatial")
    states = lm.capture(probes).states
    assert states.shape == (tiny.BLOCKS + 1, 14, 5, 32) and states.dtype == np.float32
    for row in probes.table.itertuples():
        position = len(plain(lm, row.sentence[: row.end]))
        expected = tiny.hidden_states(hf, lm.tokenizer(row.sentence).input_ids)[:, position]
        np.testing.assert_allclose(states[:, row.item, row.carrier], expected, atol=2e-4)


@pytest.mark.parametrize("task", ["cross_format", "symbolic"])
@pytest.mark.parametrize("chat", [True, False])
def test_choices_equal_one_prompt_at_a_time(pair, task, chat):
    lm, hf = pair
    for row in lm.choose(wm.comparisons("numerical", task).sample(4), chat=chat).table.itertuples():
        ids = plain(lm, f"<s><user>{row.prompt}<reply>" if chat else f"<s>{row.prompt}\nAnswer:")
        for spellings, ours in ((row.option_a, row.logp_a), (row.option_b, row.logp_b)):
            each = [tiny.teacher_forced(hf, ids, plain(lm, text)) for text in spellings]
            assert ours == pytest.approx(np.logaddexp(*each), abs=2e-4)
        with torch.no_grad():
            first = torch.distributions.Categorical(logits=hf(torch.tensor([ids])).logits[0, -1])
        assert row.entropy == pytest.approx(first.entropy().item(), abs=1e-4)


@pytest.mark.parametrize("layer", [0, 2])
def test_steering_equals_a_torch_hook_on_transformers(pair, layer):
    lm, hf = pair
    acts = lm.capture(wm.probes("numerical"))
    axis = wm.fit_direction(acts, layer=layer)
    task = wm.comparisons("numerical").sample(2)
    table = lm.steer(task, axis, doses=[30], controls=1, seed=3).table
    block = (getattr(hf.base_model, "layers", None) or hf.base_model.h)[layer]
    assert len(table) == 8
    for row in table.itertuples():
        ids = plain(lm, f"<s><user>{row.prompt}<reply>")
        position = len(plain(lm, "<s><user>" + row.prompt.split(" or B)")[0])) - 1
        state = tiny.hidden_states(hf, ids)[layer, position]
        gap = (acts.states[layer, -1].mean(axis=0) - state) @ axis.vector
        vector = axis.vector if row.control < 0 else random_bases(1, *axis.basis.shape, 3)[0, 0]
        shift = torch.zeros(len(ids) + 1, 32)
        shift[position] = torch.tensor(row.dose * gap * vector)
        with block.register_forward_pre_hook(lambda m, args, s=shift: (args[0] + s, *args[1:])):
            a, b = (
                np.logaddexp(*(tiny.teacher_forced(hf, ids, plain(lm, s + x)) for s in ("", " ")))
                for x in "AB"
            )
        assert row.position == position
        assert row.logit == pytest.approx(a - b, abs=3e-4)
    assert (table.logit - table.logit_before).abs().max() > 0.01


@pytest.mark.parametrize("kind", ["gemma2", "phi3", "mixtral"])
def test_other_architectures_equal_transformers(kind):
    test_activations_equal_hidden_states(built(kind))
    test_choices_equal_one_prompt_at_a_time(built(kind), "symbolic", chat=True)
    test_steering_equals_a_torch_hook_on_transformers(built(kind), layer=1)


@pytest.mark.parametrize("kind", ["gpt_neox", "gemma2", "phi3", "mixtral"])
def test_other_architectures_run_in_half_precision(kind):
    exact, hf = built(kind)
    half = wm.wrap(copy.deepcopy(hf).half(), exact.tokenizer)
    ours, theirs = (lm.score("It was 5 km away", ["A", "B"]) for lm in (half, exact))
    np.testing.assert_allclose(ours, theirs, atol=0.02)


def test_dose_zero_changes_nothing(pair):
    lm, _ = pair
    axis = wm.fit_direction(lm.capture(wm.probes("years")), layer=1)
    task = wm.comparisons("years").sample(3)
    table = lm.steer(task, axis, doses=[0], controls=0).table
    trials = lm.choose(task).table
    np.testing.assert_allclose(table.logit, table.logit_before, atol=1e-5)
    np.testing.assert_allclose(table.logit, trials.logp_a - trials.logp_b, atol=1e-4)


def test_steering_the_last_layer_cannot_reach_the_answer(pair):
    lm, _ = pair
    axis = wm.fit_direction(lm.capture(wm.probes("numerical")), layer=tiny.BLOCKS)
    task = wm.comparisons("numerical").sample(2)
    steered, trials = lm.steer(task, axis, doses=[1], controls=0), lm.choose(task).table
    np.testing.assert_allclose(steered.table.logit, trials.logp_a - trials.logp_b, atol=1e-4)


def test_all_four_paradigms_run(pair):
    lm, _ = pair
    acts, task = lm.capture(wm.probes("numerical")), wm.comparisons("numerical").sample(6)
    assert wm.geometry(acts, permutations=99).table.rho.notna().all()
    assert wm.behaviour(lm.choose(task)).table.n.item() == 12
    assert wm.precision(acts).table.query("layer > 0").exponent.notna().all()
    steered = wm.causal(lm.steer(task, wm.fit_direction(acts, layer=1, method="pc1"))).table
    assert list(steered.dose) == [0.25, 0.5, 0.75, 1] and steered.specificity.iloc[-1] > 0


@pytest.mark.parametrize("layer", range(tiny.BLOCKS + 1))
def test_adding_at_each_site_moves_what_comes_next(pair, layer):
    lm, _ = pair
    shift, seen = torch.linspace(-1, 1, 32), []
    following = lm.model.blocks[layer].ln1 if layer < tiny.BLOCKS else lm.model.ln_final
    with following.register_forward_pre_hook(lambda m, args: seen.append(args[0].clone())):
        before = lm.score("It was 5", ["A"], hooks=[(site(layer, tiny.BLOCKS), lambda t, hook: t)])
        half = len(seen)
        after = lm.score(
            "It was 5", ["A"], hooks=[(site(layer, tiny.BLOCKS), lambda t, hook: t + shift)]
        )
    assert before != after
    torch.testing.assert_close(seen[half] - seen[0], shift.expand_as(seen[0]), atol=1e-4, rtol=0)


def test_hooks_do_not_leak_after_an_error(pair):
    lm, _ = pair
    baseline = lm.score("It was 5", ["A", "B"])

    def past_the_end(stream, hook):
        stream = stream + 1
        stream[:, 99] += 1
        return stream

    with pytest.raises(IndexError):
        lm.score("It was 5", ["A", "B"], hooks=[("blocks.1.hook_resid_pre", past_the_end)])
    assert (lm.score("It was 5", ["A", "B"]) == baseline).all()


def test_a_hook_that_indexes_positions_sees_each_prompt_unpadded(pair):
    lm, _ = pair
    prompts = ["It was 5", "It was 5 km away from the town", "It was 7"]

    def last(stream, hook):
        return torch.cat([stream[:, :-1], 2 * stream[:, -1:]], dim=1)

    hooks = [("blocks.1.hook_resid_pre", last)]
    alone = np.vstack([lm.score(prompt, ["A"], hooks=hooks) for prompt in prompts])
    assert not np.isclose(alone, lm.score(prompts, ["A"])).any()
    np.testing.assert_allclose(lm.score(prompts, ["A"], hooks=hooks), alone, atol=1e-4)
    with lm.model.hooks(fwd_hooks=hooks):
        np.testing.assert_allclose(lm.score(prompts, ["A"]), alone, atol=1e-4)


@pytest.mark.parametrize("kind", ["qwen2", *KINDS[6:]])
def test_fp16_attention_does_not_overflow(kind):
    tok = tiny.tokenizer()
    hf = tiny.network("qwen2", tok)
    attention = hf.model.layers[0].self_attn
    with torch.no_grad():
        attention.q_proj.bias[3] = attention.k_proj.bias[3] = 300
    lm = wrapped(kind, hf.half(), tok)
    if kind != "hooked":
        assert not lm.model(torch.tensor([[0, 70, 80]])).isfinite().all(), "the fault must be there"
    assert np.isfinite(lm.score("It was 5", ["A", "B"])).all()
    states = lm.capture(wm.probes("spatial")).states
    assert states.dtype == np.float16 and np.isfinite(states).all()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("kind", ["llama", "gpt2", *KINDS[6:]])
def test_half_precision_stays_close_to_fp32(kind, dtype):
    tok = tiny.tokenizer()
    hf = tiny.network("gpt2" if kind == "gpt2" else "llama", tok)
    exact, half = wm.wrap(hf, tok, name="m"), wrapped(kind, copy.deepcopy(hf).to(dtype), tok)
    half.name = "m"
    axis = wm.fit_direction(exact.capture(wm.probes("numerical")), layer=1)
    task = wm.comparisons("numerical").sample(3)
    ours, theirs = (lm.steer(task, axis, controls=1).table.logit for lm in (half, exact))
    np.testing.assert_allclose(ours, theirs, atol=0.05 if dtype == torch.float16 else 0.4)


def test_wrapping_leaves_a_transformers_model_as_it_was():
    tok = tiny.tokenizer()
    hf = tiny.network("llama", tok).train()
    keys = list(hf.state_dict())
    lm = wm.wrap(hf, tok)
    lm.score("It was 5", ["A"])
    assert list(hf.state_dict()) == keys and hf.training
    assert lm.model.W_E.data_ptr() == hf.model.embed_tokens.weight.data_ptr()


@pytest.mark.filterwarnings("ignore:Clean and corrupt", "ignore:MatMul8bitLt")
@pytest.mark.parametrize("bits", [4, 8])
def test_a_quantised_model_equals_the_same_in_transformers(tmp_path, bits):
    folder = tiny.save(tmp_path, tok=tiny.tokenizer(), hidden_size=64, intermediate_size=128)
    lm, exact = wm.load(folder, device="cpu", quantise=bits), wm.load(folder, device="auto")
    hf = AutoModelForCausalLM.from_pretrained(
        folder, device_map="cpu", **loading_options(bits, "float32")
    )
    ours, whole = (each.score("It was 5", [["A"]]).item() for each in (lm, exact))
    theirs = tiny.teacher_forced(hf, plain(lm, "<s>It was 5"), plain(lm, "A"))
    assert ours == pytest.approx(theirs, abs=0.02) and ours != pytest.approx(whole, abs=1e-3)
    task = wm.comparisons("years").sample(3)
    axis = wm.fit_direction(lm.capture(wm.probes("years")), layer=1)
    assert (
        lm.steer(task, axis).table.logit.nunique() > 3 < lm.patch_heads(task).table.change.nunique()
    )


def test_an_untrained_twin_depends_on_its_seed_alone(tiny_folder):
    state = torch.random.get_rng_state()
    first, again, other = (wm.load(tiny_folder, device="cpu", untrained=s) for s in (1, 1, 2))
    assert first.score("5", ["A"]) == again.score("5", ["A"]) != other.score("5", ["A"])
    assert first.model.W_E.std().item() == pytest.approx(0.2, rel=0.05)
    assert (torch.random.get_rng_state() == state).all()
