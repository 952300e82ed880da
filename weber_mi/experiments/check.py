"""`weber-mi check`: a domain's stimuli as they were read, with no forward pass."""

import pandas as pd

from weber_mi.stimuli.comparisons import comparisons
from weber_mi.stimuli.domain import Domain
from weber_mi.stimuli.probes import Probes, probes


def designs(domain: Domain, *, quick: bool, seed: int) -> dict[str, Probes]:
    dense = {"dense": probes(domain, dense=True, quick=quick, seed=seed)} if domain.dense else {}
    return {"listed": probes(domain), **dense}


def tasks(domain: Domain, seed: int) -> pd.DataFrame:
    """A row for each task, with one of its prompts and the right answer."""
    made = (comparisons(domain, name, seed=seed) for name in domain.tasks)
    rows = [(t.task, len(t), *t.table[["prompt", "key"]].iloc[len(t) // 2]) for t in made]
    return pd.DataFrame(rows, columns=["task", "prompts", "such as", "its key"])


def with_tokens(design: Probes, model: str, trust_remote_code: bool) -> pd.DataFrame:
    """Each item's number of tokens, and the one that is read. Only the tokenizer is loaded."""
    # Imported only now, since they take seconds.
    from weber_mi.hooks.encoding import read_probes
    from weber_mi.hooks.sources import resolve

    source = resolve(model)
    from weber_mi.hooks.loading import load_encoder

    by_item = read_probes(load_encoder(source, trust_remote_code), design.table)[1].groupby("item")
    read = by_item["token"].unique().map(lambda tokens: " or ".join(map(repr, tokens)))
    return design.items.assign(n_tokens=by_item["n_tokens"].max(), read=read)
