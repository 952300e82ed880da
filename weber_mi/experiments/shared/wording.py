"""An answer's few words for its cell in the report's grid, and the range that it is about."""

import pandas as pd

from weber_mi.core.questions import Answer


def worded(
    answer: Answer,
    estimate: str,
    *,
    needs: str,
    yes: str = "yes",
    no: str = "no",
    between: str = "",
) -> Answer:
    """The answer with its `in_words`. Only a yes, a no or a precise estimate shows a number.

    One that lacks data says, there and in its evidence, what it `needs`.
    """
    if answer.answer != "cannot_tell":
        return answer._replace(in_words=f"{yes if answer.answer == 'yes' else no}: {estimate}")
    if answer.reason == "in_between":
        return answer._replace(in_words=f"{between or 'in between'}: {estimate}")
    if answer.reason == "too_few_data":
        evidence = f"{answer.evidence} It would take {needs} to settle this."
        return answer._replace(in_words=f"cannot tell: needs {needs}", evidence=evidence)
    return answer


def span_text(low: float, high: float) -> str:
    """Such as "1-999". A year gets no comma."""
    ends = [f"{end:{',' if high >= 9999 else ''}.10g}" for end in (low, high)]
    return ("-" if low >= 0 else " to ").join(ends)


def range_text(texts: pd.Series, values: pd.Series) -> str:
    """From the least magnitude to the greatest: "1-999", or "mouse to whale"."""
    ends = texts.iloc[[values.argmin(), values.argmax()]]
    numerals = pd.to_numeric(ends, errors="coerce")
    return span_text(*numerals) if numerals.notna().all() else " to ".join(ends)
