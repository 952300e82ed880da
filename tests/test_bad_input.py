"""Each mistake gets one message with its remedy, status 2, and no files."""

import json
import os
import shutil
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import torch

from weber_mi.hooks.engine import devices
from weber_mi.hooks.loading.sources import ALIASES


@pytest.fixture
def refused(command, tmp_path):
    def call(*arguments):
        status, printed = command("run", "--out", tmp_path / "run", *arguments)
        assert status == 2 and printed.count("Error:") == 1
        assert not (tmp_path / "run").exists()
        return printed

    return call


class Hub(BaseHTTPRequestHandler):
    """Answers as the hub does for gated and for unknown models, and notes what was asked."""

    def do_HEAD(self):
        self.server.asked.append(self.path)
        code = "GatedRepo" if "meta-llama" in self.path else "RepoNotFound"
        self.send_response(401)
        self.send_header("X-Error-Code", code)
        self.send_header("Content-Length", "0")
        self.end_headers()

    do_GET = do_HEAD

    def log_message(self, *args):
        pass


@pytest.fixture
def hub():
    server = HTTPServer(("127.0.0.1", 0), Hub)
    server.asked = []
    threading.Thread(target=server.serve_forever, daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def against(port, model, folder):
    environment = {"HF_ENDPOINT": f"http://127.0.0.1:{port}", "HF_HOME": str(folder / "hub")}
    # The hub's client would wait 23 seconds between its retries.
    code = "import time; time.sleep = lambda s: None; from weber_mi.cli.main import main; main()"
    done = subprocess.run(
        [sys.executable, "-c", code, "run", "--model", model],
        env={k: v for k, v in os.environ.items() if not k.startswith("HF_")} | environment,
        cwd=folder,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 2 and "Traceback" not in done.stderr
    assert not (folder / "runs").exists()
    return done.stderr


def test_a_gated_model(hub, tmp_path):
    assert "gated model" in (message := against(hub.server_port, "llama", tmp_path))
    assert "hf auth login" in message
    assert any(ALIASES["llama"][1] in path for path in hub.asked)


def test_an_unknown_model(hub, tmp_path):
    assert "No model named 'lama'" in against(hub.server_port, "lama", tmp_path)


def test_no_network(tmp_path):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        assert "can't be reached" in against(deaf.getsockname()[1], "gpt2", tmp_path)


def test_the_aliases_pin_the_papers_revisions(published):
    pinned = {
        name: model["commit_hash"] for name, model in published("config.json")["models"].items()
    }
    assert dict(ALIASES[alias] for alias in ("llama", "llama-base", "mistral")) == pinned


@pytest.mark.parametrize(
    ("arguments", "remedy"),
    [
        (["--device", "cuda:99"], "--device cpu"),
        (["--device", "gpu"], "cuda, mps, cpu"),
        (["--dtype", "int8"], "float16"),
        (["--only", "behavior"], "Did you mean 'behaviour'"),
        (["--domain", "year"], "Did you mean 'years'"),
        (["--counts", "absent.csv"], "There is no file absent.csv"),
        (["--column", "vaule=x"], "Did you mean 'value'"),
        (["--encoding", "polish"], "no encoding 'polish'"),
        (["--seed", "-1"], "between 0"),
        (["--revision", "main"], "Drop --revision"),
    ],
)
def test_a_wrong_option(refused, tiny_folder, arguments, remedy):
    assert remedy in refused("--model", tiny_folder, *arguments)


def test_a_model_too_large_for_memory(refused, tiny_folder, tmp_path):
    config = json.loads((tiny_folder / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"intermediate_size": 10**11}))
    assert "GiB for its weights" in refused("--model", tmp_path)


@pytest.mark.parametrize("lost", ["config.json", "model.safetensors", "tokenizer*"])
def test_an_incomplete_folder(refused, tiny_folder, tmp_path, lost):
    folder = shutil.copytree(tiny_folder, tmp_path / "m", ignore=shutil.ignore_patterns(lost))
    assert "tokenizer" in refused("--model", folder)


def test_weights_that_would_be_left_random(refused, tiny_folder, tmp_path):
    folder = shutil.copytree(tiny_folder, tmp_path / "m")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"num_hidden_layers": 4}))
    assert "would be random" in refused("--model", folder)


@pytest.mark.parametrize(
    ("cuda", "mps", "expected"),
    [(1, 0, ("cuda", "float16")), (0, 1, ("mps", "float16")), (0, 0, ("cpu", "float32"))],
)
def test_a_gpu_is_used_in_fp16_when_there_is_one(monkeypatch, cuda, mps, expected):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: cuda)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: cuda)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
    device = devices.choose_device(None)
    assert (device.type, devices.choose_dtype(None, device)) == expected
