"""`wm.verdicts`: yes, no or cannot_tell to each question about a model's sense of magnitude."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import pandas as pd

from weber_mi.core.activations import Activations, Distances
from weber_mi.core.errors import InputError
from weber_mi.core.questions import Answer, Judgement, about, answer_table
from weber_mi.core.tables import Tables, stack
from weber_mi.core.tabular import Interchanges, Result, Shifts, Trials
from weber_mi.experiments.catalogue import EXPERIMENTS
from weber_mi.experiments.causes.effects import judge_cause
from weber_mi.experiments.causes.used_accounts import judge_use
from weber_mi.experiments.choices.verdicts import judge_choices, pooled_and_controls
from weber_mi.experiments.choices.weber_fraction import ratio_tables
from weber_mi.experiments.scale.questions import judge_code
from weber_mi.runs.answers import gathered
from weber_mi.runs.experiment import questions_of
from weber_mi.stimuli.openings import with_frequencies

QUESTIONS = questions_of(EXPERIMENTS)


@dataclass(frozen=True, eq=False)
class Verdicts(Result):
    """What `wm.verdicts` returns: an answer to each question, with the evidence for it.

    Args:
        table: A row for each question. `help(wm.verdicts)` has its columns.
        support: The tables behind the answers, by name.

    Example:
        >>> judged = wm.verdicts(lm.capture(wm.probes("years")))
        >>> answers = judged.table.set_index("question")["answer"]
    """

    support: Tables = field(repr=False)

    def tables(self) -> dict[str, pd.DataFrame]:
        return {"verdicts": self.table, **self.support}


def verdicts(
    data: Activations | Distances | None = None,
    *,
    twins: Iterable[Activations | Distances] = (),
    trials: Trials | Sequence[Trials] = (),
    shifts: Shifts | None = None,
    wordings: Sequence[Trials] = (),
    interchanges: Interchanges | None = None,
    frequency: pd.DataFrame | None = None,
) -> Verdicts:
    """Answer the questions about one domain with yes, no or cannot_tell.

    `learned`, `compressive`, `logarithmic`, `crosses_units` and `crosses_formats` are about the
    states. `ratio_dependent` and `webers_law` are about choices, and `causal` is about whether the
    answers use the code. A question whose measurement is not given gets cannot_tell.

    Args:
        data: The result of `lm.capture`, best of `wm.probes(domain, dense=True)`, or its distances.
        twins: The same from three or more untrained copies of the model, which `wm.load(name,
            untrained=seed)` gives. Without them, `learned` is never yes.
        trials: From `lm.choose`. A list is pooled, as prompt templates of one comparison. Any that
            asks for the smaller is a control for those that ask for the larger.
        shifts: From `lm.shift(task, code)`. It can show that `causal` is yes, but never no.
        wordings: Trials of the same comparison in other prompt templates, which are pooled too.
        interchanges: From `lm.interchange`. If it is given, it decides `causal`.
        frequency: From `lm.frequency` of the same probes, or your own table with the columns `text`
            and `frequency` (a log). By default it is the estimate that `lm.capture` made or, for
            numerals up to 1,000, GPT-2's. Without any, `compressive` and `logarithmic` are never
            yes.

    Returns:
        `Verdicts`. Its `table` has a row for each `question` about the `domain`, with the `answer`
        and a sentence of `evidence`. `effect` is the statistic that `measure` names, from
        `effect_low` to `effect_high`, on those `layers`. `control_effect` is the same for the
        control that `compared_with` names. `reason` says why an answer is cannot_tell, as
        `help(wm.Answer)` lists them, and `in_words` gives the estimate in a few words.
        `headline` is the finding as a report opens with it.

    Example:
        >>> design = wm.probes("years")
        >>> twins = (wm.load("gpt2", untrained=seed).capture(design) for seed in range(3))
        >>> frequency = lm.frequency(design)
        >>> table = wm.verdicts(lm.capture(design), twins=twins, frequency=frequency).table
    """
    trials = [trials] if isinstance(trials, Trials) else trials
    domains = {data.domain} if data else set()
    models = {data.model} if data else set()
    for measurement in filter(None, (*trials, *wordings, shifts, interchanges)):
        domains |= set(measurement.table["domain"])
        models |= set(measurement.table.get("model", ()))
    if len(domains) != 1:
        raise InputError(f"Verdicts need measurements of one domain, and got {sorted(domains)}.")
    if len(models) > 1:
        raise InputError(f"Verdicts need measurements of one model, and got {sorted(models)}.")
    (domain,) = domains
    if frequency is not None and (data or not (trials or wordings)):
        data = _with_frequency(data, frequency)
    judgements = []
    if trials or wordings:
        pooled, controls = pooled_and_controls(trials)
        judgements.append(judge_choices([*pooled, *wordings], controls, frequency))
        judgements.append(Judgement({}, stack(map(ratio_tables, [*trials, *wordings]))))
    if shifts:
        judgements.append(judge_cause(shifts))
    if interchanges:
        judgements.append(judge_use(interchanges))
    if data:
        judgements.append(judge_code(data, twins))
    answers: dict[str, Answer] = {}
    for judgement in judgements:
        answers |= judgement.answers
    own = {"verdicts": answer_table(about(domain, answers), QUESTIONS)}
    table = gathered([own], QUESTIONS, [domain])["verdicts"]
    return Verdicts(table, stack(judgement.tables for judgement in judgements))


def _with_frequency(
    data: Activations | Distances | None, frequency: pd.DataFrame
) -> Activations | Distances:
    if data is None:
        raise InputError(
            "`frequency` is a control for states or choices. Pass those too, or leave it out."
        )
    if not {"text", "frequency"} <= set(frequency):
        raise InputError("`frequency` needs the columns text and frequency, as lm.frequency gives.")
    frequency = frequency.astype({"text": str})
    if unknown := sorted(set(data.in_digits().items["text"]) - set(frequency["text"])):
        raise InputError(
            f"`frequency` has no row for {unknown[0]!r}. Give lm.frequency the probes that you "
            "captured."
        )
    return replace(data, items=with_frequencies(data.items, frequency))
