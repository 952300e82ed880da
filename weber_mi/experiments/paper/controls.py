"""The paper's controls: what else, besides magnitude, could explain its geometry?"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from weber_mi.core.activations import Distances
from weber_mi.core.tables import Tables, rows, stack
from weber_mi.experiments.paper import control_statistics as controls
from weber_mi.experiments.paper.control_statistics import Control
from weber_mi.experiments.paper.statistics.geometry import geometry
from weber_mi.experiments.shared import listed_probes
from weber_mi.figures import style
from weber_mi.figures.cells import domains_in_words, listed
from weber_mi.runs.experiment import Experiment, Section
from weber_mi.runs.folder import Run
from weber_mi.runs.keys import Key
from weber_mi.runs.measurement import Measurement, capture
from weber_mi.stimuli import controls as stimuli
from weber_mi.stimuli.domain import DEFAULT_DOMAINS, PAPER_DOMAINS, Domain, get_domain
from weber_mi.stimuli.probes import Probes, probes

if TYPE_CHECKING:
    from weber_mi.hooks.model import LanguageModel

_HALF = ("float16", "bfloat16")
NUMBERS = PAPER_DOMAINS[:1]
WITH_UNITS = PAPER_DOMAINS[1:]


_FREQUENCIES = Key("scores", "numerical", "frequency")


def word_frequencies(
    lm: "LanguageModel", words: pd.DataFrame, prefixes: Sequence[str]
) -> pd.DataFrame:
    """Estimate each word's frequency as the paper does: after its prefixes, with no ending."""
    return words.assign(logp=lm.frequency(words, prefixes, ending="")["frequency"])


def measure_frequencies(run: Run) -> Iterator[Measurement]:
    if "numerical" in run.settings.domains:
        numbers = get_domain("numerical").table()[["text", "value"]]
        nouns = pd.DataFrame({"text": stimuli.NOUNS, "value": np.nan})
        words = pd.concat([numbers, nouns], ignore_index=True)
        arguments = {"words": words, "prefixes": stimuli.FREQUENCY_PREFIXES}
        yield Measurement(_FREQUENCIES, word_frequencies, arguments)


def matched_nouns(run: Run, tables: Tables) -> Tables:
    """The noun that stands in for each number."""
    if _FREQUENCIES not in run:
        return {}
    return {"matched_nouns": controls.match_nouns(run[_FREQUENCIES].table)}


def measure(run: Run) -> Iterator[Measurement]:
    for name, domain in run.settings.specs.items():
        if name not in PAPER_DOMAINS:
            continue
        for variant, sentences in _variants(run, domain).items():
            dtype = variant if variant in _HALF else None
            key = Key("activations", name, variant)
            yield Measurement(key, capture, {"probes": sentences}, dtype)


def _variants(run: Run, domain: Domain) -> dict[str, Probes]:
    """The domain's probes, changed in the way that each control needs."""
    variants = {"final_token": stimuli.at_final_token(probes(domain))}
    if domain.name in WITH_UNITS:
        variants["single_unit"] = stimuli.in_base_unit(domain)
        variants["equivalents"] = stimuli.equivalents(domain)
        variants["equivalents_at_end"] = stimuli.at_final_token(variants["equivalents"])
        return variants
    variants["words"] = stimuli.as_words(domain)
    variants["shuffled"] = stimuli.shuffled(domain, run.settings.seed)
    if _FREQUENCIES in run:
        variants["nouns"] = stimuli.nouns(domain, controls.match_nouns(run[_FREQUENCIES].table))
    if not run.settings.untrained:
        variants |= dict.fromkeys(_HALF, stimuli.for_dtypes(domain))
    return variants


def analyse(run: Run, tables: Tables) -> Tables:
    """A row for every control, with the reason wherever it couldn't be made."""
    if not set(listed_probes.probed_domains(run)) & set(DEFAULT_DOMAINS):
        return {}
    settings = run.settings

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
            if absent := [data for data in needed if not run.has_representations(data)]:
                result = Control("not_applicable", _why_not(run, absent[0]))
            else:
                result = analyse(*(run.representations(data).distances() for data in needed))
            index = {"control": name, "domain": domain}
            summary = pd.DataFrame([index | {"status": result.status, "evidence": result.evidence}])
            layers = pd.DataFrame(index, result.layers.index).join(result.layers)
            parts.append({"controls": summary, "control_layers": layers})
    return stack(parts)


def _why_not(run: Run, name: str) -> str:
    manifest = run.manifest
    domain = name.split("/")[0]
    if manifest.imported_from:
        return "The imported data doesn't include the activations that this needs."
    if domain not in manifest.settings.domains:
        return f"The {domain} domain was not part of this run."
    if manifest.settings.untrained and name.endswith(_HALF):
        return "A randomly initialised model gets different weights in each dtype."
    needed = str(_FREQUENCIES) if name.endswith("nouns") else f"activations/{name}"
    return manifest.failed.get(needed, "The controls stage was not run.")


def cautions(run: Run, tables: Tables) -> Iterator[str]:
    if len(flagged := rows(tables, "controls", status="flagged")):
        nouns = flagged["domain"].map(lambda domain: domains_in_words([domain]))
        names = flagged["control"].str.replace("_", " ") + " (" + nouns + ")"
        yield (
            "These controls suggest that something other than magnitude shapes the geometry: "
            f"{listed(names)}."
        )


UNIQUE = {"unique_r2_log": "log distance", "unique_r2_digits": "digit count"}
_H1 = ("Spearman rho", {"log": "log", "linear": "linear"})
# Each control's axis label, and the measures that are drawn with their names.
_PANELS = {
    "digit_boundary": ("unique R²", UNIQUE),
    "single_token": (
        "R² of the log scale",
        {"r2_all": "all numbers", "r2_single_token": "one token"},
    ),
    "unit_boundary": (
        "similarity at the final token",
        {"equivalent_at_end": "same magnitude", "same_unit_at_end": "same unit"},
    ),
    "fp16_against_bf16": ("agreement", {"pearson": "Pearson", "spearman": "Spearman"}),
    "matched_nouns": ("rho with the log scale", {"numbers": "numbers", "nouns": "nouns"}),
    "shuffled_magnitudes": ("rho with the log scale", {"inserted": "inserted", "slot": "replaced"}),
}


def measures_by_layer(ax: Axes, layers: pd.DataFrame, names: Mapping[str, str]) -> Axes:
    for index, (measure, label) in enumerate(names.items()):
        look = {"color": style.COLOURS[index], "linestyle": ("-", "--")[index], "label": label}
        style.band(ax, layers[layers["measure"] == measure], "layer", "value", **look)
    style.layer_axis(ax, layers["layer"][layers["primary"]])
    return ax


@style.applied()
def figure(tables: Tables) -> style.Figure | None:
    if "control_layers" not in tables:
        return None
    made = tables["controls"].query("status != 'not_applicable'")
    figure, axes = style.flow("Controls and checks", len(made), columns=4)
    for ax, row in zip(axes, made.itertuples(), strict=True):
        label, names = _PANELS.get(row.control, _H1)
        layers = rows(tables, "control_layers", control=row.control, domain=row.domain)
        measures_by_layer(ax, layers, names).set_ylabel(label)
        ax.ticklabel_format(axis="y", useOffset=False)
        noun = domains_in_words([str(row.domain)])
        ax.set_title(f"{row.control.replace('_', ' ')} ({noun})\n{row.status}", pad=18)
        lines = ax.get_lines()
        above = (0.5, 0.97)
        ax.legend(handles=lines, loc="lower center", bbox_to_anchor=above, ncols=2, fontsize=8)
    return figure


WORD_FREQUENCIES = Experiment(
    name="word_frequencies",
    by_default=False,
    measure=measure_frequencies,
    analyse=matched_nouns,
    tables=("matched_nouns",),
    adopts=(str(_FREQUENCIES),),
)
EXPERIMENT = Experiment(
    name="paper_controls",
    part="paper",
    stage="controls",
    needs=(listed_probes.EXPERIMENT, WORD_FREQUENCIES),
    measure=measure,
    adopts=("activations/*/*",),
    analyse=analyse,
    tables=("controls", "control_layers"),
    cautions=cautions,
    sections=(
        Section(
            "Controls and checks",
            "These are the paper's six controls, and three further checks that it planned. The "
            "table lists only the flagged ones. A flag means that something other than magnitude "
            "shapes the geometry, or that H1 fails.",
            table="controls",
            show=lambda table: table[table["status"] == "flagged"].drop(columns="status"),
            draw=figure,
        ),
    ),
)
