"""Read one growing sequence token by token, from a key-value cache where the model allows one."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from jaxtyping import Float
from torch import Tensor

from weber_mi.core import progress
from weber_mi.hooks.engine.batch import Batch, GrowingCache
from weber_mi.hooks.engine.devices import explained_dtype_errors, out_of_memory
from weber_mi.hooks.engine.executor import Executor, editing
from weber_mi.hooks.engine.half_precision import Hook
from weber_mi.hooks.engine.interventions import Intervention
from weber_mi.hooks.engine.packing import Job, pack
from weber_mi.hooks.engine.runner import Speedups, never_computed
from weber_mi.hooks.errors import OutOfMemory, not_finite


class Decoder:
    """Gives the logits after a sequence of up to `longest` tokens, which grows from call to call.

    Without a cache, each call runs the whole sequence. So it is for a model that fails the cache's
    check, and for one with hooks attached to it, which may index positions.
    """

    def __init__(
        self,
        executor: Executor,
        longest: int,
        hooks: Sequence[Hook],
        intervention: Intervention | None,
        *,
        cache: bool,
    ) -> None:
        self.executor = executor
        self.hooks = hooks
        self.intervention = intervention
        checks = executor.speedups
        passed = Speedups() if hooks else checks.passed
        self.speedups = replace(passed, padding=False, tree=False, prefix_cache=False)
        may_cache = cache and longest <= checks.fixed_rotation
        may_cache = may_cache and not executor.runner.has_user_hooks
        self.cache = GrowingCache() if may_cache and checks.can_cache(self.speedups) else None

    def next_logits(self, job: Job) -> Float[Tensor, " vocab"]:
        """Return the next token's logits, up to a constant."""
        if self.cache is None:
            return self._from_the_start(job)
        device = self.executor.device
        try:
            with torch.no_grad(), explained_dtype_errors(device, self.executor.dtype):
                logits = self._from_the_cache(job)
        except (RuntimeError, MemoryError) as error:
            if out_of_memory(error):
                raise OutOfMemory(device) from error
            raise
        # A hook may ban tokens with -inf, but the likeliest must be finite.
        if not logits.max().isfinite():
            raise not_finite("A logit", self.executor.dtype)
        return logits

    def _from_the_start(self, job: Job) -> Float[Tensor, " vocab"]:
        tables: list[Tensor] = []
        with progress.listening(None):
            self.executor.next_tokens(
                [job], lambda _, logp: tables.append(logp), self.hooks, self.intervention
            )
        return tables[0][0]

    def _from_the_cache(self, job: Job) -> Float[Tensor, " vocab"]:
        runner = self.executor.runner
        edits = self.intervention.split([job])[0][0].edits if self.intervention else {}
        batch = Batch(pack([job], "none", 0), [job], self.cache)
        ours = runner.reading(batch, self.speedups, list(edits))
        waiting = set(edits)
        for name, edit in edits.items():
            ours.append(editing(name, edit, batch.edited, len(job.tokens), waiting))
        logits = runner.forward(batch, self.speedups, ours, self.hooks)
        if waiting:
            raise never_computed(min(waiting))
        return logits[0, 0]
