"""`weber-mi check`: a domain's stimuli as they were read, with no forward pass."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pandas as pd

from weber_mi.core.errors import NotApplicable
from weber_mi.stimuli.comparisons import comparisons, conversation_of
from weber_mi.stimuli.conversation import as_plain_text
from weber_mi.stimuli.cues import solving_cues
from weber_mi.stimuli.domain import Domain
from weber_mi.stimuli.probes import Probes, probes

if TYPE_CHECKING:
    from weber_mi.hooks.text.encoding import Encoder


def designs(domain: Domain, *, quick: bool, seed: int) -> dict[str, Probes]:
    dense = {"dense": probes(domain, dense=True, quick=quick, seed=seed)} if domain.dense else {}
    return {"listed": probes(domain), **dense}


def tasks(domain: Domain, seed: int) -> pd.DataFrame:
    """A row for each task: a prompt, its right answer, and any cue that solves the task alone."""
    examples = []
    for name in domain.tasks:
        table = comparisons(domain, name, seed=seed).table
        row = table.iloc[len(table) // 2]
        right = row["option_a"] if row["key"] == "A" else row["option_b"]
        answer = f"{right[0].strip()} or later" if "foil" in row else right[0].strip()
        cues = ", ".join(f"{cue} ({share:.0%})" for cue, share in solving_cues(table).items())
        examples.append((name, len(table), row["prompt"], answer, cues or "none"))
    columns = ["task", "prompts", "such as", "its key", "a cue that alone solves it"]
    return pd.DataFrame(examples, columns=columns)


def inputs(domain: Domain, seed: int, encoder: "Encoder | None") -> Iterator[tuple[str, str]]:
    """Each task's name, with all that the model reads for the prompt that `tasks` shows."""
    for name in domain.tasks:
        task = comparisons(domain, name, seed=seed)
        row = list(task.table.itertuples())[len(task) // 2]
        if encoder is None:
            told = conversation_of(row, question=not task.continuation)
            yield name, as_plain_text(str(row.prompt), *told)[0]
            continue
        from weber_mi.hooks.text.asking import Asker

        try:
            sentences = Asker(encoder, task, None).ask(row).sentences
        except NotApplicable as error:
            yield name, f"Nothing. {error}"
        else:
            yield from ((name, encoder.decode(sentence.tokens)) for sentence in sentences)


def encoder_of(model: str, trust_remote_code: bool) -> "Encoder":
    """A model's tokenizer, without its weights."""
    # Imported only now, since they take seconds.
    from weber_mi.hooks.loading.sources import resolve

    source = resolve(model)
    from weber_mi.hooks.loading.load import load_encoder

    return load_encoder(source, trust_remote_code)


def with_tokens(design: Probes, encoder: "Encoder") -> pd.DataFrame:
    """Each item's number of tokens, and the one that is read."""
    from weber_mi.hooks.text.encoding import read_probes

    by_item = read_probes(encoder, design.table)[1].groupby("item")
    read = by_item["token"].unique().map(lambda tokens: " or ".join(map(repr, tokens)))
    return design.items.assign(n_tokens=by_item["n_tokens"].max(), read=read)
