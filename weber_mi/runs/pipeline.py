"""Take the measurements that a run folder lacks."""

import gc
import hashlib
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import pandas as pd

from weber_mi.core.errors import NotApplicable, WeberError
from weber_mi.core.journal import Store, keeping
from weber_mi.core.progress import Step
from weber_mi.hooks.sources import Source, resolve
from weber_mi.runs import cache
from weber_mi.runs.folder import Manifest, ModelRecord, Run, earlier_run, locked, versions
from weber_mi.runs.journal import journal
from weber_mi.runs.measurement import Measurement
from weber_mi.runs.plan import plan
from weber_mi.runs.settings import Settings

if TYPE_CHECKING:
    from weber_mi.hooks.model import LanguageModel

METHOD_VERSION = 1
"""Raise it when a change to the code changes what a measurement returns."""


class _Weights(NamedTuple):
    dtype: str
    untrained: int | None
    quantise: int | None
    trust_remote_code: bool


def measure(settings: Settings, out: Path | None = None, step: Step = nullcontext) -> Run:
    """The model is loaded only if something is missing, and nothing is written before it loads.

    The manifest is replaced only at the end, so an interrupted run leaves the folder's earlier
    results whole, and its own work in the cache.
    """
    settings.check()
    source = resolve(settings.model, settings.revision)
    label = source.label + ("-untrained" if settings.untrained else "")
    out = out or Path("runs") / (label + ("-quick" if settings.quick else ""))
    with locked(out):
        return _measure(settings, source, label, out, step)


def _measure(settings: Settings, source: Source, label: str, out: Path, step: Step) -> Run:
    earlier = earlier_run(out, source.id, source.revision, settings.untrained)
    record = _record(source, label, settings, earlier)
    subject = settings.seed if settings.untrained else None
    run = Run(out, Manifest(settings=settings, model=record, versions=versions()))
    manifest, models = run.manifest, _OneModel(source, record, step)
    manifest.outputs = earlier.manifest.outputs if earlier else []

    def weights_for(dtype: str | None, twin: int | None) -> _Weights:
        seed = subject if twin is None else twin
        bits = settings.quantise if seed is None else None
        return _Weights(dtype or record.dtype, seed, bits, settings.trust_remote_code)

    if not earlier:
        # The plan depends on what kind of model this turns out to be.
        models.get(weights_for(None, None))
        run.save_manifest()
    for measurement in plan(run):
        weights = weights_for(measurement.dtype, measurement.twin)
        file = out / "cache" / _file_name(measurement, source, weights, record.device)
        if not cache.is_whole(file):
            if not set(measurement.stages) & set(settings.stages):
                continue
            with journal(out, file.stem) as kept:
                try:
                    cache.save(models.take(measurement, weights, kept), file)
                except (WeberError, RuntimeError, TypeError) as error:
                    manifest.failed[measurement.name] = _excuse(error, measurement, weights.dtype)
                    continue
        manifest.measurements[measurement.name] = file.name

    if earlier and not models.used:
        # Nothing was measured now, so the record of how it was measured still holds.
        record.device, manifest.versions = earlier.manifest.model.device, earlier.manifest.versions
    return run


def _excuse(error: Exception, measurement: Measurement, dtype: str) -> str:
    """Why the run goes on without a measurement. Any other error ends it."""
    if isinstance(error, NotApplicable):
        return str(error)
    if measurement.dtype is None and measurement.twin is None:
        raise error
    # A RuntimeError or a TypeError is how torch says that a device lacks a dtype.
    who = "The model" if measurement.twin is None else "An untrained twin"
    return f"{who} can't run in {dtype}: {error}"


def _record(source: Source, label: str, settings: Settings, earlier: Run | None) -> ModelRecord:
    # Imported here, so that a wrong name or folder is refused before torch is loaded.
    from weber_mi.hooks.devices import SPREAD, choose_device, choose_dtype
    from weber_mi.hooks.loading import load_kind

    device = choose_device(settings.device)
    known = earlier.manifest.model.model_dump() if earlier else {}
    kind = load_kind(source, settings.trust_remote_code)
    now = {"id": source.id, "revision": source.revision, "label": label, "kind": kind}
    how = {
        "dtype": choose_dtype(settings.dtype, device, kind),
        "device": SPREAD if settings.device == SPREAD else str(device),
    }
    return ModelRecord.model_validate(known | now | how)


class _OneModel:
    """Loads the model when it is first needed, and never holds two versions of it."""

    def __init__(self, source: Source, record: ModelRecord, step: Step) -> None:
        self.source, self.record, self.step = source, record, step
        self.held: dict[_Weights, LanguageModel] = {}
        self.used = False

    def take(self, measurement: Measurement, weights: _Weights, kept: Store) -> Any:
        lm = self.get(weights)
        with self.step(measurement.name.replace("/", " ")), keeping(kept):
            return measurement.take(lm)

    def get(self, weights: _Weights) -> "LanguageModel":
        if weights not in self.held:
            self.held.clear()
            gc.collect()
            how = "loading" if weights.untrained is None else "drawing an untrained"
            with self.step(f"{how} {self.source.label} in {weights.dtype}"):
                self.held[weights] = self._load(weights)
        return self.held[weights]

    def _load(self, weights: _Weights) -> "LanguageModel":
        from weber_mi.hooks.loading import load

        lm, record = load(self.source, device=self.record.device, **weights._asdict()), self.record
        shape = f"{lm.executor.n_blocks}x{lm.model.cfg.d_model}"
        record.architecture = f"{lm.executor.config.model_type} {shape}"
        # A twin may tie weights that the checkpoint doesn't, and it never comes first.
        record.parameters = record.parameters or lm.parameters
        bos = lm.encoder.bos
        record.bos = None if bos is None else lm.tokenizer.convert_ids_to_tokens(bos)
        record.chat_template = lm.encoder.has_chat_template
        self.used = True
        return lm


def _file_name(measurement: Measurement, source: Source, weights: _Weights, device: str) -> str:
    # Each kind of device draws other weights from the same seed.
    key, drawn_on = hashlib.sha256(), "" if weights.untrained is None else device.split(":")[0]
    for part in (
        METHOD_VERSION,
        source.name,
        *weights,
        drawn_on,
        measurement.name,
        *measurement.inputs,
    ):
        text = part.to_csv(lineterminator="\n") if isinstance(part, pd.DataFrame) else repr(part)
        key.update(text.encode() + b"\0")
    return cache.file_name(measurement.name, key.hexdigest()[:12])
