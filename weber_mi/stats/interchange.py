"""How closely patching activations does what editing the text does.

Each function takes rows of `Interchanges`, whose clusters are the values of operand A.
"""

import numpy as np
import pandas as pd
from jaxtyping import Float

from weber_mi.core.estimate import Estimate
from weber_mi.stats import intervals

SCALES = ("linear", "log", "curve")
"""The hypotheses that are functions of the magnitude, and not of its spelling."""
LEAST_SHARE = 0.2
"""A representation counts as used if it does at least this much of what editing the text does."""
LEAST_TEXT_EFFECT = 0.1
"""In log odds. A smaller effect of editing the text is not worth taking shares of."""
_AS_GOOD = 0.05
"""Places whose matches differ by less than this are as good as each other."""
TRIVIAL_LEAD = 0.02
"""A smaller lead in match beats no account, however certain it is."""

Values = Float[np.ndarray, " swap"]


def change(rows: pd.DataFrame, column: str = "logit") -> Values:
    """The change in log odds, positive where it goes the way that it should."""
    return rows["expected"].to_numpy() * (rows[column].to_numpy() - rows["logit_before"].to_numpy())


def text_effect(rows: pd.DataFrame) -> Estimate:
    return intervals.mean(change(rows, "logit_text"), _clusters(rows))


def can_divide_by(effect: Estimate) -> bool:
    """Whether an effect is large and certain enough for a share of it to have an interval."""
    return effect.low > max(LEAST_TEXT_EFFECT, effect.value / 3)


def share(rows: pd.DataFrame, minus: pd.DataFrame | None = None) -> Estimate:
    """The mean effect over that of editing the text, or its lead over a control's effect."""
    own = change(rows) - (0 if minus is None else change(minus))
    return intervals.ratio(own, change(rows, "logit_text"), _clusters(rows))


def match(rows: pd.DataFrame) -> Estimate:
    """One minus the mean miss, as a share of the text's mean absolute effect.

    It is 1 if every prompt gets the log odds of its edited text, and 0 if nothing moves. Unlike
    the share, it falls when a step goes too far on some prompts and not far enough on others.
    """
    size = abs(change(rows, "logit_text"))
    return intervals.ratio(size - _misses(rows), size, _clusters(rows))


def lead(rows: pd.DataFrame, other: pd.DataFrame) -> Estimate:
    """One step's match minus another's, on the same swaps."""
    size = abs(change(rows, "logit_text"))
    return intervals.ratio(_misses(other) - _misses(rows), size, _clusters(rows))


def beats(rows: pd.DataFrame, other: pd.DataFrame) -> bool:
    """Apply the one-standard-error rule of cross-validation, since a match is held out.

    Asking for a whole 95% interval would name a simple account whenever the swaps are few.
    """
    advantage = lead(rows, other)
    standard_error = (advantage.high - advantage.low) / 4
    return advantage.value > max(standard_error, TRIVIAL_LEAD)


def unbeaten(layer: pd.DataFrame) -> list[str]:
    """List the hypotheses that none beats at one layer, by lowest rank and then best match."""
    parts = {str(name): part for name, part in layer.groupby("account", sort=False)}
    miss = {name: _misses(part).mean() for name, part in parts.items()}
    closest_first = sorted(parts, key=miss.__getitem__)
    names = [
        a
        for a in parts
        if not any(beats(parts[b], parts[a]) for b in closest_first if miss[b] < miss[a])
    ]
    return sorted(names, key=lambda a: (parts[a]["rank"].iloc[0], miss[a]))


def tied(layer: pd.DataFrame) -> list[str]:
    """List the hypotheses that the best at one layer does not lead by a whole 95% interval."""
    parts = {str(name): part for name, part in layer.groupby("account", sort=False)}
    best = min(parts.values(), key=lambda part: _misses(part).mean())
    leads = {name: lead(best, part) for name, part in parts.items()}
    return [name for name, gap in leads.items() if not (gap.low > 0 and gap.value > TRIVIAL_LEAD)]


def best_account(layer: pd.DataFrame) -> str:
    """Name the simplest hypothesis that none beats."""
    return unbeaten(layer)[0]


def computed_layers(rows: pd.DataFrame) -> pd.DataFrame:
    """The rows above the embedding where the true state still counts or, without any, all rows.

    At layer 0 a state is its token, so an account of spelling matches there by construction.
    """
    ceilings = _ceilings(rows)
    layers = [layer for layer, ceiling in ceilings.items() if layer and ceiling > LEAST_SHARE]
    return rows[rows["layer"].isin(layers or ceilings)]


def deciding_layer(rows: pd.DataFrame) -> int:
    """The deepest computed layer at which the true state does about as well as at any.

    All that the model makes of the operand before it reads it is in place there. No account has a
    say, for the best fit is often where the states are still little more than their tokens.
    """
    ceilings = _ceilings(computed_layers(rows))
    return max(layer for layer in ceilings if ceilings[layer] >= max(ceilings.values()) - _AS_GOOD)


def _ceilings(rows: pd.DataFrame) -> dict[int, float]:
    """The true state's match at each layer."""
    true = rows[rows["kind"] == "true"]
    return {
        int(layer): float(np.nan_to_num(match(true[true["layer"] == layer]).value))
        for layer in true["layer"].unique()
    }


def choose_place(rows: pd.DataFrame) -> tuple[int, str, str]:
    """Choose the layer, tokens and hypothesis at which to test.

    Among the places within 0.05 of the best match, take the deepest layer, and then a single token.
    """
    groups = rows.groupby(["layer", "at", "account"], sort=False)
    matches = {place: np.nan_to_num(match(part).value) for place, part in groups}
    good = [place for place in matches if matches[place] >= max(matches.values()) - _AS_GOOD]
    layer, at, account = max(good, key=lambda place: (place[0], place[1] != "a", matches[place]))
    return int(layer), at, account


def _misses(rows: pd.DataFrame) -> Values:
    return abs(rows["logit"].to_numpy() - rows["logit_text"].to_numpy())


def _clusters(rows: pd.DataFrame) -> intervals.Clusters:
    return pd.factorize(rows["text_a"])[0]
