"""The report's first screen and its pages, from verdicts that are written by hand."""

from types import SimpleNamespace

import pandas as pd
import pytest

import weber_mi as wm
from weber_mi.cli import terminal
from weber_mi.core import progress
from weber_mi.core.questions import answer_table
from weber_mi.figures.page import Block, pages
from weber_mi.report.differences import unlike_measures
from weber_mi.report.first_screen import evidence, first_screen, narrow_grid, summary
from weber_mi.runs.outputs import sparing

QUESTION = wm.Question("is_round", "Is it round?")
EXPERIMENT = wm.Experiment(name="round", questions=(QUESTION,))


def screen_of(answers):
    """Make the first screen from each domain's yes or no."""
    given = [
        wm.Answer(answer, "Why.", question="is_round", domain=domain, headline=f"Of {domain}.")
        for domain, answer in answers.items()
    ]
    tables = {"verdicts": answer_table(given, [QUESTION])}
    return first_screen([EXPERIMENT], tables | summary([EXPERIMENT], tables))


def test_two_domains_with_the_same_name_in_words_keep_their_findings():
    first = screen_of({"years": "yes", "numerical": "yes", "numbers": "no", "temporal": "no"})
    assert first.summary == ["Of years."]
    assert first.further == [
        ("numerical", ["Of numerical."]),
        ("numbers", ["Of numbers."]),
        ("durations", ["Of temporal."]),
    ]
    cells = {"years": "yes", "numerical": "yes", "numbers": "no", "durations": "no"}
    assert first.grid.loc["is_round"].to_dict() == cells
    assert len(evidence(first.verdicts["is_round"])) == 4


def test_many_domains_are_counted_and_not_named():
    first = screen_of({f"person{n}": "yes" if n < 5 else "no" for n in range(8)})
    assert first.summary == [
        "Is it round? Yes for 5 of the 8 domains that were tested, and no for 3."
    ]
    assert narrow_grid(first).to_numpy().tolist() == [
        ["Is it round?", "5 of 8", "yes"],
        ["", "3 of 8", "no"],
    ]


@pytest.mark.parametrize("kind", ["html", "md"])
def test_the_papers_sections_have_a_page_that_the_report_links(kind):
    ours = Block("Ours", "", table=pd.DataFrame({"x": [1]}))
    papers = Block("Theirs", "", table=pd.DataFrame({"x": [2]}), part="paper")
    files = pages("Title", {}, [ours, papers], {}, paper_warnings=["Easy to pass"])
    report = files[f"report.{kind}"].decode()
    page = files[f"report_paper.{kind}"].decode()
    assert report.index(f"report_paper.{kind}") < report.index("Ours")
    assert "Theirs" not in report and "Easy to pass" not in report
    assert "Theirs" in page and "Easy to pass" in page and f"report.{kind}" in page
    assert "Ours" not in page

    alone = pages("Title", {}, [ours], {})
    assert set(alone) == {"report.html", "report.md"}
    assert b"report_paper" not in alone[f"report.{kind}"]


def test_a_users_file_with_the_name_of_the_papers_page_is_kept(tmp_path):
    (tmp_path / "report_paper.md").write_text("mine")
    files = {"report_paper.md": b"", "report_paper.html": b""}
    with pytest.warns(wm.WeberWarning, match="report_paper.md of your own"):
        assert list(sparing(tmp_path, files, [])) == ["report_paper.html"]
    assert sparing(tmp_path, files, ["report_paper.md"]) == files


def test_two_runs_with_different_measures_are_not_passed_over_in_silence():
    effects = pd.DataFrame(
        {
            "model": ["a", "b", "a", "b"],
            "domain": "numerical",
            "question": ["can_compare", "can_compare", "learned", "learned"],
            "measure": ["AUC", "accuracy", "r", "r"],
            "effect": 0.5,
        }
    )
    (warning,) = unlike_measures(effects, [("a", "b")], {"can_compare": "skill"})
    assert warning.startswith("a and b report different measures for skill, so")


def test_the_time_left_is_of_a_steps_present_part(monkeypatch, capsys):
    times = iter([0, 1000, 1000, 1040, 1040])
    monkeypatch.setattr(terminal, "time", SimpleNamespace(monotonic=lambda: next(times)))
    with terminal.step("search"):
        for done in (10, 0, 5):
            progress.advance(done, 10)
    assert "search, part 2: 50%, 40 s left" in capsys.readouterr().err
