"""Patching experiments on a comparison task: its clean and corrupt prompts, and what is patched."""

import warnings
from collections import Counter
from collections.abc import Sequence
from itertools import groupby, islice

import numpy as np
import pandas as pd

from weber_mi.core import progress
from weber_mi.core.errors import InputError
from weber_mi.core.nodes import Node, matching
from weber_mi.core.tabular import Patching
from weber_mi.hooks.edits.patching import Pair, Patch, Patcher, Receiver
from weber_mi.hooks.engine.executor import Executor
from weber_mi.hooks.kinds import require_decoder
from weber_mi.hooks.text.asking import Asked, Asker, log_odds, require_reach, summed
from weber_mi.hooks.text.places import Place
from weber_mi.stats import intervals
from weber_mi.stats.patching import checked_metric, gap_warning, shares
from weber_mi.stimuli.edits import corruptions

Targets = str | Sequence[str | Sequence[str]]
_PAIRS_AT_ONCE = 16
"""Their recordings are held in memory together."""
_CANDIDATES = 200


class PatchingTask:
    """A task's clean and corrupt prompts, and the ways of patching the one into the other.

    With `restore`, corrupt prompts get clean activations. Without, it is the other way round.
    """

    def __init__(self, executor: Executor, asker: Asker, restore: bool, metric: str) -> None:
        require_decoder(executor.kind, "Patching")
        checked_metric(metric)
        self.executor, self.asker, self.restore, self.metric = executor, asker, restore, metric
        # Patching all of an MLP's neurons is patching the MLP.
        self.nodes = [node for node in executor.hook_points.nodes if node.component != "neurons"]
        found = ((clean, self._corrupt(clean)) for clean in asker.ask_all())
        self.prompts = [(clean, corrupt) for clean, corrupt in found if corrupt]
        if len(self.prompts) < 2:
            raise InputError(
                "Patching needs two prompts whose operand A can be replaced by another of as many "
                f"tokens, and this task has {len(self.prompts)}. Use more prompts."
            )

    def patch(
        self, targets: Targets, at: Place, to: str | None, random_sets: int, seed: int
    ) -> Patching:
        receiver, rng = self._receiver(to), np.random.default_rng(seed)
        patches = self._patches(targets, at, receiver)
        sets = [patch for patch in patches if len(patch.nodes) > 1]
        owners = [patch for patch in sets for _ in range(random_sets)]
        if random_sets and not owners:
            raise InputError('Random sets are matched to a set, such as [["head9.1", "head8.11"]].')
        drawn = dict.fromkeys((patch, self._random_like(patch, receiver, rng)) for patch in owners)
        owners, controls = [patch for patch, _ in drawn], [control for _, control in drawn]
        table = self._run([*patches, *controls], receiver).assign(to=to or "all")
        if controls:
            names = [""] * len(patches) + [str(patch) for patch in owners]
            table["control_for"] = names * len(self.prompts)
        return _result(table)

    def screen(self, targets: Targets, at: Place, count: int) -> Patching:
        patches = self._patches(targets, at, None)
        table = self._run(patches, exact=False)
        strongest = np.argsort(-shares(table)["change"].abs().to_numpy())[:count]
        parts = [self._run([patches[i] for i in strongest])] if count else []
        return _result(pd.concat([*parts, table], ignore_index=True).assign(to="all"))

    def sweep(self) -> Patching:
        tokens = self._keep_commonest_layout()
        stream = matching("resid*", self.nodes)
        offsets = range(len(tokens))
        table = self._run([Patch((n,), at, from_operand=True) for n in stream for at in offsets])
        return _result(table.assign(token=np.array(tokens)[table["at"]]))

    def _patches(self, targets: Targets, at: Place, to: Receiver) -> list[Patch]:
        """A name stands for each node that it matches, and a list for all its nodes together."""
        require_reach([clean for clean, _ in self.prompts], at)
        patches = []
        for target in [targets] if isinstance(targets, str) else targets:
            names = [target] if isinstance(target, str) else target
            nodes = tuple(dict.fromkeys(n for name in names for n in self._senders(name, to)))
            sets = [(node,) for node in nodes] if isinstance(target, str) else [nodes]
            patches += [Patch(each, at) for each in sets if each]
        if not patches:
            raise InputError('There is nothing to patch. Name a component, such as "head*".')
        return list(dict.fromkeys(patches))

    def _receiver(self, name: str | None) -> Receiver:
        if name is None or name == "logits":
            return name
        first, *others = matching(name, self.nodes)
        if others:
            raise InputError(f"A path ends at one component, but {name!r} names several.")
        return first

    def _random_like(self, patch: Patch, to: Receiver, rng: np.random.Generator) -> Patch:
        """As many nodes of each kind, from outside the set."""
        drawn: list[Node] = []
        for component, count in Counter(node.component for node in patch.nodes).items():
            others = [n for n in self._senders(f"{component}*", to) if n not in patch.nodes]
            if len(others) < count:
                raise InputError(f"Too few {component}s are left for a random set of {count}.")
            drawn += [others[i] for i in rng.choice(len(others), count, replace=False)]
        return Patch(tuple(sorted(drawn)), patch.at)

    def _keep_commonest_layout(self) -> list[str]:
        """Keep prompts whose positions correspond, and name their tokens from the operand on."""
        layouts = [
            tuple((len(s.operand_a), s.reach - s.operand_a.start) for s in clean.sentences)
            for clean, _ in self.prompts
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
        texts = [s for clean, _ in self.prompts for s in clean.sentences]
        columns = zip(*(s.tokens[s.operand_a.start : s.reach] for s in texts), strict=True)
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
        described = pd.DataFrame(
            {
                "patch": str(patch),
                **(patch.nodes[0]._asdict() if len(patch.nodes) == 1 else {"component": "set"}),
                "at": patch.at,
            }
            for patch in patches
        ).reindex(columns=["patch", "component", "layer", "head", "at"])
        table = prompts.merge(described.astype({"layer": "Int64", "head": "Int64"}), how="cross")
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

    def _corrupt(self, clean: Asked) -> Asked | None:
        """The first corruption that differs from the clean prompt in its operand's tokens alone."""
        for row in islice(corruptions(self.asker.task, clean.row), _CANDIDATES):
            if (corrupt := self.asker.ask(row)).aligns_with(clean):
                return corrupt
        return None


def _result(prompts: pd.DataFrame) -> Patching:
    table = shares(prompts)
    for warning in gap_warning(table):
        warnings.warn(warning, stacklevel=4)
    return Patching(table, prompts)
