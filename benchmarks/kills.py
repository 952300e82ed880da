"""Kill a run at seeded random times, resume it, and compare its tables with an unbroken run's.

python benchmarks/kills.py [--kills 20] [ARGUMENTS OF weber-mi run]
"""

import argparse
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

RUN_ALL = Path(__file__).parents[1] / "run_all.py"
DEFAULT = ["--model", "gpt2", "--quick", "--domain", "years", "--domain", "stimuli/prices.toml"]
DEFAULT += ["--resamples", "999"]


def attempt(arguments: list[str], out: Path, seconds: float | None) -> float | None:
    """Nothing if the run finished. If it was killed, the seconds since it last saved any work."""
    started = time.time()
    try:
        call = [sys.executable, str(RUN_ALL), *arguments, "--out", str(out)]
        subprocess.run(call, timeout=seconds, check=True, capture_output=True)
    except subprocess.TimeoutExpired:
        saved = (file.stat().st_mtime for file in out.glob("cache/**/[!.]*") if file.is_file())
        return time.time() - max([started, *saved])
    return None


def tables(run: Path) -> dict[str, bytes]:
    return {file.name: file.read_bytes() for file in (run / "tables").iterdir()}


def main(kills: int, arguments: list[str], folder: Path) -> None:
    started = time.monotonic()
    attempt(arguments, folder / "unbroken", None)
    whole, rng, losses, runs = time.monotonic() - started, random.Random(0), [], 0
    print(f"unbroken: {whole:.0f} s")
    while len(losses) < kills:
        runs += 1
        out = folder / f"broken{runs}"
        while True:
            seconds = rng.uniform(0, whole / 2) if len(losses) < kills else None
            if (lost := attempt(arguments, out, seconds)) is None:
                break
            losses.append(lost)
            inside = [path.name.split(".")[1] for path in out.glob("cache/partial.*")]
            print(f"killed at {seconds:.1f} s, lost {lost:.1f} s", *inside, sep=", journal of ")
        if tables(out) != tables(folder / "unbroken"):
            sys.exit(f"The tables of run {runs} differ.")
    print(f"{kills} kills in {runs} runs: the same tables, and at most {max(losses):.0f} s lost")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    options, rest = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(options.kills, rest or DEFAULT, Path(scratch))
