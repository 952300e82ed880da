"""The log-probability of whole options, each of which may have several spellings."""

import zlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import islice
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
    """Options as a tree of steps: a step is one token after a stem, the beginning of a spelling."""

    def __init__(self, spelt: tuple[tuple[Tokens, ...], ...]) -> None:
        self.spelt = spelt
        paths = [[(s[:i], token) for i, token in enumerate(s)] for option in spelt for s in option]
        steps = {step: i for i, step in enumerate(sorted({s for path in paths for s in path}))}
        after: dict[Tokens, list[int]] = defaultdict(list)
        for stem, token in steps:
            after[stem].append(token)
        self.stems, self.tokens = list(after), list(map(np.array, after.values()))
        self.n_steps, self._lengths = len(steps), np.array(list(map(len, paths)))
        self._taken = np.array([steps[step] for path in paths for step in path])
        """The steps of one spelling after another."""
        self._firsts = self._lengths.cumsum() - self._lengths
        self.sizes = [len(option) for option in spelt]
        self.starts = np.cumsum([0, *self.sizes[:-1]])

    @cached_property
    def nested(self) -> bool:
        """Whether one spelling's tokens begin another's, so that it is always the likelier."""
        return not set(self.stems).isdisjoint(s for option in self.spelt for s in option)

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
        return np.add.reduceat(steps[..., self._taken], self._firsts, axis=-1)

    def sensitivity(self, steps: Steps) -> Steps:
        """The gradient of a question's logit with respect to the steps' log-probabilities."""
        share = np.exp(self.by_spelling(steps) - self.logp(steps).repeat(self.sizes))
        signed = share * np.repeat([1, -1][: len(self.sizes)], self.sizes)
        return np.bincount(self._taken, signed.repeat(self._lengths))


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
        texts = [[text for option in each for text in option] for each in options]
        found = encoder.continuations_all(prompts, texts)
        return list(map(cls._checked, prompts, options, found))

    @classmethod
    def of_ending(cls, prompt: Tokens, *endings: Tokens) -> Self:
        """A query whose options are these tokens. A lone option's logit is its log-probability."""
        return cls(prompt, _options(tuple((ending,) for ending in endings)))

    @classmethod
    def _checked(
        cls, prompt: Encoded, options: Sequence[Sequence[str]], tokens: Sequence[Tokens]
    ) -> Self:
        remaining = iter(tokens)
        # Spellings with the same tokens ("A" and " A" for some tokenizers) count once.
        spelt = tuple(tuple(dict.fromkeys(islice(remaining, len(each)))) for each in options)
        every = [tokens for option in spelt for tokens in option]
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
    """The jobs of some questions, and where each job's steps lie in one array of them all."""

    def __init__(self, questions: Sequence[Query]) -> None:
        self.jobs = [job for question in questions for job in question.jobs()]
        wanted = [tokens for question in questions for tokens in question.options.tokens]
        self.tokens = np.concatenate([np.zeros(0, int), *wanted])
        self.bounds = np.cumsum([0, *map(len, wanted)])
        first_jobs = np.cumsum([0, *(len(question.options.stems) for question in questions)])
        self.firsts = self.bounds[first_jobs[:-1]]
        """Each question's first step."""

    def within(self, endings: Endings) -> tuple[Int[np.ndarray, " step"], Int[np.ndarray, " step"]]:
        """The steps that a batch answers, and the read that answers each."""
        counts = self.bounds[endings.jobs + 1] - self.bounds[endings.jobs]
        return self.steps(endings.jobs), endings.reads.repeat(counts)

    def steps(self, jobs: Int[np.ndarray, " job"]) -> Int[np.ndarray, " step"]:
        """The steps of one job after another."""
        counts = self.bounds[jobs + 1] - self.bounds[jobs]
        # Each job's steps run on from its first, wherever in the batch they come.
        shifts = self.bounds[jobs] - (np.cumsum(counts) - counts)
        return np.arange(counts.sum()) + shifts.repeat(counts)


def score(
    executor: Executor,
    questions: Sequence[Query],
    hooks: Sequence[Hook] = (),
    intervention: Intervention | None = None,
    *,
    details: bool = False,
) -> Scores:
    """Score each question's options. Entropy and validity cost more, so they need `details`."""
    asked = Reads(questions)
    logp, entropy, greedy = results = np.full((3, len(asked.tokens)), np.nan)
    tokens = hash(tuple(asked.jobs)), zlib.crc32(asked.tokens.data)
    about = (tokens, details, intervention and intervention.layer)
    kept = journal.entry(about, results, asked.steps)

    def keep(endings: Endings, table: Float[Tensor, "read vocab"]) -> None:
        steps, reads = asked.within(endings)
        logp[steps] = table[reads, asked.tokens[steps]].cpu().numpy()
        if details:
            entropy[steps] = -table.exp().mul_(table).nansum(dim=-1).cpu().numpy()[reads]
            greedy[steps] = table.argmax(dim=-1).cpu().numpy()[reads]

    executor.next_tokens(asked.jobs, keep, hooks, intervention, kept=kept)
    # Questions with the same options are summed together: steering asks them by the thousand.
    alike: dict[Options, list[int]] = defaultdict(list)
    for index, question in enumerate(questions):
        alike[question.options].append(index)
    widest = max((len(options.sizes) for options in alike), default=0)
    scored = np.full((len(questions), widest), np.nan)
    valid, strays = np.zeros(len(questions), bool), greedy != asked.tokens
    for options, members in alike.items():
        steps = asked.firsts[members, None] + np.arange(options.n_steps)
        scored[members, : len(options.sizes)] = options.logp(logp[steps])
        if details:
            valid[members] = (options.by_spelling(strays[steps]) == 0).any(axis=1)
    return Scores(scored, logp, entropy[asked.firsts], valid)


def token_probabilities(
    executor: Executor,
    jobs: Sequence[Job],
    tokens: Sequence[int],
    hooks: Sequence[Hook] = (),
    intervention: Intervention | None = None,
) -> Float[np.ndarray, "job token"]:
    """The probability that each of some tokens comes next after each job."""
    logp, columns = np.empty((len(jobs), len(tokens)), np.float32), np.array(tokens, np.int64)
    about = (hash(tuple(jobs)), hash(tuple(tokens)), intervention and intervention.layer)
    kept = journal.entry(about, logp[None])

    def keep(endings: Endings, table: Float[Tensor, "read vocab"]) -> None:
        found = table.index_select(1, to_device(columns, table.device)).cpu().numpy()
        logp[endings.jobs] = found[endings.reads]

    executor.next_tokens(jobs, keep, hooks, intervention, kept=kept)
    return np.exp(logp, out=logp)
