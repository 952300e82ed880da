"""Does steering move the answer the way it should, and by more than its controls?"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy.special import expit, log_expit

from weber_mi.core.errors import InputError
from weber_mi.core.estimate import Estimate
from weber_mi.core.questions import Answer, Judgement, cannot_tell, first_that_holds
from weber_mi.core.tabular import CONDITION, Result, Shifts, on_log_scale
from weber_mi.experiments.shared import trials
from weber_mi.experiments.shared.wording import Wording
from weber_mi.figures.cells import domains_in_words
from weber_mi.stats import intervals
from weber_mi.stats.interchange import LEAST_SHARE, can_divide_by, change

ROUNDING = 1e-4
"""A smaller change in log odds may come from the arithmetic alone."""
_CONTROLS = ("random", "shuffled")
LOSSES = ("ablated", "worse")
"""The doses whose effect is the log-probability that the right answer loses."""


@dataclass(frozen=True, eq=False)
class Effects(Result):
    """What `wm.effects` returns: how far an edit of the activations moves the answer, by dose.

    `table` has a row for each `dose` of a `direction` at a `layer` and place `at`, on `n` prompts.
    Changes are positive where they go the way that they should.

    `effect` is the mean change in log odds or, for an ablation, the log-probability that the right
    answer loses. `delta_p` is the change in probability. `random_bound` and `shuffled_bound` are
    the effects that 95% of such controls stay below, and `beyond_controls` says that `effect` is
    above both, and clear of zero. `text_effect` is that of really editing the prompt;
    `share_of_text` and `share_of_text_p` divide by it, in log odds and in probability.

    In an estimation task `effect` is the change in the log of the median answer or, for an
    ablation, that change's size. `factor`, `text_factor` and `random_factor` are geometric means of
    the median over the unedited one, and `written` is the dose's own. `mass` is the mean
    probability that a numeral still comes.

    Example:
        >>> axis = wm.fit_direction(lm.capture(wm.probes("years")), layer=1)
        >>> result = wm.effects(lm.shift(wm.comparisons("years").sample(3), axis, controls=2))
        >>> by_dose = result.table[["dose", "effect", "bound", "beyond_controls"]]
    """

    def tables(self) -> dict[str, pd.DataFrame]:
        return {"doses" if "written" in self.table else "shifts": self.table}


def effects(shifts: Shifts) -> Effects:
    """Measure how far an edit of the activations moves the answer, beside its controls.

    The intervals are over distinct pairs of operands.
    Its table in a run is `shifts`. A run's table `effects` is another thing: the paper's H6.

    Args:
        shifts: From `lm.shift`, `lm.ablate` or `lm.intervene`.

    Returns:
        `Effects`, with a row of `table` for each layer, place and dose: the `effect` on the log
        odds, `delta_p`, the controls' `bound`, `beyond_controls` and, for a dose in stimulus units,
        `text_effect` and `share_of_text`.

    Example:
        >>> axis = wm.fit_direction(lm.capture(wm.probes("years")), layer=1)
        >>> table = wm.effects(lm.shift(wm.comparisons("years").sample(3), axis, controls=2)).table
    """
    table = on_log_scale(shifts.table)
    before = table["expected"] * table["logit_before"]
    after = table["expected"] * table["logit"]
    if "median" in table:
        lost = (table["logit"] - table["logit_before"]).abs()
    else:
        # Removing an operand raises some prompts' odds as much as it lowers others', so that only a
        # proper score shows the loss.
        lost = log_expit(-before) - log_expit(-after)
        probability_change = expit(table["logit"]) - expit(table["logit_before"])
        table["delta_p"] = table["expected"] * probability_change
    table["change"] = lost.where(table["dose"].isin(LOSSES), after - before)
    condition = [*CONDITION, "dose", *table.columns.intersection(["at"])]
    doses = []
    for _, part in table.groupby(condition, sort=False):
        doses.append(part[condition].iloc[0].to_dict() | _row(part))
    return Effects(pd.DataFrame(doses))


def require_choices(edits: pd.DataFrame) -> None:
    if "median" in edits:
        raise InputError(
            "The verdict rests on a comparison task. Pass the edits of an estimation task to "
            "wm.effects or wm.used_accounts."
        )


def judge_cause(shifts: Shifts) -> Judgement:
    require_choices(shifts.table)
    result = effects(shifts)
    return Judgement({"causal": causal_answer(shifts.table, result.table)}, result.tables())


def causal_answer(shifts: pd.DataFrame, doses: pd.DataFrame) -> Answer:
    """Judge `causal` from one direction at one place, steered down and up. The weaker decides.

    It is never no: the number may be read from another token, or before that layer.
    """
    both_ways = len(doses) > 1 and not doses["dose"].isin(LOSSES).any()
    if not both_ways or doses["bound"].isna().any() or not doses["dose"].is_unique:
        return cannot_tell(
            "not_measured",
            "This test needs lm.interchange, or lm.shift of one direction with controls.",
        )
    if max(doses["effect"].abs().max(), doses["bound"].max()) <= ROUNDING:
        return cannot_tell("not_applicable", "No edit of that token and layer reaches the answer.")
    shares = [_share(shifts[shifts["dose"] == dose]) for dose in doses["dose"]]
    if any(np.isnan(share.value) for share in shares):
        return cannot_tell(
            "not_applicable",
            "The model's answer does not clearly follow the numbers in these prompts, so there is "
            "no effect for steering to reproduce.",
        )
    weakest = int(np.argmin([share.low for share in shares]))
    share = shares[weakest]
    row = doses.iloc[weakest]
    whole = (
        "the effect of editing the text" if "text_effect" in doses else "the gap between answers"
    )
    is_large = share.low >= LEAST_SHARE
    wording = Wording(
        f"{share:z.0%} of {whole}",
        yes=f"yes, at layer {row['layer']}",
        needs="interchange interventions on a task that the model can do",
    )
    no_negative = "Steering one token at one layer cannot show that a representation is unused."
    rules = [
        wording.rule(
            is_large and doses["beyond_controls"].all(),
            "yes",
            "The direction's effect exceeds that of its control directions.",
            headline=f"For {domains_in_words([row['domain']])} (layer {row['layer']}), steering "
            f"an operand's activations produces {share:z.0%} of {whole}: the answers causally "
            "depend on this direction.",
        ),
        wording.rule(
            is_large,
            "cannot_tell",
            f"The effect does not clearly exceed that of the control directions. {no_negative}",
            reason="rival",
        ),
        wording.rule(True, "cannot_tell", no_negative, reason="too_few_data"),
    ]
    measured = (
        f"At layer {row['layer']}, the weaker steering dose ({row['dose']}) produces {share:z.0%} "
        f"of {whole}, where the criterion is {LEAST_SHARE:.0%}."
    )
    layers = str(row["layer"])
    return first_that_holds(
        rules, measured, effect=share, measure=f"share of {whole}", layers=layers
    )


def _share(dose: pd.DataFrame) -> Estimate:
    """A dose's effect over that of its real edit or, without one, over the gap between answers."""
    own = dose[dose["kind"] == "fitted"]
    text = dose[dose["kind"] == "text"]
    whole = change(text) if len(text) else _gaps(own)
    clusters = trials.clusters(own)
    if not can_divide_by(intervals.mean(whole, clusters)):
        return Estimate.refused("the text has no clear effect")
    return intervals.ratio(change(own), whole, clusters)


def _gaps(prompts: pd.DataFrame) -> Float[np.ndarray, " prompt"]:
    """Twice each prompt's log odds of the right answer, once a constant bias is removed."""
    means = prompts.groupby("key")["logit_before"].mean()
    centred = prompts["logit_before"] - (means.mean() if len(means) > 1 else 0)
    return 2 * np.where(prompts["key"] == "A", centred, -centred)


def _row(part: pd.DataFrame) -> dict[str, Any]:
    """Summarise one dose: its effect, its controls' null bounds, and its share of a text edit."""
    own = part[part["kind"] == "fitted"]
    text = part[part["kind"] == "text"]
    clusters = trials.clusters(own)
    effect = intervals.mean(own["change"].to_numpy(), clusters)
    row = {"n": len(own), **effect.columns("effect")}
    if "median" in part:
        row |= _factors(part, clusters)
    else:
        row |= intervals.mean(own["delta_p"].to_numpy(), clusters).columns("delta_p")
    bounds = {}
    for kind in _CONTROLS:
        control_effects = part[part["kind"] == kind].groupby("control")["change"].mean()
        if len(control_effects):
            bounds[f"{kind}_bound"] = intervals.null_bound(control_effects.to_numpy())
    bound = np.max([ROUNDING, *bounds.values()]) if bounds else np.nan
    is_beyond = bool(effect.value > bound and effect.low > 0) if bound > 0 else pd.NA
    row |= bounds | {"bound": bound, "beyond_controls": is_beyond}
    if len(text):
        row |= intervals.mean(text["change"].to_numpy(), clusters).columns("text_effect")
        row |= _share_of_text(own["change"], text["change"], clusters).columns("share_of_text")
    if len(text) and "delta_p" in part:
        row |= _share_of_text(own["delta_p"], text["delta_p"], clusters).columns("share_of_text_p")
    return row


def _share_of_text(steered: pd.Series, edited: pd.Series, clusters: intervals.Clusters) -> Estimate:
    """Divide the effect of steering by that of editing the text, if the latter is clear."""
    text_effect = intervals.mean(edited.to_numpy(), clusters)
    if not text_effect.low > max(edited.mean() / 2, ROUNDING):
        return Estimate(np.nan)
    return intervals.ratio(steered.to_numpy(), edited.to_numpy(), clusters)


def _factors(part: pd.DataFrame, clusters: intervals.Clusters) -> dict[str, float]:
    """Give the factor by which each kind of edit changes the median answer."""
    logs = part["logit"] - part["logit_before"]
    own = part[part["kind"] == "fitted"]
    row = {"written": np.exp(np.log(own["written"]).mean())} if "written" in part else {}
    for kind, name in {"fitted": "factor", "text": "text_factor"}.items():
        if len(changes := logs[part["kind"] == kind].to_numpy()):
            mean = intervals.mean(changes, clusters)
            row |= Estimate(*np.exp([mean.value, mean.low, mean.high])).columns(name)
    if len(changes := logs[part["kind"] == "random"].to_numpy()):
        row["random_factor"] = np.exp(changes.mean())
    return row | {"mass": own["mass"].mean()}
