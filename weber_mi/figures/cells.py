"""Values as a reader wants them in a table, in the report and in the terminal alike."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from weber_mi.core.estimate import Estimate

MOST_NAMED = 4
_NOUNS = {
    "numerical": "numbers",
    "temporal": "durations",
    "spatial": "spatial distances",
    "imported": "the imported values",
}
_COMPARISONS = {
    "cross_format": "cross-format comparison",
    "cross_unit": "cross-unit comparison",
    "arithmetic": "approximate arithmetic",
    "contextual": "comparison in context",
    "symbolic": "symbolic comparison",
    "smaller": "choosing the smaller",
    "years": "the greater-than task",
    "rose_fell": "“rose/fell” sentences",
    "increased_decreased": "“increased/decreased” sentences",
    "up_down": "“went up/down” sentences",
}


def cell(value: Any) -> str:
    """A value as a reader wants it: few digits, and a dash where there is none."""
    if pd.isna(value):
        return "\N{EN DASH}"
    if pd.api.types.is_bool(value):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:z.3g}" if abs(value) < 1000 else f"{value:,.0f}"
    return str(value)


def amount(value: float) -> str:
    """Write a magnitude with three significant digits, or as a whole number from 100 up."""
    if not 100 <= abs(value) < 1e9:
        return f"{value:z.3g}"
    return f"{value:,.0f}" if abs(value) >= 10_000 else f"{value:.0f}"


def short_name(model: str) -> str:
    """Name a model in a title: without its revision, or the device that drew its weights."""
    return re.sub(r"@\w+|(?<=\d) on \S+ in \w+$", "", model)


def visible(token: str) -> str:
    """Show a token's spaces and control characters."""
    shown = (letter if letter.isprintable() else ascii(letter)[1:-1] for letter in token)
    return "".join(shown).replace(" ", "\N{OPEN BOX}")


def compact(token: str) -> str:
    """Show a token as `visible` does, but without the space that begins a word."""
    return visible(token.removeprefix(" ") or token)


def spoken(table: pd.DataFrame) -> pd.DataFrame:
    """With spaces for the underscores in our own codes. Names stay as they are."""
    coded = table.columns.intersection(["status", "verdict", "control", "answer", "question"])
    return table.assign(**{name: table[name].str.replace("_", " ") for name in coded})


def with_interval(table: pd.DataFrame, column: str) -> list[str]:
    numbers = table[[column, f"{column}_low", f"{column}_high"]].to_numpy(float)
    return [Estimate(*row).text(cell) for row in numbers]


def merge_intervals(table: pd.DataFrame) -> pd.DataFrame:
    """A table to print: `x`, `x_low` and `x_high` become one column, and headings are words."""
    merged = [name for name in table if f"{name}_low" in table and f"{name}_high" in table]
    ends = [f"{name}_{end}" for name in merged for end in ("low", "high")]
    table = table.assign(**{name: with_interval(table, name) for name in merged})
    return spoken(table.drop(columns=ends)).rename(columns=lambda c: str(c).replace("_", " "))


def picked(table: pd.DataFrame, headings: Mapping[str, str]) -> pd.DataFrame:
    """Some columns under new headings, each with the ends of its interval if it has any."""
    names = {
        f"{name}{end}": f"{heading}{end}"
        for name, heading in headings.items()
        for end in ("", "_low", "_high")
        if f"{name}{end}" in table
    }
    return table[list(names)].rename(columns=names)


def with_task_names(table: pd.DataFrame) -> pd.DataFrame:
    """The table with each task named after its domain too."""
    return table.assign(task=list(map(task_title, table["domain"], table["task"])))


def out_of(counts: pd.DataFrame, part: str = "passing", whole: str = "layers") -> pd.Series:
    return counts[part].astype(str) + "/" + counts[whole].astype(str)


def listed(names: Iterable[str]) -> str:
    """Names as a sentence lists them: "a, b and c"."""
    *others, last = names
    return f"{', '.join(others)} and {last}" if others else last


def domains_in_words(domains: Iterable[str]) -> str:
    """What some domains measure, such as "numbers and durations", or how many they are."""
    names = [_NOUNS.get(name, name) for name in domains]
    return f"{len(names)} of those tested" if len(names) > MOST_NAMED else listed(names)


def domain_names(domains: Iterable[str]) -> dict[str, str]:
    """Name each domain in words, but by its own name where two would be alike."""
    nouns = {domain: domains_in_words([domain]) for domain in domains}
    counts = Counter(nouns.values())
    return {domain: noun if counts[noun] == 1 else domain for domain, noun in nouns.items()}


def comparison_in_words(task: str) -> str:
    """Say what a built-in comparison task is, and quote the name of any other."""
    return _COMPARISONS.get(task, f"the task “{task.replace('_', ' ')}”")


def task_title(domain: str, task: str) -> str:
    """Name a comparison task and its domain, as "cross-format comparison (numbers)"."""
    noun = domains_in_words([domain])
    if domain == task and task not in _COMPARISONS:
        return noun
    return f"{comparison_in_words(task)} ({noun})"
