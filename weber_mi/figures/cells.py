"""Values as a reader wants them in a table, in the report and in the terminal alike."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import pandas as pd

from weber_mi.core.estimate import Estimate
from weber_mi.core.questions import answered
from weber_mi.core.tables import Tables, task_name

MOST_NAMED = 4
_NOUNS = {
    "numerical": "numbers",
    "temporal": "durations",
    "spatial": "distances",
    "imported": "the imported values",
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
    return table.assign(task=list(map(task_name, table["domain"], table["task"])))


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


def joined_headlines(headlines: Iterable[object]) -> Iterator[str]:
    """Join the headlines "For X (its range), a claim." that make one claim. Others stay apart."""
    subjects_by_claim: dict[str, list[str]] = {}
    for headline in headlines:
        if not isinstance(headline, str) or not headline:
            continue
        if parts := re.fullmatch(r"For (.+?\)), (.+)", headline):
            subjects_by_claim.setdefault(parts[2], []).append(parts[1])
        else:
            subjects_by_claim.setdefault(headline, [])
    for claim, subjects in subjects_by_claim.items():
        if len(subjects) > MOST_NAMED:
            yield f"For {len(subjects)} of those tested, {claim}"
        else:
            yield f"For {listed(subjects)}, {claim}" if subjects else claim


def sentences(tables: Tables, question: str, **templates: str) -> Iterator[str]:
    """For each answer that a question got, its template with those domains in place of the {}."""
    for answer, template in templates.items():
        if len(verdicts := answered(tables, question, answer)):
            yield template.format(domains_in_words(verdicts["domain"]))
