"""The stage `estimation`: a pilot of each task, and then the tasks that the model can do."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from weber_mi.core.estimate import Estimate
from weber_mi.core.estimates import Estimates
from weber_mi.core.tables import Tables
from weber_mi.experiments.estimates.exponents import LEAST_STEVENS, estimation
from weber_mi.experiments.estimates.figures import estimates_figure, task_label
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
_MEASURES = {"stevens": "Stevens's exponent", "spread": "exponent of the spread: 1 is scalar"}


def estimate(
    lm: "LanguageModel", task: EstimationPrompts, resolution: float, seed: int
) -> Estimates:
    return lm.estimate(task, resolution=resolution, seed=seed)


def _pilot_key(domain: str, task: str) -> Key:
    return Key("estimates", domain, task, "pilot")


def measure_pilots(run: Run) -> Iterator[Measurement]:
    """Each task's first wording, on values of its own."""
    (count, resolution), seed = PILOT, run.settings.seed
    for domain in run.settings.specs.values():
        for name, design in domain.estimation.items():
            if _piloted_by(domain, name) == name:
                first = {"questions": design.questions[:1], "words": design.words[:1]}
                tried = domain.model_copy(
                    update={"estimation": {name: design.model_copy(update=first)}}
                )
                task = estimation_prompts(tried, name, count=count, seed=seed + 1)
                arguments = {"task": task, "resolution": resolution, "seed": seed}
                yield Measurement(_pilot_key(domain.name, name), estimate, arguments)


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
    (count, resolution), seed = QUICK if run.settings.quick else FULL, run.settings.seed
    for domain in run.settings.specs.values():
        able = able_tasks(run, domain.name)
        if not run.settings.quick:
            able = [name for name in domain.estimation if _piloted_by(domain, name) in able]
        for name in able:
            task = estimation_prompts(domain, name, count=count, seed=seed)
            arguments = {"task": task, "resolution": resolution, "seed": seed}
            yield Measurement(Key("estimates", domain.name, name), estimate, arguments)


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
    able, unable = table[table["can_estimate"]], table[~table["can_estimate"]]
    tasks, controls = able[~able["control"]], able[able["control"]].dropna(subset="spread")
    if len(tasks) > MOST_NAMED:
        stevens, spread = tasks["stevens"].median(), tasks["spread"].median()
        yield (
            f"Over {len(tasks)} sets of estimates, the median of Stevens's exponent is "
            f"{stevens:.2f}, and that of the spread's is {cell(round(spread, 2))}, where 1 is "
            "scalar."
        )
    for _, row in tasks.iterrows() if len(tasks) <= MOST_NAMED else ():
        yield _sentence(row)
    if len(controls):
        spreads = (
            f"{Estimate.of(row, 'spread'):z.2f} for {row.task}" for _, row in controls.iterrows()
        )
        yield (
            "In the controls, where it should not be scalar, the spread's power is "
            f"{listed(spreads)}."
        )
    for _, row in (
        unable[unable["stevens"].isna() & ~unable["pilot_only"]].head(MOST_NAMED).iterrows()
    ):
        yield f"There is no exponent for {row['name']} ({row.note.split(';')[0]})."
    unable = unable[unable["stevens"].notna() | unable["pilot_only"]]
    lists = unable["task"].str.startswith("counting")
    if lists.any() and not able["task"].str.startswith("counting").any():
        yield (
            "It does not count the items of a list: its answers don't clearly follow their number."
        )
        unable = unable[~lists]
    if len(unable := unable[~unable["control"]]):
        names = listed(unable["name"]) if len(unable) <= MOST_NAMED else f"{len(unable)} tasks"
        yield f"In {names}, its numbers are not shown to follow the stimulus."


def _sentence(row: pd.Series) -> str:
    stevens, spread = Estimate.of(row, "stevens"), Estimate.of(row, "spread")
    text = (
        f"In the task “{row['name']}”, its answer grows as the stimulus to the power {stevens:z.2f}"
    )
    if spread.status == "ok":
        kind = "scalar" if 0.5 < spread.low <= 1 <= spread.high < 1.5 else "scalar is 1"
        text += f", and its spread to the power {spread:z.2f} ({kind})"
    elif pd.notna(row.spread_between):
        text += (
            ", and their scatter between stimuli to the power "
            f"{Estimate.of(row, 'spread_between'):z.2f}"
        )
    return text + (", in these wordings." if row.wordings < FEWEST_WORDINGS else ".")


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
                f"“{row.task.replace('_', ' ')}” had {row.prompts} prompts with stimuli from "
                f"{cell(row.smallest)} to {cell(row.largest)}, in {row.wordings} wordings such as "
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
    tables=("estimates", "estimate_points"),
    summary=summary,
    methods=methods,
    cautions=cautions,
    effects=effects,
    sections=(
        Section(
            "The numbers that it writes",
            "Each point is a prompt, and the dashed lines grow in proportion to the stimulus. A "
            "spread that does so is scalar. That is a property of a task, and not of the model.",
            table="estimates",
            show=_shown,
            draw=estimates_figure,
        ),
    ),
)
