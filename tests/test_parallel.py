"""Work on several cores gives what it gives on one."""

import os
from dataclasses import replace
from functools import partial
from pathlib import Path

import pandas as pd
import pytest

import weber_mi as wm
from weber_mi.core import parallel
from weber_mi.experiments.paper import precision, steering
from weber_mi.report.outputs import analyse
from weber_mi.runs.pipeline import measure
from weber_mi.runs.settings import Settings


@pytest.mark.parametrize(
    ("cores", "limit", "expected"),
    [(2, "", 2), (16, "", 8), (16, "1", 1), (16, "4", 4), (4, "64", 4)],
)
def test_the_workers_keep_within_the_cores_and_the_limit(monkeypatch, cores, limit, expected):
    monkeypatch.setattr(parallel, "cpu_count", lambda: cores)
    monkeypatch.setenv("OMP_NUM_THREADS", limit)
    assert parallel.workers() == expected


def test_workers_write_the_same_files_and_a_users_code_stays_here(
    monkeypatch, tiny_folder, tmp_path
):
    def where(run, tables):
        return {"where": pd.DataFrame({"process": [os.getpid()]})}

    mine = wm.Experiment(name="mine", analyse=where, tables=("where",))
    experiments = [replace(precision.EXPERIMENT, sections=precision.EXPERIMENT.sections * 2), mine]
    settings = Settings.of(model=str(tiny_folder), domains=["years"], stages=["precision"])
    experiments.append(steering.EXPERIMENT)
    run, written = measure(settings, experiments, tmp_path), []
    for count in (1, 2):
        monkeypatch.setattr(parallel, "workers", lambda count=count: count)
        analyse(run, experiments)
        written.append({name: (tmp_path / name).read_bytes() for name in run.manifest.outputs})
    assert written[0] == written[1] and "figures/precision.png" in written[0]
    assert run.table("where").process.item() == os.getpid()
    here, *others = parallel.in_processes([os.getpid] * 3, [False, True, True])
    assert here == os.getpid() and here not in others


def test_a_worker_follows_the_caller_into_another_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(parallel, "workers", lambda: 1)
    for name in ("one", "two"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "run").write_text(name)
        monkeypatch.chdir(tmp_path / name)
        assert parallel.started(Path("run").read_text).result() == name


def test_a_killed_worker_gives_a_message_and_the_next_call_works(monkeypatch):
    monkeypatch.setattr(parallel, "workers", lambda: 2)
    with pytest.raises(wm.WeberError, match="worker process was killed"):
        parallel.in_processes([partial(os._exit, 1), int], [True, True])
    assert parallel.in_processes([int, str], [True, True]) == [0, ""]
