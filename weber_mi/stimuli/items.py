"""A domain's magnitudes: read from a spreadsheet, or given in Python, and checked as a set."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from pathlib import Path
from typing import Any

from weber_mi.core.errors import InputError
from weber_mi.files.numbers import readings
from weber_mi.files.specs import explained
from weber_mi.files.tables import read_table
from weber_mi.files.text import MIB
from weber_mi.stimuli.designs import FEWEST_ITEMS, MOST_ITEMS, Item

NUMERAL = r"\d+(?:[.,]\d+|[ '\xa0\u202f]\d{3}(?!\d))*"
_SUMMARIES = ("total", "totals", "grand total", "subtotal", "sum", "mean", "average")


def read_items(path: Path) -> list[Item]:
    """From the columns text and value, and unit if there is one."""
    table = read_table(path, {"text": (), "value": ()}, {"unit": ("units",)}, 4 * MIB)
    texts = table.texts("text")
    units = table.texts("unit") if "unit" in table else [""] * len(texts)
    _require_count(len(texts), f"{path} has")
    items = []
    for text, value, unit, place in zip(
        texts, table.numbers("value"), units, table.places, strict=True
    ):
        if text.lower().rstrip(":") in _SUMMARIES:
            raise InputError(f"{place}: {text!r} looks like a summary of the table. Remove it.")
        if unit.isdigit():
            raise InputError(f"{place}: a comma split a number, leaving {unit!r} as its unit.")
        with explained(place):
            items.append(Item(text=text, value=value, unit=unit))
    check_items(items, table.places)
    return items


def as_items(given: Any) -> Any:
    """From a DataFrame, a mapping of texts to values, or a list of pairs or of bare numbers."""
    if hasattr(given, "columns"):
        known = given.rename(columns=lambda name: str(name).strip().lower())
        known = known.filter(Item.model_fields).fillna({"unit": ""})
        return known.to_dict("records")
    if isinstance(given, str) or not isinstance(given, Iterable):
        return given
    listed = given.items() if isinstance(given, Mapping) else given
    return [_as_item(each) for each in listed]


def _as_item(given: Any) -> Any:
    if isinstance(given, Real):
        return {"text": f"{given:.15g}", "value": given}
    short = isinstance(given, tuple | list) and len(given) <= len(Item.model_fields)
    return dict(zip(Item.model_fields, given, strict=False)) if short else given


def check_items(items: Sequence[Item], places: Sequence[str]) -> None:
    _require_count(len(items), "There are")
    for field in ("text", "value"):
        first: dict[Any, Item] = {}
        for item, place in zip(items, places, strict=True):
            if (other := first.setdefault(getattr(item, field), item)) is not item:
                raise InputError(
                    f"{place}: {item.text!r} = {item.value:g} has the same {field} as "
                    f"{other.text!r} = {other.value:g}, a duplicate. Keep one of the two, or "
                    "convert every value to one base unit."
                )
    # "5 g" and "7 kg" with the values 5 and 7 would be analysed as if they were close.
    units = {(item.unit or unit_of(item.text)).lower().removesuffix("s") for item in items} - {""}
    if len(units) > 1 and all(_same(item, 1) for item in items) and any(i.unit for i in items):
        raise InputError(
            f"{places[0]} and on: each value is just its text's numeral, though the units differ "
            f"({', '.join(sorted(units)[:5])}). Convert the values to one base unit or, if they "
            "are in one already, drop the units."
        )


def unit_of(text: str) -> str:
    """What stands beside the numeral: "$" in "$5", and "kg" in "-2.5 kg"."""
    rest, found = re.subn(rf"[-+\u2212]|{NUMERAL}", "", text)
    return rest.strip() if found and re.search(r"\d", text) else ""


def bare(items: Sequence[Item]) -> bool:
    """Whether every text is just its value."""
    return all(_same(item, 1) and not unit_of(item.text) for item in items)


def evident_bounds(items: Sequence[Item]) -> tuple[float, float] | None:
    """Percentages, and bare decimals below one, lie between two ends."""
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
