"""What an experiment consists of. A run is a loop over a list of them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import pandas as pd
from matplotlib.figure import Figure

from weber_mi.core.errors import InputError
from weber_mi.core.questions import Question, Results
from weber_mi.core.tables import DeclaredTables, Tables, with_index_kept
from weber_mi.runs.folder import Run
from weber_mi.runs.keys import matches, parse_key
from weber_mi.runs.measurement import Measurement

RENAMED_OWNERS = {"paper_behaviour": "listed_tasks"}
"""An experiment in an older manifest, and the one that takes its measurements now."""


class Finding(NamedTuple):
    """One answer in words, for the report and the terminal. It restates a row of a table.

    Args:
        question: What was asked. Findings with the same question are listed together.
        subject: The domain or task that the answer is about.
        short: The answer, in a few words.
        detail: A sentence or two of evidence.
        answer: "yes" or "no", which colours it, where `short` says more than that.
        evidence_for: The id of a question that it is shown under, as part of its evidence.

    Example:
        >>> finding = wm.Finding("Is it round?", "numerical", "yes", "Tens are 3 times likelier.")
    """

    question: str
    subject: str
    short: str
    detail: str = ""
    answer: str = ""
    evidence_for: str = ""


Part = Literal["opening", "ours", "paper"]
"""Where in the report something goes."""
_GATHERED = ("verdicts", "summary", "verdict_grid", "models", "influences")
"""The tables that are made from all the experiments together, and that none may own."""


def _whole(table: pd.DataFrame) -> pd.DataFrame:
    return table


def _always(tables: Tables) -> bool:
    return True


def _nothing(*given: Any) -> Any:
    return {}


@dataclass(frozen=True)
class Section:
    """A part of the report: a heading, an explanation, and a figure, a table or both.

    Args:
        title: The heading.
        text: How to read it, or a function from the tables to that.
        table: The table that it is about. A run without that table has no such section.
        show: Picks the rows and columns to print, or is None to print none. Columns `x`, `x_low`
            and `x_high` are printed as one.
        draw: From the tables to a matplotlib figure, or None if there is nothing to draw.
        figure: The figure's name in `figures/`. By default it is the table's.
        html: From the tables to markup of its own, for a part that is interactive.
        by_model: The tables get a first column `model`, and `compare` shows the section too.
        evidence_for: The ids of the questions that it is shown under, as part of their evidence.
        is_shown: From the tables to whether the report has it. Its figure's files are written
            either way.
        view: From the run to markup, for an interactive part that shows measurements.

    Example:
        >>> section = wm.Section("Round numbers", "How much likelier a ten is.", "roundness")
    """

    title: str
    text: str | Callable[[Tables], str]
    table: str
    show: Callable[[pd.DataFrame], pd.DataFrame] | None = _whole
    draw: Callable[[Tables], Figure | None] | None = None
    figure: str | None = None
    html: Callable[[Tables], str] | None = None
    by_model: bool = False
    evidence_for: Sequence[str] = ()
    is_shown: Callable[[Tables], bool] = _always
    view: Callable[[Run], str] | None = None


class Compared(NamedTuple):
    """Runs by name, their tables stacked under a column `model`, and the runs that decide."""

    runs: Mapping[str, Run]
    tables: Tables
    primary: Sequence[str]


@dataclass(frozen=True, eq=False, kw_only=True)
class Experiment:
    """What to measure, which tables to make of it, and what the report says of those.

    Each function sees the measurements and tables of this experiment and of those that it `needs`,
    and no others. analyses/own_experiment.py is an example to copy.

    Args:
        name: Tells it from the run's other experiments.
        stage: Its name for `--only`. Without one, it is measured whenever it is in the run.
        by_default: False if it is measured only when its stage is named, or another needs it.
        needs: The experiments that it reads. They are measured and analysed first.
        measure: From the run to its `Measurement`s.
        adopts: Patterns such as "trials/*/*". An imported measurement with such a name is its own.
        analyse: From the run, and the tables of its needs, to its own tables by name. Under
            "verdicts" it lists the `Answer`s to its `questions`. Any experiment may also give rows
            of "influences", without owning that table.
        by_domain: True if `analyse` treats each domain apart. It is then called for each, with a
            run of that domain alone, and the tables are stacked.
        tables: The names of the tables that it owns. Any other name is an error.
        typeset: Those of them that are also written as LaTeX.
        compare: From several runs to the tables that only `weber-mi compare` has.
        findings: From the tables to `Finding`s. They word a decision and never make one.
        cautions: From the run and the tables to sentences that should make a reader careful.
        facts: From the run to what the report says about how this was measured.
        methods: From the run and the tables to its sentences in the report's methods paragraph.
        sections: Its parts of the report.
        part: Where they go: with "ours", on the "paper"'s page, or in the "opening". There, and in
            the terminal, each finding's `detail` is a sentence of the summary.
        questions: Those that it answers. Each gets rows in `verdicts.csv`, a line in the grid,
            sentences on the first screen and a panel in `compare`.
        summary: From the tables to sentences on the first screen that belong to no question.
        effects: From the tables to estimates that `compare` should test and draw, though they
            answer no question: rows of `domain`, `question`, `measure`, and `effect` with its ends.
            A column `label` may name each in words.
        on_shared: From two runs to each one's `verdicts` and `influences` on only the stimuli that
            both had, for the domains in which that changes anything.

    Example:
        >>> def count(run, tables):
        ...     return {"domains": pd.DataFrame({"domain": run.domains})}
        >>> mine = wm.Experiment(name="domains", analyse=count, tables=("domains",))
    """

    name: str
    stage: str | None = None
    by_default: bool = True
    needs: Sequence["Experiment"] = ()
    measure: Callable[[Run], Iterable[Measurement]] = _nothing
    adopts: Sequence[str] = ()
    analyse: Callable[[Run, Tables], Results] = _nothing
    by_domain: bool = False
    tables: Sequence[str] = ()
    typeset: Sequence[str] = ()
    compare: Callable[[Compared], Tables] = _nothing
    findings: Callable[[Tables], Iterable[Finding]] = _nothing
    cautions: Callable[[Run, Tables], Iterable[str]] = _nothing
    facts: Callable[[Run], Mapping[str, str]] = _nothing
    methods: Callable[[Run, Tables], Iterable[str]] = _nothing
    sections: Sequence[Section] = ()
    part: Part = "ours"
    questions: Sequence[Question] = ()
    summary: Callable[[Tables], Iterable[str]] = _nothing
    effects: Callable[[Tables], pd.DataFrame] | None = None
    on_shared: Callable[[Run, Run], Sequence[Tables]] | None = None

    def __repr__(self) -> str:
        return f"<Experiment {self.name}>"


def visible_run(experiment: Experiment, run: Run) -> Run:
    """A copy of the run that lists only the measurements that an experiment may read."""
    readable = (experiment, *experiment.needs)
    manifest = run.manifest
    names = {other.name for other in readable}
    patterns = [pattern for other in readable for pattern in other.adopts]
    files = {}
    for name, file in manifest.measurements.items():
        key = parse_key(name)
        owner = manifest.owners.get(name)
        owner = RENAMED_OWNERS.get(owner, owner) if owner else None
        if owner in names or (owner is None and any(matches(key, other) for other in patterns)):
            files[name] = file
    return Run(run.path, manifest.model_copy(update={"measurements": files}, deep=True))


def visible_tables(experiment: Experiment, tables: Tables) -> Tables:
    """The tables that an experiment may read. Asking for any other is an error."""
    declared = [name for each in (experiment, *experiment.needs) for name in each.tables]
    return DeclaredTables(tables, [*declared, "verdicts"])


def checked_tables(experiment: Experiment, made: Mapping[str, Any]) -> Tables:
    """The tables that an experiment made, each with its row labels as columns."""
    if strays := [name for name in made if name not in (*experiment.tables, "influences")]:
        raise InputError(
            f"The experiment {experiment.name!r} made the table {strays[0]!r}, but owns only "
            f"{list(experiment.tables)}. Correct the name, or add it to `tables`."
        )
    return {name: with_index_kept(table) for name, table in made.items()}


def is_built_in(function: Callable[..., Any] | None) -> bool:
    """Whether a function is ours. A user's may be edited between runs, or need this process."""
    return getattr(function, "__module__", "").startswith("weber_mi.")


def needs_first(experiments: Iterable[Experiment]) -> list[Experiment]:
    """The experiments and all that they need, each after its needs."""
    ordered: list[Experiment] = []
    for experiment in experiments:
        for each in (*needs_first(experiment.needs), experiment):
            if each not in ordered:
                ordered.append(each)
    return ordered


def complete(experiments: Sequence[Experiment]) -> list[Experiment]:
    """The experiments as listed, and then their other needs. No two may claim the same thing."""
    every = list(dict.fromkeys([*experiments, *needs_first(experiments)]))
    owners = {f"table {name!r}": "the report" for name in _GATHERED}
    for experiment in every:
        claims = [f"name {experiment.name!r}"]
        claims += [f"table {name!r}" for name in dict.fromkeys(experiment.tables)]
        claims += [f"question {question.id!r}" for question in experiment.questions]
        for claim in claims:
            if claim in owners:
                raise InputError(
                    f"The experiment {experiment.name!r} and {owners[claim]} both have the "
                    f"{claim}. Rename one."
                )
            owners[claim] = repr(experiment.name)
    return every


def questions_of(experiments: Iterable[Experiment]) -> list[Question]:
    return [question for experiment in experiments for question in experiment.questions]
