"""A comparison map in noise, against plain transformers and on planted networks."""

import runpy

import numpy as np
import pytest
import torch

import tiny
import weber_mi as wm
from conftest import ROOT

STUDY = runpy.run_path(str(ROOT / "benchmarks/calibration_noise.py"))
VALUES, LAYER, LEVEL, SEED = [7, 12, 30, 41, 99, 130], 2, 0.8, 5
SCORES = ["logp_a", "logp_b"]
OPTIONS = {"a_larger": "fell", "b_larger": "rose"}
TASK = wm.Task(questions="It {word} from {a} to {b}.", options=OPTIONS, pairs="graded")


@pytest.fixture(scope="module", params=["digit tokens", "merged tokens"])
def made(request, tmp_path_factory):
    tok = tiny.tokenizer()
    if request.param == "merged tokens":
        tok = tiny.makers_tokenizer("llama", tmp_path_factory.mktemp("tokenizer"))
    network = tiny.network(tok=tok)
    return network, tok, wm.wrap(network, tok), wm.comparisons("numerical", TASK)


def operand_positions(tok, word, value):
    """The tokens up to operand A's last, and the positions of those that hold its digits."""
    opening = f"It {word} from "
    encoded = tok(f"{opening}{value}", return_offsets_mapping=True, add_special_tokens=False)
    spans = enumerate(encoded.offset_mapping, 1)
    return [tok.bos_token_id, *encoded.input_ids], [
        i for i, (_, end) in spans if end > len(opening)
    ]


@torch.no_grad()
def noise_by_hand(network, tok, draw):
    """Each value's vectors: a seeded Gaussian mixture of all the operands' centred activations."""
    own = []
    for value in VALUES:
        by_word = [operand_positions(tok, word, value) for word in OPTIONS.values()]
        read = [tiny.hidden_states(network, ids)[LAYER][at] for ids, at in by_word]
        own.append(np.mean([np.asarray(states) for states in read], axis=0))
    every = np.concatenate(own)
    weights = np.random.default_rng([SEED, draw]).standard_normal((len(every),) * 2, np.float32)
    vectors = LEVEL * weights @ (every - every.mean(axis=0)) / np.sqrt(len(every) - 1)
    return dict(zip(VALUES, np.split(vectors, np.cumsum(list(map(len, own)))[:-1]), strict=True))


def test_the_scores_equal_transformers_with_a_hook_set_by_hand(made):
    network, tok, lm, task = made
    noise = {"noise": LEVEL, "layer": LAYER, "draws": 2, "seed": SEED}
    table = lm.comparison_map(task, VALUES, ending=True, **noise).table
    assert len(table) == 2 * 30
    for row in table.sample(8, random_state=0).itertuples():
        vectors = torch.tensor(noise_by_hand(network, tok, row.draw)[row.value_a])
        for word, ours in zip(OPTIONS.values(), (row.logp_a, row.logp_b), strict=True):
            _, positions = operand_positions(tok, word, row.text_a)
            ids, _ = operand_positions(tok, word, f"{row.text_a} to {row.text_b}.")
            before_b = len(operand_positions(tok, word, f"{row.text_a} to")[0])
            before_b += tok.decode(ids[before_b]) == " "

            def add(module, inputs, positions=positions, vectors=vectors):
                stream = inputs[0].clone()
                stream[0, positions] += vectors
                return (stream, *inputs[1:])

            handle = network.model.layers[LAYER].register_forward_pre_hook(add)
            theirs = tiny.teacher_forced(network, ids[:before_b], ids[before_b:])
            handle.remove()
            assert ours == pytest.approx(theirs, abs=2e-4)


def test_a_level_of_zero_changes_nothing_and_the_two_parts_hold_all_the_variance(made):
    _, _, lm, task = made
    plain = lm.comparison_map(task, VALUES).table
    silent = lm.comparison_map(task, VALUES, noise=0, layer=LAYER).table
    np.testing.assert_array_equal(silent[SCORES], plain[SCORES])
    axis = wm.fit_direction(lm.capture(wm.probes("years"), frequency=False), layer=LAYER)
    on, off = (
        lm.comparison_map(task, VALUES, noise=1, **{way: axis}).table
        for way in ("along", "apart_from")
    )
    assert on.variance_share[0] + off.variance_share[0] == pytest.approx(1)
    assert not np.allclose(on[SCORES], plain[SCORES]) and set(on.layer) == {LAYER}


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"noise": 1}, "needs a `layer`"),
        ({"noise": 1, "layer": 99}, "needs a `layer`"),
        ({"noise": -1, "layer": 1}, "0 or more"),
        ({"noise": 1, "layer": 1, "draws": 10**9}, "1 to 100"),
        ({"layer": 1}, "need a level"),
    ],
)
def test_noise_that_cannot_be_added_is_refused(tiny_folder, options, said):
    with pytest.raises(wm.InputError, match=said):
        wm.load(tiny_folder).comparison_map(wm.comparisons("numerical", TASK), VALUES, **options)


@pytest.mark.parametrize(
    ("mechanism", "across", "within", "reading"),
    [("log", 1, 1, "a compressed number line"), ("linear", 0, 0, ""), ("digits", 1, 0, "decimal")],
)
def test_a_planted_mechanism_is_recovered(mechanism, across, within, reading):
    row = STUDY["simulate"](STUDY["network"](mechanism), 0, with_axes=mechanism == "log")
    assert row.k_noise == pytest.approx(across, abs=0.25)
    assert row.k_within_low < within < row.k_within_high
    assert row.clean_error_rate == 0 and 0.04 < row.error_rate < 0.11
    assert not reading or f"point to {reading}" in row.evidence
    assert (row.answer == "no") == (mechanism != "log")
