"""Steering along a representation, or a user's own edit, with matched steps as controls."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float
from torch import Tensor

from weber_mi.core.codes import Code, Direction, Subspace
from weber_mi.core.errors import InputError
from weber_mi.core.tabular import with_conditions
from weber_mi.hooks.edits.editing import Conditions, Indices, Located, run_conditions
from weber_mi.hooks.engine.executor import Executor
from weber_mi.hooks.text.asking import Asker
from weber_mi.hooks.text.places import Place
from weber_mi.stimuli.edits import Dose, require_proportional, with_operand

OwnEdit = Callable[[Float[Tensor, "token width"], pd.DataFrame], Float[Tensor, "token width"]]
Bases = Float[np.ndarray, "basis rank width"]
_KEPT = [
    "domain", "task", "pair", "order", "prompt", "text_a", "text_b", "value_a", "key", "favours",
    "wording", "cluster", "template",
]  # fmt: skip
_ADDED_LATER = ["model", "at", "text_a", "text_b", "key", "median", "written", "change", "delta_p"]
"""Columns that an analysis of edits adds or looks for, and that no user's column may pass for."""


class Step(NamedTuple):
    """What one dose adds to each token. A control adds its `coordinates` in another basis.

    `columns` hold a value for each prompt, and go into the table of conditions.
    """

    dose: str | float
    vectors: Float[np.ndarray, "token width"]
    coordinates: Float[np.ndarray, "token rank"]
    columns: Mapping[str, Any]

    @classmethod
    def within(cls, code: Code, dose: str | float, coordinates: np.ndarray, **columns: Any) -> Any:
        return cls(dose, coordinates @ code.basis, coordinates, columns)


def random_bases(count: int, rank: int, width: int, seed: int) -> Bases:
    """Draw random orthonormal bases, in which a step is as long as in the fitted basis."""
    drawn = np.random.default_rng(seed).standard_normal((count, rank, width))
    q, r = np.linalg.qr(drawn.swapaxes(1, 2))
    return (q * np.sign(np.diagonal(r, axis1=1, axis2=2))[:, None]).swapaxes(1, 2)


def to_anchor(
    located: Located,
    directions: Sequence[Direction],
    towards: str,
    doses: Sequence[float],
    random: Bases,
) -> pd.DataFrame:
    """The paper's steering: dose 1 moves each token's projection to the anchor.

    The random directions get the length of dose 1.
    """
    every = []
    for direction, states in zip(directions, _states(located, directions), strict=True):
        anchor = direction.largest if towards == "largest" else direction.smallest
        gaps = anchor - states @ direction.vector
        push = located.mean_by_prompt(gaps)
        steps = [
            Step.within(direction, float(dose), dose * gaps[:, None], push=dose * push)
            for dose in (*doses, 1)
        ]
        runs = [(step, -1) for step in range(len(doses))]
        runs += [(len(doses), control) for control in range(len(random))]
        every.append(_conditions(located, direction.layer, steps, {"random": random}, runs))
    table = _run(every, [direction.method for direction in directions]).drop(columns="kind")
    table.insert(table.columns.get_loc("dose"), "control", table.pop("control"))
    return table


def both_ways(located: Located, codes: Sequence[Code], random: Sequence[Bases]) -> pd.DataFrame:
    """Steer down and up by half the magnitudes' range, with random and shuffled controls."""
    every = []
    for code, bases in zip(codes, random, strict=True):
        if not isinstance(code, Direction):
            raise InputError(f'A {code.method} needs a dose, such as "times 2" or "-20".')
        half = np.full((len(located.position), 1), (code.largest - code.smallest) / 2)
        steps = [
            Step.within(code, dose, sign * half, expected=sign * _favours(located))
            for dose, sign in {"down": -1.0, "up": 1.0}.items()
        ]
        controls = {"random": bases, "shuffled": code.shuffled[: len(bases), None]}
        every.append(_conditions(located, code.layer, steps, controls))
    return _run(every, [code.method for code in codes])


def by_doses(
    executor: Executor,
    asker: Asker,
    codes: Sequence[Code],
    labels: Sequence[str],
    at: Place,
    random: Sequence[Bases],
) -> pd.DataFrame:
    """Run each dose as a step in each representation, and as an edit of the text."""
    task = asker.comparisons
    if foreign := [code.domain for code in codes if code.domain != task.domain]:
        raise InputError(
            f"A dose in {task.domain} means nothing to a representation of {foreign[0]}. Fit "
            "one to this domain's activations."
        )
    require_proportional(task)
    doses = dict.fromkeys(dose for label in labels for dose in Dose.both_signs(label, task.units))
    if any(prompt.sentences[0].is_of_b(at) for prompt in asker.ask_all()):
        raise InputError(f"A dose edits operand A, but {at!r} is a place of operand B. Give none.")
    every = []
    texts = []
    for dose in doses:
        located, real = _dosed(executor, asker, codes, dose, at)
        old, new = (np.array([x.row.value_a for x in side.asked]) for side in (located, real))
        readings = real.unedited()
        columns = {"expected": np.sign(dose.factor - 1 + dose.offset) * _favours(located)}
        if "median" in readings:
            columns["written"] = new / old
        for code, bases in zip(codes, random, strict=True):
            change = np.zeros((len(located.prompt), code.basis.shape[1]))
            if isinstance(code, Subspace):
                change = real.states([code.layer])[0] - located.states([code.layer])[0]
            move = code.move(old[located.prompt], new[located.prompt], change)
            step = Step.within(code, dose.label, move, **columns)
            every.append(_conditions(located, code.layer, [step], {"random": bases}))
            texts.append(readings)
    parts = []
    tables = _tables(every, [code.method for code in codes] * len(doses))
    for table, text in zip(tables, texts, strict=True):
        parts += [table, table[table["kind"] == "fitted"].assign(kind="text", **text)]
    return pd.concat(parts, ignore_index=True)


def ablated(located: Located, code: Code, random: Bases) -> pd.DataFrame:
    """Mean-ablate a representation, which should lower the right answer's probability."""
    removed = (code.centre - located.states([code.layer])[0]) @ code.basis.T
    step = Step.within(code, "ablated", removed, expected=_towards_wrong(located))
    return _run([_conditions(located, code.layer, [step], {"random": random})], [code.method])


def by_function(
    located: Located, prompts: pd.DataFrame, edit: OwnEdit, layer: int, expect: str, random: Bases
) -> pd.DataFrame:
    """Run a user's edit of the activations. Each control moves every activation as far."""
    before = located.states([layer])[0]
    rows = prompts.iloc[located.prompt].reset_index(drop=True)
    after = torch.as_tensor(edit(torch.tensor(before), rows)).detach().cpu()
    if after.shape != before.shape or not after.isfinite().all():
        raise InputError(f"The edit must return finite activations of shape {before.shape}.")
    change = after.float().numpy() - before
    favours = _favours(located)
    expected = {"up": favours, "down": -favours, "worse": _towards_wrong(located)}[expect]
    lengths = np.linalg.norm(change, axis=1, keepdims=True)
    step = Step(expect, change, lengths, {"expected": expected})
    conditions = _conditions(located, layer, [step], {"random": random})
    table = _run([conditions], [getattr(edit, "__name__", "own")])
    table.insert(table.columns.get_loc("kind"), "control", table.pop("control"))
    return table


def _dosed(
    executor: Executor, asker: Asker, codes: Sequence[Code], dose: Dose, at: Place
) -> tuple[Located, Located]:
    """Find the prompts that can take a dose in every representation, and their edited texts."""
    numbers = []
    rows = []
    edited = []
    for number, row in enumerate(asker.table.itertuples()):
        dosed = [dose.held_out(row.text_a, row.value_a, code.fitted_on) for code in codes]
        if dosed[0] and all(dosed):
            numbers.append(number)
            rows.append(row)
            edited.append(with_operand(row, dosed[0]))
    unedited = asker.located(executor, asker.ask_all(rows), at, editing=True)
    rewritten = asker.located(executor, asker.ask_all(edited), at, editing=True)
    pairs = list(zip(numbers, unedited, rewritten, strict=True))
    if any(isinstance(code, Subspace) for code in codes):
        # Its step is the real change of each token, so the tokens must correspond.
        pairs = [(n, old, new) for n, old, new in pairs if old.count(at) == new.count(at)]
    if not pairs:
        low = max(c.fitted_on.min() for c in codes)
        high = min(c.fitted_on.max() for c in codes)
        raise InputError(
            f"No prompt can take the dose {dose.label!r}. Operand A must be a numeral that "
            f"lies between {low:g} and {high:g} before and "
            "after it, and is not one of the fitted values. Use more prompts or a "
            "smaller dose."
        )
    kept, before, after = zip(*pairs, strict=True)
    located = Located(executor, before, at, asker.readout, asker.conditions.iloc[list(kept)])
    return located, Located(executor, after, at, asker.readout)


def _states(located: Located, codes: Sequence[Code]) -> list[Float[np.ndarray, "token width"]]:
    layers = sorted({code.layer for code in codes})
    states = located.states(layers)
    return [states[layers.index(code.layer)] for code in codes]


def _favours(located: Located) -> np.ndarray:
    """1 where a larger magnitude at that place favours option A, and -1 where it favours B."""
    of_b = [prompt.sentences[0].is_of_b(located.at) for prompt in located.asked]
    return np.where(of_b, -1, 1) * [prompt.row.favours for prompt in located.asked]


def _towards_wrong(located: Located) -> np.ndarray:
    """The sign of a change towards the wrong option. A written number has no key, and gets 0."""
    keys = (getattr(prompt.row, "key", None) for prompt in located.asked)
    return np.array([{"A": -1, "B": 1, None: 0}[key] for key in keys])


def _conditions(
    located: Located,
    layer: int,
    steps: Sequence[Step],
    controls: Mapping[str, Bases],
    runs: Sequence[tuple[int, int]] | None = None,
) -> Conditions:
    """A row for each prompt and run. A run is a step and a control, or -1 for the step itself.

    By default, every step is run with every control.
    """
    kinds = np.array(["fitted", *(kind for kind, bases in controls.items() for _ in bases)])
    if runs is None:
        runs = [(step, c) for step in range(len(steps)) for c in range(-1, len(kinds) - 1)]
    question = np.arange(len(located.asked)).repeat(len(runs))
    step, control = np.tile(np.array(runs, int).reshape(-1, 2).T, len(located.asked))
    doses = np.array([one.dose for one in steps])
    table = pd.DataFrame(
        {"question": question, "dose": doses[step], "kind": kinds[control + 1], "control": control}
    )
    for name in steps[0].columns:
        table[name] = np.array([one.columns[name] for one in steps])[step, question]
    own = torch.tensor(np.array([one.vectors for one in steps]), dtype=torch.float32)
    coordinates = torch.tensor(np.array([one.coordinates for one in steps]), dtype=torch.float32)
    bases = torch.tensor(np.concatenate(list(controls.values())), dtype=torch.float32)

    def vectors(rows: Indices, tokens: Indices) -> Float[Tensor, "cell width"]:
        added = own[step[rows], tokens]
        (others,) = (control[rows] >= 0).nonzero()
        rows = rows[others]
        tokens = tokens[others]
        added[others] = (coordinates[step[rows], tokens][:, None] @ bases[control[rows]])[:, 0]
        return added

    return Conditions(located, layer, table, vectors)


def _run(every: Sequence[Conditions], names: Sequence[str]) -> pd.DataFrame:
    return pd.concat(_tables(every, names), ignore_index=True)


def _tables(every: Sequence[Conditions], names: Sequence[str]) -> list[pd.DataFrame]:
    """Run the conditions, and label each row with its prompt, its place and the method."""
    tables = []
    readings = run_conditions(every[0].located.executor, every)
    for conditions, name, table in zip(every, names, readings, strict=True):
        located = conditions.located
        question = table.pop("question").to_numpy()
        position = np.array([span[-1] for span in located.spans[:: located.n_sentences]])
        rows = pd.DataFrame([prompt.row for prompt in located.asked]).filter(_KEPT)
        rows = rows.assign(favours=_favours(located)).iloc[question].reset_index(drop=True)
        rows = rows.assign(position=position[question], layer=conditions.layer, direction=name)
        table = rows.join(table)
        if located.conditions is not None:
            table = with_conditions(table, located.conditions.iloc[question], _ADDED_LATER)
        tables.append(table)
    return tables
