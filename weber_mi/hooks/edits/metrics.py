"""What a patch is judged by: the log odds of the answers, a KL divergence, or a user's function."""

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float, Int
from torch import Tensor

from weber_mi.core.errors import InputError, unknown
from weber_mi.hooks.edits.patching import Total
from weber_mi.hooks.engine.executor import Executor, Intervention
from weber_mi.hooks.engine.packing import Endings, Job
from weber_mi.hooks.text.scoring import Query, Reads, score

Metric = str | Callable[..., Any]
"""One of `METRICS`, or a function of the next token's log-probabilities and the prompts' rows."""
OF_ANSWERS = ("logit", "probability")
METRICS = (*OF_ANSWERS, "kl")
OWN = "own"

LogProbabilities = Float[Tensor, "prompt vocab"]
Numbers = Int[np.ndarray, " prompt"]
OfDistributions = Callable[[LogProbabilities, Numbers], Float[Tensor, " prompt"]]
"""From next-token distributions, and the number of each one's sentence, to a value for each."""


def name_of(metric: Metric) -> str:
    """Return the name under which a metric goes into a table, or refuse an unknown one."""
    if callable(metric):
        return OWN
    name = str(metric).lower()
    if name not in METRICS:
        raise unknown("metric", str(metric), [*METRICS, "a function"])
    return name


class LogOdds:
    """Each sentence's part of option A's log odds."""

    def __init__(self, executor: Executor) -> None:
        self.executor = executor

    def read(
        self, questions: Sequence[Query], intervention: Intervention | None = None
    ) -> Float[np.ndarray, " question"]:
        return score(self.executor, questions, (), intervention).logit

    def objective(self, questions: Sequence[Query]) -> tuple[Sequence[Job], Total]:
        """Linearise the log odds in the log-probabilities of the options' tokens."""
        reads = Reads(questions)
        unedited = score(self.executor, [Query(q.prompt, q.options) for q in questions])
        steps_of = np.split(unedited.steps, reads.firsts[1:])
        weights = np.concatenate(
            [q.options.sensitivity(steps) for q, steps in zip(questions, steps_of, strict=True)]
        )

        def total(endings: Endings, table: Float[Tensor, "read vocab"]) -> Float[Tensor, ""]:
            steps, rows = reads.within(endings)
            return table[rows, reads.tokens[steps]] @ torch.from_numpy(weights[steps]).to(table)

        return reads.jobs, total


class NextToken:
    """A function of the distribution at the answer position of each of `count` sentences."""

    def __init__(self, executor: Executor, function: OfDistributions, count: int) -> None:
        self.executor = executor
        self.function = function
        self.count = count

    def read(
        self, questions: Sequence[Query], intervention: Intervention | None = None
    ) -> Float[np.ndarray, " question"]:
        """Evaluate it on questions that come sentence by sentence, as many for each."""
        values = np.empty(len(questions))
        per_sentence = len(questions) // self.count

        def keep(endings: Endings, table: Float[Tensor, "read vocab"]) -> None:
            own = self.function(table[endings.reads], endings.jobs // per_sentence)
            values[endings.jobs] = own.detach().cpu().numpy()

        self.executor.next_tokens(_bare_jobs(questions), keep, (), intervention)
        return values

    def objective(self, questions: Sequence[Query]) -> tuple[Sequence[Job], Total]:
        def total(endings: Endings, table: Float[Tensor, "read vocab"]) -> Float[Tensor, ""]:
            values = self.function(table[endings.reads], endings.jobs)
            if not values.requires_grad:
                raise InputError("A screen needs a metric in torch, which it can differentiate.")
            return values.sum()

        return _bare_jobs(questions), total


def reader(
    executor: Executor, metric: Metric, clean: Sequence[Query], rows: pd.DataFrame
) -> LogOdds | NextToken:
    """Make what reads a metric on a few sentences, given their clean questions and their rows."""
    if callable(metric):
        return NextToken(executor, partial(_own, metric, rows), len(clean))
    if name_of(metric) in OF_ANSWERS:
        return LogOdds(executor)
    reference: dict[int, Tensor] = {}

    def keep(endings: Endings, table: Float[Tensor, "read vocab"]) -> None:
        reference.update(zip(endings.jobs.tolist(), table[endings.reads], strict=True))

    def divergence(logp: LogProbabilities, sentences: Numbers) -> Float[Tensor, " prompt"]:
        clean_logp = torch.stack([reference[number] for number in sentences.tolist()])
        return (clean_logp.exp() * (clean_logp - logp)).nansum(dim=-1)

    executor.next_tokens(_bare_jobs(clean), keep)
    return NextToken(executor, divergence, len(clean))


def _bare_jobs(questions: Sequence[Query]) -> list[Job]:
    return [question.jobs()[0] for question in questions]


def _own(
    metric: Callable[..., Any], rows: pd.DataFrame, logp: LogProbabilities, sentences: Numbers
) -> Float[Tensor, " prompt"]:
    parameters = inspect.signature(metric).parameters.values()
    if sum(parameter.default is parameter.empty for parameter in parameters) > 1:
        values = torch.as_tensor(metric(logp, rows.iloc[sentences].reset_index(drop=True)))
    else:
        values = torch.as_tensor(metric(logp))
    if values.shape != (len(logp),) or not values.isfinite().all():
        raise InputError(
            f"The metric got log-probabilities of the shape {tuple(logp.shape)}, and must return a "
            f"finite number for each of those {len(logp)} prompts. Its shape was "
            f"{tuple(values.shape)}."
        )
    return values.float()
