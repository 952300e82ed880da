"""The components that a user names, alone and in sets, and random sets to compare them with."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from weber_mi.core.arguments import require_count
from weber_mi.core.errors import InputError
from weber_mi.core.nodes import Node
from weber_mi.hooks.engine.executor import Executor

Targets = str | Sequence[str | Sequence[str]]
Lookup = Callable[[str], list[Node]]
"""From a name, which may hold a `*`, to the nodes that it matches."""
MOST_TARGETS = 20_000
MOST_RANDOM_SETS = 1000


class Target(NamedTuple):
    """Nodes that are edited together. A random set names the set that it is a control for."""

    nodes: tuple[Node, ...]
    control_for: str = ""

    def __str__(self) -> str:
        return "+".join(map(str, self.nodes))


def lookup_in(executor: Executor, without: str = "") -> Lookup:
    """Look names up among a model's nodes. All of an MLP's neurons as one are just the MLP."""
    nodes = [n for n in executor.hook_points.nodes if n.component not in ("neurons", without)]
    return cache(partial(executor.nodes, among=nodes))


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
    if len(sets) > MOST_TARGETS:
        raise InputError(
            f"That names {len(sets):,} components, and the limit is {MOST_TARGETS:,}. Take one "
            'layer at a time, as in "neuron8.*".'
        )
    return [Target(nodes) for nodes in dict.fromkeys(sets) if nodes]


def random_controls(
    targets: Sequence[Target], lookup: Lookup, count: int, rng: np.random.Generator
) -> list[Target]:
    """For each set, up to `count` others with as many nodes of each kind, from outside it."""
    require_count("random_sets", count, MOST_RANDOM_SETS)
    sets = [target for target in targets if len(target.nodes) > 1]
    if count and not sets:
        raise InputError(
            'Random sets are matched to a set, such as [["head9.1", "head8.11"]]. Give one.'
        )
    drawn = []
    for target in sets if count else ():
        pools = _pools(target, lookup)
        for _ in range(count):
            nodes: list[Node] = []
            for others, size in pools:
                nodes += [others[i] for i in rng.choice(len(others), size, replace=False)]
            drawn.append(Target(tuple(sorted(nodes)), str(target)))
    return list(dict.fromkeys(drawn))


def _pools(target: Target, lookup: Lookup) -> list[tuple[list[Node], int]]:
    """For each kind of node in a set, return the others of that kind, and how many to draw."""
    pools = []
    own = set(target.nodes)
    for component, size in Counter(node.component for node in target.nodes).items():
        every = lookup("neuron*.*" if component == "neurons" else f"{component}*")
        others = [node for node in every if node not in own]
        if len(others) < size:
            raise InputError(f"Too few of {component!r} are left for a random set of {size}.")
        pools.append((others, size))
    return pools


def described(targets: Sequence[tuple[Node, ...]]) -> pd.DataFrame:
    """Tabulate each `patch`, its `component` and, but for a set, `layer`, `head` or `neuron`."""
    rows = []
    for nodes in targets:
        row: dict[str, str | int | None] = {"patch": str(Target(nodes)), "component": "set"}
        row |= {"layer": None, "head": None}
        if len(nodes) == 1 and nodes[0].component == "neurons":
            row |= {"component": "neuron", "layer": nodes[0].layer, "neuron": nodes[0].head}
        elif len(nodes) == 1:
            row |= nodes[0]._asdict()
        rows.append(row)
    table = pd.DataFrame(rows)
    return table.astype(dict.fromkeys(table.columns[2:], "Int64"))
