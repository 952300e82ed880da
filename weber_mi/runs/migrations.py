"""What earlier releases fixed: the names of their caches and owners, and the order of rows."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from weber_mi.runs import cache
from weber_mi.runs.folder import Run, Stored
from weber_mi.runs.measurement import Measurement
from weber_mi.stimuli.comparisons import Comparisons, later_columns
from weber_mi.stimuli.probes import Probes

RENAMED_OWNERS = {"paper_behaviour": "listed_tasks"}
"""An experiment in an older manifest, and the one that takes its measurements now."""
RELEASED_ROWS = (
    ("learned", "compressive", "logarithmic", "ratio_dependent", "causal"),
    ("webers_law", "crosses_units", "crosses_formats"),
)
"""Programs may count on the places of these rows in verdicts.csv. Each block goes by domain."""
_ADOPTED = ("activations", "distances", "scores", "trials", "steering", "shifts")
"""The digests of that release's other measurements left out some of what they depend on."""


def has_first_quick_design(run: Run) -> bool:
    """Whether a folder holds a quick run that the first release began, which recorded no owners."""
    manifest = run.manifest
    begun = bool(manifest.measurements) or "owners" not in manifest.model_fields_set
    return manifest.first_quick_design or (run.settings.quick and begun and not manifest.owners)


def former_description(measurement: Measurement) -> list[str] | None:
    """What the first release hashed of a measurement, if its file can be trusted."""
    ours = getattr(measurement.function, "__module__", "").startswith("weber_mi.")
    if not ours or measurement.key.kind not in _ADOPTED:
        return None
    return [
        part.to_csv(lineterminator="\n") if isinstance(part, pd.DataFrame) else repr(part)
        for part in _former_inputs(measurement)
    ]


def still_fits(measurement: Measurement, file: Path) -> bool:
    """Whether a file by the first release can serve. Its digest of shifts left out their layer."""
    if not cache.is_whole(file):
        return False
    if measurement.key.kind != "shifts":
        return True
    return set(cache.load("shifts", file).table["layer"]) == {measurement.arguments["layer"]}


def _former_inputs(measurement: Measurement) -> Iterator[Any]:
    for name, value in measurement.arguments.items():
        if isinstance(value, Probes):
            yield from (value.table, value.items)
        elif isinstance(value, Comparisons):
            yield from (value.table.drop(columns=later_columns(value.table)), value.continuation)
            if measurement.key.kind == "steering":
                yield value.towards
        elif isinstance(value, Stored):
            yield value.file.name
        elif name not in ("method", "layer"):  # The key has those, or `still_fits` checks.
            yield value
