"""Ask for a number: after any texts, in an estimation task, or under an edit of its operand."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from weber_mi.core.errors import InputError
from weber_mi.core.estimates import Estimates, NextNumber, quartiles
from weber_mi.hooks.engine.executor import Executor, Intervention
from weber_mi.hooks.text.asking import Asked, Asker, Readings, Sentence
from weber_mi.hooks.text.encoding import Encoded, Encoder
from weber_mi.hooks.text.numerals import Distribution, numeral_query, read_numerals
from weber_mi.hooks.text.scoring import Query
from weber_mi.stimuli.comparisons import Comparisons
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


EDIT_RESOLUTION = 0.02
"""Coarser than a spread needs, since an edit reads each prompt many times."""


class NumberAsker(Asker):
    """Asks for a number. Its `task` has the operand `{x}` as operand A, and no operand B."""

    def __init__(
        self,
        encoder: Encoder,
        task: EstimationPrompts,
        chat: bool | None,
        resolution: float,
        seed: int,
    ) -> None:
        table = task.table.rename(columns={"text": "text_a", "value": "value_a"})
        for wording, rows in table.groupby("wording"):
            if all(map(str.__contains__, rows["reply"], rows["text_a"])):
                raise InputError(
                    f"The reply of wording {wording} repeats the operand, and an edit would reach "
                    "only the question's. Leave it out with `task.where`."
                )
        # A ratio says that the values have a log scale.
        table = table.assign(text_b="", value_b=np.nan, ratio=1.0, favours=1)
        operands = task.table[["text", "value"]].drop_duplicates()
        super().__init__(encoder, Comparisons(table, task.domain, task.task, operands, {}), chat)
        self.prompts = task
        self.in_chat = chat
        self.resolution = resolution
        self.seed = seed

    def ask_all(self, rows: Iterable[Any] | None = None) -> list[Asked]:
        rows = list(self.task.table.itertuples() if rows is None else rows)
        prompts = replace(self.prompts, table=pd.DataFrame(rows))
        asked = []
        for row, text in zip(
            rows, encode_prompts(self.encoder, prompts, self.in_chat), strict=True
        ):
            sentence = Sentence(
                tokens=text.ids,
                operand_a=text.tokens_of(row.start, row.end),
                operand_b=range(0),
                answer=len(text.ids) - 1,
                question=numeral_query(self.encoder, text.ids),
            )
            asked.append(Asked(row, (sentence,)))
        return asked

    def readout(
        self, executor: Executor, questions: Sequence[Query], intervention: Intervention | None
    ) -> Readings:
        """The median of the numeral that comes next, and the probability that one comes."""
        distributions = read_numerals(
            executor, self.encoder, questions, self.resolution, self.seed, (), intervention
        )
        return {
            "median": np.array([quartiles(written)["median"] for written in distributions]),
            "mass": np.array([sum(written.values()) for written in distributions]),
        }
