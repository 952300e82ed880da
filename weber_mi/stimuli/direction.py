"""Whether a question, or a label of trials, asks for the larger magnitude or for the smaller."""

import re
from collections.abc import Sequence

_DOWNWARDS = re.compile(
    r"(?i)\b(less|lesser|least|min|minimum|minimal|below|(small|few|short|cheap|low|light|slow|cold"
    r"|cool|young|earli|clos|near|quiet|thinn|narrow|weak|shallow|dimm|brief|soon|tini)e(r|st))\b"
)
_UPWARDS = re.compile(
    r"(?i)\b(maximum|(larg|bigg|great|high|long|heavi|fast|hott|warm|old|lat|furth|farth|tall|loud"
    r"|wid|deep|strong|bright|thick|dear|prici)e(r|st)"
    r"|больше|größer|grösser|plus grande?|más grande|maggiore)\b"
)
_MORE = re.compile(r"(?i)\b(?P<before>\w+\W+)?(?:more|most)\b(?: (?P<after>[a-z]{2,}))?")
_ADJECTIVE_FOLLOWS = ("is", "are", "was", "were", "be", "seems", "the", "one", "s")
_LARGE_ADJECTIVES = ("expensive", "costly", "likely", "probable", "distant", "massive", "numerous")
_NEGATION = re.compile(r"(?i)\b(not|never|no)\b(?!\W+(or|and)\b)|n['\u2019]t\b")


def mentions_smaller(label: str) -> bool:
    """Say whether a label, such as "pick_smaller" or "whichLess", has a word for the smaller."""
    return bool(_DOWNWARDS.search(re.sub(r"(?<=[a-z])(?=[A-Z])|[_\d]", " ", label)))


def require_upwards(questions: Sequence[str]) -> None:
    """Refuse a question that doesn't plainly ask for the larger, when `asks` is not given."""
    for question in questions:
        # "{a} min" has a unit, and "below" may point at the options.
        words = re.sub(r"(?<=\}) ?min\b|\bbelow\b", "", question)
        if _DOWNWARDS.search(words):
            raise ValueError(
                'A question seems to ask for the smaller value. Say asks = "smaller", or "larger".'
            )
        if not any(map(_asks_for_larger, re.split(r"(?<=[.?!])\s+|\n", question))):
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
    if not re.search(r"\?|\{[ab]\}", sentence):
        return False
    for match in _MORE.finditer(sentence):
        before = (match["before"] or "").strip().lower()
        after = (match["after"] or "").lower()
        if before not in _ADJECTIVE_FOLLOWS or after in ("", "than", "of", *_LARGE_ADJECTIVES):
            return True
    return False
