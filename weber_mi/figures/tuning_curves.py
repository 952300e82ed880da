"""The figure of `wm.tuning_curves`."""

from weber_mi.core.tables import Tables, rows
from weber_mi.figures import style

_MOST = 24


@style.applied()
def figure(tables: Tables) -> style.Figure:
    units = tables["tuned_units"][:_MOST]
    figure, axes = style.flow("Tuning curves, in sentences that did not choose them", len(units), 4)
    for ax, unit in zip(axes, units.itertuples(), strict=True):
        curve = rows(tables, "tuning_curves", layer=unit.layer, unit=unit.unit).sort_values("value")
        ax.plot(curve["value"], curve["activation"], **style.series(0))
        style.magnitude_axis(ax, curve["value"])
        ax.set(title=f"layer {unit.layer}, unit {unit.unit}: {unit.shape}", ylabel="activation")
    return figure
