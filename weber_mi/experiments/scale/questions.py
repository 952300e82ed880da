"""The five verdicts on a representation of magnitude, each an ordered list of rules.

Is it learned, is it compressive, is it logarithmic, and is it shared by units and by number words?
The rule that decides gives the evidence, the cell in the grid and the first screen's sentence.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby

import numpy as np
import pandas as pd
from scipy.spatial.distance import squareform

from weber_mi.core.activations import Activations, Distances, require_read_alike
from weber_mi.core.errors import InputError
from weber_mi.core.estimate import Estimate
from weber_mi.core.questions import (
    Answer,
    Judgement,
    Question,
    Rule,
    cannot_tell,
    first_that_holds,
    grid_only,
    influences,
    unsettled,
)
from weber_mi.core.scales import NARROW_RANGE, NO_LOG, wide
from weber_mi.core.tables import Tables, rows, stack
from weber_mi.experiments.scale.accounts import annotated, spelling
from weber_mi.experiments.scale.fits import (
    FEWEST_ITEMS,
    LEAST_ORDER,
    MOST_SHORTFALL,
    TOLERANCE,
    WITHOUT_MASSIVE,
    ByMetric,
    Representation,
    ScaleFits,
    by_metric,
    noise_normalised,
)
from weber_mi.experiments.scale.robustness import fixed_step
from weber_mi.experiments.shared.wording import Wording, named_layers
from weber_mi.figures.cells import MOST_NAMED, domains_in_words, listed
from weber_mi.stats.components import inner_products
from weber_mi.stats.intervals import null_bound
from weber_mi.stats.jackknife import estimate, pairs_among
from weber_mi.stats.linked import PartialRegression, Scale, Terms, power_scale
from weber_mi.stats.scaling import differences
from weber_mi.stimuli.openings import BY_SENTENCE, has_frequencies

Twins = Iterable[Activations | Distances]
CODE_QUESTIONS = ("learned", "compressive", "logarithmic", "crosses_units", "crosses_formats")
FEWEST_TWINS = 3
TWINS = 5
"""How many baselines a run draws. The null bound is then 2.3 of their SDs up; with three, 3.4."""
COMPRESSIVE = 0.85
"""An exponent counts as compressive below this, and as not compressive above it."""
UNIT_TOLERANCE = 0.4
"""Units are converted if their sizes' weight is this near 1, and not shown to miss it."""
LEAST_WEIGHT = 0.03
SMALL_WEIGHT = 0.1
"""They are not if the weight is below `LEAST_WEIGHT`, and its interval below this.

Both are low because a converted axis that is as strong as the numeral's gives only 0.15-0.35.
"""
LEAST_SHARED = 0.25
"""Two unrelated representations share less than this by chance, in 64 dimensions or more."""
_FEWEST_OVERLAPPING = 5
_WEIGHTS = np.r_[-0.5, -0.3, -0.2, np.linspace(-0.1, 0.2, 7), 0.3, 0.4, np.linspace(0.55, 1.75, 7)]
"""The weights of a unit's size that are tried. The fit changes fastest near zero."""
_VIEWS = {
    "cosine": "in cosine distance",
    "euclidean": "in Euclidean distance",
    WITHOUT_MASSIVE: "without the five most variable dimensions",
}
_SCALE_NAMES = {"position": "rank order", "linear": "a linear scale", "logit": "the logit"}
_MORE = "more magnitudes"


def judge_code(data: Activations | Distances, twins: Twins) -> Judgement:
    """Judge a model's activations, against those of its randomly initialised baselines."""
    if len(set(data.values)) < FEWEST_ITEMS:
        wording = Wording("", needs=f"{FEWEST_ITEMS} different magnitudes")
        says = "There are too few magnitudes to judge a representation."
        too_few = first_that_holds([wording.rule(True, "cannot_tell", says, reason="too_few_data")])
        return Judgement(dict.fromkeys(CODE_QUESTIONS, too_few), {})
    return judge_fitted(Representation(data), twins)


def judge_fitted(fitted: Representation, twins: Twins) -> Judgement:
    """Judge a representation that is already fitted, as `judge_code` does."""
    baselines = [_baseline_rdms(twin, fitted.distances) for twin in twins]
    if len({rdms.tobytes() for rdms in baselines}) < len(baselines):
        raise InputError("Two of the twins are the same model. Give each its own seed.")
    answers = code_answers(fitted, baselines)
    items = fitted.design.items
    units = [*"item " + items["text"], *items.filter(like=BY_SENTENCE)]
    parts = (
        influences(fitted.data.domain, name, answer.effect, units[: len(answer.effect.influence)])
        for name, answer in answers.items()
    )
    return Judgement(answers, {**fixed_step(fitted), **fitted.tables(), **stack(parts)})


def _baseline_rdms(data: Activations | Distances, subject: Distances) -> ByMetric:
    """Check that a baseline was measured as the model was, and take the model's layers of it."""
    twin = data.distances().in_digits()
    if list(twin.items["text"]) != list(subject.items["text"]):
        raise InputError("A twin was shown other items than the model. Capture the same probes.")
    require_read_alike(twin, subject)
    row_of = {layer: row for row, layer in enumerate(twin.layer_numbers)}
    if absent := [layer for layer in subject.layer_numbers if layer not in row_of]:
        raise InputError(f"A twin lacks layer {absent[0]}. Give it the layers that the model has.")
    # A randomly initialised model's own frequencies are noise.
    twin = replace(twin, items=twin.items.drop(columns="frequency", errors="ignore"))
    return by_metric(twin)[:, [row_of[layer] for layer in subject.layer_numbers]]


def code_answers(fitted: Representation, baselines: Sequence[ByMetric] = ()) -> dict[str, Answer]:
    """Answer each of `CODE_QUESTIONS`. The last four are judged only where there is an order."""
    if not fitted.design.testable:
        why = "The items' spellings and units alone account for their order. Add more in each unit."
        return dict.fromkeys(CODE_QUESTIONS, cannot_tell("rival", why))
    order = _Order(fitted, baselines)
    is_beyond_baselines = order.beats_baselines or len(baselines) < FEWEST_TWINS
    if not (fitted.ordered and is_beyond_baselines):
        why = "No learned order was established, so this is not judged."
        unjudged = dict.fromkeys(CODE_QUESTIONS, cannot_tell("not_applicable", why))
        return unjudged | {"learned": learned(order, _applies_to(fitted))}
    units = crosses_units(fitted)
    applies_to = _applies_to(fitted, units)
    return {
        "learned": learned(order, applies_to),
        "compressive": compressive(fitted, applies_to),
        "logarithmic": logarithmic(fitted, applies_to),
        "crosses_units": units,
        "crosses_formats": crosses_formats(fitted),
    }


def _applies_to(fitted: Representation, units: Answer | None = None) -> str:
    """Word what a yes holds for: "on 1-999", or less if units are not shown to be converted."""
    if not fitted.design.has_units or (units and units.answer == "yes"):
        return f"on {fitted.extent}"
    how = "of the numeral alone" if units and units.effect.high < 1 else "within a unit"
    return f"{how}, on {fitted.extent.removeprefix('numerals ')}"


def _decide(
    fitted: Representation,
    rules: Iterable[Rule],
    measured: str,
    effect: Estimate,
    control_effect: float = np.nan,
    compared_with: str = "",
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
        caveat = "Frequency came from one source, so its error is not allowed for."
    scope = _scope(fitted.data.domain, fitted.extent, fitted.layers)
    scoped = (
        replace(
            rule,
            says=f"{rule.says} {caveat}".strip(),
            headline=f"For {scope}, {rule.headline}." if rule.headline else "",
        )
        for rule in rules
    )
    return first_that_holds(
        scoped,
        f"On {fitted.extent}, in {named_layers(fitted.layers)}, {measured}",
        effect=effect,
        layers=fitted.layers,
        control_effect=control_effect,
        compared_with=compared_with,
    )


# Is it learned?


class _Order:
    """How strongly distances follow magnitude, beside the randomly initialised baselines."""

    def __init__(self, fitted: Representation, baselines: Sequence[ByMetric]) -> None:
        self.fitted = fitted
        self.baselines = baselines
        self.r = fitted.order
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


def learned(order: _Order, applies_to: str) -> Answer:
    """Judge whether training ordered the magnitudes, over stimuli and over draws of the weights."""
    fitted = order.fitted
    measured = (
        f"distance between activations rises with the difference in magnitude at a partial "
        f"correlation of r = {order.r:z.2f}, controlling for surface form and the other covariates."
    )
    wording = Wording(
        f"r = {order.r:z.2f}",
        needs=_MORE,
        yes=f"yes, {applies_to}",
        no=f"not on {fitted.extent}",
        between="faint",
    )
    rules = _learned_rules(order, wording)
    if not order.has_baselines:
        measured += (
            f" It takes {FEWEST_TWINS} randomly initialised baselines (`twins`) to attribute that "
            "to training."
        )
        return _decide(fitted, rules, measured, order.r)
    mean = float(order.of_baselines.mean())
    measured += (
        f" {len(order.baselines)} randomly initialised baselines have r = {mean:z.2f} on average, "
        f"and the null bound is {order.bound:z.2f}."
    )
    return _decide(fitted, rules, measured, order.r, mean, "untrained twins")


def _learned_rules(order: _Order, wording: Wording) -> Iterator[Rule]:
    fitted = order.fitted
    undecided = "a learned representation of magnitude is neither shown nor ruled out"
    is_absent = order.is_absent()
    only_in_words = is_absent and not fitted.ordered and _words_are_ordered(fitted)
    yield wording.rule(
        is_absent and not only_in_words,
        "no",
        "No single layer does better.",
        headline="the model has learned no ordered representation of magnitude",
    )
    yield Rule(
        order.r.low > LEAST_ORDER and not fitted.ordered,
        "cannot_tell",
        "But the model represents frequency, which is measured with error, and that alone could "
        f"give r = {fitted.from_frequency:.2f}.",
        reason="rival",
        in_words="frequency could explain it",
        headline=undecided,
    )
    yield wording.rule(
        order.beats_baselines,
        "yes",
        "",
        headline="the model has learned an ordered representation of magnitude",
    )
    says = "But the number words do show an order." if only_in_words else ""
    cannot_tell_if = partial(wording.rule, answer="cannot_tell", says=says, headline=undecided)
    yield cannot_tell_if(not order.has_baselines, reason="not_measured")
    yield cannot_tell_if(order.r.low > LEAST_ORDER and order.r.value <= order.bound, reason="rival")
    yield cannot_tell_if(True, reason=unsettled(order.r, 2 * LEAST_ORDER))


def _words_are_ordered(fitted: Representation) -> bool:
    """Test the number words for an order. Their spelling is uncontrolled, so it only bars a no."""
    if not _has_words(fitted):
        return False
    design = fitted.design
    is_word = np.arange(2 * len(design.items)) >= len(design.items)
    rdms = fitted.with_words.cosine[None][..., pairs_among(is_word)]
    layer_rows = design.ordered_rows(rdms, fitted.with_words.primary)
    return design.order(rdms, layer_rows).low > LEAST_ORDER


def _has_words(fitted: Representation) -> bool:
    """Tell whether every magnitude was shown in words too."""
    in_digits = fitted.distances.values
    return list(fitted.with_words.values[len(in_digits) :]) == list(in_digits)


# Is it compressive, and is it logarithmic?

_RulesOfView = Callable[[ScaleFits], Iterable[Rule]]


def compressive(fitted: Representation, applies_to: str) -> Answer:
    """Judge whether large magnitudes lie closer together than small ones that differ as much."""
    if why := _why_no_scale(fitted):
        return cannot_tell("not_applicable", why)
    exponent = fitted.fits["euclidean"].exponent
    wording = Wording(
        f"exponent {exponent:z.2f}",
        needs=_MORE,
        yes=f"yes, {applies_to}",
        no=f"not on {fitted.extent}",
        between="not clearly",
    )
    headlines = {
        "yes": "the representation compresses large magnitudes",
        "no": "the representation does not compress large magnitudes",
    }
    rules = _across_views(fitted, _is_compressive, _beats_rank_order, wording, headlines)
    return _decide(fitted, rules, _exponent_text(fitted), exponent, 1.0, "a linear code")


def _is_compressive(fits: ScaleFits) -> Iterator[Rule]:
    yield Rule(
        fits.is_above(COMPRESSIVE, "log"),
        "no",
        "large magnitudes lie no closer together than small ones",
    )
    yield Rule(
        not fits.is_below(COMPRESSIVE, "linear"),
        "cannot_tell",
        "a linear scale is not ruled out",
        reason=unsettled(fits.exponent, 1 - COMPRESSIVE),
    )
    yield Rule(
        fits.beats("position", "spline"),
        "cannot_tell",
        "the items' rank order fits better than any fitted scale",
        reason="rival",
    )
    yield Rule(True, "yes", "")


def _beats_rank_order(fits: ScaleFits) -> Iterator[Rule]:
    yield Rule(
        fits.beats("power", "position") or fits.beats("spline", "position"),
        "yes",
        "that fits better than a linear scale, and than rank order",
    )
    yield Rule(True, "cannot_tell", "the items' rank order fits as well", reason="rival")


def logarithmic(fitted: Representation, applies_to: str) -> Answer:
    """Judge whether the scale is the log, and not some other compressive one."""
    if why := _why_no_scale(fitted):
        return cannot_tell("not_applicable", why)
    exponent = fitted.fits["euclidean"].exponent
    wording = Wording(
        f"exponent {exponent:z.2f}",
        needs=_MORE,
        yes=f"log {applies_to}",
        no=f"not log on {fitted.extent}",
        between="near the log" if abs(exponent.value) < TOLERANCE else "in between",
    )
    headlines = {
        "yes": "the scale is logarithmic",
        "no": "the scale is not logarithmic",
        "cannot_tell": "a logarithmic scale is neither shown nor ruled out",
    }
    rules = _across_views(fitted, _is_near_the_log, _beats_other_scales, wording, headlines)
    return _decide(fitted, rules, _exponent_text(fitted), exponent, 0.0, "a log code")


def _is_near_the_log(fits: ScaleFits) -> Iterator[Rule]:
    exponent = fits.exponent
    yield Rule(
        fits.is_below(-TOLERANCE, "log") or fits.is_above(TOLERANCE, "log"),
        "no",
        f"the exponent, {exponent:z.2f}, is more than {TOLERANCE} from 0",
    )
    for scale in fits.fixed:
        if scale != "log":
            says = f"{_SCALE_NAMES[scale]} fits better than the log"
            yield Rule(fits.beats(scale, "log"), "no", says)
    yield Rule(
        fits.rejects("log"), "no", f"{_log_misses(fits)}, which is over {fits.most_shortfall:.0%}"
    )
    yield Rule(
        not -TOLERANCE < exponent.low <= exponent.high < TOLERANCE,
        "cannot_tell",
        f"the exponent's 95% CI is not within {TOLERANCE} of 0",
        reason=unsettled(exponent, 2 * TOLERANCE),
    )
    yield Rule(True, "yes", "")


def _beats_other_scales(fits: ScaleFits) -> Iterator[Rule]:
    shortfall = fits.shortfall("log")
    yield Rule(
        not shortfall.high < MOST_SHORTFALL,
        "cannot_tell",
        f"{_log_misses(fits)}, which may be over {MOST_SHORTFALL:.0%}",
        reason=unsettled(shortfall, MOST_SHORTFALL),
    )
    for scale in fits.fixed:
        # The exponent's interval has already ruled out a linear scale.
        if scale not in ("log", "linear"):
            says = f"{_SCALE_NAMES[scale]} fits as well as the log"
            yield Rule(not fits.beats("log", scale), "cannot_tell", says, reason="rival")
    yield Rule(
        True, "yes", "the log beats the other fixed scales, and no fitted one does much better"
    )


def _log_misses(fits: ScaleFits) -> str:
    return f"the log misses {fits.shortfall('log'):z.0%} of what the best scale explains"


def _across_views(
    fitted: Representation,
    holds: _RulesOfView,
    wins: _RulesOfView,
    wording: Wording,
    headlines: Mapping[str, str],
) -> Iterator[Rule]:
    """Say yes if a scale `holds` under every distance metric, and `wins` under one of them.

    Each metric distorts some representations, so it may veto a scale without having to prove it.
    For the same reason, one metric's no stands only if no other says yes.
    """

    def rule(condition: bool, decided: Answer, says: str) -> Rule:
        sentence = f"{says[:1].upper()}{says[1:]}."
        headline = headlines.get(decided.answer, "")
        return wording.rule(
            condition, decided.answer, sentence, reason=decided.reason, headline=headline
        )

    held = {view: first_that_holds(holds(fits)) for view, fits in fitted.fits.items()}
    passing = [view for view in held if held[view].answer == "yes"]
    contests = {view: first_that_holds(wins(fitted.fits[view])) for view in passing}
    won = [contest for contest in contests.values() if contest.answer == "yes"]
    if len(passing) == len(held):
        yield Rule(
            bool(won) and not has_frequencies(fitted.design.items),
            "cannot_tell",
            "A representation of frequency alone would look the same. To control for it, pass "
            "`frequency=` to wm.verdicts.",
            reason="not_measured",
            in_words="cannot tell: needs a frequency control",
            headline="the scale can't be judged without a control for frequency",
        )
        best = won[0] if won else contests["euclidean"]
        yield rule(True, best, best.evidence)

    worst_view = min(held, key=lambda view: ("no", "cannot_tell", "yes").index(held[view].answer))
    worst = held[worst_view]
    yield rule(all(other.answer == worst.answer for other in held.values()), worst, worst.evidence)
    objection = f"{_VIEWS[worst_view]}, {worst.evidence}"
    split = cannot_tell(worst.reason or "in_between", "")
    yield rule(bool(won), split, f"the result depends on the distance metric: {objection}")
    yield rule(True, worst, objection)


def _why_no_scale(fitted: Representation) -> str:
    """Say why these magnitudes can't tell a log from a linear scale, if they can't."""
    design = fitted.design
    if "log" not in design.scales:
        return f"{NO_LOG}: see the table of hypotheses."
    units = design.items[design.groups >= 0].groupby("unit", dropna=False)
    if not any(wide(items) for _, items in units):
        return "On so narrow a range all scales are alike."
    return ""


def _exponent_text(fitted: Representation) -> str:
    cosine = fitted.fits["cosine"].exponent
    euclidean = fitted.fits["euclidean"].exponent
    judged_units = set(fitted.design.groups) - {-1}
    followed = "the numeral, within a unit," if len(judged_units) > 1 else "magnitude"
    at_bound = ", the end of the search" if euclidean.status == "at_bound" else ""
    return (
        f"distance follows {followed} with a Box-Cox exponent of {euclidean:z.2f}{at_bound} (in "
        f"cosine distance, {cosine:z.2f}), where 1 is linear and 0 is logarithmic."
    )


# Is it shared by units?


def crosses_units(fitted: Representation) -> Answer:
    """Judge whether "3000 metres" lies where "3 km" does.

    Each item is placed at its numeral times its unit's size to a fitted power, on the scale that
    was found within units. That weight is 1 if units are converted, and 0 if they are ignored.
    """
    design = fitted.design
    if not design.has_units:
        return cannot_tell("not_applicable", "All the magnitudes are written in one unit.")
    numerals = np.where(design.amounts != 0, design.amounts, np.nan)
    unit_sizes = design.items["value"].to_numpy() / numerals
    if "log" not in design.scales or not np.ptp(np.log(unit_sizes)) > 0.1:
        return cannot_tell("not_applicable", "It needs positive numerals in units of two sizes.")
    if _overlapping(design.items) < _FEWEST_OVERLAPPING:
        wording = Wording("", needs="pairs like 3000 metres and 3 km")
        says = "The units' ranges hardly overlap."
        return first_that_holds([wording.rule(True, "cannot_tell", says, reason="too_few_data")])

    all_pairs = PartialRegression(design.controls)
    weight = _unit_weight(fitted, all_pairs, unit_sizes, "euclidean")
    if weight.status == "at_bound":
        says = "No rate of exchange puts the units on one line: each may have its own axis."
        return Answer("cannot_tell", says, reason="rival", in_words="no one line holds the units")
    cosine_weight = _unit_weight(fitted, all_pairs, unit_sizes, "cosine")
    rate, true_ratio = _rate_of_exchange(design.items.assign(size=unit_sizes), weight)
    measured = (
        f"{rate} on the model's number line. That would be {true_ratio:,.6g} if it converted "
        "units, and 1 if it read only the numeral."
    )
    rules = _unit_rules(weight, cosine_weight, true_ratio, rate)
    return _decide(fitted, rules, measured, weight, 0.0, "the numeral alone")


def _unit_rules(weight: Estimate, cosine: Estimate, true_ratio: float, rate: str) -> Iterator[Rule]:
    """Judge whether units are converted. The cosine weight is biased, so only its value is used."""
    wording = Wording(rate, needs=_MORE)
    within_units = "these results hold for the numeral alone, within one unit"
    largest_miss = max(1 - weight.low, weight.high - 1)
    # However precise it is, a rate that is right within a factor of two is right.
    is_right = weight.low <= 1 <= weight.high or true_ratio**largest_miss < NARROW_RANGE
    yield wording.rule(
        is_right and largest_miss < UNIT_TOLERANCE and cosine.value > 0.5,
        "yes",
        "",
        headline="it converts between units",
    )
    is_near_zero = weight.value < LEAST_WEIGHT and weight.high < SMALL_WEIGHT
    yield wording.rule(
        is_near_zero and cosine.value < 2 * SMALL_WEIGHT, "no", "", headline=within_units
    )
    yield replace(wording, between="partly").rule(
        weight.low > 0 and weight.high < 1,
        "cannot_tell",
        "Conversion is partial at best: a converted axis may lie beside the numeral's.",
        reason="in_between",
        headline=within_units,
    )
    reason = unsettled(weight, UNIT_TOLERANCE)
    yield wording.rule(True, "cannot_tell", "", reason=reason, headline=within_units)


def _unit_weight(
    fitted: Representation, regression: PartialRegression, unit_sizes: Scale, metric: str
) -> Estimate:
    """Fit the weight of a unit's size, on the best of the scales that are allowed within units.

    Across units the values span so many decades that a small error in the exponent matters.
    """
    observed = fitted.views[metric]

    def scale(exponent: float, weight: float) -> Scale:
        return power_scale(fitted.design.amounts * unit_sizes**weight, exponent)

    def least_misfit(exponent: float) -> float:
        return min(regression.misfit(observed, scale(exponent, w))[0] for w in (0, 0.3, 1))

    within_units = fitted.fits[metric].exponent
    allowed = [within_units.value]
    if within_units.status == "ok":
        allowed += [within_units.low, within_units.high]
    exponent = min(np.unique(np.clip(allowed, 0, 1)), key=least_misfit)
    (weight,) = regression.profile(observed[None], partial(scale, exponent), _WEIGHTS)
    return weight


def _rate_of_exchange(items: pd.DataFrame, weight: Estimate) -> tuple[str, float]:
    """Word a weight for the two smallest units, as "1 km counts as 6 metres [4, 9]".

    The true ratio of their sizes comes second.
    """
    one_of_each_unit = items.sort_values("value").drop_duplicates("unit", keep="last")
    small, *larger = one_of_each_unit.sort_values("size").itertuples()
    large = next(unit for unit in larger if not np.isclose(unit.size, small.size))
    true_ratio = large.size / small.size

    def count(power: float) -> str:
        to_two_digits = float(f"{true_ratio**power:.2g}")
        return f"{to_two_digits:,.10g}"

    amount, has_numeral = re.subn(r"\d([\d,.]*\d)?", count(weight.value), small.text, count=1)
    if not has_numeral:
        amount = f"{count(weight.value)} {small.unit}"
    interval = f"[{count(weight.low)}, {count(weight.high)}]"
    return f"1 {large.unit} counts as {amount} {interval}", true_ratio


def _overlapping(items: pd.DataFrame) -> int:
    """Count the items that lie within the range of another unit."""
    inside_another = pd.Series(False, items.index)
    for unit, values in items.groupby("unit")["value"]:
        inside_another |= items["value"].between(values.min(), values.max()) & (
            items["unit"] != unit
        )
    return int(inside_another.sum())


# Is it shared by digits and number words?


def crosses_formats(fitted: Representation) -> Answer:
    """Judge whether "forty" and "seventy" differ along the same directions as "40" and "70"."""
    if not _has_words(fitted):
        return cannot_tell("not_applicable", "The magnitudes were not also shown in words.")
    across, within = _format_covariances(fitted)
    if not estimate(within).low > 0:
        return cannot_tell("rival", "The words' spelling and length could account for the order.")
    share = estimate(across / within)
    measured = (
        f"digits and number words share {share:z.0%} of their representation. A single one would "
        f"give 100%, and unrelated ones stay below {LEAST_SHARED:.0%}."
    )
    wording = Wording(f"{share:z.0%} shared", needs=_MORE)
    rules = [
        wording.rule(share.low > LEAST_SHARED, "yes", ""),
        wording.rule(share.high < LEAST_SHARED, "no", ""),
        wording.rule(True, "cannot_tell", "", reason=unsettled(share, LEAST_SHARED)),
    ]
    return _decide(fitted, rules, measured, share, LEAST_SHARED, "unrelated codes, at most")


def _format_covariances(fitted: Representation) -> Terms:
    """Relate the number line to the activations' inner products across formats, and within them.

    Returns:
        The two partial covariances, each as the samples of a jackknife.
    """
    design = fitted.design
    count = len(design.items)
    both = fitted.with_words
    layers = noise_normalised(both.euclidean[fitted.rows] ** 2, both.items)
    gram = np.mean([inner_products(squares / (squares.mean() or 1)) for squares in layers], axis=0)
    digits_by_words = gram[:count, count:]
    across = squareform(digits_by_words + digits_by_words.T, checks=False)
    within = squareform(gram[:count, :count] + gram[count:, count:], checks=False)
    # With an offset for each item, minus an inner product is as good as a squared distance.
    observed = -np.stack([across, within])

    line = fitted.fits["euclidean"].line.smooth
    predicted = design.regression.predict(fitted.views["euclidean"], line)[0]
    word_controls = _word_controls(design.items, annotated(both.items[count:]), line)
    regression = PartialRegression(np.vstack([design.controls, word_controls]), design.groups)
    return regression.products(observed, predicted)


def _word_controls(digits: pd.DataFrame, words: pd.DataFrame, line: Scale) -> Terms:
    """List the words' spelling, and their length's products with the digits' length and size."""
    first, second = np.triu_indices(len(words), 1)

    def steps(values: np.ndarray) -> np.ndarray:
        return values[first] - values[second]

    word_tokens = steps(words["n_tokens"].fillna(0).to_numpy(float))
    digit_tokens = steps(digits["n_tokens"].fillna(0).to_numpy(float))
    letters = differences(words["text"].str.len().to_numpy(float))
    products = [word_tokens**2, word_tokens * digit_tokens, word_tokens * steps(line)]
    return np.vstack([spelling(words), letters, *products])


# The first screen

_ELSEWHERE = {"yes": "also holds on", "no": "fails on", "cannot_tell": "is not shown on"}


def _scope(domain: str, extent: str, layers: str) -> str:
    """Word what a verdict is about, such as "numbers (1-999, layers 6-11)"."""
    return f"{domains_in_words([domain])} ({extent}, {named_layers(layers)})"


def _summary(tables: Tables) -> Iterator[str]:
    """Join the headlines, so that domains which agree share one and each range is given once."""
    scopes = {
        str(row.domain): _scope(str(row.domain), str(row.range), str(row.layers))
        for row in rows(tables, "scale_ranges", part="judged").itertuples()
    }
    domains_by_clause: dict[str, list[str]] = {}
    for question in CODE_QUESTIONS:
        verdicts = rows(tables, "verdicts", question=question).dropna(subset="headline")
        for domain, headline in zip(verdicts["domain"], verdicts["headline"], strict=True):
            if headline:
                clause = headline.removeprefix(f"For {scopes[domain]}, ").removesuffix(".")
                domains_by_clause.setdefault(clause, []).append(domain)

    introduced: set[str] = set()
    for domains, clauses in groupby(domains_by_clause, domains_by_clause.__getitem__):
        named = list(dict.fromkeys(domains))
        subject = domains_in_words(named)
        if len(named) <= MOST_NAMED and not introduced.issuperset(named):
            subject = listed(scopes[domain] for domain in named)
        introduced.update(named)
        yield f"For {subject}, {'; '.join(clauses)}."
    yield from _on_other_ranges(tables)


def _on_other_ranges(tables: Tables) -> Iterator[str]:
    """Say where else the log was tested, for each domain that is compressive."""
    for domain in rows(tables, "scale_ranges", part="judged", compressive="yes").get("domain", ()):
        others = rows(tables, "scale_ranges", domain=domain).query("part != 'judged'")
        clauses = [
            f"{_ELSEWHERE[str(answer)]} {listed(ranges['range'])}"
            for answer, ranges in others.groupby("logarithmic", sort=False)
        ]
        if clauses:
            noun = domains_in_words([domain])
            yield f"In those layers, the log scale of {noun} {'; it '.join(clauses)}."


_question = partial(Question, summary=grid_only, topic="code")
QUESTIONS = (
    _question(
        "learned",
        "Has it learned an ordered representation of magnitude?",
        "partial correlation",
        summary=_summary,
    ),
    _question(
        "compressive", "Does the representation compress large magnitudes?", "Box-Cox exponent"
    ),
    _question(
        "logarithmic", "Is its scale logarithmic?", "Box-Cox exponent", (-TOLERANCE, TOLERANCE)
    ),
    _question(
        "crosses_units", "Is the representation shared by units?", "weight of the unit's size"
    ),
    _question(
        "crosses_formats",
        "Do digits and number words share a representation?",
        "share of the representation that crosses",
    ),
)
