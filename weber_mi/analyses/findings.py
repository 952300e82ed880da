"""What a run's tables say, in plain words, and what should make a reader careful."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import pandas as pd

from weber_mi.analyses.answer import QUESTIONS, shown
from weber_mi.analyses.hypotheses import at_probe_layer, h1_layers, h3_layers
from weber_mi.analyses.rivals import joint_winners
from weber_mi.analyses.tables import Tables, rows, task_name
from weber_mi.core.estimate import Estimate
from weber_mi.core.scales import NARROW_RANGE
from weber_mi.stats.patching import gap_warning

LOW_MASS = 0.5


class Finding(NamedTuple):
    question: str
    subject: str
    short: str
    """A few words, for the terminal."""
    detail: str


def findings(tables: Tables) -> list[Finding]:
    """The verdicts come first, and then the paper's paradigms."""
    writers = {
        "verdicts": _verdicts,
        "accounts": _accounts,
        "geometry": _geometry,
        "behaviour": _behaviour,
        "precision": _precision,
        "steering": _steering,
        "heads": _heads,
    }
    return [each for name, write in writers.items() if name in tables for each in write(tables)]


def cautions(tables: Tables) -> list[str]:
    found = []
    if "behaviour" in tables:
        table = tables["behaviour"]
        checks = {
            "The model gives one answer, whichever is larger, in": (
                table["status"] == "one_option"
            ),
            "The options tie, so nothing can be scored, in": table["status"] == "unscorable",
            "The options get under half of the probability, so the model would mostly say "
            "something else, in": table["option_mass"] < LOW_MASS,
        }
        for text, flagged in checks.items():
            if flagged.any():
                found.append(f"{text} {_some_tasks(table, flagged)}.")
    if len(flagged := rows(tables, "controls", status="flagged")):
        names = (flagged["control"].str.replace("_", " ") + " (" + flagged["domain"] + ")").tolist()
        found.append(f"Controls that raised a flag: {', '.join(names)}.")
    if "geometry" in tables:
        found.append(
            "H1 and H3 are the paper's rules, and are easy to meet: an untrained model can pass "
            "H1, and a perfectly linear code passes H3."
        )
    return found + (gap_warning(tables["heads"]) if "heads" in tables else [])


def _task(row: Any) -> str:
    return task_name(row.domain, row.task)


def _some_tasks(table: pd.DataFrame, flagged: pd.Series) -> str:
    """The shorter way to name them."""
    chosen, rest = (", ".join(map(_task, table[f].itertuples())) for f in (flagged, ~flagged))
    if flagged.sum() <= max(2, len(table) / 2):
        return chosen
    return f"every task but {rest}" if rest else "every task"


def _narrow(tables: Tables, domain: str) -> bool:
    return not rows(tables, "rdm", domain=domain)["ratio"].round(9).max() >= NARROW_RANGE


def _verdicts(tables: Tables) -> Iterator[Finding]:
    for name, question in QUESTIONS.items():
        for row in rows(tables, "verdicts", question=name).itertuples():
            yield Finding(question, row.domain, row.answer.replace("_", " "), row.evidence)


def _accounts(tables: Tables) -> Iterator[Finding]:
    for domain, table in tables["accounts"].groupby("domain", sort=False):
        table = table.assign(
            name=(table["account"].str.replace("_", " ") + " " + table["form"]).str.strip()
        )
        short, detail = "none", "No account clearly predicts the held-out distances."
        for _, row in table[table["winner"]].iterrows():
            short = " or ".join(table["name"][joint_winners(table)])
            detail = f"The R² of {row['name']} is {shown(Estimate.of(row, 'r2'))}"
            detail += (
                f", of a possible {row['noise_ceiling']:.2f}." if row["noise_ceiling"] > 0 else "."
            )
            if tied := ", ".join(table["name"][table["tied"] & ~table["winner"]]):
                detail += f" It can't be told from: {tied}."
        yield Finding("Which account best predicts held-out distances?", domain, short, detail)


def _heads(tables: Tables) -> Iterator[Finding]:
    top = tables["heads"].dropna(subset="effect").nlargest(3, "effect")
    each = [f"{row['patch']} {shown(Estimate.of(row, 'effect'))}" for _, row in top.iterrows()]
    short, detail = ", ".join(top["patch"]), f"Shares of the clean-corrupt gap: {', '.join(each)}."
    if top.empty:
        short, detail = "cannot tell", "Clean and corrupt prompts get nearly the same answers."
    yield Finding(
        "Which heads restore the answer most?", _task(tables["heads"].iloc[0]), short, detail
    )


def _geometry(tables: Tables) -> Iterator[Finding]:
    counts = h1_layers(rows(tables, "geometry", metric="cosine")).droplevel("metric")
    for domain, count in counts.iterrows():
        primary = rows(tables, "geometry", domain=domain, metric="cosine", primary=True)
        rho = primary.groupby("account")["rho"].mean()
        short = "closer to log" if count.passing > count.layers / 2 else "not closer to log"
        detail = f"Log beats linear at {count.passing} of {count.layers} primary layers."
        if _narrow(tables, domain):
            short, detail = "cannot tell", "Over so narrow a range, log and linear are alike."
        detail += f" Mean rho is {rho['log']:z.2f} for log and {rho['linear']:z.2f} for linear."
        yield Finding(
            "By the paper's rule, is the geometry closer to log than to linear?",
            domain,
            short,
            detail,
        )


def _behaviour(tables: Tables) -> Iterator[Finding]:
    for task in tables["behaviour"].itertuples():
        detail = f"{task.summary[0].upper()}{task.summary[1:]}."
        short = {
            "ok": f"yes, {task.accuracy:.0%} correct",
            "ceiling": f"yes, at ceiling ({task.accuracy:.0%})",
            "chance": "no, at chance",
            "below_chance": "no, below chance",
            "one_option": "no, it " + task.summary.removeprefix("the model ").split(",")[0],
            "unscorable": "cannot tell, the options tie",
        }[task.status]
        if task.weber_status == "ok":
            interval = f"[{task.weber_fraction_low:z.2f}, {task.weber_fraction_high:z.2f}]"
            short += f", Weber fraction {task.weber_fraction:z.2f} {interval}"
            detail += f" The Weber fraction is {task.weber_fraction:z.2f} {interval}"
            detail += f"; {task.weber_note}." if task.weber_note else "."
        else:
            why = f": {task.weber_note}" if task.status == "ok" else ""
            detail += f" There is no Weber fraction{why}."
        yield Finding("Can the model compare magnitudes?", _task(task), short, detail)


def _precision(tables: Tables) -> Iterator[Finding]:
    for domain, count in h3_layers(tables["precision"]).iterrows():
        primary = rows(tables, "precision", domain=domain, primary=True)
        exponent = primary.groupby("measure")["exponent"].mean()
        detail = f"Raw precision falls at {count.passing} of {count.layers} layers."
        if not _narrow(tables, domain):
            detail += (
                f" Its exponent is {exponent['raw']:z.2f}, and {exponent['normalised']:z.2f} per "
                "log step. There a linear code gives 1. A log code gives 0, but so do equal gaps "
                "between all neighbours."
            )
        short = "yes" if count.passing > count.layers / 2 else "no"
        yield Finding(
            "By the paper's rule, does raw precision fall with magnitude?", domain, short, detail
        )


def _steering(tables: Tables) -> Iterator[Finding]:
    tasks = tables["steering"][["domain", "task"]].drop_duplicates().to_numpy()
    for row in (row for task in tasks for row in at_probe_layer(tables, *task).itertuples()):
        detail = (
            f"At layer {row.layer}, the full dose moves the probability by "
            f"{shown(Estimate.of(row._asdict(), 'delta_p_pushed'), '+z.2g')} towards the answer "
            "that the push should favour."
        )
        if pd.notna(row.specificity):
            detail += (
                f" Regardless of sign, that is {row.specificity:.1f} [{row.specificity_low:.1f}, "
                f"{row.specificity_high:.1f}] times the effect of random directions."
            )
        if row.one_option:
            short = "cannot tell, the model isn't comparing"
        elif row.specificity_low > 1 and row.delta_p_pushed_low > 0:
            short = f"yes, {row.specificity:.1f} times random directions"
        elif row.specificity_low > 1:
            short = "more than random directions, but not the way it pushes"
        else:
            short = "not clearly more than random directions"
        yield Finding(
            "Does the paper's steering beat random directions?", _task(row), short, detail
        )
