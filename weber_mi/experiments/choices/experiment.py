"""Do the model's choices follow Weber's law? Measured on the tasks that it can do."""

from collections.abc import Iterator

import pandas as pd
from matplotlib.axes import Axes

from weber_mi.core.estimate import Estimate
from weber_mi.core.questions import Judgement, Results, cannot_tell, results
from weber_mi.core.tables import Tables, rows, stack, task_name
from weber_mi.core.tabular import Trials
from weber_mi.experiments.choices.accounts import MAGNITUDE
from weber_mi.experiments.choices.psychophysics import psychophysics
from weber_mi.experiments.choices.questions import judge_choices
from weber_mi.experiments.choices.ratio import ratio_tables
from weber_mi.experiments.choices.summary import QUESTIONS
from weber_mi.experiments.shared import listed_tasks, pilot
from weber_mi.figures import style
from weber_mi.figures.cells import picked, with_task_names
from weber_mi.runs.experiment import Experiment, Section
from weber_mi.runs.folder import Run
from weber_mi.runs.keys import Key
from weber_mi.runs.measurement import Measurement, choose

QUICK_PAIRS, QUICK_PAIRS_WITH_UNITS = 160, 90
"""A pair with units costs about twice as many tokens."""
_MOST_DRAWN = 6
_SIZE_COLOURS = (style.SKY, style.BLUE, "#012a4a")


def measure(run: Run) -> Iterator[Measurement]:
    for domain, spec in run.settings.specs.items():
        quick_pairs = QUICK_PAIRS_WITH_UNITS if spec.units else QUICK_PAIRS
        for name in pilot.able_tasks(run, domain):
            task = pilot.held_out(run, domain, name, quick_pairs if run.settings.quick else None)
            if task.table["ratio"].notna().all():
                arguments = {"task": task, "chat": None}
                yield Measurement(Key("choices", domain, name), choose, arguments)


def analyse(run: Run, tables: Tables) -> Results:
    judged = {domain: _of_domain(run, domain) for domain in run.domains}
    return results(judged, QUESTIONS, "choice_verdicts")


def _of_domain(run: Run, domain: str) -> Judgement:
    """The pilot's choice of tasks decides. Without a pilot, as in an import, the first does."""
    spec, keys = run.settings.specs.get(domain), run.keys("trials", domain)
    listed = [key for key in keys if spec and key.details[0] in spec.tasks] or keys
    asked: list[Trials] = [run[key] for key in listed]
    piloted = bool(run.keys("pilots", domain))
    chosen = [Key("choices", domain, name) for name in pilot.able_tasks(run, domain)]
    wordings = [run[key] for key in chosen if key in run] if piloted else asked[:1]
    answers, support = judge_choices(wordings, asked) if wordings else Judgement({}, {})
    if piloted and not any(_has_ratios(run, key) for key in chosen):
        why = "The task has no ratios." if chosen else "The model failed the pilot of every task."
        answers = {question.id: cannot_tell("not_applicable", why) for question in QUESTIONS}
    # Each further task or observer gets its own k, though no verdict.
    further = [] if piloted else [{"psychophysics": psychophysics(t).table} for t in asked[1:]]
    return Judgement(answers, stack([*map(ratio_tables, asked), support, *further]))


def _has_ratios(run: Run, key: Key) -> bool:
    return bool(run[pilot.pilot_key(key.domain, key.details[0])].table["ratio"].notna().all())


def margin_curves(ax: Axes, points: pd.DataFrame, axis: str = "ratio") -> Axes:
    """One task's rows of `choice_curves`: how sure the choice is, for each band of sizes."""
    bands = _along(ax, points[points["sizes"] != "all"], axis).groupby("sizes", sort=False)
    for (sizes, band), colour, marker in zip(bands, _SIZE_COLOURS, style.MARKERS, strict=False):
        style.band(ax, band, "x", "margin", color=colour, marker=marker, label=sizes)
    ax.axhline(0, color=style.GREY, linewidth=0.8, linestyle=":")
    if points["choices_only"].all():
        ax.set_ylabel("share right less share wrong")
    else:
        ax.set_ylabel("log odds of the right answer")
    ax.legend(title="size of the pair", fontsize=7.5, title_fontsize=7.5)
    style.log_axis(ax, "x")
    return ax


def accuracy_curve(ax: Axes, points: pd.DataFrame) -> Axes:
    every = _along(ax, points[points["sizes"] == "all"], "ratio")
    ax.errorbar(every["x"], every["accuracy"], style.errors(every, "accuracy"), **style.series(0))
    ax.axhline(0.75, color=style.GREY, linewidth=0.8, linestyle="--")
    ax.set(ylabel="accuracy, without the bias", ylim=(min(0.45, every["accuracy"].min()), 1.02))
    style.log_axis(ax, "x")
    return ax


def _along(ax: Axes, points: pd.DataFrame, axis: str) -> pd.DataFrame:
    """The points of one axis. A ratio shows as a percentage, which spreads out the close pairs."""
    points = points[points["axis"] == axis]
    if axis == "ratio":
        ax.set_xlabel("ratio: one is larger by (%)")
        return points.assign(x=100 * (points["x"] - 1))
    ax.set_xlabel("difference")
    return points


def best_curves(tables: Tables, domain: str) -> pd.DataFrame:
    """The points of a domain's first wording that has any."""
    points = rows(tables, "choice_curves", domain=domain)
    return points[points["task"] == points["task"].iloc[0]] if len(points) else points


@style.applied()
def curves_figure(tables: Tables) -> style.Figure:
    domains = list(rows(tables, "choice_curves").get("domain", pd.Series()).unique())[:_MOST_DRAWN]
    title = "How sure is the choice? Under Weber's law, all sizes share one curve against the ratio"
    figure, axes = style.grid(title, max(len(domains), 1), 3)
    if not domains:
        axes[0, 1].set_title(f"no curve: {tables['psychophysics']['note'].iloc[0]}")
    for domain, (left, middle, right) in zip(domains, axes, strict=False):
        points = best_curves(tables, domain)
        task = rows(tables, "psychophysics", domain=domain, task=points["task"].iloc[0]).iloc[0]
        middle.sharey(left)
        margin_curves(left, points, "difference").set_title(task_name(domain, task.task))
        k = f"k = {Estimate.of(task, 'k'):z.2f}" if pd.notna(task.k) else f"no k ({task.trend})"
        margin_curves(middle, points).set_title(k)
        middle.get_legend().remove()
        accuracy_curve(right, points)
        if pd.notna(task.weber_fraction):
            right.set_title(f"Weber fraction {Estimate.of(task, 'weber_fraction'):.2g}")
    return figure


def rival_accounts(ax: Axes, accounts: pd.DataFrame) -> Axes:
    """One domain's rows of `choice_accounts`. Each bar is the interval of the gap to the ratio."""
    accounts = accounts.sort_values("held_out_r2", ascending=False, ignore_index=True)
    ratio = accounts.set_index("account").loc["ratio", "held_out_r2"]
    for is_magnitude, part in accounts.groupby(accounts["account"].isin(MAGNITUDE)):
        look = style.series(0 if is_magnitude else 1)
        label = "magnitude" if is_magnitude else "shortcut"
        bars = style.errors(part, "ratio_lead")[::-1]
        ax.errorbar(part["held_out_r2"], part.index, xerr=bars, linestyle="", label=label, **look)
    ax.axvline(ratio, color=style.GREY, linewidth=0.8, linestyle="--")
    labels = accounts["account"].str.replace("_", " ")
    ax.set(yticks=accounts.index, yticklabels=labels, ylim=(len(accounts) - 0.4, -0.6))
    ax.set_xlabel("held-out R² of the margins")
    return ax


@style.applied()
def accounts_figure(tables: Tables) -> style.Figure:
    domains = list(tables["choice_accounts"].groupby("domain", sort=False))[:_MOST_DRAWN]
    figure, axes = style.flow("What predicts how sure the choice is?", len(domains))
    for ax, (domain, accounts) in zip(axes, domains, strict=True):
        rival_accounts(ax, accounts).set_title(str(domain))
    return style.legend_below(figure)


def methods(run: Run, tables: Tables) -> Iterator[str]:
    found = rows(tables, "psychophysics")
    if len(found) and found["slope"].notna().any():
        fewest, most = found["pairs"][found["slope"].notna()].agg(["min", "max"])
        count = fewest if fewest == most else f"{fewest} to {most}"
        yield (
            f"On {count} pairs a task, we fitted each pair's margin (the log odds of the right "
            "answer, averaged over orders) as a monotone function of ln|a - b| - k ln sqrt(ab), "
            "with sandwich intervals clustered by operand. The ratio was set against the "
            "difference and against shortcuts (length, the first digit that differs, displayed "
            "numerals, unit) by five-fold cross-validation."
        )


def _shown(table: pd.DataFrame) -> pd.DataFrame:
    headings = {
        "task": "task",
        "pairs": "pairs",
        "auc": "AUC",
        "trend": "with distance, the margin",
    }
    headings |= {"k": "k", "weber_fraction": "Weber fraction"}
    trends = table["trend"].replace({"flat": "is flat", "unclear": "shows no clear trend"})
    return picked(
        with_task_names(table.assign(trend=trends.where(table["slope"].notna()))), headings
    )


def _figure_if_any(tables: Tables) -> style.Figure | None:
    return curves_figure(tables) if "choice_curves" in tables else None


EXPERIMENT = Experiment(
    name="choices",
    stage="behaviour",
    needs=(pilot.EXPERIMENT, listed_tasks.EXPERIMENT),
    measure=measure,
    analyse=analyse,
    questions=QUESTIONS,
    methods=methods,
    tables=(
        "choice_verdicts",
        "ratio",
        "formats",
        "psychophysics",
        "choice_accounts",
        "choice_curves",
    ),
    sections=(
        Section(
            "Weber's law in the choices",
            "A pair's margin is the log odds of the right answer, averaged over both orders so "
            "that a bias cancels. With choices alone, it is the share right less the share wrong. "
            "The difference that a given margin needs grows as the pair's "
            "size to the power k: Weber's law is k = 1, and a fixed difference k = 0. The Weber "
            "fraction is the ratio at which 75% of choices are right, less one. Bands are 95% "
            "intervals. The figure shows each domain's best wording.",
            table="psychophysics",
            show=_shown,
            draw=_figure_if_any,
            evidence_for=("webers_law", "ratio_dependent"),
        ),
        Section(
            "The magnitude against its shortcuts",
            "A model can look graded while it only compares lengths, leading digits, numerals or "
            "units. Each account was fitted to four fifths of the pairs and tested on the rest. "
            "The ratio beats an account whose 95% interval ends left of the dashed line. Power "
            "is the account with a fitted k.",
            table="choice_accounts",
            show=None,
            draw=accounts_figure,
            evidence_for=("ratio_dependent", "webers_law"),
        ),
    ),
)
