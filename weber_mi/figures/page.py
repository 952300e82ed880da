"""report.html: one file that needs no network."""

from base64 import b64encode
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from weber_mi.figures import cells


@dataclass(frozen=True)
class Block:
    """A section of a page, ready to print. `figure` is a name in figures/. `html` is trusted."""

    title: str
    text: str
    figure: str | None = None
    table: pd.DataFrame | None = None
    html: str = ""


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
    answers: Mapping[str, Sequence] | None = None,
    warnings: Sequence[str] = (),
) -> bytes:
    html = template("report.html").render(
        picture=lambda name: b64encode(files[f"figures/{name}.png"]).decode(),
        title=title,
        facts=facts,
        answers=answers or {},
        warnings=warnings,
        sections=sections,
        tables=sorted(name for name in files if name.endswith(".csv")),
    )
    return html.encode()
