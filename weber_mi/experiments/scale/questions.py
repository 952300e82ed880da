"""The five verdicts on a representation of magnitude.

Is it learned, is it compressive, is it logarithmic, and is it shared by units and by number words?
This checks the baselines and asks each in turn. Each question's own rules are in `rules/`.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from weber_mi.core.activations import Activations, Distances, require_read_alike
from weber_mi.core.errors import InputError
from weber_mi.core.questions import (
    Answer,
    Judgement,
    cannot_tell,
    first_that_holds,
    influences,
)
from weber_mi.core.tables import stack
from weber_mi.experiments.scale.fits import (
    FEWEST_ITEMS,
    ByMetric,
    Representation,
    by_metric,
)
from weber_mi.experiments.scale.robustness import fixed_step
from weber_mi.experiments.scale.rules.formats import CROSSES_FORMATS, crosses_formats
from weber_mi.experiments.scale.rules.learned import FEWEST_TWINS, LEARNED, Order, learned
from weber_mi.experiments.scale.rules.scope import (
    NO_LIMIT,
    NUMERAL_ONLY,
    WITHIN_A_UNIT,
    Limit,
)
from weber_mi.experiments.scale.rules.shape import (
    COMPRESSION,
    LOGARITHMIC,
    compressive,
    logarithmic,
)
from weber_mi.experiments.scale.rules.units import CROSSES_UNITS, crosses_units
from weber_mi.experiments.shared.wording import Wording
from weber_mi.stimuli.openings import BY_SENTENCE

Twins = Iterable[Activations | Distances]
QUESTIONS = (LEARNED, COMPRESSION, LOGARITHMIC, CROSSES_UNITS, CROSSES_FORMATS)
CODE_QUESTIONS = tuple(question.id for question in QUESTIONS)
TWINS = 5
"""How many baselines a run draws. The null bound is then 2.3 of their SDs up; with three, 3.4."""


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
        raise InputError(
            "Two of the baselines (`twins`) are the same model. Give each its own seed."
        )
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
        raise InputError(
            "A baseline (`twins`) was shown other items than the model. Capture the same probes."
        )
    require_read_alike(twin, subject)
    row_of = {layer: row for row, layer in enumerate(twin.layer_numbers)}
    if absent := [layer for layer in subject.layer_numbers if layer not in row_of]:
        raise InputError(
            f"A baseline (`twins`) lacks layer {absent[0]}. Give it the layers that the model has."
        )
    # A randomly initialised model's own frequencies are noise.
    twin = replace(twin, items=twin.items.drop(columns="frequency", errors="ignore"))
    return by_metric(twin)[:, [row_of[layer] for layer in subject.layer_numbers]]


def code_answers(fitted: Representation, baselines: Sequence[ByMetric] = ()) -> dict[str, Answer]:
    """Answer each of `CODE_QUESTIONS`. The last four are judged only where there is an order."""
    if not fitted.design.testable:
        why = (
            "The items' spellings and units alone explain their order. Add more items in each unit."
        )
        return dict.fromkeys(CODE_QUESTIONS, cannot_tell("rival", why))
    order = Order(fitted, baselines)
    is_beyond_baselines = order.beats_baselines or len(baselines) < FEWEST_TWINS
    if not (fitted.ordered and is_beyond_baselines):
        why = "No learned order was established, so this is not judged."
        unjudged = dict.fromkeys(CODE_QUESTIONS, cannot_tell("not_applicable", why))
        return unjudged | {"learned": learned(order, _limit(fitted))}
    units = crosses_units(fitted)
    limit = _limit(fitted, units)
    compression = compressive(fitted, limit)
    return {
        "learned": learned(order, limit),
        "compressive": compression,
        "logarithmic": logarithmic(fitted, limit, is_compressive=compression.answer == "yes"),
        "crosses_units": units,
        "crosses_formats": crosses_formats(fitted),
    }


def _limit(fitted: Representation, units: Answer | None = None) -> Limit:
    """Say how far the verdicts reach, which is less if units are not shown to be converted."""
    if not fitted.design.has_units or (units and units.answer == "yes"):
        return NO_LIMIT
    return NUMERAL_ONLY if units and units.effect.high < 1 else WITHIN_A_UNIT
