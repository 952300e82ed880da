"""The logit lens against plain transformers, and the probes against planted truths."""

from dataclasses import replace

import families
import numpy as np
import pandas as pd
import pytest
import torch

import planted
import tiny
import weber_mi as wm
from weber_mi.hooks.text.probing import fit_probes, probe_stimuli
from weber_mi.stimuli.mentions import Notation
from weber_mi.stimuli.probes import cross
from weber_mi.stimuli.wording import spell

TEXT = "It rose from 40 to"


@pytest.fixture(scope="module")
def network():
    return tiny.network()


@pytest.fixture(scope="module")
def lm(network):
    return wm.wrap(network, tiny.tokenizer(chat=True))


@torch.no_grad()
def plain_lens(network, ids):
    """Each hidden state through the final norm, the head and the cap, as layer by position."""
    output = network(torch.tensor([ids]), output_hidden_states=True, use_cache=False)
    body = getattr(network.base_model, "language_model", network.base_model)
    norm = next(getattr(body, x) for x in ("norm", "ln_f", "final_layer_norm") if hasattr(body, x))
    logits = network.get_output_embeddings()(norm(torch.cat(output.hidden_states[:-1])))
    config = network.config.get_text_config()
    if cap := getattr(config, "final_logit_softcapping", None):
        logits = cap * torch.tanh(logits / cap)
    logits = logits * getattr(config, "logit_scale", 1)
    return torch.cat([logits, output.logits]).softmax(-1).numpy()


def assert_equals(lens, expected):
    table = lens.table
    assert len(table) == expected[..., 0].size * 5
    own = expected[table.layer, table.position, table.token_id]
    np.testing.assert_allclose(table.probability, own, rtol=2e-3)
    top = table.query("rank == 1").probability
    np.testing.assert_allclose(top, expected.max(axis=-1).ravel(), rtol=2e-3)


@pytest.mark.parametrize("kind", ["gpt2", "gpt_neox", "qwen2", "gemma2", "cohere"])
def test_the_lens_equals_plain_transformers_at_every_layer(kind):
    network = tiny.network(kind)
    for weight in network.parameters():
        if weight.ndim == 1:
            weight.data += 0.2 * torch.randn_like(weight)
    ids = tiny.tokenizer().encode(TEXT)
    expected = plain_lens(network, ids)
    assert_equals(wm.wrap(network, tiny.tokenizer()).lens(TEXT), expected)


@pytest.mark.parametrize("family", ["Gemma-4 E2B", "Qwen3.5"])
def test_so_it_does_in_models_with_a_vision_tower_and_a_padded_vocabulary(family, tmp_path):
    network = families.save(tmp_path, family)
    lens = wm.load(tmp_path, device="cpu").lens(TEXT)
    assert_equals(lens, plain_lens(network, tiny.tokenizer().encode(TEXT)))
    assert lens.table.token.map(len).min() > 0


def test_it_takes_a_chat_no_bos_and_several_texts_in_several_passes(lm, network, monkeypatch):
    monkeypatch.setattr("weber_mi.hooks.text.lens._LOGITS_AT_ONCE", 1)
    encode = lm.tokenizer.encode
    chat = encode(f"<s><user>{TEXT}<reply>It is", add_special_tokens=False)
    assert_equals(lm.lens(TEXT, chat=True, reply="It is"), plain_lens(network, chat))
    assert_equals(lm.lens(TEXT, bos=False), plain_lens(network, encode(TEXT)[1:]))
    table = lm.lens([TEXT, "5"]).table
    assert list(table.text.unique()) == [TEXT, "5"]
    assert set(table.query("position == 0").input) == {"<s>"}


def test_a_hook_changes_the_layers_from_its_own_on(lm):
    hooks = [("blocks.1.hook_resid_post", lambda stream, hook: stream.flip(-1))]
    plain, hooked = lm.lens(TEXT).table, lm.lens(TEXT, hooks=hooks).table
    same = np.isclose(plain.probability, hooked.probability, rtol=1e-3)
    assert same[plain.layer < 2].all() and same[plain.layer >= 2].mean() < 0.1
    best = hooked.query("layer == 3 and position == position.max()").iloc[0]
    steered = lm.model.run_with_hooks(torch.tensor([lm.tokenizer.encode(TEXT)]), fwd_hooks=hooks)
    assert steered[0, -1].softmax(-1)[best.token_id].item() == pytest.approx(best.probability, 1e-3)


def test_digit_tokens_show_the_first_digit_after_any_space_and_say_so(lm, network):
    ids = lm.tokenizer.encode(TEXT)
    space, seven = lm.tokenizer.encode(" 7", add_special_tokens=False)
    direct, spaced = plain_lens(network, ids)[:, -1], plain_lens(network, [*ids, space])[:, -1]
    lens = lm.lens(TEXT)
    expected = direct[:, seven] + direct[:, space] * spaced[:, seven]
    np.testing.assert_allclose(lens.numerals.query("value == 7").probability, expected, rtol=2e-3)
    np.testing.assert_allclose(lens.mass.mass, lens.numerals.groupby("layer").probability.sum())
    assert lens.first_digit_only and lens.mass["median"].isna().all()
    assert "only the first digit" in lens._repr_html_()


def test_bad_requests_are_refused_before_the_work(lm):
    with pytest.raises(wm.InputError, match="limit is 2,000,000"):
        lm.lens([f"{n} {TEXT}" for n in range(200)], top=600)
    with pytest.raises(wm.InputError, match="`top`"):
        lm.lens(TEXT, top=0)
    with pytest.raises(wm.InputError, match="chat=True"):
        lm.lens([{"role": "user", "content": TEXT}])
    with pytest.raises(wm.InputError, match="one text or two"):
        lm.inspect(["a", "b", "c"])


@pytest.mark.parametrize(
    ("domain", "text", "expected"),
    [
        ("numerical", "Forty-two, 1,200 and 2.5.", {"Forty-two": 42, "1,200": 1200, "2.5": 2.5}),
        (
            "numerical",
            "a hundred and six or one two",
            {"a hundred and six": 106, "one": 1, "two": 2},
        ),
        ("numerical", "3 million at -5, 10-20", {"3 million": 3e6, "-5": -5, "10": 10, "20": 20}),
        ("numerical", "someone often saw B52 2nd", {"2": np.nan}),
        (
            "temporal",
            "ten minutes, 1 hour, 7 cats",
            {"ten minutes": 600, "1 hour": 3600, "7": np.nan},
        ),
    ],
)
def test_magnitudes_are_found_whole_with_their_units(domain, text, expected):
    mentions = Notation(wm.probes(domain).items).mentions(text)
    found = {text[mention.start : mention.end]: mention.value for mention in mentions}
    assert found == pytest.approx(expected, nan_ok=True)


def test_the_held_out_error_is_that_of_new_values_in_new_sentences():
    carriers = [f"{word} {{x}}" for word in "ABCDE"]
    design = wm.probes(wm.Domain(name="n", items=list(range(1, 201)), carriers=carriers))
    acts = planted.activations(np.log, design, noise=0.2, blocks=1, width=250)
    # Layer 0 has a code of its own for each value, from which a probe can only memorise.
    acts.states[0] = np.random.default_rng(0).standard_normal((200, 1, 250))
    probes = fit_probes(acts)
    errors = probes.errors.query("form == 'all'").set_index("layer")
    assert probes.best_layer == 1 and errors.error[0] >= 0.9 * errors.guessing[0]
    fresh = planted.activations(np.log, design, noise=0.2, blocks=1, width=250, seed=1)
    misses = (
        fresh.states[1] @ probes.weights[1] + probes.intercepts[1] - np.log(acts.values)[:, None]
    )
    assert np.log(errors.error[1]) == pytest.approx(np.median(abs(misses)), rel=0.3)


def test_only_magnitudes_that_the_probe_covers_are_decoded(lm):
    domain = wm.Domain(name="n", items=list(range(1, 100)), carriers=["It is {x}", "Of {x}"])
    seen = lm.inspect(["It is 57 to forty.", "From 2.5 to 500 or 8"], domain)
    first = seen.magnitudes.drop_duplicates("written").set_index("written")
    assert list(first.index[first.decoded.notna()]) == ["57", "8"]
    assert "words" in first.not_decoded["forty"] and "range" in first.not_decoded["500"]
    assert list(seen.table.dropna().index) == [(seen.read, "7")] and seen.second.tokens[-1] == "8"
    assert seen.layer == seen.errors.query("form == 'all'").set_index("layer").error.idxmin()
    # The sentence is one of those fitted, so its reading is the probe's of the captured state.
    acts = lm.capture(wm.probes(domain), frequency=False)
    probes = fit_probes(acts)
    expected = np.exp((acts.states[:, 56, 0] * probes.weights).sum(axis=1) + probes.intercepts)
    np.testing.assert_allclose(seen.table.iloc[seen.read], expected, rtol=1e-3)
    assert "needs 30" in lm.inspect("It is 5", acts.select(value=slice(1, 20))).html()
    with pytest.raises(wm.InputError, match="without `site`"):
        lm.inspect("It is 5", replace(acts, site="mlp"))


def test_a_probes_sentences_fit_a_short_context_window():
    short = wm.wrap(tiny.network(max_position_embeddings=48), tiny.tokenizer())
    sentences = probe_stimuli(wm.Domain.load("numerical"), short.encoder).table.sentence
    assert 30 < max(len(text.ids) for text in short.encoder.encode_all(list(sentences))) <= 48


@pytest.fixture(scope="module")
def gpt2(real_model):
    return wm.load(real_model("openai-community/gpt2"), device="cpu")


def test_gpt2_continues_a_sequence_from_layer_10_as_lan_et_al_report(gpt2):
    top = gpt2.lens("1 2 3 4", bos=False).table.query("rank == 1 and position == 3")
    assert list(top.layer[top.token == " 5"]) == [10, 11, 12]


def test_gpt2s_best_layer_decodes_new_numerals_and_words_within_a_factor_of_one_and_a_half(gpt2):
    fitted = set(probe_stimuli(wm.Domain.load("numerical"), gpt2.encoder).items.value)
    new = [value for value in range(1, 1000) if value not in fitted]
    values = [new[place] for place in np.geomspace(1, len(new) - 1, 12).astype(int)]
    seen = gpt2.inspect("It cost 5")
    probes = seen._probes
    carriers = ["It cost {x}", "The club now has {x}", "The number rose from 40 to {x}"]
    for written in (str, spell):
        items = pd.DataFrame({"text": map(written, values), "value": values})
        acts = gpt2.capture(cross("new", items, carriers), layers=seen.layer, frequency=False)
        readings = acts.states[0] @ probes.weights[seen.layer] + probes.intercepts[seen.layer]
        assert np.median(abs(readings - np.log(values)[:, None])) < np.log(1.5)
