"""The layer that decides which code is used, the rival of no shape, and the frequency estimate."""

import runpy

import numpy as np
import pandas as pd
import pytest
import torch

import tiny
import weber_mi as wm
from conftest import ROOT
from weber_mi.stimuli.features import nearest_values
from weber_mi.stimuli.openings import OPENINGS

STUDY = runpy.run_path(str(ROOT / "benchmarks" / "calibration_causes.py"))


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
