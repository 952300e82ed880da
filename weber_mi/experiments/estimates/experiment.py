"""The stage `estimation`: a pilot of each task, and then the tasks that the model can do."""

from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from weber_mi.core.estimate import Estimate
from weber_mi.core.estimates import Estimates
from weber_mi.core.tables import Tables, rows
from weber_mi.experiments.estimates.exponents import LEAST_STEVENS, estimation
from weber_mi.experiments.estimates.figures import estimates_figure, task_in_words, task_label
from weber_mi.figures.cells import MOST_NAMED, cell, listed, picked
from weber_mi.runs.experiment import Experiment, Finding, Section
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
_QUESTION = "When the model writes a number, does it grow with the number in the prompt?"
_EXAMPLES = {
    "carried_over": "When the model continues prompts like “Last year the club had x members. This "
    "year it has”",
    "pages": "When the model continues “The chapter starts on page x and ends on page”",
    "counting": "When the model counts a list of x items",
    "series": "When the model continues a noisy series of numbers around x",
}
_SHOWN = {"series": "{a series of numbers}", "list": "{a list of items}"}
_MEASURES = {"stevens": "Stevens's exponent", "spread": "exponent of the interquartile range"}
_LABELS = {"stevens": "Stevens exponent", "spread": "variability"}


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
    """Give the first finding, which is a group's or else that of the first task."""
    for finding in islice(findings(tables), 1):
        yield finding.detail


def findings(tables: Tables) -> Iterator[Finding]:
    table = tables["estimates"]
    several = table["domain"].nunique() > 1
    table = table.assign(name=[task_label(row, with_domain=several) for _, row in table.iterrows()])
    able = table[table["can_estimate"]]
    for _, group in rows(tables, "estimate_groups").head(MOST_NAMED).iterrows():
        if pd.notna(group["stevens"]):
            yield Finding(_QUESTION, group["domain"], "group mean", _group_sentence(group))
    yield from _exponents(able[~able["control"]])
    for _, row in able[able["control"]].dropna(subset="spread").iterrows():
        detail = (
            f"{_exponents_in_words(row)}. This task is a control: unlike in the main task, an "
            "ideal predictor would be equally certain at every x."
        )
        yield Finding(_QUESTION, row["name"], "the answer grows with x", detail, "yes")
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


def _exponents(tasks: pd.DataFrame) -> Iterator[Finding]:
    """Give the exponents of the tasks in which the estimates follow the stimulus."""
    if len(tasks) > MOST_NAMED:
        spread = cell(round(tasks["spread"].median(), 2))
        detail = (
            f"Over {len(tasks)} sets of estimates, the median Stevens exponent is "
            f"{tasks['stevens'].median():.2f}, and the median exponent of the interquartile range "
            f"is {spread} (scalar variability predicts 1)."
        )
        yield Finding(_QUESTION, f"{len(tasks)} sets of estimates", "yes", detail)
        return
    for _, row in tasks.iterrows():
        yield Finding(_QUESTION, row["name"], "the answer grows with x", _sentence(row), "yes")


def _failures(unable: pd.DataFrame, *, counts: bool) -> Iterator[Finding]:
    """Name the tasks in which the estimates are not shown to follow the stimulus."""
    unfitted = unable["stevens"].isna() & ~unable["pilot_only"]
    for _, row in unable[unfitted].head(MOST_NAMED).iterrows():
        detail = f"No exponent was fitted for {row['name']} ({row.note.split(';')[0]})."
        yield Finding(_QUESTION, row["name"], "cannot tell", detail)
    unable = unable[~unfitted]
    lists = unable["task"].str.startswith("counting")
    if lists.any() and not counts:
        # Only an interval that excludes the criterion shows a failure.
        if (unable["stevens_high"][lists] < LEAST_STEVENS).all():
            detail = (
                f"The Stevens exponent of the model's counts is below {LEAST_STEVENS}: it does "
                "not count the items of a list."
            )
            yield Finding(_QUESTION, task_in_words("counting"), "no", detail)
        else:
            prompts = unable["prompts"][lists].sum()
            detail = f"With {prompts} prompts, we found no clear evidence that the model can count."
            yield Finding(_QUESTION, task_in_words("counting"), "cannot tell", detail)
        unable = unable[~lists]
    unable = unable[~unable["control"]]
    if len(unable):
        names = listed(unable["name"]) if len(unable) <= MOST_NAMED else f"{len(unable)} tasks"
        detail = f"For {names}, the answers do not clearly grow with the stimulus."
        yield Finding(_QUESTION, names, "not shown", detail)


def _sentence(row: pd.Series) -> str:
    spread = Estimate.of(row, "spread")
    text = _exponents_in_words(row)
    if spread.status != "ok":
        return f"{text}."
    if 0.5 < spread.low <= 1 <= spread.high < 1.5:
        return f"{text}: the uncertainty is roughly proportional to x (scalar variability)."
    return f"{text} (a spread proportional to x, or scalar variability, would give 1)."


def _exponents_in_words(row: pd.Series) -> str:
    """Say how a task's answers grow with its stimulus, x. A built-in task is given by example."""
    scope = f"In {row['name']} with a stimulus x"
    if row.domain == "numerical" and row.task in _EXAMPLES:
        scope = _EXAMPLES[row.task]
    if row.wordings < FEWEST_WORDINGS:
        scope += " (one prompt template)" if row.wordings == 1 else " (two prompt templates)"
    stevens = Estimate.of(row, "stevens")
    text = f"{scope}, the median of the answer distribution grows as x to the power {stevens:z.2f}"
    spread = Estimate.of(row, "spread")
    if spread.status == "ok":
        return f"{text}, and its interquartile range grows as x to the power {spread:z.2f}"
    if pd.notna(row.spread_between):
        between = Estimate.of(row, "spread_between")
        return f"{text}, and the scatter between stimuli grows as x to the power {between:z.2f}"
    return text


def methods(run: Run, tables: Tables) -> Iterator[str]:
    measured = tables["estimates"].query("not pilot_only")
    if not run.manifest.imported_from:
        resolution = (QUICK if run.settings.quick else FULL)[1]
        yield (
            "In the estimation tasks, we computed the probability distribution of the number "
            "that the model writes next. A number can take several tokens, so we searched the "
            f"tree of possible continuations. Branches with a probability above {resolution:.0%} "
            "were computed exactly, and the rest were estimated by importance sampling. A task "
            f"was excluded if its Stevens exponent in a pilot was below {LEAST_STEVENS}, or not "
            "significantly above 0."
        )
        for row in measured.itertuples():
            design = run.settings.specs[row.domain].estimation[row.task]
            first = design.questions[0].replace("{x}", _SHOWN.get(design.shows, "{x}"))
            yield (
                f"For {task_in_words(row.task)}, we used {row.prompts} prompts with values from "
                f"{cell(row.smallest)} to {cell(row.largest)}, in {row.wordings} templates such "
                f"as “{first}”."
            )
    yield (
        "The Stevens exponent is the slope of the log median estimate against the log stimulus. "
        "The variability exponent is the same slope for the interquartile range within a prompt."
    )


def _shown(table: pd.DataFrame) -> pd.DataFrame:
    several = table["domain"].nunique() > 1
    names = [task_label(row, with_domain=several) for _, row in table.iterrows()]
    names = [
        name + ", pilot only" * only for name, only in zip(names, table["pilot_only"], strict=True)
    ]
    crossed = table["crossed"].replace("words an item", "words per item")
    table = table.assign(task=names, crossed=crossed).round(2)
    table.loc[~table["can_estimate"], table.filter(regex="spread|crossed_").columns] = np.nan
    headings = {"task": "task", "stevens": "Stevens exponent", "spread": "variability exponent"}
    if table["spread"].isna().all():
        headings["spread_between"] = "exponent of scatter between stimuli"
    if table["crossed"].any():
        exponents = {
            "stevens_crossed": "second factor's Stevens exponent",
            "spread_crossed": "second factor's variability exponent",
        }
        headings |= {"crossed": "second factor", **exponents}
    return picked(table, headings)


def effects(tables: Tables) -> pd.DataFrame:
    """Both exponents of each task that the model can do, and Stevens's of the others."""
    return pd.DataFrame(
        {"domain": row.domain, "question": f"{name} in {row.task}", "measure": measure}
        | {"label": f"{_LABELS[name]} in {task_in_words(row.task)}"}
        | Estimate.of(row, name).columns("effect")
        for _, row in tables["estimates"].iterrows()
        for name, measure in _MEASURES.items()
        if (name == "stevens" and not row.control) or (name == "spread" and row.can_estimate)
    )


def cautions(run: Run, tables: Tables) -> Iterator[str]:
    if "estimates" in tables and (count := tables["estimates"]["not_numbers"].sum()):
        yield f"{count:,.0f} replies were not numbers, and were excluded."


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
    findings=findings,
    methods=methods,
    cautions=cautions,
    effects=effects,
    sections=(
        Section(
            "Numerical estimates",
            "Each point is a prompt, and the lines are fitted power laws. The Stevens exponent "
            "describes how the median estimate grows with the stimulus. The variability exponent "
            "describes how the interquartile range grows. A variability exponent of 1 means that "
            "the spread is proportional to the stimulus, which is called scalar variability. "
            "Scalar variability can reflect the task rather than the model, so compare it with "
            "the control tasks. Some tasks also vary a second factor, such as the noise in a "
            "series.",
            table="estimates",
            show=_shown,
            draw=estimates_figure,
        ),
    ),
)
