"""Run a task's prompts with vectors added to the residual stream, for every kind of steering."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from torch import Tensor

from weber_mi.core import progress
from weber_mi.hooks.engine.batch import Cells
from weber_mi.hooks.engine.executor import Executor, Intervention
from weber_mi.hooks.engine.packing import Job
from weber_mi.hooks.text.asking import Asked, Readings, Readout, require_reach, summed
from weber_mi.hooks.text.capturing import positions_of
from weber_mi.hooks.text.places import Place
from weber_mi.hooks.text.scoring import Query

Indices = Int[np.ndarray, " cell"]
Vectors = Callable[[Indices, Indices], Float[Tensor, "cell width"]]
"""From rows of a table of conditions, and numbers of `Located` tokens, to what is added there."""


class Located:
    """The tokens that a place names in some prompts, numbered by prompt, sentence and position."""

    def __init__(
        self,
        executor: Executor,
        asked: Sequence[Asked],
        at: Place,
        readout: Readout,
        conditions: pd.DataFrame | None = None,
    ) -> None:
        self.executor = executor
        self.asked = asked
        self.at = at
        self.readout = readout
        self.conditions = conditions
        """The user's own columns for each prompt."""
        self.n_sentences = len(asked[0].sentences)
        self.sentences = [sentence for prompt in asked for sentence in prompt.sentences]
        self.spans = positions_of(executor, self.sentences, at)
        require_reach(asked, at)

        tokens = [sentence.edited_tokens(at) for sentence in self.sentences]
        self.counts = np.array(list(map(len, tokens)))
        self.starts = np.array([span.start for span in self.spans])
        self._sequences = [sequence for own in tokens for sequence in own]
        self._sentence_of = np.arange(len(tokens)).repeat(self.counts)
        self.prompt, self.sentence = np.divmod(self._sentence_of, self.n_sentences)
        self.position = np.array(list(map(len, self._sequences))) - 1
        self._lengths = np.array([len(sentence.tokens) for sentence in self.sentences])
        self._in_options = {
            (int(self._sentence_of[number]), self._sequences[number]): number
            for number in np.flatnonzero(self.position >= self._lengths[self._sentence_of])
        }

    def numbers(self, sentences: Indices, cells: Cells) -> Indices:
        """Number the tokens at some cells, each of that sentence. One outside the place gets -1."""
        offsets = cells.positions - self.starts[sentences]
        firsts = (np.cumsum(self.counts) - self.counts)[sentences]
        in_text = cells.positions < self._lengths[sentences]
        numbers = np.where(in_text & (offsets < self.counts[sentences]), firsts + offsets, -1)
        # The options branch, so a position no longer says which token it is.
        for cell in np.flatnonzero(~in_text) if self._in_options else ():
            numbers[cell] = self._in_options.get((sentences[cell], cells.prefixes[cell]), -1)
        return numbers

    def states(self, layers: Sequence[int]) -> Float[np.ndarray, "layer token width"]:
        texts = [self.sentences[number].tokens for number in self._sentence_of]
        jobs = [Job(own, text=text) for own, text in zip(self._sequences, texts, strict=True)]
        with progress.listening(None):
            return self.executor.states(jobs, layers).float().numpy()

    def unedited(self) -> Readings:
        """Each prompt's readings, with no edit."""
        readings = self.readout(self.executor, [s.question for s in self.sentences], None)
        return {name: summed(self.asked, values) for name, values in readings.items()}

    def mean_by_prompt(self, values: Float[np.ndarray, " token"]) -> Float[np.ndarray, " prompt"]:
        return np.bincount(self.prompt, values) / np.bincount(self.prompt)


@dataclass(frozen=True)
class Conditions:
    """Edits at one layer and place. Each row of `table` is one run of the prompt `question`."""

    located: Located
    layer: int
    table: pd.DataFrame
    vectors: Vectors


def run_conditions(executor: Executor, every: Sequence[Conditions]) -> list[pd.DataFrame]:
    """Run all the conditions at once, and add each reading to the tables as `x_before` and `x`."""
    unedited: dict[Query, int] = {}
    edited: list[Query] = []
    parts: list[Intervention] = []
    for conditions in every:
        located = conditions.located
        prompts = conditions.table["question"].to_numpy()
        sentences = (prompts[:, None] * located.n_sentences + range(located.n_sentences)).ravel()
        add = partial(_add, conditions, sentences, len(edited))
        part = Intervention(conditions.layer, {executor.site(conditions.layer): add})
        parts += [part] * len(sentences)
        for sentence in located.sentences:
            unedited.setdefault(sentence.question, len(unedited))
        edited += [
            located.sentences[i].question.edited(located.spans[i].start, edit)
            for edit, i in enumerate(sentences.tolist(), len(edited))
        ]
    readings = every[0].located.readout(executor, [*unedited, *edited], Intervention.joined(parts))

    tables = []
    done = len(unedited)
    for conditions in every:
        located = conditions.located
        prompts = conditions.table["question"].to_numpy()
        before = [unedited[sentence.question] for sentence in located.sentences]
        after = slice(done, done + len(prompts) * located.n_sentences)
        done = after.stop
        table = conditions.table.copy()
        for name, values in readings.items():
            table[f"{name}_before"] = summed(located.asked, values[before])[prompts]
            table[name] = summed(located.asked, values[after])
        tables.append(table)
    return tables


def _add(
    conditions: Conditions,
    sentences: Int[np.ndarray, " edit"],
    first_edit: int,
    stream: Float[Tensor, "cell width"],
    cells: Cells,
) -> Float[Tensor, "cell width"]:
    """Add each edit's vectors to the residual stream. An edit is a sentence in a condition."""
    located = conditions.located
    edits = cells.edits - first_edit
    tokens = located.numbers(sentences[edits], cells)
    (inside,) = (tokens >= 0).nonzero()
    rows = edits[inside] // located.n_sentences
    stream[inside] += conditions.vectors(rows, tokens[inside]).to(stream)
    return stream
