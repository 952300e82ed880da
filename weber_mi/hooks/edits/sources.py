"""Where a patch's activations come from: a partner prompt, a mean, a random donor, or zero."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Protocol

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from weber_mi.core.errors import InputError
from weber_mi.core.nodes import is_pattern
from weber_mi.hooks.engine.batch import Cells
from weber_mi.hooks.engine.executor import Executor
from weber_mi.hooks.engine.packing import Job
from weber_mi.hooks.text.asking import Sentence
from weber_mi.hooks.text.places import Layout, counterparts

Activations = Mapping[str, Float[Tensor, "position *shape"]]
"""By hook point, the activation at each token of one text."""
Numbers = Int[np.ndarray, " edit"]
_SUMMED_AT_ONCE = 32
"""This many sentences' recordings are held in memory together."""


class Source(Protocol):
    """The activations that are patched into some sentences, which are known by their numbers."""

    def key(self, sentence: int) -> Hashable:
        """Return what decides a sentence's activations. Equal keys let sentences share tokens."""

    def take(self, name: str, cells: Cells, sentence_of: Numbers, like: Tensor) -> Tensor:
        """Return a hook point's new activations at some cells. Each edit is in one sentence."""


class Partners:
    """Each sentence's partner, recorded at the tokens that align with its own."""

    def __init__(
        self,
        executor: Executor,
        sentences: Sequence[Sentence],
        partners: Sequence[Sentence],
        names: Sequence[str],
        *,
        from_start: bool,
    ) -> None:
        self.sentences = sentences
        self.partners = partners
        self.counterparts = []
        for sentence, partner in zip(sentences, partners, strict=True):
            if sentence.layout != partner.layout and any(map(is_pattern, names)):
                raise InputError(
                    "An attention pattern can't be patched between prompts whose spans differ in "
                    "length. Patch the head's output, query, key or value."
                )
            aligned = counterparts(sentence.layout, partner.layout, from_start=from_start)
            self.counterparts.append(aligned.tolist())
        jobs = [job for partner in partners for job in partner.question.jobs()]
        self.recording = executor.record(jobs, names)
        self._latest: tuple[Cells, Int[np.ndarray, " cell"]] | None = None

    def key(self, sentence: int) -> Hashable:
        return sentence

    def take(self, name: str, cells: Cells, sentence_of: Numbers, like: Tensor) -> Tensor:
        # All the hook points of a pass ask for the same cells.
        if self._latest is None or self._latest[0] is not cells:
            self._latest = cells, self._places(cells, sentence_of)
        return self.recording.take(name, self._latest[1], like.device)

    def _places(self, cells: Cells, sentence_of: Numbers) -> Int[np.ndarray, " cell"]:
        prefixes = []
        for number, prefix in zip(sentence_of[cells.edits].tolist(), cells.prefixes, strict=True):
            partner = self.partners[number].tokens
            length = len(self.sentences[number].tokens)
            if len(prefix) > length:
                # An option's tokens follow the partner just as they follow the sentence.
                prefixes.append(partner + prefix[length:])
            else:
                prefixes.append(partner[: self.counterparts[number][len(prefix) - 1] + 1])
        return self.recording.find(prefixes)


class Zeros:
    """Zero at every token."""

    def key(self, sentence: int) -> Hashable:
        return None

    def take(self, name: str, cells: Cells, sentence_of: Numbers, like: Tensor) -> Tensor:
        return torch.zeros_like(like)


class ByPosition:
    """An activation for each token of each sentence. An option's tokens get the last one's."""

    def __init__(self, keys: Sequence[Hashable], tables: Mapping[Hashable, Activations]) -> None:
        self.keys = keys
        names = list(tables[keys[0]])
        self.values = {name: torch.cat([own[name] for own in tables.values()]) for name in names}
        lengths = np.array([len(table[names[0]]) for table in tables.values()])
        table_of = np.array([list(tables).index(key) for key in keys])
        self.lengths = lengths[table_of]
        self.starts = (np.cumsum(lengths) - lengths)[table_of]

    def key(self, sentence: int) -> Hashable:
        return self.keys[sentence]

    def take(self, name: str, cells: Cells, sentence_of: Numbers, like: Tensor) -> Tensor:
        sentences = sentence_of[cells.edits]
        rows = self.starts[sentences] + np.minimum(cells.positions, self.lengths[sentences] - 1)
        return self.values[name][torch.from_numpy(rows)]


class Means:
    """The mean activation at each token over some sentences, which are aligned span by span."""

    def __init__(
        self, executor: Executor, sentences: Sequence[Sentence], names: Sequence[str]
    ) -> None:
        if len(sentences) < 2:
            raise InputError("One prompt is its own mean. Use more prompts.")
        self.names = names
        self.count = len(sentences)
        self.sums: dict[Layout, dict[str, Tensor]] = {}
        self._means: dict[Layout, Activations] = {}
        for start in range(0, len(sentences), _SUMMED_AT_ONCE):
            some = sentences[start : start + _SUMMED_AT_ONCE]
            recording = executor.record([Job(sentence.tokens) for sentence in some], names)
            for sentence in some:
                prefixes = list(map(sentence.up_to, range(len(sentence.tokens))))
                sums = self.sums.setdefault(sentence.layout, {})
                for name in names:
                    sums[name] = sums.get(name, 0) + recording.at(name, prefixes).float()

    def source(self, sentences: Sequence[Sentence]) -> ByPosition:
        """Return the means for some sentences, which need not be among those averaged."""
        layouts = [sentence.layout for sentence in sentences]
        for layout in set(layouts) - set(self._means):
            self._means[layout] = self._mean(layout)
        return ByPosition(layouts, {layout: self._means[layout] for layout in layouts})

    def _mean(self, layout: Layout) -> Activations:
        rows = {other: torch.from_numpy(counterparts(layout, other)) for other in self.sums}
        means = {}
        for name in self.names:
            aligned = [self.sums[other][name][rows[other]] for other in self.sums]
            means[name] = torch.stack(aligned).sum(dim=0) / self.count
        return means


def from_donors(
    executor: Executor,
    sentences: Sequence[Sentence],
    donors: Sequence[Sentence],
    names: Sequence[str],
) -> ByPosition:
    """Read each sentence's donor at the tokens that align with its own."""
    keys = [(sentence.layout, donor) for sentence, donor in zip(sentences, donors, strict=True)]
    distinct = list(dict.fromkeys(keys))
    jobs = []
    for layout, donor in distinct:
        jobs += [Job(donor.up_to(position)) for position in counterparts(layout, donor.layout)]
    lengths = [layout[-1] for layout, _ in distinct]
    tables: dict[Hashable, dict[str, Tensor]] = {key: {} for key in distinct}
    for name, values in executor.read(jobs, names).items():
        for key, own in zip(distinct, values.split(lengths), strict=True):
            tables[key][name] = own
    return ByPosition(keys, tables)
