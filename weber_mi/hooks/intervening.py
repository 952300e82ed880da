"""The methods of `LanguageModel` that edit its residual stream, beside matched controls."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, TypeVar

import numpy as np
import pandas as pd

from weber_mi.core.arguments import explaining, require_count
from weber_mi.core.codes import CONTROLS, DOSES, Code, Direction
from weber_mi.core.errors import InputError, unknown
from weber_mi.core.tabular import Interchanges, Shifts, Steering
from weber_mi.hooks.base import Loaded
from weber_mi.hooks.edits import steering
from weber_mi.hooks.edits.editing import Located
from weber_mi.hooks.edits.interchange import interchange
from weber_mi.hooks.text.asking import AnyTask, Asker
from weber_mi.hooks.text.estimating import EDIT_RESOLUTION, NumberAsker
from weber_mi.hooks.text.places import Place
from weber_mi.stimuli.comparisons import Comparisons
from weber_mi.stimuli.domain import PAPER_SEED
from weber_mi.stimuli.estimation_prompts import EstimationPrompts
from weber_mi.stimuli.features import Features
from weber_mi.stimuli.prompts import Prompts

AnyCode = TypeVar("AnyCode", bound=Code)
MOST_CONTROLS = 1000
MOST_DOSES = 1000


@explaining
class Intervening(Loaded):
    """Steering, the ablation of a representation, and interchange interventions."""

    def steer(
        self,
        task: Comparisons,
        direction: Direction | Sequence[Direction],
        *,
        doses: Sequence[float] = DOSES,
        controls: int = CONTROLS,
        chat: bool | None = None,
        bos: bool | None = None,
        seed: int = PAPER_SEED,
        at: Place | None = None,
    ) -> Steering:
        """Steer along a direction as in Cacioli's paper, with random directions as controls.

        Args:
            task: From `wm.comparisons`.
            direction: From `wm.fit_direction`. A list, such as one for each layer, is steered one
                at a time, in a single run of the model.
            doses: Fractions of the distance to the largest magnitude's projection. Years are
                steered towards the smallest.
            controls: The number of random directions. Each gets a step as long as dose 1.
            chat: As in `choose`.
            bos: As in `choose`.
            seed: Decides the random directions.
            at: The tokens to steer, as in `capture`.

        Returns:
            `Steering`, with a row for each direction, prompt and condition. Pass it to `wm.causal`.

        Example:
            >>> axis = wm.fit_direction(lm.capture(wm.probes("years")), layer=1)
            >>> steered = lm.steer(wm.comparisons("years").sample(2), axis, controls=2)
        """
        require_count("len(doses)", len(doses), MOST_DOSES)
        if not np.isfinite(doses).all():
            raise InputError("Each dose must be a finite number.")
        if isinstance(task, Prompts):
            raise InputError("The paper's steering is for wm.comparisons. Use `shift` instead.")
        directions = self._own_codes(direction, Direction)
        random = self._controls(1, controls, seed)
        located = self._located(self._asker(task, chat, bos, None, seed), at)
        table = steering.to_anchor(located, directions, task.towards, doses, random)
        return Steering(table.assign(at=str(located.at)))

    def shift(
        self,
        task: AnyTask | EstimationPrompts,
        code: Code | Sequence[Code],
        doses: str | Sequence[str] = (),
        *,
        controls: int = CONTROLS,
        chat: bool | None = None,
        bos: bool | None = None,
        seed: int = PAPER_SEED,
        at: Place | None = None,
        resolution: float | None = None,
    ) -> Shifts:
        """Steer operand A along a direction, subspace or curve, both down and up.

        The effect of a dose is compared with that of the same change in the text. A prompt is used
        only if its operand is a numeral that, both before and after the dose, is within the fitted
        range and is not one of the fitted values.

        Without doses, a direction is steered by half the range of its fitted magnitudes, and up to
        ten directions that were fitted to shuffled values serve as further controls. "Up" means
        towards larger magnitudes, whichever way the direction points.

        Args:
            task: From `wm.comparisons` or `wm.prompts`, whose log odds are read. With your own
                prompts, "up" is expected to favour `right`, and there are no doses. Or from
                `wm.estimation_prompts`, whose `{x}` is operand A, and whose median answer is read.
            code: From `wm.fit_direction`, `wm.fit_subspace`, `wm.fit_curve` or
                `wm.Direction.from_vector`. Or a list, such as one for each layer.
            doses: In stimulus units, such as "times 2" or "-20 years". Each also runs reversed.
            controls: The number of random subspaces of the same rank that get the same step.
            chat: As in `choose`.
            bos: As in `choose`.
            seed: Decides the random subspaces.
            at: The tokens that get the step, as in `capture`. At a place of operand B, it is that
                operand that is steered, and no dose can be given.
            resolution: For an estimation task, as in `next_number`. By default 0.02.

        Returns:
            `Shifts`, with a row for each prompt, dose and control. Pass it to `wm.effects`.

        Example:
            >>> axis = wm.fit_direction(lm.capture(wm.probes("numerical")), layer=1)
            >>> task = wm.comparisons("numerical", "rose_fell").sample(4)
            >>> shifts = lm.shift(task, axis, "times 2", controls=2, at="a")
        """
        doses = [doses] if isinstance(doses, str) and doses else doses
        require_count("len(doses)", len(doses), MOST_DOSES)
        codes = self._own_codes(code, Code)
        random = [self._controls(len(code.basis), controls, seed) for code in codes]
        asker = self._asker(task, chat, bos, resolution, seed)
        at = asker.default_place() if at is None else at
        if doses:
            table = steering.by_doses(self.executor, asker, codes, doses, at, random)
        else:
            table = steering.both_ways(self._located(asker, at), codes, random)
        return self._shifts(table, at)

    def ablate(
        self,
        task: AnyTask | EstimationPrompts,
        code: Code,
        *,
        controls: int = CONTROLS,
        chat: bool | None = None,
        bos: bool | None = None,
        seed: int = PAPER_SEED,
        at: Place | None = None,
        resolution: float | None = None,
    ) -> Shifts:
        """Mean-ablate a direction, subspace or curve in the residual stream at some tokens.

        Args:
            task: As in `shift`.
            code: From `wm.fit_direction`, `wm.fit_subspace` or `wm.fit_curve`.
            controls: The number of random subspaces of the same rank that get an equally long step.
            chat: As in `choose`.
            bos: As in `choose`.
            seed: Decides the random subspaces.
            at: The tokens, as in `capture`.
            resolution: For an estimation task, as in `next_number`. By default 0.02.

        Returns:
            `Shifts`, with a row for each prompt and control. Pass it to `wm.effects`.

        Example:
            >>> space = wm.fit_subspace(lm.capture(wm.probes("years")), layer=1)
            >>> shifts = lm.ablate(wm.comparisons("years").sample(2), space, controls=2)
        """
        self._require_own(code, Code)
        random = self._controls(len(code.basis), controls, seed)
        located = self._located(self._asker(task, chat, bos, resolution, seed), at)
        return self._shifts(steering.ablated(located, code, random), located.at)

    def intervene(
        self,
        task: AnyTask | EstimationPrompts,
        edit: steering.OwnEdit,
        *,
        layer: int,
        expect: Literal["up", "down", "worse"] = "worse",
        controls: int = CONTROLS,
        chat: bool | None = None,
        bos: bool | None = None,
        seed: int = PAPER_SEED,
        at: Place | None = None,
        resolution: float | None = None,
    ) -> Shifts:
        """Edit the residual stream at some tokens with a function of your own.

        Args:
            task: As in `shift`.
            edit: `edit(activations, rows)` returns the new activations. It gets a tensor with a row
                for each edited token, and that token's row of `task.table`. A prompt appears more
                than once if `at` selects several tokens, or if the task has two sentences.
            layer: The layer of the residual stream.
            expect: What counts as a positive effect: the operand seems larger ("up") or smaller
                ("down"), or the answers get "worse".
            controls: The number of random directions. Each moves every activation as far as `edit`.
            chat: As in `choose`.
            bos: As in `choose`.
            seed: Decides the random directions.
            at: The tokens, as in `capture`.
            resolution: For an estimation task, as in `next_number`. By default 0.02.

        Returns:
            `Shifts`, with a row for each prompt and control. Pass it to `wm.effects`.

        Example:
            >>> task = wm.comparisons("years").sample(2)
            >>> shifts = lm.intervene(task, lambda states, rows: 0 * states, layer=1, controls=2)
        """
        if expect not in ("up", "down", "worse"):
            raise unknown("expectation", expect, ("up", "down", "worse"))
        random = self._controls(1, controls, seed)
        asker = self._asker(task, chat, bos, resolution, seed)
        located = self._located(asker, at)
        table = steering.by_function(located, asker.task.table, edit, layer, expect, random)
        return self._shifts(table, located.at)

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
        """Test which representation the model uses, by interchange interventions on operand A.

        The hypotheses are a linear scale, a log scale, a curve, a helix, the first digit, all the
        digits, and an average of the nearest values. Each is fitted to the activations of all of
        operand A's tokens in the task's own prompts, on half of the values. The difference that it
        predicts between two held-out values is then patched in, and the effect is compared with
        that of editing the text. Only operands with the same format and token count are used.

        Args:
            task: From `wm.comparisons` or `wm.estimation_prompts`. Give all of it: its prompts are
                sampled here.
            accounts: Your own hypotheses as well, by name. Each is a function from a table of
                operands, with the columns text, value, numeral, digits and axis, to a row of
                features for each. `wm.rivals` takes the same function.
            layers: The layers to patch. By default, eight are spread evenly from the embedding up.
            swaps: The number of prompts that get a new operand A, which reverses their answer.
            chat: As in `choose`.
            seed: Decides the values that are held out, the swaps and the shuffles.
            every_layer: False tests the hypotheses only at the deciding layer, which is faster.
            resolution: For an estimation task, as in `next_number`. By default 0.02.

        Returns:
            `Interchanges`. Pass it to `wm.used_accounts`, or to `wm.verdicts` as `interchanges`.

        Example:
            >>> task = wm.comparisons("numerical", "rose_fell")
            >>> mine = {"root": lambda operands: np.sqrt(operands["value"])}
            >>> swapped = lm.interchange(task, accounts=mine, layers=[1], swaps=8)
        """
        if isinstance(task, Prompts):
            raise InputError("An interchange rewrites an operand. Use a task from wm.comparisons.")
        asker = self._asker(task, chat, None, resolution, seed)
        table = interchange(self.executor, asker, accounts or {}, layers, swaps, seed, every_layer)
        return Interchanges(table.assign(model=self.name))

    def _asker(
        self,
        task: AnyTask | EstimationPrompts,
        chat: bool | None,
        bos: bool | None,
        resolution: float | None,
        seed: int,
    ) -> Asker:
        if isinstance(task, EstimationPrompts):
            if bos is False:
                raise InputError("An estimation task is always read after a BOS. Leave `bos` out.")
            resolution = EDIT_RESOLUTION if resolution is None else resolution
            return NumberAsker(self.encoder, task, chat, resolution, seed)
        if resolution is not None:
            raise InputError("A comparison is scored exactly. Leave `resolution` out.")
        asker = Asker(self.encoder, task, chat, bos)
        asker.require_options("An intervention")
        return asker

    def _located(self, asker: Asker, at: Place | None) -> Located:
        at = asker.default_place() if at is None else at
        asked = asker.located(self.executor, asker.ask_all(), at, editing=True)
        return Located(self.executor, asked, at, asker.readout, asker.conditions)

    def _shifts(self, table: pd.DataFrame, at: Place) -> Shifts:
        return Shifts(table.assign(model=self.name, at=str(at)))

    def _controls(self, rank: int, count: int, seed: int) -> steering.Bases:
        require_count("controls", count, MOST_CONTROLS)
        return steering.random_bases(count, rank, self.model.cfg.d_model, seed)

    def _own_codes(self, given: AnyCode | Sequence[AnyCode], kind: type) -> list[AnyCode]:
        codes = list(given) if isinstance(given, Sequence) else [given]
        if not codes:
            raise InputError("There is no direction to steer along. Pass one from fit_direction.")
        for code in codes:
            self._require_own(code, kind)
        if len({(code.layer, code.method) for code in codes}) < len(codes):
            raise InputError(
                "Two of the representations have the same layer and method, so their results "
                "could not be told apart. Steer along them in separate calls."
            )
        return codes
