"""The verdicts on choices: can it compare, does confidence follow the ratio, and do errors?"""

from collections.abc import Sequence

import pandas as pd

from weber_mi.core.estimate import Estimate
from weber_mi.core.questions import Answer, Judgement, cannot_tell, unsettled
from weber_mi.core.tables import rows, stack
from weber_mi.core.tabular import Trials
from weber_mi.experiments.choices.ability import ONE_PLACE, judge_ability, mean_auc
from weber_mi.experiments.choices.accounts import MAGNITUDE, unbeaten_shortcut
from weber_mi.experiments.choices.cues import deciding_cue
from weber_mi.experiments.choices.margins import has_choices_only
from weber_mi.experiments.choices.psychophysics import GUESSES, Psychophysics, psychophysics
from weber_mi.experiments.choices.webers_law import judge_weber
from weber_mi.experiments.shared.sensitivity import LEAST_AUC, sensitivity
from weber_mi.experiments.shared.trials import scored
from weber_mi.stats.intervals import FEWEST_WORDINGS

_NOTABLE_R2 = 0.05
"""From this R² on, the evidence says how much the unit or format alone explains."""


def judge_choices(
    wordings: Sequence[Trials],
    others: Sequence[Trials] = (),
    frequency: pd.DataFrame | None = None,
) -> Judgement:
    """From wordings of one comparison. One of the `others` that asks for the smaller is a check."""
    found = psychophysics(wordings, frequency=frequency)
    area, influences = mean_auc(wordings, found.table)
    choices_only = all(has_choices_only(scored(trials.table)) for trials in wordings)
    answers = {"can_compare": judge_ability(found, area, choices_only=choices_only)}
    if bias := _prefers_the_larger(wordings[0], others):
        answers["can_compare"] = Answer("no", bias, area, in_words="no: it prefers the larger")
    if doubt := _doubt(found, answers["can_compare"]):
        answers |= {"ratio_dependent": doubt, "webers_law": doubt}
    else:
        answers |= {"ratio_dependent": _ratio(found), "webers_law": judge_weber(found)}
    if 1 < len(wordings) < FEWEST_WORDINGS:
        scope = f" This is about these {len(wordings)} wordings only."
        answers = {name: a._replace(evidence=a.evidence + scope) for name, a in answers.items()}
    influences = influences.assign(domain=found.table["domain"].iloc[0])
    return Judgement(answers, stack([found.tables(), {"influences": influences}]))


def _doubt(found: Psychophysics, ability: Answer) -> Answer | None:
    """Why neither confidence nor errors say anything of magnitude, if so."""
    area = ability.effect
    if area.high < 0.5 and area.value <= 1 - LEAST_AUC:
        return cannot_tell(
            "not_applicable",
            f"The choices are the reverse of the key (AUC {area:z.2f}). Check whether the question "
            "asks for the smaller value.",
        )
    if (cue := deciding_cue(rows(found.support, "cues"))) is not None:
        evidence = f"There is no k, because it goes by {cue.cue}."
        return cannot_tell("rival", evidence)._replace(in_words="a cue decides")
    if ability.answer == "no":
        return cannot_tell(
            "not_applicable", f"There is no k, as it can't compare. {ability.evidence}"
        )
    if pd.isna(area.value) and "errors" in found.support:
        return cannot_tell("too_few_data", ONE_PLACE)
    if found.k_errors == GUESSES:
        return cannot_tell("too_few_data", f"So far {GUESSES.reason}. More would settle it.")
    if "errors" not in found.support:
        return cannot_tell("not_applicable", "The task has no ratios.")
    return None


def _prefers_the_larger(first: Trials, others: Sequence[Trials]) -> str:
    """A sentence, if it picks the larger even when it is asked for the smaller."""
    mirrors = [trials for trials in others if trials.table["favours"].iloc[0] < 0]
    if mirrors and _is_lettered(first) and first.table["favours"].iloc[0] > 0:
        mirror = sensitivity(scored(mirrors[0].table))
        if mirror["auc_high"] < 0.5:
            return (
                "It prefers the larger whatever is asked: when asked for the smaller, its AUC is "
                f"{Estimate.of(mirror, 'auc'):z.2f}."
            )
    return ""


def _without_a_common_k(table: pd.DataFrame) -> Answer | None:
    """Why the wordings' confidence can't be pooled, if so. Enough of them are left to vary."""
    best, with_k = table.iloc[0], table[table["trend"] == "rises"].dropna(subset="k")
    if with_k.empty:
        if (table["trend"] == "unclear").any() or not table["note"].any():
            why = best.note or "the pairs are too few to set the ratio against its rivals"
            more = "More pairs, of more sizes and ratios, would settle it."
            return cannot_tell(
                "too_few_data", f"{_skill(best)}There is no k, because {why}. {more}"
            )
        answer = cannot_tell("not_applicable", f"{_skill(best)}There is no k, because {best.note}.")
        return answer._replace(in_words="no surer of far pairs" if best.trend != "rises" else "")
    few, disagree = len(table) < FEWEST_WORDINGS, f"{_skill(best)}The wordings disagree:"
    if len(with_k) <= len(table) / 2:
        other, one = table.drop(with_k.index).sort_values("trend").iloc[0], with_k.iloc[0]
        return cannot_tell(
            "too_few_data",
            f"{disagree} {one.task} gives k = {Estimate.of(one, 'k'):z.2f}, but in {other.task} "
            f"{other.note}. More pairs or wordings would settle it.",
        )
    if few and (with_k["k_high"] < 0.5).any() and (with_k["k_low"] > 0.5).any():
        listed = ", ".join(f"{row.k:z.2f} in {row.task}" for row in with_k.itertuples())
        return cannot_tell("too_few_data", f"{disagree} k is {listed}. More would settle it.")
    return None


def _is_lettered(trials: Trials) -> bool:
    """Whether a question names what to pick. A task with its own options has no such mirror."""
    return "option_a" not in trials.table or trials.table["option_a"].iloc[0][0] == "A"


def _skill(row: pd.Series) -> str:
    if not row.can_compare or pd.isna(row.auc):
        return ""
    how = "nearly perfectly" if row.auc >= 0.99 else "better than chance"
    right = f"{row.unbiased_accuracy:.0%} right without its bias"
    return f"It compares {how} (AUC {row.auc:.2f}, {right}). "


def _ratio(found: Psychophysics) -> Answer:
    if doubt := _without_a_common_k(found.table):
        return doubt
    if found.accounts.empty:
        return cannot_tell("too_few_data", "Testing the ratio's rivals takes more distinct pairs.")
    accounts = found.accounts.set_index("account")
    difference, shortcuts = accounts.loc["difference"], accounts.drop(list(MAGNITUDE))
    evidence = (
        f"On held-out pairs the ratio explains {accounts.loc['ratio', 'held_out_r2']:z.0%} of the "
        f"variance in how sure the choices are, and the difference {difference.held_out_r2:z.0%}."
    )
    if (constant := accounts.loc["constant", "held_out_r2"]) >= _NOTABLE_R2:
        evidence += (
            f" Both figures are flattered by {constant:.0%}, since it is surer in some units or "
            "formats than in others, whatever the values."
        )
    lead = Estimate.of(difference, "ratio_lead")
    answer = cannot_tell(unsettled(lead, 2 * _NOTABLE_R2), evidence, lead)
    lead_of_shortcut = shortcuts["held_out_r2"].max() - difference.held_out_r2
    answer = answer._replace(control_effect=lead_of_shortcut, compared_with="the best shortcut")
    k = f"k = {found.k:z.2f}"
    exponent = f"The difference that makes it equally sure grows as size to the power {k}."
    if difference.beats_ratio:
        return answer._replace(answer="no", evidence=f"{evidence} {exponent}", in_words=f"no: {k}")
    if not difference.beaten_by_ratio:
        more = " More pairs would settle it." if answer.reason == "too_few_data" else ""
        return answer._replace(evidence=f"{evidence} Neither is clearly better.{more}")
    if shortcut := unbeaten_shortcut(found.accounts):
        return answer._replace(
            evidence=f"The ratio beats the difference, but {shortcut}.", reason="rival"
        )
    rivals = f"Shortcuts explain at most {max(shortcuts['held_out_r2'].max(), 0):.0%}."
    evidence = f"{evidence} {rivals} {exponent}"
    return answer._replace(answer="yes", evidence=evidence, in_words=f"yes: {k}")
