"""The paper's pre-registered decision rules, applied to one model's tables."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
import pandas as pd
from scipy.stats import spearmanr

from weber_mi.core.estimate import Estimate
from weber_mi.core.tables import Tables, rows
from weber_mi.experiments.paper import ALPHA, behaviour, exploratory, geometry, precision, steering
from weber_mi.experiments.paper.exploratory import same_weber_fraction
from weber_mi.experiments.paper.geometry import h1_layers
from weber_mi.experiments.paper.precision import h3_layers
from weber_mi.experiments.paper.statistics.behaviour import UNINFORMATIVE
from weber_mi.figures.cells import domains_in_words
from weber_mi.runs.experiment import Compared, Experiment, Finding, Section
from weber_mi.runs.folder import Run
from weber_mi.stimuli.domain import PAPER_DOMAINS

Ruling = tuple[bool | None, str]
"""Supported, not supported or not evaluable (None), with the evidence."""

H7_LEAST_CHANGE = 1e-5
"""If no direction moves the probability by more, the paper's rule would compare rounding errors."""
H7_SHARE = 0.75
_NO_RISE = "Accuracy falls as the ratio grows: its slope on the log ratio is {slope:z.2f}."
VERDICTS = {True: "supported", False: "not_supported", None: "not_evaluable"}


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
    listed = ", ".join(
        f"{row.passing} of {row.layers} for {domains_in_words([str(d)])}"
        for d, row in counts.iterrows()
    )
    passes = (counts["passing"] > counts["layers"] / 2).to_dict()
    return two_domains(passes, f"{what}: {listed}." if listed else "")


def _h1(tables: Tables) -> Ruling:
    if "geometry" not in tables:
        return None, "Geometry was not measured."
    counts = h1_layers(rows(tables, "geometry", metric="cosine")).droplevel("metric")
    return _majorities(counts, "Primary layers at which a log scale fits better than a linear one")


def _h2(tables: Tables) -> Ruling:
    cross_format = rows(tables, "behaviour", domain="numerical", task="cross_format")
    if cross_format.empty:
        return None, "The cross-format task on numbers was not run."
    task = cross_format.iloc[0]
    if task["status"] in UNINFORMATIVE:
        return None, f"On the cross-format task, {task['summary']}."
    if pd.isna(task["delta_deviance"]):
        return None, "The valid answers are all correct or all wrong, so there is nothing to fit."
    if task["accuracy_slope"] <= 0:
        return False, _NO_RISE.format(slope=Estimate.of(task, "accuracy_slope"))
    return task["delta_deviance"] > 0 and task["deviance_p"] < ALPHA, (
        f"Deviance difference {task['delta_deviance']:.2f} (positive favours ratio), "
        f"p = {task['deviance_p']:.2g} by the paper's test. Vuong's test, which is valid for "
        f"these models, gives p = {task['vuong_p']:.2g}."
    )


def _h3(tables: Tables) -> Ruling:
    if "precision" not in tables:
        return None, "Precision was not measured."
    return _majorities(
        h3_layers(tables["precision"]), "Layers at which raw precision falls with magnitude"
    )


def _h4(tables: Tables) -> Ruling:
    tasks = rows(tables, "behaviour", task="cross_format")
    tasks = tasks[tasks["domain"].isin(PAPER_DOMAINS)] if len(tasks) else tasks
    count, q, p = same_weber_fraction(tasks)
    if count < 2:
        return (
            None,
            f"The test needs two cross-format Weber fractions, and the run has {count or 'none'}.",
        )
    found = tasks.dropna(subset="weber_fraction")
    listed = ", ".join(
        f"{row.weber_fraction:.2f} for {domains_in_words([str(row.domain)])}"
        for row in found.itertuples()
    )
    return p < 0.05, f"Weber fractions: {listed}. Cochran's Q = {q:.2f}, p = {p:.2g}."


def h5_trends(exponents: pd.DataFrame) -> pd.DataFrame:
    """For each domain, Spearman's rho of Stevens' exponent with depth, and its two-sided p."""
    trends = {}
    for domain, table in exponents.dropna(subset="stevens").groupby("domain", sort=False):
        varies = table["stevens"].nunique() > 1
        rho, p = spearmanr(table["layer"], table["stevens"]) if varies else (np.nan, np.nan)
        trends[domain] = (rho, p, table["stevens_at_bound"].sum(), len(table))
    return pd.DataFrame(trends.values(), list(trends), ["rho", "p", "at_bound", "layers"])


def _h5(tables: Tables) -> Ruling:
    if "exponents" not in tables:
        return None, "No exponents were fitted."
    trends = h5_trends(tables["exponents"])
    sentences = []
    for row in trends.itertuples():
        trend = "there is no trend"
        if not np.isnan(row.rho):
            trend = f"rho = {row.rho:z.2f} (p = {row.p:.2g})"
        sentences.append(
            f"For {domains_in_words([str(row.Index)])}, {trend}, and the exponent is at its bound "
            f"in {row.at_bound} of {row.layers} layers."
        )
    listed = " ".join(sentences)
    passes = ((trends["rho"] < 0) & (trends["p"] < 0.05)).to_dict()
    return two_domains(passes, f"We correlated the Stevens exponent with layer. {listed}")


def _h6(tables: Tables) -> Ruling:
    tests = rows(tables, "effects", domain="numerical", task="cross_format")
    if tests.empty or tests["distance_p"].isna().any():
        return None, "The test needs cross-format answers that are above chance and below ceiling."
    task = rows(tables, "behaviour", domain="numerical", task="cross_format").iloc[0]
    if task["accuracy_slope"] <= 0:
        return False, _NO_RISE.format(slope=Estimate.of(task, "accuracy_slope"))
    row = tests.iloc[0]
    return row["distance_p"] < 0.01 and row["size_p"] < 0.01 and row["interaction_p"] < 0.05, (
        f"The distance effect has p = {row['distance_p']:.2g} and the size effect p = "
        f"{row['size_p']:.2g}; both must be below 0.01. Their interaction has p = "
        f"{row['interaction_p']:.2g}, which must be below 0.05."
    )


def _h7(tables: Tables) -> Ruling:
    deciding = rows(tables, "steering_summary", domain="numerical", task="symbolic", decides=True)
    if deciding.empty:
        return None, "The symbolic task was not steered at the layer of the best linear probe."
    if not rows(tables, "directions", domain="numerical", direction="ridge")["valid"].any():
        return None, "The ridge probe explains under half the variance at every layer."
    result = deciding.iloc[0]
    layer = result["layer"]
    if max(result["abs_delta_p"], result["random_abs_delta_p"]) < H7_LEAST_CHANGE:
        return None, f"At layer {layer}, steering the operand's token has no effect on the answer."
    evidence = (
        f"At layer {layer}, the direction has a larger effect than random directions on "
        f"{result['exceeding']:.1%} of {result['n']} prompts; the rule needs {H7_SHARE:.0%}."
    )
    if result["one_option"]:
        why = "On the steered prompts the model nearly always gives one letter"
        return None, f"{why}, so it is not comparing. {evidence}"
    return result["exceeding"] >= H7_SHARE, evidence


RULES: dict[str, tuple[str, Callable[[Tables], Ruling]]] = {
    "H1": ("Geometry is logarithmic rather than linear", _h1),
    "H2": ("Accuracy follows the ratio rather than the difference", _h2),
    "H3": ("Raw precision falls with magnitude", _h3),
    "H4": ("Weber fractions differ between domains", _h4),
    "H5": ("The exponent falls with depth", _h5),
    "H6": ("Accuracy shows distance and size effects, and their interaction", _h6),
    "H7": ("Steering the magnitude direction changes symbolic comparisons", _h7),
}


def hypotheses(tables: Tables) -> pd.DataFrame:
    """A row for each hypothesis: its claim, verdict and evidence."""
    rulings = [(name, claim, *rule(tables)) for name, (claim, rule) in RULES.items()]
    table = pd.DataFrame(rulings, columns=["hypothesis", "claim", "verdict", "evidence"])
    return table.assign(verdict=[VERDICTS[ruling[2]] for ruling in rulings])


def programme(verdicts: pd.DataFrame, models: Sequence[str]) -> pd.DataFrame:
    """From a stack of hypothesis tables: a hypothesis needs the support of all `models`."""
    rulings = []
    for (name, claim), table in verdicts.groupby(["hypothesis", "claim"]):
        said = table.set_index("model")["verdict"].reindex(models).fillna("not_evaluable")
        verdict = next(v for v in ("not_supported", "not_evaluable", "supported") if v in set(said))
        each = (f"{model}: {ruling.replace('_', ' ')}" for model, ruling in said.items())
        rulings.append((name, claim, verdict, "; ".join(each) + "."))
    return pd.DataFrame(rulings, columns=["hypothesis", "claim", "verdict", "evidence"])


def analyse(run: Run, tables: Tables) -> Tables:
    return {"hypotheses": hypotheses(tables)}


def compare(compared: Compared) -> Tables:
    return {"programme": programme(compared.tables["hypotheses"], compared.primary)}


def findings(tables: Tables) -> Iterator[Finding]:
    question = "The paper's hypotheses"
    table = tables["hypotheses"]
    unjudged = table["verdict"] == VERDICTS[None]
    for row in table[~unjudged].itertuples():
        verdict = row.verdict.replace("_", " ")
        detail = f"“{row.claim}.” {row.evidence}"
        yield Finding(question, row.hypothesis, verdict, detail)
    if unjudged.any():
        detail = (
            "The run lacks the domains or measurements that they need, or the model cannot do "
            "their task. The reasons are in tables/hypotheses.csv."
        )
        yield Finding(question, ", ".join(table["hypothesis"][unjudged]), "not evaluable", detail)


def cautions(run: Run, tables: Tables) -> Iterator[str]:
    if "geometry" in tables:
        yield (
            "The paper's rules for H1 (logarithmic geometry) and H3 (falling precision) are easy "
            "to meet. A randomly initialised model can pass H1, and a perfectly linear "
            "representation passes H3."
        )


EXPERIMENT = Experiment(
    name="paper_hypotheses",
    part="paper",
    needs=tuple(
        each.EXPERIMENT for each in (geometry, behaviour, precision, steering, exploratory)
    ),
    analyse=analyse,
    tables=("hypotheses", "programme"),
    compare=compare,
    findings=findings,
    cautions=cautions,
    sections=(
        Section(
            "The paper's hypotheses",
            "A hypothesis is supported only if every primary run supports it.",
            table="programme",
            by_model=True,
        ),
    ),
)
