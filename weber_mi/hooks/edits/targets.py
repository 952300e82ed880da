"""The components that a user names, alone and in sets, and random sets to compare them with."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from weber_mi.core.errors import InputError
from weber_mi.core.nodes import Node

Targets = str | Sequence[str | Sequence[str]]
Lookup = Callable[[str], list[Node]]
"""From a name, which may hold a `*`, to the nodes that it matches."""


class Target(NamedTuple):
    """Nodes that are edited together. A random set names the set that it is a control for."""

    nodes: tuple[Node, ...]
    control_for: str = ""

    def __str__(self) -> str:
        return "+".join(map(str, self.nodes))


def named(targets: Targets, lookup: Lookup) -> list[Target]:
    """A name stands for each node that it matches, and a list for all its nodes together."""
    sets: list[tuple[Node, ...]] = []
    for target in [targets] if isinstance(targets, str) else targets:
        if isinstance(target, str):
            sets += [(node,) for node in lookup(target)]
        else:
            sets.append(tuple(dict.fromkeys(node for name in target for node in lookup(name))))
    if not any(sets):
        raise InputError('There is nothing to patch or ablate. Name a component, such as "head*".')
    return [Target(nodes) for nodes in dict.fromkeys(sets) if nodes]


def random_controls(
    targets: Sequence[Target], lookup: Lookup, count: int, rng: np.random.Generator
) -> list[Target]:
    """For each set, up to `count` others with as many nodes of each kind, from outside it."""
    sets = [target for target in targets if len(target.nodes) > 1]
    if count < 0 or (count and not sets):
        raise InputError(
            'Random sets are matched to a set, such as [["head9.1", "head8.11"]]. Give one, and a '
            "count of 0 or more."
        )
    drawn = [_random_like(target, lookup, rng) for target in sets for _ in range(count)]
    return list(dict.fromkeys(drawn))


def described(targets: Sequence[tuple[Node, ...]]) -> pd.DataFrame:
    """The columns `patch`, `component`, `layer` and `head`. A set has no layer or head."""
    table = pd.DataFrame(
        {"patch": str(Target(nodes))}
        | (nodes[0]._asdict() if len(nodes) == 1 else {"component": "set"})
        for nodes in targets
    ).reindex(columns=["patch", "component", "layer", "head"])
    return table.astype({"layer": "Int64", "head": "Int64"})


def _random_like(target: Target, lookup: Lookup, rng: np.random.Generator) -> Target:
    drawn: list[Node] = []
    for component, count in Counter(node.component for node in target.nodes).items():
        others = [node for node in lookup(f"{component}*") if node not in target.nodes]
        if len(others) < count:
            raise InputError(f"Too few {component}s are left for a random set of {count}.")
        drawn += [others[i] for i in rng.choice(len(others), count, replace=False)]
    return Target(tuple(sorted(drawn)), str(target))
