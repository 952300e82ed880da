"""The last release's program works after the changelog's steps, and every release's run opens."""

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
from weber_mi.runs.pipeline import measure

RELEASES = ROOT / "tests/releases"
LAST = "2ce20d5"
UPGRADE = {
    'table["k"]': 'table["k_confidence"]',
    'table("ability")': """table("verdicts").query("question == 'can_compare'")""",
}
"""The steps of CHANGELOG.md that the last release's program needs."""
GONE = {"ability", "code_verdicts", "choice_verdicts", "causal_verdicts", "explorer", "cues"}
"""The tables that CHANGELOG.md says a new analysis no longer writes."""
UNCHANGED = ["geometry", "precision", "directions", "steering", "shifts"]
"""Tables whose methods no later release has corrected."""

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::weber_mi.WeberWarning"),
    pytest.mark.usefixtures("undrawn", "without_sections"),
]


@pytest.fixture
def release(request, tmp_path, monkeypatch):
    """A working directory with a release's inputs and its run folder."""
    for folder in ("given", getattr(request, "param", LAST)):
        shutil.copytree(RELEASES / folder, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def program(release):
    text = Path("program.py").read_text("utf-8")
    for old, new in UPGRADE.items():
        assert old in text
        text = text.replace(old, new)
    Path("program.py").write_text(text, "utf-8")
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


@pytest.mark.parametrize(
    "release", sorted(run.parent.name for run in RELEASES.glob("*/run")), indirect=True
)
def test_a_run_opens_whole_and_is_analysed_again(release, command):
    then = wm.open_run("run")
    assert all(then[name] is not None for name in then.manifest.measurements)
    tables = {file.stem: then.table(file.stem) for file in Path("run/tables").glob("*.csv")}
    status, printed = command("analyse", "run")
    assert status == 0, printed
    now = wm.open_run("run")
    assert then.manifest.measurements == now.manifest.measurements
    assert [name for name in tables.keys() - GONE if now.table(name).empty] == []
    for name in UNCHANGED:
        ours = now.table(name)[list(tables[name])]
        pd.testing.assert_frame_equal(ours, tables[name], atol=1e-6, obj=name)


def test_the_last_releases_run_resumes_with_what_is_still_valid(program, command):
    then = wm.open_run("run").manifest.measurements
    status, printed = command(*program["RUN"].split())
    assert status == 0, printed
    assert then.items() <= wm.open_run("run").manifest.measurements.items()


def test_a_measurement_that_is_no_longer_listed_is_named(release):
    then = wm.open_run("run")
    settings = then.settings.model_copy(update={"seed": 1, "stages": ("precision",)})
    with pytest.warns(wm.WeberWarning, match="held results on .*steering mine larger"):
        measure(settings, EXPERIMENTS, then.path)
