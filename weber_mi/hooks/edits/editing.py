"""Ask a task's prompts with vectors added to the stream. Every kind of steering runs here."""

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
from weber_mi.hooks.text.asking import Asked, Readings, Readout, require_reach, summed
from weber_mi.hooks.text.capturing import positions_of, reading
from weber_mi.hooks.text.places import Place
from weber_mi.hooks.text.scoring import Query

Indices = Int[np.ndarray, " cell"]
Vectors = Callable[[Indices, Indices], Float[Tensor, "cell width"]]
"""From rows of a table of conditions, and numbers of `Located` tokens, to what is added there."""


class Located:
    """The tokens that a place names in some prompts, numbered by prompt, sentence and position."""

    def __init__(
        self, executor: Executor, asked: Sequence[Asked], at: Place, readout: Readout
    ) -> None:
        self.executor, self.asked, self.at, self.readout = executor, asked, at, readout
        self.n_sentences = len(asked[0].sentences)
        self.sentences = [sentence for each in asked for sentence in each.sentences]
        self.spans = positions_of(executor, self.sentences, at)
        require_reach(asked, at)
        self.counts = np.array(list(map(len, self.spans)))
        self.starts = np.array([span.start for span in self.spans])
        self.first_numbers = np.cumsum(self.counts) - self.counts
        self.prompt, self.sentence = np.divmod(
            np.arange(len(self.spans)).repeat(self.counts), self.n_sentences
        )
        self.position = np.concatenate(self.spans)

    def states(self, layers: Sequence[int]) -> Float[np.ndarray, "layer token width"]:
        both = zip(self.sentences, self.spans, strict=True)
        jobs = [reading(sentence, position) for sentence, span in both for position in span]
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
    plain: dict[Query, int] = {}
    edited: list[Query] = []
    parts: list[Intervention] = []
    for each in every:
        located = each.located
        prompts = each.table["question"].to_numpy()
        sentences = (prompts[:, None] * located.n_sentences + range(located.n_sentences)).ravel()
        add = partial(_add, each, sentences, len(edited))
        parts += [Intervention(each.layer, {executor.site(each.layer): add})] * len(sentences)
        for sentence in located.sentences:
            plain.setdefault(sentence.question, len(plain))
        edited += [
            located.sentences[i].question.edited(located.spans[i].start, edit)
            for edit, i in enumerate(sentences.tolist(), len(edited))
        ]
    readings = every[0].located.readout(executor, [*plain, *edited], Intervention.joined(parts))
    tables, done = [], len(plain)
    for each in every:
        located, prompts = each.located, each.table["question"].to_numpy()
        before = [plain[sentence.question] for sentence in located.sentences]
        after = slice(done, done + len(prompts) * located.n_sentences)
        done = after.stop
        table = each.table.copy()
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
    """Add each edit's vectors to the stream. An edit is one sentence of one condition."""
    located, edits = conditions.located, cells.edits - first_edit
    offsets = cells.positions - located.starts[sentences[edits]]
    (at,) = (offsets < located.counts[sentences[edits]]).nonzero()
    tokens = located.first_numbers[sentences[edits[at]]] + offsets[at]
    stream[at] += conditions.vectors(edits[at] // located.n_sentences, tokens).to(stream)
    return stream
