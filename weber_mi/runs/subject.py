"""The model that a run measures, in whichever weights a measurement asks for."""

import gc
from typing import TYPE_CHECKING, Any, NamedTuple

from weber_mi.core.progress import Step
from weber_mi.hooks.sources import Source
from weber_mi.runs.folder import ModelRecord
from weber_mi.runs.measurement import Measurement
from weber_mi.runs.settings import Settings

if TYPE_CHECKING:
    from weber_mi.hooks.model import LanguageModel


class _Weights(NamedTuple):
    dtype: str
    untrained: int | None
    quantise: int | None
    trust_remote_code: bool


class Subject:
    """Loads the model when it is first needed, and never holds two versions of it."""

    def __init__(self, source: Source, settings: Settings, step: Step) -> None:
        # Imported here, so that a wrong name or folder is refused before torch is loaded.
        from weber_mi.hooks.devices import SPREAD, choose_device, choose_dtype
        from weber_mi.hooks.loading import load_kind

        self.source, self.settings, self.step = source, settings, step
        device = choose_device(settings.device)
        self.kind = load_kind(source, settings.trust_remote_code)
        self.dtype = choose_dtype(settings.dtype, device, self.kind)
        self.device = SPREAD if settings.device == SPREAD else str(device)
        self.was_loaded = False
        self._held: dict[_Weights, LanguageModel] = {}

    def record(self, label: str, earlier: ModelRecord | None) -> ModelRecord:
        """What the manifest says of the model. It is loaded unless an `earlier` record has that."""
        known = earlier.model_dump() if earlier and earlier.architecture else self._describe()
        source = {"id": self.source.id, "revision": self.source.revision, "label": label}
        now = {"kind": self.kind, "dtype": self.dtype, "device": self.device}
        return ModelRecord.model_validate(known | source | now)

    def identity(self, measurement: Measurement) -> tuple[Any, ...]:
        """All that tells a measurement's weights from others."""
        weights = self._weights(measurement.dtype, measurement.twin)
        # Each kind of device draws other weights from the same seed.
        drawn_on = "" if weights.untrained is None else self.device.split(":")[0]
        return self.source.name, *weights, drawn_on

    def model(self, measurement: Measurement) -> "LanguageModel":
        return self._loaded(self._weights(measurement.dtype, measurement.twin))

    def _weights(self, dtype: str | None, twin: int | None) -> _Weights:
        settings, seed = self.settings, twin
        if twin is None and settings.untrained:
            seed = settings.seed
        bits = settings.quantise if seed is None else None
        return _Weights(dtype or self.dtype, seed, bits, settings.trust_remote_code)

    def _loaded(self, weights: _Weights) -> "LanguageModel":
        from weber_mi.hooks.loading import load

        if weights not in self._held:
            self._held.clear()
            gc.collect()
            how = "loading" if weights.untrained is None else "drawing an untrained"
            with self.step(f"{how} {self.source.label} in {weights.dtype}"):
                self._held[weights] = load(self.source, device=self.device, **weights._asdict())
            self.was_loaded = True
        return self._held[weights]

    def _describe(self) -> dict[str, Any]:
        lm = self._loaded(self._weights(None, None))
        shape, bos = f"{lm.executor.n_blocks}x{lm.model.cfg.d_model}", lm.encoder.bos
        return {
            "architecture": f"{lm.executor.config.model_type} {shape}",
            "parameters": lm.parameters,
            "bos": None if bos is None else lm.tokenizer.convert_ids_to_tokens(bos),
            "chat_template": lm.encoder.has_chat_template,
        }
