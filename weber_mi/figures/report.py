"""report.html: one file that needs no network."""

from base64 import b64encode
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from weber_mi.analyses.findings import findings
from weber_mi.analyses.tables import Tables
from weber_mi.figures import cells, digests
from weber_mi.figures.paper_figures import FIGURES
from weber_mi.figures.paper_tables import CAPTIONS


@dataclass(frozen=True)
class Section:
    title: str
    text: str
    figure: str | None = None
    table: pd.DataFrame | None = None


def run_report(
    title: str,
    facts: Mapping[str, str],
    tables: Tables,
    warnings: Sequence[str],
    files: Mapping[str, bytes],
    explorer: Sequence[Mapping[str, Any]],
) -> bytes:
    """The answers and warnings first, then the paper's hypotheses, then each paradigm."""
    sections = [
        Section(
            "The paper's hypotheses",
            "The pre-registered rules of Cacioli's paper, applied to this model.",
            table=tables["hypotheses"],
        ),
        *(
            Section(heading, text, figure, digest(tables))
            for heading, text, figure, digest in digests.PARADIGMS
            if f"figures/{figure}.png" in files
        ),
        *(
            Section(heading, text, table=digest(tables))
            for heading, text, needed, digest in digests.EXPLORATORY
            if needed in tables
        ),
    ]
    answers: dict[str, list] = {}
    for finding in findings(tables):
        answers.setdefault(finding.question, []).append(finding)
    return page(
        title, facts, sections, files, answers=answers, warnings=warnings, explorer=explorer
    )


def paper_sections(typeset: Tables, files: Mapping[str, bytes]) -> list[Section]:
    """The paper's numbered figures and tables."""

    def heading(name: str) -> str:
        return " ".join(name.split("_")[:2]).capitalize()

    return [
        *(Section(heading(name), CAPTIONS[name], table=table) for name, table in typeset.items()),
        *(
            Section(heading(name), caption, name)
            for name, (caption, _) in FIGURES.items()
            if f"figures/{name}.png" in files
        ),
    ]


def page(
    title: str,
    facts: Mapping[str, str],
    sections: Sequence[Section],
    files: Mapping[str, bytes],
    *,
    answers: Mapping[str, Sequence] | None = None,
    warnings: Sequence[str] = (),
    explorer: Sequence[Mapping[str, Any]] = (),
) -> bytes:
    loader = PackageLoader("weber_mi.figures", "templates")
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    environment.filters["picture"] = lambda name: b64encode(files[f"figures/{name}.png"]).decode()
    environment.filters["cell"] = cells.cell
    environment.filters["spoken"] = cells.spoken
    html = environment.get_template("report.html").render(
        title=title,
        facts=facts,
        answers=answers or {},
        warnings=warnings,
        sections=sections,
        explorer=explorer,
        tables=sorted(name for name in files if name.endswith(".csv")),
    )
    return html.encode()
