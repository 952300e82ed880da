"""Roughly how long a full run will take: the tokens that it reads, at a measured speed."""

import time
from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from weber_mi.core import notes
from weber_mi.core.errors import WeberError
from weber_mi.runs.settings import Settings
from weber_mi.stimuli.domain import get_domain

if TYPE_CHECKING:
    from weber_mi.hooks.model import LanguageModel

TOKENS = {"geometry": 45_000, "controls": 4_000, "behaviour": 679_000, "causal": 1_012_000}
"""What each stage reads in the default run of a model that can do every task, in passes of one
token through all the blocks. benchmarks/whole_run.py prints these."""
_BY_DOMAIN = ("geometry", "controls")
"""The other stages grow with the number of tasks."""
_LONG_SECONDS, _TIMED_SECONDS = 300, 0.3
_SEQUENCE_LENGTH, _SEQUENCE_COUNTS = 8, (8, 32, 128, 512, 2048)


def tell_duration(lm: "LanguageModel", settings: Settings, stages: Iterable[str]) -> None:
    """If those stages will take long, say how long, and that there is a quicker way."""
    tokens = expected_tokens(settings, stages)
    # A small batch leaves a device idle, so larger ones are tried until one takes some time.
    for count in _SEQUENCE_COUNTS:
        try:
            seconds = _seconds_for(lm, count)
        except WeberError:
            return
        speed = count * _SEQUENCE_LENGTH / seconds
        if tokens / speed < _LONG_SECONDS:
            return
        if seconds > _TIMED_SECONDS and count > _SEQUENCE_COUNTS[0]:
            break
    minutes = tokens / speed / 60
    rough = f"{minutes:.0f} minutes" if minutes < 90 else f"{minutes / 60:.0f} hours"
    notes.tell(
        f"At the {speed:,.0f} tokens a second that this model just read, a full run takes roughly "
        f"{rough}. --quick measures a sample of the stimuli, and a run that you stop resumes."
    )


def expected_tokens(settings: Settings, stages: Iterable[str]) -> float:
    """The default run's tokens in those stages, scaled to this run's domains and tasks."""
    usual, ours = list(map(get_domain, Settings().domains)), settings.specs.values()
    by_domain = len(ours) / len(usual)
    by_task = sum(len(domain.tasks) for domain in ours) / sum(len(domain.tasks) for domain in usual)
    return sum(
        TOKENS.get(stage, 0) * (by_domain if stage in _BY_DOMAIN else by_task)
        for stage in set(stages)
    )


def _seconds_for(lm: "LanguageModel", count: int) -> float:
    """How long the blocks take for that many sequences, which share next to nothing."""
    from weber_mi.hooks.engine.packing import Job

    shape = count, _SEQUENCE_LENGTH
    drawn = np.random.default_rng(0).integers(lm.model.cfg.d_vocab // 2, size=shape)
    jobs = [Job(tokens, text=tokens) for tokens in map(tuple, drawn.tolist())]
    start = time.perf_counter()
    lm.executor.states(jobs, [lm.executor.n_blocks])
    return time.perf_counter() - start
