"""Which speed-ups a model allows: each is tried on the model itself, against a plain pass."""

import re
from collections.abc import Callable
from dataclasses import fields, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch

from weber_mi.hooks.engine.batch import Batch, GrowingCache
from weber_mi.hooks.engine.half_precision import Hook
from weber_mi.hooks.engine.packing import Job, pack
from weber_mi.hooks.engine.reference import Logits, Reference
from weber_mi.hooks.engine.runner import Runner, Speedups
from weber_mi.hooks.errors import OutOfMemory

_PREFIX = 2
"""How many of the sample's tokens a check puts in the prefix cache."""
_CACHED_STEPS = 3
_MOST_DISTANCE = 0.1
"""Where rounding can move logits further than this, it could also hide a fault."""
_WINDOW = re.compile(r"sliding_window|window_size|attention_window_size|attention_chunk_size")


class SpeedupChecks:
    """The speed-ups that leave a model's logits as they are. One that raises an error fails too."""

    def __init__(self, runner: Runner, reference: Reference) -> None:
        self.runner = runner
        self.reference = reference
        self.window = _window(runner.config)
        """The most tokens that every block attends to. A tree's mask knows of no such limit."""
        self.fixed_rotation = _fixed_rotation(runner.config)
        """The longest sequence whose rotary embedding does not depend on the batch's longest."""
        self._tried = _candidates(runner)
        self.passed = self._search() if self._tried else Speedups()
        self._skips: dict[int, bool] = {0: True}
        self._caches: dict[Speedups, bool] = {}
        self._longest = 0

    @property
    def used(self) -> dict[str, bool]:
        """Each speed-up that could apply, and whether it has served every sequence so far."""
        allowed = self.allowed(self._longest)
        used = {name: getattr(allowed, name) for name in self._tried}
        if "tree" in used:
            used["skipped_blocks"] = all(self._skips.values())
        return used

    def allowed(self, longest: int) -> Speedups:
        """The speed-ups for sequences of up to that many tokens."""
        self._longest = max(self._longest, longest)
        if longest > self.fixed_rotation:
            return replace(self.passed, padding=False, tree=False, prefix_cache=False)
        if longest > self.window:
            return replace(self.passed, tree=False, prefix_cache=False)
        return self.passed

    def row_width(self, wanted: int) -> int:
        """How many cells a tree may have, up to `wanted`."""
        width = min(wanted, self.runner.model.cfg.n_ctx)
        return width if width <= self.window or self._window_is_in_mask else int(self.window)

    def can_skip(self, blocks: int) -> bool:
        """Whether the stream is all that later blocks need of the first. Gemma 4's share keys."""
        if blocks not in self._skips:
            decoder = self.runner.kind == "decoder"
            self._skips[blocks] = decoder and self._agrees(partial(self._skipping, blocks))
        return self._skips[blocks]

    def can_cache(self, speedups: Speedups) -> bool:
        """Whether a text can be continued from its keys and values. A recurrent block's can't."""
        if speedups not in self._caches:
            takes_a_cache = self.runner.config is not None
            self._caches[speedups] = takes_a_cache and self._agrees(partial(self._cached, speedups))
        return self._caches[speedups]

    @cached_property
    def _window_is_in_mask(self) -> bool:
        """Whether a row may be wider than the window. GPT-Neo applies its window by column."""
        return self._agrees(partial(self._packed, self.passed, int(self.window)))

    def _search(self) -> Speedups:
        """Find the speed-ups that pass: all at once, as in most models, or else one by one."""
        everything = Speedups(**dict.fromkeys(self._tried, True))
        if self._agrees(partial(self._packed, everything)):
            return everything
        passed = Speedups()
        builds_on = {"tree": "padding", "prefix_cache": "tree"}
        for name in self._tried:
            more = replace(passed, **{name: True})
            possible = name not in builds_on or getattr(passed, builds_on[name])
            if possible and more != everything and self._agrees(partial(self._packed, more)):
                passed = more
        return passed

    def _agrees(self, run: Callable[[], Logits]) -> bool:
        try:
            with self.runner.on_trial():
                return self.reference.agrees(run(), at_most=_MOST_DISTANCE)
        except OutOfMemory:
            raise
        except Exception:
            return False

    def _packed(self, speedups: Speedups, gap: int = 0) -> Logits:
        """The sample's logits, from a row that also holds tokens which must not affect it.

        In a tree, each token of the sample comes after a branch of others, and its third after
        `gap` more. Without a tree, the others follow the sample. It is read in the second of two
        rows, since a single row would hide a mistaken axis.
        """
        runner = self.runner
        tokens = self.reference.tokens
        # Rows are in sorted order, so a branch that begins with this comes before the sample's.
        other = min(tokens[1:]) - 1
        stops = range(_PREFIX + 1, len(tokens) + 1)
        jobs = [Job(tokens[:stop]) for stop in stops]
        if speedups.tree:
            jobs += [Job((*tokens[: stop - 1], other)) for stop in stops]
            jobs.append(Job((*tokens[:_PREFIX], other, other, other)))
            # Different edit numbers keep equal tokens in different cells.
            jobs += [Job((*tokens[:_PREFIX], other), _PREFIX, edit) for edit in range(gap)]
        elif speedups.padding:
            jobs.append(Job((*tokens, *[other] * 5)[: runner.model.cfg.n_ctx]))
        rows = pack(jobs, "tree" if speedups.tree else "chain", 2 * len(tokens) + gap)

        def forward(batch: Batch, hooks: list[Hook]) -> Any:
            return runner.forward(batch, speedups, hooks)

        cache = None
        if speedups.prefix_cache:
            cache = runner.prefix_cache(tokens[:_PREFIX], (), forward)
        batch = Batch(rows * 2, jobs, cache)
        logits = forward(batch, runner.reading(batch, speedups))[0]
        read_of = dict(zip(*batch.endings, strict=True))
        return torch.stack([logits[read_of[job]] for job in range(len(stops))])

    def _cached(self, speedups: Speedups) -> Logits:
        """Return the logits of the sample's last tokens, each from a pass of its own."""
        tokens = self.reference.tokens
        cache = GrowingCache()
        logits = []
        for length in range(max(len(tokens) - _CACHED_STEPS, 1), len(tokens) + 1):
            jobs = [Job(tokens[:length])]
            batch = Batch(pack(jobs, "none", 0), jobs, cache)
            logits.append(
                self.runner.forward(batch, speedups, self.runner.reading(batch, speedups))
            )
        return torch.cat(logits)[:, 0]

    def _skipping(self, blocks: int) -> Logits:
        entry = self.runner.site(blocks)
        stream = self.reference.streams[entry]

        def restore(values: torch.Tensor, hook: Any) -> torch.Tensor:
            return values.clone().copy_(stream.expand(2, *stream.shape[1:]))

        batch = self.reference.batch(copies=2)
        speedups = Speedups(fused=self.passed.fused)
        return self.runner.forward(batch, speedups, [(entry, restore)], (), blocks)[1]


def _candidates(runner: Runner) -> list[str]:
    """The names of the speed-ups that this kind of model could take on its device."""
    if runner.kind != "decoder":
        return []
    if runner.config is None:
        # A HookedTransformer takes neither a tree's mask nor a transformers cache.
        return ["padding"]
    possible = {
        # On other devices, fused attention is not known to compute its scores in FP32.
        "fused": runner.device.type in ("cpu", "cuda") and any(runner.fusable),
        "cpu_kernels": runner.on_cpu_in_fp32 and bool(runner.stand_ins),
    }
    return [field.name for field in fields(Speedups) if possible.get(field.name, True)]


def _settings(config: Any) -> dict[str, Any]:
    return vars(config.get_text_config()) if config is not None else {}


def _window(config: Any) -> float:
    """The shortest attention window of any block, in tokens."""
    sizes = (size for name, size in _settings(config).items() if _WINDOW.fullmatch(name))
    return min((size for size in sizes if isinstance(size, int) and size > 0), default=np.inf)


def _fixed_rotation(config: Any) -> float:
    """The length beyond which a batch gets other rotary frequencies, as in Phi-3's "longrope"."""
    rope = _settings(config).get("rope_parameters") or {}
    if rope.get("rope_type") != "longrope":
        return np.inf
    return rope["original_max_position_embeddings"]
