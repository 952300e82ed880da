"""The method of `LanguageModel` that writes text."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from weber_mi.core.arguments import explaining, require_count
from weber_mi.core.codes import Code, Direction
from weber_mi.core.errors import InputError
from weber_mi.hooks.base import Loaded
from weber_mi.hooks.edits import generating
from weber_mi.hooks.edits.targets import Targets
from weber_mi.hooks.engine.half_precision import Hook
from weber_mi.hooks.kinds import require_decoder
from weber_mi.hooks.text.asking import AnyTask, Asker, Sentence
from weber_mi.hooks.text.places import Place
from weber_mi.stimuli.comparisons import Comparisons
from weber_mi.stimuli.conversation import Turns, as_texts
from weber_mi.stimuli.domain import PAPER_SEED
from weber_mi.stimuli.prompts import Prompts


@explaining
class Generation(Loaded):
    """Greedy decoding, under any of the edits."""

    def generate(
        self,
        prompt: str | Sequence[str] | AnyTask,
        direction: Direction | None = None,
        amount: float | None = None,
        *,
        at: Place | None = None,
        operand: str | None = None,
        ablate: Targets | Code | None = None,
        by: Literal["zero", "mean", "resample"] = "mean",
        reference: AnyTask | None = None,
        hooks: Sequence[Hook] = (),
        max_new_tokens: int = 20,
        chat: bool | None = None,
        system: str | None = None,
        turns: Turns = (),
        reply: str = "",
        bos: bool | None = None,
        cache: bool = True,
        seed: int = PAPER_SEED,
    ) -> str | list[str]:
        """Continue a text greedily: as it is, steered, with components ablated, or with hooks.

        Args:
            prompt: The text to continue, a list of texts, or a task such as `wm.prompts` gives.
            direction: To steer along, from `wm.fit_direction` or `wm.Direction.from_vector`.
            amount: The steering strength, in units of the distance between the direction's smallest
                and largest magnitudes. It is 1 by default, and may be negative.
            at: The tokens, as `help(wm.LanguageModel)` lists them. By default "all" or, for
                components, "whole". Those two and "last" include the new tokens.
            operand: The part of a text that is operand A. By default it is the first numeral or,
                without one, the whole text.
            ablate: Components, named as for `ablate_components`, which are all ablated together.
                Or a direction, subspace or curve to remove, as in `ablate`.
            by: How components are ablated, as in `ablate_components`. New tokens get what the
                prompt's last token does.
            reference: The prompts that give the mean or the donors. By default, the task's own.
            hooks: TransformerLens `(name, function)` pairs. As in its own `generate`, they see the
                prompt once, and then each new token alone.
            max_new_tokens: It stops after this many, or where the model ends its text or its turn.
            chat: Whether the prompt is a user's turn in the chat template. By default a text is
                read as `reference` is, or else as it stands, and a task as in `choose`.
            system: A system prompt. Without `chat`, it is the text's first paragraph.
            turns: Earlier turns, as pairs of what the user said and what the model replied.
            reply: The beginning of the model's reply, which it continues.
            bos: False leaves out the BOS token that plain text begins with.
            cache: False runs the whole text again for each new token, for a hook that needs that.
            seed: Decides the donors.

        Returns:
            The new text alone or, for a list or a task, a list of those.

        Example:
            >>> direction = wm.fit_direction(lm.capture(wm.probes("years")), layer=1)
            >>> text = lm.generate("It lasted from 1720 to", direction, 0.5, max_new_tokens=3)
            >>> text = lm.generate("It lasted from", ablate="head1.0", by="zero", max_new_tokens=3)
        """
        require_decoder(self.kind, "Generation")
        require_count("max_new_tokens", max_new_tokens, self.encoder.context)
        if direction is None and amount:
            raise InputError("`amount` is a steering strength. Give a `direction` too.")
        if direction is None and ablate is None and (operand or at not in (None, "all")):
            raise InputError("`at` and `operand` describe an edit. Give a `direction` or `ablate`.")

        lender = None if reference is None else Asker(self.encoder, reference, chat, bos)
        if isinstance(prompt, Comparisons | Prompts):
            if system or turns or reply or operand:
                raise InputError("A task has its own `system`, `turns`, `reply` and operands.")
            asker = Asker(self.encoder, prompt, chat, bos)
            starts = self._starts_of_task(asker, at)
            lender = lender or asker
        else:
            chat = bool(lender and lender.chat) if chat is None else chat
            bos = not lender or lender.bos if bos is None else bos
            starts = []
            for text in as_texts(prompt):
                if not text.strip():
                    raise InputError("Give a prompt with some text in it.")
                text, space = (text, "") if reply else self._cut_space(text, chat)
                (encoded,) = self._encode([text], chat, system, turns, reply.rstrip(" "), bos)
                sentence = generating.as_sentence(encoded, text, operand)
                if lender and not operand:
                    sentence = generating.in_template(sentence, encoded, text, lender)
                starts.append((sentence, " " if reply.endswith(" ") else space))
        longest = max((len(sentence.tokens) for sentence, _ in starts), default=0)
        require_count("max_new_tokens", max_new_tokens, self.encoder.context - longest + 1)

        editor = self._editor(direction, amount, ablate, by, at, lender, seed)
        texts = []
        for sentence, space in starts:
            edited = editor(sentence) if editor else None
            asked = (sentence.tokens, edited, hooks, max_new_tokens, space)
            texts.append(generating.generate(self.executor, self.encoder, *asked, cache=cache))
        return texts[0] if isinstance(prompt, str) else texts

    def _starts_of_task(self, asker: Asker, at: Place | None) -> list[tuple[Sentence, str]]:
        """Return each of a task's prompts as tokens, with any space that was cut off its end."""
        if asker.task.likelihood or asker.stem:
            raise InputError("This task's sentences hold part of their answer. Pass texts instead.")
        asked = asker.located(
            self.executor, asker.ask_all(), -1 if at is None else at, editing=True
        )
        return [(prompt.sentences[0], asker.cut_space(prompt.row)) for prompt in asked]

    def _editor(
        self,
        direction: Direction | None,
        amount: float | None,
        ablate: Targets | Code | None,
        by: str,
        at: Place | None,
        reference: Asker | None,
        seed: int,
    ) -> generating.Editor | None:
        if direction is not None and ablate is not None:
            raise InputError("Give a `direction` or `ablate`, not both: they share one `at`.")
        if at == "deciding":
            raise InputError('Generated text has no answers to differ. Use at="last".')
        if direction is not None:
            self._require_own(direction, Direction)
            amount = 1.0 if amount is None else amount
            if not np.isfinite(amount):
                raise InputError("Give a finite `amount`.")
            return generating.pushing(self.executor, direction, amount, "all" if at is None else at)
        if isinstance(ablate, Code):
            self._require_own(ablate, Code)
            return generating.removing(self.executor, ablate, "all" if at is None else at)
        if ablate is not None:
            at = "whole" if at is None else at
            return generating.ablating(self.executor, ablate, by, at, reference, seed)
        return None
