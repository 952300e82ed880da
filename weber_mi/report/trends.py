"""Several runs' results against training step or model size."""

import re

import pandas as pd

from weber_mi.core.tables import Tables, rows
from weber_mi.figures import style
from weber_mi.figures.cells import spoken
from weber_mi.runs.experiment import Compared, Experiment, Section
from weber_mi.runs.folder import Run

_AXES = {"step": "training step", "parameters": "parameters"}


def compare(compared: Compared) -> Tables:
    """`models`, with each run's seed, training step and size, and `verdict_grid`."""
    models = ({"model": name, **_described(run)} for name, run in compared.runs.items())
    tables = {"models": pd.DataFrame(models)}
    if "verdicts" in compared.tables:
        table = spoken(compared.tables["verdicts"])
        wide = table.pivot_table("answer", ["model", "domain"], "question", "first", sort=False)
        tables["verdict_grid"] = wide.reset_index()
    return tables


def _described(run: Run) -> dict[str, object]:
    """The training step is read from a revision or a folder such as step1000 or checkpoint-1000."""
    model, settings = run.manifest.model, run.settings
    found = re.search(r"(?:step|checkpoint)[-_]?(\d+)", f"{settings.revision} {model.label}")
    return {
        "id": model.id,
        "revision": model.revision,
        "seed": settings.seed,
        "step": int(found[1]) if found else None,
        "parameters": model.parameters,
    }


def axis_of(models: pd.DataFrame) -> str | None:
    """The step if every run has one and they differ, or else the size if that does."""
    usable = (name for name in _AXES if models[name].notna().all() and models[name].nunique() > 1)
    return next(usable, None)


@style.applied()
def figure(tables: Tables) -> style.Figure | None:
    """The main effects against step or size, if the runs differ in either."""
    if (x := axis_of(tables["models"])) is None:
        return None
    judged = rows(tables, "verdicts")
    judged = judged.dropna(subset="effect").groupby("question", sort=False) if len(judged) else ()
    shown = {f"{name}: {part['measure'].iloc[0]}": (part, "effect") for name, part in judged}
    domains = list(dict.fromkeys(d for table, _ in shown.values() for d in table["domain"]))
    figure, axes = style.flow(f"Results against {_AXES[x]}", max(len(shown), 1), 2)
    for ax, (label, (table, y)) in zip(axes, shown.items(), strict=False):
        table = table.drop_duplicates(["model", "domain"]).merge(tables["models"][["model", x]])
        for domain, part in table.groupby("domain", sort=False):
            look = style.series(domains.index(domain))
            ax.errorbar(
                part[x],
                part[y],
                style.errors(part, y),
                linestyle="",
                elinewidth=1,
                label=domain,
                **look,
            )
            ax.plot(part.groupby(x)[y].mean(), color=look["color"], linewidth=0.8)
        ax.set(xlabel=_AXES[x], ylabel=label)
        if table[x].min() > 0:
            style.log_axis(ax, "x")
    return style.legend_below(figure)


EXPERIMENT = Experiment(
    name="trends",
    tables=("models", "verdict_grid"),
    compare=compare,
    sections=(
        Section(
            "Verdicts", "Each run's own report gives the evidence.", "verdict_grid", by_model=True
        ),
        Section(
            "Results against training step or model size",
            "Each mark is one run and domain.",
            table="models",
            show=None,
            draw=figure,
            figure="trends",
            by_model=True,
        ),
    ),
)
