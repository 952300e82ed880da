"""Interchange interventions: patch each hypothesis's step into operand A, beside a text edit."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float, Int
from torch import Tensor

from weber_mi.core.errors import InputError
from weber_mi.core.tabular import on_log_scale
from weber_mi.hooks.edits.editing import Conditions, Indices, Located, run_conditions
from weber_mi.hooks.edits.swaps import LEAST_VALUES, Swaps, design_swaps
from weber_mi.hooks.engine.executor import Executor
from weber_mi.hooks.text.asking import Asker, Readout
from weber_mi.stats.interchange import (
    SCALES,
    best_account,
    choose_place,
    computed_layers,
    deciding_layer,
)
from weber_mi.stimuli.features import FEATURES, NEAREST, Features

Steps = Float[np.ndarray, "swap entry"]
"""For each swap, what is added to all of operand A's tokens in all its sentences, end to end."""


LAYERS = 8
_TESTED = ("fitted", "true", "shuffled", "reversed", "components")
_RESERVED = (*FEATURES, NEAREST, "true_state", "shuffled", "components")


def interchange(
    executor: Executor,
    asker: Asker,
    accounts: Mapping[str, Features],
    layers: Iterable[int] | None,
    count: int,
    seed: int,
    every_layer: bool = True,
) -> pd.DataFrame:
    """Make the table of `Interchanges`, for the built-in hypotheses and those given."""
    if taken := [name for name in accounts if name in _RESERVED]:
        raise InputError(f"{taken[0]!r} is the name of a built-in hypothesis. Rename yours.")
    spread = (i * executor.n_blocks // LAYERS for i in range(LAYERS))
    chosen = sorted(set(spread if layers is None else layers))
    if not chosen or count < LEAST_VALUES // 2:
        raise InputError(f"Give at least one layer, and at least {LEAST_VALUES // 2} swaps.")
    rng = np.random.default_rng(seed)
    swaps = design_swaps(asker, FEATURES | dict(accounts), count, rng)
    rounds = _Rounds(executor, swaps, chosen, rng, asker.readout)
    if not every_layer and len(chosen) > 1:
        rounds.keep_deciding_layer()
    table = rounds.run()
    return table.drop(columns=list(table.filter(like="logit"))) if "median" in table else table


class _Write(NamedTuple):
    """A step at a layer and a place, for some of the swaps. `use` says what it is evidence for."""

    use: str
    layer: int
    at: str
    account: str
    kind: str
    steps: Steps


class _Rounds:
    """The activations that the hypotheses are fitted on, and the three rounds of edits."""

    def __init__(
        self,
        executor: Executor,
        swaps: Swaps,
        layers: Sequence[int],
        rng: np.random.Generator,
        readout: Readout,
    ) -> None:
        self.executor = executor
        self.swaps = swaps
        self.layers = layers
        self.rng = rng
        self.located = Located(executor, swaps.base, "a", readout)
        # One call, in which the prompts share their beginnings.
        prompts = [*swaps.base, *swaps.edited, *swaps.fitting]
        states = Located(executor, prompts, "a", readout).states(layers)
        states = states.reshape(len(layers), len(prompts), -1)
        count = len(swaps.base)
        base, edited, fitting = np.split(states, [count, 2 * count], axis=1)
        means = fitting.reshape(len(layers), -1, swaps.fitted.sum(), states.shape[-1]).mean(axis=1)
        self.true = dict(zip(layers, edited - base, strict=True))
        self.known = dict(zip(layers, means - means.mean(axis=1, keepdims=True), strict=True))
        self.prompts = self._prompt_table()

    def keep_deciding_layer(self) -> None:
        """Find that layer from the true activations alone, on the swaps that choose."""
        writes = [self._write("layers", layer, "true_state", "true") for layer in self.layers]
        self.layers = [deciding_layer(self._run(writes))]

    def run(self) -> pd.DataFrame:
        """Patch every hypothesis at every layer, then each layer's controls, then test one place.

        The last round's layer, tokens and hypothesis are chosen without the swaps that test them.
        """
        accounts = self._run(
            [
                *(self._write("accounts", x, a) for x in self.layers for a in self.swaps.features),
                *(self._write("accounts", x, "true_state", "true") for x in self.layers),
            ]
        )
        fitted = accounts[accounts["kind"] == "fitted"]
        best = {layer: best_account(part) for layer, part in fitted.groupby("layer")}
        writes = [
            self._write("accounts", layer, best[layer], kind)
            for layer in self.layers
            for kind in ("shuffled", "components")
        ]
        choosing = computed_layers(accounts[accounts["chooses"]])
        choosing = choosing[choosing["account"].isin(SCALES)]
        layer, _, account = choose_place(choosing)
        if self.located.counts.max() > 1:
            writes += [self._write("tokens", layer, account, at=at) for at in ("a.first", "a.last")]
        second = self._run(writes)
        chosen = choosing[(choosing["layer"] == layer) & (choosing["account"] == account)]
        _, at, _ = choose_place(pd.concat([chosen, second[second["use"] == "tokens"]]))
        survey = pd.concat([accounts, second], ignore_index=True)
        return pd.concat([survey, *self._test(survey, layer, account, at)], ignore_index=True)

    def _test(self, survey: pd.DataFrame, layer: int, account: str, at: str) -> list[pd.DataFrame]:
        """The chosen step and its controls. One that the survey has made is not made again."""
        made = survey[~survey["chooses"] & (survey["layer"] == layer) & (survey["at"] == at)]
        made = made[made["account"].isin([account, "true_state"])]
        made = made.assign(use="test", account=account, rank=self.swaps.rank(account))
        lacking = [kind for kind in _TESTED if kind not in set(made["kind"])]
        new = self._run([self._write("test", layer, account, kind, at) for kind in lacking])
        both = pd.concat([made, new])
        return [both[both["kind"] == kind] for kind in _TESTED]

    def _write(
        self, use: str, layer: int, account: str, kind: str = "fitted", at: str = "a"
    ) -> _Write:
        steps = self.true[layer] if kind == "true" else self._steps(layer, account, kind)
        return _Write(use, layer, at, account, kind, steps)

    def _steps(self, layer: int, account: str, kind: str) -> Steps:
        """Compute a hypothesis's own steps, or those of one of its controls."""
        known = self.known[layer]
        weights = self.swaps.weights(account).astype(np.float32)
        if kind == "components":
            # The principal axes, from the small matrix of the operands' inner products.
            scores = np.linalg.eigh(known @ known.T)[1][:, -self.swaps.rank(account) :]
            axes = _unit(scores.T @ known)
            return self.true[layer] @ axes.T @ axes
        own = weights @ known
        if kind == "shuffled":
            # Each swap has its own shuffle. A fit to shuffled labels is short, so it is stretched.
            shuffled = self.rng.permuted(weights, axis=1) @ known
            return _unit(shuffled) * np.linalg.norm(own, axis=1, keepdims=True)
        return -own if kind == "reversed" else own

    def _run(self, writes: Sequence[_Write]) -> pd.DataFrame:
        layers = dict.fromkeys(write.layer for write in writes)
        every = [self._conditions([w for w in writes if w.layer == layer]) for layer in layers]
        table = pd.concat(run_conditions(self.executor, every), ignore_index=True)
        prompts = self.prompts.iloc[table.pop("question")].reset_index(drop=True)
        return on_log_scale(prompts.join(table))

    def _conditions(self, writes: Sequence[_Write]) -> Conditions:
        """One layer's writes. A step at a single token is zero at the operand's others."""
        located = self.located
        chooses = self.swaps.chooses
        asked = {
            "accounts": np.ones_like(chooses),
            "layers": chooses,
            "tokens": chooses,
            "test": ~chooses,
        }
        ranks = {account: self.swaps.rank(account) for account in self.swaps.features}
        table = pd.DataFrame(
            [
                (question, number, *write[:-1], ranks.get(write.account, np.nan))
                for number, write in enumerate(writes)
                for question in asked[write.use].nonzero()[0]
            ],
            columns=["question", "write", *_Write._fields[:-1], "rank"],
        )
        number = table.pop("write").to_numpy()
        reached = _tokens_reached(located)
        steps = [w.steps.reshape(len(located.prompt), -1) * reached[w.at][:, None] for w in writes]
        added = torch.from_numpy(np.array(steps, np.float32))

        def vectors(rows: Indices, tokens: Indices) -> Float[Tensor, "cell width"]:
            return added[number[rows], tokens]

        return Conditions(located, writes[0].layer, table, vectors)

    def _prompt_table(self) -> pd.DataFrame:
        rows = pd.DataFrame([each.row for each in self.swaps.base])
        edited = Located(self.executor, self.swaps.edited, "a", self.located.readout)
        new = self.swaps.operands.iloc[self.swaps.new].reset_index(drop=True)
        return rows[["domain", "task", "prompt", "text_a", "text_b", "value_a"]].assign(
            swap=rows.index,
            new_text=new["text"],
            new_value=new["value"],
            expected=np.sign(new["value"] - rows["value_a"]) * rows["favours"],
            chooses=self.swaps.chooses,
            **{f"{name}_text": values for name, values in edited.unedited().items()},
        )


def _tokens_reached(located: Located) -> Mapping[str, Int[np.ndarray, " token"]]:
    offset = located.position - located.starts.repeat(located.counts)
    last = located.counts.repeat(located.counts) - 1
    return {"a": offset >= 0, "a.first": offset == 0, "a.last": offset == last}


def _unit(rows: Float[np.ndarray, "row entry"]) -> Float[np.ndarray, "row entry"]:
    return rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-12)
