"""`LanguageModel`: everything that can be asked of a loaded model."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, TypeVar, overload

import numpy as np
import pandas as pd
from jaxtyping import Float

from weber_mi.core.activations import Activations
from weber_mi.core.arguments import explaining
from weber_mi.core.codes import CONTROLS, DOSES, Code, Direction
from weber_mi.core.errors import InputError, unknown
from weber_mi.core.tabular import Ablations, Interchanges, Patching, Shifts, Steering, Trials
from weber_mi.core.task_states import TaskStates
from weber_mi.hooks.edits import steering
from weber_mi.hooks.edits.ablation import ablate_components
from weber_mi.hooks.edits.circuits import PatchingTask, warn_of_weak_heads
from weber_mi.hooks.edits.editing import Located
from weber_mi.hooks.edits.interchange import interchange
from weber_mi.hooks.edits.pairing import Corrupt
from weber_mi.hooks.edits.targets import Targets
from weber_mi.hooks.engine.executor import Executor
from weber_mi.hooks.engine.half_precision import Hook
from weber_mi.hooks.kinds import require_answers, require_decoder
from weber_mi.hooks.loading.sources import same_weights
from weber_mi.hooks.reading_numbers import ReadingNumbers
from weber_mi.hooks.text import generating, scoring
from weber_mi.hooks.text.asking import Asker
from weber_mi.hooks.text.attending import Attention, attention
from weber_mi.hooks.text.capturing import capture_probes, capture_task
from weber_mi.hooks.text.encoding import Encoded, Encoder
from weber_mi.hooks.text.frequency import frequency, with_own_frequencies
from weber_mi.hooks.text.medians import EDIT_RESOLUTION, NumberAsker
from weber_mi.hooks.text.places import Place
from weber_mi.hooks.text.scoring import Query
from weber_mi.hooks.viewing import Viewing
from weber_mi.stimuli.comparisons import Comparisons
from weber_mi.stimuli.contrasts import contrasts, spellings
from weber_mi.stimuli.conversation import Conversation, Turns
from weber_mi.stimuli.domain import PAPER_SEED
from weber_mi.stimuli.estimation_prompts import EstimationPrompts
from weber_mi.stimuli.features import Features
from weber_mi.stimuli.openings import OPENINGS
from weber_mi.stimuli.probes import Probes

AnyCode = TypeVar("AnyCode", bound=Code)


@explaining
class LanguageModel(ReadingNumbers, Viewing):
    """A language model to measure, steer and patch, from `wm.load` or `wm.wrap`.

    `model` is the TransformerLens object, `tokenizer` its tokenizer, and `name` what results record
    as their model. `kind` is "decoder", "encoder" or "encoder-decoder". What a kind can't do raises
    `NotApplicable`. A task's prompt compares two magnitudes, its operands A and B.

    Every method that reads or edits tokens names them with `at`:

    - "a", "a.first", "a.last": all of operand A's tokens, its first or its last;
    - "b", "b.first", "b.last": the same of operand B;
    - "after_a", "after_b": the token after an operand;
    - "answer": the token at which the answer is predicted. That is the prompt's last or, in a
      likelihood task, the one before operand B;
    - "last", "all": every token from the answer position on, or from operand A on;
    - "word", "whole": a likelihood task's `{word}`; every token of the text;
    - an index: 0 is the BOS, and -1 the text's last token.

    Example:
        >>> activations = lm.capture(wm.probes("years"))
    """

    def __init__(
        self, model: Any, tokenizer: Any, name: str, parameters: int | None = None
    ) -> None:
        self.model, self.tokenizer, self.name, self.parameters = model, tokenizer, name, parameters
        self.executor = Executor(model)
        self.kind = self.executor.kind
        self.encoder = Encoder(tokenizer, self.executor.config, model.cfg.n_ctx)

    def __repr__(self) -> str:
        run = self.executor
        return f"<LanguageModel {self.name}: {run.n_blocks} blocks, {run.dtype} on {run.device}>"

    @overload
    def capture(
        self,
        probes: Probes,
        *,
        at: Place = ...,
        site: str = ...,
        layers: int | Iterable[int] | None = ...,
        frequency: bool = ...,
    ) -> Activations: ...

    @overload
    def capture(
        self,
        probes: Comparisons,
        *,
        at: Place = ...,
        site: str = ...,
        layers: int | Iterable[int] | None = ...,
        sentence: Literal["A", "B"] = ...,
        chat: bool | None = ...,
    ) -> TaskStates: ...

    def capture(
        self,
        probes: Probes | Comparisons,
        *,
        at: Place = "a.last",
        site: str = "resid",
        layers: int | Iterable[int] | None = None,
        sentence: Literal["A", "B"] = "A",
        chat: bool | None = None,
        frequency: bool = True,
    ) -> Activations | TaskStates:
        """Read the model's states at one place in each probe, or in each prompt of a task.

        Args:
            probes: From `wm.probes`, whose magnitude counts as operand A, or a task from
                `wm.comparisons`.
            at: The tokens, as `help(wm.LanguageModel)` lists them. Several give their mean.
            site: "resid" for the residual stream, "mlp" for the MLPs' outputs, "neurons" for their
                units, or "head" for the heads' outputs, side by side. A name such as "neurons8" or
                "head9.1" reads one. Its number is the layer that the block reads.
            layers: The layers to keep. By default, all that the site has.
            sentence: A likelihood task's prompt stands for two sentences. Every prompt is read in
                the one with this option's word, so that the word gives no answer away.
            chat: For a task, as in `choose`.
            frequency: For probes, also estimate how often the model expects each magnitude, which
                `wm.verdicts` and `wm.rivals` control for. False saves up to half the time.

        Returns:
            For probes, `Activations` by layer, item and carrier. For a task, `TaskStates` by layer
            and row of `task.table`.

        Example:
            >>> neurons = lm.capture(wm.probes("years"), site="neurons1")
            >>> task = wm.comparisons("numerical", "rose_fell").sample(4)
            >>> lm.capture(task, at="b.last", layers=[0, 1]).states.shape[:2]
            (2, 8)
        """
        if sentence != "A" and not getattr(probes, "likelihood", False):
            raise InputError("Only a likelihood task has two sentences. Leave `sentence` out.")
        if isinstance(probes, Comparisons):
            return capture_task(
                self.executor,
                Asker(self.encoder, probes, chat),
                self.name,
                at,
                site,
                layers,
                sentence,
            )
        if chat:
            raise InputError("Probes are read as plain text. Leave `chat` out, or capture a task.")
        if frequency:
            items = with_own_frequencies(self.executor, self.encoder, probes.items)
            probes = replace(probes, items=items)
        return capture_probes(self.executor, self.encoder, probes, self.name, at, site, layers)

    def score(
        self,
        prompts: str | Sequence[str],
        options: Sequence[str | Sequence[str]],
        *,
        chat: bool = False,
        hooks: Sequence[Hook] = (),
        system: str | None = None,
        turns: Turns = (),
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
        texts = [prompts] if isinstance(prompts, str) else list(prompts)
        cut = [self._cut_space(text, chat) for text in texts]
        encoded = self._encode([text for text, _ in cut], chat, system, turns)
        spelt = [[_after(space, spellings(option)) for option in options] for _, space in cut]
        questions = Query.encode_all(self.encoder, encoded, spelt)
        if not overlap and any(question.options.nested for question in questions):
            raise InputError(
                "In this model's tokens one option begins another, so its probability would "
                "include the other's. End each option with a full stop or whatever should follow, "
                "or pass overlap=True if that is what you want."
            )
        return scoring.score(self.executor, questions, hooks).logp.reshape(-1, len(options))

    def choose(
        self, task: Comparisons, *, chat: bool | None = None, hooks: Sequence[Hook] = ()
    ) -> Trials:
        """Ask every prompt of a task, and score both of its options.

        Args:
            task: From `wm.comparisons`.
            chat: Whether to ask in the chat template. By default a question is, if the model has
                one, and a sentence is not.
            hooks: TransformerLens `(name, function)` pairs to run with.

        Returns:
            `Trials`: the task's table with `logp_a`, `logp_b`, `option_mass`, `entropy`, `valid`
            and `chance`, which `help(wm.Trials)` explains, whether `chat` was used, and the exact
            text as `model_input`. Pass it to `wm.psychophysics` or `wm.behaviour`.

        Example:
            >>> trials = lm.choose(wm.comparisons("numerical", "rose_fell").sample(10))
        """
        return Trials(Asker(self.encoder, task, chat).trials(self.executor, self.name, hooks))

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

    def steer(
        self,
        task: Comparisons,
        direction: Direction | Sequence[Direction],
        *,
        doses: Sequence[float] = DOSES,
        controls: int = CONTROLS,
        chat: bool | None = None,
        seed: int = PAPER_SEED,
        at: Place = "a.last",
    ) -> Steering:
        """Steer as the paper does: push tokens along a direction, and along random directions.

        Args:
            task: From `wm.comparisons`.
            direction: From `wm.fit_direction`. A list, such as one for each layer, is steered one
                at a time, in a single run of the model.
            doses: Shares of the way to the largest probe's projection (for years, the smallest's).
            controls: How many random directions get the length of dose 1.
            chat: As in `choose`.
            seed: Decides the random directions.
            at: The tokens to push, as `help(wm.LanguageModel)` lists them.

        Returns:
            `Steering`, with a row for each direction, prompt and condition. Pass it to `wm.causal`.

        Example:
            >>> axis = wm.fit_direction(lm.capture(wm.probes("years")), layer=1)
            >>> steered = lm.steer(wm.comparisons("years").sample(2), axis, controls=2)
        """
        directions = self._own_codes(direction, Direction)
        located = self._located(Asker(self.encoder, task, chat), at)
        random = self._controls(1, controls, seed)
        table = steering.to_anchor(located, directions, task.towards, doses, random)
        return Steering(table.assign(at=str(at)))

    def shift(
        self,
        task: Comparisons | EstimationPrompts,
        code: Code | Sequence[Code],
        doses: str | Sequence[str] = (),
        *,
        controls: int = CONTROLS,
        chat: bool | None = None,
        seed: int = PAPER_SEED,
        at: Place = "a.last",
        resolution: float | None = None,
    ) -> Shifts:
        """Move operand A along a direction, subspace or curve, both down and up.

        A dose is set beside a real edit of the text. It uses only prompts whose operand, before and
        after, is a numeral within the code's range that the code was not fitted on. Without doses,
        a direction is pushed by half the span of its probes, and is set against up to ten
        shuffled-label directions too. "Up" is towards larger magnitudes, whichever way the
        direction points.

        Args:
            task: From `wm.comparisons`, whose log odds are read. Or from `wm.estimation_prompts`,
                whose `{x}` is operand A, and whose median answer is read.
            code: From `wm.fit_direction`, `wm.fit_subspace`, `wm.fit_curve` or
                `wm.Direction.from_vector`. Or a list, such as one for each layer.
            doses: In stimulus units, such as "times 2" or "-20 years". Each also runs reversed.
            controls: How many random bases of the code's rank get the same step.
            chat: As in `choose`.
            seed: Decides the random bases.
            at: The tokens that get the step, as `help(wm.LanguageModel)` lists them. At a place
                of operand B, it is that operand that is pushed, and no dose can be given.
            resolution: For an estimation task, as in `next_number`. By default 0.02.

        Returns:
            `Shifts`, with a row for each prompt, dose and control. Pass it to `wm.effects`.

        Example:
            >>> axis = wm.fit_direction(lm.capture(wm.probes("numerical")), layer=1)
            >>> task = wm.comparisons("numerical", "rose_fell").sample(4)
            >>> shifts = lm.shift(task, axis, "times 2", controls=2, at="a")
        """
        asker, codes = self._asker(task, chat, resolution, seed), self._own_codes(code, Code)
        random = [self._controls(len(code.basis), controls, seed) for code in codes]
        if doses:
            doses = [doses] if isinstance(doses, str) else doses
            table = steering.by_doses(self.executor, asker, codes, doses, at, random)
            return self._shifts(table, at)
        return self._shifts(steering.both_ways(self._located(asker, at), codes, random), at)

    def ablate(
        self,
        task: Comparisons | EstimationPrompts,
        code: Code,
        *,
        controls: int = CONTROLS,
        chat: bool | None = None,
        seed: int = PAPER_SEED,
        at: Place = "a.last",
        resolution: float | None = None,
    ) -> Shifts:
        """Remove a code from some tokens: within it, their states are set to the probes' mean.

        Args:
            task: As in `shift`.
            code: From `wm.fit_direction`, `wm.fit_subspace` or `wm.fit_curve`.
            controls: How many random bases of the code's rank get a step of the same length.
            chat: As in `choose`.
            seed: Decides the random bases.
            at: The tokens, as `help(wm.LanguageModel)` lists them.
            resolution: For an estimation task, as in `next_number`. By default 0.02.

        Returns:
            `Shifts`, with a row for each prompt and control. Pass it to `wm.effects`.

        Example:
            >>> space = wm.fit_subspace(lm.capture(wm.probes("years")), layer=1)
            >>> shifts = lm.ablate(wm.comparisons("years").sample(2), space, controls=2)
        """
        self._require_own(code, Code)
        random = self._controls(len(code.basis), controls, seed)
        located = self._located(self._asker(task, chat, resolution, seed), at)
        return self._shifts(steering.ablated(located, code, random), at)

    def intervene(
        self,
        task: Comparisons | EstimationPrompts,
        edit: steering.OwnEdit,
        *,
        layer: int,
        expect: Literal["up", "down", "worse"] = "worse",
        controls: int = CONTROLS,
        chat: bool | None = None,
        seed: int = PAPER_SEED,
        at: Place = "a.last",
        resolution: float | None = None,
    ) -> Shifts:
        """Replace some tokens' states by what your own function makes of them.

        Args:
            task: As in `shift`.
            edit: `edit(states, rows)` returns the new states. `states` is a tensor with a row for
                each token that is edited, and `rows` has that token's row of `task.table`. A prompt
                recurs if the place has several tokens, or the task two sentences.
            layer: The layer of the residual stream.
            expect: What counts as a positive effect: the operand seems larger ("up") or smaller
                ("down"), or the answers get "worse".
            controls: How many random directions to try. Each moves every state as far as you do.
            chat: As in `choose`.
            seed: Decides the random directions.
            at: The tokens, as `help(wm.LanguageModel)` lists them.
            resolution: For an estimation task, as in `next_number`. By default 0.02.

        Returns:
            `Shifts`, with a row for each prompt and control. Pass it to `wm.effects`.

        Example:
            >>> task = wm.comparisons("years").sample(2)
            >>> shifts = lm.intervene(task, lambda states, rows: 0 * states, layer=1, controls=2)
        """
        if expect not in ("up", "down", "worse"):
            raise unknown("expectation", expect, ("up", "down", "worse"))
        located = self._located(self._asker(task, chat, resolution, seed), at)
        random = self._controls(1, controls, seed)
        return self._shifts(steering.by_function(located, edit, layer, expect, random), at)

    def interchange(
        self,
        task: Comparisons | EstimationPrompts,
        *,
        accounts: Mapping[str, Features] | None = None,
        layers: Iterable[int] | None = None,
        swaps: int = 64,
        chat: bool | None = None,
        seed: int = PAPER_SEED,
        every_layer: bool = True,
        resolution: float | None = None,
    ) -> Interchanges:
        """Find which code the model uses, by writing each account's step into operand A's states.

        The accounts are a linear scale, a log scale, a curve, a helix, the first digit, all the
        digits, and a look-up of the nearest values. Each is fitted to the states of all of operand
        A's tokens in the task's own prompts, on half of the values. Its step between two of the
        other values is then set beside really editing the text. Only operands that are written
        alike, in as many tokens, are used.

        Args:
            task: As in `shift`. Give all of it: its prompts are sampled here.
            accounts: Your own hypotheses as well, by name. Each is a function from a table of
                operands, with the columns text, value, numeral, digits and axis, to a row of
                features for each. `wm.rivals` takes the same function.
            layers: Where to write. By default, eight that are spread evenly from the embedding up.
            swaps: How many prompts get another operand A. It changes their right answer.
            chat: As in `choose`.
            seed: Decides the values that are held out, the swaps and the shuffles.
            every_layer: False tries the accounts only at the layer that decides, which is quicker.
            resolution: For an estimation task, as in `next_number`. By default 0.02.

        Returns:
            `Interchanges`. Pass it to `wm.used_accounts`, or to `wm.verdicts` as `interchanges`.

        Example:
            >>> task = wm.comparisons("numerical", "rose_fell")
            >>> mine = {"root": lambda operands: np.sqrt(operands["value"])}
            >>> found = lm.interchange(task, accounts=mine, layers=[1], swaps=8)
        """
        asker = self._asker(task, chat, resolution, seed)
        table = interchange(self.executor, asker, accounts or {}, layers, swaps, seed, every_layer)
        return Interchanges(table.assign(model=self.name))

    def patch(
        self,
        task: Comparisons | str | Sequence[str],
        targets: Targets,
        *,
        at: Place = "last",
        to: str | None = None,
        restore: bool = True,
        metric: str = "logit",
        random_sets: int = 0,
        screen: int | None = None,
        chat: bool | None = None,
        seed: int = PAPER_SEED,
        corrupt: Corrupt = "a",
        options: Sequence[str] | None = None,
    ) -> Patching:
        """Patch activations from clean prompts into corrupt ones, to find what carries the answer.

        A corrupt prompt has as many tokens as its clean one, and both are scored on the clean one's
        right answer. `at="all"` begins where they first differ, if that is before operand A.

        Args:
            task: From `wm.comparisons`. Or clean texts of your own, with `corrupt` and `options`.
                Their operand A is the part in which they differ from the corrupt ones.
            targets: Components: "head9.1", "query9.1", "key9.1", "value9.1", "pattern9.1", "mlp8",
                "resid3", or many with `*`. Each is patched alone. A list within the list is patched
                together.
            at: The tokens, as `help(wm.LanguageModel)` lists them.
            to: "logits" for the direct effect, or the component that a path ends at.
            restore: False gives clean prompts the corrupt activations instead.
            metric: "logit" or "probability".
            random_sets: How many random sets of the same size each set is compared with.
            screen: With a count, attribution estimates every target, and only that many of the
                strongest are patched exactly.
            chat: As in `choose`.
            seed: Decides the random sets.
            corrupt: "a" gives each prompt another operand A that changes the right answer, and
                "word" swaps a likelihood task's two words. Or give a text for each prompt, or a
                function from a prompt to its corrupt text.
            options: For texts of your own, the right and the wrong answer, spelt as for `score`.

        Returns:
            `Patching`. Its `table` has a row for each patch, with `effect`, the share of the
            clean-corrupt `gap` that the patch accounts for, and the raw `change`.

        Example:
            >>> task = wm.comparisons("numerical", "rose_fell").sample(4)
            >>> table = lm.patch(task, ["resid0", "mlp1"], at="a").table
        """
        patcher = self._patcher(task, corrupt, options, restore, metric, chat)
        if screen is None:
            return patcher.patch(targets, at, to, random_sets, seed)
        if to or random_sets or screen < 0:
            raise InputError("A screen takes a count of 0 or more, and no `to` or `random_sets`.")
        return patcher.screen(targets, at, screen)

    def patch_heads(
        self, task: Comparisons | str | Sequence[str], *, targets: Targets = "head*", **options: Any
    ) -> Patching:
        """Patch the output of each attention head alone, by default at the last token.

        Args:
            task: From `wm.comparisons`, or texts as for `patch`.
            targets: By default, every head.
            **options: Those of `patch`, such as `at="all"` or `screen=10`.

        Returns:
            `Patching`, with a row of `table` for each head.

        Example:
            >>> heads = lm.patch_heads(wm.comparisons("years").sample(2), at="all").table
        """
        heads = self.patch(task, targets, **options)
        if targets == "head*" and not options.get("to"):
            exact: dict[str, Any] = options | {"screen": None}
            warn_of_weak_heads(heads.table, lambda best: self.patch(task, [best], **exact))
        return heads

    def ablate_components(
        self,
        task: Comparisons,
        targets: Targets,
        *,
        by: Literal["zero", "mean", "resample"] = "mean",
        at: Place = "whole",
        random_sets: int = 0,
        chat: bool | None = None,
        seed: int = PAPER_SEED,
    ) -> Ablations:
        """Ask a task without some heads or MLPs, to find what is lost.

        Args:
            task: From `wm.comparisons`.
            targets: As in `patch`, but no pattern. Each is ablated alone. A list within the list
                is ablated together.
            by: What a component gives instead: "zero", its "mean" at that token over all of the
                task's sentences, or, to "resample", its value there in a random other pair's.
            at: The tokens, as `help(wm.LanguageModel)` lists them. By default, every one.
            random_sets: How many random sets of the same size each set is compared with.
            chat: As in `choose`.
            seed: Decides the random sets, and the prompts that are resampled.

        Returns:
            `Ablations`. Its `table` has each one's accuracy and AUC beside the intact model's, and
            its `trials` go to `wm.psychophysics` or `wm.behaviour`.

        Example:
            >>> task = wm.comparisons("numerical", "rose_fell").sample(4)
            >>> lost = lm.ablate_components(task, ["mlp1", ["head1.0", "head2.1"]], random_sets=2)
        """
        asker = Asker(self.encoder, task, chat)
        return ablate_components(
            self.executor, asker, self.name, targets, by, at, random_sets, seed
        )

    def attention(
        self,
        task: Comparisons,
        heads: str | Sequence[str] = "head*",
        *,
        at: Place = "answer",
        chat: bool | None = None,
    ) -> Attention:
        """Find where heads look in a task's prompts: at operand A, at B, at the word or elsewhere.

        Args:
            task: From `wm.comparisons`. Both sentences of a likelihood task are read.
            heads: Names such as "head9.1", which may hold a `*`.
            at: The token that looks, as `help(wm.LanguageModel)` lists them. Several give a mean.
            chat: As in `choose`.

        Returns:
            `Attention`, with a row of `table` for each head, word and role, and one of `tokens` for
            each token. `wm.plot` draws the first, and a notebook the second.

        Example:
            >>> seen = lm.attention(wm.comparisons("numerical", "rose_fell").sample(4), "head1.0")
        """
        return attention(self.executor, Asker(self.encoder, task, chat), heads, at)

    def sweep(
        self,
        task: Comparisons | str | Sequence[str],
        *,
        restore: bool = True,
        metric: str = "logit",
        chat: bool | None = None,
        corrupt: Corrupt = "a",
        options: Sequence[str] | None = None,
    ) -> Patching:
        """Patch the stream at each layer and each token from operand A on: where is the number?

        Args:
            task: As in `patch`. Only the prompts of its commonest length are used.
            restore: False gives clean prompts the corrupt activations instead.
            metric: "logit" or "probability".
            chat: As in `choose`.
            corrupt: As in `patch`.
            options: As in `patch`.

        Returns:
            `Patching`, with a row of `table` for each layer and `token`. `at` counts the tokens
            from operand A's first, or from an earlier one that is corrupt.

        Example:
            >>> table = lm.sweep(wm.comparisons("years").sample(2)).table
        """
        return self._patcher(task, corrupt, options, restore, metric, chat).sweep()

    def generate(
        self,
        prompt: str,
        direction: Direction | None = None,
        amount: float | None = None,
        *,
        at: Place = "all",
        operand: str | None = None,
        max_new_tokens: int = 20,
        chat: bool = False,
        system: str | None = None,
        turns: Turns = (),
    ) -> str:
        """Continue a text greedily, with or without a push along a direction.

        Args:
            prompt: The text to continue.
            direction: From `wm.fit_direction` or `wm.Direction.from_vector`.
            amount: How far to push along its vector, in units of the distance between its smallest
                and its largest magnitude. By default 1. A negative amount pushes the other way.
            at: The tokens, as `help(wm.LanguageModel)` lists them. "all" and "last" include the
                new ones.
            operand: The part of the prompt that is operand A. By default it is the first numeral
                or, without one, the whole prompt.
            max_new_tokens: It stops after this many, or where the model ends its text or its turn.
            chat: Whether the prompt is a user's turn in the chat template.
            system: A system prompt. Without `chat`, it is the text's first paragraph.
            turns: Earlier turns, as pairs of what the user said and what the model replied.

        Returns:
            The new text alone.

        Example:
            >>> direction = wm.fit_direction(lm.capture(wm.probes("years")), layer=1)
            >>> text = lm.generate("It lasted from 1720 to", direction, 0.5, max_new_tokens=3)
        """
        require_decoder(self.kind, "Generation")
        if direction is None and (amount or operand or at != "all"):
            raise InputError("`amount`, `at` and `operand` describe a push. Give its `direction`.")
        amount = 1.0 if amount is None else amount
        if max_new_tokens < 0:
            raise InputError("`max_new_tokens` can't be negative.")
        if not prompt.strip() or not np.isfinite(amount):
            raise InputError("Give a prompt with some text in it, and a finite `amount`.")
        push = None
        if direction is not None:
            self._require_own(direction, Direction)
            length = amount * abs(direction.largest - direction.smallest)
            push = direction.layer, length * direction.vector
        prompt, space = self._cut_space(prompt, chat)
        (text,) = self._encode([prompt], chat, system, turns)
        tokens = generating.operand_in(text, prompt, operand)
        return generating.generate(
            self.executor, self.encoder, text.ids, tokens, push, at, max_new_tokens, space
        )

    def _cut_space(self, prompt: str, chat: bool) -> tuple[str, str]:
        """A prompt that is to be continued, and its last space, which begins the next token."""
        if prompt.endswith(" ") and self.kind == "decoder" and not chat:
            return prompt[:-1], " "
        return prompt, ""

    def _encode(
        self, texts: Sequence[str], chat: bool, system: str | None, turns: Turns, reply: str = ""
    ) -> list[Encoded]:
        told = Conversation.of(system, turns)
        every = [told.turns] * len(texts)
        return self.encoder.encode_all(
            texts, chat=chat, system=told.system, turns=every, reply=reply
        )

    def _patcher(
        self,
        task: Comparisons | str | Sequence[str],
        corrupt: Corrupt,
        options: Sequence[str] | None,
        restore: bool,
        metric: str,
        chat: bool | None,
    ) -> PatchingTask:
        if not isinstance(task, Comparisons):
            task = contrasts(task, corrupt, options)
            corrupt = task.table["text_b"]
        elif options is not None:
            raise InputError("A task has its own options. Leave `options` out.")
        asker = Asker(self.encoder, task, chat)
        return PatchingTask(self.executor, asker, restore, metric, corrupt)

    def _asker(
        self,
        task: Comparisons | EstimationPrompts,
        chat: bool | None,
        resolution: float | None,
        seed: int,
    ) -> Asker:
        if isinstance(task, EstimationPrompts):
            resolution = EDIT_RESOLUTION if resolution is None else resolution
            return NumberAsker(self.encoder, task, chat, resolution, seed)
        if resolution is not None:
            raise InputError("A comparison is scored exactly. Leave `resolution` out.")
        return Asker(self.encoder, task, chat)

    def _located(self, asker: Asker, at: Place) -> Located:
        return Located(self.executor, asker.ask_all(), at, asker.readout)

    def _shifts(self, table: pd.DataFrame, at: Place) -> Shifts:
        return Shifts(table.assign(model=self.name, at=str(at)))

    def _controls(self, rank: int, count: int, seed: int) -> steering.Bases:
        if count < 0:
            raise InputError("The number of controls can't be negative.")
        return steering.random_bases(count, rank, self.model.cfg.d_model, seed)

    def _own_codes(self, given: AnyCode | Sequence[AnyCode], kind: type) -> list[AnyCode]:
        codes = list(given) if isinstance(given, Sequence) else [given]
        if not codes:
            raise InputError("There is no direction to steer along. Pass one from fit_direction.")
        for code in codes:
            self._require_own(code, kind)
        if len({(code.layer, code.method) for code in codes}) < len(codes):
            raise InputError(
                "Two of the codes have the same layer and method, so their rows could not be "
                "told apart. Steer along them in separate calls."
            )
        return codes

    def _require_own(self, code: Code, kind: type) -> None:
        if not isinstance(code, kind):
            raise InputError(
                f"This takes no {type(code).__name__}. Pass the result of fit_direction or, to "
                "`shift` and `ablate`, of fit_subspace or fit_curve. For a vector of your own, "
                "use wm.Direction.from_vector. For heads and MLPs, use `ablate_components`."
            )
        if code.site != "resid":
            raise InputError(
                f"This was fitted at the site {code.site!r}, but steering edits the residual "
                "stream. Fit it to a capture without `site`."
            )
        width = self.model.cfg.d_model
        if not same_weights(code.model, self.name) or code.basis.shape[1] != width:
            raise InputError(
                f"This {type(code).__name__.lower()} was fitted on {code.model}, and means nothing "
                f"in {self.name}. Fit one on this model's activations."
            )


def _after(space: str, texts: Sequence[str]) -> Sequence[str]:
    """An option's spellings, each beginning with the space that was cut off the prompt."""
    return [space + text.removeprefix(space) if text else text for text in texts]
