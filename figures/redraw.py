"""Redraw the gallery: python figures/redraw.py RUN PAPER_REPO [GALLERY]

RUN is a GPT-2 run (`python run_all.py --model gpt2 --quick`), and PAPER_REPO a clone of
github.com/synthiumjp/weber. Neither is changed, and no model is run.
"""

import shutil
import sys
import tempfile
from pathlib import Path

from weber_mi.experiments.paper.reproduce.command import reproduce


def redraw(run: Path, paper: Path, gallery: Path = Path(__file__).parent) -> None:
    for picture in run.glob("figures/*.png"):
        if not picture.name.startswith("figure_"):
            shutil.copyfile(picture, gallery / f"gpt2_{picture.name}")
    with tempfile.TemporaryDirectory() as folder:
        reproduce(paper, Path(folder))
        for picture in Path(folder).glob("figures/figure_*.png"):
            shutil.copyfile(picture, gallery / f"paper_{picture.name}")


if __name__ == "__main__":
    if len(sys.argv) not in (3, 4):
        sys.exit(__doc__)
    redraw(*map(Path, sys.argv[1:]))
