"""The rules that turn the comparison of scales into verdicts on the code."""

from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from weber_mi.core.activations import Activations, Distances, require_read_alike
from weber_mi.core.errors import InputError
from weber_mi.core.estimate import Estimate
from weber_mi.core.questions import Answer, Judgement, cannot_tell, influences, unsettled
from weber_mi.core.scales import NO_LOG, wide
from weber_mi.core.tables import stack
from weber_mi.experiments.scale.crossing import crosses_formats, crosses_units
from weber_mi.experiments.scale.fits import (
    MOST_SHORTFALL,
    TOLERANCE,
    WITHOUT_MASSIVE,
    FittedCode,
    ScaleFits,
)
from weber_mi.experiments.scale.fixed_step import fixed_step
from weber_mi.experiments.scale.order import LEAST_ORDER, ByMetric
from weber_mi.experiments.scale.summaries import FEWEST_ITEMS, by_metric
from weber_mi.experiments.shared.wording import worded
from weber_mi.stats.intervals import null_bound
from weber_mi.stats.jackknife import pairs_among
from weber_mi.stimuli.openings import BY_SENTENCE

Rule = Callable[[ScaleFits], Answer]
Twins = Iterable[Activations | Distances]
CODE_QUESTIONS = ("learned", "compressive", "logarithmic", "crosses_units", "crosses_formats")
FEWEST_TWINS = 3
TWINS = 5
"""How many a run draws. The bar is then 2.3 of their standard deviations up; with three, 3.4."""
COMPRESSIVE = 0.85
"""An exponent counts as compressive below this, and as not compressive above it."""
_VIEWS = {
    "cosine": "in cosine distance",
    "euclidean": "in Euclidean distance",
    WITHOUT_MASSIVE: "without the five most variable dimensions",
}
_FREQUENCY_FITS = "frequency could explain it"
_NAMES = {"position": "mere order", "linear": "a straight line", "logit": "the logit"}


def judge_code(data: Activations | Distances, twins: Twins) -> Judgement:
    """The answers about the code, from a model's states and those of its untrained twins."""
    if len(set(data.values)) < FEWEST_ITEMS:
        few = cannot_tell("too_few_data", "There are too few magnitudes to judge a code.")
        few = worded(few, "", needs=f"{FEWEST_ITEMS} different magnitudes")
        return Judgement(dict.fromkeys(CODE_QUESTIONS, few), {})
    return judge_fitted(FittedCode(data), twins)


def judge_fitted(code: FittedCode, twins: Twins) -> Judgement:
    """As `judge_code`, from a code that is already fitted."""
    untrained = [_twin(each, code.distances) for each in twins]
    if len({each.tobytes() for each in untrained}) < len(untrained):
        raise InputError("Two of the twins are the same model. Give each its own seed.")
    answers, design = code_answers(code, untrained), code.design
    units = [*"item " + design.items["text"], *design.items.filter(like=BY_SENTENCE)]
    parts = (
        influences(code.data.domain, name, answer.effect, units[: len(answer.effect.influence)])
        for name, answer in answers.items()
    )
    return Judgement(answers, {**fixed_step(code), **code.tables(), **stack(parts)})


def _twin(data: Activations | Distances, subject: Distances) -> ByMetric:
    twin = data.distances().in_digits()
    if list(twin.items["text"]) != list(subject.items["text"]):
        raise InputError("A twin was shown other items than the model. Capture the same probes.")
    require_read_alike(twin, subject)
    rows = {layer: row for row, layer in enumerate(twin.layer_numbers)}
    if absent := [layer for layer in subject.layer_numbers if layer not in rows]:
        raise InputError(f"A twin lacks layer {absent[0]}. Give it the layers that the model has.")
    return by_metric(twin)[:, [rows[layer] for layer in subject.layer_numbers]]


def code_answers(code: FittedCode, twins: Sequence[ByMetric] = ()) -> dict[str, Answer]:
    """The answer to each of `CODE_QUESTIONS`. A scale is judged only where there is an order."""
    if not code.design.testable:
        why = "The items' spellings and units alone account for their order. Add more in each unit."
        return dict.fromkeys(CODE_QUESTIONS, cannot_tell("rival", why))
    learned = _learned(code, twins)
    beyond_twins = learned.answer == "yes" or len(twins) < FEWEST_TWINS
    if code.ordered and beyond_twins:
        crossings = [crosses_units(code), crosses_formats(code)]
        answers = [learned, *_scale_answers(code), *crossings]
    else:
        none = cannot_tell(
            "not_applicable", "No learned order was established, so this is not judged."
        )
        answers = [learned, *[none] * 4]
    return _with_scope(code, dict(zip(CODE_QUESTIONS, answers, strict=True)))


def _with_scope(code: FittedCode, answers: dict[str, Answer]) -> dict[str, Answer]:
    """The answers with their cells' words, and with their range and layers in the evidence."""
    design, units, on = code.design, answers["crosses_units"], f"on {code.extent}"
    if design.items["unit"].nunique() > 1 and units.answer != "yes":
        how = "of the numeral alone" if units.effect.high < 1 else "within a unit"
        on = f"{how}, on {code.extent.removeprefix('numerals ')}"
    r, exponent = f"r = {code.order:z.2f}", f"exponent {answers['logarithmic'].effect:z.2f}"
    nearly = "near the log" if abs(answers["logarithmic"].effect.value) < TOLERANCE else ""
    cells = {
        "learned": (r, f"yes, {on}", f"not on {code.extent}", "faint"),
        "compressive": (exponent, f"yes, {on}", f"not on {code.extent}", "not clearly"),
        "logarithmic": (exponent, f"log {on}", f"not log on {code.extent}", nearly),
    }
    for question, (estimate, yes, no, between) in cells.items():
        answers[question] = worded(
            answers[question], estimate, yes=yes, no=no, between=between, needs="more magnitudes"
        )
    scope = f"On {code.extent}, in layer{'s' * (len(code.rows) > 1)} {code.layers}"
    caveat = ""
    if design.items["frequency"].isna().any():
        caveat = " Token frequency was not given, so it is not controlled."
    elif not len(design.sentences):
        caveat = " Frequency came from one source, so its error is not allowed for."
    for question, answer in answers.items():
        if not np.isnan(answer.effect.value):
            evidence = f"{scope}, {answer.evidence}{caveat}"
            answers[question] = answer._replace(evidence=evidence, layers=code.layers)
    return answers


def _learned(code: FittedCode, twins: Sequence[ByMetric]) -> Answer:
    """The order must hold up against other stimuli, and against other draws of the weights."""
    design, order = code.design, code.order

    def untrained(rows: list[int]) -> np.ndarray:
        return np.array([design.order(each, rows).value for each in twins])

    def usual(orders: np.ndarray) -> float:
        return max(0.0, float(orders.mean())) if twins else 0.0

    def absent(r: Estimate, level: float) -> bool:
        return r.value < level + LEAST_ORDER and r.high < level + 2 * LEAST_ORDER

    others = untrained(code.rows)
    found = (
        f"magnitudes that differ more lie further apart: the correlation is r = {order:z.2f}, "
        "beyond what their spelling and the other controls explain."
    )
    answer = cannot_tell(unsettled(order, 2 * LEAST_ORDER), "", order)
    if len(twins) < FEWEST_TWINS:
        against = f"It takes {FEWEST_TWINS} untrained twins to show that training caused that."
        answer = answer._replace(reason="not_measured")
    else:
        bar = max(null_bound(others), usual(others) + LEAST_ORDER)
        against = (
            f"{len(twins)} untrained copies of the model have r = {others.mean():z.2f} on average, "
            f"and a yes needs r above {bar:z.2f}."
        )
        answer = answer._replace(
            control_effect=float(others.mean()), compared_with="untrained twins"
        )
        if order.low > usual(others) + LEAST_ORDER and order.value > bar:
            answer = answer._replace(answer="yes")
        elif order.low > LEAST_ORDER and order.value <= bar:
            answer = answer._replace(reason="rival")
    if order.low > LEAST_ORDER and not code.ordered:
        answer = answer._replace(answer="cannot_tell", reason="rival", in_words=_FREQUENCY_FITS)
        against += (
            " But the model codes frequency, which is measured with error, and that alone could "
            f"give r = {code.from_frequency:.2f}."
        )
    if absent(order, usual(others)) and all(
        absent(design.order(code.rdms, [row]), usual(untrained([row])))
        for row in range(code.rdms.shape[1])
    ):
        if not code.ordered and _words_are_ordered(code):
            against += " But the number words do show an order."
        else:
            answer = answer._replace(answer="no")
            against += " No single layer does better."
    return answer._replace(evidence=f"{found} {against}")


def _words_are_ordered(code: FittedCode) -> bool:
    """Their spelling is not controlled, so this only keeps `learned` from being no."""
    design, both = code.design, code.data.distances()
    count = len(design.items)
    if list(both.values[count:]) != list(both.values[:count]):
        return False
    pairs = pairs_among(np.arange(2 * count) >= count)
    rdms = both.cosine[None][..., pairs]
    return design.order(rdms, design.coding_rows(rdms, both.primary)).low > LEAST_ORDER


def _scale_answers(code: FittedCode) -> list[Answer]:
    """The answers to `compressive` and `logarithmic`."""
    design = code.design
    if "log" not in design.scales:
        return [cannot_tell("not_applicable", f"{NO_LOG}: see the rival accounts.")] * 2
    units = design.items[design.groups >= 0].groupby("unit", dropna=False)
    if not any(wide(items) for _, items in units):
        return [cannot_tell("not_applicable", "On so narrow a range all scales are alike.")] * 2
    fits = code.fits
    cosine, euclidean = fits["cosine"].exponent, fits["euclidean"].exponent
    limit = ", the end of the search" if euclidean.status == "at_bound" else ""
    followed = "the numeral, within a unit," if len(units) > 1 else "magnitude"
    found = (
        f"distance follows {followed} to the power {euclidean:z.2f}{limit} (by cosine, "
        f"{cosine:z.2f}), where 1 is a straight line and 0 the log."
    )
    compressive = _in_every_view(fits, _compressive, _beats_order, found)
    logarithmic = _in_every_view(fits, _near_the_log, _beats_other_scales, found)
    return [
        compressive._replace(control_effect=1.0, compared_with="a linear code"),
        logarithmic._replace(control_effect=0.0, compared_with="a log code"),
    ]


def _in_every_view(fits: Mapping[str, ScaleFits], holds: Rule, wins: Rule, found: str) -> Answer:
    """Yes if the scale `holds` however distance is measured, and `wins` in one of those ways.

    Each way distorts some codes, so it may veto a scale without having to prove it. For the same
    reason, one way's no stands only if no other says yes.
    """
    each = {view: holds(fit) for view, fit in fits.items()}
    proofs = {view: wins(fit) for view, fit in fits.items() if each[view].answer == "yes"}
    proved = [proof for proof in proofs.values() if proof.answer == "yes"]
    worst = min(each, key=lambda view: ("no", "cannot_tell", "yes").index(each[view].answer))
    if each[worst].answer == "yes":
        answer = (proved or [proofs["euclidean"]])[0]
    elif len({said.answer for said in each.values()}) == 1:
        answer = each[worst]
    else:
        why = f"{_VIEWS[worst]}, {each[worst].evidence}"
        answer = each[worst]._replace(evidence=why)
        if proved:
            reason = each[worst].reason or "in_between"
            answer = cannot_tell(reason, f"it depends on how distance is measured: {why}")
    evidence = f"{found} {answer.evidence[0].upper()}{answer.evidence[1:]}."
    return answer._replace(evidence=evidence, effect=fits["euclidean"].exponent)


def _compressive(fits: ScaleFits) -> Answer:
    if fits.is_above(COMPRESSIVE, "log"):
        return Answer("no", "large magnitudes are no more crowded than small ones")
    if not fits.is_below(COMPRESSIVE, "linear"):
        return cannot_tell(
            unsettled(fits.exponent, 1 - COMPRESSIVE), "a straight line is not ruled out"
        )
    if fits.beats("position", "spline"):
        return cannot_tell("rival", "the items' mere order fits better than any fitted scale")
    return Answer("yes", "")


def _beats_order(fits: ScaleFits) -> Answer:
    if fits.beats("power", "position") or fits.beats("spline", "position"):
        return Answer("yes", "that fits better than a straight line, or than mere order")
    return cannot_tell("rival", "the items' mere order fits as well")


def _near_the_log(fits: ScaleFits) -> Answer:
    if fits.is_below(-TOLERANCE, "log") or fits.is_above(TOLERANCE, "log"):
        return Answer("no", f"the power, {fits.exponent:z.2f}, is more than {TOLERANCE} from 0")
    if better := [_NAMES[name] for name in fits.fixed if fits.beats(name, "log")]:
        return Answer("no", f"{better[0]} fits better than the log")
    if fits.rejects("log"):
        return Answer("no", f"{_misses(fits)}, which is over {fits.most_shortfall:.0%}")
    if not -TOLERANCE < fits.exponent.low <= fits.exponent.high < TOLERANCE:
        return cannot_tell(
            unsettled(fits.exponent, 2 * TOLERANCE),
            f"the power is not shown to be within {TOLERANCE} of 0",
        )
    return Answer("yes", "")


def _beats_other_scales(fits: ScaleFits) -> Answer:
    if not fits.shortfall("log").high < MOST_SHORTFALL:
        reason = unsettled(fits.shortfall("log"), MOST_SHORTFALL)
        return cannot_tell(reason, f"{_misses(fits)}, which may be over {MOST_SHORTFALL:.0%}")
    # The exponent's interval has already ruled out a straight line.
    rivals = [name for name in fits.fixed if name not in ("log", "linear")]
    if unbeaten := [_NAMES[name] for name in rivals if not fits.beats("log", name)]:
        return cannot_tell("rival", f"{unbeaten[0]} fits as well as the log")
    return Answer("yes", "the log beats the other fixed scales, and no fitted one does much better")


def _misses(fits: ScaleFits) -> str:
    return f"the log misses {fits.shortfall('log'):z.0%} of what the best scale explains"
