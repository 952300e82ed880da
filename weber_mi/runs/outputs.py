"""Tables and figures as files."""

import json
from collections.abc import Collection, Iterable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

from matplotlib.figure import Figure

from weber_mi.core import notes
from weber_mi.core.tables import Tables
from weber_mi.figures import style
from weber_mi.figures.page import PAPER_PAGE
from weber_mi.files.writing import csv_bytes, latex_bytes
from weber_mi.runs.cache import replacing
from weber_mi.runs.folder import locked, refuse_if_taken


def table_files(tables: Tables, *, typeset: Collection[str] = ()) -> dict[str, bytes]:
    """Each table's path in the output folder, and its content. `typeset` ones get LaTeX too."""
    files = {}
    for name, table in tables.items():
        files[f"tables/{name}.csv"] = csv_bytes(table)
        if name in typeset:
            files[f"tables/{name}.tex"] = latex_bytes(table)
    return files


def figure_files(name: str, figure: Figure) -> dict[str, bytes]:
    style.settle(figure)
    return {f"figures/{name}.{kind}": style.encoded(figure, kind) for kind in ("png", "pdf")}


def render(tables: Tables, figures: Iterable[tuple[str, Figure]]) -> dict[str, bytes]:
    """The files of some tables and named figures."""
    files = table_files(tables)
    for name, figure in figures:
        files |= figure_files(name, figure)
    return files


def sparing(folder: Path, files: Mapping[str, bytes], earlier: Collection[str]) -> dict[str, bytes]:
    """The files, less any page whose name one of the user's own files has."""
    kept = dict(files)
    for name in ("report.md", f"{PAPER_PAGE}.html", f"{PAPER_PAGE}.md"):
        if name in files and name not in earlier and (folder / name).exists():
            notes.tell("", f"{folder} has a {name} of your own, so ours is not written.")
            del kept[name]
    return kept


def write(folder: Path, files: Mapping[str, bytes], *, replaces: Iterable[str] = ()) -> list[str]:
    """Write the files, and remove earlier outputs that they don't replace, which would be stale."""
    # None takes its place until all are written, so a full disk leaves the old ones whole.
    with ExitStack() as stack:
        for name, content in reversed(list(files.items())):
            stack.enter_context(replacing(folder / name)).write_bytes(content)
    for name in set(replaces) - set(files):
        # The names come from a manifest, which may have come from anyone.
        if (folder / name).resolve().is_relative_to(folder.resolve()):
            (folder / name).unlink(missing_ok=True)
    return sorted(files)


class OutputFolder:
    """The folder of a command other than `run`. It may be written again only by that command."""

    def __init__(self, path: Path, command: str) -> None:
        self.path = path
        self.index = f"weber-mi-{command}.json"
        self.earlier: list[str] = []
        if not (path / self.index).exists():
            refuse_if_taken(path)
            return
        with suppress(ValueError):
            self.earlier = json.loads((path / self.index).read_bytes())

    def publish(self, files: Mapping[str, bytes]) -> None:
        files = sparing(self.path, files, self.earlier)
        # The index comes first, so that an interrupted write leaves a folder that we know as ours.
        index = {self.index: json.dumps(sorted(files), indent=2).encode()}
        with locked(self.path):
            write(self.path, {**index, **files}, replaces=self.earlier)
