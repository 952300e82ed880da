"""Redraw the gallery: python figures/redraw.py RUN PAPER_REPO [GALLERY]

RUN is a GPT-2 run (`python run_all.py --model gpt2 --quick`), and PAPER_REPO a clone of
github.com/synthiumjp/weber. Neither is changed, and no model is run.
"""

import shutil
import sys
import tempfile
from pathlib import Path

import weber_mi as wm
from weber_mi.figures.plot import paradigm_figures
from weber_mi.runs.analysis import tabulate
from weber_mi.runs.paper.reproduce import reproduce


def redraw(run: Path, paper: Path, gallery: Path = Path(__file__).parent) -> None:
    for name, figure in paradigm_figures(tabulate(wm.open_run(run))):
        (gallery / f"gpt2_{name}.png").write_bytes(figure.encoded("png"))
    with tempfile.TemporaryDirectory() as folder:
        reproduce(paper, Path(folder))
        for picture in Path(folder).glob("figures/*.png"):
            shutil.copyfile(picture, gallery / f"paper_{picture.name}")


if __name__ == "__main__":
    if len(sys.argv) not in (3, 4):
        sys.exit(__doc__)
    redraw(*map(Path, sys.argv[1:]))
