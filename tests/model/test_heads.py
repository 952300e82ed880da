"""Ablations, attention and patches between any two prompts, against plain transformers."""

import warnings
from contextlib import ExitStack

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import roc_auc_score

import tiny
import weber_mi as wm
from weber_mi.hooks.edits.circuits import warn_of_weak_heads

pytestmark = pytest.mark.filterwarnings("ignore:Clean and corrupt")
TOK = tiny.tokenizer()
HF = tiny.network("llama", TOK)
WORDS = {"a_larger": "A", "b_larger": "B"}
SET = ["head1.2", "head2.0", "mlp1"]


@pytest.fixture(scope="module")
def lm():
    return wm.wrap(tiny.network("llama", TOK), TOK)


def graded(question, pairs=3, least=100):
    task = wm.comparisons("numerical", wm.Task(questions=question, options=WORDS, pairs="graded"))
    values = task.table[["value_a", "value_b"]]
    return task.where((values.min(axis=1) >= least) & (values % 1 == 0).all(axis=1)).sample(pairs)


LIKELIHOOD, CONTINUATION = graded("It {word} from {a} to {b}."), graded("X {a} to {b} is")


def run(text, edit=lambda name, values: values):
    """The log-probabilities at each token, with `SET`'s values passed through `edit`."""

    def head(block, number):
        def hook(module, inputs):
            z = inputs[0].clone().unflatten(-1, (4, 8))
            z[0, :, number] = edit(f"head{block}.{number}", z[0, :, number].clone())
            return z.flatten(-2)

        return HF.model.layers[block].self_attn.o_proj.register_forward_pre_hook(hook)

    with ExitStack() as stack, torch.no_grad():
        mlp = HF.model.layers[1].mlp.register_forward_hook(lambda m, x, y: edit("mlp1", y[0])[None])
        for handle in (head(1, 2), head(2, 0), mlp):
            stack.enter_context(handle)
        return HF(torch.tensor([TOK.encode(text)])).logits[0].log_softmax(-1)


def values_of(text):
    kept = {}
    run(text, kept.setdefault)
    return kept


def sentences(prompt):
    return [prompt.replace("{word}", word) for word in "AB"] if "{word}" in prompt else [prompt]


def log_odds(prompt, edit_for=lambda text: lambda name, values: values):
    """Of option A. A likelihood task scores its last four tokens: three digits and a stop."""
    if "{word}" not in prompt:
        (a,), (b,) = (TOK.encode(word, add_special_tokens=False) for word in (" A", " B"))
        logp = run(prompt, edit_for(prompt))[-1]
        return (logp[a] - logp[b]).item()
    first, second = (
        run(text, edit_for(text))[range(-5, -1), TOK.encode(text)[-4:]].sum()
        for text in sentences(prompt)
    )
    return (first - second).item()


def taking(source, where=slice(None)):
    def edit(name, values):
        values = values.clone()
        values[where] = source[name][where]
        return values

    return edit


@pytest.mark.parametrize("by", ["zero", "mean", "resample"])
@pytest.mark.parametrize(
    ("task", "at", "where"),
    [(LIKELIHOOD, "whole", slice(None)), (LIKELIHOOD, "answer", -5), (CONTINUATION, "last", -1)],
)
def test_an_ablation_equals_hooks_set_by_hand(lm, task, at, where, by):
    result = lm.ablate_components(task, ["head0.0", SET], by=by, at=at)
    table = result.trials["+".join(SET)].table
    every = [values_of(text) for prompt in table.prompt for text in sentences(prompt)]
    expected = []
    for row in table.itertuples():
        if by == "resample":
            source = values_of(row.donor.removeprefix("<s>"))
            assert row.text_a not in row.donor or row.text_b not in row.donor
        else:
            source = {n: torch.stack([v[n] for v in every]).mean(0) * (by == "mean") for n in SET}
        expected.append(log_odds(row.prompt, lambda text, s=source: taking(s, where)))
    np.testing.assert_allclose(table.logp_a - table.logp_b, expected, atol=2e-4)

    intact, key = np.array(list(map(log_odds, table.prompt))), table.key == "A"
    assert abs(expected - intact).max() > 0.01
    for row, logits in ((result.table.iloc[0], intact), (result.table.iloc[2], np.array(expected))):
        assert row.auc == pytest.approx(roc_auc_score(key, logits))
        assert row.accuracy == pytest.approx(((logits > 0) == key).mean())
        assert row.change == pytest.approx(
            (np.where(key, 1, -1) * (logits - intact)).mean(), abs=2e-4
        )


def test_operands_of_other_lengths_are_aligned_at_their_ends(lm):
    task = graded("From {a} to {b} is", pairs=20, least=10)
    assert task.table.text_a.str.len().nunique() > 1 and len(task) > 32
    table = lm.ablate_components(task, [SET], at="b.last").trials["+".join(SET)].table
    last = len(TOK.encode(" is", add_special_tokens=False)) + 1
    every = list(map(values_of, table.prompt))
    mean = {
        name: torch.stack([v[name][-last] for v in every]).mean(0).expand(9, -1) for name in SET
    }
    expected = [log_odds(prompt, lambda text: taking(mean, -last)) for prompt in table.prompt]
    np.testing.assert_allclose(table.logp_a - table.logp_b, expected, atol=2e-4)


def test_ablated_trials_go_to_the_analyses_beside_random_sets(lm):
    result = lm.ablate_components(LIKELIHOOD, [SET], random_sets=2)
    assert list(result.table.control_for) == ["", "", *["+".join(SET)] * 2]
    assert not set(SET) & set("+".join(result.table.ablated[2:]).split("+"))
    pd.testing.assert_frame_equal(result.trials["none"].table, lm.choose(LIKELIHOOD).table)
    for row in result.table.itertuples():
        assert wm.psychophysics(result.trials[row.ablated]).table.auc.item() == row.auc
    assert len(wm.plot(result).axes) == 3


def test_a_task_with_foils_and_long_options_equals_a_hook_of_transformer_lens(lm):
    years = wm.comparisons("years").sample(2)
    ours = lm.ablate_components(years, "mlp1", by="zero").trials["mlp1"].table
    theirs = lm.choose(years, hooks=[("blocks.1.hook_mlp_out", lambda t, hook: 0 * t)]).table
    pd.testing.assert_frame_equal(ours, theirs, atol=1e-4)


def test_attention_by_role_is_the_models_own(lm):
    seen = lm.attention(LIKELIHOOD, ["head1.2", "2.0"])
    shares = seen.table.set_index(["head", "word", "role"]).attention
    for word in "AB":
        ids = torch.tensor([TOK.encode(p.replace("{word}", word)) for p in LIKELIHOOD.table.prompt])
        with torch.no_grad():
            weights = HF(ids, output_attentions=True).attentions[1][:, 2, -5].mean(0)
        texts = [TOK.decode(token) for token in ids[0]]
        digits = [i for i, text in enumerate(texts) if text.isdigit()]
        expected = {"first": [0], "word": [texts.index(f" {word}")], "a": digits[:3], "self": [-5]}
        for role, positions in expected.items():
            assert shares["head1.2", word, role] == pytest.approx(
                weights[positions].sum().item(), abs=1e-5
            )
        assert list(seen.tokens.query("row == 0 and word == @word").token) == texts[:-4]
    np.testing.assert_allclose(shares.groupby(["head", "word"]).sum(), 1, atol=1e-5)
    assert "b" in set(lm.attention(CONTINUATION, "1.2").table.role) - set(seen.table.role)
    assert "&lt;s&gt;" in seen.html() and len(wm.plot(seen).axes) == 2


def reworded(prompt):
    return prompt.replace("X", "Z")


@pytest.mark.parametrize("restore", [True, False])
def test_a_patch_between_the_two_words_equals_hooks_set_by_hand(lm, restore):
    table = lm.patch(LIKELIHOOD, [SET], at="all", corrupt="word", restore=restore).prompts
    for row, side in zip(
        table.itertuples(), np.where(LIKELIHOOD.table.key == "A", 1, -1), strict=True
    ):
        other = dict(zip(sentences(row.prompt), sentences(row.prompt)[::-1], strict=True))
        patched = log_odds(row.prompt, lambda text, other=other: taking(values_of(other[text])))
        assert row.patched == pytest.approx(side * (-patched if restore else patched), abs=2e-4)
        assert row.corrupt == pytest.approx(-row.clean, abs=2e-4)


def test_a_patch_between_any_texts_equals_hooks_set_by_hand(lm):
    clean, corrupt = list(CONTINUATION.table.prompt), list(map(reworded, CONTINUATION.table.prompt))
    expected = [
        log_odds(other, lambda text, own=own: taking(values_of(own)))
        for own, other in zip(clean, corrupt, strict=True)
    ]
    sides = np.where(CONTINUATION.table.key == "A", 1, -1)
    for given in (reworded, corrupt):
        table = lm.patch(CONTINUATION, [SET], at="all", corrupt=given).prompts
        np.testing.assert_allclose(sides * table.patched, expected, atol=2e-4)
    table = lm.patch(clean, [SET], at="all", corrupt=corrupt, options=[" A", " B"]).prompts
    np.testing.assert_allclose(table.patched, expected, atol=2e-4)


def test_the_token_that_differs_restores_everything(lm):
    options = [" A", " B"] if log_odds("A 4 is") > log_odds("B 4 is") else [" B", " A"]
    swept = lm.sweep("A 4 is", corrupt="B 4 is", options=options).table.query("layer == 0")
    assert swept.token.iloc[0] == "A"
    np.testing.assert_allclose(swept.effect, np.eye(len(swept))[0], atol=1e-3)
    table = lm.patch(LIKELIHOOD, "resid0", at="word", corrupt="word").prompts
    np.testing.assert_allclose(table.patched, table.clean, atol=2e-4)


def test_partners_that_do_not_line_up_are_counted(lm):
    texts = [*map(reworded, CONTINUATION.table.prompt[:-1]), "Short"]
    with pytest.warns(wm.WeberWarning, match="1 of 6 prompts don't line up"):
        assert lm.patch(CONTINUATION, "mlp1", corrupt=texts).table.n.item() == 5


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda lm: lm.patch(CONTINUATION, "mlp1", corrupt="word"), "has no {word}"),
        (lambda lm: lm.patch(CONTINUATION, "mlp1", corrupt=["one"]), "one text for each"),
        (lambda lm: lm.patch(CONTINUATION, "mlp1", corrupt=lambda text: text), "must differ"),
        (lambda lm: lm.patch(LIKELIHOOD, "mlp1", corrupt=lambda text: text[:-1] + "!"), "B on"),
        (lambda lm: lm.patch(CONTINUATION, "mlp1", options=["A", "B"]), "its own options"),
        (lambda lm: lm.patch("It is 4", "mlp1", corrupt="It is 5"), "need `options`"),
        (lambda lm: lm.patch("It is 4", "mlp1", options=["A", "B"]), "need `corrupt`"),
        (lambda lm: lm.ablate_components(CONTINUATION, "mlp1", by="means"), "Did you mean"),
        (
            lambda lm: lm.ablate_components(CONTINUATION.sample(1), "mlp1", by="resample"),
            "other pair",
        ),
        (lambda lm: lm.ablate(CONTINUATION, "head1.2"), "ablate_components"),
        (lambda lm: lm.attention(CONTINUATION, at="word"), "likelihood task"),
    ],
)
def test_mistakes_are_explained(lm, call, message):
    with pytest.raises(wm.InputError, match=message):
        call(lm)


@pytest.mark.parametrize(("together", "warned"), [(0.81, False), (0.1, True)])
def test_weak_heads_are_judged_together(together, warned):
    heads = pd.DataFrame({"patch": list("abcdefg"), "at": "last", "effect": np.arange(7) / 100})

    def patch(best):
        assert best == list("gfedc")
        return wm.Patching(pd.DataFrame({"effect": [together]}), pd.DataFrame())

    with warnings.catch_warnings(record=True, action="always") as said:
        warn_of_weak_heads(heads, patch)
    assert bool(said) == warned
