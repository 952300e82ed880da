"""Read a site of the model at a place in some texts."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float

from weber_mi.core.activations import Activations
from weber_mi.core.errors import InputError, unknown
from weber_mi.core.nodes import COMPONENTS, Node
from weber_mi.core.task_states import TaskStates
from weber_mi.hooks.engine.executor import Executor
from weber_mi.hooks.engine.packing import Job
from weber_mi.hooks.kinds import require_decoder
from weber_mi.hooks.text.asking import Asker
from weber_mi.hooks.text.encoding import Encoder, read_probes
from weber_mi.hooks.text.places import Place, Text
from weber_mi.stimuli.probes import Probes


class _Captured(NamedTuple):
    states: Float[np.ndarray, "layer text width"]
    layers: list[int]
    component: str
    positions: list[range]


def positions_of(executor: Executor, texts: Sequence[Text], at: Place) -> list[range]:
    """The tokens that a place names in each text. An encoder's layers have no answer position."""
    if at in ("answer", "last"):
        require_decoder(executor.kind, f"The place {at!r}")
    return [text.positions(at) for text in texts]


def reading(text: Text, position: int) -> Job:
    """The job that reads one token of a text."""
    return Job(text.tokens[: position + 1], text=text.tokens)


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
    tokens, table = read_probes(encoder, probes.table)
    texts = [
        Text(tokens=t, operand_a=range(end + 1)[-count:], operand_b=range(0), answer=len(t) - 1)
        for t, end, count in zip(tokens, table["position"], table["n_tokens"], strict=True)
    ]
    found = _capture(executor, texts, at, site, layers)
    states = found.states.reshape(len(found.layers), len(probes.items), -1, found.states.shape[-1])
    some = found.layers if len(found.layers) <= executor.n_blocks else None
    table = table.assign(**_what_was_read(encoder, texts, found.positions))
    return Activations(states, probes.items, table, probes.domain, model, some, found.component, at)


def capture_task(
    executor: Executor,
    asker: Asker,
    model: str,
    at: Place,
    site: str,
    layers: int | Iterable[int] | None,
    sentence: str,
) -> TaskStates:
    """`lm.capture` for a task's prompts."""
    if sentence not in ("A", "B"):
        raise unknown("sentence", sentence, ("A", "B"))
    task = asker.task
    texts = [each.sentences[0 if sentence == "A" else -1] for each in asker.ask_all()]
    found = _capture(executor, texts, at, site, layers)
    table = task.table.assign(
        **_what_was_read(asker.encoder, texts, found.positions),
        n_tokens=list(map(len, found.positions)),
    )
    if task.likelihood:
        table["sentence"] = sentence
    return TaskStates(table, found.states, found.layers, at, site, task.domain, model)


def _what_was_read(encoder: Encoder, texts: Sequence[Text], spans: Sequence[range]) -> dict:
    read = [text.tokens[span.start : span.stop] for text, span in zip(texts, spans, strict=True)]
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
    nodes, positions = _nodes(executor, site, layers), positions_of(executor, texts, at)
    jobs = [reading(text, i) for text, span in zip(texts, positions, strict=True) for i in span]
    by_layer = {layer: list(each) for layer, each in groupby(nodes, lambda node: node.layer)}
    if nodes[0].component == "resid":
        states = executor.states(jobs, list(by_layer))
    else:
        found = executor.read_nodes(jobs, nodes)
        rows = [torch.cat([found[node] for node in each], dim=1) for each in by_layer.values()]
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
    wanted = list(layers) if isinstance(layers, Iterable) else [layers]
    known = sorted({node.layer for node in nodes})
    if not wanted or not set(wanted) <= set(known):
        raise InputError(f"The site {site!r} has the layers {known}, but `layers` is {layers!r}.")
    return [node for node in nodes if node.layer in wanted]
