"""Which account a model uses, and the verdict `causal`, on networks whose mechanism is planted."""

import runpy

import numpy as np
import pytest
from scipy.stats import t

import tiny
import weber_mi as wm
from conftest import ROOT
from weber_mi.experiments.causes import used

STUDY = runpy.run_path(str(ROOT / "benchmarks" / "calibration_causes.py"))
TASK = wm.comparisons("numerical", STUDY["TASK"], seed=0)


def planted(mechanism):
    return STUDY["network"](mechanism, np.random.default_rng(0))


@pytest.mark.parametrize(
    ("mechanism", "answer"),
    [("log", "yes"), ("linear", "yes"), ("digits", "yes"), ("names", "no"), ("nothing", None)],
)
def test_a_planted_mechanism_is_named(mechanism, answer):
    (found,) = STUDY["simulate"](mechanism, 0, (used.SWAPS,))
    assert found["named rightly"]
    assert (found["yes"], found["no"]) == (answer == "yes", answer == "no")


def test_the_true_state_is_the_ceiling_and_an_account_of_ones_own_can_win():
    own = {"own log": lambda operands: np.log(operands["value"] + 1)}
    found = planted("log").interchange(TASK, accounts=own, layers=[0, 2], swaps=16)
    table = wm.used_accounts(found).table
    first, last = (table[table.layer == layer].set_index("account") for layer in (0, 2))
    np.testing.assert_allclose(first.loc["true_state", ["share", "match"]].to_list(), 1, atol=1e-4)
    assert first.unbeaten["own log"] and not first.unbeaten["linear"]
    assert abs(first.share["shuffled"]) < 0.3
    # After the last block, nothing reads operand A's token.
    assert last.share.abs().max() < 1e-4 and not last.winner.any()


def test_influences_are_by_operand_and_give_the_interval():
    result = wm.verdicts(interchanges=planted("log").interchange(TASK, layers=[1], swaps=16))
    row, parts = result.table.set_index("question").loc["causal"], result.support["influences"]
    assert parts.unit.is_unique and parts.unit.str.fullmatch(r"operand \d+").all()
    half = t.ppf(0.975, len(parts) - 1) * np.linalg.norm(parts.influence)
    assert half == pytest.approx(row.effect_high - row.effect)


def test_a_model_that_reads_nothing_gets_cannot_tell():
    lm = wm.wrap(tiny.network(initializer_range=0.02), tiny.tokenizer())
    found = lm.interchange(wm.comparisons("numerical", "rose_fell"), layers=[1], swaps=12)
    row = wm.verdicts(interchanges=found).table.set_index("question").loc["causal"]
    assert row.answer == "cannot_tell" and "no clear effect" in row.evidence


def test_heads_that_act_before_the_last_token_are_pointed_to():
    lm = planted("log")
    task = TASK.where((TASK.table.ratio > 1.5) & (TASK.table.value_a % 1 == 0)).sample(12)
    with pytest.warns(wm.WeberWarning, match='at="all"'):
        lm.patch_heads(task, at="b")
    heads = lm.patch_heads(task).table.set_index("patch").effect
    assert heads["head1.0"] == pytest.approx(1, abs=1e-3) and abs(heads["head1.1"]) < 1e-3
