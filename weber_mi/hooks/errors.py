"""The errors that come of a model's dtype or device. Importing them does not import torch."""

from weber_mi.core.errors import NotApplicable, WeberError

_MOST_TOLERANCE = 0.5
"""A self-check that would pass logits halfway to all zeros means little."""


class NotFinite(WeberError):
    """An activation or a logit that is infinite or NaN. In FP16, BF16 usually mends it."""


class UnsupportedDtype(NotApplicable):
    """A dtype in which this device or this model can't run at all."""


class OutOfMemory(WeberError):
    """A device that can't hold even the smallest batch."""

    def __str__(self) -> str:
        return (
            f"{self.args[0]} ran out of memory even for the smallest batch. Free it of other "
            "programs, or use another --device or a smaller model."
        )


def not_finite(what: str, dtype: object) -> NotFinite:
    """The error for `what`, such as "The stream at layer 3", with its remedy."""
    return NotFinite(
        f"{what} is not finite in {dtype}. Try --dtype bfloat16 or --dtype float32, and check any "
        "hooks of your own."
    )


def too_noisy(tolerance: float, dtype: str) -> list[str]:
    """The note, if one is due, for a self-check with that tolerance."""
    if tolerance <= _MOST_TOLERANCE:
        return []
    remedy = "" if dtype == "float32" else " Confirm the results with --dtype float32."
    return [
        f"Rounding in {dtype} is too noisy for this model's self-check to show a fault: it would "
        f"pass logits that are off by {min(tolerance, 1):.0%} or more of their spread.{remedy}"
    ]


def in_bfloat16(model: str) -> str:
    """The note for a model that has left the default dtype."""
    return f"{model} overflows float16 or can't run in it, so it runs in bfloat16."
