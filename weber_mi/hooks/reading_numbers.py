"""The methods of `LanguageModel` that read the numerals that it would write next."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from weber_mi.core.arguments import explaining
from weber_mi.core.errors import InputError
from weber_mi.core.estimates import Estimates, NextNumber
from weber_mi.core.tabular import Trials
from weber_mi.hooks.engine.half_precision import Hook
from weber_mi.hooks.kinds import require_answers
from weber_mi.hooks.text.comparison_map import comparison_map, plan_map
from weber_mi.hooks.text.encoding import Encoded
from weber_mi.hooks.text.estimating import as_estimates, as_next_number, encode_prompts
from weber_mi.hooks.text.numerals import RESOLUTION, Distribution, numeral_query, read_numerals
from weber_mi.stimuli.comparisons import Comparisons
from weber_mi.stimuli.conversation import Turns
from weber_mi.stimuli.domain import PAPER_SEED
from weber_mi.stimuli.estimation_prompts import EstimationPrompts
from weber_mi.stimuli.maps import Values

if TYPE_CHECKING:
    from weber_mi.hooks.model import LanguageModel


@explaining
class ReadingNumbers:
    """Methods of a `LanguageModel`, which inherits them."""

    def comparison_map(  # type: ignore[misc]
        self: "LanguageModel",
        task: Comparisons,
        values: Values | None = None,
        *,
        pairs: int | Sequence[tuple[float, float]] = 2000,
        ending: bool | None = None,
        seed: int = PAPER_SEED,
        rest: bool = True,
    ) -> Trials:
        """Ask a likelihood task about every pair of some values, or about a band and a sample.

        One pass over "The number rose from 40 to" scores every second operand at once. So every
        pair is asked where the tokenizer makes that cheap, as GPT-2's does.

        Args:
            task: A likelihood task of one template, from `wm.comparisons`.
            values: Up to 1,500 numbers, or a mapping of texts to values. By default, the task's
                operands or, if those are whole numbers, every one in their range.
            pairs: The size of the sample that is always asked. It depends on the values and the
                seed alone, and `wm.psychophysics` rests its estimates on it. Or a list of pairs
                of the values, which is then the sample.
            ending: Whether what follows operand B is scored too, as in `choose`. By default it is
                wherever operand B's tokens also begin a longer numeral.
            seed: Decides the sample.
            rest: False asks only the sample, even where the other pairs are cheap.

        Returns:
            `Trials`, with the columns of `choose`, and `ending`. A pair's `part` is "band" or,
            above a ratio of 3, "far" if it is in the sample, and otherwise "rest".

        Example:
            >>> task = wm.comparisons("numerical", "rose_fell")
            >>> found = wm.psychophysics(lm.comparison_map(task, range(10, 40), pairs=50))
        """
        plan = plan_map(self.encoder, self.name, task, values, pairs, ending, seed, rest=rest)
        return comparison_map(self.executor, plan)

    def next_number(  # type: ignore[misc]
        self: "LanguageModel",
        prompts: str | Sequence[str],
        *,
        chat: bool = False,
        reply: str = "",
        system: str | None = None,
        turns: Turns = (),
        resolution: float = RESOLUTION,
        seed: int = PAPER_SEED,
        hooks: Sequence[Hook] = (),
    ) -> NextNumber:
        """Give the distribution of the numeral that comes next, however many tokens it takes.

        A numeral is digits after at most one space, as English writes them: "1,200" is 1200, "1.2
        million" is 1,200,000, and "12, and" is 12. One that can't be read whole, such as "1.2M",
        "40-50" or "3/4", is no numeral, and neither is one after a sign or a word.

        Args:
            prompts: One text or several. A space at the end belongs to the numeral.
            chat: Whether each prompt is a user's turn in the chat template.
            reply: The beginning of the model's reply, such as "The number is".
            system: A system prompt. Without `chat`, it is the text's first paragraph.
            turns: Earlier turns, as pairs of what the user said and what the model replied.
            resolution: Branches with at least this share of the probability are exact, and the
                others are sampled without bias. A prompt costs about 1 / resolution tokens for
                each token of its numerals.
            seed: Decides that sample.
            hooks: TransformerLens `(name, function)` pairs to run with.

        Returns:
            `NextNumber`, with each prompt's `mass`, `median`, `q25` and `q75` in `table`.

        Example:
            >>> written = lm.next_number(["It had 40 members, and now has"], resolution=0.05)
            >>> table = written.table[["mass", "median", "q25", "q75"]]
        """
        require_answers(self.kind)
        texts = [prompts] if isinstance(prompts, str) else list(prompts)
        if not texts:
            raise InputError("There are no prompts. Give a text, or a list of texts.")
        cut = texts if reply else [self._cut_space(text, chat)[0] for text in texts]
        encoded = self._encode(cut, chat, system, turns, reply.rstrip(" "))
        return as_next_number(texts, encoded, self._numerals(encoded, resolution, seed, hooks))

    def estimate(  # type: ignore[misc]
        self: "LanguageModel",
        task: EstimationPrompts,
        *,
        chat: bool | None = None,
        resolution: float = RESOLUTION,
        seed: int = PAPER_SEED,
        hooks: Sequence[Hook] = (),
    ) -> Estimates:
        """Ask every prompt of an estimation task, and read the distribution of each answer.

        Args:
            task: From `wm.estimation_prompts`.
            chat: Whether to ask in the chat template. By default a question is, if the model has
                one, and a sentence is not.
            resolution: As in `next_number`.
            seed: As in `next_number`.
            hooks: TransformerLens `(name, function)` pairs to run with.

        Returns:
            `Estimates`, for `wm.estimation`.

        Example:
            >>> task = wm.estimation_prompts("numerical", "carried_over", count=2)
            >>> estimates = lm.estimate(task, resolution=0.1)
        """
        require_answers(self.kind)
        encoded = encode_prompts(self.encoder, task, chat)
        distributions = self._numerals(encoded, resolution, seed, hooks)
        return as_estimates(task, encoded, distributions, self.name)

    def _numerals(  # type: ignore[misc]
        self: "LanguageModel",
        prompts: Sequence[Encoded],
        resolution: float,
        seed: int,
        hooks: Sequence[Hook],
    ) -> list[Distribution]:
        queries = [numeral_query(self.encoder, prompt.ids) for prompt in prompts]
        return read_numerals(self.executor, self.encoder, queries, resolution, seed, hooks)
