"""`weber-mi import`: a run folder of measurements that were made elsewhere."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Sequence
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
from weber_mi.stimuli.domain import get_domain
from weber_mi.stimuli.items import item_columns

_REVISION = "imported"


def imported_run(
    out: Path,
    domain: str | None,
    activations: Path | None,
    rdms: Path | None,
    trials: Path | None,
    name: str | None,
    as_listed: bool = False,
    options: TableOptions = UNSTATED,
    keys: Keys | None = None,
    standard: float | None = None,
    estimates: Path | None = None,
    pool: Sequence[str] = (),
    holds: Any = None,
) -> Run:
    """Read the files into a run folder, which is then ready to be analysed.

    An import may be repeated, with more data too. A folder that holds other data is refused.
    """
    files = [file for file in (activations, rdms, trials, estimates) if file]
    if not files or (activations and rdms):
        raise InputError(
            "Give --activations or --rdms, or --trials, or --estimates, or one of each kind."
        )
    if not trials and (keys or standard is not None):
        raise InputError("--keys and --standard go with --trials. Drop them.")
    if (pool and not (trials or estimates)) or (holds and not rdms):
        raise InputError("--pool goes with --trials or --estimates, and --holds with --rdms.")
    if not domain and (activations or rdms):
        raise InputError("Say which magnitudes these are, with --domain FILE.")
    name, found, read = plain(name or files[0].stem), dict[str, Any](), list[notes.Note]()
    with notes.listening(read.append):
        spec = get_domain(domain, options) if domain else None
        of_items = item_columns(spec.covariates if spec else ())
        options.check_columns([*COLUMNS, *ESTIMATE_COLUMNS, *of_items])
        texts = [item.text for item in spec.items] if spec and as_listed else None
        if spec and activations:
            states = read_activations(activations, spec, texts=texts, model=name)
            found[f"activations/{spec.name}"] = states
        if spec and rdms:
            stated = options.model_dump(exclude={"columns"})
            found[f"distances/{spec.name}"] = read_rdms(
                rdms, spec, texts=texts, model=name, holds=holds, **stated
            )
        if trials:
            stated = options.for_columns(COLUMNS).model_dump()
            tasks = read_trials(
                trials, domain=spec or "imported", keys=keys, standard=standard, pool=pool, **stated
            )
            found |= {f"trials/{task}": each for task, each in tasks.items()}
        if estimates:
            stated = options.for_columns(ESTIMATE_COLUMNS).model_dump()
            sets = read_estimates(estimates, domain=spec or "imported", pool=pool, **stated)
            found |= {f"estimates/{task}": each for task, each in sets.items()}
    settings = Settings.of(model=name, domains=[spec] if spec else [])
    manifest = Manifest(
        settings=settings.model_copy(update={"read": tuple(read)}),
        model=ModelRecord(id=name, revision=_REVISION, label=name, dtype="", device=""),
        versions=versions(),
        imported_from=", ".join(file.name for file in files),
        import_digest=digest(
            [
                *map(_digest, files),
                repr((spec, as_listed, options, keys, standard)),
                *([holds] if holds else []),
            ]
        ),
        notes=[STAND_IN] if rdms and not saved_kind(rdms) else [],
        finished=False,
    )
    with locked(out):
        earlier = earlier_run(out, name, _REVISION)
        if earlier and earlier.manifest.outputs:
            repeated = earlier.manifest.import_digest == manifest.import_digest
            if not (repeated or _held_by(earlier, found.values())):
                raise InputError(
                    f"{out} holds another import, of {earlier.manifest.imported_from}. Nothing was "
                    "changed. Choose another --out, or delete that folder."
                )
            manifest.outputs = earlier.manifest.outputs
        run = Run(out, manifest)
        run.fill(found)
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
