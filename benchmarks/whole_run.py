"""What the default run of Llama-3-8B asks of a GPU and of its host. It needs no GPU.

    python benchmarks/whole_run.py [--against REVISION]

It needs Meta's tokenizer, which `make test` fetches. stub_llama.py stands in for the model, and
simulated_time.py for the worker processes. Every task is taken to pass its pilot, so that the run
measures all that a capable model's would. `--against` adds a git revision, on the larger card.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import pandas as pd
from simulated_time import Clock, Workers, simulated_workers
from stub_llama import Stub

import weber_mi as wm
from weber_mi.experiments.catalogue import EXPERIMENTS
from weber_mi.experiments.estimates import experiment as estimates
from weber_mi.experiments.shared import pilot
from weber_mi.experiments.shared.sensitivity import sensitivity
from weber_mi.report.outputs import analyse
from weber_mi.runs.pipeline import measure
from weber_mi.runs.settings import Settings

FREE_GIB = {80: 60.0, 16: 0.44}
"""What a card of so many GB has free beside the weights."""
ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(2**33),
}
"""One thread, and glibc keeps freed memory: a virtual machine's page faults can swamp the rest."""
BETWEEN = "between the steps"
COLUMNS = [
    "calls",
    "passes",
    "further unembeddings",
    "TFLOPs",
    "FP64 TFLOPs",
    "loading",
    "device",
    "host",
]


@contextmanager
def every_pilot_passed() -> Iterator[None]:
    """Random weights can do no task, and a run skips much of its work on such a model."""

    def passed(trials: pd.DataFrame) -> dict[str, Any]:
        return sensitivity(trials) | {"can_compare": True, "auc": 1.0}

    def every_task(run: wm.Run, domain: str) -> list[str]:
        return list(run.settings.specs[domain].estimation)

    with (
        patch.object(pilot, "sensitivity", passed),
        patch.object(estimates, "able_tasks", every_task),
    ):
        yield


def simulate(folder: Path, card: int) -> None:
    """Print each kind of step's work, and then what is left of the analysis after the last pass."""
    clock = Clock()
    with clock.paused():
        stub = Stub(folder, clock)

    @contextmanager
    def step(name: str) -> Iterator[None]:
        clock.turn_to("noise" if " noise" in name else name.split()[0])
        clock.counts[clock.step]["calls"] += 1
        yield
        clock.turn_to(BETWEEN)

    with every_pilot_passed(), simulated_workers(clock) as workers:
        with stub.on_a_card(FREE_GIB[card]):
            run = measure(Settings.of(model=str(stub.folder)), EXPERIMENTS, folder / "run", step)
        clock.turn_to("analysis")
        table = pd.DataFrame(clock.counts).T.reindex(columns=COLUMNS).fillna(0)
        table.loc["in all"] = table.sum()
        print(f"\nOn a card of {card} GB. The last three columns are seconds.")
        print(table.round(1).astype(dict.fromkeys(COLUMNS[:4], int)).to_string())
        print("Weights loaded or drawn:", dict(stub.loads), flush=True)
        assert not run.manifest.failed, run.manifest.failed
        if card == max(FREE_GIB):
            analyse(run, EXPERIMENTS)
            print_critical_path(clock, workers)


def print_critical_path(clock: Clock, workers: Workers) -> None:
    late = [task for task in workers.tasks if task.end > clock.last_pass]
    print(f"After the last pass: {clock.now - clock.last_pass:.1f} s. In all: {clock.now:.0f} s.")
    print("The longest tasks that end after it, in seconds from it:")
    longest = sorted(late, key=lambda task: task.start - task.end)[:8]
    for task in sorted(longest, key=lambda task: task.end):
        times = f"{task.start - clock.last_pass:5.1f} to {task.end - clock.last_pass:4.1f}"
        print(f"  {times}  {task.name}")


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    options = parser.add_mutually_exclusive_group()
    options.add_argument("--against", metavar="REVISION")
    options.add_argument("--card", type=int, choices=FREE_GIB, help="only a card of so many GB")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        if given.card:
            simulate(Path(temporary), given.card)
            return
        root = Path(__file__).parents[1]
        packages = {}
        if given.against:
            command = ["git", "-C", root, "archive", given.against, "weber_mi"]
            archive = subprocess.run(command, check=True, capture_output=True).stdout
            subprocess.run(["tar", "-x", "-C", temporary], input=archive, check=True)
            packages[given.against] = Path(temporary)
        packages["This checkout"] = root
        for name, package in packages.items():
            print(f"\n== {name}", flush=True)
            for card in FREE_GIB if package == root else [max(FREE_GIB)]:
                # A process of its own, so that no run finds another's results in a cache.
                environment = os.environ | ENVIRONMENT | {"PYTHONPATH": str(package)}
                command = [sys.executable, __file__, "--card", str(card)]
                subprocess.run(command, env=environment, check=True)


if __name__ == "__main__":
    main()
