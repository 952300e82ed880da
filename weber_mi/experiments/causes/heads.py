"""Which attention heads carry the magnitude to the answer?"""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from weber_mi.core import notes
from weber_mi.core.estimate import Estimate
from weber_mi.core.tables import Tables
from weber_mi.experiments.causes import used
from weber_mi.experiments.causes.component_figures import component_names, title_of
from weber_mi.experiments.shared import pilot
from weber_mi.figures import style
from weber_mi.figures.cells import picked, with_task_names
from weber_mi.runs.experiment import Experiment, Finding, Section
from weber_mi.runs.folder import Run
from weber_mi.runs.keys import Key
from weber_mi.runs.measurement import Measurement
from weber_mi.stats.patching import gap_warning, shares
from weber_mi.stimuli.comparisons import Comparisons, comparisons

if TYPE_CHECKING:
    from weber_mi.hooks.model import LanguageModel

PAIRS, QUICK_PAIRS = 96, 24
_KEY = Key("patches", "heads")
_STRONGEST = 12
_PLACES = {"last": "the last token", "all": "every token from operand A on"}


def patch_heads(lm: "LanguageModel", task: Comparisons) -> pd.DataFrame:
    # The report gives the warning about a small gap itself.
    with notes.silenced():
        tables = [lm.patch(task, "head*", at=at).prompts for at in _PLACES]
    return pd.concat(tables, ignore_index=True)


def measure(run: Run) -> Iterator[Measurement]:
    """On the first domain with a task that the model can do. Failing that, on the years."""
    seed = run.settings.seed
    pairs = QUICK_PAIRS if run.settings.quick else PAIRS
    able = [(d, name) for d in run.settings.specs if (name := used.editable_task(run, d))]
    if able:
        task = pilot.held_out(run, *able[0], pairs)
    else:
        task = comparisons(run.settings.told("years"), seed=seed).sample(pairs, seed=seed)
    yield Measurement(_KEY, patch_heads, {"task": task})


def analyse(run: Run, tables: Tables) -> Tables:
    return {"heads": shares(run[_KEY].table)} if _KEY in run else {}


def findings(tables: Tables) -> Iterator[Finding]:
    for at, heads in with_task_names(tables["heads"]).groupby("at", sort=False):
        top = heads.dropna(subset="effect").nlargest(3, "effect")
        effects = [f"{row['patch']} {Estimate.of(row, 'effect'):z.2f}" for _, row in top.iterrows()]
        short = ", ".join(top["patch"])
        detail = (
            "Share of the clean-corrupt logit difference that each head restores: "
            f"{', '.join(effects)}."
        )
        if top.empty:
            short = "cannot tell"
            detail = "Clean and corrupt prompts get nearly the same answers."
        subject = f"{heads['task'].iloc[0]}, at {_PLACES[str(at)]}"
        yield Finding("Which attention heads restore the answer most?", subject, short, detail)


def methods(run: Run, tables: Tables) -> Iterator[str]:
    yield (
        f"Each attention head's output was patched alone into {tables['heads']['n'].max()} prompts "
        "whose first operand had been changed so as to reverse the answer."
    )


def cautions(run: Run, tables: Tables) -> list[str]:
    return gap_warning(tables["heads"]) if "heads" in tables else []


def _shown(heads: pd.DataFrame) -> pd.DataFrame:
    strongest = with_task_names(heads.loc[heads["change"].abs().nlargest(10).index])
    headings = {"task": "task", "patch": "head", "at": "tokens"}
    return picked(strongest, headings | {name: name for name in ("n", "effect", "change", "gap")})


def heat_map(ax: Axes, table: pd.DataFrame, across: str, column: str) -> Axes:
    """Layers run upwards. A patch that was left out is grey."""
    cells = table.astype({"layer": int, across: int}).pivot(
        index="layer", columns=across, values=column
    )
    cells = cells.reindex(
        index=range(cells.index.max() + 1), columns=range(cells.columns.max() + 1)
    )
    reach = np.nanmax(np.abs(cells.to_numpy())) or 1
    image = ax.imshow(cells, cmap="RdBu", vmin=-reach, vmax=reach, origin="lower", aspect="auto")
    ax.figure.colorbar(image, ax=ax, label=_LABELS[column])
    ax.set(xlabel=across, ylabel="layer", facecolor="#bbbbbb")
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(MaxNLocator(integer=True, nbins=8))
    return ax


_LABELS = {"effect": "share of the clean-corrupt gap", "change": "change (the gap is too small)"}


@style.applied()
def patching_figure(tables: Tables) -> style.Figure:
    """Exact effects are drawn where there are any, and a screen's estimates elsewhere."""
    table = tables["heads" if "heads" in tables else "patching"].drop_duplicates(["patch", "at"])
    first = table.iloc[0]
    column = "effect" if (table["status"] == "ok").all() else "change"
    title = title_of("Patching", first)
    if "token" in table:
        tokens = table.drop_duplicates("at").sort_values("at")["token"].str.replace("\n", "\\n")
        figure, axes = style.grid(f"{title}, by layer and token", 1, 1)
        figure.set_size_inches(max(5.6, 2 + 0.3 * len(tokens)), 4.4)
        heat_map(axes[0, 0], table, "at", column).set_xlabel("token")
        axes[0, 0].set_xticks(range(len(tokens)), tokens, rotation=90)
        return figure
    keys = ["component", "at"]
    maps = table.dropna(subset="head").groupby(keys).filter(lambda part: len(part) > _STRONGEST)
    groups = maps.groupby(keys, sort=False)
    figure, panels = style.flow(title, groups.ngroups + 1)
    figure.set_size_inches(figure.get_size_inches() * (1.3, 1.15))
    for ax, ((component, at), part) in zip(panels, groups, strict=False):
        heat_map(ax, part, "head", column)
        ax.set_title(f"each {component} alone, at\n{_PLACES.get(str(at), at)}")
    strongest = table.loc[table[column].abs().nlargest(_STRONGEST).index]
    names = component_names(strongest)
    if table["at"].nunique() > 1:
        names = [f"{name}, {at}" for name, at in zip(names, strongest["at"], strict=True)]
    style.forest(panels[-1], strongest, column, names)
    panels[-1].set(xlabel=_LABELS[column], title="largest effects")
    return figure


EXPERIMENT = Experiment(
    name="heads",
    stage="heads",
    by_default=False,
    needs=(pilot.EXPERIMENT,),
    measure=measure,
    adopts=(str(_KEY),),
    analyse=analyse,
    tables=("heads",),
    findings=findings,
    cautions=cautions,
    methods=methods,
    sections=(
        Section(
            "Attention heads",
            "A corrupt prompt has an operand that changes the answer. Each head's output is "
            "restored from the clean prompt: at the last token, and then at every token from the "
            "first operand on, since a head may compare the operands at their own positions. The "
            "effect is the share of the clean-corrupt difference in log odds that is restored. "
            "Heads can be redundant, so the effects need not sum to one.",
            table="heads",
            show=_shown,
            draw=patching_figure,
        ),
    ),
)
