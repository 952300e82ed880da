"""The questions about choices, and what the first screen says of their answers."""

from collections.abc import Iterator

import pandas as pd

from weber_mi.core.estimate import Estimate
from weber_mi.core.questions import Question
from weber_mi.core.tables import Tables, rows
from weber_mi.experiments.choices.ability import fails_far_pairs
from weber_mi.experiments.choices.cues import AMONG_DECIMALS, deciding_cue
from weber_mi.experiments.choices.errors import FARTHER
from weber_mi.experiments.choices.webers_law import BAND, better_shortcut
from weber_mi.figures.cells import MOST_NAMED, cell, domains_in_words, sentences


def _ability(tables: Tables) -> Iterator[str]:
    verdicts = rows(tables, "verdicts", question="can_compare")
    if len(able := verdicts[verdicts["answer"] == "yes"]):
        yield f"Asked the right way, it can compare {domains_in_words(able['domain'])}."
        traps = rows(tables, "cues", cue=AMONG_DECIMALS, decides=True)
        if len(traps) and traps["domain"].isin(able["domain"]).any():
            yield "That is of whole numbers: among decimals it goes by length."
        for _, row in rows(tables, "errors", stimuli="core").head(1).iterrows():
            if row.domain in set(able["domain"]) and fails_far_pairs(row):
                yield (
                    f"But of {domains_in_words([row.domain])} beyond a ratio of {FARTHER}, it "
                    f"gets only {row.far_accuracy:.0%} right."
                )
    by_cue: dict[str, list[tuple[str, float]]] = {}
    unable = []
    for domain in verdicts["domain"][verdicts["answer"] == "no"]:
        if (cue := deciding_cue(rows(tables, "cues", domain=domain))) is None:
            unable.append(domain)
        else:
            by_cue.setdefault(cue.cue, []).append((domain, cue.misleads))
    for name, found in by_cue.items():
        domains, shares = zip(*found, strict=True)
        right = " and ".join(f"{share:.0%}" for share in shares[:MOST_NAMED])
        yield (
            f"For {domains_in_words(domains)} it goes by {name}, and not by the magnitude: where "
            f"that misleads, it is {right} right."
        )
    if len(rival := verdicts[verdicts["reason"] == "rival"]):
        yield (
            f"It can compare {domains_in_words(rival['domain'])} where the numerals settle it, "
            "but is not shown to otherwise."
        )
    if len(weak := verdicts[verdicts["reason"] == "in_between"]):
        yield f"It compares {domains_in_words(weak['domain'])} only weakly."
    if unable:
        yield f"It can't compare {domains_in_words(unable)} in any task that was tried."


def _confidence(tables: Tables) -> Iterator[str]:
    yes = "For {}, how sure it is depends on the two values' ratio more than on their difference."
    no = "For {}, how sure it is follows the difference, not the ratio."
    yield from sentences(tables, "ratio_dependent", yes=yes, no=no)


def _errors(tables: Tables) -> Iterator[str]:
    verdicts, errors = rows(tables, "verdicts", question="webers_law"), rows(tables, "errors")
    if errors.empty:
        return
    judged = verdicts[verdicts["effect"].notna() | (verdicts["answer"] == "no")]
    judged = judged.merge(errors[errors["stimuli"] == "core"], on="domain")
    if len(judged) > MOST_NAMED:
        counts = judged["answer"].value_counts()
        yield (
            f"Weber's law holds for the errors of {counts.get('yes', 0)} of the {len(judged)} that "
            f"could be judged, and fails for {counts.get('no', 0)}."
        )
        return
    explained = "; Weber's law is 1"
    for _, row in judged.iterrows():
        about = (
            f"For {domains_in_words([row.domain])} from {cell(row.smallest)} to {cell(row.largest)}"
        )
        if row.exact:
            yield (
                f"{about} it is exact, even on the closest pairs, so Weber's law does not hold: "
                f"any Weber fraction is below {100 * row.largest_fraction:.2g}%."
            )
        elif shortcut := better_shortcut(rows(tables, "error_accounts", domain=row.domain)):
            yield f"{about}, {shortcut} explains its errors better than size and difference do."
        else:
            k = Estimate.of(row, "effect")
            yield (
                f"{about}, {_ruling(row)}: the difference that it needs grows as size to the power "
                f"k = {k:z.2f}{explained}."
            )
            explained = ""


def _ruling(row: pd.Series) -> str:
    if row.answer == "yes":
        return "its errors follow Weber's law"
    if row.answer == "cannot_tell" and not row.effect_low <= 1 <= row.effect_high:
        way = "faster" if row.effect > 1 else "more slowly"
        return f"its errors grow {way} with size than Weber's law has it, if perhaps only a little"
    if row.answer == "cannot_tell":
        return "Weber's law is neither shown nor ruled out for its errors"
    if row.effect_low > BAND[1]:
        return "its errors grow faster with size than Weber's law allows"
    if row.effect_high < BAND[0]:
        return "its errors grow more slowly with size than Weber's law has it"
    return (
        "its errors don't follow Weber's law across the range, though that is not ruled out on "
        "average"
    )


CAN_COMPARE = Question(
    "can_compare", "Can it compare two magnitudes?", "AUC", summary=_ability, topic="choices"
)
RATIO_DEPENDENT = Question(
    "ratio_dependent",
    "Does its confidence follow the ratio, not the difference?",
    "held-out R², less that of the difference",
    summary=_confidence,
    topic="choices",
)
WEBERS_LAW = Question(
    "webers_law",
    "Do its errors follow Weber's law?",
    "k: 1 is Weber's law",
    BAND,
    _errors,
    "choices",
)
QUESTIONS = (CAN_COMPARE, RATIO_DEPENDENT, WEBERS_LAW)
