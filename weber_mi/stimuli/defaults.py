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

# Each is a template, the option that is right if {a} is the larger, and the one if {b} is.
_SENTENCES = {
    "rose_fell": ("The value {word} from {a} to {b}.", "fell", "rose"),
    "increased_decreased": ("The figure {word} from {a} to {b}.", "decreased", "increased"),
    "up_down": ("It went {word} from {a} to {b}.", "down", "up"),
    "so_it_went": ("The value changed from {a} to {b}, so it went", "down", "up"),
    "so_it_has": ("The figure went from {a} to {b}, so it has", "decreased", "increased"),
}
_WORD_SENTENCES = {
    "larger_than": ("Everyone knows that {a} is {word} than {b}.", "larger", "smaller"),
    "more_than": ("On this scale, {a} is {word} than {b}.", "more", "less"),
    "compared_with": ("Compared with {b}, {a} is much", "larger", "smaller"),
    "next_to": ("Next to {b}, {a} counts as", "more", "less"),
}
# More templates of the likelihood task, so that an interval can include their variation.
_MORE_SENTENCES = {
    "climbed_dropped": ("The amount {word} from {a} to {b}.", "dropped", "climbed"),
    "grew_shrank": ("The total {word} from {a} to {b}.", "shrank", "grew"),
    "raised_lowered": ("The limit was {word} from {a} to {b}.", "lowered", "raised"),
}
_MORE_WORD_SENTENCES = {
    "greater_than": ("In general, {a} is {word} than {b}.", "greater", "smaller"),
    "higher_than": ("By this measure, {a} ranks {word} than {b}.", "higher", "lower"),
    "bigger_than": ("Of course {a} is much {word} than {b}.", "bigger", "smaller"),
}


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
    tasks: dict[str, dict[str, Any]] = {"comparison": asked, "smaller": mirror}
    piloted = _WORD_SENTENCES
    more = _MORE_WORD_SENTENCES
    if _are_numerals(texts):
        piloted = _SENTENCES
        more = _MORE_SENTENCES
    for name, (template, a_larger, b_larger) in (piloted | more).items():
        options = {"a_larger": a_larger, "b_larger": b_larger}
        tasks[name] = {"questions": template, "options": options, "optional": True}
        tasks[name]["piloted"] = name in piloted
    return tasks


def _are_numerals(texts: Iterable[str]) -> bool:
    return any(re.search(r"\d", text) for text in texts)
