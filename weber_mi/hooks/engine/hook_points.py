"""Which hook points of a model can be read and edited: each is tried before it is first used.

A name is no evidence. Qwen3.5's `hook_q` holds gates between its queries, and Gemma 4's
`hook_pattern` fires after the pattern has been used.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor

from weber_mi.core import nodes
from weber_mi.core.errors import NotApplicable, unknown
from weber_mi.core.nodes import COMPONENTS, PER_HEAD, Node, in_block, is_pattern
from weber_mi.hooks.engine.half_precision import Hook
from weber_mi.hooks.engine.reference import Reference
from weber_mi.hooks.engine.runner import Runner, Speedups

Values = dict[str, Tensor]
Change = Callable[[Tensor], Tensor]

_FEEDS_A_HEAD = tuple(component for component in PER_HEAD if component != "head")
"""The components of a head from which its output is computed."""


class HookChecks:
    """The parts that a model has, and the refusal of those that are not what their names say.

    An edit's path is traced with NaN, which reaches all that depends on it whatever the weights
    and the dtype. Each block gets its unedited input, so one pass tries them all.
    """

    def __init__(self, runner: Runner, reference: Reference, fused: bool) -> None:
        self.runner = runner
        self.reference = reference
        self.speedups = Speedups(fused=fused)
        self.blocks = range(runner.n_blocks)
        every = (Node(part, i) for part in COMPONENTS for i in self.blocks)
        self._node_at = {
            self.name(node): node for node in (*every, Node("resid", len(self.blocks)))
        }
        self._shapes: dict[str, tuple[int, ...] | None] = {
            name: tuple(stream.shape) for name, stream in reference.streams.items()
        }
        self._inert: dict[str, set[int]] = {}

    def name(self, node: Node) -> str:
        """The name of a node's hook point."""
        return self.runner.in_stack(node.hook(len(self.blocks)))

    @cached_property
    def nodes(self) -> list[Node]:
        """Every node of the model. A block without attention has no heads."""
        self._measure(self._node_at)
        present = []
        for component in COMPONENTS:
            for name, node in self._node_at.items():
                if node.component != component or not self._has(name, node):
                    continue
                if component in PER_HEAD:
                    present += [node._replace(head=head) for head in range(self._heads(node))]
                else:
                    present.append(node)
        return present

    def units(self, name: str) -> int:
        """Count the heads, groups or neurons that a hook point holds."""
        self.require_readable([name])
        shape = self._shapes[name] or ()
        return shape[1 if is_pattern(name) else 2]

    def require_readable(self, names: Iterable[str]) -> None:
        """Refuse hook points that don't hold, for each token, what we take them to."""
        names = list(names)
        self._measure(names)
        for name in names:
            if fault := self._misshapen(name):
                raise self._refusal(name, "read or edited", fault)

    def require_editable(self, names: Iterable[str]) -> None:
        """Refuse hook points that are unreadable, or where an edit would not reach all it must."""
        names = list(names)
        self.require_readable(names)
        for name in names:
            if not (node := self._node_at.get(name)):
                continue
            if node.component not in self._inert:
                self._inert[node.component] = self._try_edits(node.component)
            if node.layer in self._inert[node.component]:
                raise self._refusal(name, "edited", "a write there lacks the effect that it should")

    def writers(self, first_block: int) -> dict[str, int]:
        """The hook points of all that adds to the stream from a block on, with their blocks.

        While they are held still, a change of the stream must pass through unchanged.
        """
        if leaks := [block for block in self._leaking if block >= first_block]:
            raise NotApplicable(
                f"A path can't be patched through block {leaks[0]} of this model, which writes to "
                "the residual stream in a way that TransformerLens's hooks can't freeze. Leave out "
                "`to`."
            )
        return {name: block for name, block in self._writers.items() if block >= first_block}

    def _refusal(self, name: str, use: str, fault: str) -> NotApplicable:
        node = self._node_at.get(name)
        what = f"{node} (TransformerLens's {name})" if node else name
        return NotApplicable(
            f"{what} can't be {use} in this model: {fault}. Use another component."
        )

    def _inside(self, block: int, inner: str) -> str:
        return self.runner.in_stack(in_block(block, inner))

    def _shape_of(self, component: str, block: int) -> tuple[int, ...] | None:
        name = self.name(Node(component, block))
        self._measure([name])
        return self._shapes[name]

    def _has(self, name: str, node: Node) -> bool:
        """Whether a block has this part at all. Some reuse the keys of an earlier block."""
        # In a block with attention, a hook point that is missing is refused, not passed over.
        attends = self._inside(node.layer, nodes.ATTENTION_OUTPUT) in self.runner.points
        essential = node.component in ("query", "pattern", "head")
        return name in self.runner.points or (attends and essential)

    def _heads(self, node: Node) -> int:
        """How many heads a block has or, for keys and values, how many groups."""
        grouped = node.component in ("key", "value")
        shape = self._shape_of(node.component if grouped else "head", node.layer)
        return shape[2] if shape and len(shape) == 4 else self.runner.model.cfg.n_heads

    def _measure(self, names: Iterable[str]) -> None:
        """Find the shapes of hook points. One that does not fire exactly once has none."""
        wanted = set(names) - set(self._shapes)
        if not wanted:
            return
        if strange := wanted - set(self._node_at) - set(self.runner.points):
            one_of_each_component = list(self._node_at)[:: len(self.blocks)]
            raise unknown("hook point", min(strange), one_of_each_component)
        wanted |= set(self._node_at) - set(self._shapes)
        fired: dict[str, list[Any]] = defaultdict(list)

        def note(name: str, values: Any, hook: Any) -> None:
            fired[name].append(tuple(getattr(values, "shape", ())))

        self._run([(name, partial(note, name)) for name in wanted & set(self.runner.points)])
        self._shapes |= {name: fired[name][0] if len(fired[name]) == 1 else None for name in wanted}

    def _misshapen(self, name: str) -> str | None:
        """What is wrong with the shape of a hook point, if anything."""
        shape = self._shapes[name]
        node = self._node_at.get(name)
        length = len(self.reference.tokens)
        if shape is None:
            return "TransformerLens does not compute it once in each pass"
        if is_pattern(name):
            fits = len(shape) == 4 and (shape[0], *shape[2:]) == (1, length, length)
        else:
            fits = len(shape) >= 3 and shape[:2] == (1, length)
        if fits and node:
            fits = self._fits_node(node, shape)
        return None if fits else f"for {length} tokens, it has the unexpected shape {shape}"

    def _fits_node(self, node: Node, shape: tuple[int, ...]) -> bool:
        if node.component not in PER_HEAD:
            width = shape[-1] if node.component == "neurons" else self.runner.model.cfg.d_model
            return shape[2:] == (width,)
        if len(shape) != 4:
            return False
        heads = self._heads(Node("head", node.layer))
        if node.component == "pattern":
            return shape[1] == heads
        if node.component == "query":
            return shape[2] == heads
        if node.component == "head":
            pattern = self._shape_of("pattern", node.layer)
            return pattern is None or pattern[1] == heads
        # Where a block has no values of its own, one projection serves as both, and neither
        # could be patched alone.
        other = self._shape_of("value" if node.component == "key" else "key", node.layer)
        return other is not None and other[2] == shape[2] and heads % shape[2] == 0

    def _try_edits(self, component: str) -> set[int]:
        """The layers at which an edit of this component does not act as we assume."""
        ours = {name: node for name, node in self._node_at.items() if node.component == component}
        self._measure(ours)
        sources = {name: node for name, node in ours.items() if not self._misshapen(name)}
        targets = {name: self._downstream(node) for name, node in sources.items()}
        # The last head, so that a wrong split into heads or groups shows.
        spoilt = {name: partial(_spoil, node.component) for name, node in sources.items()}
        clean, changed = self._before_and_after(targets.values(), lambda clean: spoilt)
        inert = set()
        for name, node in sources.items():
            before = clean.get(targets[name])
            after = changed.get(targets[name])
            if before is not None and after is not None and component in _FEEDS_A_HEAD:
                before = before[:, :, -1]
                after = after[:, :, -1]
            if not _changed(before, after):
                inert.add(node.layer)
        return inert | (self._holding_the_stream(sources) if component == "mlp" else set())

    def _downstream(self, node: Node) -> str:
        """The nearest hook point that must depend on a node."""
        if node.layer == len(self.blocks):
            return nodes.UNEMBEDDING_INPUT
        if node.component in _FEEDS_A_HEAD:
            return self.name(Node("head", node.layer))
        return self._inside(node.layer, nodes.BLOCK_OUTPUT)

    def _holding_the_stream(self, mlps: Mapping[str, Node]) -> set[int]:
        """The blocks in which the MLP's hook point holds the whole stream, not just its part."""
        outputs = {node.layer: self._downstream(node) for node in mlps.values()}

        def changes(clean: Values) -> dict[str, Change]:
            inputs = {self.runner.site(block): partial(_spoil, "resid") for block in outputs}
            return {**inputs, **{name: partial(_hold, clean[name]) for name in mlps}}

        clean, changed = self._before_and_after(outputs.values(), changes, also=mlps)
        return {
            block for block, name in outputs.items() if not _changed(clean[name], changed[name])
        }

    @cached_property
    def _writers(self) -> dict[str, int]:
        names = {
            name: block
            for block in self.blocks
            for name in (
                *(self.name(Node(part, block)) for part in ("head", "mlp")),
                *(self._inside(block, inner) for inner in nodes.OTHER_WRITERS),
            )
            if name in self.runner.points
        }
        self._measure(names)
        return {name: block for name, block in names.items() if not self._misshapen(name)}

    @cached_property
    def _leaking(self) -> list[int]:
        """The blocks whose output does not simply follow their input while the writers are held."""
        inputs = [self.runner.site(block) for block in self.blocks]
        outputs = [self._inside(block, nodes.BLOCK_OUTPUT) for block in self.blocks]

        def changes(clean: Values) -> dict[str, Change]:
            held = {name: partial(_hold, clean[name]) for name in self._writers}
            return {**dict.fromkeys(inputs, torch.neg), **held}

        clean, changed = self._before_and_after(outputs, changes, also=[*inputs, *self._writers])
        leaking = []
        for block, (source, target) in enumerate(zip(inputs, outputs, strict=True)):
            before = clean[target].double().cpu()
            after = changed[target].double().cpu()
            # Negating the input x changes it by -2x.
            sent = -2 * clean[source].double().cpu()
            arrived = after - before
            # A block may scale its whole output, as Gemma 4's do.
            gain = (sent * arrived).sum() / sent.square().sum()
            stray = (arrived - gain * sent).norm(dim=-1)
            size = sum(x.norm(dim=-1) for x in (gain * sent, before, after))
            if gain == 0 or not (stray <= 2 * torch.finfo(self.runner.dtype).eps * size).all():
                leaking.append(block)
        return leaking

    def _before_and_after(
        self,
        targets: Iterable[str],
        changes: Callable[[Values], Mapping[str, Change]],
        also: Iterable[str] = (),
    ) -> tuple[Values, Values]:
        """Hook points' values in a clean pass, and the `targets` in a pass with changes.

        Each target is put back once it is read, so that no change gets past it.
        """
        targets = [name for name in targets if name in self.runner.points]
        clean: Values = {}
        changed: Values = {}

        def keep(name: str, values: Tensor, hook: Any) -> None:
            clean[name] = values.clone()

        def put_back(name: str, values: Tensor, hook: Any) -> Tensor:
            changed[name] = values.clone()
            return _hold(clean[name], values)

        self._run([(name, partial(keep, name)) for name in {*targets, *also}])
        edits: list[Hook] = [(name, partial(_apply, f)) for name, f in changes(clean).items()]
        # A target is restored before it is edited, since it may be the next block's input too.
        self._run([*((name, partial(put_back, name)) for name in targets), *edits])
        return clean, changed

    def _run(self, hooks: list[Hook]) -> None:
        batch = self.reference.batch()
        with self.runner.on_trial():
            last = self.runner.reading(batch, Speedups())
            self.runner.forward(batch, self.speedups, [*hooks, *last])


def _apply(change: Change, values: Tensor, hook: Any) -> Tensor:
    return change(values)


def _hold(clean: Tensor, values: Tensor) -> Tensor:
    return clean.to(values, copy=True)


def _spoil(component: str, values: Tensor) -> Tensor:
    """NaN in place of the last head's values or, where there are no heads, of all."""
    values = values.clone()
    if component in PER_HEAD:
        values.select(1 if component == "pattern" else 2, -1).fill_(torch.nan)
    else:
        values.fill_(torch.nan)
    return values


def _changed(before: Tensor | None, after: Tensor | None) -> bool:
    """Whether NaN has arrived. Some code turns it into zeros on the way."""
    if before is None or after is None:
        return False
    # Rounding stays far below a tenth. Written with "not", NaN counts as a change too.
    return not (after.float() - before.float()).norm() <= 0.1 * before.float().norm()
