"""Greedy generation, with a vector added to the stream at some of the tokens."""

import re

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
from weber_mi.hooks.text.places import Place, Text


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
) -> str:
    """Continue a prompt. `push` is a layer and what is added there. Each token is a pass."""
    tokens = prompt
    for _ in range(most):
        # "all" and "last" run on into the new tokens. Any other place stays where it is.
        known = tokens if at in ("all", "last") else prompt
        text = Text(tokens=known, operand_a=operand, operand_b=range(0), answer=len(prompt) - 1)
        token = _next_token(executor, tokens, push, text.positions(at))
        if token == encoder.tokenizer.eos_token_id:
            break
        tokens = (*tokens, token)
    # Decoded in context, since some tokenizers drop the space that a text begins with.
    decode = encoder.tokenizer.decode
    return decode(list(tokens)).removeprefix(decode(list(prompt)))


def _next_token(
    executor: Executor,
    tokens: Tokens,
    push: tuple[int, Float[np.ndarray, " width"]] | None,
    positions: range,
) -> int:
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
        executor.next_tokens(
            [job], lambda _, logp: chosen.append(logp[0].argmax()), (), intervention
        )
    return int(chosen[0])
