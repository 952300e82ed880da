"""What a question asks: which operand each letter stands for, and whether for the larger."""

import re
from collections.abc import Sequence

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
    a = marks.index("{a}")
    b = marks.index("{b}")
    return {marks[a + side] for side in (-1, 1) if {marks[a + side], marks[b + side]} == {"A", "B"}}


_DOWNWARDS = re.compile(
    r"(?i)\b(less|lesser|least|min|minimum|minimal|below|(small|few|short|cheap|low|light|slow|cold"
    r"|cool|young|earli|clos|near|quiet|thinn|narrow|weak|shallow|dimm|brief|soon|tini)e(r|st)"
    r"|меньше|kleiner|plus petite?|menor|minore)\b"
)
_UPWARDS = re.compile(
    r"(?i)\b(maximum|(larg|bigg|great|high|long|heavi|fast|hott|warm|old|lat|furth|farth|tall|loud"
    r"|wid|deep|strong|bright|thick|dear|prici)e(r|st)"
    r"|больше|größer|grösser|plus grande?|más grande|maggiore)\b"
)
_MORE = re.compile(r"(?i)\b(?P<before>\w+\W+)?(?:more|most)\b(?: (?P<after>[a-z]{2,}))?")
_OF_AMOUNTS = (
    "has", "have", "had", "holds", "contains", "with", "costs", "weighs", "takes", "lasts", "earns",
    "pays", "scored", "there",
)  # fmt: skip
"""After these words, "more" counts something: "has more people"."""
_KEEP_THE_DIRECTION = (
    "than", "of", "expensive", "costly", "likely", "probable", "distant", "massive", "numerous",
    "time", "money",
)  # fmt: skip
"""Before these words, "more" asks for the larger. Before "affordable" or "recent" it may not."""
_NEGATION = re.compile(r"(?i)\b(not|never|no)\b|n['\u2019]t\b")


def mentions_smaller(label: str) -> bool:
    """Say whether a label, such as "pick_smaller" or "whichLess", has a word for the smaller."""
    return bool(_DOWNWARDS.search(re.sub(r"(?<=[a-z])(?=[A-Z])|[_\d]", " ", label)))


def require_upwards(questions: Sequence[str]) -> None:
    """Refuse a question that doesn't plainly ask for the larger, when `asks` is not given."""
    for question in questions:
        # "{a} min" has a unit, and "below" may point at the options.
        words = re.sub(r"(?<=\}) ?min\b|\bbelow\b(?! (zero|freezing|sea|\d))", "", question)
        if _DOWNWARDS.search(words):
            raise ValueError(
                'A question seems to ask for the smaller value. Say asks = "smaller", or "larger".'
            )
        sentences = re.split(r"(?<=[.?!])\s+|\n", question)
        # Beside a question, another sentence only says how to answer: "Think longer."
        asking = [sentence for sentence in sentences if "?" in sentence] or sentences
        if not any(map(_asks_for_larger, asking)):
            raise ValueError(
                f"It is unclear whether {question!r} asks for the larger value or the smaller. Say "
                'asks = "larger", or asks = "smaller".'
            )


def _asks_for_larger(sentence: str) -> bool:
    """Say whether a sentence has a word for the larger, as "more affordable" doesn't."""
    if _NEGATION.search(sentence):
        return False
    if _UPWARDS.search(sentence):
        return True
    # "Write one letter, and nothing more" is not about the operands.
    if not re.search(r"\?|\{[ab]\}", sentence):
        return False
    for match in _MORE.finditer(sentence):
        counts_something = (match["before"] or "").strip().lower() in _OF_AMOUNTS
        stands_alone = match["after"] is None
        if counts_something or stands_alone or match["after"].lower() in _KEEP_THE_DIRECTION:
            return True
    return False
