"""`weber-mi sweep` with submitit's real local executor."""

import runpy
import shutil

import pandas as pd
import pytest
import submitit

import tiny
import weber_mi as wm
from conftest import ROOT
from weber_mi.experiments.catalogue import EXPERIMENTS
from weber_mi.experiments.shared import listed_probes
from weber_mi.experiments.sweep import _is_done, _submitted, read_sweep
from weber_mi.report import trends
from weber_mi.report.compare import compare
from weber_mi.runs.pipeline import measure
from weber_mi.runs.settings import Settings


def test_a_failure_stops_no_other_run_and_only_it_is_repeated(command, undrawn, tmp_path):
    models = [tmp_path / f"checkpoint-{step}" for step in (10, 200)]
    tiny.save(models[1])
    names = ", ".join(f"'{model}'" for model in models)
    file, out = tmp_path / "grid.toml", tmp_path / "out"
    file.write_text(f"models = [{names}]\ndomains = ['years']\nonly = ['precision']\nquick = true")
    status, printed = command("sweep", file, "--out", out)
    assert status == 1 and "1 of 2 runs failed" in printed and "config.json" in printed
    assert "seed42 failed, and is left out" in (out / "compared/report.html").read_text("utf-8")
    (other := tmp_path / "other.toml").write_text(
        f"{file.read_text()}\nreference = 'checkpoint-10'"
    )
    status, printed = command("sweep", other, "--out", out)
    assert status == 1 and "config.json" in printed and "The reference failed" in printed

    tiny.save(models[0], seed=1)
    written = (out / "checkpoint-200_seed42/report.html").stat().st_mtime_ns
    status, printed = command("sweep", file, "--out", out)
    assert status == 0 and "already done" in printed
    assert (out / "checkpoint-200_seed42/report.html").stat().st_mtime_ns == written
    table = pd.read_csv(out / "compared/tables/models.csv")
    assert list(table.step) == [10, 200] and set(table.parameters) == {
        tiny.network().num_parameters()
    }

    done = read_sweep(file).runs(EXPERIMENTS)["checkpoint-200_seed42"]
    assert _is_done(out / "checkpoint-200_seed42", done)
    tiny.save(models[1], seed=2)
    assert not _is_done(out / "checkpoint-200_seed42", done), "the weights have changed"


def test_size_is_the_axis_where_steps_are_unknown():
    models = pd.DataFrame({"step": [None, 5], "parameters": [10, 20]})
    assert trends.axis_of(models) == "parameters" and trends.axis_of(models[:1]) is None


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_grid(tmp_path, encoding):
    text = "models = ['a/m', 'b/m']\r\nrevisions = ['step1', 'step2']\r\nseeds = [1, 2, 1]\r\n"
    text += "system = 'Be brief.'"
    (tmp_path / "grid.toml").write_bytes(text.encode(encoding))
    runs = read_sweep(tmp_path / "grid.toml").runs(EXPERIMENTS)
    last = runs["b-m_step2_seed2"]
    assert last.system == "Be brief."
    assert len(runs) == 8 and (last.model, last.revision, last.seed) == ("b/m", "step2", 2)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("model = ['gpt2']", "Did you mean 'models'"),
        ("models = 'gpt2'", "valid list"),
        ("models = [gpt2]", "not valid TOML"),
        ("models = ['gpt2']\ndomains = ['year']", "Did you mean 'years'"),
        (f"models = ['gpt2']\nseeds = {list(range(1001))}", "at most 1000"),
        ("models = ['gpt2']\n[slurm]", "no sbatch"),
        ("models = ['gpt2', 'qwen']\nreference = 'gtp2'", "Unknown reference"),
        ("models = ['gpt2']\nseeds = [1, 2]\nreference = 'gpt2'", "has 2 runs"),
    ],
    ids=range(8),
)
def test_a_bad_file_is_refused_before_anything_is_written(
    command, tmp_path, monkeypatch, text, message
):
    monkeypatch.setattr(shutil, "which", lambda name: None)
    (tmp_path / "grid.toml").write_text(text)
    status, printed = command("sweep", tmp_path / "grid.toml", "--out", tmp_path / "out")
    assert status == 2 and message in printed and not (tmp_path / "out").exists()


def test_false_is_a_slurm_setting_and_zero_leaves_one_out(tmp_path, monkeypatch):
    scripts = []

    def instead_of_sbatch(cluster, *arguments):
        scripts.append(cluster._make_submission_file_text("python job", "1"))
        return [None]

    monkeypatch.setattr(shutil, "which", lambda name: name)
    monkeypatch.setattr(submitit.SlurmExecutor, "map_array", instead_of_sbatch)
    for slurm in ({}, {"use_srun": False, "gpus_per_node": 0}):
        list(_submitted({"job": print}, slurm, tmp_path))
    assert [("srun " in text, "--gpus" in text) for text in scripts] == [
        (True, True),
        (False, False),
    ]


def test_checkpoints_with_the_same_weights_are_flagged(tmp_path):
    """The second has other files but the same weights. The third differs in one weight."""
    network, runs, probes = (
        tiny.network(),
        [],
        [wm.Experiment(name="probes", measure=listed_probes.measure)],
    )
    for name, shard in {"first": "1MB", "resaved": "50KB", "nudged": "1MB"}.items():
        network.lm_head.weight.data[-1, -1] += 1e-4 * (name == "nudged")
        network.save_pretrained(tmp_path / name, max_shard_size=shard)
        tiny.tokenizer().save_pretrained(tmp_path / name)
        runs.append(tmp_path / f"{name}-run")
        settings = Settings.of(model=str(tmp_path / name), domains=["years"])
        measure(settings, probes, runs[-1]).save_manifest()
    runs.append(shutil.copytree(runs[2], tmp_path / "the-same-checkpoint-again"))
    caution, _ = compare(runs, [], probes, tmp_path / "compared").cautions
    assert caution.startswith("first and resaved are different checkpoints, but have the same")


def test_the_atlas_is_what_its_sweep_and_its_kept_tables_give(tmp_path, undrawn):
    sweeps = [read_sweep(ROOT / f"atlas/{name}.toml") for name in ("full", "quick")]
    settings = [run for sweep in sweeps for run in sweep.runs(EXPERIMENTS).values()]
    kept = [wm.open_run(folder) for folder in (ROOT / "atlas/runs").iterdir()]
    assert len(kept) == len(settings) and all(run.settings in settings for run in kept)
    runpy.run_path(ROOT / "atlas/make.py")["draw"](ROOT / "atlas", tmp_path)
    assert (tmp_path / "atlas.md").read_bytes() == (ROOT / "docs/atlas.md").read_bytes()
    result = wm.compare(
        [ROOT / "tests/runs/version_1", *kept], reference="gpt2", out=tmp_path / "o"
    )
    row = result.table.query("model == 'distilgpt2' and question == 'can_compare'").iloc[0]
    assert row.stimuli == "the same" and row.difference_low < row.difference < row.difference_high
