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
    table = Table(source, {}, decimal=options.decimal)
    chosen = {}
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
    """Find the places in a header that could be each column. The closest kind of match wins.

    A match is exact; or blind to case and spaces; or also to a unit, as in "Value (kg)"; or by one
    of the column's other names. A place that one column has taken is not offered to another.
    """
    places: dict[str, list[int]] = {name: [] for name in names}
    free = dict(enumerate(header))
    for of_header, of_name in ((tidy, tidy), (key, key), (_key_without_unit, key)):
        spelt = {at: of_header(text) for at, text in free.items()}
        for name in names:
            wanted = options.columns.get(name, name)
            if wanted and not places[name]:
                sought = of_name(wanted)
                places[name] = [at for at in free if spelt[at] == sought]
                for at in places[name]:
                    del free[at]
    spelt = {at: _key_without_unit(text) for at, text in free.items()}
    for name, patterns in names.items():
        for pattern in patterns:
            if not places[name] and name not in options.columns:
                places[name] = [at for at in free if re.fullmatch(pattern, spelt[at])]
    return places


def _key_without_unit(text: str) -> str:
    return key(re.sub(r"[(\[\uff08].*|[*:]\s*$", "", text))
