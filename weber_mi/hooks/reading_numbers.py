"""The methods of `LanguageModel` that read the numerals that it would write next."""

from collections.abc import Sequence
from dataclasses import replace

from weber_mi.core.arguments import explaining
from weber_mi.core.codes import Code, Curve
from weber_mi.core.errors import InputError
from weber_mi.core.estimates import Estimates, NextNumber, NumberPaths
from weber_mi.core.tabular import Trials
from weber_mi.files.numbers import as_text
from weber_mi.hooks.base import Loaded
from weber_mi.hooks.edits.noise import Noise, noisy_map
from weber_mi.hooks.edits.paths import SLOT, along_paths, values_along
from weber_mi.hooks.engine.half_precision import Hook
from weber_mi.hooks.kinds import require_answers, require_decoder
from weber_mi.hooks.text.comparison_map import comparison_map, each_value_first, plan_map
from weber_mi.hooks.text.encoding import Encoded
from weber_mi.hooks.text.estimating import as_estimates, as_next_number, encode_prompts
from weber_mi.hooks.text.numerals import RESOLUTION, Distribution, numeral_query, read_numerals
from weber_mi.stimuli.comparisons import Comparisons
from weber_mi.stimuli.conversation import Turns, as_texts
from weber_mi.stimuli.domain import PAPER_SEED
from weber_mi.stimuli.estimation_prompts import EstimationPrompts
from weber_mi.stimuli.maps import Values, map_operands


@explaining
class ReadingNumbers(Loaded):
    """Methods of a `LanguageModel`, which inherits them."""

    def comparison_map(
        self,
        task: Comparisons,
        values: Values | None = None,
        *,
        pairs: int | Sequence[tuple[float, float]] = 2000,
        ending: bool | None = None,
        seed: int = PAPER_SEED,
        rest: bool = True,
        noise: float | None = None,
        layer: int | None = None,
        draws: int = 1,
        along: Code | None = None,
        apart_from: Code | None = None,
    ) -> Trials:
        """Score a likelihood task on every pair of some values, or on a sample of the pairs.

        One forward pass over "The number rose from 40 to" scores all the numbers that could follow.
        Every pair is therefore scored if the tokenizer makes that cheap, as GPT-2's does.

        Args:
            task: A likelihood task of one template, from `wm.comparisons`.
            values: Up to 1,500 numbers, or a mapping of texts to values. By default, the task's
                operands or, if those are whole numbers, every one in their range.
            pairs: The size of the sample that is always asked. It depends on the values and the
                seed alone, and `wm.psychophysics` rests its estimates on it. Or a list of pairs
                of the values, which is then the sample.
            ending: Whether what follows operand B is scored too, as in `choose`. By default it is
                wherever operand B's tokens also begin a longer numeral.
            seed: Decides the sample, and the noise.
            rest: False asks only the sample, even where the other pairs are cheap.
            noise: Adds Gaussian noise to each of operand A's tokens. It has the covariance of the
                values' own activations there, times this level squared. Both words get one draw.
            layer: Where the noise is added: the residual stream after this many blocks.
            draws: How many times each pair is asked, each time with new noise.
            along: Keeps the noise to a direction or subspace, such as `wm.fit_direction` gives.
            apart_from: Keeps the noise out of a direction or subspace.

        Returns:
            `Trials`, with the columns of `choose`, and `ending`. A pair's `part` is "band" or,
            above a ratio of 3, "far" if it is in the sample, and otherwise "rest". With noise,
            there is a row for each `draw`, with the `noise`, its `layer`, and the `variance_share`
            that `along` or `apart_from` left.

        Example:
            >>> task = wm.comparisons("numerical", "rose_fell")
            >>> fit = wm.psychophysics(lm.comparison_map(task, range(10, 40), pairs=50))
            >>> noisy = lm.comparison_map(task, range(10, 20), noise=0.7, layer=1, draws=2)
        """
        operands = map_operands(task, values)
        if noise is None:
            if layer is not None or draws != 1 or along is not None or apart_from is not None:
                raise InputError(
                    "`layer`, `draws`, `along` and `apart_from` need a level of `noise`."
                )
            plan = plan_map(self.encoder, self.name, task, operands, pairs, ending, seed, rest=rest)
            return comparison_map(self.executor, plan)
        wanted = self._noise(Noise(noise, layer, draws, seed), along, apart_from)
        plan = plan_map(self.encoder, self.name, task, operands, pairs, ending, seed, rest=rest)
        return noisy_map(
            self.executor, plan, each_value_first(self.encoder, task, operands), wanted
        )

    def _noise(self, noise: Noise, along: Code | None, apart_from: Code | None) -> Noise:
        """Check the noise, and keep it to the one direction or subspace that was given, if any."""
        require_decoder(self.kind, "Noise in an operand")
        if along is not None and apart_from is not None:
            raise InputError("Give `along` or `apart_from`, and not both.")
        code = apart_from if along is None else along
        if code is not None:
            self._require_own(code, Code)
            if noise.layer not in (None, code.layer):
                raise InputError(
                    f"That {type(code).__name__.lower()} was fitted at layer {code.layer}, and the "
                    f"noise is at layer {noise.layer}. Fit it there."
                )
            noise = replace(noise, layer=code.layer, basis=code.basis, within=along is not None)
        noise.check(self.executor.n_blocks)
        return noise

    def next_number(
        self,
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
        texts = as_texts(prompts)
        if not texts:
            raise InputError("There are no prompts. Give a text, or a list of texts.")
        cut = texts if reply else [self._cut_space(text, chat)[0] for text in texts]
        encoded = self._encode(cut, chat, system, turns, reply.rstrip(" "))
        return as_next_number(texts, encoded, self._numerals(encoded, resolution, seed, hooks))

    def estimate(
        self,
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

    def steer_number(
        self,
        template: str,
        curve: Curve,
        start: float,
        end: float,
        *,
        steps: int = 5,
        chat: bool = False,
        reply: str = "",
        resolution: float = 0.005,
        seed: int = PAPER_SEED,
    ) -> NumberPaths:
        """Steer a number in a prompt, and give the whole distribution of the number that follows.

        The operand's last token is moved from `start` towards `end` along the curve, and along the
        straight chord between the same two ends. Each dose is compared with editing the text. The
        two paths can give the same median and very different distributions.

        Args:
            template: A prompt with one `{x}`, after which the model writes a number.
            curve: From `wm.fit_curve`, best of values in this same prompt.
            start: The value in the prompt that is steered.
            end: The value at a dose of 1.
            steps: How many doses, evenly spaced on the curve's scale.
            chat: Whether the prompt is a user's turn in the chat template.
            reply: The beginning of the model's reply.
            resolution: As in `next_number`.
            seed: As in `next_number`.

        Returns:
            `NumberPaths`, which `wm.plot` draws.

        Example:
            >>> curve = wm.fit_curve(lm.capture(wm.probes("numerical")), layer=1)
            >>> paths = lm.steer_number("It had {x}, and now has", curve, 20, 180, resolution=0.1)
        """
        require_decoder(self.kind, "Steering a written number")
        if not isinstance(curve, Curve):
            raise InputError("This takes a curve, from wm.fit_curve(activations, layer=...).")
        self._require_own(curve, Curve)
        if template.count(SLOT) != 1:
            raise InputError("Put exactly one {x} in the template, where the number goes.")
        values = values_along(curve, start, end, steps)
        texts = [template.rstrip(" ").replace(SLOT, as_text(value)) for value in values]
        prompts = self._encode(texts, chat, None, (), reply.rstrip(" "))
        model = self.executor, self.encoder
        return along_paths(*model, template, prompts, values, curve, resolution, seed)

    def _numerals(
        self,
        prompts: Sequence[Encoded],
        resolution: float,
        seed: int,
        hooks: Sequence[Hook],
    ) -> list[Distribution]:
        queries = [numeral_query(self.encoder, prompt.ids) for prompt in prompts]
        return read_numerals(self.executor, self.encoder, queries, resolution, seed, hooks)
