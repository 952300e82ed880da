"""Run inspect.ipynb, and save it with static outputs.

python analyses/save_notebook.py

An interactive view would add megabytes that few viewers display, so it is saved as a screenshot.
This needs nbclient, playwright and chromium.
"""

import shutil
from base64 import b64encode
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from playwright.sync_api import sync_playwright

NOTEBOOK = Path(__file__).with_name("inspect.ipynb")


def screenshot(frame: str) -> str:
    """Draw a view in a browser without a network, and return the PNG in base 64."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--enable-unsafe-swiftshader"]
        )
        tab = browser.new_page(offline=True, viewport={"width": 1280, "height": 1000})
        tab.set_content(frame)
        tab.wait_for_timeout(8000)
        return b64encode(tab.locator("iframe").screenshot()).decode()


notebook = nbformat.read(NOTEBOOK, 4)
NotebookClient(notebook, timeout=900, record_timing=False).execute()
for cell in notebook.cells:
    if cell.cell_type != "code":
        continue
    # Progress bars go to stderr, or are widgets.
    cell.outputs = [
        output
        for output in cell.outputs
        if output.output_type == "execute_result" or output.get("name") == "stdout"
    ]
    shown = cell.outputs[-1].data
    if shown.get("text/html", "").startswith("<iframe"):
        shown["image/png"] = screenshot(shown.pop("text/html"))
        shown["text/plain"] = "A picture of an interactive view. Run the cell to use it."
notebook.metadata.pop("widgets", None)
nbformat.write(notebook, NOTEBOOK)
