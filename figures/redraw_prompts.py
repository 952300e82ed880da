"""Redraw the figures of docs/prompts.md, and print its numbers: python figures/redraw_prompts.py"""

import os
import runpy
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
FOLDER = ROOT / "docs" / "figures"

FOLDER.mkdir(exist_ok=True)
os.chdir(FOLDER)
for script in ("sequences.py", "decimals.py"):
    runpy.run_path(str(ROOT / "hooks" / script))
