import gc
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, max_examples=25, deadline=None, database=None)
settings.load_profile("seeded")

ROOT = Path(__file__).parents[1]
SLOW_FIXTURES = {"full_run", "real_model"}
SLOW_FILES = {
    "test_browser", "test_docs", "test_help", "test_package", "test_priors", "test_releases",
    "test_reproduce", "test_resuming", "test_run", "test_sweep", "test_tasks",
}  # fmt: skip
# Torch's imports make a million objects, which the collector would otherwise keep visiting.
gc.set_threshold(100_000)
# What a test patches would not reach worker processes.
os.environ["OMP_NUM_THREADS"] = "1"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share a costly fixture go to the same worker. GPT-2's are slow, but load fast."""
    for item in items:
        if item.path.stem in SLOW_FILES or SLOW_FIXTURES & set(item.fixturenames):
            item.add_marker(pytest.mark.slow)
        group = "run" if "full_run" in item.fixturenames else item.path.stem
        if group == "test_workbench":
            continue
        item.add_marker(pytest.mark.xdist_group(group))


def pytest_collection_finish():
    """A run collects garbage for each twin, and need not visit what the tests have imported."""
    gc.freeze()


def fuzzed(examples):
    """With FUZZ=50000 in the environment, a property gets that many fresh examples instead."""
    many = int(os.environ.get("FUZZ", 0))
    return settings(max_examples=many or examples, derandomize=not many)


def unavailable(reason):
    """Skip for a user, but fail in CI, where a skipped test would be a silent gap."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


def without_torch(*arguments):
    """Run the command in a process where importing torch is an error, and figures stay undrawn."""
    code = (
        "import sys\n"
        "class Refuse:\n"
        "    def find_spec(name, *rest):\n"
        "        assert name != 'torch'\n"
        "sys.meta_path.insert(0, Refuse)\n"
        "from weber_mi.figures import style\n"
        "style.settle, style.encoded = lambda figure: None, lambda figure, kind: kind.encode()\n"
        "from weber_mi.cli.main import main\n"
        "main()"
    )
    subprocess.run([sys.executable, "-c", code, *map(str, arguments)], check=True)


@pytest.fixture(scope="session")
def paper():
    folder = Path(os.environ.get("WEBER_PAPER_REPO", ROOT.parent / "shared" / "paper-data"))
    if not (folder / "stimuli").is_dir():
        unavailable("set WEBER_PAPER_REPO to a clone of github.com/synthiumjp/weber")
    return folder


@pytest.fixture(scope="session")
def published(paper):
    return lambda name: json.loads((paper / name).read_text("utf-8"))


@pytest.fixture(scope="session")
def real_model():
    """The id of a public model, once its weights are known to be at hand."""

    def fetch(name):
        from huggingface_hub import hf_hub_download

        try:
            hf_hub_download(name, "model.safetensors")
        except Exception as error:
            unavailable(f"{name} could not be downloaded: {type(error).__name__}")
        return name

    return fetch


@pytest.fixture(scope="session")
def tiny_folder(tmp_path_factory):
    import tiny

    return tiny.save(tmp_path_factory.mktemp("models") / "tiny-llama")


@pytest.fixture(scope="session")
def full_run(tiny_folder, tmp_path_factory):
    out = tmp_path_factory.mktemp("runs") / "full"
    call = [sys.executable, ROOT / "run_all.py", "--model", tiny_folder, "--out", out]
    few = ["--permutations", "999", "--resamples", "999"]
    done = subprocess.run([*call, "--device", "cpu", *few], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert str(out / "report.html") in done.stdout
    return out


@pytest.fixture
def undrawn(monkeypatch):
    """Figures are put together but saved empty: drawing takes most of a small run's time."""
    monkeypatch.setattr("weber_mi.figures.style.settle", lambda figure: None)
    monkeypatch.setattr("weber_mi.figures.style.encoded", lambda figure, kind: kind.encode())


@pytest.fixture
def without_sections(monkeypatch):
    """No figure is even put together."""
    monkeypatch.setattr("weber_mi.report.run.sections", lambda *given: ([], {}))


@pytest.fixture
def command(capsys):
    """Run the real entry point, and return its exit status and all that it printed."""
    from weber_mi.cli.main import main

    def call(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as ended:
            main([str(argument) for argument in arguments])
        return ended.value.code, "".join(capsys.readouterr())

    return call
