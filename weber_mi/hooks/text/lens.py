"""The logit lens: each layer's residual stream, read through the model's own output head.

The streams are patched in after the last block, side by side as a batch, and the model finishes its
forward pass. So its final norm, logit scale and logit cap apply, whatever its family. The lens of
TransformerLens 4 is not used, since version 3.9 lacks it and half-precision logits need FP32.
"""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float
from torch import Tensor

from weber_mi.core.errors import InputError
from weber_mi.core.estimates import quartiles
from weber_mi.core.lens import Lens
from weber_mi.core.nodes import UNEMBEDDING_INPUT
from weber_mi.hooks.engine.batch import Batch
from weber_mi.hooks.engine.executor import Executor
from weber_mi.hooks.engine.half_precision import Hook
from weber_mi.hooks.engine.packing import Job
from weber_mi.hooks.engine.passes import Passes
from weber_mi.hooks.errors import not_finite
from weber_mi.hooks.text.encoding import Encoded, Encoder, Tokens

MOST_ROWS = 2_000_000
"""The most rows of a lens's table: tokens times layers times top predictions."""
_LOGITS_AT_ONCE = 2**26
_FIRST_DIGIT = (
    "This tokenizer writes numerals digit by digit, so the lens shows only the first digit of the "
    "next numeral, and not its value. lm.next_number reads whole numerals at the last layer."
)
_FIRST_TOKEN = (
    "The lens reads a numeral from one token. One that takes several, such as 1,250, counts as its "
    "first token. lm.next_number reads whole numerals at the last layer."
)


def lens(
    executor: Executor,
    encoder: Encoder,
    texts: Sequence[str],
    encoded: Sequence[Encoded],
    top: int,
    hooks: Sequence[Hook] = (),
) -> Lens:
    """Apply the logit lens to each text, at every layer and position."""
    if not 1 <= top <= len(encoder.tokenizer):
        raise InputError(f"`top` must be from 1 to the vocabulary's {len(encoder.tokenizer):,}.")
    row_count = sum(len(text.ids) for text in encoded) * (executor.n_blocks + 1) * top
    if row_count > MOST_ROWS:
        raise InputError(
            f"The lens's table would have {row_count:,} rows, and the limit is {MOST_ROWS:,}. "
            "Give fewer or shorter texts, or a smaller `top`."
        )
    vocabulary = _numeral_tokens(encoder)
    predictions = []
    numerals = []
    for text, read in zip(texts, encoded, strict=True):
        best = []
        at_the_end = []
        for probabilities in _by_layer(executor, read.ids, hooks):
            best.append(probabilities.topk(top))
            at_the_end.append(probabilities[-1].cpu().numpy().copy())
        predictions.append(_top_table(encoder, read.ids, best).assign(text=text))
        by_token = vocabulary.probabilities(executor, read, np.array(at_the_end), hooks)
        numerals.append(vocabulary.by_value(by_token).assign(text=text))

    table, by_value = (
        _text_first(pd.concat(x, ignore_index=True)) for x in (predictions, numerals)
    )
    mass = _mass_table(by_value, texts, executor.n_blocks + 1, vocabulary.first_digit_only)
    note = _FIRST_DIGIT if vocabulary.first_digit_only else _FIRST_TOKEN
    return Lens(table, by_value, mass, vocabulary.first_digit_only, note)


def _by_layer(
    executor: Executor, tokens: Tokens, hooks: Sequence[Hook], *, only_last: bool = False
) -> Iterator[Float[Tensor, "position vocab"]]:
    """Yield each layer's next-token probabilities, from the embedding up.

    Where they would not fit in memory at once, each pass unembeds some layers. All the streams are
    those of the first pass, in case a user's hook is random.
    """
    sites = [executor.site(layer) for layer in range(executor.n_blocks + 1)]
    executor.hook_points.require_readable(sites)
    executor.hook_points.require_editable(sites[-1:])
    passes = Passes(executor.speedups, [Job(tokens)], hooks)
    streams: dict[str, Float[Tensor, "1 position width"]] = {}
    logits: list[Float[Tensor, "position vocab"]] = []

    def record(name: str, stream: Tensor, hook: Any) -> None:
        streams.setdefault(name, stream.clone())

    def substitute(names: Sequence[str], stream: Tensor, hook: Any) -> Tensor:
        return torch.cat([streams[name].to(stream) for name in names])

    def run(names: Sequence[str], batch: Batch, group: int) -> None:
        own: list[Hook] = [(name, partial(record, name)) for name in sites]
        own.append((sites[-1], partial(substitute, names)))
        if only_last:
            own.append((UNEMBEDDING_INPUT, lambda normed, hook: normed[:, -1:]))
        with torch.no_grad():
            logits[:] = passes.forward(batch, own)

    positions = 1 if only_last else len(tokens)
    at_once = max(1, _LOGITS_AT_ONCE // (positions * executor.model.cfg.d_vocab))
    for first in range(0, len(sites), at_once):
        passes.each(partial(run, sites[first : first + at_once]), None, passes.budget.logits)
        for layer, of_layer in enumerate(logits, first):
            probabilities = of_layer.float().softmax(dim=-1)
            if probabilities.isnan().any():
                raise not_finite(f"The lens at layer {layer}", executor.dtype)
            yield probabilities


def _top_table(encoder: Encoder, tokens: Tokens, best: Sequence[Any]) -> pd.DataFrame:
    """Tabulate one text's top predictions, from each layer's `topk`."""
    probabilities = torch.stack([layer.values for layer in best]).cpu().numpy()
    token_ids = torch.stack([layer.indices for layer in best]).cpu().numpy().ravel()
    layer, position, rank = np.indices(probabilities.shape).reshape(3, -1)
    labels = {token: _label(encoder, token) for token in set(token_ids.tolist())}
    return pd.DataFrame(
        {
            "layer": layer,
            "position": position,
            "input": np.array(encoder.labels(tokens), object)[position],
            "rank": rank + 1,
            "token": [labels[token] for token in token_ids.tolist()],
            "token_id": token_ids,
            "probability": probabilities.ravel().astype(float),
        }
    )


def _label(encoder: Encoder, token: int) -> str:
    """Name a token. A model's vocabulary may be padded beyond its tokenizer's."""
    return encoder.labels([token])[0] or f"<unused {token}>"


def _text_first(table: pd.DataFrame) -> pd.DataFrame:
    return table[["text", *table.columns.drop("text")]]


def _mass_table(
    numerals: pd.DataFrame, texts: Sequence[str], layer_count: int, first_digit_only: bool
) -> pd.DataFrame:
    """Summarise each text's and layer's distribution over numerals."""
    distributions = {
        key: dict(zip(part["value"], part["probability"], strict=True))
        for key, part in numerals.groupby(["text", "layer"], sort=False)
    }
    summaries = []
    for text in texts:
        for layer in range(layer_count):
            distribution = distributions.get((text, layer), {})
            centre = quartiles({} if first_digit_only else distribution)
            mass = sum(distribution.values(), 0.0)
            summaries.append({"text": text, "layer": layer, "mass": mass, **centre})
    return pd.DataFrame(summaries)


class _NumeralTokens:
    """The tokens that are digits after at most one space, with their values."""

    def __init__(self, encoder: Encoder) -> None:
        names = encoder.tokenizer.get_vocab()
        candidates = [token for name, token in names.items() if re.search("[0-9]", name)]
        labels = {token: _label(encoder, token) for token in sorted(candidates)}
        numerals = {token: x for token, x in labels.items() if re.fullmatch(" ?[0-9]+", x)}
        self.ids = np.array(list(numerals), int)
        self.values = np.array([float(label) for label in numerals.values()])
        self.has_space = np.array([label.startswith(" ") for label in numerals.values()], bool)
        self.first_digit_only = all(len(label.strip()) == 1 for label in numerals.values())
        self.space: int | None = None
        """The token of a lone space, if the tokenizer writes one before every numeral."""
        if not self.has_space.any():
            short = (token for name, token in names.items() if len(name) == 1)
            self.space = next((token for token in short if _label(encoder, token) == " "), None)

    def probabilities(
        self,
        executor: Executor,
        text: Encoded,
        next_token: Float[np.ndarray, "layer vocab"],
        hooks: Sequence[Hook],
    ) -> Float[np.ndarray, "layer numeral"]:
        """Find each layer's probability that a new numeral begins with each of these tokens.

        Where the space is a token of its own, that is the layer's probability of the space times
        its probability of the digits after it.
        """
        continues_a_numeral = text.text[-1:].isdigit() & ~self.has_space
        direct = np.where(continues_a_numeral, 0, next_token[:, self.ids])
        if self.space is None or text.text.endswith(" "):
            return direct
        spaced = _by_layer(executor, (*text.ids, self.space), hooks, only_last=True)
        after_space = np.array([layer[-1].cpu().numpy()[self.ids] for layer in spaced])
        return direct + next_token[:, [self.space]] * after_space

    def by_value(self, by_token: Float[np.ndarray, "layer numeral"]) -> pd.DataFrame:
        """Add up the tokens that have one value, such as "40" and " 40"."""
        layer, token = np.indices(by_token.shape).reshape(2, -1)
        columns = {"layer": layer, "value": self.values[token], "probability": by_token.ravel()}
        table = pd.DataFrame(columns).astype({"probability": float})
        return table.groupby(["layer", "value"], as_index=False).sum()


_numeral_tokens = lru_cache(maxsize=2)(_NumeralTokens)
