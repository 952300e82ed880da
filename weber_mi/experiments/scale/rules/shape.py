"""The verdicts `compressive` and `logarithmic`: what shape has the number line?"""

from collections.abc import Callable, Iterable, Iterator, Mapping

from weber_mi.core.questions import (
    Answer,
    Question,
    Rule,
    cannot_tell,
    first_that_holds,
    grid_only,
    unsettled,
)
from weber_mi.core.scales import NO_LOG, wide
from weber_mi.experiments.scale.fits import (
    MOST_SHORTFALL,
    TOLERANCE,
    WITHOUT_MASSIVE,
    Representation,
    ScaleFits,
)
from weber_mi.experiments.scale.rules.scope import (
    MORE,
    Limit,
    decide,
)
from weber_mi.experiments.shared.wording import Wording
from weber_mi.stimuli.openings import has_frequencies

COMPRESSIVE = 0.85
"""An exponent counts as compressive below this, and as not compressive above it."""
_VIEWS = {
    "cosine": "with cosine distance",
    "euclidean": "with Euclidean distance",
    WITHOUT_MASSIVE: "after dropping the five highest-variance dimensions",
}
_SCALE_NAMES = {"position": "rank order", "linear": "a linear scale", "logit": "the logit"}

COMPRESSION = Question(
    "compressive",
    "Does the representation compress large magnitudes?",
    "Box-Cox exponent",
    summary=grid_only,
    label="compression",
    background="We place the magnitudes on a power scale, and fit the Box-Cox exponent that best "
    "predicts the distances between their activations. An exponent of 1 is linear, and 0 is "
    "logarithmic. An exponent below 1 means compression: 900 and 910 lie closer together than 10 "
    "and 20.",
)
LOGARITHMIC = Question(
    "logarithmic",
    "Is the representation logarithmic?",
    "Box-Cox exponent",
    (-TOLERANCE, TOLERANCE),
    summary=grid_only,
    label="logarithmic scale",
    background="A logarithmic representation has a Box-Cox exponent of 0. We require the 95% CI "
    f"to lie within an equivalence range of -{TOLERANCE} to {TOLERANCE}, under each of up to "
    "three measures of distance. These are Euclidean distance, cosine distance, and Euclidean "
    "distance after dropping the five highest-variance dimensions.",
)

_RulesOfView = Callable[[ScaleFits], Iterable[Rule]]


def compressive(fitted: Representation, limit: Limit) -> Answer:
    """Judge whether large magnitudes lie closer together than small ones that differ as much."""
    if why := _why_no_scale(fitted):
        return cannot_tell("not_applicable", why)
    exponent = fitted.fits["euclidean"].exponent
    wording = Wording(
        f"exponent {exponent:z.2f}",
        needs=MORE,
        yes=f"yes{limit.in_a_cell}",
        between="not clearly",
    )
    headlines = {
        "yes": f"{limit.subject} compresses large magnitudes",
        "no": f"{limit.subject} does not compress large magnitudes",
    }
    rules = _across_views(fitted, _is_compressive, _beats_rank_order, wording, headlines)
    return decide(
        fitted, rules, _exponent_text(fitted), exponent, 1.0, "a linear scale", limit=limit
    )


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
        "a compressive scale fits better than a linear scale, and better than one that uses only "
        "the values' order (first, second, third and so on)",
    )
    yield Rule(True, "cannot_tell", "the items' rank order fits as well", reason="rival")


def logarithmic(fitted: Representation, limit: Limit, *, is_compressive: bool) -> Answer:
    """Judge whether the scale is the log, and not some other compressive one."""
    if why := _why_no_scale(fitted):
        return cannot_tell("not_applicable", why)
    exponent = fitted.fits["euclidean"].exponent
    # A no whose exponent may be 0 would otherwise seem to contradict its own estimate.
    why_not = ", since another scale fits better" if exponent.low <= 0 <= exponent.high else ""
    wording = Wording(
        f"exponent {exponent:z.2f}",
        needs=MORE,
        yes=f"yes, on {fitted.extent.removeprefix('numerals ')}{limit.in_a_cell}",
        no=f"no, on {fitted.extent.removeprefix('numerals ')}{why_not}",
        between="close to log" if abs(exponent.value) < TOLERANCE else "in between",
    )
    but = "compressive, but " if is_compressive else ""
    headlines = {
        "yes": f"{limit.subject} is logarithmic",
        "no": f"{limit.subject} is {but}not logarithmic{why_not}",
        "cannot_tell": f"{limit.subject} is {but}not clearly logarithmic",
    }
    rules = _across_views(fitted, _is_near_the_log, _beats_other_scales, wording, headlines)
    return decide(fitted, rules, _exponent_text(fitted), exponent, 0.0, "a log scale", limit=limit)


def _is_near_the_log(fits: ScaleFits) -> Iterator[Rule]:
    exponent = fits.exponent
    yield Rule(
        fits.is_below(-TOLERANCE, "log") or fits.is_above(TOLERANCE, "log"),
        "no",
        f"the exponent, {exponent:z.2f}, is more than {TOLERANCE} from 0",
    )
    for scale in fits.fixed:
        if scale != "log":
            says = f"{_SCALE_NAMES[scale]} fits better than the log scale"
            yield Rule(fits.beats(scale, "log"), "no", says)
    yield Rule(
        fits.rejects("log"),
        "no",
        f"{_log_misses(fits)}, which exceeds the limit of {fits.most_shortfall:.0%}",
    )
    yield Rule(
        not -TOLERANCE < exponent.low <= exponent.high < TOLERANCE,
        "cannot_tell",
        f"the exponent's 95% CI extends beyond the equivalence range, -{TOLERANCE} to {TOLERANCE}",
        reason=unsettled(exponent, 2 * TOLERANCE),
    )
    yield Rule(True, "yes", "")


def _beats_other_scales(fits: ScaleFits) -> Iterator[Rule]:
    shortfall = fits.shortfall("log")
    yield Rule(
        not shortfall.high < MOST_SHORTFALL,
        "cannot_tell",
        f"{_log_misses(fits)}, which may exceed the limit of {MOST_SHORTFALL:.0%}",
        reason=unsettled(shortfall, MOST_SHORTFALL),
    )
    for scale in fits.fixed:
        # The exponent's interval has already ruled out a linear scale.
        if scale not in ("log", "linear"):
            says = f"{_SCALE_NAMES[scale]} fits as well as the log scale"
            yield Rule(not fits.beats("log", scale), "cannot_tell", says, reason="rival")
    yield Rule(
        True,
        "yes",
        "the log scale fits better than a linear or a purely ordinal scale, and nearly as well "
        "as a freely fitted power or spline scale",
    )


def _log_misses(fits: ScaleFits) -> str:
    return f"the log scale explains {fits.shortfall('log'):z.0%} less variance than the best scale"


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
    exponent = fitted.fits["euclidean"].exponent
    estimate = (
        f"distances between activations fit a Box-Cox exponent of {exponent:z.2f} (1 is linear, 0 "
        "is logarithmic)"
    )

    def rule(condition: bool, decided: Answer, says: str) -> Rule:
        sentence = f"{says[:1].upper()}{says[1:]}."
        ruling = headlines.get(decided.answer)
        headline = f"{estimate}: {ruling}" if ruling else ""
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
            headline=f"{estimate}: the scale cannot be judged without a control for frequency",
        )
        best = won[0] if won else contests["euclidean"]
        yield rule(True, best, best.evidence)

    worst_view = min(held, key=lambda view: ("no", "cannot_tell", "yes").index(held[view].answer))
    worst = held[worst_view]
    yield rule(all(other.answer == worst.answer for other in held.values()), worst, worst.evidence)
    objection = f"{_VIEWS[worst_view]}, {worst.evidence}"
    split = cannot_tell(worst.reason or "in_between", "")
    yield rule(
        bool(won),
        split,
        f"the result depends on how distance is measured. {objection[0].upper()}{objection[1:]}",
    )
    yield rule(True, worst, objection)


def _why_no_scale(fitted: Representation) -> str:
    """Say why these magnitudes can't tell a log from a linear scale, if they can't."""
    design = fitted.design
    if "log" not in design.scales:
        return f"{NO_LOG}: see the table of hypotheses."
    units = design.items[design.groups >= 0].groupby("unit", dropna=False)
    if not any(wide(items) for _, items in units):
        return "The range is too narrow to distinguish a log scale from a linear one."
    return ""


def _exponent_text(fitted: Representation) -> str:
    cosine = fitted.fits["cosine"].exponent
    euclidean = fitted.fits["euclidean"].exponent
    judged_units = set(fitted.design.groups) - {-1}
    within = " among values with the same unit" if len(judged_units) > 1 else ""
    at_bound = " (the limit of the fitted range)" if euclidean.status == "at_bound" else ""
    return (
        f"the Box-Cox exponent{within} is {euclidean:z.2f} with Euclidean distance{at_bound} and "
        f"{cosine:z.2f} with cosine distance."
    )
