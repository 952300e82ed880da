"""The stage `estimation`: a pilot of each task, and then the tasks that the model can do."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from weber_mi.core.estimate import Estimate
from weber_mi.core.estimates import Estimates
from weber_mi.core.tables import Tables, rows
from weber_mi.experiments.estimates.exponents import LEAST_STEVENS, estimation
from weber_mi.experiments.estimates.figures import estimates_figure, task_in_words, task_label
from weber_mi.figures.cells import MOST_NAMED, cell, listed, picked
from weber_mi.runs.experiment import Experiment, Section
from weber_mi.runs.folder import Run
from weber_mi.runs.keys import Key
from weber_mi.runs.measurement import Measurement
from weber_mi.stats.intervals import FEWEST_WORDINGS
from weber_mi.stimuli.domain import Domain
from weber_mi.stimuli.estimation_prompts import EstimationPrompts, estimation_prompts

if TYPE_CHECKING:
    from weber_mi.hooks.model import LanguageModel

PILOT, QUICK, FULL = (6, 0.1), (8, 0.05), (16, 0.02)
"""The values of each wording, and the resolution at which the answers are read."""
VERSION = 1
"""Of each measurement that reads numerals. Earlier ones cut "1.2 million" to 1.2."""
_MEASURES = {"stevens": "Stevens's exponent", "spread": "exponent of the interquartile range"}


def estimate(
    lm: "LanguageModel", task: EstimationPrompts, resolution: float, seed: int
) -> Estimates:
    return lm.estimate(task, resolution=resolution, seed=seed)


def _pilot_key(domain: str, task: str) -> Key:
    return Key("estimates", domain, task, "pilot")


def measure_pilots(run: Run) -> Iterator[Measurement]:
    """Each task's first wording, on values of its own."""
    count, resolution = PILOT
    seed = run.settings.seed
    for domain in run.settings.specs.values():
        for name, design in domain.estimation.items():
            if _piloted_by(domain, name) == name:
                first = {"questions": design.questions[:1], "words": design.words[:1]}
                tried = domain.model_copy(
                    update={"estimation": {name: design.model_copy(update=first)}}
                )
                task = estimation_prompts(tried, name, count=count, seed=seed + 1)
                arguments = {"task": task, "resolution": resolution, "seed": seed}
                yield Measurement(
                    _pilot_key(domain.name, name), estimate, arguments, version=VERSION
                )


def _piloted_by(domain: Domain, name: str) -> str:
    """Solved turns are long, so a task with them goes by the pilot of a list without any."""
    plain = [
        n for n, task in domain.estimation.items() if task.shows == "list" and not task.contexts
    ]
    return plain[0] if domain.estimation[name].contexts and plain else name


def able_tasks(run: Run, domain: str) -> list[str]:
    """The tasks whose pilot shows answers that grow with the stimulus."""
    names = run.settings.specs[domain].estimation
    pilots = {name: run[key] for name in names if (key := _pilot_key(domain, name)) in run}
    return [
        name for name, pilot in pilots.items() if estimation(pilot).table["can_estimate"].item()
    ]


def measure(run: Run) -> Iterator[Measurement]:
    count, resolution = QUICK if run.settings.quick else FULL
    seed = run.settings.seed
    for domain in run.settings.specs.values():
        able = able_tasks(run, domain.name)
        if not run.settings.quick:
            able = [name for name in domain.estimation if _piloted_by(domain, name) in able]
        for name in able:
            task = estimation_prompts(domain, name, count=count, seed=seed)
            arguments = {"task": task, "resolution": resolution, "seed": seed}
            yield Measurement(
                Key("estimates", domain.name, name), estimate, arguments, version=VERSION
            )


def analyse(run: Run, tables: Tables) -> Tables:
    """A task that was left out has its pilot's row."""
    measured = [run[key] for key in run.keys("estimates") if len(key.details) == 1]
    left_out = []
    for domain, spec in run.settings.specs.items():
        able = able_tasks(run, domain)
        failed = (_pilot_key(domain, name) for name in spec.estimation if name not in able)
        left_out += [run[key] for key in failed if key in run]
    if not measured and not left_out:
        return {}
    found = estimation([*measured, *left_out])
    pilot_only = found.table.index >= len(found.table) - len(left_out)
    return found.tables() | {"estimates": found.table.assign(pilot_only=pilot_only)}


def summary(tables: Tables) -> Iterator[str]:
    table = tables["estimates"]
    several = table["domain"].nunique() > 1
    table = table.assign(name=[task_label(row, with_domain=several) for _, row in table.iterrows()])
    able = table[table["can_estimate"]]
    for _, group in rows(tables, "estimate_groups").head(MOST_NAMED).iterrows():
        if pd.notna(group["stevens"]):
            yield _group_sentence(group)
    yield from _exponents(able[~able["control"]])
    controls = able[able["control"]].dropna(subset="spread")
    if len(controls):
        spreads = [
            f"{Estimate.of(row, 'spread'):z.2f} for {task_in_words(row.task)}"
            for _, row in controls.iterrows()
        ]
        yield (
            "In the control tasks, where variability should not be scalar, the exponent of the "
            f"interquartile range is {listed(spreads)}."
        )
    counts = able["task"].str.startswith("counting").any()
    yield from _failures(table[~table["can_estimate"]], counts=counts)


def _group_sentence(group: pd.Series) -> str:
    text = (
        f"Across the {group['observers']} observers of {group['domain']}, the mean Stevens "
        f"exponent is {Estimate.of(group, 'stevens'):z.2f}"
    )
    if pd.notna(group["spread"]):
        text += f", and that of the interquartile range is {Estimate.of(group, 'spread'):z.2f}"
    return f"{text}."


def _exponents(tasks: pd.DataFrame) -> Iterator[str]:
    """Give the exponents of the tasks in which the estimates follow the stimulus."""
    if len(tasks) > MOST_NAMED:
        spread = cell(round(tasks["spread"].median(), 2))
        yield (
            f"Over {len(tasks)} sets of estimates, the median Stevens exponent is "
            f"{tasks['stevens'].median():.2f}, and the median exponent of the interquartile range "
            f"is {spread}, where scalar variability predicts 1."
        )
        return
    for _, row in tasks.iterrows():
        yield _sentence(row)


def _failures(unable: pd.DataFrame, *, counts: bool) -> Iterator[str]:
    """Name the tasks in which the estimates are not shown to follow the stimulus."""
    unfitted = unable["stevens"].isna() & ~unable["pilot_only"]
    for _, row in unable[unfitted].head(MOST_NAMED).iterrows():
        yield f"There is no exponent for {row['name']} ({row.note.split(';')[0]})."
    unable = unable[~unfitted]
    lists = unable["task"].str.startswith("counting")
    if lists.any() and not counts:
        # Only an interval that excludes the criterion shows a failure.
        if (unable["stevens_high"][lists] < LEAST_STEVENS).all():
            yield (
                "The model does not count the items of a list: the Stevens exponent of its answers "
                f"is below {LEAST_STEVENS}."
            )
        else:
            prompts = unable["prompts"][lists].sum()
            yield f"The model is not shown to count the items of a list ({prompts} prompts)."
        unable = unable[~lists]
    unable = unable[~unable["control"]]
    if len(unable):
        names = listed(unable["name"]) if len(unable) <= MOST_NAMED else f"{len(unable)} tasks"
        yield f"For {names}, the estimates are not shown to follow the stimulus."


def _sentence(row: pd.Series) -> str:
    stevens = Estimate.of(row, "stevens")
    spread = Estimate.of(row, "spread")
    text = f"For {row['name']}, the median estimate has a Stevens exponent of {stevens:z.2f}"
    if spread.status == "ok":
        is_scalar = 0.5 < spread.low <= 1 <= spread.high < 1.5
        kind = (
            "consistent with scalar variability"
            if is_scalar
            else "where scalar variability predicts 1"
        )
        text += f", and its interquartile range grows with an exponent of {spread:z.2f}, {kind}"
    elif pd.notna(row.spread_between):
        between = Estimate.of(row, "spread_between")
        text += f", and the scatter between stimuli grows with an exponent of {between:z.2f}"
    if row.wordings < FEWEST_WORDINGS:
        text += " (one prompt template)" if row.wordings == 1 else " (two prompt templates)"
    return f"{text}."


def methods(run: Run, tables: Tables) -> Iterator[str]:
    measured = tables["estimates"].query("not pilot_only")
    if not run.manifest.imported_from:
        resolution = (QUICK if run.settings.quick else FULL)[1]
        yield (
            "We read the distribution of the next numeral from the tree of its tokens, exactly for "
            f"branches above {resolution:.0%} and by systematic sampling below. An estimation task "
            f"was left out if its pilot gave a Stevens exponent under {LEAST_STEVENS}, or not "
            "clearly above 0."
        )
        for row in measured.itertuples():
            first = run.settings.specs[row.domain].estimation[row.task].questions[0]
            yield (
                f"For {task_in_words(row.task)}, {row.prompts} prompts had stimuli from "
                f"{cell(row.smallest)} to {cell(row.largest)}, in {row.wordings} templates such as "
                f"“{first}”."
            )
    yield (
        "Stevens's exponent is the slope of ln median on ln stimulus, and the spread's is that of "
        "ln interquartile range within a prompt."
    )


def _shown(table: pd.DataFrame) -> pd.DataFrame:
    several = table["domain"].nunique() > 1
    names = [task_label(row, with_domain=several) for _, row in table.iterrows()]
    names = [
        name + ", pilot only" * only for name, only in zip(names, table["pilot_only"], strict=True)
    ]
    table = table.assign(task=names).round(2)
    table.loc[~table["can_estimate"], table.filter(regex="spread|crossed_").columns] = np.nan
    headings = {"task": "task", "stevens": "Stevens", "spread": "spread"}
    if table["spread"].isna().all():
        headings["spread_between"] = "spread between stimuli"
    if table["crossed"].any():
        crossed = {"stevens_crossed": "Stevens on that", "spread_crossed": "spread on that"}
        headings |= {"crossed": "crossed with", **crossed}
    return picked(table, headings)


def effects(tables: Tables) -> pd.DataFrame:
    """Both exponents of each task that the model can do, and Stevens's of the others."""
    return pd.DataFrame(
        {"domain": row.domain, "question": f"{name} in {row.task}", "measure": measure}
        | Estimate.of(row, name).columns("effect")
        for _, row in tables["estimates"].iterrows()
        for name, measure in _MEASURES.items()
        if (name == "stevens" and not row.control) or (name == "spread" and row.can_estimate)
    )


def cautions(run: Run, tables: Tables) -> Iterator[str]:
    if "estimates" in tables and (count := tables["estimates"]["not_numbers"].sum()):
        yield f"{count:,.0f} replies are not numbers, and are in no estimate."


PILOTS = Experiment(name="estimation_pilot", stage="estimation", measure=measure_pilots)
EXPERIMENT = Experiment(
    name="estimation",
    stage="estimation",
    needs=(PILOTS,),
    measure=measure,
    adopts=("estimates/*/*",),
    analyse=analyse,
    tables=("estimates", "estimate_points", "estimate_groups"),
    summary=summary,
    methods=methods,
    cautions=cautions,
    effects=effects,
    sections=(
        Section(
            "Numerical estimates",
            "Each point is a prompt, and the solid lines are the fitted power laws. Scalar "
            "variability is an interquartile range that grows in proportion to the stimulus, with "
            "an exponent of 1. It is a property of a task, and not of the model.",
            table="estimates",
            show=_shown,
            draw=estimates_figure,
        ),
    ),
)
