"""Read a site of the model at a place in some texts."""

from collections.abc import Iterable, Sequence
from itertools import groupby, islice
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float

from weber_mi.core.activations import LEAST_DISTANCE, Activations, Distances, labelled_distances
from weber_mi.core.errors import InputError, unknown
from weber_mi.core.nodes import COMPONENTS, Node
from weber_mi.core.tabular import with_conditions
from weber_mi.core.task_states import TaskStates
from weber_mi.hooks.engine.executor import Executor
from weber_mi.hooks.engine.packing import Job
from weber_mi.hooks.kinds import require_decoder
from weber_mi.hooks.text.asking import Asker
from weber_mi.hooks.text.encoding import Encoder, read_probes
from weber_mi.hooks.text.places import Place, Text
from weber_mi.stimuli.probes import Probes
from weber_mi.stimuli.prompts import Prompts
from weber_mi.stimuli.templates import Span

_MOST_LAYERS = 10_000
"""No model has as many, so a longer list is refused without being read to its end."""


class _Captured(NamedTuple):
    states: Float[np.ndarray, "layer text width"]
    layers: list[int]
    component: str
    positions: list[range]


def positions_of(executor: Executor, texts: Sequence[Text], at: Place) -> list[range]:
    """The tokens that a place names in each text. An encoder's layers have no answer position."""
    if at in ("answer", "deciding", "last"):
        require_decoder(executor.kind, f"The place {at!r}")
    return [text.positions(at) for text in texts]


def reading(text: Text, position: int) -> Job:
    """The job that reads one token of a text."""
    return Job(text.up_to(position), text=text.tokens)


def capture_probes(
    executor: Executor,
    encoder: Encoder,
    probes: Probes,
    model: str,
    at: Place,
    site: str,
    layers: int | Iterable[int] | None,
) -> Activations:
    """`lm.capture` for probes. `n_tokens` counts the magnitude's tokens, whichever are read."""
    texts, table = _probe_texts(encoder, probes)
    captured = _capture(executor, texts, at, site, layers)
    table = table.assign(**_what_was_read(encoder, texts, captured.positions))
    return _as_activations(executor, captured, probes.items, table, probes.domain, model, at)


def probe_distances(executor: Executor, encoder: Encoder, probes: Probes, model: str) -> Distances:
    """Measure the distances of `capture_probes`'s residual stream, on the model's GPU if it can."""
    at = "a.last"
    if not executor.has_fp64_gpu:
        return capture_probes(executor, encoder, probes, model, at, "resid", None).distances()
    texts, table = _probe_texts(encoder, probes)
    positions = positions_of(executor, texts, at)
    table = table.assign(**_what_was_read(encoder, texts, positions))
    jobs = [reading(text, span[-1]) for text, span in zip(texts, positions, strict=True)]
    by_layer = []
    for states in executor.states(jobs, range(executor.n_blocks + 1), may_stay=True):
        by_item = states.to(executor.device).unflatten(0, (len(probes.items), -1))
        centroids = by_item.double().mean(dim=1)
        directions = centroids / centroids.norm(dim=1, keepdim=True)
        # pdist subtracts the rows, so identical activations tie exactly.
        both = torch.stack([torch.pdist(directions) ** 2 / 2, torch.pdist(centroids)])
        by_layer.append(both.masked_fill(both < LEAST_DISTANCE, 0))
    cosine, euclidean = torch.stack(by_layer, dim=1).cpu().numpy()
    return labelled_distances(
        cosine,
        euclidean,
        probes.items,
        table,
        probes.domain,
        model,
        layers=None,
        site="resid",
        at=at,
    )


def _probe_texts(encoder: Encoder, probes: Probes) -> tuple[list[Text], pd.DataFrame]:
    """Tokenise the probes, with the magnitude as operand A. The table says where that lies."""
    tokens, table = read_probes(encoder, probes.table)
    texts = [
        Text(tokens=t, operand_a=range(end + 1)[-count:], operand_b=range(0), answer=len(t) - 1)
        for t, end, count in zip(tokens, table["position"], table["n_tokens"], strict=True)
    ]
    return texts, table


def capture_task(
    executor: Executor,
    asker: Asker,
    model: str,
    at: Place,
    site: str,
    layers: int | Iterable[int] | None,
    sentence: str,
) -> TaskStates | Activations:
    """Do `lm.capture` for a task's prompts. A user's own with a `value` give `Activations`."""
    if sentence not in ("A", "B"):
        raise unknown("sentence", sentence, ("A", "B"))
    task = asker.task
    asked = asker.located(executor, asker.ask_all(), at)
    texts = [prompt.sentences[0 if sentence == "A" else -1] for prompt in asked]
    captured = _capture(executor, texts, at, site, layers)
    read = pd.DataFrame(_what_was_read(asker.encoder, texts, captured.positions), task.table.index)
    read["n_tokens"] = list(map(len, captured.positions))
    if isinstance(task, Prompts) and "value" in task.table:
        return _by_value(executor, asker, texts, captured, read, model, at)
    if task.likelihood:
        read["sentence"] = sentence
    ours = task.table.drop(columns=asker.conditions.columns)
    table = asker.labelled(pd.concat([ours, read], axis=1), range(len(read)))
    return TaskStates(table, captured.states, captured.layers, at, site, task.domain, model)


def _by_value(
    executor: Executor,
    asker: Asker,
    texts: Sequence[Text],
    captured: _Captured,
    read: pd.DataFrame,
    model: str,
    at: Place,
) -> Activations:
    """Arrange a table's activations from its smallest `value` to its largest.

    If every value has equally many rows, those are its carriers. Otherwise each row is an item.
    """
    rows = asker.table
    counts = rows["value"].value_counts()
    carriers = int(counts.iloc[0]) if counts.nunique() == 1 else 1
    # A carrier is the same template for every value, where the table allows.
    templates = pd.factorize(rows["template"])[0] if "template" in rows else np.zeros(len(rows))
    order = np.lexsort([templates, rows["value"]])

    probes = pd.DataFrame({"row": rows.index, "value": rows["value"], "sentence": rows["prompt"]})
    spans = list(map(_magnitude_span, rows.itertuples(), texts, captured.positions))
    probes["text"] = [
        prompt[s.start : s.end] for prompt, s in zip(rows["prompt"], spans, strict=True)
    ]
    probes["start"] = [span.start for span in spans]
    probes["end"] = [span.end for span in spans]
    probes = pd.concat([probes, read], axis=1).iloc[order].reset_index(drop=True)
    probes.insert(0, "item", probes.index // carriers)
    probes.insert(1, "carrier", probes.index % carriers)
    items = probes.loc[probes["carrier"] == 0, ["text", "value"]].assign(unit="")
    probes = with_conditions(probes, asker.conditions.drop(columns=["text", "value"]).iloc[order])
    probes = probes.join(rows.filter(["template"]).iloc[order].reset_index(drop=True))
    captured = captured._replace(states=captured.states[:, order])
    return _as_activations(
        executor, captured, items.reset_index(drop=True), probes, asker.task.domain, model, at
    )


def _magnitude_span(row: Any, text: Text, read: range) -> Span:
    """Find what names a prompt's item: the slot that is read or its only one, or else all of it."""
    for span, (_, tokens) in zip(row.spans, text.slots, strict=True):
        if read[-1] in tokens or len(row.spans) == 1:
            return span
    return Span("text", 0, len(row.prompt))


def _as_activations(
    executor: Executor,
    captured: _Captured,
    items: pd.DataFrame,
    probes: pd.DataFrame,
    domain: str,
    model: str,
    at: Place,
) -> Activations:
    n_layers, _, width = captured.states.shape
    states = captured.states.reshape(n_layers, len(items), -1, width)
    selected = captured.layers if n_layers <= executor.n_blocks else None
    return Activations(states, items, probes, domain, model, selected, captured.component, at)


def _what_was_read(encoder: Encoder, texts: Sequence[Text], spans: Sequence[range]) -> dict:
    read = [text.up_to(span[-1])[span.start :] for text, span in zip(texts, spans, strict=True)]
    spelt = {tokens: encoder.tokenizer.decode(list(tokens)) for tokens in set(read)}
    return {"token": [spelt[tokens] for tokens in read], "position": [span[-1] for span in spans]}


def _capture(
    executor: Executor,
    texts: Sequence[Text],
    at: Place,
    site: str,
    layers: int | Iterable[int] | None,
) -> _Captured:
    """Read the states. Several tokens give their mean, and a block's heads lie side by side."""
    nodes = _nodes(executor, site, layers)
    positions = positions_of(executor, texts, at)
    jobs = [reading(text, i) for text, span in zip(texts, positions, strict=True) for i in span]
    by_layer = {layer: list(own) for layer, own in groupby(nodes, lambda node: node.layer)}
    if nodes[0].component == "resid":
        states = executor.states(jobs, list(by_layer))
    else:
        values = executor.read_nodes(jobs, nodes)
        rows = [torch.column_stack([values[node] for node in own]) for own in by_layer.values()]
        if len({row.shape for row in rows}) > 1:
            raise InputError(f"The site {site!r} differs in width between layers. Name one layer.")
        states = torch.stack(rows)
    if len(jobs) > len(texts):
        spans = states.split(list(map(len, positions)), dim=1)
        states = torch.stack([span.float().mean(dim=1) for span in spans], dim=1)
    # NumPy has no BF16, and FP16 can't hold its range.
    array = (states.float() if states.dtype == torch.bfloat16 else states).numpy()
    return _Captured(array, list(by_layer), nodes[0].component, positions)


def _nodes(executor: Executor, site: str, layers: int | Iterable[int] | None) -> list[Node]:
    """The nodes of a site, layer by layer. A component's bare name stands for all of its nodes."""
    if site == "resid":
        nodes = [Node("resid", layer) for layer in range(executor.n_blocks + 1)]
    else:
        nodes = sorted(executor.nodes(f"{site}*" if site in COMPONENTS else site))
    if len({node.component for node in nodes}) > 1:
        raise InputError(f'{site!r} names several kinds of site. Name one, such as "mlp".')
    if layers is None:
        return nodes
    known = sorted({node.layer for node in nodes})
    wanted = list(islice(layers, _MOST_LAYERS)) if isinstance(layers, Iterable) else [layers]
    if not wanted or not set(wanted) <= set(known):
        raise InputError(f"The site {site!r} has the layers {known}, but `layers` is {layers!r}.")
    return [node for node in nodes if node.layer in wanted]
