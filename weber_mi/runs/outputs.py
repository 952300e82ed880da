"""Tables and figures as files."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from weber_mi.analyses.hypotheses import Tables
from weber_mi.figures.style import Sheet
from weber_mi.runs.cache import replacing


def render(tables: Tables, figures: Iterable[tuple[str, Sheet]]) -> dict[str, bytes]:
    """Each file's path in the output folder, and its content."""
    files = {
        f"tables/{name}.csv": table.to_csv(index=False, lineterminator="\n").encode()
        for name, table in tables.items()
    }
    for name, figure in figures:
        files |= {f"figures/{name}.{kind}": figure.encoded(kind) for kind in ("png", "pdf")}
    return files


def write(folder: Path, files: Mapping[str, bytes], *, replaces: Iterable[str] = ()) -> list[str]:
    """Write the files, and remove earlier outputs that they don't replace, which would be stale."""
    for name, content in files.items():
        with replacing(folder / name) as temporary:
            temporary.write_bytes(content)
    for name in set(replaces) - set(files):
        # The names come from a manifest, which may have come from anyone.
        if (folder / name).resolve().is_relative_to(folder.resolve()):
            (folder / name).unlink(missing_ok=True)
    return sorted(files)
