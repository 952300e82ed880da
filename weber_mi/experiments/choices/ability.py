"""Can the model compare at all? It must be sensitive to the magnitude, and not only to a cue."""

from collections.abc import Sequence

import pandas as pd

from weber_mi.core.estimate import Estimate
from weber_mi.core.questions import Answer, cannot_tell, unsettled
from weber_mi.core.tables import rows
from weber_mi.core.tabular import Trials
from weber_mi.experiments.choices.cues import AMONG_DECIMALS, ONE_UNIT, cue_in_words, deciding_cue
from weber_mi.experiments.choices.errors import FARTHER
from weber_mi.experiments.choices.margins import influence_rows, pooled
from weber_mi.experiments.choices.psychophysics import Psychophysics
from weber_mi.experiments.shared.sensitivity import LEAST_AUC
from weber_mi.experiments.shared.trials import NEARLY_ALL, scored
from weber_mi.stats import intervals
from weber_mi.stats.choices import auc_parts
from weber_mi.stats.exponent import FEWEST_PAIRS
from weber_mi.stimuli.cues import NUMERALS

ONE_PLACE = (
    "The right answer is always in one place, so a bias would pass for skill. Ask both orders."
)


def mean_auc(wordings: Sequence[Trials], table: pd.DataFrame) -> tuple[Estimate, pd.DataFrame]:
    """The mean of the wordings' AUCs, and the influences on it. `table` has their rows."""
    if table["auc"].isna().any():
        return Estimate.refused("the key never varies"), pd.DataFrame()
    parts = []
    for name, wording in zip(table["task"], wordings, strict=True):
        trials = scored(wording.table)
        trials = trials[trials["part"] != "rest"] if "part" in trials else trials
        values = auc_parts(trials["logit"].to_numpy(), (trials["key"] == "A").to_numpy())
        influence = (values - table["auc"].mean()) / len(values) / len(wordings)
        texts = {"text_smaller": trials["text_a"], "text_larger": trials["text_b"]}
        parts.append(pd.DataFrame(texts).assign(wording=name, influence=influence))
    pairs = pd.concat(parts)
    if len(table) == 1 and table["pairs"].item() < FEWEST_PAIRS:
        # A few pairs are no sample of operands, so only their trials' noise counts.
        return Estimate.of(table.iloc[0], "auc"), pd.DataFrame()
    influence = pairs["influence"].to_numpy()
    area = pooled(table["auc"].mean(), influence, pairs)
    area = Estimate(area.value, max(area.low, 0), min(area.high, 1))
    return area, influence_rows("can_compare", influence, pairs)


def judge_ability(found: Psychophysics, area: Estimate, *, choices_only: bool) -> Answer:
    """From the wordings' `psychophysics` and their mean AUC."""
    table, cues = found.table, rows(found.support, "cues")
    where = table["task"].iloc[0] if len(table) == 1 else f"{len(table)} wordings"
    right = table["unbiased_accuracy"].mean()
    evidence = f"In {where}, {right:.0%} of its single answers are right"
    if area.status != "ok":
        if "errors" in found.support:
            return cannot_tell("too_few_data", f"{evidence}. {ONE_PLACE}")
        return Answer("yes" if table["can_compare"].all() else "no", f"{evidence}.")
    if not choices_only:
        evidence += " once its lean towards one option is removed"
    evidence += f", and the AUC is {area:.2f}."
    result = Answer("yes", evidence, area, in_words=f"yes: AUC {area.value:.2f}")
    if (cue := deciding_cue(cues)) is not None:
        evidence += f" But it goes by {cue.cue}: {cue_in_words(cue)}."
        return result._replace(answer="no", evidence=evidence, in_words=f"no: it goes by {cue.cue}")
    if area.value < LEAST_AUC and found.k_errors.status == "ok":
        evidence += (
            f" That is below {LEAST_AUC}, but it does better on pairs that are further apart."
        )
        return cannot_tell("in_between", evidence, area)._replace(
            in_words=f"weakly: AUC {area.value:.2f}"
        )
    if area.high < LEAST_AUC:
        evidence += f" That is below {LEAST_AUC}."
        return result._replace(answer="no", evidence=evidence, in_words=f"no: AUC {area.value:.2f}")
    if area.value < LEAST_AUC or area.low <= 0.5:
        evidence += f" More pairs would show whether it reaches {LEAST_AUC}."
        return cannot_tell(unsettled(area, 0.1), evidence, area)
    by_name = {cue.cue: cue for _, cue in cues.iterrows()}
    if (cue := by_name.get(ONE_UNIT)) is not None and _is_unproven(cue):
        evidence += (
            f" But that is shown only within a unit, where it is {cue.agrees:.0%} right. It is "
            f"right on {cue.misleads:.0%} of the {cue.misleading_pairs} pairs whose units differ."
        )
        return cannot_tell("rival", evidence, area)._replace(in_words="only within a unit")
    if (cue := by_name.get(NUMERALS)) is not None and _is_unproven(cue):
        evidence += f" But it may go by {cue.cue}: {cue_in_words(cue)}."
        return cannot_tell("rival", evidence, area)._replace(
            in_words="only where the numerals agree"
        )
    if (cue := by_name.get(AMONG_DECIMALS)) is not None and cue.decides:
        evidence += (
            f" That is of whole numbers. Among decimals it goes by length: {cue_in_words(cue)}."
        )
    for _, row in rows(found.support, "errors").iterrows():
        if fails_far_pairs(row):
            evidence += (
                f" But it is right on only {row.far_accuracy:.0%} of the {row.far_pairs} "
                f"pairs beyond a ratio of {FARTHER}."
            )
    return result._replace(evidence=evidence)


def fails_far_pairs(errors: pd.Series) -> bool:
    """Whether a row of `errors` is clearly worse on the farthest pairs than on the near ones."""
    near = min(1 - errors.errors / errors.judgements, NEARLY_ALL)
    return (
        errors.far_pairs > 0 and intervals.wilson(errors.far_accuracy, errors.far_pairs).high < near
    )


def _is_unproven(cue: pd.Series) -> bool:
    """Whether it does worse where a cue misleads, and is not shown to beat a guess there."""
    return cue.misleads_low <= 0.5 and cue.misleads < cue.agrees_low
