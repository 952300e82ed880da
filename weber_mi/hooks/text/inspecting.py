"""Measure what `lm.inspect` adds to the logit lens: decoded magnitudes, and attention."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from jaxtyping import Float

from weber_mi.core.errors import InputError
from weber_mi.core.estimates import NextNumber
from weber_mi.core.lens import Lens
from weber_mi.core.nodes import Node
from weber_mi.hooks.engine.executor import Executor
from weber_mi.hooks.engine.packing import Job
from weber_mi.hooks.text.encoding import Encoded, Encoder
from weber_mi.hooks.text.inspection import Inspection
from weber_mi.hooks.text.probing import MagnitudeProbes
from weber_mi.stimuli.mentions import Mention

MOST_TOKENS = 128
_MOST_WEIGHTS = 400_000
"""A page draws the attention of as many blocks as this allows."""
_MAGNITUDE_COLUMNS = [
    "text", "written", "value", "position", "layer", "decoded", "error", "guessing", "not_decoded",
]  # fmt: skip


def require_inspectable(
    executor: Executor,
    texts: Sequence[str],
    encoded: Sequence[Encoded],
    read: str | None,
    blocks: Sequence[int] | None,
) -> None:
    """Refuse what a page can't show, before a probe is fitted for it."""
    for text in encoded:
        if not 2 <= len(text.ids) <= MOST_TOKENS:
            raise InputError(f"The text has {len(text.ids)} tokens. Give 2 to {MOST_TOKENS}.")
    if read and not any(_find(read, text) for text in texts):
        raise InputError(f"{read!r} is not in the text. Give `read` a part of it.")
    if blocks is None:
        return
    if not set(blocks) <= set(range(executor.n_blocks)):
        raise InputError(f"This model has blocks 0 to {executor.n_blocks - 1}. Choose among those.")
    if not set(blocks) <= set(attending := _attending_blocks(executor)):
        raise InputError(f"Only the blocks {attending} have attention. Choose among those.")


def inspect(
    executor: Executor,
    encoder: Encoder,
    encoded: Sequence[Encoded],
    lens: Lens,
    next_number: NextNumber,
    probes: MagnitudeProbes,
    read: str | None,
    blocks: Sequence[int] | None,
    model: str,
) -> Inspection:
    """Decode the magnitudes and record the attention of the texts that `lens` is about."""
    inspections = []
    for text, tokens in zip(lens.table["text"].unique(), encoded, strict=True):
        readings, attention = _record(executor, tokens, probes)
        mentions = _mentions(text, read, probes)
        positions = [tokens.tokens_of(mention.start, mention.end)[-1] for mention in mentions]
        decoded = [
            _decoded(text, mention, position, readings[position], probes)
            for mention, position in zip(mentions, positions, strict=True)
        ]
        magnitudes = pd.concat(decoded) if decoded else pd.DataFrame(columns=_MAGNITUDE_COLUMNS)
        drawn = _drawn_blocks(executor, attention, len(encoded)) if blocks is None else blocks
        inspections.append(
            Inspection(
                layer=probes.best_layer,
                magnitudes=magnitudes.reset_index(drop=True),
                errors=probes.errors,
                lens=lens,
                next_number=next_number,
                text=text,
                tokens=encoder.labels(tokens.ids),
                read=positions[0] if positions else None,
                projection=readings - probes.middle,
                attention=attention,
                blocks=drawn,
                second=None,
                _probes=probes,
                _model=model,
            )
        )
    if len(inspections) == 1:
        return inspections[0]
    first, second = inspections
    tables = [one.magnitudes for one in inspections if len(one.magnitudes)] or [first.magnitudes]
    return replace(first, second=second, magnitudes=pd.concat(tables, ignore_index=True))


def _record(
    executor: Executor, text: Encoded, probes: MagnitudeProbes
) -> tuple[Float[np.ndarray, "token layer"], Float[np.ndarray, "block head query key"]]:
    """Read every token with each layer's probe, and record the attention patterns."""
    n_blocks = executor.n_blocks
    count = len(text.ids)
    streams = [executor.site(layer) for layer in probes.layers]
    patterns = {k: Node("pattern", k).hook(n_blocks) for k in _attending_blocks(executor)}
    values = executor.record([Job(text.ids)], [*streams, *patterns.values()]).values

    readings = np.full((count, n_blocks + 1), np.nan)
    for row, (layer, name) in enumerate(zip(probes.layers, streams, strict=True)):
        states = values[name].double().numpy()
        readings[:, layer] = states @ probes.weights[row] + probes.intercepts[row]
    most_heads = max((values[name].shape[1] for name in patterns.values()), default=1)
    attention = np.full((n_blocks, most_heads, count, count), np.nan, np.float32)
    for block, name in patterns.items():
        by_head = values[name].float().numpy().swapaxes(0, 1)
        attention[block, : len(by_head)] = by_head
    return readings, attention


def _find(part: str, text: str) -> re.Match[str] | None:
    return re.search(rf"(?<!\w){re.escape(part)}(?!\w)", text)


def _mentions(text: str, read: str | None, probes: MagnitudeProbes) -> list[Mention]:
    """List a text's magnitudes. The part that the user chose to `read` comes first."""
    mentions = probes.notation.mentions(text)
    chosen = _find(read, text) if read else None
    if not chosen:
        return mentions
    start, end = chosen.span()
    same = [mention for mention in mentions if mention.end == end]
    others = [mention for mention in mentions if mention.end <= start or mention.start >= end]
    return [*(same or [Mention(start, end, np.nan, "chosen")]), *others]


def _decoded(
    text: str,
    mention: Mention,
    position: int,
    readings: Float[np.ndarray, " layer"],
    probes: MagnitudeProbes,
) -> pd.DataFrame:
    """Make one magnitude's rows of `Inspection.magnitudes`."""
    decoded = readings[probes.layers]
    if probes.logarithmic:
        decoded = np.exp(decoded.clip(max=700))
    errors = probes.errors[probes.errors["form"] == mention.form].set_index("layer")
    errors = errors.reindex(probes.layers)
    not_decoded = probes.why_not_decoded(mention)
    columns = {
        "text": text,
        "written": text[mention.start : mention.end],
        "value": mention.value,
        "position": position,
        "layer": probes.layers,
        "decoded": np.nan if not_decoded else decoded,
        "error": np.nan if not_decoded else errors["error"].to_numpy(),
        "guessing": np.nan if not_decoded else errors["guessing"].to_numpy(),
        "not_decoded": not_decoded,
    }
    return pd.DataFrame(columns)


def _attending_blocks(executor: Executor) -> list[int]:
    return sorted(
        {node.layer for node in executor.hook_points.nodes if node.component == "pattern"}
    )


def _drawn_blocks(
    executor: Executor, attention: Float[np.ndarray, "block head query key"], text_count: int
) -> list[int]:
    """Spread as many blocks over the model as a page can hold."""
    attending = _attending_blocks(executor)
    count = min(max(_MOST_WEIGHTS // (text_count * attention[0].size), 1), len(attending))
    return [attending[i] for i in np.linspace(0, len(attending) - 1, count).astype(int)]
