"""Each clean prompt's corrupt partner, which lines up with it token by token."""

import warnings
from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import islice

from weber_mi.core.errors import InputError
from weber_mi.core.notes import WeberWarning
from weber_mi.hooks.text.asking import Asked, Asker
from weber_mi.hooks.text.encoding import Tokens
from weber_mi.stimuli.edits import corruptions

Corrupt = str | Iterable[str] | Callable[[str], str]
"""Either "a" or "word", a text for each prompt, or a function from a prompt to such a text."""
_CANDIDATES = 200


def paired(asker: Asker, corrupt: Corrupt) -> list[tuple[Asked, Asked]]:
    """The clean prompts that have a partner, each with it. Both have the clean one's options."""
    clean = asker.ask_all()
    if not isinstance(corrupt, str):
        prompts = asker.task.table["prompt"]
        return _with_texts(
            asker, clean, list(map(corrupt, prompts) if callable(corrupt) else corrupt)
        )
    if corrupt == "word":
        return _with_other_word(asker, clean)
    if corrupt != "a":
        raise InputError(
            '`corrupt` is "a", "word", a list with a text for each prompt, or a function of the '
            f"prompt. It is {corrupt!r}."
        )
    pairs = [(prompt, other) for prompt in clean if (other := _with_other_a(asker, prompt))]
    if len(pairs) < 2:
        raise InputError(
            "Patching needs two prompts whose operand A can be replaced by another of as many "
            f"tokens, and this task has {len(pairs)}. Use more prompts."
        )
    return pairs


def _with_other_a(asker: Asker, clean: Asked) -> Asked | None:
    """The first corruption that differs from the clean prompt in its operand's tokens alone."""
    for row in islice(corruptions(asker.task, clean.row), _CANDIDATES):
        if (corrupt := asker.ask(row)).aligns_with(clean):
            return corrupt
    return None


def _with_other_word(asker: Asker, clean: list[Asked]) -> list[tuple[Asked, Asked]]:
    """Each of a likelihood task's two sentences is the other's partner."""
    if not asker.task.likelihood:
        raise InputError("This task has no {word}. Give `corrupt` the other prompts' texts.")
    swapped = [[sentence.tokens for sentence in prompt.sentences[::-1]] for prompt in clean]
    return _lined_up(clean, list(asker.task.table["prompt"]), swapped)


def _with_texts(asker: Asker, clean: list[Asked], texts: list[str]) -> list[tuple[Asked, Asked]]:
    if len(texts) != len(clean) or not all(isinstance(text, str) for text in texts):
        raise InputError(f"`corrupt` must give one text for each of the {len(clean)} prompts.")
    rows = [prompt.row._replace(prompt=text) for prompt, text in zip(clean, texts, strict=True)]
    return _lined_up(clean, texts, asker.tokens(rows))


def _lined_up(
    clean: list[Asked], texts: list[str], tokens: list[list[Tokens]]
) -> list[tuple[Asked, Asked]]:
    partners = list(map(_partner, clean, texts, tokens))
    if None in partners:
        first = partners.index(None)
        reason = (
            f"{partners.count(None)} of {len(clean)} prompts don't line up with their partners, "
            f"such as {clean[first].row.prompt!r}. A partner must differ, but have as many tokens "
            "and, in a likelihood task, the same ones from operand B on."
        )
        if not any(partners):
            raise InputError(f"{reason} Reword them.")
        warnings.warn(f"{reason} They are left out.", WeberWarning, stacklevel=2)
    return [(prompt, other) for prompt, other in zip(clean, partners, strict=True) if other]


def _partner(clean: Asked, text: str, tokens: list[Tokens]) -> Asked | None:
    """The clean prompt with other tokens, if they line up with its own."""
    sentences = []
    for sentence, other in zip(clean.sentences, tokens, strict=True):
        own, scored_from = sentence.tokens, sentence.answer + 1
        if other == own or len(other) != len(own) or other[scored_from:] != own[scored_from:]:
            return None
        question = replace(sentence.question, prompt=other[:scored_from])
        sentences.append(replace(sentence, tokens=other, question=question))
    return Asked(clean.row._replace(prompt=text), tuple(sentences))
