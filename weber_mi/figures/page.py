"""A report's pages, each as HTML that needs no network, and as Markdown for a terminal."""

import io
import re
from base64 import b64encode
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from jinja2.runtime import Markup
from rich import box
from rich.console import Console
from rich.table import Table

from weber_mi.figures import cells

PAPER_PAGE = "report_paper"
"""The name, without its ending, of the page on the paper's hypotheses and controls."""
_MARKDOWN = re.compile(
    r"""
    # An interval, such as "[0.1, 0.3]", makes no link and would only be harder to read escaped.
    (?P<interval>(?!^\[[^\]]*\]:)\[[-+\d.,%e]+,\ [-+\d.,%e]+\](?![(\[]))
    | [\\`*<|&$~^@{\[\]]          # code, emphasis, HTML, tables, maths, links and attributes
    | (?<![^\W_])_ | _(?![^\W_])  # an underscore, unless it is within a word
    | (?<!\S)\#                   # a heading's marks, at either end
    | ^[>+=:] | ^-(?![\d.])       # a quotation, a list or a rule
    | =(?==) | !$                 # highlighting; an image, if a link follows
    | :(?=//|[\w+-]+:)            # a bare address, or an emoji's name
    | (?<=www)\.
    """,
    re.VERBOSE | re.IGNORECASE,
)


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
    by_model: bool = False


@cache
def template(name: str) -> Template:
    """Whatever a template prints is escaped, for HTML or for Markdown."""
    options: dict[str, Any] = {"autoescape": True}
    if name.endswith(".md"):
        options = {"finalize": _markdown_text, "trim_blocks": True}
    loader = PackageLoader("weber_mi.figures", "templates")
    environment = Environment(loader=loader, undefined=StrictUndefined, **options)
    environment.filters |= {"cell": cells.cell, "spoken": cells.spoken, "pipes": _markdown_table}
    return environment.get_template(name)


def _markdown_text(value: object) -> str:
    """Put a text on one line, and escape all that Markdown would act on. `Markup` is trusted."""
    if isinstance(value, Markup):
        return value
    line = " ".join(str(value).split())
    escaped = _MARKDOWN.sub(lambda match: match["interval"] or f"\\{match[0]}", line)
    # "1. " and "1) " would begin a numbered list.
    return re.sub(r"^(\d+)([.)])(?= |$)", r"\1\\\2", escaped)


def _markdown_table(table: pd.DataFrame) -> Markup:
    """Its columns are padded, so that it can be read as it is."""
    shown = Table(*map(_markdown_text, table.columns), box=box.MARKDOWN)
    for row in cells.spoken(table).itertuples(index=False):
        shown.add_row(*(_markdown_text(cells.cell(value)) for value in row))
    text = io.StringIO()
    Console(file=text, width=10**5, markup=False, emoji=False, color_system=None).print(shown)
    return Markup(text.getvalue().strip())


def pages(
    title: str,
    facts: Mapping[str, str],
    sections: Sequence[Block],
    files: Mapping[str, bytes],
    *,
    warnings: Sequence[str] = (),
    summary: Sequence[str] = (),
    layout: str = "page",
    paper_findings: Mapping[str, Sequence[Any]] | None = None,
    paper_warnings: Sequence[str] = (),
    **more: Any,
) -> dict[str, bytes]:
    """Render the report and, if anything follows the paper's rules, the page for those.

    The report has the sections in turn or, with another `layout`, what that makes of `more`.
    """
    ours = [section for section in sections if section.part != "paper"]
    papers = [section for section in sections if section.part == "paper"]
    shared = {
        "title": title,
        "facts": facts,
        "tables": sum(name.endswith(".csv") for name in files),
        "picture": lambda name: b64encode(files[f"figures/{name}.png"]).decode(),
        "paper_page": PAPER_PAGE if papers or paper_findings else "",
    }
    written = {}
    for kind in ("html", "md"):
        written[f"report.{kind}"] = template(f"{layout}.{kind}").render(
            shared, sections=ours, warnings=warnings, summary=summary, **more
        )
        if shared["paper_page"]:
            written[f"{PAPER_PAGE}.{kind}"] = template(f"paper.{kind}").render(
                shared, sections=papers, warnings=paper_warnings, findings=paper_findings or {}
            )
    return {name: text.encode() for name, text in written.items()}
