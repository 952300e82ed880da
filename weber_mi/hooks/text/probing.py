"""Linear probes that decode a magnitude at each layer, with their errors on held-out stimuli."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from jaxtyping import Float

from weber_mi.core.activations import Activations
from weber_mi.core.scales import wide
from weber_mi.hooks.text.encoding import Encoder
from weber_mi.stats.ridge import cross_validated_ridge
from weber_mi.stimuli.domain import PAPER_SEED, Domain, is_built_in
from weber_mi.stimuli.mentions import Mention, Notation, form_of
from weber_mi.stimuli.openings import CONTEXTS
from weber_mi.stimuli.probes import Probes, cross, probes

FEWEST_VALUES = 30
"""A probe that is fitted to fewer magnitudes decodes none. On 26, GPT-2's reads "forty" as 250."""
_SENTENCES = 1600
_SPARE_TOKENS = 8


def probe_stimuli(domain: Domain, encoder: Encoder) -> Probes:
    """Choose the sentences that a probe is fitted on.

    They hold the listed items and two draws of the dense design, with its number words. A probe
    learns to ignore the context only from many, so our own domains get about fifty. Their sentences
    are drawn evenly on a log scale, so that the error is not that of the many large values alone.
    """
    designs = [probes(domain).items]
    if domain.dense:
        designs += [probes(domain, dense=True, seed=PAPER_SEED + draw).items for draw in (0, 1)]
    items = pd.concat(designs).drop_duplicates("text", ignore_index=True)
    items = items.drop(columns=["format", "part"], errors="ignore")
    if not (domain.dense and is_built_in(domain) and wide(items)):
        every = cross(domain.name, items, domain.carriers).table
        drawn = every.sample(min(len(every), _SENTENCES), random_state=PAPER_SEED)
        return _one_item_each(drawn, items, domain.name)
    # Spare tokens for the BOS, and for an item that takes more than the longest text does.
    room = encoder.context - _SPARE_TOKENS
    longest = max(items["text"], key=len)
    contexts = [x for x in CONTEXTS if len(encoder.tokenizer.tokenize(f"{x} {longest}")) <= room]
    carriers = [*domain.carriers, *(f"{context} {{x}}" for context in contexts)]
    every = cross(domain.name, items, carriers).table
    values = np.unique(items["value"])
    spacing = pd.Series(np.gradient(np.log(values)), values)
    # Weighted sampling without replacement (Efraimidis and Spirakis).
    keys = np.random.default_rng(PAPER_SEED).exponential(size=len(every))
    keys = keys / every["value"].map(spacing)
    # The listed items, which are round and so the commonest in texts, get a sentence at least.
    is_listed = every["item"] < len(designs[0])
    keys[keys[is_listed].groupby(every["item"]).idxmin()] = 0
    return _one_item_each(every.loc[keys.nsmallest(_SENTENCES).index], items, domain.name)


def _one_item_each(drawn: pd.DataFrame, items: pd.DataFrame, domain: str) -> Probes:
    """Make each sentence an item of its own, since the items have unequal numbers of them."""
    drawn = drawn.sort_index()
    sentences = drawn.assign(item=range(len(drawn))).reset_index(drop=True)
    return Probes(sentences, items.iloc[drawn["item"]].reset_index(drop=True), domain)


@dataclass(frozen=True)
class MagnitudeProbes:
    """A ridge probe for each layer, fitted to the log magnitude if the range is wide.

    Args:
        items: Those that the probes were fitted on, with their `form`.
        errors: A row for each `layer` and `form` of magnitude, and for "all". `error` is the median
            over `n` held-out sentences, as a factor or else in the base unit. `guessing` is the
            error of always answering with the median magnitude.
        held_out: What those sentences did not share with the fitted ones, in words.
    """

    items: pd.DataFrame
    notation: Notation
    logarithmic: bool
    layers: list[int]
    weights: Float[np.ndarray, "layer width"]
    intercepts: Float[np.ndarray, " layer"]
    errors: pd.DataFrame
    held_out: str

    @property
    def middle(self) -> float:
        """The mean of the fitted magnitudes, on the probes' scale."""
        values = self.items["value"]
        return float((np.log(values) if self.logarithmic else values).mean())

    @property
    def best_layer(self) -> int:
        """The layer whose probe has the least held-out error."""
        overall = self.errors[self.errors["form"] == "all"].set_index("layer")["error"]
        return int(overall.fillna(np.inf).idxmin())

    @property
    def base_unit(self) -> str:
        """The name of the unit in which values are given, if an item is written in it."""
        for (before, after), conversion in self.notation.units.items():
            if np.allclose(conversion, (1, 0)):
                written = self.items["text"][self.items["text"].str.endswith(f"{after}s")]
                return (before + after + "s" * bool(after and len(written))).strip()
        return ""

    def why_not_decoded(self, mention: Mention) -> str:
        """Say why the held-out error would not apply to a magnitude, if it would not."""
        values = self.items["value"]
        if values.nunique() < FEWEST_VALUES:
            return f"the probe has only {values.nunique()} values, and needs {FEWEST_VALUES}"
        if mention.form == "chosen":
            return ""
        if np.isnan(mention.value):
            return "it is not written as the probe's magnitudes are"
        if mention.form not in set(self.items["form"]):
            return f"the probe was not fitted to {mention.form}"
        if not values.min() <= mention.value <= values.max():
            return f"it is outside the probe's range, {values.min():,.10g} to {values.max():,.10g}"
        return ""


def fit_probes(activations: Activations) -> MagnitudeProbes:
    """Fit a probe to every sentence's activation at each layer, and cross-validate it."""
    items = activations.items.assign(form=activations.items["text"].map(form_of))
    logarithmic = wide(items)
    sentences = items.iloc[activations.probes["item"].to_numpy()]
    targets = sentences["value"].to_numpy(float)
    if logarithmic:
        targets = np.log(targets)
    contexts = activations.probes["carrier"].to_numpy()
    layers = activations.layer_numbers.tolist()
    fits = [
        cross_validated_ridge(states.reshape(len(targets), -1), targets, contexts)
        for states in activations.states
    ]

    misses = pd.concat(
        pd.DataFrame(
            {
                "layer": layer,
                "form": sentences["form"].to_numpy(),
                "error": abs(fit.held_out - targets),
                "guessing": abs(np.median(targets) - targets),
            }
        )
        for layer, fit in zip(layers, fits, strict=True)
    )
    errors = (
        pd.concat([misses.assign(form="all"), misses])
        .groupby(["layer", "form"], as_index=False)
        .agg(error=("error", "median"), guessing=("guessing", "median"), n=("error", "count"))
    )
    if logarithmic:
        errors[["error", "guessing"]] = np.exp(errors[["error", "guessing"]])
    return MagnitudeProbes(
        items=items,
        notation=Notation(items),
        logarithmic=logarithmic,
        layers=layers,
        weights=np.array([fit.weights for fit in fits]),
        intercepts=np.array([fit.intercept for fit in fits]),
        errors=errors,
        held_out="values in new sentences" if len(set(contexts)) > 1 else "values",
    )
