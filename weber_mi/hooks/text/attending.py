"""Where heads look in a task's prompts, by each token's role."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from html import escape
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float

from weber_mi.core.errors import InputError
from weber_mi.core.nodes import Node, matching
from weber_mi.core.tabular import Result
from weber_mi.hooks.engine.executor import Executor
from weber_mi.hooks.kinds import require_decoder
from weber_mi.hooks.text import views
from weber_mi.hooks.text.asking import Asker, Sentence
from weber_mi.hooks.text.capturing import reading
from weber_mi.hooks.text.places import Place
from weber_mi.stats import intervals

ROLES = ("first", "word", "a", "b", "self", "other")
_MOST_DRAWN = 12


@dataclass(frozen=True, eq=False)
class Attention(Result):
    """Where heads look, from `lm.attention`. A notebook shows the first prompt's tokens, offline.

    Args:
        table: A row for each `head`, `word` and `role`, with the mean `attention` from the place
            `at` over `n` prompts, and its interval. `word` tells a likelihood task's two sentences
            apart. The roles are the "first" token, the "word", the operands "a" and "b", the token
            that is looking ("self") if it has no other role, and every "other". They sum to 1.
        tokens: A row for each token that can be seen in each sentence, with its prompt's `row` in
            the task's table, the `word`, its `position`, `token` and `role`, and a column for each
            head with its attention.

    Example:
        >>> seen = lm.attention(wm.comparisons("numerical", "rose_fell").sample(4), "head1.*")
        >>> by_role = seen.table.pivot(index=["head", "word"], columns="role", values="attention")
    """

    tokens: pd.DataFrame = field(repr=False)

    def tables(self) -> dict[str, pd.DataFrame]:
        return {"attention": self.table, "attention_by_token": self.tokens}

    def html(self, row: int = 0) -> str:
        """Draw one prompt's tokens, coloured by attention, as a page that needs no network.

        Args:
            row: The prompt's row in the task's table.

        Returns:
            The page's HTML. Of many heads it has the 12 that look most at the operands.

        Example:
            >>> page = lm.attention(wm.comparisons("years").sample(2), "head1.*").html(row=1)
        """
        from circuitsvis.tokens import colored_tokens_multi

        if row not in self.tokens["row"].to_numpy():
            raise InputError(f"The prompts' rows run from 0 to {self.tokens['row'].max()}.")
        at_operands = self.table[self.table["role"].isin(["a", "b"])]
        heads = list(at_operands.groupby("head")["attention"].sum().nlargest(_MOST_DRAWN).index)
        parts = [f"<h3>Attention from {escape(repr(self.table['at'].iloc[0]))}</h3>"]
        for _, sentence in self.tokens[self.tokens["row"] == row].groupby("word", sort=False):
            weights = torch.tensor(sentence[heads].to_numpy(float).round(3))
            parts += [colored_tokens_multi(views.labels(sentence["token"]), weights, heads), "<br>"]
        return views.page(parts)

    def save(self, path: str | Path, row: int = 0) -> None:
        """Write one prompt's view to an HTML file.

        Args:
            path: The file, which is replaced if it exists.
            row: The prompt's row in the task's table.

        Example:
            >>> lm.attention(wm.comparisons("years").sample(2), "head1.*").save("attention.html")
        """
        Path(path).write_text(self.html(row), "utf-8")

    def _repr_html_(self) -> str:
        return views.framed(self.html(), 22)


def attention(executor: Executor, asker: Asker, heads: str | Sequence[str], at: Place) -> Attention:
    """`lm.attention`. A place of several tokens gives their mean."""
    require_decoder(executor.kind, "Attention by role")
    known = [node for node in executor.hook_points.nodes if node.component == "head"]
    names = [heads] if isinstance(heads, str) else heads
    nodes = list(dict.fromkeys(node for name in names for node in matching(name, known)))
    if not nodes:
        raise InputError('Name a head, such as "head9.1", or all with "head*".')
    asked, labels = asker.ask_all(), list(map(str, nodes))
    sentences = [
        (row, word, sentence)
        for row, prompt in enumerate(asked)
        for word, sentence in zip(asker.words(prompt.row), prompt.sentences, strict=True)
    ]
    decode = asker.encoder.decode
    tokens = pd.DataFrame(
        [
            (row, word, position, decode(sentence.tokens[position : position + 1]), role)
            for row, word, sentence in sentences
            for position, role in enumerate(_roles(sentence, at))
        ],
        columns=["row", "word", "position", "token", "role"],
    )
    weights = _weights(executor, [sentence for *_, sentence in sentences], nodes, at)
    tokens = tokens.join(pd.DataFrame(weights, columns=labels))
    task = asker.task
    clusters = intervals.clusters_of_pairs(task.table["text_a"], task.table["text_b"])
    table = _by_role(tokens, labels, clusters).assign(at=at, domain=task.domain, task=task.task)
    return Attention(table, tokens)


def _roles(text: Sentence, at: Place) -> list[str]:
    """The role of each token up to the place's last."""
    looking = text.positions(at)
    spans = dict(
        zip(ROLES, (range(1), text.word, text.operand_a, text.operand_b, looking), strict=False)
    )
    return [
        next((role for role, span in spans.items() if position in span), "other")
        for position in range(looking.stop)
    ]


def _weights(
    executor: Executor, texts: Sequence[Sentence], heads: Sequence[Node], at: Place
) -> Float[np.ndarray, "token head"]:
    """Each head's attention to the tokens that `_roles` lists, with the texts end to end."""
    spans = [text.positions(at) for text in texts]
    jobs = [reading(text, i) for text, span in zip(texts, spans, strict=True) for i in span]
    patterns = [head._replace(component="pattern") for head in heads]
    read = torch.stack(list(executor.read_nodes(jobs, patterns).values()), dim=-1).float()
    by_text = zip(read.split(list(map(len, spans))), spans, strict=True)
    return torch.cat([rows.mean(dim=0)[: span.stop] for rows, span in by_text]).numpy()


def _by_role(tokens: pd.DataFrame, heads: list[str], clusters: intervals.Clusters) -> pd.DataFrame:
    """A role that a prompt lacks gets none of its attention."""
    sums = tokens.groupby(["word", "role", "row"])[heads].sum()
    roles = [role for role in ROLES if role in set(tokens["role"])]
    rows = []
    for word, sentences in tokens.groupby("word", sort=False):
        prompts = sentences["row"].unique()
        own_clusters = pd.factorize(clusters[prompts])[0]
        for role in roles:
            shares = sums.reindex([(word, role, row) for row in prompts], fill_value=0)
            for head in heads:
                mean = intervals.mean(shares[head].to_numpy(float), own_clusters)
                names = {"head": head, "word": word, "role": role, "n": len(prompts)}
                rows.append(names | mean.columns("attention"))
    table = pd.DataFrame(rows)
    return table.sort_values(
        "head", key=lambda names: names.map(heads.index), kind="stable", ignore_index=True
    )
