"""The log-probability of whole options, each of which may have several spellings."""

import zlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import chain, islice
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float, Int
from torch import Tensor

from weber_mi.core import journal
from weber_mi.core.errors import InputError
from weber_mi.hooks.engine.devices import to_device
from weber_mi.hooks.engine.executor import Executor, Intervention
from weber_mi.hooks.engine.half_precision import Hook
from weber_mi.hooks.engine.packing import NO_EDIT, Endings, Job
from weber_mi.hooks.text.encoding import Encoded, Encoder, Tokens

Steps = Float[np.ndarray, " step"]


class Options:
    """A question's options as a prefix tree of tokens.

    Each option has one or more spellings. A stem is the beginning of a spelling, after which the
    model is read, and a step is one token after a stem. Spellings share their common steps.
    """

    def __init__(self, spelt: tuple[tuple[Tokens, ...], ...]) -> None:
        self.spelt = spelt
        paths = [_steps_of(spelling) for option in spelt for spelling in option]
        steps = sorted({step for path in paths for step in path})
        self.n_steps = len(steps)

        next_tokens: dict[Tokens, list[int]] = defaultdict(list)
        for stem, token in steps:
            next_tokens[stem].append(token)
        self.stems = list(next_tokens)
        self.tokens = [np.array(tokens) for tokens in next_tokens.values()]
        """For each stem, the tokens that may follow it."""

        number_of = {step: number for number, step in enumerate(steps)}
        self._path_steps = np.array([number_of[step] for path in paths for step in path])
        """The steps of one spelling after another."""
        self._path_lengths = np.array([len(path) for path in paths])
        self._path_starts = self._path_lengths.cumsum() - self._path_lengths

        self.sizes = [len(option) for option in spelt]
        """How many spellings each option has."""
        self.starts = np.cumsum([0, *self.sizes[:-1]])

    @cached_property
    def nested(self) -> bool:
        """Whether one spelling's tokens begin another's, so that it is always the likelier."""
        stems = set(self.stems)
        return any(spelling in stems for option in self.spelt for spelling in option)

    def logp(
        self, steps: Float[np.ndarray, "*question step"]
    ) -> Float[np.ndarray, "*question option"]:
        """Each option's log-probability, from those of the steps."""
        # A token that a hook has banned has -inf, and the difference of two such would be NaN.
        return np.logaddexp.reduceat(self.by_spelling(steps.clip(-1e30)), self.starts, axis=-1)

    def by_spelling(
        self, steps: Float[np.ndarray, "*question step"]
    ) -> Float[np.ndarray, "*question spelling"]:
        """The sum over the steps that each spelling takes."""
        return np.add.reduceat(steps[..., self._path_steps], self._path_starts, axis=-1)

    def sensitivity(self, steps: Steps) -> Steps:
        """The gradient of a question's logit with respect to the steps' log-probabilities."""
        share_of_option = np.exp(self.by_spelling(steps) - self.logp(steps).repeat(self.sizes))
        option_signs = [1, -1][: len(self.sizes)]
        of_spellings = share_of_option * np.repeat(option_signs, self.sizes)
        return np.bincount(self._path_steps, of_spellings.repeat(self._path_lengths))


def _steps_of(spelling: Tokens) -> list[tuple[Tokens, int]]:
    return [(spelling[:place], token) for place, token in enumerate(spelling)]


@lru_cache(maxsize=1024)
def _disjoint(spellings: tuple[Tokens, ...]) -> tuple[Tokens, ...]:
    """Drop each spelling that repeats or continues another, so that no probability counts twice.

    "A" and " A" are the same tokens to some tokenizers.
    """
    known = set(spellings)
    return tuple(
        spelling
        for spelling in dict.fromkeys(spellings)
        if not any(spelling[:length] in known for length in range(len(spelling)))
    )


_options = lru_cache(maxsize=1024)(Options)


@dataclass(frozen=True)
class Query:
    """A prompt and its options as tokens. Edit number `edit` may reach them from `position` on."""

    prompt: Tokens
    options: Options
    position: int = 0
    edit: int = NO_EDIT

    @classmethod
    def encode(cls, encoder: Encoder, prompt: Encoded, options: Sequence[Sequence[str]]) -> Self:
        return cls.encode_all(encoder, [prompt], [options])[0]

    @classmethod
    def encode_all(
        cls,
        encoder: Encoder,
        prompts: Sequence[Encoded],
        options: Sequence[Sequence[Sequence[str]]],
    ) -> list[Self]:
        """Each prompt with its own options, each of which is a list of spellings."""
        texts = [list(chain.from_iterable(own)) for own in options]
        tokens = encoder.continuations_all(prompts, texts)
        return list(map(cls._checked, prompts, options, tokens))

    @classmethod
    def of_ending(cls, prompt: Tokens, *endings: Tokens) -> Self:
        """A query whose options are these tokens. A lone option's logit is its log-probability."""
        return cls(prompt, _options(tuple((ending,) for ending in endings)))

    @classmethod
    def _checked(
        cls, prompt: Encoded, options: Sequence[Sequence[str]], tokens: Sequence[Tokens]
    ) -> Self:
        remaining = iter(tokens)
        spelt = tuple(_disjoint(tuple(islice(remaining, len(option)))) for option in options)
        every = list(chain.from_iterable(spelt))
        if not spelt or not all(spelt):
            raise InputError("There is no option, or one without a spelling. Give each some text.")
        if len(set(every)) < len(every):
            raise InputError(
                f"Two of the options {list(options)!r} are the same tokens to this model, so it "
                "can't choose between them. Use options that differ."
            )
        return cls(prompt.ids, _options(spelt))

    @property
    def reach(self) -> int:
        """The length of the longest sequence that is run: the prompt and all but a last token."""
        return len(self.prompt) + max(map(len, self.options.stems))

    def edited(self, position: int, edit: int) -> Self:
        return type(self)(self.prompt, self.options, position, edit)

    def jobs(self) -> list[Job]:
        """A job for each stem of the options. The first is the bare prompt."""
        text = self.prompt
        return [Job(text + stem, self.position, self.edit, text) for stem in self.options.stems]


class Scores(NamedTuple):
    logp: Float[np.ndarray, "question option"]
    steps: Steps
    """The log-probabilities of one question's steps after another's."""
    entropy: Float[np.ndarray, " question"]
    """Of the answer's first token, over the whole vocabulary, in nats."""
    valid: Bool[np.ndarray, " question"]
    """Whether greedy decoding would begin with one of the options."""

    @property
    def logit(self) -> Float[np.ndarray, " question"]:
        """The first option's log odds against the second or, alone, its log-probability."""
        return self.logp[:, 0] - self.logp[:, 1:2].sum(axis=1)


class Reads:
    """The jobs that answer some questions, with all their steps laid out in one array."""

    def __init__(self, questions: Sequence[Query]) -> None:
        self.jobs = [job for question in questions for job in question.jobs()]
        tokens_by_job = [tokens for question in questions for tokens in question.options.tokens]
        self.tokens = np.concatenate([np.zeros(0, int), *tokens_by_job])
        """Each step's token."""
        self.bounds = np.cumsum([0, *map(len, tokens_by_job)])
        """Job i has the steps from `bounds[i]` up to `bounds[i + 1]`."""
        first_jobs = np.cumsum([0, *(len(question.options.stems) for question in questions)])
        self.firsts = self.bounds[first_jobs[:-1]]
        """Each question's first step."""

    def within(self, endings: Endings) -> tuple[Int[np.ndarray, " step"], Int[np.ndarray, " step"]]:
        """Return the steps that a batch answers, and the read that answers each."""
        return self.steps(endings.jobs), endings.reads.repeat(self._counts(endings.jobs))

    def steps(self, jobs: Int[np.ndarray, " job"]) -> Int[np.ndarray, " step"]:
        """Return the steps of one job after another."""
        counts = self._counts(jobs)
        starts_in_result = np.cumsum(counts) - counts
        place_in_job = np.arange(counts.sum()) - starts_in_result.repeat(counts)
        return self.bounds[jobs].repeat(counts) + place_in_job

    def _counts(self, jobs: Int[np.ndarray, " job"]) -> Int[np.ndarray, " job"]:
        return self.bounds[jobs + 1] - self.bounds[jobs]


def score(
    executor: Executor,
    questions: Sequence[Query],
    hooks: Sequence[Hook] = (),
    intervention: Intervention | None = None,
    *,
    details: bool = False,
) -> Scores:
    """Score each question's options. Entropy and validity cost more, so they need `details`."""
    reads = Reads(questions)
    step_logp, entropy, greedy_token = _read_steps(executor, reads, hooks, intervention, details)
    is_not_greedy = greedy_token != reads.tokens

    # Questions with the same options are summed together: steering asks them by the thousand.
    questions_with: dict[Options, list[int]] = defaultdict(list)
    for number, question in enumerate(questions):
        questions_with[question.options].append(number)
    most_options = max((len(options.sizes) for options in questions_with), default=0)
    logp = np.full((len(questions), most_options), np.nan)
    valid = np.zeros(len(questions), bool)
    for options, members in questions_with.items():
        steps = reads.firsts[members, None] + np.arange(options.n_steps)
        logp[members, : len(options.sizes)] = options.logp(step_logp[steps])
        if details:
            departures = options.by_spelling(is_not_greedy[steps])
            valid[members] = (departures == 0).any(axis=1)
    return Scores(logp, step_logp, entropy[reads.firsts], valid)


def _read_steps(
    executor: Executor,
    reads: Reads,
    hooks: Sequence[Hook],
    intervention: Intervention | None,
    details: bool,
) -> Float[np.ndarray, "3 step"]:
    """Return each step's log-probability and, with `details`, the entropy and top token there."""
    results = np.full((3, len(reads.tokens)), np.nan)
    logp, entropy, greedy_token = results
    inputs = hash(tuple(reads.jobs)), zlib.crc32(reads.tokens.data)
    identity = (inputs, details, intervention and intervention.layer)
    kept = journal.entry(identity, results, reads.steps)

    def keep(endings: Endings, table: Float[Tensor, "read vocab"]) -> None:
        steps, rows = reads.within(endings)
        row, token = to_device(np.stack([rows, reads.tokens[steps]]), table.device)
        logp[steps] = table[row, token].cpu().numpy()
        if details:
            entropy[steps] = -table.exp().mul_(table).nansum(dim=-1).cpu().numpy()[rows]
            greedy_token[steps] = table.argmax(dim=-1).cpu().numpy()[rows]

    executor.next_tokens(reads.jobs, keep, hooks, intervention, kept=kept)
    return results


def after_space(space: str, spellings: Sequence[str]) -> list[str]:
    """Begin each of an option's spellings with the space that was cut off the prompt."""
    return [space + text.removeprefix(space) if text else text for text in spellings]


def shared_beginnings(executor: Executor, questions: Sequence[Query]) -> list[Tokens]:
    """Find the tokens that each question's two options begin with, before the one that decides.

    They are counted in the spelling that the model finds likeliest.
    """
    steps_of = np.split(score(executor, questions).steps, Reads(questions).firsts[1:])
    beginnings = []
    for question, steps in zip(questions, steps_of, strict=True):
        first, second = question.options.spelt
        likeliest = int(question.options.by_spelling(steps).argmax())
        spelling = (first + second)[likeliest]
        rivals = second if likeliest < len(first) else first
        length = 0
        while any(rival[: length + 1] == spelling[: length + 1] for rival in rivals):
            length += 1
        beginnings.append(spelling[:length])
    return beginnings


def token_probabilities(
    executor: Executor,
    jobs: Sequence[Job],
    tokens: Sequence[int],
    hooks: Sequence[Hook] = (),
    intervention: Intervention | None = None,
) -> Float[np.ndarray, "job token"]:
    """The probability that each of some tokens comes next after each job."""
    logp = np.empty((len(jobs), len(tokens)), np.float32)
    columns = np.array(tokens, np.int64)
    about = (hash(tuple(jobs)), hash(tuple(tokens)), intervention and intervention.layer)
    kept = journal.entry(about, logp[None])

    def keep(endings: Endings, table: Float[Tensor, "read vocab"]) -> None:
        selected = table.index_select(1, to_device(columns, table.device)).cpu().numpy()
        logp[endings.jobs] = selected[endings.reads]

    executor.next_tokens(jobs, keep, hooks, intervention, kept=kept)
    return np.exp(logp, out=logp)
