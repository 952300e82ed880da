"""The report, `wm.explore` and `lm.inspect` in a real browser, with the network off."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.distance import squareform

import planted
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
        yield playwright.chromium.launch(
            executable_path=program, args=["--enable-unsafe-swiftshader"]
        )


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
    figure, grid = (tab.locator(part).first.bounding_box()["y"] for part in (".figure", ".grid"))
    assert figure < 200 and figure < grid < 700 and not evidence.is_visible()
    tab.locator('.grid a[href="#verdict-learned"]').press("Enter")
    assert evidence.is_visible()

    tab.set_viewport_size({"width": 360, "height": 700})
    tab.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert tab.locator("details:not([open])").count() == 0
    assert tab.evaluate("document.documentElement.scrollWidth") <= 360
    tab.evaluate("dispatchEvent(new Event('afterprint'))")
    assert evidence.is_visible() and tab.locator("details:not([open])").count() > 0


def traces(tab, panel):
    return tab.evaluate(f"document.getElementById('{panel}').data")


def explorer(visit, html):
    tab = visit(html)
    tab.locator("#explorer").scroll_into_view_if_needed()
    tab.locator("#manifold-0 canvas").wait_for()
    return tab


def hostile_activations():
    numbers = wm.Domain(name="n", items=list(range(1, 41)), carriers=["It was {x}", "Only {x}"])
    acts = planted.activations(np.log, wm.probes(numbers), noise=0.1)
    items = acts.items.assign(
        text="<script>" + acts.items.text, **{"<i>kind": ["<b>", HOSTILE] * 20}
    )
    probes = acts.probes.assign(sentence=acts.probes.sentence + HOSTILE)
    return replace(acts, items=items, probes=probes, model=HOSTILE, domain=HOSTILE)


def test_the_slider_the_colours_and_the_hypothesis_redraw_the_explorer(visit):
    acts = hostile_activations()
    view = wm.explore(
        acts,
        replace(
            planted.activations(np.sin, wm.Probes(acts.probes, acts.items, "n")), items=acts.items
        ),
    )
    tab = explorer(visit, view.html())
    camera = "document.getElementById('manifold-{}')._fullLayout.scene._scene.getCamera().eye"
    before = tab.evaluate(camera.format(0))
    tab.mouse.move(250, 250)
    tab.mouse.down()
    tab.mouse.move(330, 280, steps=3)
    tab.mouse.up()
    tab.wait_for_function(f"Math.abs({camera.format(1)}.x - {before['x']}) > 0.1")
    turned = tab.evaluate(camera.format(1))

    tab.fill("#layer", "4")
    assert tab.inner_text("#layer-shown") == "4"
    assert tab.evaluate(camera.format(0)) == pytest.approx(turned, abs=0.05)
    expected = view.table.query("layer == 4 and model == @HOSTILE")
    np.testing.assert_allclose(traces(tab, "manifold-0")[0]["x"], expected.x, atol=1e-3)
    drawn = squareform(np.array(traces(tab, "rdm-0")[0]["z"], float), checks=False)
    cosine = acts.distances().cosine[4]
    np.testing.assert_allclose(drawn, cosine, atol=np.ptp(cosine) / 254)
    assert len(traces(tab, "spectrum")) == 2

    tab.select_option("#colour", "last_digit")
    sevens = traces(tab, "manifold-0")[7]
    assert sevens["name"] == "7" and sevens["x"] == pytest.approx(list(expected.x[6::10]), abs=1e-3)
    tab.select_option("#colour", "<i>kind")
    assert tab.locator("#manifold-1 .legendtext").all_text_contents() == ["<b>", HOSTILE]
    tab.select_option("#hypothesis", "linear")
    assert traces(tab, "predicted")[0]["z"][0][39] == pytest.approx(39)
    assert HOSTILE in tab.inner_text("figcaption >> nth=0")
    assert tab.locator(".modebar-btn").count() == tab.locator(".js-plotly-plot").count()


def test_hovering_shows_a_points_sentence_as_text(visit):
    tab = explorer(visit, wm.explore(hostile_activations()).html())
    box = tab.locator("#manifold-0 canvas").bounding_box()
    label = tab.locator("#manifold-0 .hovertext")
    # The planted line runs through the middle of the scene.
    for step in range(-30, 30):
        tab.mouse.move(box["x"] + box["width"] / 2 + 3 * step, box["y"] + box["height"] / 2 - 12)
        tab.wait_for_timeout(60)
        if label.count():
            break
    said = label.text_content()
    number = said.removeprefix("<script>").partition("It")[0]
    assert said.startswith(f"<script>{number}It was {number}{HOSTILE}")
    tab.hover("#rdm-0 .nsewdrag", position={"x": 20, "y": 120})
    assert tab.locator("#rdm-0 .hovertext").text_content().count("<script>") == 2
    tab.set_viewport_size({"width": 360, "height": 700})
    tab.wait_for_function("document.documentElement.scrollWidth <= 360")


def test_the_explorer_in_a_notebook_and_in_a_report(visit, full_run):
    cell = wm.explore(planted.activations(np.log))._repr_html_()
    frame = visit(f'<link rel="icon" href="data:,">{cell}').frame_locator("iframe")
    frame.locator("#manifold-0 canvas").wait_for()

    tab = explorer(visit, (full_run / "report.html").read_text("utf-8"))
    assert "untrained" in tab.inner_text("#manifolds")
    tab.select_option("#domain", "temporal")
    tab.select_option("#colour", "unit")
    assert [trace["name"] for trace in traces(tab, "manifold-1")][:2] == ["second", "minute"]


def test_an_inspection_in_a_notebook(visit):
    tok = tiny.tokenizer()
    tok.add_tokens([HOSTILE])
    numbers = wm.Domain(name="n", items=list(range(1, 100)), carriers=["It was {x}"])
    texts = [f"It was 57{HOSTILE} away", "It was 8"]
    seen = wm.wrap(tiny.network("llama", tok), tok).inspect(texts, numbers)
    tab = visit(
        f'<link rel="icon" href="data:,">{seen._repr_html_()}<p id="next">the next cell</p>'
    )
    frame = tab.frame_locator("iframe")
    frame.get_by_text("Head selector").locator("visible=true").first.wait_for()
    assert frame.locator("body").inner_text().replace("\xa0", " ").count(HOSTILE) >= 3
    assert frame.locator(".selected").first.get_attribute("data-layer") == str(seen.layer)
    assert frame.locator(".has-magnitude").count() == 3 * (tiny.BLOCKS + 1)  # 57, 1 and 8
    frame.locator("#layer").fill("1")
    decoded = seen.table.iloc[seen.read, 1]
    said = frame.locator(".at-layer >> visible=true").first.inner_text()
    assert f"At layer 1, 57 is decoded as {decoded:.3g} (held-out error" in said
    cell = frame.locator(".selected .has-magnitude").first
    assert cell.inner_text() == f"{decoded:.3g}"
    frame.locator("#predictions").check()
    assert cell.inner_text() == cell.locator(".prediction").text_content()
    assert tab.inner_text("#next") == "the next cell"


def test_attention_in_a_notebook(visit):
    lm = wm.wrap(tiny.network(), tiny.tokenizer())
    seen = lm.attention(wm.comparisons("numerical", "rose_fell").sample(1), ["1.0", "2.3"])
    frame = visit(f'<link rel="icon" href="data:,">{seen._repr_html_()}').frame_locator("iframe")
    frame.get_by_text("head2.3").nth(1).wait_for()
    text = "".join(frame.locator("body").inner_text().split())
    assert "<s>Thenumberfellfrom" in text and "<s>Thenumberrosefrom" in text
