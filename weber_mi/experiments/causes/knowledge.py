"""Does the model know more than it says? A read-out of its states, beside its own answers."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from weber_mi.core.estimate import Estimate
from weber_mi.core.questions import (
    Answer,
    Question,
    Results,
    about,
    grid_only,
    unsettled,
)
from weber_mi.core.tables import Tables, rows, stack, task_name
from weber_mi.experiments.causes.decoding import (
    CARRIES_OVER,
    LEAST_GAP,
    TRANSFER,
    carried_over,
    knowledge,
    read_out,
)
from weber_mi.experiments.shared import listed_probes, pilot
from weber_mi.experiments.shared.wording import worded
from weber_mi.figures import style
from weber_mi.runs.experiment import Experiment, Section
from weber_mi.runs.folder import Run, Stored
from weber_mi.runs.keys import Key
from weber_mi.runs.measurement import Measurement, choose
from weber_mi.stimuli.comparisons import Comparisons

if TYPE_CHECKING:
    from weber_mi.hooks.model import LanguageModel

PAIRS, QUICK_PAIRS = 200, 80
TWINS, QUICK_TWINS = 2, 1
_FEWEST_PAIRS = 20
_MOST_LAYERS = 9
_PLACES = {"b.last": "operand B", "after_b": "the token after B", "answer": "the answer position"}


def decode(lm: "LanguageModel", task: Comparisons, probes: Stored | None) -> pd.DataFrame:
    """The read-outs and, with `probes`, the rows of `carried_over`, whose place is "transfer"."""
    layers = np.unique(np.linspace(0, lm.executor.n_blocks, _MOST_LAYERS).round().astype(int))
    # A likelihood task has its answer in operand B itself, and an encoder has no answer position.
    last = "after_b" if task.likelihood or lm.kind != "decoder" else "answer"
    ends_with_b = (task.table["end_b"] == task.table["prompt"].str.len()).any()
    places = ["b.last"] if last == "after_b" and ends_with_b else ["b.last", last]
    states = [lm.capture(task, at=at, layers=layers.tolist()) for at in places]
    parts = list(map(read_out, states))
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
            key, arguments = Key("readouts", name, "twins", twin), {"task": task, "probes": None}
            yield Measurement(key, decode, arguments, twin=settings.seed + twin)
        if settings.quick:
            return


def analyse(run: Run, tables: Tables) -> Results:
    parts = []
    for answers in run.keys("answers"):
        if (key := Key("readouts", answers.domain)) in run:
            own = run[key].table
            twins = [run[name].table for name in run.names(f"{key}/twins")]
            transfer = own.query("place == 'transfer'").reindex(columns=own.columns.union(TRANSFER))
            parts.append(
                knowledge(run[answers].table, own.query("place != 'transfer'"), twins, transfer)
            )
    found, verdicts = stack(parts), []
    for _, row in rows(found, "knowledge").iterrows():
        verdicts += about(row.domain, {"knows_more": _knows_more(row)})
        if len(transfer := rows(found, "direction_transfer", domain=row.domain)):
            verdicts += about(row.domain, {"carries_over": _carries_over(row, transfer)})
    return {"verdicts": verdicts, **found}


def _knows_more(row: pd.Series) -> Answer:
    gain = Estimate.of(row, "gain")
    twins = f" and {row.twins:.0%} from an untrained copy" if pd.notna(row.twins) else ""
    evidence = (
        f"A linear read-out of its states orders {Estimate.of(row, 'decoded'):.0%} of new "
        f"pairs, against {row.spelling:.0%} from their spelling{twins}. Its own answers order "
        f"{row.answers:.0%} of those pairs without their bias."
    )
    reason = unsettled(gain, LEAST_GAP)
    if gain.high < 0 and row.knows_more == "cannot_tell":
        evidence += " The read-out misses what the answers show."
        reason = "too_few_data"
    elif gain.low > 0 and gain.value >= LEAST_GAP:
        reason = "rival" if pd.notna(row.twins) else "not_measured"
    answer = Answer(row.knows_more, evidence, gain, reason=reason)
    estimate = f"its states order {row.decoded:.0%} of pairs, its answers {row.answers:.0%}"
    return worded(answer, estimate, needs="more pairs")


def _carries_over(row: pd.Series, transfer: pd.DataFrame) -> Answer:
    r = Estimate(*transfer[["r", "r_low", "r_high"]].median())
    evidence = (
        "The axis of magnitude from neutral sentences also reads the second operand in the task, "
        f"with a correlation of r = {r:z.2f} at the median of layers {transfer['layer'].min():g} "
        f"to {transfer['layer'].max():g}. A yes needs r above {CARRIES_OVER} at most layers."
    )
    answer = Answer(row.carries_over, evidence, r, reason=unsettled(r, CARRIES_OVER / 2))
    return worded(answer, f"r = {r:z.2f}", between="partly", needs="more pairs")


def methods(run: Run, tables: Tables) -> Iterator[str]:
    yield (
        "The order and log ratio of the operands were decoded from the residual stream by ridge "
        "regression, leaving out every pair that shared a value with the one tested."
    )


@style.applied()
def figure(tables: Tables) -> style.Figure | None:
    """For the domains in which the states know more, to show where."""
    if (found := rows(tables, "knowledge", knows_more="yes")).empty:
        return None
    figure, axes = style.grid("What can be read from the states, on new values", len(found), 3)
    for row, (order, gap, transfer) in zip(found.itertuples(), axes, strict=True):
        decoding = rows(tables, "decoding", domain=row.domain)
        spelt = decoding.query("source == 'spelling'").iloc[0]
        for ax, column in ((order, "accuracy"), (gap, "gap_r2")):
            for index, (place, part) in enumerate(decoding.dropna(subset="place").groupby("place")):
                own, twins = part.query("source == 'model'"), part.query("source == 'twin'")
                look = style.series(index)
                ax.plot(own["layer"], own[column], label=f"at {_PLACES[place]}", **look)
                floor = twins.groupby("layer")[column].mean()
                label = "an untrained copy" if index == 0 and len(floor) else None
                ax.plot(floor, color=look["color"], linestyle=":", label=label)
            ax.axhline(spelt[column], color=style.GREY, linestyle="-.", label="spelling")
        order.axhline(row.answers, color="black", linestyle="--", label="its own answers")
        order.set(title=task_name(row.domain, row.task), ylabel="accuracy of the order")
        gap.set(ylabel="R² of the log ratio", ylim=(-0.2, 1))
        if len(carried := rows(tables, "direction_transfer", domain=row.domain)):
            style.band(transfer, carried, "layer", "r", **style.series(2))
        transfer.set(title="a direction from neutral sentences", ylabel="correlation with B")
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
            "Do its states know more than its answers say?",
            "a read-out's accuracy, less that of the answers",
            summary=grid_only,
        ),
        Question(
            "carries_over",
            "Does a direction from neutral sentences carry over to the task?",
            "correlation with operand B",
            summary=grid_only,
        ),
    ),
    methods=methods,
    sections=(
        Section(
            "Does it know more than it says?",
            "A ridge regression reads from the states which operand is larger, and by what ratio, "
            "on values that it has not seen.",
            table="knowledge",
            show=None,
            draw=figure,
            evidence_for=("knows_more", "carries_over"),
        ),
    ),
)
