"""`weber-mi corpus`: get the counts of integers, analyse them and write the results."""

from collections.abc import Sequence
from threading import Event, Lock

import numpy as np
from joblib import Parallel, cpu_count, delayed

from weber_mi.core import notes, progress
from weber_mi.corpus import figure
from weber_mi.corpus.fits import Corpus
from weber_mi.corpus.mentions import count_mentions
from weber_mi.corpus.text import Stream
from weber_mi.figures.page import Block, pages
from weber_mi.files.counts import LARGEST, Counts
from weber_mi.runs.outputs import render


def count_streams(streams: Sequence[Stream], workers: int | None = None) -> Counts:
    """Count the integers in all the streams, in threads that each hold one block of text.

    Reading and scanning release the GIL, so the threads use all the cores.
    """
    workers = workers or cpu_count()
    locked = [(stream, Lock()) for stream in streams]
    # Each stream is a task. Workers that are left without one help with whichever is unfinished.
    tasks = [[each] for each in locked] + [locked] * (workers - 1)
    pool = Parallel(workers, backend="threading", return_as="generator_unordered")
    total = np.zeros(LARGEST, np.int64)
    textless = 0
    ended = Event()
    try:
        for done, (counts, empty) in enumerate(pool(delayed(_count)(x, ended) for x in tasks), 1):
            total = total + counts
            textless = textless + empty
            progress.advance(done, len(tasks))
    finally:
        # joblib can't stop a thread, which would read on after an error or Ctrl-C.
        ended.set()
    if textless:
        notes.tell("", f"Left out {textless:,} records in which the field is missing or null.")
    return total


def _count(locked: Sequence[tuple[Stream, Lock]], ended: Event) -> tuple[Counts, int]:
    """The mentions in what is left of some streams, and how many records had no text."""
    total = np.zeros(LARGEST, np.int64)
    textless = 0
    for stream, lock in locked:
        while not ended.is_set():
            with lock:
                block = next(stream, None)
            if block is None:
                break
            text, empty = block()
            total = total + count_mentions(text)
            textless = textless + empty
    return total, textless


def corpus_files(result: Corpus, facts: dict[str, str]) -> dict[str, bytes]:
    """The tables, figure and report of a corpus, by file name."""
    files = render(result.tables(), [(figure.NAME, figure.figure(result.tables()))])
    shown = result.table.rename(columns=lambda name: name.replace("_", " "))
    sections = [Block("Figure 6", " ".join(result.summary()), figure.NAME, shown)]
    return files | pages("Integers in text", facts, sections, files)
