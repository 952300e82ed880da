"""Draw the manual's figures from the code on its pages: python docs/draw.py [PAGE...]

A page's Python blocks run in order, on the real model that they load. Where a picture in figures/
follows a block, it is the figure that the block's last line gives.
"""

import ast
import re
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

DOCS = Path(__file__).resolve().parent
BLOCK = re.compile(
    r"```python\n(.*?)```(?:\s*!\[[^\]]*\]\(((?:docs/)?figures/[\w-]+\.png)\))?", re.S
)


def draw(page: Path) -> None:
    blocks = BLOCK.findall(page.read_text("utf-8"))
    # Blocks after the last picture need not run.
    while blocks and not blocks[-1][1]:
        blocks.pop()
    scope: dict[str, object] = {}
    for code, picture in blocks:
        if not picture:
            exec(code, scope)
            continue
        *statements, last = ast.parse(code).body
        exec(ast.unparse(ast.Module(statements, [])), scope)
        file = page.parent / picture
        file.parent.mkdir(exist_ok=True)
        file.write_bytes(eval(ast.unparse(last), scope).encoded("png"))
        print(file.relative_to(DOCS.parent))


if __name__ == "__main__":
    pages = [Path(name).resolve() for name in sys.argv[1:]]
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for page in pages or [DOCS.parent / "README.md", *sorted(DOCS.glob("*.md"))]:
            draw(page)
