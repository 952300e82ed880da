"""The questions about choices, and what the first screen says of their answers."""

from collections.abc import Iterator

from weber_mi.core.estimate import Estimate
from weber_mi.core.questions import Question, grid_only
from weber_mi.core.tables import Tables, rows
from weber_mi.experiments.choices.questions import TOLERANCE
from weber_mi.figures.cells import MOST_NAMED, domains_in_words, sentences

_NEARLY_PERFECT = 0.99
_WEBER = "By Weber's law, the difference needed grows as size to the power k = 1."


def _ability(tables: Tables) -> Iterator[str]:
    able = rows(tables, "ability", answer="yes")
    if len(able):
        perfect = able["auc"].fillna(able["unbiased_accuracy"]) >= _NEARLY_PERFECT
        skills = []
        if not perfect.all():
            skills.append(f"can compare {domains_in_words(able['domain'][~perfect])}")
        if perfect.any():
            skills.append(f"compares {domains_in_words(able['domain'][perfect])} nearly perfectly")
        yield f"Asked the right way, it {', and '.join(skills)}."
    if len(unsure := rows(tables, "ability", answer="cannot_tell")):
        yield f"For {domains_in_words(unsure['domain'])} it passed a pilot, but not on other pairs."
    if len(unable := rows(tables, "ability", answer="no")):
        yield f"It failed every task of comparing {domains_in_words(unable['domain'])}."


def _choices(tables: Tables) -> Iterator[str]:
    yes = "For {}, how sure a choice is depends on the two values' ratio, not their difference."
    no = "For {}, choices follow the difference, not the ratio."
    yield from sentences(tables, "ratio_dependent", yes=yes, no=no)
    fitted = rows(tables, "verdicts", question="webers_law").dropna(subset="effect")
    if len(fitted) > MOST_NAMED:
        holds = (fitted["answer"] == "yes").sum()
        yield (
            f"{_WEBER} The median is {fitted['effect'].median():.2f}, and the law is established "
            f"in {holds} of {len(fitted)}."
        )
    elif len(fitted):
        row = fitted.iloc[0]
        rulings = {"yes": "so the law holds", "no": "so the law fails"}
        ruling = rulings.get(row["answer"], "and the law is neither established nor ruled out")
        yield (
            f"{_WEBER} For {domains_in_words([row['domain']])}, k is "
            f"{Estimate.of(row, 'effect'):z.2f}, "
            f"{ruling}."
        )
    if len(tasks := rows(tables, "psychophysics")):
        measured = tasks.drop_duplicates("domain")
        without = measured[measured["can_compare"] & ~measured["domain"].isin(fitted["domain"])]
        some_k = without["domain"].isin(tasks.dropna(subset="k")["domain"])
        if some_k.any():
            yield (
                f"For {domains_in_words(without['domain'][some_k])} the tasks don't agree on a k, "
                "so "
                "Weber's law can't be judged."
            )
        if len(without := without[~some_k].dropna(subset="slope")):
            yield (
                f"For {domains_in_words(without['domain'])} it is not reliably surer of far pairs "
                "than of "
                "close ones, so Weber's law can't be measured."
            )


CAN_COMPARE = Question(
    "can_compare", "Can it compare two magnitudes?", "AUC", summary=_ability, topic="choices"
)
RATIO_DEPENDENT = Question(
    "ratio_dependent",
    "Do choices follow the ratio, not the difference?",
    "held-out R², less that of the difference",
    summary=_choices,
    topic="choices",
)
WEBERS_LAW = Question(
    "webers_law",
    "Do choices obey Weber's law?",
    "k: 1 is Weber's law",
    (1 - TOLERANCE, 1 + TOLERANCE),
    grid_only,
    "choices",
)
QUESTIONS = (RATIO_DEPENDENT, WEBERS_LAW)
