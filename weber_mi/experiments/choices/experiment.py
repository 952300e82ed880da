"""Do the model's choices follow Weber's law? Measured on the tasks that it can do."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from weber_mi.core.estimate import Estimate
from weber_mi.core.questions import Judgement, Results, about, answer_table, results
from weber_mi.core.tables import Tables, rows, stack
from weber_mi.core.tabular import Trials
from weber_mi.experiments.choices import design, figures
from weber_mi.experiments.choices.psychophysics import group_table, groups_of, psychophysics
from weber_mi.experiments.choices.rules.can_compare import judge_by_pilot
from weber_mi.experiments.choices.verdicts import (
    QUESTIONS,
    judge_choices,
    pooled_and_controls,
)
from weber_mi.experiments.choices.weber_fraction import ratio_tables
from weber_mi.experiments.shared import listed_tasks, pilot
from weber_mi.figures.cells import (
    MOST_NAMED,
    cell,
    comparison_in_words,
    domains_in_words,
    listed,
    picked,
    task_title,
)
from weber_mi.runs.experiment import Experiment, Section
from weber_mi.runs.folder import Run
from weber_mi.runs.keys import Key

Asked = tuple[str, frozenset[str]]
"""A template's name, and the texts of a pair."""
_GROUP_MEANS = {
    "weber_fraction": "the Weber fraction",
    "pse": "the point of subjective equality",
    "k_errors": "k",
}
_BESIDE_THE_CORE = {"core": "band", "hard": "hard", "threshold": "threshold", "": "threshold"}
_OF_A_CHOSEN_TASK = {"core": "band", "": "band", "hard": "hard"}
_LONGER = {"longer": "band", "longer_hard": "hard"}
"""The designs that are analysed together, each with the `part` that its pairs have."""


def analyse(run: Run, tables: Tables) -> Results:
    judged = {domain: _of_domain(run, domain) for domain in run.domains}
    analysed = dict(results(judged))
    imported = [run[key] for key in run.keys("trials")] if not run.keys("pilots") else []
    if (groups := groups_of(imported)) and "psychophysics" in analysed:
        analysed["groups"] = group_table(pd.DataFrame(analysed["psychophysics"]), groups)
    return analysed


def _of_domain(run: Run, domain: str) -> Judgement:
    own_tasks = _listed(run, domain)
    if run.keys("pilots", domain):
        judgement = _after_a_pilot(run, domain, own_tasks)
        others = _chosen(run, domain)
    elif own_tasks:
        judgement = judge_choices(_deciding(run, domain), own_tasks)
        others = own_tasks
    else:
        return Judgement({}, {})
    deciding = set(rows(judgement.tables, "psychophysics").get("task", ()))
    beside = [
        _beside_the_verdict(trials)
        for trials in others
        if deciding and trials.table["task"].iloc[0] not in deciding
    ]
    tables = stack([*map(ratio_tables, own_tasks), judgement.tables, *beside])
    return Judgement(judgement.answers, tables)


def _after_a_pilot(run: Run, domain: str, own_tasks: list[Trials]) -> Judgement:
    tried = pilot.results(run, domain)
    wordings = _deciding(run, domain)
    if not wordings:
        return judge_by_pilot(domain, tried)
    failed = (~tried["can_compare"]).sum()
    note = (
        f"A separate pilot tried {len(tried)} ways of asking, and the model failed {failed} of "
        "them."
        if failed
        else ""
    )
    frequency_key = design.frequency_key(domain)
    frequency = run[frequency_key].table if frequency_key in run else None
    longer = _of_core_templates(run, domain, _LONGER)
    return judge_choices(wordings, own_tasks, frequency, longer=longer, note=note)


def _deciding(run: Run, domain: str) -> list[Trials]:
    """Return the core templates if the model can do them, and else the tasks that the pilot chose.

    Without a pilot, as in an import, the tasks are pooled. A domain's file, such as the paper's,
    lists different experiments as its tasks, and there the first decides.
    """
    if not run.keys("pilots", domain):
        own_tasks = _listed(run, domain)
        return (
            own_tasks[:1]
            if _of_the_domains_file(run, domain)
            else pooled_and_controls(own_tasks)[0]
        )
    core = _of_core_templates(run, domain, _BESIDE_THE_CORE)
    return core if design.can_do_core(run, domain) else _chosen(run, domain) or core


def _of_the_domains_file(run: Run, domain: str) -> list[Key]:
    spec = run.settings.specs.get(domain)
    return [key for key in run.keys("trials", domain) if spec and key.details[0] in spec.tasks]


def _listed(run: Run, domain: str) -> list[Trials]:
    return [run[key] for key in _of_the_domains_file(run, domain) or run.keys("trials", domain)]


def _of_core_templates(run: Run, domain: str, designs: dict[str, str]) -> list[Trials]:
    return design.asked(run, domain, design.core_wordings(run, run.settings.specs[domain]), designs)


def _chosen(run: Run, domain: str) -> list[Trials]:
    return design.asked(run, domain, pilot.able_tasks(run, domain), _OF_A_CHOSEN_TASK)


def on_shared(first: Run, second: Run) -> list[Tables]:
    """Judge both runs again on the pairs that they share, if those are most of one's but not all.

    Runs with different seeds share too few, but sample the same design, and are compared whole.
    """
    of_first: list[Tables] = []
    of_second: list[Tables] = []
    for domain in [name for name in first.domains if name in second.domains]:
        first_trials = _deciding(first, domain)
        second_trials = _deciding(second, domain)
        first_pairs = _all_asked(first_trials)
        second_pairs = _all_asked(second_trials)
        shared = first_pairs & second_pairs
        is_most = len(shared) > min(len(first_pairs), len(second_pairs)) / 2
        if is_most and first_pairs != second_pairs:
            of_first.append(_judged_on(shared, first_trials, domain))
            of_second.append(_judged_on(shared, second_trials, domain))
    return [stack(of_first), stack(of_second)]


def _judged_on(shared: set[Asked], wordings: list[Trials], domain: str) -> Tables:
    kept = [trials.table[_asked(trials).isin(shared)] for trials in wordings]
    answers, support = judge_choices([Trials(table) for table in kept if len(table)])
    verdicts = answer_table(about(domain, answers), QUESTIONS)
    return {"verdicts": verdicts, "influences": rows(support, "influences")}


def _asked(trials: Trials) -> pd.Series:
    """Name each trial's template and pair."""
    table = trials.table
    return pd.Series(zip(table["task"], pilot.pair_names(table), strict=True), table.index)


def _all_asked(wordings: list[Trials]) -> set[Asked]:
    return {asked for trials in wordings for asked in _asked(trials)}


def _beside_the_verdict(trials: Trials) -> Tables:
    """Give the estimates of a task that no verdict rests on."""
    fit = psychophysics(trials)
    errors = rows(fit.support, "errors").assign(stimuli=fit.table["task"].iloc[0])
    return {"psychophysics": fit.table, "errors": errors}


def summary(tables: Tables) -> Iterator[str]:
    """Give the groups' estimates on the first screen."""
    for _, group in rows(tables, "groups").head(MOST_NAMED).iterrows():
        means = []
        for column, name in _GROUP_MEANS.items():
            if pd.notna(group[column]):
                means.append(f"{name} is {Estimate.of(group, column).text(cell)}")
        if means:
            yield (
                f"Over the {group.observers} observers of {group.domain} "
                f"({comparison_in_words(group.task)}), {listed(means)}, with CIs over observers."
            )


def methods(run: Run, tables: Tables) -> Iterator[str]:
    measured = rows(tables, "errors", stimuli="core")
    for index, errors in enumerate(measured.head(MOST_NAMED).itertuples()):
        # The domains' files have the other domains' templates.
        yield _what_was_asked(run, tables, errors, all_templates=index == 0)
    if any(design.core_wordings(run, spec) for spec in run.settings.specs.values()):
        yield (
            "A template with two verbs, such as “rose/fell”, gives two sentences. We compute the "
            "probability of the second value in each sentence. The verb that makes it more "
            "probable counts as the model's choice. Each prompt template has its own pairs."
        )
    if len(measured) and measured["both_orders"].any():
        yield (
            "For each pair, we averaged the log odds of the correct answer over both orders, and "
            "counted a negative value as an error."
        )
    if len(measured) and not measured["both_orders"].all():
        yield "Where a pair was not scored in both orders, each trial was counted separately."
    if len(measured):
        yield (
            "We fitted a psychometric function by maximum likelihood. For two magnitudes with "
            "difference d and geometric mean m, the scaled difference is x = d / (c m^k). Here k "
            "is the threshold's exponent, and c is a constant for each template and unit. The "
            "probability of a correct answer is Φ(x^s), where s is the steepness. The fit "
            "allowed for occasional random answers. If pairs mixed notations (“forty” and “70”), "
            "it also allowed for a bias towards calling one notation larger. The fit used only "
            "whole numbers that shared a unit, had equal token counts, and differed by a factor "
            "of at most 3. In a separate analysis of confidence, we fitted the log odds as an "
            "increasing function of d / m^k. That analysis has its own estimate of k. CIs were "
            "clustered by operand, and also by template if there were at least three. The ratio "
            "was tested against heuristics by five-fold cross-validation."
        )
    if "kinds" in tables:
        yield (
            "The analysis of accuracy by kind of pair used all pairs, and not only the close "
            "ones. A kind of pair counted as a failure if its accuracy was more than 10 "
            "percentage points below the accuracy expected from its magnitudes and differences. "
            "The tests were one-sided and Bonferroni-corrected for the number of kinds."
        )


def _what_was_asked(run: Run, tables: Tables, errors: Any, *, all_templates: bool) -> str:
    tasks = rows(tables, "psychophysics", domain=errors.domain).iloc[: errors.wordings]
    spec = run.settings.specs.get(errors.domain)
    known = spec.tasks if spec else {}
    templates = [f"“{known[name].template}”" for name in tasks["task"] if name in known]
    shown = ""
    if templates:
        shown = f" ({'; '.join(templates)})" if all_templates else f" (such as {templates[0]})"
    return (
        f"For {domains_in_words([errors.domain])}, we tested {tasks['pairs'].sum():,} pairs in "
        f"{errors.wordings} prompt template{'s' if errors.wordings > 1 else ''}{shown}. The "
        f"threshold was fitted to the {errors.pairs:,} close pairs, with magnitudes from "
        f"{cell(errors.smallest)} to {cell(errors.largest)}."
    )


def _shown_errors(errors: pd.DataFrame) -> pd.DataFrame:
    errors = errors.dropna(subset="k_errors")
    in_points = (100 * errors.filter(like="_effect")).round(1)
    exponents = errors.filter(like="k_").round(2)
    names = [
        row.domain if row.stimuli == "core" else _beside_the_core(str(row.domain), str(row.stimuli))
        for row in errors.itertuples()
    ]
    headings = {
        "domain": "domain",
        "k_errors": "exponent k",
        "distance_effect": "distance effect (points)",
        "size_effect": "size effect (points)",
    }
    return picked(errors.assign(**in_points, **exponents, domain=names), headings)


def _beside_the_core(domain: str, stimuli: str) -> str:
    if stimuli == "longer":
        return f"{domains_in_words([domain])} with more digits"
    return task_title(domain, stimuli)


def _shown_kinds(kinds: pd.DataFrame) -> pd.DataFrame:
    """Keep the kinds of pair that the verdicts name."""
    failures = kinds.dropna(subset="rank").sort_values(["domain", "rank"]).round(2)
    headings = {
        "domain": "domain",
        "kind": "failing kind of pair",
        "pairs": "pairs",
        "accuracy": "raw accuracy",
        "accuracy_both_orders": "accuracy over both orders",
        "expected": "expected accuracy",
        "example": "example",
    }
    return picked(failures, headings)


def _shown_groups(groups: pd.DataFrame) -> pd.DataFrame:
    headings = {"domain": "group", "task": "task", "observers": "observers"}
    headings |= {"weber_fraction": "Weber fraction", "pse": "PSE", "k_errors": "k"}
    return picked(groups, headings)


EXPERIMENT = Experiment(
    name="choices",
    stage="behaviour",
    needs=(pilot.EXPERIMENT, listed_tasks.EXPERIMENT, design.CORE, design.FURTHER),
    measure=design.measure_other_tasks,
    analyse=analyse,
    by_domain=True,
    questions=QUESTIONS,
    summary=summary,
    methods=methods,
    on_shared=on_shared,
    tables=(
        "ratio",
        "formats",
        "psychophysics",
        "choice_accounts",
        "choice_curves",
        "errors",
        "error_accounts",
        "error_map",
        "thresholds",
        "kinds",
        "groups",
    ),
    sections=(
        Section(
            "Accuracy by kind of pair",
            "We sort the pairs into kinds, such as pairs with a large ratio. Some kinds are hard "
            "simply because their values are close. We therefore fit accuracy as a function of "
            "how large two values are and how far apart. This gives an expected accuracy for "
            "each kind. A kind fails if a significance test shows that its accuracy is more than "
            "10 percentage points below the expected accuracy. If two failing kinds contain "
            "mostly the same errors, the table lists only one. Raw accuracy is not corrected for "
            "response bias. The table's CIs include variation between prompt templates, whereas "
            "the significance test treats the templates as fixed. A kind can therefore fail even "
            "if its CI includes the expected accuracy.",
            table="kinds",
            show=_shown_kinds,
            draw=figures.kinds_figure,
            evidence_for=("can_compare",),
        ),
        Section(
            "Groups of observers",
            "Each value is the mean of the observers' own estimates, with a t interval over "
            "observers. The PSE is the point of subjective equality.",
            table="groups",
            show=_shown_groups,
        ),
        Section(
            "Confidence",
            "The figure shows confidence in the first prompt template, averaged over both orders. "
            "If confidence depends only on the ratio, the curves on the right coincide.",
            table="choice_curves",
            figure="psychophysics",
            show=None,
            draw=figures.confidence_figure,
            evidence_for=("ratio_dependent",),
        ),
        Section(
            "Errors and thresholds",
            "The heat map shows accuracy by magnitude (horizontal) and relative difference "
            "(vertical). Under Weber's law, accuracy is constant along each row, and the "
            "threshold is proportional to magnitude. The distance effect is the change in "
            "accuracy, in percentage points, when the difference doubles at a fixed magnitude. "
            "The size effect is the change when the magnitude doubles at a fixed difference.",
            table="errors",
            figure="thresholds",
            show=_shown_errors,
            draw=figures.errors_figure,
            evidence_for=("webers_law",),
        ),
        Section(
            "Magnitude compared with heuristics",
            "The figure shows how well the ratio, the difference and several heuristics predict "
            "the model's confidence and errors on held-out pairs. The dashed line is the R² of "
            "the ratio. A predictor is significantly worse than the ratio if its error bar lies "
            "wholly to the left of that line.",
            table="psychophysics",
            figure="choice_accounts",
            show=None,
            draw=figures.accounts_figure,
            evidence_for=("webers_law", "ratio_dependent"),
        ),
    ),
)
