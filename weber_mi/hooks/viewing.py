"""The methods of `LanguageModel` that show what happens inside it on one text."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from weber_mi.core.activations import Activations
from weber_mi.core.arguments import explaining
from weber_mi.core.errors import InputError
from weber_mi.hooks.kinds import require_decoder
from weber_mi.hooks.loading.sources import same_weights
from weber_mi.hooks.text.inspection import Inspection, inspect, magnitude_in
from weber_mi.stimuli.domain import Domain
from weber_mi.stimuli.probes import probes

if TYPE_CHECKING:
    from weber_mi.hooks.model import LanguageModel


@explaining
class Viewing:
    """The views of a `LanguageModel`, which inherits them."""

    def inspect(  # type: ignore[misc]
        self: "LanguageModel",
        text: str,
        along: str | Domain | Activations = "numerical",
        *,
        read: str | None = None,
        blocks: Sequence[int] | None = None,
        chat: bool = False,
    ) -> Inspection:
        """Show each token's projection on the magnitude direction by layer, and the attention.

        The directions are fitted to a domain's probes, or to activations that you have captured.

        Args:
            text: What the model reads.
            along: A domain, or activations of this model.
            read: The magnitude whose token is marked. By default, the first numeral and its unit.
            blocks: Those whose attention is drawn. By default, as many as a page can hold.
            chat: Whether the text is a user's turn in the chat template.

        Returns:
            An `Inspection`, which a notebook displays. `table` has the projections.

        Example:
            >>> seen = lm.inspect("It happened in 1750.", "years")
        """
        require_decoder(self.kind, "Inspection")
        probed = along if isinstance(along, Activations) else self.capture(probes(along))
        if not same_weights(probed.model, self.name):
            raise InputError(
                f"Those activations are of {probed.model}. Capture them in {self.name}."
            )
        span = magnitude_in(text, read, probed)
        return inspect(self.executor, self.encoder, text, probed, span, blocks, chat)
