"""The verdict on Weber's law, which rests on errors."""

import numpy as np
import pandas as pd

from weber_mi.core.estimate import Estimate
from weber_mi.core.questions import Answer, cannot_tell, unsettled
from weber_mi.experiments.choices.accounts import MAGNITUDE, SHORTCUTS_IN_WORDS, unbeaten_shortcut
from weber_mi.experiments.choices.psychophysics import Psychophysics
from weber_mi.figures.cells import cell
from weber_mi.stats.intervals import FEWEST_WORDINGS

TOLERANCE = 0.25
"""How far k may be from 1 under Weber's law."""
BAND = (1 - TOLERANCE, 1 + TOLERANCE)


def judge_weber(found: Psychophysics) -> Answer:
    """A yes needs a k near 1 that holds across the range, and a ratio that beats the shortcuts."""
    row, k = found.support["errors"].iloc[0], found.k_errors
    if k.status != "ok":
        return _without_an_exponent(row)
    evidence = (
        f"On {scope(row)}, it errs in {row.errors:,} of {row.judgements:,} {_judged(row)}. The "
        f"difference that it needs grows as size to the power k = {k:z.2f}, where Weber's law is 1 "
        "and a fixed difference 0."
    )
    if found.table["within_units"].any():
        evidence += " That is within a unit."
    words = f"k = {k:z.2f}" if k.high - k.low < 0.5 else f"k = {k:z.1f}"
    answer = cannot_tell(unsettled(k, 2 * TOLERANCE), evidence, k)
    answer = answer._replace(control_effect=0.0, compared_with="a fixed difference")

    def because(why: str, in_words: str) -> Answer:
        return answer._replace(evidence=f"{evidence} {why}".strip(), in_words=in_words)

    small, large, bend = (Estimate.of(row, name) for name in ("k_small", "k_large", "bend"))
    bends = not bend.low <= 0 <= bend.high
    halves = f"It is {small:z.1f} below {cell(round(row.middle))}, and {large:z.1f} above."
    accounts = found.support["error_accounts"]
    if shortcut := better_shortcut(accounts):
        why = f"But {shortcut} predicts the errors better than any k."
        answer = answer._replace(answer="no" if _is_outside(k) else "cannot_tell", reason="rival")
        return because(why, "a shortcut explains its errors")
    if _wordings_disagree(found.table):
        ks = found.table.dropna(subset="k_errors")
        listed = ", ".join(f"{w.k_errors:z.2f} in {w.task}" for w in ks.itertuples())
        why = f"The wordings disagree: it is {listed}. More wordings would settle it."
        return because(why, "")._replace(reason="too_few_data")
    if _is_outside(k):
        return because(halves if bends else "", f"{_way(k)}: {words}")._replace(answer="no")
    if bends and (_is_outside(small) or _is_outside(large)):
        words = (
            f"uneven: {words}, from {small.value:z.1f} for small sizes to {large.value:z.1f} for "
            "large"
        )
        return because(halves, words)._replace(answer="no")
    if not BAND[0] <= k.low <= k.high <= BAND[1]:
        why = f"The interval is neither within {TOLERANCE} of 1 nor wholly outside that."
        # An interval that leaves out 1 says which way it departs, though not by how much.
        way = "" if k.low <= 1 <= k.high else _way(k)
        if answer.reason == "in_between":
            return because(why, f"{way or 'in between'}: {words}")
        more = "wordings or pairs" if row.wordings >= FEWEST_WORDINGS else "trials"
        return because(f"{why} More {more} would settle it.", f"{way or 'cannot tell'}: {words}")
    if bends and not all(BAND[0] <= half.value <= BAND[1] for half in (small, large)):
        why = f"But it may not hold across the range. {halves} More pairs would settle it."
        return because(why, f"cannot tell: {words}")._replace(reason="too_few_data")
    if shortcut := unbeaten_shortcut(accounts):
        return because(f"But {shortcut}.", "")._replace(reason="rival")
    why = "It holds for small and large sizes, and the ratio beats every shortcut on the errors."
    return because(why, f"yes: {words}")._replace(answer="yes")


def better_shortcut(accounts: pd.DataFrame) -> str:
    """The best single shortcut that beats the magnitude with any k, in words, if there is one."""
    single = ~accounts["account"].isin([*MAGNITUDE, "all_shortcuts"])
    better = accounts[single & accounts["beats_power"]].sort_values("held_out_r2")
    return SHORTCUTS_IN_WORDS[better["account"].iloc[-1]] if len(better) else ""


def _judged(row: pd.Series) -> str:
    return "pairs, each judged over both orders" if row.both_orders else "trials"


def scope(row: pd.Series) -> str:
    """The range and the wordings of a row of `errors`."""
    wordings = "one wording" if row.wordings == 1 else f"{row.wordings} wordings"
    return (
        f"{'numerals ' * bool(row.of_numerals)}{cell(row.smallest)} to {cell(row.largest)} in "
        f"{wordings}"
    )


def _without_an_exponent(row: pd.Series) -> Answer:
    more = "More trials, on closer pairs and at more sizes, would settle it."
    if pd.isna(row.largest_fraction):
        return cannot_tell("too_few_data", f"There is no k, because {row.note}. {more}")
    bound = f"{100 * row.largest_fraction:.2g}%"
    evidence = (
        f"On {scope(row)}, it errs in {row.errors:,} of {row.judgements:,} {_judged(row)}, so any "
        f"Weber fraction is below {bound}, at 75% right."
    )
    if row.exact:
        evidence += (
            f" It is exact: it is right on {row.finest_accuracy:.0%} of the closest pairs of "
            "large values, so no threshold shows."
        )
        return Answer("no", evidence, in_words=f"exact to {cell(row.largest)}")
    answer = cannot_tell("too_few_data", f"{evidence} There is no k, because {row.note}. {more}")
    return answer._replace(in_words=f"cannot tell: its fraction is below {bound}")


def _way(k: Estimate) -> str:
    return "steeper" if k.value > 1 else "shallower"


def _is_outside(k: Estimate) -> bool:
    return k.high < BAND[0] or k.low > BAND[1]


def _wordings_disagree(table: pd.DataFrame) -> bool:
    """Whether the wordings clearly differ, and are too few for the interval to count that."""
    ks = table.dropna(subset="k_errors")
    apart = ks["k_errors_low"].max() > ks["k_errors_high"].min()
    return len(table) < FEWEST_WORDINGS and apart and np.ptp(ks["k_errors"]) > TOLERANCE
