"""What a user may state about a table, so that nothing has to be assumed."""

from collections.abc import Collection
from typing import Literal, Self

from pydantic import Field, field_validator

from weber_mi.core.errors import unknown
from weber_mi.files.specs import Spec


class TableOptions(Spec):
    """The options `encoding`, `decimal` and `columns` of every reader of a table."""

    encoding: str | None = None
    decimal: Literal[".", ","] | None = None
    columns: dict[str, str | None] = Field({})
    """Our name for a column, and its header in the table. An empty header turns it off."""

    @field_validator("encoding")
    @classmethod
    def _known(cls, encoding: str | None) -> str | None:
        try:
            "".encode("utf-8" if encoding is None else encoding)
        except LookupError as error:
            raise ValueError(f"There is no encoding {encoding!r}. Try cp1250, say.") from error
        return encoding

    def for_columns(self, known: Collection[str]) -> Self:
        """These options with only the `known` columns, for a command that reads several tables."""
        own = {name: header for name, header in self.columns.items() if name in known}
        return self.model_copy(update={"columns": own})

    def check_columns(self, known: Collection[str]) -> None:
        """Refuse a name for a column that no reader would look for."""
        for name in self.columns:
            if name not in known:
                raise unknown("column", name, known)


UNSTATED = TableOptions()
