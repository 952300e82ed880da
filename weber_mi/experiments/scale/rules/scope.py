"""What every verdict on a representation says of its range, its layers and its limits."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from weber_mi.core.estimate import Estimate
from weber_mi.core.questions import (
    Answer,
    Rule,
    first_that_holds,
)
from weber_mi.experiments.scale.fits import (
    Representation,
)
from weber_mi.experiments.shared.wording import named_layers, named_range
from weber_mi.figures.cells import domains_in_words
from weber_mi.stimuli.openings import has_frequencies

MORE = "more magnitudes"


class Limit(NamedTuple):
    """How far a verdict reaches in a domain with units, for the grid, finding and evidence."""

    in_a_cell: str
    subject: str
    sentence: str


NO_LIMIT = Limit("", "the representation", "")
NUMERAL_ONLY = Limit(
    ", ignoring units",
    "ignoring units, the representation of the written number",
    "This result is about the numeral as written, and not the value after converting its unit.",
)
WITHIN_A_UNIT = Limit(
    ", within a unit",
    "the representation within one unit",
    "This result is about magnitudes that share a unit.",
)


def decide(
    fitted: Representation,
    rules: Iterable[Rule],
    measured: str,
    effect: Estimate,
    control_effect: float = np.nan,
    compared_with: str = "",
    *,
    limit: Limit = NO_LIMIT,
) -> Answer:
    """Give the first rule that holds, with its range, layers and control for frequency.

    A rule's `headline` is a clause here, which gets the domain, range and layers before it.
    """
    caveat = ""
    if not has_frequencies(fitted.design.items):
        caveat = "Token frequency is not known, so it is not controlled."
    elif fitted.has_shipped_frequencies:
        caveat = "Frequency is controlled with GPT-2's estimates, since the model's were not given."
    elif not len(fitted.design.sentences):
        caveat = "Frequency came from one source, so its measurement error is not allowed for."
    layers = named_layers(fitted.layers)
    scope = f"{domains_in_words([fitted.data.domain])} ({fitted.extent}, {layers})"
    scoped = (
        replace(
            rule,
            says=" ".join(filter(None, [rule.says, limit.sentence, caveat])),
            headline=f"For {scope}, {rule.headline}." if rule.headline else "",
        )
        for rule in rules
    )
    return first_that_holds(
        scoped,
        f"For {named_range(fitted.extent)} in {layers}, {measured}",
        effect=effect,
        layers=fitted.layers,
        control_effect=control_effect,
        compared_with=compared_with,
    )
