"""Do the model's choices follow Weber's law? Measured on the tasks that it can do."""

from collections.abc import Iterator

import pandas as pd

from weber_mi.core.questions import Judgement, Results, about, answer_table, results
from weber_mi.core.tables import Tables, rows, stack
from weber_mi.core.tabular import Trials
from weber_mi.experiments.choices import design, figures
from weber_mi.experiments.choices.cues import ONE_UNIT
from weber_mi.experiments.choices.psychophysics import psychophysics
from weber_mi.experiments.choices.verdicts import QUESTIONS, judge_by_pilot, judge_choices
from weber_mi.experiments.choices.weber_fraction import ratio_tables
from weber_mi.experiments.shared import listed_tasks, pilot
from weber_mi.figures.cells import MOST_NAMED, cell, domains_in_words, picked
from weber_mi.runs.experiment import Experiment, Section
from weber_mi.runs.folder import Run


def analyse(run: Run, tables: Tables) -> Results:
    judged = {domain: _of_domain(run, domain) for domain in run.domains}
    return results(judged)


def _of_domain(run: Run, domain: str) -> Judgement:
    """Without a pilot, as in an import, the first task decides, and each other gets its own k."""
    asked = _listed(run, domain)
    if run.keys("pilots", domain):
        (answers, support), further = _after_a_pilot(run, domain, asked)
    else:
        answers, support = judge_choices(asked[:1], asked) if asked else Judgement({}, {})
        further = asked[1:]
    others = [_beside_the_verdict(trials) for trials in further]
    return Judgement(answers, stack([*map(ratio_tables, asked), support, *others]))


def _after_a_pilot(run: Run, domain: str, listed: list[Trials]) -> tuple[Judgement, list[Trials]]:
    """Return the judgement, and the trials of the other tasks that the pilot chose."""
    tried = pilot.results(run, domain)
    wordings = _deciding(run, domain)
    if not wordings:
        return judge_by_pilot(domain, tried), []
    failed = (~tried["can_compare"]).sum()
    note = f"It failed {failed} of the {len(tried)} tasks in the pilot." if failed else ""
    frequency_key = design.frequency_key(domain)
    frequency = run[frequency_key].table if frequency_key in run else None
    longer = design.asked(run, domain, "longer")
    judgement = judge_choices(wordings, listed, frequency, longer=longer, note=note)
    deciding = set(judgement.tables["psychophysics"]["task"])
    further = [
        trials for trials in _chosen(run, domain) if trials.table["task"].iloc[0] not in deciding
    ]
    return judgement, further


def _deciding(run: Run, domain: str) -> list[Trials]:
    """The core wordings if it can do them, and otherwise the tasks that the pilot chose."""
    if not run.keys("pilots", domain):
        return _listed(run, domain)[:1]
    core = design.asked(run, domain)
    return core if design.can_do_core(run, domain) else _chosen(run, domain) or core


def _listed(run: Run, domain: str) -> list[Trials]:
    spec, keys = run.settings.specs.get(domain), run.keys("trials", domain)
    return [run[key] for key in [k for k in keys if spec and k.details[0] in spec.tasks] or keys]


def _chosen(run: Run, domain: str) -> list[Trials]:
    """For each task that the pilot chose, its core pairs and its further ones together."""
    tasks = []
    for name in pilot.able_tasks(run, domain):
        keys = [design.key(domain, name, "core"), design.key(domain, name)]
        if tables := [run[key].table for key in keys if key in run]:
            table = pd.concat(tables, ignore_index=True).fillna({"part": "band"})
            tasks.append(Trials(table.assign(pair=pilot.pair_names(table).factorize()[0])))
    return tasks


def on_shared(first: Run, second: Run) -> list[Tables]:
    """Both runs judged again on the pairs that they share, if those are most of one's but not all.

    Runs with different seeds share too few, but sample the same design, and are compared whole.
    """
    judged: list[list[Tables]] = [[], []]
    for domain in [name for name in first.domains if name in second.domains]:
        tables = [[trials.table for trials in _deciding(run, domain)] for run in (first, second)]
        asked = [{pair for table in own for pair in _asked(table)} for own in tables]
        shared = asked[0] & asked[1]
        if asked[0] == asked[1] or len(shared) <= min(map(len, asked)) / 2:
            continue
        for own, parts in zip(tables, judged, strict=True):
            kept = [table[_asked(table).isin(shared)] for table in own]
            answers, support = judge_choices([Trials(table) for table in kept if len(table)])
            verdicts = answer_table(about(domain, answers), QUESTIONS)
            parts.append({"verdicts": verdicts, "influences": rows(support, "influences")})
    return [stack(parts) for parts in judged]


def _asked(trials: pd.DataFrame) -> pd.Series:
    """Each trial's wording and pair."""
    return pd.Series(zip(trials["task"], pilot.pair_names(trials), strict=True), trials.index)


def _beside_the_verdict(trials: Trials) -> Tables:
    """The estimates of a task that no verdict rests on."""
    found = psychophysics(trials)
    errors = rows(found.support, "errors").assign(stimuli=found.table["task"].iloc[0])
    return {"psychophysics": found.table, "errors": errors}


def methods(run: Run, tables: Tables) -> Iterator[str]:
    measured = rows(tables, "errors", stimuli="core")
    for _, row in measured.head(MOST_NAMED).iterrows():
        tasks = rows(tables, "psychophysics", domain=row.domain).iloc[: row.wordings]
        spec = run.settings.specs.get(row.domain)
        templates = [
            f"“{spec.tasks[n].template}”" for n in tasks["task"] if spec and n in spec.tasks
        ]
        # The domains' files have the other wordings.
        is_first = row.domain == measured["domain"].iloc[0]
        words = "; ".join(templates) if is_first else f"such as {templates[0]}" if templates else ""
        yield (
            f"For {domains_in_words([row.domain])}, we judged {tasks['pairs'].sum():,} pairs in "
            f"{row.wordings} wording{'s' * (row.wordings > 1)}{f' ({words})' if words else ''}, "
            f"of which {row.pairs:,} near ones, from {cell(row.smallest)} to {cell(row.largest)}, "
            "were "
            "fitted."
        )
    if any(design.asked(run, name) for name in run.settings.specs):
        yield (
            "Where a sentence has two verbs, the model is asked no question. Its choice is the "
            "verb after which the second value is likelier. Each wording has its own pairs, from "
            "neighbours to a ratio of 50, and those above a ratio of 3, with decimals or with "
            "two units are left out of the fits."
        )
    if len(measured):
        yield (
            "A pair's margin is the log odds of the right answer, averaged over both orders, and "
            "an error is a negative margin (with choices alone or one order, a wrong trial). We "
            "fitted P(right) = 1/2 + (1 - lapse)(Φ((|a - b| / (c √(ab)^k))^s) - 1/2) by maximum "
            "likelihood, with a c for each wording and unit. Confidence's own k is that of a "
            "monotone function of ln|a - b| - k ln √(ab), fitted to the margins. Intervals are "
            "clustered by operand and, from three wordings on, by wording. The ratio was set "
            "against shortcuts by five-fold cross-validation."
        )


def _shown_errors(errors: pd.DataFrame) -> pd.DataFrame:
    errors = errors.dropna(subset="k_errors")
    effects = errors.filter(like="_effect")
    errors = errors.assign(**(100 * effects).round(1), **errors.filter(like="k_").round(2))
    names = errors["domain"].where(
        errors["stimuli"] == "core", errors["domain"] + ": " + errors["stimuli"]
    )
    headings = {"domain": "domain", "k_errors": "k", "distance_effect": "distance effect"}
    return picked(errors.assign(domain=names), headings | {"size_effect": "size effect"})


def _shown_cues(cues: pd.DataFrame) -> pd.DataFrame:
    """The cues that clearly matter."""
    cues = cues[(cues["misleads_high"] < cues["agrees_low"]) & (cues["cue"] != ONE_UNIT)].round(2)
    headings = {"agrees": "right where it agrees", "misleads": "where it misleads"}
    return picked(cues, {"domain": "domain", "cue": "cue", **headings, "decides": "decides"})


EXPERIMENT = Experiment(
    name="choices",
    stage="behaviour",
    needs=(pilot.EXPERIMENT, listed_tasks.EXPERIMENT, design.CORE, design.FURTHER),
    measure=design.measure_other_tasks,
    analyse=analyse,
    questions=QUESTIONS,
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
        "cues",
    ),
    sections=(
        Section(
            "The cues",
            "A cue decides if the model is clearly worse than a guess where it misleads. A smaller "
            "gap may only mean that it misleads on the closest pairs.",
            table="cues",
            show=_shown_cues,
            evidence_for=("can_compare",),
        ),
        Section(
            "Confidence",
            "The log odds of the right answer in each domain's first wording, over both orders.",
            table="choice_curves",
            figure="psychophysics",
            show=None,
            draw=figures.confidence_figure,
            evidence_for=("ratio_dependent",),
        ),
        Section(
            "Errors and thresholds",
            "Under Weber's law the map has level stripes, and the threshold grows in proportion to "
            "size. The distance effect is the change in accuracy, in points, when the difference "
            "doubles at one size. The size effect is that when the size doubles at one difference.",
            table="errors",
            figure="thresholds",
            show=_shown_errors,
            draw=figures.errors_figure,
            evidence_for=("webers_law",),
        ),
        Section(
            "The magnitude against its shortcuts",
            "Each account was fitted to four fifths of the pairs and tested on the rest. The ratio "
            "beats one whose interval ends left of the dashed line. Power has a fitted k.",
            table="psychophysics",
            figure="choice_accounts",
            show=None,
            draw=figures.accounts_figure,
            evidence_for=("webers_law", "ratio_dependent"),
        ),
    ),
)
