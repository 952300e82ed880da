"""`LanguageModel`: everything that can be asked of a loaded model."""

import re
from collections.abc import Sequence
from functools import partialmethod
from typing import Any, Literal

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float

from weber_mi.core.activations import Activations
from weber_mi.core.codes import CONTROLS, DOSES, Code, Direction
from weber_mi.core.errors import InputError, require, unknown
from weber_mi.core.tabular import Patching, Shifts, Steering, Trials
from weber_mi.hooks import scoring, steering
from weber_mi.hooks.asking import Asker
from weber_mi.hooks.circuits import PatchingTask, Targets
from weber_mi.hooks.encoding import Encoder, read_probes
from weber_mi.hooks.executor import Executor
from weber_mi.hooks.half_precision import Hook
from weber_mi.hooks.inspection import Inspection, inspect
from weber_mi.hooks.kinds import require_answers, require_decoder
from weber_mi.hooks.packing import Job
from weber_mi.hooks.scoring import Question
from weber_mi.stimuli.comparisons import Comparisons, later_columns
from weber_mi.stimuli.domain import PAPER_SEED, Domain
from weber_mi.stimuli.edits import Dose, require_proportional
from weber_mi.stimuli.probes import Probes, probes


class LanguageModel:
    """A model and its tokenizer, from `load` or `wrap`. `model` is the TransformerLens object.

    `kind` is "decoder", "encoder" or "encoder-decoder". What a kind can't do raises NotApplicable.
    """

    def __init__(
        self, model: Any, tokenizer: Any, name: str, parameters: int | None = None
    ) -> None:
        self.model, self.tokenizer, self.name, self.parameters = model, tokenizer, name, parameters
        self.executor = Executor(model)
        self.kind = self.executor.kind
        self.encoder = Encoder(tokenizer, self.executor.config)

    def __repr__(self) -> str:
        run = self.executor
        return f"<LanguageModel {self.name}: {run.n_blocks} blocks, {run.dtype} on {run.device}>"

    def capture(self, probes: Probes) -> Activations:
        """The residual stream at the last token of each magnitude, at every layer."""
        require(probes, Probes, 'probes, such as wm.probes("numerical")')
        texts, read = read_probes(self.encoder, probes.table)
        jobs = [Job(t[: at + 1], text=t) for t, at in zip(texts, read["position"], strict=True)]
        states = self.executor.states(jobs, range(self.executor.n_blocks + 1))
        # NumPy has no BF16, and FP16 can't hold its range.
        array = (states.float() if states.dtype == torch.bfloat16 else states).numpy()
        shape = (len(array), len(probes.items), -1, array.shape[-1])
        return Activations(array.reshape(shape), probes.items, read, probes.domain, self.name)

    def score(
        self,
        prompts: str | Sequence[str],
        options: Sequence[str | Sequence[str]],
        *,
        chat: bool = False,
        hooks: Sequence[Hook] = (),
    ) -> Float[np.ndarray, "prompt option"]:
        """The log-probability that each whole option follows each prompt.

        "A" counts both "A" and " A"; " A" counts only itself; a list counts exactly its members.
        `hooks` are TransformerLens `(name, function)` pairs. They see unpadded batches in which
        the last position is the one being read. An encoder-decoder does not continue the prompt:
        the option is the beginning of its answer.
        """
        require_answers(self.kind)
        if isinstance(options, str):
            raise InputError(f"`options` must be a list, such as [{options!r}].")
        spellings = [_spellings(option) for option in options]
        texts = [prompts] if isinstance(prompts, str) else list(prompts)
        encoded = self.encoder.encode_all(texts, chat=chat)
        questions = Question.encode_all(self.encoder, encoded, [spellings] * len(texts))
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
            and `chance`. Pass it to `wm.psychophysics` or `wm.behaviour`.

        Example:
            >>> trials = lm.choose(wm.comparisons("numerical", "rose_fell").sample(10))
        """
        asker, n, rows = Asker(self.encoder, task, chat), len(task), list(task.table.itertuples())
        if "foil" in task.table:
            rows += [row._replace(prompt=row.foil) for row in rows]
        found = asker.answers(self.executor, rows, hooks)
        foil_says_a = found.logp[n:, 0] > found.logp[n:, 1]
        chance = foil_says_a == (task.table["key"] == "A") if len(foil_says_a) else 0.5
        later = later_columns(task.table)
        table = task.table.drop(columns=later).assign(
            model=self.name,
            chat=asker.chat,
            logp_a=found.logp[:n, 0],
            logp_b=found.logp[:n, 1],
            option_mass=found.option_mass[:n],
            entropy=found.entropy[:n],
            valid=found.valid[:n],
            chance=1.0 * chance,
        )
        return Trials(table.assign(**task.table[later]))

    def steer(
        self,
        task: Comparisons,
        direction: Direction,
        *,
        doses: Sequence[float] = DOSES,
        controls: int = CONTROLS,
        chat: bool | None = None,
        seed: int = PAPER_SEED,
    ) -> Steering:
        """Push operand A's last token along `direction`, and along `controls` random directions.

        Dose 1 reaches the projection of the largest probe (for years, the smallest).
        """
        self._require_own(direction, Direction)
        random = self._controls(len(direction.basis), controls, seed)
        anchor = direction.largest if task.towards == "largest" else direction.smallest
        asked = Asker(self.encoder, task, chat).ask_all()
        return Steering(steering.to_anchor(self.executor, asked, direction, anchor, doses, random))

    def shift(
        self,
        task: Comparisons,
        code: Code,
        doses: str | Sequence[str] = (),
        *,
        controls: int = CONTROLS,
        chat: bool | None = None,
        seed: int = PAPER_SEED,
    ) -> Shifts:
        """Move operand A along a direction, subspace or curve, both down and up.

        A dose is in stimulus units, such as "times 2" or "-20 years", and is set beside a real edit
        of the text. It uses only prompts whose operand, before and after, is a numeral within the
        code's range that the code was not fitted on. Without doses, a direction is pushed by half
        the span of its probes, and set against up to ten shuffled-label directions too.
        """
        require(doses, Sequence, 'a dose in words, such as "times 2" or "-20"')
        asker, doses = Asker(self.encoder, task, chat), [doses] if isinstance(doses, str) else doses
        self._require_own(code, Code)
        random = self._controls(len(code.basis), controls, seed)
        if doses:
            if code.domain != task.domain:
                raise InputError(
                    f"A dose in {task.domain} means nothing to a code of {code.domain}. Fit the "
                    "code to this domain's probes."
                )
            require_proportional(task)
            both = dict.fromkeys(d for text in doses for d in Dose.both_signs(text, task.units))
            return self._shifts(steering.by_doses(self.executor, asker, code, list(both), random))
        if not isinstance(code, Direction):
            raise InputError(f'A {code.method} needs a dose, such as "times 2" or "-20".')
        return self._shifts(steering.both_ways(self.executor, asker.ask_all(), code, random))

    def ablate(
        self,
        task: Comparisons,
        code: Code,
        *,
        controls: int = CONTROLS,
        chat: bool | None = None,
        seed: int = PAPER_SEED,
    ) -> Shifts:
        """Remove a code from operand A's last token. Controls match its rank and the length."""
        self._require_own(code, Code)
        random = self._controls(len(code.basis), controls, seed)
        asked = Asker(self.encoder, task, chat).ask_all()
        return self._shifts(steering.ablated(self.executor, asked, code, random))

    def intervene(
        self,
        task: Comparisons,
        edit: steering.OwnEdit,
        *,
        layer: int,
        expect: Literal["up", "down", "worse"] = "worse",
        controls: int = CONTROLS,
        chat: bool | None = None,
        seed: int = PAPER_SEED,
    ) -> Shifts:
        """Replace the states of operand A's last token by `edit(states, task.table)`.

        `states` has a row for each prompt. The effect is positive if the edit does what you
        `expect`: makes the operand seem larger ("up") or smaller ("down"), or the answers "worse".
        Each control moves every state as far, in a random direction.
        """
        if expect not in ("up", "down", "worse"):
            raise unknown("expectation", expect, ("up", "down", "worse"))
        random = self._controls(1, controls, seed)
        asked = Asker(self.encoder, task, chat).ask_all()
        return self._shifts(steering.by_function(self.executor, asked, edit, layer, expect, random))

    def patch(
        self,
        task: Comparisons,
        targets: Targets,
        *,
        at: str = "last",
        to: str | None = None,
        restore: bool = True,
        metric: str = "logit",
        random_sets: int = 0,
        screen: int | None = None,
        chat: bool | None = None,
        seed: int = PAPER_SEED,
    ) -> Patching:
        """Give corrupt prompts some clean activations or, without `restore`, the reverse.

        `targets` names components: "head9.1", "query9.1", "key9.1", "value9.1", "pattern9.1",
        "mlp8", "resid3", or many with `*`. Each is patched alone; a list within the list is patched
        together, and set against `random_sets` others of its size. `at` is "last", "operand" or
        "all". `to` is "logits" for the direct effect, or the component that a path ends at.
        `metric` is "logit" or "probability". With `screen`, attribution estimates every target, and
        only that many of the strongest are patched exactly.
        """
        patcher = PatchingTask(self.executor, Asker(self.encoder, task, chat), restore, metric)
        if screen is None:
            return patcher.patch(targets, at, to, random_sets, seed)
        if to or random_sets or screen < 0:
            raise InputError("A screen takes a count of 0 or more, and no `to` or `random_sets`.")
        return patcher.screen(targets, at, screen)

    patch_heads = partialmethod(patch, targets="head*")
    """`patch` for the output of each attention head, with the same options."""

    def sweep(
        self,
        task: Comparisons,
        *,
        restore: bool = True,
        metric: str = "logit",
        chat: bool | None = None,
    ) -> Patching:
        """Patch the stream at each layer and each token from operand A on: where is the number?"""
        return PatchingTask(self.executor, Asker(self.encoder, task, chat), restore, metric).sweep()

    def inspect(
        self,
        text: str,
        along: str | Domain | Activations = "numerical",
        *,
        read: str | None = None,
        blocks: Sequence[int] | None = None,
        chat: bool = False,
    ) -> Inspection:
        """Each token's projection on the magnitude direction at each layer, and the attention.

        The directions are fitted to a domain's probes, or to activations that you have captured.
        `read` is the magnitude whose token is marked: by default the first numeral, with its unit.
        `blocks` are those whose attention is drawn: by default all, or as many as a page can hold.
        """
        require_decoder(self.kind, "Inspection")
        probed = along if isinstance(along, Activations) else self.capture(probes(along))
        if probed.model != self.name:
            raise InputError(
                f"Those activations are of {probed.model}. Capture them in {self.name}."
            )
        names = set(probed.items["unit"]) - {""}
        suffix = "|".join(rf" {re.escape(name)}s?\b" for name in sorted(names))
        found = re.search(
            rf"(?<!\w){re.escape(read)}(?!\w)" if read else rf"\d+(?:[.,]\d+)*(?:{suffix})?", text
        )
        if read and not found:
            raise InputError(f"{read!r} is not in the text. Give `read` a part of it.")
        span = found.span() if found else None
        return inspect(self.executor, self.encoder, text, probed, span, blocks, chat)

    def _shifts(self, table: pd.DataFrame) -> Shifts:
        return Shifts(table.assign(model=self.name))

    def _controls(self, rank: int, count: int, seed: int) -> steering.Bases:
        if count < 0:
            raise InputError("The number of controls can't be negative.")
        return steering.random_bases(count, rank, self.model.cfg.d_model, seed)

    def _require_own(self, code: Code, kind: type) -> None:
        if not isinstance(code, kind):
            raise InputError(
                f"This takes no {type(code).__name__}. Pass the result of fit_direction or, to "
                "`shift` and `ablate`, of fit_subspace or fit_curve."
            )
        if code.model != self.name or code.basis.shape[1] != self.model.cfg.d_model:
            raise InputError(
                f"This {type(code).__name__.lower()} was fitted on {code.model}, and means nothing "
                f"in {self.name}. Fit one on this model's activations."
            )


def _spellings(option: str | Sequence[str]) -> Sequence[str]:
    if not isinstance(option, str):
        return option
    return (option,) if option[:1].isspace() else (option, f" {option}")
