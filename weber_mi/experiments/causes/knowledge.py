"""Does the model know more than it says? A linear probe, beside the model's own answers."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from weber_mi.core.questions import Question, Results, grid_only, results
from weber_mi.core.tables import Tables, rows
from weber_mi.experiments.causes.decoding import TRANSFER, carried_over, judge_knowledge, read_out
from weber_mi.experiments.shared import listed_probes, pilot
from weber_mi.figures import style
from weber_mi.figures.cells import domains_in_words
from weber_mi.runs.experiment import Experiment, Section
from weber_mi.runs.folder import Run, Stored
from weber_mi.runs.keys import Key
from weber_mi.runs.measurement import Measurement, choose
from weber_mi.stimuli.comparisons import Comparisons

if TYPE_CHECKING:
    from weber_mi.hooks.model import LanguageModel

PAIRS, QUICK_PAIRS = 200, 80
TWINS, QUICK_TWINS = 2, 1
"""How many randomly initialised baselines are probed too."""
_FEWEST_PAIRS = 20
_MOST_LAYERS = 9
_PLACES = {
    "b.last": "the second operand",
    "after_b": "the token after it",
    "answer": "the answer position",
}


def decode(lm: "LanguageModel", task: Comparisons, probes: Stored | None) -> pd.DataFrame:
    """Give the linear probes' predictions at each layer.

    `probes` are the stored activations of the neutral sentences. With them, the rows of
    `carried_over` are added, under the place "transfer".
    """
    layers = np.unique(np.linspace(0, lm.executor.n_blocks, _MOST_LAYERS).round().astype(int))
    # A likelihood task has its answer in operand B itself, and an encoder has no answer position.
    last = "after_b" if task.likelihood or lm.kind != "decoder" else "answer"
    ends_with_b = (task.table["end_b"] == task.table["prompt"].str.len()).any()
    places = ["b.last"] if last == "after_b" and ends_with_b else ["b.last", last]
    states = [lm.capture(task, at=at, layers=layers.tolist()) for at in places]
    parts = [read_out(read, lm.executor.compute) for read in states]
    if probes:
        parts.append(carried_over(states[0], probes.load()).assign(place="transfer"))
    return pd.concat(parts, ignore_index=True)


def measure(run: Run) -> Iterator[Measurement]:
    """Each domain's best task or, if it can do none, its first. A quick run takes one able task."""
    settings = run.settings
    for name, domain in settings.specs.items():
        able = pilot.able_tasks(run, name)
        tasks = able or ([] if settings.quick else list(domain.tasks))
        if not tasks or pilot.pilot_key(name, tasks[0]) not in run:
            continue
        task = pilot.held_out(run, name, tasks[0], QUICK_PAIRS if settings.quick else PAIRS)
        if task.table["value_b"].isna().any() or task.table["pair"].nunique() < _FEWEST_PAIRS:
            continue
        probes = run.stored(Key("activations", name)) if Key("activations", name) in run else None
        yield Measurement(Key("answers", name), choose, {"task": task, "chat": None})
        yield Measurement(Key("readouts", name), decode, {"task": task, "probes": probes})
        for twin in range(1, 1 + (QUICK_TWINS if settings.quick else TWINS)):
            key = Key("readouts", name, "twins", twin)
            arguments = {"task": task, "probes": None}
            yield Measurement(key, decode, arguments, twin=settings.seed + twin)
        if settings.quick:
            return


def analyse(run: Run, tables: Tables) -> Results:
    judged = {}
    for answers in run.keys("answers"):
        key = Key("readouts", answers.domain)
        if key not in run:
            continue
        readouts = run[key].table
        is_transfer = readouts["place"] == "transfer"
        # Where no transfer was measured, its columns are missing.
        transfer = readouts[is_transfer].reindex(columns=readouts.columns.union(TRANSFER))
        baselines = [run[name].table for name in run.names(f"{key}/twins")]
        trials = run[answers].table
        judged[answers.domain] = judge_knowledge(
            trials, readouts[~is_transfer], baselines, transfer
        )
    return results(judged)


def methods(run: Run, tables: Tables) -> Iterator[str]:
    yield (
        "The linear probes were ridge regressions on the residual stream. They predicted which "
        "operand is larger, and the log ratio of the two. Training excluded every pair that "
        "shared a value with the test pair."
    )


@style.applied()
def figure(tables: Tables) -> style.Figure | None:
    """Draw the probes' accuracy by layer, for the domains in which it exceeds the model's."""
    if (domains := rows(tables, "knowledge", knows_more="yes")).empty:
        return None
    figure, axes = style.grid(
        "Linear probes of the comparison, on held-out values", len(domains), 3
    )
    for row, (order, gap, transfer) in zip(domains.itertuples(), axes, strict=True):
        decoding = rows(tables, "decoding", domain=row.domain)
        spelt = decoding.query("source == 'spelling'").iloc[0]
        for ax, column in ((order, "accuracy"), (gap, "gap_r2")):
            for index, (place, part) in enumerate(decoding.dropna(subset="place").groupby("place")):
                own = part.query("source == 'model'")
                twins = part.query("source == 'twin'")
                look = style.series(index)
                ax.plot(own["layer"], own[column], label=f"at {_PLACES[place]}", **look)
                floor = twins.groupby("layer")[column].mean()
                label = "randomly initialised baseline" if index == 0 and len(floor) else None
                ax.plot(floor, color=look["color"], linestyle=":", label=label)
            ax.axhline(
                spelt[column],
                color=style.GREY,
                linestyle="-.",
                label="probe on the characters alone",
            )
        order.axhline(row.answers, color="black", linestyle="--", label="the model's answers")
        order.set(title=domains_in_words([str(row.domain)]), ylabel="comparison accuracy")
        gap.set(ylabel="R² of the log ratio", ylim=(-0.2, 1))
        if len(carried := rows(tables, "direction_transfer", domain=row.domain)):
            style.band(transfer, carried, "layer", "r", **style.series(2))
        transfer.set(
            title="probe from neutral sentences", ylabel="correlation with the second operand"
        )
        transfer.set_ylim(-0.2, 1.05)
        for ax in (order, gap, transfer):
            style.layer_axis(ax)
    return style.legend_below(figure)


EXPERIMENT = Experiment(
    name="knowledge",
    stage="causal",
    needs=(pilot.EXPERIMENT, listed_probes.EXPERIMENT),
    measure=measure,
    analyse=analyse,
    tables=("knowledge", "decoding", "direction_transfer"),
    questions=(
        Question(
            "knows_more",
            "Is a linear probe more accurate than the model's answers?",
            "accuracy of a linear probe minus the model's",
            label="advantage of a linear probe",
            background="We train a linear probe to predict from the activations which operand is "
            "larger. If the probe is more accurate than the model's answers, then the model has "
            "information that it does not use.",
            summary=grid_only,
        ),
        Question(
            "carries_over",
            "Does a probe fitted on neutral sentences transfer to the task?",
            "correlation with the second operand",
            label="transfer of a linear probe",
            background="We fit a linear probe for magnitude on neutral sentences, which involve "
            "no comparison. We then apply it to the prompts of the comparison task.",
            summary=grid_only,
        ),
    ),
    methods=methods,
    sections=(
        Section(
            "Linear probes against the model's answers",
            "A ridge regression decodes from the activations which operand is larger, and by what "
            "ratio, on held-out values.",
            table="knowledge",
            show=None,
            draw=figure,
            evidence_for=("knows_more", "carries_over"),
        ),
    ),
)
