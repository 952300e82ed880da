"""What the default run asks of a GPU and of its host: python benchmarks/whole_run.py [STAGE...]

It runs on a CPU. The model has 32 very narrow blocks, but its batches are those that Llama-3-8B
gets on an 80 GB card. For each step it prints the forward passes, the FLOPs that Llama-3-8B's
linear layers would take in those passes, and the CPU seconds that were spent outside the passes.
Every task is taken to pass its pilot, so that the run measures all that a capable model's would.
"""

import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import pandas as pd
import torch
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

import weber_mi as wm
from weber_mi.experiments.catalogue import EXPERIMENTS
from weber_mi.experiments.estimates import experiment as estimates
from weber_mi.experiments.shared import pilot
from weber_mi.experiments.shared.sensitivity import sensitivity
from weber_mi.hooks.engine.devices import batch_budget
from weber_mi.hooks.engine.runner import Runner
from weber_mi.report.outputs import analyse
from weber_mi.runs.experiment import complete
from weber_mi.runs.pipeline import measure
from weber_mi.runs.settings import Settings
from weber_mi.stimuli.domain import DEFAULT_DOMAINS, get_domain

LARGE = SimpleNamespace(d_model=4096, d_mlp=14336, n_heads=32, d_vocab=128256, dtype=torch.float16)
FREE_BYTES = 60 * 2**30
TFLOPS_PER_TOKEN = 2 * 32 * 4096 * (2 * 4096 + 2 * 1024 + 3 * 14336) / 1e12
WIDTH, NEURONS = 8, 12
WORDS = r"[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
CHAT = (
    "<s>{% for m in messages %}<start>{{ m.role }}<end>\n\n{{ m.content }}</s>{% endfor %}"
    "{% if add_generation_prompt %}<start>assistant<end>{{ '\n\n' }}{% endif %}"
)
OTHER = "between the steps"


def tokenizer() -> PreTrainedTokenizerFast:
    """Like Llama-3's, it has a token for each word and each number below 1,000, but for no more."""
    texts = [f"{number:0{digits}}" for number in range(1000) for digits in (1, 2, 3)]
    for domain in DEFAULT_DOMAINS:
        texts += list(wm.probes(domain, dense=True).table["sentence"])
        for task in get_domain(domain).tasks:
            texts += list(wm.comparisons(domain, task).table["prompt"])
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(WORDS), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    backend.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        special_tokens=["<s>", "</s>", "<start>", "<end>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    backend.train_from_iterator([*texts, "user", "assistant", "\n\n", " A B"], trainer)
    return PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token="<s>", eos_token="</s>", chat_template=CHAT
    )


def save_model(folder: Path) -> None:
    words = tokenizer()
    torch.manual_seed(0)
    config = LlamaConfig(
        vocab_size=len(words), hidden_size=WIDTH, intermediate_size=NEURONS, num_hidden_layers=32,
        num_attention_heads=1, initializer_range=0.2, bos_token_id=0, eos_token_id=1,
    )  # fmt: skip
    LlamaForCausalLM(config).save_pretrained(folder)
    words.save_pretrained(folder)


@contextmanager
def every_pilot_passed() -> Iterator[None]:
    """Random weights can do no task, and a run skips much of its work on such a model."""

    def passed(trials: pd.DataFrame) -> dict[str, Any]:
        return sensitivity(trials) | {"can_compare": True}

    def every_task(run: wm.Run, domain: str) -> list[str]:
        return list(run.settings.specs[domain].estimation)

    with (
        patch.object(pilot, "sensitivity", passed),
        patch.object(estimates, "able_tasks", every_task),
    ):
        yield


def weights_when_large(layer: torch.nn.Linear) -> int:
    """Of Llama-3-8B's matrix in that place. Attention's four are averaged."""
    other = max(layer.weight.shape)
    sizes = {WIDTH: (4096 + 1024) // 2, NEURONS: LARGE.d_mlp}
    return LARGE.d_model * sizes.get(other, LARGE.d_vocab)


class Meter:
    """Counts for each kind of step."""

    def __init__(self) -> None:
        self.counts: dict[str, Counter[str]] = defaultdict(Counter)
        self.now, self.since = OTHER, time.process_time()
        self.tflops: dict[str, float] = {}
        """Of each step, by its whole name."""

    def turn_to(self, name: str) -> None:
        self.counts[self.now]["host seconds"] += time.process_time() - self.since
        self.now, self.since = name, time.process_time()

    @contextmanager
    def step(self, name: str) -> Iterator[None]:
        self.turn_to(name.split()[0])
        self.counts[self.now]["calls"] += 1
        before = self.counts[self.now]["TFLOPs"]
        yield
        self.tflops[name] = self.counts[self.now]["TFLOPs"] - before
        self.turn_to(OTHER)

    def counting_passes(self, forward: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(forward)
        def counted(*arguments: Any, **options: Any) -> Any:
            start = time.process_time()
            try:
                return forward(*arguments, **options)
            finally:
                self.counts[self.now]["passes"] += 1
                self.since += time.process_time() - start

        return counted

    def counting_flops(self, forward: Callable[..., Any]) -> Callable[..., Any]:
        def counted(layer: torch.nn.Linear, x: torch.Tensor) -> torch.Tensor:
            tokens = x.shape[:-1].numel()
            self.counts[self.now]["TFLOPs"] += 2 * tokens * weights_when_large(layer) / 1e12
            return forward(layer, x)

        return counted


def tokens_by_stage(run: wm.Run, meter: Meter) -> dict[str, int]:
    """Each stage's work, in passes of one token through all of Llama-3-8B's blocks."""
    stages = {experiment.name: experiment.stage for experiment in complete(EXPERIMENTS)}
    tflops: dict[str, float] = defaultdict(float)
    for name, owner in run.manifest.owners.items():
        tflops[stages[owner] or "none"] += meter.tflops[name.replace("/", " ")]
    return {stage: int(round(total / TFLOPS_PER_TOKEN, -3)) for stage, total in tflops.items()}


def main(folder: Path, stages: list[str]) -> None:
    save_model(folder / "model")
    settings, meter = Settings.of(model=str(folder / "model"), device="cpu", stages=stages), Meter()
    with (
        every_pilot_passed(),
        patch.object(Runner, "budget", lambda _, n: batch_budget(LARGE, FREE_BYTES, False, n)),
        patch.object(LlamaForCausalLM, "forward", meter.counting_passes(LlamaForCausalLM.forward)),
        patch.object(torch.nn.Linear, "forward", meter.counting_flops(torch.nn.Linear.forward)),
    ):
        run = measure(settings, EXPERIMENTS, folder / "run", meter.step)
    start, own = time.perf_counter(), time.process_time()
    meter.turn_to(OTHER)
    table = pd.DataFrame(meter.counts).T.fillna(0)[["calls", "passes", "TFLOPs", "host seconds"]]
    table.loc["in all"] = table.sum()
    print(table.round(1).astype({"calls": int, "passes": int}).to_string(), flush=True)
    print("Tokens by stage:", tokens_by_stage(run, meter))
    analyse(run, EXPERIMENTS)
    print(
        f"Statistics, figures and report: {time.perf_counter() - start:.0f} s, of which this "
        f"process had {time.process_time() - own:.0f} CPU seconds"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary), sys.argv[1:])
