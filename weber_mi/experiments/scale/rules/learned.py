"""The verdict `learned`: did training put the magnitudes in order?"""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from weber_mi.core.questions import (
    Answer,
    Question,
    Rule,
    headlines,
    unsettled,
)
from weber_mi.core.tables import Tables
from weber_mi.experiments.scale.fits import (
    LEAST_ORDER,
    ByMetric,
    Representation,
)
from weber_mi.experiments.scale.rules.formats import has_words
from weber_mi.experiments.scale.rules.scope import (
    MORE,
    Limit,
    decide,
)
from weber_mi.experiments.shared.wording import Wording
from weber_mi.stats.intervals import bounded, null_bound
from weber_mi.stats.jackknife import pairs_among

FEWEST_TWINS = 3


def _summary(tables: Tables) -> list[str]:
    """Give the most specific finding that there is on the representation."""
    return headlines(tables, "logarithmic", "compressive", "learned")


LEARNED = Question(
    "learned",
    "Has the model learned an ordered representation of magnitude?",
    "partial correlation",
    summary=_summary,
    label="learned order",
    background="For each pair of magnitudes, we measure the distance between their activations "
    "and correlate it with their difference in magnitude. The partial correlation r controls for "
    "token frequency and for surface form, such as digit count and shared digits. We also "
    "measure r in randomly initialised models of the same architecture. The trained model's r "
    "must exceed their upper 95% prediction limit.",
)


class Order:
    """How strongly distances follow magnitude, beside the randomly initialised baselines."""

    def __init__(self, fitted: Representation, baselines: Sequence[ByMetric]) -> None:
        self.fitted = fitted
        self.baselines = baselines
        self.r = bounded(fitted.order, -1, 1)
        self.of_baselines = self._of_baselines(fitted.rows)
        self.has_baselines = len(baselines) >= FEWEST_TWINS
        self.bound = np.inf
        """The correlation that a yes must exceed."""
        least = _level(self.of_baselines) + LEAST_ORDER
        if self.has_baselines:
            self.bound = max(null_bound(self.of_baselines), least)
        self.beats_baselines = self.r.low > least and self.r.value > self.bound

    def is_absent(self) -> bool:
        """Test whether the judged layers, and each layer alone, are at the baselines' level."""
        single_rows = [[row] for row in range(self.fitted.rdms.shape[1])]
        return all(map(self._is_absent_in, [self.fitted.rows, *single_rows]))

    def _is_absent_in(self, layer_rows: list[int]) -> bool:
        r = self.fitted.design.order(self.fitted.rdms, layer_rows)
        level = _level(self._of_baselines(layer_rows))
        return r.value < level + LEAST_ORDER and r.high < level + 2 * LEAST_ORDER

    def _of_baselines(self, layer_rows: list[int]) -> np.ndarray:
        return np.array([self.fitted.design.order(x, layer_rows).value for x in self.baselines])


def _level(correlations: np.ndarray) -> float:
    """Take the baselines' mean correlation, or zero if that is negative or there are none."""
    return max(0.0, float(correlations.mean())) if len(correlations) else 0.0


def learned(order: Order, limit: Limit) -> Answer:
    """Judge whether training ordered the magnitudes, over stimuli and over draws of the weights."""
    fitted = order.fitted
    measured = f"{_correlation(order)}."
    wording = Wording(
        f"r = {order.r:z.2f}",
        needs=MORE,
        yes=f"yes{limit.in_a_cell}",
        between="weak",
    )
    rules = _learned_rules(order, wording)
    if not order.has_baselines:
        measured += (
            f" Attributing this to training requires {FEWEST_TWINS} randomly initialised "
            "baselines (`twins`)."
        )
        return decide(fitted, rules, measured, order.r, limit=limit)
    mean = float(order.of_baselines.mean())
    measured += (
        f" The {len(order.baselines)} randomly initialised baselines average r = {mean:z.2f}, and "
        f"their upper limit is {order.bound:z.2f}."
    )
    return decide(
        fitted, rules, measured, order.r, mean, "randomly initialised baselines", limit=limit
    )


def _correlation(order: Order) -> str:
    return (
        "distances between activations correlate with differences in magnitude at a partial r = "
        f"{order.r:z.2f}"
    )


def _learned_rules(order: Order, wording: Wording) -> Iterator[Rule]:
    fitted = order.fitted
    estimate = _correlation(order)
    undecided = f"{estimate}: a learned order is neither shown nor ruled out"
    is_absent = order.is_absent()
    only_in_words = is_absent and not fitted.ordered and _words_are_ordered(fitted)
    yield wording.rule(
        is_absent and not only_in_words,
        "no",
        "No single layer shows an order either.",
        headline=f"{estimate}: the model has learned no ordered representation",
    )
    yield Rule(
        order.r.low > LEAST_ORDER and not fitted.ordered,
        "cannot_tell",
        "However, the model represents token frequency, which we measure with error. That error "
        f"alone could give r = {fitted.from_frequency:.2f}.",
        reason="rival",
        in_words="frequency could explain it",
        headline=undecided,
    )
    yield wording.rule(
        order.beats_baselines,
        "yes",
        "",
        headline=f"{estimate}: the model has learned an ordered representation",
    )
    says = "However, the number words do show an order." if only_in_words else ""
    cannot_tell_if = partial(wording.rule, answer="cannot_tell", says=says, headline=undecided)
    unattributed = f"{estimate}, but no randomly initialised baseline was measured"
    yield cannot_tell_if(not order.has_baselines, reason="not_measured", headline=unattributed)
    yield cannot_tell_if(order.r.low > LEAST_ORDER and order.r.value <= order.bound, reason="rival")
    yield cannot_tell_if(True, reason=unsettled(order.r, 2 * LEAST_ORDER))


def _words_are_ordered(fitted: Representation) -> bool:
    """Test the number words for an order. Their spelling is uncontrolled, so it only bars a no."""
    if not has_words(fitted):
        return False
    design = fitted.design
    is_word = np.arange(2 * len(design.items)) >= len(design.items)
    rdms = fitted.with_words.cosine[None][..., pairs_among(is_word)]
    layer_rows = design.ordered_rows(rdms, fitted.with_words.primary)
    return design.order(rdms, layer_rows).low > LEAST_ORDER
