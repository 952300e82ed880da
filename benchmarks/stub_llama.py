"""A stand-in for Llama-3-8B on an H100, which gives the host all of its real work.

The tokenizer is Meta's, activations are 4,096 wide, and tensors lie on a pretend card. Only the
forward pass is a stub: it calls the hooks, and moves a simulated clock on by the time that its
FLOPs would take. Activations have a planted log number line, and logits are random.
"""

import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from jaxtyping import Float, Int
from simulated_time import Clock
from torch import Tensor
from torch.overrides import TorchFunctionMode
from transformers import LlamaConfig, LlamaForCausalLM

from weber_mi.core.nodes import UNEMBEDDING_INPUT
from weber_mi.hooks.engine import runner
from weber_mi.hooks.engine.hook_points import HookChecks
from weber_mi.hooks.engine.speedups import SpeedupChecks
from weber_mi.hooks.loading import load as loading
from weber_mi.runs import journal

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import pretend_gpu
import tiny

BLOCKS, WIDTH, NEURONS, HEADS, VOCABULARY = 32, 4096, 14336, 32, 128256
ATTENTION_FLOPS = 2 * WIDTH * (2 * WIDTH + 2 * 1024)
MLP_FLOPS = 2 * WIDTH * 3 * NEURONS
"""Of one token in one block."""
FLOPS_PER_SECOND = 744e12 * 36 / 53
"""An H100's measured rate, less the estimated share of norms, rotary embeddings and attention."""
PYTHON_PER_BLOCK = 0.038 / BLOCKS
"""The seconds that Python takes to start a block's kernels. No pass is quicker than this."""
LOADING_SECONDS, DRAWING_SECONDS = 7.0, 1.0
"""Assumed, for reading the trained weights and for drawing random ones."""
CARD = torch.device("cuda", 0)
_CHAT_TEMPLATE = (
    "<|begin_of_text|>{% for m in messages %}<|start_header_id|>{{ m.role }}<|end_header_id|>\n\n"
    "{{ m.content }}<|eot_id|>{% endfor %}"
    "{% if add_generation_prompt %}<|start_header_id|>assistant<|end_header_id|>{{ '\n\n' }}"
    "{% endif %}"
)
_POOL = 8000
"""How many random vectors the activations are made of."""


class _Edited(Exception):
    """Ends a hook that edits the stream. Its arithmetic would be the card's."""


class Stub(TorchFunctionMode):
    """Stands in for loading and for the forward pass, and keeps the card's work off the clock."""

    def __init__(self, folder: Path, clock: Clock) -> None:
        super().__init__()
        self.clock = clock
        self.folder = folder / "model"
        tokenizer = tiny.makers_tokenizer("llama", folder)
        tokenizer.chat_template = _CHAT_TEMPLATE
        shape = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
        torch.manual_seed(0)
        config = LlamaConfig(vocab_size=VOCABULARY, num_hidden_layers=BLOCKS, **shape)
        LlamaForCausalLM(config).save_pretrained(self.folder)
        tokenizer.save_pretrained(self.folder)
        # The narrow model passes the checks of its speed-ups, and then claims to be wide.
        self.lm = loading.load(self.folder, device="cpu")
        cfg = self.lm.model.cfg
        cfg.d_model = WIDTH
        cfg.d_mlp = NEURONS
        cfg.n_heads = HEADS
        self.loads: Counter[str] = Counter()
        self.seed: int | None = None
        self.unembeds = False
        self.read_tokens = torch.zeros(0, dtype=torch.long)

        self.values = torch.zeros(VOCABULARY, dtype=torch.long)
        for value in range(1, 1000):
            self.values[tokenizer.convert_tokens_to_ids(str(value))] = value
        # Row i of the first half stands for the numeral i % 1000. The second half is noise alone.
        self.vectors = torch.randn(2 * _POOL, WIDTH)
        log_values = (torch.arange(_POOL) % 1000).clamp(1).log()
        self.vectors[:_POOL].addr_(log_values, torch.randn(WIDTH), alpha=0.3)
        self.vectors = self.vectors.half()
        self.logits = torch.randn(4 * VOCABULARY) - np.log(VOCABULARY) - 0.5
        self.rng = np.random.default_rng(0)

    @contextmanager
    def on_a_card(self, free_gib: float) -> Iterator[None]:
        """Make every model that a run loads this one, with that much memory beside its weights."""
        stub = self

        def call(own: Any, ids: Tensor, hooks: Any, user_hooks: Any, options: Any) -> Tensor:
            return stub.forward(own, ids, hooks)

        replacements = [
            (loading, "load", self.load),
            (loading, "redraw", lambda lm, source, seed, trust: self.load(untrained=seed)),
            (runner, "free_bytes", lambda device: int(free_gib * 2**30)),
            (runner.Runner, "device", CARD),
            (runner.Runner, "_call", call),
            (journal, "time", SimpleNamespace(monotonic=lambda: self.clock.now)),
            (SpeedupChecks, "_agrees", lambda *given: True),
            (HookChecks, "require_readable", lambda *given: None),
            (HookChecks, "require_editable", lambda *given: None),
        ]
        with ExitStack() as stack:
            for owner, name, replacement in replacements:
                stack.enter_context(patch.object(owner, name, replacement))
            stack.enter_context(pretend_gpu.pretend_gpu())
            stack.enter_context(self)
            yield

    def load(self, *source: Any, untrained: int | None, dtype: str = "float16", **rest: Any) -> Any:
        self.loads[dtype if untrained is None else "randomly initialised"] += 1
        self.clock.add("loading", LOADING_SECONDS if untrained is None else DRAWING_SECONDS)
        self.lm.model.cfg.dtype = getattr(torch, dtype)
        self.seed = untrained
        return self.lm

    def forward(
        self, own: Any, ids: Int[Tensor, "row column"], hooks: Sequence[Any]
    ) -> Float[Tensor, "1 read vocab"]:
        """Call the hooks on the residual stream and before the unembedding, and count the work."""
        sites = [own.site(layer) for layer in range(BLOCKS + 1)]
        work = Counter[str]()
        self.unembeds = any(name == UNEMBEDDING_INPUT for name, _ in hooks)
        try:
            for layer, site in enumerate([*sites, UNEMBEDDING_INPUT]):
                is_run = 0 < layer <= BLOCKS and "forward" not in vars(own.model.blocks[layer - 1])
                if is_run:
                    work["blocks"] += 1
                    work["flops"] += ids.numel() * (ATTENTION_FLOPS + MLP_FLOPS)
                stream = None
                for name, hook in hooks:
                    if name == site:
                        stream = self._stream(ids, layer) if stream is None else stream
                        with suppress(_Edited):
                            changed = hook(stream, hook=None)
                            stream = stream if changed is None else changed
            assert stream is not None
            reads = stream.shape[1]
            work["flops"] += reads * 2 * WIDTH * VOCABULARY
            if work["blocks"]:
                # The last MLP runs only where the logits are read.
                work["flops"] -= (ids.numel() - len(self.read_tokens)) * MLP_FLOPS
            with self.clock.paused():
                self.read_tokens = stream[0, :, 0].cpu()
            return self._logits(reads)
        finally:
            counts = self.clock.counts[self.clock.step]
            counts["passes" if work["blocks"] else "further unembeddings"] += 1
            counts["TFLOPs"] += work["flops"] / 1e12
            python = max(work["blocks"], 2) * PYTHON_PER_BLOCK
            self.clock.add("device", max(work["flops"] / FLOPS_PER_SECOND, python))
            self.clock.last_pass = self.clock.now

    def _stream(self, ids: Tensor, layer: int) -> Float[Tensor, "row column width"]:
        """A residual stream that takes no memory. Its values are made up when they are read."""
        stream: Any = torch.zeros(1, dtype=self.lm.model.cfg.dtype, device=CARD)
        stream = stream.expand(*ids.shape, WIDTH)
        stream.origin = (ids, layer)
        return stream

    def _activations(self, ids: Tensor, layer: int, cells: tuple[Tensor, Tensor]) -> Tensor:
        with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
            tokens = ids[cells]
            if self.unembeds and layer <= BLOCKS:
                raise _Edited
            if self.unembeds:
                self.read_tokens = tokens
                return pretend_gpu.place(tokens[:, None].expand(-1, WIDTH), 0)
            values = self.values[tokens]
            rows = (
                _POOL + (tokens * 31 + cells[1] * 13 + layer * 97 * (1 + (self.seed or 0))) % _POOL
            )
            if self.seed is None:
                planted = values + 1000 * ((layer + cells[1]) % (_POOL // 1000))
                rows = torch.where(values > 0, planted, rows)
            values = self.vectors.index_select(0, rows)
            return pretend_gpu.place(values.to(self.lm.model.cfg.dtype), 0)

    def _logits(self, reads: int) -> Float[Tensor, "1 read vocab"]:
        """Rows that overlap in memory, so that they too take none."""
        with self.clock.paused():
            start = int(self.rng.integers(VOCABULARY))
            values = self.logits[start : start + VOCABULARY + reads].to(CARD)
            return values.as_strided((1, reads, VOCABULARY), (0, 1, 1))

    def _of_numerals(self, tokens: Int[Tensor, " token"]) -> Float[Tensor, "read token"]:
        """Give log-probabilities under which a numeral follows any other token, and then ends."""
        with torch._C._DisableTorchDispatch():
            is_numeral = self.values[tokens] > 0
            noise = self.logits[: len(tokens)]
            rows = torch.stack([noise + torch.where(is_numeral, 4.5, -3), noise - 3])
            return pretend_gpu.place(rows[(self.values[self.read_tokens] > 0).long()], 0)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        first = args[0] if args else None
        first = first[0] if isinstance(first, list | tuple) and first else first
        on_card = isinstance(first, Tensor) and pretend_gpu.card_of(first) is not None
        is_copy = func in (Tensor.cpu, Tensor.to, Tensor.tolist)
        if not (on_card or kwargs.get("device") == CARD):
            return func(*args, **kwargs)
        with self.clock.paused():
            start = time.thread_time()
            result = self._computed(func, args, kwargs)
            if is_copy and (not isinstance(result, Tensor) or pretend_gpu.card_of(result) is None):
                self.clock.add("host", time.thread_time() - start)
            return result

    def _computed(self, func: Any, args: Any, kwargs: Any) -> Any:
        """Do an operation on the card, but for those on whole streams or vocabularies."""
        first = args[0] if args else None
        if hasattr(first, "origin"):
            if func in (Tensor.clone, Tensor.__setitem__):
                return first
            if func is Tensor.__getitem__:
                return self._activations(*first.origin, args[1])
        if isinstance(first, Tensor) and first.shape[-1:] == (VOCABULARY,):
            if func in (torch.log_softmax, Tensor.exp, Tensor.mul_):
                return first
            if func in (Tensor.nansum, Tensor.argmax):
                return func(first[:, :8], **kwargs)
            if func is Tensor.index_select:
                return self._of_numerals(args[2])
        counts = self.clock.counts[self.clock.step]
        if func is torch.pdist:
            counts["FP64 TFLOPs"] += 1.5 * len(first) * first.numel() / 1e12
            return 1 + torch.rand(len(first) * (len(first) - 1) // 2, device=CARD).double()
        if func is Tensor.isfinite:
            return first.new_ones(1, dtype=torch.bool)
        if func in (Tensor.matmul, Tensor.__matmul__) and first.dtype == torch.float64:
            counts["FP64 TFLOPs"] += 2 * first.numel() * args[1].shape[-1] / 1e12
        return func(*args, **kwargs)
