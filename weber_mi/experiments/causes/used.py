"""The run's interchange interventions: which representation do the model's answers use?"""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from weber_mi.core.estimate import Estimate
from weber_mi.core.tables import Tables, rows, stack
from weber_mi.core.tabular import Interchanges
from weber_mi.experiments.causes.used_accounts import judge_use
from weber_mi.experiments.shared import pilot
from weber_mi.experiments.shared.wording import named_range
from weber_mi.figures import style
from weber_mi.figures.cells import domains_in_words, listed
from weber_mi.runs.experiment import Experiment, Finding, Section
from weber_mi.runs.folder import Run
from weber_mi.runs.keys import Key
from weber_mi.runs.measurement import Measurement
from weber_mi.stats.interchange import LEAST_SHARE
from weber_mi.stimuli.comparisons import Comparisons, comparisons
from weber_mi.stimuli.domain import Domain
from weber_mi.stimuli.features import FEATURES, NEAREST

if TYPE_CHECKING:
    from weber_mi.hooks.model import LanguageModel

SWAPS = 64
QUICK_SWAPS = 32
QUICK_SWAPS_WITH_UNITS = 24
DEPTHS = tuple(i / 8 for i in range(8))
QUICK_DEPTHS = (0.25, 0.5)
"""The layers, as shares of the number of blocks."""
_NAMES = {
    "linear": "a linear scale",
    "log": "a log scale",
    "curve": "a polynomial curve",
    "helix": "a helix",
    "first_digit": "a first-digit encoding",
    "digits": "a digit-by-digit encoding",
    NEAREST: "a nearest-neighbour average",
    "true_state": "the true activation",
    "shuffled": "shuffled labels",
    "components": "principal components",
}
_BUILT_IN = [*FEATURES, NEAREST]
_REFERENCES: dict[str, dict[str, Any]] = {
    "true_state": {"color": "black", "linestyle": "--", "linewidth": 1.2},
    "components": {"color": style.GREY, "linestyle": "-.", "linewidth": 1},
    "shuffled": {"color": style.GREY, "linestyle": ":", "linewidth": 1.2},
}
_ROLES = {"true": "ceiling", "fitted": "hypothesis", "shuffled": "control", "components": "control"}
_MARKS: dict[str, dict[str, Any]] = {
    "ceiling": {"color": "black", "marker": "D"},
    "hypothesis": {"color": style.BLUE, "marker": "o"},
    "control": {"color": style.GREY, "marker": "s", "markerfacecolor": "white"},
}
_RING: dict[str, Any] = {
    "color": style.ORANGE,
    "marker": "o",
    "markersize": 10,
    "markerfacecolor": "none",
    "linestyle": "",
    "label": "best or tied",
}
_MATCH = "match score"


def editable_task(run: Run, domain: str) -> str | None:
    """Name the best task that the model can do and whose options don't change with operand A."""
    tasks = run.settings.specs[domain].tasks
    return next((t for t in pilot.able_tasks(run, domain) if tasks[t].answer != "operand"), None)


def interchange(
    lm: "LanguageModel", task: Comparisons, depths: Sequence[float], **options: Any
) -> Interchanges:
    layers = [int(depth * lm.executor.n_blocks) for depth in depths]
    return lm.interchange(task, layers=layers, **options)


def _prompts(domain: Domain, task: str, seed: int) -> Comparisons:
    """The pairs depend on the seed and not on the pilot, so that models share their operands."""
    if domain.graded and pilot.is_graded(domain, task):
        return pilot.regraded(domain, task, domain.graded.ratios, domain.graded.count, seed + 1)
    return comparisons(domain, task, seed=seed)


def measure(run: Run) -> Iterator[Measurement]:
    """A quick run spends its swaps on the one layer that decides."""
    quick = run.settings.quick
    seed = run.settings.seed
    for domain, spec in run.settings.specs.items():
        depths = QUICK_DEPTHS if quick else DEPTHS
        swaps = QUICK_SWAPS if quick else SWAPS
        if quick and spec.units:
            # A prompt with units has about twice as many tokens.
            depths = depths[:1]
            swaps = QUICK_SWAPS_WITH_UNITS
        if name := editable_task(run, domain):
            arguments = {"task": _prompts(spec, name, seed), "seed": seed}
            arguments |= {"depths": depths, "swaps": swaps, "every_layer": not quick}
            yield Measurement(Key("interchanges", domain, name), interchange, arguments, version=1)


def analyse(run: Run, tables: Tables) -> Tables:
    return stack(judge_use(run[key]).tables for key in run.keys("interchanges"))


def findings(tables: Tables) -> Iterator[Finding]:
    if "used_accounts" not in tables:
        return
    deciding = rows(tables, "used_accounts", decides=True).groupby("domain", sort=False)
    question = "Which representation does the model use?"
    for domain, table in deciding:
        yield Finding(question, str(domain), *_in_words(table), evidence_for="causal")


def best_accounts(table: pd.DataFrame) -> list[str]:
    """Name one layer's winner and all that tie with it, the best match first."""
    tied = table[table["tied"]].sort_values("match", ascending=False)
    return list(map(_name, tied["account"])) if table["winner"].any() else []


def _in_words(table: pd.DataFrame) -> tuple[str, str]:
    """Name the best hypotheses at one layer, and word the evidence."""
    accounts = table[table["kind"] == "fitted"].sort_values("match", ascending=False)
    if accounts["match"].isna().all():
        return "cannot tell", "Editing the text has no clear effect on the answer."
    best = accounts.iloc[0]
    detail = (
        f"For {named_range(best['range'])} at layer {best['layer']}, the best match score is "
        f"{Estimate.of(best, 'match'):z.2f} ({best['n']} prompts)"
    )
    log = accounts["match"][(accounts["account"] == "log") & ~accounts["tied"]]
    detail += f". A log scale scores {log.iloc[0]:z.2f}." if len(log) else "."
    if len(shuffled := table["match"][table["kind"] == "shuffled"].dropna()):
        detail += f" A control fitted to shuffled magnitudes scores {shuffled.iloc[0]:z.2f}."
    if not (names := best_accounts(table)):
        why = f"No hypothesis is significantly above both {LEAST_SHARE} and its shuffled control."
        return "cannot tell", f"{detail} {why}"
    return names[0] if len(names) == 1 else f"a tie between {listed(names)}", detail


def methods(run: Run, tables: Tables) -> Iterator[str]:
    table = rows(tables, "used_accounts", kind="fitted")
    layers = listed(map(str, sorted(table["layer"].unique())))
    accounts = listed(map(_name, table["account"].unique()))
    yield (
        "For the interchange interventions, we fitted each hypothesis to the first operand's "
        "residual stream by least squares, using half of the magnitudes. The hypotheses were "
        f"{accounts}. Each predicts the change in activation between two held-out magnitudes. We "
        f"added that change in up to {table['n'].max()} prompts (layers: {layers}), and compared "
        "its effect with that of editing the text. For the causal test, we chose the layer and "
        "token on half of those prompts and tested on the rest. The controls were a fit to "
        "shuffled magnitudes and a patch in the opposite direction."
    )


def _name(account: str) -> str:
    return _NAMES.get(account, account)


def used_by_layer(ax: Axes, tables: Tables, domain: str) -> Axes:
    """Draw one domain's hypotheses by layer, between the ceiling and the floors.

    Rings mark the best at the layer that decides. The lines are labelled, for `style.legend_below`.
    """
    table = rows(tables, "used_accounts", domain=domain)
    if table["layer"].nunique() == 1:
        return _at_one_layer(ax, table)
    for index, account in enumerate(_in_order(table)):
        own = table[table["account"] == account]
        if account in _REFERENCES:
            label = f"{_name(account)} ({_ROLES[own['kind'].iloc[0]]})"
            ax.plot(own["layer"], own["match"], label=label, **_REFERENCES[account])
        else:
            # A built-in hypothesis has the same colour in every panel.
            number = _BUILT_IN.index(account) if account in _BUILT_IN else len(_BUILT_IN) + index
            ax.plot(own["layer"], own["match"], label=_name(account), **style.series(number))
    best = table[table["tied"] & table["decides"] & table["winner"].any()]
    if len(best):
        ax.plot(best["layer"], best["match"], **_RING)
    ax.axhline(0, color=style.GREY, linewidth=0.8)
    ax.set(xlabel="layer", ylabel=_MATCH, xticks=table["layer"].unique())
    ax.set_ylim(max(min(table["match"].min(), 0), -0.5) - 0.05, 1.08)
    return ax


def _in_order(table: pd.DataFrame) -> list[str]:
    """List a table's rows as every figure has them: the ceiling, the hypotheses, the controls."""
    present = list(table["account"].unique())
    users = [name for name in present if name not in (*_BUILT_IN, *_REFERENCES)]
    order = ["true_state", *_BUILT_IN, *users, "components", "shuffled"]
    return [name for name in order if name in present]


def _at_one_layer(ax: Axes, table: pd.DataFrame) -> Axes:
    table = table.set_index("account").loc[_in_order(table)].reset_index()
    roles = table["kind"].map(_ROLES)
    for role, own in table.groupby(roles, sort=False):
        bars = style.errors(own, "match")
        ax.errorbar(own["match"], own.index, xerr=bars, ls="", label=role, **_MARKS[str(role)])
        if own.index[0] > 0:
            ax.axhline(own.index[0] - 0.5, color="#dddddd", linewidth=0.8)
    tied = table[table["tied"] & table["winner"].any()]
    if len(tied):
        ax.plot(tied["match"], tied.index, **_RING)
    ax.axvline(0, color=style.GREY, linewidth=0.8)
    ax.set_yticks(table.index, list(map(_name, table["account"])), fontsize=8)
    ax.set_xlabel(f"{_MATCH}\n(layer {table['layer'].iloc[0]}, {table['n'].max()} prompts)")
    ax.set(xlim=(min(-0.2, table["match"].min() - 0.1), 1.08), ylim=(len(table) - 0.4, -0.6))
    return ax


@style.applied()
def used_figure(tables: Tables) -> style.Figure:
    tasks = tables["used_accounts"].dropna(subset="match").drop_duplicates("domain")
    figure, axes = style.flow("Which representation does the model use?", max(len(tasks), 1), 2)
    figure.set_size_inches(figure.get_size_inches() + np.array([1.2, 0.7]))
    axes[0].set_title("editing the text has no clear effect")
    for ax, row in zip(axes, tasks.itertuples(), strict=False):
        title = f"{domains_in_words([str(row.domain)])}\n{row.range}"
        used_by_layer(ax, tables, str(row.domain)).set_title(title)
    return style.legend_below(figure)


EXPERIMENT = Experiment(
    name="used",
    stage="causal",
    needs=(pilot.EXPERIMENT,),
    measure=measure,
    analyse=analyse,
    tables=("used_accounts", "causal_test"),
    findings=findings,
    methods=methods,
    sections=(
        Section(
            "Interchange interventions by hypothesis",
            "Each hypothesis predicts how the activations change with magnitude, and we patch in "
            "that prediction. The match score is 1 if every prompt is then answered as if its "
            "text had been edited, and 0 if the patch has no effect. The score is computed "
            "prompt by prompt, so it differs from the mean effect given above. The "
            "nearest-neighbour average uses the activations of nearby magnitudes, so it assumes "
            "no particular geometry. A digit-by-digit encoding adds up one vector for each "
            "digit. A first-digit encoding uses only the digit count and the leading digit. It "
            "skips digits that all the stimuli share, such as the 17 in 1703-1794. The figure "
            "also has two references. “The true activation” is copied from the prompt with the "
            "edited text. “Principal components” copies only the leading principal components of "
            "that activation.",
            table="used_accounts",
            show=None,
            draw=used_figure,
            evidence_for=("causal",),
        ),
    ),
)
