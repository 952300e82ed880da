"""Do two models differ? Each effect's difference, paired by the stimuli that they share."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations, pairwise

import pandas as pd

from weber_mi.core.errors import unknown
from weber_mi.core.estimate import Estimate
from weber_mi.core.tables import Tables, rows, stack
from weber_mi.figures.cells import MOST_NAMED, domains_in_words, listed
from weber_mi.runs.experiment import Experiment, visible_run, visible_tables
from weber_mi.runs.folder import Run
from weber_mi.stats.paired import kind_of_unit, paired_difference

PREVIOUS = "previous"
MOST_IN_ALL_PAIRS = 4
_ABOUT = ["domain", "question", "measure"]
_EFFECT = ["effect", "effect_low", "effect_high"]
_COLUMNS = [
    "model", "other", "domain", "question", "difference", "difference_low", "difference_high",
    "measure", "differs", "stimuli",
]  # fmt: skip
SAME, _SHARED_PART = "the same", "those that they share"


def pairs_of(models: pd.DataFrame, reference: str | None) -> list[tuple[str, str]]:
    """Each model, and the other that it is set against. `models` is the table of that name."""
    names = list(models["model"])
    in_training = models["step"].notna().all() and models["step"].is_unique
    if reference is None and len(names) <= MOST_IN_ALL_PAIRS:
        return [(model, other) for other, model in combinations(names, 2)]
    if reference == PREVIOUS or (reference is None and in_training):
        ordered = models.sort_values("step")["model"] if in_training else names
        return [(model, other) for other, model in pairwise(ordered)]
    if reference not in (*names, None):
        raise unknown("reference", str(reference), [*names, PREVIOUS])
    other = reference or names[0]
    return [(model, other) for model in names if model != other]


def effects_of(experiments: Sequence[Experiment], tables: Tables) -> pd.DataFrame:
    """A run's effects: those of its verdicts, and then the experiments' further ones."""
    parts = [rows(tables, "verdicts")]
    for experiment in experiments:
        if experiment.effects and any(name in tables for name in experiment.tables):
            parts.append(experiment.effects(visible_tables(experiment, tables)))
    table = stack({"model_effects": part} for part in parts).get("model_effects", pd.DataFrame())
    return table.reindex(columns=[*_ABOUT, *_EFFECT, "in_words"])


def differences(
    analysed: Mapping[str, tuple[Run, Tables]],
    pairs: Sequence[tuple[str, str]],
    experiments: Sequence[Experiment],
) -> pd.DataFrame:
    """A row for each pair of models, and each effect that both have."""
    own = {
        name: {
            "verdicts": effects_of(experiments, tables),
            "influences": rows(tables, "influences"),
        }
        for name, (_, tables) in analysed.items()
    }
    found = []
    for model, other in pairs:
        runs, named = (
            [analysed[name][0] for name in (model, other)],
            {"model": model, "other": other},
        )
        whole = {_key(row): row for row in between(own[model], own[other])}
        for experiment in experiments:
            if experiment.on_shared and all(run.manifest.measurements for run in runs):
                first, second = experiment.on_shared(*(visible_run(experiment, r) for r in runs))
                whole |= {
                    _key(row): row | {"stimuli": _SHARED_PART} for row in between(first, second)
                }
        found += [named | row for row in whole.values()]
    return pd.DataFrame(found, columns=_COLUMNS)


def _key(row: Mapping[str, object]) -> tuple[object, object]:
    return row["domain"], row["question"]


def between(first: Tables, second: Tables) -> Iterator[dict[str, object]]:
    """The differences in two sets of `verdicts`, paired by their `influences`."""
    if rows(first, "verdicts").empty or rows(second, "verdicts").empty:
        return
    ours, theirs = (t["verdicts"].dropna(subset=_EFFECT).set_index(_ABOUT) for t in (first, second))
    for about in ours.index.intersection(theirs.index, sort=False):
        parts = [_influences(tables, *about[:2]) for tables in (first, second)]
        effects = (Estimate.of(table.loc[about], "effect") for table in (ours, theirs))
        difference = paired_difference(next(effects), next(effects), parts[0], parts[1])
        yield (
            dict(zip(_ABOUT, about, strict=True))
            | difference.columns("difference")
            | {
                "differs": not difference.low <= 0 <= difference.high,
                "stimuli": _overlap(*parts),
            }
        )


def _influences(tables: Tables, domain: str, question: str) -> pd.Series:
    table = rows(tables, "influences", domain=domain, question=question)
    return table.groupby("unit")["influence"].sum() if len(table) else pd.Series(dtype=float)


def _overlap(first: pd.Series, second: pd.Series) -> str:
    """What two effects' stimuli have in common, in words."""
    if first.empty or second.empty:
        return "not paired"
    shared = pd.Series(True, first.index.intersection(second.index))
    shared = shared.reindex(first.index.union(second.index), fill_value=False)
    counts = shared.groupby(kind_of_unit).agg(["sum", "size"])
    lacking = [
        f"{some:,} of {all_:,} {kind}s" for kind, (some, all_) in counts.iterrows() if some < all_
    ]
    return f"only {listed(lacking)} are shared" if lacking else SAME


def what_differs(table: pd.DataFrame) -> Iterator[str]:
    """A paragraph for each pair of models: the effects that differ, and those that may not."""
    for (model, other), part in table.groupby(["model", "other"], sort=False):
        several = part["domain"].nunique() > 1
        names = "“" + part["question"].str.replace("_", " ") + "”"
        if several:
            names += " (" + part["domain"].map(lambda name: domains_in_words([name])) + ")"
        sizes = [
            f"{names[i]} by {Estimate.of(row, 'difference'):+.2g}"
            for i, row in part[part["differs"]].iterrows()
        ]
        alike = list(names[~part["differs"]])
        text = f"{model} differs from {other} in {listed(sizes)}." if sizes else ""
        if alike:
            where = listed(alike) if len(alike) <= 2 * MOST_NAMED else f"{len(alike)} other effects"
            text += (
                " No difference is shown"
                if sizes
                else f"{model} is not shown to differ from {other}"
            )
            text += f" in {where}."
        yield text


def not_shared(table: pd.DataFrame) -> Iterator[str]:
    """A warning for each pair of models whose effects rest on different stimuli."""
    unshared = table[table["stimuli"].str.startswith(("only", _SHARED_PART))]
    for (model, other), part in unshared.groupby(["model", "other"], sort=False):
        first = part.iloc[0]
        how = "they are compared on " if first.stimuli == _SHARED_PART else ""
        yield (
            f"{model} and {other} don't rest on the same stimuli for "
            f"{listed(part['question'].str.replace('_', ' ').unique())}. In "
            f"{first.question.replace('_', ' ')}, {how}{first.stimuli}. The column stimuli of "
            "differences.csv has each."
        )
