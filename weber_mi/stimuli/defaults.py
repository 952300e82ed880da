"""The carrier sentences and tasks of a variable that brings none of its own."""

import re
from collections.abc import Iterable
from typing import Any

# A space follows each magnitude, since a tokenizer may join a full stop to some numbers only.
CARRIERS = (
    "The value is {x} in this case.",
    "It came to {x} in the end.",
    "The report gives {x} as the figure.",
    "They recorded {x} that day.",
    "The answer was {x} after all.",
)
# These mention the item rather than use it, so they read properly with any kind of word.
_WORD_CARRIERS = (
    "She wrote the word {x} on the card.",
    "The label said {x} in plain letters.",
    "The next entry was {x} on that list.",
    "They looked up {x} in the dictionary.",
    "The answer was {x} after all.",
)
_QUESTION = "Which is {}: A) {{a}} or B) {{b}}? Answer with only A or B."


def default_carriers(texts: Iterable[str]) -> tuple[str, ...]:
    return CARRIERS if _are_numerals(texts) else _WORD_CARRIERS


def default_tasks(texts: Iterable[str], questions: Any, asks: str | None) -> dict[str, Any]:
    """One task that asks the user's `questions` or, without those, several in English."""
    asked = {"questions": questions or _QUESTION.format("larger"), "steering": {"by_layer": True}}
    if asks:
        asked["asks"] = asks
    if questions:
        return {"comparison": asked}
    mirror = {"questions": _QUESTION.format("smaller"), "asks": "smaller"}
    return {"comparison": asked, "smaller": mirror}


def _are_numerals(texts: Iterable[str]) -> bool:
    return any(re.search(r"\d", text) for text in texts)
