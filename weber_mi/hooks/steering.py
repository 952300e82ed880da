"""Add to the stream at operand A's last token, and the same again in control directions."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float
from torch import Tensor

from weber_mi.core import progress
from weber_mi.core.codes import Code, Direction
from weber_mi.core.errors import InputError
from weber_mi.hooks.asking import Asked, Asker
from weber_mi.hooks.batch import Cells
from weber_mi.hooks.executor import Executor, Intervention
from weber_mi.hooks.packing import Job
from weber_mi.hooks.scoring import score
from weber_mi.stimuli.edits import Dose, with_operand

OwnEdit = Callable[[Float[Tensor, "prompt width"], pd.DataFrame], Float[Tensor, "prompt width"]]
Bases = Float[np.ndarray, "basis rank width"]
_KEPT = [
    "domain",
    "task",
    "pair",
    "order",
    "prompt",
    "text_a",
    "text_b",
    "value_a",
    "key",
    "favours",
]


def random_bases(count: int, rank: int, width: int, seed: int) -> Bases:
    """Orthonormal, so that a step has the same length in each as in the code's own."""
    drawn = np.random.default_rng(seed).standard_normal((count, rank, width))
    q, r = np.linalg.qr(drawn.swapaxes(1, 2))
    return (q * np.sign(np.diagonal(r, axis1=1, axis2=2))[:, None]).swapaxes(1, 2)


def to_anchor(
    executor: Executor,
    asked: Sequence[Asked],
    direction: Direction,
    anchor: float,
    doses: Sequence[float],
    random: Bases,
) -> pd.DataFrame:
    """Paradigm D: dose 1 moves the token's projection to `anchor`. Controls get that length."""
    gaps = anchor - _states(executor, asked, direction.layer) @ direction.vector
    conditions = [(-1, float(dose)) for dose in doses] + [(c, 1.0) for c in range(len(random))]
    table = pd.DataFrame(
        [(i, c, dose, dose * gap) for i, gap in enumerate(gaps) for c, dose in conditions],
        columns=["question", "control", "dose", "push"],
    )
    return _add(executor, asked, direction, random, table, table[["push"]].to_numpy())


def both_ways(
    executor: Executor, asked: Sequence[Asked], direction: Direction, random: Bases
) -> pd.DataFrame:
    """Down and up by half the span of the probes, also along shuffled-label directions."""
    half = np.full((len(asked), 1), (direction.largest - direction.smallest) / 2)
    controls = {"random": random, "shuffled": direction.shuffled[: len(random), None]}
    steps = {"down": (-1.0, -half), "up": (1.0, half)}
    return _against_controls(executor, asked, direction, controls, steps)


def by_doses(
    executor: Executor, asker: Asker, code: Code, doses: Sequence[Dose], random: Bases
) -> pd.DataFrame:
    """Each dose as a step in the code, and as a real edit of the text."""
    parts = []
    for dose in doses:
        rows, edited = [], []
        for row in asker.task.table.itertuples():
            new = dose.applied(row.text_a, row.value_a)
            if new and _held_out(code, row.value_a) and _held_out(code, new.value):
                rows.append(row)
                edited.append(with_operand(row, new))
        if not rows:
            raise InputError(
                f"No prompt can take the dose {dose.label!r}. Operand A must be a numeral that "
                f"lies between {code.fitted_on.min():g} and {code.fitted_on.max():g} before and "
                "after it, and is not one that the code was fitted on. Use more prompts or a "
                "smaller dose."
            )
        asked, real = asker.ask_all(rows), asker.ask_all(edited)
        old, new_values = (np.array([row.value_a for row in each]) for each in (rows, edited))
        change = _states(executor, real, code.layer) - _states(executor, asked, code.layer)
        step = (np.sign(dose.factor - 1 + dose.offset), code.move(old, new_values, change))
        table = _against_controls(executor, asked, code, {"random": random}, {dose.label: step})
        logit = score(executor, [each.question for each in real]).logit
        parts += [table, table[table["kind"] == "fitted"].assign(kind="text", logit=logit)]
    return pd.concat(parts, ignore_index=True)


def ablated(executor: Executor, asked: Sequence[Asked], code: Code, random: Bases) -> pd.DataFrame:
    """Within the code, the state is set to the probes' mean. That should cost the right answer."""
    removed = (code.centre - _states(executor, asked, code.layer)) @ code.basis.T
    table = _against_controls(executor, asked, code, {"random": random}, {"ablated": (1, removed)})
    return table.assign(expected=np.where(table["key"] == "A", -1, 1))


def by_function(
    executor: Executor,
    asked: Sequence[Asked],
    edit: OwnEdit,
    layer: int,
    expect: str,
    random: Bases,
) -> pd.DataFrame:
    rows, before = pd.DataFrame([each.row for each in asked]), _states(executor, asked, layer)
    after = torch.as_tensor(edit(torch.tensor(before), rows.drop(columns="Index"))).detach().cpu()
    if after.shape != before.shape or not after.isfinite().all():
        raise InputError(f"The edit must return finite states of the shape {before.shape}.")
    change = after.float() - torch.tensor(before)
    table = pd.DataFrame({"question": range(len(asked)), "dose": expect}).merge(
        pd.DataFrame({"control": range(-1, len(random))}), how="cross"
    )
    question, control = (table[name].to_numpy(copy=True) for name in ("question", "control"))
    others = torch.tensor(np.vstack([random[:, 0], 0 * before[:1]]), dtype=torch.float32)

    def vectors(edits: np.ndarray) -> Float[Tensor, "edit width"]:
        own, is_own = change[question[edits]], torch.from_numpy(control[edits] < 0)[:, None]
        return torch.where(is_own, own, own.norm(dim=1, keepdim=True) * others[control[edits]])

    towards_a = {
        "up": rows["favours"],
        "down": -rows["favours"],
        "worse": 1 - 2 * (rows["key"] == "A"),
    }
    table["kind"] = np.where(control < 0, "fitted", "random")
    table["expected"] = towards_a[expect].to_numpy()[question]
    return _run(executor, asked, layer, getattr(edit, "__name__", "own"), table, vectors)


def _held_out(code: Code, value: float) -> bool:
    seen = code.fitted_on
    return bool(seen.min() < value < seen.max() and not np.isclose(seen, value, rtol=1e-9).any())


def _states(
    executor: Executor, asked: Sequence[Asked], layer: int
) -> Float[np.ndarray, "question width"]:
    jobs = [Job(a.question.prompt[: a.operand.stop], text=a.question.prompt) for a in asked]
    with progress.listening(None):
        return executor.states(jobs, [layer])[0].float().numpy()


def _against_controls(
    executor: Executor,
    asked: Sequence[Asked],
    code: Code,
    controls: dict[str, Bases],
    steps: Mapping[str, tuple[float, Float[np.ndarray, "question rank"]]],
) -> pd.DataFrame:
    """Each named step, which raises or lowers the operand, in the code and in every control."""
    kinds = ["fitted", *(kind for kind, bases in controls.items() for _ in bases)]
    conditions = [
        ((i, name, kind, c - 1, sign * each.row.favours), coordinates[i])
        for i, each in enumerate(asked)
        for name, (sign, coordinates) in steps.items()
        for c, kind in enumerate(kinds)
    ]
    rows, coordinates = zip(*conditions, strict=True)
    table = pd.DataFrame(rows, columns=["question", "dose", "kind", "control", "expected"])
    bases = np.concatenate(list(controls.values()))
    return _add(executor, asked, code, bases, table, np.array(coordinates))


def _add(
    executor: Executor,
    asked: Sequence[Asked],
    code: Code,
    controls: Bases,
    table: pd.DataFrame,
    coordinates: Float[np.ndarray, "row rank"],
) -> pd.DataFrame:
    """Run each row of the table: its coordinates, in the basis of its control or, at -1, ours."""
    bases = torch.tensor(np.concatenate([code.basis[None], controls]), dtype=torch.float32)
    steps, basis = torch.tensor(coordinates, dtype=torch.float32), table["control"].to_numpy() + 1

    def vectors(edits: np.ndarray) -> Float[Tensor, "edit width"]:
        return (steps[edits, None] @ bases[basis[edits]])[:, 0]

    return _run(executor, asked, code.layer, code.method, table, vectors)


def _run(
    executor: Executor,
    asked: Sequence[Asked],
    layer: int,
    name: str,
    table: pd.DataFrame,
    vectors: Callable[[np.ndarray], Float[Tensor, "edit width"]],
) -> pd.DataFrame:
    """Ask each row's question, with that row's vector added to operand A's last token."""
    question = table.pop("question").to_numpy()
    position = np.array([each.operand[-1] for each in asked])[question]

    def add(stream: Float[Tensor, "cell width"], cells: Cells) -> Float[Tensor, "cell width"]:
        (at,) = (cells.positions == position[cells.edits]).nonzero()
        stream[at] += vectors(cells.edits[at]).to(stream)
        return stream

    plain = [each.question for each in asked]
    steered = [plain[i].edited(int(position[edit]), edit) for edit, i in enumerate(question)]
    intervention = Intervention(layer, {executor.site(layer): add})
    logits = score(executor, [*plain, *steered], (), intervention).logit
    rows = pd.DataFrame([each.row for each in asked])[_KEPT].iloc[question].reset_index(drop=True)
    rows = rows.assign(position=position, layer=layer, direction=name)
    return rows.join(table).assign(logit_before=logits[question], logit=logits[len(plain) :])
