"""On a GPU, against the CPU. Without a real one they run on pretend cards. None downloads."""

import gc
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

import pretend_gpu
import tiny
import weber_mi as wm
from weber_mi.core import parallel
from weber_mi.core.parallel import started
from weber_mi.experiments.catalogue import EXPERIMENTS
from weber_mi.experiments.causes import causal
from weber_mi.experiments.causes.decoding import read_out
from weber_mi.experiments.paper import precision
from weber_mi.hooks.engine.runner import Runner
from weber_mi.report.outputs import analyse
from weber_mi.runs import agenda
from weber_mi.runs.pipeline import measure
from weber_mi.runs.settings import Settings

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:Clean and corrupt")]
REAL = torch.cuda.is_available() or torch.backends.mps.is_available()
DOMAIN = wm.Domain(name="mine", items=[1, 2, 3, 5, 8, 13, 21, 34], carriers=["It is {x}."])


def cards(count):
    return nullcontext() if REAL else pretend_gpu.pretend_gpu(count)


def measurements(lm, axis):
    probes, task = wm.probes(DOMAIN), wm.comparisons("numerical", "contextual").sample(2)
    likelihood = wm.comparisons("numerical", "rose_fell")
    return {
        "capture": lm.capture(probes).distances().cosine,
        "cosine distances": lm.distances(probes).cosine,
        "Euclidean distances": lm.distances(probes).euclidean,
        "noise": lm.comparison_map(likelihood, range(10, 14), noise=0.5, layer=1).table.logp_a,
        "choose": lm.choose(task).table.logp_a,
        "comparison_map": lm.comparison_map(likelihood, range(10, 14), pairs=4).table.logp_a,
        "frequency": lm.frequency(probes).frequency,
        "steer": lm.steer(task, axis, controls=1).table.logit,
        "screen": lm.patch(task, ["head*", "pattern1.0"], at="all", screen=0).prompts.patched,
        "path": lm.patch(task, "0.1", to="mlp2").prompts.patched,
        "ablate": lm.ablate_components(task, ["head1.0", "mlp1"]).trials["head1.0"].table.logp_a,
        "kl": lm.patch(task, "neuron1.3", metric="kl", screen=1).prompts.patched,
        "own metric": lm.patch(task, "mlp1", metric=lambda logp: logp[:, 5]).prompts.patched,
        "generate": len(lm.generate("It was", ablate="mlp1", reference=task, max_new_tokens=2)) > 0,
        "attention": lm.attention(task, "head1.0").table.attention,
        "next_number": lm.next_number("It was 57, and now", resolution=0.2).table.mass,
        "inspect": lm.inspect("It was 57", lm.capture(probes)).attention,
    }


@pytest.fixture(scope="module")
def on_cpu(tiny_folder):
    lm = wm.load(tiny_folder, device="cpu")
    axis = wm.fit_direction(lm.capture(wm.probes(DOMAIN)), layer=1)
    return axis, measurements(lm, axis)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-3), (None, 0.1)])
@pytest.mark.parametrize(("count", "device"), [(1, None), (2, "auto")])
def test_every_measurement_equals_the_cpus(tiny_folder, on_cpu, count, device, dtype, tolerance):
    with cards(count):
        lm = wm.load(tiny_folder, device=device, dtype=dtype)
        places = {weight.device for weight in lm.model.parameters()}
        assert torch.device("cpu") not in places and (REAL or len(places) == count)
        assert lm.executor.dtype == (torch.float32 if dtype else torch.float16)
        ours = measurements(lm, on_cpu[0])
        assert all(lm.executor.speedups.used.values())
    for name, expected in on_cpu[1].items():
        np.testing.assert_allclose(ours[name], expected, atol=tolerance, err_msg=name)


@pytest.mark.parametrize("has_room", [True, False])
@pytest.mark.parametrize(("count", "device"), [(1, None), (2, "auto")])
def test_the_gpus_statistics_equal_numpys(tiny_folder, monkeypatch, count, device, has_room):
    monkeypatch.setattr(Runner, "has_room", lambda *given: has_room)
    # At the embedding, each of these ends in the same token as another, so some distances are 0.
    items = {"a 1": 1, "b 1": 2, "a 2": 3, "b 2": 4, "a 3": 5, "b 3": 6}
    probes = wm.probes(wm.Domain(name="mine", items=items, carriers=["It is {x}.", "So {x}."]))
    task = wm.comparisons("numerical", "rose_fell").sample(20)
    with cards(count):
        lm = wm.load(tiny_folder, device=device)
        ours, expected = lm.distances(probes), lm.capture(probes, frequency=False).distances()
        states = lm.capture(task, at="after_b")
        decoded = read_out(states, lm.executor.compute)
    for metric in ("cosine", "euclidean"):
        np.testing.assert_allclose(ours.by(metric), expected.by(metric), rtol=1e-9)
    assert (ours.cosine[0] == 0).sum() == 3 and ours.items.equals(expected.items)
    assert (ours.reading, ours.site, ours.at) == (expected.reading, expected.site, expected.at)
    pd.testing.assert_frame_equal(decoded, read_out(states), atol=1e-9)


def test_planning_and_analysing_ahead_change_no_file(tiny_folder, tmp_path, monkeypatch):
    options = {"domains": ["years", DOMAIN], "stages": ["precision", "causal"], "quick": True}
    settings = Settings.of(model=str(tiny_folder), permutations=99, resamples=99, **options)
    experiments = [replace(precision.EXPERIMENT, by_domain=True), causal.EXPERIMENT]
    written, submitted = [], []
    monkeypatch.setattr(parallel, "started", lambda call: submitted.append(call) or started(call))
    for count in (1, 2):
        monkeypatch.setattr(parallel, "workers", lambda count=count: count)
        folder = tmp_path / str(count)
        with cards(1):
            run = measure(settings, experiments, folder)
        ahead = {call.func for call in submitted}
        analyse(run, experiments)
        written.append({str(f.relative_to(folder)): f.read_bytes() for f in folder.glob("*/*.*")})
    assert {agenda.plan, precision.analyse} <= ahead
    assert written[0].keys() == written[1].keys() and "tables/precision.csv" in written[0]
    # The manifest has its files' times, and safetensors writes its header in any order.
    compared = [name for name in written[0] if "safetensors" not in name and "manifest" not in name]
    assert [name for name in compared if written[0][name] != written[1][name]] == []


def test_a_run_has_its_twins_and_both_half_dtypes(tiny_folder, tmp_path):
    options = {"domains": ["numerical"], "stages": ["geometry", "controls"], "quick": True}
    steps = []
    with cards(1):
        settings = Settings.of(model=str(tiny_folder), **options)
        run = measure(settings, EXPERIMENTS, tmp_path, lambda name: nullcontext(steps.append(name)))
    loads = [name.split()[-1] for name in steps if name.startswith("loading")]
    assert loads == ["float16", "bfloat16"]
    assert run.manifest.model.dtype == "float16" and not run.manifest.failed
    assert run["activations/numerical"].states.dtype == np.float16
    assert any("bfloat16" in name for name in run.names("activations"))
    assert len(run.names("distances/numerical/twins")) == 5


@pytest.mark.skipif(REAL, reason="it counts a pretend card's memory")
def test_a_deleted_model_is_freed_before_the_next_is_loaded(tiny_folder):
    with cards(1):
        lm = wm.load(tiny_folder)
        gc.collect()
        one_model = torch.cuda.memory_allocated()
        del lm
        lm = wm.load(tiny_folder)
        assert torch.cuda.memory_allocated() < one_model + lm.parameters


@pytest.mark.skipif(REAL, reason="it counts a pretend card's memory")
@pytest.mark.parametrize("kind", ["gpt_neox", "bloom"])
def test_a_fused_projection_is_held_once(tmp_path, kind):
    folder = tiny.save(tmp_path, kind, hidden_size=256, num_hidden_layers=6)
    gc.collect()
    with cards(1):
        torch.cuda.reset_peak_memory_stats()
        before, lm = torch.cuda.memory_allocated(), wm.load(folder, dtype="float32")
        assert torch.cuda.memory_allocated() - before < 1.02 * 4 * lm.parameters
        # One block's projection is there twice while it is split.
        assert torch.cuda.max_memory_allocated() - before < 1.15 * 4 * lm.parameters
