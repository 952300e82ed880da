"""What `load` runs, reads and says."""

import json
import shutil
import traceback
from contextlib import nullcontext

import numpy as np
import peft
import pytest
import torch
import transformers
from huggingface_hub import errors
from huggingface_hub.utils import httpx
from tokenizers import normalizers

import tiny
import weber_mi as wm
from weber_mi.core import notes
from weber_mi.hooks.loading import load as loading
from weber_mi.hooks.loading.sources import resolve, same_weights
from weber_mi.hooks.text.encoding import Encoder
from weber_mi.runs.measurement import capture
from weber_mi.runs.settings import Settings
from weber_mi.runs.subject import Subject

TOKEN = "hf_" + "aB3" * 12
CODE = """
from pathlib import Path
import transformers

Path({marker!r}).touch()

class OwnConfig(transformers.LlamaConfig):
    model_type = "own"

class LlamaForCausalLM(transformers.LlamaForCausalLM):
    config_class = OwnConfig
"""


def changed(original, folder, **changes):
    shutil.copytree(original, folder)
    config = folder / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | changes))
    return folder


@pytest.fixture
def with_code(tiny_folder, tmp_path, monkeypatch):
    """Makes a model that brings its own code, which leaves the file "ran" when it is imported."""
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "hf"))
    monkeypatch.setattr("builtins.input", lambda prompt: "y")

    def make(model_type, **classes):
        folder = changed(tiny_folder, tmp_path / "m", model_type=model_type, auto_map=classes)
        (folder / "own.py").write_text(CODE.format(marker=str(tmp_path / "ran")))
        return folder

    return make


def test_remote_code_runs_only_on_request(with_code, tiny_folder, tmp_path):
    folder = with_code(
        "own", AutoConfig="own.OwnConfig", AutoModelForCausalLM="own.LlamaForCausalLM"
    )
    for call in (wm.load, loading.load_encoder):
        with pytest.raises(wm.InputError, match="--trust-remote-code"):
            call(resolve(folder))
    assert not (tmp_path / "ran").exists()
    lm, plain = (wm.load(f, device="cpu", trust_remote_code=True) for f in (folder, tiny_folder))
    assert (tmp_path / "ran").exists()
    assert lm.score("It was 5", ["A"]) == pytest.approx(plain.score("It was 5", ["A"]), abs=1e-4)
    twin = wm.load(folder, device="cpu", untrained=1, trust_remote_code=True)
    assert twin.executor.config.model_type == "own"
    assert loading.load_encoder(resolve(folder), trust_remote_code=True).bos == lm.encoder.bos


def test_own_code_that_the_bridge_would_ignore_is_refused():
    class Attention(transformers.models.llama.modeling_llama.LlamaAttention):
        def forward(self, *args, **options):
            output, pattern = super().forward(*args, **options)
            return 2 * output, pattern

    hf = tiny.network()
    hf.__class__ = type("LlamaForCausalLM", (type(hf),), {"__module__": "own"})
    hf.model.layers[0].self_attn.__class__ = Attention
    with pytest.raises(wm.InputError, match="does not reproduce"):
        wm.wrap(hf, tiny.tokenizer())


def test_nobody_is_asked_on_the_terminal(with_code, tmp_path):
    """transformers knows this config, but has no language model for it."""
    with pytest.raises(wm.InputError, match="--trust-remote-code"):
        wm.load(with_code("vit", AutoModelForCausalLM="own.LlamaForCausalLM"))
    assert not (tmp_path / "ran").exists()


def test_changed_code_is_another_model(with_code):
    before = resolve(folder := with_code("own"))
    (folder / "own.py").write_text("")
    assert resolve(folder).name != before.name


def test_weights_of_another_shape_are_refused(tiny_folder, tmp_path):
    with pytest.raises(wm.InputError, match="would be random"):
        wm.load(changed(tiny_folder, tmp_path / "m", intermediate_size=40), device="cpu")


@pytest.mark.parametrize("family", ["bart", "distilbert"])
def test_an_untested_family_is_refused(tmp_path, family):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": family}))
    with pytest.raises(wm.InputError, match=f"{family}.*bert, t5"):
        wm.load(tmp_path)


@pytest.mark.parametrize(
    ("where", "error"),
    [
        ("sources.hf_hub_download", errors.HTTPError(f"Illegal header value b'Bearer {TOKEN} '")),
        ("checkpoints.AutoConfig.from_pretrained", OSError(f"Can't load with {TOKEN}")),
        ("checkpoints.AutoConfig.from_pretrained", OSError("Lost https://me:aB3aB3@host/file")),
        (
            "checkpoints.AutoConfig.from_pretrained",
            OSError("Lost https://host/file?Signature=aB3aB3"),
        ),
    ],
)
def test_no_secret_reaches_a_message_or_a_traceback(tiny_folder, monkeypatch, where, error):
    def fail(*args, **options):
        raise error

    monkeypatch.setattr(f"weber_mi.hooks.loading.{where}", fail)
    with pytest.raises(wm.InputError) as caught:
        wm.load("gpt2" if "hub" in where else tiny_folder)
    assert "aB3aB3" not in "".join(traceback.format_exception(caught.value))


def test_an_address_with_a_password_is_not_echoed():
    name = f"https://me:{TOKEN}@localhost/some/model"
    with pytest.raises(wm.InputError, match=r"No model named 'https://\*\*\*@localhost"):
        resolve(name)


def test_untrained_false_is_the_trained_model(tiny_folder):
    assert wm.load(tiny_folder, untrained=False).name == wm.load(tiny_folder).name


def test_a_direction_fits_the_same_weights_in_a_renamed_folder(tiny_folder, tmp_path):
    axis = wm.fit_direction(wm.load(tiny_folder).capture(wm.probes("years")), layer=1)
    moved = shutil.copytree(tiny_folder, tmp_path / "another name")
    assert len(wm.load(moved).steer(wm.comparisons("years").sample(1), axis).table)
    with pytest.raises(wm.InputError, match="fitted on"):
        wm.load(moved, untrained=0).generate("It was 5", axis)
    assert not same_weights("llama@step100", "mistral@step100")


def test_a_family_that_transformer_lens_spells_in_another_way_loads(tmp_path):
    shape = {"num_local_experts": 4, "num_experts_per_tok": 2, "num_key_value_heads": 2}
    lm, words = wm.load(tiny.save(tmp_path, "phimoe", **shape)), tiny.tokenizer()
    asked = words.encode("It was 5"), words.encode("A")[1:]
    expected = tiny.teacher_forced(tiny.network("phimoe", **shape), *asked)
    assert lm.score("It was 5", [["A"]]) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("sharded", [False, True])
@pytest.mark.parametrize(
    ("status", "message"), [(403, "is a gated model"), (503, "If it is busy"), (200, None)]
)
def test_weights_that_the_hub_withholds_are_not_called_missing(
    tmp_path, monkeypatch, sharded, status, message
):
    """The stand-in for the hub serves all but the weights, as a cache of them would."""
    tiny.network().save_pretrained(tmp_path, max_shard_size="100KB" if sharded else "1GB")
    tiny.tokenizer().save_pretrained(tmp_path)

    def serve(request):
        name, headers = request.url.path.rpartition("/")[2], {"X-Repo-Commit": "1" * 40}
        if "/api/" in request.url.path and status == 200:
            return httpx.Response(200, json=[] if "/tree/" in request.url.path else {"id": "me/m"})
        if not (tmp_path / name).is_file():
            return httpx.Response(404, headers=headers | {"X-Error-Code": "EntryNotFound"})
        if name.endswith(".safetensors") and status != 200:
            return httpx.Response(
                status, headers={"X-Error-Code": "GatedRepo"} if status == 403 else {}
            )
        return httpx.Response(
            200,
            headers=headers | {"ETag": name.encode().hex()},
            content=(tmp_path / name).read_bytes(),
        )

    client = httpx.Client(transport=httpx.MockTransport(serve))
    monkeypatch.setattr("huggingface_hub.utils._http._GLOBAL_CLIENT", client)
    monkeypatch.setattr("huggingface_hub.utils._http._GLOBAL_CLIENT_FACTORY", lambda: client)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    monkeypatch.setattr(loading, "_SLOW_ON_A_CPU", 1000)
    # The lack of a GPU is told even where the download then fails, so it is told before it.
    with (
        pytest.warns(wm.WeberWarning, match="PyTorch finds no GPU, and m has"),
        pytest.raises(wm.InputError, match=message) if message else nullcontext(),
    ):
        assert wm.load("me/m").name == "m@111111111111"
    if not message:
        told = []
        with notes.listening(told.append):
            wm.load("me/m")
        assert not any("finds no GPU" in str(note) for note in told)


@pytest.mark.parametrize("before", [None, 1])
@pytest.mark.parametrize(("kind", "reused"), [("llama", True), ("mixtral", True), ("gpt2", False)])
def test_a_redrawn_twin_is_the_one_that_load_gives(tmp_path, kind, reused, before):
    source = resolve(tiny.save(tmp_path, kind, tie_word_embeddings=kind == "llama"))
    first, second = (wm.load(source, device="cpu", untrained=seed) for seed in (before, 2))
    redrawn = loading.redraw(first, source, 2, False)
    assert (redrawn is not None) == reused
    if reused:
        assert redrawn.name == second.name
        assert redrawn.score("It was 5", ["A"]) == second.score("It was 5", ["A"])


@pytest.mark.filterwarnings("ignore:MatMul8bitLt")
def test_a_twin_is_not_drawn_into_a_quantised_model(tmp_path):
    source = resolve(tiny.save(tmp_path, hidden_size=64, intermediate_size=128))
    assert loading.redraw(wm.load(source, device="cpu", quantise=8), source, 2, False) is None


def test_a_twin_is_not_drawn_into_a_model_that_has_learnt_more_than_its_weights(tmp_path):
    """This router keeps a bias for each expert in a buffer."""
    experts = {"n_routed_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
    source = resolve(tiny.save(tmp_path, "glm4_moe", num_key_value_heads=2, **experts))
    assert loading.redraw(wm.load(source, device="cpu"), source, 2, False) is None


def with_lora(kind, target):
    network = tiny.network(kind)
    options = {"r": 4, "init_lora_weights": False, "fan_in_fan_out": kind == "gpt2"}
    return network, peft.LoraConfig(target_modules=[target], **options)


def test_a_lora_is_applied_or_refused():
    words = tiny.tokenizer()
    separate, fused = with_lora("llama", "v_proj"), with_lora("gpt2", "c_attn")
    for network, lora in (separate, fused):
        network.add_adapter(lora)
    expected = tiny.teacher_forced(separate[0], words.encode("It was 5"), words.encode("A")[1:])
    assert wm.wrap(separate[0], words).score("It was 5", [["A"]]) == pytest.approx(expected, 1e-4)
    with pytest.raises(wm.InputError, match="Merge the adapter"):
        wm.wrap(fused[0], words)


def test_a_lora_folder_loads_once_it_is_merged_as_the_message_says(tiny_folder, tmp_path):
    base, words = transformers.AutoModelForCausalLM.from_pretrained(tiny_folder), tiny.tokenizer()
    tuned = peft.get_peft_model(base, with_lora("llama", "v_proj")[1])
    tuned.save_pretrained(tmp_path)
    with pytest.raises(wm.InputError, match=r"AutoPeftModelForCausalLM.*merge_and_unload"):
        wm.load(tmp_path)
    merged = peft.AutoPeftModelForCausalLM.from_pretrained(tmp_path).merge_and_unload()
    expected = tiny.teacher_forced(tuned, words.encode("It was 5"), words.encode("A")[1:])
    assert wm.wrap(merged, words).score("It was 5", [["A"]]) == pytest.approx(expected, 1e-4)


def test_a_clone_without_git_lfs_is_explained(tiny_folder, tmp_path):
    folder = changed(tiny_folder, tmp_path / "m")
    (folder / "model.safetensors").write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(wm.InputError, match="git lfs pull"):
        wm.load(folder)


def test_token_ids_are_those_of_tokenizer_json(tmp_path):
    """The class that this checkpoint names would leave out the file's normaliser."""
    text, own = "It was 1234 km", tiny.tokenizer()
    own.backend_tokenizer.normalizer = normalizers.Lowercase()
    folder = tiny.save(tmp_path / "m", "gpt2", own)
    settings = folder / "tokenizer_config.json"
    named = json.loads(settings.read_text()) | {"tokenizer_class": "GPT2Tokenizer"}
    settings.write_text(json.dumps(named))
    assert transformers.AutoTokenizer.from_pretrained(folder).encode(text) != own.encode(text)
    with pytest.warns(UserWarning, match="other token ids than m's tokenizer.json"):
        lm = wm.load(folder, device="cpu")
    assert list(lm.encoder.encode(text).ids) == own.encode(text)


@pytest.mark.parametrize("text", ["It was 5", "<s>It was 5", ["It was 5"]])
def test_the_bridge_takes_strings_with_one_bos(tiny_folder, text):
    lm = wm.load(tiny_folder, device="cpu")
    ids = lm.encoder.encode("It was 5").ids
    assert lm.model.to_tokens(text).tolist() == [list(ids)]
    logits, cache = lm.model.run_with_cache(text)
    expected = tiny.hidden_states(tiny.network(), ids)
    np.testing.assert_allclose(cache["blocks.1.hook_resid_pre"][0], expected[1], atol=1e-4)
    assert logits.shape[1] == len(ids)
    assert lm.model.to_tokens("It was 5", prepend_bos=False).tolist() == [list(ids[1:])]


def test_a_reply_that_opens_a_channel_is_read_after_it():
    words = tiny.tokenizer()
    words.chat_template = (
        "<user>{{ messages[0].content }}<reply>"
        "{% if messages[1] is defined %}|final|{{ messages[1].content }}</s>{% endif %}"
    )
    assert Encoder(words, None).encode("Which?", chat=True).text == "<user>Which?<reply>|final|"


@pytest.mark.parametrize("twin", [None, 0])
def test_a_model_that_a_users_measurement_kept_is_never_redrawn(tiny_folder, twin):
    subject = Subject(resolve(tiny_folder), Settings.of(device="cpu"), lambda name: nullcontext())
    key = wm.Key("scores", "mine")
    bridge = subject.model(wm.Measurement(key, lambda lm: None, twin=twin)).model
    before = bridge("It was").detach()
    ours = [subject.model(wm.Measurement(key, capture, twin=seed)).model for seed in (1, 2)]
    assert torch.equal(bridge("It was"), before)
    assert ours[0] is ours[1] is not bridge, "our own measurements still share a bridge"
