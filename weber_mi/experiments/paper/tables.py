"""The paper's Tables 2-5 for any set of models, as text that is ready to typeset."""

import pandas as pd

from weber_mi.core.tables import Tables, by_model, rows, task_name
from weber_mi.experiments.paper import behaviour, geometry, hypotheses, steering
from weber_mi.experiments.paper.geometry import h1_layers
from weber_mi.figures.cells import cell, out_of, spoken, with_interval
from weber_mi.runs.experiment import Experiment, Section
from weber_mi.runs.folder import Run
from weber_mi.stimuli.domain import PAPER_DOMAINS

CAPTIONS = {
    "table_2_h1": "The number of primary layers at which a log scale fits better than a linear "
    "one (H1).",
    "table_3_behaviour": "Accuracy and Weber fraction in each task.",
    "table_4_hypotheses": "Each model's verdicts.",
    "table_5_steering": "Steering along the ridge probe's direction on cross-format prompts, at "
    "the full dose.",
}


def paper_tables(tables: Tables) -> dict[str, pd.DataFrame]:
    """Every table that the tables, which have a `model` column, hold data for."""
    made = (_h1(tables), _behaviour(tables), _hypotheses(tables), _steering(tables))
    return {
        name: spoken(table).map(cell).replace("\N{EN DASH}", "--")
        for name, table in zip(CAPTIONS, made, strict=True)
        if table is not None
    }


def _h1(tables: Tables) -> pd.DataFrame | None:
    if "geometry" not in tables:
        return None
    papers = tables["geometry"]["domain"].isin(PAPER_DOMAINS)
    models = tables["geometry"][papers].groupby("model", sort=False)
    if not models.ngroups:
        return None
    counts = pd.concat(
        {model: out_of(h1_layers(table)) for model, table in models}, names=["model"]
    )
    return (
        counts.unstack("domain")[counts.index.unique("domain")]
        .reset_index()
        .rename_axis(columns=None)
    )


def _behaviour(tables: Tables) -> pd.DataFrame | None:
    if "behaviour" not in tables:
        return None
    table = tables["behaviour"]
    percent = table.filter(like="accuracy") * 100
    return pd.DataFrame(
        {
            "model": table["model"],
            "task": list(map(task_name, table["domain"], table["task"])),
            "n": table["n"],
            "status": table["status"],
            "accuracy (%)": with_interval(
                percent.where(table["status"] != "unscorable"), "accuracy"
            ),
            "deviance difference": table["delta_deviance"],
            "Weber fraction": with_interval(table, "weber_fraction"),
        }
    )


def _hypotheses(tables: Tables) -> pd.DataFrame:
    verdicts = spoken(tables["hypotheses"])
    table = verdicts.pivot(index="hypothesis", columns="model", values="verdict")
    table = table[verdicts["model"].unique()].rename_axis(columns=None)
    if "programme" in tables:
        table["programme"] = spoken(tables["programme"]).set_index("hypothesis")["verdict"]
    return table.reset_index()


def _steering(tables: Tables) -> pd.DataFrame | None:
    table = rows(tables, "steering", domain="numerical", task="cross_format", direction="ridge")
    if table.empty:
        return None
    doses = table.sort_values("dose").groupby(["model", "layer"])["delta_p"]
    trend = doses.agg(
        lambda y: None if len(y) < 2
        else "rises" if y.is_monotonic_increasing
        else "falls" if y.is_monotonic_decreasing
        else "not monotonic"
    )  # fmt: skip
    table = table[table["dose"] == 1].join(trend.rename("trend"), on=["model", "layer"])
    table = table.dropna(subset="trend")
    return pd.DataFrame(
        {
            "model": table["model"],
            "layer": table["layer"],
            "P(correct) before": table["p_before"],
            "mean absolute change": table["abs_delta_p"],
            "of random directions": table["random_abs_delta_p"],
            "specificity": with_interval(table, "specificity"),
            "P(correct) with dose": table["trend"],
        }
    )


def analyse(run: Run, tables: Tables) -> Tables:
    return paper_tables(by_model({run.manifest.model.label: tables}))


EXPERIMENT = Experiment(
    name="paper_tables",
    part="paper",
    needs=tuple(each.EXPERIMENT for each in (geometry, behaviour, hypotheses, steering)),
    analyse=analyse,
    tables=tuple(CAPTIONS),
    typeset=tuple(CAPTIONS),
    compare=lambda compared: paper_tables(compared.tables),
    sections=tuple(
        Section(f"The paper's Table {name.split('_')[1]}", caption, name, by_model=True)
        for name, caption in CAPTIONS.items()
    ),
)
