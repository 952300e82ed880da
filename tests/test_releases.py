"""The programs of earlier releases still work, and their run folders open and resume."""

import json
import runpy
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import weber_mi as wm
from conftest import ROOT
from weber_mi.experiments.catalogue import EXPERIMENTS
from weber_mi.runs import cache
from weber_mi.runs.pipeline import measure

RELEASES = ROOT / "tests/releases"
UNCHANGED = ["geometry", "precision", "directions", "steering", "shifts"]
"""Tables whose methods no later release has corrected."""

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::weber_mi.WeberWarning"),
    pytest.mark.usefixtures("undrawn", "without_sections"),
]


@pytest.fixture(params=sorted(file.parent.name for file in RELEASES.glob("*/program.py")))
def program(request, tmp_path, monkeypatch):
    """A release's program, in a working directory with its inputs and its run folder."""
    for folder in ("given", request.param):
        shutil.copytree(RELEASES / folder, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return runpy.run_path("program.py")


def test_a_program_gives_what_it_gave(program, command):
    expected = json.loads(Path("results.json").read_text("utf-8"))
    results = program["results"]()
    for name, values in expected.items():
        np.testing.assert_allclose(
            np.asarray(results[name], float), values, 1e-3, 1e-4, err_msg=name
        )
    for arguments in program["OTHERS"]:
        status, printed = command(*arguments.split())
        assert status == 0, printed


def test_a_run_is_analysed_again_and_resumes_with_all_that_it_had(program, command):
    then = wm.open_run("run")
    tables = {file.stem: then.table(file.stem) for file in Path("run/tables").glob("*.csv")}
    for arguments in ("analyse run", program["RUN"]):
        status, printed = command(*arguments.split())
        assert status == 0 and "held results" not in printed, printed
        now = wm.open_run("run")
        assert then.manifest.measurements.items() <= now.manifest.measurements.items()
        for name, table in tables.items():
            assert set(table) <= set(now.table(name)), name
        for name in UNCHANGED:
            ours = now.table(name)[list(tables[name])]
            pd.testing.assert_frame_equal(ours, tables[name], atol=1e-6, obj=name)
    again = measure(now.settings, EXPERIMENTS, now.path)
    assert again.manifest.measurements == now.manifest.measurements


@pytest.mark.parametrize("program", ["b5ea3de"], indirect=True)
def test_shifts_at_another_layer_are_measured_again(program):
    then = wm.open_run("run")
    shifts = then.stored("shifts/mine/larger")
    cache.save(type(shifts.load())(shifts.load().table.assign(layer=0)), shifts.file)
    assert set(
        measure(then.settings, EXPERIMENTS, then.path)["shifts/mine/larger"].table.layer
    ) == {1}


@pytest.mark.parametrize("program", ["0ab8125"], indirect=True)
def test_a_measurement_that_is_no_longer_listed_is_named(program):
    then = wm.open_run("run")
    settings = then.settings.model_copy(update={"seed": 1, "stages": ("precision",)})
    with pytest.warns(wm.WeberWarning, match="held results on .*steering mine larger"):
        measure(settings, EXPERIMENTS, then.path)
