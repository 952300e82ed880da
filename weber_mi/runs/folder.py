"""A run folder: its manifest, and the measurements and tables that it lists."""

import json
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import pandas as pd
from pydantic import BaseModel

from weber_mi.core.activations import Activations, Distances
from weber_mi.core.errors import InputError, unknown
from weber_mi.runs import cache
from weber_mi.runs.settings import Settings

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
_OURS = (MANIFEST, "cache", "tables", "figures", "report.html")
_PACKAGES = ("weber-mi", "transformer-lens", "transformers", "torch", "numpy", "scipy", "pandas")


class ModelRecord(BaseModel):
    id: str
    revision: str
    label: str
    dtype: str
    device: str
    bos: str | None = None
    """The token that opens a probe sentence."""
    chat_template: bool | None = None
    architecture: str | None = None
    """The same for a base model and its tuned versions."""
    parameters: int | None = None


class Manifest(BaseModel):
    format_version: int = FORMAT_VERSION
    settings: Settings
    model: ModelRecord
    versions: dict[str, str]
    measurements: dict[str, str] = {}
    """Each measurement's name and its file in cache/."""
    failed: dict[str, str] = {}
    """Why a control's or a twin's measurement could not be taken."""
    imported_from: str | None = None
    notes: list[str] = []
    """What a reader must know about imported data."""
    outputs: list[str] = []
    """The tables, figures and report that the last analysis wrote."""


@dataclass
class Run:
    """Reads a run's measurements and tables. It needs neither the model nor torch."""

    path: Path
    manifest: Manifest

    def names(self, prefix: str) -> list[str]:
        """The measurements under a prefix, such as "trials" or "steering/years"."""
        return [name for name in self.manifest.measurements if name.startswith(f"{prefix}/")]

    def __contains__(self, name: str) -> bool:
        return name in self.manifest.measurements

    def __getitem__(self, name: str) -> Any:
        """A measurement, such as "activations/numerical" or "trials/numerical/cross_format"."""
        if name not in self:
            raise unknown("measurement", name, self.manifest.measurements)
        return cache.load(
            name.split("/")[0], self.path / "cache" / self.manifest.measurements[name]
        )

    def has_representations(self, name: str) -> bool:
        return f"activations/{name}" in self or f"distances/{name}" in self

    def representations(self, name: str) -> Activations | Distances:
        """The activations of "numerical", say, or their distances if only those were imported."""
        return self[f"distances/{name}" if f"distances/{name}" in self else f"activations/{name}"]

    def table(self, name: str) -> pd.DataFrame:
        """One of tables/*.csv, such as "geometry"."""
        known = [Path(file).stem for file in self.manifest.outputs if file.endswith(".csv")]
        if name not in known:
            raise unknown("table", name, known)
        return pd.read_csv(self.path / "tables" / f"{name}.csv")

    def save_manifest(self) -> None:
        with cache.replacing(self.path / MANIFEST) as temporary:
            temporary.write_text(self.manifest.model_dump_json(indent=2) + "\n", "utf-8")


def open_run(path: str | Path) -> Run:
    """Open the folder that `weber-mi run` wrote."""
    file = Path(path) / MANIFEST
    if not file.is_file():
        raise InputError(f"{path} is not a run: it has no {MANIFEST}. Give a run's --out folder.")
    try:
        content = json.loads(file.read_text("utf-8"))
        found = int(content["format_version"])
        if found <= FORMAT_VERSION:
            return Run(Path(path), Manifest.model_validate(content))
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{file} is damaged, or is not a weber_mi manifest. Use another folder."
        ) from error
    raise InputError(
        f"{path} has format version {found}, and this release reads up to {FORMAT_VERSION}. "
        "Upgrade weber-mi."
    )


def earlier_run(path: Path, model_id: str, revision: str, untrained: bool = False) -> Run | None:
    """The run of this same model that the folder holds, if any. Anything else there is refused."""
    if (path / MANIFEST).exists():
        run = open_run(path)
        held = run.manifest.model
        if held.revision != revision:
            raise InputError(
                f"{path} holds a run of {held.id} (revision {held.revision[:12]}), not of "
                f"{model_id} ({revision[:12]}). Nothing was changed. Choose another --out."
            )
        if run.manifest.settings.untrained != untrained:
            raise InputError(
                f"{path} holds a run of the {'trained' if untrained else 'untrained'} {held.id}. "
                "Nothing was changed. Choose another --out."
            )
        return run
    refuse_if_taken(path)
    return None


def refuse_if_taken(path: Path) -> None:
    """Refuse a folder in which our files would overwrite someone else's."""
    nearest = next(folder for folder in (path, *path.absolute().parents) if folder.exists())
    if not nearest.is_dir():
        raise InputError(f"{nearest} is a file. Give --out a folder.")
    if taken := [name for name in _OURS if (path / name).exists()]:
        raise InputError(
            f"{path} already has its own {taken[0]}, which this command would write to. "
            "Nothing was changed. Choose another --out."
        )


def versions() -> dict[str, str]:
    found = {}
    for package in _PACKAGES:
        try:
            found[package] = version(package)
        except PackageNotFoundError:
            continue
    return found
