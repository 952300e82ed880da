"""The figures and report sections of `weber-mi priors`."""

from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from scipy.stats import gmean

from weber_mi.core.estimate import Estimate
from weber_mi.core.tables import Tables
from weber_mi.figures import style
from weber_mi.priors.fits import PREDICTIONS
from weber_mi.priors.summary import LEARNED, means
from weber_mi.runs.experiment import Section

_TASKS = {name: style.series(i) for i, name in enumerate(("compare", "nearby", "identity"))}
_DASHES = dict(zip(PREDICTIONS, ("-", "--", ":"), strict=True))
_TOKENS = {"number": "a token per number", "digit": "a token per digit"}


def _exponent_figure(tables: Tables) -> style.Figure | None:
    laws = tables["summary"].query("headline").dropna(subset="alpha").sort_values("alpha")
    return _exponent(laws, tables["priors"].query("headline")) if len(laws) else None


def _formation_figure(tables: Tables) -> style.Figure:
    return _formation(tables["formation"])


def _lines_figure(tables: Tables) -> style.Figure:
    return _number_lines(tables["number_lines"], tables["priors"]["seed"].nunique())


def _thresholds_figure(tables: Tables) -> style.Figure | None:
    table = tables["thresholds"]
    return _thresholds(table) if table["threshold"].notna().any() else None


def digest(predictions: pd.DataFrame, *, headline: bool = True) -> pd.DataFrame:
    """Format the predictions' test for printing: at the layers that count, or at the others."""
    table = predictions[predictions["headline"] == headline]
    columns = ["task", "tokens", "measure", "at", "power", "basis", "verdict"]
    return table.assign(power=_with_interval(table, "power"))[columns]


def _conditions(summary: pd.DataFrame) -> pd.DataFrame:
    cells = summary.query("headline")
    cells = cells.sort_values(["task", "tokens"], ascending=[True, False], kind="stable")
    shown = cells[["task", "tokens", "prior"]].copy()
    for column in ("learned", "ordered"):
        shown[column] = cells[column].astype(str) + "/" + cells["seeds"].astype(str)
    for column in ("skill", "order", "exponent", "power"):
        shown[column] = _with_interval(cells, column)
    return shown


SECTIONS = [
    Section(
        "The predictions",
        "In training, a number n has a probability proportional to n to the power -alpha. Each "
        "hypothesis says that the slope of the number line is a power of that density: 1 for "
        "efficient coding, 0.5 for the square-root rule and 0 for no dependence. We estimate the "
        "power from the Box-Cox exponent, the whole number line, the thresholds, and the exponent "
        "k of confidence. The tally is an untrained baseline that counts how often each number is "
        "the larger one. The identity task does not require magnitude, so any order there comes "
        "from frequency. Activations are read at the first layer that can hold the whole number.",
        table="predictions",
        show=digest,
    ),
    Section(
        "The exponent",
        "The Box-Cox exponent is 1 for a linear scale and 0 for a logarithmic one. It is fitted "
        "with a free link function, controlling for surface form. Pale marks are single models, "
        "and a mean is drawn where every seed has an ordered representation. The fit is bounded "
        "at -1 and 2. A mean that includes a fit at either bound is hollow, and has no CI.",
        table="summary",
        show=None,
        draw=_exponent_figure,
        figure="exponent",
    ),
    Section(
        "The number line",
        "The number line is the monotone embedding that best explains the distances between "
        "activations, fitted without the prior. It is drawn where every seed has an ordered "
        "representation.",
        table="number_lines",
        show=None,
        draw=_lines_figure,
    ),
    Section(
        "Thresholds",
        "The threshold is the difference at which 75% of comparisons are correct. The predictions "
        "fix only the shape, so they are drawn through the middle of the latest data. A baseline "
        "is left out if any seed has no threshold there: tables/thresholds.csv says why.",
        table="thresholds",
        show=None,
        draw=_thresholds_figure,
    ),
    Section(
        "How the representation forms",
        "Skill is the held-out loss, from 0 for ignoring the numbers to 1 for the best possible; "
        f"{LEARNED} counts as learned, and less than 0 is drawn as 0. Order is the partial "
        "correlation of distance with difference, controlling for surface form. Both are averaged "
        "over the priors. An exponent is drawn once every seed's representation is ordered.",
        table="formation",
        show=None,
        draw=_formation_figure,
    ),
    Section(
        "Every condition",
        "The table counts the seeds that learned the task and have an ordered representation, and "
        "gives their means.",
        table="summary",
        show=_conditions,
    ),
    Section(
        "The other layers",
        "Layer 0 of a digit model sees only the last digit. Nothing reads layer 2 at the "
        "number's position, so training does not shape it directly.",
        table="predictions",
        show=partial(digest, headline=False),
    ),
]


def _with_interval(table: pd.DataFrame, column: str) -> list[str | None]:
    def text(row: pd.Series) -> str:
        bound = " (at bound)" if row.get(f"{column}_at_bound") else ""
        return f"{Estimate.of(row, column):z.2f}{bound}"

    return [text(row) if pd.notna(row[column]) else None for _, row in table.iterrows()]


def _prediction(ax: Axes, name: str, x: Any, y: Any) -> None:
    ax.plot(x, y, _DASHES[name], color=style.GREY, linewidth=1, label=name, zorder=1)


def _panels(
    title: str, table: pd.DataFrame
) -> tuple[style.Figure, list[tuple[Axes, pd.DataFrame]]]:
    """Lay out a row for each tokenisation and a column for each prior, with each panel's rows."""
    tokenisations = table["tokens"].unique()
    priors = table["prior"].unique()
    figure, axes = style.grid(title, len(tokenisations), len(priors), sharex=True, sharey=True)
    figure.set_figwidth(max(6.4, 0.6 + 1.7 * len(priors)))
    for ax, prior in zip(axes[0], priors, strict=True):
        ax.set_title(prior)
    for ax in axes[-1]:
        ax.set_xlabel("number")
    panels = []
    for ax, (tokens, prior) in zip(axes.ravel(), product(tokenisations, priors), strict=True):
        panels.append((ax, table[(table["tokens"] == tokens) & (table["prior"] == prior)]))
    return figure, panels


def _label_rows(figure: style.Figure, table: pd.DataFrame, label: str) -> style.Figure:
    firsts = figure.axes[:: table["prior"].nunique()]
    for ax, tokens in zip(firsts, table["tokens"].unique(), strict=True):
        ax.set_ylabel(f"{_TOKENS[tokens]}\n{label}")
    return style.legend_below(figure)


@style.applied()
def _exponent(summary: pd.DataFrame, models: pd.DataFrame) -> style.Figure:
    tokenisations = [tokens for tokens in _TOKENS if tokens in set(summary["tokens"])]
    title = "The representation's exponent against the prior's"
    figure, axes = style.flow(title, len(tokenisations), sharey=True)
    figure.set_size_inches(7.5, 4.6)
    alphas = np.array([0, summary["alpha"].max()])
    for ax, tokens in zip(axes, tokenisations, strict=True):
        for name, power in PREDICTIONS.items():
            _prediction(ax, name, alphas, 1 - power * alphas)
        notes = []
        for task, cells in summary[summary["tokens"] == tokens].groupby("task"):
            singles = models[(models["tokens"] == tokens) & (models["task"] == task)]
            _task_exponents(ax, str(task), cells, singles)
            learned, ordered, seeds = cells[["learned", "ordered", "seeds"]].sum()
            notes.append(f"{task}: {learned} learned and {ordered} ordered, of {seeds}")
        ax.text(0.02, 0.01, "\n".join(notes), transform=ax.transAxes, fontsize=8, color=style.GREY)
        ax.set(title=_TOKENS[tokens], xlabel="alpha of the prior", ylim=(-1.9, 2.3))
        ax.set_xticks(summary["alpha"].unique())
    axes[0].set_ylabel("exponent (1 is linear, 0 is logarithmic)")
    return style.legend_below(figure)


def _task_exponents(ax: Axes, task: str, cells: pd.DataFrame, singles: pd.DataFrame) -> None:
    """Draw one task's single models in pale marks, and their means, hollow if at a bound."""
    look = _TASKS[task]
    aside = 0.06 * (list(_TASKS).index(task) - 1)
    ax.plot(singles["alpha"] + aside, singles["exponent"], ls="", ms=3, alpha=0.4, mew=0, **look)
    x = cells["alpha"] + aside
    mean = cells["exponent"].where(cells["ordered"] == cells["seeds"])
    ax.errorbar(x, mean, style.errors(cells, "exponent"), elinewidth=0.8, ms=5, label=task, **look)
    at_bound = mean.where(cells["exponent_at_bound"] > 0)
    ax.plot(x, at_bound, ls="", mfc="w", ms=6, zorder=3, **look)


@style.applied()
def _number_lines(lines: pd.DataFrame, seeds: int) -> style.Figure:
    figure, panels = _panels("The recovered number line", lines)
    for ax, part in panels:
        predicted = part.drop_duplicates("value")
        for name in PREDICTIONS:
            _prediction(ax, name, predicted["value"], predicted[name.replace(" ", "_")])
        for task, models in part.groupby("task"):
            if models["seed"].nunique() == seeds:
                line = means(models, ["value"], "place")
                style.band(ax, line, "value", "place", label=task, **_TASKS[task])
        ax.set_ylim(-0.05, 1.05)
    return _label_rows(figure, lines, "position on the number line")


@style.applied()
def _thresholds(thresholds: pd.DataFrame) -> style.Figure:
    figure, panels = _panels("Discrimination thresholds", thresholds)
    for ax, part in panels:
        _thresholds_panel(ax, part, last_step=thresholds["step"].max())
    shared = figure.axes[-1]
    shared.set_ylim(thresholds["threshold"].min() / 1.5, thresholds["threshold"].max() * 1.5)
    style.log_axis(shared, "y")
    return _label_rows(figure, thresholds, "threshold (75% correct)")


def _thresholds_panel(ax: Axes, thresholds: pd.DataFrame, last_step: int) -> None:
    """Draw each step's geometric means over seeds, and the predictions through the latest."""
    density = thresholds.groupby("baseline")["density"].first()
    is_known = thresholds["threshold"].notna()
    in_every_seed = is_known.groupby([thresholds["step"], thresholds["baseline"]]).transform("all")
    logs = thresholds[in_every_seed].assign(threshold=lambda table: np.log(table["threshold"]))
    by_step = {}
    for step, models in logs.groupby("step"):
        by_step[step] = np.exp(means(models, ["baseline"], "threshold").set_index("baseline"))
        with_gaps = by_step[step].reindex(density.index)
        ax.errorbar(
            with_gaps.index,
            with_gaps["threshold"],
            style.errors(with_gaps, "threshold"),
            label=f"step {step}",
            color=style.BLUE if step == last_step else style.SKY,
            marker="o",
            elinewidth=0.8,
        )
    if not by_step:
        return
    latest = list(by_step.values())[-1]["threshold"]
    for name, power in PREDICTIONS.items():
        shape = density**-power
        _prediction(ax, name, density.index, gmean(latest) / gmean(shape[latest.index]) * shape)


@style.applied()
def _formation(formation: pd.DataFrame) -> style.Figure:
    tokenisations = formation["tokens"].unique()
    steps = sorted(formation["step"].unique())
    formation = formation.assign(
        turn=formation["step"].map(steps.index), skill=formation["skill"].clip(0)
    )
    power_laws = formation.dropna(subset="alpha")
    tasks = [task for task in ("compare", "nearby") if task in set(power_laws["task"])]
    figure, axes = style.grid(
        "Over training", len(tokenisations), 2 + len(tasks), sharex=True, sharey="col"
    )
    for tokens, (skill_ax, order_ax, *exponent_axes) in zip(tokenisations, axes, strict=True):
        for task, models in formation[formation["tokens"] == tokens].groupby("task"):
            course = means(models, ["turn"], "skill", "order")
            for ax, column in ((skill_ax, "skill"), (order_ax, "order")):
                style.band(ax, course, "turn", column, label=task, **_TASKS[task])
                ax.set(title=column, ylim=(-0.1, 1.05))
            if task in tasks:
                _exponent_over_training(exponent_axes[tasks.index(task)], task, models)
        skill_ax.set_ylabel(_TOKENS[tokens])
    for ax in axes[-1]:
        ax.set_xticks(range(len(steps)), steps)
        ax.set_xlabel("training step")
    return style.legend_below(figure)


def _exponent_over_training(ax: Axes, task: str, models: pd.DataFrame) -> None:
    """Draw a line for each power law, at the steps at which every seed is ordered."""
    ax.set(title=f"exponent, {task}", ylim=(-1.1, 2.1))
    for alpha, seeds in models.groupby("alpha"):
        ordered = seeds[seeds["ordered"].groupby(seeds["turn"]).transform("all")]
        if ordered.empty:
            continue
        course = means(ordered, ["turn"], "exponent")
        at_bound = course["turn"].isin(ordered.query("exponent_status != 'ok'")["turn"])
        course.loc[at_bound, ["exponent_low", "exponent_high"]] = np.nan
        shade = colormaps["viridis"](alpha / 2.2)
        style.band(
            ax, course, "turn", "exponent", color=shade, marker=".", label=f"alpha {alpha:g}"
        )
