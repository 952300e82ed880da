"""Greedy generation, with or without an edit of the activations."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from weber_mi.core.codes import Code, Direction
from weber_mi.core.errors import InputError
from weber_mi.files.numbers import NUMERAL
from weber_mi.hooks.edits.ablation import Ablator, ablatable, draw_donors
from weber_mi.hooks.edits.patching import Patch
from weber_mi.hooks.edits.targets import Targets, named
from weber_mi.hooks.engine.batch import Cells
from weber_mi.hooks.engine.decoding import Decoder
from weber_mi.hooks.engine.executor import Executor, Intervention
from weber_mi.hooks.engine.half_precision import Hook
from weber_mi.hooks.engine.packing import Job
from weber_mi.hooks.text.asking import Asker, Sentence, next_token_query
from weber_mi.hooks.text.encoding import Encoded, Encoder, Tokens
from weber_mi.hooks.text.places import Place
from weber_mi.stimuli.templates import spans_in_partner

Stream = Float[Tensor, "cell width"]


class Edited(NamedTuple):
    """An intervention on one sentence, and the position from which it reaches it."""

    intervention: Intervention
    position: int


Editor = Callable[[Sentence], Edited]


def as_sentence(prompt: Encoded, text: str, operand: str | None) -> Sentence:
    """Locate operand A in a text: `operand`, or else its first numeral, or else all of it."""
    pattern = rf"(?<!\w){re.escape(operand)}(?!\w)" if operand else NUMERAL
    if match := re.search(pattern, text):
        span = prompt.tokens_of(*match.span())
    elif operand:
        raise InputError(f"{operand!r} is not in the prompt. Give `operand` a part of it.")
    else:
        span = prompt.tokens_of(len(text) - len(text.lstrip()), len(text.rstrip()))
    question = next_token_query(prompt.ids)
    answer = len(prompt.ids) - 1
    return Sentence(
        tokens=prompt.ids, operand_a=span, operand_b=range(0), answer=answer, question=question
    )


def in_template(sentence: Sentence, prompt: Encoded, text: str, reference: Asker) -> Sentence:
    """Give a text the spans of a reference prompt whose template it fits, or else none.

    Its tokens then get the same means as they would as a row of that task.
    """
    bare = replace(sentence, operand_a=range(0))
    for row in reference.table.itertuples():
        own = reference.spans(row)
        if spans := own if row.prompt == text else spans_in_partner(row.prompt, own, text):
            slots = tuple((span.name, prompt.tokens_of(span.start, span.end)) for span in spans)
            return replace(bare, slots=slots)
    return bare


def pushing(executor: Executor, direction: Direction, amount: float, at: Place) -> Editor:
    """Add a direction to the residual stream, in units of its magnitudes' span."""
    length = amount * abs(direction.largest - direction.smallest)
    vector = torch.from_numpy(length * direction.vector)
    return _adding(executor, direction.layer, at, lambda stream: vector.to(stream))


def removing(executor: Executor, code: Code, at: Place) -> Editor:
    """Mean-ablate a direction, subspace or curve, as `lm.ablate` does."""
    basis = torch.from_numpy(code.basis)
    centre = torch.from_numpy(code.centre)

    def step(stream: Stream) -> Stream:
        return (centre.to(stream) - stream) @ basis.to(stream).T @ basis.to(stream)

    return _adding(executor, code.layer, at, step)


def _adding(executor: Executor, layer: int, at: Place, step: Callable[[Stream], Stream]) -> Editor:
    site = executor.site(layer)
    executor.hook_points.require_editable([site])

    def editor(sentence: Sentence) -> Edited:
        start, stop = sentence.edited_span(at)

        def add(stream: Stream, cells: Cells) -> Stream:
            (inside,) = (cells.positions < stop).nonzero()
            stream[inside] += step(stream[inside])
            return stream

        return Edited(Intervention(layer, {site: add}), int(start))

    return editor


def ablating(
    executor: Executor, targets: Targets, by: str, at: Place, reference: Asker | None, seed: int
) -> Editor:
    """Ablate all of some components together, as `lm.ablate_components` does a set."""
    nodes = [node for target in named(targets, ablatable(executor)) for node in target.nodes]
    patches = [Patch(tuple(dict.fromkeys(nodes)), at)]
    if reference is None and by in ("mean", "resample"):
        raise InputError(
            f"To ablate by {by!r}, give `reference`: the prompts that supply the activations. Or "
            'pass by="zero".'
        )
    lenders = reference.ask_all() if reference else []
    ablator = Ablator(executor, patches, by, lenders)
    rng = np.random.default_rng(seed)

    def editor(sentence: Sentence) -> Edited:
        donors = []
        if by == "resample":
            others = [x for x in lenders if x.sentences[0].tokens != sentence.tokens]
            donors = draw_donors(1, others, None, rng)
        (question,), intervention = ablator.patcher([sentence], donors).patched(patches)
        return Edited(intervention, question.position)

    return editor


def generate(
    executor: Executor,
    encoder: Encoder,
    prompt: Tokens,
    edited: Edited | None,
    hooks: Sequence[Hook],
    most: int,
    space: str,
    *,
    cache: bool,
) -> str:
    """Continue a prompt greedily by at `most` that many tokens, and return the new text.

    `space` was cut off the prompt's end, so the first new token must begin with it.
    """
    intervention = edited.intervention if edited else None
    decoder = Decoder(executor, len(prompt) + most, hooks, intervention, cache=cache)
    stops = stop_tokens(executor, encoder)
    # Tokens are decoded in context, since some tokenizers drop the space that a text begins with.
    decode = encoder.tokenizer.decode
    written = decode(list(prompt))
    tokens = prompt
    for _ in range(most):
        job = Job(tokens, edited.position, edit=0) if edited else Job(tokens)
        logits = decoder.next_logits(job)
        token = int(logits.argmax())
        if space and tokens == prompt:
            ranked = logits.argsort(descending=True).tolist()
            spaced = (t for t in ranked if decode([*prompt, t]).startswith(written + space))
            token = next(spaced, token)
        if token in stops:
            break
        tokens = (*tokens, token)
    return decode(list(tokens)).removeprefix(written).removeprefix(space)


def stop_tokens(executor: Executor, encoder: Encoder) -> set[int]:
    """Return the tokens that end a text or a turn: the tokenizer's, and `generation_config`'s."""
    config = getattr(getattr(executor.model, "original_model", None), "generation_config", None)
    configured: Any = getattr(config, "eos_token_id", None)
    candidates = [encoder.tokenizer.eos_token_id, *np.ravel(configured)]
    return {int(token) for token in candidates if token is not None}
