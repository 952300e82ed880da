"""The methods of `LanguageModel` that show what happens inside it on a text."""

import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from weber_mi.core.activations import Activations
from weber_mi.core.arguments import explaining
from weber_mi.core.errors import InputError
from weber_mi.core.lens import Lens
from weber_mi.hooks.engine.half_precision import Hook
from weber_mi.hooks.kinds import require_decoder
from weber_mi.hooks.loading.sources import same_weights
from weber_mi.hooks.reading import Reading
from weber_mi.hooks.reading_numbers import ReadingNumbers
from weber_mi.hooks.text.inspecting import inspect, require_inspectable
from weber_mi.hooks.text.inspection import Inspection
from weber_mi.hooks.text.lens import lens
from weber_mi.hooks.text.probing import FEWEST_VALUES, MagnitudeProbes, fit_probes, probe_stimuli
from weber_mi.stimuli.conversation import Turns, as_texts
from weber_mi.stimuli.domain import DEFAULT_DOMAINS, Domain, get_domain, is_built_in

_TOP = 5
_RESOLUTION = 0.01


@explaining
class Viewing(ReadingNumbers, Reading):
    """The views of a `LanguageModel`, which inherits them."""

    def lens(
        self,
        texts: str | Sequence[str],
        *,
        top: int = _TOP,
        hooks: Sequence[Hook] = (),
        chat: bool = False,
        system: str | None = None,
        turns: Turns = (),
        reply: str = "",
        bos: bool = True,
    ) -> Lens:
        """Apply the logit lens: read each layer's residual stream as if it were the last.

        The model's own final norm, unembedding and logit cap are applied, so the last layer gives
        its real output. Layer 0 is the embedding, and position 0 is the BOS.

        Args:
            texts: One text or several. The table may have up to two million rows.
            top: How many predictions to keep at each layer and position.
            hooks: TransformerLens `(name, function)` pairs to run with. One after the last block
                sees the layers as a batch.
            chat: Whether each text is a user's turn in the chat template.
            system: A system prompt. Without `chat`, it is the text's first paragraph.
            turns: Earlier turns, as pairs of what the user said and what the model replied.
            reply: The beginning of the model's reply, such as "The number is".
            bos: False leaves the BOS out of a plain text, as some published studies do.

        Returns:
            A `Lens`, which `wm.plot` draws. Its `table` has the top predictions, `numerals` each
            layer's distribution over the next numeral, and `mass` their total probability.

        Example:
            >>> lens = lm.lens(["The number rose from 40 to", "The number fell from 40 to"])
            >>> mass = lens.mass.pivot(index="layer", columns="text", values="mass")
        """
        require_decoder(self.kind, "The logit lens")
        distinct = _distinct(texts)
        encoded = self._encode(distinct, chat, system, turns, reply, bos)
        return lens(self.executor, self.encoder, distinct, encoded, top, hooks)

    def inspect(
        self,
        text: str | Sequence[str],
        along: str | Path | Domain | Activations = "numerical",
        *,
        read: str | None = None,
        blocks: Sequence[int] | None = None,
        chat: bool = False,
        system: str | None = None,
        reply: str = "",
    ) -> Inspection:
        """Show a text's tokens by layers, the numeral that follows it, and the attention.

        A cell holds the logit lens's prediction or, at a magnitude, what a linear probe decodes
        there, beside the probe's held-out error. A magnitude is decoded only where that error
        applies: within the range, units and forms that the probe was fitted to.

        Args:
            text: What the model reads, in up to 128 tokens. A list of two is shown side by side.
            along: The domain that the probes are fitted to, or activations of this model with 30
                values or more. If activations of a built-in domain have fewer, that domain is
                used. Fitting to it takes about 1,600 sentences, on the first call only. A sentence
                here is taken as a second text, so that `inspect(first, second)` compares the two.
            read: A part of the text to decode first, such as "a dozen". Numerals, English number
                words and the domain's items are found without it.
            blocks: Those whose attention is drawn. By default, as many as a page can hold.
            chat: Whether the text is a user's turn in the chat template.
            system: A system prompt. Without `chat`, it is the text's first paragraph.
            reply: The beginning of the model's reply, such as "The number is".

        Returns:
            An `Inspection`, which a notebook displays. `magnitudes` has the decoded values.

        Example:
            >>> seen = lm.inspect(["It began in 1750, and ended in", "It began in 1790"], "years")
        """
        require_decoder(self.kind, "Inspection")
        texts = _distinct(text)
        if isinstance(along, str) and _is_a_sentence(along):
            texts = _distinct([*texts, along])
            along = "numerical"
        if len(texts) > 2:
            raise InputError(f"A page shows one text or two, not {len(texts)}. lm.lens takes more.")
        encoded = self._encode(texts, chat, system, (), reply)
        require_inspectable(self.executor, texts, encoded, read, blocks)
        probes = self._probes_along(along)
        by_layer = lens(self.executor, self.encoder, texts, encoded, _TOP)
        numeral = self.next_number(
            texts, chat=chat, system=system, reply=reply, resolution=_RESOLUTION
        )
        return inspect(
            self.executor, self.encoder, encoded, by_layer, numeral, probes, read, blocks, self.name
        )

    def _probes_along(self, along: str | Path | Domain | Activations) -> MagnitudeProbes:
        if isinstance(along, Activations):
            if not same_weights(along.model, self.name):
                raise InputError(
                    f"Those activations are of {along.model}. Capture them in {self.name}."
                )
            if along.site != "resid" or along.at not in (None, "a.last"):
                raise InputError(
                    "The probes read the residual stream at a magnitude's last token. Capture the "
                    "activations without `site` and `at`."
                )
            if not _has_few_built_in_items(along):
                return fit_probes(along)
            along = along.domain
        domain = get_domain(along)
        # A hook that the user has added to the model may change its activations at any time.
        is_kept = is_built_in(domain) and not self.executor.runner.has_user_hooks
        if is_kept and domain.name in self._kept_probes:
            return self._kept_probes[domain.name]
        probes = fit_probes(self.capture(probe_stimuli(domain, self.encoder), frequency=False))
        if is_kept:
            self._kept_probes[domain.name] = probes
        return probes

    @cached_property
    def _kept_probes(self) -> dict[str, MagnitudeProbes]:
        return {}


def _distinct(texts: str | Sequence[str]) -> list[str]:
    if not (listed := as_texts(texts)):
        raise InputError("Give a text, or a list of texts.")
    return list(dict.fromkeys(listed))


def _is_a_sentence(argument: str) -> bool:
    """Tell a second text, as in `inspect(first, second)`, from a domain's name or file."""
    return " " in argument and not re.search(r"\.[A-Za-z]{2,8}$", argument)


def _has_few_built_in_items(activations: Activations) -> bool:
    if activations.domain not in DEFAULT_DOMAINS or len(set(activations.values)) >= FEWEST_VALUES:
        return False
    listed = get_domain(activations.domain).table()
    return set(activations.items["text"]) <= set(listed["text"])
