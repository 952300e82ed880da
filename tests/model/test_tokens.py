"""Positions, options and BOS, on the real vocabularies of the paper's models."""

from dataclasses import replace

import numpy as np
import pytest

import tiny
import weber_mi as wm
from weber_mi.hooks.text.encoding import Encoder
from weber_mi.hooks.text.scoring import Query
from weber_mi.stimuli.domain import PAPER_DOMAINS

BOS = {"llama": "<|begin_of_text|>", "mistral": "<s>", "qwen2": "<|endoftext|>"}


@pytest.fixture(scope="module", params=BOS)
def maker(request, tmp_path_factory):
    kind = request.param
    tok = tiny.makers_tokenizer(kind, tmp_path_factory.mktemp("vocabulary"))
    bos = tok.convert_tokens_to_ids(BOS[kind])
    folder = tiny.save(tmp_path_factory.mktemp(kind), kind, tok, bos_token_id=bos)
    return kind, wm.load(folder, device="cpu"), bos


def received(lm, call):
    """The rows of token ids that reach the model."""
    rows = []
    with lm.model.hooks(fwd_hooks=[("embed.hook_in", lambda t, hook: rows.extend(t.tolist()))]):
        call()
    return rows


def test_all_295_probes_are_read_at_the_end_of_their_magnitude(maker):
    _, lm, bos = maker
    checked = 0
    for domain in PAPER_DOMAINS:
        for row in lm.capture(wm.probes(domain)).probes.itertuples():
            ids = [bos, *lm.tokenizer.encode(row.sentence, add_special_tokens=False)]
            assert lm.tokenizer.decode(ids[1 : row.position + 1]) == row.sentence[: row.end]
            checked += 1
    assert checked == 295


def test_numbers_split_as_the_paper_reports(maker):
    kind, lm, _ = maker
    read = lm.capture(wm.probes("numerical")).probes.query("carrier == 0")
    digits = read.text.str.len().tolist()
    assert read.n_tokens.tolist() == ([1] * 25 + [2] if kind == "llama" else digits)


def test_probes_get_one_bos(maker):
    _, lm, bos = maker
    rows = received(lm, lambda: lm.capture(wm.probes("spatial"), frequency=False))
    assert len(rows) == 70 and all(row[0] == bos and row.count(bos) == 1 for row in rows)
    assert lm.encoder.encode(lm.tokenizer.decode([bos]) + "It").ids.count(bos) == 1


def test_a_question_gets_exactly_the_chat_templates_ids(maker):
    kind, lm, bos = maker
    task = wm.comparisons("numerical").sample(1)
    expected = [
        lm.tokenizer.apply_chat_template(
            [{"role": "user", "content": prompt}], add_generation_prompt=True
        )["input_ids"]
        for prompt in task.table.prompt
    ]
    assert sorted(received(lm, lambda: lm.choose(task))) == sorted(expected)
    assert expected[0].count(bos) == (kind != "qwen2")


@pytest.mark.parametrize(
    ("domain", "task"), [("numerical", "cross_format"), ("numerical", "symbolic"), ("years", None)]
)
def test_options_decode_to_their_text_and_never_tie(maker, domain, task):
    _, lm, bos = maker
    sample = wm.comparisons(domain, task).sample(4)
    for row in sample.table.itertuples():
        prompt = lm.encoder.encode(row.prompt, chat=not sample.continuation)
        question = Query.encode(lm.encoder, prompt, (row.option_a, row.option_b))
        for texts, spellings in zip(
            (row.option_a, row.option_b), question.options.spelt, strict=True
        ):
            assert {lm.tokenizer.decode(s).strip() for s in spellings} == {t.strip() for t in texts}
            assert all(bos not in spelling for spelling in spellings)
    assert wm.behaviour(lm.choose(sample)).table.ties.item() == 0


def test_the_steered_token_ends_the_operand(maker):
    _, lm, _ = maker
    task = wm.comparisons("numerical").sample(8)
    axis = wm.fit_direction(lm.capture(wm.probes("numerical")), layer=1)
    steered = lm.steer(task, axis, doses=[1], controls=0).table
    for row, text in zip(steered.itertuples(), task.table.text_a, strict=True):
        ids = lm.encoder.encode(row.prompt, chat=True).ids
        assert lm.tokenizer.decode(ids[: row.position + 1]).endswith(f"A) {text}")


@pytest.mark.parametrize("emptied", ["the last digit", "every token"])
def test_offsets_of_zero_width_are_an_error_not_a_wrong_token(emptied):
    encoded = Encoder(tiny.tokenizer(), None).encode("It was 25 km")
    last = encoded.tokens_of(7, 9)[-1]
    offsets = tuple(
        (a, a) if i == last or emptied == "every token" else (a, b)
        for i, (a, b) in enumerate(encoded.offsets)
    )
    with pytest.raises(wm.InputError, match="no token for the end of '25'"):
        replace(encoded, offsets=offsets).tokens_of(7, 9)


def test_options_that_share_a_first_token_are_scored_whole():
    tok = tiny.tokenizer()
    hf = tiny.network("llama", tok)
    one, two = (tok.encode(text, add_special_tokens=False) for text in (" 1", " 2"))
    assert one[0] == two[0]
    expected = [tiny.teacher_forced(hf, tok.encode("It was"), ids) for ids in (one, two)]
    np.testing.assert_allclose(wm.wrap(hf, tok).score("It was", [" 1", " 2"])[0], expected, 1e-4)


def test_options_with_the_same_tokens_are_refused():
    with pytest.raises(wm.InputError, match="same tokens"):
        wm.wrap(tiny.network(), tiny.tokenizer()).score("It was", ["A", " A"])


@pytest.mark.parametrize(
    ("ending", "expected"),
    [
        ("{% if enable_thinking is false %}/no_think{% else %}<think>{% endif %}", "/no_think"),
        ("{{ '<think>\n' }}", "<think>\n\n</think>\n\n"),
        ("<think></think>", "<think></think>"),
        ("{{ strftime_now('%d %b %Y') }}", "26 Jul 2024"),
    ],
)
def test_a_template_neither_starts_a_thought_nor_tells_the_date(ending, expected):
    tok = tiny.tokenizer(chat=True)
    tok.chat_template += ending
    encoded = Encoder(tok, None).encode("It was 25 km", chat=True)
    assert tok.decode(encoded.ids) == f"<s><user>It was 25 km<reply>{expected}"
    assert tok.decode([encoded.ids[i] for i in encoded.tokens_of(7, 9)]) == "25"
