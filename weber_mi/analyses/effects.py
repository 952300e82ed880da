"""Does a shift of the code move the answer the way it should, and by more than its controls?"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, log_expit

from weber_mi.analyses import trials
from weber_mi.analyses.answer import Answer, Judgement
from weber_mi.analyses.paper.causal import CONDITION
from weber_mi.core.errors import require
from weber_mi.core.estimate import Estimate
from weber_mi.core.tabular import Result, Shifts
from weber_mi.stats import intervals

ROUNDING = 1e-4
"""A smaller change in log odds may come from the arithmetic alone."""
_CONTROLS = ("random", "shuffled")


@dataclass(frozen=True, eq=False)
class Effects(Result):
    """A row for each dose. Changes are positive where they go the way that they should.

    `effect` is the mean change in log odds or, for an ablation, the log-probability that the right
    answer loses. `delta_p` is the change in probability. `random_bound` and `shuffled_bound` are
    the effects that 95% of such controls stay below, and `beyond_controls` says that `effect` is
    above both, and clear of zero. `text_effect` is that of really editing the prompt;
    `share_of_text` and `share_of_text_p` divide by it, in log odds and in probability.
    """

    def tables(self) -> dict[str, pd.DataFrame]:
        return {"shifts": self.table}


def effects(shifts: Shifts) -> Effects:
    """The result of `lm.shift` or `lm.ablate`, with intervals over distinct pairs of operands.

    Its table in a run is `shifts`. A run's table `effects` is another thing: the paper's H6.
    """
    require(shifts, Shifts, "the result of lm.shift or lm.ablate")
    table = shifts.table
    before, after = (table["expected"] * table[name] for name in ("logit_before", "logit"))
    # Removing an operand raises some prompts' odds as much as it lowers others', so that only a
    # proper score shows the loss.
    lost = log_expit(-before) - log_expit(-after)
    table = table.assign(
        change=lost.where(table["dose"].isin(["ablated", "worse"]), after - before),
        delta_p=table["expected"] * (expit(table["logit"]) - expit(table["logit_before"])),
    )
    keys = [*CONDITION, "dose"]
    groups = table.groupby(keys, sort=False)
    return Effects(pd.DataFrame(dict(zip(keys, k, strict=True)) | _row(part) for k, part in groups))


def judge_cause(shifts: Shifts) -> Judgement:
    result = effects(shifts)
    return Judgement({"causal": causal_answer(result.table)}, result.tables())


def causal_answer(shifts: pd.DataFrame) -> Answer:
    """From the rows of one direction, pushed down and up. The weaker push decides."""
    if set(shifts["dose"]) != {"down", "up"} or shifts["bound"].isna().any():
        return Answer(
            "cannot_tell", "It needs lm.shift of a direction, with controls and no doses."
        )
    if max(shifts["effect"].abs().max(), shifts["bound"].max()) <= ROUNDING:
        return Answer("cannot_tell", "No edit of that token and layer reaches the answer at all.")
    down, up = (shifts[shifts["dose"] == dose].iloc[0] for dose in ("down", "up"))
    weaker = min(down, up, key=lambda row: row["effect"] - row["bound"])
    moves = [f"{Estimate.of(row, 'effect'):z.3f}" for row in (down, up)]
    evidence = (
        f"At layer {up['layer']}, the log odds follow a push down by {moves[0]} and a push up by "
        f"{moves[1]}; the controls set the bars at {down['bound']:.3f} and {up['bound']:.3f}."
    )
    answer = Answer("cannot_tell", evidence, "change in log odds", Estimate.of(weaker, "effect"))
    if shifts["beyond_controls"].all():
        return answer._replace(answer="yes")
    return (
        answer._replace(answer="no") if (shifts["effect_high"] < shifts["bound"]).any() else answer
    )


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
        **intervals.mean(own["delta_p"].to_numpy(), clusters).columns("delta_p"),
        **bounds,
        "bound": bound,
        "beyond_controls": bool(effect.value > bound and effect.low > 0) if bound > 0 else pd.NA,
    }
    if len(text):
        row |= intervals.mean(text["change"].to_numpy(), clusters).columns("text_effect")
        for name, column in {"share_of_text": "change", "share_of_text_p": "delta_p"}.items():
            ours, real = own[column].to_numpy(), text[column].to_numpy()
            clear = intervals.mean(real, clusters).low > max(real.mean() / 2, ROUNDING)
            row |= (intervals.ratio(ours, real, clusters) if clear else Estimate(np.nan)).columns(
                name
            )
    return row
