"""`weber-mi check`: a domain's stimuli and what they can show, with no forward pass."""

from dataclasses import dataclass

import pandas as pd

from weber_mi.analyses.design import confounds, design_power
from weber_mi.hooks.encoding import Encoder, read_probes
from weber_mi.hooks.sources import resolve
from weber_mi.stimuli.probes import Probes, probes


@dataclass(frozen=True)
class Design:
    """With a model, `items` has each item's number of tokens, and the one that is read."""

    items: pd.DataFrame

    def confounds(self) -> pd.DataFrame:
        return confounds(self.items.drop_duplicates("value"))

    def power(self, simulations: int, seed: int) -> pd.DataFrame:
        return design_power(self.items, simulations, seed)


def designs(domain: str, model: str | None, *, quick: bool, seed: int) -> dict[str, Design]:
    """Only the model's tokenizer is loaded."""
    both = {"paper's": probes(domain), "dense": probes(domain, dense=True, quick=quick, seed=seed)}
    encoder = None
    if model:
        source = resolve(model)
        # Imported only now, since it takes seconds.
        from weber_mi.hooks.loading import load_encoder

        encoder = load_encoder(source)
    return {name: Design(_items(each, encoder)) for name, each in both.items()}


def _items(design: Probes, encoder: Encoder | None) -> pd.DataFrame:
    if encoder is None:
        return design.items
    by_item = read_probes(encoder, design.table)[1].groupby("item")
    read = by_item["token"].unique().map(lambda tokens: " or ".join(map(repr, tokens)))
    return design.items.assign(n_tokens=by_item["n_tokens"].max(), read=read)
