"""report.html: one file that needs no network."""

from base64 import b64encode
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from weber_mi.figures import cells


@dataclass(frozen=True)
class Block:
    """A section of a page, ready to print. `figure` is a name in figures/. `html` is trusted.

    `part` and `evidence_for` say where it goes in a run's report.
    """

    title: str
    text: str
    figure: str | None = None
    table: pd.DataFrame | None = None
    html: str = ""
    part: str = "ours"
    evidence_for: Sequence[str] = ()


def template(name: str) -> Template:
    loader = PackageLoader("weber_mi.figures", "templates")
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    environment.filters |= {"cell": cells.cell, "spoken": cells.spoken}
    return environment.get_template(name)


def page(
    title: str,
    facts: Mapping[str, str],
    sections: Sequence[Block],
    files: Mapping[str, bytes],
    *,
    warnings: Sequence[str] = (),
    summary: Sequence[str] = (),
    layout: str = "page.html",
    **more: Any,
) -> bytes:
    """The sections in turn or, with another `layout`, what that template makes of `more`."""
    html = template(layout).render(
        picture=lambda name: b64encode(files[f"figures/{name}.png"]).decode(),
        title=title,
        facts=facts,
        warnings=warnings,
        summary=summary,
        sections=sections,
        tables=sorted(name for name in files if name.endswith(".csv")),
        **more,
    )
    return html.encode()
