"""Does a cue decide? Accuracy where each one agrees with the magnitude, and where it misleads."""

import numpy as np
import pandas as pd

from weber_mi.core.estimate import Estimate
from weber_mi.core.scales import COVARIATE
from weber_mi.experiments.choices.margins import is_trap, pooled
from weber_mi.stats import intervals
from weber_mi.stats.exponent import FEWEST_PAIRS
from weber_mi.stimuli.cues import cue_signs, roundness

FREQUENCY, ROUNDNESS = f"{COVARIATE}frequency", f"{COVARIATE}roundness"
AMONG_DECIMALS = "length, among decimals"
ONE_UNIT = "a shared unit"
"""Stands for no cue, but sets pairs in one unit against those in two."""
_FEWEST_PAIRS = 5


def with_roundness(pairs: pd.DataFrame) -> pd.DataFrame:
    """With each operand's roundness as a covariate, where no frequency was measured."""
    if f"{FREQUENCY}_larger" in pairs:
        return pairs
    sides = ("smaller", "larger")
    return pairs.assign(**{f"{ROUNDNESS}_{s}": roundness(pairs[f"numeral_{s}"]) for s in sides})


def cue_table(pairs: pd.DataFrame) -> pd.DataFrame:
    """A row for each cue that misleads on some of these `margins`.

    A cue is read in the direction in which it agrees more often, unless the choices clearly follow
    the other. It `decides` if they are worse than guesses where it misleads, and clearly better
    where it agrees.
    """
    signs = _signs(pairs)
    if not is_trap(pairs).all():
        among_decimals = signs["length"] * is_trap(pairs)
        signs = signs.mul(~is_trap(pairs), axis=0).assign(**{AMONG_DECIMALS: among_decimals})
    if pairs["crossed"].any():
        signs[ONE_UNIT] = np.where(pairs["crossed"], -1, 1)
    rows = []
    for cue, sign in signs.items():
        sides = [pairs[sign > 0], pairs[sign < 0]]
        if cue != ONE_UNIT:
            sides.sort(key=len, reverse=True)
        if not all(map(_can_be_judged, sides)):
            continue
        agrees, misleads = map(_accuracy, sides)
        if cue != ONE_UNIT and agrees.high < 0.5:
            agrees, misleads, sides = misleads, agrees, sides[::-1]
        example = sides[1].sort_values("correct", kind="stable").iloc[0]
        decides = misleads.high < min(0.5, agrees.low) and agrees.value > 0.5
        rows.append(
            {"cue": cue, "agreeing_pairs": len(sides[0]), **agrees.columns("agrees")}
            | {"misleading_pairs": len(sides[1]), **misleads.columns("misleads")}
            | {"decides": decides and cue != ONE_UNIT}
            | {"example": f"{example.text_larger} against {example.text_smaller}"}
        )
    return pd.DataFrame(rows)


def _can_be_judged(pairs: pd.DataFrame) -> bool:
    """Whether they are several, and in both orders: a bias for one place would pass for a cue."""
    first = pairs["first_judgements"].sum() / max(pairs["weight"].sum(), 1)
    return len(pairs) >= _FEWEST_PAIRS and 0.2 < first < 0.8


def _signs(pairs: pd.DataFrame) -> pd.DataFrame:
    """For each pair and cue: 1 if the larger operand has more of it, and -1 if it has less."""
    orders = [
        pairs.rename(columns=lambda name, a=a, b=b: name.replace(a, "_a").replace(b, "_b"))
        for a, b in (("_larger", "_smaller"), ("_smaller", "_larger"))
    ]
    return cue_signs(pd.concat(orders, ignore_index=True)).iloc[: len(pairs)].set_axis(pairs.index)


def _accuracy(pairs: pd.DataFrame) -> Estimate:
    """Wilson's interval, or the one that counts operands and wordings where that is wider."""
    correct, judgements = pairs["correct"].to_numpy(), pairs["judgements"].to_numpy()
    share = np.average(correct, weights=judgements)
    independent = judgements.sum() if judgements.mean() > 2 else len(pairs)
    plain = intervals.wilson(share, independent)
    if len(pairs) < FEWEST_PAIRS:
        return plain
    wide = pooled(share, judgements * (correct - share) / judgements.sum(), pairs)
    return Estimate(
        plain.value, max(min(plain.low, wide.low), 0), min(max(plain.high, wide.high), 1)
    )


def deciding_cue(cues: pd.DataFrame) -> pd.Series | None:
    """The row of the cue that decides most clearly, traps aside."""
    deciding = cues[cues["decides"] & (cues["cue"] != AMONG_DECIMALS)] if len(cues) else cues
    if deciding.empty:
        return None
    return deciding.loc[(deciding["agrees"] - deciding["misleads"]).idxmax()]


def cue_in_words(row: pd.Series) -> str:
    """A clause with a cue's two accuracies."""
    return (
        f"it is right on {row.agrees:.0%} of the {row.agreeing_pairs:,} pairs where that cue "
        f"agrees with the magnitude, and on {row.misleads:.0%} of the {row.misleading_pairs:,} "
        "where it "
        f"misleads, such as {row.example}"
    )
