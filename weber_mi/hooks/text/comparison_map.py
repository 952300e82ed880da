"""A likelihood task on many pairs at once: one pass over a first operand scores every second."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from weber_mi.core.tabular import Trials
from weber_mi.hooks.engine.executor import Executor
from weber_mi.hooks.text.asking import Asked, Asker
from weber_mi.hooks.text.encoding import Encoder, Tokens
from weber_mi.hooks.text.scoring import Query, score
from weber_mi.stimuli.comparisons import WORD, Comparisons
from weber_mi.stimuli.maps import Values, map_operands, map_pairs, on_pairs

_CHEAP_STEMS = 16
"""Every pair is scored if all the second operands together take no more tokens than this."""


def comparison_map(
    executor: Executor,
    encoder: Encoder,
    name: str,
    task: Comparisons,
    values: Values | None,
    count: int,
    ending: bool | None,
    seed: int,
    *,
    rest: bool = True,
) -> Trials:
    """What `LanguageModel.comparison_map` gives. Without `rest`, it is only the sample of pairs."""
    operands = map_operands(task, values)
    pairs = map_pairs(operands["value"].to_numpy(), count, seed)
    asker = Asker(encoder, on_pairs(task, operands, pairs.head(1)), None)
    if ending is None:
        ending = _needs_ending(encoder, list(operands["text"]))
    # Each value is operand B in one of these, which shows what the tree of all of them costs.
    with_first = on_pairs(task, operands, pairs[pairs["smaller"] == 0]).table[::2]
    tails = [_tail(each, ending) for each in asker.ask_all(with_first.itertuples())]
    cheap = len(pairs) <= count or len(Query.of_ending((), *tails).options.stems) <= _CHEAP_STEMS
    if not (rest and cheap):
        pairs = pairs[pairs["part"] != "rest"]
    table = on_pairs(task, operands, pairs).table
    logp_a, logp_b = _scores(executor, asker, table, ending).T
    # A likelihood task has no reply.
    unknown = dict.fromkeys(["option_mass", "entropy", "valid"], np.nan)
    scores = {"logp_a": logp_a, "logp_b": logp_b, **unknown, "chance": 0.5, "ending": ending}
    return Trials(table.assign(model=name, chat=False, **scores, **_inputs(asker, table)))


def _inputs(asker: Asker, table: pd.DataFrame) -> dict[str, pd.Series]:
    """The two sentences as the model reads them. All rows begin as the first does."""
    first = next(table.itertuples())
    columns = {}
    for (name, (read,)), word in zip(
        asker.inputs(asker.ask_all([first])).items(), asker.words(first), strict=True
    ):
        sentences = table["prompt"].str.replace(WORD, word)
        columns[name] = read.removesuffix(sentences.iloc[0]) + sentences
    return columns


def _needs_ending(encoder: Encoder, texts: Sequence[str]) -> bool:
    """Whether an operand's own tokens leave open which it is, as "4", "0" may go on to 400."""
    if not all(text[-1].isdigit() for text in texts):
        return True
    context = encoder.encode("to")
    own, longer = (
        encoder.continuations(context, [f" {t}{end}" for t in texts]) for end in ("", "0")
    )
    return bool(np.mean([b[: len(a)] == a for a, b in zip(own, longer, strict=True)]) > 0.5)


def _tail(asked: Asked, ending: bool) -> Tokens:
    """The tokens that are scored: operand B's and, with the `ending`, the rest of the sentence."""
    sentence = asked.sentences[0]
    return sentence.tokens[sentence.operand_b.start : None if ending else sentence.operand_b.stop]


def _scores(executor: Executor, asker: Asker, table: pd.DataFrame, ending: bool) -> np.ndarray:
    """Each row's log-probability of operand B, after each of the two words."""

    def one_of_each(*keys: pd.Series | np.ndarray) -> tuple[np.ndarray, list[Asked]]:
        """A number for each row's kind, and one row of each kind as tokens."""
        kinds = table.groupby(list(keys), sort=False).ngroup()
        return kinds.to_numpy(), asker.ask_all(table[~kinds.duplicated()].itertuples())

    first = table.iloc[0]
    # Without a space between them, operand B's tokens may depend on operand A's.
    apart = any(map(str.isspace, first["prompt"][first["end"] : first["start_b"]]))
    tail_of, seconds = one_of_each(table["text_b" if apart else "prompt"])
    tails = [_tail(each, ending) for each in seconds]
    # The space before operand B may be a token of its own for some operands only.
    lead = np.array([each.sentences[0].question.prompt[-1] for each in seconds])[tail_of]
    head_of, firsts = one_of_each(table["text_a"], lead)
    rows_of = pd.Series(head_of).groupby(head_of).indices
    queries = [
        Query.of_ending(sentence.question.prompt, *(tails[i] for i in tail_of[rows_of[head]]))
        for head, asked in enumerate(firsts)
        for sentence in asked.sentences
    ]
    scored, logp = score(executor, queries).logp, np.empty((len(table), 2))
    for head, rows in rows_of.items():
        logp[rows] = scored[2 * head : 2 * head + 2, : len(rows)].T
    return logp
