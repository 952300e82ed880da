"""The code for magnitude: is it learned, on which scale is it, and which account fits best?"""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from weber_mi.analyses.answer import answer_table
from weber_mi.analyses.code_questions import TWINS, judge_code
from weber_mi.analyses.rivals import fitted_gaps, joint_winners, rivals
from weber_mi.analyses.summaries import FEWEST_ITEMS
from weber_mi.core.activations import Activations, Distances
from weber_mi.core.estimate import Estimate
from weber_mi.core.layers import primary_layers
from weber_mi.core.tables import Tables, rows, stack
from weber_mi.experiments.paper import listed_probes
from weber_mi.figures import style
from weber_mi.figures.cells import with_interval
from weber_mi.figures.explorer import packed_distances
from weber_mi.files.counts import read_counts
from weber_mi.hooks.kinds import require_decoder
from weber_mi.runs.experiment import Experiment, Finding, Section
from weber_mi.runs.folder import Run
from weber_mi.runs.keys import Key
from weber_mi.runs.measurement import Measurement, capture
from weber_mi.runs.settings import Settings
from weber_mi.stimuli.probes import Probes, probes

if TYPE_CHECKING:
    from weber_mi.hooks.model import LanguageModel

_FREQUENCY_PREFIX = "It was about"


def distances(lm: "LanguageModel", probes: Probes) -> Distances:
    return lm.capture(probes).distances()


def own_frequencies(lm: "LanguageModel", items: pd.DataFrame, prefix: str) -> pd.DataFrame:
    """The model's own log-probability of each item."""
    require_decoder(lm.kind, "A frequency estimate")
    # The full stop keeps "1" from counting every number that begins with it.
    logp = lm.score(prefix, [f" {text}." for text in items["text"]])
    return items.assign(frequency=logp[0])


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
        yield _frequencies(design, settings)
        for twin in range(1, TWINS + 1):
            key = Key("distances", name, "twins", twin)
            yield Measurement(key, distances, {"probes": design}, twin=settings.seed + twin)


def _frequencies(design: Probes, settings: Settings) -> Measurement:
    key = Key("scores", design.domain, "dense_frequency")
    items = design.items.drop_duplicates("value")[["text", "value"]]
    if settings.counts and design.domain == "numerical":
        counts = read_counts(Path(settings.counts), settings.tables)
        mentions = counts[items["value"].astype(int) - 1]
        counted = items.assign(frequency=np.log(mentions + 0.5))
        return Measurement(key, counted_frequencies, {"items": counted})
    return Measurement(key, own_frequencies, {"items": items, "prefix": _FREQUENCY_PREFIX})


def analyse(run: Run, tables: Tables) -> Tables:
    return stack(_of_domain(run, domain) for domain in run.settings.specs)


def _of_domain(run: Run, domain: str) -> Tables:
    """Without a dense design, as in the paper's data, the listed items have to do."""
    if (data := _judged(run, domain)) is None:
        return {}
    twins = run.names(f"distances/{domain}/twins")
    if run.settings.specs[domain].dense and Key("activations", domain, "dense") not in run:
        twins = []
    answers, support = judge_code(data, (run[name] for name in twins))
    found = {"code_verdicts": answer_table(domain, answers), **support}
    if len(set(data.values)) >= FEWEST_ITEMS:
        found |= rivals(data).tables()
        found["accounts"] = found["accounts"].assign(joint_winner=joint_winners(found["accounts"]))
        in_digits = data.distances().in_digits()
        found["explorer"] = packed_distances(in_digits, fitted_gaps(in_digits))
    return found


def _judged(run: Run, domain: str) -> Activations | Distances | None:
    """What the verdicts are about, with each item's frequency if that is known."""
    if not (found := list(filter(run.has_representations, (f"{domain}/dense", domain)))):
        return None
    data = run.representations(found[0])
    if (key := Key("scores", domain, "dense_frequency")) in run:
        known = run[key].table.set_index("value")["frequency"]
        data = replace(data, items=data.items.assign(frequency=data.items["value"].map(known)))
    return data


def findings(tables: Tables) -> Iterator[Finding]:
    if "accounts" not in tables:
        return
    for domain, table in tables["accounts"].groupby("domain", sort=False):
        names = (table["account"].str.replace("_", " ") + " " + table["form"]).str.strip()
        short, detail = "none", "No account clearly predicts the held-out distances."
        for index, row in table[table["winner"]].iterrows():
            short = " or ".join(names[table["joint_winner"]])
            detail = f"The R² of {names[index]} is {Estimate.of(row, 'r2'):z.2f}"
            ceiling = row["noise_ceiling"]
            detail += f", of a possible {ceiling:.2f}." if ceiling > 0 else "."
            if tied := ", ".join(names[table["tied"] & ~table["winner"]]):
                detail += f" It can't be told from: {tied}."
        yield Finding("Which account best predicts held-out distances?", domain, short, detail)


def cautions(run: Run, tables: Tables) -> Iterator[str]:
    for name, domain in run.settings.specs.items():
        if len(rows(tables, "accounts", domain=name)) and f"activations/{name}/dense" not in run:
            yield (
                f"The verdicts on {name} rest on its {len(domain.items)} listed magnitudes, which "
                "may confound the accounts. `weber-mi check --simulations 20` shows how far."
            )


def facts(run: Run) -> dict[str, str]:
    if not run.keys("scores"):
        return {}
    counted = f", and for numbers {run.settings.counts}" if run.settings.counts else ""
    return {"The frequency account uses": f"the model's own probabilities{counted}"}


def _accounts_shown(accounts: pd.DataFrame) -> pd.DataFrame:
    names = accounts["account"].str.replace("_", " ")
    table = accounts.assign(cell=with_interval(accounts.round(2), "r2"), account=names)
    wide = table.pivot(index="account", columns="domain", values="cell")
    return wide.loc[table["account"].unique(), table["domain"].unique()].reset_index()


def account_scores(ax: Axes, accounts: pd.DataFrame) -> Axes:
    best = joint_winners(accounts)
    mark = np.where(best, " (wins)" if best.sum() == 1 else " (tied)", "")
    names = accounts["account"].str.replace("_", " ") + mark
    style.forest(ax, accounts, "r2", list(names))
    ax.plot(
        accounts["unique"], range(len(accounts)), "|", color=style.ORANGE, label="unique R²", ms=7
    )
    if pd.notna(ceiling := accounts["noise_ceiling"].iloc[0]):
        ax.axvline(ceiling, color=style.GREY, linewidth=0.8, linestyle="--", label="noise ceiling")
    ax.set(xlabel="held-out R²", xlim=(-0.1, 1.02))
    ax.tick_params(axis="y", labelsize=8)
    return ax


def readouts_by_layer(ax: Axes, readouts: pd.DataFrame) -> Axes:
    for index, (method, part) in enumerate(readouts.groupby("method", sort=False)):
        for scale, line in part.groupby("scale", sort=False):
            look = {
                "color": style.COLOURS[index + 2],
                "linestyle": {"log": "-", "linear": "--", "logit": ":"}[scale],
                "label": f"{method}, {scale}",
            }
            style.band(ax, line, "layer", "r2", **look)
    style.layer_axis(ax)
    ax.set(ylabel="held-out R²", ylim=(-0.1, 1.02), title="reading the magnitude out")
    return ax


def number_line(ax: Axes, line: pd.DataFrame) -> Axes:
    layer = int(np.median(primary_layers(line["layer"].max())))
    points = line[line["layer"] == layer]
    ax.scatter(points["value"], points["pc1"], s=8, color=style.BLUE, linewidths=0)
    style.magnitude_axis(ax, points["value"])
    ax.set(ylabel="first principal component", title=f"layer {layer}")
    return ax


@style.applied()
def rivals_figure(tables: Tables) -> style.Figure:
    domains = tables["accounts"]["domain"].unique()
    figure, axes = style.grid("Rival accounts, on held-out magnitudes", len(domains), 3)
    for domain, (left, middle, right) in zip(domains, axes, strict=True):
        account_scores(left, rows(tables, "accounts", domain=domain))
        left.set_title(domain, fontweight="bold")
        readouts_by_layer(middle, rows(tables, "readouts", domain=domain))
        number_line(right, rows(tables, "number_line", domain=domain))
    return style.legend_below(figure)


@style.applied()
def fixed_step_figure(tables: Tables) -> style.Figure:
    tests = tables["fixed_step"]
    figure, axes = style.flow("Precision per unit of magnitude, over a fixed step", len(tests))
    for ax, test in zip(axes, tests.itertuples(), strict=True):
        steps = rows(tables, "fixed_step_precision", domain=test.domain)
        ax.plot(steps["midpoint"], steps["distance_per_unit"], linestyle="", **style.series(0))
        found = "falls" if test.falls else "no clear fall"
        ax.set(title=f"{test.domain}, step {test.step:g}: {found}", ylim=(0, None))
        ax.set(xlabel="magnitude", ylabel="distance per unit")
    return figure


EXPERIMENT = Experiment(
    name="code",
    stage="geometry",
    needs=(listed_probes.EXPERIMENT,),
    measure=measure,
    adopts=("activations/*/dense", "scores/*/dense_frequency", "distances/*/twins/*"),
    analyse=analyse,
    tables=(
        "code_verdicts",
        "accounts",
        "readouts",
        "number_line",
        "fixed_step",
        "fixed_step_precision",
        "explorer",
    ),
    findings=findings,
    cautions=cautions,
    facts=facts,
    sections=(
        Section(
            "Rival accounts",
            "Each account is fitted to the mean distances of the primary layers on half the "
            "magnitudes, and scored on the other half. The winner is the simplest one that the "
            "best doesn't clearly beat. Unique R² is what a mixture of all the accounts loses "
            "without this one. The middle panels read held-out magnitudes with a ridge probe, and "
            "from the first PCA and PLS axes.",
            table="accounts",
            show=_accounts_shown,
            draw=rivals_figure,
            figure="rivals",
        ),
        Section(
            "Precision per unit of magnitude",
            "The distance between magnitudes that lie a fixed step apart. It falls under a log "
            "code, and is flat under a linear one. r is its correlation with the step's log ratio.",
            table="fixed_step",
            show=lambda table: table.drop(columns="p"),
            draw=fixed_step_figure,
        ),
    ),
)
