"""Roughly how long a full run will take: the tokens that it reads, at a measured speed."""

import time
from collections.abc import Collection
from typing import TYPE_CHECKING

import numpy as np

from weber_mi.core import notes
from weber_mi.core.errors import WeberError
from weber_mi.runs.settings import Settings

if TYPE_CHECKING:
    from weber_mi.hooks.model import LanguageModel

TOKENS = {
    "domain": {"geometry": 45_000, "controls": 4_000},
    "task": {"behaviour": 650_000, "thresholds": 95_000, "causal": 920_000},
    "estimation": {"estimation": 451_000},
}
"""What each stage reads in the default run of a model that can do every task, by what it grows
with. The unit is one token through all the blocks. benchmarks/whole_run.py prints these."""
_LONG_SECONDS, _TIMED_SECONDS = 300, 0.3
_SEQUENCE_LENGTH, _SEQUENCE_COUNTS = 8, (8, 32, 128, 512, 2048)


def tell_duration(lm: "LanguageModel", settings: Settings, stages: Collection[str]) -> None:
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


def expected_tokens(settings: Settings, stages: Collection[str]) -> float:
    """The default run's tokens in those stages, scaled to this run's domains and tasks."""
    usual, ours = _sizes(Settings()), _sizes(settings)
    return sum(
        tokens * ours[unit] / usual[unit]
        for unit, by_stage in TOKENS.items()
        for stage, tokens in by_stage.items()
        if stage in stages
    )


def _sizes(settings: Settings) -> dict[str, int]:
    domains = settings.specs.values()
    return {
        "domain": len(domains),
        "task": sum(len(domain.tasks) for domain in domains),
        "estimation": sum(len(domain.estimation) for domain in domains),
    }


def _seconds_for(lm: "LanguageModel", count: int) -> float:
    """How long the blocks take for that many sequences, which share next to nothing."""
    from weber_mi.hooks.engine.packing import Job

    shape = count, _SEQUENCE_LENGTH
    drawn = np.random.default_rng(0).integers(lm.model.cfg.d_vocab // 2, size=shape)
    jobs = [Job(tokens, text=tokens) for tokens in map(tuple, drawn.tolist())]
    start = time.perf_counter()
    lm.executor.states(jobs, [lm.executor.n_blocks])
    return time.perf_counter() - start
