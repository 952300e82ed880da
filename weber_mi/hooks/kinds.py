"""The three kinds of model, and what each can be asked."""

from typing import Any, Literal

from weber_mi.core.errors import NotApplicable

Kind = Literal["decoder", "encoder", "encoder-decoder"]

# Families that tests show to be read correctly. Others differ in ways that would go unnoticed:
# BART's answer, for one, begins with two special tokens.
TWO_WAY: dict[str, Kind] = {"bert": "encoder", "t5": "encoder-decoder", "mt5": "encoder-decoder"}


def kind_of(config: Any) -> Kind:
    """A model's kind, from its transformers config. Without one (HookedTransformer), a decoder."""
    if config is None or getattr(config, "is_decoder", False):
        return "decoder"
    return TWO_WAY.get(config.model_type, "decoder")


def require_answers(kind: Kind) -> None:
    if kind == "encoder":
        raise NotApplicable(
            "An encoder writes no answer, so it has no choice to score, steer or patch."
        )


def require_decoder(kind: Kind, what: str) -> None:
    if kind != "decoder":
        raise NotApplicable(
            f"{what} needs a model that reads from left to right, and an {kind} reads its whole "
            "text at once."
        )
