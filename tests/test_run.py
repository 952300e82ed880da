"""The command, end to end, on a tiny random Llama."""

import json
import re
import runpy
import shutil
from html import escape

import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt

import planted
import tiny
import weber_mi as wm
from conftest import ROOT
from weber_mi.figures.page import Block, pages
from weber_mi.hooks.loading import load as loading
from weber_mi.runs import cache
from weber_mi.runs.outputs import sparing

pytestmark = pytest.mark.usefixtures("undrawn")
FAST = ["--permutations", "99", "--resamples", "99"]
COLUMNS = {
    "geometry": "domain metric layer account rho p r2 aic",
    "behaviour": "domain task n accuracy first_option_rate status",
    "precision": "domain layer measure rho p exponent",
    "steering": "task layer direction dose delta_p specificity",
    "verdicts": "domain question answer evidence",
    "accounts": "domain account r2 unique noise_ceiling",
    "hypotheses": "hypothesis verdict evidence",
}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def small(tiny_folder, tmp_path):
    """A small run's arguments."""
    out = ["--out", tmp_path / "run", "--quick", "--domain", "years"]
    return ["run", "--model", tiny_folder, *out, *FAST]


def test_the_full_design_runs_to_its_end(full_run):
    run = wm.open_run(full_run)
    for name, columns in COLUMNS.items():
        assert set(columns.split()) <= set(run.table(name).columns)
    n = run.table("behaviour").set_index(["domain", "task"]).n
    is_ours = n.index.get_level_values("task").isin(["smaller", "cross_unit"])
    assert set(n[is_ours]) == {360}
    n = n[~is_ours]
    assert set(n["numerical"]) == {3000} and set(n["temporal"]) == set(n["spatial"]) == {1800}
    steering = run.table("steering").query("dose < 1")
    assert set(steering.task) == {"cross_format", "symbolic", "years"} and set(steering.n) == {200}
    assert list(run.table("hypotheses").hypothesis) == [f"H{i}" for i in range(1, 8)]
    assert run.table("geometry").p.min() == pytest.approx(1 / (run.settings.permutations + 1))
    for figure in ("geometry", "behaviour", "precision", "causal"):
        assert (full_run / "figures" / f"{figure}.pdf").read_bytes().startswith(b"%PDF")


def test_every_control_is_made_or_says_why_not(full_run):
    run = wm.open_run(full_run)
    table = run.table("controls").set_index("control")
    assert table.index.nunique() == 9 and table.evidence.notna().all()
    assert list(table.index[table.status == "not_applicable"]) == ["single_token"]
    assert "9 of 26" in table.evidence["single_token"]
    half, brain = (run[f"activations/numerical/{d}"].states for d in ("float16", "bfloat16"))
    assert half.dtype == np.float16 and 0 < np.abs(half - brain).mean() < 0.2
    swept = run.table("steering").query("task == 'cross_format' and direction == 'ridge'")
    assert set(swept.layer) == set(range(tiny.BLOCKS))


def test_a_model_that_overflows_in_fp16_loses_only_that_control(command, tmp_path):
    hf = tiny.network()
    hf.model.layers[1].mlp.down_proj.weight.data *= 5e4
    hf.save_pretrained(tmp_path / "m")
    tiny.tokenizer().save_pretrained(tmp_path / "m")
    arguments = ["--only", "controls", "--domain", "numerical", "--device", "cpu", *FAST]
    assert command("run", "--model", tmp_path / "m", "--out", tmp_path / "run", *arguments)[0] == 0
    evidence = wm.open_run(tmp_path / "run").table("controls").set_index("control").evidence
    assert "can't run in float16" in evidence["fp16_against_bf16"]
    assert "Nouns matched" in evidence["matched_nouns"]


def test_compare_sets_a_base_model_against_its_chat_version(command, full_run, tmp_path):
    # The same weights without a chat template, so identical prompts must get identical answers.
    base = tiny.save(tmp_path / "base_1", tok=tiny.tokenizer())
    arguments = ["--quick", "--only", "geometry,behaviour", "--domain", "numerical", *FAST]
    assert command("run", "--model", base, "--out", tmp_path / "run", *arguments)[0] == 0
    before = contents(full_run)
    assert command("compare", full_run, tmp_path / "run", "--out", tmp_path / "both")[0] == 0
    assert contents(full_run) == before
    tuning = pd.read_csv(tmp_path / "both/tables/tuning.csv").set_index("measure")
    assert tuning.note["cross-format accuracy"] == "On 24 identical prompts."
    assert tuning.difference.abs().max() < 1e-6 and set(tuning.base_model) == {"base_1"}
    assert r"base\_1" in (tmp_path / "both/tables/table_4_hypotheses.tex").read_text()
    assert len(list(tmp_path.glob("both/figures/figure_*.pdf"))) == 6
    status, printed = command("compare", full_run, "--out", tmp_path / "run")
    assert status == 2 and "Nothing was changed" in printed


def test_a_random_model_gets_no_weber_fraction(full_run):
    table = wm.open_run(full_run).table("behaviour")
    assert table.weber_fraction.isna().all() and "ceiling" not in set(table.status)


def test_a_random_model_gets_no_yes(full_run):
    run = wm.open_run(full_run)
    table = run.table("verdicts")
    assert len(table) == 48 and set(table.answer) == {"no", "cannot_tell"}
    assert table.query("question == 'learned'").effect_low.notna().all()
    assert set(table.query("question == 'causal'").answer) == {"cannot_tell"}
    twins = [run[name].cosine[1, 0] for name in run.names("distances/numerical/twins")]
    assert len(set(twins)) == 5 and "frequency" in set(run.table("accounts").account)


def test_an_untrained_subject_is_a_model_of_its_own(command, small, full_run, tmp_path):
    assert command(*small, "--untrained", "--only", "geometry")[0] == 0
    run = wm.open_run(tmp_path / "run")
    assert "This model is untrained" in (run.path / "report.html").read_text("utf-8")
    assert (
        run["activations/years"].states != wm.open_run(full_run)["activations/years"].states
    ).any()
    names = ["activations/years/dense", *run.names("distances/years/twins")]
    assert len({run[name].distances().cosine[1, 0] for name in names}) == 6
    status, printed = command(*small)
    assert status == 2 and "holds a run of the untrained" in printed


def test_corpus_counts_feed_the_frequency_account(command, tiny_folder, tmp_path):
    counts = pd.DataFrame({"value": range(1, 1001)}).eval("count = 10000000 // value")
    counts.to_csv(tmp_path / "counts.csv", index=False)
    arguments = [
        "--only",
        "geometry",
        "--domain",
        "numerical",
        "--quick",
        "--out",
        tmp_path / "run",
    ]
    assert (
        command(
            "run", "--model", tiny_folder, "--counts", tmp_path / "counts.csv", *arguments, *FAST
        )[0]
        == 0
    )
    r2 = wm.open_run(tmp_path / "run").table("accounts").set_index("account").r2
    assert r2["frequency"] == pytest.approx(r2["log"], abs=1e-3)


def test_heads_fall_back_on_the_year_task(command, tiny_folder, tmp_path):
    arguments = ["--only", "heads", "--domain", "numerical", "--quick", "--out", tmp_path]
    assert command("run", "--model", tiny_folder, *arguments)[0] == 0
    table = wm.open_run(tmp_path).table("heads")
    assert {"layer", "head", "effect"} <= set(table) and len(table) == 2 * 4 * tiny.BLOCKS
    assert list(table["at"].unique()) == ["last", "all"]
    assert set(table.task) == {"years"} and (tmp_path / "figures/heads.png").exists()


def test_the_manifest_says_how_the_run_was_made(full_run):
    manifest = json.loads((full_run / "manifest.json").read_text())
    assert manifest["format_version"] == 1 and manifest["settings"]["seed"] == 42
    assert (manifest["model"]["dtype"], manifest["model"]["bos"]) == ("float32", "<s>")
    assert "transformer-lens" in manifest["versions"]


def test_the_report_is_one_offline_file_that_leads_with_answers(full_run):
    html = (full_run / "report.html").read_text("utf-8")
    parts = ("report_paper.html", 'class="summary"', 'class="grid"', 'id="verdicts"', "We ran ")
    assert sorted(parts, key=html.index) == list(parts)
    sources = re.findall(r'<\w+ [^<>]*\bsrc="([^",]*)', html)
    assert sources and set(sources) == {"data:image/png;base64"}
    assert "http" not in html.split("<body>")[0] and ">nan" not in html


def test_cached_activations_equal_hidden_states(full_run):
    cached = wm.open_run(full_run)["activations/numerical"].states[:, -1, 0]
    ids = tiny.tokenizer().encode("The number 1000")
    np.testing.assert_allclose(cached, tiny.hidden_states(tiny.network(), ids)[:, -1], atol=2e-4)


def test_a_transposed_array_survives_the_cache(tmp_path):
    acts = planted.activations(np.log)
    acts = wm.Activations(np.asfortranarray(acts.states), acts.items, acts.probes, "d", "m")
    cache.save(acts, tmp_path / "a")
    back = cache.load("activations", tmp_path / "a")
    assert (back.states == acts.states).all()
    pd.testing.assert_frame_equal(back.probes, acts.probes)


def test_only_what_changes_a_measurement_repeats_it(command, small, tmp_path, monkeypatch):
    assert command(*small, "--only", "geometry")[0] == 0
    assert not (tmp_path / "run/tables/behaviour.csv").exists()
    status, printed = command(*small, "--only", "behaviour")
    assert status == 0 and "s  trials years" in printed and "s  activations years" not in printed
    first = wm.open_run(tmp_path / "run").manifest

    status, printed = command(*small, "--seed", 1, "--only", "geometry")
    assert status == 0 and "s  activations years\n" not in printed and "years dense" in printed
    assert not (tmp_path / "run/tables/behaviour.csv").exists(), "it belongs to the other seed"
    assert "s  activations years" in command(*small, "--dtype", "fp16", "--only", "geometry")[1]
    assert wm.open_run(tmp_path / "run")["activations/years"].states.dtype == np.float16

    monkeypatch.delattr(loading, "load")
    assert command(*small, "--only", "behaviour", "--permutations", 199)[0] == 0
    run = wm.open_run(tmp_path / "run")
    assert run.manifest.measurements == first.measurements
    # What the self-checks found in FP32 is forgotten once the folder has gone to FP16.
    assert run.manifest.model == first.model.model_copy(
        update={"speedups": None, "tolerance": None}
    )
    assert run.table("geometry").p.min() >= 1 / 200


def test_another_models_folder_is_left_alone(command, full_run, tmp_path):
    before = contents(full_run)
    other = tiny.save(tmp_path / "tiny-llama", seed=1)
    status, printed = command("run", "--model", other, "--out", full_run)
    assert status == 2 and "holds a run of" in printed and "another --out" in printed
    assert contents(full_run) == before


@pytest.mark.parametrize("theirs", ["report.html", "manifest.json"])
def test_someone_elses_files_are_left_alone(command, small, tmp_path, theirs):
    (tmp_path / "run").mkdir()
    (tmp_path / "run" / theirs).write_text("{}")
    assert command(*small)[0] == 2
    assert contents(tmp_path / "run") == {tmp_path / "run" / theirs: b"{}"}


def test_a_damaged_cache_or_a_newer_format_is_named(command, full_run, tmp_path):
    copy = shutil.copytree(full_run, tmp_path / "copy")
    damaged = next(copy.glob("cache/activations.numerical.*"))
    damaged.write_bytes(damaged.read_bytes()[:-10])
    status, printed = command("analyse", copy)
    assert status == 2 and damaged.name in printed
    (copy / "manifest.json").write_text('{"format_version": 99}')
    assert "format version 99" in command("analyse", copy)[1]
    assert "not a run" in command("analyse", tmp_path)[1]


def test_the_gallery_script(paper, full_run, tmp_path):
    for part in ("results/appendix_e", "results/exploratory"):
        shutil.copytree(paper / part, tmp_path / "repo" / part, copy_function=shutil.copyfile)
    runpy.run_path(ROOT / "figures/redraw.py")["redraw"](full_run, tmp_path / "repo", tmp_path)
    drawn = {path.name for path in tmp_path.glob("*.png")}
    assert {"gpt2_geometry.png", "paper_figure_6_corpus.png"} < drawn


def test_the_markdown_report_has_the_answers_and_never_replaces_a_users_own(full_run, tmp_path):
    text, run = (full_run / "report.md").read_text("utf-8"), wm.open_run(full_run)
    assert all(paragraph in text for paragraph in run.table("summary").text)
    assert "makes it more probable" in text and r"The crowd grew/shrank from \{a} to \{b}." in text
    figures = re.findall(r"\]\((figures/.*?)\)", text)
    assert figures and all((full_run / name).exists() for name in figures)
    (tmp_path / "report.md").write_text("mine")
    with pytest.warns(wm.WeberWarning, match="of your own"):
        assert sparing(tmp_path, {"report.md": b"", "report.html": b""}, []) == {"report.html": b""}


def test_a_users_text_stays_text_in_markdown():
    hostile = "<b>a|b</b> *c* [d](e) `f`"
    block = Block(hostile, "", table=pd.DataFrame({hostile: [hostile]}))
    text = pages(hostile, {}, [block], {})["report.md"].decode()
    html = MarkdownIt().enable("table").render(text)
    assert html.count(escape(hostile)) == 4 and html.count("<td>") == 1
