"""Devices, dtypes and memory, with a CPU standing in for what a GPU would do."""

import shutil
from contextlib import nullcontext

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM

import tiny
import weber_mi as wm
from weber_mi.core import notes
from weber_mi.experiments.shared import listed_probes
from weber_mi.hooks.engine import devices
from weber_mi.hooks.loading.quantisation import weight_bytes
from weber_mi.report.run import warnings
from weber_mi.runs.pipeline import measure
from weber_mi.runs.settings import Settings

PROBES = [wm.Experiment(name="probes", measure=listed_probes.measure)]


@pytest.fixture
def fp16_by_default(monkeypatch):
    monkeypatch.setattr(devices, "CPU_DTYPE", "float16")


def overflowing(folder, tokens):
    """Those tokens' embeddings are beyond FP16's range."""
    network = tiny.network()
    network.get_input_embeddings().weight.data[tokens] *= 1e6
    network.save_pretrained(folder)
    tiny.tokenizer().save_pretrained(folder)
    return folder


def test_a_model_that_overflows_fp16_loads_in_bf16_unless_fp16_is_asked_for(
    fp16_by_default, tmp_path
):
    folder = overflowing(tmp_path, [0])
    with pytest.warns(UserWarning, match="overflows float16.*so it runs in bfloat16"):
        lm = wm.load(folder, device="cpu")
    assert lm.executor.dtype == torch.bfloat16 and np.isfinite(lm.score("5", ["A"])).all()
    with pytest.raises(wm.WeberError, match=r"layer 0 is not finite.*--dtype bfloat16"):
        wm.load(folder, device="cpu", dtype="float16").score("5", ["A"])


@pytest.mark.filterwarnings("ignore:m overflows float16")
def test_a_run_that_overflows_halfway_starts_again_in_bf16(fp16_by_default, tmp_path):
    """Only the unit of the second domain overflows, so the trial and the first domain pass."""
    folder = overflowing(tmp_path / "m", tiny.tokenizer().encode(" km")[1:])

    def measured(**options):
        said = []
        settings = Settings.of(model=str(folder), domains=["years", "spatial"], **options)
        with notes.listening(lambda note: said.append(str(note))):
            run = measure(settings, PROBES, tmp_path / "run", lambda s: nullcontext(said.append(s)))
        return run, said

    run, said = measured(device="cpu")
    assert said[:3] == ["m in float16 on cpu", "loading m in float16", "activations years"]
    assert "so it runs in bfloat16" in said[4] and said[5] == "loading m in bfloat16"
    assert run.manifest.model.dtype == "bfloat16" and warnings(run, PROBES, {}) == [said[4]]
    assert run["activations/years"].states.dtype != np.float16 and "activations/spatial" in run
    assert measured(device="cpu")[1] == [said[0], said[4]], "it resumes without loading"
    with pytest.raises(wm.WeberError, match="--dtype bfloat16"):
        measured(device="cpu", dtype="float16")


def test_a_gpu_that_pytorch_cannot_use_is_pointed_out(monkeypatch, tmp_path, tiny_folder):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    monkeypatch.setattr(shutil, "which", lambda name: None)
    monkeypatch.setattr(devices, "_AMD_DRIVER", tmp_path / "kfd")
    assert devices.device_cautions(None) == []
    (tmp_path / "kfd").touch()
    assert devices.device_cautions("cpu") == []
    with pytest.warns(UserWarning, match="has an AMD GPU, but PyTorch"):
        wm.load(tiny_folder)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert "MPS can give wrong results" in devices.device_cautions(None)[0]


@pytest.mark.parametrize("offloaded", ["lm_head", "model.layers.1"])
def test_offloaded_modules_give_the_same_scores(tiny_folder, monkeypatch, offloaded):
    whole = wm.load(tiny_folder, device="cpu")
    parts = ["embed_tokens", "norm", "rotary_emb", *(f"layers.{i}" for i in range(tiny.BLOCKS))]
    places = dict.fromkeys(["lm_head", *(f"model.{part}" for part in parts)], "cpu")
    monkeypatch.setattr(
        "transformers.modeling_utils._get_device_map", lambda *_, **__: places | {offloaded: "disk"}
    )
    spread = wm.load(tiny_folder, device="auto", dtype="float32")
    assert any(weight.is_meta for weight in spread.model.parameters())
    task, axis = wm.comparisons("years").sample(2), wm.probes("years")
    axis = wm.fit_direction(whole.capture(axis), layer=1)
    ours, expected = (lm.steer(task, axis, controls=1).table.logit for lm in (spread, whole))
    np.testing.assert_allclose(ours, expected, atol=1e-4)


def test_the_memory_check_knows_what_stays_in_full_precision(tmp_path):
    """bitsandbytes leaves fused experts alone. The oracle is the model that it then loads."""
    folder = tiny.save(tmp_path, "mixtral", hidden_size=64, intermediate_size=128)
    options = {"quantization_config": {"quant_method": "bitsandbytes", "load_in_4bit": True}}
    loaded = AutoModelForCausalLM.from_pretrained(folder, device_map="cpu", **options)
    actual = sum(weight.nbytes for weight in loaded.parameters())
    full = AutoModelForCausalLM.from_pretrained(folder)
    assert weight_bytes(full, "float32", 4) == actual
    assert weight_bytes(full, "float32", None, options["quantization_config"]) == actual
    with pytest.raises(wm.InputError, match="already quantised"):
        weight_bytes(full, "float32", 8, options["quantization_config"])


def test_a_fused_projection_is_not_quantised_wrongly(tmp_path):
    with pytest.raises(wm.InputError, match="without --quantise"):
        wm.load(tiny.save(tmp_path, "gpt2", hidden_size=64), device="cpu", quantise=4)


def test_a_batch_follows_the_free_memory():
    class Llama8B:
        d_model, d_mlp, n_heads, d_vocab, dtype = 4096, 14336, 32, 128256, torch.float16

    tight, roomy = (devices.batch_budget(Llama8B, int(g * 2**30), False, 60) for g in (0.4, 60))
    assert tight.row < tight.tokens < 1000 and roomy.tokens > 16_000
    assert 3 * 4 * Llama8B.d_vocab * tight.logits < 0.2 * 2**30
