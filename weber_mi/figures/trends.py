"""Several runs' results against training step or model size."""

import pandas as pd

from weber_mi.analyses.tables import Tables, rows
from weber_mi.figures import style

NAME = "trends"
_AXES = {"step": "training step", "parameters": "parameters"}


def axis_of(models: pd.DataFrame) -> str | None:
    """The step if every run has one and they differ, or else the size if that does."""
    usable = (name for name in _AXES if models[name].notna().all() and models[name].nunique() > 1)
    return next(usable, None)


@style.applied()
def figure(tables: Tables, x: str) -> style.Sheet:
    panels = {
        "order beyond spelling (r)": (rows(tables, "verdicts", question="learned"), "effect"),
        "Box-Cox exponent": (rows(tables, "verdicts", question="logarithmic"), "effect"),
        "accuracy on the first task": (rows(tables, "behaviour"), "accuracy"),
        "steering (log odds)": (rows(tables, "verdicts", question="causal"), "effect"),
    }
    known = {label: (t.dropna(subset=y), y) for label, (t, y) in panels.items() if len(t)}
    shown = {label: each for label, each in known.items() if len(each[0])}
    domains = list(dict.fromkeys(d for table, _ in shown.values() for d in table["domain"]))
    sheet, axes = style.flow(f"Results against {_AXES[x]}", max(len(shown), 1), 2)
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
    return style.legend_below(sheet)
