"""Patching experiments on a comparison task: its clean and corrupt prompts, and what is patched."""

import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from itertools import groupby

import numpy as np
import pandas as pd

from weber_mi.core import progress
from weber_mi.core.errors import InputError
from weber_mi.core.nodes import Node, matching
from weber_mi.core.notes import WeberWarning
from weber_mi.core.tabular import Patching
from weber_mi.hooks.edits.pairing import Corrupt, paired
from weber_mi.hooks.edits.patching import Pair, Patch, Patcher, Receiver
from weber_mi.hooks.edits.targets import Targets, described, named, random_controls
from weber_mi.hooks.engine.executor import Executor
from weber_mi.hooks.kinds import require_decoder
from weber_mi.hooks.text.asking import Asker, log_odds, require_reach, summed
from weber_mi.hooks.text.places import Place
from weber_mi.stats import intervals
from weber_mi.stats.patching import checked_metric, gap_warning, shares

_PAIRS_AT_ONCE = 16
"""Their recordings are held in memory together."""
_LITTLE = 0.3


class PatchingTask:
    """A task's clean and corrupt prompts, and the ways of patching the one into the other.

    With `restore`, corrupt prompts get clean activations. Without, it is the other way round.
    """

    def __init__(
        self, executor: Executor, asker: Asker, restore: bool, metric: str, corrupt: Corrupt
    ) -> None:
        require_decoder(executor.kind, "Patching")
        checked_metric(metric)
        self.executor, self.asker, self.restore, self.metric = executor, asker, restore, metric
        # Patching all of an MLP's neurons is patching the MLP.
        self.nodes = [node for node in executor.hook_points.nodes if node.component != "neurons"]
        self.prompts = paired(asker, corrupt)

    def patch(
        self, targets: Targets, at: Place, to: str | None, random_sets: int, seed: int
    ) -> Patching:
        receiver, rng = self._receiver(to), np.random.default_rng(seed)
        require_reach([clean for clean, _ in self.prompts], at)
        lookup = partial(self._senders, to=receiver)
        chosen = named(targets, lookup)
        chosen += random_controls(chosen, lookup, random_sets, rng)
        patches = [Patch(target.nodes, at) for target in chosen]
        table = self._run(patches, receiver).assign(to=to or "all")
        if random_sets:
            table["control_for"] = [target.control_for for target in chosen] * len(self.prompts)
        return _result(table)

    def screen(self, targets: Targets, at: Place, count: int) -> Patching:
        require_reach([clean for clean, _ in self.prompts], at)
        lookup = partial(self._senders, to=None)
        patches = [Patch(target.nodes, at) for target in named(targets, lookup)]
        table = self._run(patches, exact=False)
        strongest = np.argsort(-shares(table)["change"].abs().to_numpy())[:count]
        parts = [self._run([patches[i] for i in strongest])] if count else []
        return _result(pd.concat([*parts, table], ignore_index=True).assign(to="all"))

    def sweep(self) -> Patching:
        tokens = self._keep_commonest_layout()
        stream = matching("resid*", self.nodes)
        offsets = range(len(tokens))
        table = self._run([Patch((n,), at, from_start=True) for n in stream for at in offsets])
        return _result(table.assign(token=np.array(tokens)[table["at"]]))

    def _receiver(self, name: str | None) -> Receiver:
        if name is None or name == "logits":
            return name
        first, *others = matching(name, self.nodes)
        if others:
            raise InputError(f"A path ends at one component, but {name!r} names several.")
        return first

    def _keep_commonest_layout(self) -> list[str]:
        """Keep prompts whose positions correspond, and name the tokens that are swept."""
        layouts = [
            tuple(
                (p.base.operand_a.start - p.start, len(p.base.operand_a), p.base.reach - p.start)
                for p in map(Pair, clean.sentences, corrupt.sentences)
            )
            for clean, corrupt in self.prompts
        ]
        commonest = Counter(layouts).most_common(1)[0][0]
        if len(set(commonest)) > 1:
            raise InputError(
                "The task's two words differ in their number of tokens, so the positions of its "
                "two sentences don't correspond. Use other words, or `patch` with a named place."
            )
        self.prompts = [
            p for p, each in zip(self.prompts, layouts, strict=True) if each == commonest
        ]
        pairs = [p for both in self.prompts for p in map(Pair, *(x.sentences for x in both))]
        columns = zip(*(p.base.tokens[p.start : p.base.reach] for p in pairs), strict=True)
        decode = self.asker.encoder.tokenizer.decode
        return [decode(ids[:1]) if len(set(ids)) == 1 else "(varies)" for ids in columns]

    def _run(
        self, patches: Sequence[Patch], to: Receiver = None, *, exact: bool = True
    ) -> pd.DataFrame:
        """A row for each prompt and patch, with the log odds of the clean prompt's right answer."""
        pairs = [
            Pair(corrupt, clean) if self.restore else Pair(clean, corrupt)
            for both in self.prompts
            for clean, corrupt in zip(*(each.sentences for each in both), strict=True)
        ]
        layers = [min(node.layer for node in patch.nodes) for patch in patches]
        order = sorted(range(len(patches)), key=layers.__getitem__)
        groups = [order]
        if isinstance(to, Node):
            # What a receiver computes under each patch is held in memory, so layers take turns.
            groups = [list(group) for _, group in groupby(order, layers.__getitem__)]
        logits = np.empty((len(pairs), len(patches)))
        for start in range(0, len(pairs), _PAIRS_AT_ONCE):
            progress.advance(start, len(pairs))
            some = slice(start, start + _PAIRS_AT_ONCE)
            with progress.listening(None):
                patcher = Patcher(self.executor, pairs[some], patches, to)
                for group in groups:
                    method = patcher.exact if exact else patcher.attributed
                    logits[some, group] = method([patches[i] for i in group])
        logits = summed(self.prompts[0], logits)
        return self._table(patches, logits, "exact" if exact else "attribution")

    def _table(self, patches: Sequence[Patch], logits: np.ndarray, method: str) -> pd.DataFrame:
        with progress.listening(None):
            plain = log_odds(self.executor, [each for pair in self.prompts for each in pair])
        rows = pd.DataFrame([clean.row for clean, _ in self.prompts])
        side = np.where(rows["key"] == "A", 1, -1)
        prompts = rows[["domain", "task", "pair", "order", "prompt"]].assign(
            corrupt_prompt=[corrupt.row.prompt for _, corrupt in self.prompts],
            cluster=intervals.clusters_of_pairs(rows["text_a"], rows["text_b"]),
            restore=self.restore,
            metric=self.metric,
            clean=side * plain[::2],
            corrupt=side * plain[1::2],
        )
        edits = described([patch.nodes for patch in patches]).assign(at=[p.at for p in patches])
        table = prompts.merge(edits, how="cross")
        return table.assign(method=method, patched=(side[:, None] * logits).ravel())

    def _senders(self, name: str, to: Receiver) -> list[Node]:
        nodes = matching(name, self.nodes)
        if to and any(node.component not in ("head", "mlp") for node in nodes):
            raise InputError(
                f"A path starts at a head's output or an MLP, and {name!r} is neither."
            )
        if not isinstance(to, Node):
            return nodes
        if not (earlier := [node for node in nodes if node.depth < to.depth]):
            raise InputError(f"{name!r} does not come before {to}, so no path leads there.")
        return earlier


def warn_of_weak_heads(heads: pd.DataFrame, together: Callable[[list[str]], Patching]) -> None:
    """For a map of every head at one place, which misses those that act at other tokens.

    Heads that are weak alone may be strong `together`, so the best five are patched as a set.
    """
    at = heads["at"].iloc[0]
    if at in ("all", "whole") or not heads["effect"].max() < _LITTLE:
        return
    best = heads.drop_duplicates("patch").nlargest(5, "effect")["patch"]
    if (share := together(list(best)).table["effect"].item()) < _LITTLE:
        warnings.warn(
            f"At the place {at!r}, the best {len(best)} heads together account for only "
            f"{max(share, 0):.0%} of the gap. A head that compares the operands where they stand "
            'shows nothing there: try at="all".',
            WeberWarning,
            stacklevel=4,
        )


def _result(prompts: pd.DataFrame) -> Patching:
    table = shares(prompts)
    for warning in gap_warning(table):
        warnings.warn(warning, stacklevel=4)
    return Patching(table, prompts)
