"""Each control passes a true magnitude code, and flags the confound that it is there for."""

from dataclasses import replace
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import planted
import weber_mi as wm
from weber_mi.experiments.paper import control_statistics as controls
from weber_mi.stats.scaling import differences
from weber_mi.stimuli import controls as stimuli
from weber_mi.stimuli.domain import get_domain

NUMBERS = get_domain("numerical")


def distances(code, domain="numerical", **options):
    return planted.activations(code, domain, **options).distances()


def digit_count(values):
    return np.floor(np.log10(values) + 1e-9)


def test_digit_boundary():
    assert controls.digit_boundary(distances(np.log)).status == "passed"
    confounded = controls.digit_boundary(distances(lambda v: np.log(v) + digit_count(v)))
    assert confounded.status == "flagged" and "85 of 229" in confounded.evidence


def test_unique_and_partial_r2_agree_with_statsmodels():
    data = distances(lambda v: np.log(v) + 2 * digit_count(v), noise=0.2)
    log, digits = differences(np.log(data.values)), differences(digit_count(data.values))
    both, without_log = (
        sm.OLS(data.cosine[2], sm.add_constant(np.column_stack(x))).fit()
        for x in ([log, digits], [digits])
    )
    ours = controls.digit_boundary(data).layers.query("layer == 2").set_index("measure").value
    assert ours["unique_r2_log"] == pytest.approx(both.rsquared - without_log.rsquared)
    assert ours["partial_r2_log"] == pytest.approx(1 - both.ssr / without_log.ssr)


def test_single_token():
    def status(code, longest):
        data = distances(code)
        tokens = np.where(data.values > longest, 2, 1)
        return controls.single_token(replace(data, items=data.items.assign(n_tokens=tokens))).status

    assert status(np.log, 99) == "passed"
    assert status(lambda v: np.log(v) + 30 * (v > 99), 99) == "flagged"
    assert status(np.log, 1000) == status(np.log, 9) == "not_applicable"


def test_unit_boundary_is_decided_at_the_later_token():
    probes = stimuli.equivalents(get_domain("temporal"))
    by_value, by_unit = distances(np.log, probes), distances(lambda v: np.arange(12) // 6, probes)
    assert controls.unit_boundary(by_unit, by_value).status == "passed"
    assert controls.unit_boundary(by_value, by_unit).status == "flagged"


@pytest.mark.parametrize(("noise", "status"), [(1e-4, "passed"), (0.5, "flagged")])
def test_dtype_agreement(noise, status):
    both = (distances(np.log, noise=noise, seed=seed) for seed in (0, 1))
    assert controls.dtype_agreement(*both).status == status


def test_noun_matching_is_the_best_assignment():
    logp = np.random.default_rng(0).normal(size=11)
    table = pd.DataFrame({"text": list("abcdefghijk"), "value": [1, 2, 3, 4] + [np.nan] * 7})
    matched = controls.match_nouns(table.assign(logp=logp))
    best = min(np.abs(logp[:4] - chosen).sum() for chosen in permutations(logp[4:], 4))
    assert (matched.logp - matched.number_logp).abs().sum() == pytest.approx(best)
    assert matched.text.is_unique and list(matched.value) == [1, 2, 3, 4]


def test_matched_nouns():
    numbers, rng = distances(np.log), np.random.default_rng(0)
    falling = -np.log(numbers.values)

    def status(code, logp):
        nouns = distances(code, seed=1)
        items = nouns.items.assign(logp=logp, number_logp=falling)
        return controls.matched_nouns(replace(nouns, items=items), numbers).status

    assert status(rng.permutation, falling) == "passed"
    assert status(np.log, falling) == "flagged"
    assert status(rng.permutation, rng.permutation(falling)) == "inconclusive"


def test_the_shuffle_can_fail():
    probes = stimuli.shuffled(NUMBERS, 42)
    slots = np.log(probes.items.slot_value.to_numpy())
    assert controls.shuffled_magnitudes(distances(np.log, probes)).status == "passed"
    assert controls.shuffled_magnitudes(distances(lambda v: slots, probes)).status == "flagged"


@pytest.mark.parametrize(("code", "status"), [(np.log, "passed"), (np.abs, "flagged")])
def test_h1_again(code, status):
    assert controls.h1_again(wm.geometry(distances(code), permutations=99)).status == status
