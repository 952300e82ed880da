"""Do the thresholds in noise follow Weber's law, and which reading do the controls support?"""

from collections.abc import Iterator

import pandas as pd

from weber_mi.core.estimate import Estimate
from weber_mi.core.questions import Answer, Question, Reason, Rule, first_that_holds, unsettled
from weber_mi.core.tables import Tables, rows
from weber_mi.experiments.choices.rules.webers_law import BAND, TOLERANCE
from weber_mi.experiments.noise.fit import QUESTION
from weber_mi.figures.cells import domains_in_words


def _summary(tables: Tables) -> list[str]:
    """Give the finding, unless it is undecided and the errors without noise have an exponent."""
    natural = rows(tables, "verdicts", question="webers_law")
    with_exponent = set(natural["domain"][natural["effect"].notna()]) if len(natural) else set()
    return [
        str(row.headline)
        for row in rows(tables, "verdicts", question=QUESTION).itertuples()
        if pd.notna(row.effect) and (row.answer != "cannot_tell" or row.domain not in with_exponent)
    ]


WEBERS_LAW_IN_NOISE = Question(
    QUESTION,
    "Do thresholds under added noise follow Weber's law?",
    "exponent k of the threshold under noise",
    BAND,
    summary=_summary,
    label="Weber's law under noise",
    background="We add Gaussian noise to the activations of the first operand, so that even an "
    "accurate model makes errors. We then fit the threshold's exponent k to those errors, and "
    "run two controls. The first control tests whether decimal notation explains k. Misreading "
    "the first digit shifts a two-digit number by 10 and a three-digit number by 100, which "
    "mimics Weber's law. But it shifts 200 and 900 equally. So if the noise acts on digits, k "
    "should be 0 among numbers with the same digit count. The second control adds noise directly "
    "to the output log odds. This output noise moves the log odds as much as the activation "
    "noise does. Any noise flips the least confident answers first. So if output noise gives the "
    "same k, then that k is already implied by the model's confidence without noise. It would "
    "tell us nothing further about how the operand is represented.",
)
_HALFWAY = 0.5
"""Between the exponents that a number line and decimal notation predict within a digit count."""


def judge_noise(row: pd.Series) -> Answer:
    """Judge one row of the table `noise`. A yes has to survive each control that was measured."""
    k = Estimate.of(row, "k_noise")
    draws = row["draws"] // row["templates"]
    vectors = "one noise vector" if draws == 1 else f"{draws} noise vectors"
    measured = (
        f"We added noise at layer {row['layer']}, at {row['level']:.2g} times the activations' "
        f"standard deviation. We tested {row['pairs']:,} pairs in {row['templates']} prompt "
        f"templates, with {vectors} for each number in each template. On these pairs, the error "
        f"rate rose from {row['clean_error_rate']:.1%} to {row['error_rate']:.1%}."
    )
    if pd.isna(k.value):
        no_exponent = f"No exponent k was fitted, because {row['note']}."
        rule = Rule(True, "cannot_tell", no_exponent, reason="too_few_data")
        return first_that_holds([rule], measured)
    measured += f" The threshold grows with magnitude to the power k = {k:z.2f}. {_controls(row)}"
    details = {"effect": k, "layers": str(row["layer"]), "control_effect": row["k_within"]}
    return first_that_holds(
        _rules(row, k), measured, compared_with="k within a digit count", **details
    )


def _controls(row: pd.Series) -> str:
    """State each control's result."""
    sentences = []
    if pd.notna(row["k_within"]):
        sentences.append(
            f"Among numerals with the same digit count, k = {Estimate.of(row, 'k_within'):z.2f}."
        )
    if pd.notna(row["k_margins"]):
        sentences.append(
            f"Output noise gives {row['margins_error_rate']:.1%} errors and k = "
            f"{Estimate.of(row, 'k_margins'):z.2f}."
        )
    else:
        sentences.append("Output noise gives no exponent.")
    if pd.notna(row["axis_lead"]):
        sentences.append(
            "The direction that encodes log magnitude (the log axis) has "
            f"{row['axis_variance']:.0%} of the variance. Noise on that axis alone gives "
            f"{row['log_error_rate']:.1%} errors, against {row['rest_error_rate']:.1%} on all "
            f"other directions and {row['shuffled_error_rate']:.1%} on shuffled axes of equal "
            "variance."
        )
    return " ".join(sentences)


def _rules(row: pd.Series, k: Estimate) -> Iterator[Rule]:
    within = Estimate.of(row, "k_within")
    beyond_margins = Estimate.of(row, "beyond_margins")
    is_notation = within.high < BAND[0] and within.value < _HALFWAY < k.low
    holds_within = within.low > _HALFWAY
    axis_matters = Estimate.of(row, "axis_lead").low > 0
    # A wide interval that includes zero doesn't show that the two exponents are alike.
    may_be_zero = -_HALFWAY < beyond_margins.low <= 0 <= beyond_margins.high < _HALFWAY
    is_confidence = may_be_zero or abs(beyond_margins.value) < TOLERANCE
    is_number_line = holds_within and (axis_matters or not is_confidence)

    if is_notation:
        reading = (
            f"The controls point to decimal notation, since k = {within:z.2f} within a digit count"
        )
    elif holds_within and axis_matters:
        reading = (
            "The controls point to a compressed number line, since noise on the log axis "
            "matters most"
        )
        if is_confidence:
            reading += ", although output noise gives a similar k"
    elif is_confidence:
        reading = (
            "Output noise gives a similar k, so this result is not evidence about how the "
            "operand is represented"
        )
    elif is_number_line:
        reading = (
            "The controls point to a compressed number line, and not to digit count or confidence"
        )
    else:
        reading = "The controls do not settle whether a number line or decimal notation explains k"

    def headline(ruling: str) -> str:
        return (
            f"For {domains_in_words([row['domain']])} ({row['smallest']:g}-{row['largest']:g}) "
            f"with noise added at layer {row['layer']}, the threshold grows with magnitude to the "
            f"power k = {k:z.2f}: {ruling}."
        )

    undecided = headline("Weber's law (k = 1) is neither shown nor ruled out")
    supported = f"{reading}."
    exponent = f"k = {k:z.2f}"
    yield Rule(
        is_notation,
        "no",
        supported,
        in_words=f"decimal notation: {exponent}",
        headline=headline("the controls point to decimal notation, and not to Weber's law"),
    )
    way = "steeper" if k.value > 1 else "shallower"
    equivalence = f"the equivalence range, {BAND[0]}-{BAND[1]}"
    yield Rule(
        k.high < BAND[0] or k.low > BAND[1],
        "no",
        f"The 95% CI of the main estimate lies outside {equivalence}. {supported}",
        in_words=f"{way}: {exponent}",
        headline=headline("Weber's law (k = 1) does not hold"),
    )
    yield Rule(
        not BAND[0] <= k.low <= k.high <= BAND[1],
        "cannot_tell",
        f"The 95% CI of the main estimate lies partly outside {equivalence}. {supported}",
        reason=unsettled(k, 2 * TOLERANCE),
        in_words=f"{'cannot tell' if k.low <= 1 <= k.high else way}: {exponent}",
        headline=undecided
        if k.low <= 1 <= k.high
        else headline(f"that is {way} than Weber's law (k = 1), though perhaps only slightly"),
    )
    inside = f"The 95% CI of the main estimate lies within {equivalence}. {supported}"
    yield Rule(
        is_number_line,
        "yes",
        inside,
        in_words=f"yes: {exponent}",
        headline=headline("Weber's law (k = 1) holds"),
    )
    reason: Reason = "rival" if is_confidence else "too_few_data"
    yield Rule(
        True,
        "cannot_tell",
        inside,
        reason=reason,
        in_words=f"cannot tell: {exponent}",
        headline=headline(
            "this matches Weber's law (k = 1), but the controls do not show that a number line "
            "causes it"
        ),
    )
