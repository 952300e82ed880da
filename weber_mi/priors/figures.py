"""The figures and report sections of `weber-mi priors`."""

from functools import partial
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
    """The predictions' test as it is printed: at the layers that count, or at the others."""
    table = predictions[predictions["headline"] == headline]
    columns = ["task", "tokens", "measure", "at", "power", "basis", "verdict"]
    return table.assign(power=_with_interval(table, "power"))[columns]


def _conditions(summary: pd.DataFrame) -> pd.DataFrame:
    cells = summary.query("headline")
    cells = cells.sort_values(["task", "tokens"], ascending=[True, False], kind="stable")
    shares = {
        c: cells[c].astype(str) + "/" + cells["seeds"].astype(str) for c in ("learned", "ordered")
    }
    values = {c: _with_interval(cells, c) for c in ("skill", "order", "exponent", "power")}
    return cells[["task", "tokens", "prior"]].assign(**shares, **values)


SECTIONS = [
    Section(
        "The predictions",
        "Each says that the code's slope goes as the density to a power: 1 for efficient "
        "coding, 0.5 for the square root and 0 for no dependence. That power is estimated from "
        "how the exponent falls with alpha, from the whole number line, from the thresholds, "
        "and from how the choices' exponent k rises with alpha. The tally counts each number's "
        "wins, with no training: it is what the comparison task gives for nothing. "
        "The identity task needs no magnitude, so any order in it comes from "
        "frequency. The code is read at the first layer that can hold the whole number.",
        table="predictions",
        show=digest,
    ),
    Section(
        "The exponent",
        "The Box-Cox exponent, through a free link and beyond spelling: 1 is linear and 0 is "
        "the log. Pale marks are single models, and a mean is drawn where every seed has an "
        "ordered code. The search ends at -1 and 2: a mean that takes in a fit at either end "
        "is hollow, and has no interval.",
        table="summary",
        show=None,
        draw=_exponent_figure,
        figure="exponent",
    ),
    Section(
        "The number line",
        "The rising line that best explains the distances, fitted without the prior. It is "
        "drawn where every seed has an ordered code.",
        table="number_lines",
        show=None,
        draw=_lines_figure,
    ),
    Section(
        "Thresholds",
        "The difference at which 75% of comparisons are right. The predictions fix only the "
        "shape, so they are drawn through the middle of the latest data. A baseline is left "
        "out if any seed has no threshold there: tables/thresholds.csv says why.",
        table="thresholds",
        show=None,
        draw=_thresholds_figure,
    ),
    Section(
        "How the code forms",
        "Skill is the held-out loss, from 0 for ignoring the numbers to 1 for the best "
        f"possible; {LEARNED} counts as learned, and less than 0 is drawn as 0. Order is the "
        "partial correlation of distance with difference, beyond spelling. Both are averaged "
        "over the priors. An exponent is drawn once every seed has an ordered code.",
        table="formation",
        show=None,
        draw=_formation_figure,
    ),
    Section(
        "Every condition",
        "How many seeds learned the task and have an ordered code, and their means.",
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
    """A row for each tokenisation and a column for each prior."""
    kinds, priors = table["tokens"].unique(), table["prior"].unique()
    figure, axes = style.grid(title, len(kinds), len(priors), sharex=True, sharey=True)
    figure.set_figwidth(max(6.4, 0.6 + 1.7 * len(priors)))
    for ax, prior in zip(axes[0], priors, strict=True):
        ax.set_title(prior)
    for ax in axes[-1]:
        ax.set_xlabel("number")
    return figure, [
        (ax, table[(table["tokens"] == tokens) & (table["prior"] == prior)])
        for tokens, row in zip(kinds, axes, strict=True)
        for prior, ax in zip(priors, row, strict=True)
    ]


def _label_rows(figure: style.Figure, table: pd.DataFrame, label: str) -> style.Figure:
    firsts = figure.axes[:: table["prior"].nunique()]
    for ax, tokens in zip(firsts, table["tokens"].unique(), strict=True):
        ax.set_ylabel(f"{_TOKENS[tokens]}\n{label}")
    return style.legend_below(figure)


@style.applied()
def _exponent(summary: pd.DataFrame, models: pd.DataFrame) -> style.Figure:
    kinds = [kind for kind in _TOKENS if kind in set(summary["tokens"])]
    figure, axes = style.flow("The code's exponent against the prior's", len(kinds), sharey=True)
    figure.set_size_inches(7.5, 4.6)
    for ax, tokens in zip(axes, kinds, strict=True):
        ends, notes = np.array([0, summary["alpha"].max()]), []
        for name, power in PREDICTIONS.items():
            _prediction(ax, name, ends, 1 - power * ends)
        for task, part in summary[summary["tokens"] == tokens].groupby("task"):
            look, shift = _TASKS[task], 0.06 * (list(_TASKS).index(task) - 1)
            own = models[(models["tokens"] == tokens) & (models["task"] == task)]
            ax.plot(own["alpha"] + shift, own["exponent"], ls="", ms=3, alpha=0.4, mew=0, **look)
            x, y = part["alpha"] + shift, part["exponent"].where(part["ordered"] == part["seeds"])
            spans = style.errors(part, "exponent")
            ax.errorbar(x, y, spans, elinewidth=0.8, ms=5, label=task, **look)
            ax.plot(
                x, y.where(part["exponent_at_bound"] > 0), ls="", mfc="w", ms=6, zorder=3, **look
            )
            able = part[["learned", "ordered", "seeds"]].sum()
            notes.append("{}: {} learned and {} ordered, of {}".format(task, *able))
        ax.text(0.02, 0.01, "\n".join(notes), transform=ax.transAxes, fontsize=8, color=style.GREY)
        ax.set(title=_TOKENS[tokens], xlabel="alpha of the prior", ylim=(-1.9, 2.3))
        ax.set_xticks(summary["alpha"].unique())
    axes[0].set_ylabel("exponent (1 is linear, 0 the log)")
    return style.legend_below(figure)


@style.applied()
def _number_lines(lines: pd.DataFrame, seeds: int) -> style.Figure:
    figure, panels = _panels("The recovered number line", lines)
    for ax, part in panels:
        for name in PREDICTIONS:
            line = part.drop_duplicates("value")
            _prediction(ax, name, line["value"], line[name.replace(" ", "_")])
        for task, each in part.groupby("task"):
            if each["seed"].nunique() == seeds:
                found = means(each, ["value"], "place")
                style.band(ax, found, "value", "place", label=task, **_TASKS[task])
        ax.set_ylim(-0.05, 1.05)
    return _label_rows(figure, lines, "place on the line")


@style.applied()
def _thresholds(thresholds: pd.DataFrame) -> style.Figure:
    figure, panels = _panels("Discrimination thresholds", thresholds)
    last = thresholds["step"].max()
    for ax, part in panels:
        density = part.groupby("baseline")["density"].first()
        whole = part.groupby(["step", "baseline"]).filter(
            lambda each: each["threshold"].notna().all()
        )
        for step, each in whole.assign(threshold=np.log(whole["threshold"])).groupby("step"):
            found = np.exp(means(each, ["baseline"], "threshold").set_index("baseline"))
            look: dict[str, Any] = {
                "color": style.BLUE if step == last else style.SKY,
                "marker": "o",
                "elinewidth": 0.8,
            }
            broken = found.reindex(density.index)
            spans = style.errors(broken, "threshold")
            ax.errorbar(broken.index, broken["threshold"], spans, label=f"step {step}", **look)
        for name, power in PREDICTIONS.items() if len(whole) else ():
            shape = density**-power
            level = gmean(found["threshold"]) / gmean(shape[found.index])
            _prediction(ax, name, density.index, level * shape)
    ax.set_ylim(thresholds["threshold"].min() / 1.5, thresholds["threshold"].max() * 1.5)
    style.log_axis(ax, "y")
    return _label_rows(figure, thresholds, "difference at 75% right")


@style.applied()
def _formation(formation: pd.DataFrame) -> style.Figure:
    kinds, steps = formation["tokens"].unique(), sorted(formation["step"].unique())
    formation = formation.assign(
        turn=formation["step"].map(steps.index), skill=formation["skill"].clip(0)
    )
    tasks = [task for task in ("compare", "nearby") if task in set(formation["task"])]
    alphas = sorted(formation["alpha"].dropna().unique())
    tasks = tasks if alphas else []
    figure, axes = style.grid(
        "Over training", len(kinds), 2 + len(tasks), sharex=True, sharey="col"
    )
    for tokens, (skill, order, *rest) in zip(kinds, axes, strict=True):
        for task, part in formation[formation["tokens"] == tokens].groupby("task"):
            found = means(part, ["turn"], "skill", "order")
            for ax, column in ((skill, "skill"), (order, "order")):
                style.band(ax, found, "turn", column, label=task, **_TASKS[task])
                ax.set(title=column, ylim=(-0.1, 1.05))
            for alpha, each in part.groupby("alpha") if task in tasks else ():
                whole = each[each["ordered"].groupby(each["turn"]).transform("all")]
                ax, shade = rest[tasks.index(task)], colormaps["viridis"](alpha / 2.2)
                ax.set(title=f"exponent, {task}", ylim=(-1.1, 2.1))
                if len(whole):
                    found = means(whole, ["turn"], "exponent")
                    bound = found["turn"].isin(whole.query("exponent_status != 'ok'")["turn"])
                    found.loc[bound, ["exponent_low", "exponent_high"]] = np.nan
                    look = {"color": shade, "marker": ".", "label": f"alpha {alpha:g}"}
                    style.band(ax, found, "turn", "exponent", **look)
        skill.set_ylabel(_TOKENS[tokens])
    for ax in axes[-1]:
        ax.set_xticks(range(len(steps)), steps)
        ax.set_xlabel("training step")
    return style.legend_below(figure)
