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
from weber_mi.experiments.scale.figures import fixed_step_figure, rivals_figure, robustness_figure
from weber_mi.experiments.scale.fits import FittedCode
from weber_mi.experiments.scale.questions import TWINS, judge_code, judge_fitted
from weber_mi.experiments.scale.rivals import compared_rivals, fitted_gaps, joint_winners
from weber_mi.experiments.scale.robustness import robustness
from weber_mi.experiments.scale.summaries import FEWEST_ITEMS
from weber_mi.experiments.scale.summary import QUESTIONS
from weber_mi.experiments.shared import listed_probes
from weber_mi.figures.cells import with_interval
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
from weber_mi.stimuli.openings import OPENINGS, endings, frequency_table
from weber_mi.stimuli.probes import Probes, cross, probes

if TYPE_CHECKING:
    from weber_mi.hooks.model import LanguageModel

QUICK_OPENINGS = 4


def distances(lm: "LanguageModel", probes: Probes) -> Distances:
    """The distances alone, which are all that a run keeps of a twin."""
    return lm.capture(probes).distances()


def own_frequencies(
    lm: "LanguageModel", items: pd.DataFrame, openings: Sequence[str]
) -> pd.DataFrame:
    """As `lm.frequency`, after these openings."""
    require_decoder(lm.kind, "A frequency estimate")
    return frequency_table(items, lm.score(openings, endings(items)))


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
        yield _frequencies(digits, settings)
        if name == "numerical" and is_open_ended(domain) and not settings.quick:
            yield from _larger_numbers(domain, settings)
        for twin in range(1, TWINS + 1):
            key = Key("distances", name, "twins", twin)
            yield Measurement(key, distances, {"probes": digits}, twin=settings.seed + twin)


def _frequencies(design: Probes, settings: Settings) -> Measurement:
    key = Key("scores", design.domain, "dense_frequency")
    items = design.items[["text", "value"]]
    if settings.counts and design.domain == "numerical":
        counts = read_counts(Path(settings.counts), settings.tables)
        mentions = counts[items["value"].astype(int) - 1]
        counted = items.assign(frequency=np.log(mentions + 0.5))
        return Measurement(key, counted_frequencies, {"items": counted})
    openings = OPENINGS[:QUICK_OPENINGS] if settings.quick else OPENINGS
    return Measurement(key, own_frequencies, {"items": items, "openings": openings})


def _larger_numbers(domain: Domain, settings: Settings) -> Iterator[Measurement]:
    """Two more decades, which show where the scale stops holding. Corpus counts end before them."""
    larger = cross(domain.name, larger_items(domain, settings.seed), domain.carriers)
    yield Measurement(Key("activations", domain.name, "larger"), capture, {"probes": larger})
    if not settings.counts:
        arguments = {"items": larger.items[["text", "value"]], "openings": OPENINGS}
        yield Measurement(
            Key("scores", domain.name, "larger_frequency"), own_frequencies, arguments
        )


def analyse(run: Run, tables: Tables) -> Results:
    """Each domain's verdicts on the code, and the tables behind them."""
    judged = {domain: _of_domain(run, domain) for domain in run.settings.specs}
    return results(judged, QUESTIONS, "code_verdicts")


def _of_domain(run: Run, domain: str) -> Judgement:
    """Without a dense design, as in the paper's data, the listed items have to do."""
    if (data := _judged(run, domain)) is None:
        return Judgement({}, {})
    twins = run.names(f"distances/{domain}/twins")
    if run.settings.specs[domain].dense and Key("activations", domain, "dense") not in run:
        twins = []
    if len(set(data.values)) < FEWEST_ITEMS:
        return judge_code(data, ())
    code = FittedCode(data)
    answers, support = judge_fitted(code, (run[name] for name in twins))
    found = {**support, **compared_rivals(code, {}).tables()}
    accounts = found["accounts"]
    place = accounts.columns.get_loc("noise_ceiling") + 1
    accounts.insert(place, "joint_winner", joint_winners(accounts))
    found["explorer"] = packed_distances(code.distances, fitted_gaps(code))
    if not np.isnan(answers["compressive"].effect.value):
        found["robustness"] = robustness(code)
    return Judgement(answers, found)


def _judged(run: Run, domain: str) -> Activations | Distances | None:
    """What the verdicts are about, with each item's frequency if that is known."""
    if not (found := list(filter(run.has_representations, (f"{domain}/dense", domain)))):
        return None
    data = run.representations(found[0])
    if (key := Key("scores", domain, "dense_frequency")) in run:
        known = run[key].table.drop_duplicates("text").set_index("text")["frequency"]
        data = replace(data, items=data.items.assign(frequency=data.items["text"].map(known)))
    return data


def findings(tables: Tables) -> Iterator[Finding]:
    """The winning account of each domain, in words."""
    if "accounts" not in tables:
        return
    for domain, table in tables["accounts"].groupby("domain", sort=False):
        names = (table["account"].str.replace("_", " ") + " " + table["form"]).str.strip()
        short, detail = "none", "No account clearly predicts the held-out distances."
        for index, row in table[table["winner"]].iterrows():
            short = " or ".join(names[table["joint_winner"]])
            detail = f"Alone, {names[index]} has a held-out R² of {Estimate.of(row, 'r2'):z.2f}"
            ceiling = row["noise_ceiling"]
            detail += f", of a possible {ceiling:.2f}." if ceiling > 0 else "."
            scale = table["shortfall"].notna()
            alike = table["tied"] & ~table["winner"] & (scale == scale[index])
            if tied := ", ".join(names[alike]):
                detail += f" It can't be told from: {tied}."
            if not scale[index] and scale.any():
                detail += f" With that controlled, the best scale is {names[scale].iloc[0]}."
        yield Finding("Which account best predicts held-out distances?", domain, short, detail)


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
    return f"{len(texts)}, from {texts.iloc[0]} to {texts.iloc[-1]}"


def methods(run: Run, tables: Tables) -> Iterator[str]:
    judged = {name: data for name in run.settings.specs if (data := _judged(run, name))}
    counts = "; ".join(f"{name}: {_extent(data.items)}" for name, data in judged.items())
    twins = max(len(run.names(f"distances/{name}/twins")) for name in judged)
    yield (
        f"We took the model's state at the last token of each magnitude ({counts}), averaged "
        "over carrier sentences. Cosine and Euclidean distances between magnitudes were regressed "
        "on rival scales within units, controlling for spelling and, where known, token frequency, "
        "with a jackknife over magnitudes."
    )
    if twins:
        yield f"{twins} untrained copies of the model served as controls."


def _accounts_shown(accounts: pd.DataFrame) -> pd.DataFrame:
    """Each domain's scales in the verdicts' order, and its best other account."""
    scale = accounts["shortfall"].notna()
    shown = accounts[scale | ~accounts["domain"].where(~scale).duplicated()]
    return pd.DataFrame(
        {
            "domain": shown["domain"],
            "account": shown["account"].str.replace("_", " "),
            "standing": np.select([shown["winner"], shown["tied"]], ["wins", "tied"], "beaten"),
            "held-out R², alone": with_interval(shown.round(2), "r2"),
            "partial R²": shown["partial_r2"].round(2),
            "shortfall": shown["shortfall"].round(2),
        }
    )


EXPERIMENT = Experiment(
    name="code",
    stage="geometry",
    needs=(listed_probes.EXPERIMENT,),
    measure=measure,
    adopts=("activations/*/dense", "scores/*/dense_frequency", "distances/*/twins/*"),
    analyse=analyse,
    questions=QUESTIONS,
    tables=(
        "code_verdicts",
        "accounts",
        "readouts",
        "number_line",
        "fixed_step",
        "fixed_step_precision",
        "explorer",
        "scales",
        "scale_line",
        "robustness",
    ),
    findings=findings,
    cautions=cautions,
    facts=facts,
    methods=methods,
    sections=(
        Section(
            "Rival accounts",
            "Held-out R² is each account's alone, fitted on half the magnitudes and scored on the "
            "rest. The scales are ranked as the verdicts rank them: within units, with all the "
            "other accounts controlled. Partial R² is a scale's share of what those leave, and its "
            "shortfall is how much of the best scale's share it misses. The winner is the simplest "
            "account that nothing clearly beats. The middle panels read held-out magnitudes with "
            "a ridge probe, and from the first PCA and PLS axes.",
            table="accounts",
            show=_accounts_shown,
            draw=rivals_figure,
            figure="rivals",
            evidence_for=("logarithmic", "compressive", "learned"),
        ),
        Section(
            "How far the exponent depends on our choices",
            "Each row changes one choice in the verdicts' analysis. An exponent of 1 is a straight "
            "line and 0 the log. An analysis that finds no order has no mark.",
            table="robustness",
            show=None,
            draw=robustness_figure,
            evidence_for=("compressive", "logarithmic"),
        ),
        Section(
            "Precision per unit of magnitude",
            "The distance between magnitudes that lie a fixed step apart. It falls under a log "
            "code, and is flat under a linear one. r is its rank correlation with the step's log "
            "ratio, and a fall must stay significant without any one step. With few steps the "
            "test is weak, so a no here means only that no fall is shown.",
            table="fixed_step",
            show=lambda table: table.drop(columns="p"),
            draw=fixed_step_figure,
        ),
    ),
)
