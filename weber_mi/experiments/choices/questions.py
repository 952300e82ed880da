"""The verdicts on choices: do they follow the ratio, and do they follow Weber's law?"""

from collections.abc import Sequence

import pandas as pd

from weber_mi.core.estimate import Estimate
from weber_mi.core.questions import Answer, Judgement, cannot_tell, unsettled
from weber_mi.core.tabular import Trials
from weber_mi.experiments.choices.accounts import MAGNITUDE, SHORTCUTS_IN_WORDS
from weber_mi.experiments.choices.psychophysics import Psychophysics, psychophysics
from weber_mi.experiments.shared.sensitivity import LEAST_AUC, sensitivity
from weber_mi.experiments.shared.trials import scored

TOLERANCE = 0.25
"""How far k may be from 1 under Weber's law."""
_NOTABLE_R2 = 0.05
"""From this R² on, the evidence says how much the unit or format alone explains."""


def judge_choices(wordings: Sequence[Trials], others: Sequence[Trials] = ()) -> Judgement:
    """From wordings of one comparison. One of the `others` that asks for the smaller is a check."""
    found = psychophysics(wordings)
    tables = found.tables()
    if doubt := _doubt(found, wordings[0], others):
        answer = cannot_tell("too_few_data", doubt)
        return Judgement({"ratio_dependent": answer, "webers_law": answer}, tables)
    return Judgement({"ratio_dependent": _ratio(found), "webers_law": _weber(found)}, tables)


def _doubt(found: Psychophysics, first: Trials, others: Sequence[Trials]) -> str:
    """Why neither question can be answered, if so."""
    table = found.table
    best, with_k = table.iloc[0], table.dropna(subset="k")
    if best.auc_high < 0.5 and best.auc <= 1 - LEAST_AUC:
        return (
            f"The choices are the reverse of the key (AUC {Estimate.of(best, 'auc'):z.2f}). Check "
            "whether the question asks for the smaller value."
        )
    if with_k.empty:
        return f"{_skill(best)}There is no k, because {best.note}."
    if (table["trend"] == "falls").any() or len(with_k) < min(2, len(table)):
        other = table[table["k"].isna()].sort_values("trend").iloc[0]
        one = with_k.iloc[0]
        return (
            f"{_skill(best)}The wordings disagree: {one.task} gives k = "
            f"{Estimate.of(one, 'k'):z.2f}, but in {other.task} {other.note}."
        )
    if (with_k["k_high"] < 0.5).any() and (with_k["k_low"] > 0.5).any():
        listed = ", ".join(f"{row.k:z.2f} in {row.task}" for row in with_k.itertuples())
        return f"{_skill(best)}The wordings disagree: k is {listed}."
    mirrors = [each for each in others if each.table["favours"].iloc[0] < 0]
    if mirrors and _is_lettered(first) and first.table["favours"].iloc[0] > 0:
        mirror = sensitivity(scored(mirrors[0].table))
        if mirror["auc_high"] < 0.5:
            return (
                "It prefers the larger whatever is asked: when asked for the smaller, its AUC is "
                f"{Estimate.of(mirror, 'auc'):z.2f}."
            )
    return ""


def _is_lettered(trials: Trials) -> bool:
    """Whether a question names what to pick. A task with its own options has no such mirror."""
    return "option_a" not in trials.table or trials.table["option_a"].iloc[0][0] == "A"


def _skill(row: pd.Series) -> str:
    if not row.can_compare or pd.isna(row.auc):
        return ""
    how = "nearly perfectly" if row.auc >= 0.99 else "better than chance"
    right = f"{row.unbiased_accuracy:.0%} right without its bias"
    return f"It compares {how} (AUC {row.auc:.2f}, {right}). "


def _unbeaten_shortcut(found: Psychophysics) -> str:
    """A clause that names the best shortcut that the ratio has not beaten, if there is one."""
    accounts = found.accounts
    left = accounts[~accounts["account"].isin(MAGNITUDE) & ~accounts["beaten_by_ratio"]]
    if left.empty:
        return ""
    if left["beats_ratio"].any():
        left = left[left["beats_ratio"]]
    # One shortcut says more than all together, if it does about as well.
    named = left[left["winner"]] if left["winner"].any() else left
    best = named.loc[named["held_out_r2"].idxmax()]
    ratio = accounts.set_index("account").loc["ratio", "held_out_r2"]
    how = "predicts better" if best.beats_ratio else "can't be ruled out"
    return (
        f"{SHORTCUTS_IN_WORDS[best.account]} {how}: its R² on held-out pairs is "
        f"{best.held_out_r2:z.2f}, and the ratio's {ratio:z.2f}"
    )


def _ratio(found: Psychophysics) -> Answer:
    accounts = found.accounts.set_index("account")
    difference, shortcuts = accounts.loc["difference"], accounts.drop(list(MAGNITUDE))
    evidence = (
        f"On held-out pairs the ratio explains {accounts.loc['ratio', 'held_out_r2']:z.0%} of the "
        f"variance in how sure the choices are, and the difference {difference.held_out_r2:z.0%}."
    )
    if (constant := accounts.loc["constant", "held_out_r2"]) >= _NOTABLE_R2:
        evidence += (
            f" Each includes {constant:.0%} that comes from knowing only a pair's unit or format, "
            "such as whether it has decimals."
        )
    answer = cannot_tell("too_few_data", evidence, Estimate.of(difference, "ratio_lead"))
    lead_of_shortcut = shortcuts["held_out_r2"].max() - difference.held_out_r2
    answer = answer._replace(control_effect=lead_of_shortcut, compared_with="the best shortcut")
    if difference.beats_ratio:
        return answer._replace(answer="no")
    if not difference.beaten_by_ratio:
        return answer._replace(evidence=f"{evidence} Neither is clearly better.")
    if shortcut := _unbeaten_shortcut(found):
        return answer._replace(
            evidence=f"The ratio beats the difference, but {shortcut}.", reason="rival"
        )
    best = max(shortcuts["held_out_r2"].max(), 0)
    rivals = f"Shortcuts, such as the first digit that differs, explain at most {best:.0%}."
    if "first_digit" not in shortcuts.index:
        rivals = f"Shortcuts explain at most {best:.0%}."
    return answer._replace(answer="yes", evidence=f"{evidence} {rivals}")


def _weber(found: Psychophysics) -> Answer:
    k, each = found.k, found.table.dropna(subset="k")
    low, high = 1 - TOLERANCE, 1 + TOLERANCE
    evidence = f"k = {k:z.2f}, where Weber's law is 1 and a fixed difference 0"
    if each["within_units"].any():
        evidence = f"Within units, {evidence}"
    if len(each) > 1:
        evidence += f" ({', '.join(f'{row.task} {row.k:z.2f}' for row in each.itertuples())})"
    answer = cannot_tell(unsettled(k, 2 * TOLERANCE), f"{evidence}.", k)
    answer = answer._replace(control_effect=0.0, compared_with="a fixed difference")
    inside = (each["k_low"] >= low) & (each["k_high"] <= high)
    outside = (each["k_high"] < low) | (each["k_low"] > high)
    if k.high < low or k.low > high:
        if inside.any():
            return answer._replace(evidence=f"{evidence}. The wordings disagree.")
        return answer._replace(answer="no")
    if shortcut := _unbeaten_shortcut(found):
        return answer._replace(evidence=f"{evidence}. But {shortcut}.", reason="rival")
    if not (low <= k.low and k.high <= high):
        reach = f"The interval is neither within {TOLERANCE} of 1 nor wholly outside that"
        return answer._replace(evidence=f"{evidence}. {reach}.")
    if outside.any():
        return answer._replace(evidence=f"{evidence}. The wordings disagree.")
    if not found.accounts.set_index("account").loc["difference", "beaten_by_ratio"]:
        return answer._replace(evidence=f"{evidence}. But the difference can't be ruled out.")
    return answer._replace(answer="yes")
