"""The entry point. Each command imports what it needs itself, so that --help answers at once."""

import atexit
import errno
import gc
import io
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache

import typer

from weber_mi.cli import check, corpus, imports, priors, single, studies, terminal
from weber_mi.core import notes
from weber_mi.core.errors import InputError, WeberError
from weber_mi.core.garbage import OBJECTS_BETWEEN_COLLECTIONS

app = typer.Typer(
    help="Psychophysics of magnitude in language models.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)

for command in (
    single.run,
    single.analyse,
    check.check,
    imports.import_,
    single.selftest,
    studies.compare,
    studies.sweep,
    studies.reproduce,
    corpus.corpus,
    studies.power,
    priors.priors,
):
    app.command(command.__name__.rstrip("_"))(command)


@contextmanager
def _printing_notes() -> Iterator[None]:
    """Print each note once, in place of Python's warning."""
    once = cache(lambda note: terminal.log.print(str(note), soft_wrap=True))
    with (
        notes.listening(once),
        warnings.catch_warnings(action="ignore", category=notes.WeberWarning),
    ):
        yield


def main(arguments: Sequence[str] | None = None, prog_name: str | None = None) -> None:
    """Exits with 0 when done, 2 for bad input and 1 for anything else."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Outside a UTF-8 locale, a stimulus may have letters that the terminal lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    # Torch's imports make a million objects, which the collector would otherwise keep visiting,
    # and once more as Python exits.
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
    try:
        with _printing_notes():
            app(arguments, prog_name=prog_name)
    except WeberError as error:
        terminal.error(str(error))
        sys.exit(2 if isinstance(error, InputError) else 1)
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        resume = "Free some disk space, and repeat the command: finished work is kept."
        terminal.error(f"{error}. {resume if full else 'Check the path and its permissions.'}")
        sys.exit(1)
