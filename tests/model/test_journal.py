"""A measurement that is cut off and run again must end exactly as an unbroken one."""

from contextlib import suppress

import pandas as pd
import pytest
import torch

import tiny
import weber_mi as wm
from weber_mi.core.journal import keeping

pytestmark = pytest.mark.filterwarnings("ignore:Clean and corrupt")
TASK = wm.comparisons("numerical", "contextual").sample(3)
PROBES = wm.probes("temporal")
MEASUREMENTS = {
    "choose": lambda lm, axis: lm.choose(TASK).table,
    "capture": lambda lm, axis: pd.DataFrame(lm.capture(PROBES).states.reshape(-1, 32)),
    "steer": lambda lm, axis: lm.steer(TASK, axis, doses=[1], controls=1).table,
    "heads": lambda lm, axis: lm.patch_heads(TASK.sample(1)).prompts,
    "path": lambda lm, axis: lm.patch(TASK.sample(1), "head*", to="mlp1").prompts,
}


@pytest.fixture(scope="module")
def lm():
    return wm.wrap(tiny.network().to(torch.bfloat16), tiny.tokenizer())


@pytest.fixture(scope="module")
def axis(lm):
    return wm.fit_direction(lm.capture(PROBES), layer=1)


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr("weber_mi.hooks.engine.devices._CPU_BATCH_TOKENS", 60)


def counted(lm, measure, store, stop_at=None):
    """The result, or None if it is cut off at that pass, and the number of forward passes."""
    passes, result = [], None

    def count(module, inputs):
        passes.append(1)
        if len(passes) == stop_at:
            raise KeyboardInterrupt

    embed = lm.model.embed
    with embed.register_forward_pre_hook(count), suppress(KeyboardInterrupt), keeping(store):
        result = measure()
    return result, len(passes)


@pytest.mark.parametrize("name", MEASUREMENTS)
def test_a_measurement_resumes_and_ends_the_same(lm, axis, name):
    def measure():
        return MEASUREMENTS[name](lm, axis)

    measure()  # Its first use of a hook point or a speedup also takes a trial.
    (expected, whole), store = counted(lm, measure, None), {}
    assert counted(lm, measure, store, stop_at=whole)[0] is None
    resumed, passes = counted(lm, measure, store)
    pd.testing.assert_frame_equal(resumed, expected, check_exact=True)
    assert 1 <= passes < whole


def test_other_batches_options_or_calls_are_a_miss(lm, axis, monkeypatch):
    store, prompts = {}, list(TASK.table.prompt)
    with keeping(store):
        lm.score(prompts, [["A"]])
    with keeping(store):
        other = lm.score(prompts, [["B"]])
    assert (other == lm.score(prompts, [["B"]])).all()
    with keeping(store):
        weak, strong = (lm.steer(TASK, axis, doses=[d], controls=0).table.logit for d in (1, 9))
    assert (weak != strong).all()
    monkeypatch.setattr("weber_mi.hooks.engine.devices._CPU_BATCH_TOKENS", 700)
    with keeping(store):
        rebatched = lm.score(prompts, [["A"]])
    assert (rebatched == lm.score(prompts, [["A"]])).all()


def test_a_users_hook_always_runs(lm):
    store, seen = {}, []
    for _ in range(2):
        with keeping(store):
            lm.score("It was", [["A"]], hooks=[("embed.hook_out", lambda t, hook: seen.append(t))])
    assert len(seen) == 2
