"""`weber-mi import`: a run folder of measurements that were made elsewhere."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from weber_mi.core import notes
from weber_mi.core.activations import Activations
from weber_mi.core.errors import InputError
from weber_mi.core.estimates import Estimates
from weber_mi.core.saving import saved_kind
from weber_mi.core.tabular import Tabular
from weber_mi.experiments.shared.trials import NEVER
from weber_mi.files.options import UNSTATED, TableOptions
from weber_mi.imports.answers import Keys
from weber_mi.imports.estimates import COLUMNS as ESTIMATE_COLUMNS
from weber_mi.imports.estimates import read_estimates
from weber_mi.imports.states import STAND_IN, read_activations, read_rdms
from weber_mi.imports.trials import COLUMNS, read_trials
from weber_mi.runs.folder import Manifest, ModelRecord, Run, earlier_run, locked, versions
from weber_mi.runs.hashing import digest
from weber_mi.runs.settings import Settings
from weber_mi.stimuli.designs import plain
from weber_mi.stimuli.domain import Domain, get_domain
from weber_mi.stimuli.items import item_columns

_REVISION = "imported"


@dataclass(frozen=True)
class Import:
    """The files that `weber-mi import` was given, and what the user stated about them."""

    domain: str | None = None
    activations: Path | None = None
    rdms: Path | None = None
    trials: Path | None = None
    estimates: Path | None = None
    as_listed: bool = False
    options: TableOptions = UNSTATED
    keys: Keys | None = None
    standard: float | None = None
    pool: Sequence[str] = ()
    holds: Any = None

    @property
    def files(self) -> list[Path]:
        return [file for file in (self.activations, self.rdms, self.trials, self.estimates) if file]

    def check(self) -> None:
        """Refuse options that don't go together."""
        if not self.files or (self.activations and self.rdms):
            raise InputError(
                "Give --activations or --rdms, or --trials, or --estimates, or one of each kind."
            )
        if not self.trials and (self.keys or self.standard is not None):
            raise InputError("--keys and --standard go with --trials. Drop them.")
        if self.pool and not (self.trials or self.estimates):
            raise InputError("--pool goes with --trials or --estimates. Drop it.")
        if self.holds and not self.rdms:
            raise InputError("--holds goes with --rdms. Drop it.")
        if not self.domain and (self.activations or self.rdms):
            raise InputError("Say which magnitudes these are, with --domain FILE.")

    def measurements(self, spec: Domain | None, model: str) -> dict[str, Any]:
        """Read each file, and name what it holds as a run's measurements."""
        item_names = item_columns(spec.covariates if spec else ())
        self.options.check_columns([*COLUMNS, *ESTIMATE_COLUMNS, *item_names])
        measurements: dict[str, Any] = {}
        texts = [item.text for item in spec.items] if spec and self.as_listed else None
        if spec and self.activations:
            activations = read_activations(self.activations, spec, texts=texts, model=model)
            measurements[f"activations/{spec.name}"] = activations
        if spec and self.rdms:
            stated = self.options.model_dump(exclude={"columns"})
            rdms = read_rdms(self.rdms, spec, texts=texts, model=model, holds=self.holds, **stated)
            measurements[f"distances/{spec.name}"] = rdms
        shared: dict[str, Any] = {"domain": spec or "imported", "pool": self.pool}
        if self.trials:
            stated = self.options.for_columns(COLUMNS).model_dump() | shared
            by_task = read_trials(self.trials, keys=self.keys, standard=self.standard, **stated)
            for task, trials in by_task.items():
                measurements[f"trials/{task}"] = trials
        if self.estimates:
            stated = self.options.for_columns(ESTIMATE_COLUMNS).model_dump() | shared
            for task, estimates in read_estimates(self.estimates, **stated).items():
                measurements[f"estimates/{task}"] = estimates
        return measurements

    def digest(self, spec: Domain | None) -> str:
        """Digest the files and the options, to tell a repeat of an import from another."""
        stated = repr((spec, self.as_listed, self.options, self.keys, self.standard))
        return digest([*map(_digest, self.files), stated, *filter(None, [self.holds])])


def imported_run(out: Path, given: Import, name: str | None) -> Run:
    """Read the files into a run folder, which is then ready to be analysed.

    An import may be repeated, with more data too. A folder that holds other data is refused.
    """
    given.check()
    name = plain(name or given.files[0].stem)
    read: list[notes.Note] = []
    with notes.listening(read.append):
        spec = get_domain(given.domain, given.options) if given.domain else None
        measurements = given.measurements(spec, name)
    settings = Settings.of(model=name, domains=[spec] if spec else [])
    manifest = Manifest(
        settings=settings.model_copy(update={"read": tuple(read)}),
        model=ModelRecord(id=name, revision=_REVISION, label=name, dtype="", device=""),
        versions=versions(),
        imported_from=", ".join(file.name for file in given.files),
        import_digest=given.digest(spec),
        notes=[STAND_IN] if given.rdms and not saved_kind(given.rdms) else [],
        finished=False,
    )
    with locked(out):
        earlier = earlier_run(out, name, _REVISION)
        if earlier and earlier.manifest.outputs:
            repeated = earlier.manifest.import_digest == manifest.import_digest
            if not (repeated or _held_by(earlier, measurements.values())):
                raise InputError(
                    f"{out} holds another import, of {earlier.manifest.imported_from}. Nothing was "
                    "changed. Choose another --out, or delete that folder."
                )
            manifest.outputs = earlier.manifest.outputs
        run = Run(out, manifest)
        run.fill(measurements)
    return run


def _held_by(earlier: Run, measurements: Iterable[Any]) -> bool:
    """Whether new measurements hold all of an earlier import's data, so that nothing is lost.

    The files' digest can't tell: an earlier release kept another, or none.
    """
    return _data(earlier[name] for name in earlier.manifest.measurements) <= _data(measurements)


def _data(measurements: Iterable[Any]) -> Counter[Any]:
    """How often each trial, each estimate and each array occurs."""
    data: Counter[Any] = Counter()
    for measured in measurements:
        if isinstance(measured, Estimates):
            answers = measured.table[["value", "estimate", "weight"]].fillna(float("inf"))
            data.update(answers.itertuples(index=False, name=None))
        elif isinstance(measured, Tabular):
            table = measured.table
            answers = (table["logp_a"] - table["logp_b"]).clip(NEVER, -NEVER).round(6)
            data.update(zip(table["value_a"], table["value_b"], table["key"], answers, strict=True))
        else:
            array = measured.states if isinstance(measured, Activations) else measured.cosine
            data[hashlib.sha256(array.tobytes()).digest()] += 1
    return data


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
