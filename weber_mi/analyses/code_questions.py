"""Is the code learned, is it compressive, and is it logarithmic?"""

from collections.abc import Iterable, Sequence

import numpy as np

from weber_mi.analyses.accounts import surface
from weber_mi.analyses.answer import Answer, Judgement
from weber_mi.analyses.fixed_step import fixed_step
from weber_mi.analyses.summaries import FEWEST_ITEMS, Summary, summarise
from weber_mi.core.activations import Activations, Distances
from weber_mi.core.errors import InputError
from weber_mi.core.estimate import Estimate
from weber_mi.core.scales import NO_LOG, scales, wide
from weber_mi.stats.intervals import null_bound
from weber_mi.stats.linked import PartialRegression, gain
from weber_mi.stats.scaling import differences

TWINS = 3
TOLERANCE = 0.25
"""An exponent this near 0 counts as the log: it is nearer to that than to the square root."""
_WEAK_ORDER = 0.2
_EXPONENT, _GAIN = "Box-Cox exponent", "share of linear's error that log removes"


def judge_code(
    data: Activations | Distances, twins: Iterable[Activations | Distances]
) -> Judgement:
    """The answers about the code, from a model's states and those of its untrained twins."""
    if len(set(data.values)) < FEWEST_ITEMS:
        few = Answer("cannot_tell", f"This needs at least {FEWEST_ITEMS} different magnitudes.")
        return Judgement(dict.fromkeys(("learned", "compressive", "logarithmic"), few), {})
    subject = summarise(data.distances())
    others = [_twin(each, subject) for each in twins]
    if len({each.across.tobytes() for each in others}) < len(others):
        raise InputError("Two of the twins are the same model. Give each its own seed.")
    return Judgement(code_answers(subject, others), fixed_step(subject, data.domain))


def _twin(data: Activations | Distances, subject: Summary) -> Summary:
    twin = summarise(data.distances())
    if (
        list(twin.items["text"]) != list(subject.items["text"])
        or twin.has_words != subject.has_words
    ):
        raise InputError("A twin was shown other items than the model. Capture the same probes.")
    return twin


def code_answers(subject: Summary, twins: Sequence[Summary] = ()) -> dict[str, Answer]:
    """The twins were shown the same items. A scale is fitted only where there is an order."""
    spelling, values = surface(subject.items), subject.items["value"].to_numpy()
    position = subject.items["value"].rank().to_numpy()
    beyond = PartialRegression(spelling)
    if beyond.spare(differences(position)) < len(values):
        why = "The items' spellings and units alone account for their order. Add more in each unit."
        return dict.fromkeys(("learned", "compressive", "logarithmic"), Answer("cannot_tell", why))
    strata = subject.items["part"].factorize()[0] if "part" in subject.items else None
    order, *untrained = (
        beyond.order(s.across, differences(position), strata) for s in (subject, *twins)
    )
    learned, ordered = _learned(order, [each.value for each in untrained], subject.has_words)
    if not ordered:
        none = Answer("cannot_tell", "No scale is judged, since the order was not established.")
    elif "log" not in (tested := scales(subject.items)):
        none = Answer("cannot_tell", f"{NO_LOG}, so only the rival accounts compare scales.")
    elif not wide(subject.items):
        none = Answer("cannot_tell", "Over so narrow a range, all the scales are nearly alike.")
    else:
        exponent = beyond.exponent(subject.within, values)
        log, line, rank = (
            beyond.misfit(subject.within, scale) for scale in (np.log(values), values, position)
        )
        compressive = _compressive(exponent, gain(log, line))
        logarithmic = _logarithmic(exponent, gain(log, rank))
        if "logit" in tested:
            logarithmic = _or_logit(
                logarithmic, gain(beyond.misfit(subject.within, tested["logit"]), log)
            )
        return {"learned": learned, "compressive": compressive, "logarithmic": logarithmic}
    return {"learned": learned, "compressive": none, "logarithmic": none}


def _learned(order: Estimate, twins: Sequence[float], has_words: bool) -> tuple[Answer, bool]:
    """With whether there is an order. It must hold up against other stimuli and other seeds."""
    what = "distances from digits to words" if has_words else "distances"
    found = f"Beyond spelling, {what} follow order at r = {order:z.2f}"
    enough, usual, bar = len(twins) >= TWINS, 0.0, 0.0
    against = f"it takes {TWINS} untrained twins to show that training caused any of that"
    if enough:
        usual, bar = max(0.0, float(np.mean(twins))), null_bound(np.array(twins))
        against = f"untrained twins average {np.mean(twins):z.2f} and set the bar at {bar:z.2f}"
    answer = Answer("cannot_tell", f"{found}; {against}.", "partial correlation", order)
    if order.low > usual and order.value > bar:
        return answer._replace(answer="yes") if enough else answer, True
    if order.high < max(_WEAK_ORDER, usual + _WEAK_ORDER / 2):
        return answer._replace(answer="no"), False
    return answer, False


def _compressive(exponent: Estimate, over_linear: Estimate) -> Answer:
    """Two tests at 2.5% each. Only the second works when the exponent has run to a bound."""
    found = (
        f"The best exponent is {_exponent(exponent)}, where linear is 1, and the log removes "
        f"{over_linear:z.0%} of the linear scale's error."
    )
    if exponent.high < 1:
        return Answer("yes", found, _EXPONENT, exponent)
    if over_linear.low > 0:
        return Answer("yes", found, _GAIN, over_linear)
    linear = exponent.low > 1 - TOLERANCE or (exponent.value > 1 and over_linear.high < 0)
    return Answer("no" if linear else "cannot_tell", found, _EXPONENT, exponent)


def _logarithmic(exponent: Estimate, over_position: Estimate) -> Answer:
    found = f"The best exponent is {_exponent(exponent)}"
    beats = f"it removes {over_position:z.0%} of list position's error"
    answer = Answer("cannot_tell", "", _EXPONENT, exponent)
    if exponent.low > TOLERANCE or exponent.high < -TOLERANCE:
        return answer._replace(answer="no", evidence=f"{found}, well away from the log's 0.")
    if not -TOLERANCE < exponent.low <= exponent.high < TOLERANCE:
        return answer._replace(evidence=f"{found}, which is not shown to be within 0.25 of 0.")
    if not over_position.low > 0:
        return answer._replace(evidence=f"{found}, but the log may be mere order: {beats}.")
    return answer._replace(answer="yes", evidence=f"{found}, as for the log, and {beats}.")


def _or_logit(answer: Answer, over_log: Estimate) -> Answer:
    evidence = f"{answer.evidence} The logit removes {over_log:z.0%} of the log's error."
    if over_log.low > 0:
        return answer._replace(answer="no", evidence=evidence)
    undecided = answer.answer == "yes" and not over_log.high < 0
    return answer._replace(answer="cannot_tell" if undecided else answer.answer, evidence=evidence)


def _exponent(exponent: Estimate) -> str:
    return f"{exponent:z.2f}" + (
        " (the end of the search)" if exponent.status == "at_bound" else ""
    )
