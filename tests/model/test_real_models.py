import subprocess
import sys
from importlib.metadata import version

import numpy as np
import pytest
from transformer_lens.model_bridge import TransformerBridge
from transformers import AutoModelForCausalLM

import tiny
import weber_mi as wm
from weber_mi.hooks.text.scoring import Query

GPT2, SMOLLM2 = "openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTION = "Which is larger: A) 12 or B) 30? Answer with only A or B."


@pytest.fixture(scope="module")
def gpt2(real_model):
    return wm.load(real_model(GPT2), device="cpu")


@pytest.fixture(scope="module")
def smollm2(real_model):
    return wm.load(real_model(SMOLLM2), device="cpu")


def log_rho(lm):
    table = wm.geometry(lm.capture(wm.probes("numerical")), permutations=99).table
    return table.query("metric == 'cosine' and layer == 8 and account == 'log'").rho.item()


def steers_years(lm):
    axis = wm.fit_direction(lm.capture(wm.probes("years")), layer=3)
    task = wm.comparisons("years").sample(12)
    result = wm.causal(lm.steer(task, axis, doses=[1], controls=5)).table.iloc[0]
    return result.p_before > 0.85 and result.delta_p < -0.1 and result.specificity_low > 5


def test_gpt2_geometry_and_steering(gpt2):
    assert log_rho(gpt2) == pytest.approx(0.9316, abs=2e-4)
    assert steers_years(gpt2)


def test_gpt2_activations_equal_hidden_states(gpt2):
    ours = gpt2.capture(wm.probes("numerical")).states[:, -1, 0]
    ids = gpt2.tokenizer.encode("<|endoftext|>The number 1000")
    theirs = tiny.hidden_states(AutoModelForCausalLM.from_pretrained(GPT2), ids)[:, -1]
    np.testing.assert_allclose(ours, theirs, atol=2e-3)


def test_an_option_that_would_merge_with_the_prompt_starts_its_own_token(gpt2):
    prompt = gpt2.encoder.encode("The year 17")
    (tokens,) = gpt2.encoder.continuations(prompt, ["00"])
    assert len(gpt2.tokenizer.encode(" 1700")) == 1 and gpt2.tokenizer.decode(tokens) == "00"


if version("transformer-lens").startswith("3."):

    def test_a_real_hooked_transformer(real_model):
        from transformer_lens import HookedTransformer

        real_model(GPT2)
        lm = wm.wrap(HookedTransformer.from_pretrained("gpt2", device="cpu"))
        # Its weights are centred and folded, which moves cosine distances a little.
        assert log_rho(lm) == pytest.approx(0.9316, abs=2e-3)
        assert wm.behaviour(lm.choose(wm.comparisons("years").sample(20))).status == "ceiling"
        assert steers_years(lm)


def test_a_chat_turn_has_one_bos_also_through_a_ready_made_bridge(smollm2):
    handed = wm.wrap(TransformerBridge.boot_transformers(SMOLLM2, device="cpu"))
    turn = [{"role": "user", "content": QUESTION}]
    expected = smollm2.tokenizer.apply_chat_template(turn, add_generation_prompt=True)["input_ids"]
    assert handed.tokenizer.encode("A")[0] == handed.encoder.bos, "the trap must be there"
    for lm in (smollm2, handed):
        prompt = lm.encoder.encode(QUESTION, chat=True)
        assert list(prompt.ids) == expected
        (a,), (b,) = Query.encode(lm.encoder, prompt, [["A"], ["B"]]).options.spelt
        assert a != b and lm.encoder.bos not in (*a, *b)


@pytest.mark.parametrize(("cue", "chat"), [("", True), ("\nAnswer:", False)])
def test_both_spellings_of_a_letter_count(smollm2, cue, chat):
    bare, spaced = np.exp(smollm2.score(QUESTION + cue, [["A"], [" A"]], chat=chat)[0])
    assert (bare / spaced if chat else spaced / bare) > 20
    both = np.exp(smollm2.score(QUESTION + cue, ["A", "B"], chat=chat)[0, 0])
    assert both == pytest.approx(bare + spaced, rel=1e-4)


def test_smollm2_answers_a_throughout(smollm2):
    result = wm.behaviour(smollm2.choose(wm.comparisons("numerical").sample(6)))
    assert 'answers "A" throughout' in result.summary and result.table.option_mass.item() > 0.2
    assert result.weber_fraction.status == "not_identified"


def test_loading_does_not_double_memory(real_model):
    if sys.platform != "linux":
        pytest.skip("peak memory is read from /proc")

    def peak(code):
        code += "; print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
        return int(subprocess.check_output([sys.executable, "-c", code]).split()[-1])

    name = real_model(SMOLLM2)
    ours = peak(f"import weber_mi as wm; wm.load('{name}', device='cpu').score('It', ['A'])")
    theirs = peak(
        "import torch; from transformers import AutoModelForCausalLM as M, AutoTokenizer as T; "
        f"M.from_pretrained('{name}', dtype='float32')"
        f"(**T.from_pretrained('{name}')('It', return_tensors='pt'))"
    )
    assert ours <= 1.2 * theirs
