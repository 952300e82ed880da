"""Redraw the manual's outputs from the code on its pages: python docs/draw.py [PAGE...]

A page's Python blocks run in order, on the real model that they load. A `text` block that follows
one is replaced by what it prints. A picture in figures/ that follows one is the figure that its
last line gives or, if that line saves an interactive view, a screenshot of the saved page.
Screenshots need playwright and chromium.
"""

import ast
import io
import re
import shutil
import sys
import tempfile
from contextlib import chdir, redirect_stdout
from pathlib import Path
from typing import Any

DOCS = Path(__file__).resolve().parent
STEP = re.compile(
    r"```python\n(?P<code>.*?)```"
    r"(?:\s*```text\n(?P<printed>.*?)```)?"
    r"(?:\s*!\[[^\]]*\]\((?P<picture>(?:docs/)?figures/[\w-]+\.png)\))?",
    re.S,
)
SAVED_VIEW = re.compile(r"\.save\('(.+\.html)'\)$")


def screenshot(view: Path) -> bytes:
    """Draw a saved page in a browser without a network, and return the PNG."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--enable-unsafe-swiftshader"]
        )
        tab = browser.new_page(offline=True, viewport={"width": 1280, "height": 600})
        tab.goto(view.resolve().as_uri())
        tab.wait_for_timeout(8000)
        return tab.screenshot(full_page=True)


def picture_of(code: str, scope: dict[str, Any]) -> bytes:
    """Run a block, and return the PNG of what its last line gives."""
    *statements, last = ast.parse(code).body
    exec(ast.unparse(ast.Module(statements, [])), scope)
    last_line = ast.unparse(last)
    figure = eval(last_line, scope)
    if saved := SAVED_VIEW.search(last_line):
        return screenshot(Path(saved[1]))
    return figure.encoded("png")


def draw(page: Path) -> None:
    """Run a page's blocks, and write their pictures and what they print."""
    text = page.read_text("utf-8")
    steps = list(STEP.finditer(text))
    # Blocks after the last output need not run.
    while steps and steps[-1]["printed"] is None and not steps[-1]["picture"]:
        steps.pop()
    scope: dict[str, Any] = {}
    outputs = []
    for step in steps:
        with redirect_stdout(io.StringIO()) as printed:
            if step["picture"]:
                (page.parent / step["picture"]).write_bytes(picture_of(step["code"], scope))
            else:
                exec(step["code"], scope)
        if step["printed"] is not None:
            lines = [line.rstrip() + "\n" for line in printed.getvalue().splitlines()]
            outputs.append((step.span("printed"), "".join(lines)))
    # From the end backwards, so that the earlier positions still hold.
    for (start, end), output in reversed(outputs):
        text = text[:start] + output + text[end:]
    if steps:
        page.write_text(text, "utf-8")
        print(page.name)


if __name__ == "__main__":
    pages = [Path(name).resolve() for name in sys.argv[1:]]
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for page in pages or [DOCS.parent / "README.md", *sorted(DOCS.glob("*.md"))]:
            draw(page)
