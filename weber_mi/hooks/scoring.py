"""The log-probability of whole options, each of which may have several spellings."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import torch
from jaxtyping import Bool, Float

from weber_mi.core.errors import InputError
from weber_mi.hooks.encoding import Encoded, Encoder, Tokens
from weber_mi.hooks.executor import Executor, Intervention
from weber_mi.hooks.half_precision import Hook
from weber_mi.hooks.packing import NO_EDIT, Job


@dataclass(frozen=True)
class Question:
    """A prompt and its options as tokens, with an edit at `position` if it is to be steered."""

    prompt: Tokens
    options: tuple[tuple[Tokens, ...], ...]
    position: int = -1
    edit: int = NO_EDIT

    @classmethod
    def encode(cls, encoder: Encoder, prompt: Encoded, options: Sequence[Sequence[str]]) -> Self:
        # Spellings with the same tokens ("A" and " A" for some tokenizers) count once.
        spelt = tuple(tuple(dict.fromkeys(encoder.continuations(prompt, o))) for o in options)
        every = [tokens for option in spelt for tokens in option]
        if not spelt or not all(spelt):
            raise InputError("There is no option, or one without a spelling. Give each some text.")
        if len(set(every)) < len(every):
            raise InputError(
                f"Two of the options {list(options)!r} are the same tokens to this model, so it "
                "can't choose between them. Use options that differ."
            )
        return cls(prompt.ids, spelt)

    def edited(self, position: int, edit: int) -> Self:
        if not 0 <= position < len(self.prompt):
            raise InputError(
                f"There is no position {position} in a prompt of {len(self.prompt)} tokens."
            )
        return replace(self, position=position, edit=edit)


class Scores(NamedTuple):
    logp: Float[np.ndarray, "question option"]
    entropy: Float[np.ndarray, " question"]
    """Of the answer's first token, over the whole vocabulary, in nats."""
    valid: Bool[np.ndarray, " question"]
    """Whether greedy decoding would begin with one of the options."""


def score(
    executor: Executor,
    questions: Sequence[Question],
    hooks: Sequence[Hook] = (),
    intervention: Intervention | None = None,
) -> Scores:
    """Each token of a spelling is one read: a job made of the prompt and the tokens before it."""
    jobs: list[Job] = []
    wanted: list[list[int]] = []
    stems: list[dict[Tokens, int]] = []
    for question in questions:
        following = _following(question)
        stems.append({stem: len(jobs) + i for i, stem in enumerate(following)})
        jobs += [Job(question.prompt + s, question.position, question.edit) for s in following]
        wanted += [list(tokens) for tokens in following.values()]

    logp: list[dict[int, float]] = [{} for _ in jobs]
    entropy, greedy = np.empty(len(jobs)), np.empty(len(jobs), int)
    for groups, table in executor.next_tokens(jobs, hooks, intervention):
        asked = [(i, j, t) for i, group in enumerate(groups) for j in group for t in wanted[j]]
        reads, owners, tokens = map(list, zip(*asked, strict=True))
        for job, token, value in zip(owners, tokens, table[reads, tokens].tolist(), strict=True):
            logp[job][token] = value
        entropy[owners] = torch.special.entr(table.exp()).sum(dim=-1).cpu().numpy()[reads]
        greedy[owners] = table.argmax(dim=-1).cpu().numpy()[reads]

    totals, valid = [], []
    for question, job_at in zip(questions, stems, strict=True):
        steps = [
            [[(job_at[tokens[:i]], token) for i, token in enumerate(tokens)] for tokens in option]
            for option in question.options
        ]
        totals.append(
            [np.logaddexp.reduce([sum(logp[j][t] for j, t in path) for path in o]) for o in steps]
        )
        valid.append(any(all(greedy[j] == t for j, t in path) for o in steps for path in o))
    return Scores(np.array(totals), entropy[[job_at[()] for job_at in stems]], np.array(valid))


def _following(question: Question) -> dict[Tokens, set[int]]:
    """The tokens that can come after each beginning of a spelling."""
    following: dict[Tokens, set[int]] = {}
    for option in question.options:
        for tokens in option:
            for i, token in enumerate(tokens):
                following.setdefault(tokens[:i], set()).add(token)
    return following
