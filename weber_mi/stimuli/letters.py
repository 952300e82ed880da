"""Which operand the letters A and B stand for in a question."""

import re

from weber_mi.core.errors import InputError

_LETTER = r"(?<![A-Za-z0-9])[AB](?![A-Za-z0-9])"
_SLOT = r"\{[ab]\}"
_REMEDY = 'say which reply means what, as in options = { a_larger = "A", b_larger = "B" }'


def has_letters(text: str) -> bool:
    return set(re.findall(_LETTER, text)) == {"A", "B"}


def with_a_labelled_a(question: str, context: str) -> str:
    """The question with `{a}` as the operand that it labels A. `context` is what precedes it."""
    if not has_letters(f"{context}\n{question}"):
        raise InputError(
            f"The letters A and B would be scored, but {question!r} lacks them. Label the "
            f'operands, as in "A) {{a}} or B) {{b}}", or set answer = "operand", or {_REMEDY}.'
        )
    labels = _labels_of_a(question)
    if labels == {"B"}:
        return re.sub(_SLOT, lambda slot: "{b}" if slot[0] == "{a}" else "{a}", question)
    if labels != {"A"}:
        unclear = f"It is unclear which operand each letter stands for in {question!r}"
        first_letter = re.findall(_LETTER, f"{question}\n{context}")[0]
        if (first_letter == "A") != (question.index("{a}") < question.index("{b}")):
            raise InputError(f"{unclear}. Put each letter beside its operand, or {_REMEDY}.")
    return question


def require_clear_labels(question: str, context: str) -> None:
    """Refuse a question that doesn't put each letter beside its operand."""
    with_a_labelled_a(question, context)
    if len(_labels_of_a(question)) != 1:
        raise InputError(
            f"It is unclear which operand each letter stands for in {question!r}. Put each letter "
            f"beside its operand, or {_REMEDY}."
        )


def _labels_of_a(question: str) -> set[str]:
    """The letter of `{a}` if letters come before their operands, and if they come after them."""
    # A clause such as "Answer with A or B" labels nothing.
    clauses = re.split(r"[.?!:;\n]", question)
    kept = " ".join(c for c in clauses if re.search(_SLOT, c) or not has_letters(c))
    marks = ["", *re.findall(f"{_LETTER}|{_SLOT}", kept), ""]
    a, b = marks.index("{a}"), marks.index("{b}")
    return {marks[a + side] for side in (-1, 1) if {marks[a + side], marks[b + side]} == {"A", "B"}}
