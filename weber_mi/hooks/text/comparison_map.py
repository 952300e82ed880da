"""A likelihood task on many pairs at once: one pass over a first operand scores every second."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from weber_mi.core.tabular import Trials
from weber_mi.hooks.engine.executor import Executor
from weber_mi.hooks.text.asking import Asked, Asker
from weber_mi.hooks.text.encoding import Encoder, Tokens
from weber_mi.hooks.text.scoring import Query, score
from weber_mi.stimuli.comparisons import WORD, Comparisons
from weber_mi.stimuli.maps import map_pairs, on_pairs

_CHEAP_STEMS = 16
"""Every pair is scored if all the second operands together take no more passes than this."""
_DIGITS = "0123456789"


@dataclass(frozen=True)
class MapPlan:
    """A map's rows, grouped by their heads: all that comes before operand B.

    `queries` has two for each head, one for each word. Their options are the operands B of the
    head's `rows`.
    """

    table: pd.DataFrame
    heads: list[Asked]
    rows: list[Int[np.ndarray, " row"]]
    queries: list[Query]

    def trials(self, logp: Float[np.ndarray, "query option"]) -> pd.DataFrame:
        """Give the table with each row's log-probability of operand B after either word."""
        scores = np.empty((len(self.table), 2))
        for head, rows in enumerate(self.rows):
            scores[rows] = logp[2 * head : 2 * head + 2, : len(rows)].T
        return self.table.assign(logp_a=scores[:, 0], logp_b=scores[:, 1])


def comparison_map(executor: Executor, plan: MapPlan) -> Trials:
    """Score every row of a map."""
    return Trials(plan.trials(score(executor, plan.queries).logp))


def plan_map(
    encoder: Encoder,
    name: str,
    task: Comparisons,
    operands: pd.DataFrame,
    sample: int | Sequence[tuple[float, float]],
    ending: bool | None,
    seed: int,
    *,
    rest: bool,
) -> MapPlan:
    """Choose a map's pairs and tokenise them. Without `rest`, they are only the `sample`."""
    pairs = map_pairs(operands["value"].to_numpy(), sample, seed)
    asker = Asker(encoder, on_pairs(task, operands, pairs.head(1)), None)
    if ending is None:
        ended = _needing_an_ending(encoder, operands)
    else:
        ended = set(operands["text"] if ending else ())
    are_few = isinstance(sample, int) and len(pairs) <= sample
    if not (rest and (are_few or _is_cheap(asker, task, operands, pairs, ended))):
        pairs = pairs[pairs["part"] != "rest"]
    table = on_pairs(task, operands, pairs).table
    table = table.assign(
        model=name,
        chat=False,
        # A likelihood task has no reply.
        option_mass=np.nan,
        entropy=np.nan,
        valid=np.nan,
        chance=0.5,
        ending=table["text_b"].isin(ended),
        **_inputs(asker, table),
    )
    return _grouped(asker, table, ended)


def each_value_first(encoder: Encoder, task: Comparisons, operands: pd.DataFrame) -> list[Asked]:
    """Tokenise one prompt for each of a map's operands, in which it is operand A."""
    numbers = np.arange(len(operands))
    table = on_pairs(task, operands, pd.DataFrame({"smaller": numbers, "larger": 0, "part": ""}))
    return Asker(encoder, table, None).ask_all(table.table[::2].itertuples())


def _needing_an_ending(encoder: Encoder, operands: pd.DataFrame) -> set[str]:
    """Find the operands whose tokens leave open which number they are, as "4", "0" may become 400.

    Where that is the tokenizer's rule, as with digits or groups of three, every operand gets its
    ending. Otherwise only those do that begin a longer numeral in the map's range, as GPT-2's " 36"
    begins " 362".
    """
    texts = list(operands["text"])
    if not all(text[-1].isdigit() for text in texts):
        return set(texts)
    context = encoder.encode("to")

    def goes_on(text: str) -> list[bool]:
        """Say, for each digit, whether the text with that digit begins with the text's tokens."""
        own, *longer = encoder.continuations(context, [f" {text}{end}" for end in ["", *_DIGITS]])
        return [tokens[: len(own)] == own for tokens in longer]

    ended = set()
    for text, value in zip(texts, operands["value"], strict=True):
        continued = goes_on(text)
        if all(continued) and all(all(goes_on(digit + text[1:])) for digit in _DIGITS[1:]):
            return set(texts)
        is_in_range = 10 * value <= 2 * operands["value"].max() or not text.isdigit()
        if all(continued) or (any(continued) and is_in_range):
            ended.add(text)
    return ended


def _is_cheap(
    asker: Asker, task: Comparisons, operands: pd.DataFrame, pairs: pd.DataFrame, ended: set[str]
) -> bool:
    """Say whether a few passes over one first operand score all the second ones."""
    if not (pairs["part"] == "rest").any():
        return True
    with_smallest = on_pairs(task, operands, pairs[pairs["smaller"] == 0]).table[::2]
    tails = [_tail(asked, ended) for asked in asker.ask_all(with_smallest.itertuples())]
    return len(Query.of_ending((), *tails).options.stems) <= _CHEAP_STEMS


def _inputs(asker: Asker, table: pd.DataFrame) -> dict[str, pd.Series]:
    """Give both sentences as the model reads them. All rows begin as the first does."""
    first = next(table.itertuples())
    first_inputs = asker.inputs(asker.ask_all([first]))
    columns = {}
    for (name, (first_input,)), word in zip(first_inputs.items(), asker.words(first), strict=True):
        sentences = table["prompt"].str.replace(WORD, word)
        opening = first_input.removesuffix(sentences.iloc[0])
        columns[name] = opening + sentences
    return columns


def _tail(asked: Asked, ended: Collection[str]) -> Tokens:
    """Give the tokens that are scored: operand B's and, if it is `ended`, the sentence's rest."""
    sentence = asked.sentences[0]
    stop = None if asked.row.text_b in ended else sentence.operand_b.stop
    return sentence.tokens[sentence.operand_b.start : stop]


def _grouped(asker: Asker, table: pd.DataFrame, ended: Collection[str]) -> MapPlan:
    """Tokenise one row for each distinct head, and one for each distinct tail."""
    first = table.iloc[0]
    between_operands = first["prompt"][first["end"] : first["start_b"]]
    # Without a space between them, operand B's tokens may depend on operand A's.
    apart = any(map(str.isspace, between_operands))
    tail_of, with_tail = _one_of_each(asker, table, [table["text_b" if apart else "prompt"]])
    tails = [_tail(asked, ended) for asked in with_tail]
    # The space before operand B may be a token of its own for some operands only.
    token_before = np.array([asked.sentences[0].question.prompt[-1] for asked in with_tail])
    head_of, heads = _one_of_each(asker, table, [table["text_a"], token_before[tail_of]])
    rows_of = pd.Series(head_of).groupby(head_of).indices
    rows = [rows_of[head] for head in range(len(heads))]
    queries = []
    for asked, own_rows in zip(heads, rows, strict=True):
        options = [tails[tail] for tail in tail_of[own_rows]]
        for sentence in asked.sentences:
            queries.append(Query.of_ending(sentence.question.prompt, *options))
    table = table.assign(
        n_tokens_a=np.array([len(asked.sentences[0].operand_a) for asked in heads])[head_of],
        n_tokens_b=np.array([len(asked.sentences[0].operand_b) for asked in with_tail])[tail_of],
    )
    return MapPlan(table, heads, rows, queries)


def _one_of_each(
    asker: Asker, table: pd.DataFrame, keys: list[pd.Series | np.ndarray]
) -> tuple[Int[np.ndarray, " row"], list[Asked]]:
    """Number the rows by their `keys`, and tokenise the first row with each number."""
    kinds = table.groupby(keys, sort=False).ngroup()
    return kinds.to_numpy(), asker.ask_all(table[~kinds.duplicated()].itertuples())
