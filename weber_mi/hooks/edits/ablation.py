"""Ask a task with some components' values replaced by zero, their mean, or another prompt's."""

from collections.abc import Mapping, Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float, Int
from torch import Tensor

from weber_mi.core import progress
from weber_mi.core.errors import InputError, unknown
from weber_mi.core.nodes import Node, matching
from weber_mi.core.tabular import Ablations, Trials
from weber_mi.hooks.edits.patching import head_masks, where
from weber_mi.hooks.edits.targets import Target, Targets, described, named, random_controls
from weber_mi.hooks.engine.batch import Cells
from weber_mi.hooks.engine.executor import Edit, Executor, Intervention
from weber_mi.hooks.engine.packing import Job
from weber_mi.hooks.kinds import require_decoder
from weber_mi.hooks.text.asking import Answers, Asked, Asker, Sentence, require_reach
from weber_mi.hooks.text.places import Place
from weber_mi.stats import intervals
from weber_mi.stats.patching import skill

METHODS = ("zero", "mean", "resample")
INTACT = "none"
_PROMPTS_AT_ONCE = 32
"""Their recordings are held in memory together."""

Layout = tuple[int, ...]
"""Where each part of a text ends: the BOS, the word, each operand, and what lies around them."""
Values = Mapping[str, Float[Tensor, "position *shape"]]
"""By hook point, a value for each token of one text."""


class _Form(NamedTuple):
    """All that an ablation depends on in a sentence, given the nodes."""

    layout: Layout
    span: tuple[float, float]
    donor: Sentence | None


def ablate_components(
    executor: Executor,
    asker: Asker,
    model: str,
    targets: Targets,
    by: str,
    at: Place,
    random_sets: int,
    seed: int,
) -> Ablations:
    """`lm.ablate_components`. The donors don't depend on the targets, so that calls compare."""
    require_decoder(executor.kind, "Ablation")
    if by not in METHODS:
        raise unknown("way to ablate", by, METHODS)
    asked = asker.with_foils()
    require_reach(asked, at)
    # A pattern has a value for each pair of tokens, and ablating all neurons is ablating the MLP.
    nodes = [n for n in executor.hook_points.nodes if n.component not in ("pattern", "neurons")]
    lookup = partial(matching, nodes=nodes)
    for_sets, for_donors = np.random.default_rng(seed).spawn(2)
    chosen = named(targets, lookup)
    chosen += random_controls(chosen, lookup, random_sets, for_sets)
    # A random set may be drawn for two sets, or be named too.
    distinct = list(dict.fromkeys(target.nodes for target in chosen))
    ablator = _Ablator(executor, asker, asked, distinct, by, at, for_donors)

    donors = [asker.encoder.decode(d.tokens) for d in ablator.donors[: len(asker.task)] if d]
    trials = {INTACT: Trials(asker.trials(executor, model, ()))}
    for ablated, answers in zip(distinct, ablator.answers(), strict=True):
        table = asker.tabulated(model, asked, answers)
        if donors:
            table["donor"] = donors
        trials[str(Target(ablated))] = Trials(table)
    table = described([(), *(target.nodes for target in chosen)])
    table.loc[0, ["patch", "component"]] = INTACT
    table = table.assign(by=by, at=at, control_for=["", *(t.control_for for t in chosen)])
    skills = [skill(trials[name].table, trials[INTACT].table) for name in table["patch"]]
    table = table.join(pd.DataFrame(skills)).rename(columns={"patch": "ablated"})
    table.insert(0, "domain", asker.task.domain)
    table.insert(1, "task", asker.task.task)
    return Ablations(table, trials)


class _Ablator:
    """Runs every set of nodes on every prompt, a few prompts at a time."""

    def __init__(
        self,
        executor: Executor,
        asker: Asker,
        asked: Sequence[Asked],
        sets: Sequence[tuple[Node, ...]],
        by: str,
        at: Place,
        rng: np.random.Generator,
    ) -> None:
        self.executor, self.asker, self.asked, self.sets, self.at = executor, asker, asked, sets, at
        self.hooks = [sorted({node.hook(executor.n_blocks) for node in nodes}) for nodes in sets]
        self.names = sorted({name for names in self.hooks for name in names})
        executor.hook_points.require_editable(self.names)
        # Foils are asked, but lend no values.
        lenders = asked[: len(asker.task)]
        self.donors = _donors(asked, lenders, rng) if by == "resample" else [None] * len(asked)
        self.sums: dict[Layout, dict[str, Tensor]] = {}
        self.count = 0
        if by == "mean":
            self._add_up([sentence for prompt in lenders for sentence in prompt.sentences])

    def answers(self) -> list[Answers]:
        """For each set, its answers to all of the prompts."""
        parts = []
        for start in range(0, len(self.asked), _PROMPTS_AT_ONCE):
            progress.advance(start, len(self.asked))
            with progress.listening(None):
                parts.append(self._ask(slice(start, start + _PROMPTS_AT_ONCE)))
        by_set = [
            np.concatenate([x.reshape(len(self.sets), -1, *x.shape[1:]) for x in field], axis=1)
            for field in zip(*parts, strict=True)
        ]
        return [Answers(*fields) for fields in zip(*by_set, strict=True)]

    def _ask(self, some: slice) -> Answers:
        """The answers to some prompts, set by set.

        An edit is one set in the sentences of one `_Form`, which can then share their beginnings.
        """
        sentences: list[Sentence] = []
        own_forms: list[_Form] = []
        for prompt, donor in zip(self.asked[some], self.donors[some], strict=True):
            sentences += prompt.sentences
            own_forms += [
                _Form(_layout(s), s.edited_span(self.at), donor) for s in prompt.sentences
            ]
        forms = list(dict.fromkeys(own_forms))
        stops = np.array([form.span[1] for form in forms])
        lengths = np.array([form.layout[-1] for form in forms])
        stand_ins = self._stand_ins(forms)

        @cache
        def masks(name: str, heads: int) -> np.ndarray:
            return head_masks(self.sets, name, heads, self.executor.n_blocks)

        def replace(name: str, values: Tensor, cells: Cells) -> Tensor:
            which, form = np.divmod(cells.edits, len(forms))
            inside = cells.positions < stops[form]
            mask = masks(name, values.shape[1] if values.ndim == 3 else 1)[which] & inside[:, None]
            if not stand_ins:
                return where(mask, torch.zeros_like(values), values)
            # An option's own tokens get the value of the prompt's last.
            position = np.minimum(cells.positions, lengths[form] - 1)
            rows = (np.cumsum(lengths) - lengths)[form] + position
            return where(mask, stand_ins[name][torch.from_numpy(rows)], values)

        # Sets that begin at the same layer run together.
        starts = [min(node.layer for node in nodes) for nodes in self.sets]
        edits: dict[int, dict[str, Edit]] = {layer: {} for layer in starts}
        for layer, names in zip(starts, self.hooks, strict=True):
            edits[layer] |= {name: partial(replace, name) for name in names}
        parts = {layer: Intervention(layer, edits[layer]) for layer in edits}
        questions = [
            sentence.question.edited(int(form.span[0]), which * len(forms) + forms.index(form))
            for which in range(len(self.sets))
            for sentence, form in zip(sentences, own_forms, strict=True)
        ]
        joined = Intervention.joined([parts[layer] for layer in starts for _ in forms])
        return self.asker.answers(self.executor, questions, (), joined)

    def _stand_ins(self, forms: Sequence[_Form]) -> Values:
        """What replaces each token's value, with the forms end to end. Zeros need none."""
        if self.sums:
            means = [self._mean(form.layout) for form in forms]
            return {name: torch.cat([mean[name] for mean in means]) for name in self.names}
        jobs = [
            Job(form.donor.tokens[: position + 1])
            for form in forms
            if form.donor
            for position in _counterparts(form.layout, _layout(form.donor))
        ]
        return self.executor.read(jobs, self.names) if jobs else {}

    def _add_up(self, sentences: Sequence[Sentence]) -> None:
        """Sum the values of the sentences that have the same layout, token by token."""
        if len(sentences) < 2:
            raise InputError("One prompt is its own mean. Use more prompts.")
        self.count = len(sentences)
        for start in range(0, len(sentences), _PROMPTS_AT_ONCE):
            some = sentences[start : start + _PROMPTS_AT_ONCE]
            recording = self.executor.record([Job(s.tokens) for s in some], self.names)
            for sentence in some:
                prefixes = [sentence.tokens[: i + 1] for i in range(len(sentence.tokens))]
                sums = self.sums.setdefault(_layout(sentence), {})
                for name in self.names:
                    sums[name] = sums.get(name, 0) + recording.at(name, prefixes).float()

    def _mean(self, layout: Layout) -> Values:
        rows = {other: torch.from_numpy(_counterparts(layout, other)) for other in self.sums}
        return {
            name: torch.stack([self.sums[other][name][rows[other]] for other in rows]).sum(dim=0)
            / self.count
            for name in self.names
        }


def _donors(
    asked: Sequence[Asked], lenders: Sequence[Asked], rng: np.random.Generator
) -> Sequence[Sentence | None]:
    """For each prompt, a sentence about other operands. A prompt's two sentences share it."""
    texts = ([prompt.row.text_a for prompt in asked], [prompt.row.text_b for prompt in asked])
    pairs = intervals.clusters_of_pairs(*texts)
    donors = []
    for pair in pairs:
        (others,) = (pairs[: len(lenders)] != pair).nonzero()
        if not len(others):
            raise InputError("There is no other pair to resample from. Use at least two pairs.")
        sentences = lenders[rng.choice(others)].sentences
        donors.append(sentences[rng.integers(len(sentences))])
    return donors


def _layout(text: Sentence) -> Layout:
    spans = (text.word, text.operand_a, text.operand_b)
    edges = [edge for span in spans if span for edge in (span.start, span.stop)]
    return (1, *sorted(edges), len(text.tokens))


def _counterparts(own: Layout, other: Layout) -> Int[np.ndarray, " position"]:
    """For each token, the other text's that is as far from the end of the same part.

    If the other's part is too short, that is its first token or, without any, the one before.
    """
    positions = np.arange(own[-1])
    part = np.searchsorted(own, positions, side="right")
    start, stop = np.array([0, *other])[part], np.array(other)[part]
    return np.maximum(stop - (np.array(own)[part] - positions), np.minimum(start, stop - 1))
