import weakref
from contextlib import ExitStack
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import tiny
import weber_mi as wm
from weber_mi.core.layers import site
from weber_mi.hooks.engine.batch import Batch
from weber_mi.hooks.engine.executor import Intervention
from weber_mi.hooks.engine.packing import NO_EDIT, Job, pack
from weber_mi.hooks.engine.passes import Passes

TREE_ARCHITECTURES = ("gpt2", "llama", "mistral", "qwen2")
sequences = st.lists(st.lists(st.integers(4, 6), min_size=1, max_size=9).map(tuple), min_size=1)


@pytest.fixture(scope="module")
def lm():
    return wm.wrap(tiny.network(), tiny.tokenizer())


@given(sequences, st.sampled_from(["tree", "chain", "none"]), st.integers(1, 30))
def test_packing_keeps_every_sequence_once(tokens, sharing, width):
    jobs = [Job(each) for each in tokens]
    batch = Batch(pack(jobs, sharing, width), jobs)
    own = [
        batch.ids[row, ends > column][: batch.positions[row, column] + 1]
        for row, column, ends in zip(
            batch.reads.rows, batch.reads.columns, batch.ends[batch.reads.rows], strict=True
        )
    ]
    assert [tuple(each) for each in own] == batch.reads.prefixes
    read = [(job, batch.reads.prefixes[at]) for job, at in zip(*batch.endings, strict=True)]
    assert sorted(read) == list(enumerate(tokens))


@given(sequences)
def test_a_tree_holds_each_prefix_once(tokens):
    (row,) = pack([Job(each) for each in tokens], "tree", 10**6)
    assert row.width == len({each[: i + 1] for each in tokens for i in range(len(each))})


@pytest.mark.parametrize("kind", TREE_ARCHITECTURES)
def test_a_short_prompt_gives_the_same_vector_alone_and_beside_long_ones(kind):
    executor = wm.wrap(tiny.network(kind), tiny.tokenizer()).executor
    jobs = [Job((0, 50, 60)), *(Job((0, *range(n, 2 * n))) for n in range(40, 50))]
    together = executor.states(jobs, range(4))
    for i, job in enumerate(jobs):
        alone = executor.states([job], range(4))[:, 0]
        torch.testing.assert_close(together[:, i], alone, atol=2e-4, rtol=0)


def test_the_branches_of_a_long_prompt_do_not_each_run_it_again(lm):
    prompts = [(0, first, *range(10, 160)) for first in (5, 6)]
    jobs = [Job((*prompt, last)) for prompt in prompts for last in range(10, 30)]
    passes = Passes(lm.executor.speedups, jobs)
    assert passes.budget.row < len(prompts[0]) and len(passes.rows[0]) == len(prompts)


@pytest.fixture(scope="module", params=TREE_ARCHITECTURES)
def executor(request):
    return wm.wrap(tiny.network(request.param), tiny.tokenizer()).executor


@given(sequences, st.integers(0, 9), st.integers(0, 3), st.randoms(use_true_random=False))
def test_shared_work_equals_plain_batches(executor, tails, trunk, layer, rng):
    """Any user's hook forces plain batches. Some jobs are edited, from anywhere on."""
    tokens = [(*range(20, 20 + trunk), *tail) for tail in tails]
    jobs = [Job(t, rng.randrange(len(t)), rng.choice([NO_EDIT, 0, 1])) for t in tokens]

    def edit(stream, cells):
        return stream + torch.linspace(-1, 1, 32) * torch.tensor(cells.edits + 1.0).float()[:, None]

    def run(hooks):
        found = torch.empty(len(jobs), executor.model.cfg.d_vocab)

        def use(endings, logp):
            found[endings.jobs] = logp[endings.reads]

        executor.next_tokens(jobs, use, hooks, Intervention(layer, {site(layer, 3): edit}))
        return found

    plain = run([("blocks.0.hook_resid_pre", lambda t, hook: t)])
    torch.testing.assert_close(run([]), plain, atol=2e-4, rtol=0)


def tokens_through_each_block(lm, work):
    counts = [0] * 3

    def count(block, module, inputs):
        counts[block] += inputs[0].shape[:2].numel()

    with ExitStack() as stack:
        for i, block in enumerate(lm.model.blocks):
            stack.enter_context(block.ln1.register_forward_pre_hook(partial(count, i)))
        work()
    return counts


def test_a_capture_runs_shared_tokens_once_and_no_block_past_its_layer(lm):
    jobs = [Job((*range(20, 30), last)) for last in (5, 6)]
    assert tokens_through_each_block(lm, lambda: lm.executor.states(jobs, [1])) == [12, 0, 0]
    whole = lm.executor.states(jobs, range(4))
    for layer in range(4):
        torch.testing.assert_close(lm.executor.states(jobs, [layer])[0], whole[layer])


def test_the_blocks_below_an_edit_do_not_run_again_for_each_condition(lm):
    def counts(conditions):
        jobs = [Job((*range(20, 30), 5, 6), 10, edit) for edit in range(conditions)]
        edit = Intervention(1, {site(1, 3): lambda stream, cells: stream + 1})
        work = partial(lm.executor.next_tokens, jobs, lambda endings, logp: None, (), edit)
        return tokens_through_each_block(lm, work)

    counts(1)  # The first call also tries whether blocks can be skipped.
    assert np.subtract(counts(7), counts(2)).tolist() == [0, 10, 10]


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError(),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
    ],
)
def test_a_batch_that_runs_out_of_memory_is_halved(lm, error):
    task, sizes = wm.comparisons("numerical").sample(12), []
    expected = lm.choose(task).table.logp_a

    def small_memory(module, inputs):
        sizes.append(inputs[0].shape[:2].numel())
        if sizes[-1] > 200:
            raise error

    with lm.model.blocks[1].ln1.register_forward_pre_hook(small_memory):
        np.testing.assert_allclose(lm.choose(task).table.logp_a, expected, atol=1e-4)
    assert 1 <= sum(size > 200 for size in sizes) <= 3


def test_a_short_sliding_window_is_respected():
    hf = tiny.network("mistral", sliding_window=4)
    ids = tuple(range(40, 52))
    ours = wm.wrap(hf, tiny.tokenizer()).executor.states([Job(ids), Job((*ids[:5], 9))], range(4))
    np.testing.assert_allclose(ours[:, 0], tiny.hidden_states(hf, ids)[:, -1], atol=2e-4)


def test_a_failed_intervention_leaves_every_block_running(lm):
    baseline = lm.score("It was 5", ["A"])
    with pytest.raises(ZeroDivisionError):
        failing = Intervention(2, {"blocks.2.hook_resid_pre": lambda values, cells: 1 / 0})
        lm.executor.next_tokens([Job((0, 9), 1, 0)], print, (), failing)
    assert lm.score("It was 5", ["A"]) == baseline


def test_overflow_names_the_layer_and_the_remedy():
    hf = tiny.network()
    with torch.no_grad():
        hf.model.layers[1].mlp.down_proj.weight.mul_(5e4)
    lm = wm.wrap(hf.half(), tiny.tokenizer())
    with pytest.raises(wm.WeberError, match=r"layer 2 .*bfloat16"):
        lm.capture(wm.probes("numerical"))
    with pytest.raises(wm.WeberError, match=r"layer 2 .*bfloat16"):
        lm.score("It was 5", ["A"])


def test_half_precision_logits_do_not_tie_options_that_differ():
    tok = tiny.tokenizer()
    hf = tiny.network("llama", tok).to(torch.bfloat16)
    a, b = tok.convert_tokens_to_ids(["A", "B"])
    with torch.no_grad():
        hf.lm_head.weight[[a, b]] = 4.0
        hf.lm_head.weight[[a, b], 0] = torch.tensor([0, 1e-3], dtype=torch.bfloat16)
    ids = tok("It was 5").input_ids
    assert tiny.teacher_forced(hf, ids, [a]) == tiny.teacher_forced(hf, ids, [b])
    assert np.ptp(wm.wrap(hf, tok).score("It was 5", [["A"], ["B"]])) > 0


def test_an_answer_is_valid_when_greedy_decoding_gives_it(lm):
    task = wm.comparisons("numerical").sample(1)
    assert not lm.choose(task).table.valid.any()
    boost = torch.zeros(lm.model.cfg.d_vocab)
    boost[lm.tokenizer.encode(" B", add_special_tokens=False)] = 50
    forced = lm.choose(task, hooks=[("unembed.hook_out", lambda t, hook: t + boost)])
    result = wm.behaviour(forced).table.iloc[0]
    assert result.invalid == 0 and result.first_option_rate == 0
    assert result.option_mass == pytest.approx(1)


def test_a_model_that_only_likes_late_years_is_at_chance(lm):
    liking = torch.zeros(lm.model.cfg.d_vocab)
    liking[lm.tokenizer.convert_tokens_to_ids("9")] = 8
    hooks = [("unembed.hook_out", lambda t, hook: liking.expand_as(t))]
    result = wm.behaviour(lm.choose(wm.comparisons("years").sample(12), hooks=hooks))
    assert result.accuracy.value == 1 and result.status == "chance"


def test_a_direction_from_another_model_is_refused(lm):
    other = wm.wrap(tiny.network(seed=1), tiny.tokenizer())
    axis = wm.fit_direction(other.capture(wm.probes("years")), layer=1)
    with pytest.raises(wm.InputError, match="fitted on"):
        lm.steer(wm.comparisons("years"), axis)


def test_a_prompt_past_the_context_is_refused(lm):
    with pytest.raises(wm.InputError, match="at most 256"):
        lm.score("1" * 300, ["A"])


@pytest.mark.parametrize(
    ("name", "message"),
    [
        (lambda name: name.endswith("hook_resid_pr"), "a filter that matches no hook point"),
        ("blocks.7.hook_resid_pre", "'blocks.7.hook_resid_pre', which is no hook point"),
        (lambda name: name.endswith("attn.hook_result"), r"never computes what hooks\[1\] names"),
    ],
)
@pytest.mark.filterwarnings("ignore:run_with_hooks")
def test_a_hook_that_would_do_nothing_is_refused(lm, name, message):
    halved = (lambda name: name.endswith("hook_resid_pre"), lambda t, hook: t / 2)
    assert lm.score("It was 5", ["A"], hooks=[halved]) != lm.score("It was 5", ["A"])
    with pytest.raises(wm.InputError, match=message):
        lm.score("It was 5", ["A"], hooks=[halved, (name, halved[1])])


def test_past_its_rope_switch_a_model_is_scored_but_no_early_token_is_read():
    """A prefix on its own would be rotated in another way than within the whole text."""
    rope = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [8.0] * 4}
    network = tiny.network("phi3", original_max_position_embeddings=16, rope_parameters=rope)
    lm, ids = wm.wrap(network, tiny.tokenizer()), tuple(range(40, 58))
    unchanged, rows = Intervention(2, {site(2, 3): lambda stream, cells: stream}), []
    lm.executor.next_tokens([Job(ids, 3, 0)], lambda _, logp: rows.append(logp), (), unchanged)
    assert rows[0][0, 7] == pytest.approx(tiny.teacher_forced(network, ids, [7]), abs=1e-4)
    task = wm.comparisons("numerical").sample(6)
    for call in (lambda: lm.capture(task), lambda: lm.patch(task, "mlp0", at="a")):
        with pytest.raises(wm.NotApplicable, match="over 16 tokens"):
            call()


def test_running_out_of_memory_is_explained(lm):
    def exhaust(stream, hook):
        raise torch.OutOfMemoryError

    with pytest.raises(wm.WeberError, match="ran out of memory"):
        lm.score("It was 5", ["A"], hooks=[("blocks.0.hook_resid_pre", exhaust)])


@pytest.mark.parametrize(
    ("kind", "window"),
    [
        ("mistral", {"sliding_window": 32}),
        ("gpt_neo", {"window_size": 32, "attention_types": [[["local"], tiny.BLOCKS]]}),
    ],
)
@pytest.mark.parametrize("length", [28, 40])
def test_a_sliding_window_holds_in_each_prompt_of_a_row(kind, window, length):
    """GPT-Neo counts its window in a row's columns, whatever the mask says."""
    network = tiny.network(kind, **window)
    executor = wm.wrap(network, tiny.tokenizer()).executor
    assert executor.speedups.allowed(length).tree == (length <= 32)
    tails = np.random.default_rng(0).integers(20, 60, (6, length - 4)).tolist()
    jobs = [Job((0, 7, 8, 9, *tail)) for tail in tails]
    expected = [tiny.hidden_states(network, job.tokens)[2, -1] for job in jobs]
    np.testing.assert_allclose(executor.states(jobs, [2])[0], expected, atol=2e-4)


def test_a_write_to_resid_mid_does_not_reach_the_stream_as_the_docs_say(lm):
    def stream_after(name):
        seen = []
        push, read = (lambda t, hook: t + 100), (lambda t, hook: seen.append(t.mean().item()))
        lm.score("5", [["A"]], hooks=[(f"blocks.0.{name}", push), (site(1, tiny.BLOCKS), read)])
        return seen[0]

    assert abs(stream_after("hook_resid_mid")) < 10 < 90 < stream_after("hook_attn_out")


def test_a_batch_is_freed_without_a_garbage_collection():
    jobs = [Job((4, 5, 6))]
    batch = Batch(pack(jobs, "tree", 8), jobs)
    kept = [weakref.ref(each) for each in (batch, batch.reads, batch.answers, batch.edited)]
    del batch
    assert [each() for each in kept] == [None] * 4
