"""Train a very small GPT-2 from scratch, with transformers' Trainer."""

import re
import string
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
import torch
from jaxtyping import Float, Int
from tokenizers import Regex, Tokenizer, models, pre_tokenizers
from torch import Tensor
from torch.nn.functional import cross_entropy
from transformers import (
    GPT2Config,
    GPT2LMHeadModel,
    PreTrainedTokenizerFast,
    PrinterCallback,
    Trainer,
    TrainerCallback,
    TrainingArguments,
)

from weber_mi.priors.stimuli import BATCH, NUMBERS, Examples, Tokenisation
from weber_mi.stimuli.conversation import ANSWER_CUE

HELD_OUT = 2048
_BOS = "<s>"
Ids = Int[np.ndarray, "example position"]


def tokenizer(tokens: Tokenisation) -> PreTrainedTokenizerFast:
    """A word that it lacks falls apart into characters, as numbers do if they get no tokens."""
    numbers = map(str, NUMBERS) if tokens == "number" else ()
    words = [_BOS, "or", ANSWER_CUE.strip(), *string.printable.strip(), *numbers]
    backend = Tokenizer(models.BPE({w: i for i, w in enumerate(words)}, [], ignore_merges=True))
    backend.pre_tokenizer = pre_tokenizers.Split(Regex(r"\d+|[^\d\s]+"), "removed", invert=True)
    return PreTrainedTokenizerFast(tokenizer_object=backend, bos_token=_BOS, eos_token=_BOS)


def encode(text: Examples, words: PreTrainedTokenizerFast) -> tuple[Ids, Ids]:
    """Tokenise the prompts, as `choose` would put them, and the answers."""

    def ids(pieces: Any) -> Ids:
        # Tokenising each example whole would take half as long as training on it.
        kinds, which = np.unique(pieces, return_inverse=True)
        encoded = np.array(words(list(map(str, kinds)))["input_ids"])[which]
        return np.broadcast_to(encoded, (len(text.answers), encoded.shape[1]))

    parts = filter(None, re.split(r"{(\w)}", _BOS + text.question + ANSWER_CUE))
    return np.hstack([ids(text.operands.get(part, [part])) for part in parts]), ids(text.answers)


def train(
    text: Examples, tokens: Tokenisation, seed: int, saves: Collection[int], out: Path
) -> dict[int, float]:
    """Train for one pass over all but the last `HELD_OUT` examples, on the answers alone.

    At each step of `saves` it writes the model folder `out`/checkpoint-STEP. It returns the skill
    there: the held-out loss, from 0 for ignoring the numbers to 1 for the best that can be done.
    """
    words = tokenizer(tokens)
    steps = (len(text.answers) - HELD_OUT) // BATCH
    prompts, answers = map(torch.tensor, encode(text, words))
    inputs = torch.hstack([prompts, answers[:, :-1]])
    length = answers.shape[1]

    def batch(rows: Any) -> dict[str, Any]:
        return {"input_ids": inputs[rows], "labels": answers[rows], "logits_to_keep": length}

    def loss(output: Any, labels: Int[Tensor, "example position"], **_: Any) -> Float[Tensor, ""]:
        return length * cross_entropy(output.logits.flatten(0, 1), labels.flatten())

    torch.manual_seed(seed)
    network = GPT2LMHeadModel(_config(words))
    skill = {}

    class Save(TrainerCallback):
        def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
            if (step := state.global_step) in saves:
                with torch.no_grad():
                    output = network(inputs[-HELD_OUT:], logits_to_keep=length)
                left = loss(output, answers[-HELD_OUT:]).item()
                skill[step] = (text.blind - left) / (text.blind - text.ideal)
                for part in (network, words):
                    part.save_pretrained(out / f"checkpoint-{step}")

        on_train_begin = on_step_end

    arguments = TrainingArguments(
        str(out),
        max_steps=steps,
        per_device_train_batch_size=BATCH,
        learning_rate=3e-3,
        warmup_steps=steps // 20,
        # Decay would shrink the tokens that are seldom seen, and so write the prior into the code.
        weight_decay=0,
        seed=seed,
        use_cpu=True,
        save_strategy="no",
        logging_strategy="no",
        report_to="none",
        disable_tqdm=True,
        remove_unused_columns=False,
    )
    rows: Any = range(steps * BATCH)
    trainer = Trainer(network, arguments, batch, rows, compute_loss_func=loss, callbacks=[Save()])
    trainer.remove_callback(PrinterCallback)
    trainer.train()
    return skill


def _config(words: PreTrainedTokenizerFast) -> GPT2Config:
    return GPT2Config(
        vocab_size=len(words),
        n_positions=64,
        n_embd=32,
        n_inner=64,
        n_layer=2,
        n_head=2,
        activation_function="relu",
        resid_pdrop=0.0,
        embd_pdrop=0.0,
        attn_pdrop=0.0,
        # Tied, the state that is measured would also be shaped by how often a number is the answer.
        tie_word_embeddings=False,
        bos_token_id=words.bos_token_id,
        eos_token_id=words.eos_token_id,
    )
