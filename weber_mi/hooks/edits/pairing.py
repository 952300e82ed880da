"""Pair each clean prompt with a corrupt partner whose tokens align with its own."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

from weber_mi.core import notes
from weber_mi.core.errors import InputError
from weber_mi.hooks.text.asking import Asked, Asker, Sentence
from weber_mi.hooks.text.encoding import Encoded, Tokens
from weber_mi.stimuli.edits import corruptions
from weber_mi.stimuli.prompts import Prompts, require_columns
from weber_mi.stimuli.templates import Span, spans_in_partner

Corrupt = str | Iterable[str] | Callable[[str], str]
"""Either "a" or "word", a text for each prompt, or a function from a prompt to such a text."""
_CANDIDATES = 200


class Pair(NamedTuple):
    """A clean prompt, by its row's number in the task, and its partner. Both have its options."""

    number: int
    clean: Asked
    corrupt: Asked


def paired(asker: Asker, corrupt: Corrupt | None) -> list[Pair]:
    """Return the clean prompts that have a partner, each with it."""
    clean = asker.ask_all()
    if corrupt is None and isinstance(asker.task, Prompts):
        require_columns(asker.task, "corrupt", purpose="Patching")
        partners = _from_column(asker, clean)
    elif corrupt is not None and not isinstance(corrupt, str):
        texts = map(corrupt, asker.table["prompt"]) if callable(corrupt) else corrupt
        partners = _from_texts(asker, clean, list(texts))
    elif corrupt == "word":
        partners = _with_other_word(asker, clean)
    elif corrupt in (None, "a") and not isinstance(asker.task, Prompts):
        partners = _with_other_a(asker, clean)
    else:
        raise InputError(
            '`corrupt` is "a" or "word" for a comparison task, a list with a text for each prompt, '
            f"or a function of the prompt. It is {corrupt!r}."
        )
    return [
        _marked(number, prompt, partner)
        for number, (prompt, partner) in enumerate(zip(clean, partners, strict=True))
        if partner
    ]


def _from_column(asker: Asker, clean: list[Asked]) -> list[Asked | None]:
    """Take a table's own partners. The user wrote each of them, so none is left out."""
    texts = [prompt.row.corrupt for prompt in clean]
    partners = _partners(asker, clean, texts, [prompt.row.corrupt_spans for prompt in clean])
    if None in partners:
        raise InputError(
            f"{asker.row_name(partners.index(None))}: its `corrupt` must differ from it in its "
            "tokens, and have as many or else the same slots. Mark each part that differs as a "
            "{name}, by which the two are then aligned."
        )
    return partners


def _from_texts(asker: Asker, clean: list[Asked], texts: list[str]) -> list[Asked | None]:
    if len(texts) != len(clean) or not all(isinstance(text, str) for text in texts):
        raise InputError(f"`corrupt` must give one text for each of the {len(clean)} prompts.")
    spans = [
        spans_in_partner(prompt.row.prompt, asker.spans(prompt.row), text)
        for prompt, text in zip(clean, texts, strict=True)
    ]
    return _counted(clean, _partners(asker, clean, texts, spans))


def _with_other_a(asker: Asker, clean: list[Asked]) -> list[Asked | None]:
    """Give each prompt the first corruption that changes only its operand A's tokens."""
    partners = []
    for prompt in clean:
        candidates = map(asker.ask, islice(corruptions(asker.comparisons, prompt.row), _CANDIDATES))
        partners.append(next(filter(prompt.aligns_with, candidates), None))
    if (count := sum(partner is not None for partner in partners)) < 2:
        raise InputError(
            "Patching needs two prompts whose operand A can be replaced by another of as many "
            f"tokens, and this task has {count}. Use more prompts, or give `corrupt` your own."
        )
    return partners


def _with_other_word(asker: Asker, clean: list[Asked]) -> list[Asked | None]:
    """Make each of a likelihood task's two sentences the other's partner."""
    if not asker.task.likelihood:
        raise InputError("This task has no {word}. Give `corrupt` the other prompts' texts.")
    partners = []
    for prompt in clean:
        first, second = prompt.sentences
        swapped = [_token_by_token(first, second.tokens), _token_by_token(second, first.tokens)]
        partners.append(_asked(prompt.row, swapped))
    return _counted(clean, partners)


def _partners(
    asker: Asker, clean: list[Asked], texts: list[str], spans: Sequence[Sequence[Span]]
) -> list[Asked | None]:
    """Tokenise the corrupt texts, and align each with its clean prompt where that can be done."""
    rows = [prompt.row._replace(prompt=text) for prompt, text in zip(clean, texts, strict=True)]
    partners = []
    for prompt, row, own, encoded in zip(clean, rows, spans, asker.tokenise(rows), strict=True):
        sentences = []
        for sentence, text in zip(prompt.sentences, encoded, strict=True):
            # A user's slots always decide. A task's operands do only where the lengths differ.
            needs_spans = sentence.slots or len(text.ids) != len(sentence.tokens)
            if own and needs_spans and not asker.task.likelihood:
                sentences.append(_span_by_span(sentence, text, own))
            else:
                sentences.append(_token_by_token(sentence, text.ids))
        partners.append(_asked(row, sentences))
    return partners


def _token_by_token(clean: Sentence, tokens: Tokens) -> Sentence | None:
    """Return the sentence with other tokens, if they are as many and the scored ones the same."""
    scored_from = clean.answer + 1
    if tokens == clean.tokens or len(tokens) != len(clean.tokens):
        return None
    if tokens[scored_from:] != clean.tokens[scored_from:]:
        return None
    question = replace(clean.question, prompt=tokens[:scored_from])
    return replace(clean, tokens=tokens, question=question)


def _span_by_span(clean: Sentence, text: Encoded, spans: Sequence[Span]) -> Sentence | None:
    """Return the sentence with other tokens, among which its spans lie elsewhere."""
    if text.ids == clean.tokens:
        return None
    question = replace(clean.question, prompt=text.ids)
    partner = replace(clean, tokens=text.ids, question=question, answer=len(text.ids) - 1)
    located = tuple((span.name, text.tokens_of(span.start, span.end)) for span in spans)
    if clean.slots:
        return replace(partner, slots=located)
    operands = dict(located)
    return replace(partner, operand_a=operands["a"], operand_b=operands.get("b", range(0)))


def _asked(row: Any, sentences: Sequence[Sentence | None]) -> Asked | None:
    aligned = tuple(sentence for sentence in sentences if sentence)
    return Asked(row, aligned) if len(aligned) == len(sentences) else None


def _counted(clean: list[Asked], partners: list[Asked | None]) -> list[Asked | None]:
    """Say how many prompts have no partner, and refuse if none has one."""
    if None in partners:
        reason = (
            f"{partners.count(None)} of {len(clean)} prompts don't line up with their partners, "
            f"such as {clean[partners.index(None)].row.prompt!r}. A partner must differ, and have "
            "as many tokens unless it differs only within operands or slots. In a likelihood "
            "task it needs as many, and the same ones from operand B on."
        )
        if not any(partners):
            raise InputError(f"{reason} Reword them.")
        notes.tell("", f"{reason} They are left out.")
    return partners


def _marked(number: int, clean: Asked, corrupt: Asked) -> Pair:
    """Mark where the two first differ. Without any span, the part that differs is operand A."""
    marked: tuple[list[Sentence], list[Sentence]] = ([], [])
    for sentences in zip(clean.sentences, corrupt.sentences, strict=True):
        tokens = zip(sentences[0].tokens, sentences[1].tokens, strict=False)
        differing = [position for position, (x, y) in enumerate(tokens) if x != y]
        for side, sentence in zip(marked, sentences, strict=True):
            if not sentence.spans:
                sentence = replace(sentence, operand_a=range(differing[0], differing[-1] + 1))
            side.append(replace(sentence, first_difference=min(differing, default=None)))
    return Pair(number, Asked(clean.row, tuple(marked[0])), Asked(corrupt.row, tuple(marked[1])))
