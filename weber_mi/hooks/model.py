"""`LanguageModel`: everything that can be asked of a loaded model."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from jaxtyping import Float

from weber_mi.core.activations import Activations
from weber_mi.core.direction import DOSES, Direction
from weber_mi.core.errors import InputError
from weber_mi.core.tabular import Steering, Trials
from weber_mi.hooks import scoring, steering
from weber_mi.hooks.encoding import Encoded, Encoder
from weber_mi.hooks.executor import Executor
from weber_mi.hooks.half_precision import Hook
from weber_mi.hooks.packing import Job
from weber_mi.hooks.scoring import Question
from weber_mi.stimuli.comparisons import Comparisons
from weber_mi.stimuli.domain import PAPER_SEED
from weber_mi.stimuli.probes import Probes

ANSWER_CUE = "\nAnswer:"
"""Follows a question when there is no chat template to say whose turn it is."""


class LanguageModel:
    """A model and its tokenizer, from `load` or `wrap`. `model` is the TransformerLens object."""

    def __init__(self, model: Any, tokenizer: Any, name: str) -> None:
        self.model, self.tokenizer, self.name = model, tokenizer, name
        self.executor = Executor(model)
        self.encoder = Encoder(tokenizer, getattr(self.executor.config, "bos_token_id", None))

    def __repr__(self) -> str:
        run = self.executor
        return f"<LanguageModel {self.name}: {run.n_blocks} blocks, {run.dtype} on {run.device}>"

    def capture(self, probes: Probes) -> Activations:
        """The residual stream at the last token of each magnitude, at every layer."""
        table = probes.table
        encoded = [self.encoder.encode(sentence) for sentence in table["sentence"]]
        spans = list(map(Encoded.tokens_of, encoded, table["start"], table["end"]))
        jobs = [Job(each.ids[: span.stop]) for each, span in zip(encoded, spans, strict=True)]
        states = self.executor.states(jobs, range(self.executor.n_blocks + 1))
        # NumPy has no BF16, and FP16 can't hold its range.
        array = (states.float() if states.dtype == torch.bfloat16 else states).numpy()
        read = table.assign(
            token=[self.tokenizer.decode(job.tokens[-1:]) for job in jobs],
            position=[span[-1] for span in spans],
            n_tokens=[len(span) for span in spans],
        )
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
        the last position is the one being read.
        """
        if isinstance(options, str):
            raise InputError(f"`options` must be a list, such as [{options!r}].")
        spellings = [_spellings(option) for option in options]
        questions = [
            Question.encode(self.encoder, self.encoder.encode(prompt, chat=chat), spellings)
            for prompt in ([prompts] if isinstance(prompts, str) else prompts)
        ]
        return scoring.score(self.executor, questions, hooks).logp.reshape(-1, len(options))

    def choose(
        self, task: Comparisons, *, chat: bool | None = None, hooks: Sequence[Hook] = ()
    ) -> Trials:
        """Ask every prompt of a task, by default in the chat template if the model has one."""
        n, chat = len(task), self._in_chat(task, chat)
        questions, _ = self._questions(task, chat)
        if "foil" in task.table:
            questions += self._questions(task, chat, "foil")[0]
        logp, entropy, valid = scoring.score(self.executor, questions, hooks)
        foil_says_a = logp[n:, 0] > logp[n:, 1]
        chance = foil_says_a == (task.table["key"] == "A") if len(foil_says_a) else 0.5
        return Trials(
            task.table.assign(
                chat=chat,
                logp_a=logp[:n, 0],
                logp_b=logp[:n, 1],
                option_mass=np.exp(logp[:n]).sum(axis=1),
                entropy=entropy[:n],
                valid=valid[:n],
                chance=1.0 * chance,
            )
        )

    def steer(
        self,
        task: Comparisons,
        direction: Direction,
        *,
        doses: Sequence[float] = DOSES,
        controls: int = steering.CONTROLS,
        chat: bool | None = None,
        seed: int = PAPER_SEED,
    ) -> Steering:
        """Push operand A's last token along `direction`, and along `controls` random directions.

        Dose 1 reaches the projection of the largest probe (for years, the smallest).
        """
        width = self.model.cfg.d_model
        if direction.model != self.name or len(direction.vector) != width:
            raise InputError(
                f"This direction was fitted on {direction.model}, and means nothing in "
                f"{self.name}. Fit one on this model's activations."
            )
        questions, positions = self._questions(task, self._in_chat(task, chat))
        table = steering.steer(
            self.executor,
            questions,
            positions,
            direction,
            anchor=direction.largest if task.towards == "largest" else direction.smallest,
            doses=doses,
            controls=steering.random_directions(controls, width, seed),
        )
        asked = task.table[["domain", "task", "pair", "order", "prompt", "value_a", "key"]]
        asked = asked.assign(position=positions, layer=direction.layer, direction=direction.method)
        return Steering(asked.iloc[table.pop("question")].reset_index(drop=True).join(table))

    def _in_chat(self, task: Comparisons, chat: bool | None) -> bool:
        return self.encoder.has_chat_template and not task.continuation if chat is None else chat

    def _questions(
        self, task: Comparisons, chat: bool, column: str = "prompt"
    ) -> tuple[list[Question], list[int]]:
        """The task's prompts as tokens, and the position of each one's operand A."""
        cue = "" if chat or task.continuation else ANSWER_CUE
        questions, positions = [], []
        for row in task.table.itertuples():
            prompt = self.encoder.encode(getattr(row, column) + cue, chat=chat)
            questions.append(Question.encode(self.encoder, prompt, (row.option_a, row.option_b)))
            positions.append(prompt.tokens_of(row.start, row.end)[-1])
        return questions, positions


def _spellings(option: str | Sequence[str]) -> Sequence[str]:
    if not isinstance(option, str):
        return option
    return (option,) if option[:1].isspace() else (option, f" {option}")
