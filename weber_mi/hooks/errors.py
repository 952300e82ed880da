"""The errors that come of a model's dtype. Importing them does not import torch."""

from weber_mi.core.errors import NotApplicable, WeberError


class NotFinite(WeberError):
    """An activation or a logit that is infinite or NaN. In FP16, BF16 usually mends it."""


class UnsupportedDtype(NotApplicable):
    """A dtype in which this device or this model can't run at all."""


def not_finite(what: str, dtype: object) -> NotFinite:
    """The error for `what`, such as "The stream at layer 3", with its remedy."""
    return NotFinite(
        f"{what} is not finite in {dtype}. Try --dtype bfloat16 or --dtype float32, and check any "
        "hooks of your own."
    )


def in_bfloat16(model: str) -> str:
    """The note for a model that has left the default dtype."""
    return f"{model} overflows float16 or can't run in it, so it runs in bfloat16."
