"""Does the model know more than it says? The comparison, as read from its states."""

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from weber_mi.core.activations import Activations
from weber_mi.core.estimate import Estimate
from weber_mi.core.questions import influences
from weber_mi.core.tables import Tables, stack
from weber_mi.core.task_states import TaskStates
from weber_mi.experiments.shared.directions import fit_direction
from weber_mi.experiments.shared.sensitivity import centred
from weber_mi.experiments.shared.trials import clusters, scored
from weber_mi.stats import intervals
from weber_mi.stats.decoding import held_out_predictions
from weber_mi.stimuli.cues import spelling

LEAST_GAP = 0.05
"""In accuracy. A read-out that gains less than this on the answers knows no more."""
CARRIES_OVER = 0.5
"""The correlation that a direction from neutral sentences must keep in the task."""
TRANSFER = ["layer", "r", "r_low", "r_high"]
_PLACES = 6
_READOUT = ["place", "layer"]


def read_out(found: TaskStates) -> pd.DataFrame:
    """A row for each layer and prompt, with the `order` and the `gap` as read from the states."""
    parts, targets, items = [], _targets(found.table), _items(found.table)
    for layer in found.layers:
        order, gap = held_out_predictions(found.layer(layer), targets, items).T
        columns = {"prompt": np.arange(len(order)), "order": order, "gap": gap}
        parts.append(pd.DataFrame({"place": found.at, "layer": layer, **columns}))
    return pd.concat(parts, ignore_index=True)


def _targets(task: pd.DataFrame) -> Float[np.ndarray, "prompt 2"]:
    """What is read out: which operand is larger, and by how much."""
    gap = _gaps(task)
    return np.column_stack([np.sign(gap), gap])


def _gaps(task: pd.DataFrame) -> Float[np.ndarray, " prompt"]:
    """The log ratio of A to B or, for a variable without ratios, their difference."""
    a, b = task["value_a"].to_numpy(float), task["value_b"].to_numpy(float)
    return np.log(a / b) if task["ratio"].notna().all() else a - b


def _items(task: pd.DataFrame) -> Int[np.ndarray, "prompt 2"]:
    return pd.factorize(task[["value_a", "value_b"]].to_numpy().ravel())[0].reshape(-1, 2)


def _spelt(task: pd.DataFrame) -> Float[np.ndarray, "prompt feature"]:
    """For each operand, its length, its unit, and which character stands in each place."""
    columns: dict[tuple[str, str], list[object]] = {}
    for side in "ab":
        texts = task[f"text_{side}"]
        found = list(map(spelling, texts, task[f"value_{side}"]))
        shown = [
            t if each.unit is None else each.digits for t, each in zip(texts, found, strict=True)
        ]
        columns[side, "length"] = [len(text) for text in shown]
        columns[side, "unit"] = [each.unit for each in found]
        for place in range(_PLACES):
            columns[side, str(place)] = [text.rjust(_PLACES)[-1 - place] for text in shown]
    return pd.get_dummies(pd.DataFrame(list(columns.values())).T.astype(str)).to_numpy(float)


def carried_over(found: TaskStates, probes: Activations) -> pd.DataFrame:
    """By layer, how well a direction fitted to neutral sentences orders operand B in the task.

    It is a correlation within units, over the values that were not among the probes.
    """
    task = found.table
    kept = (~task["value_b"].isin(probes.values)).to_numpy()
    if kept.sum() < len(task) / 4:
        # The task compares the probes' own items, so only the sentence is new.
        kept = np.ones(len(task), bool)
    task = task[kept]
    units = [
        spelling(*each).unit or "" for each in zip(task["text_b"], task["value_b"], strict=True)
    ]
    values = np.log(task["value_b"]) if task["ratio"].notna().all() else task["value_b"]

    def standard(x: pd.Series) -> Float[np.ndarray, " prompt"]:
        within = (x - x.groupby(np.array(units)).transform("mean")).to_numpy()
        return within / max(within.std(), 1e-12)

    rows = []
    for layer in found.layers:
        if np.ptp(probes.centroids(layer), axis=0).max() > 1e-10:
            along = found.layer(layer)[kept] @ fit_direction(probes, layer=layer).vector
            x, y = standard(pd.Series(along, task.index)), standard(values)
            r = np.mean(x * y)
            parts = r + x * y - r * (x**2 + y**2) / 2
            estimate = intervals.mean(parts, task["value_b"].factorize()[0])
            stimuli = {"influence": estimate.influence, "values": task["value_b"].unique()}
            rows.append({"layer": layer, **estimate.columns("r"), **stimuli})
    return pd.DataFrame(rows, columns=[*TRANSFER, "influence", "values"])


def _transfer_influences(domain: str, transfer: pd.DataFrame) -> Tables:
    """Those of the median layer. Earlier releases did not keep them."""
    if "influence" not in transfer or transfer.empty:
        return {}
    row = transfer.sort_values("r").iloc[len(transfer) // 2]
    r = Estimate(row["r"], influence=list(row["influence"]))
    return influences(domain, "carries_over", r, (f"value {x:.12g}" for x in row["values"]))


def knowledge(
    trials: pd.DataFrame, own: pd.DataFrame, twins: list[pd.DataFrame], transfer: pd.DataFrame
) -> Tables:
    """`decoding` by place and layer, and `knowledge`: the one row that sets it beside the answers.

    `own` and `twins` are from `read_out`, and `transfer` from `carried_over`, on these trials.
    """
    trials = scored(trials)
    index, gaps, pairs = (
        trials[["domain", "task"]].iloc[0].to_dict(),
        _gaps(trials),
        clusters(trials),
    )

    def right(order: np.ndarray) -> np.ndarray:
        return (1 + np.sign(np.round(order, 9)) * np.sign(gaps)) / 2

    def quality(source: str, order: np.ndarray, gap: np.ndarray) -> dict[str, object]:
        r2 = 1 - np.sum((gaps - gap) ** 2) / np.sum(gaps**2)
        accuracy = intervals.proportion(right(order), pairs).columns("accuracy")
        return {**index, "source": source, **accuracy, "gap_r2": r2}

    def chosen_on_other_pairs(readouts: pd.DataFrame) -> np.ndarray:
        """Each half of the pairs is read at the place and layer that suit the other half best."""
        table = right(readouts.pivot(index=_READOUT, columns="prompt", values="order").to_numpy())
        even = pairs % 2 == 0
        best = [table[:, half].mean(axis=1).argmax() for half in (~even, even)]
        return np.where(even, table[best[0]], table[best[1]])

    spelt = held_out_predictions(_spelt(trials), _targets(trials), _items(trials))
    by_layer = [
        quality(source, part["order"].to_numpy(), part["gap"].to_numpy())
        | dict(zip(_READOUT, where, strict=True))
        for source, readouts in [("model", own), *(("twin", each) for each in twins)]
        for where, part in readouts.groupby(_READOUT, sort=False)
    ]
    decoded, says = chosen_on_other_pairs(own), (1 + np.sign(centred(trials).to_numpy())) / 2
    floors = {"spelling": right(spelt[:, 0])}
    if twins:
        floors["twins"] = np.mean([chosen_on_other_pairs(each) for each in twins], axis=0)
    gain = intervals.mean(decoded - says, pairs)
    beats = all(intervals.mean(decoded - each, pairs).low > 0 for each in floors.values())
    row = {
        **index,
        "pairs": pairs.max() + 1,
        **intervals.proportion(decoded, pairs).columns("decoded"),
        **intervals.proportion(says, pairs).columns("answers"),
        "raw_answers": trials["correct"].mean(),
        "spelling": floors["spelling"].mean(),
        "twins": floors["twins"].mean() if twins else np.nan,
        **gain.columns("gain"),
        "beats_controls": beats,
        "knows_more": _knows_more(gain, beats and bool(twins), says.mean()),
        "transfer_r": transfer["r"].median(),
        "carries_over": _carries_over(transfer),
    }
    of_gain = influences(index["domain"], "knows_more", gain, _pair_labels(trials))
    by_layer_r = transfer.reindex(columns=TRANSFER).to_dict("records")
    return {
        "knowledge": pd.DataFrame([row]),
        "decoding": pd.DataFrame([*by_layer, quality("spelling", *spelt.T)]),
        "direction_transfer": pd.DataFrame(index | layer for layer in by_layer_r),
        **stack([of_gain, _transfer_influences(index["domain"], transfer)]),
    }


def _pair_labels(trials: pd.DataFrame) -> list[str]:
    """A label for each of the trials' `clusters`."""
    firsts = trials.iloc[np.unique(clusters(trials), return_index=True)[1]]
    return ["pair " + " | ".join(sorted(texts)) for texts in firsts[["text_a", "text_b"]].values]


def _knows_more(gain: Estimate, beats_controls: bool, answers: float) -> str:
    """A read-out that is clearly worse than the answers is too weak to show a no."""
    if gain.low > 0 and gain.value >= LEAST_GAP and beats_controls:
        return "yes"
    nothing_left_to_know = answers > 1 - LEAST_GAP
    return "no" if nothing_left_to_know or 0 <= gain.high < LEAST_GAP else "cannot_tell"


def _carries_over(transfer: pd.DataFrame) -> str:
    """At most layers."""
    if (transfer["r_low"] > CARRIES_OVER).mean() > 0.5:
        return "yes"
    return "no" if (transfer["r_high"] < CARRIES_OVER).mean() > 0.5 else "cannot_tell"
