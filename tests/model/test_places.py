"""Places and sites, in tasks of one sentence and of two, against ordinary hooks."""

import numpy as np
import pandas as pd
import pytest
import torch

import tiny
import weber_mi as wm
from test_wrappers import plain, wrapped

pytestmark = pytest.mark.filterwarnings("ignore:Clean and corrupt")
TWO = wm.comparisons("temporal", "rose_fell").sample(3)
ONE = wm.comparisons("temporal", "so_it_went").sample(3)


@pytest.fixture(scope="module")
def lm():
    tok = tiny.tokenizer()
    return wrapped("llama", tiny.network("llama", tok), tok)


def spans(lm, text, a, b):
    """Each operand's positions, found by counting the tokens of the text up to it."""
    starts = text.index(f" {a}"), text.rindex(f" {b}")
    count = lambda stop: len(plain(lm, "<s>" + text[:stop]))  # noqa: E731
    found = [range(count(i), count(i + 1 + len(x))) for i, x in zip(starts, (a, b), strict=True)]
    tokens = plain(lm, "<s>" + text)
    return [r[1:] if lm.tokenizer.decode(tokens[r[0]]) == " " else r for r in found]


def cached(lm, text):
    with torch.no_grad():
        return lm.model.run_with_cache(torch.tensor([plain(lm, "<s>" + text)]))[1]


def likelihood(lm, row, hook_for, prompt=None):
    """The log odds of "fell" against "rose", with one hook on each whole sentence."""
    total = 0
    for sign, (word,) in ((1, row.option_a), (-1, row.option_b)):
        text = (prompt or row.prompt).replace("{word}", word)
        tokens = torch.tensor(plain(lm, "<s>" + text))
        a, b = spans(lm, row.prompt.replace("{word}", word), row.text_a, row.text_b)
        with torch.no_grad():
            logits = lm.model.run_with_hooks(tokens[None], fwd_hooks=[hook_for(word, a, b)])
        total += sign * logits[0, :-1].log_softmax(-1).gather(1, tokens[1:, None])[b[0] - 1 :].sum()
    return total.item()


@pytest.mark.parametrize("sentence", ["A", "B"])
def test_each_place_is_read_at_its_tokens(lm, sentence):
    word = TWO.table[f"option_{sentence.lower()}"][0][0]
    for j, row in enumerate(TWO.table.head(2).itertuples()):
        text = row.prompt.replace("{word}", word)
        (a, b), stream = spans(lm, text, row.text_a, row.text_b), cached(lm, text)
        places = {"a": a, "a.first": a[:1], "a.last": a[-1:], "after_a": [a.stop], "b": b}
        places |= {"b.first": b[:1], "b.last": b[-1:], "after_b": [b.stop], "answer": [b[0] - 1]}
        for at, positions in (places | {2: [2], -1: [b.stop]}).items():
            found = lm.capture(TWO, at=at, sentence=sentence)
            expected = stream["blocks.2.hook_resid_pre"][0, list(positions)].mean(0)
            np.testing.assert_allclose(found.layer(2)[j], expected, atol=1e-4)
            assert found.table.position[j] == positions[-1]
    pd.testing.assert_frame_equal(found.table[TWO.table.columns], TWO.table)


def test_each_site_is_the_models_own_value(lm):
    probes = wm.probes("years")
    cache = cached(lm, probes.table.sentence[0])
    for site, name, layers in [
        ("mlp", "blocks.1.hook_mlp_out", [0, 1, 2]),
        ("neurons1", "blocks.1.mlp.hook_post", [1]),
        ("head", "blocks.1.attn.hook_z", [0, 1, 2]),
    ]:
        found = lm.capture(probes, site=site, at="after_a")
        assert found.layers == layers and found.probes.token[0] == "."
        expected = cache[name][0, -1].ravel()
        np.testing.assert_allclose(found.select(layer=1).states[0, 0, 0], expected, atol=1e-4)
    head = lm.capture(probes, site="head1.2", at=-1).states[0, 0, 0]
    np.testing.assert_allclose(head, cache["blocks.1.attn.hook_z"][0, -1, 2], atol=1e-4)
    with pytest.raises(wm.InputError, match="edits the residual stream"):
        lm.ablate(ONE, wm.fit_subspace(lm.capture(probes, site="mlp"), layer=1))


@pytest.mark.parametrize("at", ["a", "b.first"])
def test_an_edit_reaches_both_sentences(lm, at):
    def halved(word, a, b):
        def hook(stream, hook):
            stream = stream.clone()
            stream[0, list(a if at == "a" else b[:1])] /= 2
            return stream

        return "blocks.1.hook_resid_pre", hook

    table = lm.intervene(TWO, lambda x, rows: x / 2, layer=1, at=at, expect="up", controls=0).table
    expected = [likelihood(lm, row, halved) for row in TWO.table.itertuples()]
    np.testing.assert_allclose(table.logit, expected, atol=2e-4)
    trials = lm.choose(TWO).table
    np.testing.assert_allclose(table.logit_before, trials.logp_a - trials.logp_b, atol=2e-4)
    assert set(table.expected) == {1 if at == "a" else -1}


def test_a_patch_reaches_both_sentences(lm):
    name, result = "blocks.1.attn.hook_z", lm.patch(TWO, "head1.2", at="b.first")
    table = result.prompts.merge(TWO.table)
    for row in table.itertuples():

        def restored(word, a, b, row=row):
            clean = cached(lm, row.prompt.replace("{word}", word))[name]

            def hook(z, hook):
                z = z.clone()
                z[0, b[0], 2] = clean[0, b[0], 2]
                return z

            return name, hook

        expected = likelihood(lm, row, restored, row.corrupt_prompt)
        assert row.patched == pytest.approx(expected if row.key == "A" else -expected, abs=2e-4)
    assert (table.patched - table.corrupt).abs().max() > 1e-3


@pytest.mark.parametrize("task", [ONE, TWO])
def test_the_true_state_at_layer_0_is_the_text_edit(lm, task):
    table = lm.patch(task, "resid0", at="a").prompts
    np.testing.assert_allclose(table.patched, table.clean, atol=2e-4)
    assert (table.clean - table.corrupt).abs().min() > 1e-3
    swept = lm.sweep(task).prompts.query("layer == 0")
    assert (swept.query("token == ' to'").eval("patched - corrupt").abs() < 2e-4).all()
    assert len(lm.patch_heads(task, at="all", screen=1).table) == 13


def test_several_layers_in_one_call_equal_one_at_a_time(lm):
    probed = lm.capture(wm.probes("temporal"))
    axes = [wm.fit_direction(probed, layer=layer) for layer in (2, 1)]
    options = {"doses": [0.5], "controls": 1, "at": "a"}
    apart = pd.concat([lm.steer(TWO, axis, **options).table for axis in axes], ignore_index=True)
    pd.testing.assert_frame_equal(lm.steer(TWO, axes, **options).table, apart, atol=2e-4)


@pytest.mark.parametrize(
    ("at", "message"),
    [("a.lats", "Did you mean 'a.last'"), (99, "no token 99"), (["a"], "one place"), (-1, "reach")],
)
def test_a_bad_place_is_explained(lm, at, message):
    with pytest.raises(wm.InputError, match=message):
        lm.intervene(TWO, lambda x, rows: x, layer=1, at=at)
    with pytest.raises(wm.InputError, match=message):
        lm.patch(TWO, "mlp1", at=at)
    with pytest.raises(wm.InputError, match="no operand B"):
        lm.capture(wm.probes("years"), at="b")
