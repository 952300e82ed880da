"""The forward passes that some jobs take: what they share, and how they fall into batches."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from jaxtyping import Float
from torch import Tensor

from weber_mi.core import journal, progress
from weber_mi.core.errors import InputError, NotApplicable
from weber_mi.core.nodes import UNEMBEDDING_INPUT
from weber_mi.hooks.engine.batch import Batch, PrefixCache
from weber_mi.hooks.engine.devices import explained_dtype_errors, out_of_memory
from weber_mi.hooks.engine.half_precision import Hook
from weber_mi.hooks.engine.packing import (
    Endings,
    Job,
    Row,
    Sharing,
    common_prefix,
    next_batch,
    pack,
)
from weber_mi.hooks.engine.runner import Speedups
from weber_mi.hooks.engine.speedups import SpeedupChecks
from weber_mi.hooks.errors import OutOfMemory


class Passes:
    """The batches of some jobs, under the speed-ups that the model and the user's hooks allow.

    A job is read at the last of its `tokens`, which may be only a prefix of its whole `text`. Jobs
    are packed into rows, in which they share their common tokens, and a batch is some rows. The
    jobs of different `groups`, which are lists of their numbers, never share a batch.
    """

    def __init__(
        self,
        checks: SpeedupChecks,
        jobs: Sequence[Job],
        user_hooks: Sequence[Hook] = (),
        groups: Sequence[Sequence[int]] | None = None,
    ) -> None:
        self.checks = checks
        self.runner = checks.runner
        self.user_hooks = user_hooks
        decoder = self.runner.kind == "decoder"
        context = self.runner.model.cfg.n_ctx
        self.jobs = jobs
        # In a decoder, no token depends on the text after it.
        self.longest = max(
            (len(job.tokens if decoder else job.sequence) for job in jobs), default=0
        )
        if self.longest > context:
            raise InputError(
                f"A prompt has {self.longest} tokens, but the model reads at most {context}. "
                "Shorten it."
            )
        # Some models, such as Phi-3, change their RoPE scaling for texts beyond this length.
        switch = checks.fixed_rotation
        if switch < context and any(len(job.tokens) <= switch < len(job.text) for job in jobs):
            raise NotApplicable(
                f"This model rotates every token in another way once a text has over {switch} "
                "tokens, so its earlier tokens can't be read or edited in one. Shorten the prompt."
            )
        # A user's hook may index positions, so it must see each sequence alone and unpadded.
        self.hooked = bool(user_hooks) or self.runner.has_user_hooks
        self.speedups = Speedups() if self.hooked else checks.allowed(self.longest)
        self.budget = self.runner.budget(self.longest)
        prefix = common_prefix(self.jobs) if self.speedups.prefix_cache else 0
        # The most tokens in a row that is a prefix tree. Other rows hold one sequence each. Even
        # the longest prompt gets room for some branches, or each of them would run it again.
        wanted = max(prefix + self.budget.row, self.longest + self.budget.row // 2)
        width = checks.row_width(wanted) if self.speedups.tree else 0
        groups = [range(len(jobs))] if groups is None else groups
        self.rows = [pack(jobs, self.sharing, width, members, decoder) for members in groups]
        saved = prefix * (sum(map(len, self.rows)) - 1)
        self.cached = prefix if saved > self.budget.overhead else 0
        """How many of the first tokens run once, apart from the batches."""

    @property
    def sharing(self) -> Sharing:
        """Say what may share a row: any common prefix, a sequence's own prefixes, or nothing."""
        if self.speedups.tree:
            return "tree"
        two_way = self.runner.kind != "decoder"
        return "chain" if self.speedups.padding or (two_way and not self.hooked) else "none"

    def each(
        self,
        run: Callable[[Batch, int], None],
        kept: journal.Entry | None,
        reads: int,
        *,
        until: Sequence[str] = (),
        held: int = 1,
    ) -> None:
        """Call `run` with each batch that isn't `kept`, and with the number of its group.

        A batch is limited by its tokens, and to `reads` positions whose outputs are kept. `run`
        unembeds, unless it stops once the hook points of `until` are computed. `held` is the number
        of blocks whose activations are in memory at once. Batches are halved once one runs out of
        memory.
        """
        tokens = self.budget.tokens // held
        done = 0
        total = sum(map(self._size, self.rows))
        cache: PrefixCache | None = None
        for group, packed in enumerate(self.rows):
            rows = sorted(packed, key=lambda row: row.shape)
            while rows:
                progress.advance(done, total)
                chosen = next_batch(rows, self.speedups.padding, tokens, reads, self.cached)
                try:
                    with explained_dtype_errors(self.runner.device, self.runner.dtype):
                        if self.cached and cache is None:
                            prefix = self.jobs[0].tokens[: self.cached]
                            cache = self.runner.prefix_cache(prefix, until, self.forward)
                        batch = Batch(chosen, self.jobs, cache)
                        # A user's hook may do anything, such as collect values, so it always runs.
                        if kept and not self.hooked:
                            kept.once(batch.endings.jobs, partial(run, batch, group))
                        else:
                            run(batch, group)
                except (RuntimeError, MemoryError) as error:
                    if not out_of_memory(error):
                        raise
                    if len(chosen) == 1:
                        raise OutOfMemory(self.runner.device) from error
                    tokens = self._size(chosen) // 2
                else:
                    del rows[-len(chosen) :]  # `next_batch` takes the widest rows, from the end.
                    done += self._size(chosen)
        progress.advance(total, total)

    def forward(
        self, batch: Batch, hooks: Sequence[Hook], skipped: int = 0
    ) -> Float[Tensor, "batch pos vocab"]:
        return self.runner.forward(batch, self.speedups, hooks, self.user_hooks, skipped)

    def logits_in_chunks(
        self, batch: Batch, hooks: Sequence[Hook], skipped: int
    ) -> Iterator[tuple[Endings, Float[Tensor, "read vocab"]]]:
        """Run a batch once, and unembed as many of its reads at a time as the budget allows.

        `hooks` must include the runner's `reading`. Each later chunk takes the place of one token's
        final activation, so the model still applies its own scaling or soft-capping to the logits.
        """
        size = max(self.budget.logits, 1)
        waiting: list[Tensor] = []

        def hold_back(states: Tensor, hook: Any) -> Tensor:
            first, *later = states.split(size, dim=1)
            waiting.extend(later)
            return first

        all_hooks = [*hooks, (UNEMBEDDING_INPUT, hold_back)]
        yield batch.endings.within(0, size), self.forward(batch, all_hooks, skipped)[0]
        for start in range(size, len(batch.reads.rows), size):
            yield batch.endings.within(start, start + size), self._unembedded(waiting.pop(0))

    def _unembedded(self, states: Float[Tensor, "1 read width"]) -> Float[Tensor, "read vocab"]:
        one_token = [Job(self.jobs[0].tokens[:1])]
        batch = Batch(pack(one_token, "none", 0), one_token)
        blocks = self.runner.n_blocks
        skipped = blocks if self.checks.can_skip(blocks) else 0
        hooks: list[Hook] = [(UNEMBEDDING_INPUT, lambda values, hook: states)]
        return self.runner.forward(batch, replace(self.speedups, tree=False), hooks, (), skipped)[0]

    def _size(self, rows: list[Row]) -> int:
        return sum(row.width - self.cached for row in rows)
