"""What holds for every experiment, and for one that a user adds."""

import runpy
import sys
from base64 import b64encode
from dataclasses import replace
from typing import get_args

import numpy as np
import pandas as pd
import pytest

import weber_mi as wm
from conftest import ROOT
from weber_mi.core.questions import Reason, influences
from weber_mi.experiments.catalogue import EXPERIMENTS
from weber_mi.experiments.causes import causal
from weber_mi.runs import analysis, cache
from weber_mi.runs.answers import checked_answers
from weber_mi.runs.experiment import checked_tables, complete, visible_run
from weber_mi.runs.hashing import described, digest
from weber_mi.runs.pipeline import measure
from weber_mi.runs.settings import Settings

KEY = wm.Key("scores", "years", "mine")


def constant(lm, value):
    return pd.DataFrame({"value": [value]})


def measuring(*measurements, **others):
    return wm.Experiment(name="mine", measure=lambda run: measurements, **others)


@pytest.fixture
def measured(tiny_folder, tmp_path):
    def take(*experiments):
        settings = Settings.of(model=str(tiny_folder), device="cpu", domains=["years"], quick=True)
        return measure(settings, experiments, tmp_path / "run")

    return take


def test_every_measurement_is_read_and_every_figure_is_shown(full_run, monkeypatch):
    run, read, stored = wm.open_run(full_run), set(), wm.Run.stored
    run.manifest.settings = run.settings.model_copy(update={"permutations": 9, "resamples": 99})
    monkeypatch.setattr(wm.Run, "stored", lambda r, name: read.add(str(name)) or stored(r, name))
    analysis.tabulate(run, complete(EXPERIMENTS))
    # A random model has no scale to follow into larger numbers.
    larger = {"activations/numerical/larger", "scores/numerical/larger_frequency"}
    assert set(run.manifest.measurements) - read == larger
    html = b"".join(page.read_bytes() for page in full_run.glob("*.html"))
    pictures = list(full_run.glob("figures/*.png"))
    hidden = {p.stem for p in pictures if b64encode(p.read_bytes()) not in html}
    # Those repeat other sections, or are of tasks that this model can't do.
    assert {name for name in hidden if not name.startswith("figure_")} <= {
        "behaviour",
        "causal",
    }
    assert len(pictures) - len(hidden) >= 3


def test_the_workbench_experiment_reaches_the_report(tiny_folder, tmp_path, monkeypatch, undrawn):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["", str(tiny_folder)])
    found = runpy.run_path(ROOT / "analyses/own_experiment.py", run_name="__main__")
    run = found["run"]
    assert list(run.table("roundness").last_digit) == list(range(10))
    html = (run.path / "report.html").read_text("utf-8")
    assert "Round numbers" in html and html.count("Does it favour multiples of ten?") == 3
    verdicts = run.table("verdicts")
    assert verdicts.question.iloc[-1] == "likes_tens" and verdicts.effect.notna().iloc[-1]
    assert "multiples of ten? For numbers: " in run.table("summary").text.iloc[-1]
    again = wm.analyse(run.path, experiments=[found["EXPERIMENT"]])
    pd.testing.assert_frame_equal(again.table("roundness"), run.table("roundness"))


def test_a_second_shifts_measurement_is_hidden_from_the_causal_verdict(full_run):
    run = wm.open_run(full_run)
    before = visible_run(causal.EXPERIMENT, run).keys("shifts")
    run.manifest.measurements["shifts/years/mine"] = "any"
    run.manifest.owners["shifts/years/mine"] = "mine"
    assert before and visible_run(causal.EXPERIMENT, run).keys("shifts") == before
    assert list(visible_run(measuring(), run).manifest.measurements) == ["shifts/years/mine"]


def test_a_measurement_is_repeated_when_its_arguments_or_its_code_change(measured):
    def doubled(lm, value):
        return pd.DataFrame({"value": [2 * value]})

    calls = [(constant, 1), (constant, 2), (doubled, 2), (constant, 1)]
    runs = [measured(measuring(wm.Measurement(KEY, f, {"value": v}))) for f, v in calls]
    assert [run[KEY].table.value[0] for run in runs] == [1, 2, 4, 1]
    assert len({run.manifest.measurements[str(KEY)] for run in runs}) == 3


def test_whatever_differs_gets_another_digest():
    task, long = wm.comparisons("years"), np.zeros(5000)
    values = [
        *(1, 1.0, "1", True, None, [1], [[1]], [1, 2], [[1], 2], {"a": 1}, {"b": 1}),
        *(long, np.where(np.arange(5000) == 2500, 1.0, 0.0)),
        *(task, replace(task, towards="largest"), replace(task, operands=task.operands[1:])),
        *map(lambda n: lambda: n, (1, 2)),
    ]
    assert len({digest(described(value)) for value in values}) == len(values)
    with pytest.raises(wm.InputError, match="can't depend on a object"):
        digest(described(object()))


@pytest.mark.parametrize("error", [TypeError, RuntimeError])
def test_a_mistake_in_a_twins_measurement_surfaces(measured, error):
    def broken(lm, error):
        raise {"TypeError": TypeError, "RuntimeError": RuntimeError}[error]("a mistake")

    with pytest.raises(error, match="a mistake"):
        measured(measuring(wm.Measurement(KEY, broken, {"error": error.__name__}, twin=1)))


@pytest.mark.parametrize(
    ("analyse", "message"),
    [
        (lambda run, tables: {"mien": run[KEY].table}, "made the table 'mien'"),
        (lambda run, tables: {"mine": tables["mien"]}, "Did you mean 'mine'"),
        (lambda run, tables: {} if "geometry" in tables else {}, "Unknown table 'geometry'"),  # noqa: RUF034
    ],
)
def test_a_misspelt_or_undeclared_table_is_an_error(measured, analyse, message):
    mine = measuring(wm.Measurement(KEY, constant, {"value": 1}), analyse=analyse, tables=["mine"])
    with pytest.raises(wm.InputError, match=message):
        analysis.tabulate(measured(mine), [mine])


def test_two_experiments_cannot_share_a_table_or_a_measurement(measured):
    with pytest.raises(wm.InputError, match="both have the table 'geometry'"):
        measured(*EXPERIMENTS, measuring(tables=["geometry"]))
    mine = measuring(wm.Measurement(KEY, constant, {"value": 1}))
    with pytest.raises(wm.InputError, match="both measure scores/years/mine"):
        measured(mine, replace(mine, name="other"))


MINE = wm.Question("mine", "Is it mine?")
YES = wm.Answer("yes", "It is.", question="mine", domain="years")


def answering(*answers):
    measurement = wm.Measurement(KEY, constant, {"value": 1})
    return measuring(measurement, analyse=lambda *_: {"verdicts": answers}, questions=[MINE])


@pytest.mark.parametrize(
    ("answers", "message"),
    [
        ([YES._replace(question="mien")], "declares only ..mine"),
        ([YES._replace(domain="")], "of no domain"),
        ([YES._replace(answer="maybe")], "Choose from: yes, no"),
        ([YES._replace(answer="cannot_tell")], "reason.*too_few_data"),
        ([YES, YES._replace(answer="no")], "twice"),
        (["yes"], "list of wm.Answer"),
    ],
)
def test_an_answer_that_would_be_lost_or_misread_is_refused(answers, message):
    with pytest.raises(wm.InputError, match=message):
        checked_answers(answering(), answers)


def test_a_question_is_declared_once_and_no_one_owns_the_verdicts():
    with pytest.raises(wm.InputError, match="both have the question 'causal'"):
        complete([*EXPERIMENTS, measuring(questions=[wm.Question("causal", "Is it?")])])
    with pytest.raises(wm.InputError, match="the report both have the table 'verdicts'"):
        complete([measuring(tables=["verdicts"])])


def test_several_experiments_share_the_table_of_influences(measured):
    def emitting(name):
        rows = influences("numerical", name, wm.Estimate(1, influence=[0.3, 0.4]), ["x", "y"])
        return wm.Experiment(name=name, analyse=lambda run, tables: rows)

    run = measured(answering())
    table = analysis.tabulate(run, [emitting("first"), emitting("second")])["influences"]
    assert list(table.question + table.unit) == ["firstx", "firsty", "secondx", "secondy"]


def test_an_experiment_reads_the_answers_of_its_needs(measured):
    first = answering(YES)
    copy = lambda run, tables: {"copy": tables["verdicts"]}  # noqa: E731
    second = wm.Experiment(name="second", needs=[first], analyse=copy, tables=["copy"])
    tables = analysis.tabulate(measured(first), [second])
    assert list(tables["copy"].answer) == list(tables["verdicts"].answer) == ["yes"]


def test_every_cannot_tell_has_a_reason(full_run):
    table = wm.open_run(full_run).table("verdicts")
    assert ((table.answer == "cannot_tell") == table.reason.isin(get_args(Reason))).all()


def test_a_new_version_measures_again_and_the_first_keeps_its_name(measured):
    def file(**version):
        measurement = wm.Measurement(KEY, constant, {"value": 1}, **version)
        return measured(measuring(measurement)).manifest.measurements[str(KEY)]

    assert file() == file(version=0) != file(version=1)


FRAME = pd.DataFrame({"unit": [*"aab"], "size": [1, 2, 2], "x": [1.0, 2, 3]})


@pytest.mark.parametrize(
    ("table", "columns"),
    [
        (FRAME.groupby("unit")[["x"]].mean(), ["unit", "x"]),
        (FRAME.groupby(["unit", "size"])["x"].mean(), ["unit", "size", "x"]),
        (FRAME.set_index("size", drop=False), ["size", "unit", "x"]),
        (FRAME[["x"]].describe(), ["index", "x"]),
        (FRAME[FRAME.x > 1], ["unit", "size", "x"]),
    ],
)
def test_a_table_keeps_its_row_labels(table, columns):
    assert list(checked_tables(measuring(tables=["mine"]), {"mine": table})["mine"]) == columns
    assert list(cache.as_kind(str(KEY), pd.DataFrame(table)).table) == columns
