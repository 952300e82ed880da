"""What a plain pass makes of a short sample, and how far rounding alone can move that.

Every check of a model is a comparison with this. No fixed tolerance would serve: rounding moves
logits a thousand times more in BF16 than in FP32, and far more in some models than in others.
"""

from functools import partial
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from weber_mi.core.nodes import Node
from weber_mi.hooks.engine.batch import Batch
from weber_mi.hooks.engine.half_precision import Hook
from weber_mi.hooks.engine.packing import Job, pack
from weber_mi.hooks.engine.runner import Runner, Speedups
from weber_mi.hooks.errors import NotFinite, not_finite
from weber_mi.hooks.text.encoding import Tokens

Logits = Float[Tensor, "pos vocab"]
_LENGTH = 11
"""A prime, so that no axis of heads is mistaken for that of positions."""
_MARGIN, _FLOOR = 3, 3e-4
"""Logits agree within this many times the noise, or within this share of their spread."""


def sample(config: Any, vocabulary: int) -> Tokens:
    """A few ordinary tokens, after the model's BOS if it names one. Trials need no tokenizer."""
    ids = np.linspace(vocabulary // 16 + 1, vocabulary // 4 + 1, _LENGTH).astype(int)
    ids = np.random.default_rng(0).permutation(ids)
    bos = getattr(config and config.get_text_config(), "bos_token_id", None)
    if isinstance(bos, int) and 0 <= bos < vocabulary:
        ids[0] = bos
    return tuple(ids.tolist())


def distance(logits: Logits, expected: Logits) -> float:
    """How far logits lie from the expected ones, as a share of the spread over the vocabulary.

    The worst quarter of the positions is left out: at a near tie, rounding picks another expert.
    """
    logits, expected = (x.float().cpu() for x in (logits, expected))
    shares = _spread(logits - expected) / _spread(expected).clamp(min=1e-30)
    return shares.quantile(0.75).item() if shares.isfinite().all() else np.inf


def _spread(logits: Logits) -> Float[Tensor, " pos"]:
    """The mean absolute deviation. Pythia's few unused tokens would make up most of a variance."""
    return (logits - logits.median(dim=-1, keepdim=True).values).abs().mean(dim=-1)


class Reference:
    """The sample's `logits` and `streams` from a plain pass, and the `noise` of the logits.

    The noise is how far they move when each stream, query and key is off by one rounding step.
    """

    def __init__(self, runner: Runner) -> None:
        self.runner = runner
        cfg = runner.model.cfg
        self.tokens = sample(runner.config, cfg.d_vocab)[: cfg.n_ctx]
        self.streams: dict[str, Tensor] = {}
        self._tolerances: dict[torch.dtype, float] = {}
        runner.fp32_attention = True
        try:
            both = self._plain_and_jittered()
        except RuntimeError:
            if runner.dtype.itemsize >= 4:
                raise
            # Where transformers computes the attention, as for Gemma 4, dtypes can't be mixed.
            runner.fp32_attention = False
            both = self._plain_and_jittered()
        self.logits, jittered = both
        self.noise = distance(jittered, self.logits)

    def batch(self, copies: int = 1) -> Batch:
        """The sample as a batch. An encoder-decoder is also given it as its answer."""
        text = () if self.runner.kind == "decoder" else self.tokens
        answer = self.tokens[1:] if self.runner.kind == "encoder-decoder" else ()
        jobs = [Job(self.tokens + answer, text=text)]
        return Batch(pack(jobs, "none", 0) * copies, jobs)

    def agrees(
        self, logits: Logits, *, rounded_to: torch.dtype = torch.float32, at_most: float = np.inf
    ) -> bool:
        """Whether these are the logits of the sample's last positions, but for rounding.

        However large the noise, their distance may be `at_most` that.
        """
        expected = self.logits[-len(logits) :]
        tolerance = min(self.tolerance(rounded_to), at_most)
        return logits.shape == expected.shape and distance(logits, expected) <= tolerance

    def tolerance(self, rounded_to: torch.dtype) -> float:
        """The `distance` that rounding can explain. That of all-zero logits is 1."""
        if rounded_to not in self._tolerances:
            noise = self.noise + distance(self.logits.to(rounded_to), self.logits)
            self._tolerances[rounded_to] = max(_MARGIN * noise, _FLOOR)
        return self._tolerances[rounded_to]

    @property
    def overflow(self) -> NotFinite | None:
        """The error for a sample that is not finite, with which nothing can be compared."""
        if self.noise < np.inf:
            return None
        for layer, stream in enumerate(self.streams.values()):
            if not stream.isfinite().all():
                return not_finite(f"The residual stream at layer {layer}", self.runner.dtype)
        return not_finite("A logit", self.runner.dtype)

    def _plain_and_jittered(self) -> Float[Tensor, "2 pos vocab"]:
        runner = self.runner
        blocks = range(self.runner.n_blocks)
        rng = torch.Generator().manual_seed(0)
        step = torch.finfo(runner.dtype).eps

        def keep(name: str, stream: Tensor, hook: Any) -> None:
            self.streams[name] = stream[:1].clone()

        def jitter(values: Tensor, hook: Any) -> Tensor:
            factors = 1 + step * (2 * torch.rand(values.shape, generator=rng, device="cpu") - 1)
            factors[: len(values) // 2] = 1
            return (values * factors.to(values.device)).to(values.dtype)

        streams = [runner.site(layer) for layer in range(runner.n_blocks + 1)]
        products = [Node(part, i).hook(len(blocks)) for i in blocks for part in ("query", "key")]
        jittered = [*streams, *map(runner.in_stack, products)]
        hooks: list[Hook] = [(name, partial(keep, name)) for name in streams]
        hooks += [(name, jitter) for name in jittered if name in runner.points]
        with runner.on_trial():
            return runner.forward(self.batch(copies=2), Speedups(), hooks).float().cpu()
