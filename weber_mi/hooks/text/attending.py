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
from weber_mi.stats import conditions
from weber_mi.stats.conditions import Sampling, tables_by_condition

_OTHER_ROLES = ("first", "self", "other", "sink")
"""The roles that are no span of the text."""
_OF_A_TOKEN = ["row", "word", "position", "token", "role"]
_OF_A_PROMPT = ["task", "pair", "order", "template", "baseline", "ratio", "format", "key"]
_MOST_DRAWN = 12


@dataclass(frozen=True, eq=False)
class Attention(Result):
    """Where heads look, from `lm.attention`. A notebook shows the first prompt's tokens, offline.

    Args:
        table: A row for each `head`, `word` and `role`, with the mean `attention` from the place
            `at` over `n` prompts, and its interval. `word` tells a likelihood task's two sentences
            apart. The roles are the "first" token, the "word", the operands "a" and "b" or your
            own prompts' slots, the token that is looking ("self") if it has no other role, every
            "other", and the "sink" of a model that has one. They sum to 1.
        tokens: A row for each token that can be seen in each sentence, with its prompt's `row` in
            the task's table, the `word`, its `position`, `token` and `role`, a column for each
            head with its attention, and the prompt's conditions. A sink has the position -1.

    Example:
        >>> seen = lm.attention(wm.comparisons("numerical", "rose_fell").sample(4), "head1.*")
        >>> by_role = seen.table.pivot(index=["head", "word"], columns="role", values="attention")
    """

    tokens: pd.DataFrame = field(repr=False)

    def tables(self) -> dict[str, pd.DataFrame]:
        return {"attention": self.table, "attention_by_token": self.tokens}

    def summary(self, by: str | Sequence[str] | None = None) -> pd.DataFrame:
        """Tabulate each head's attention to each role, for each condition.

        Args:
            by: A column of `tokens`, or several to cross. By default, the result is `table`.

        Returns:
            The columns of `table`, with a row for each level, head, word and role.

        Example:
            >>> task = wm.comparisons("numerical", "rose_fell").sample(4)
            >>> table = lm.attention(task, "head1.0").summary(by="key")
        """
        heads = list(self.table["head"].unique())
        roles = list(self.table["role"].unique())
        labels = self.table.iloc[0][["at", "domain", "task"]].to_dict()
        return tables_by_condition(
            self.tokens, by, lambda tokens: _by_role(tokens, heads, roles).assign(**labels)
        )

    def html(self, row: int = 0) -> str:
        """Draw one prompt's tokens, coloured by attention, as a page that needs no network.

        Args:
            row: The prompt's row in the task's table.

        Returns:
            The page's HTML. Of many heads it has the 12 that look most at operands or slots.

        Example:
            >>> page = lm.attention(wm.comparisons("years").sample(2), "head1.*").html(row=1)
        """
        from circuitsvis.tokens import colored_tokens_multi

        if row not in self.tokens["row"].to_numpy():
            raise InputError(f"The prompts' rows run from 0 to {self.tokens['row'].max()}.")
        at_spans = self.table["attention"].where(~self.table["role"].isin(_OTHER_ROLES), 0)
        heads = list(at_spans.groupby(self.table["head"]).sum().nlargest(_MOST_DRAWN).index)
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
    labels = list(map(str, nodes))
    asked = asker.located(executor, asker.ask_all(), at)
    sentences = []
    rows = []
    for number, prompt in enumerate(asked):
        for word, sentence in zip(asker.words(prompt.row), prompt.sentences, strict=True):
            sentences.append(sentence)
            texts = asker.encoder.labels(sentence.tokens + sentence.shared)
            for position, role in enumerate(_roles(sentence, at)):
                rows.append((number, word, position, texts[position], role))
    weights = pd.DataFrame(_weights(executor, sentences, nodes, at), columns=labels)
    tokens = pd.DataFrame(rows, columns=_OF_A_TOKEN).join(weights)
    tokens = _with_sinks(tokens, labels, torch.finfo(executor.dtype).eps)

    prompts = asker.table.filter(_OF_A_PROMPT).assign(cluster=asker.clusters)
    tokens = tokens.join(prompts.reset_index(drop=True), on="row")
    tokens = asker.labelled(tokens, tokens["row"])
    spans = dict.fromkeys(_role_of(name) for text in sentences for name, _ in text.spans)
    present = set(tokens["role"])
    roles = [role for role in ("first", *spans, "self", "other", "sink") if role in present]
    table = _by_role(tokens, labels, roles)
    return Attention(table.assign(at=at, domain=asker.task.domain, task=asker.task.task), tokens)


def _role_of(span: str) -> str:
    """Name a span's role. A slot that is named like one of the other roles keeps its braces."""
    return f"{{{span}}}" if span in _OTHER_ROLES else span


def _roles(text: Sentence, at: Place) -> list[str]:
    """Return the role of each token up to the place's last."""
    looking = text.positions(at)
    spans = [(_role_of(name), span) for name, span in text.spans]
    spans += [("first", range(1)), ("self", looking)]
    return [
        next((role for role, span in spans if position in span), "other")
        for position in range(looking.stop)
    ]


def _with_sinks(tokens: pd.DataFrame, heads: list[str], rounding: float) -> pd.DataFrame:
    """Give each sentence a row for the weight that goes to no token, if any head has a sink."""
    missing = 1 - tokens.groupby(["row", "word"], sort=False)[heads].sum()
    if missing.max(axis=None) <= max(2 * rounding, 1e-5):
        return tokens
    sinks = missing.reset_index().assign(position=-1, token="(sink)", role="sink")
    both = pd.concat([tokens, sinks], ignore_index=True)
    return both.sort_values("row", kind="stable", ignore_index=True)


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


def _by_role(tokens: pd.DataFrame, heads: list[str], roles: list[str]) -> pd.DataFrame:
    """Average each head's attention to each role. A role that a prompt lacks gets none of it."""
    rows = []
    for word, sentences in tokens.groupby("word", sort=False):
        prompts = sentences.drop_duplicates("row")
        sampling = Sampling.of(prompts)
        for role in roles:
            own = sentences[sentences["role"] == role]
            shares = own.groupby("row")[heads].sum().reindex(prompts["row"], fill_value=0)
            for head in heads:
                mean = conditions.mean(shares[head].to_numpy(float), sampling)
                labels = {"head": head, "word": word, "role": role, "n": len(prompts)}
                rows.append(labels | mean.columns("attention"))
    return pd.DataFrame(rows).sort_values(
        "head", key=lambda names: names.map(heads.index), kind="stable", ignore_index=True
    )
