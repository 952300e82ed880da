"""`weber-mi import`: a run folder of measurements that were made elsewhere."""

import warnings
from pathlib import Path
from typing import Any

from weber_mi.core.errors import InputError
from weber_mi.imports.states import STAND_IN, read_activations, read_rdms
from weber_mi.imports.trials import read_trials
from weber_mi.runs.folder import Manifest, ModelRecord, Run, earlier_run, locked, versions
from weber_mi.runs.settings import Settings
from weber_mi.stimuli.designs import plain
from weber_mi.stimuli.domain import get_domain

_REVISION = "imported"


def imported_run(
    out: Path,
    domain: str | None,
    activations: Path | None,
    rdms: Path | None,
    trials: Path | None,
    name: str | None,
    as_listed: bool = False,
) -> Run:
    """An earlier import in the folder is replaced."""
    files = [file for file in (activations, rdms, trials) if file]
    if not files or (activations and rdms):
        raise InputError("Give --activations or --rdms, or --trials, or one of each kind.")
    if not domain and (activations or rdms):
        raise InputError("Say which magnitudes these are, with --domain FILE.")
    name, spec = plain(name or files[0].stem), get_domain(domain) if domain else None
    subject = spec.name if spec else "imported"
    texts = [item.text for item in spec.items] if spec and as_listed else None
    found: dict[str, Any] = {}
    if spec and activations:
        found[f"activations/{subject}"] = read_activations(
            activations, spec, texts=texts, model=name
        )
    if spec and rdms:
        found[f"distances/{subject}"] = read_rdms(rdms, spec, texts=texts, model=name)
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
        for task, each in read_trials(trials, domain=spec or subject).items() if trials else ():
            found[f"trials/{task}"] = each
    with locked(out):
        earlier = earlier_run(out, name, _REVISION)
        manifest = Manifest(
            settings=Settings.of(model=name, domains=[spec] if spec else []),
            model=ModelRecord(id=name, revision=_REVISION, label=name, dtype="", device=""),
            versions=versions(),
            imported_from=", ".join(file.name for file in files),
            notes=[STAND_IN] * bool(rdms) + [str(each.message) for each in caught],
            outputs=earlier.manifest.outputs if earlier else [],
            finished=False,
        )
        run = Run(out, manifest)
        run.fill(found)
    return run
