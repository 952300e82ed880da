"""The wheel, as a stranger gets it."""

import ast
import os
import subprocess
import sys
import sysconfig
import tomllib
import venv
import zipfile
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from conftest import ROOT

PIP = [sys.executable, "-m", "pip", "--quiet"]
SOURCES = [p for p in ROOT.glob("weber_mi/**/*.*") if "__pycache__" not in p.parts]


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    build = ["wheel", "--no-deps", "--no-build-isolation", "--wheel-dir", folder, ROOT]
    subprocess.run([*PIP, *build], check=True)
    return next(folder.glob("*.whl"))


def test_it_holds_the_package_with_its_data_and_nothing_else(wheel):
    held = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    assert held == {path.relative_to(ROOT).as_posix() for path in SOURCES}
    assert {"weber_mi/py.typed", "weber_mi/stimuli/domains/years.toml"} <= held


def test_whatever_it_imports_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    extras = [
        each for name in ("sweep", "quantise") for each in project["optional-dependencies"][name]
    ]
    declared = {canonicalize_name(Requirement(r).name) for r in project["dependencies"] + extras}
    trees = [ast.parse(path.read_bytes()) for path in SOURCES if path.suffix == ".py"]
    nodes = [node for tree in trees for node in ast.walk(tree)]
    names = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    names += [each.name for node in nodes if isinstance(node, ast.Import) for each in node.names]
    outside = {name.split(".")[0] for name in names} - sys.stdlib_module_names - {"weber_mi"}
    owners = packages_distributions()
    assert {n for n in outside if not declared & set(map(canonicalize_name, owners[n]))} == set()


def test_it_runs_outside_the_checkout_in_an_ascii_locale(wheel, tiny_folder, tmp_path):
    """The new environment borrows our dependencies, but not our editable install."""
    venv.create(home := tmp_path / "env")
    paths = sysconfig.get_paths("venv", {"base": home, "platbase": home})
    subprocess.run([*PIP, "--python", home, "install", "--no-deps", wheel], check=True)
    Path(paths["purelib"], "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0", "PYTHONPATH": ""}
    options = ["--domain", ROOT / "stimuli/distances_ru.toml"]
    for call in (["check"], ["run", "--model", tiny_folder, "--quick", "--only", "precision"]):
        command = [Path(paths["scripts"], "weber-mi"), *call, *options]
        subprocess.run(command, cwd=tmp_path, env=os.environ | ascii_only, check=True)
    assert "900 км" in (tmp_path / "runs/tiny-llama-quick/tables/rdm.csv").read_text("utf-8")
