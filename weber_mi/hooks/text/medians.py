"""An estimation task as edits take it: prompts with one operand, whose median answer is read."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from weber_mi.core.errors import InputError
from weber_mi.core.estimates import quartiles
from weber_mi.hooks.engine.executor import Executor, Intervention
from weber_mi.hooks.text.asking import Asked, Asker, Readings, Sentence
from weber_mi.hooks.text.encoding import Encoder
from weber_mi.hooks.text.estimating import encode_prompts
from weber_mi.hooks.text.numerals import numeral_query, read_numerals
from weber_mi.hooks.text.scoring import Query
from weber_mi.stimuli.comparisons import Comparisons
from weber_mi.stimuli.estimation_prompts import EstimationPrompts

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
        self.prompts, self.in_chat, self.resolution, self.seed = task, chat, resolution, seed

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
