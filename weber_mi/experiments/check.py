"""`weber-mi check`: a domain's stimuli as they were read, with no forward pass."""

import pandas as pd

from weber_mi.stimuli.comparisons import comparisons
from weber_mi.stimuli.cues import solving_cues
from weber_mi.stimuli.domain import Domain
from weber_mi.stimuli.probes import Probes, probes


def designs(domain: Domain, *, quick: bool, seed: int) -> dict[str, Probes]:
    dense = {"dense": probes(domain, dense=True, quick=quick, seed=seed)} if domain.dense else {}
    return {"listed": probes(domain), **dense}


def tasks(domain: Domain, seed: int) -> pd.DataFrame:
    """A row for each task: a prompt, its right answer, and any cue that solves the task alone."""
    found = []
    for name in domain.tasks:
        table = comparisons(domain, name, seed=seed).table
        row = table.iloc[len(table) // 2]
        right = row["option_a"] if row["key"] == "A" else row["option_b"]
        answer = f"{right[0].strip()} or later" if "foil" in row else right[0].strip()
        cues = ", ".join(f"{cue} ({share:.0%})" for cue, share in solving_cues(table).items())
        found.append((name, len(table), row["prompt"], answer, cues or "none"))
    columns = ["task", "prompts", "such as", "its key", "a cue that alone solves it"]
    return pd.DataFrame(found, columns=columns)


def with_tokens(design: Probes, model: str, trust_remote_code: bool) -> pd.DataFrame:
    """Each item's number of tokens, and the one that is read. Only the tokenizer is loaded."""
    # Imported only now, since they take seconds.
    from weber_mi.hooks.loading.sources import resolve
    from weber_mi.hooks.text.encoding import read_probes

    source = resolve(model)
    from weber_mi.hooks.loading.load import load_encoder

    by_item = read_probes(load_encoder(source, trust_remote_code), design.table)[1].groupby("item")
    read = by_item["token"].unique().map(lambda tokens: " or ".join(map(repr, tokens)))
    return design.items.assign(n_tokens=by_item["n_tokens"].max(), read=read)
