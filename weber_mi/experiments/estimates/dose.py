"""Steer a number's activations by a factor, and read the factor by which the answer changes."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from weber_mi.core.estimate import Estimate
from weber_mi.core.tables import Tables, stack
from weber_mi.core.tabular import Shifts
from weber_mi.experiments.causes.effects import effects
from weber_mi.experiments.estimates import experiment as estimates
from weber_mi.experiments.estimates.figures import task_in_words
from weber_mi.experiments.shared.directions import fit_curve
from weber_mi.figures import style
from weber_mi.figures.cells import domains_in_words
from weber_mi.runs.experiment import Experiment, Finding, Section
from weber_mi.runs.folder import Run
from weber_mi.runs.keys import Key
from weber_mi.runs.measurement import Measurement
from weber_mi.stimuli.domain import Domain
from weber_mi.stimuli.edits import Dose
from weber_mi.stimuli.estimation_prompts import EstimationPrompts, estimation_prompts
from weber_mi.stimuli.probes import Probes, probes

if TYPE_CHECKING:
    from weber_mi.hooks.model import LanguageModel


class Design(NamedTuple):
    """How much is measured. `depths` are the layers, as shares of the model's blocks."""

    doses: tuple[str, ...]
    depths: tuple[float, ...]
    prompts: int
    resolution: float


QUICK = Design(("times 2",), (1 / 2, 5 / 6), 4, 0.06)
FULL = Design(("times 1.5", "times 3"), (1 / 12, 1 / 4, 1 / 2, 2 / 3, 5 / 6), 10, 0.04)
_ASIDE = 1.025
_VALUES, _FEWEST_FITTED, _FEWEST_PROMPTS = 120, 8, 3


def steer(
    lm: "LanguageModel", task: EstimationPrompts, fitted: Probes, design: Design, seed: int
) -> Shifts:
    layers = sorted({int(depth * lm.executor.n_blocks) for depth in design.depths})
    states = lm.capture(fitted, layers=layers, frequency=False)
    curves = [fit_curve(states, layer=layer) for layer in layers]
    return lm.shift(task, curves, design.doses, controls=1, seed=seed, resolution=design.resolution)


def measure(run: Run) -> Iterator[Measurement]:
    """On the first task that the model can do in which a sentence carries a numeral over."""
    design = QUICK if run.settings.quick else FULL
    seed = run.settings.seed
    for domain in run.settings.specs.values():
        for name in estimates.able_tasks(run, domain.name):
            if stimuli := _stimuli(domain, name, design, seed):
                arguments = {"task": stimuli[0], "fitted": stimuli[1], "design": design}
                yield Measurement(
                    Key("doses", domain.name, name),
                    steer,
                    arguments | {"seed": seed},
                    version=estimates.VERSION,
                )
                return


def _stimuli(
    domain: Domain, name: str, design: Design, seed: int
) -> tuple[EstimationPrompts, Probes] | None:
    """The first wording's prompts to steer, and its other values, for fitting the curves."""
    spec = domain.estimation[name]
    if spec.control or spec.shows != "value":
        return None
    task = estimation_prompts(domain, name, count=_VALUES, seed=seed)
    table = task.table[(task.table["wording"] == 1) & ~task.table["is_question"]]
    fitted = table[::2]
    doses = [d for text in design.doses for d in Dose.both_signs(text, {})]
    usable = [
        row.Index
        for row in table[1::2].itertuples()
        if all(dose.held_out(row.text, row.value, fitted["value"].to_numpy()) for dose in doses)
    ]
    if len(fitted) < _FEWEST_FITTED or len(usable) < _FEWEST_PROMPTS:
        return None
    kept = np.take(usable, np.linspace(0, len(usable) - 1, design.prompts).round().astype(int))
    items = dict(zip(fitted["text"], fitted["value"], strict=True))
    own = Domain(name=domain.name, items=items, carriers=spec.questions[:1])
    return task.where(pd.Series(task.table.index.isin(kept))), probes(own)


def analyse(run: Run, tables: Tables) -> Tables:
    return stack(effects(run[key]).tables() for key in run.keys("doses"))


def findings(tables: Tables) -> Iterator[Finding]:
    """Report the greatest dose at the middle layer, which is not chosen for its result."""
    table = tables["doses"]
    greatest = table[table["written"] == table["written"].max()]
    row = greatest.iloc[(len(greatest) - 1) // 2]
    yield Finding(
        "Does steering a number change the number that the model writes?",
        domains_in_words([row["domain"]]),
        f"the answer changes by a factor of {row['factor']:.2f}",
        f"We left the text unchanged, and steered a number's activation at layer {row['layer']} "
        f"towards that of a number {row['written']:.2g} times as large. Steering multiplies the "
        f"model's median answer by {Estimate.of(row, 'factor'):.2f}. Making the same change in "
        f"the text multiplies it by {row['text_factor']:.2f}.",
    )


def methods(run: Run, tables: Tables) -> Iterator[str]:
    table = tables["doses"]
    key = run.keys("doses")[0]
    values = run[key].table["value_a"]
    template = run.settings.specs[key.domain].estimation[str(key.details[0])].questions[0]
    yield (
        f"The steering experiment used the template “{template}”. We fitted the activation at the "
        "number's last token as a polynomial in log magnitude. We then added the predicted "
        f"change in {table['n'].max()} prompts with held-out numbers, from {values.min():g} to "
        f"{values.max():g}. The reported factor is the steered median answer divided by the "
        "unsteered one, as a geometric mean over prompts."
    )


@style.applied()
def dose_figure(tables: Tables) -> style.Figure:
    """Draw the factor that is steered in against that which comes out, with a line for a layer."""
    table = tables["doses"].sort_values("written", kind="stable")
    figure, ((ax,),) = style.grid("Effect of steering on the written number", 1, 1)
    ax.set_title(task_in_words(table["task"].iloc[0]))
    figure.set_size_inches(6.4, 4.6)
    lines = table.groupby(["direction", "layer"])
    for index, ((method, layer), part) in enumerate(lines):
        # Each line stands a little aside, so that no error bar hides another.
        factors = part["written"] * _ASIDE ** (index + 1)
        look = {"label": f"steering ({method}), layer {layer}", "capsize": 2, **style.series(index)}
        ax.errorbar(factors, part["factor"], style.errors(part, "factor"), **look)
        if "random_factor" in part:
            look = {"color": style.GREY, "linestyle": ":", "label": "random directions"}
            ax.plot(factors, part["random_factor"], **look)
    text = table.drop_duplicates("dose")
    look = {"color": "black", "linestyle": "--", "capsize": 2, "label": "editing the text"}
    ax.errorbar(text["written"], text["text_factor"], style.errors(text, "text_factor"), **look)
    for axis in "xy":
        style.log_axis(ax, axis, sorted({1, *text["written"].round(2)}))
    ax.set(
        xlabel="factor applied to the number in the prompt",
        ylabel="resulting factor in the median answer (95% CI)",
    )
    return style.legend_below(figure)


EXPERIMENT = Experiment(
    name="doses",
    stage="estimation",
    needs=(estimates.PILOTS,),
    measure=measure,
    analyse=analyse,
    tables=("doses",),
    findings=findings,
    methods=methods,
    sections=(
        Section(
            "Steering the answer",
            "We fit a curve through the activations of many numbers. For a new number in a "
            "prompt, the curve predicts how the activation would change if that number were, "
            "say, doubled. We add that change at the number's last token. The effect can be weak "
            "in models that split numbers into single digits, since only the last digit is "
            "steered. Points are offset horizontally for legibility.",
            table="doses",
            show=None,
            draw=dose_figure,
        ),
    ),
)
