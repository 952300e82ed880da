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
from jaxtyping import Bool, Float

from weber_mi.core.errors import InputError
from weber_mi.hooks.engine.executor import Executor, Intervention
from weber_mi.hooks.engine.half_precision import Hook
from weber_mi.hooks.engine.packing import Job
from weber_mi.hooks.text.encoding import Encoder, Tokens
from weber_mi.hooks.text.scoring import Options, Query, token_probabilities

RESOLUTION, _FINEST = 0.002, 1e-5
_LONGEST = 32
"""Characters, after which a numeral is taken to have ended."""
_BRANCHES_AT_ONCE = 8192
_WHOLE = r"(?:[0-9]{1,3}(?:,[0-9]{3}(?![0-9]))+|[0-9]+)"
_NUMERAL = re.compile(rf" ?({_WHOLE}(?:\.[0-9]+)?)")
_UNFINISHED = re.compile(rf" ?(?:{_WHOLE}(?:\.[0-9]*)?|[0-9]{{1,3}}(?:,[0-9]{{3}})*,[0-9]{{0,2}})?")
"""A text whose value the next token could still change."""
_ZEROS = str.maketrans("123456789", "0" * 9)

Distribution = dict[float, float]
"""Each value's probability. The rest of one is the probability that no numeral comes."""


class _Branch(NamedTuple):
    tokens: Tokens
    text: str
    weight: float


class _Vocabulary:
    """The tokens that can begin a numeral or go on with one, and what they do to a text."""

    def __init__(self, encoder: Encoder) -> None:
        # Some tokenizers drop a space at the start of a text, so each is read after another token.
        anchor = encoder.encode("a").ids[:2]
        ids = sorted(i for name, i in encoder.tokenizer.get_vocab().items() if _may_count(name))
        head = len(encoder.decode(anchor))
        texts = {i: encoder.decode((*anchor, i))[head:] for i in ids}
        kept = [i for i in ids if re.match(r" $| ?[0-9]|[.,]([0-9]|$)", texts[i])]
        self.ids = sorted(kept, key=lambda i: (len(texts[i]), texts[i]))
        self.texts = [texts[i] for i in self.ids]
        self.is_space = np.array(self.texts) == " "
        self.options = Options(tuple(((i,),) for i in self.ids))
        self._after: dict[str, Bool[np.ndarray, "2 token"]] = {}

    def after(self, text: str) -> Bool[np.ndarray, "2 token"]:
        """Which tokens could change a text's value, and which leave it unfinished."""
        shape = text.translate(_ZEROS)
        if shape not in self._after:
            longer = [shape + token for token in self.texts]
            unfinished = np.array([bool(_UNFINISHED.fullmatch(whole)) for whole in longer])
            changed = np.array([_numeral(whole) != _numeral(shape) for whole in longer])
            self._after[shape] = np.array([unfinished | changed, unfinished])
        return self._after[shape]


_vocabulary = lru_cache(maxsize=2)(_Vocabulary)


def _may_count(name: str) -> bool:
    """A quick first sieve, by a token's name. A space has a name of one character."""
    return len(name) == 1 or bool(re.search("[0-9]", name))


def _numeral(text: str) -> str:
    """The numeral that a text begins with: "1,200" in "1,200.", but "1" in "1,20"."""
    match = _NUMERAL.match(text)
    return match[1] if match else ""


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
    vocabulary, at_once = _vocabulary(encoder), max(int(_BRANCHES_AT_ONCE * resolution), 1)
    distributions = []
    for first in range(0, len(queries), at_once):
        trees = [_Tree(query, resolution, seed) for query in queries[first : first + at_once]]
        while jobs := [job for tree in trees for job in tree.jobs()]:
            probabilities = token_probabilities(executor, jobs, vocabulary.ids, hooks, intervention)
            ends = np.cumsum([len(tree.branches) for tree in trees])
            for tree, own in zip(trees, np.split(probabilities, ends[:-1]), strict=True):
                tree.grow(vocabulary, own)
        distributions += [tree.distribution() for tree in trees]
    return distributions


def numeral_query(encoder: Encoder, prompt: Tokens) -> Query:
    """The question of which token of a numeral follows a prompt."""
    return Query(prompt, _vocabulary(encoder).options)


class _Tree:
    """One prompt's unfinished numerals, which are its `branches`, and those that have `ended`."""

    def __init__(self, query: Query, resolution: float, seed: int) -> None:
        self.query, self.resolution = query, resolution
        self.rng = np.random.default_rng([seed, *query.prompt])
        self.branches = [_Branch((), "", 1.0)]
        self.ended: dict[str, float] = defaultdict(float)

    def jobs(self) -> list[Job]:
        """The prompt and each branch."""
        prompt, position, edit = self.query.prompt, self.query.position, self.query.edit
        return [Job(prompt + branch.tokens, position, edit, prompt) for branch in self.branches]

    def grow(
        self, vocabulary: _Vocabulary, probabilities: Float[np.ndarray, "branch token"]
    ) -> None:
        """Go one token on, given each branch's probabilities of the vocabulary's tokens."""
        if not self.branches:
            return
        parents, self.branches = self.branches, []
        matters, unfinished = np.stack([vocabulary.after(p.text) for p in parents], axis=1)
        weights = probabilities * matters * np.array([[parent.weight] for parent in parents])
        for parent, goes_on in zip(parents, weights.sum(axis=1).tolist(), strict=True):
            self.ended[_numeral(parent.text)] += max(parent.weight - goes_on, 0)
        # The step is a share of the probability that a numeral comes at all.
        step = max(self.resolution * (1 - self.ended[""]), 1e-30)
        # A lone space is always followed, which makes the probability of a numeral exact.
        sure = (weights >= step) | (vocabulary.is_space & matters)
        # Laid end to end, the unlikely ones are kept where they cover points a step apart.
        ends = np.where(sure, 0, weights).cumsum()
        points = np.arange(step * (1 - self.rng.random()), ends[-1], step)
        for kept in np.union1d(ends.searchsorted(points), np.flatnonzero(sure)).tolist():
            row, token = place = divmod(kept, len(vocabulary.ids))
            text = parents[row].text + vocabulary.texts[token]
            weight = float(weights[place]) if sure[place] else step
            if unfinished[place] and len(text) < _LONGEST:
                longer = (*parents[row].tokens, vocabulary.ids[token])
                self.branches.append(_Branch(longer, text, weight))
            else:
                self.ended[_numeral(text)] += weight

    def distribution(self) -> Distribution:
        """The drawn weights are scaled to the probability of any numeral, which is known better."""
        mass, by_value = max(1 - self.ended.pop("", 0), 0), defaultdict[float, float](float)
        for numeral, weight in self.ended.items():
            by_value[float(numeral.replace(",", ""))] += weight
        total = sum(by_value.values())
        return {value: mass * w / total for value, w in sorted(by_value.items()) if w > 0}
