"""The report's explorer and `lm.inspect` in a real browser, with the network off."""

import shutil

import pytest

import tiny
import weber_mi as wm
from conftest import unavailable

HOSTILE = "</script><img src=x onerror=alert(1)><!--"


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    program = next(
        filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
    )
    if not program:
        unavailable("the browser tests need chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def visit(browser, tmp_path):
    """Opens some HTML. Afterwards, there must have been no error, dialog or request."""
    context, faults, file = browser.new_context(offline=True), [], tmp_path / "page.html"
    tab = context.new_page()
    tab.on("console", lambda m: faults.append(m.text) if m.type == "error" else None)
    tab.on("pageerror", faults.append)
    tab.on("dialog", lambda dialog: (faults.append("a dialog"), dialog.dismiss()))
    own = ("data:", "blob:", file.as_uri())
    tab.on("request", lambda r: None if r.url.startswith(own) else faults.append(r.url))

    def open_page(html):
        file.write_text(html, "utf-8")
        tab.goto(file.as_uri())
        return tab

    yield open_page
    context.close()
    assert not faults


def test_the_report_works_from_the_keyboard_on_a_narrow_screen_and_in_print(visit, full_run):
    tab = visit((full_run / "report.html").read_text("utf-8"))
    evidence = tab.locator("#verdict-learned .answers")
    assert tab.locator(".grid").bounding_box()["y"] < 300 and not evidence.is_visible()
    tab.locator('.grid a[href="#verdict-learned"]').press("Enter")
    assert evidence.is_visible()

    tab.set_viewport_size({"width": 360, "height": 700})
    tab.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert tab.locator("details:not([open])").count() == 0
    assert tab.evaluate("document.documentElement.scrollWidth") <= 360
    tab.evaluate("dispatchEvent(new Event('afterprint'))")
    assert evidence.is_visible() and tab.locator("details:not([open])").count() > 5


def test_an_inspection_in_a_notebook(visit):
    tok = tiny.tokenizer()
    tok.add_tokens([HOSTILE])
    seen = wm.wrap(tiny.network("llama", tok), tok).inspect(f"It was 57{HOSTILE} away")
    tab = visit(
        f'<link rel="icon" href="data:,">{seen._repr_html_()}<p id="next">the next cell</p>'
    )
    frame = tab.frame_locator("iframe")
    frame.get_by_text("Head selector").first.wait_for()
    text = frame.locator("body").inner_text().replace("\xa0", " ")
    assert text.count(HOSTILE) >= 2 and "[7]" in text and "layer 3" in text
    assert tab.inner_text("#next") == "the next cell"


def test_attention_in_a_notebook(visit):
    lm = wm.wrap(tiny.network(), tiny.tokenizer())
    seen = lm.attention(wm.comparisons("numerical", "rose_fell").sample(1), ["1.0", "2.3"])
    frame = visit(f'<link rel="icon" href="data:,">{seen._repr_html_()}').frame_locator("iframe")
    frame.get_by_text("head2.3").nth(1).wait_for()
    text = "".join(frame.locator("body").inner_text().split())
    assert "<s>Thenumberfellfrom" in text and "<s>Thenumberrosefrom" in text
