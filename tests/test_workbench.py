"""What users are told to run and copy, on the real GPT-2."""

import re
import runpy
import sys
from textwrap import dedent

import nbformat
import numpy as np
import pandas as pd
import pytest
import torch
from nbclient import NotebookClient
from transformer_lens import patching

import tiny
import weber_mi as wm
from conftest import ROOT
from weber_mi.experiments import selftest
from weber_mi.hooks.engine.executor import Executor


@pytest.fixture(scope="module")
def gpt2(real_model):
    return wm.load(real_model("openai-community/gpt2"), device="cpu")


@pytest.fixture
def script(tmp_path, monkeypatch):
    def run(name, *arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        return runpy.run_path(ROOT / name)

    return run


def test_head_patching(gpt2, script, tmp_path):
    found = script("hooks/head_patching.py")
    ours, *random = found["together"].effect
    assert found["best"][0] == "head9.1" and ours > 0.7 and max(random) < 0.4
    assert 0 < found["direct"].effect[0] < found["exact"].effect.iloc[0]
    assert (tmp_path / "head_patching.png").exists()


def test_ablation(gpt2, script):
    row = script("hooks/ablation.py")["row"]
    assert row.effect > 0.2 and row.beyond_controls


def test_own_hook(gpt2, script, capsys):
    assert script("hooks/own_hook.py")["result"].status == "chance"
    assert "at ceiling" in capsys.readouterr().out


@pytest.mark.filterwarnings("ignore::weber_mi.WeberWarning")
@pytest.mark.parametrize(("name", "figures"), [("sequences", 2), ("decimals", 3)])
def test_the_experiments_on_own_prompts_run(script, tmp_path, monkeypatch, name, figures):
    """A tiny model with GPT-2's numbers of blocks and heads stands in for theirs."""
    shape = {"num_hidden_layers": 12, "num_attention_heads": 12, "hidden_size": 48}
    lm = wm.wrap(tiny.network(**shape), tiny.tokenizer(chat=True))
    monkeypatch.setattr(wm, "load", lambda name: lm)
    lost = script(f"hooks/{name}.py")["lost"].table
    assert (lost.change[1:] != 0).all() and len(list(tmp_path.glob("*.png"))) == figures


def test_own_account(script, full_run):
    assert "roundness" in set(script("analyses/own_account.py", full_run)["table"].account)


def test_the_notebook_goes_from_the_task_to_its_heads(real_model):
    real_model("openai-community/gpt2")
    notebook = nbformat.read(ROOT / "analyses/inspect.ipynb", 4)
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    checks = """
        shares = seen.table.set_index(["head", "word", "role"]).attention
        assert shares["head9.1", "rose", "a"] > 0.7 and shares["head9.1", "fell", "a"] < 0.2
        assert inputs.table.effect[0] > 10 * inputs.table.effect[1:].abs().max()
        intact, ablated, *random = lost.table.auc
        assert ablated < min(intact, *random) - 0.1
        early, late = steered.table.query("dose == 'times 2'").factor
        assert 1.6 < early < 2.4 and late < 1.3
    """
    notebook.cells.append(nbformat.v4.new_code_cell(dedent(checks)))
    NotebookClient(notebook, timeout=600).execute()
    assert all({"text/html", "image/png"} & set(cell.outputs[-1].data) for cell in cells)
    printed = "".join(output.get("text", "") for cell in cells for output in cell.outputs)
    assert not re.search("(User|Weber)Warning", printed)


def test_selftest_passes(gpt2, command):
    status, printed = command("selftest", "--device", "cpu")
    assert status == 0 and "All 8 checks passed" in printed, printed


def test_selftest_fails_if_a_layer_is_off_by_one(gpt2, command, monkeypatch):
    states = Executor.states
    monkeypatch.setattr(Executor, "states", lambda *args: states(*args).roll(1, 0))
    numbers = wm.Domain(
        name="n", items=[1, 2, 3, 5, 8, 20, 50, 90, 200, 500], carriers=["Of {x} ."]
    )
    monkeypatch.setattr(selftest, "probes", lambda name: wm.probes(numbers))
    for slow in ("_published", "_negative_control"):
        monkeypatch.setattr(selftest, slow, lambda lm: [])
    status, printed = command("selftest", "--device", "cpu")
    assert status == 1 and "1 of 1 checks failed" in printed


def test_the_screen_finds_the_heads_that_exact_patching_does(gpt2):
    task = wm.comparisons("years").sample(6)
    exact, screen = (gpt2.patch_heads(task, screen=n).table for n in (None, 0))
    tops = [set(table.patch[table.effect.abs().nlargest(10).index]) for table in (exact, screen)]
    assert len(tops[0] & tops[1]) >= 8


@pytest.mark.filterwarnings("ignore:Clean and corrupt")
def test_exact_effects_equal_transformer_lens_patching(gpt2):
    table = gpt2.patch(wm.comparisons("years").sample(2), ["9.1", "7.10"], at="all").prompts[:2]
    prompts = (table.prompt[0], table.corrupt_prompt[0])
    clean, corrupt = (torch.tensor([gpt2.encoder.encode(p + " 17").ids]) for p in prompts)
    endings = [gpt2.tokenizer.encode(f"{i:02}")[0] for i in range(100)]
    cut = int(re.search(r"17(\d\d)", prompts[0])[1]) + 1

    def log_odds(logits):
        return logits[0, -1, endings[cut:]].logsumexp(0) - logits[0, -1, endings[:cut]].logsumexp(0)

    with torch.no_grad():
        theirs, _ = patching.generic_activation_patch(
            gpt2.model, corrupt, gpt2.model.run_with_cache(clean)[1], log_odds,
            patching.layer_head_vector_patch_setter, "z", return_index_df=True,
            index_df=pd.DataFrame({"layer": [9, 7], "head": [1, 10]}),
        )  # fmt: skip
    np.testing.assert_allclose(table.patched, theirs, atol=1e-4)


def test_steering_years_along_a_curve_is_causal(gpt2):
    curve = wm.fit_curve(gpt2.capture(wm.probes("years")), layer=3)
    shifts = gpt2.shift(wm.comparisons("years").sample(24), curve, "-20 years", controls=5)
    assert wm.verdicts(shifts=shifts).table.set_index("question").answer["causal"] == "yes"
    assert wm.effects(shifts).table.share_of_text.min() > 0.6
