"""Tables and figures as files."""

import json
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

from weber_mi.analyses.tables import Tables
from weber_mi.figures.style import Sheet
from weber_mi.files.csv_text import csv_bytes
from weber_mi.runs.cache import replacing
from weber_mi.runs.folder import locked, refuse_if_taken


def render(
    tables: Tables, figures: Iterable[tuple[str, Sheet]], *, typeset: Tables | None = None
) -> dict[str, bytes]:
    """Each file's path in the output folder, and its content. `typeset` tables get LaTeX too."""
    files = {
        f"tables/{name}.csv": csv_bytes(table)
        for name, table in {**tables, **(typeset or {})}.items()
    }
    for name, table in (typeset or {}).items():
        files[f"tables/{name}.tex"] = table.to_latex(index=False, escape=True).encode()
    for name, figure in figures:
        figure.settle()
        files |= {f"figures/{name}.{kind}": figure.encoded(kind) for kind in ("png", "pdf")}
    return files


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
        self.path, self.index = path, f"weber-mi-{command}.json"
        self.earlier: list[str] = []
        if not (path / self.index).exists():
            refuse_if_taken(path)
            return
        with suppress(ValueError):
            self.earlier = json.loads((path / self.index).read_bytes())

    def publish(self, files: Mapping[str, bytes]) -> None:
        # The index comes first, so that an interrupted write leaves a folder that we know as ours.
        index = {self.index: json.dumps(sorted(files), indent=2).encode()}
        with locked(self.path):
            write(self.path, {**index, **files}, replaces=self.earlier)
