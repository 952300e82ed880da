"""Patching and shifts, against ordinary hooks on one prompt at a time."""

import numpy as np
import pytest
import torch
from transformer_lens import patching

import tiny
import weber_mi as wm
from test_wrappers import KINDS, plain, wrapped
from weber_mi.core.nodes import Node
from weber_mi.hooks.edits.steering import random_bases

pytestmark = pytest.mark.filterwarnings("ignore:Clean and corrupt")
TASK = wm.comparisons("numerical", "contextual").sample(1)


@pytest.fixture(scope="module", params=["llama", "gpt2", "gpt_neox", *KINDS[6:]])
def lm(request):
    tok = tiny.tokenizer()
    hf = tiny.network("llama" if request.param == "hooked" else request.param, tok)
    return wrapped(request.param, hf, tok)


def ids(lm, prompt):
    return torch.tensor([plain(lm, f"<s>{prompt}\nAnswer:")])


def log_odds(lm, logits):
    """Of A, in either spelling. Each is one token here."""
    (a,), (b,), (a2,), (b2,) = (plain(lm, text) for text in ("A", "B", " A", " B"))
    last = logits[0, -1].detach()
    return last[[a, a2]].logsumexp(0) - last[[b, b2]].logsumexp(0)


def run(lm, tokens, hooks=()):
    with torch.no_grad():
        return log_odds(lm, lm.model.run_with_hooks(tokens, fwd_hooks=list(hooks))).item()


def value(lm, tokens, name, hooks=()):
    seen = []
    run(lm, tokens, [*hooks, (name, lambda t, hook: seen.append(t.clone()))])
    return seen[0]


def replacing(node, source, where=slice(None)):
    def hook(tensor, hook):
        index = (0, where) if node.head is None else (0, where, node.head)
        index = (0, node.head, where) if node.component == "pattern" else index
        tensor = tensor.clone()
        tensor[index] = source[index]
        return tensor

    return node.hook(tiny.BLOCKS), hook


def each_row(lm, result):
    sides = dict(zip(TASK.table.prompt, np.where(TASK.table.key == "A", 1, -1), strict=True))
    for row in result.prompts.itertuples():
        yield row, ids(lm, row.prompt), ids(lm, row.corrupt_prompt), sides[row.prompt] * row.patched


@pytest.mark.parametrize("at", ["last", "all"])
def test_each_component_equals_an_ordinary_hook(lm, at):
    names = ["resid1", "mlp1", "head0.3", "query1.2", "key1.1", "value0.1", "pattern1.3"]
    result = lm.patch(TASK, names, at=at)
    for row, clean, corrupt, ours in each_row(lm, result):
        head = None if row.component in ("resid", "mlp") else row.head
        node, where = Node(row.component, row.layer, head), -1 if at == "last" else slice(None)
        source = value(lm, clean, node.hook(tiny.BLOCKS))
        assert ours == pytest.approx(run(lm, corrupt, [replacing(node, source, where)]), abs=1e-4)
    changes = (result.prompts.patched - result.prompts.corrupt).abs().groupby(result.prompts.patch)
    assert at == "last" or changes.max().min() > 1e-3, "every patch must do something"


def test_heads_equal_transformer_lens_patching(lm):
    result = lm.patch_heads(TASK, at="all")
    row, clean, corrupt, _ = next(each_row(lm, result))
    with torch.no_grad():
        theirs = patching.get_act_patch_attn_head_out_all_pos(
            lm.model, corrupt, lm.model.run_with_cache(clean)[1], lambda x: log_odds(lm, x)
        )
    ours = [x for each, _, _, x in each_row(lm, result) if each.prompt == row.prompt]
    np.testing.assert_allclose(ours, theirs.ravel(), atol=1e-4)


@pytest.mark.parametrize("to", ["logits", "mlp2", "query2.1"])
def test_a_path_holds_everything_else_still(lm, to):
    sender = Node("head", 0, 1)
    writers = [Node(kind, i).hook(tiny.BLOCKS) for i in range(3) for kind in ("head", "mlp")]
    for _, clean, corrupt, ours in each_row(lm, lm.patch(TASK, "0.1", to=to, at="all")):
        held = [(n, lambda t, hook, v=value(lm, corrupt, n): v) for n in writers]  # noqa: B008
        sent = replacing(sender, value(lm, clean, writers[0]))
        if to == "logits":
            expected = run(lm, corrupt, [*held, sent])
        else:
            node = Node("mlp", 2) if to == "mlp2" else Node("query", 2, 1)
            name = node.hook(tiny.BLOCKS)
            received = value(lm, corrupt, name, [*(h for h in held if h[0] != name), sent])
            expected = run(lm, corrupt, [replacing(node, received)])
        assert ours == pytest.approx(expected, abs=2e-5)
        assert to == "query2.1" or abs(ours - run(lm, corrupt)) > 2e-4


def test_attribution_is_the_slope_towards_the_clean_value(lm):
    result = lm.patch(TASK, ["head1.2", "mlp0"], at="all", screen=0)
    for row, clean, corrupt, ours in each_row(lm, result):
        node = Node("mlp", 0) if row.patch == "mlp0" else Node("head", 1, 2)
        start, end = (value(lm, tokens, node.hook(tiny.BLOCKS)) for tokens in (corrupt, clean))
        up, down = (run(lm, corrupt, [replacing(node, start.lerp(end, x))]) for x in (0.01, -0.01))
        assert ours - run(lm, corrupt) == pytest.approx((up - down) / 0.02, abs=5e-3, rel=0.02)


@pytest.mark.parametrize("restore", [True, False])
def test_the_whole_stream_restores_everything(lm, restore):
    years = wm.comparisons("years").sample(3)
    table = lm.patch(years, ["resid0", "resid2"], at="all", restore=restore).prompts
    np.testing.assert_allclose(table.patched, table.clean if restore else table.corrupt, atol=1e-4)
    assert (table.clean != table.corrupt).all()


def test_a_sweep_equals_one_hook_for_each_cell(lm):
    result = lm.sweep(TASK)
    assert result.table.layer.nunique() == tiny.BLOCKS + 1 and result.table.token.iloc[-1] == ":"
    count = result.table["at"].nunique()
    for row, clean, corrupt, ours in list(each_row(lm, result))[::11]:
        node = Node("resid", row.layer)
        hook = replacing(node, value(lm, clean, node.hook(tiny.BLOCKS)), row.at - count)
        assert ours == pytest.approx(run(lm, corrupt, [hook]), abs=1e-4)


def test_a_corrupt_prompt_has_the_other_answer_and_as_many_tokens(lm):
    task = wm.comparisons("numerical", "contextual").sample(8)
    table = lm.patch(task, "mlp2").prompts.merge(task.table[["pair", "order", "start"]])
    assert len(table) >= 12
    for row in table.itertuples():
        new = float(row.corrupt_prompt[row.start :].split()[0])
        assert (new > row.value_b) != (row.value_a > row.value_b)
        assert ids(lm, row.prompt).shape == ids(lm, row.corrupt_prompt).shape


def test_random_sets_match_a_set_and_avoid_it(lm):
    table = lm.patch(TASK, [["0.0", "1.1", "mlp1"]], random_sets=3).table
    assert list(table.control_for) == ["", *["head0.0+head1.1+mlp1"] * 3]
    for names in table.patch[1:].str.split("+"):
        assert sorted(n[0] for n in names) == ["h", "h", "m"]
        assert not set(names) & {"head0.0", "head1.1", "mlp1"}


def test_a_small_gap_is_not_divided_by(lm):
    with pytest.warns(UserWarning, match="too small"):
        result = lm.patch_heads(TASK, metric=lambda logp: 100 + logp[:, 0].tanh() / 1000)
    assert result.table.effect.isna().all() and result.table.change.notna().all()
    assert wm.plot(result)._repr_png_().startswith(b"\x89PNG")


def test_the_model_is_left_as_it_was_after_an_error(lm, monkeypatch):
    def state():
        flags = [(p.requires_grad, p.grad) for p in lm.model.parameters()]
        hooks = sum(len(h.fwd_hooks) + len(h.bwd_hooks) for h in lm.model.hook_dict.values())
        return (
            flags,
            hooks,
            torch.is_grad_enabled(),
            repr(lm.tokenizer),
            lm.score("5", ["A"]).item(),
        )

    next(lm.model.parameters()).requires_grad_(False)
    with lm.model.hooks(fwd_hooks=[("blocks.0.hook_mlp_out", lambda t, hook: 2 * t)]):
        before = state()
        lm.patch_heads(TASK, screen=1)
        assert state() == before and before[1] >= 1
        monkeypatch.setattr(torch.autograd, "grad", lambda *args, **kwargs: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            lm.patch_heads(TASK, screen=1)
        assert state() == before


@pytest.mark.parametrize(
    ("targets", "options", "message"),
    [
        ("head9.1", {}, "no component"),
        ("head*", {"at": "lats"}, "Did you mean 'last'"),
        ("mlp2", {"to": "mlp1"}, "does not come before"),
        ("query0.0", {"to": "logits"}, "A path starts"),
        ("head*", {"random_sets": 2}, "matched to a set"),
        ([], {}, "nothing to patch"),
    ],
)
def test_bad_targets_are_explained(lm, targets, options, message):
    with pytest.raises(wm.InputError, match=message):
        lm.patch(TASK, targets, **options)


def test_a_task_that_is_answered_with_an_operand_is_refused(lm):
    with pytest.raises(wm.InputError, match="change its options"):
        lm.patch_heads(wm.comparisons("numerical", "symbolic").sample(3))


def test_a_screen_works_in_inference_mode(lm):
    with torch.inference_mode():
        assert lm.patch_heads(TASK, screen=0).table.change.nunique() == 12


def adding(lm, row, vector):
    def hook(stream, hook):
        stream = stream.clone()
        stream[0, row.position] += torch.tensor(vector, dtype=stream.dtype)
        return stream

    return run(lm, ids(lm, row.prompt), [("blocks.1.hook_resid_pre", hook)])


def test_a_dose_is_a_step_along_the_code_beside_a_real_edit(lm):
    task = wm.comparisons("numerical", "contextual").sample(6)
    axis = wm.fit_direction(lm.capture(wm.probes("numerical")), layer=1)
    table = lm.shift(task, axis, "times 2", controls=1, seed=3).table
    assert list(table.dose.unique()) == ["divided by 2", "times 2"]
    assert not np.isin([table.value_a, 2 * table.value_a], axis.fitted_on)[0].any()
    for row in table.query("dose == 'times 2'").itertuples():
        if row.kind == "text":
            edited = row.prompt.replace(f"{row.value_a:g}", f"{2 * row.value_a:g}", 1)
            expected = run(lm, ids(lm, edited))
        else:
            vector = (
                axis.vector if row.kind == "fitted" else random_bases(1, *axis.basis.shape, 3)[0, 0]
            )
            expected = adding(lm, row, axis.slope * np.log(2) * vector)
        assert row.logit == pytest.approx(expected, abs=2e-4) and row.expected == 1


def test_an_intervention_of_your_own_equals_an_ordinary_hook(lm):
    table = lm.intervene(TASK, lambda states, rows: 2 * states, layer=1, expect="up").table
    own = table.query("kind == 'fitted'")
    assert len(own) == len(TASK) and set(table.expected) == {1}
    for row in own.itertuples():
        tokens, scale = ids(lm, row.prompt), torch.ones(1, 99, 1)
        assert row.text_a.endswith(lm.tokenizer.decode(tokens[0, row.position]))
        scale[0, row.position] = 2
        hook = ("blocks.1.hook_resid_pre", lambda t, hook, s=scale: t * s[:, : t.shape[1]])
        assert row.logit == pytest.approx(run(lm, tokens, [hook]), abs=1e-4)
    still = lm.intervene(TASK, lambda states, rows: states, layer=1, controls=2)
    assert abs(wm.effects(still).table[["effect", "random_bound"]].to_numpy()).max() < 1e-4


def test_a_dose_is_refused_in_another_domain_and_taken_in_prices(lm):
    prices = wm.Domain(
        name="prices",
        items={f"${n}": n for n in (1, 9, 50, 400, 990)},
        ratios=[2],
        units=[{"many": "${n}", "decimals": 0}],
    )
    axis = wm.fit_direction(lm.capture(wm.probes(prices)), layer=1)
    assert len(lm.shift(wm.comparisons(prices).sample(3), axis, "+20", controls=0))
    with pytest.raises(wm.InputError, match="means nothing to a representation of prices"):
        lm.shift(TASK, axis, "times 2")


def test_ablation_sets_the_subspace_to_its_mean(lm):
    acts = lm.capture(wm.probes("numerical"))
    space = wm.fit_subspace(acts, layer=1, rank=3)
    for row in lm.ablate(TASK, space, controls=0).table.itertuples():
        state = value(lm, ids(lm, row.prompt), "blocks.1.hook_resid_pre")[0, row.position].numpy()
        step = (acts.centroids(1).mean(axis=0) - state) @ space.basis.T @ space.basis
        assert row.logit == pytest.approx(adding(lm, row, step), abs=2e-4)
        assert row.expected == (-1 if row.key == "A" else 1)


def test_asking_for_the_smaller_turns_the_expected_sign(lm):
    axis = wm.fit_direction(lm.capture(wm.probes("numerical")), layer=1)
    table = lm.shift(wm.comparisons("numerical", "smaller").sample(1), axis, controls=2).table
    assert table.groupby("dose").expected.mean().to_dict() == {"down": 1, "up": -1}
    assert table.groupby("kind").control.nunique().to_dict() == {
        "fitted": 1,
        "random": 2,
        "shuffled": 2,
    }


def test_an_inspection_shows_the_models_own_attention(lm):
    text = "It took 30 minutes to complete."
    seen = lm.inspect(text, lm.capture(wm.probes("temporal", dense=True, quick=True)))
    tokens = torch.tensor([plain(lm, f"<s>{text}")])
    assert seen.tokens[seen.read] == " minutes" and seen.table.shape == (tokens.shape[1], 4)
    pattern = value(lm, tokens, "blocks.1.attn.hook_pattern")[0]
    np.testing.assert_allclose(seen.attention[1], pattern, atol=1e-5)
