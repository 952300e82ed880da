"""From a run's measurements to its tables, without the model."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import pandas as pd

from weber_mi.core import progress
from weber_mi.core.errors import InputError
from weber_mi.core.parallel import in_processes
from weber_mi.core.questions import Results
from weber_mi.core.tables import Tables, rows, stack
from weber_mi.runs.answers import checked_answers, gathered
from weber_mi.runs.experiment import (
    Experiment,
    checked_tables,
    is_built_in,
    needs_first,
    questions_of,
    visible_run,
    visible_tables,
)
from weber_mi.runs.folder import Run
from weber_mi.runs.journal import Journal


def tabulate(
    run: Run, experiments: Sequence[Experiment], finished_parts: Journal | None = None
) -> dict[str, pd.DataFrame]:
    """Every experiment's tables. `finished_parts` stores them, so that a killed run can resume."""
    _require_measurements(run)
    ordered = needs_first(experiments)
    made: dict[Experiment, Tables] = {}

    def tables_of(some: Sequence[Experiment]) -> dict[str, pd.DataFrame]:
        own = {name: table for each in some for name, table in made[each].items()}
        own |= stack({"influences": rows(made[each], "influences")} for each in some)
        return own | {**gathered(map(made.__getitem__, some), questions_of(some), run.domains)}

    for wave in _waves(ordered):
        # A user's own code may have been edited since, so its tables are always made afresh.
        stores = {each: finished_parts if is_built_in(each.analyse) else None for each in wave}
        missing = [each for each in wave if each.name not in (stores[each] or ())]
        calls = []
        for each in missing:
            given = tables_of([need for need in each.needs if need in made])
            calls.append(partial(each.analyse, visible_run(each, run), visible_tables(each, given)))
        results = in_processes(calls, [is_built_in(each.analyse) for each in missing])
        for each, store in stores.items():
            # The figures take about as long again.
            progress.advance(len(made), 2 * len(ordered))
            make = partial(_tables_of, each, results)
            made[each] = make() if store is None else store.tables(each.name, make)
    return tables_of(ordered)


def _waves(ordered: Sequence[Experiment]) -> list[list[Experiment]]:
    """Groups that can be analysed side by side, since each reads only earlier groups' tables."""
    depths: dict[Experiment, int] = {}
    for each in ordered:
        read = [need for need in each.needs if need.tables or need.questions]
        depths[each] = max((depths[need] + 1 for need in read), default=0)
    return [[e for e in ordered if depths[e] == depth] for depth in sorted(set(depths.values()))]


def _tables_of(experiment: Experiment, results: Iterator[Results]) -> Tables:
    made: dict[str, Any] = dict(next(results))
    answers = checked_answers(experiment, made.pop("verdicts", ()))
    return stack([checked_tables(experiment, made), {"verdicts": answers}])


def _require_measurements(run: Run) -> None:
    if run.manifest.measurements:
        return
    if reasons := list(run.manifest.failed.values()):
        raise InputError(f"Nothing could be measured. {reasons[0]}")
    raise InputError(
        f"{run.path} has no measurements to analyse. If its run was interrupted, repeat that "
        "command; otherwise choose stages and domains that go together."
    )
