"""Which account does the model use? Each one's step is written into a task that it can do."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from weber_mi.core.estimate import Estimate
from weber_mi.core.tables import Tables, rows, stack, task_name
from weber_mi.core.tabular import Interchanges
from weber_mi.experiments.causes.used_accounts import judge_use
from weber_mi.experiments.shared import pilot
from weber_mi.figures import style
from weber_mi.figures.cells import picked, with_task_names
from weber_mi.runs.experiment import Experiment, Finding, Section
from weber_mi.runs.folder import Run
from weber_mi.runs.keys import Key
from weber_mi.runs.measurement import Measurement
from weber_mi.stats.interchange import LEAST_SHARE, TRIVIAL_LEAD
from weber_mi.stimuli.comparisons import Comparisons
from weber_mi.stimuli.features import FEATURES, NEAREST

if TYPE_CHECKING:
    from weber_mi.hooks.model import LanguageModel

SWAPS, QUICK_SWAPS = 64, 24
DEPTHS, QUICK_DEPTHS = tuple(i / 8 for i in range(8)), (0.25, 0.5, 0.75)
"""The layers, as shares of the number of blocks."""
_NAMES = {
    "linear": "a linear scale",
    "log": "a log scale",
    "curve": "a smooth curve",
    "helix": "a helix",
    "first_digit": "the first digit",
    "digits": "all the digits",
    NEAREST: "a look-up of the nearest values",
    "true_state": "the true state",
    "shuffled": "shuffled labels",
    "components": "principal components",
}
_REFERENCES: dict[str, dict[str, Any]] = {
    "true_state": {"color": "black", "linestyle": "--", "linewidth": 1.2},
    "components": {"color": style.GREY, "linestyle": "-.", "linewidth": 1},
    "shuffled": {"color": style.GREY, "linestyle": ":", "linewidth": 1.2},
}


def editable_task(run: Run, domain: str) -> str | None:
    """The best task that the model can do and whose options don't change with operand A."""
    tasks = run.settings.specs[domain].tasks
    return next((t for t in pilot.able_tasks(run, domain) if tasks[t].answer != "operand"), None)


def interchange(
    lm: "LanguageModel", task: Comparisons, depths: Sequence[float], swaps: int, seed: int
) -> Interchanges:
    layers = [int(depth * lm.executor.n_blocks) for depth in depths]
    return lm.interchange(task, layers=layers, swaps=swaps, seed=seed)


def measure(run: Run) -> Iterator[Measurement]:
    for domain, spec in run.settings.specs.items():
        depths, swaps = DEPTHS, SWAPS
        if run.settings.quick:
            # A prompt with units has about twice as many tokens.
            depths, swaps = QUICK_DEPTHS[:1] if spec.units else QUICK_DEPTHS, QUICK_SWAPS
        if name := editable_task(run, domain):
            arguments = {"task": pilot.held_out(run, domain, name), "seed": run.settings.seed}
            arguments |= {"depths": depths, "swaps": swaps}
            yield Measurement(Key("interchanges", domain, name), interchange, arguments, version=1)


def analyse(run: Run, tables: Tables) -> Tables:
    return stack(judge_use(run[key]).tables for key in run.keys("interchanges"))


def findings(tables: Tables) -> Iterator[Finding]:
    if "used_accounts" not in tables:
        return
    for domain, table in rows(tables, "used_accounts", decides=True).groupby("domain", sort=False):
        yield Finding("Which code does the model use?", str(domain), *_in_words(table))


def account_in_words(tables: Tables, domain: str) -> str:
    """What the answers read in one domain. It is empty if no account wins."""
    table = rows(tables, "used_accounts", domain=domain, decides=True)
    return _in_words(table)[0] if len(table) and table["winner"].any() else ""


def _in_words(table: pd.DataFrame) -> tuple[str, str]:
    """The winner at one layer, and the evidence."""
    accounts = table[table["kind"] == "fitted"].sort_values("match", ascending=False)
    if accounts["match"].isna().all():
        return "cannot tell", "Editing the text has no clear effect on the answer."
    best = accounts.sort_values("winner", ascending=False, kind="stable").iloc[0]
    detail = (
        f"Written in at layer {best['layer']}, {_name(best['account'])} reproduces "
        f"{Estimate.of(best, 'match'):z.0%} of what editing the text does to each prompt"
    )
    if not best["winner"]:
        return "cannot tell", f"{detail}. No account is clearly above {LEAST_SHARE:.0%} and chance."
    others = accounts[accounts["account"] != best["account"]]
    # An unbeaten account that is as simple, or does better, can't be told from the winner.
    as_good = (others["rank"] == best["rank"]) | (others["match"] > best["match"] + TRIVIAL_LEAD)
    equals = others[others["unbeaten"] & as_good]["account"]
    listed = ", ".join(f"{_name(row.account)} {row.match:z.0%}" for row in others.itertuples())
    short = " or ".join(map(_name, [best["account"], *equals]))
    return short, f"{detail}, and is the simplest account that none beats ({listed})."


def methods(run: Run, tables: Tables) -> Iterator[str]:
    table = rows(tables, "used_accounts", kind="fitted")
    accounts = ", ".join(map(_name, table["account"].unique()))
    yield (
        f"Each account ({accounts}) was fitted by least squares to the first operand's residual "
        "stream in the task's prompts, on half of the values. Its step between two held-out values "
        f"was added in up to {table['n'].max()} prompts at {table['layer'].nunique()} layers, and "
        "compared with making that change in the text. For the causal test, a place was chosen on "
        "half of those prompts and tested on the rest, against shuffled and reversed steps."
    )


def _name(account: str) -> str:
    return _NAMES.get(account, account)


def used_by_layer(ax: Axes, tables: Tables, domain: str) -> Axes:
    """Draw one domain's accounts by layer, between the ceiling and the floors.

    A ring marks each layer's winner. The lines are labelled, for `style.legend_below`.
    """
    table = rows(tables, "used_accounts", domain=domain)
    order = list(dict.fromkeys([*FEATURES, *table["account"], *_REFERENCES]))
    for account in order:
        part = table[table["account"] == account]
        if len(part):
            look = _REFERENCES.get(account) or style.series(order.index(account))
            if len(part) == 1:
                look = {"marker": "_", "markersize": 14, **look}
            ax.plot(part["layer"], part["match"], label=_name(account), **look)
    won = table[table["winner"]]
    if len(won):
        look = {"marker": "o", "markersize": 10, "markerfacecolor": "none", "linestyle": ""}
        look |= {"color": "black", "elinewidth": 0.8, "label": "the winner"}
        ax.errorbar(won["layer"], won["match"], style.errors(won, "match"), **look)
    ax.axhline(0, color=style.GREY, linewidth=0.8)
    ax.set(xlabel="layer", ylabel="match to editing the text", xticks=table["layer"].unique())
    ax.set_ylim(max(min(table["match"].min(), 0), -0.5) - 0.05, 1.08)
    return ax


@style.applied()
def used_figure(tables: Tables) -> style.Figure:
    tasks = tables["used_accounts"].dropna(subset="match").drop_duplicates("domain")
    figure, axes = style.flow("Which code does the model use?", max(len(tasks), 1), 2)
    figure.set_size_inches(figure.get_size_inches() + np.array([1.2, 0.7]))
    axes[0].set_title("editing the text has no clear effect")
    for ax, row in zip(axes, tasks.itertuples(), strict=False):
        used_by_layer(ax, tables, str(row.domain)).set_title(task_name(row.domain, row.task))
    return style.legend_below(figure)


def _shown(table: pd.DataFrame) -> pd.DataFrame:
    table = with_task_names(table[table["decides"]]).round(2)
    headings = {name: name for name in ("task", "layer", "account", "share", "match", "winner")}
    return picked(
        table.assign(account=table["account"].map(_name)), headings | {"rank": "dimensions"}
    )


def _shown_test(table: pd.DataFrame) -> pd.DataFrame:
    headings = {"task": "task", "layer": "layer", "at": "tokens", "account": "account"}
    headings |= {"kind": "step", "share": "share", "lead": "the account's lead"}
    return picked(with_task_names(table).round(2), headings)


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
            "Which code the model uses",
            "Each account is fitted to the first operand's states in the task's own prompts. Its "
            "step between two values that it has not seen is then added to those states. The match "
            "is 1 if every prompt is then answered as if its text had been edited, and 0 if "
            "nothing moves. The share compares only the mean effects. The winner is the simplest "
            "account that none beats. All fall to zero once the number has been read from its "
            "tokens.",
            table="used_accounts",
            show=_shown,
            draw=used_figure,
            evidence_for=("causal",),
        ),
        Section(
            "The causal test",
            "A layer, the tokens and a scale are chosen on half of the prompts, and tested on the "
            f"rest. A yes needs a share that is clearly {LEAST_SHARE} or more, and a lead over "
            "two steps of the same length: one fitted to shuffled values, and the same step "
            "reversed. The true state and its principal components are there for comparison.",
            table="causal_test",
            show=_shown_test,
            evidence_for=("causal",),
        ),
    ),
)
