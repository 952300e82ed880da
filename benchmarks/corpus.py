"""The speed and memory of counting integers: python benchmarks/corpus.py [MEGABYTES]"""

import gzip
import json
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet

from weber_mi.corpus.counting import count_streams
from weber_mi.corpus.text import file_streams
from weber_mi.stimuli.controls import NOUNS


def documents() -> list[str]:
    """About 8 MB, in which one word in twenty is a number: more than in most prose."""
    rng = np.random.default_rng(0)
    words = rng.choice(NOUNS, (2000, 650)).astype(object)
    numbers = rng.random(words.shape) < 0.05
    words[numbers] = [f"{n:,}" for n in rng.zipf(1.3, numbers.sum())]
    return [" ".join(row) + "." for row in words]


def write(path: Path, texts: list[str], copies: int) -> None:
    if path.suffix == ".parquet":
        table = pa.table({"text": texts})
        with pyarrow.parquet.ParquetWriter(path, table.schema) as writer:
            for _ in range(copies):
                writer.write_table(table)
        return
    lines = [json.dumps({"text": text}) for text in texts] if ".jsonl" in path.suffixes else texts
    data = ("\n".join(lines) + "\n").encode()
    data = gzip.compress(data) if path.suffix == ".gz" else data
    with path.open("wb") as file:
        file.writelines([data] * copies)


def timed(path: Path, workers: int | None) -> tuple[np.ndarray, float, int]:
    done, peak = threading.Event(), [0]

    def watch() -> None:
        while not done.wait(0.02):
            peak.append(psutil.Process().memory_info().rss)

    threading.Thread(target=watch).start()
    started = time.perf_counter()
    counts = count_streams(file_streams([path], "text"), workers)
    done.set()
    return counts, time.perf_counter() - started, max(peak)


def main(megabytes: int = 400) -> None:
    texts = documents()
    each = sum(map(len, texts)) / 1e6
    copies, results = max(1, round(megabytes / each)), []
    print(f"{copies * each:.0f} MB of text     MB/s, one core   all cores   peak RSS, MB")
    for name in ("a.txt", "a.jsonl", "a.jsonl.gz", "a.parquet"):
        with tempfile.TemporaryDirectory() as folder:
            write(path := Path(folder) / name, texts, copies)
            (first, one, _), (second, every, peak) = timed(path, 1), timed(path, None)
        results += [first, second]
        speeds = f"{copies * each / one:16.0f} {copies * each / every:11.0f}"
        print(f"{name[1:]:16} {speeds} {peak / 1e6:14.0f}")
    if np.ptp(results, axis=0).any():
        sys.exit("The formats disagree.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
