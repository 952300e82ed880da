"""The answers in a table of trials: choices, right and wrong, or the options' log-probabilities."""

import re
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from weber_mi.core.errors import InputError
from weber_mi.experiments.shared.trials import NEVER
from weber_mi.files.columns import MISSING, Stored, Table, column_option
from weber_mi.files.numbers import parse, readings

LOGP = ("logp_a", "logp_b")
Keys = Mapping[str | int, str | None]
"""What each response means: "A", "B", or nothing if its row is to be left out."""
_LETTERS = {"a": "A", "b": "B"}
_SIDES = dict.fromkeys(("first", "left", "arrowleft"), "A") | dict.fromkeys(
    ("second", "right", "arrowright"), "B"
)
_ROLES = {"standard": "A", "reference": "A", "comparison": "B", "test": "B"}
_MORE = ("larger", "bigger", "greater", "more", "longer", "higher", "heavier")
_LESS = ("smaller", "less", "fewer", "shorter", "lower", "lighter")
_RIGHT = dict.fromkeys(("1", "true", "yes", "correct", "right"), True) | dict.fromkeys(
    ("0", "false", "no", "incorrect", "wrong"), False
)
_AROUND = " \t\n.,:;!*_`\"'()[]\N{IDEOGRAPHIC FULL STOP}"
"""What a model writes around its answer."""
_STAND_IN = -9999
"""What an API gives as the log-probability of a token that is not among its top ones."""


def unanswered(given: Table, keys: Keys | None) -> list[bool]:
    """For each row, whether it has no answer of any kind, whatever else it has or lacks."""
    lacks = []
    if all(name in given for name in LOGP):
        lacks.append(given.lacking(*LOGP))
    if "choice" in given:
        meanings = dict.fromkeys(MISSING, "") | _stated(keys)
        lacks.append([meanings.get(_key(cell)) == "" for cell in given.cells("choice")])
    if "correct" in given and not lacks:
        lacks.append(given.lacking("correct"))
    if not lacks:
        raise InputError(
            f"{given.source} has no answers. Add choice, or correct, or logp_a and logp_b, or "
            f"{column_option('choice')}."
        )
    return list(map(all, zip(*lacks, strict=True)))


def scores(
    given: Table,
    trials: Mapping[str, np.ndarray],
    keys: Keys | None,
    standard: bool,
    named: Collection[str] = (),
) -> dict[str, np.ndarray]:
    """`logp_a`, `logp_b` and `choices_only` of each row. Both are NaN where it has no answer.

    `trials` has the values, their texts and `favours`. With a `standard`, that is operand A.
    `named` are the columns whose headers the user gave.
    """
    scored = all(name in given for name in LOGP)
    a = b = np.full(len(given.rows), np.nan)
    if scored:
        a, b = _log_probabilities(given)
    if "choice" in given:
        said = _choices(given, trials, keys, standard)
    elif scored:
        said = np.full(len(a), "")
    else:
        said = _from_accuracy(given, trials, is_score="correct" in named)
    used = {"choice", *LOGP} if scored else {"choice" if "choice" in given else "correct"}
    for name in ("correct", *LOGP):
        if name in given and name not in used:
            given.ignore(name)
    # An option that is missing from the top log-probabilities is less likely than one in them.
    lead = np.nan_to_num(a, nan=_STAND_IN) - np.nan_to_num(b, nan=_STAND_IN)
    if np.isnan([a, b]).all() and "?" in said:
        index = list(said).index("?")
        raise InputError(
            f"{given.place(index)}: {given.columns['choice'][index]!r} is no choice that is known. "
            'Say which key means which answer with --keys f=A,j=B (in Python, keys={"f": "A", '
            '"j": "B"}). A key with no answer, as in space=, leaves its rows out.'
        )
    if (contrary := ((said == "A") & (lead < 0)) | ((said == "B") & (lead > 0))).any():
        raise InputError(
            f"{given.place(int(contrary.argmax()))}: the choice is not the likelier option. "
            "Turn one off, with --column choice= or --column logp_a= (in Python, "
            'columns={"choice": ""}).'
        )
    first = (said == "A") | (lead > 0)
    second = (said == "B") | (lead < 0)
    choices_only = np.isnan(a + b)
    if scored and (count := (choices_only & (first | second)).sum()):
        given.doubts.append(
            f"Kept {count:,} of the trials as choices, since they lack an option's "
            "log-probability. They count for accuracy, and not for confidence."
        )
    return {
        "logp_a": np.select([~choices_only, first, second], [a, 0, NEVER], np.nan),
        "logp_b": np.select([~choices_only, first, second], [b, NEVER, 0], np.nan),
        "choices_only": choices_only,
    }


def _log_probabilities(given: Table) -> np.ndarray:
    """Both options' log-probabilities, with NaN for one that is missing or a mere stand-in."""
    for name in LOGP:
        given.columns[name] = [
            Stored(cell, _STAND_IN) if cell.lower() in (*MISSING, "-inf", "-infinity") else cell
            for cell in given.columns[name]
        ]
    logp = np.reshape(given.numbers(*LOGP), (2, -1))
    if (positive := logp.max(axis=0) > 1e-6).any():
        raise InputError(
            f"{given.place(int(positive.argmax()))}: log-probabilities are never above zero. Take "
            "the log of probabilities, or the log-softmax of logits."
        )
    return np.where(logp > _STAND_IN, logp, np.nan)


def _choices(
    given: Table, trials: Mapping[str, np.ndarray], keys: Keys | None, standard: bool
) -> np.ndarray:
    """Give each response as "A" or "B", as "" if there is none, or as "?" if it is not known."""
    stated = _stated(keys)
    has_named_keys = any(stated.values())
    meanings = dict.fromkeys(MISSING, "")
    # Once the user has named keys, "a" may be any key on the keyboard.
    if not has_named_keys:
        # A standard may have been shown on either side.
        meanings |= _LETTERS | (_ROLES if standard else _SIDES)
    meanings |= stated

    responses = list(map(_key, given.texts("choice")))
    answers = {}
    for response in dict.fromkeys(responses):
        bare = response.strip(_AROUND) or response
        answers[response] = meanings.get(response, meanings.get(bare, "?"))
        if answers[response] in ("A", "B") and answers[response] != bare.upper():
            given.remarks.append(f"The response {bare!r} is {answers[response]}.")
    said = np.array([answers[response] for response in responses], "U1")

    unknown = {response for response, answer in answers.items() if answer == "?"}
    # Those could be the options' numbers as well as their values.
    if has_named_keys or unknown <= {"0", "1"} or unknown <= {"1", "2"}:
        return said
    for row in np.flatnonzero(said == "?"):
        trial = {name: column[row] for name, column in trials.items()}
        said[row], remark = _by_meaning(responses[row], trial, standard)
        if said[row] != "?" and remark not in given.remarks:
            given.remarks.append(remark)
    return said


def _by_meaning(reply: str, trial: Mapping[str, Any], standard: bool) -> tuple[str, str]:
    """Read a reply such as "longer" or "12 g" as a choice, and say by which rule."""
    word = reply.strip(_AROUND)
    if standard and word in _MORE + _LESS:
        chooses_comparison = (word in _MORE) == (trial["favours"] > 0)
        rule = "A response such as 'larger' is about the comparison, and not the standard."
        return "B" if chooses_comparison else "A", rule
    rule = "A response that is one of the two magnitudes chooses it."
    named = [side for side in "ab" if _names(reply, side, trial)]
    # Equal values are both named, and neither is the right answer.
    if len(named) == 1 or (named and trial["value_a"] == trial["value_b"]):
        return named[0].upper(), rule
    return "?", rule


def _names(reply: str, side: str, trial: Mapping[str, object]) -> bool:
    """Whether a reply is one operand's text or value, perhaps after its letter: "B) 12"."""
    bare = re.sub(rf"^\W*{side}[).:]\W*?\s+", "", reply).lstrip("*`\"'").rstrip(_AROUND)
    text = str(trial[f"text_{side}"]).lower().rstrip(_AROUND)
    return bare == text or trial[f"value_{side}"] in readings(bare).values()


def _from_accuracy(given: Table, trials: Mapping[str, np.ndarray], is_score: bool) -> np.ndarray:
    """The choices that follow from whether each answer was right."""
    marks = list(map(_key, given.texts("correct")))
    for index, mark in enumerate(marks):
        if mark not in _RIGHT:
            raise InputError(
                f"{given.place(index)}: {mark!r} doesn't say whether the answer was right. Write 1 "
                f"or 0 or, if the table has the responses, {column_option('choice')}."
            )
    a_is_right = trials["favours"] * (trials["value_a"] - trials["value_b"]) > 0
    said = np.where(a_is_right == [_RIGHT[mark] for mark in marks], "A", "B")
    unequal = trials["value_a"] != trials["value_b"]
    if not is_score and len(set(said[unequal])) == 1 < len(set(a_is_right[unequal])):
        header = given.headers["correct"]
        raise InputError(
            f"{given.source}: by {header!r}, every choice would be {said[unequal][0]}, so that "
            f"column seems to hold the answer key. Find the responses and {column_option('choice')}"
            f". If it does say whether each answer was right, confirm that with --column "
            f"correct={header}."
        )
    return said


def _stated(keys: Keys | None) -> dict[str, str]:
    """The answer that the user gave each response: "A", "B", or "" for none."""
    stated = {_key(str(key)): str(answer or "").upper() for key, answer in (keys or {}).items()}
    if not set(stated.values()) <= {"A", "B", ""}:
        raise InputError(
            'Each key means A or B. Write --keys f=A,j=B, or keys={"f": "A", "j": "B"}.'
        )
    return stated


def _key(text: str) -> str:
    """A response in one spelling. PsychoPy may write ['left'], and pandas writes 1 as 1.0."""
    key = text.lower().removeprefix("['").removesuffix("']").strip()
    return key.removesuffix(".0") if parse(key, ".") is not None else key
