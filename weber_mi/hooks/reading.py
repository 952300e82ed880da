"""The methods of `LanguageModel` that read its activations and its probabilities, with no edit."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Literal, overload

import numpy as np
import pandas as pd
from jaxtyping import Float

from weber_mi.core.activations import Activations, Distances
from weber_mi.core.arguments import explaining
from weber_mi.core.errors import InputError
from weber_mi.core.tabular import Trials
from weber_mi.core.task_states import TaskStates
from weber_mi.hooks.base import Loaded
from weber_mi.hooks.engine.half_precision import Hook
from weber_mi.hooks.kinds import require_answers, require_decoder
from weber_mi.hooks.text import scoring
from weber_mi.hooks.text.asking import AnyTask, Asker, tell_of_option_mass
from weber_mi.hooks.text.capturing import capture_probes, capture_task, probe_distances
from weber_mi.hooks.text.frequency import frequency, with_own_frequencies
from weber_mi.hooks.text.places import Place
from weber_mi.hooks.text.scoring import Query, after_space
from weber_mi.stimuli.comparisons import Comparisons
from weber_mi.stimuli.conversation import Turns, as_texts
from weber_mi.stimuli.openings import OPENINGS
from weber_mi.stimuli.probes import Probes
from weber_mi.stimuli.prompts import SEVERAL_TEXTS, Prompts, spellings
from weber_mi.stimuli.prompts import prompts as own_prompts


@explaining
class Reading(Loaded):
    """Activations, and the log-probabilities of options."""

    @overload
    def capture(
        self,
        probes: Probes,
        *,
        at: Place | None = ...,
        site: str = ...,
        layers: int | Iterable[int] | None = ...,
        frequency: bool = ...,
    ) -> Activations: ...

    @overload
    def capture(
        self,
        probes: Comparisons,
        *,
        at: Place | None = ...,
        site: str = ...,
        layers: int | Iterable[int] | None = ...,
        sentence: Literal["A", "B"] = ...,
        chat: bool | None = ...,
        bos: bool | None = ...,
    ) -> TaskStates: ...

    @overload
    def capture(
        self,
        probes: Prompts | list[str],
        *,
        at: Place | None = ...,
        site: str = ...,
        layers: int | Iterable[int] | None = ...,
        chat: bool | None = ...,
        bos: bool | None = ...,
    ) -> TaskStates | Activations: ...

    def capture(
        self,
        probes: Probes | AnyTask | list[str],
        *,
        at: Place | None = None,
        site: str = "resid",
        layers: int | Iterable[int] | None = None,
        sentence: Literal["A", "B"] = "A",
        chat: bool | None = None,
        bos: bool | None = None,
        frequency: bool = True,
    ) -> Activations | TaskStates:
        """Read the model's activations at one place in each probe, or in each prompt of a task.

        Args:
            probes: From `wm.probes`, whose magnitude counts as operand A, or a task from
                `wm.comparisons` or `wm.prompts`, or a list of texts.
            at: The tokens, as `help(wm.LanguageModel)` lists them. Several give their mean. By
                default it is the last token of operand A. In your own prompts, it is that of the
                slot that shows the `value`, or of `a` or the only slot, or else of the prompt.
            site: "resid" for the residual stream, "mlp" for the MLPs' outputs, "neurons" for their
                units, or "head" for the heads' outputs, side by side. "neurons8" reads only the
                units of the block that reads layer 8, and "head9.1" only head 1 of block 9.
            layers: The layers to keep. By default, all that the site has.
            sentence: A likelihood task's prompt stands for two sentences. Every prompt is read in
                the one with this option's word, so that the word gives no answer away.
            chat: For a task, as in `choose`.
            bos: For a task, as in `choose`.
            frequency: For probes, also estimate how often the model expects each magnitude, which
                `wm.verdicts` and `wm.rivals` control for. False saves up to half the time.

        Returns:
            For probes, `Activations` by layer, item and carrier. For a task, `TaskStates` by layer
            and row of `task.table`. Your own prompts give `Activations` if they have a `value`:
            the items are sorted by it, and `probes` has each one's `row` and conditions.

        Example:
            >>> neurons = lm.capture(wm.probes("years"), site="neurons1")
            >>> task = wm.comparisons("numerical", "rose_fell").sample(4)
            >>> lm.capture(task, at="b.last", layers=[0, 1]).states.shape[:2]
            (2, 8)
        """
        if isinstance(probes, SEVERAL_TEXTS):
            probes = own_prompts(list(probes))
        if sentence != "A" and not getattr(probes, "likelihood", False):
            raise InputError("Only a likelihood task has two sentences. Leave `sentence` out.")
        if isinstance(probes, Comparisons | Prompts):
            asker = Asker(self.encoder, probes, chat, bos)
            at = asker.default_place() if at is None else at
            return capture_task(self.executor, asker, self.name, at, site, layers, sentence)
        if chat or bos is False:
            raise InputError(
                "Probes are read as plain text after a BOS. Leave `chat` and `bos` out, or capture "
                "a task."
            )
        at = "a.last" if at is None else at
        if frequency:
            items = with_own_frequencies(self.executor, self.encoder, probes.items)
            probes = replace(probes, items=items)
        return capture_probes(self.executor, self.encoder, probes, self.name, at, site, layers)

    def distances(self, probes: Probes) -> Distances:
        """Measure the distances between the magnitudes at every layer, without their activations.

        They equal `lm.capture(probes, frequency=False).distances()`, and are all that a randomly
        initialised baseline needs. On a CUDA or ROCm GPU, they are computed there.

        Args:
            probes: From `wm.probes`.

        Returns:
            The cosine and Euclidean `Distances` in the residual stream.

        Example:
            >>> distances = lm.distances(wm.probes("years"))
        """
        if not isinstance(probes, Probes):
            raise InputError("`distances` takes `wm.probes`. For other prompts, use `capture`.")
        return probe_distances(self.executor, self.encoder, probes, self.name)

    def score(
        self,
        prompts: str | Sequence[str],
        options: Sequence[str | Sequence[str]],
        *,
        chat: bool = False,
        hooks: Sequence[Hook] = (),
        system: str | None = None,
        turns: Turns = (),
        reply: str = "",
        bos: bool = True,
        overlap: bool = False,
    ) -> Float[np.ndarray, "prompt option"]:
        """Give the log-probability that each whole option follows each prompt.

        "A" counts both "A" and " A"; " A" counts only itself; a list counts exactly its members.
        A space at the end of a prompt belongs to the option, and is scored with it.
        `hooks` are TransformerLens `(name, function)` pairs. They see unpadded batches in which
        the last position is the one being read. An encoder-decoder does not continue the prompt:
        the option is the beginning of its answer.

        Args:
            prompts: One text or several.
            options: The continuations to score. Each is a text, or a list of its spellings.
            chat: Whether each prompt is a user's turn in the chat template.
            hooks: TransformerLens `(name, function)` pairs to run with.
            system: A system prompt. Without `chat`, it is the text's first paragraph.
            turns: Earlier turns, as pairs of what the user said and what the model replied.
            reply: The beginning of the model's reply, which the options continue.
            bos: False leaves out the BOS token that plain text begins with.
            overlap: Allow options of which one begins another, as "1" may begin "10". The shorter
                then includes the longer, so the two are no alternatives.

        Returns:
            An array with a row for each prompt and a column for each option.

        Example:
            >>> lm.score("Which is larger, 3 or 8?", ["3", "8"]).shape
            (1, 2)
        """
        require_answers(self.kind)
        if isinstance(options, str):
            raise InputError(f"`options` must be a list, such as [{options!r}].")
        if len(options) == 0:
            raise InputError("`options` is empty. List the continuations to score.")
        texts = as_texts(prompts)
        if reply:
            cut = [(text, " " if reply.endswith(" ") else "") for text in texts]
        else:
            cut = [self._cut_space(text, chat) for text in texts]
        asked = [text for text, _ in cut]
        encoded = self._encode(asked, chat, system, turns, reply.rstrip(" "), bos)
        spelt = [[after_space(space, spellings(x)) for x in options] for _, space in cut]
        questions = Query.encode_all(self.encoder, encoded, spelt)
        if not overlap and any(question.options.nested for question in questions):
            raise InputError(
                "In this model's tokens one option begins another, so its probability would "
                "include the other's. End each option with a full stop or whatever should follow, "
                "or pass overlap=True if that is what you want."
            )
        logp = scoring.score(self.executor, questions, hooks).logp.reshape(-1, len(options))
        if chat and texts and len(options) > 1:
            tell_of_option_mass(np.exp(logp).sum(axis=1))
        return logp

    def choose(
        self,
        task: AnyTask,
        *,
        chat: bool | None = None,
        bos: bool | None = None,
        hooks: Sequence[Hook] = (),
    ) -> Trials:
        """Ask every prompt of a task, and score both of its options.

        Args:
            task: From `wm.comparisons` or `wm.prompts`.
            chat: Whether to ask in the chat template. By default a question is, if the model has
                one, and a sentence is not. Your own prompts are not, unless `wm.prompts` was told.
            bos: False leaves out the BOS token that plain text begins with.
            hooks: TransformerLens `(name, function)` pairs to run with.

        Returns:
            `Trials`: the task's table with `logp_a`, `logp_b`, `option_mass`, `entropy`, `valid`
            and `chance`, which `help(wm.Trials)` explains, whether `chat` was used, and the exact
            text as `model_input`. Its `summary(by=)` gives accuracy by condition. Pass a
            comparison's to `wm.psychophysics` or `wm.behaviour`.

        Example:
            >>> trials = lm.choose(wm.comparisons("numerical", "rose_fell").sample(10))
        """
        asker = Asker(self.encoder, task, chat, bos)
        return Trials(asker.trials(self.executor, self.name, hooks))

    def frequency(
        self,
        probes: Probes | pd.DataFrame,
        openings: Sequence[str] = OPENINGS,
        *,
        ending: str = ".",
    ) -> pd.DataFrame:
        """Estimate how often the model expects each magnitude, from many neutral sentences.

        Args:
            probes: From `wm.probes`, or a table with a column `text`.
            openings: The beginnings of sentences after which each magnitude is scored.
            ending: What follows the magnitude. It keeps "1" from counting all that begin with it.

        Returns:
            A row for each item, with its `text`, `value` and `frequency`: its mean log-probability.
            The other columns say how reliable that is. Pass it to `wm.verdicts` as `frequency`.

        Example:
            >>> table = lm.frequency(wm.probes("numerical"))
        """
        require_decoder(self.kind, "A frequency estimate")
        items = probes if isinstance(probes, pd.DataFrame) else probes.items
        openings = [openings] if isinstance(openings, str) else openings
        return frequency(self.executor, self.encoder, items, openings, ending)
