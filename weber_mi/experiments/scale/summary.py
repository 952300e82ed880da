"""The questions about the code, and what the first screen says of their answers."""

from collections.abc import Iterator

import pandas as pd

from weber_mi.core.questions import Question, answered, grid_only
from weber_mi.core.tables import Tables, rows
from weber_mi.experiments.scale.fits import TOLERANCE
from weber_mi.figures.cells import MOST_NAMED, domains_in_words, listed

_LEARNED = {
    "yes": "The model has learned an ordered code for {}: values that differ more lie further "
    "apart inside it.",
    "no": "It has learned no ordered code for {}.",
    "cannot_tell": "For {}, a learned code is neither shown nor ruled out.",
}
_SQUEEZES = {
    "yes": "It squeezes large values together on a log scale for {}.",
    "no": "It squeezes large values together, but not on a log scale, for {}.",
    "cannot_tell": "It squeezes large values together for {}, on a scale that may be the log.",
}
_ELSEWHERE = {"yes": "also holds on", "no": "fails on", "cannot_tell": "is not shown on"}


def _scoped(tables: Tables, verdicts: pd.DataFrame) -> str:
    """Some verdicts' domains, with their ranges and layers: "numbers (1-999) in layers 6-11"."""
    if len(verdicts) > MOST_NAMED:
        return f"{domains_in_words(verdicts['domain'])} (each one's evidence has its range)"
    ranges = rows(tables, "scale_ranges", part="judged").set_index("domain")["range"]
    return "; ".join(
        listed(f"{domains_in_words([name])} ({ranges[name]})" for name in part["domain"])
        + f" in layer{'s' * (not str(layers).isdigit())} {layers}"
        for layers, part in verdicts.groupby("layers", sort=False)
    )


def _learned(tables: Tables) -> Iterator[str]:
    for answer, template in _LEARNED.items():
        if len(verdicts := answered(tables, "learned", answer)):
            yield template.format(_scoped(tables, verdicts))


def _scale(tables: Tables) -> Iterator[str]:
    if len(straight := answered(tables, "compressive", "no")):
        yield f"It doesn't squeeze large values together for {_scoped(tables, straight)}."
    squeezed = answered(tables, "compressive", "yes")["domain"]
    for answer, template in _SQUEEZES.items():
        verdicts = answered(tables, "logarithmic", answer)
        if len(verdicts := verdicts[verdicts["domain"].isin(squeezed)]):
            yield template.format(_scoped(tables, verdicts))
    for domain in squeezed:
        others = rows(tables, "scale_ranges", domain=domain).query("part != 'judged'")
        clauses = [
            f"{_ELSEWHERE[str(answer)]} {listed(part['range'])}"
            for answer, part in others.groupby("logarithmic", sort=False)
        ]
        if clauses:
            yield (
                f"In those layers, the log of {domains_in_words([domain])} {'; it '.join(clauses)}."
            )


def _units(tables: Tables) -> Iterator[str]:
    if len(converting := answered(tables, "crosses_units", "yes")):
        yield f"It converts between units for {_scoped(tables, converting)}."
    judged = rows(tables, "verdicts", question="crosses_units").dropna(subset="effect")
    if len(rest := judged[judged["answer"] != "yes"]):
        yield (
            f"For {domains_in_words(rest['domain'])}, this is shown of the numeral alone, within "
            "one unit."
        )


QUESTIONS = (
    Question(
        "learned",
        "Has it learned an ordered code for magnitude?",
        "partial correlation",
        summary=_learned,
        topic="code",
    ),
    Question(
        "compressive",
        "Does the code squeeze large magnitudes together?",
        "Box-Cox exponent",
        summary=_scale,
        topic="code",
    ),
    Question(
        "logarithmic",
        "Is its scale the logarithm?",
        "Box-Cox exponent",
        (-TOLERANCE, TOLERANCE),
        summary=grid_only,
        topic="code",
    ),
    Question(
        "crosses_units",
        "Does the code carry across units?",
        "weight of the unit's size",
        summary=_units,
        topic="code",
    ),
    Question(
        "crosses_formats",
        "Do digits and number words share a code?",
        "share of the code that crosses",
        summary=grid_only,
        topic="code",
    ),
)
