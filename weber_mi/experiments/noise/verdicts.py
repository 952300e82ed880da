"""Do the thresholds in noise follow Weber's law, and which reading do the controls support?"""

from collections.abc import Iterator

import pandas as pd

from weber_mi.core.estimate import Estimate
from weber_mi.core.questions import Answer, Question, Reason, Rule, first_that_holds, unsettled
from weber_mi.experiments.choices.verdicts import BAND, TOLERANCE
from weber_mi.experiments.noise.fit import QUESTION
from weber_mi.figures.cells import domains_in_words

WEBERS_LAW_IN_NOISE = Question(
    QUESTION,
    "Do thresholds in added noise follow Weber's law?",
    "exponent of the threshold in noise (k_noise)",
    BAND,
)
_HALFWAY = 0.5
"""Between the exponents that a number line and decimal notation predict within a digit count."""


def judge_noise(row: pd.Series) -> Answer:
    """Judge one row of the table `noise`. A yes has to survive each control that was measured."""
    k = Estimate.of(row, "k_noise")
    measured = (
        f"Gaussian noise at layer {row['layer']}, of {row['level']:.2g} times the activations' "
        f"standard deviation, raises the error rate from {row['clean_error_rate']:.1%} to "
        f"{row['error_rate']:.1%} ({row['pairs']:,} pairs in {row['templates']} prompt templates, "
        f"with {row['draws']} draws of noise in all)."
    )
    if pd.isna(k.value):
        no_exponent = f"There is no exponent, because {row['note']}."
        rule = Rule(True, "cannot_tell", no_exponent, reason="too_few_data")
        return first_that_holds([rule], measured)
    measured += f" The threshold grows with an exponent of k = {k:z.2f}. {_controls(row)}"
    details = {"effect": k, "layers": str(row["layer"]), "control_effect": row["k_within"]}
    return first_that_holds(
        _rules(row, k), measured, compared_with="k within a digit count", **details
    )


def _controls(row: pd.Series) -> str:
    """State each control's result."""
    sentences = []
    if pd.notna(row["k_within"]):
        sentences.append(f"Within a digit count, k = {Estimate.of(row, 'k_within'):z.2f}.")
    if pd.notna(row["k_margins"]):
        sentences.append(
            f"As much noise on the clean margins gives {row['margins_error_rate']:.1%} errors, and "
            f"k = {Estimate.of(row, 'k_margins'):z.2f}."
        )
    else:
        sentences.append("As much noise on the clean margins gives no exponent.")
    if pd.notna(row["axis_lead"]):
        sentences.append(
            f"The log axis has {row['axis_variance']:.0%} of the variance. Noise on it alone gives "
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
        reading = f"point to decimal notation, since k = {within:z.2f} within a digit count"
    elif holds_within and axis_matters:
        reading = "point to a compressed number line, as the log axis matters more than others"
        if is_confidence:
            reading += ", although noise on the clean margins gives a similar k"
    elif is_confidence:
        control = Estimate.of(row, "k_margins")
        reading = (
            f"point to confidence, as noise on the clean margins gives a similar k = {control:z.2f}"
        )
    elif is_number_line:
        reading = "point to a compressed number line, and not to digit count or confidence"
    else:
        reading = "do not settle whether a number line or decimal notation explains it"
    headline = (
        f"For {domains_in_words([row['domain']])} ({row['smallest']:g}-{row['largest']:g}), the "
        f"threshold under noise at layer {row['layer']} grows with an exponent of k = {k:z.2f}, "
        f"and the controls {reading}."
    )
    supported = f"The controls {reading}."
    exponent = f"k = {k:z.2f}"
    yield Rule(
        is_notation, "no", supported, in_words=f"decimal notation: {exponent}", headline=headline
    )
    way = "steeper" if k.value > 1 else "shallower"
    equivalence = f"the equivalence range, {BAND[0]}-{BAND[1]}"
    yield Rule(
        k.high < BAND[0] or k.low > BAND[1],
        "no",
        f"The 95% CI of k lies outside {equivalence}. {supported}",
        in_words=f"{way}: {exponent}",
        headline=headline,
    )
    yield Rule(
        not BAND[0] <= k.low <= k.high <= BAND[1],
        "cannot_tell",
        f"The 95% CI of k lies partly outside {equivalence}. {supported}",
        reason=unsettled(k, 2 * TOLERANCE),
        in_words=f"{'cannot tell' if k.low <= 1 <= k.high else way}: {exponent}",
        headline=headline,
    )
    inside = f"The 95% CI of k lies within {equivalence}. {supported}"
    yield Rule(is_number_line, "yes", inside, in_words=f"yes: {exponent}", headline=headline)
    reason: Reason = "rival" if is_confidence else "too_few_data"
    yield Rule(
        True,
        "cannot_tell",
        inside,
        reason=reason,
        in_words=f"cannot tell: {exponent}",
        headline=headline,
    )
