"""The paper's Paradigm D: does a push along the magnitude direction move the answer?"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from weber_mi.core.activations import Activations
from weber_mi.core.codes import DOSES
from weber_mi.core.estimate import Estimate
from weber_mi.core.tables import Tables, rows, stack
from weber_mi.core.tabular import Steering
from weber_mi.experiments.paper.statistics.causal import CONDITION, causal
from weber_mi.experiments.paper.statistics.geometry import peak_layer
from weber_mi.experiments.shared import listed_probes, pilot
from weber_mi.experiments.shared.directions import direction_table, fit_direction, probe_layer
from weber_mi.figures import style
from weber_mi.figures.cells import picked, task_title, with_task_names
from weber_mi.runs.experiment import Experiment, Finding, Section
from weber_mi.runs.folder import Run, Stored
from weber_mi.runs.keys import Key
from weber_mi.runs.measurement import Measurement
from weber_mi.stimuli.comparisons import Comparisons, steering_prompts
from weber_mi.stimuli.domain import Domain

if TYPE_CHECKING:
    from weber_mi.hooks.model import LanguageModel

STEERED_PROMPTS = 200
SWEPT_PROMPTS = 50
QUICK_PROMPTS = 10
QUICK_SWEPT_DEPTHS = (0.25, 0.5)
_DIRECTIONS = {"ridge": "ridge probe", "pc1": "first principal component"}
_OUTCOMES = {
    "not_comparing": "cannot tell: the model gives one answer to the steered prompts",
    "as_pushed": "yes",
    "not_as_pushed": "more than random directions, but not in the predicted direction",
    "like_random": "not clearly more than random directions",
}


@lru_cache(maxsize=1)
def _loaded(probes: Stored) -> Activations:
    """Read a domain's activations once for all the layers that are steered."""
    return probes.load()


def steer(
    lm: "LanguageModel",
    task: Comparisons,
    probes: Stored,
    method: str,
    layer: int,
    doses: Sequence[float],
    seed: int,
) -> Steering:
    direction = fit_direction(_loaded(probes), layer=layer, method=method)
    return lm.steer(task, direction, doses=doses, seed=seed)


def measure(run: Run) -> Iterator[Measurement]:
    designs = {
        name: [task for task, design in domain.tasks.items() if design.steering]
        for name, domain in run.settings.specs.items()
        if Key("activations", name) in run
    }
    steered = [(name, task) for name, tasks in designs.items() for task in tasks]
    if run.settings.quick:
        # Of the tasks that the model can't do, one is steered only if it can do none at all.
        steered = [each for each in steered if not pilot.is_unable(run, *each)] or steered[:1]
    for name in designs:
        if tasks := [task for domain, task in steered if domain == name]:
            yield from _of_domain(run, run.settings.specs[name], tasks)


def _of_domain(run: Run, domain: Domain, tasks: Sequence[str]) -> Iterator[Measurement]:
    """Ridge, and PC1 where valid, at the probe and peak layers. Then E5: ridge at the others."""
    probes = run.stored(Key("activations", domain.name))
    seed = run.settings.seed
    distances = probes.load().distances()
    directions = direction_table(distances, held_out=False)
    valid_pc1 = set(directions.query("direction == 'pc1' and valid")["layer"])
    chosen = sorted({probe_layer(directions), peak_layer(distances)})
    swept = set(directions["layer"]) - {*chosen, distances.n_blocks}
    counts = STEERED_PROMPTS, SWEPT_PROMPTS
    if run.settings.quick:
        swept &= {int(depth * distances.n_blocks) for depth in QUICK_SWEPT_DEPTHS}
        counts = QUICK_PROMPTS, QUICK_PROMPTS

    def steered(task: Comparisons, method: str, layer: int, doses: Sequence[float]) -> Measurement:
        arguments = {"task": task, "probes": probes, "method": method, "layer": layer}
        key = Key("steering", task.domain, task.task, method, layer)
        return Measurement(key, steer, arguments | {"doses": doses, "seed": seed})

    for name in tasks:
        many, few = (steering_prompts(domain, name, prompts=n, seed=seed) for n in counts)
        for layer in chosen:
            yield steered(many, "ridge", layer, DOSES)
            if layer in valid_pc1:
                yield steered(many, "pc1", layer, DOSES)
        if (design := domain.tasks[name].steering) and design.by_layer:
            for layer in sorted(swept):
                yield steered(few, "ridge", layer, DOSES[-1:])


def analyse(run: Run, tables: Tables) -> Tables:
    parts: list[Tables] = [causal(run[key]).tables() for key in run.keys("steering")]
    for domain in listed_probes.probed_domains(run):
        parts.append({"directions": direction_table(run.representations(domain))})
    found = stack(parts)
    return found | {"steering_summary": summary(found)} if "steering" in found else found


def summary(tables: Tables) -> pd.DataFrame:
    """Dose 1 at the layers that get every dose. The paper's rule reads the row that `decides`."""
    graded = tables["steering"].groupby(CONDITION)["dose"].transform("size") > 1
    table = tables["steering"][graded].query("dose == 1")
    fitted = ["domain", "layer", "direction"]
    quality = rows(tables, "directions").reindex(columns=[*fitted, "held_out_r2"])
    table = table.merge(quality.astype(table[fitted].dtypes), on=fitted, how="left")
    domains = rows(tables, "directions").reindex(columns=[*fitted, "r2"]).groupby("domain")
    layers = table["domain"].map({name: probe_layer(part) for name, part in domains})
    beats_random = table["specificity_low"] > 1
    outcomes = {
        "not_comparing": table["one_option"],
        "as_pushed": beats_random & (table["delta_p_pushed_low"] > 0),
        "not_as_pushed": beats_random,
    }
    return table.assign(
        decides=(table["layer"] == layers) & (table["direction"] == "ridge"),
        outcome=np.select(list(outcomes.values()), list(outcomes), "like_random"),
    )


def findings(tables: Tables) -> Iterator[Finding]:
    question = "Does the paper's steering have a larger effect than random directions?"
    for _, row in rows(tables, "steering_summary", decides=True).iterrows():
        detail = (
            f"At layer {row.layer}, steering at full strength changes the probability of the "
            f"predicted answer by {Estimate.of(row, 'delta_p_pushed'):+z.2g}."
        )
        if pd.notna(row.specificity):
            detail += (
                f" The mean absolute change is {Estimate.of(row, 'specificity'):.1f} times that "
                "from random directions."
            )
        yield Finding(question, task_title(row.domain, row.task), _OUTCOMES[row.outcome], detail)


def _is_more_than_a_check(tables: Tables) -> bool:
    """Whether it can do a steered task beside the years, which only show that steering can work."""
    steered = tables["steering"]
    return bool(((steered["domain"] != "years") & ~steered["one_option"]).any())


def _shown(summary: pd.DataFrame) -> pd.DataFrame:
    headings = {name: name for name in ("task", "layer", "direction", "n")} | {
        "held_out_r2": "held-out R²",
        "delta_p": "Δp correct",
        "delta_p_pushed": "Δp of the predicted answer",
        "specificity": "specificity",
    }
    return picked(with_task_names(summary), headings)


def dose_response(ax: Axes, condition: pd.DataFrame, **look: Any) -> Axes:
    """One direction at one layer."""
    style.band(ax, condition, "dose", "delta_p_pushed", **look)
    ax.axhline(0, color=style.GREY, linewidth=0.8)
    ax.set(xlabel="dose", ylabel="change in P(predicted answer)", xticks=condition["dose"])
    return ax


def specificity_by_layer(ax: Axes, full_dose: pd.DataFrame, shift: float = 0, **look: Any) -> Axes:
    full_dose = full_dose.sort_values("layer")
    bars = style.errors(full_dose, "specificity")
    ax.errorbar(full_dose["layer"] + shift, full_dose["specificity"], bars, elinewidth=1, **look)
    ax.axhline(1, color=style.GREY, linewidth=0.8, linestyle="--", label="random directions")
    style.layer_axis(ax)
    ax.set_ylabel("specificity")
    return ax


@style.applied()
def figure(tables: Tables) -> style.Figure:
    tasks = tables["steering"].groupby(["domain", "task"], sort=False)
    methods = list(tables["steering"]["direction"].unique())
    figure, axes = style.grid("Effect of steering on the answer", 2, tasks.ngroups)
    for ((domain, task), table), (top, bottom) in zip(tasks, axes.T, strict=True):
        graded = table[table.groupby(["layer", "direction"])["dose"].transform("size") > 1]
        graded = graded.dropna(subset="delta_p_pushed")
        layers = sorted(graded["layer"].unique())
        for (layer, method), condition in graded.groupby(["layer", "direction"]):
            dashes = ("-", "--", ":", "-.")[layers.index(layer) % 4]
            dose_response(top, condition, linestyle=dashes, **style.series(methods.index(method)))
        for method, part in table.dropna(subset="specificity").groupby("direction", sort=False):
            index = methods.index(method)
            look = {
                **style.series(index),
                "label": _DIRECTIONS.get(method, method),
                "linestyle": "-" if len(part) > 2 else "",
            }
            specificity_by_layer(bottom, part, 0.2 * index, **look)
        if table["specificity"].notna().any():
            style.log_axis(bottom, "y")
        key = zip(layers, ("solid", "dashed", "dotted", "dash-dot"), strict=False)
        note = "\n(the model gives one answer)" if table["one_option"].any() else ""
        top.set_title(
            f"{task_title(domain, task)}{note}\n" + ", ".join(f"layer {k} {s}" for k, s in key)
        )
    return style.legend_below(figure)


EXPERIMENT = Experiment(
    name="paper_steering",
    part="paper",
    stage="causal",
    needs=(listed_probes.EXPERIMENT, pilot.EXPERIMENT),
    measure=measure,
    adopts=("steering/*/*/*/*",),
    analyse=analyse,
    tables=("directions", "steering", "steering_summary"),
    findings=findings,
    sections=(
        Section(
            "Steering (the paper's Paradigm D)",
            "We steer the activation at the first operand's last token, along a direction fitted "
            "on neutral sentences. A dose of 1 moves it to the position of the largest stimulus "
            "(for years, the smallest). Specificity is the mean absolute change in probability "
            "over that of random directions of the same norm. A late layer can look inert only "
            "because the number has already been read from that token. Bands and bars are 95% CIs "
            "over prompts. The table shows dose 1 at the two layers that get every dose.",
            table="steering_summary",
            show=_shown,
            draw=figure,
            figure="causal",
            is_shown=_is_more_than_a_check,
        ),
    ),
)
