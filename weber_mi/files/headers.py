"""Which of a header's columns is which."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from itertools import islice

from weber_mi.core.errors import InputError
from weber_mi.files.columns import Stored, Table, column_option
from weber_mi.files.options import TableOptions

Names = Mapping[str, Sequence[str]]
"""Each column, with patterns for its other names, the best first. They see no case or spaces."""
Places = dict[str, int]


def headed(
    source: str, header: Sequence[str], names: Names, options: TableOptions
) -> tuple[Table, Places]:
    """A table without rows yet, and the place of each column that it needs cells from.

    Where several columns could have one name, `Table.settle` decides once their cells are known.
    """
    header = _with_blanks_named(header, options)
    table, chosen = Table(source, {}, decimal=options.decimal), {}
    table.header = [text.strip() for text in header if text.strip()]
    for name, places in _places(header, names, options).items():
        if not places and options.columns.get(name):
            raise no_header(source, header, {name: ()}, options)
        if places:
            chosen[name], table.headers[name] = places[0], header[places[0]].strip()
        for at in places[1:]:
            rival = f"{name}\0{at}"
            chosen[rival] = at
            table.rivals.setdefault(name, {})[rival] = header[at].strip()
    table.ignored = [x for at, x in enumerate(header) if at not in chosen.values() and x.strip()]
    return table, chosen


def _with_blanks_named(header: Sequence[str], options: TableOptions) -> list[str]:
    """Give a column without a header the name by which the user asked for it, as pandas would."""
    asked = set(options.columns.values())
    return [
        f"Unnamed: {at}" if not text.strip() and f"Unnamed: {at}" in asked else text
        for at, text in enumerate(header)
    ]


def first_absent(header: Sequence[str], needed: Names, options: TableOptions) -> str | None:
    """The first needed column that the header lacks."""
    return next((name for name, at in _places(header, needed, options).items() if not at), None)


def no_header(source: str, seen: Sequence[str], needed: Names, options: TableOptions) -> InputError:
    """The error for a table without its columns, given the cells that could have been a header."""
    name = first_absent(seen, needed, options) or next(iter(needed))
    wanted = options.columns.get(name) or name
    others = [text for text in seen if key(text) not in map(key, needed)]
    hint = "".join(f" Should {x!r} be {wanted!r}?" for x in get_close_matches(wanted, others, 1))
    listed = ", ".join(options.columns.get(each) or each for each in islice(needed, 8))
    return InputError(
        f"{source} has no header with the columns {listed}.{hint} Add that row, or "
        f"{column_option(name)}."
    )


def tidy(cell: str) -> str:
    """A cell without the spaces around it, and with its accents in one form."""
    return cell if isinstance(cell, Stored) else unicodedata.normalize("NFC", cell).strip()


def key(name: str) -> str:
    """A header without case, spaces or underscores, for matching it to a name."""
    return re.sub(r"[\s_\u200b]+|^#|(?<=[^\W\d])-", "", tidy(name).casefold())


def _places(header: Sequence[str], names: Names, options: TableOptions) -> dict[str, list[int]]:
    """Where the header has each name or, failing that, another. "Value (kg)" counts as "value"."""
    wanted = {name: options.columns.get(name, name) or "" for name in names}
    found: dict[str, list[int]] = {name: [] for name in names}
    # A column that one name has taken, by a closer match, is not offered to another.
    free = dict(enumerate(header))
    for likeness in (tidy, key, lambda text: key(re.sub(r"[(\[\uff08].*|[*:]\s*$", "", text))):
        alike: dict[str, list[int]] = {}
        for at, text in free.items():
            alike.setdefault(likeness(text), []).append(at)
        for name in (name for name in names if wanted[name] and not found[name]):
            found[name] = alike.pop(
                tidy(wanted[name]) if likeness is tidy else key(wanted[name]), []
            )
        free = {at: free[at] for places in alike.values() for at in places}
    for name in (name for name in names if not found[name] and name not in options.columns):
        for pattern in names[name]:
            matching = [at for text in alike if re.fullmatch(pattern, text) for at in alike[text]]
            found[name] = found[name] or matching
    return found
