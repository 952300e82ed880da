"""What the five verdicts and the rival accounts measure, and the tables that they give."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from weber_mi.analyses.code_questions import TWINS
from weber_mi.analyses.rivals import rivals
from weber_mi.analyses.summaries import FEWEST_ITEMS
from weber_mi.analyses.tables import Tables
from weber_mi.analyses.verdicts import verdicts
from weber_mi.core.activations import Activations, Distances
from weber_mi.core.tabular import Tabular
from weber_mi.hooks.kinds import require_decoder
from weber_mi.runs.corpus_counts import read_counts
from weber_mi.runs.folder import Run
from weber_mi.runs.measurement import Measurement, capture
from weber_mi.runs.settings import Settings
from weber_mi.stimuli.probes import Probes, probes

if TYPE_CHECKING:
    from weber_mi.hooks.model import LanguageModel

STAGE = ("geometry",)
_FREQUENCY_PREFIX = "It was about"


def dense_measurements(settings: Settings) -> Iterator[Measurement]:
    for design in _designs(settings):
        if settings.specs[design.domain].dense:
            yield capture(f"{design.domain}/dense", design, STAGE)
        yield _frequencies(design, settings.counts)


def twin_measurements(settings: Settings) -> Iterator[Measurement]:
    """Twin by twin, so that each is drawn once. Their seeds follow the run's own."""

    def measurement(design: Probes, twin: int) -> Measurement:
        name, inputs = f"distances/{design.domain}/twins/{twin}", (design.table, design.items)
        return Measurement(
            name,
            STAGE,
            inputs,
            lambda lm: lm.capture(design).distances(),
            twin=settings.seed + twin,
        )

    designs = _designs(settings)
    return (measurement(design, twin) for twin in range(1, TWINS + 1) for design in designs)


def verdict_tables(run: Run, domain: str) -> Tables:
    """Without a dense design, as in the paper's data, the listed items have to do."""
    data, spec = judged(run, domain), run.manifest.settings.specs.get(domain)
    taken = run.names(f"trials/{domain}")
    tasks = [f"trials/{domain}/{task}" for task in (spec.tasks if spec else ())]
    trials = [run[name] for name in [name for name in tasks if name in taken] or taken]
    shifts = next((run[name] for name in run.names(f"shifts/{domain}")), None)
    if not (data or trials or shifts):
        return {}
    alike = f"activations/{domain}/dense" in run or not (spec and spec.dense)
    twins = (run[name] for name in run.names(f"distances/{domain}/twins") if alike)
    found = verdicts(data, twins=twins, trials=trials, shifts=shifts).tables()
    if data and len(set(data.values)) >= FEWEST_ITEMS:
        found |= rivals(data).tables()
    return found


def judged(run: Run, domain: str) -> Activations | Distances | None:
    """What the verdicts are about, with each item's frequency if that is known."""
    if not (found := list(filter(run.has_representations, (f"{domain}/dense", domain)))):
        return None
    data = run.representations(found[0])
    if (name := f"scores/{domain}/dense_frequency") in run:
        known = run[name].table.set_index("value")["frequency"]
        data = replace(data, items=data.items.assign(frequency=data.items["value"].map(known)))
    return data


def _designs(settings: Settings) -> list[Probes]:
    """The dense design, or else the listed items."""
    return [
        probes(domain, dense=bool(domain.dense), quick=settings.quick, seed=settings.seed)
        for domain in settings.specs.values()
    ]


def _frequencies(design: Probes, counts: str | None) -> Measurement:
    """Log counts from a corpus if they are given, or else the model's own log-probability."""
    name = f"scores/{design.domain}/dense_frequency"
    items: pd.DataFrame = design.items.drop_duplicates("value")[["text", "value"]]
    if counts and design.domain == "numerical":
        mentions = read_counts(Path(counts))[items["value"].astype(int) - 1]
        table = items.assign(frequency=np.log(mentions + 0.5))
        return Measurement(name, STAGE, (table,), lambda lm: Tabular(table))

    def take(lm: "LanguageModel") -> Tabular:
        require_decoder(lm.kind, "A frequency estimate")
        # The full stop keeps "1" from counting every number that begins with it.
        logp = lm.score(_FREQUENCY_PREFIX, [f" {text}." for text in items["text"]])
        return Tabular(items.assign(frequency=logp[0]))

    return Measurement(name, STAGE, (items, _FREQUENCY_PREFIX), take)
