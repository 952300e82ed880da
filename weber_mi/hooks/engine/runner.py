"""One forward pass of a model, with hooks attached and with any speed-ups that it allows."""

import warnings
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from operator import attrgetter
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor

from weber_mi.core import nodes
from weber_mi.core.errors import InputError
from weber_mi.core.layers import site
from weber_mi.hooks.engine import cpu_kernels, half_precision
from weber_mi.hooks.engine.attention import FusableAttention, fusable
from weber_mi.hooks.engine.batch import Batch, Cells, PrefixCache
from weber_mi.hooks.engine.devices import (
    Budget,
    batch_budget,
    free_bytes,
    input_device,
    out_of_memory,
)
from weber_mi.hooks.engine.half_precision import Hook
from weber_mi.hooks.engine.packing import Job, pack
from weber_mi.hooks.errors import OutOfMemory
from weber_mi.hooks.kinds import kind_of
from weber_mi.hooks.text.encoding import Tokens


@dataclass(frozen=True)
class Speedups:
    """The savings that a pass makes. With none, it is TransformerLens's own forward pass."""

    padding: bool = False
    """A sequence may be followed in its row by more tokens, or by padding."""
    tree: bool = False
    """A row may branch, under a tree-shaped attention mask."""
    prefix_cache: bool = False
    """What all the rows of a tree begin with runs once."""
    fused: bool = False
    """Attention is one kernel, in each block where no hook needs its insides."""
    last_mlp: bool = False
    """The last MLP runs only at the tokens that are read."""
    cpu_kernels: bool = False
    """On a CPU in FP32, linear layers and GELU use the quickest kernels that it has."""


class _Captured(Exception):
    """Ends a forward pass early. `stop_at_layer` differs between TransformerLens versions."""


class Runner:
    """A TransformerBridge or a HookedTransformer, with what each pass needs to know about it."""

    def __init__(self, model: Any) -> None:
        self.model = model
        self.n_blocks = model.cfg.n_layers
        self.config: Any = getattr(getattr(model, "original_model", None), "config", None)
        self.kind = kind_of(self.config)
        self.points: dict[str, Any] = dict(model.hook_dict)
        self.fp32_attention = True
        """Whether the model can take `attention_in_fp32`. Its `Reference` finds that out."""
        self._distinct_points = set(self.points.values())

    @property
    def dtype(self) -> torch.dtype:
        return self.model.cfg.dtype

    @property
    def device(self) -> torch.device:
        return input_device(self.model)

    @property
    def on_cpu_in_fp32(self) -> bool:
        return self.device.type == "cpu" and self.dtype == torch.float32

    @property
    def has_user_hooks(self) -> bool:
        return any(map(_user_hooks, filter(attrgetter("_forward_hooks"), self._distinct_points)))

    def site(self, layer: int) -> str:
        """The hook of a layer. An encoder-decoder's layers are those of its encoder."""
        return self.in_stack(site(layer, self.n_blocks))

    def in_stack(self, name: str) -> str:
        """The name of a block's hook point in the blocks that are read and edited."""
        return nodes.ENCODER + name if self.kind == "encoder-decoder" else name

    def budget(self, longest: int) -> Budget:
        """What a batch may hold now, on the fullest of the model's devices."""
        spread = getattr(getattr(self.model, "original_model", None), "hf_device_map", {})
        cards = {torch.device("cuda", i) for i in spread.values() if isinstance(i, int)}
        free = min(map(free_bytes, cards or [self.device]))
        return batch_budget(self.model.cfg, free, self.device.type == "cpu", longest)

    def has_room(self, n_bytes: int) -> bool:
        """Whether the model's device can hold that much, and still have most of its free memory."""
        return n_bytes <= free_bytes(self.device) // 4

    def forward(
        self,
        batch: Batch,
        speedups: Speedups,
        hooks: Sequence[Hook],
        user_hooks: Sequence[Hook] = (),
        skipped: int = 0,
    ) -> Float[Tensor, "batch pos vocab"]:
        """The logits of a batch. The first `skipped` blocks only pass their input on."""
        model = self.model
        device = self.device
        if model.training and self.config is not None:
            raise InputError("The model is in training mode, with dropout on. Call model.eval().")
        options: dict[str, Any] = {}
        if speedups.tree:
            options |= batch.tree_inputs(self.dtype, device)
        if self.kind == "encoder-decoder":
            options |= batch.decoder_inputs(self.config.decoder_start_token_id, device)
        if self.config is not None:
            options |= {"use_cache": False, "past_key_values": batch.cache}
        with ExitStack() as stack:
            hooks = [*hooks, *self._prepare(stack, speedups, hooks, skipped)]
            return self._call(batch.input_ids(device), hooks, user_hooks, options)

    def visit(
        self,
        names: Sequence[str],
        use: Callable[[str, Tensor], None],
        forward: Callable[[list[Hook]], object],
    ) -> None:
        """Give `use` the value of each hook point in a `forward` pass, and stop after the last."""
        waiting = set(names)

        def reach(name: str, tensor: Tensor, hook: Any) -> None:
            use(name, tensor)
            waiting.discard(name)
            if not waiting:
                raise _Captured

        with suppress(_Captured), torch.no_grad():
            forward([(name, partial(reach, name)) for name in waiting])
        if waiting:
            raise never_computed(min(waiting))

    def prefix_cache(
        self,
        prefix: Tokens,
        until: Sequence[str],
        forward: Callable[[Batch, list[Hook]], object],
    ) -> PrefixCache:
        """The keys and values of `prefix`, as far as the hook points `until` or else the end."""
        jobs = [Job(prefix)]
        batch = Batch(pack(jobs, "none", 0), jobs)
        batch.cache = cache = PrefixCache(len(prefix))
        names = until or [self.site(self.n_blocks)]
        self.visit(names, lambda name, tensor: None, partial(forward, batch))
        return cache

    def reading(self, batch: Batch, speedups: Speedups, edited: Sequence[str] = ()) -> list[Hook]:
        """Hooks that make a pass compute logits at its reads alone, as one row.

        They come before any edit, so that an edit of the last MLP's output sees every token.
        """
        hooks: list[Hook] = []
        if speedups.last_mlp and not self._within_last_mlp & {self.points[n] for n in edited}:
            hooks += _only_at(batch.reads, self.n_blocks - 1)
        return [*hooks, (nodes.UNEMBEDDING_INPUT, lambda t, hook: batch.answers.take("", t)[None])]

    @contextmanager
    def on_trial(self) -> Iterator[None]:
        """Run the bare model in silence: without gradients, warnings or the user's hooks.

        Running out of memory is an error, since it says nothing of what was tried.
        """
        with ExitStack() as stack, warnings.catch_warnings(action="ignore"), torch.no_grad():
            for point in self._distinct_points:
                if theirs := _user_hooks(point):
                    rest = {k: hook for k, hook in point._forward_hooks.items() if k not in theirs}
                    _override(stack, point, "_forward_hooks", OrderedDict(rest))
            try:
                yield
            except (RuntimeError, MemoryError) as error:
                if out_of_memory(error):
                    raise OutOfMemory(self.device) from error
                raise

    def _prepare(
        self, stack: ExitStack, speedups: Speedups, hooks: Sequence[Hook], skipped: int
    ) -> list[Hook]:
        """Put a pass's speedups in place until `stack` closes. Returns the hooks that it needs."""
        half = self.dtype.itemsize < 4
        guards = []
        hooked = {self.points[name] for name, _ in hooks}
        for block in range(skipped):
            # TransformerLens's `start_at_layer` would still run these blocks.
            output = self.points[nodes.in_block(block, nodes.BLOCK_OUTPUT)]
            _override(stack, self.model.blocks[block], "forward", partial(_pass_on, output))
        for block in range(skipped, self.n_blocks):
            attention = self.fusable[block] if speedups.fused else None
            if attention and hooked.isdisjoint(attention.inner):
                _override(stack, attention.bridge, "forward", attention.own)
                _override(stack, attention.own, "config", attention.config)
            elif half and self.fp32_attention:
                guards += half_precision.attention_in_fp32(block, self.points, self.model.cfg)
        if speedups.cpu_kernels and self.on_cpu_in_fp32 and not torch.is_grad_enabled():
            for layer, quicker in self.stand_ins.items():
                _override(stack, layer, "forward", quicker)
        unembed = self.model.unembed
        if half and self.kind != "encoder" and half_precision.is_plain(unembed):
            _override(stack, unembed, "forward", partial(half_precision.unembed_in_fp32, unembed))
        return guards

    def _call(
        self,
        ids: Int[Tensor, "batch pos"],
        hooks: Sequence[Hook],
        user_hooks: Sequence[Hook],
        options: dict[str, Any],
    ) -> Float[Tensor, "batch pos vocab"]:
        if user_hooks:
            with self._checked(user_hooks) as checked:
                return self.model.run_with_hooks(ids, fwd_hooks=[*checked, *hooks], **options)
        # `run_with_hooks` would list every hook point of the model again on each pass.
        with ExitStack() as stack:
            for name, hook in hooks:
                point = self.points[name]
                point.add_hook(hook)
                stack.callback(_remove_last_hook, point)
            return self.model(ids, **options)

    @contextmanager
    def _checked(self, user_hooks: Sequence[Hook]) -> Iterator[list[Hook]]:
        """A user's hooks for one pass. One that would do nothing is refused."""
        points = self.model.hook_dict
        idle = dict[int, str]()

        def call(index: int, values: Tensor, hook: Any) -> Tensor | None:
            idle.pop(index, None)
            return user_hooks[index][1](values, hook=hook)

        for index, (name, _) in enumerate(user_hooks):
            matched = any(map(name, points)) if callable(name) else name in points
            if not matched:
                what = "a filter that matches" if callable(name) else f"the name {name!r}, which is"
                raise InputError(
                    f"hooks[{index}] has {what} no hook point of this model. "
                    f"lm.model.hook_dict lists them, such as {self.site(0)!r}."
                )
            idle[index] = f"what hooks[{index}] names"
        yield [(name, partial(call, index)) for index, (name, _) in enumerate(user_hooks)]
        if idle:
            raise never_computed(min(idle.values()))

    @cached_property
    def fusable(self) -> list[FusableAttention | None]:
        """Each block's attention, if a fused kernel can stand in for it."""
        return [fusable(block) for block in self.model.blocks]

    @cached_property
    def stand_ins(self) -> dict[torch.nn.Module, Callable[[Tensor], Tensor]]:
        """The layers for which a CPU has a quicker kernel."""
        return cpu_kernels.stand_ins(self.model)

    @cached_property
    def _within_last_mlp(self) -> set[Any]:
        last = self.n_blocks - 1
        output = self.points[nodes.in_block(last, nodes.MLP_OUTPUT)]
        return set(self.model.blocks[last].mlp.modules()) - {output}


def never_computed(name: str) -> InputError:
    """The error for a hook point that a forward pass does not reach."""
    return InputError(f"This model never computes {name}. Use another component.")


def _user_hooks(point: Any) -> set[int]:
    """The ids of a hook point's hooks, but for those by which TransformerLens wires it up."""
    wiring = {
        handle.hook.id
        for handle in point.fwd_hooks
        if handle.is_permanent
        and getattr(handle.user_hook, "__module__", "").startswith("transformer_lens.")
    }
    return set(point._forward_hooks) - wiring


def _remove_last_hook(point: Any) -> None:
    point.fwd_hooks.pop().hook.remove()


def _override(stack: ExitStack, module: Any, name: str, value: Any) -> None:
    """Set an attribute until `stack` closes. A bridge's `setattr` would pass it to its original."""
    attributes = vars(module)
    if name in attributes:
        stack.callback(attributes.__setitem__, name, attributes[name])
    else:
        stack.callback(attributes.pop, name)
    attributes[name] = value


def _pass_on(output: Any, stream: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    return output(stream)


def _only_at(cells: Cells, block: int) -> list[Hook]:
    """Hooks that run a block's MLP at these cells alone. Elsewhere its output is zero."""

    def scatter(output: Tensor, hook: Any) -> Tensor:
        return cells.put("", output.new_zeros(*cells.batch.ids.shape, output.shape[-1]), output[0])

    return [
        (nodes.in_block(block, nodes.MLP_INPUT), lambda t, hook: cells.take("", t)[None]),
        (nodes.in_block(block, nodes.MLP_OUTPUT), scatter),
    ]
