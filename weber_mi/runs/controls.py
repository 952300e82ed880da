"""What each control measures, and which analysis reads it."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from weber_mi.analyses import controls
from weber_mi.analyses.controls import Control
from weber_mi.analyses.geometry import geometry
from weber_mi.analyses.tables import Tables, stack
from weber_mi.core.activations import Distances
from weber_mi.core.tabular import Tabular
from weber_mi.hooks.kinds import require_decoder
from weber_mi.runs.folder import Run
from weber_mi.runs.measurement import Measurement, capture
from weber_mi.stimuli import controls as stimuli
from weber_mi.stimuli.domain import PAPER_DOMAINS, Domain, get_domain
from weber_mi.stimuli.probes import probes

if TYPE_CHECKING:
    from weber_mi.hooks.model import LanguageModel

STAGE = ("controls",)
_HALF = ("float16", "bfloat16")
NUMBERS, WITH_UNITS = PAPER_DOMAINS[:1], PAPER_DOMAINS[1:]


def control_measurements(run: Run) -> Iterator[Measurement]:
    """Those that need the model in another dtype come last, since each loads it again."""
    settings = run.manifest.settings
    for domain in (get_domain(name) for name in settings.specs if name in PAPER_DOMAINS):
        variants = {"final_token": stimuli.at_final_token(probes(domain))}
        if domain.name in NUMBERS:
            variants["words"] = stimuli.as_words(domain)
            variants["shuffled"] = stimuli.shuffled(domain, settings.seed)
        else:
            variants["single_unit"] = stimuli.in_base_unit(domain)
            variants["equivalents"] = stimuli.equivalents(domain)
            variants["equivalents_at_end"] = stimuli.at_final_token(variants["equivalents"])
        for variant, sentences in variants.items():
            yield capture(f"{domain.name}/{variant}", sentences, STAGE)
    if "numerical" in settings.domains:
        numbers = get_domain("numerical")
        yield (frequencies := _frequencies(numbers))
        if frequencies.name in run:
            matches = controls.match_nouns(run[frequencies.name].table)
            yield capture("numerical/nouns", stimuli.nouns(numbers, matches), STAGE)
        for dtype in () if settings.untrained else _HALF:
            yield capture(f"numerical/{dtype}", stimuli.for_dtypes(numbers), STAGE, dtype)


def _frequencies(numbers: Domain) -> Measurement:
    nouns = pd.DataFrame({"text": stimuli.NOUNS, "value": np.nan})
    words = pd.concat([numbers.table()[["text", "value"]], nouns], ignore_index=True)

    def take(lm: "LanguageModel") -> Tabular:
        require_decoder(lm.kind, "A frequency estimate")
        logp = lm.score(stimuli.FREQUENCY_PREFIXES, [f" {text}" for text in words["text"]])
        return Tabular(words.assign(logp=logp.mean(axis=0)))

    return Measurement(
        "scores/numerical/frequency", STAGE, (words, stimuli.FREQUENCY_PREFIXES), take
    )


def control_tables(run: Run) -> Tables:
    """A row for every control, with the reason wherever it couldn't be made."""
    settings = run.manifest.settings

    def h1_again(distances: Distances) -> Control:
        shape = geometry(
            distances, rivals={}, permutations=settings.permutations, seed=settings.seed
        )
        return controls.h1_again(shape)

    # Each control's domains, the variants that it reads ("" is the domain's own), and its analysis.
    made: dict[str, tuple[tuple[str, ...], tuple[str, ...], Callable[..., Control]]] = {
        "digit_boundary": (NUMBERS, ("",), controls.digit_boundary),
        "single_token": (NUMBERS, ("",), controls.single_token),
        "unit_boundary": (
            WITH_UNITS,
            ("equivalents", "equivalents_at_end"),
            controls.unit_boundary,
        ),
        "fp16_against_bf16": (NUMBERS, _HALF, controls.dtype_agreement),
        "matched_nouns": (NUMBERS, ("nouns", ""), controls.matched_nouns),
        "shuffled_magnitudes": (NUMBERS, ("shuffled",), controls.shuffled_magnitudes),
        "number_words": (NUMBERS, ("words",), h1_again),
        "final_token": (PAPER_DOMAINS, ("final_token",), h1_again),
        "single_unit": (WITH_UNITS, ("single_unit",), h1_again),
    }
    parts = []
    for name, (domains, variants, analyse) in made.items():
        for domain in domains:
            needed = [f"{domain}/{variant}".rstrip("/") for variant in variants]
            if absent := [each for each in needed if not run.has_representations(each)]:
                result = Control("not_applicable", _why_not(run, absent[0]))
            else:
                result = analyse(*(run.representations(each).distances() for each in needed))
            index = {"control": name, "domain": domain}
            summary = pd.DataFrame([index | {"status": result.status, "evidence": result.evidence}])
            layers = pd.DataFrame(index, result.layers.index).join(result.layers)
            parts.append({"controls": summary, "control_layers": layers})
    return stack(parts)


def _why_not(run: Run, name: str) -> str:
    manifest, domain = run.manifest, name.split("/")[0]
    if manifest.imported_from:
        return "The imported data doesn't include the states that this needs."
    if domain not in manifest.settings.domains:
        return f"The {domain} domain was not part of this run."
    if manifest.settings.untrained and name.endswith(_HALF):
        return "An untrained model draws other weights in each dtype."
    needed = "scores/numerical/frequency" if name.endswith("nouns") else f"activations/{name}"
    return manifest.failed.get(needed, "The controls stage was not run.")
