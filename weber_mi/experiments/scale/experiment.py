"""The code for magnitude: is it learned, on which scale is it, and which account fits best?"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from weber_mi.core.activations import Activations, Distances
from weber_mi.core.estimate import Estimate
from weber_mi.core.questions import Judgement, Results, results
from weber_mi.core.tables import Tables, rows
from weber_mi.experiments.scale.figures import lines_figure
from weber_mi.experiments.scale.fits import TOLERANCE, FittedCode
from weber_mi.experiments.scale.questions import TWINS, judge_code, judge_fitted
from weber_mi.experiments.scale.ranges import other_ranges, range_row
from weber_mi.experiments.scale.rivals import compared_rivals, fitted_gaps, joint_winners
from weber_mi.experiments.scale.robustness import robustness
from weber_mi.experiments.scale.summaries import FEWEST_ITEMS
from weber_mi.experiments.scale.summary import QUESTIONS
from weber_mi.experiments.shared import listed_probes
from weber_mi.experiments.shared.wording import span_text
from weber_mi.figures.cells import listed, picked
from weber_mi.figures.explorer import packed_distances
from weber_mi.files.counts import read_counts
from weber_mi.hooks.kinds import require_decoder
from weber_mi.runs.experiment import Experiment, Finding, Section
from weber_mi.runs.folder import Run
from weber_mi.runs.keys import Key
from weber_mi.runs.measurement import Measurement, capture
from weber_mi.runs.settings import Settings
from weber_mi.stimuli.dense import is_open_ended, larger_items
from weber_mi.stimuli.domain import Domain
from weber_mi.stimuli.openings import (
    BY_SENTENCE,
    OPENINGS,
    endings,
    frequency_table,
    with_frequencies,
)
from weber_mi.stimuli.probes import Probes, cross, probes

if TYPE_CHECKING:
    from weber_mi.hooks.model import LanguageModel

QUICK_OPENINGS = 4


def distances(lm: "LanguageModel", probes: Probes) -> Distances:
    """The distances alone, which are all that a run keeps of a twin."""
    return lm.capture(probes).distances()


def own_frequencies(
    lm: "LanguageModel", items: pd.DataFrame, prefix: str | Sequence[str]
) -> pd.DataFrame:
    """As `lm.frequency`, after one opening or several."""
    require_decoder(lm.kind, "A frequency estimate")
    return frequency_table(items, lm.score(prefix, endings(items)))


def counted_frequencies(lm: "LanguageModel", items: pd.DataFrame) -> pd.DataFrame:
    """Frequencies from a corpus, which are kept so that the run needs that file no longer."""
    return items


def measure(run: Run) -> Iterator[Measurement]:
    """The dense design, or else the listed items, in the model and in its untrained twins."""
    settings = run.settings
    for name, domain in settings.specs.items():
        design = probes(domain, dense=bool(domain.dense), quick=settings.quick, seed=settings.seed)
        if domain.dense:
            yield Measurement(Key("activations", name, "dense"), capture, {"probes": design})
        digits = design.in_digits()
        yield from _frequencies(digits, settings)
        if (
            name == "numerical"
            and is_open_ended(domain)
            and not (settings.quick or settings.counts)
        ):
            yield from _larger_numbers(domain, settings)
        for twin in range(1, TWINS + 1):
            key = Key("distances", name, "twins", twin)
            yield Measurement(key, distances, {"probes": digits}, twin=settings.seed + twin)


def _frequencies(design: Probes, settings: Settings) -> Iterator[Measurement]:
    """The first opening has a measurement to itself, which earlier releases' folders hold."""
    key = Key("scores", design.domain, "dense_frequency")
    items = design.items[["text", "value"]]
    if settings.counts and design.domain == "numerical":
        counts = read_counts(Path(settings.counts), settings.tables)
        mentions = counts[items["value"].astype(int) - 1]
        counted = items.assign(frequency=np.log(mentions + 0.5))
        yield Measurement(key, counted_frequencies, {"items": counted})
        return
    first, *more = OPENINGS[:QUICK_OPENINGS] if settings.quick else OPENINGS
    yield Measurement(key, own_frequencies, {"items": items, "prefix": first})
    key = Key("scores", design.domain, "more_frequencies")
    yield Measurement(key, own_frequencies, {"items": items, "prefix": more})


def _larger_numbers(domain: Domain, settings: Settings) -> Iterator[Measurement]:
    """Two more decades, which show where the scale stops holding. Corpus counts end before them."""
    larger = cross(domain.name, larger_items(domain, settings.seed), domain.carriers)
    yield Measurement(Key("activations", domain.name, "larger"), capture, {"probes": larger})
    arguments = {"items": larger.items[["text", "value"]], "prefix": OPENINGS}
    yield Measurement(Key("scores", domain.name, "larger_frequency"), own_frequencies, arguments)


def analyse(run: Run, tables: Tables) -> Results:
    """Each domain's verdicts on the code, and the tables behind them."""
    judged = {domain: _of_domain(run, domain) for domain in run.settings.specs}
    return results(judged)


def _of_domain(run: Run, domain: str) -> Judgement:
    """Without a dense design, as in the paper's data, the listed items have to do."""
    if (data := _judged(run, domain)) is None:
        return Judgement({}, {})
    twins = run.names(f"distances/{domain}/twins")
    if run.settings.specs[domain].dense and Key("activations", domain, "dense") not in run:
        twins = []
    if len(set(data.values)) < FEWEST_ITEMS:
        return judge_code(data, ())
    code = FittedCode(data, extent=_drawn_from(run, domain))
    answers, support = judge_fitted(code, (run[name] for name in twins))
    found = {**support, **compared_rivals(code, {}).tables()}
    accounts = found["accounts"]
    place = accounts.columns.get_loc("noise_ceiling") + 1
    accounts.insert(place, "joint_winner", joint_winners(accounts))
    found["explorer"] = packed_distances(code.distances, fitted_gaps(code))
    ranges, larger = [range_row(code, answers, "judged")], _larger(run, domain)
    if not np.isnan(answers["compressive"].effect.value):
        found["robustness"] = robustness(code)
        if isinstance(data, Activations) and larger:
            ranges += other_ranges(code, data, larger)
    found["scale_ranges"] = pd.DataFrame(ranges)
    return Judgement(answers, found)


def _judged(run: Run, domain: str) -> Activations | Distances | None:
    """What the verdicts are about, with each item's frequency if that is known."""
    if not (found := list(filter(run.has_representations, (f"{domain}/dense", domain)))):
        return None
    data = run.representations(found[0])
    if (key := Key("scores", domain, "dense_frequency")) not in run:
        return data
    table = run[key].table
    if (key := Key("scores", domain, "more_frequencies")) in run:
        more = run[key].table.filter(like=BY_SENTENCE)
        table = frequency_table(table, np.c_[table["frequency"], more].T)
    return replace(data, items=with_frequencies(data.items, table))


def _larger(run: Run, domain: str) -> Activations | None:
    """The states of the larger numbers, with their frequencies if those are known."""
    if (key := Key("activations", domain, "larger")) not in run:
        return None
    larger = run[key]
    if (key := Key("scores", domain, "larger_frequency")) not in run:
        return None if Key("scores", domain, "dense_frequency") in run else larger
    return replace(larger, items=with_frequencies(larger.items, run[key].table))


def _drawn_from(run: Run, domain: str) -> str:
    """The range of a dense design of bare numerals. Any other is described by its items."""
    dense = run.settings.specs[domain].dense
    is_bare = dense and not dense.units and Key("activations", domain, "dense") in run
    return span_text(dense.low, dense.high) if dense and is_bare else ""


def findings(tables: Tables) -> Iterator[Finding]:
    """Each domain's best accounts, and how far its exponent depends on the analysis."""
    for judged in rows(tables, "scale_ranges", part="judged").itertuples():
        domain, scope = str(judged.domain), f"On {judged.range}, in layers {judged.layers}"
        short, detail = _best_accounts(rows(tables, "accounts", domain=domain))
        yield Finding("Which account best predicts distances?", domain, short, f"{scope}, {detail}")
        if len(analyses := rows(tables, "robustness", domain=domain)):
            question = "Do other analyses give the same exponent?"
            yield Finding(question, domain, *_agreement(analyses))


def _agreement(robustness: pd.DataFrame) -> tuple[str, str]:
    """How many of the other analyses agree with the verdicts', and those that don't."""
    own, others = robustness["exponent"].iloc[0], robustness[1:].dropna(subset="exponent")
    apart = others[(others["exponent"] - own).abs() > TOLERANCE]
    short = f"{len(others) - len(apart)} of {len(others)} come within {TOLERANCE}"
    exceptions = "; ".join(
        f"{row['choice']} {row['option']}, {Estimate.of(row, 'exponent'):z.2f}"
        for _, row in apart.dropna(subset="exponent_low").iterrows()
    )
    return short, f"Not so: {exceptions}." if exceptions else ""


def _best_accounts(table: pd.DataFrame) -> tuple[str, str]:
    """The winner with all that tie with it, and the evidence."""
    if not table["winner"].any():
        return "none", "no account clearly predicts the distances of held-out magnitudes."
    names = (table["account"].str.replace("_", " ") + " " + table["form"]).str.strip()
    index, scale = table["winner"].idxmax(), table["shortfall"].notna()
    r2, ceiling = Estimate.of(table.loc[index], "r2"), table["noise_ceiling"][index]
    detail = f"{names[index]} has a held-out R² of {r2:z.2f}"
    detail += f", of a possible {ceiling:.2f}." if ceiling > 0 else "."
    if not scale[index] and scale.any():
        detail += f" With that controlled, the best scale is {names[scale].iloc[0]}."
    tied = names[table["tied"] & ~table["winner"] & (scale == scale[index])]
    return names[index] + (f", tied with {listed(tied)}" if len(tied) else ""), detail


def cautions(run: Run, tables: Tables) -> Iterator[str]:
    """A warning for each domain that was judged without a dense design."""
    for name, domain in run.settings.specs.items():
        if len(rows(tables, "accounts", domain=name)) and f"activations/{name}/dense" not in run:
            yield (
                f"The verdicts on {name} rest on its {len(domain.items)} listed magnitudes, which "
                "may confound the accounts. `weber-mi check --simulations 20` shows how far."
            )


def facts(run: Run) -> dict[str, str]:
    """Where the frequencies came from."""
    if not run.keys("scores"):
        return {}
    counted = f", and for numbers {run.settings.counts}" if run.settings.counts else ""
    return {"The frequency account uses": f"the model's own probabilities{counted}"}


def _extent(items: pd.DataFrame) -> str:
    """How many magnitudes there are, with the least and the greatest as they were written."""
    texts = items.drop_duplicates("value").sort_values("value")["text"]
    return f"a draw of {len(texts)}, from {texts.iloc[0]} to {texts.iloc[-1]}"


def methods(run: Run, tables: Tables) -> Iterator[str]:
    judged = {name: data for name in run.settings.specs if (data := _judged(run, name))}
    counts = "; ".join(f"{name}: {_extent(data.items)}" for name, data in judged.items())
    first = next(iter(judged.values()))
    twins = max(len(run.names(f"distances/{name}/twins")) for name in judged)
    carriers = "carrier sentences"
    if isinstance(first, Activations) and "sentence" in first.probes:
        example = first.probes["sentence"].iloc[0]
        carriers = f'{first.states.shape[2]} {carriers} such as "{example}"'
    frequency = "token frequency where known"
    if sentences := first.items.filter(like=BY_SENTENCE).shape[1]:
        frequency = f"the model's own probability of the magnitude in {sentences} sentence"
        frequency += "s" * (sentences > 1)
    yield (
        f"We took the model's state at the last token of each magnitude ({counts}), averaged "
        f"over {carriers}. Cosine and Euclidean distances between magnitudes, averaged over the "
        "judged layers, were regressed on rival scales within units, with a jackknife over "
        f"magnitudes. The controls were length, digits, spelling and {frequency}."
    )
    if twins:
        yield f"{twins} untrained copies of the model served as controls. Layer 0 is the embedding."


def _ranges_shown(ranges: pd.DataFrame) -> pd.DataFrame:
    """The domains that were judged on more than one range."""
    shown = ranges[ranges["domain"].duplicated(keep=False)].round(2)
    shown = shown.replace("cannot_tell", "cannot tell")
    names = ("domain", "range", "layers", "exponent", "compressive", "logarithmic")
    return picked(shown, {name: name for name in names})


EXPERIMENT = Experiment(
    name="code",
    stage="geometry",
    needs=(listed_probes.EXPERIMENT,),
    measure=measure,
    adopts=("activations/*/dense", "scores/*/dense_frequency", "distances/*/twins/*"),
    analyse=analyse,
    questions=QUESTIONS,
    tables=(
        "accounts",
        "readouts",
        "number_line",
        "fixed_step",
        "fixed_step_precision",
        "explorer",
        "scales",
        "scale_line",
        "robustness",
        "scale_ranges",
    ),
    findings=findings,
    cautions=cautions,
    facts=facts,
    methods=methods,
    sections=(
        Section(
            "The number line",
            "Each magnitude is placed where its distances from the others put it.",
            table="scale_line",
            show=None,
            draw=lines_figure,
            figure="number_lines",
            evidence_for=("logarithmic", "compressive", "learned"),
        ),
        Section(
            "Where the scale holds",
            "The same rules on other ranges. An exponent of 1 is a straight line, and 0 the log.",
            table="scale_ranges",
            show=_ranges_shown,
            evidence_for=("logarithmic", "compressive"),
        ),
    ),
)
