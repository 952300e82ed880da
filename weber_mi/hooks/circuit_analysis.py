"""The methods of `LanguageModel` that find which heads, MLPs and neurons carry an answer."""

import math
from collections.abc import Sequence
from typing import Any, Literal

from weber_mi.core.arguments import explaining, require_count
from weber_mi.core.errors import InputError
from weber_mi.core.tabular import Ablations, Patching
from weber_mi.hooks.base import Loaded
from weber_mi.hooks.edits.ablation import ablate_components
from weber_mi.hooks.edits.circuits import PatchingTask, warn_of_weak_heads
from weber_mi.hooks.edits.metrics import OF_ANSWERS, Metric, name_of
from weber_mi.hooks.edits.pairing import Corrupt
from weber_mi.hooks.edits.targets import MOST_RANDOM_SETS, Targets
from weber_mi.hooks.text.asking import AnyTask, Asker
from weber_mi.hooks.text.attending import Attention, attention
from weber_mi.hooks.text.places import Place
from weber_mi.stimuli.comparisons import Comparisons
from weber_mi.stimuli.domain import PAPER_SEED
from weber_mi.stimuli.prompts import SEVERAL_TEXTS, Prompts, contrasts, prompts


@explaining
class CircuitAnalysis(Loaded):
    """Activation patching, the ablation of components, and attention patterns."""

    def patch(
        self,
        task: AnyTask | str | Sequence[str],
        targets: Targets,
        *,
        at: Place = "last",
        to: str | None = None,
        restore: bool = True,
        metric: Metric = "logit",
        random_sets: int = 0,
        screen: int | None = None,
        chat: bool | None = None,
        bos: bool | None = None,
        seed: int = PAPER_SEED,
        corrupt: Corrupt | None = None,
        options: Sequence[str] | None = None,
    ) -> Patching:
        """Patch activations from clean prompts into corrupt ones, to find what carries the answer.

        Both prompts are scored on the clean one's right answer. Their named spans, such as the
        operands or your slots, are aligned from each span's end. Prompts without any are aligned
        token by token. `at="all"` begins where they first differ, if that is
        before operand A or the first slot.

        Args:
            task: From `wm.comparisons` or `wm.prompts`. Or clean texts, with `corrupt` and
                `options`. Without slots, operand A is the part in which the two texts differ.
            targets: Components: "head9.1", "query9.1", "key9.1", "value9.1", "pattern9.1", "mlp8",
                "neuron8.120", "resid3", or many with `*`. Each is patched alone. A list within the
                list is patched together.
            at: The tokens, as `help(wm.LanguageModel)` lists them.
            to: "logits" for the direct effect, or the component that a path ends at.
            restore: False patches corrupt activations into the clean prompts instead.
            metric: "logit" or "probability" of the answers, or "kl" for the next token's divergence
                from the clean prompt's. Or a function `metric(logp, rows)` that gives a number for
                each row of `logp`, a tensor of next-token log-probabilities. `rows`, which it may
                leave out, has their rows of `task.table`.
            random_sets: How many random sets of the same size each set is compared with.
            screen: A number of targets to patch exactly. The strongest are chosen by attribution
                patching, which estimates the effects of the rest.
            chat: As in `choose`.
            bos: As in `choose`.
            seed: Decides the random sets.
            corrupt: By default, your table's column of that name or, in a comparison, "a", which
                gives each prompt another operand A that changes the right answer. "word" swaps a
                likelihood task's two words. Or give a text for each prompt, or a function from a
                prompt to its corrupt text.
            options: For texts of your own, the right and the wrong answer, spelt as for `score`.

        Returns:
            `Patching`. Its `table` has a row for each patch, with `effect`, the share of the
            clean-corrupt `gap` that the patch accounts for, and the raw `change`. `summary(by=)`
            has the same for each condition.

        Example:
            >>> task = wm.comparisons("numerical", "rose_fell").sample(4)
            >>> table = lm.patch(task, ["resid0", "mlp1"], at="a").table
        """
        require_count("random_sets", random_sets, MOST_RANDOM_SETS)
        if screen is not None:
            require_count("screen", screen, math.inf)
            if to or random_sets:
                raise InputError("A screen takes no `to` or `random_sets`. Leave them out.")
        patcher = self._patcher(task, corrupt, options, restore, metric, chat, bos)
        if screen is None:
            return patcher.patch(targets, at, to, random_sets, seed)
        return patcher.screen(targets, at, screen)

    def patch_heads(
        self, task: AnyTask | str | Sequence[str], *, targets: Targets = "head*", **options: Any
    ) -> Patching:
        """Patch the output of each attention head alone, by default at the last token.

        Args:
            task: As in `patch`.
            targets: By default, every head.
            **options: Those of `patch`, such as `at="all"` or `screen=10`.

        Returns:
            `Patching`, with a row of `table` for each head.

        Example:
            >>> heads = lm.patch_heads(wm.comparisons("years").sample(2), at="all").table
        """
        heads = self.patch(task, targets, **options)
        if targets == "head*" and not options.get("to"):
            # If no head matters alone, the best are patched together, to see whether any do.
            exact: dict[str, Any] = options | {"screen": None}
            warn_of_weak_heads(heads.table, lambda best: self.patch(task, [best], **exact))
        return heads

    def sweep(
        self,
        task: AnyTask | str | Sequence[str],
        *,
        restore: bool = True,
        metric: Metric = "logit",
        chat: bool | None = None,
        bos: bool | None = None,
        corrupt: Corrupt | None = None,
        options: Sequence[str] | None = None,
    ) -> Patching:
        """Patch the residual stream at each layer and token, from operand A or the first slot on.

        Args:
            task: As in `patch`. Only the prompts of its commonest length are used.
            restore: False patches corrupt activations into the clean prompts instead.
            metric: As in `patch`.
            chat: As in `choose`.
            bos: As in `choose`.
            corrupt: As in `patch`.
            options: As in `patch`.

        Returns:
            `Patching`, with a row of `table` for each layer and `token`. `at` counts the tokens
            from operand A's first, or from an earlier one that is corrupt.

        Example:
            >>> table = lm.sweep(wm.comparisons("years").sample(2)).table
        """
        return self._patcher(task, corrupt, options, restore, metric, chat, bos).sweep()

    def ablate_components(
        self,
        task: AnyTask,
        targets: Targets,
        *,
        by: Literal["zero", "mean", "resample"] = "mean",
        at: Place = "whole",
        reference: AnyTask | None = None,
        random_sets: int = 0,
        chat: bool | None = None,
        bos: bool | None = None,
        seed: int = PAPER_SEED,
    ) -> Ablations:
        """Ablate some heads, MLPs or neurons, and measure the effect on a task.

        Args:
            task: From `wm.comparisons` or `wm.prompts`.
            targets: As in `patch`, but no pattern. Each is ablated alone. A list within the list
                is ablated together.
            by: What replaces a component's output. "zero" is zero, "mean" is its mean at that token
                over the task's sentences, and "resample" is its value in another pair's sentence.
            at: The tokens, as `help(wm.LanguageModel)` lists them. By default, every one.
            reference: Other prompts to take the mean or the donors from, such as those on which the
                targets were chosen, or corrupt ones.
            random_sets: How many random sets of the same size each set is compared with.
            chat: As in `choose`.
            bos: As in `choose`.
            seed: Decides the random sets, and the prompts that are resampled.

        Returns:
            `Ablations`. Its `table` has each one's accuracy and AUC beside the intact model's, and
            `summary(by=)` the same by condition. A comparison's `trials` go to
            `wm.psychophysics` or `wm.behaviour`.

        Example:
            >>> task = wm.comparisons("numerical", "rose_fell").sample(4)
            >>> lost = lm.ablate_components(task, ["mlp1", ["head1.0", "head2.1"]], random_sets=2)
        """
        asker = Asker(self.encoder, task, chat, bos)
        lender = None if reference is None else Asker(self.encoder, reference, chat, bos)
        return ablate_components(
            self.executor, asker, lender, self.name, targets, by, at, random_sets, seed
        )

    def attention(
        self,
        task: AnyTask | list[str],
        heads: str | Sequence[str] = "head*",
        *,
        at: Place = "answer",
        chat: bool | None = None,
        bos: bool | None = None,
    ) -> Attention:
        """Measure how much some heads attend to each operand, slot or other token.

        Args:
            task: From `wm.comparisons` or `wm.prompts`, or a list of texts. Both of a likelihood
                task's sentences are read.
            heads: Names such as "head9.1", which may hold a `*`.
            at: The query token, as `help(wm.LanguageModel)` lists them. Several are averaged.
            chat: As in `choose`.
            bos: As in `choose`.

        Returns:
            `Attention`, with a row of `table` for each head, word and role, and one of `tokens` for
            each token. `wm.plot` draws the first, and a notebook the second.

        Example:
            >>> seen = lm.attention(wm.comparisons("numerical", "rose_fell").sample(4), "head1.0")
        """
        task = prompts(list(task)) if isinstance(task, SEVERAL_TEXTS) else task
        return attention(self.executor, Asker(self.encoder, task, chat, bos), heads, at)

    def _patcher(
        self,
        task: AnyTask | str | Sequence[str],
        corrupt: Corrupt | None,
        options: Sequence[str] | None,
        restore: bool,
        metric: Metric,
        chat: bool | None,
        bos: bool | None,
    ) -> PatchingTask:
        if not isinstance(task, Comparisons | Prompts):
            task = contrasts(task, corrupt, options, needs_options=name_of(metric) in OF_ANSWERS)
            corrupt = [corrupt] if isinstance(corrupt, str) else corrupt
        elif options is not None:
            raise InputError("A task has its own options. Leave `options` out.")
        asker = Asker(self.encoder, task, chat, bos)
        return PatchingTask(self.executor, asker, restore, metric, corrupt)
