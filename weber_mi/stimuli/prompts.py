"""A researcher's own prompts, as a task that every method takes."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from weber_mi.core.arguments import require_count
from weber_mi.core.errors import InputError, unknown
from weber_mi.core.tables import with_index_kept
from weber_mi.core.tabular import Tabular, with_conditions
from weber_mi.files.columns import Stored
from weber_mi.files.numbers import readings, usual_mark
from weber_mi.files.verbatim import read_verbatim
from weber_mi.stimuli.conversation import LONGEST_PROMPT
from weber_mi.stimuli.domain import PAPER_SEED
from weber_mi.stimuli.listed_pairs import as_text
from weber_mi.stimuli.templates import Span, filled, slots_in, spans_in_partner

MOST_PROMPTS = 500_000
SEVERAL_TEXTS = (list, tuple, pd.Series, np.ndarray)
"""What a method that takes a task also takes, as plain prompts."""
_COLUMNS = {
    "text": "the prompt",
    "right": "each prompt's right answer",
    "wrong": "each prompt's wrong answer",
    "corrupt": "each prompt's partner for patching",
    "value": "each prompt's magnitude",
    "system": "a system prompt",
    "reply": "the beginning of the model's reply",
}
_DEFAULT_PLACES = ("answer", "deciding", "last", "all", "whole")
"""Places that every prompt has, and so no slot may be named."""


@dataclass(frozen=True, eq=False)
class Prompts(Tabular):
    """Prompts of your own, from `wm.prompts`, for any method that takes a task.

    `table` is the table that you gave, with each filled text as `prompt`. `chat` and `bos` say how
    the prompts are read, unless a method is told otherwise.

    Example:
        >>> task = wm.prompts(pd.DataFrame({"text": "It cost {n} dollars.", "n": [3, 40]}))
        >>> task.table["prompt"].tolist()
        ['It cost 3 dollars.', 'It cost 40 dollars.']
    """

    rows: pd.DataFrame = field(repr=False)
    """What is asked, row by row. Being apart from `table`, its columns can't clash with yours."""
    chat: bool = False
    bos: bool = True

    # As in `Comparisons`.
    domain: ClassVar[str] = "texts"
    task: ClassVar[str] = "own"
    stem: ClassVar[str] = ""
    likelihood: ClassVar[bool] = False

    def where(self, kept: pd.Series | Sequence[bool]) -> Self:
        """Keep the prompts that meet a condition.

        Args:
            kept: True for each row of `table` to keep.

        Returns:
            The same task with fewer prompts.

        Example:
            >>> task = wm.prompts(pd.DataFrame({"text": "It cost {n}.", "n": [3, 40]}))
            >>> len(task.where(task.table["n"] > 10))
            1
        """
        is_foreign = isinstance(kept, pd.Series) and not kept.index.equals(self.table.index)
        if is_foreign or np.shape(kept) != (len(self),) or np.asarray(kept).dtype != bool:
            raise InputError(
                "Give True or False for each row of the task's own `table`, in its order, as in "
                'task.where(task.table["kind"] == "hard").'
            )
        table = self.table[np.asarray(kept)]
        rows = self.rows.loc[table.index]
        return replace(self, table=table.reset_index(drop=True), rows=rows.reset_index(drop=True))

    def sample(self, prompts: int, *, seed: int = PAPER_SEED) -> Self:
        """Keep some prompts, drawn at random.

        Args:
            prompts: How many to keep.
            seed: Decides which.

        Returns:
            The same task with fewer prompts, in their order.

        Example:
            >>> len(wm.prompts(["One", "Two", "Three"]).sample(2))
            2
        """
        require_count("prompts", prompts, math.inf)
        return self.where(np.random.default_rng(seed).permutation(len(self)) < prompts)

    def split(self, *, seed: int = PAPER_SEED) -> tuple[Self, Self]:
        """Divide the prompts into two halves, one to choose on and one to test on.

        Prompts whose slots hold the same texts, in whichever order or template, stay together.

        Args:
            seed: Decides which go to which half.

        Returns:
            Two tasks.

        Example:
            >>> choose_on, held_out = wm.prompts(["One", "Two", "Three", "Four"]).split()
        """
        clusters = self.rows["cluster"]
        first = clusters.isin(clusters.drop_duplicates().sample(frac=0.5, random_state=seed))
        return self.where(first), self.where(~first)


def require_columns(task: Prompts, *columns: str, purpose: str) -> None:
    """Refuse a table that lacks one of these columns."""
    for column in columns:
        if column not in task.table:
            raise InputError(
                f"{purpose} needs the column `{column}`, with {_COLUMNS[column]}. Add it to the "
                "table of prompts."
            )


def main_slot(table: pd.DataFrame) -> str | None:
    """Name the slot to read by default: the one that shows the `value`, or `a`, or the only one."""
    names = {span.name for spans in table["spans"] for span in spans}
    if "value" in table:
        showing = names.intersection(*map(_slots_with_the_value, table.itertuples()))
        names = showing or names
    for name in ("value", "a"):
        if name in names:
            return name
    return names.pop() if len(names) == 1 else None


def _slots_with_the_value(row: Any) -> set[str]:
    texts = {span.name: row.prompt[span.start : span.end] for span in row.spans}
    return {name for name, text in texts.items() if row.value in readings(text).values()}


def prompts(
    table: pd.DataFrame | str | Path | Iterable[Any],
    *,
    chat: bool = False,
    bos: bool = True,
    system: str | None = None,
    reply: str | None = None,
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
) -> Prompts:
    """Make a task of your own prompts, with their answers, corrupt versions and conditions.

    Only `text` is needed. A method that needs another column says so.

    - `text`: the prompt. A `{name}` that is also a column is filled from it, and becomes a place:
      `at="name"`, `"name.first"` or `"name.last"`. Other braces stay text.
    - `right`, `wrong`: its answers, spelt as for `lm.score`. In `Trials` they are options A and B.
    - `corrupt`: the corrupt version of the prompt, for patching.
    - `value`: a magnitude, with which `lm.capture` gives `Activations`.
    - `system`, `reply`: a system prompt, and the beginning of the model's reply.
    - any other: a condition, which every result keeps for `summary(by=...)`.

    Args:
        table: A DataFrame, a list of texts or of rows, or a CSV, TSV, .xlsx or JSON file. Cells are
            read as they stand, with their spaces.
        chat: Whether each text is a user's turn in the chat template.
        bos: False leaves out the BOS token that plain text begins with.
        system: A system prompt for every row that has none.
        reply: The same for the beginning of the reply.
        columns: Your headers for our names, such as `{"text": "clean"}`.
        encoding: That of a text file, if it is not Unicode.

    Returns:
        `Prompts`, for `lm.capture`, `choose`, `patch`, `patch_heads`, `sweep`, `ablate_components`,
        `attention`, `intervene` and `generate`.

    Example:
        >>> table = pd.DataFrame({"n": [3, 7], "right": [" 4", " 8"], "wrong": [" 2", " 6"]})
        >>> task = wm.prompts(table.assign(text="After {n} comes", size=["small", "large"]))
        >>> accuracy = lm.choose(task).summary(by="size")
    """
    columns = columns or {}
    is_file = isinstance(table, str | Path)
    if isinstance(table, str | Path):
        given = read_verbatim(_file(table), columns.get("text", "text"), encoding)
    else:
        given = _as_frame(table)
    headers = [str(header) for header in given.columns]
    delimiter = given.attrs.pop("delimiter", ",")
    given = _with_our_names(given, columns)
    if not 1 <= len(given) <= MOST_PROMPTS:
        raise InputError(f"There are {len(given):,} prompts. Give from 1 to {MOST_PROMPTS:,}.")

    mark = _decimal_mark(given.get("value", []), delimiter)
    # Column by column, so that each cell keeps its type.
    records = zip(*(list(cells.array) for _, cells in given.items()), strict=True)
    rows = []
    for label, record in zip(given.index, records, strict=True):
        # A column that was renamed still fills a slot that has its own header.
        cells = {x: cell for x, cell in zip(headers, record, strict=True) if x not in _COLUMNS}
        cells |= dict(zip(given.columns, record, strict=True))
        try:
            rows.append(_row(cells, system, reply, mark))
        except InputError as error:
            place = f"{table}, row {label}" if is_file else f"In row {label}"
            raise InputError(f"{place}, {str(cells['text'])[:60]!r}: {error}") from None
    asked = _with_sampling(pd.DataFrame(rows), given)

    shown = given.reset_index(drop=True)
    if is_file:
        shown = _with_numbers(shown)
    if "value" in shown:
        shown["value"] = asked["value"]
    shown = with_conditions(asked[["prompt"]], shown)
    return Prompts(shown, asked, chat, bos)


def contrasts(
    clean: str | Sequence[str],
    corrupt: str | Iterable[str] | Callable[[str], str] | None,
    options: Sequence[str] | None,
    *,
    needs_options: bool,
) -> Prompts:
    """Make the table of prompts for texts that were passed to `lm.patch` with their answers."""
    if isinstance(clean, pd.DataFrame):
        raise InputError("Pass a table through wm.prompts first.")
    if corrupt is None or (isinstance(corrupt, str) and corrupt in ("a", "word")):
        raise InputError("Texts need `corrupt`: a partner for each, of as many tokens.")
    texts = [clean] if isinstance(clean, str) else list(clean)
    if options is None and not needs_options:
        return prompts(texts)
    if options is None or isinstance(options, str) or len(options) != 2:
        raise InputError(
            'Texts need `options`: the right and the wrong answer, such as [" more", " less"]. To '
            "give each text its own, use wm.prompts with the columns `right` and `wrong`."
        )
    if len(texts) == 2 and all(_is_pair_of_answers(option) for option in options):
        raise InputError(
            "`options` are one right and one wrong answer for all the texts, but these look like a "
            "pair for each text. Use wm.prompts, whose columns `right` and `wrong` hold each "
            "prompt's answer or a list of its spellings."
        )
    right, wrong = options
    return prompts({"text": text, "right": right, "wrong": wrong} for text in texts)


def _is_pair_of_answers(option: str | Sequence[str]) -> bool:
    """Return whether it is two texts that differ in more than their case and spaces."""
    if isinstance(option, str) or len(option) != 2:
        return False
    return option[0].strip().casefold() != option[1].strip().casefold()


def spellings(option: str | Sequence[str]) -> tuple[str, ...]:
    """List the texts that count as an option. One without a leading space counts with one too."""
    if not isinstance(option, str):
        return tuple(option)
    return (option,) if option[:1].isspace() else (option, f" {option}")


def _file(name: str | Path) -> Path:
    if isinstance(name, str) and (len(name) > 250 or not Path(name).suffix[1:].isalnum()):
        raise InputError(f"{name[:60]!r} names no file. For a single prompt, give a list of one.")
    return Path(name).expanduser()


def _as_frame(table: Any) -> pd.DataFrame:
    if isinstance(table, pd.DataFrame):
        named_index = any(name is not None for name in table.index.names)
        return with_index_kept(table).copy() if named_index else table.copy()
    if isinstance(table, Mapping):
        is_one_row = all(map(np.isscalar, table.values()))
        try:
            return pd.DataFrame([table] if is_one_row else table)
        except ValueError as error:
            raise InputError(f"These columns make no table: {error}.") from None
    rows = [row if isinstance(row, Mapping) else {"text": row} for row in table]
    return pd.DataFrame(rows, columns=None if rows else ["text"])


def _with_our_names(table: pd.DataFrame, columns: Mapping[str, str]) -> pd.DataFrame:
    """Rename the columns that are ours, whatever their case, and refuse a table without texts."""
    table = table.rename(columns=str)
    names = {name: name.strip().lower() for name in table if name.strip().lower() in _COLUMNS}
    names = {header: ours for header, ours in names.items() if ours not in table}
    for ours, header in columns.items():
        if ours not in _COLUMNS:
            raise unknown("column", ours, _COLUMNS)
        if header not in table:
            raise unknown("header", header, table.columns)
        names[header] = ours
    table = table.rename(columns=names)
    if table.columns.has_duplicates:
        repeated = table.columns[table.columns.duplicated()][0]
        raise InputError(f"The table has two columns named {repeated!r}. Rename one.")
    if "text" not in table:
        raise InputError(
            f"The table needs the column `text`, with the prompts. It has {list(table)[:12]}. "
            'Rename one, or say which with columns={"text": ...}.'
        )
    return table


def _is_missing(cell: Any) -> bool:
    if isinstance(cell, str | list | tuple | np.ndarray):
        return len(cell) == 0
    return bool(pd.isna(cell))


def _row(
    cells: Mapping[str, Any], system: str | None, reply: str | None, mark: str | None
) -> dict[str, Any]:
    """Fill one row's templates, and check that it has what its columns promise."""
    for column in ("text", "right", "wrong", "corrupt", "value"):
        if column in cells and _is_missing(cells[column]):
            raise InputError(f"Its `{column}` is missing. Fill it in, or drop the row.")
    if not isinstance(cells["text"], str) or not cells["text"].strip():
        raise InputError("`text` must be a text, with something in it.")
    prompt, spans = _filled(cells["text"], cells)
    if clashes := [span.name for span in spans if span.name in _DEFAULT_PLACES]:
        raise InputError(f"{clashes[0]!r} is a place in every prompt. Rename that slot.")
    row: dict[str, Any] = {"domain": Prompts.domain, "task": Prompts.task}
    row |= {"prompt": prompt, "spans": spans, "favours": 1}

    for column, default in (("system", system), ("reply", reply)):
        template = default if _is_missing(cells.get(column)) else cells[column]
        row[column] = _filled(template or "", cells)[0]
    if "right" in cells and "wrong" in cells:
        row["option_a"] = _answer(cells["right"], cells)
        row["option_b"] = _answer(cells["wrong"], cells)
        row["key"] = "A"
        if set(row["option_a"]) & set(row["option_b"]):
            raise InputError("Its `right` and `wrong` are the same answer. Change one.")
    if "corrupt" in cells:
        row["corrupt"], row["corrupt_spans"] = _partner(prompt, spans, cells)
    if "value" in cells:
        row["value"] = _magnitude(cells["value"], mark)
    return row


def _filled(template: Any, cells: Mapping[str, Any]) -> tuple[str, tuple[Span, ...]]:
    template = as_text(template)
    texts = {}
    for name in slots_in(template):
        if name in cells and name not in ("text", "corrupt"):
            if _is_missing(cells[name]) or not as_text(cells[name]).strip():
                raise InputError(f"Its `{name}` is missing, so {{{name}}} can't be filled.")
            texts[name] = as_text(cells[name])
            if name in ("right", "wrong"):
                # An answer is a template too.
                others = {key: cell for key, cell in cells.items() if key != name}
                texts[name] = _filled(texts[name], others)[0]
    if (
        len(template) + sum(len(texts.get(name, "")) for name in slots_in(template))
        > LONGEST_PROMPT
    ):
        raise InputError(f"It has over {LONGEST_PROMPT:,} characters. Shorten it.")
    return filled(template, texts)


def _answer(cell: Any, cells: Mapping[str, Any]) -> tuple[str, ...]:
    if isinstance(cell, list | tuple | np.ndarray):
        return tuple(_filled(spelling, cells)[0] for spelling in cell)
    return spellings(_filled(cell, cells)[0])


def _partner(
    prompt: str, spans: tuple[Span, ...], cells: Mapping[str, Any]
) -> tuple[str, tuple[Span, ...]]:
    """Return the corrupt text, and its spans under the names of the clean one's, if it has them."""
    partner, own = _filled(cells["corrupt"], cells)
    if partner == prompt:
        raise InputError("Its `corrupt` is the same text. Give it a partner that differs.")
    if len(own) == len(spans):
        renamed = (slot._replace(name=span.name) for slot, span in zip(own, spans, strict=True))
        return partner, tuple(renamed)
    return partner, spans_in_partner(prompt, spans, partner)


def _decimal_mark(values: Iterable[Any], delimiter: str) -> str | None:
    """Return the decimal mark that a column's cells agree on, or else its file's usual one."""
    texts = [cell for cell in values if isinstance(cell, str) and not isinstance(cell, Stored)]
    numbers = {text: readings(text) for text in set(texts)}
    marks = {".", ","}.intersection(*filter(None, numbers.values()))
    if len(marks) < 2:
        return marks.pop() if marks else None
    unclear = sorted(text for text, read in numbers.items() if len(set(read.values())) > 1)
    beside_bare = any(text.strip().isdigit() for text in numbers)
    return usual_mark(unclear, beside_bare, delimiter) if unclear else "."


def _magnitude(cell: Any, mark: str | None) -> float:
    if isinstance(cell, Stored):
        cell = cell.number
    read = {".": cell} if isinstance(cell, Real) else readings(str(cell))
    numbers = {float(read[mark])} if mark and mark in read else set(map(float, read.values()))
    if len(numbers) != 1 or not math.isfinite(min(numbers)):
        raise InputError(
            f"Its `value` is {cell!r}. Write a plain number, with a decimal point and no separator "
            "of thousands."
        )
    return numbers.pop()


def _with_sampling(asked: pd.DataFrame, given: pd.DataFrame) -> pd.DataFrame:
    """Add the `cluster` and the `template` that intervals count, unless the user gave them.

    Prompts whose slots hold the same texts, in any order, are one stimulus.
    """
    stimuli = [
        tuple(sorted(prompt[span.start : span.end] for span in spans)) or (prompt,)
        for prompt, spans in zip(asked["prompt"], asked["spans"], strict=True)
    ]
    asked["cluster"] = pd.factorize(pd.Series(stimuli))[0]
    if asked["spans"].map(bool).all():
        asked["template"] = given["text"].to_numpy()
    for column in given.columns.intersection(["cluster", "template"]):
        asked[column] = given[column].to_numpy()
    return asked


def _with_numbers(table: pd.DataFrame) -> pd.DataFrame:
    """Turn a file's conditions into numbers where no spelling is lost, as in "9.10"."""
    table = table.map(lambda cell: str(cell) if isinstance(cell, Stored) else cell)
    for column in table.columns.difference(list(_COLUMNS)):
        if table[column].map(lambda cell: isinstance(cell, str)).all():
            texts = table[column].str.strip()
            numbers = pd.to_numeric(texts, errors="coerce")
            respelt = numbers.map(as_text)
            is_numeric = numbers.notna().all() and (respelt == texts.str.removesuffix(".0")).all()
            table[column] = numbers if is_numeric else texts
    return table.infer_objects()
