"""A task's rows as the questions that a model is asked."""

from collections import namedtuple
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from weber_mi.core import notes, progress
from weber_mi.core.errors import InputError, NotApplicable
from weber_mi.core.tabular import with_conditions
from weber_mi.hooks.engine.executor import Executor, Intervention
from weber_mi.hooks.engine.half_precision import Hook
from weber_mi.hooks.kinds import require_answers, require_decoder
from weber_mi.hooks.text.encoding import Encoded, Encoder, Tokens
from weber_mi.hooks.text.places import OPEN_ENDED, Place, Text, require_place
from weber_mi.hooks.text.scoring import Query, after_space, score, shared_beginnings
from weber_mi.stats.conditions import Sampling
from weber_mi.stimuli.comparisons import WORD, Comparisons, conversation_of, own_columns
from weber_mi.stimuli.prompts import Prompts, main_slot, require_columns
from weber_mi.stimuli.templates import Span

AnyTask = Comparisons | Prompts
_LITTLE_MASS = 0.1
_SAMPLED_FOR_MASS = 32
_OF_OWN_TRIALS = ["domain", "task", "prompt", "option_a", "option_b", "key", "cluster", "template"]
_READ_FROM_TRIALS = ["text_a", "text_b", "choices_only", "donor"]
"""Columns of `Trials` that analyses look for, and that no user's column may pass for."""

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
    stems: tuple[Tokens, ...] = ()
    """The beginnings of its options, which are run after its tokens."""

    @property
    def reach(self) -> int:
        """How many of the tokens come before something that is scored."""
        return min(len(self.tokens), self.question.reach)

    def edited_tokens(self, at: Place) -> list[Tokens]:
        """List the tokens that an edit at a place reaches, each as the sequence up to it."""
        own = list(map(self.up_to, self.positions(at)))
        return own + [self.tokens + stem for stem in self.stems] if at in OPEN_ENDED else own

    def without_options(self) -> Self:
        """Return the sentence with only the token that follows its prompt to be read."""
        return replace(self, question=next_token_query(self.question.prompt), stems=())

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


def next_token_query(prompt: Tokens) -> Query:
    """Make a question that reads the model after a prompt, and whose one option means nothing."""
    return Query.of_ending(prompt, (0,))


def tell_of_option_mass(mass: Float[np.ndarray, " prompt"]) -> None:
    """Say so if a chat model would hardly begin its reply with any of the options."""
    if mass.mean() < _LITTLE_MASS:
        notes.tell(
            "",
            f"The options hold only {mass.mean():.1%} of the model's probability, so it would "
            "reply with something else. Begin the reply for it with `reply=`, such as "
            'reply="The answer is". `lm.generate` shows what it would say.',
        )


def require_reach(asked: Sequence[Asked], at: Place) -> None:
    """Refuse a place from which no edit could reach the answer."""
    sentences = [sentence for prompt in asked for sentence in prompt.sentences]
    if any(sentence.positions(at).start >= sentence.question.reach for sentence in sentences):
        raise InputError(
            f"Nothing is predicted after the place {at!r}, so no edit there can reach the answer. "
            "Use an earlier place."
        )


def summed(asked: Sequence[Asked], logits: Float[np.ndarray, "sentence *rest"]) -> np.ndarray:
    """Option A's log odds, from the logits of each prompt's sentences, which lie in a row."""
    signs = np.array([sentence.sign for sentence in asked[0].sentences], float)
    return np.einsum("s,ps...->p...", signs, logits.reshape(-1, len(signs), *logits.shape[1:]))


class Answers(NamedTuple):
    """Each row's two log-probabilities. The rest is NaN in a likelihood task: it has no reply."""

    logp: Float[np.ndarray, "row 2"]
    option_mass: Float[np.ndarray, " row"]
    entropy: Float[np.ndarray, " row"]
    valid: Bool[np.ndarray, " row"] | Float[np.ndarray, " row"]


class Asker:
    """Turns a task's rows into the tokens that the model reads, and the options to score.

    By default a question goes in the chat template, if the model has one, and a sentence doesn't.
    A user's own prompts say themselves how they are read.
    """

    def __init__(
        self, encoder: Encoder, task: AnyTask, chat: bool | None, bos: bool | None = None
    ) -> None:
        if task.table.empty:
            raise InputError("The task has no prompts. Sample at least one pair.")
        self.encoder = encoder
        self.task = task
        if isinstance(task, Prompts):
            self.table = task.rows
            self.is_question = False
            self.chat = task.chat if chat is None else chat
            self.bos = task.bos if bos is None else bos
        else:
            require_answers(encoder.kind)
            if task.continuation:
                require_decoder(encoder.kind, "A sentence to continue")
            self.table = task.table
            self.is_question = not task.continuation
            self.chat = encoder.has_chat_template and self.is_question if chat is None else chat
            self.bos = bos is None or bos
        if task.likelihood and chat:
            raise InputError("A likelihood task has no reply to put in a chat. Leave `chat` out.")
        self.has_options = "option_a" in self.table and encoder.kind != "encoder"
        self.stem = self._stem()

    @property
    def comparisons(self) -> Comparisons:
        """The task, for what needs its operands."""
        if isinstance(self.task, Prompts):
            raise InputError(
                "This rewrites an operand, and so needs a task from wm.comparisons, which takes "
                "your own list of pairs."
            )
        return self.task

    @cached_property
    def clusters(self) -> Int[np.ndarray, " row"]:
        """Each row's stimulus, such as a pair in either order."""
        return Sampling.of(self.table).stimuli

    @cached_property
    def conditions(self) -> pd.DataFrame:
        """The user's own columns, which every result keeps."""
        table = self.task.table
        if isinstance(self.task, Prompts):
            return table.drop(columns=["prompt", "cluster", "template"], errors="ignore")
        # An estimation task has no key, and all of its columns are ours.
        return table[own_columns(table) if "key" in table else []]

    def labelled(
        self, result: pd.DataFrame, rows: Iterable[int], reserved: Collection[str] = ()
    ) -> pd.DataFrame:
        """Add the conditions to a result, whose rows are about the task's `rows`."""
        return with_conditions(result, self.conditions.iloc[np.asarray(rows)], reserved)

    def require_options(self, purpose: str) -> None:
        require_answers(self.encoder.kind)
        if isinstance(self.task, Prompts):
            require_columns(self.task, "right", "wrong", purpose=purpose)

    def row_name(self, number: int) -> str:
        return f"In row {number}, {self.table['prompt'].iloc[number][:60]!r}"

    def default_place(self) -> Place:
        """Return the last token of operand A or of a prompt's main slot, or else of the prompt."""
        if not isinstance(self.task, Prompts):
            return "a.last"
        slot = main_slot(self.table)
        return f"{slot}.last" if slot else -1

    def spans(self, row: Any) -> Sequence[Span]:
        """Return the characters of a row's slots or operands, in the order in which they come."""
        if isinstance(self.task, Prompts):
            return row.spans
        spans = [Span("a", row.start, row.end)]
        if hasattr(row, "start_b"):
            spans.append(Span("b", row.start_b, row.end_b))
        return sorted(spans, key=lambda span: span.start)

    def ask(self, row: Any) -> Asked:
        return self.ask_all([row])[0]

    def ask_all(self, rows: Iterable[Any] | None = None) -> list[Asked]:
        """Tokenise the task's rows, or those given, in a few calls of the tokenizer."""
        rows = self._rows() if rows is None else list(rows)
        return self._as_two_sentences(rows) if self.task.likelihood else self._as_questions(rows)

    def located(
        self, executor: Executor, asked: Sequence[Asked], at: Place, *, editing: bool = False
    ) -> Sequence[Asked]:
        """Check that each prompt has a place, and find the tokens of its answers that it takes in.

        An edit at "last" reaches all of those, so it need not know which.
        """
        require_place(at)
        if isinstance(self.task, Prompts):
            for prompt in asked:
                try:
                    prompt.sentences[0].positions(at)
                except InputError as error:
                    raise InputError(f"{self.row_name(prompt.row.Index)}: {error}") from None
        if at == "deciding":
            self.require_options('The place "deciding"')
        needs_answers = at == "deciding" or (at == "last" and not editing)
        if not needs_answers or not any(prompt.sentences[0].stems for prompt in asked):
            return asked
        require_decoder(executor.kind, f"The place {at!r}")
        with progress.listening(None):
            shared = shared_beginnings(executor, [prompt.sentences[0].question for prompt in asked])
        return [
            Asked(prompt.row, (replace(prompt.sentences[0], shared=tokens),))
            for prompt, tokens in zip(asked, shared, strict=True)
        ]

    def check_option_mass(self, executor: Executor, asked: Sequence[Asked]) -> None:
        """Try a sample of a chat model's prompts, and say if their options are improbable."""
        if self.chat:
            sample = asked[:: -(-len(asked) // _SAMPLED_FOR_MASS)]
            with progress.listening(None):
                scores = score(executor, [prompt.sentences[0].question for prompt in sample])
            tell_of_option_mass(np.exp(scores.logp).sum(axis=1))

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

    def tokenise(self, rows: list[Any]) -> list[list[Encoded]]:
        """Tokenise each row's sentences, for which its operands need not be located."""
        filled = [
            row._replace(prompt=row.prompt.replace(WORD, word) if word else row.prompt)
            for row in rows
            for word in self.words(row)
        ]
        texts = iter(self._encode(filled))
        return [[next(texts) for _ in self.words(row)] for row in rows]

    def words(self, row: Any) -> tuple[str, ...]:
        """What fills the `{word}` in each of a row's sentences, if it has one."""
        return (row.option_a[0], row.option_b[0]) if self.task.likelihood else ("",)

    def with_foils(self) -> list[Asked]:
        """The task's rows and then, if it has them, their foils."""
        rows = self._rows()
        foils = [row._replace(prompt=row.foil) for row in rows if "foil" in self.table]
        return self.ask_all([*rows, *foils])

    def trials(self, executor: Executor, model: str, hooks: Sequence[Hook]) -> pd.DataFrame:
        """The table of `Trials`: every row of the task, asked and scored."""
        self.require_options("A choice")
        asked = self.with_foils()
        questions = [sentence.question for prompt in asked for sentence in prompt.sentences]
        answers = self.answers(executor, questions, hooks)
        if self.chat:
            tell_of_option_mass(answers.option_mass)
        return self.tabulated(model, asked, answers)

    def tabulated(self, model: str, asked: Sequence[Asked], answers: Answers) -> pd.DataFrame:
        """Make the table of `Trials` from the answers to the prompts of `with_foils`."""
        n = len(self.table)
        if isinstance(self.task, Prompts):
            table = self.table.filter(_OF_OWN_TRIALS)
        else:
            table = self.table.drop(columns=self.conditions.columns)
        table = table.assign(
            model=model,
            chat=self.chat,
            logp_a=answers.logp[:n, 0],
            logp_b=answers.logp[:n, 1],
            option_mass=answers.option_mass[:n],
            entropy=answers.entropy[:n],
            valid=answers.valid[:n],
            chance=0.5,
        )
        if "foil" in table:
            foil_says_a = answers.logp[n:, 0] > answers.logp[n:, 1]
            table["chance"] = 1.0 * (foil_says_a == (table["key"] == "A"))
        if isinstance(self.task, Comparisons):
            sentences = [prompt.sentences[0] for prompt in asked[:n]]
            table["n_tokens_a"] = [len(sentence.operand_a) for sentence in sentences]
            table["n_tokens_b"] = [len(sentence.operand_b) for sentence in sentences]
        return self.labelled(table.assign(**self.inputs(asked[:n])), range(n), _READ_FROM_TRIALS)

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
        table = self.table
        row = namedtuple("Row", ["Index", *table.columns], rename=True)  # type: ignore[misc]
        columns = [column.tolist() for _, column in table.items()]
        return list(map(row._make, zip(table.index, *columns, strict=True)))

    def cut_space(self, row: Any) -> str:
        """Return the space at the end of a user's text that belongs to its answers, if any."""
        is_continued = isinstance(self.task, Prompts) and not (self.chat or row.reply)
        is_scored = self.has_options and self.encoder.kind == "decoder"
        return " " if is_continued and is_scored and row.prompt.endswith(" ") else ""

    def _encode(self, rows: list[Any]) -> list[Encoded]:
        def settings(row: Any) -> tuple[str | None, str, str]:
            system, _, cue, reply = conversation_of(row, question=self.is_question)
            return system, cue, reply

        encoded = []
        for (system, cue, reply), group in groupby(rows, settings):
            alike = list(group)
            encoded += self.encoder.encode_all(
                [row.prompt.removesuffix(self.cut_space(row)) for row in alike],
                chat=self.chat,
                system=system,
                turns=[getattr(row, "turns", ()) for row in alike],
                reply=reply + self.stem,
                cue=cue,
                bos=self.bos,
            )
        return encoded

    def _as_questions(self, rows: list[Any]) -> list[Asked]:
        prompts = self._encode(rows)
        if not self.has_options:
            questions = [next_token_query(prompt.ids) for prompt in prompts]
        else:
            questions = Query.encode_all(self.encoder, prompts, list(map(self._options, rows)))
        asked = []
        for row, prompt, question in zip(rows, prompts, questions, strict=True):
            if question.options.nested:
                place = f"{self.row_name(row.Index)}: " if isinstance(self.task, Prompts) else ""
                raise NotApplicable(
                    f"{place}In this model's tokens, one of the options {row.option_a[0]!r} and "
                    f"{row.option_b[0]!r} begins with the other, which would always be the "
                    "likelier. Reword them, or end each with a full stop."
                )
            stems = tuple(question.options.stems[1:])
            asked.append(Asked(row, (self._sentence(prompt, row, question, stems=stems),)))
        return asked

    def _options(self, row: Any) -> list[Sequence[str]]:
        """Return the spellings of a row's two options, as they follow what the model reads."""
        options = (row.option_a, row.option_b)
        if self.stem:
            return [[text.removeprefix(self.stem) for text in option] for option in options]
        if space := self.cut_space(row):
            return [after_space(space, option) for option in options]
        return list(options)

    def _sentence(self, text: Encoded, row: Any, question: Query, **others: Any) -> Sentence:
        spans = [(span.name, text.tokens_of(span.start, span.end)) for span in self.spans(row)]
        operands = {} if isinstance(self.task, Prompts) else dict(spans)
        return Sentence(
            tokens=text.ids,
            operand_a=operands.get("a", range(0)),
            operand_b=operands.get("b", range(0)),
            slots=() if operands else tuple(spans),
            answer=len(question.prompt) - 1,
            question=question,
            **others,
        )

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
            sign = -1 if index % 2 else 1
            sentences.append(self._sentence(text, row, question, sign=sign, word=span))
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
        row = next(self.table.itertuples())
        stem, *spelt = self.encoder.continuations(
            self.encoder.encode(row.prompt), [self.task.stem, *row.option_a, *row.option_b]
        )
        breaks = sum(tokens[: len(stem)] == stem for tokens in spelt) > len(spelt) / 2
        return self.task.stem if breaks else ""


def _with_word(row: Any, word: str) -> Any:
    """A likelihood task's row with its `{word}` filled in."""
    prompt = row.prompt[: row.word_at] + word + row.prompt[row.word_at + len(WORD) :]
    places = {name: getattr(row, name) for name in ("start", "end", "start_b", "end_b")}
    growth = len(word) - len(WORD)
    moved = {name: place + growth for name, place in places.items() if place > row.word_at}
    return row._replace(prompt=prompt, **moved)
