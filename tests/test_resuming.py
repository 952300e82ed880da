"""Kills, Ctrl-C, full disks, damaged files and rival writers end in a repair or a message."""

import errno
import multiprocessing
import os
import pickle
import random
import re
import shutil
import signal
from pathlib import Path

import pandas as pd
import pytest

import tiny
import weber_mi as wm
from conftest import ROOT, without_torch
from weber_mi.cli.main import main
from weber_mi.experiments.catalogue import EXPERIMENTS
from weber_mi.hooks.engine.passes import Passes
from weber_mi.runs import analysis, cache, journal
from weber_mi.runs.folder import locked
from weber_mi.runs.pipeline import measure
from weber_mi.runs.settings import Settings

ITEMS = "text,value\n" + "".join(f"{n} kg,{n}\n" for n in (1, 2, 3, 5, 8, 13, 21, 34, 55, 89, 144))


def tables(run):
    return {file.name: file.read_bytes() for file in (run / "tables").iterdir()}


@pytest.fixture(scope="module", autouse=True)
def hurried():
    """Every batch is journalled, and no figure is drawn."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(journal, "SECONDS_BETWEEN_WRITES", 0)
        patch.setattr("weber_mi.report.run.sections", lambda *given: ([], {}))
        yield


@pytest.fixture(scope="module")
def unbroken(tiny_folder, tmp_path_factory):
    """The arguments of a small run, its folder, and how many forward passes it takes."""
    folder, passes, forward = tmp_path_factory.mktemp("unbroken"), [], Passes.forward
    (folder / "mine.csv").write_text(ITEMS)
    arguments = ["run", "--model", str(tiny_folder), "--domain", str(folder / "mine.csv")]
    arguments += [
        "--quick",
        "--device",
        "cpu",
        "--permutations",
        "99",
        "--resamples",
        "99",
        "--out",
    ]
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit, match="0"):
        patch.setattr(Passes, "forward", lambda *given: passes.append(1) or forward(*given))
        main([*arguments, str(folder / "run")])
    return arguments, folder / "run", len(passes)


@pytest.fixture
def copy(unbroken, tmp_path):
    return shutil.copytree(unbroken[1], tmp_path / "run")


def failing(monkeypatch, owner, name, call, fail):
    """Make that call of a function fail, and return the list of its calls."""
    calls, original = [], getattr(owner, name)

    def counted(*given):
        calls.append(1)
        return fail() if len(calls) == call else original(*given)

    monkeypatch.setattr(owner, name, counted)
    return calls


def raising(error):
    def fail():
        raise error

    return fail


@pytest.mark.skipif(os.name != "posix", reason="it forks")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_run_that_is_killed_again_and_again_ends_with_the_same_tables(
    command, unbroken, tmp_path, monkeypatch
):
    arguments, reference, passes = unbroken
    rng = random.Random(0)

    def killed(owner, name, call):
        # A fork has none of its parent's threads.
        tiny.torch.set_num_threads(1)
        failing(monkeypatch, owner, name, call, lambda: os.kill(os.getpid(), signal.SIGKILL))
        main([*arguments, str(tmp_path)])

    moments = [(Passes, "forward", rng.randint(2, passes // 3)) for _ in range(2)]
    for moment in [
        *moments,
        (os, "fsync", 3),
        (analysis, "_checked", 6),
        (Path, "replace", 9),
    ]:
        child = multiprocessing.get_context("fork").Process(target=killed, args=moment)
        child.start()
        child.join(120)
        assert child.exitcode == -signal.SIGKILL
    assert command(*arguments, tmp_path)[0] == 0
    assert tables(tmp_path) == tables(reference)
    assert not [*tmp_path.rglob("*unfinished"), *tmp_path.rglob("partial*")]


def test_a_kill_between_a_save_and_the_tidying_leaves_no_work_in_progress(command, unbroken, copy):
    saved = next(copy.glob("cache/trials.*"))
    unsaved = copy / "cache/partial.trials.other.0123456789ab"
    for folder in (f"partial.{saved.stem}", "partial.analysis.0123456789ab", unsaved.name):
        journal.Journal(copy / "cache" / folder)["batch"] = [1.0]
    assert len(list(copy.glob("cache/partial*"))) == 3
    assert command(*unbroken[0], copy)[0] == 0
    assert list(copy.glob("cache/partial*")) == [unsaved]


def test_ctrl_c_in_the_middle_of_a_measurement_loses_no_batch(command, unbroken, copy, monkeypatch):
    def passes(interrupted_at=0):
        for file in copy.glob("cache/shifts.*"):
            file.unlink()
        with monkeypatch.context() as patch:
            calls = failing(patch, Passes, "forward", interrupted_at, raising(KeyboardInterrupt))
            return *command(*unbroken[0], copy), len(calls)

    monkeypatch.setattr(journal, "SECONDS_BETWEEN_WRITES", 1000)
    whole = passes()[-1]
    status, printed, _ = passes(interrupted_at=whole)
    assert status != 0 and "Repeat the command" in printed and "Traceback" not in printed
    assert passes()[-1] <= 3 < whole and tables(copy) == tables(unbroken[1])


def test_a_full_disk_leaves_the_earlier_tables_whole(command, unbroken, copy, monkeypatch):
    full = OSError(errno.ENOSPC, "No space left on device")
    with monkeypatch.context() as patch:
        failing(patch, Path, "write_bytes", 9, raising(full))
        status, printed = command("analyse", copy, "--permutations", 199)
    assert status == 1 and "Free some disk space" in printed
    assert tables(copy) == tables(unbroken[1])
    with pytest.raises(wm.InputError, match="was interrupted"):
        wm.open_run(copy).table("geometry")


def test_truncated_files_and_a_lost_manifest_are_repaired(command, unbroken, copy):
    for file in (next(copy.glob(f"cache/{kind}.*")) for kind in ("activations", "trials")):
        file.write_bytes(file.read_bytes()[:-10])
    assert "Repeat the command that made this run" in command("analyse", copy)[1]
    (copy / "manifest.json").unlink()
    status, printed = command(*unbroken[0], copy)
    assert status == 0 and "s  steering" not in printed and tables(copy) == tables(unbroken[1])


@pytest.mark.parametrize("kind", ["activations", "trials"])
def test_one_wrong_bit_in_the_middle_is_measured_again(command, unbroken, copy, kind):
    file = next(copy.glob(f"cache/{kind}.*"))
    data, sound = bytearray(file.read_bytes()), cache.load(kind, file)
    data[len(data) // 2] ^= 1
    file.write_bytes(data)
    assert "is missing or damaged" in command("analyse", copy)[1]
    measure(wm.open_run(copy).settings, EXPERIMENTS, copy)
    part = "states" if kind == "activations" else "table"
    assert pickle.dumps(getattr(cache.load(kind, file), part)) == pickle.dumps(getattr(sound, part))


def test_without_its_manifest_a_folder_still_knows_its_model(command, unbroken, copy):
    (copy / "manifest.json").unlink()
    status, printed = command(*unbroken[0], copy, "--untrained")
    assert status == 2 and "holds a run of the trained" in printed
    assert tables(copy) == tables(unbroken[1])


def test_every_cached_file_has_the_mode_of_an_ordinary_one(unbroken):
    ordinary = (unbroken[1].parent / "mine.csv").stat().st_mode
    assert {file.stat().st_mode for file in unbroken[1].glob("cache/*")} == {ordinary}


def test_a_run_says_which_earlier_results_it_drops(command, unbroken, copy):
    arguments = [each for each in unbroken[0] if each != "--domain" and "mine.csv" not in each]
    status, printed = command(*arguments, copy, "--domain", "years", "--only", "precision")
    assert status == 0 and "held results on mine" in printed
    assert re.search("earlier tables .*behaviour.*removed", printed)


def test_a_second_writer_is_turned_away(command, unbroken, copy):
    with locked(copy):
        for call in ([*unbroken[0], copy], ["analyse", copy]):
            status, printed = command(*call)
            assert status == 2 and "Another command is writing" in printed


@pytest.mark.parametrize("change", [("144 kg,144", "144 kg,145"), ("144 kg", "143 kg")])
def test_a_changed_stimulus_file_is_measured_again(tiny_folder, copy, tmp_path, change):
    (tmp_path / "mine.csv").write_text(ITEMS.replace(*change))
    earlier = wm.open_run(copy).manifest
    given = earlier.settings.model_dump() | {"domains": [tmp_path / "mine.csv"]}
    now = measure(
        Settings.of(**given | {"stages": ["precision"]}), EXPERIMENTS, copy
    ).manifest.measurements
    assert now["activations/mine"] != earlier.measurements["activations/mine"]
    assert "shifts/mine/comparison" not in now


def test_new_carriers_renew_the_states_and_the_steering_but_not_the_trials(tiny_folder, tmp_path):
    def files(carrier):
        items, tasks = [1, 2, 4, 8, 16], {"t": {"questions": "Larger: {a} or {b}?", "steering": {}}}
        wm.Domain(name="mine", items=items, carriers=[carrier], tasks=tasks).save(path)
        given = {"domains": [path], "quick": True, "stages": ["behaviour", "causal"]}
        settings = Settings.of(model=str(tiny_folder), device="cpu", **given)
        return measure(settings, EXPERIMENTS, tmp_path / "run").manifest.measurements

    path = tmp_path / "mine.toml"
    first, second = files("It is {x}."), files("It was {x}.")
    both = set(first) & set(second)
    assert {name.split("/")[0] for name in both} >= {"activations", "steering", "shifts"}
    assert {n for n in both if first[n] == second[n]} == {"pilots/mine/t", "trials/mine/t"}


def test_a_run_of_format_version_1_opens_whole(tmp_path):
    run = wm.open_run(shutil.copytree(ROOT / "tests/runs/version_1", tmp_path / "run"))
    kinds = {name.split("/")[0] for name in run.manifest.measurements if run[name] is not None}
    assert len(kinds) == 7
    then = {Path(file).stem: run.table(Path(file).stem) for file in run.manifest.outputs}
    without_torch("analyse", run.path)
    for name, table in then.items():
        pd.testing.assert_frame_equal(run.table(name)[list(table)], table, atol=1e-4)


@pytest.mark.parametrize(("kind", "lacks"), [("bert", "behaviour"), ("t5", "heads")])
def test_a_model_runs_what_applies_and_says_what_does_not(command, unbroken, tmp_path, kind, lacks):
    folder = tiny.save(tmp_path / "m", kind, tiny.two_way_tokenizer(kind))
    stages = "geometry,behaviour,precision,causal,heads"
    assert command(*unbroken[0], tmp_path / "run", "--model", folder, "--only", stages)[0] == 0
    made = {file.removesuffix(".csv") for file in tables(tmp_path / "run")}
    assert {"geometry", "precision"} <= made and lacks not in made
    assert ("steering" in made) == (kind == "t5")
    assert "Left out: " in (tmp_path / "run/report.html").read_text("utf-8")
