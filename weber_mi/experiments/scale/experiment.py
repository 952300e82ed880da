"""The run's experiment on the representation of magnitude: what it measures, and reports."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from weber_mi.core.activations import Activations, Distances
from weber_mi.core.estimate import Estimate
from weber_mi.core.questions import Answer, Judgement, Results, results
from weber_mi.core.tables import Tables, rows
from weber_mi.experiments.scale.figures import lines_figure
from weber_mi.experiments.scale.fits import FEWEST_ITEMS, TOLERANCE, Representation
from weber_mi.experiments.scale.questions import (
    QUESTIONS,
    TWINS,
    code_answers,
    judge_code,
    judge_fitted,
)
from weber_mi.experiments.scale.rivals import compared_rivals, joint_winners
from weber_mi.experiments.scale.robustness import robustness
from weber_mi.experiments.shared import listed_probes
from weber_mi.experiments.shared.wording import named_layers, named_range, span_text
from weber_mi.figures.cells import domains_in_words, listed, picked
from weber_mi.files.counts import read_counts
from weber_mi.runs.experiment import Experiment, Finding, Section
from weber_mi.runs.folder import Run
from weber_mi.runs.keys import Key
from weber_mi.runs.measurement import Measurement, capture
from weber_mi.runs.settings import Settings
from weber_mi.stimuli.dense import is_open_ended, larger_items
from weber_mi.stimuli.domain import Domain
from weber_mi.stimuli.openings import (
    BY_SENTENCE,
    FEW_OPENINGS,
    OPENINGS,
    frequency_table,
    has_frequencies,
    shipped_frequencies,
    with_frequencies,
)
from weber_mi.stimuli.probes import Probes, cross, probes

if TYPE_CHECKING:
    from weber_mi.hooks.model import LanguageModel

_HYPOTHESES = {
    "log": "a log scale",
    "linear": "a linear scale",
    "logit": "a logit scale",
    "power": "a power scale",
    "spline": "a spline",
    "position": "rank order",
    "unit": "clustering by unit",
    "edit_distance": "string edit distance",
    "helix": "a helix",
    "circles": "circular features",
    "digits": "shared digits",
}
_CHECKS = {
    "metric": "the metric “{}”",
    "centring": "cosine distance after centring",
    "layers": "layers {}",
    "carrier": "carrier {}",
    "controls": "the controls “{}”",
    "range": "magnitudes {}",
}
"""How each `choice` of the table `robustness` is named, with its option."""


def distances(lm: "LanguageModel", probes: Probes) -> Distances:
    """Measure the distances alone, which are all that a run keeps of a random baseline."""
    return lm.distances(probes)


def own_frequencies(
    lm: "LanguageModel", items: pd.DataFrame, prefix: str | Sequence[str]
) -> pd.DataFrame:
    """Estimate the model's own frequencies, after one opening or several."""
    return lm.frequency(items, [prefix] if isinstance(prefix, str) else prefix)


def counted_frequencies(lm: "LanguageModel", items: pd.DataFrame) -> pd.DataFrame:
    """Store frequencies from a corpus, so that the run needs that file no longer."""
    return items


def measure(run: Run) -> Iterator[Measurement]:
    """Measure the dense design, or else the listed items, in the model and its baselines."""
    settings = run.settings
    for name, domain in settings.specs.items():
        design = probes(domain, dense=bool(domain.dense), quick=settings.quick, seed=settings.seed)
        if domain.dense:
            yield Measurement(Key("activations", name, "dense"), capture, {"probes": design})
        digits = design.in_digits()
        yield from _frequencies(digits, settings)
        can_extend = name == "numerical" and is_open_ended(domain)
        if can_extend and not (settings.quick or settings.counts):
            yield from _larger_numbers(domain, settings)
        for twin in range(1, TWINS + 1):
            key = Key("distances", name, "twins", twin)
            yield Measurement(key, distances, {"probes": digits}, twin=settings.seed + twin)


def _frequencies(design: Probes, settings: Settings) -> Iterator[Measurement]:
    """Measure the items' frequencies. Stored runs hold the first opening's apart from the rest."""
    key = Key("scores", design.domain, "dense_frequency")
    items = design.items[["text", "value"]]
    if settings.counts and design.domain == "numerical":
        counts = read_counts(Path(settings.counts), settings.tables)
        mentions = counts[items["value"].astype(int) - 1]
        counted = items.assign(frequency=np.log(mentions + 0.5))
        yield Measurement(key, counted_frequencies, {"items": counted})
        return
    first, *more = FEW_OPENINGS if settings.quick else OPENINGS
    yield Measurement(key, own_frequencies, {"items": items, "prefix": first})
    key = Key("scores", design.domain, "more_frequencies")
    yield Measurement(key, own_frequencies, {"items": items, "prefix": more})


def _larger_numbers(domain: Domain, settings: Settings) -> Iterator[Measurement]:
    """Measure two more decades, to show where the scale stops. Corpus counts end before them."""
    larger = cross(domain.name, larger_items(domain, settings.seed), domain.carriers)
    yield Measurement(Key("activations", domain.name, "larger"), capture, {"probes": larger})
    arguments = {"items": larger.items[["text", "value"]], "prefix": OPENINGS}
    yield Measurement(Key("scores", domain.name, "larger_frequency"), own_frequencies, arguments)


def analyse(run: Run, tables: Tables) -> Results:
    """Give each domain's verdicts on the representation, and the tables behind them."""
    return results({domain: _judge_domain(run, domain) for domain in run.settings.specs})


def _judge_domain(run: Run, domain: str) -> Judgement:
    data = judged_data(run, domain)
    if data is None:
        return Judgement({}, {})
    if len(set(data.values)) < FEWEST_ITEMS:
        return judge_code(data, ())
    twins = run.names(f"distances/{domain}/twins")
    if run.settings.specs[domain].dense and Key("activations", domain, "dense") not in run:
        # The baselines were shown the dense design, and the listed items are judged.
        twins = []
    fitted = Representation(data, extent=_drawn_from(run, domain))
    answers, support = judge_fitted(fitted, (run[name] for name in twins))
    tables = {**support, **compared_rivals(fitted, {}).tables()}
    tables["accounts"]["joint_winner"] = joint_winners(tables["accounts"])
    ranges = [_range_row(fitted, answers, "judged")]
    if not np.isnan(answers["compressive"].effect.value):
        tables["robustness"] = robustness(fitted)
        larger = _larger(run, domain)
        if isinstance(data, Activations) and larger:
            ranges += other_ranges(fitted, data, larger)
    return Judgement(answers, tables | {"scale_ranges": pd.DataFrame(ranges)})


def judged_data(run: Run, domain: str) -> Activations | Distances | None:
    """Load the dense design, or else the listed items, with their frequencies if known."""
    names = [name for name in (f"{domain}/dense", domain) if run.has_representations(name)]
    if not names:
        return None
    data = run.representations(names[0])
    first_opening = Key("scores", domain, "dense_frequency")
    other_openings = Key("scores", domain, "more_frequencies")
    if first_opening not in run:
        return data
    table = run[first_opening].table
    if other_openings in run:
        others = run[other_openings].table.filter(like=BY_SENTENCE)
        table = frequency_table(table, np.c_[table["frequency"], others].T)
    return replace(data, items=with_frequencies(data.items, table))


def _larger(run: Run, domain: str) -> Activations | None:
    """Load the larger numbers' activations, unless they lack the frequencies that the rest have."""
    activations = Key("activations", domain, "larger")
    frequencies = Key("scores", domain, "larger_frequency")
    if activations not in run:
        return None
    larger = run[activations]
    if frequencies in run:
        return replace(larger, items=with_frequencies(larger.items, run[frequencies].table))
    return None if Key("scores", domain, "dense_frequency") in run else larger


def _drawn_from(run: Run, domain: str) -> str:
    """Word the range of a dense design of bare numerals. Any other is described by its items."""
    dense = run.settings.specs[domain].dense
    if not dense or dense.units or Key("activations", domain, "dense") not in run:
        return ""
    return span_text(dense.low, dense.high)


def _range_row(fitted: Representation, answers: Mapping[str, Answer], part: str) -> dict:
    """Make a row of `scale_ranges`. The `part` that the verdicts are about is "judged"."""
    exponent = answers["logarithmic"].effect
    if not np.isfinite(exponent.low):
        # An exponent without an interval is only the end of its search.
        exponent = Estimate(np.nan)
    return {
        "domain": fitted.data.domain,
        "part": part,
        "range": fitted.extent,
        "layers": fitted.layers,
        "items": len(fitted.design.items),
        "ordered": fitted.ordered,
        **exponent.columns("exponent"),
        "compressive": answers["compressive"].answer,
        "logarithmic": answers["logarithmic"].answer,
    }


def other_ranges(fitted: Representation, dense: Activations, larger: Activations) -> Iterator[dict]:
    """Judge the design's top decade, the design with each further decade, and those alone."""
    layers = fitted.layer_numbers
    both = _joined(dense.in_digits().select(layer=layers), larger.select(layer=layers))
    start = 10 ** np.floor(np.log10(larger.values.min()))
    further_decades = np.ceil(np.log10(larger.values.max() / start))
    tops = start * 10 ** np.arange(1, further_decades + 1)
    spans = [
        ("within", start / 10, start),
        *(("extended", dense.values.min(), top) for top in tops),
        ("beyond", start, tops[-1]),
    ]
    for part, low, top in spans:
        if ((both.values >= low) & (both.values < top)).sum() >= FEWEST_ITEMS:
            in_range = both.select(value=slice(low, top - 1))
            refitted = Representation(in_range, extent=span_text(low, top - 1))
            yield _range_row(refitted, code_answers(refitted), part)


def _joined(first: Activations, second: Activations) -> Activations:
    later = second.probes.assign(item=second.probes["item"] + len(first.items))
    return replace(
        first,
        states=np.concatenate([first.states, second.states], axis=1),
        items=pd.concat([first.items, second.items], ignore_index=True),
        probes=pd.concat([first.probes, later], ignore_index=True),
    )


def findings(tables: Tables) -> Iterator[Finding]:
    """Word each domain's best hypotheses, and how far its exponent depends on the analysis."""
    for judged in rows(tables, "scale_ranges", part="judged").itertuples():
        domain = str(judged.domain)
        short, detail = _best_hypotheses(rows(tables, "accounts", domain=domain))
        detail = f"For {named_range(str(judged.range))} in {named_layers(judged.layers)}, {detail}"
        yield Finding(
            "Which hypothesis best predicts the distances between activations?",
            domain,
            short,
            detail,
        )
        if len(checks := rows(tables, "robustness", domain=domain)):
            question = (
                "Is the exponent robust to the choice of layers, metric, sentence, controls and "
                "range?"
            )
            yield Finding(question, domain, *_agreement(checks), evidence_for="logarithmic")


def _agreement(checks: pd.DataFrame) -> tuple[str, str]:
    """Count the robustness checks that agree with the verdicts' exponent, and list the rest."""
    own = checks["exponent"].iloc[0]
    others = checks[1:].dropna(subset="exponent")
    apart = others[(others["exponent"] - own).abs() > TOLERANCE]
    short = (
        f"in {len(others) - len(apart)} of {len(others)} robustness checks, the exponent is within "
        f"{TOLERANCE} of the main estimate"
    )
    apart = apart.assign(option=apart["option"].replace("^from (.+)", r"of \1 or more", regex=True))
    exceptions = [
        f"{_CHECKS[row['choice']].format(row['option'])} (exponent "
        f"{Estimate.of(row, 'exponent'):z.2f})"
        if pd.notna(row["exponent_low"])
        else f"{_CHECKS[row['choice']].format(row['option'])} (no clear exponent)"
        for _, row in apart.iterrows()
    ]
    return short, f"The fit differs for {listed(exceptions)}." if exceptions else ""


def _best_hypotheses(table: pd.DataFrame) -> tuple[str, str]:
    """Name the winner with all that tie with it, and word the evidence."""
    if not table["winner"].any():
        return "none", "no hypothesis clearly predicts the distances of held-out magnitudes."
    forms = (" (" + table["form"] + ")").where(table["form"] != "", "")
    names = table["account"].replace(_HYPOTHESES).str.replace("_", " ") + forms
    is_scale = table["shortfall"].notna()
    winner = table["winner"].idxmax()
    ceiling = table["noise_ceiling"][winner]
    detail = f"{names[winner]} has a held-out R² of {Estimate.of(table.loc[winner], 'r2'):z.2f}"
    detail += f", against a noise ceiling of {ceiling:.2f}." if ceiling > 0 else "."
    if is_scale.any() and not is_scale[winner]:
        best_scale = names[is_scale].iloc[0]
        detail += f" Once such surface features are controlled for, {best_scale} fits best."
    tied = names[table["tied"] & ~table["winner"] & (is_scale == is_scale[winner])]
    if len(tied):
        return f"a tie between {listed([names[winner], *tied])}", detail
    return names[winner], detail


def cautions(run: Run, tables: Tables) -> Iterator[str]:
    """Warn of each domain that was judged without a dense design."""
    for name, domain in run.settings.specs.items():
        if len(rows(tables, "accounts", domain=name)) and f"activations/{name}/dense" not in run:
            yield (
                f"The verdicts on {domains_in_words([name])} rest on its {len(domain.items)} "
                "listed magnitudes, which may confound the hypotheses. `weber-mi check "
                "--simulations 20` shows how much."
            )


def facts(run: Run) -> dict[str, str]:
    """Say where the frequencies came from."""
    if not run.keys("scores"):
        return {}
    counted = f", and for numbers {run.settings.counts}" if run.settings.counts else ""
    return {"Source of token frequencies": f"the model's own probabilities{counted}"}


def methods(run: Run, tables: Tables) -> Iterator[str]:
    """Write this experiment's sentences for a paper's methods."""
    judged = {name: data for name in run.settings.specs if (data := judged_data(run, name))}
    stimuli = "; ".join(
        f"{domains_in_words([name])}: {_stimuli_text(data.items)}" for name, data in judged.items()
    )
    first = next(iter(judged.values()))
    carriers = "carrier sentences"
    if isinstance(first, Activations) and "sentence" in first.probes:
        example = first.probes["sentence"].iloc[0]
        carriers = f"{first.states.shape[2]} {carriers} (such as “{example}”)"
    yield (
        "We recorded the residual stream at the last token of each magnitude, averaged over "
        f"{carriers}. The ranges quoted above are those that we sampled from. The values actually "
        f"sampled were as follows. {stimuli[0].upper()}{stimuli[1:]}. We computed cosine and "
        "Euclidean distances between the activations, and averaged them over the reported "
        "layers. We regressed these distances on each candidate scale, using only pairs that "
        "share a unit. The covariates were surface form (digit count, token count, leading and "
        "shared digits, edit distance and periodic features) and token frequency. Frequency was "
        f"{_frequency_text(first)}. CIs came from a jackknife over magnitudes."
    )
    if twins := max(len(run.names(f"distances/{name}/twins")) for name in judged):
        yield f"We used {twins} randomly initialised models as baselines. Layer 0 is the embedding."


def _stimuli_text(items: pd.DataFrame) -> str:
    texts = items.drop_duplicates("value").sort_values("value")["text"]
    return f"{len(texts)} values from {texts.iloc[0]} to {texts.iloc[-1]}"


def _frequency_text(data: Activations | Distances) -> str:
    items = data.in_digits().items
    if sentences := items.filter(like=BY_SENTENCE).shape[1]:
        noun = "phrases" if sentences > 1 else "phrase"
        openings = f"{sentences} opening {noun}, such as “{OPENINGS[0]}”"
        return f"estimated from the model's own probability of the magnitude after {openings}"
    if not has_frequencies(items) and shipped_frequencies(items["text"]) is not None:
        return f"GPT-2's probability of each plain numeral in {len(OPENINGS)} sentences"
    return "included where it was known"


def _ranges_shown(ranges: pd.DataFrame) -> pd.DataFrame:
    """Pick the domains that were judged on more than one range."""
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
    by_domain=True,
    questions=QUESTIONS,
    tables=(
        "accounts",
        "readouts",
        "number_line",
        "fixed_step",
        "fixed_step_precision",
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
            "Each magnitude is placed on a line so as to best reproduce the distances between "
            "activations, controlling for surface form and token frequency. On a log axis, a "
            "logarithmic representation is a straight line.",
            table="scale_line",
            show=None,
            draw=lines_figure,
            figure="number_lines",
            evidence_for=("logarithmic", "compressive", "learned"),
        ),
        Section(
            "Where the scale holds",
            "We repeat the tests on other ranges of numbers. A Box-Cox exponent of 1 is linear, "
            "and one of 0 is logarithmic.",
            table="scale_ranges",
            show=_ranges_shown,
            evidence_for=("logarithmic", "compressive"),
        ),
    ),
)
