"""A comparison task's rows as the questions that a model is asked."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from weber_mi.core.errors import InputError, require
from weber_mi.hooks.encoding import Encoded, Encoder
from weber_mi.hooks.executor import Executor
from weber_mi.hooks.half_precision import Hook
from weber_mi.hooks.kinds import require_answers, require_decoder
from weber_mi.hooks.scoring import Question, score
from weber_mi.stimuli.comparisons import WORD, Comparisons

ANSWER_CUE = "\nAnswer:"
"""Follows a question when there is no chat template to say whose turn it is."""


@dataclass(frozen=True)
class Sentence:
    """One text that the model reads, and the positions of the operands' tokens in it.

    In a likelihood task the question's only option is operand B and the rest of the sentence, so
    `operand_b` lies past its prompt. A task without an operand B has an empty range.
    """

    question: Question
    operand_a: range
    operand_b: range
    sign: int = 1


@dataclass(frozen=True)
class Asked:
    """A row of a task as one sentence or, in a likelihood task, two.

    Option A's log odds are the sum of the sentences' logits, each times its `sign`.
    """

    row: Any
    sentences: tuple[Sentence, ...]

    @property
    def question(self) -> Question:
        (sentence,) = self.sentences
        return sentence.question

    @property
    def operand(self) -> range:
        return self.sentences[0].operand_a


@dataclass(frozen=True)
class Answers:
    """Each row's two log-probabilities. The rest is NaN in a likelihood task: it has no reply."""

    logp: Float[np.ndarray, "row 2"]
    option_mass: Float[np.ndarray, " row"]
    entropy: Float[np.ndarray, " row"]
    valid: Bool[np.ndarray, " row"] | Float[np.ndarray, " row"]


class Asker:
    """By default, in the chat template if the model has one and the task is not a sentence."""

    def __init__(self, encoder: Encoder, task: Comparisons, chat: bool | None) -> None:
        require(task, Comparisons, 'a task, such as wm.comparisons("years")')
        if task.table.empty:
            raise InputError("The task has no prompts. Sample at least one pair.")
        require_answers(encoder.kind)
        if task.continuation:
            require_decoder(encoder.kind, "A sentence to continue")
        if task.likelihood and chat:
            raise InputError("A likelihood task has no reply to put in a chat. Leave `chat` out.")
        self.encoder, self.task = encoder, task
        self.chat = encoder.has_chat_template and not task.continuation if chat is None else chat
        self.cue = "" if self.chat or task.continuation else ANSWER_CUE
        self.stem = self._stem()

    def prompt(self, row: Any) -> Encoded:
        return self.encoder.encode(row.prompt + self.cue + self.stem, chat=self.chat)

    def ask(self, row: Any) -> Asked:
        return self.ask_all([row])[0]

    def ask_all(self, rows: Iterable[Any] | None = None) -> list[Asked]:
        """The task's rows, or those given, in a few calls of the tokenizer."""
        rows = list(self.task.table.itertuples() if rows is None else rows)
        return self._as_two_sentences(rows) if self.task.likelihood else self._as_questions(rows)

    def answers(self, executor: Executor, rows: Sequence[Any], hooks: Sequence[Hook]) -> Answers:
        questions = [s.question for each in self.ask_all(rows) for s in each.sentences]
        scores = score(executor, questions, hooks, details=not self.task.likelihood)
        logp = scores.logp.reshape(-1, 2)
        if self.task.likelihood:
            return Answers(logp, *np.full((3, len(rows)), np.nan))
        return Answers(logp, np.exp(logp).sum(axis=1), scores.entropy, scores.valid)

    def _as_questions(self, rows: list[Any]) -> list[Asked]:
        texts = [row.prompt + self.cue + self.stem for row in rows]
        prompts = self.encoder.encode_all(texts, chat=self.chat)
        options = [
            [[text.removeprefix(self.stem) for text in each] for each in (r.option_a, r.option_b)]
            for r in rows
        ]
        questions = Question.encode_all(self.encoder, prompts, options)
        return [
            Asked(row, (Sentence(question, *_operands(prompt, row)),))
            for row, prompt, question in zip(rows, prompts, questions, strict=True)
        ]

    def _as_two_sentences(self, rows: list[Any]) -> list[Asked]:
        """Each whole sentence is tokenised as it stands, and then cut before operand B."""
        filled = [
            _with_word(row, words[0]) for row in rows for words in (row.option_a, row.option_b)
        ]
        encoded = self.encoder.encode_all([each.prompt for each in filled])
        sentences = []
        for index, (row, text) in enumerate(zip(filled, encoded, strict=True)):
            a, b = _operands(text, row)
            question = Question.of_ending(text.ids[: b.start], text.ids[b.start :])
            sentences.append(Sentence(question, a, b, -1 if index % 2 else 1))
        pairs = list(zip(sentences[::2], sentences[1::2], strict=True))
        if any(first.question.prompt == second.question.prompt for first, second in pairs):
            raise InputError(
                "The two words are the same tokens to this model. Use two that differ."
            )
        return [Asked(row, pair) for row, pair in zip(rows, pairs, strict=True)]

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


def _operands(text: Encoded, row: Any) -> tuple[range, range]:
    b = text.tokens_of(row.start_b, row.end_b) if hasattr(row, "start_b") else range(0)
    return text.tokens_of(row.start, row.end), b


def _with_word(row: Any, word: str) -> Any:
    """A likelihood task's row with its `{word}` filled in."""
    prompt = row.prompt[: row.word_at] + word + row.prompt[row.word_at + len(WORD) :]
    places = {name: getattr(row, name) for name in ("start", "end", "start_b", "end_b")}
    growth = len(word) - len(WORD)
    moved = {name: place + growth for name, place in places.items() if place > row.word_at}
    return row._replace(prompt=prompt, **moved)
