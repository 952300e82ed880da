"""All that the commands print."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.table import Table

from weber_mi.core import progress

if TYPE_CHECKING:
    import pandas as pd

    from weber_mi.runs.folder import Run

_LOG_INTERVAL = 30.0
# Markup is off, since brackets in a model's name or an interval are text.
out = Console(markup=False, highlight=False, emoji=False)
log = Console(markup=False, highlight=False, emoji=False, stderr=True)


def error(message: str) -> None:
    log.print(f"Error: {message}", style="red", soft_wrap=True)


def say(*lines: str) -> None:
    out.print("\n".join(lines))


def table(frame: "pd.DataFrame") -> None:
    from weber_mi.figures.cells import cell, spoken

    shown = Table(*frame.columns.str.replace("_", " "), box=box.SIMPLE_HEAD, pad_edge=False)
    for row in spoken(frame).itertuples(index=False):
        shown.add_row(*map(cell, row))
    out.print(shown)


def heading(text: str) -> None:
    out.print(f"\n{text}", style="bold")


def report(folder: Path) -> None:
    out.print(f"\nReport: {folder / 'report.html'}", style="bold", soft_wrap=True)


@contextmanager
def step(name: str) -> Iterator[None]:
    """A progress bar with the time remaining or, in a log file, a line every half minute."""
    columns = (TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn())
    bar = Progress(*columns, TimeRemainingColumn(), console=log, transient=True)
    task = bar.add_task(name, total=None)
    started = logged = part_started = time.monotonic()
    part = 1
    done_before = 0

    def update(done: int, total: int) -> None:
        nonlocal logged, part, part_started, done_before
        now = time.monotonic()
        if done < done_before:
            # A search, say, runs the model in several parts, and can't know how many will follow.
            part += 1
            part_started = now
            bar.reset(task, description=f"{name}, part {part}")
        done_before = done
        bar.update(task, completed=done, total=total)
        if log.is_terminal:
            # Started late, so that it doesn't fight with the bars of a download.
            bar.start()
        elif done and now - logged > _LOG_INTERVAL:
            left = (now - part_started) * (total - done) / done
            logged = now
            log.print(f"         {bar.tasks[0].description}: {done / total:.0%}, {left:.0f} s left")

    try:
        with progress.listening(update):
            yield
    except KeyboardInterrupt:
        log.print(f"Interrupted at: {name}. Repeat the command to go on.", style="red")
        raise
    finally:
        if bar.live.is_started:
            bar.stop()
    log.print(f"{time.monotonic() - started:5.0f} s  {name}", style="dim")


def analyse_and_summarise(run: "Run") -> None:
    from weber_mi.experiments.catalogue import EXPERIMENTS
    from weber_mi.report.first_screen import first_screen, narrow_grid
    from weber_mi.report.outputs import analyse
    from weber_mi.report.run import design_warnings, in_parts, warnings

    with step("statistics, figures and report"):
        tables = analyse(run, EXPERIMENTS)
    first = first_screen(EXPERIMENTS, tables)
    heading(run.manifest.model.label)
    for paragraph in (*design_warnings(run), *first.summary):
        out.print(paragraph, end="\n\n")
    grid = narrow_grid(first)
    width = max(map(len, grid["domain"]), default=0)
    for question, domain, verdict in grid.itertuples(index=False):
        if question:
            out.print(question, style="bold")
        out.print(f"  {domain:{width}}  {verdict}")
    said = list(design_warnings(run))
    for text in warnings(run, in_parts(EXPERIMENTS, "opening", "ours"), tables):
        if text not in said:
            out.print(f"Warning: {text}", style="yellow")
    report(run.path)
