"""The questions about the code, and what the first screen says of their answers."""

from collections.abc import Iterator

from weber_mi.core.questions import Question, answered, grid_only
from weber_mi.core.tables import Tables, rows
from weber_mi.experiments.scale.fits import TOLERANCE
from weber_mi.figures.cells import domains_in_words, sentences


def _learned(tables: Tables) -> Iterator[str]:
    return sentences(
        tables,
        "learned",
        yes="The model has learned an ordered code for {}: values that differ more lie further "
        "apart inside it.",
        no="It has learned no ordered code for {}.",
        cannot_tell="For {}, a learned code is neither shown nor ruled out.",
    )


def _scale(tables: Tables) -> Iterator[str]:
    no = "The code for {} doesn't squeeze large values together."
    yield from sentences(tables, "compressive", no=no)
    if len(yes := answered(tables, "compressive", "yes")):
        yield f"For {domains_in_words(yes['domain'])} it squeezes large values together."
        words = {"yes": "is", "no": "is not", "cannot_tell": "may or may not be"}
        for answer, verb in words.items():
            found = answered(tables, "logarithmic", answer)
            if len(found := found[found["domain"].isin(yes["domain"])]):
                which = (
                    "That"
                    if len(found) == len(yes)
                    else f"For {domains_in_words(found['domain'])} the"
                )
                yield f"{which} scale {verb} the logarithm."


def _units(tables: Tables) -> Iterator[str]:
    yield from sentences(tables, "crosses_units", yes="The code for {} converts between units.")
    judged = rows(tables, "verdicts", question="crosses_units").dropna(subset="effect")
    if len(rest := judged[judged["answer"] != "yes"]):
        yield f"For {domains_in_words(rest['domain'])}, all this is shown only within a unit."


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
