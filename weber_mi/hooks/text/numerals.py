"""The distribution of the numeral that a model writes next, from the tree of its tokens.

A branch of probability p is followed with probability min(1, p / step), and then weighs
max(p, step). So likely branches are exact, and the others are unbiased. They are drawn by
systematic sampling. A numeral ends with one less the probability of whatever could change it.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from weber_mi.core.errors import InputError
from weber_mi.files.written import is_unfinished, may_belong, stretch_at_start, value_of
from weber_mi.hooks.engine.executor import Executor, Intervention
from weber_mi.hooks.engine.half_precision import Hook
from weber_mi.hooks.engine.packing import Job
from weber_mi.hooks.text.encoding import Encoder, Tokens
from weber_mi.hooks.text.scoring import Options, Query, token_probabilities

RESOLUTION, _FINEST = 0.002, 1e-5
_LONGEST, _ENDLESS = 40, "..."
"""A number that has not ended after this many characters is not read."""
_BRANCHES_AT_ONCE = 8192
_ONES = str.maketrans("023456789", "1" * 9)
_FRAGMENT = "\N{REPLACEMENT CHARACTER}"
"""What a token decodes to if it holds only some of a character's bytes."""
_ASCII_START = re.compile(r" ?[0-9]| ?$")

Distribution = dict[float, float]
"""Each value's probability. The rest of one is the probability that no numeral comes."""


class _Branch(NamedTuple):
    tokens: Tokens
    text: str
    weight: float


class _Vocabulary:
    """The tokens that can begin a number or go on with one, and what they do to a text."""

    def __init__(self, encoder: Encoder) -> None:
        self.encoder = encoder
        # Some tokenizers drop a space at the start of a text, so each is read after another token.
        self.anchor = encoder.encode("a").ids[:2]
        self.skipped = len(encoder.decode(self.anchor))
        every = {i: self.text_of((i,)) for i in encoder.tokenizer.get_vocab().values()}
        kept = [
            i for i, text in every.items() if text and (_FRAGMENT in text[:2] or may_belong(text))
        ]
        self.ids = sorted(kept, key=lambda i: (len(every[i]), every[i], i))
        self.texts = [every[i] for i in self.ids]
        self.is_space = np.array(self.texts) == " "
        self.options = Options(tuple(((i,),) for i in self.ids))
        self._shapes, self._shape_of = np.unique(
            [text.translate(_ONES) for text in self.texts], return_inverse=True
        )
        self._matters: dict[str, Bool[np.ndarray, " token"]] = {}

    def text_of(self, tokens: Tokens) -> str:
        return self.encoder.decode((*self.anchor, *tokens))[self.skipped :]

    def matter_after(self, text: str) -> Bool[np.ndarray, " token"]:
        """Find the tokens that change the number in a text, or leave it open to change."""
        shape = text.translate(_ONES)
        if shape not in self._matters:
            number = _number_in(shape)
            longer = [shape + token for token in self._shapes.tolist()]
            matters = [_goes_on(text) or _number_in(text) != number for text in longer]
            self._matters[shape] = np.array(matters)[self._shape_of]
        return self._matters[shape]


_vocabulary = lru_cache(maxsize=2)(_Vocabulary)


def _number_in(text: str) -> str:
    """Give the number with which a text begins, as it is written."""
    return stretch_at_start(text) if _ASCII_START.match(text) else ""


def _goes_on(text: str) -> bool:
    """Say whether the next token could change a text's number, as a character's last byte could."""
    whole = text.rstrip(_FRAGMENT)
    if len(text) - len(whole) > 3 or (whole != text and not whole.strip()):
        return False
    return bool(_ASCII_START.match(text)) and is_unfinished(whole)


def read_numerals(
    executor: Executor,
    encoder: Encoder,
    queries: Sequence[Query],
    resolution: float,
    seed: int,
    hooks: Sequence[Hook] = (),
    intervention: Intervention | None = None,
) -> list[Distribution]:
    """What follows each of the `numeral_query`s. A prompt gets the same draws under any edit."""
    if not _FINEST <= resolution <= 0.5:
        raise InputError(f"`resolution` must be between {_FINEST:g} and 0.5, such as {RESOLUTION}.")
    vocabulary = _vocabulary(encoder)
    at_once = max(int(_BRANCHES_AT_ONCE * resolution), 1)
    distributions = []
    for first in range(0, len(queries), at_once):
        trees = [_Tree(query, resolution, seed) for query in queries[first : first + at_once]]
        while jobs := [job for tree in trees for job in tree.jobs()]:
            # After a few digits, most of the tokens can only end the number.
            texts = {branch.text.translate(_ONES) for tree in trees for branch in tree.branches}
            matters = np.any([vocabulary.matter_after(text) for text in texts], axis=0)
            # Where none matters, one is still asked, so that no table is empty.
            asked = np.flatnonzero(matters) if matters.any() else np.zeros(1, int)
            ids = [vocabulary.ids[token] for token in asked.tolist()]
            probabilities = token_probabilities(executor, jobs, ids, hooks, intervention)
            ends = np.cumsum([len(tree.branches) for tree in trees])
            for tree, own in zip(trees, np.split(probabilities, ends[:-1]), strict=True):
                tree.grow(vocabulary, asked, own)
        distributions += [tree.distribution() for tree in trees]
    return distributions


def numeral_query(encoder: Encoder, prompt: Tokens) -> Query:
    """The question of which token of a numeral follows a prompt."""
    return Query(prompt, _vocabulary(encoder).options)


class _Tree:
    """One prompt's unfinished numerals, which are its `branches`, and those that have `ended`."""

    def __init__(self, query: Query, resolution: float, seed: int) -> None:
        self.query = query
        self.resolution = resolution
        self.rng = np.random.default_rng([seed, *query.prompt])
        self.branches = [_Branch((), "", 1.0)]
        self.ended: dict[str, float] = defaultdict(float)

    def jobs(self) -> list[Job]:
        """The prompt and each branch."""
        prompt = self.query.prompt
        position = self.query.position
        edit = self.query.edit
        return [Job(prompt + branch.tokens, position, edit, prompt) for branch in self.branches]

    def grow(
        self,
        vocabulary: _Vocabulary,
        asked: Int[np.ndarray, " token"],
        probabilities: Float[np.ndarray, "branch token"],
    ) -> None:
        """Go one token on, given each branch's probabilities of the `asked` tokens."""
        if not self.branches:
            return
        parents = self.branches
        self.branches = []
        matters = np.stack([vocabulary.matter_after(parent.text)[asked] for parent in parents])
        weights = probabilities * matters * np.array([[parent.weight] for parent in parents])
        for parent, goes_on in zip(parents, weights.sum(axis=1).tolist(), strict=True):
            self.ended[_number_in(parent.text)] += max(parent.weight - goes_on, 0)
        # The step is a share of the probability that a numeral comes at all.
        step = max(self.resolution * (1 - self.ended[""]), 1e-30)
        # A lone space is always followed, which makes the probability of a numeral exact.
        is_root = np.array([[not parent.text] for parent in parents])
        sure = (weights >= step) | (vocabulary.is_space[asked] & is_root)
        # Laid end to end, the unlikely ones are kept where they cover points a step apart.
        ends = np.where(sure, 0, weights).cumsum()
        points = np.arange(step * (1 - self.rng.random()), ends[-1], step)
        for kept in np.union1d(ends.searchsorted(points), np.flatnonzero(sure)).tolist():
            row, column = place = divmod(kept, len(asked))
            token = asked[column]
            tokens = (*parents[row].tokens, vocabulary.ids[token])
            text = parents[row].text + vocabulary.texts[token]
            if _FRAGMENT in text:
                text = vocabulary.text_of(tokens)
            weight = float(weights[place]) if sure[place] else step
            if not _goes_on(text):
                self.ended[_number_in(text)] += weight
            elif len(text) < _LONGEST:
                self.branches.append(_Branch(tokens, text, weight))
            else:
                self.ended[_ENDLESS] += weight

    def distribution(self) -> Distribution:
        """Scale the drawn weights to the probability of any digit, which is known better.

        A number that can't be read whole, such as "1.2M" or "40-50", is then left out.
        """
        begun = max(1 - self.ended.pop("", 0), 0)
        drawn = sum(self.ended.values())
        by_value = defaultdict[float, float](float)
        for number, weight in self.ended.items():
            value = value_of(number)
            if value is not None and weight > 0:
                by_value[value] += begun * weight / drawn
        return dict(sorted(by_value.items()))
