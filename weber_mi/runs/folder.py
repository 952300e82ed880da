"""A run folder: its manifest, and the measurements and tables that it lists."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
from filelock import FileLock, Timeout
from pydantic import BaseModel

from weber_mi.core.activations import Activations, Distances
from weber_mi.core.arguments import explaining
from weber_mi.core.errors import InputError, unknown
from weber_mi.files.writing import read_csv
from weber_mi.runs import cache
from weber_mi.runs.keys import Key, parse_key
from weber_mi.runs.settings import Settings

if TYPE_CHECKING:
    from weber_mi.runs.analysis import Analysis

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
KEPT_IN_CACHE = (
    "The measurements stay in cache/. To get them back, repeat the earlier command with the "
    "version of weber-mi that ran it."
)
_SPARE = f"cache/.{MANIFEST}"
"""A copy of the manifest. It says whose measurements the cache holds if the first is lost."""
_LOCK = ".weber-mi.lock"
_OURS = (MANIFEST, "cache", "tables", "figures", "report.html")
_PACKAGES = ("weber-mi", "transformer-lens", "transformers", "torch", "numpy", "scipy", "pandas")


class ModelRecord(BaseModel):
    """What a manifest says of the model that was measured."""

    id: str
    revision: str
    label: str
    dtype: str
    device: str
    kind: str = "decoder"
    bos: str | None = None
    """The token that opens a probe sentence."""
    chat_template: bool | None = None
    architecture: str | None = None
    """The family, depth and width, which a base model shares with its tuned versions."""
    parameters: int | None = None
    weights: str | None = None
    """A digest of the weights as they were loaded."""
    blueprint: str | None = None
    """A digest of the config and the tokenizer, which are all that an untrained twin depends on."""
    speedups: dict[str, bool] | None = None
    """Each speed-up that could apply to the model, and whether it was used throughout."""
    tolerance: float | None = None
    """How far logits could be off and still pass the self-check, as a share of their spread."""


class Manifest(BaseModel):
    """The content of manifest.json: a run's settings, its model and its files."""

    format_version: int = FORMAT_VERSION
    settings: Settings
    model: ModelRecord
    versions: dict[str, str]
    measurements: dict[str, str] = {}
    """Each measurement's name and its file in cache/."""
    owners: dict[str, str] = {}
    """The experiment that took each measurement. Imports and the first release have none."""
    failed: dict[str, str] = {}
    """Why a measurement could not be taken, or doesn't apply to this model."""
    imported_from: str | None = None
    import_digest: str | None = None
    """A digest of the imported files and of the options that they were read with."""
    notes: list[str] = []
    """What a reader must know about imported data, or about the dtype and the device."""
    outputs: list[str] = []
    """The tables, figures and report that the last analysis wrote."""
    analysis: str | None = None
    """A digest of the tables and of all that they were made from: are they still current?"""
    finished: bool = True
    """False while the outputs are being replaced, when some may be old and some new."""


@dataclass(frozen=True)
class Stored:
    """A measurement in the cache, as an argument of a later one. Its file's name stands for it."""

    kind: str
    file: Path

    def load(self) -> Any:
        return cache.load(self.kind, self.file)


@explaining
@dataclass
class Run:
    """A run folder, from which to read measurements and tables without the model or torch.

    Args:
        path: The folder. `wm.open_run` and `wm.run` make a `Run` for you.
        manifest: Its settings, its model and the list of its files.

    Example:
        >>> run = wm.open_run("runs/years")
        >>> activations = run["activations/years"]
    """

    path: Path
    manifest: Manifest
    analysis_under_way: "Analysis | None" = field(
        default=None, init=False, repr=False, compare=False
    )
    """What workers began to analyse while the run measured. This is for the package's commands."""

    @property
    def settings(self) -> Settings:
        """The options that the run was made with, such as `seed` and `quick`."""
        return self.manifest.settings

    @property
    def domains(self) -> list[str]:
        """The names of the run's domains, and of any others that imported trials bring."""
        return list(dict.fromkeys([*self.settings.specs, *(k.domain for k in self.keys("trials"))]))

    def keys(self, kind: str, domain: str | None = None) -> list[Key]:
        """List the measurements of one kind.

        Args:
            kind: Such as "trials" or "activations".
            domain: The one domain to keep. By default, all.

        Returns:
            Their keys, each of which can index the run.

        Example:
            >>> run = wm.open_run("runs/years")
            >>> captures = [run[key] for key in run.keys("activations", "years")]
        """
        every = map(parse_key, self.manifest.measurements)
        return [key for key in every if key.kind == kind and domain in (None, key.domain)]

    def names(self, prefix: str) -> list[str]:
        """List the measurements whose names begin alike.

        Args:
            prefix: Such as "trials" or "steering/years".

        Returns:
            Their names.

        Example:
            >>> "activations/years" in wm.open_run("runs/years").names("activations")
            True
        """
        return [name for name in self.manifest.measurements if name.startswith(f"{prefix}/")]

    def __contains__(self, name: str | Key) -> bool:
        return str(name) in self.manifest.measurements

    def __getitem__(self, name: str | Key) -> Any:
        """A measurement, such as "activations/numerical" or "trials/numerical/cross_format"."""
        return self.stored(name).load()

    def stored(self, name: str | Key) -> Stored:
        """Refer to a measurement without reading it, for a `Measurement` that builds on it.

        Args:
            name: The measurement's name or key.

        Returns:
            A reference, whose `load()` reads it.

        Example:
            >>> states = wm.open_run("runs/years").stored("activations/years").load()
        """
        if name not in self:
            raise unknown("measurement", str(name), self.manifest.measurements)
        file = self.manifest.measurements[str(name)]
        return Stored(parse_key(str(name)).kind, self.path / "cache" / file)

    def has_representations(self, name: str) -> bool:
        """Say whether the run has activations or distances of a domain.

        Args:
            name: The domain's.

        Returns:
            Whether `representations` can read them.

        Example:
            >>> wm.open_run("runs/years").has_representations("spatial")
            False
        """
        return f"activations/{name}" in self or f"distances/{name}" in self

    def representations(self, name: str) -> Activations | Distances:
        """Read a domain's activations, or its distances if only those were imported.

        Args:
            name: The domain's.

        Returns:
            Either of the two, which the analyses take alike.

        Example:
            >>> found = wm.precision(wm.open_run("runs/years").representations("years"))
        """
        return self[f"distances/{name}" if f"distances/{name}" in self else f"activations/{name}"]

    def table(self, name: str) -> pd.DataFrame:
        """Read one of the run's tables.

        Args:
            name: That of a file in tables/, such as "geometry".

        Returns:
            The table. docs/run-folder.md says what a row of each is.

        Example:
            >>> table = wm.open_run("runs/years").table("precision")
        """
        known = [Path(file).stem for file in self.manifest.outputs if file.endswith(".csv")]
        if not self.manifest.finished:
            raise InputError(f"{self.path} was interrupted. Repeat the command that made it.")
        if name not in known:
            raise unknown("table", name, known)
        return read_csv(self.path / "tables" / f"{name}.csv")

    def fill(self, measurements: Mapping[str, Any]) -> None:
        """Store measurements that were made elsewhere. This is for the package's importers."""
        self.save_manifest()
        for index, (name, measurement) in enumerate(measurements.items()):
            self.manifest.measurements[name] = file = cache.file_name(name, str(index))
            cache.save(measurement, self.path / "cache" / file)
        self.save_manifest()

    def save_manifest(self) -> None:
        """Write the manifest and its spare copy. This is for the package's own commands."""
        for name in (MANIFEST, _SPARE):
            with cache.replacing(self.path / name) as temporary:
                temporary.write_text(self.manifest.model_dump_json(indent=2) + "\n", "utf-8")


def open_run(path: str | Path) -> Run:
    """Open the folder that `weber-mi run` or `weber-mi import` wrote.

    Args:
        path: The run folder.

    Returns:
        The run, whose tables and measurements are read when they are asked for.

    Example:
        >>> run = wm.open_run("runs/years")
        >>> table, states = run.table("precision"), run["activations/years"]
    """
    file = Path(path) / MANIFEST
    if not file.is_file():
        raise InputError(f"{path} is not a run: it has no {MANIFEST}. Give a run's --out folder.")
    return _opened(Path(path), file)


def _opened(path: Path, file: Path) -> Run:
    try:
        content = json.loads(file.read_text("utf-8"))
        stored_version = int(content["format_version"])
        if stored_version <= FORMAT_VERSION:
            return Run(path, Manifest.model_validate(content))
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{file} is damaged, or is not a weber_mi manifest. If this was a run, delete that "
            "file and repeat its command. Otherwise use another folder."
        ) from error
    raise InputError(
        f"{path} has format version {stored_version}, and this release reads up to "
        f"{FORMAT_VERSION}. Upgrade weber-mi."
    )


def earlier_run(path: Path, model_id: str, revision: str, untrained: bool = False) -> Run | None:
    """The run of this same model that the folder holds, if any. Anything else there is refused."""
    if manifests := [path / name for name in (MANIFEST, _SPARE) if (path / name).exists()]:
        run = _opened(path, manifests[0])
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
    # The first release kept no spare. Its files are still good: their names say what they hold.
    if not any(any(path.glob(f"cache/{kind}.*.{'[0-9a-f]' * 12}.*")) for kind in cache.KINDS):
        refuse_if_taken(path)
    return None


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Be the folder's only writer. The system releases the lock if the process is killed.

    A folder that was made only for the lock is removed again.
    """
    _require_folder(path)
    made = [folder for folder in (path, *path.parents) if not folder.exists()]
    path.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(path / _LOCK, timeout=0):
            for folder in (path / name for name in ("", "cache", "tables", "figures")):
                for left in folder.glob(f".*{cache.UNFINISHED}"):
                    left.unlink()
            try:
                yield
            finally:
                # Windows can't delete an open file, and filelock does so itself there.
                with suppress(OSError):
                    (path / _LOCK).unlink()
    except Timeout as error:
        raise InputError(
            f"Another command is writing to {path}. Wait for it, or choose another --out."
        ) from error
    finally:
        with suppress(OSError):
            for folder in made:
                folder.rmdir()


def _require_folder(path: Path) -> None:
    nearest = next(folder for folder in (path, *path.absolute().parents) if folder.exists())
    if not nearest.is_dir():
        raise InputError(f"{nearest} is a file. Give --out a folder.")


def refuse_if_taken(path: Path) -> None:
    """Refuse a folder in which our files would overwrite someone else's."""
    _require_folder(path)
    if taken := [name for name in _OURS if (path / name).exists()]:
        raise InputError(
            f"{path} already has its own {taken[0]}, which this command would write to. "
            "Nothing was changed. Choose another --out."
        )


def versions() -> dict[str, str]:
    """The installed versions of the packages on which results depend."""
    installed = {}
    for package in _PACKAGES:
        try:
            installed[package] = version(package)
        except PackageNotFoundError:
            continue
    return installed
