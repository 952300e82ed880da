"""A domain's magnitudes: read from a spreadsheet, or given in Python, and checked as a set."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from weber_mi.core.errors import InputError
from weber_mi.files.numbers import NUMERAL, as_text, readings
from weber_mi.files.options import UNSTATED, TableOptions
from weber_mi.files.specs import explained
from weber_mi.files.tables import SPREADSHEET_ERROR, read_table
from weber_mi.files.text import MIB
from weber_mi.stimuli.designs import FEWEST_ITEMS, MOST_ITEMS, Item

_FIELDS = ("text", "value", "unit")
_SUMMARY = r"(?i)((grand |sub)?totals?|sum|mean|average|median)"
_UNSEEN = r"[\xa0\xad\u2000-\u200b\u202f\u2060\ufeff]"
"""Characters that look like a space or like nothing, but that a tokenizer tells apart."""
_ORDINAL = ("st", "nd", "rd", "th")


def item_columns(covariates: Sequence[str] = ()) -> tuple[str, ...]:
    """The columns that a table of items may have."""
    return (*_FIELDS, *covariates)


def read_items(
    path: Path, covariates: Sequence[str] = (), options: TableOptions = UNSTATED
) -> list[Item]:
    """Read a table of items: the columns text and value, the `covariates`, and any unit."""
    needed = dict.fromkeys(("text", "value", *covariates), ())
    table = read_table(path, needed, {"unit": ("units",)}, options, limit=4 * MIB)
    errors = [bool(re.fullmatch(SPREADSHEET_ERROR, text)) for text in table.texts("text")]
    table.skip(errors, "whose text is a spreadsheet's error")
    _require_count(len(table.rows), f"{path} has")
    others: dict[str, Sequence[float | str]] = {}
    for name in covariates:
        is_numeric = any(map(readings, table.texts(name)))
        others[name] = table.numbers(name) if is_numeric else table.texts(name)
    texts = table.texts("text")
    values = table.numbers("value", support=partial(agreement, texts))
    units = table.texts("unit") if "unit" in table else [""] * len(texts)
    places = list(map(table.place, range(len(texts))))
    items = list[Item]()
    for index, (text, value, unit) in enumerate(zip(texts, values, units, strict=True)):
        if _is_summary(index, texts, values):
            raise InputError(
                f"{places[index]}: {text!r} looks like a summary of the table. Remove it."
            )
        if unit.isdigit():
            raise InputError(
                f"{places[index]}: a comma split a number, leaving {unit!r} as its unit."
            )
        with explained(places[index]):
            own = {name: column[index] for name, column in others.items()}
            item = {"text": text, "value": value, "unit": unit, "covariates": own}
            items.append(Item.model_validate(item))
    check_items(items, places)
    if unseen := [index for index, text in enumerate(texts) if re.search(_UNSEEN, text)]:
        table.doubts.append(
            f"Row {table.rows[unseen[0]]} has a no-break space or an invisible character, "
            f"{texts[unseen[0]]!r}, which the model is shown as it is. Retype it if need be."
        )
    table.tell()
    return items


def _is_summary(index: int, texts: Sequence[str], values: Sequence[float]) -> bool:
    """Whether a row sums up the table: by its name or, in any language, as a final sum."""
    text = texts[index]
    last = index == len(texts) - 1
    if re.fullmatch(rf"{_SUMMARY}\W*(\(.*\))?:?", text):
        return last or bool(unit_of(texts[0]))
    named = re.match(rf"{_SUMMARY}\b", text)
    if not (named or (last and math.isclose(values[-1], sum(values[:-1])))):
        return False
    return [i for i, each in enumerate(texts) if not re.search(r"\d", each)] == [index]


def as_items(given: Any, covariates: Sequence[str] = (), options: TableOptions = UNSTATED) -> Any:
    """A list of items from a file, a DataFrame, a mapping, or a list of pairs or of numbers."""
    if not isinstance(covariates, list | tuple) or not all(isinstance(c, str) for c in covariates):
        raise InputError('`covariates` are the names of columns. Give a list, such as ["legs"].')
    if hasattr(given, "columns"):
        given = given.rename(columns={own: name for name, own in options.columns.items()})
        known = given.rename(columns=lambda c: c if c in covariates else str(c).strip().lower())
        if known.filter(["text"]).isna().any(axis=None):
            raise InputError("A text is missing. Fill it in, or drop its row.")
        known = known.filter([*_FIELDS, *covariates]).fillna({"unit": ""})
        given = known.to_dict("records")
    if isinstance(given, str | Path):
        return read_items(Path(given), covariates, options)
    if not isinstance(given, Iterable):
        return given
    labelled = hasattr(given, "iloc") and all(isinstance(x, str) for x in dict(given))
    listed = dict(given).items() if labelled or isinstance(given, Mapping) else given
    return [_as_item(each, covariates) for each in listed]


def item_texts(items: Any) -> list[str]:
    """The texts of what `as_items` gave, which has not been checked yet."""
    listed = items if isinstance(items, list) else []
    fields = (dict(each) for each in listed if isinstance(each, dict | Item))
    return [str(each.get("text", "")) for each in fields]


def _as_item(given: Any, covariates: Sequence[str]) -> Any:
    if isinstance(given, dict):
        own = {name: given[name] for name in covariates if name in given}
        return {"covariates": own} | {key: given[key] for key in given if key not in own}
    if isinstance(given, int | float | np.integer | np.floating):
        text = as_text(given)
        return {"text": text, "value": float(text)}
    if isinstance(given, str):
        raise InputError(f"The item {given!r} has no value. Give each text with its value.")
    short = isinstance(given, tuple | list) and len(given) <= len(_FIELDS)
    return dict(zip(_FIELDS, given, strict=False)) if short else given


def check_items(items: Sequence[Item], places: Sequence[str]) -> None:
    """Refuse too few or too many items, a repeated text, and values that ignore their units."""
    _require_count(len(items), "There are")
    first: dict[str, Item] = {}
    for item, place in zip(items, places, strict=True):
        if (other := first.setdefault(item.text, item)) is not item:
            raise InputError(
                f"{place}: {item.text!r} = {item.value:g} has the same text as {other.text!r} = "
                f"{other.value:g}, a duplicate. Keep one of the two."
            )
    if (different := len({item.value for item in items})) < FEWEST_ITEMS:
        raise InputError(
            f"{places[0]} and on: the items have only {different} different values. Give at "
            f"least {FEWEST_ITEMS}."
        )
    # "5 g" and "7 kg" with the values 5 and 7 would be analysed as if they were close.
    counted = [item for item in items if re.search(r"\d", item.text)]
    units = _differing(item.unit or unit_of(item.text) for item in counted if item.value != 1)
    if units and all(_same(item, 1) for item in counted):
        raise InputError(
            f"{places[0]} and on: each value is just its text's numeral, though the units differ "
            f"({', '.join(units[:5])}). Convert the values to one base unit or, if they are in one "
            "already, give every item the same `unit`."
        )


def _differing(units: Iterable[str]) -> list[str]:
    """The units, if there are several. Endings, as in "metre" and "metres", don't count."""
    distinct = sorted({unit.lower() for unit in units} - {"", *_ORDINAL})
    stem = max([3, *(len(unit) - 2 for unit in distinct)])
    return distinct if len({unit[:stem] for unit in distinct}) > 1 else []


def agreement(texts: Sequence[str], values: Sequence[float]) -> int:
    """How well values follow their texts' numerals, which can tell 1.500 from 1500.

    It is 2 if they equal them, 1 if each unit has one factor, and 0 if they contradict them.
    """
    factors: dict[str, set[str]] = {}
    for text, value in set(zip(texts, values, strict=True)):
        numeral = re.search(NUMERAL, text)
        sizes = set(readings(numeral[0]).values()) if numeral else set()
        if len(sizes) == 1 and 0 not in sizes:
            factors.setdefault(unit_of(text), set()).add(f"{abs(value) / sizes.pop():.9g}")
    if any(len(of_unit) > 1 for of_unit in factors.values()):
        return 0
    if all(of_unit == {"1"} for of_unit in factors.values()):
        return 0 if _differing(factors) else 2
    return 1


def unit_of(text: str) -> str:
    """What stands beside the numeral: "$" in "$5", and "kg" in "-2.5 kg"."""
    rest, found = re.subn(rf"[-+\u2212]|{NUMERAL}", "", text)
    return rest.strip() if found and re.search(r"\d", text) else ""


def bare(items: Sequence[Item]) -> bool:
    """Whether every text is just its value."""
    return all(_same(item, 1) and not unit_of(item.text) for item in items)


def evident_bounds(items: Sequence[Item]) -> tuple[float, float] | None:
    """The two ends of percentages, or of bare decimals below one. Other items have none."""
    percent = all(unit_of(item.text) in ("%", "percent", "per cent") for item in items)
    if percent and all(_same(item, 1) for item in items):
        top = 100.0
    elif bare(items) or (percent and all(_same(item, 0.01) for item in items)):
        top = 1.0
    else:
        return None
    return (0.0, top) if all(0 < item.value < top for item in items) else None


def _same(item: Item, factor: float) -> bool:
    """Whether the value is the text's numeral times the factor, signs aside."""
    found = re.search(NUMERAL, item.text)
    options = readings(found[0]).values() if found else ()
    return any(math.isclose(factor * each, abs(item.value)) for each in options)


def _require_count(count: int, subject: str) -> None:
    if not FEWEST_ITEMS <= count <= MOST_ITEMS:
        fault = "too few" if count < FEWEST_ITEMS else "too many"
        raise InputError(
            f"{subject} {count:,} magnitudes, which is {fault}. Give {FEWEST_ITEMS} to "
            f"{MOST_ITEMS:,}; the verdicts need 10, and do best with 40 or more."
        )
