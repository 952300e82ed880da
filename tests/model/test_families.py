"""Recent families, loaded from their checkpoints' layouts, against plain transformers."""

import families
import numpy as np
import pytest
import torch

import tiny
import weber_mi as wm
from weber_mi.hooks.engine.runner import Runner

pytestmark = pytest.mark.filterwarnings("ignore:Clean and corrupt")
REFUSED = {"Qwen3.5": ["query"], "Gemma-4 E2B": ["pattern"], "Gemma-4 26B": ["key", "pattern"]}


@pytest.fixture(scope="module", params=families.LAYOUTS)
def family(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("family")
    network = families.save(folder, request.param)
    return request.param, wm.load(folder, device="cpu"), network, folder


def blocks(network):
    return network.get_decoder().layers


def ids_of(lm, text):
    return lm.tokenizer(text, add_special_tokens=False).input_ids


def log_odds_of_a(lm, network, prompt):
    ids = ids_of(lm, f"<s><user>{prompt}<reply>")
    a, b = (
        np.logaddexp(*(tiny.teacher_forced(network, ids, ids_of(lm, s + x)) for s in ("", " ")))
        for x in "AB"
    )
    return a - b


def test_unembedding_in_chunks_changes_no_score_and_adds_no_batch(family, monkeypatch):
    """Gemma 4 caps its logits after the unembedding, which every chunk must get."""
    _, lm, _, _ = family
    task = wm.comparisons("numerical", "rose_fell").sample(3)
    expected = lm.choose(task).table
    budget, forward, sizes = Runner.budget, Runner.forward, []

    def noting(runner, batch, *given):
        logits = forward(runner, batch, *given)
        if len(logits) == 1:
            sizes.append((batch.ids.size, logits.shape[1]))
        return logits

    monkeypatch.setattr(Runner, "budget", lambda *given: budget(*given)._replace(logits=5))
    monkeypatch.setattr(Runner, "forward", noting)
    ours = lm.choose(task).table
    np.testing.assert_allclose(
        ours[["logp_a", "logp_b"]], expected[["logp_a", "logp_b"]], atol=1e-4
    )
    assert max(reads for _, reads in sizes) == 5
    assert sum(tokens > 1 for tokens, _ in sizes) < sum(tokens == 1 for tokens, _ in sizes)


def test_all_four_paradigms_equal_transformers(family):
    _, lm, network, _ = family
    probes, task = wm.probes("numerical"), wm.comparisons("numerical").sample(3)
    activations, last = lm.capture(probes), probes.table.iloc[-1]
    with torch.no_grad():
        ids = torch.tensor([lm.tokenizer(last.sentence[: last.end]).input_ids])
        streams = torch.cat(network(ids, output_hidden_states=True).hidden_states[:-1])
    np.testing.assert_allclose(activations.states[:-1, -1, -1], streams[:, -1], atol=2e-4)
    assert wm.geometry(activations, permutations=9).table.query("layer > 0").rho.notna().all()
    assert wm.precision(activations).table.query("layer > 0").exponent.notna().all()

    trials = lm.choose(task)
    first = trials.table.iloc[0]
    expected = log_odds_of_a(lm, network, first.prompt)
    assert first.logp_a - first.logp_b == pytest.approx(expected, abs=2e-4)
    assert wm.behaviour(trials).table.n.item() == 6

    axis = wm.fit_direction(activations, layer=1)
    steered = lm.steer(task, axis, doses=[10], controls=1).table.query("control < 0")
    row = steered.loc[(steered.logit - steered.logit_before).abs().idxmax()]

    def push(block, inputs):
        stream = inputs[0].clone()
        stream[0, row.position] += torch.tensor(row.push * axis.vector)
        return stream, *inputs[1:]

    with blocks(network)[1].register_forward_pre_hook(push):
        assert row.logit == pytest.approx(log_odds_of_a(lm, network, row.prompt), abs=3e-4)
    assert abs(row.logit - row.logit_before) > 3e-3


def test_generation_equals_whole_passes_of_transformers(family):
    _, lm, network, _ = family
    ids = ids_of(lm, "<s>It cost 12")
    for _ in range(12):
        with torch.no_grad():
            ids.append(int(network(torch.tensor([ids]), use_cache=False).logits[0, -1].argmax()))
    assert lm.generate("It cost 12", max_new_tokens=12) == lm.tokenizer.decode(ids[-12:])


def test_a_head_is_patched_as_by_hand_and_a_false_hook_point_is_refused(family):
    name, lm, network, _ = family
    task = wm.comparisons("numerical").sample(2)
    patched = lm.patch(task, "head1.3", at="all").prompts
    row = patched.loc[(patched.patched - patched.corrupt).abs().idxmax()]
    projection, clean = blocks(network)[1].self_attn.o_proj, []
    head = slice(projection.in_features * 3 // 4, None)
    with projection.register_forward_pre_hook(lambda _, inputs: clean.append(inputs[0].clone())):
        log_odds_of_a(lm, network, row.prompt)

    def restore(_, inputs):
        inputs[0][..., head] = clean.pop(0)[..., head]

    with projection.register_forward_pre_hook(restore):
        expected = log_odds_of_a(lm, network, row.corrupt_prompt)
    side = 1 if task.table.set_index("prompt").key[row.prompt] == "A" else -1
    assert row.patched == pytest.approx(side * expected, abs=1e-4)
    assert abs(row.patched - row.corrupt) > 2e-4

    for part in REFUSED.get(name, []):
        with pytest.raises(wm.NotApplicable, match=f"{part}1 .* can't be"):
            lm.patch(task, f"{part}1.0", at="all")
    with_heads = {node.layer for node in lm.executor.nodes("head*")}
    assert with_heads == ({1, 3} if name == "Qwen3.5" else {0, 1, 2, 3})


def test_fp16_keeps_the_speedups_and_stays_close(family):
    name, lm, _, folder = family
    half, prompts = wm.load(folder, device="cpu", dtype="float16"), ["It was 5 km", "It was 57 km"]
    np.testing.assert_allclose(*(m.score(prompts, ["A", "B"]) for m in (half, lm)), atol=0.05)
    for each in (half, lm):
        # Linear attention carries its state along a row, and fused attention has no sinks.
        assert each.executor.speedups.passed.tree == (name != "Qwen3.5")
        assert each.executor.speedups.passed.fused == (name != "gpt-oss")
