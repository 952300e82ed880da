"""Does the model know more than it says? The comparison, decoded from its activations."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from weber_mi.core.activations import Activations
from weber_mi.core.estimate import Estimate
from weber_mi.core.questions import Answer, Judgement, first_that_holds, influences, unsettled
from weber_mi.core.tables import Tables, stack
from weber_mi.core.task_states import TaskStates
from weber_mi.experiments.shared.directions import fit_direction
from weber_mi.experiments.shared.sensitivity import centred
from weber_mi.experiments.shared.trials import clusters, scored
from weber_mi.experiments.shared.wording import Wording
from weber_mi.stats import intervals
from weber_mi.stats.ridge import gram_matrix, held_out_predictions
from weber_mi.stimuli.cues import spelling

LEAST_GAP = 0.05
"""In accuracy. A probe that gains less than this on the answers knows no more."""
CARRIES_OVER = 0.5
"""The correlation that a direction from neutral sentences must keep in the task."""
TRANSFER = ["layer", "r", "r_low", "r_high"]
_PLACES = 6
_READOUT = ["place", "layer"]

Compute = Callable[[Callable[[Any], Any], np.ndarray], np.ndarray]
"""Applies a function to an array in FP64, as `Executor.compute` does on a model's GPU."""


def on_the_host(function: Callable[[Any], Any], array: np.ndarray) -> np.ndarray:
    return function(array.astype(np.float64))


def read_out(activations: TaskStates, compute: Compute = on_the_host) -> pd.DataFrame:
    """Decode each prompt's `order` and `gap` at each layer, by a probe fitted on other values.

    `compute` does the part of the work that grows with the model's width.
    """
    grams = np.stack([compute(gram_matrix, layer) for layer in activations.states])
    predictions = held_out_predictions(
        grams, _targets(activations.table), _items(activations.table)
    )
    parts = []
    for layer, predicted in zip(activations.layers, predictions, strict=True):
        order, gap = predicted.T
        columns = {"prompt": np.arange(len(order)), "order": order, "gap": gap}
        parts.append(pd.DataFrame({"place": activations.at, "layer": layer, **columns}))
    return pd.concat(parts, ignore_index=True)


def _targets(task: pd.DataFrame) -> Float[np.ndarray, "prompt 2"]:
    """Give what is decoded: which operand is larger, and by how much."""
    gap = _gaps(task)
    return np.column_stack([np.sign(gap), gap])


def _gaps(task: pd.DataFrame) -> Float[np.ndarray, " prompt"]:
    """The log ratio of A to B or, for a variable without ratios, their difference."""
    a = task["value_a"].to_numpy(float)
    b = task["value_b"].to_numpy(float)
    return np.log(a / b) if task["ratio"].notna().all() else a - b


def _items(task: pd.DataFrame) -> Int[np.ndarray, "prompt 2"]:
    return pd.factorize(task[["value_a", "value_b"]].to_numpy().ravel())[0].reshape(-1, 2)


def _spelt(task: pd.DataFrame) -> Float[np.ndarray, "prompt feature"]:
    """For each operand, its length, its unit, and which character stands in each place."""
    columns: dict[tuple[str, str], list[object]] = {}
    for side in "ab":
        texts = task[f"text_{side}"]
        spellings = list(map(spelling, texts, task[f"value_{side}"]))
        shown = []
        for text, spelt in zip(texts, spellings, strict=True):
            shown.append(text if spelt.unit is None else spelt.digits)
        columns[side, "length"] = [len(text) for text in shown]
        columns[side, "unit"] = [spelt.unit for spelt in spellings]
        for place in range(_PLACES):
            columns[side, str(place)] = [text.rjust(_PLACES)[-1 - place] for text in shown]
    return pd.get_dummies(pd.DataFrame(list(columns.values())).T.astype(str)).to_numpy(float)


def carried_over(activations: TaskStates, probes: Activations) -> pd.DataFrame:
    """Measure by layer how well a probe fitted on neutral sentences reads operand B in the task.

    It is a correlation within units, over the values that were not among the probes.
    """
    task = activations.table
    kept = (~task["value_b"].isin(probes.values)).to_numpy()
    if kept.sum() < len(task) / 4:
        # The task compares the probes' own items, so only the sentence is new.
        kept = np.ones(len(task), bool)
    task = task[kept]
    units = [spelt.unit or "" for spelt in map(spelling, task["text_b"], task["value_b"])]
    values = np.log(task["value_b"]) if task["ratio"].notna().all() else task["value_b"]

    def standard(x: pd.Series) -> Float[np.ndarray, " prompt"]:
        within = (x - x.groupby(np.array(units)).transform("mean")).to_numpy()
        return within / max(within.std(), 1e-12)

    rows = []
    for layer in activations.layers:
        if np.ptp(probes.centroids(layer), axis=0).max() > 1e-10:
            along = activations.layer(layer)[kept] @ fit_direction(probes, layer=layer).vector
            x = standard(pd.Series(along, task.index))
            y = standard(values)
            r = np.mean(x * y)
            # The influence function of a correlation, whose mean is the correlation.
            parts = r + x * y - r * (x**2 + y**2) / 2
            estimate = intervals.mean(parts, task["value_b"].factorize()[0])
            stimuli = {"influence": estimate.influence, "values": task["value_b"].unique()}
            rows.append({"layer": layer, **estimate.columns("r"), **stimuli})
    return pd.DataFrame(rows, columns=[*TRANSFER, "influence", "values"])


def _transfer_influences(domain: str, transfer: pd.DataFrame) -> Tables:
    """Return each value's influence on r at the layer with the median r, if they were stored."""
    if "influence" not in transfer or transfer.empty:
        return {}
    row = transfer.sort_values("r").iloc[len(transfer) // 2]
    r = Estimate(row["r"], influence=list(row["influence"]))
    return influences(domain, "carries_over", r, (f"value {x:.12g}" for x in row["values"]))


def judge_knowledge(
    trials: pd.DataFrame, own: pd.DataFrame, twins: list[pd.DataFrame], transfer: pd.DataFrame
) -> Judgement:
    """Set the accuracy of linear probes beside the model's own, and judge both questions.

    `own` and the randomly initialised `twins` are from `read_out`, and `transfer` is from
    `carried_over`, all on these trials.
    """
    trials = scored(trials)
    index = trials[["domain", "task"]].iloc[0].to_dict()
    pairs = clusters(trials)
    spelt = gram_matrix(_spelt(trials))[None]
    from_spelling = held_out_predictions(spelt, _targets(trials), _items(trials))[0]

    decoded = _cross_validated(own, trials)
    answered = (1 + np.sign(centred(trials).to_numpy())) / 2
    controls = {"spelling": _is_right(from_spelling[:, 0], trials)}
    if twins:
        controls["twins"] = np.mean([_cross_validated(twin, trials) for twin in twins], axis=0)
    gain = intervals.mean(decoded - answered, pairs)
    leads = [intervals.mean(decoded - control, pairs) for control in controls.values()]
    row = {
        **index,
        "pairs": pairs.max() + 1,
        **intervals.proportion(decoded, pairs).columns("decoded"),
        **intervals.proportion(answered, pairs).columns("answers"),
        "raw_answers": trials["correct"].mean(),
        "spelling": controls["spelling"].mean(),
        "twins": controls["twins"].mean() if twins else np.nan,
        **gain.columns("gain"),
        "beats_controls": all(lead.low > 0 for lead in leads),
        "transfer_r": transfer["r"].median(),
    }
    answers = {"knows_more": _knows_more(pd.Series(row))}
    if len(transfer):
        answers["carries_over"] = _carries_over(transfer)
    row["knows_more"] = answers["knows_more"].answer
    row["carries_over"] = answers["carries_over"].answer if len(transfer) else "cannot_tell"

    decoding = []
    for source, readouts in [("model", own), *(("twin", twin) for twin in twins)]:
        for (place, layer), part in readouts.groupby(_READOUT, sort=False):
            quality = _quality(part["order"].to_numpy(), part["gap"].to_numpy(), trials)
            decoding.append(index | {"source": source, **quality, "place": place, "layer": layer})
    order, gap = from_spelling.T
    decoding.append(index | {"source": "spelling", **_quality(order, gap, trials)})
    by_layer = transfer.reindex(columns=TRANSFER).to_dict("records")
    of_gain = influences(index["domain"], "knows_more", gain, _pair_labels(trials))
    tables = {
        "knowledge": pd.DataFrame([row]),
        "decoding": pd.DataFrame(decoding),
        "direction_transfer": pd.DataFrame(index | layer for layer in by_layer),
        **stack([of_gain, _transfer_influences(index["domain"], transfer)]),
    }
    return Judgement(answers, tables)


def _is_right(
    order: Float[np.ndarray, "*readout prompt"], trials: pd.DataFrame
) -> Float[np.ndarray, "*readout prompt"]:
    """Score decoded orders: 1 if right, 0 if wrong, and a half for a tie."""
    return (1 + np.sign(np.round(order, 9)) * np.sign(_gaps(trials))) / 2


def _quality(
    order: Float[np.ndarray, " prompt"], gap: Float[np.ndarray, " prompt"], trials: pd.DataFrame
) -> dict[str, float]:
    """Give the accuracy of a decoded order, and the R² of a decoded log ratio."""
    true_gap = _gaps(trials)
    accuracy = intervals.proportion(_is_right(order, trials), clusters(trials))
    r2 = 1 - np.sum((true_gap - gap) ** 2) / np.sum(true_gap**2)
    return accuracy.columns("accuracy") | {"gap_r2": r2}


def _cross_validated(readouts: pd.DataFrame, trials: pd.DataFrame) -> Float[np.ndarray, " prompt"]:
    """Score each half of the pairs at the token and layer that are best on the other half."""
    orders = readouts.pivot(index=_READOUT, columns="prompt", values="order").to_numpy()
    right = _is_right(orders, trials)
    is_even = clusters(trials) % 2 == 0
    best_on_odd = right[:, ~is_even].mean(axis=1).argmax()
    best_on_even = right[:, is_even].mean(axis=1).argmax()
    return np.where(is_even, right[best_on_odd], right[best_on_even])


def _pair_labels(trials: pd.DataFrame) -> list[str]:
    """A label for each of the trials' `clusters`."""
    firsts = trials.iloc[np.unique(clusters(trials), return_index=True)[1]]
    return ["pair " + " | ".join(sorted(texts)) for texts in firsts[["text_a", "text_b"]].values]


def _knows_more(row: pd.Series) -> Answer:
    """Judge whether a probe is more accurate than the model. A weak probe can't show a no."""
    gain = Estimate.of(row, "gain")
    has_baseline = pd.notna(row.twins)
    baseline = (
        f" A probe of a randomly initialised model is {row.twins:.0%} correct."
        if has_baseline
        else ""
    )
    measured = (
        f"The linear probe is correct on {Estimate.of(row, 'decoded'):.0%} of held-out pairs, and "
        f"the model's bias-corrected accuracy is {row.answers:.0%}. As a control, a probe that "
        f"sees only the operands' characters is {row.spelling:.0%} correct.{baseline}"
    )
    wording = Wording(f"probe {row.decoded:.0%}, model {row.answers:.0%}", needs="more pairs")
    is_ahead = gain.low > 0 and gain.value >= LEAST_GAP
    rules = [
        wording.rule(is_ahead and has_baseline and row.beats_controls, "yes", ""),
        wording.rule(
            row.answers > 1 - LEAST_GAP,
            "no",
            "The model is near ceiling, so a probe cannot do much better.",
        ),
        wording.rule(0 <= gain.high < LEAST_GAP, "no", f"Any gain is below {LEAST_GAP:.0%}."),
        wording.rule(
            gain.high < 0,
            "cannot_tell",
            "The probe is less accurate than the model, so it is too weak to reveal unused "
            "information.",
            reason="too_few_data",
        ),
        wording.rule(
            is_ahead and has_baseline,
            "cannot_tell",
            "The probe is not clearly more accurate than its controls.",
            reason="rival",
        ),
        wording.rule(is_ahead, "cannot_tell", "No baseline was measured.", reason="not_measured"),
        wording.rule(True, "cannot_tell", "", reason=unsettled(gain, LEAST_GAP)),
    ]
    return first_that_holds(rules, measured, effect=gain)


def _carries_over(transfer: pd.DataFrame) -> Answer:
    """Judge whether a probe from neutral sentences transfers to the task, at most layers."""
    r = Estimate(*transfer[["r", "r_low", "r_high"]].median())
    measured = (
        f"The probe's predictions correlate with the second operand at r = {r:z.2f}. This is the "
        f"median over layers {transfer['layer'].min():g} to {transfer['layer'].max():g}. The "
        f"criterion is r above {CARRIES_OVER} at most layers."
    )
    wording = Wording(f"r = {r:z.2f}", between="partly", needs="more pairs")
    rules = [
        wording.rule((transfer["r_low"] > CARRIES_OVER).mean() > 0.5, "yes", ""),
        wording.rule((transfer["r_high"] < CARRIES_OVER).mean() > 0.5, "no", ""),
        wording.rule(True, "cannot_tell", "", reason=unsettled(r, CARRIES_OVER / 2)),
    ]
    return first_that_holds(rules, measured, effect=r)
