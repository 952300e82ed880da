"""Does a shift of the code move the answer the way it should, and by more than its controls?"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy.special import expit, log_expit

from weber_mi.core.errors import InputError
from weber_mi.core.estimate import Estimate
from weber_mi.core.questions import Answer, Judgement, cannot_tell
from weber_mi.core.tabular import CONDITION, Result, Shifts, on_log_scale
from weber_mi.experiments.shared import trials
from weber_mi.experiments.shared.wording import worded
from weber_mi.stats import intervals
from weber_mi.stats.interchange import LEAST_SHARE, can_divide_by, change

ROUNDING = 1e-4
"""A smaller change in log odds may come from the arithmetic alone."""
_CONTROLS = ("random", "shuffled")
LOSSES = ("ablated", "worse")
"""The doses whose effect is the log-probability that the right answer loses."""


@dataclass(frozen=True, eq=False)
class Effects(Result):
    """What `wm.effects` returns: how far an edit of the states moves the answer, by dose.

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
    """Measure how far an edit of the states moves the answer, and whether it beats its controls.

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
    before, after = (table["expected"] * table[name] for name in ("logit_before", "logit"))
    if "median" in table:
        lost = (table["logit"] - table["logit_before"]).abs()
    else:
        # Removing an operand raises some prompts' odds as much as it lowers others', so that only a
        # proper score shows the loss.
        lost = log_expit(-before) - log_expit(-after)
        table["delta_p"] = table["expected"] * (
            expit(table["logit"]) - expit(table["logit_before"])
        )
    table["change"] = lost.where(table["dose"].isin(LOSSES), after - before)
    keys, place = [*CONDITION, "dose"], list(table.columns.intersection(["at"]))
    groups = (part for _, part in table.groupby([*keys, *place], sort=False))
    rows = (p[keys].iloc[0].to_dict() | _row(p) | p[place].iloc[0].to_dict() for p in groups)
    return Effects(pd.DataFrame(rows))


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
    """From one code at one place, moved down and up. The weaker move decides.

    It is never no: the number may be read from another token, or before that layer.
    """
    both_ways = len(doses) > 1 and not doses["dose"].isin(LOSSES).any()
    if not both_ways or doses["bound"].isna().any() or not doses["dose"].is_unique:
        return cannot_tell(
            "not_measured", "It needs lm.interchange, or lm.shift of one code with controls."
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
    share, row = shares[weakest], doses.iloc[weakest]
    whole = (
        "the effect of editing the text" if "text_effect" in doses else "the gap between answers"
    )
    beaten = "beats" if doses["beyond_controls"].all() else "does not clearly beat"
    evidence = (
        f"At layer {row['layer']}, the weaker push ({row['dose']}) has {share:z.0%} of {whole}, "
        f"where a yes needs {LEAST_SHARE:.0%}, and the code {beaten} its control directions."
    )
    answer = cannot_tell("rival" if share.low >= LEAST_SHARE else "too_few_data", evidence, share)
    answer = answer._replace(measure=f"share of {whole}", layers=str(row["layer"]))
    if doses["beyond_controls"].all() and share.low >= LEAST_SHARE:
        answer = answer._replace(answer="yes")
    else:
        answer = answer._replace(evidence=f"{evidence} One token at one layer can't show a no.")
    yes, needs = f"yes, at layer {row['layer']}", "interchanges on a task that it can do"
    return worded(answer, f"{share:z.0%} of {whole}", yes=yes, needs=needs)


def _share(dose: pd.DataFrame) -> Estimate:
    """A dose's effect over that of its real edit or, without one, over the gap between answers."""
    own, text = (dose[dose["kind"] == kind] for kind in ("fitted", "text"))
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
    own, text = (part[part["kind"] == kind] for kind in ("fitted", "text"))
    clusters = trials.clusters(own)
    effect = intervals.mean(own["change"].to_numpy(), clusters)
    bounds = {
        f"{kind}_bound": intervals.null_bound(means.to_numpy())
        for kind in _CONTROLS
        if len(means := part[part["kind"] == kind].groupby("control")["change"].mean())
    }
    bound = np.max([ROUNDING, *(bounds.values() or [np.nan])])
    row = {
        "n": len(own),
        **effect.columns("effect"),
        **(
            _factors(part, clusters)
            if "median" in part
            else intervals.mean(own["delta_p"].to_numpy(), clusters).columns("delta_p")
        ),
        **bounds,
        "bound": bound,
        "beyond_controls": bool(effect.value > bound and effect.low > 0) if bound > 0 else pd.NA,
    }
    if len(text):
        row |= intervals.mean(text["change"].to_numpy(), clusters).columns("text_effect")
        for name, column in {"share_of_text": "change", "share_of_text_p": "delta_p"}.items():
            if column not in part:
                continue
            ours, real = own[column].to_numpy(), text[column].to_numpy()
            clear = intervals.mean(real, clusters).low > max(real.mean() / 2, ROUNDING)
            row |= (intervals.ratio(ours, real, clusters) if clear else Estimate(np.nan)).columns(
                name
            )
    return row


def _factors(part: pd.DataFrame, clusters: intervals.Clusters) -> dict[str, float]:
    """By what factor each kind of edit changes the median answer."""
    logs, own = part["logit"] - part["logit_before"], part[part["kind"] == "fitted"]
    row = {"written": np.exp(np.log(own["written"]).mean())} if "written" in part else {}
    for kind, name in {"fitted": "factor", "text": "text_factor"}.items():
        if len(changes := logs[part["kind"] == kind].to_numpy()):
            mean = intervals.mean(changes, clusters)
            row |= Estimate(*np.exp([mean.value, mean.low, mean.high])).columns(name)
    if len(changes := logs[part["kind"] == "random"].to_numpy()):
        row["random_factor"] = np.exp(changes.mean())
    return row | {"mass": own["mass"].mean()}
