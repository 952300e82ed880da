"""Take the measurements that a run folder lacks."""

import hashlib
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from weber_mi.hooks.sources import Source, resolve
from weber_mi.runs import cache
from weber_mi.runs.folder import Manifest, ModelRecord, Run, earlier_run, versions
from weber_mi.runs.plan import Measurement, plan
from weber_mi.runs.settings import Settings

if TYPE_CHECKING:
    from weber_mi.hooks.model import LanguageModel

METHOD_VERSION = 1
"""Raise it when a change to the code changes what a measurement returns."""
Step = Callable[[str], AbstractContextManager[object]]
"""Wraps each named piece of work, so that the caller can show its progress."""


def measure(settings: Settings, out: Path | None = None, step: Step = nullcontext) -> Run:
    """The model is loaded only if something is missing, and nothing is written before it loads.

    The manifest is replaced only at the end, so an interrupted run leaves the folder's earlier
    results whole, and its own finished measurements in the cache.
    """
    settings.check()
    source = resolve(settings.model, settings.revision)
    out = out or Path("runs") / (source.label + ("-quick" if settings.quick else ""))
    earlier = earlier_run(out, source.id, source.revision)
    run = Run(
        out, Manifest(settings=settings, model=_record(source, settings), versions=versions())
    )
    manifest, lm = run.manifest, None
    if earlier:
        manifest.outputs = earlier.manifest.outputs

    for measurement in plan(run):
        file = _file_name(measurement, source, manifest.model.dtype)
        if not (out / "cache" / file).exists():
            if not set(measurement.stages) & set(settings.stages):
                continue
            if lm is None:
                with step(f"loading {source.label}"):
                    lm = _load(source, manifest.model)
                if earlier is None:
                    run.save_manifest()
            with step(measurement.name.replace("/", " ")):
                cache.save(measurement.take(lm), out / "cache" / file)
        manifest.measurements[measurement.name] = file

    if lm is None and earlier:
        # Nothing was measured now, so the record of how it was measured still holds.
        manifest.model = earlier.manifest.model.model_copy(update={"dtype": manifest.model.dtype})
        manifest.versions = earlier.manifest.versions
    return run


def _record(source: Source, settings: Settings) -> ModelRecord:
    # Imported here, so that a wrong name or folder is refused before torch is loaded.
    from weber_mi.hooks.devices import choose_device, choose_dtype

    device = choose_device(settings.device)
    return ModelRecord(
        id=source.id,
        revision=source.revision,
        label=source.label,
        dtype=choose_dtype(settings.dtype, device),
        device=str(device),
    )


def _load(source: Source, record: ModelRecord) -> "LanguageModel":
    from weber_mi.hooks.loading import load

    lm = load(source, device=record.device, dtype=record.dtype)
    record.bos = lm.tokenizer.convert_ids_to_tokens(lm.encoder.bos)
    record.chat_template = lm.encoder.has_chat_template
    return lm


def _file_name(measurement: Measurement, source: Source, dtype: str) -> str:
    key = hashlib.sha256()
    for part in (METHOD_VERSION, source.name, dtype, measurement.name, *measurement.inputs):
        text = part.to_json(double_precision=15) if isinstance(part, pd.DataFrame) else repr(part)
        key.update(text.encode() + b"\0")
    kind = measurement.name.split("/")[0]
    return f"{measurement.name.replace('/', '.')}.{key.hexdigest()[:12]}{cache.suffix(kind)}"
