"""A comparison task's rows as the questions that a model is asked."""

from collections import namedtuple
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from weber_mi.core.errors import InputError, NotApplicable
from weber_mi.hooks.engine.executor import Executor, Intervention
from weber_mi.hooks.engine.half_precision import Hook
from weber_mi.hooks.kinds import require_answers, require_decoder
from weber_mi.hooks.text.encoding import Encoded, Encoder, Tokens
from weber_mi.hooks.text.places import Place, Text
from weber_mi.hooks.text.scoring import Query, score
from weber_mi.stimuli.comparisons import WORD, Comparisons, conversation_of

Readings = Mapping[str, Float[np.ndarray, " question"]]
Readout = Callable[[Executor, Sequence[Query], Intervention | None], Readings]
"""What edits measure: from questions, which an intervention may reach, to named values of each."""


@dataclass(frozen=True, kw_only=True)
class Sentence(Text):
    """One text that the model reads, with the question that is scored on it.

    In a likelihood task the question's only option is operand B and the rest of the sentence, so
    the answer position is the token before operand B.
    """

    question: Query
    sign: int = 1

    @property
    def reach(self) -> int:
        """How many of the tokens come before something that is scored."""
        return min(len(self.tokens), self.question.reach)

    def around_a(self) -> tuple[range, Tokens, Tokens]:
        """Operand A's positions, and the tokens before and after it."""
        a = self.operand_a
        return a, self.tokens[: a.start], self.tokens[a.stop :]


@dataclass(frozen=True)
class Asked:
    """A row of a task as one sentence or, in a likelihood task, two.

    Option A's log odds are the sum of the sentences' logits, each times its `sign`.
    """

    row: Any
    sentences: tuple[Sentence, ...]

    def count(self, at: Place) -> list[int]:
        """How many tokens a place has in each sentence."""
        return [len(sentence.positions(at)) for sentence in self.sentences]

    def aligns_with(self, other: "Asked") -> bool:
        """Whether the two differ in operand A's tokens alone, of which they have as many."""
        return [s.around_a() for s in self.sentences] == [s.around_a() for s in other.sentences]


def require_reach(asked: Sequence[Asked], at: Place) -> None:
    """Refuse a place from which no edit could reach the answer."""
    if any(s.positions(at).start >= s.reach for each in asked for s in each.sentences):
        raise InputError(
            f"Nothing is predicted after the place {at!r}, so no edit there can reach the answer. "
            "Use an earlier place."
        )


def summed(asked: Sequence[Asked], logits: Float[np.ndarray, "sentence *rest"]) -> np.ndarray:
    """Option A's log odds, from the logits of each prompt's sentences, which lie in a row."""
    signs = np.array([sentence.sign for sentence in asked[0].sentences], float)
    return np.einsum("s,ps...->p...", signs, logits.reshape(-1, len(signs), *logits.shape[1:]))


def log_odds(executor: Executor, asked: Sequence[Asked]) -> Float[np.ndarray, " prompt"]:
    """Each prompt's log odds of option A, with no edit."""
    questions = [sentence.question for each in asked for sentence in each.sentences]
    return summed(asked, score(executor, questions).logit)


class Answers(NamedTuple):
    """Each row's two log-probabilities. The rest is NaN in a likelihood task: it has no reply."""

    logp: Float[np.ndarray, "row 2"]
    option_mass: Float[np.ndarray, " row"]
    entropy: Float[np.ndarray, " row"]
    valid: Bool[np.ndarray, " row"] | Float[np.ndarray, " row"]


class Asker:
    """Turns a task's rows into the tokens that the model reads, and the options to score.

    By default a question goes in the chat template, if the model has one, and a sentence doesn't.
    """

    def __init__(self, encoder: Encoder, task: Comparisons, chat: bool | None) -> None:
        if task.table.empty:
            raise InputError("The task has no prompts. Sample at least one pair.")
        require_answers(encoder.kind)
        if task.continuation:
            require_decoder(encoder.kind, "A sentence to continue")
        if task.likelihood and chat:
            raise InputError("A likelihood task has no reply to put in a chat. Leave `chat` out.")
        self.encoder, self.task = encoder, task
        self.chat = encoder.has_chat_template and not task.continuation if chat is None else chat
        self.stem = self._stem()

    def ask(self, row: Any) -> Asked:
        return self.ask_all([row])[0]

    def ask_all(self, rows: Iterable[Any] | None = None) -> list[Asked]:
        """Tokenise the task's rows, or those given, in a few calls of the tokenizer."""
        rows = self._rows() if rows is None else list(rows)
        return self._as_two_sentences(rows) if self.task.likelihood else self._as_questions(rows)

    def readout(
        self, executor: Executor, questions: Sequence[Query], intervention: Intervention | None
    ) -> Readings:
        """The task's `Readout`: each sentence's part of the log odds."""
        return {"logit": score(executor, questions, (), intervention).logit}

    def inputs(self, asked: Sequence[Asked]) -> dict[str, list[str]]:
        """The exact text that the model reads and, in a likelihood task, its second sentence."""
        texts = [[self.encoder.decode(s.tokens) for s in prompt.sentences] for prompt in asked]
        columns = map(list, zip(*texts, strict=True))
        return dict(zip(("model_input", "model_input_b"), columns, strict=False))

    def tokens(self, rows: list[Any]) -> list[list[Tokens]]:
        """The tokens of each row's sentences, for which its operands need not be located."""
        filled = [
            row._replace(prompt=row.prompt.replace(WORD, word) if word else row.prompt)
            for row in rows
            for word in self.words(row)
        ]
        texts = iter(self._encode(filled))
        return [[next(texts).ids for _ in self.words(row)] for row in rows]

    def words(self, row: Any) -> tuple[str, ...]:
        """What fills the `{word}` in each of a row's sentences, if it has one."""
        return (row.option_a[0], row.option_b[0]) if self.task.likelihood else ("",)

    def with_foils(self) -> list[Asked]:
        """The task's rows and then, if it has them, their foils."""
        rows = self._rows()
        foils = [row._replace(prompt=row.foil) for row in rows if "foil" in self.task.table]
        return self.ask_all([*rows, *foils])

    def trials(self, executor: Executor, model: str, hooks: Sequence[Hook]) -> pd.DataFrame:
        """The table of `Trials`: every row of the task, asked and scored."""
        asked = self.with_foils()
        questions = [sentence.question for prompt in asked for sentence in prompt.sentences]
        return self.tabulated(model, asked, self.answers(executor, questions, hooks))

    def tabulated(self, model: str, asked: Sequence[Asked], answers: Answers) -> pd.DataFrame:
        """The table of `Trials`, from the answers to the prompts of `with_foils`."""
        task, n = self.task.table, len(self.task)
        foil_says_a = answers.logp[n:, 0] > answers.logp[n:, 1]
        table = task.assign(
            model=model,
            chat=self.chat,
            logp_a=answers.logp[:n, 0],
            logp_b=answers.logp[:n, 1],
            option_mass=answers.option_mass[:n],
            entropy=answers.entropy[:n],
            valid=answers.valid[:n],
            chance=1.0 * (foil_says_a == (task["key"] == "A")) if "foil" in task else 0.5,
        )
        sentences = [prompt.sentences[0] for prompt in asked[:n]]
        table["n_tokens_a"] = [len(sentence.operand_a) for sentence in sentences]
        table["n_tokens_b"] = [len(sentence.operand_b) for sentence in sentences]
        return table.assign(**self.inputs(asked[:n]))

    def answers(
        self,
        executor: Executor,
        questions: Sequence[Query],
        hooks: Sequence[Hook],
        intervention: Intervention | None = None,
    ) -> Answers:
        """Score the questions of some rows' sentences."""
        scores = score(executor, questions, hooks, intervention, details=not self.task.likelihood)
        logp = scores.logp.reshape(-1, 2)
        if self.task.likelihood:
            return Answers(logp, *np.full((3, len(logp)), np.nan))
        return Answers(logp, np.exp(logp).sum(axis=1), scores.entropy, scores.valid)

    def _rows(self) -> list[Any]:
        """The task's rows, as from `itertuples`, which takes five times as long."""
        table = self.task.table
        row = namedtuple("Row", ["Index", *table.columns], rename=True)  # type: ignore[misc]
        columns = [column.tolist() for _, column in table.items()]
        return list(map(row._make, zip(table.index, *columns, strict=True)))

    def _encode(self, rows: list[Any]) -> list[Encoded]:
        told = [conversation_of(row, question=not self.task.continuation) for row in rows]
        encoded = []
        both = zip(rows, told, strict=True)
        for (system, cue), alike in groupby(both, lambda pair: (pair[1][0], pair[1][2])):
            texts, turns = zip(*((row.prompt, own[1]) for row, own in alike), strict=True)
            encoded += self.encoder.encode_all(
                texts, chat=self.chat, system=system, turns=turns, reply=self.stem, cue=cue
            )
        return encoded

    def _as_questions(self, rows: list[Any]) -> list[Asked]:
        prompts = self._encode(rows)
        options = [
            [[text.removeprefix(self.stem) for text in each] for each in (r.option_a, r.option_b)]
            for r in rows
        ]
        questions = Query.encode_all(self.encoder, prompts, options)
        for row, question in zip(rows, questions, strict=True):
            if question.options.nested:
                raise NotApplicable(
                    f"In this model's tokens, one of the options {row.option_a[0]!r} and "
                    f"{row.option_b[0]!r} begins with the other, which would always be the "
                    "likelier. Reword them, or end each with a full stop."
                )
        return [
            Asked(row, (_sentence(prompt, row, question),))
            for row, prompt, question in zip(rows, prompts, questions, strict=True)
        ]

    def _as_two_sentences(self, rows: list[Any]) -> list[Asked]:
        """Each whole sentence is tokenised as it stands, and then cut before operand B."""
        filled = [_with_word(row, word) for row in rows for word in self.words(row)]
        words = [word for row in rows for word in self.words(row)]
        encoded = self._encode(filled)
        sentences = []
        for index, (row, word, text) in enumerate(zip(filled, words, encoded, strict=True)):
            cut = text.tokens_of(row.start_b, row.end_b).start
            question = Query.of_ending(text.ids[:cut], text.ids[cut:])
            span = text.tokens_of(row.word_at, row.word_at + len(word))
            sentence = _sentence(text, row, question)
            sentences.append(replace(sentence, sign=-1 if index % 2 else 1, word=span))
        pairs = list(zip(sentences[::2], sentences[1::2], strict=True))
        if any(first.question.prompt == second.question.prompt for first, second in pairs):
            raise InputError(
                "The two words are the same tokens to this model. Use two that differ."
            )
        return [Asked(row, pair) for row, pair in zip(rows, pairs, strict=True)]

    def _stem(self) -> str:
        """What all options begin with, such as the " 17" of a year, which joins the prompt.

        The last position is then the one at which the answer is decided. There is no stem unless
        the tokenizer mostly breaks there too.
        """
        if not self.task.stem or self.chat:
            return ""
        row = next(self.task.table.itertuples())
        stem, *spelt = self.encoder.continuations(
            self.encoder.encode(row.prompt), [self.task.stem, *row.option_a, *row.option_b]
        )
        breaks = sum(tokens[: len(stem)] == stem for tokens in spelt) > len(spelt) / 2
        return self.task.stem if breaks else ""


def _sentence(text: Encoded, row: Any, question: Query) -> Sentence:
    return Sentence(
        tokens=text.ids,
        operand_a=text.tokens_of(row.start, row.end),
        operand_b=text.tokens_of(row.start_b, row.end_b) if hasattr(row, "start_b") else range(0),
        answer=len(question.prompt) - 1,
        question=question,
    )


def _with_word(row: Any, word: str) -> Any:
    """A likelihood task's row with its `{word}` filled in."""
    prompt = row.prompt[: row.word_at] + word + row.prompt[row.word_at + len(WORD) :]
    places = {name: getattr(row, name) for name in ("start", "end", "start_b", "end_b")}
    growth = len(word) - len(WORD)
    moved = {name: place + growth for name, place in places.items() if place > row.word_at}
    return row._replace(prompt=prompt, **moved)
