"""Do two models differ? Each effect's difference, paired by the stimuli that they share."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd
from statsmodels.stats.multitest import multipletests

from weber_mi.core.estimate import Estimate
from weber_mi.core.tables import Tables, rows, stack
from weber_mi.figures.cells import MOST_NAMED, domains_in_words, listed
from weber_mi.report.conditions import differing_conditions, templates, unit_by_text
from weber_mi.runs.experiment import Experiment, questions_of, visible_run, visible_tables
from weber_mi.runs.folder import Run
from weber_mi.stats.paired import kind_of_unit, paired_test

Analysed = Mapping[str, tuple[Run, Tables]]
"""Each model's name, with its run and that run's tables."""
_ABOUT = ["domain", "question", "measure"]
_EFFECT = ["effect", "effect_low", "effect_high"]
_COLUMNS = [
    "model", "other", "domain", "question", "difference", "difference_low", "difference_high",
    "p", "p_holm", "measure", "differs", "stimuli",
]  # fmt: skip
SAME, _SHARED_PART, _NOT_PAIRED = "the same", "those that they share", "not paired"
_SAME_MAGNITUDES = "the same magnitudes"
_OTHER_TEMPLATES = "in different prompt templates"
_OTHER_CONVERSATION = "after a different system prompt or earlier turns"
_LEVEL = 0.05


def effects_of(experiments: Sequence[Experiment], tables: Tables) -> pd.DataFrame:
    """List a run's effects: those of its verdicts, and then the experiments' further ones."""
    parts = [rows(tables, "verdicts")]
    parts += [_further_effects(experiment, tables) for experiment in experiments]
    table = stack({"model_effects": part} for part in parts).get("model_effects", pd.DataFrame())
    table = table.reindex(columns=[*_ABOUT, *_EFFECT, "in_words", "label"])
    labels = {q.id: q.label for q in questions_of(experiments) if q.label}
    by_default = table["question"].map(lambda name: labels.get(name, name.replace("_", " ")))
    return table.assign(label=table["label"].astype(object).fillna(by_default))


def labels_of(tables: Tables) -> dict[str, str]:
    """Give the words that name each of a comparison's effects, by its `question`."""
    return {str(row.question): str(row.label) for row in rows(tables, "model_effects").itertuples()}


def _further_effects(experiment: Experiment, tables: Tables) -> pd.DataFrame:
    if experiment.effects and any(name in tables for name in experiment.tables):
        return experiment.effects(visible_tables(experiment, tables))
    return pd.DataFrame()


def differences(
    analysed: Analysed, pairs: Sequence[tuple[str, str]], experiments: Sequence[Experiment]
) -> pd.DataFrame:
    """Make a row for each pair of models, and each effect that both have."""
    effects = {}
    owners: dict[str, Experiment] = {}
    for name, (run, tables) in analysed.items():
        own = {
            "verdicts": effects_of(experiments, tables),
            "influences": rows(tables, "influences"),
        }
        effects[name] = _by_text(own, run)
        for experiment in experiments:
            further = _further_effects(experiment, tables).get("question", [])
            owners |= dict.fromkeys([*(q.id for q in experiment.questions), *further], experiment)
    table = []
    for model, other in pairs:
        first = analysed[model][0]
        second = analysed[other][0]
        by_effect = {_key(row): row for row in between(effects[model], effects[other])}
        for row in _on_shared_stimuli(first, second, experiments):
            by_effect[_key(row)] = row | {"stimuli": _SHARED_PART}
        for (domain, question), row in by_effect.items():
            shown = _how_shown(first, second, owners.get(question), domain)
            if shown and row["stimuli"] == SAME:
                row["stimuli"] = f"{_SAME_MAGNITUDES}, {shown}"
            elif shown:
                row["stimuli"] += f", {shown}"
            table.append({"model": model, "other": other} | row)
    frame = pd.DataFrame(table, columns=_COLUMNS)
    if len(frame):
        frame["p_holm"] = multipletests(frame["p"], method="holm")[1]
    return frame


def _key(row: Mapping[str, Any]) -> tuple[str, str]:
    return row["domain"], row["question"]


def _by_text(tables: Tables, run: Run) -> Tables:
    """Label the templates among a run's influences by their texts."""
    influences = rows(tables, "influences")
    if influences.empty:
        return tables
    units = [
        unit_by_text(row.unit, run, row.domain, row.question)
        if kind_of_unit(row.unit) == "wording"
        else row.unit
        for row in influences.itertuples()
    ]
    return {**tables, "influences": influences.assign(unit=units)}


def _on_shared_stimuli(
    first: Run, second: Run, experiments: Sequence[Experiment]
) -> Iterator[dict[str, Any]]:
    """Give the differences of those experiments that can judge two runs again on shared stimuli."""
    if not (first.manifest.measurements and second.manifest.measurements):
        return
    for experiment in experiments:
        if experiment.on_shared:
            visible = visible_run(experiment, first), visible_run(experiment, second)
            ours, theirs = experiment.on_shared(*visible)
            yield from between(_by_text(ours, first), _by_text(theirs, second))


def _how_shown(first: Run, second: Run, experiment: Experiment | None, domain: str) -> str:
    """Say how the texts around the magnitudes differ, in what an experiment read of two runs."""
    if experiment is None:
        return ""
    ours = templates(first, experiment, domain)
    theirs = templates(second, experiment, domain)
    if not (ours and theirs):
        return ""
    if _are_reworded(ours, theirs) or set(ours.values()).isdisjoint(theirs.values()):
        return _OTHER_TEMPLATES
    # Probe sentences, whose name is empty, are read without a conversation.
    asks_tasks = any(ours)
    conversation = ("system prompt", "earlier turns")
    if asks_tasks and any(x.startswith(conversation) for x in differing_conditions(first, second)):
        return _OTHER_CONVERSATION
    return ""


def between(first: Tables, second: Tables) -> Iterator[dict[str, Any]]:
    """Give the differences in two sets of `verdicts`, paired by their `influences`."""
    if rows(first, "verdicts").empty or rows(second, "verdicts").empty:
        return
    ours = first["verdicts"].dropna(subset=_EFFECT).set_index(_ABOUT)
    theirs = second["verdicts"].dropna(subset=_EFFECT).set_index(_ABOUT)
    for about in ours.index.intersection(theirs.index, sort=False):
        domain, question, measure = about
        our_parts = _influences(first, domain, question)
        their_parts = _influences(second, domain, question)
        our_effect = Estimate.of(ours.loc[about], "effect")
        their_effect = Estimate.of(theirs.loc[about], "effect")
        difference, p = paired_test(our_effect, their_effect, our_parts, their_parts)
        yield {
            "domain": domain,
            "question": question,
            "measure": measure,
            **difference.columns("difference"),
            "p": p,
            "differs": not difference.low <= 0 <= difference.high,
            "stimuli": _overlap(our_parts, their_parts),
        }


def _influences(tables: Tables, domain: str, question: str) -> pd.Series:
    table = rows(tables, "influences", domain=domain, question=question)
    return table.groupby("unit")["influence"].sum() if len(table) else pd.Series(dtype=float)


def _overlap(first: pd.Series, second: pd.Series) -> str:
    """Say what two effects' stimuli have in common."""
    if first.empty or second.empty:
        return _NOT_PAIRED
    shared = pd.Series(True, first.index.intersection(second.index))
    shared = shared.reindex(first.index.union(second.index), fill_value=False)
    lacking = []
    for kind, units in shared.groupby(kind_of_unit):
        if not units.all():
            name = "template" if kind == "wording" else kind
            lacking.append(f"{units.sum():,} of {len(units):,} {name}s")
    return f"only {listed(lacking)} are shared" if lacking else SAME


def what_differs(table: pd.DataFrame, labels: Mapping[str, str]) -> Iterator[str]:
    """Write a paragraph for each pair of models: the effects that differ, after correction."""
    for (model, other), part in table.groupby(["model", "other"], sort=False):
        names = "“" + part["question"].replace(labels) + "”"
        if part["domain"].nunique() > 1:
            names += " (" + part["domain"].map(lambda name: domains_in_words([name])) + ")"
        differs = part["p_holm"] < _LEVEL
        sizes = [
            f"{names[index]} by {Estimate.of(row, 'difference'):+.2g}"
            for index, row in part[differs].iterrows()
        ]
        alike = list(names[~differs])
        where = f"{len(alike)} other effects"
        if 0 < len(alike) <= 2 * MOST_NAMED:
            where = listed(alike)
        if not sizes:
            text = f"{model} does not differ significantly from {other} in {where}"
        elif alike:
            text = f"{model} differs from {other} in {listed(sizes)}. "
            text += f"No difference is shown in {where}"
        else:
            text = f"{model} differs from {other} in {listed(sizes)}"
        yield text + (f" (Holm-corrected for {len(table):,} tests)." if len(table) > 1 else ".")


def not_alike(
    table: pd.DataFrame,
    runs: Mapping[str, Run],
    pairs: Sequence[tuple[str, str]],
    labels: Mapping[str, str],
) -> Iterator[str]:
    """Write a warning for each pair of runs that differ in more than their models."""
    for model, other in pairs:
        if conditions := list(differing_conditions(runs[model], runs[other])):
            yield f"{model} and {other} differ in their {listed(conditions)}."
        part = table[(table["model"] == model) & (table["other"] == other)]
        alike = [SAME, _NOT_PAIRED]
        alike += [f"{text}, {_OTHER_CONVERSATION}" for text in (_SAME_MAGNITUDES, _NOT_PAIRED)]
        part = part[~part["stimuli"].isin(alike)]
        if len(part):
            first = part.iloc[0]
            questions = listed(part["question"].replace(labels).unique())
            yield (
                f"{model} and {other} were not measured on the same stimuli for {questions}. For "
                f"{labels[first.question]}: {first.stimuli}. The stimuli column of "
                "differences.csv has the details."
            )
        elif texts := _differing_templates(runs[model], runs[other]):
            yield f"{model} and {other} have different prompt templates in {listed(texts)}."


def unlike_measures(
    effects: pd.DataFrame, pairs: Sequence[tuple[str, str]], labels: Mapping[str, str]
) -> Iterator[str]:
    """Write a warning for each pair of runs that answer a question by different measures."""
    measures = effects.dropna(subset="effect").set_index(["domain", "question"])
    for model, other in pairs:
        ours = measures.loc[measures["model"] == model, ["measure"]]
        theirs = measures.loc[measures["model"] == other, ["measure"]]
        both = ours.join(theirs, how="inner", rsuffix="_other").reset_index()
        if len(unlike := both[both["measure"] != both["measure_other"]]):
            questions = listed(unlike["question"].replace(labels).unique())
            yield (
                f"{model} and {other} report different measures for {questions}, so no difference "
                "is tested there. If one run is from an earlier release, analyse it again."
            )


def _differing_templates(first: Run, second: Run) -> list[str]:
    """Name the domains in which two runs' files give one name to different templates."""
    names = []
    for domain in first.domains:
        ours = templates(first, None, domain)
        theirs = templates(second, None, domain)
        if _are_reworded(ours, theirs):
            names.append(domain)
    return names


def _are_reworded(ours: Mapping[str, str], theirs: Mapping[str, str]) -> bool:
    return any(ours[name] != theirs[name] for name in ours.keys() & theirs.keys())
