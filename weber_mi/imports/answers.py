"""The answers in a table of trials: choices, or the log-probabilities of the two options."""

from collections.abc import Mapping

import numpy as np

from weber_mi.core.errors import InputError
from weber_mi.files.columns import Stored, Table
from weber_mi.files.numbers import parse

MISSING = ("", "none", "null", "undefined", "na", "n/a", "nan", "[]")
"""How PsychoPy, jsPsych, R and pandas write that a cell has nothing."""
LOGP = ("logp_a", "logp_b")
_KEYS = dict.fromkeys(("a", "first", "left", "arrowleft"), "A") | dict.fromkeys(
    ("b", "second", "right", "arrowright"), "B"
)
_NEVER = -30.0
"""The log-probability that stands for an option that was not chosen."""
Keys = Mapping[str | int, str | None]
"""What each response means: "A", "B", or nothing if its row is to be left out."""


def lacking(given: Table, *names: str) -> list[bool]:
    """For each row, whether all of those cells are without content."""
    rows = zip(*(given.columns[name] for name in names), strict=True)
    return [all(cell.lower() in MISSING for cell in row) for row in rows]


def has_log_probabilities(given: Table) -> bool:
    """Whether the table has more than choices."""
    return all(name in given for name in LOGP)


def scores(given: Table, keys: Keys | None) -> dict[str, np.ndarray]:
    """`logp_a` and `logp_b` of each answered row. The other rows are left out of `given`."""
    meanings = _meanings(keys)
    if has_log_probabilities(given):
        return _log_probabilities(given, meanings)
    if "choice" not in given:
        raise InputError(
            f"{given.source} has no answers. Add choice, or logp_a and logp_b, or say which column "
            'it is with --column choice=HEADER (in Python, columns={"choice": "HEADER"}).'
        )
    for name in LOGP:
        if name in given:
            given.ignore(name)
    answers = [meanings.get(_key(text)) for text in given.texts("choice")]
    if None in answers:
        index = answers.index(None)
        raise InputError(
            f"{given.place(index)}: {given.columns['choice'][index]!r} is no choice that is known. "
            'Say which key means which answer with --keys f=A,j=B (in Python, keys={"f": "A", '
            '"j": "B"}). A key with no answer, as in space=, leaves its rows out.'
        )
    used = dict(zip(map(_key, given.columns["choice"]), answers, strict=True))
    given.remarks += [
        f"The response {key!r} is {x}." for key, x in used.items() if x and x != key.upper()
    ]
    given.skip((not answer for answer in answers), "with no response")
    first = np.array([answer == "A" for answer in answers if answer])
    return {"logp_a": _NEVER * ~first, "logp_b": _NEVER * first}


def _meanings(keys: Keys | None) -> dict[str, str]:
    """The answer that each response stands for: "A", "B", or "" for none."""
    stated = {_key(str(key)): str(answer or "").upper() for key, answer in (keys or {}).items()}
    if not set(stated.values()) <= {"A", "B", ""}:
        raise InputError(
            'Each key means A or B. Write --keys f=A,j=B, or keys={"f": "A", "j": "B"}.'
        )
    # Once the user has named keys, "a" may be any key on the keyboard.
    usual = {} if any(stated.values()) else _KEYS
    return dict.fromkeys(MISSING, "") | usual | stated


def _key(text: str) -> str:
    """A response in one spelling. PsychoPy may write ['left'], and pandas writes 1 as 1.0."""
    key = text.lower().removeprefix("['").removesuffix("']").strip()
    return key.removesuffix(".0") if parse(key, ".") is not None else key


def _log_probabilities(given: Table, meanings: Mapping[str, str]) -> dict[str, np.ndarray]:
    given.skip(lacking(given, *LOGP), "with no log-probabilities")
    for name in LOGP:
        given.columns[name] = [
            Stored(cell, -1e4) if cell.lower() in ("-inf", "-infinity") else cell
            for cell in given.columns[name]
        ]
    a, b = np.reshape(given.numbers(*LOGP), (2, -1))
    if (positive := np.maximum(a, b) > 1e-6).any():
        raise InputError(
            f"{given.place(int(positive.argmax()))}: log-probabilities are never above zero. Take "
            "the log of probabilities, or the log-softmax of logits."
        )
    if "choice" in given:
        said = np.array([meanings.get(_key(text), "") for text in given.columns["choice"]])
        if (contrary := ((said == "A") & (a < b)) | ((said == "B") & (a > b))).any():
            raise InputError(
                f"{given.place(int(contrary.argmax()))}: the choice is not the likelier option. "
                "Turn one off, with --column choice= or --column logp_a= (in Python, "
                'columns={"choice": ""}).'
            )
        given.ignore("choice")
    return {"logp_a": a, "logp_b": b}
