"""What opens a report, and the terminal prints: a few sentences, and the grid of verdicts."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pandas as pd

from weber_mi.core.questions import Question, headlines
from weber_mi.core.tables import Tables, rows
from weber_mi.figures.cells import MOST_NAMED, domain_names, listed
from weber_mi.runs.experiment import Experiment, Finding, questions_of, visible_tables

DASH = "\N{EN DASH}"
MOST_DOMAINS = 6
_REASONS = {
    "not_applicable": DASH,
    "not_measured": DASH,
    "too_few_data": "cannot tell",
    "in_between": "in between",
    "rival": "an alternative fits as well",
}


class Cell(NamedTuple):
    """One domain's answer to a question: `short` is what the grid shows, `detail` the evidence."""

    subject: str
    short: str
    detail: str
    answer: str


class FirstScreen(NamedTuple):
    """`grid` has a row for each question and a column for each domain. `verdicts` has the cells."""

    summary: list[str]
    """The findings for the first domain."""
    further: list[tuple[str, list[str]]]
    """Those for each other domain, by what it measures."""
    grid: pd.DataFrame
    questions: dict[str, Question]
    """The questions of the grid's rows, by id."""
    verdicts: dict[str, list[Cell]]
    tallies: dict[str, Counter[str]]
    """How many domains got each answer, for a grid that would be too wide."""


def first_screen(experiments: Sequence[Experiment], tables: Tables) -> FirstScreen:
    questions = {}
    verdicts = {}
    grid = []
    tallies = {}
    for question in questions_of(experiments):
        cells = list(_cells(question, tables))
        if all(cell.short == DASH for cell in cells):
            continue
        questions[question.id] = question
        verdicts[question.id] = cells
        grid.append({cell.subject: cell.short for cell in cells})
        tallies[question.id] = Counter(map(_tallied_as, cells))
    by_domain: dict[str, list[str]] = {}
    for row in rows(tables, "summary").to_dict("records"):
        by_domain.setdefault(row.get("domain", "all"), []).append(row["text"])
    names = domain_names(by_domain)
    sentences = by_domain.pop(next(iter(by_domain))) if by_domain else []
    further = [(names[domain], texts) for domain, texts in by_domain.items()]
    opening = [experiment for experiment in experiments if experiment.part == "opening"]
    sentences += [finding.detail for finding in findings(opening, tables)]
    table = pd.DataFrame(grid, list(verdicts)).fillna(DASH)
    return FirstScreen(sentences, further, table, questions, verdicts, tallies)


def _tallied_as(cell: Cell) -> str:
    return DASH if cell.short == DASH else cell.answer.replace("_", " ")


def evidence(cells: Sequence[Cell]) -> list[Cell]:
    """Pick one question's cells whose evidence is printed. Of many domains' yeses, one is."""
    shown = [cell for cell in cells if cell.short != DASH]
    if len(cells) > MOST_DOMAINS:
        repeated = [cell for cell in cells if cell.answer == "yes"][1:]
        shown = [cell for cell in shown if cell not in repeated]
    return [
        cell._replace(
            short=cell.answer if cell.answer in ("yes", "no") else cell.short.split(":")[0]
        )
        for cell in shown
    ]


def narrow_grid(first: FirstScreen) -> pd.DataFrame:
    """The grid for a terminal: a row for each cell or, with many domains, counts of the answers."""
    lines = []
    for name, question in first.questions.items():
        answers = [(c.subject, c.short) for c in first.verdicts[name] if c.short != DASH]
        if len(first.grid.columns) > MOST_DOMAINS:
            answers = [
                (f"{count} of {len(first.verdicts[name])}", answer)
                for answer, count in first.tallies[name].items()
            ]
        for index, (domain, answer) in enumerate(answers):
            lines.append((question.text if index == 0 else "", domain, answer))
    return pd.DataFrame(lines, columns=["question", "domain", "verdict"])


def findings(experiments: Sequence[Experiment], tables: Tables) -> Iterator[Finding]:
    for experiment in experiments:
        if any(name in tables for name in experiment.tables):
            yield from experiment.findings(visible_tables(experiment, tables))


def in_words(verdicts: pd.DataFrame) -> pd.Series:
    """What the grid says of each row of `verdicts`."""
    plain = verdicts["reason"].map(_REASONS).fillna(verdicts["answer"])
    return plain.mask(
        verdicts["in_words"].notna() & (verdicts["in_words"] != ""), verdicts["in_words"]
    )


def _cells(question: Question, tables: Tables) -> Iterator[Cell]:
    """A cell for each domain of which anything was measured."""
    found = rows(tables, "verdicts", question=question.id)
    names = domain_names(found.get("domain", ()))
    for row in found.assign(short=in_words(found)).itertuples() if len(found) else ():
        if row.reason != "not_measured" or pd.notna(row.effect):
            yield Cell(names[str(row.domain)], row.short, row.evidence, row.answer)


def summary(experiments: Sequence[Experiment], tables: Tables) -> Tables:
    """Write the table `summary`: one finding for each topic, and for each domain in turn.

    Of many domains, all are summarised together, and `domain` is "all".
    """
    domains = list(rows(tables, "verdicts").get("domain", pd.Series()).unique())
    if not 1 <= len(domains) <= MOST_DOMAINS:
        parts = {"all": tables}
    else:
        parts = {domain: _of_domain(tables, domain, domains) for domain in domains}
    said = [
        (domain, topic, paragraph)
        for domain, own in parts.items()
        for topic, paragraph in _paragraphs(experiments, own).items()
    ]
    if not said and "verdicts" in tables:
        said = [
            ("all", "none", "No verdict could be given. The evidence for each question says why.")
        ]
    return {"summary": pd.DataFrame(said, columns=["domain", "topic", "text"])} if said else {}


def _of_domain(tables: Tables, domain: str, domains: list[str]) -> Tables:
    """Keep one domain's rows. What belongs to none of the domains goes with the first."""
    kept = {}
    for name, table in tables.items():
        owner = table.get("domain", pd.Series(domains[0], table.index))
        own = table[owner.where(owner.isin(domains), domains[0]) == domain]
        if len(own):
            kept[name] = own
    return kept


def _paragraphs(experiments: Sequence[Experiment], tables: Tables) -> dict[str, str]:
    topics: dict[str, list[str]] = {}
    for experiment in experiments:
        own = visible_tables(experiment, tables)
        for question in experiment.questions if "verdicts" in tables else ():
            sentences = question.summary(own) if question.summary else _plainly(question, own)
            sentences = list(sentences)
            if len(sentences) > MOST_NAMED and len(rows(own, "verdicts", question=question.id)) > 1:
                sentences = [_tally(question, own)]
            topics.setdefault(question.topic or question.id, []).extend(sentences)
        if any(name in tables for name in experiment.tables):
            topics.setdefault(experiment.name, []).extend(experiment.summary(own))
    return {topic: " ".join(sentences) for topic, sentences in topics.items() if sentences}


def _plainly(question: Question, tables: Tables) -> list[str]:
    """Give the headlines of a question that brings no summary, or else its answers."""
    if sentences := headlines(tables, question.id):
        return sentences
    cells = [cell for cell in _cells(question, tables) if cell.short != DASH]
    if len(cells) > MOST_NAMED:
        return [_tally(question, tables)]
    domains: dict[str, list[str]] = {}
    for cell in cells:
        domains.setdefault(cell.short, []).append(cell.subject)
    answers = [f"For {listed(names)}: {answer}." for answer, names in domains.items()]
    return [" ".join([question.text, *answers])] if answers else []


def _tally(question: Question, tables: Tables) -> str:
    """Count the answers of more domains than a sentence can name."""
    answers = [cell.answer for cell in _cells(question, tables)]
    return (
        f"{question.text} Yes for {answers.count('yes')} of the {len(answers)} domains that were "
        f"tested, and no for {answers.count('no')}."
    )
