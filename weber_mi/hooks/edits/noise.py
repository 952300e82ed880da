"""A comparison map with Gaussian noise added to operand A's residual stream.

The noise is a random mixture of the values' own centred activations, so it has their covariance.
Every token of every value is one sample of that covariance, and gets a draw of its own.
"""

from dataclasses import dataclass
from functools import partial
from numbers import Integral, Real

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float, Int
from torch import Tensor

from weber_mi.core import progress
from weber_mi.core.errors import InputError
from weber_mi.core.tabular import Trials
from weber_mi.hooks.engine.batch import Cells
from weber_mi.hooks.engine.executor import Executor, Intervention
from weber_mi.hooks.engine.packing import Job
from weber_mi.hooks.text.asking import Asked
from weber_mi.hooks.text.comparison_map import MapPlan
from weber_mi.hooks.text.scoring import score

MOST_DRAWS = 100
MOST_TRIALS = 5_000_000
Tokenwise = Float[np.ndarray, "token width"]


@dataclass(frozen=True)
class Noise:
    """How much noise to add, and where. With a `basis`, it lies `within` that or outside it."""

    level: float
    layer: int | None
    draws: int
    seed: int
    basis: Float[np.ndarray, "rank width"] | None = None
    within: bool = True

    def check(self, n_blocks: int) -> None:
        """Refuse a level, a layer or a number of draws that can't be used."""
        if not isinstance(self.level, Real) or not 0 <= float(self.level) < np.inf:
            raise InputError("`noise` is a multiple of the activations' spread: 0 or more.")
        if not isinstance(self.layer, Integral) or not 0 <= self.layer < n_blocks:
            raise InputError(
                f"Noise needs a `layer` from 0 to {n_blocks - 1}, such as {n_blocks // 2}. After "
                "the last block it would reach no answer."
            )
        if not isinstance(self.draws, Integral) or not 1 <= self.draws <= MOST_DRAWS:
            raise InputError(f"`draws` must be a whole number from 1 to {MOST_DRAWS}.")

    def restricted(self, centred: Tokenwise) -> Tokenwise:
        """Keep the part of the activations that the noise may lie in."""
        if self.basis is None:
            return centred
        inside = centred @ self.basis.T @ self.basis
        return inside if self.within else centred - inside

    def drawn(self, centred: Tokenwise, draw: int) -> Tokenwise:
        """Draw a vector for each token, with the tokens' covariance times the level squared."""
        count = len(centred)
        rng = np.random.default_rng([self.seed, draw])
        weights = rng.standard_normal((count, count), np.float32)
        return self.level * weights @ centred / np.sqrt(count - 1)


def noisy_map(executor: Executor, plan: MapPlan, values: list[Asked], noise: Noise) -> Trials:
    """Score a map once for each draw. `values` has a prompt with each value as operand A."""
    if len(plan.table) * noise.draws > MOST_TRIALS:
        raise InputError(
            f"That makes over {MOST_TRIALS:,} trials. Ask for fewer `draws`, or say rest=False."
        )
    layer = int(noise.layer or 0)
    activations, first_token = operand_activations(executor, values, layer)
    centred = activations - activations.mean(axis=0)
    kept = noise.restricted(centred).astype(np.float32)
    vectors = np.concatenate([noise.drawn(kept, draw) for draw in range(noise.draws)])

    sentences = [sentence for head in plan.heads for sentence in head.sentences]
    firsts = [first_token[head.row.text_a] for head in plan.heads for _ in head.sentences]
    starts = np.array([sentence.operand_a.start for sentence in sentences])
    counts = np.array([len(sentence.operand_a) for sentence in sentences])
    edits = _Edits(
        starts=np.tile(starts, noise.draws),
        counts=np.tile(counts, noise.draws),
        first_vectors=(len(kept) * np.arange(noise.draws)[:, None] + firsts).ravel(),
        vectors=torch.from_numpy(vectors),
    )
    if noise.level:
        queries = plan.queries * noise.draws
        queries = [query.edited(edits.starts[i].item(), i) for i, query in enumerate(queries)]
        intervention = Intervention(layer, {executor.site(layer): partial(_add, edits)})
        by_draw = np.split(score(executor, queries, (), intervention).logp, noise.draws)
    else:
        by_draw = [score(executor, plan.queries).logp] * noise.draws

    pairs = plan.table["pair"].max() + 1
    tables = []
    for draw, logp in enumerate(by_draw):
        table = plan.trials(logp)
        # A pair in another draw is new evidence.
        number = table["pair"] + draw * pairs
        tables.append(table.assign(pair=number, cluster=number, draw=draw))
    share = float(np.sum(kept**2) / max(np.sum(centred**2), 1e-30))
    table = pd.concat(tables, ignore_index=True)
    return Trials(table.assign(noise=float(noise.level), layer=layer, variance_share=share))


def operand_activations(
    executor: Executor, values: list[Asked], layer: int
) -> tuple[Tokenwise, dict[str, int]]:
    """Read operand A's tokens, averaged over both words, and number each value's first token."""
    first_token = {}
    jobs_by_word: tuple[list[Job], list[Job]] = ([], [])
    for asked in values:
        first_token[asked.row.text_a] = len(jobs_by_word[0])
        if len({len(sentence.operand_a) for sentence in asked.sentences}) > 1:
            raise InputError(
                f"{asked.row.text_a!r} has different tokens beside the two words, so they can't "
                "share a draw. Put a space between {word} and {a}."
            )
        for jobs, sentence in zip(jobs_by_word, asked.sentences, strict=True):
            jobs += [Job(sentence.tokens[: position + 1]) for position in sentence.operand_a]
    with progress.listening(None):
        (both,) = executor.states([*jobs_by_word[0], *jobs_by_word[1]], [layer])
    return both.float().reshape(2, len(jobs_by_word[0]), -1).mean(dim=0).numpy(), first_token


@dataclass(frozen=True)
class _Edits:
    """For each edit number: operand A's first position, its length, and its first vector."""

    starts: Int[np.ndarray, " edit"]
    counts: Int[np.ndarray, " edit"]
    first_vectors: Int[np.ndarray, " edit"]
    vectors: Float[Tensor, "vector width"]


def _add(
    edits: _Edits, stream: Float[Tensor, "cell width"], cells: Cells
) -> Float[Tensor, "cell width"]:
    offsets = cells.positions - edits.starts[cells.edits]
    (in_operand,) = (offsets < edits.counts[cells.edits]).nonzero()
    rows = edits.first_vectors[cells.edits[in_operand]] + offsets[in_operand]
    stream[in_operand] += edits.vectors[rows].to(stream)
    return stream
