"""Additive steering at the operand's token, against random directions of the same length."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float, Int
from torch import Tensor

from weber_mi.core import progress
from weber_mi.core.direction import Direction
from weber_mi.hooks.executor import Executor, Intervention
from weber_mi.hooks.packing import Job
from weber_mi.hooks.scoring import Question, score

CONTROLS = 10


def random_directions(count: int, width: int, seed: int) -> Float[np.ndarray, "count width"]:
    drawn = np.random.default_rng(seed).standard_normal((count, width))
    return drawn / np.linalg.norm(drawn, axis=1, keepdims=True)


def steer(
    executor: Executor,
    questions: Sequence[Question],
    positions: Sequence[int],
    direction: Direction,
    *,
    anchor: float,
    doses: Sequence[float],
    controls: Float[np.ndarray, "control width"],
) -> pd.DataFrame:
    """A row for each question and condition.

    Dose 1 moves the token's projection on the direction to `anchor`. Each control is added with
    that same length.
    """
    sites = [Job(q.prompt[: at + 1]) for q, at in zip(questions, positions, strict=True)]
    with progress.listening(None):
        states = executor.states(sites, [direction.layer])[0].float().numpy()
    gaps = anchor - states @ direction.vector

    conditions = [(-1, float(dose)) for dose in doses] + [(c, 1.0) for c in range(len(controls))]
    table = pd.DataFrame(
        [(i, c, dose, dose * gap) for i, gap in enumerate(gaps) for c, dose in conditions],
        columns=["question", "control", "dose", "push"],
    )
    vectors = torch.tensor(np.vstack([direction.vector, controls]), dtype=torch.float32)
    which = torch.tensor(table["control"].to_numpy() + 1)
    lengths = torch.tensor(table["push"].to_numpy(), dtype=torch.float32)

    def add(stream: Float[Tensor, "cell width"], edits: Int[Tensor, " cell"]) -> Tensor:
        return stream + (lengths[edits, None] * vectors[which[edits]]).to(stream)

    steered = [questions[i].edited(positions[i], edit) for edit, i in enumerate(table["question"])]
    logp = score(executor, [*questions, *steered], (), Intervention(direction.layer, add)).logp
    logits = logp[:, 0] - logp[:, 1]
    return table.assign(logit_before=logits[table["question"]], logit=logits[len(questions) :])
