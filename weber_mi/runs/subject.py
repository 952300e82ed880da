"""The model that a run measures, in whichever weights a measurement asks for."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

from weber_mi.core import notes
from weber_mi.core.progress import Step
from weber_mi.hooks.errors import in_bfloat16
from weber_mi.hooks.loading.sources import Source
from weber_mi.runs.experiment import is_built_in
from weber_mi.runs.folder import ModelRecord
from weber_mi.runs.hashing import digest
from weber_mi.runs.measurement import Measurement
from weber_mi.runs.settings import Settings

if TYPE_CHECKING:
    from weber_mi.hooks.model import LanguageModel


class _Weights(NamedTuple):
    dtype: str
    untrained: int | None
    quantise: int | None
    trust_remote_code: bool


@contextmanager
def _without_bars() -> Iterator[None]:
    """Hide transformers' bars for loading weights. Those of a download stay."""
    from transformers.utils.logging import EmptyTqdm, set_tqdm_hook

    earlier = set_tqdm_hook(lambda bar, args, options: EmptyTqdm(*args, **options))
    try:
        yield
    finally:
        set_tqdm_hook(earlier)


def slower(record: ModelRecord) -> list[str]:
    """The note, if one is due, for a model that could not take every speed-up."""
    if not (lost := _lost(record)):
        return []
    return [
        f"{record.label} in {record.dtype} is measured without the speed-ups {', '.join(lost)}, "
        "which could not be shown to leave its logits unchanged. That costs only time."
    ]


def _lost(record: ModelRecord) -> list[str]:
    return [name for name, used in (record.speedups or {}).items() if not used]


def _blueprint(lm: "LanguageModel") -> str:
    config = lm.executor.config.to_dict()
    tokenizer = lm.tokenizer
    shape = {
        name: x
        for name, x in config.items()
        if name not in ("_name_or_path", "transformers_version")
    }
    vocabulary = tokenizer.backend_tokenizer.to_str()
    return digest(
        [repr(sorted(shape.items())), vocabulary, repr((tokenizer.chat_template, lm.encoder.bos))]
    )


class Subject:
    """Loads the model when it is first needed, and never holds two versions of it."""

    def __init__(
        self, source: Source, settings: Settings, step: Step, earlier_notes: Sequence[str] = ()
    ) -> None:
        # Imported here, so that a wrong name or folder is refused before torch is loaded.
        from weber_mi.hooks.engine import devices
        from weber_mi.hooks.loading.load import load_kind

        self.source = source
        self.settings = settings
        self.step = step
        device = devices.choose_device(settings.device)
        spread = settings.device == devices.SPREAD
        self.kind = load_kind(source, settings.trust_remote_code)
        self.dtype = devices.choose_dtype(settings.dtype, device, self.kind)
        self.device = devices.SPREAD if spread else str(device)
        self.notes = devices.device_cautions(device)
        """What the report must say of the device and the dtype."""
        self.was_loaded = False
        self._held: dict[_Weights, LanguageModel] = {}
        self._lent = False
        """Whether a user's function has had the held model, and so may have kept it."""
        self._tokenizer: Any = None
        notes.tell(f"{source.label} in {self.dtype} on {devices.described(device, spread)}")
        if in_bfloat16(source.label) in earlier_notes:
            self.fall_back()

    def fall_back(self) -> bool:
        """Turn from FP16 to BF16, unless FP16 was asked for. Returns whether it did."""
        if self.settings.dtype is not None or self.dtype != "float16":
            return False
        self.dtype = "bfloat16"
        note = in_bfloat16(self.source.label)
        self.notes.append(note)
        notes.tell("", note)
        return True

    def record(self, label: str, earlier: ModelRecord | None) -> ModelRecord:
        """What the manifest says of the model. It is loaded unless an `earlier` record has that."""
        known = earlier.model_dump() if earlier and earlier.architecture else self._describe()
        source = {"id": self.source.id, "revision": self.source.revision, "label": label}
        now = {"kind": self.kind, "dtype": self.dtype, "device": self.device}
        if earlier and earlier.dtype != self.dtype:
            known |= {"speedups": None, "tolerance": None}
        return ModelRecord.model_validate(known | source | now)

    def add_checks(self, record: ModelRecord) -> None:
        """Record what the model's self-checks have found so far, if its own weights are loaded."""
        if (lm := self._held.get(self._weights(None, None))) and not lm.executor.overflow:
            lost_before = set(_lost(record))
            record.speedups = lm.executor.speedups.used
            record.tolerance = round(lm.executor.reference.tolerance(lm.executor.dtype), 4)
            if set(_lost(record)) - lost_before:
                notes.tell("", *slower(record))

    def identity(self, measurement: Measurement) -> tuple[Any, ...]:
        """All that tells a measurement's weights from others of the same source."""
        weights = self._weights(measurement.dtype, measurement.twin)
        # Each kind of device draws other weights from the same seed.
        drawn_on = "" if weights.untrained is None else self.device.split(":")[0]
        # Releases up to 0.3 rounded an 8-bit model's activations too, which gave other results.
        rounded = ("weights only",) if weights.quantise == 8 else ()
        return *weights, drawn_on, *rounded

    def model(self, measurement: Measurement) -> "LanguageModel":
        lm = self._loaded(self._weights(measurement.dtype, measurement.twin))
        self._lent = self._lent or not is_built_in(measurement.function)
        return lm

    def _weights(self, dtype: str | None, twin: int | None) -> _Weights:
        settings = self.settings
        seed = twin
        if twin is None and settings.untrained:
            seed = settings.seed
        bits = settings.quantise if seed is None else None
        return _Weights(dtype or self.dtype, seed, bits, settings.trust_remote_code)

    def _loaded(self, weights: _Weights) -> "LanguageModel":
        if weights not in self._held:
            how = "loading" if weights.untrained is None else "drawing a randomly initialised"
            with self.step(f"{how} {self.source.label} in {weights.dtype}"), _without_bars():
                lm = self._redrawn(weights) or self._loaded_afresh(weights)
            self._held = {weights: lm}
            self._tokenizer = lm.tokenizer
            self._lent = False
            self.was_loaded = True
        return self._held[weights]

    def _redrawn(self, weights: _Weights) -> "LanguageModel | None":
        """Draw random weights into the held model's bridge, if no one else can be using it."""
        from weber_mi.hooks.loading.load import redraw

        held = next(iter(self._held), None)
        seed = weights.untrained
        if held is None or seed is None or held.dtype != weights.dtype or self._lent:
            return None
        return redraw(self._held.pop(held), self.source, seed, weights.trust_remote_code)

    def _loaded_afresh(self, weights: _Weights) -> "LanguageModel":
        from weber_mi.hooks.loading.load import load

        self._held.clear()
        options = {"device": self.settings.device, "tokenizer": self._tokenizer}
        return load(self.source, **options, **weights._asdict())

    def _describe(self) -> dict[str, Any]:
        from weber_mi.hooks.loading.checkpoints import weights_digest

        lm = self._loaded(self._weights(None, None))
        shape = f"{lm.executor.n_blocks}x{lm.model.cfg.d_model}"
        bos = lm.encoder.bos
        return {
            "architecture": f"{lm.executor.config.model_type} {shape}",
            "parameters": lm.parameters,
            "weights": weights_digest(lm.model),
            "blueprint": _blueprint(lm),
            "bos": None if bos is None else lm.tokenizer.convert_ids_to_tokens(bos),
            "chat_template": lm.encoder.has_chat_template,
        }
