"""Which operands a hypothesis is fitted on, and which held-out ones are swapped for which."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from weber_mi.core.errors import NotApplicable
from weber_mi.core.scales import NARROW_RANGE
from weber_mi.hooks.text.asking import Asked, Asker
from weber_mi.stimuli.edits import operands_alike, with_operand
from weber_mi.stimuli.features import NEAREST, Features, feature_matrices, nearest_values
from weber_mi.stimuli.wording import Expression

LEAST_VALUES = 16
"""8 values fit a hypothesis, 4 choose the place, and 4 test it."""
_CONTEXTS = 3
"""An operand's activations are averaged over at most this many of the texts before it."""


@dataclass(frozen=True)
class Swaps:
    """Prompts whose operand A, `old` in the table `operands`, is to become `new`.

    All the operands have as many tokens. `fitting` holds a prompt for each context and each operand
    that is `fitted`. `chooses` marks the swaps on which a place is chosen, and the others test it.
    """

    operands: pd.DataFrame
    features: Mapping[str, Float[np.ndarray, "operand feature"]]
    fitted: Bool[np.ndarray, " operand"]
    fitting: list[Asked]
    base: list[Asked]
    edited: list[Asked]
    old: Int[np.ndarray, " swap"]
    new: Int[np.ndarray, " swap"]
    chooses: Bool[np.ndarray, " swap"]

    def weights(self, account: str) -> Float[np.ndarray, "swap fitted"]:
        """A hypothesis's least-squares steps, as weights on the fitted operands' activations."""
        features = self.features[account]
        return (features[self.new] - features[self.old]) @ _inverse(features[self.fitted])

    def rank(self, account: str) -> int:
        known = self.features[account][self.fitted]
        return int(np.linalg.matrix_rank(known - known.mean(axis=0)))


def design_swaps(
    asker: Asker, accounts: Mapping[str, Features], count: int, rng: np.random.Generator
) -> Swaps:
    operands, context = _aligned_operands(asker, rng)
    values = np.unique(operands["value"])
    _require(len(values))
    # The two extremes are fitted, so that no hypothesis has to extrapolate.
    held_out = rng.permutation(values[1:-1])[: len(values) // 2]
    fitted = ~operands["value"].isin(held_out).to_numpy()
    features = feature_matrices(operands, accounts)
    rows, old, new = _pick(asker.task.table, operands, fitted, features, count, rng)
    features[NEAREST] = nearest_values(operands, fitted)
    base = asker.ask_all(rows)
    edited = asker.ask_all(map(with_operand, rows, _expressions(operands.iloc[new])))
    fitting = _fitting_prompts(asker, [context, *rows], _expressions(operands[fitted]))
    tokens = fitting[0].count("a")
    kept = []
    for swap, (before, after) in enumerate(zip(base, edited, strict=True)):
        if before.aligns_with(after) and before.count("a") == tokens:
            kept.append(swap)
    old = old[kept]
    new = new[kept]
    turn = pd.factorize(old)[0]
    _require(2 * len(set(turn)))
    base = [base[i] for i in kept]
    edited = [edited[i] for i in kept]
    return Swaps(operands, features, fitted, fitting, base, edited, old, new, turn % 4 < 2)


def _require(values: int) -> None:
    if values < LEAST_VALUES:
        raise NotApplicable(
            f"Fitting a hypothesis and testing it on other values needs {LEAST_VALUES} values of "
            "operand A that are written alike, have as many tokens, and occur in the prompts. Use "
            "more prompts, or a domain with more items."
        )


def _expressions(operands: pd.DataFrame) -> list[Expression]:
    return list(map(Expression, operands["text"], operands["value"]))


def _inverse(features: Float[np.ndarray, "operand feature"]) -> np.ndarray:
    return np.linalg.pinv(features - features.mean(axis=0), rcond=1e-8)


def _aligned_operands(asker: Asker, rng: np.random.Generator) -> tuple[pd.DataFrame, Any]:
    """Operands that are written alike in the commonest number of tokens, and a row for them."""
    table = asker.task.table
    operands = operands_alike(asker.comparisons, rng)
    context = next(table[table["text_a"].isin(operands["text"])].itertuples())
    asked = asker.ask_all(with_operand(context, operand) for operand in _expressions(operands))
    layouts = [tuple(sentence.around_a() for sentence in prompt.sentences) for prompt in asked]
    in_prompts = operands["text"].isin(table["text_a"])
    commonest = Counter(x for x, used in zip(layouts, in_prompts, strict=True) if used)
    chosen = commonest.most_common(1)[0][0]
    operands = operands[[layout == chosen for layout in layouts]].reset_index(drop=True)
    values = operands["value"]
    has_log = table["ratio"].notna().all() and values.max() >= NARROW_RANGE * values.min() > 0
    return operands.assign(axis=np.log(values) if has_log else values), context


def _pick(
    table: pd.DataFrame,
    operands: pd.DataFrame,
    fitted: Bool[np.ndarray, " operand"],
    features: Mapping[str, np.ndarray],
    count: int,
    rng: np.random.Generator,
) -> tuple[list[Any], Int[np.ndarray, " swap"], Int[np.ndarray, " swap"]]:
    """Rows with a held-out operand A, and for each a held-out operand that changes its answer.

    Every other swap is drawn at random. The rest are those on which hypotheses disagree most
    about where the operand lands, for its distance from operand B. Operands recur as little as can
    be, since their peculiarities would.
    """
    values = operands["value"].to_numpy()
    axis = operands["axis"].to_numpy()
    implied = np.array([x @ _inverse(x[fitted]) @ axis[fitted] for x in features.values()])
    number = {text: i for i, text in enumerate(operands["text"]) if not fitted[i]}
    usable = table[table["text_a"].isin(number)].sample(frac=1, random_state=rng)
    usable = usable.iloc[usable.groupby("text_a").cumcount().argsort(kind="stable")]
    uses = np.zeros(len(operands))
    rows: list[Any] = []
    swaps = []
    for row in usable.itertuples():
        old = number[row.text_a]
        is_candidate, border = _changing_the_answer(row, old, values, axis)
        is_candidate &= ~fitted
        if not is_candidate.any():
            continue
        (candidates,) = (is_candidate & (uses == uses[is_candidate].min())).nonzero()
        disagreement = (implied[:, candidates] - implied[:, [old]]).std(axis=0)
        disagreement /= abs(axis[candidates] - border) + axis.std() / 5
        new = candidates[disagreement.argmax()] if len(rows) % 2 else rng.choice(candidates)
        uses[new] += 1
        rows.append(row)
        swaps.append((old, new))
        if len(rows) == count:
            break
    old_ones, new_ones = np.array(swaps, int).reshape(-1, 2).T
    return rows, old_ones, new_ones


def _changing_the_answer(
    row: Any, old: int, values: Float[np.ndarray, " operand"], axis: Float[np.ndarray, " operand"]
) -> tuple[Bool[np.ndarray, " operand"], float]:
    """Mark the operands that would change a row's answer, and say where on the axis it changes."""
    if not hasattr(row, "key"):
        # A written number is read with sampling noise, in which a small swap would be lost.
        return abs(axis - axis[old]) >= axis.std(), axis[old]
    if np.isnan(row.value_b):
        return values != row.value_a, axis[old]
    order = values.argsort()
    border = float(np.interp(row.value_b, values[order], axis[order]))
    return (values - row.value_b) * (row.value_a - row.value_b) < 0, border


def _fitting_prompts(asker: Asker, rows: list[Any], operands: list[Expression]) -> list[Asked]:
    """Every operand in each of a few contexts, so that no context is confounded with a value."""
    contexts: dict[str, Any] = {}
    for row in rows:
        contexts.setdefault(row.prompt[: row.start], row)
    prompts: list[Asked] = []
    for row in list(contexts.values())[:_CONTEXTS]:
        asked = asker.ask_all(with_operand(row, operand) for operand in operands)
        tokens = (prompts or asked)[0].count("a")
        if all(prompt.count("a") == tokens for prompt in asked):
            prompts += asked
    return prompts
