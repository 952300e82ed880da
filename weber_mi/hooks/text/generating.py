"""Greedy generation, with a vector added to the stream at some of the tokens."""

import re
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from weber_mi.core import progress
from weber_mi.core.errors import InputError
from weber_mi.files.numbers import NUMERAL
from weber_mi.hooks.engine.batch import Cells
from weber_mi.hooks.engine.executor import Executor, Intervention
from weber_mi.hooks.engine.packing import Job
from weber_mi.hooks.text.encoding import Encoded, Encoder, Tokens
from weber_mi.hooks.text.places import OPEN_ENDED, Place, Text


def operand_in(prompt: Encoded, text: str, operand: str | None) -> range:
    """The tokens of `operand`, or else of the text's first numeral, or else of the whole text."""
    pattern = rf"(?<!\w){re.escape(operand)}(?!\w)" if operand else NUMERAL
    if found := re.search(pattern, text):
        return prompt.tokens_of(*found.span())
    if operand:
        raise InputError(f"{operand!r} is not in the prompt. Give `operand` a part of it.")
    return prompt.tokens_of(len(text) - len(text.lstrip()), len(text.rstrip()))


def generate(
    executor: Executor,
    encoder: Encoder,
    prompt: Tokens,
    operand: range,
    push: tuple[int, Float[np.ndarray, " width"]] | None,
    at: Place,
    most: int,
    space: str = "",
) -> str:
    """Continue a prompt. `push` is a layer and what is added there. Each token is a pass.

    `space` was cut off the prompt's end, so the first new token must begin with it.
    """
    tokens, stops = prompt, stop_tokens(executor, encoder)
    # Tokens are decoded in context, since some tokenizers drop the space that a text begins with.
    decode = encoder.tokenizer.decode
    written = decode(list(prompt)) + space
    for _ in range(most):
        known = tokens if at in OPEN_ENDED else prompt
        text = Text(tokens=known, operand_a=operand, operand_b=range(0), answer=len(prompt) - 1)
        logp = _next_logp(executor, tokens, push, text.positions(at))
        token = int(logp.argmax())
        if space and tokens == prompt:
            ranked = logp.argsort(descending=True).tolist()
            token = next((t for t in ranked if decode([*prompt, t]).startswith(written)), token)
        if token in stops:
            break
        tokens = (*tokens, token)
    return decode(list(tokens)).removeprefix(decode(list(prompt))).removeprefix(space)


def stop_tokens(executor: Executor, encoder: Encoder) -> set[int]:
    """The tokens that end a text or a turn: the tokenizer's, and those of `generation_config`."""
    config = getattr(getattr(executor.model, "original_model", None), "generation_config", None)
    configured: Any = getattr(config, "eos_token_id", None)
    named = [encoder.tokenizer.eos_token_id, *np.ravel(configured)]
    return {int(token) for token in named if token is not None}


def _next_logp(
    executor: Executor,
    tokens: Tokens,
    push: tuple[int, Float[np.ndarray, " width"]] | None,
    positions: range,
) -> Float[Tensor, " vocab"]:
    job, intervention, chosen = Job(tokens), None, []
    if push:
        layer, vector = push

        def add(stream: Float[Tensor, "cell width"], cells: Cells) -> Float[Tensor, "cell width"]:
            (inside,) = (cells.positions < positions.stop).nonzero()
            stream[inside] += torch.from_numpy(vector).to(stream)
            return stream

        job = Job(tokens, positions.start, 0, tokens)
        intervention = Intervention(layer, {executor.site(layer): add})
    with progress.listening(None):
        executor.next_tokens([job], lambda _, logp: chosen.append(logp[0]), (), intervention)
    return chosen[0]
