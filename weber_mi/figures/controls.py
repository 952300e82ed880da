"""The controls' figure: each one's measures, layer by layer."""

from collections.abc import Mapping

import pandas as pd
from matplotlib.axes import Axes

from weber_mi.analyses.tables import Tables, rows
from weber_mi.figures import style

UNIQUE = {"unique_r2_log": "log distance", "unique_r2_digits": "digit count"}
_H1 = ("Spearman rho", {"log": "log", "linear": "linear"})
# Each control's axis label, and the measures that are drawn with their names.
_PANELS = {
    "digit_boundary": ("unique R²", UNIQUE),
    "single_token": ("log R²", {"r2_all": "all numbers", "r2_single_token": "one token"}),
    "unit_boundary": (
        "similarity at the full stop",
        {"equivalent_at_end": "same magnitude", "same_unit_at_end": "same unit"},
    ),
    "fp16_against_bf16": ("agreement", {"pearson": "Pearson", "spearman": "Spearman"}),
    "matched_nouns": ("log rho", {"numbers": "numbers", "nouns": "nouns"}),
    "shuffled_magnitudes": ("log rho", {"inserted": "inserted", "slot": "slot"}),
}


def measures_by_layer(ax: Axes, layers: pd.DataFrame, names: Mapping[str, str]) -> Axes:
    for index, (measure, label) in enumerate(names.items()):
        look = {"color": style.COLOURS[index], "linestyle": ("-", "--")[index], "label": label}
        style.band(ax, layers[layers["measure"] == measure], "layer", "value", **look)
    style.layer_axis(ax, layers["layer"][layers["primary"]])
    return ax


@style.applied()
def figure(tables: Tables) -> style.Sheet:
    made = tables["controls"].query("status != 'not_applicable'")
    sheet, axes = style.flow("Controls and checks", len(made), columns=4)
    for ax, row in zip(axes, made.itertuples(), strict=True):
        label, names = _PANELS.get(row.control, _H1)
        layers = rows(tables, "control_layers", control=row.control, domain=row.domain)
        measures_by_layer(ax, layers, names).set_ylabel(label)
        ax.ticklabel_format(axis="y", useOffset=False)
        ax.set_title(f"{row.control.replace('_', ' ')}, {row.domain}\n{row.status}", pad=18)
        lines, above = ax.get_lines(), (0.5, 0.97)
        ax.legend(handles=lines, loc="lower center", bbox_to_anchor=above, ncols=2, fontsize=8)
    return sheet
