"""A comparison task's rows as the questions that a model is asked."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from weber_mi.core.errors import InputError, require
from weber_mi.hooks.encoding import Encoded, Encoder
from weber_mi.hooks.kinds import require_answers, require_decoder
from weber_mi.hooks.scoring import Question
from weber_mi.stimuli.comparisons import Comparisons

ANSWER_CUE = "\nAnswer:"
"""Follows a question when there is no chat template to say whose turn it is."""


@dataclass(frozen=True)
class Asked:
    """A row of a task, its tokens, and the positions of operand A among them."""

    row: Any
    question: Question
    operand: range


class Asker:
    """By default, in the chat template if the model has one and the task is not a sentence."""

    def __init__(self, encoder: Encoder, task: Comparisons, chat: bool | None) -> None:
        require(task, Comparisons, 'a task, such as wm.comparisons("years")')
        if task.table.empty:
            raise InputError("The task has no prompts. Sample at least one pair.")
        require_answers(encoder.kind)
        if task.continuation:
            require_decoder(encoder.kind, "A sentence to continue")
        self.encoder, self.task = encoder, task
        self.chat = encoder.has_chat_template and not task.continuation if chat is None else chat
        self.cue = "" if self.chat or task.continuation else ANSWER_CUE
        self.stem = self._stem()

    def prompt(self, row: Any) -> Encoded:
        return self.encoder.encode(row.prompt + self.cue + self.stem, chat=self.chat)

    def ask(self, row: Any) -> Asked:
        prompt = self.prompt(row)
        options = [[s.removeprefix(self.stem) for s in o] for o in (row.option_a, row.option_b)]
        question = Question.encode(self.encoder, prompt, options)
        return Asked(row, question, prompt.tokens_of(row.start, row.end))

    def ask_all(self, rows: Iterable[Any] | None = None) -> list[Asked]:
        return list(map(self.ask, self.task.table.itertuples() if rows is None else rows))

    def _stem(self) -> str:
        """The " 17" of every year joins the prompt, if the tokenizer mostly breaks there too.

        The last position is then the one at which the answer is decided.
        """
        if not self.task.stem or self.chat:
            return ""
        row = next(self.task.table.itertuples())
        stem, *spelt = self.encoder.continuations(
            self.encoder.encode(row.prompt), [self.task.stem, *row.option_a, *row.option_b]
        )
        breaks = sum(tokens[: len(stem)] == stem for tokens in spelt) > len(spelt) / 2
        return self.task.stem if breaks else ""
