"""Every method on a user's own table of prompts, against transformers with hooks set by hand."""

import warnings
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

import tiny
import weber_mi as wm
from weber_mi.hooks.text.encoding import Encoder

pytestmark = pytest.mark.filterwarnings("ignore:Clean and corrupt", "ignore:At the place")
TOK = tiny.tokenizer(chat=True)
HF = tiny.network("llama", TOK)
SET = ["head1.2", "mlp0", "neuron2.7"]
TABLE = pd.DataFrame(
    {
        "text": "Set {x}:{n} and:{m}, so",
        "corrupt": ["Set {x}:{m} and:{n}, so", "Set {x}:7 and:9, so"] * 2,
        "n": [3, 41, 512, 60],
        "m": [8, 5, 77, 21],
        "right": [" 12", " 34", " 5", " 71"],
        "wrong": [" 13", " 98", " 60", " 72"],
        "kind": ["odd", "odd", "even", "even"],
    }
)
TASK = wm.prompts(TABLE)


@pytest.fixture(scope="module")
def lm():
    return wm.wrap(tiny.network("llama", TOK), TOK)


def ids(text, bos=True):
    return TOK.encode(text, add_special_tokens=bos)


def slots(text):
    """The positions of `n` and `m` in a filled text. Each digit is a token."""
    digits = [i for i, token in enumerate(ids(text)) if TOK.decode(token).isdigit()]
    second = next(b for a, b in pairwise(digits) if b > a + 1)
    return [i for i in digits if i < second], [i for i in digits if i >= second]


@contextmanager
def hooked(edit):
    """Pass `SET`'s activations, and the stream at layer 1, through `edit(name, values)`."""

    def part(name, columns):
        def hook(module, inputs):
            values = inputs[0].clone()
            values[0, :, columns] = edit(name, values[0, :, columns].clone())
            return (values, *inputs[1:])

        return hook

    blocks = HF.model.layers
    with ExitStack() as stack, torch.no_grad():
        for handle in (
            blocks[1].register_forward_pre_hook(part("resid1", slice(None))),
            blocks[1].self_attn.o_proj.register_forward_pre_hook(part("head1.2", slice(16, 24))),
            blocks[2].mlp.down_proj.register_forward_pre_hook(part("neuron2.7", slice(7, 8))),
            blocks[0].mlp.register_forward_hook(lambda m, x, y: edit("mlp0", y[0].clone())[None]),
        ):
            stack.enter_context(handle)
        yield


def unedited(name, values):
    return values


def run(tokens, edit=unedited):
    with hooked(edit):
        return HF(torch.tensor([tokens])).logits[0].log_softmax(-1)


def recorded(tokens):
    kept = {}
    run(tokens, lambda name, values: kept.setdefault(name, values).clone())
    return kept


def difference(tokens, row, edit_for=lambda answer: unedited):
    """The right answer's log-probability less the wrong one's, each by teacher forcing."""
    logp = []
    for answer in (ids(row.right, False), ids(row.wrong, False)):
        table = run(tokens + answer, edit_for(answer))
        logp.append(sum(table[len(tokens) - 1 + i, t].item() for i, t in enumerate(answer)))
    return logp[0] - logp[1]


def copying(source, names, positions):
    """`positions` maps each patched position to the source's."""

    def edit(name, values):
        if name in names:
            values[list(positions)] = source[name][list(positions.values())]
        return values

    return edit


def rows():
    for row, corrupt in zip(TASK.table.itertuples(), TASK.rows.corrupt, strict=True):
        yield row, ids(row.prompt), corrupt


def test_a_slot_is_filled_and_other_braces_stay():
    assert TASK.table.prompt[1] == "Set {x}:41 and:5, so"
    floats = wm.prompts(pd.DataFrame({"text": "{v}!", "v": [0.1 + 0.2, 3.0, 1e-5]}))
    assert floats.table.prompt.tolist() == ["0.3!", "3!", "0.00001!"]


@pytest.mark.parametrize("bos", [True, False])
def test_each_prompt_is_scored_on_its_own_answers(lm, bos):
    table = lm.choose(wm.prompts(TABLE, bos=bos)).table
    expected = [difference(ids(row.prompt, bos), row) for row, *_ in rows()]
    np.testing.assert_allclose(table.logp_a - table.logp_b, expected, atol=1e-4)
    pd.testing.assert_frame_equal(table, lm.choose(TASK, bos=bos).table)
    summary = wm.Trials(table).summary(by="kind").set_index("kind")
    assert summary.logit_difference["odd"] == pytest.approx(np.mean(expected[:2]), abs=1e-4)


@pytest.mark.parametrize(
    ("at", "part"), [("n", slice(None)), ("n.first", slice(1)), ("n.last", slice(-1, None))]
)
def test_a_capture_reads_the_slot(lm, at, part):
    read = lm.capture(TASK, at=at, layers=1)
    expected = [
        recorded(tokens)["resid1"][slots(r.prompt)[0][part]].mean(0) for r, tokens, _ in rows()
    ]
    np.testing.assert_allclose(read.layer(1), torch.stack(expected), atol=1e-5)
    assert read.table.kind.tolist() == TABLE.kind.tolist()


def aligned(at, row, base, source, answer):
    """The edit that gives `base` the activations of `source`, while `answer` is scored."""
    (n, m), (source_n, source_m) = slots(base), slots(source)
    end, source_end = len(ids(base)) - 1, len(ids(source)) - 1
    shared = 2 if row.right[1] == row.wrong[1] else 1
    padded = [source_m[0]] * len(m) + source_m
    positions = {
        "m": dict(zip(m, padded[-len(m) :], strict=True)),
        "n.first": {n[0]: source_n[0]},
        "n.last": {n[-1]: source_n[-1]},
        "last": {end + i: source_end + i for i in range(len(answer) + 1)},
        "deciding": {end + shared: source_end + shared},
    }
    return copying(recorded(ids(source) + answer), SET, positions[at])


@pytest.mark.parametrize("restore", [True, False])
@pytest.mark.parametrize("at", ["m", "n.first", "n.last", "last", "deciding"])
def test_partners_of_other_lengths_are_aligned_by_their_slots(lm, at, restore):
    table = lm.patch(TASK, [SET], at=at, restore=restore).prompts
    for (row, _, corrupt), ours in zip(rows(), table.itertuples(), strict=True):
        base, source = (corrupt, row.prompt) if restore else (row.prompt, corrupt)
        expected = difference(ids(base), row, partial(aligned, at, row, base, source))
        assert ours.patched == pytest.approx(expected, abs=2e-4)
        assert ours.corrupt == pytest.approx(difference(ids(corrupt), row), abs=2e-4)
    assert (table.patched - table["corrupt" if restore else "clean"]).abs().max() > 1e-3


def test_a_tasks_partner_of_another_length_is_aligned_by_its_operands(lm):
    task = wm.comparisons("numerical", "so_it_went", pairs=[(12, 345)])
    table = lm.patch(task, "resid0", at="b", corrupt=lambda text: text.replace("345", "6")).prompts
    assert table.corrupt_prompt[1] == "The score changed from 6 to 12, so it went"
    assert table.patched[1] == pytest.approx(table.corrupt[1], abs=1e-5)
    as_five = lm.score("The score changed from 12 to 5, so it went", [" up", " down"])[0]
    assert table.patched[0] == pytest.approx(as_five[0] - as_five[1], abs=1e-4)


def test_heads_and_a_sweep_equal_hooks_set_by_hand(lm):
    heads = lm.patch_heads(TASK, at="m.last").prompts.query("patch == 'head1.2'")
    for (row, clean, corrupt), ours in zip(rows(), heads.patched, strict=True):
        edit = copying(
            recorded(clean), ["head1.2"], {slots(corrupt)[1][-1]: slots(row.prompt)[1][-1]}
        )
        assert ours == pytest.approx(difference(ids(corrupt), row, lambda _, e=edit: e), abs=2e-4)

    swept = lm.sweep(TASK).prompts.query(
        "layer == 1 and token == '{n}' or layer == 1 and `at` == 0"
    )
    assert len(swept) == 3, "one corrupt prompt has longer slots than the others"
    for ours in swept.itertuples():
        positions = {slots(ours.corrupt_prompt)[0][0]: slots(ours.prompt)[0][-1]}
        edit = copying(recorded(ids(ours.prompt)), ["resid1"], positions)
        expected = difference(ids(ours.corrupt_prompt), ours, lambda _, e=edit: e)
        assert ours.patched == pytest.approx(expected, abs=2e-4)


def test_kl_and_a_metric_of_your_own_need_no_answers(lm):
    task = wm.prompts(TABLE.drop(columns=["right", "wrong"]))
    kl = lm.patch(task, [SET], at="answer", metric="kl")
    own = lm.patch(task, [SET], metric=lambda logp, rows: logp[range(len(rows)), rows.m.tolist()])
    for number, (row, clean, corrupt) in enumerate(rows()):
        reference, before = run(clean)[-1], run(ids(corrupt))[-1]
        after = run(ids(corrupt), copying(recorded(clean), SET, {-1: -1}))[-1]
        divergences = [
            (reference.exp() * (reference - x)).sum() for x in (reference, before, after)
        ]
        columns = ["clean", "corrupt", "patched"]
        np.testing.assert_allclose(kl.prompts[columns].iloc[number], divergences, atol=1e-4)
        expected = [x[row.m] for x in (reference, before, after)]
        np.testing.assert_allclose(own.prompts[columns].iloc[number], expected, atol=1e-4)
    left = kl.prompts.patched.mean() / kl.prompts.corrupt.mean()
    assert kl.table.effect.item() == pytest.approx(1 - left, abs=1e-4)


@pytest.mark.parametrize("metric", ["kl", lambda logp: logp[:, 9]])
def test_a_screen_of_neurons_is_the_metrics_slope(lm, metric):
    screen = lm.patch(TASK, "neuron2.*", metric=metric, screen=0)
    assert screen.table.neuron.tolist() == list(range(48))
    for (_, clean, corrupt), ours in zip(
        rows(), screen.prompts.query("neuron == 7").itertuples(), strict=True
    ):
        start, end = (recorded(tokens)["neuron2.7"][-1:] for tokens in (ids(corrupt), clean))
        values = []
        for share in (0.02, -0.02):
            edit = copying({"neuron2.7": start.lerp(end, share)}, ["neuron2.7"], {-1: 0})
            logp, reference = run(ids(corrupt), edit)[-1], run(clean)[-1]
            values.append(reference.exp() @ (reference - logp) if metric == "kl" else logp[9])
        slope = (values[0] - values[1]).item() / 0.04
        assert ours.patched - ours.corrupt == pytest.approx(slope, abs=1e-4, rel=0.02)


def planted(gaps):
    table = pd.DataFrame({"clean": gaps, "cluster": range(len(gaps)), "side": np.sign(gaps)})
    table = table.assign(corrupt=0.0, patched=table.clean / 4, restore=True, metric="logit")
    names = dict.fromkeys(["domain", "task", "patch", "component", "at", "method"], "x")
    return wm.Patching(pd.DataFrame(), table.assign(**names, layer=0, head=0))


@pytest.mark.parametrize(
    ("gaps", "usable"),
    [
        ([7, 15], True),
        ([-6, -9, -4], True),
        ([7, 15, -0.5], True),
        ([8, -7], False),
        ([0.05], False),
    ],
)
def test_a_gap_of_either_sign_is_divided_by_unless_it_is_small_or_cancels(gaps, usable):
    effect = planted(gaps).summary().effect.item()
    assert effect == pytest.approx(0.25) if usable else np.isnan(effect)


def test_gaps_that_cancel_have_an_effect_in_each_condition():
    summary = planted([8, 9, -7, -9]).summary(by="side")
    assert summary.effect.tolist() == [0.25, 0.25] and summary.gap.tolist() == [-8, 8.5]


def means_at(task, place):
    values = [(recorded(ids(prompt)), place(prompt)) for prompt in task.table.prompt]
    return {name: torch.stack([own[name][i] for own, i in values]).mean(0)[None] for name in SET}


@pytest.mark.parametrize("reference", [None, TASK.where(TABLE.kind == "odd")])
def test_a_mean_ablation_equals_hooks_set_by_hand(lm, reference):
    lost = lm.ablate_components(TASK, [SET], at="n.last", reference=reference)
    means = means_at(reference or TASK, lambda prompt: slots(prompt)[0][-1])
    expected = []
    for row, tokens, _ in rows():
        edit = copying(means, SET, {slots(row.prompt)[0][-1]: 0})
        expected.append(difference(tokens, row, lambda _, e=edit: e))
    table = lost.trials["+".join(SET)].table
    np.testing.assert_allclose(table.logp_a - table.logp_b, expected, atol=2e-4)
    odd = lost.summary(by="kind").query("kind == 'odd'").iloc[1]
    assert odd.n == 2 and odd.logit_difference == pytest.approx(np.mean(expected[:2]), abs=2e-4)


@pytest.mark.parametrize("at", ["m.first", "last"])
def test_an_intervention_equals_a_hook_set_by_hand(lm, at):
    def scale(states, prompts):
        return states * torch.tensor(prompts.m.to_numpy() / 10)[:, None]

    shifts = lm.intervene(TASK, scale, layer=1, at=at, controls=1)
    own = shifts.table.query("kind == 'fitted'")
    for (row, tokens, _), ours in zip(rows(), own.logit, strict=True):
        where = slice(len(tokens) - 1, None) if at == "last" else slots(row.prompt)[1][0]

        def edit(name, values, row=row, where=where):
            values[where] *= row.m / 10 if name == "resid1" else 1
            return values

        assert ours == pytest.approx(difference(tokens, row, lambda _: edit), abs=3e-4)
    # `kind` is a column of ours here, and the user's is still what `by` means.
    assert shifts.summary(by="kind").kind.tolist() == ["even", "odd"]
    assert wm.effects(shifts).table.n.item() == 4


@pytest.mark.parametrize("at", ["last", "deciding"])
def test_attention_and_a_capture_take_in_the_token_that_decides(lm, at):
    first = TASK.where(TABLE.n == 3)
    tokens = ids(first.table.prompt[0] + " 1")
    looking = slice(-3 if at == "last" else -1, None)
    with torch.no_grad():
        weights = HF(torch.tensor([tokens]), output_attentions=True).attentions[1][0, 2]
    seen = lm.attention(first, "head1.2", at=at)
    np.testing.assert_allclose(seen.tokens["head1.2"], weights[looking].mean(0), atol=1e-5)
    shares = seen.table.set_index("role").attention
    assert shares["n"] == pytest.approx(weights[looking, slots(first.table.prompt[0])[0]].mean())
    assert shares.sum() == pytest.approx(1) and "sink" not in shares
    read = lm.capture(first, at=at, layers=1).layer(1)[0]
    np.testing.assert_allclose(read, recorded(tokens)["resid1"][looking].mean(0), atol=1e-5)


def test_a_sink_gets_the_weight_that_no_token_does():
    hf = tiny.network(
        "gpt_oss",
        TOK,
        head_dim=8,
        num_key_value_heads=2,
        num_local_experts=4,
        num_experts_per_tok=2,
    )
    hf.model.layers[1].self_attn.sinks.data.fill_(2)
    with torch.no_grad():
        weights = hf(torch.tensor([ids("It is 4")]), output_attentions=True).attentions[1][0, 0, -1]
    shares = wm.wrap(hf, TOK).attention(["It is 4"], "1.0").table.set_index("role")
    assert shares.attention["sink"] == pytest.approx(1 - weights.sum().item(), abs=1e-5)
    assert shares.attention["sink"] > 0.1 and shares.attention.sum() == pytest.approx(1)


def test_labels_keep_their_spaces_and_their_characters():
    assert Encoder(TOK, None).labels(ids("€5"))[1:] == ["€", "€", "€", "5"]
    pieces = ["<s>", "\N{LOWER ONE EIGHTH BLOCK}", "a", "b"]
    backend = Tokenizer(models.BPE({piece: i for i, piece in enumerate(pieces)}, []))
    backend.pre_tokenizer = pre_tokenizers.Metaspace()
    backend.decoder = decoders.Metaspace()
    encoder = Encoder(PreTrainedTokenizerFast(tokenizer_object=backend, bos_token="<s>"), None)
    assert encoder.labels([1, 2, 1, 3]) == [" ", "a", " ", "b"]


def test_values_give_activations_for_the_geometry_and_for_directions(lm):
    values = [500, 3, 40, 7, 90, 12, 200, 25]
    table = pd.DataFrame({"value": values}).merge(
        pd.DataFrame({"text": ["It is {value}.", "We saw {value} go"], "verb": ["is", "saw"]}),
        "cross",
    )
    read = lm.capture(wm.prompts(table.sample(frac=1, random_state=0)))
    assert read.states.shape[:3] == (4, 8, 2) and read.values.tolist() == sorted(values)
    states = []
    for row in read.probes.itertuples():
        assert read.items.text[row.item] == f"{row.value:g}"
        tokens = ids(row.sentence[: row.end])
        states.append(recorded(tokens)["resid1"][-1].numpy())
        np.testing.assert_allclose(read.states[1, row.item, row.carrier], states[-1], atol=1e-5)
    assert len(wm.geometry(read, permutations=9).table) and len(wm.precision(read).table)

    by_verb = pd.DataFrame(states).groupby(read.probes.verb).mean()
    direction = wm.fit_direction(read, layer=1, by="verb", levels=("saw", "is"))
    step = direction.vector * (direction.largest - direction.smallest)
    np.testing.assert_allclose(step, by_verb.loc["is"] - by_verb.loc["saw"], atol=1e-5)
    without = lm.capture(
        wm.prompts(table.rename(columns={"value": "v"}).replace("value", "v", regex=True))
    )
    fitted = wm.fit_direction(without, layer=1, by="v")
    np.testing.assert_allclose(fitted.vector, wm.fit_direction(read, layer=1).vector, atol=1e-4)
    assert len(lm.shift(TASK, fitted, at="n.last", controls=1)) == 4 * 2 * 3


@pytest.mark.parametrize("slot", ["value", "price"])
@pytest.mark.parametrize("other", ["thing", "a"])
def test_a_second_slot_leaves_the_capture_on_the_value(lm, slot, other):
    text = f"The {{{other}}} cost {{{slot}}} dollars"
    rows = [{"text": text, other: "hat", slot: value, "value": value} for value in (3, 5, 8)]
    activations = lm.capture(wm.prompts(rows))
    assert activations.at == f"{slot}.last" and list(activations.items.text) == ["3", "5", "8"]


def test_a_carrier_cannot_be_selected_if_a_row_is_missing(lm):
    texts = ["She won {value} dollars", "She lost {value} dollars"]
    rows = [{"text": text, "value": value} for text in texts for value in (3, 5, 8)]
    assert len(lm.capture(wm.prompts(rows)).select(carrier=0).probes) == 3
    with pytest.raises(wm.InputError, match="some values have more rows"):
        lm.capture(wm.prompts(rows[1:])).select(carrier=0)


def test_a_direction_is_fitted_to_the_operand_that_was_read(lm):
    read = lm.capture(wm.comparisons("numerical", "rose_fell").sample(12), at="b.last")
    means = pd.DataFrame(read.layer(1)).groupby(read.table.value_b).mean()
    centred, logs = means - means.mean(), np.log(means.index.to_numpy())
    ridge = np.linalg.solve(centred.T @ centred + np.eye(32), centred.T @ logs)
    direction = wm.fit_direction(read, layer=1)
    np.testing.assert_allclose(direction.vector, ridge / np.linalg.norm(ridge), atol=1e-4)


def greedy(tokens, edit=unedited, count=6):
    new = []
    while (
        len(new) < count
        and (token := int(run(tokens + new, edit)[-1].argmax())) != TOK.eos_token_id
    ):
        new.append(token)
    return TOK.decode(new)


@pytest.mark.parametrize("cache", [True, False])
def test_generation_under_ablations_and_hooks_equals_whole_passes(lm, cache):
    prompt = TASK.table.prompt[1]
    tokens, options = ids(prompt), {"max_new_tokens": 6, "cache": cache}
    zeroed = greedy(tokens, lambda name, values: values * (name not in SET))
    assert lm.generate(prompt, ablate=SET, by="zero", **options) == zeroed != greedy(tokens)

    means = means_at(TASK, lambda prompt: -1)

    def from_last(name, values):
        if name in SET:
            values[len(tokens) - 1 :] = means[name]
        return values

    expected = greedy(tokens, from_last)
    assert lm.generate(prompt, ablate=SET, at="last", reference=TASK, **options) == expected
    assert lm.generate(TASK, ablate=SET, at="last", **options)[1] == expected != greedy(tokens)
    unseen = wm.prompts(TABLE.head(1).assign(n=1234))
    as_row = lm.generate(unseen, ablate=SET, reference=TASK, **options)
    assert [lm.generate(unseen.table.prompt[0], ablate=SET, reference=TASK, **options)] == as_row

    hooks = [("blocks.0.hook_mlp_out", lambda values, hook: -values)]
    flipped = greedy(tokens, lambda name, values: -values if name == "mlp0" else values)
    assert lm.generate(prompt, hooks=hooks, **options) == flipped != greedy(tokens)


@pytest.mark.parametrize("kind", ["gpt2", "gemma2", "phi3"])
def test_generation_reads_each_token_once_also_beyond_a_sliding_window(kind):
    hf = tiny.network(kind, TOK)
    tokens = ids("It cost 12 and then 15")
    for _ in range(24):
        with torch.no_grad():
            tokens.append(int(hf(torch.tensor([tokens]), use_cache=False).logits[0, -1].argmax()))
    lm, seen = wm.wrap(hf, TOK), []
    text = lm.generate("It cost 12 and then 15", max_new_tokens=24)
    assert text == TOK.decode(tokens[-24:])
    with lm.model.blocks[0].mlp.register_forward_hook(lambda m, x, y: seen.append(y.shape[1])):
        lm.generate("It cost 12 and then 15", max_new_tokens=24)
    assert sum(seen) == len(tokens) - 1


TEMPLATE = (
    "<s>{% for m in messages %}{% if m.role == 'assistant' %}GAP{{ m.content | trim }}</s>"
    "{% else %}[{{ m.role }}]{{ m.content }}[end]{% endif %}{% endfor %}"
)


@pytest.mark.filterwarnings("ignore:The options hold")
@pytest.mark.parametrize("gap", ["", " "])
def test_a_reply_is_joined_as_the_template_joins_it(gap):
    tok = tiny.tokenizer()
    tok.chat_template = TEMPLATE.replace("GAP", gap)
    lm = wm.wrap(tiny.network("llama", tok), tok)
    text = f"<s>[system]Be brief.[end][user]3 or 8?[end]{gap}It is"
    told = {"system": "Be brief.", "reply": "It is"}
    table = pd.DataFrame([{"text": "3 or 8?", "right": " 8", "wrong": " 3", **told}])
    row = lm.choose(wm.prompts(table), chat=True).table.iloc[0]
    expected = tiny.teacher_forced(HF, ids(text, False), ids(" 8", False))
    assert row.model_input == text and row.logp_a == pytest.approx(expected, abs=1e-4)
    assert lm.score("3 or 8?", [" 8"], chat=True, **told) == pytest.approx(expected, abs=1e-4)
    assert lm.generate("3 or 8?", chat=True, max_new_tokens=6, **told) == greedy(ids(text, False))
    assert lm.choose(wm.prompts(table)).table.model_input[0] == "<s>Be brief.\n\n3 or 8? It is"

    task = wm.Task(questions="{a} or {b}?", answer="operand", asks="larger", **told)
    assert lm.choose(wm.comparisons([(3, 8)], task)).table.model_input[0] == text


def test_improbable_options_in_a_chat_get_the_advice_to_begin_the_reply(lm):
    for call in (lm.choose, lambda task, **how: lm.patch(task, "mlp0", **how)):
        with pytest.warns(wm.WeberWarning, match="reply="):
            call(TASK, chat=True)

    def sure(logits, hook):
        return logits + 50 * torch.eye(len(TOK))[ids("A", False)[0]]

    with warnings.catch_warnings(action="error"):
        lm.score("Pick", ["A", "B"], chat=True, hooks=[("unembed.hook_out", sure)])


def test_every_result_is_drawn_by_condition(lm):
    results = [
        lm.choose(TASK),
        lm.patch_heads(TASK),
        lm.sweep(TASK),
        lm.ablate_components(TASK, [SET]),
        lm.attention(TASK, "head1.*"),
        lm.intervene(TASK, lambda states, rows: 0 * states, layer=1, controls=0),
    ]
    for result in results:
        assert set(result.summary(by="kind").kind) == {"odd", "even"}
        figure = wm.plot(result, by="kind")
        texts = [text.get_text() for text in figure.findobj(lambda x: hasattr(x, "get_text"))]
        assert "odd (n = 2)" in texts


def test_a_users_columns_never_pass_for_ours(lm):
    names = [
        "layer",
        "token",
        "to",
        "key",
        "task",
        "gap",
        "start",
        "turns",
        "foil",
        "text_a",
        "a b",
    ]
    task = wm.prompts(TABLE.assign(**dict.fromkeys(names, TABLE.kind)))
    for method in (
        lm.choose,
        partial(lm.patch, targets="mlp0"),
        partial(lm.attention, heads="0.0"),
    ):
        expected = method(TASK).summary(by="kind")
        result = method(task)
        for name in names:
            summary = result.summary(by=name).set_axis(expected.columns, axis=1)
            pd.testing.assert_frame_equal(summary, expected)


@pytest.mark.parametrize(
    ("changes", "call", "message"),
    [
        ({"right": [" 1", None, " 1", " 1"]}, None, r"row 1, 'Set.*`right` is missing"),
        ({"n": [1, 2, np.nan, 4]}, None, r"row 2, .*`n` is missing"),
        ({"wrong": TABLE.right}, None, "row 0, .*same answer"),
        ({"value": [1, 2, 3, "many"]}, None, "row 3, .*'many'"),
        ({"text": "{last}", "last": "x"}, None, "Rename that slot"),
        (
            {"text": ["{n}", "{n}", "No slot", "{n}"]},
            lambda lm, t: lm.capture(t, at="n"),
            "row 2, 'No slot'",
        ),
        ({}, lambda lm, t: lm.attention(t, at="x"), r"row 0.*no slot \{x\}"),
        ({"text": "{n} {n}"}, lambda lm, t: lm.capture(t, at="n"), "2 times"),
        ({"corrupt": "Other"}, lambda lm, t: lm.patch(t, "mlp0"), "row 0, .*same slots"),
        ({"wrong": [" 123", " 9", " 9", " 9"]}, lambda lm, t: lm.choose(t), "row 0, .*begins with"),
        ({}, lambda lm, t: lm.patch(t, "pattern1.0"), "differ in length"),
        ({}, lambda lm, t: lm.patch(t, "neuron1.48"), "neurons 0 to 47"),
        (
            {},
            lambda lm, t: lm.patch(t, "mlp0", metric=lambda logp: logp.sum()),
            "for each of those",
        ),
        ({}, lambda lm, t: lm.choose(t, chat=True, bos=False), "Leave `bos` out"),
        ({}, lambda lm, t: lm.generate("It is", ablate="mlp0"), "give `reference`"),
    ],
)
def test_bad_input_names_its_row(lm, changes, call, message):
    with pytest.raises(wm.InputError, match=message):
        task = wm.prompts(TABLE.assign(**changes))
        call(lm, task)


@pytest.mark.parametrize("column", ["right", "wrong", "corrupt"])
def test_a_method_names_the_column_that_it_needs(lm, column):
    task = wm.prompts(TABLE.drop(columns=column))
    assert len(lm.capture(task)) == 4
    with pytest.raises(wm.InputError, match=f"needs the column `{column}`"):
        lm.patch(task, "mlp0")


@pytest.mark.parametrize(
    "text", ["12 " * 3_500_000, "12 " * 500], ids=["megabytes", "past the context"]
)
def test_a_huge_prompt_or_count_is_refused_before_the_model_runs(lm, text, monkeypatch):
    def task():
        return wm.prompts(TABLE.assign(text=text))

    axis = wm.fit_direction(lm.capture(TASK), layer=1, by="kind")
    lm.attention(TASK, "head0.0")
    monkeypatch.setattr(lm.executor.runner, "forward", None)
    for call in (
        lambda: lm.score(text, ["A"]),
        lambda: lm.score("It is", [text]),
        lambda: lm.score("It is", ["A"], reply=text),
        lambda: lm.generate(text),
        lambda: lm.patch(text, "mlp0", corrupt=f"3{text}", options=["A", "B"]),
        lambda: lm.capture(task(), at="whole"),
        lambda: lm.ablate_components(task(), "mlp0"),
        lambda: lm.patch(TASK, [SET], random_sets=10**9),
        lambda: lm.ablate_components(TASK, [SET], random_sets=10**9),
        lambda: lm.ablate(TASK, axis, controls=10**9),
        lambda: lm.steer(wm.comparisons("years"), axis, doses=range(10**9)),
        lambda: lm.capture(TASK, layers=range(10**9)),
        lambda: lm.generate("It is", max_new_tokens=10**9),
    ):
        with pytest.raises(wm.InputError):
            call()


@pytest.mark.parametrize(
    ("table", "columns", "expected"),
    [
        ({"Text": "After {Value} comes", "Value": [3]}, None, "After 3 comes"),
        ({"text": "{S} met {IO}", "IO": ["Al"], "S": "Bo"}, {"right": "IO"}, "Bo met Al"),
        ({"text": "Pick{right}", "right": " {a}", "wrong": " 2", "a": [1]}, None, "Pick 1"),
    ],
)  # fmt: skip
def test_a_slot_is_filled_from_a_renamed_column_and_from_an_answer(table, columns, expected):
    assert wm.prompts(table, columns=columns).table["prompt"].tolist() == [expected]


@pytest.mark.parametrize(
    ("delimiter", "values", "expected"),
    [
        (";", ["1.000", "2,5", "12.500"], [1000, 2.5, 12500]),
        (";", ["1.000", "5"], [1000, 5]),
        (",", ["1.125", "2.375"], [1.125, 2.375]),
        (";", ["1.125", "2.375"], None),
    ],
)
def test_a_column_of_values_has_one_decimal_mark(tmp_path, delimiter, values, expected):
    path = tmp_path / "prompts.csv"
    path.write_text("".join(f"text{delimiter}{cell}\n" for cell in ["value", *values]))
    if expected is None:
        with pytest.raises(wm.WeberError, match="plain number"):
            wm.prompts(path)
    else:
        assert wm.prompts(path).table["value"].tolist() == expected


def test_a_column_of_texts_is_read_and_a_whole_table_is_refused(lm):
    table = pd.DataFrame({"text": ["One 1", "Two 2", "Six 6"]}, index=[4, 2, 9])
    assert lm.capture(table["text"]).states.shape[1] == 3
    assert lm.attention(table["text"].to_numpy(), "head1.0").tokens["row"].nunique() == 3
    for method in (lm.lens, lm.next_number, lm.generate, partial(lm.score, options=["a", "b"])):
        with pytest.raises(wm.WeberError, match="not the table"):
            method(table)


def test_colours_in_an_ambiguous_order_are_refused(lm):
    task = wm.prompts({"text": "It cost {value}", "value": [400, 2, 75, 9, 30]})
    with pytest.raises(wm.WeberError, match="ambiguous"):
        wm.plot(lm.capture(task), layer=1, color=task.table["value"] > 20)


def test_a_few_listed_pairs_keep_their_own_ratios():
    task = wm.comparisons("numerical", "rose_fell", pairs=[(10, 11), (3, 30)])
    assert sorted(set(task.table["ratio"])) == [1.1, 10]
