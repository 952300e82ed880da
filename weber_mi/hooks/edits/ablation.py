"""Ablation: patch components with zero, their mean, or a random other prompt's activations."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Int

from weber_mi.core import progress
from weber_mi.core.errors import InputError, unknown
from weber_mi.core.tabular import Ablations, Trials
from weber_mi.hooks.edits.patching import Patch, Patcher, hooks_of
from weber_mi.hooks.edits.sources import Means, Source, Zeros, from_donors
from weber_mi.hooks.edits.targets import (
    Lookup,
    Target,
    Targets,
    described,
    lookup_in,
    named,
    random_controls,
)
from weber_mi.hooks.engine.executor import Executor
from weber_mi.hooks.kinds import require_decoder
from weber_mi.hooks.text.asking import Answers, Asked, Asker, Sentence, require_reach
from weber_mi.hooks.text.places import Place
from weber_mi.stats.patching import INTACT, ablations_by

METHODS = ("zero", "mean", "resample")
_PROMPTS_AT_ONCE = 32


class Ablator:
    """Makes the `Patcher` that ablates some components in some prompts.

    The `lenders` are the prompts that give the mean, or from which donors are drawn.
    """

    def __init__(
        self, executor: Executor, patches: Sequence[Patch], by: str, lenders: Sequence[Asked]
    ) -> None:
        if by not in METHODS:
            raise unknown("way to ablate", by, METHODS)
        self.executor = executor
        self.patches = patches
        self.by = by
        self.names = hooks_of(executor, patches)
        if by == "mean":
            sentences = [sentence for prompt in lenders for sentence in prompt.sentences]
            self.means = Means(executor, sentences, self.names)

    def patcher(self, sentences: Sequence[Sentence], donors: Sequence[Sentence]) -> Patcher:
        """Prepare a few sentences. Only resampling needs their `donors`."""
        source: Source = Zeros()
        if self.by == "mean":
            source = self.means.source(sentences)
        elif self.by == "resample":
            source = from_donors(self.executor, sentences, donors, self.names)
        return Patcher(self.executor, sentences, source, self.patches)


def ablatable(executor: Executor) -> Lookup:
    """Look up what can be ablated. A pattern can't: it has a value for each pair of tokens."""
    require_decoder(executor.kind, "Ablation")
    return lookup_in(executor, without="pattern")


def ablate_components(
    executor: Executor,
    asker: Asker,
    reference: Asker | None,
    model: str,
    targets: Targets,
    by: str,
    at: Place,
    random_sets: int,
    seed: int,
) -> Ablations:
    """Do `lm.ablate_components`. The donors don't depend on the targets, so that calls compare."""
    lookup = ablatable(executor)
    asker.require_options("Ablation")
    for_sets, for_donors = np.random.default_rng(seed).spawn(2)
    chosen = named(targets, lookup)
    chosen += random_controls(chosen, lookup, random_sets, for_sets)
    # A random set may be drawn for two sets, or be named too.
    patches = [Patch(nodes, at) for nodes in dict.fromkeys(target.nodes for target in chosen)]

    asked = asker.located(executor, asker.with_foils(), at, editing=True)
    require_reach(asked, at)
    # Foils are asked, but supply no activations.
    lenders = reference.ask_all() if reference else asked[: len(asker.task)]
    ablator = Ablator(executor, patches, by, lenders)
    donors: list[Sentence] = []
    if by == "resample":
        own_clusters = None if reference else asker.clusters
        donors = draw_donors(len(asked), lenders, own_clusters, for_donors)

    trials = {INTACT: Trials(asker.trials(executor, model, ()))}
    for patch, answers in zip(patches, _answers(asker, asked, ablator, donors), strict=True):
        table = asker.tabulated(model, asked, answers)
        if donors:
            table["donor"] = [asker.encoder.decode(donor.tokens) for donor in donors[: len(table)]]
        trials[str(Target(patch.nodes))] = Trials(table)

    labels = described([(), *(target.nodes for target in chosen)])
    labels.loc[0, ["patch", "component"]] = INTACT
    labels = labels.rename(columns={"patch": "ablated"})
    labels = labels.assign(by=by, at=at, control_for=["", *(t.control_for for t in chosen)])
    labels.insert(0, "domain", asker.task.domain)
    labels.insert(1, "task", asker.task.task)
    tables = {name: own.table for name, own in trials.items()}
    return Ablations(ablations_by(labels, tables, None), trials)


def draw_donors(
    count: int,
    lenders: Sequence[Asked],
    clusters: Int[np.ndarray, " lender"] | None,
    rng: np.random.Generator,
) -> list[Sentence]:
    """Draw a sentence for each of `count` prompts, which that prompt's sentences share.

    If the prompts are the lenders themselves, and then their foils, `clusters` keeps each from
    drawing its own stimulus.
    """
    donors = []
    for number in range(count):
        others = np.arange(len(lenders))
        if clusters is not None:
            others = others[clusters != clusters[number % len(lenders)]]
        if not len(others):
            raise InputError("There is no other pair to resample from. Use at least two pairs.")
        sentences = lenders[rng.choice(others)].sentences
        donors.append(sentences[rng.integers(len(sentences))])
    return donors


def _answers(
    asker: Asker, asked: Sequence[Asked], ablator: Ablator, donors: Sequence[Sentence]
) -> list[Answers]:
    """Return each patch's answers to all of the prompts, which are asked a few at a time."""
    n_patches = len(ablator.patches)
    n_sentences = len(asked[0].sentences)
    parts = []
    for start in range(0, len(asked), _PROMPTS_AT_ONCE):
        progress.advance(start, len(asked))
        some = slice(start, start + _PROMPTS_AT_ONCE)
        sentences = [sentence for prompt in asked[some] for sentence in prompt.sentences]
        own_donors = [donor for donor in donors[some] for _ in range(n_sentences)]
        with progress.listening(None):
            questions, intervention = ablator.patcher(sentences, own_donors).patched(
                ablator.patches
            )
            # A prompt's sentences must follow one another under each patch.
            order = np.arange(len(questions)).reshape(-1, n_sentences, n_patches).swapaxes(1, 2)
            by_prompt = [questions[i] for i in order.ravel()]
            parts.append(asker.answers(ablator.executor, by_prompt, (), intervention))
    every = [np.concatenate(column) for column in zip(*parts, strict=True)]
    return [Answers(*(column[patch::n_patches] for column in every)) for patch in range(n_patches)]
