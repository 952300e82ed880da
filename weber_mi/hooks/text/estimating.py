"""Ask for a number: after any texts, or in the prompts of an estimation task."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from weber_mi.core.estimates import Estimates, NextNumber, quartiles
from weber_mi.hooks.text.encoding import Encoded, Encoder
from weber_mi.hooks.text.numerals import Distribution
from weber_mi.stimuli.conversation import ANSWER_CUE
from weber_mi.stimuli.estimation_prompts import EstimationPrompts

_OF_A_PROMPT = [
    "domain", "task", "wording", "text", "value", "right_answer", "crossed", "crossed_value",
    "control",
]  # fmt: skip


def encode_prompts(encoder: Encoder, task: EstimationPrompts, chat: bool | None) -> list[Encoded]:
    """By default a question goes in the chat template, if there is one, and a sentence doesn't."""
    encoded = []
    for row in task.table.itertuples():
        in_chat = (encoder.has_chat_template and row.is_question) if chat is None else chat
        cue = ANSWER_CUE if row.is_question and not row.reply else ""
        told = {"system": task.system, "turns": [row.turns], "reply": row.reply, "cue": cue}
        encoded += encoder.encode_all([row.prompt], chat=in_chat, **told)
    return encoded


def as_next_number(
    prompts: Sequence[str], encoded: Sequence[Encoded], distributions: Sequence[Distribution]
) -> NextNumber:
    table = pd.DataFrame(
        {
            "prompt": prompt,
            "mass": sum(written.values(), 0.0),
            **quartiles(written),
            "model_input": read.text,
        }
        for prompt, read, written in zip(prompts, encoded, distributions, strict=True)
    )
    rows = [(i, *item) for i, written in enumerate(distributions) for item in written.items()]
    return NextNumber(table, pd.DataFrame(rows, columns=["prompt", "value", "probability"]))


def as_estimates(
    task: EstimationPrompts,
    encoded: Sequence[Encoded],
    distributions: Sequence[Distribution],
    model: str,
) -> Estimates:
    """Make a row for each number that a prompt may get, and one, with NaN, for any other reply."""
    rows = []
    for number, written in enumerate(distributions):
        rows += [(number, estimate, weight) for estimate, weight in written.items()]
        rows.append((number, np.nan, max(1 - sum(written.values()), 0)))
    answers = pd.DataFrame(rows, columns=["prompt", "estimate", "weight"])
    prompts = task.table[_OF_A_PROMPT].reset_index(drop=True)
    prompts = prompts.assign(
        sampled=False, model=model, model_input=[read.text for read in encoded]
    )
    return Estimates(answers.join(prompts, on="prompt"))
