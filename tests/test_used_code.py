"""The layer that decides which code is used, the rival of no shape, and the frequency estimate."""

import runpy

import numpy as np
import pandas as pd
import pytest
import torch

import planted
import tiny
import weber_mi as wm
from conftest import ROOT
from weber_mi.experiments.causes import used
from weber_mi.stimuli.features import nearest_values
from weber_mi.stimuli.openings import OPENINGS

STUDY = runpy.run_path(str(ROOT / "benchmarks" / "calibration_causes.py"))


def test_with_digit_tokens_the_embedding_does_not_decide():
    (result,) = STUDY["simulate"]("log", 0, (used.SWAPS,), by_digit=True)
    assert result["yes"] and result["named rightly"]


def test_only_the_deciding_layer_is_surveyed_and_its_ties_are_all_named():
    lm = STUDY["network"]("log", np.random.default_rng(0))
    task = wm.comparisons("numerical", STUDY["TASK"], seed=0)
    result = wm.used_accounts(lm.interchange(task, layers=[0, 1, 2], swaps=32, every_layer=False))
    assert set(result.table.layer) == set(result.test.layer) == {1}
    (finding,) = used.findings(result.tables())
    # The curve includes the log, so nothing can tell the two apart.
    assert "a log scale" in finding.short and "curve" in finding.short
    assert "linear" not in finding.short and "at layer 1" in finding.detail


def test_one_hypothesis_goes_to_distances_and_to_patching():
    lm = STUDY["network"]("log", np.random.default_rng(0))
    task = wm.comparisons("numerical", STUDY["TASK"], seed=0)
    mine = {"mine": lambda items: {"log": np.log(items.value), "parity": items.value % 2}}
    table = wm.used_accounts(lm.interchange(task, accounts=mine, layers=[1], swaps=16)).table
    match = table.set_index("account").match
    assert match["mine"] == pytest.approx(match["log"], abs=0.05) and match["mine"] > 0.7
    scores = wm.rivals(planted.activations(np.log), mine).table.set_index("account")
    assert scores.r2["mine"] > 0.95
    with pytest.raises(wm.InputError, match="takes pairs of items"):
        lm.interchange(task, accounts={"pairs": lambda a, b: abs(a.value - b.value)})


def test_a_held_out_value_is_the_mean_of_its_four_nearest_fitted_ones():
    axis = np.array([1.0, 2, 4, 5, 7, 11, 20, 30])
    weights = nearest_values(pd.DataFrame({"axis": axis}), axis != 5)
    expected = np.where(axis == 5, np.mean([1, 2, 4, 7]), axis)
    np.testing.assert_allclose(weights @ axis[axis != 5], expected)


def test_frequency_is_the_mean_log_probability_that_transformers_gives():
    network, tokenizer = tiny.network(), tiny.tokenizer()
    lm, probes = wm.wrap(network, tokenizer), wm.probes("numerical")
    table = lm.frequency(probes).set_index("text")

    def logp(opening):
        ids = torch.tensor(lm.encoder.encode(f"{opening} 150.").ids)
        start = len(lm.encoder.encode(opening).ids)
        steps = network(ids[None]).logits[0].log_softmax(-1)[:-1].gather(1, ids[1:, None])
        return steps[start - 1 :].sum().item()

    expected = list(map(logp, OPENINGS))
    assert list(table.index) == list(probes.items.text)
    assert table.frequency["150"] == pytest.approx(np.mean(expected), abs=1e-3)
    np.testing.assert_allclose(table.filter(like="frequency_in").loc["150"], expected, atol=1e-3)
