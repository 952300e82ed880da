"""Activation patching on a task: its clean and corrupt prompts, and what is patched."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float

from weber_mi.core import notes, progress
from weber_mi.core.errors import InputError
from weber_mi.core.nodes import Node
from weber_mi.core.tabular import Patching
from weber_mi.hooks.edits import metrics
from weber_mi.hooks.edits.pairing import Corrupt, Pair, paired
from weber_mi.hooks.edits.patching import Patch, Patcher, Receiver, hooks_of
from weber_mi.hooks.edits.sources import Partners
from weber_mi.hooks.edits.targets import Targets, described, lookup_in, named, random_controls
from weber_mi.hooks.engine.executor import Executor
from weber_mi.hooks.kinds import require_decoder
from weber_mi.hooks.text.asking import Asked, Asker, Sentence, require_reach, summed
from weber_mi.hooks.text.places import Place
from weber_mi.stats.patching import OPTIONAL_COLUMNS, gap_warning, shares

_SENTENCES_AT_ONCE = 16
"""Their recordings are held in memory together."""
_MOST_ROWS = 10_000_000
"""A result has a row for each prompt and patch."""
_LITTLE = 0.3
_OF_A_PROMPT = [
    "domain", "task", "pair", "order", "prompt", "template", "baseline", "ratio", "format",
    "text_a", "text_b", "value_a", "value_b", "key",
]  # fmt: skip


class _Values(NamedTuple):
    """A metric on some sentences: clean, corrupt, and under each patch."""

    clean: Float[np.ndarray, " sentence"]
    corrupt: Float[np.ndarray, " sentence"]
    patched: Float[np.ndarray, "sentence patch"]


class PatchingTask:
    """A task's clean and corrupt prompts, and the ways of patching the one into the other.

    With `restore`, corrupt prompts get clean activations. Without, it is the other way round.
    """

    def __init__(
        self,
        executor: Executor,
        asker: Asker,
        restore: bool,
        metric: metrics.Metric,
        corrupt: Corrupt | None,
    ) -> None:
        require_decoder(executor.kind, "Patching")
        self.executor = executor
        self.asker = asker
        self.restore = restore
        self.metric = metric
        self.metric_name = metrics.name_of(metric)
        self.lookup = lookup_in(executor)
        if self.metric_name in metrics.OF_ANSWERS:
            asker.require_options(f"Patching by the metric {metric!r}")
        self.pairs = paired(asker, corrupt)
        if self.metric_name in metrics.OF_ANSWERS:
            asker.check_option_mass(executor, [pair.clean for pair in self.pairs])
        else:
            self._change_sentences(Sentence.without_options)

    def patch(
        self, targets: Targets, at: Place, to: str | None, random_sets: int, seed: int
    ) -> Patching:
        receiver = self._receiver(to)

        def senders(name: str) -> list[Node]:
            return self._senders(name, receiver)

        chosen = named(targets, senders)
        chosen += random_controls(chosen, senders, random_sets, np.random.default_rng(seed))
        self._locate(at)
        table = self._run([Patch(target.nodes, at) for target in chosen], receiver)
        table["to"] = to or "all"
        if random_sets:
            table["control_for"] = [target.control_for for target in chosen] * len(self.pairs)
        return _result(table)

    def screen(self, targets: Targets, at: Place, count: int) -> Patching:
        """Estimate every target by attribution, and patch the strongest `count` exactly."""
        if self.metric_name == "kl" and not self.restore:
            raise InputError(
                "The KL divergence has no slope at the clean prompt, so a screen would show "
                "nothing. Use restore=True, or leave `screen` out."
            )
        patches = [Patch(target.nodes, at) for target in named(targets, self.lookup)]
        self._locate(at)
        tables = [self._run(patches, exact=False)]
        if count:
            strongest = np.argsort(-shares(tables[0])["change"].abs().to_numpy())[:count]
            tables.insert(0, self._run([patches[i] for i in strongest]))
        return _result(pd.concat(tables, ignore_index=True).assign(to="all"))

    def sweep(self) -> Patching:
        """Patch the residual stream at each layer and token."""
        self._keep_commonest_layout()
        labels = self._swept_labels()
        patches = [
            Patch((node,), offset, from_start=True)
            for node in self.lookup("resid*")
            for offset in range(len(labels))
        ]
        table = self._run(patches)
        return _result(table.assign(token=np.array(labels)[table["at"]]))

    def _receiver(self, name: str | None) -> Receiver:
        if name is None or name == "logits":
            return name
        first, *others = self.lookup(name)
        if others:
            raise InputError(f"A path ends at one component, but {name!r} names several.")
        return first

    def _senders(self, name: str, to: Receiver) -> list[Node]:
        nodes = self.lookup(name)
        if to and any(node.component not in ("head", "mlp") for node in nodes):
            raise InputError(
                f"A path starts at a head's output or an MLP, and {name!r} is neither."
            )
        if not isinstance(to, Node):
            return nodes
        if not (earlier := [node for node in nodes if node.depth < to.depth]):
            raise InputError(f"{name!r} does not come before {to}, so no path leads there.")
        return earlier

    def _base(self, pair: Pair) -> Asked:
        """Return the prompt that is run, and gets the other's activations."""
        return pair.corrupt if self.restore else pair.clean

    def _change_sentences(self, change: Callable[[Sentence], Sentence]) -> None:
        def changed(prompt: Asked) -> Asked:
            return Asked(prompt.row, tuple(map(change, prompt.sentences)))

        self.pairs = [Pair(p.number, changed(p.clean), changed(p.corrupt)) for p in self.pairs]

    def _locate(self, at: Place) -> None:
        """Find a place in the prompts that are run, and refuse one that no answer depends on."""
        if at == "deciding" and self.metric_name not in metrics.OF_ANSWERS:
            raise InputError('This metric is read before the place "deciding". Use at="answer".')
        bases = list(map(self._base, self.pairs))
        located = self.asker.located(self.executor, bases, at, editing=True)
        require_reach(located, at)
        self.pairs = [
            pair._replace(corrupt=base) if self.restore else pair._replace(clean=base)
            for pair, base in zip(self.pairs, located, strict=True)
        ]

    def _keep_commonest_layout(self) -> None:
        """Keep the prompts whose swept positions correspond."""

        def layout(sentence: Sentence) -> Hashable:
            spans = [span for _, span in sentence.slots] or [sentence.operand_a]
            edges = [edge for span in spans for edge in (span.start, span.stop)]
            return tuple(edge - sentence.start for edge in (*edges, sentence.reach))

        layouts = [tuple(map(layout, self._base(pair).sentences)) for pair in self.pairs]
        commonest = Counter(layouts).most_common(1)[0][0]
        if len(set(commonest)) > 1:
            raise InputError(
                "The task's two words differ in their number of tokens, so the positions of its "
                "two sentences don't correspond. Use other words, or `patch` with a named place."
            )
        self.pairs = [p for p, own in zip(self.pairs, layouts, strict=True) if own == commonest]

    def _swept_labels(self) -> list[str]:
        """Label each swept position by its token or, where that varies, by its slot.

        The tokens are the clean prompts', unless those lie elsewhere than in the ones that are run.
        """
        sentences = [sentence for pair in self.pairs for sentence in self._base(pair).sentences]
        clean = [sentence for pair in self.pairs for sentence in pair.clean.sentences]
        if [s.layout for s in clean] == [s.layout for s in sentences]:
            sentences = clean
        first = sentences[0]
        tokens = self.asker.encoder.labels(first.tokens)
        labels = []
        for offset in range(first.reach - first.start):
            position = first.start + offset
            if len({sentence.tokens[sentence.start + offset] for sentence in sentences}) == 1:
                labels.append(tokens[position])
            else:
                slots = (f"{{{name}}}" for name, span in first.slots if position in span)
                labels.append(next(slots, "(varies)"))
        return labels

    def _run(
        self, patches: Sequence[Patch], to: Receiver = None, *, exact: bool = True
    ) -> pd.DataFrame:
        """Return a row for each prompt and patch."""
        if len(patches) * len(self.pairs) > _MOST_ROWS:
            raise InputError(
                f"{len(patches):,} patches on {len(self.pairs):,} prompts are past the limit of "
                f"{_MOST_ROWS:,} in all. Name fewer, or sample the prompts."
            )
        at_once = _SENTENCES_AT_ONCE // len(self.pairs[0].clean.sentences)
        parts = []
        for start in range(0, len(self.pairs), at_once):
            progress.advance(start, len(self.pairs))
            with progress.listening(None):
                parts.append(self._measure(self.pairs[start : start + at_once], patches, to, exact))
        values = _Values(*map(np.concatenate, zip(*parts, strict=True)))
        return self._table(patches, values, "exact" if exact else "attribution")

    def _measure(
        self, pairs: Sequence[Pair], patches: Sequence[Patch], to: Receiver, exact: bool
    ) -> _Values:
        clean = [sentence for pair in pairs for sentence in pair.clean.sentences]
        corrupt = [sentence for pair in pairs for sentence in pair.corrupt.sentences]
        numbers = [pair.number for pair in pairs for _ in pair.clean.sentences]
        rows = self.asker.task.table.iloc[numbers]
        metric = metrics.reader(self.executor, self.metric, [s.question for s in clean], rows)
        both = [s.question for sentences in zip(clean, corrupt, strict=True) for s in sentences]
        of_clean, of_corrupt = metric.read(both).reshape(-1, 2).T

        bases, partners = (corrupt, clean) if self.restore else (clean, corrupt)
        names = hooks_of(self.executor, patches)
        from_start = str(patches[0].at).endswith(".first")
        source = Partners(self.executor, bases, partners, names, from_start=from_start)
        patcher = Patcher(self.executor, bases, source, patches, to)
        if not exact:
            unpatched = of_corrupt if self.restore else of_clean
            changes = patcher.attributed(patches, metric.objective)
            return _Values(of_clean, of_corrupt, unpatched[:, None] + changes)

        groups = [sorted(range(len(patches)), key=lambda i: patches[i].layer)]
        if isinstance(to, Node):
            # What a receiver computes under each patch is held in memory, so layers take turns.
            groups = [list(group) for _, group in groupby(groups[0], lambda i: patches[i].layer)]
        patched = np.empty((len(bases), len(patches)))
        for group in groups:
            questions, intervention = patcher.patched([patches[i] for i in group])
            patched[:, group] = metric.read(questions, intervention).reshape(len(bases), -1)
        return _Values(of_clean, of_corrupt, patched)

    def _table(self, patches: Sequence[Patch], values: _Values, method: str) -> pd.DataFrame:
        numbers = np.array([pair.number for pair in self.pairs])
        prompts = self.asker.table.iloc[numbers].filter(_OF_A_PROMPT).reset_index(drop=True)
        clean, corrupt, patched = (self._by_prompt(own, prompts) for own in values)
        prompts = prompts.assign(
            corrupt_prompt=[pair.corrupt.row.prompt for pair in self.pairs],
            cluster=pd.factorize(self.asker.clusters[numbers])[0],
            restore=self.restore,
            metric=self.metric_name,
            clean=clean,
            corrupt=corrupt,
        )
        edits = described([patch.nodes for patch in patches]).assign(at=[p.at for p in patches])
        table = prompts.merge(edits, how="cross").assign(method=method, patched=patched.ravel())
        table = self.asker.labelled(table, numbers.repeat(len(patches)), OPTIONAL_COLUMNS)
        # The user's `corrupt` is there already, as `corrupt_prompt`.
        return table.drop(columns="corrupt_condition", errors="ignore")

    def _by_prompt(self, values: np.ndarray, prompts: pd.DataFrame) -> np.ndarray:
        """Combine a prompt's sentences: into the right answer's log odds, or else their mean."""
        if self.metric_name not in metrics.OF_ANSWERS:
            return values.reshape(len(prompts), -1, *values.shape[1:]).mean(axis=1)
        log_odds = summed([self.pairs[0].clean], values)
        return (log_odds.T * np.where(prompts["key"] == "A", 1, -1)).T


def warn_of_weak_heads(heads: pd.DataFrame, together: Callable[[list[str]], Patching]) -> None:
    """Say so if a map of every head at one place may have missed those that act at other tokens.

    Heads that are weak alone may be strong `together`, so the best five are patched as a set.
    """
    at = heads["at"].iloc[0]
    if at in ("all", "whole") or not heads["effect"].max() < _LITTLE:
        return
    best = heads.drop_duplicates("patch").nlargest(5, "effect")["patch"]
    if (share := together(list(best)).table["effect"].item()) < _LITTLE:
        notes.tell(
            "",
            f"At the place {at!r}, the best {len(best)} heads together account for only "
            f"{max(share, 0):.0%} of the gap. A head that compares the operands at their own "
            'positions has no effect there, so try at="all".',
        )


def _result(prompts: pd.DataFrame) -> Patching:
    table = shares(prompts)
    if warning := gap_warning(table):
        notes.tell("", *warning)
    return Patching(table, prompts)
