"""The paper's pre-registered decision rules, applied to one model's tables."""

from collections.abc import Callable, Mapping

import pandas as pd

from weber_mi.analyses.behaviour import UNINFORMATIVE
from weber_mi.analyses.directions import probe_layer
from weber_mi.stimuli.domain import PAPER_DOMAINS

Tables = Mapping[str, pd.DataFrame]
Ruling = tuple[bool | None, str]
"""Supported, not supported or not evaluable (None), with the evidence."""

ALPHA = 0.017
H7_SHARE = 0.75
VERDICTS = {True: "supported", False: "not_supported", None: "not_evaluable"}


def rows(tables: Tables, name: str, **wanted: object) -> pd.DataFrame:
    """The rows of a table that have these values; none if the run has no such table."""
    table = tables.get(name, pd.DataFrame())
    for column, value in wanted.items():
        table = table[table[column] == value] if len(table) else table
    return table


def h1_layers(geometry: pd.DataFrame) -> pd.DataFrame:
    """For each domain and metric, how many primary layers favour log over linear."""
    wide = geometry[geometry["primary"]].set_index(["domain", "metric", "layer"])
    log, linear = (wide[wide["account"] == account] for account in ("log", "linear"))
    passes = (log["rho"] > linear["rho"]) & (log["p"] < ALPHA) & (log["aic"] < linear["aic"])
    return passes.groupby(["domain", "metric"], sort=False).agg(passing="sum", layers="size")


def h3_layers(precision: pd.DataFrame) -> pd.DataFrame:
    """For each domain, at how many layers raw precision falls significantly."""
    falls = precision[precision["measure"] == "raw"].set_index("domain")["p"] < ALPHA
    return falls.groupby("domain", sort=False).agg(passing="sum", layers="size")


def two_domains(passes: Mapping[str, bool], evidence: str) -> Ruling:
    """Two of the paper's three domains must pass. One that was not run might have."""
    known = [passes[domain] for domain in PAPER_DOMAINS if domain in passes]
    if sum(known) >= 2:
        return True, evidence
    if len(known) - sum(known) >= 2:
        return False, evidence
    return None, f"{evidence} The rule needs more of the paper's three domains.".strip()


def _majorities(counts: pd.DataFrame, what: str) -> Ruling:
    counts = counts[counts.index.isin(PAPER_DOMAINS)]
    listed = ", ".join(f"{d} {row.passing}/{row.layers}" for d, row in counts.iterrows())
    passes = (counts["passing"] > counts["layers"] / 2).to_dict()
    return two_domains(passes, f"{what}: {listed}." if listed else "")


def _h1(tables: Tables) -> Ruling:
    if "geometry" not in tables:
        return None, "Geometry was not measured."
    counts = h1_layers(tables["geometry"]).xs("cosine", level="metric")
    return _majorities(counts, "Primary layers at which log beats linear")


def _h2(tables: Tables) -> Ruling:
    found = rows(tables, "behaviour", domain="numerical", task="cross_format")
    if found.empty:
        return None, "The numerical cross-format task was not run."
    task = found.iloc[0]
    if task["status"] in UNINFORMATIVE:
        return None, f"On the cross-format task {task['summary']}."
    if pd.isna(task["delta_deviance"]):
        return None, "The valid answers are all right or all wrong, so there is nothing to fit."
    return task["delta_deviance"] > 0 and task["deviance_p"] < ALPHA, (
        f"Deviance difference {task['delta_deviance']:.2f} (positive favours ratio), "
        f"p = {task['deviance_p']:.2g} by the paper's test. Vuong's test, which is valid for "
        f"these models, gives p = {task['vuong_p']:.2g}."
    )


def _h3(tables: Tables) -> Ruling:
    if "precision" not in tables:
        return None, "Precision was not measured."
    return _majorities(h3_layers(tables["precision"]), "Layers at which raw precision falls")


def _h7(tables: Tables) -> Ruling:
    found = rows(tables, "steering", domain="numerical", task="symbolic", direction="ridge", dose=1)
    if found.empty:
        return None, "The symbolic task was not steered."
    directions = rows(tables, "directions", domain="numerical", direction="ridge")
    if not directions["valid"].any():
        return None, "The ridge probe explains under half the variance at every layer."
    layer = probe_layer(directions)
    result = found[found["layer"] == layer].iloc[0]
    evidence = (
        f"At layer {layer} the direction beats the random ones on {result['exceeding']:.1%} of "
        f"{result['n']} prompts; the rule needs {H7_SHARE:.0%}."
    )
    if result["one_option"]:
        return None, f"The model nearly always gives one letter, so it isn't comparing. {evidence}"
    return result["exceeding"] >= H7_SHARE, evidence


RULES: dict[str, tuple[str, Callable[[Tables], Ruling]]] = {
    "H1": ("Geometry is logarithmic rather than linear", _h1),
    "H2": ("Accuracy follows the ratio rather than the difference", _h2),
    "H3": ("Raw precision falls with magnitude", _h3),
    "H7": ("Steering the magnitude direction changes symbolic comparisons", _h7),
}


def hypotheses(tables: Tables) -> pd.DataFrame:
    """A row for each hypothesis: its claim, verdict and evidence."""
    rulings = [(name, claim, *rule(tables)) for name, (claim, rule) in RULES.items()]
    table = pd.DataFrame(rulings, columns=["hypothesis", "claim", "verdict", "evidence"])
    return table.assign(verdict=[VERDICTS[ruling[2]] for ruling in rulings])
