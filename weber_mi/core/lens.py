"""What the logit lens returns."""

from dataclasses import dataclass, field
from html import escape

import pandas as pd

from weber_mi.core.tabular import Result

_MOST_SHOWN = 4


@dataclass(frozen=True, eq=False)
class Lens(Result):
    """The next tokens that each layer would predict, from `lm.lens`. `wm.plot` draws it.

    Args:
        table: A row for each `text`, `layer`, `position` and top prediction, with its `rank` from
            1, its `token`, `token_id` and `probability`. `input` is the token at that position.
        numerals: A row for each `text`, `layer` and `value` of the numeral that would follow the
            whole text, with its `probability`.
        mass: A row for each `text` and `layer`. `mass` is the total probability of those numerals,
            and `median`, `q25` and `q75` describe them. Where the mass is small, they say little.
        first_digit_only: Whether the tokenizer writes numerals digit by digit. A `value` is then
            only a first digit, and the median and quartiles are empty.
        note: What this tokenizer lets the lens show of a numeral.

    Example:
        >>> lens = lm.lens("The number rose from 40 to")
        >>> top = lens.table.query("rank == 1 and position == position.max()")
    """

    numerals: pd.DataFrame = field(repr=False)
    mass: pd.DataFrame = field(repr=False)
    first_digit_only: bool
    note: str

    def tables(self) -> dict[str, pd.DataFrame]:
        return {"lens": self.table, "lens_numerals": self.numerals, "lens_mass": self.mass}

    def _repr_html_(self) -> str:
        parts = []
        texts = self.table["text"].unique()
        for text in texts[:_MOST_SHOWN]:
            top = self.table[(self.table["text"] == text) & (self.table["rank"] == 1)]
            cells = top["token"] + top["probability"].map(" ({:.0%})".format)
            grid = top.assign(cell=cells).pivot(
                index="layer", columns=["position", "input"], values="cell"
            )
            mass = self.mass[self.mass["text"] == text].set_index("layer")["mass"]
            grid["then", "P(numeral)"] = mass.map("{:.1%}".format)
            parts.append(grid.to_html(max_cols=16))
        if len(texts) > _MOST_SHOWN:
            parts.append(f"<p>{len(texts) - _MOST_SHOWN} more texts are in the table.</p>")
        return f"{''.join(parts)}<p>{escape(self.note)}</p>"
