"""One text, token by token: where each lies along the magnitude direction, and the attention."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
from jaxtyping import Float

from weber_mi.core.activations import Activations
from weber_mi.core.errors import InputError
from weber_mi.core.layers import site
from weber_mi.core.nodes import Node
from weber_mi.core.scales import axis
from weber_mi.files.numbers import NUMERAL
from weber_mi.hooks.engine.executor import Executor
from weber_mi.hooks.engine.packing import Job
from weber_mi.hooks.text import views
from weber_mi.hooks.text.encoding import Encoder
from weber_mi.stats.ridge import ridge

MOST_TOKENS = 128
_MOST_WEIGHTS = 400_000
"""A page draws the attention of as many blocks as this allows."""


@dataclass(frozen=True, eq=False)
class Inspection:
    """One text's tokens, projections and attention. It shows itself in a notebook, offline.

    `projection` is a ridge probe's reading of log magnitude, less that of the probes' middle. It
    means most at the tokens of a magnitude. `read` is the token that would be read or steered.
    `attention` is NaN for a block that has none, and `blocks` are those whose attention is drawn.

    Example:
        >>> seen = lm.inspect("It happened in 1750.", "years")
        >>> by_layer = seen.projection[seen.read]
    """

    tokens: list[str]
    read: int | None
    projection: Float[np.ndarray, "token layer"] = field(repr=False)
    attention: Float[np.ndarray, "block head query key"] = field(repr=False)
    blocks: Sequence[int] = field(repr=False)

    @property
    def table(self) -> pd.DataFrame:
        """The projections, with a row for each token and a column for each layer."""
        index = pd.MultiIndex.from_tuples(enumerate(self.tokens), names=["position", "token"])
        return pd.DataFrame(self.projection, index).rename_axis(columns="layer")

    def html(self) -> str:
        """Draw the view as a page that needs no network.

        Returns:
            The page's HTML.

        Example:
            >>> page = lm.inspect("It happened in 1750.", "years").html()
        """
        from circuitsvis.attention import attention_patterns
        from circuitsvis.tokens import colored_tokens_multi
        from torch import tensor

        texts = views.labels(self.tokens)
        marked = [f"[{text}]" if i == self.read else text for i, text in enumerate(texts)]
        # The first token is no magnitude, and its huge norm would take up the whole colour scale.
        values = tensor(self.projection[1:].round(2))
        layers = [f"layer {k}" for k in range(values.shape[1])]
        shown = np.nan_to_num(self.attention[list(self.blocks)].astype(float)).round(3)
        read = "" if self.read is None else " The token in [brackets] is read and steered."
        parts = [
            "<h3>Projection on the magnitude direction</h3><p>Blue is larger than the probes' "
            f"middle, and red is smaller. Choose a layer.{read}</p>",
            colored_tokens_multi(marked[1:], values, layers),
            "<h3>Attention</h3>",
        ]
        for i, (block, heads) in enumerate(zip(self.blocks, shown, strict=True)):
            opening = f"<details{' open' * (i == 0)}><summary>block {block}</summary>"
            parts += [opening, attention_patterns(marked, heads), "</details>"]
        return views.page(parts)

    def save(self, path: str | Path) -> None:
        """Write the view to an HTML file.

        Args:
            path: The file, which is replaced if it exists.

        Example:
            >>> lm.inspect("It happened in 1750.", "years").save("inspection.html")
        """
        Path(path).write_text(self.html(), "utf-8")

    def _repr_html_(self) -> str:
        return views.framed(self.html(), 44)


def inspect(
    executor: Executor,
    encoder: Encoder,
    text: str,
    probed: Activations,
    span: tuple[int, int] | None,
    blocks: Sequence[int] | None,
    chat: bool,
) -> Inspection:
    """The view of one text, along directions that are fitted to `probed`."""
    encoded, n_blocks = encoder.encode(text, chat=chat), executor.n_blocks
    if not 2 <= len(encoded.ids) <= MOST_TOKENS:
        raise InputError(f"The text has {len(encoded.ids)} tokens. Give 2 to {MOST_TOKENS}.")
    if blocks is not None and not set(blocks) <= set(range(n_blocks)):
        raise InputError(f"This model has blocks 0 to {n_blocks - 1}. Choose among those.")
    heads = {node.layer for node in executor.hook_points.nodes if node.component == "pattern"}
    if blocks is not None and not set(blocks) <= heads:
        raise InputError(f"Only the blocks {sorted(heads)} have attention. Choose among those.")
    streams = [site(layer, n_blocks) for layer in range(n_blocks + 1)]
    patterns = {block: Node("pattern", block).hook(n_blocks) for block in sorted(heads)}
    values = executor.record([Job(encoded.ids)], [*streams, *patterns.values()]).values
    targets, columns = axis(probed.items), []
    for layer, name in enumerate(streams):
        weights, intercept = ridge(probed.centroids(layer), targets)
        columns.append(values[name].double().numpy() @ weights + intercept - targets.mean())
    most = max((values[name].shape[1] for name in patterns.values()), default=1)
    attention = np.full((n_blocks, most, len(encoded.ids), len(encoded.ids)), np.nan, np.float32)
    for block, name in patterns.items():
        attention[block, : values[name].shape[1]] = values[name].float().numpy().swapaxes(0, 1)
    if blocks is None:
        count = min(max(_MOST_WEIGHTS // attention[0].size, 1), len(patterns))
        blocks = [sorted(heads)[i] for i in np.linspace(0, len(heads) - 1, count).astype(int)]
    return Inspection(
        [encoder.tokenizer.decode([token]) for token in encoded.ids],
        encoded.tokens_of(*span)[-1] if span else None,
        np.column_stack(columns),
        attention,
        blocks,
    )


def magnitude_in(text: str, read: str | None, probed: Activations) -> tuple[int, int] | None:
    """The characters of `read` or, without it, of the first numeral and its unit."""
    units = sorted(set(probed.items["unit"]) - {""})
    suffix = "|".join(rf" {re.escape(unit)}s?\b" for unit in units)
    pattern = rf"(?<!\w){re.escape(read)}(?!\w)" if read else f"{NUMERAL}(?:{suffix})?"
    match = re.search(pattern, text)
    if read and not match:
        raise InputError(f"{read!r} is not in the text. Give `read` a part of it.")
    return match.span() if match else None
