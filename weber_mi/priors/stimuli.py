"""Distributions of numbers, the training text that is drawn from them, and how it is probed."""

import hashlib
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.special import entr

from weber_mi.core.errors import InputError
from weber_mi.stimuli.domain import Domain, Item
from weber_mi.stimuli.tasks import Options, PairDesign, Task

NUMBERS = np.arange(100, 1000)
"""All have three digits, and even 1/n² shows the rarest of them over ten times in training."""
PROBED = NUMBERS[::7]
"""Even steps favour no prior, and a step of 7 runs through every last digit."""
ALPHAS = (0.0, 0.5, 1.0, 1.5, 2.0)
NEARBY_SD = 60
BATCH = 128
TrainingTask = Literal["compare", "nearby", "identity"]
Tokenisation = Literal["number", "digit"]
Weights = Float[np.ndarray, " number"]
_LETTERS = Options(a_larger="A", b_larger="B")
_PAIR = "{a} or {b}"
_BASELINES = (120, 180, 280, 380, 500, 720)
_GAPS = 2 ** np.arange(8)


@dataclass(frozen=True, eq=False)
class Prior:
    """How often each of `NUMBERS` occurs. Only a power law has an `alpha`."""

    name: str
    weights: Weights = field(repr=False)
    alpha: float = np.nan

    @property
    def density(self) -> Weights:
        """The weights, scaled to sum to one."""
        return self.weights / self.weights.sum()

    def line(self, power: float) -> Weights:
        """Place each number, from 0 to 1, on a line whose slope is the density to that power."""
        slope = self.density**power
        place = slope.cumsum() - slope / 2
        return (place - place[0]) / (place[-1] - place[0])


def power_law(alpha: float) -> Prior:
    """Make the prior whose density is n to the power of minus alpha."""
    return Prior(f"power-{alpha:g}", NUMBERS**-alpha, alpha)


def from_counts(name: str, counts: Int[np.ndarray, " integer"]) -> Prior:
    """Make a prior from the counts of 1, 2, 3 and so on. A digest in its name identifies them."""
    mentions = counts[NUMBERS - 1]
    if not mentions.any():
        raise InputError(
            f"{name} has no count from {NUMBERS[0]} to {NUMBERS[-1]}, the numbers that the models "
            "are trained on. Count more text."
        )
    digest = hashlib.sha256(repr(mentions.tolist()).encode()).hexdigest()[:6]
    # Half a mention keeps the log of every density finite.
    return Prior(re.sub(r"[^\w-]+", "-", f"{Path(name).stem[:40]}-{digest}"), mentions + 0.5)


def _peak(at: int) -> Weights:
    return np.exp(-(((NUMBERS - at) / 70) ** 2) / 2)


PRIORS = {
    prior.name: prior
    for prior in (
        *map(power_law, ALPHAS),
        Prior("mirrored", 1 / NUMBERS[::-1]),
        Prior("two-peaked", _peak(280) + _peak(720) + 0.05),
    )
}


class Examples(NamedTuple):
    """Each is `question` with its operands filled in, and then its answer.

    `blind` and `ideal` are the least losses, in nats, without and with a look at the operands.
    """

    question: str
    operands: dict[str, Int[np.ndarray, " example"]]
    answers: np.ndarray
    blind: float
    ideal: float


def examples(prior: Prior, task: TrainingTask, count: int, rng: np.random.Generator) -> Examples:
    """Draw examples of a task: name the larger draw, write a nearby number, or repeat one."""
    if task == "compare":
        a, b = rng.choice(NUMBERS, (2, count), p=prior.density)
        # Equal numbers get a coin toss, since dropping them would thin out the commonest.
        first = a + rng.uniform(-0.5, 0.5, count) > b
        ties = float(prior.density @ prior.density)
        answers = np.where(first, "A", "B")
        return Examples(_PAIR, {"a": a, "b": b}, answers, np.log(2), ties * np.log(2))

    gaps = NUMBERS[:, None] - NUMBERS
    chances = np.exp(-((gaps / NEARBY_SD) ** 2) / 2) if task == "nearby" else 1.0 * (gaps == 0)
    joint = prior.density[:, None] * chances / chances.sum(axis=1, keepdims=True)
    drawn = rng.choice(joint.size, count, p=joint.ravel())
    shown, answer = np.unravel_index(drawn, joint.shape)
    entropy_of_answer = entr(joint.sum(axis=0)).sum()
    entropy_given_shown = entr(joint).sum() - entr(prior.density).sum()
    return Examples(
        "{a}", {"a": NUMBERS[shown]}, NUMBERS[answer], entropy_of_answer, entropy_given_shown
    )


def domain(task: TrainingTask) -> Domain:
    """Build the stimuli, which all priors share. Only a model that learned to compare is asked to.

    Each baseline is a task, so that all can have the same differences, from 1 to 128.
    """
    tasks = {}
    for baseline in _BASELINES if task == "compare" else ():
        ratios = tuple(1 + _GAPS / baseline)
        pairs = PairDesign(
            baselines=(baseline,), ratios=ratios, per_cell=20, jittered=20, whole_numbers=True
        )
        tasks[f"near_{baseline}"] = Task(
            questions=(_PAIR,), pairs=pairs, answer="option", options=_LETTERS
        )
    items = tuple(Item(text=str(n), value=n) for n in PROBED)
    return Domain(name=task, items=items, carriers=("{x}",), tasks=tasks)
