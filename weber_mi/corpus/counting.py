"""`weber-mi corpus`: get the counts of integers, analyse them and write the results."""

from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from itertools import islice
from threading import Lock

import numpy as np
import psutil

from weber_mi.core import progress
from weber_mi.corpus import figure
from weber_mi.corpus.fits import Corpus
from weber_mi.corpus.mentions import LARGEST, Counts, count_mentions
from weber_mi.corpus.text import Stream
from weber_mi.figures.page import Block, page
from weber_mi.runs.outputs import render


def count_streams(streams: Sequence[Stream], workers: int | None = None) -> Counts:
    """On all cores, with one block in memory for each. Reading and scanning release the GIL."""
    process = psutil.Process()
    cores = len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else psutil.cpu_count()
    workers = workers or cores or 1
    unfinished = {stream: Lock() for stream in streams}

    def step(stream: Stream, lock: Lock) -> tuple[Stream, Counts | None]:
        with lock:
            block = next(stream, None)
        return stream, count_mentions(block()) if block else None

    total = np.zeros(LARGEST, np.int64)
    with ThreadPoolExecutor(workers) as pool:
        running: dict = {}
        while unfinished or running:
            while unfinished and len(running) < workers:
                # Each worker gets a stream of its own while there are enough to go round.
                busy = list(running.values())
                stream = min(islice(unfinished, workers), key=busy.count)
                running[pool.submit(step, stream, unfinished[stream])] = stream
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                del running[future]
                stream, counts = future.result()
                if counts is None:
                    unfinished.pop(stream, None)
                else:
                    total += counts
            progress.advance(len(streams) - len(unfinished), len(streams))
    return total


def corpus_files(result: Corpus, source: str) -> dict[str, bytes]:
    files = render(result.tables(), [(figure.NAME, figure.figure(result.tables()))])
    shown = result.table.rename(columns=lambda name: name.replace("_", " "))
    sections = [Block("Figure 6", " ".join(result.summary()), figure.NAME, shown)]
    return files | {"report.html": page("Integers in text", {"Source": source}, sections, files)}
