"""The manual's examples, commands and links."""

import inspect
import re
import runpy
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import typer

import tiny
import weber_mi as wm
from conftest import ROOT
from weber_mi.cli.main import app
from weber_mi.experiments import catalogue
from weber_mi.experiments.paper import hypotheses, precision
from weber_mi.hooks.loading.sources import resolve
from weber_mi.runs import pipeline

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
# These are slow, or need the network. They are only parsed here, and have tests of their own.
ELSEWHERE = re.compile(r"sweep|reproduce|atlas|priors|--dataset|check.*numerical")


SMALL = (
    replace(
        hypotheses.EXPERIMENT,
        needs=(),
        analyse=lambda *_: {"hypotheses": hypotheses.hypotheses({})},
        cautions=lambda *_: (),
    ),
    precision.EXPERIMENT,
    *(
        wm.Experiment(name=stage, stage=stage, needs=(precision.EXPERIMENT,))
        for stage in ("geometry", "behaviour", "thresholds", "causal", "heads")
    ),
)


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.S)


def commands(page):
    lines = (line.strip() for block in blocks(page, "sh") for line in block.splitlines())
    ours = (re.sub(r"^python run_all.py", "weber-mi run", line) for line in lines)
    return [shlex.split(line, comments=True)[1:] for line in ours if line.startswith("weber-mi")]


def having(content):
    return pytest.mark.parametrize("page", list(filter(content, PAGES)), ids=lambda page: page.stem)


@pytest.mark.filterwarnings("ignore:Clean and corrupt")
@having(lambda page: blocks(page, "python"))
def test_the_examples_run(page, tmp_path, monkeypatch):
    """On a tiny model with GPT-2's numbers of blocks and heads."""
    shape = {"num_hidden_layers": 12, "num_attention_heads": 12, "hidden_size": 48}

    def load(name, untrained=99):
        return wm.wrap(tiny.network(seed=untrained, **shape), tiny.tokenizer())

    monkeypatch.setattr(wm, "load", load)
    monkeypatch.chdir(tmp_path)
    exec("\n".join(blocks(page, "python")), scope := {})
    assert scope["wm"] is wm


@having(commands)
def test_the_commands_run(page, command, without_sections, tiny_folder, tmp_path, monkeypatch):
    """Every model is the tiny one, and a run has few experiments and draws nothing."""
    monkeypatch.setattr(pipeline, "resolve", lambda *given: resolve(tiny_folder))
    monkeypatch.setattr(catalogue, "EXPERIMENTS", SMALL)
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "stimuli", "stimuli")
    Path("shards").mkdir()
    numbers = " ".join(str(n) for n in range(1, 60) for _ in range(600 // n))
    files = {
        "notes.txt": numbers,
        "shards/a.txt": numbers,
        "counts.csv": "value,count\n" + "".join(f"{n},{600 // n}\n" for n in range(1, 60)),
        "mine.toml": "items = [1, 2, 4, 8, 16]",
        "trials.csv": "value_a,value_b,choice\n1,2,B\n4,2,A",
    }
    for name, text in files.items():
        Path(name).write_text(text)
    np.save("states.npy", np.random.default_rng(0).random((5, 4)))
    for name, *rest in commands(page):
        if ELSEWHERE.search(" ".join([name, *rest])):
            assert typer.main.get_command(app).commands[name].make_context(name, rest).params
        else:
            status, printed = command(name, *rest)
            assert status == 0, printed


def test_drawing_a_page_replaces_its_outputs_and_nothing_else(tmp_path):
    page = tmp_path / "page.md"
    (tmp_path / "figures").mkdir()
    template = (
        "```python\nx = 6\nprint(x)\n```\n\n```text\n{}```\n\nProse.\n\n"
        "```python\nfrom weber_mi.figures.style import Figure\nprint(7 * x)\nFigure()\n```\n\n"
        "```text\n{}```\n\n![Empty](figures/empty.png)\n"
    )
    page.write_text(template.format("stale\nlines\n", ""))
    runpy.run_path(str(ROOT / "docs/draw.py"))["draw"](page)
    assert page.read_text() == template.format("6\n", "42\n")
    assert (tmp_path / "figures/empty.png").read_bytes().startswith(b"\x89PNG")


def test_the_toml_of_your_own_variable(tmp_path):
    shutil.copy(ROOT / "stimuli/prices.csv", tmp_path)
    (tmp_path / "mine.toml").write_text(*blocks(ROOT / "docs/own-variable.md", "toml"))
    assert wm.comparisons(tmp_path / "mine.toml").table.prompt[0].startswith("Which costs more")


def test_every_link_leads_somewhere_and_every_page_is_in_the_readme():
    for page in PAGES:
        for link in re.findall(r"\]\((?!http)(.*?)\)", page.read_text("utf-8")):
            file, _, anchor = link.partition("#")
            target = page.parent / file if file else page
            assert target.exists(), (page.name, link)
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M) if anchor else [""]
            assert anchor in [re.sub(r"[^\w-]", "", h.lower().replace(" ", "-")) for h in headings]
    listed = [page for page in PAGES[1:] if page.stem not in ("index", "reference")]
    assert [page.name for page in listed if page.name not in PAGES[0].read_text("utf-8")] == []


def test_the_api_page_names_the_whole_interface():
    text = (ROOT / "docs/api.md").read_text("utf-8")
    methods = [f"lm.{name}" for name in dir(wm.LanguageModel) if not name.startswith("_")]
    assert [name for name in [*wm.__all__, *methods] if f"`{name}" not in text] == []
    assert all(getattr(wm, name).__name__ == name for name in wm.__all__)


def test_the_api_page_names_only_arguments_that_exist():
    text = re.sub(r"```.*?```", "", (ROOT / "docs/api.md").read_text("utf-8"), flags=re.S)
    owners = {"": wm, "lm": wm.LanguageModel, "Direction": wm.Direction, "Domain": wm.Domain}
    calls = re.findall(r"`(?:(lm|Direction|Domain)\.)?(\w+)\(([^`]*)\)`", text)
    checked, missing = 0, []
    for owner, name, arguments in calls:
        if (function := getattr(owners[owner], name, None)) is None:
            continue
        known = getattr(function, "model_fields", None) or inspect.signature(function).parameters
        shown = [argument.strip(" =") for argument in arguments.split(",")]
        # `capture` names its first argument after either thing that it takes.
        shown = [x for x in shown if x not in ("", "...") and (name, x) != ("capture", "task")]
        missing += [f"{name}({argument})" for argument in shown if argument not in known]
        checked += 1
    assert missing == [] and checked > 40
