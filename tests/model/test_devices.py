"""Devices, dtypes and memory, with a CPU standing in for what a GPU would do."""

import shutil
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM

import tiny
import weber_mi as wm
from weber_mi.core import notes
from weber_mi.experiments.shared import listed_probes
from weber_mi.hooks.engine import attention, cpu_kernels, devices
from weber_mi.hooks.engine.executor import Executor
from weber_mi.hooks.engine.packing import Job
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


def test_eight_bits_round_the_weights_alone_and_log_nothing(tmp_path, caplog):
    """The oracle is transformers, with each row of each matrix rounded to 255 steps."""
    folder = tiny.save(tmp_path, hidden_size=64, intermediate_size=128)
    network = AutoModelForCausalLM.from_pretrained(folder)
    words = tiny.tokenizer()
    asked = words.encode("It was 57"), words.encode("A")[1:]
    unrounded = tiny.teacher_forced(network, *asked)
    for layer in network.model.layers.modules():
        if isinstance(layer, torch.nn.Linear):
            weight = layer.weight.data.half().float()
            step = weight.abs().amax(dim=1, keepdim=True) / 127
            layer.weight.data = (weight / step).round() * step
    expected = tiny.teacher_forced(network, *asked)
    ours = wm.load(folder, device="cpu", quantise=8).score("It was 57", [["A"]]).item()
    assert abs(ours - expected) < abs(unrounded - expected) / 3
    assert "MatMul8bitLt" not in caplog.text


def test_a_fused_projection_is_not_quantised_wrongly(tmp_path):
    with pytest.raises(wm.InputError, match="without --quantise"):
        wm.load(tiny.save(tmp_path, "gpt2", hidden_size=64), device="cpu", quantise=4)


def test_a_twin_is_drawn_beside_a_gpu_that_pytorch_cannot_use(tiny_folder, monkeypatch):
    expected = wm.load(tiny_folder, device="cpu", untrained=0).score("5", ["A"])
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    state = torch.get_rng_state()
    assert wm.load(tiny_folder, device="cpu", untrained=0).score("5", ["A"]) == expected
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize(("unified", "expected"), [(True, 100), (False, 2)])
def test_unified_memory_counts_the_file_cache_as_free(monkeypatch, unified, expected):
    card = SimpleNamespace(is_integrated=unified)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: card)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (2, 120))
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=100))
    for name in ("memory_reserved", "memory_allocated"):
        monkeypatch.setattr(torch.cuda, name, lambda device: 0)
    assert devices.free_bytes(torch.device("cuda")) == expected


@pytest.mark.parametrize("key_heads", [1, 2])
def test_fused_attention_never_gets_a_stride_of_zero(monkeypatch, key_heads):
    strides, fused = [], attention.scaled_dot_product_attention

    def watched(query, key, value, *others, **options):
        strides.extend([key.stride(1), value.stride(1)])
        return fused(query, key, value, *others, **options)

    monkeypatch.setattr(attention, "scaled_dot_product_attention", watched)
    wm.wrap(tiny.network(num_key_value_heads=key_heads), tiny.tokenizer())
    assert min(strides) > 0


@pytest.mark.parametrize("check", ["reference", "speedups", "hook_points", "skipping"])
def test_running_out_of_memory_in_a_check_decides_nothing(check):
    model = wm.wrap(tiny.network().half(), tiny.tokenizer()).model
    executor, errors = Executor(model), []
    checks = {
        "reference": lambda: executor.reference and executor.runner.fp32_attention,
        "speedups": lambda: all(executor.speedups.used.values()),
        "hook_points": lambda: executor.nodes("head1.0"),
        "skipping": lambda: executor.speedups.can_skip(1),
    }

    def fail_once(module, inputs):
        if errors:
            raise errors.pop()

    model.blocks[1].ln1.register_forward_pre_hook(fail_once)
    for name, passes in checks.items():
        if name == check:
            errors.append(torch.OutOfMemoryError("CUDA out of memory."))
            with pytest.raises(wm.WeberError, match="ran out of memory"):
                passes()
        assert passes()


def measured_years(folder, out, **options):
    settings = Settings.of(model=str(folder), device="cpu", domains=["years"], **options)
    return measure(settings, PROBES, out).manifest


def test_a_run_records_its_speedups_and_warns_of_a_lost_one(tiny_folder, tmp_path):
    whole = measured_years(tiny_folder, tmp_path / "whole")
    assert len(whole.model.speedups) == 6 and all(whole.model.speedups.values())
    assert whole.notes == []
    windowed = tiny.save(tmp_path / "m", "mistral", sliding_window=4)
    with pytest.warns(wm.WeberWarning, match="without the speed-ups tree, prefix_cache,"):
        lost = measured_years(windowed, tmp_path / "run")
    assert not lost.model.speedups["tree"] and "speed-ups tree" in lost.notes[0]


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="PyTorch lacks oneDNN here")
@pytest.mark.parametrize("kind", ["gpt2", "llama"])
def test_a_cpus_quicker_kernels_give_the_models_own_states_or_are_left_out(kind, monkeypatch):
    monkeypatch.setattr(cpu_kernels, "_onednn_is_quicker", lambda: True)
    monkeypatch.setattr(cpu_kernels, "_FEWEST_WEIGHTS", 0)
    real, used = cpu_kernels._linear_in_onednn, set()

    def noted(layer, x):
        used.add(layer)
        return real(layer, x)

    for kernel, passes in ((noted, True), (lambda layer, x: real(layer, x) * 1.01, False)):
        monkeypatch.setattr(cpu_kernels, "_linear_in_onednn", kernel)
        executor = wm.wrap(tiny.network(kind), tiny.tokenizer()).executor
        assert executor.speedups.passed.tree and executor.speedups.used["cpu_kernels"] == passes
        used.clear()
        ids = (0, 40, 50, 60)
        states = executor.states([Job(ids)], [tiny.BLOCKS - 1])
        expected = tiny.hidden_states(tiny.network(kind), list(ids))[tiny.BLOCKS - 1][-1]
        np.testing.assert_allclose(states[0, 0], expected, atol=1e-4)
        assert bool(used) == passes
        assert not any("forward" in vars(layer) for layer in executor.runner.stand_ins)


def test_a_dtype_in_which_all_zero_logits_would_pass_the_check_is_pointed_out(tmp_path):
    """As in GPT-2, all the logits share a large offset, and BF16 rounds their differences away."""
    network = tiny.network("gpt2", tie_word_embeddings=False)
    network.transformer.ln_f.bias.data[0] = 10
    network.lm_head.weight.data[:, 0] = 50
    network.save_pretrained(tmp_path / "m")
    tiny.tokenizer().save_pretrained(tmp_path / "m")
    assert measured_years(tmp_path / "m", tmp_path / "run").notes == []
    with pytest.warns(wm.WeberWarning, match="bfloat16 is too noisy"):
        noisy = measured_years(tmp_path / "m", tmp_path / "run", dtype="bfloat16")
    assert noisy.model.tolerance > 1 and "bfloat16 is too noisy" in noisy.notes[0]


def test_a_batch_follows_the_free_memory():
    class Llama8B:
        d_model, d_mlp, n_heads, d_vocab, dtype = 4096, 14336, 32, 128256, torch.float16

    tight, roomy = (devices.batch_budget(Llama8B, int(g * 2**30), False, 60) for g in (0.4, 60))
    assert tight.row < tight.tokens < 1500 and roomy.tokens > 16_000
    assert tight.reads == tight.tokens > 5 * tight.logits
    assert 3 * 4 * Llama8B.d_vocab * tight.logits < 0.2 * 2**30
