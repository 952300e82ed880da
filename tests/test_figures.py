"""What each figure of `wm.plot` draws is the column that its label names."""

import runpy
from html import escape

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

import planted
import weber_mi as wm
from conftest import ROOT, fuzzed
from weber_mi.figures.page import Block, pages

STUDY = runpy.run_path(str(ROOT / "benchmarks" / "calibration_causes.py"))
TASK = wm.comparisons("numerical", STUDY["TASK"])
FEW = TASK.where((TASK.table.ratio > 1.5) & (TASK.table.value_a % 1 == 0)).sample(12)
CODE = planted.activations(np.log)
LOSS, PATCHED = "log-probability lost", "share of the clean-corrupt gap"


def axis(lm):
    probes = wm.probes(wm.Domain(name="n", items=[10, 30, 90, 270, 810], carriers=["From {x} to"]))
    return wm.fit_direction(lm.capture(probes), layer=1)


def halved(states, prompts):
    return states / 2


# For each result: the label of an axis, and the table and column whose values lie along it.
CASES = {
    "geometry": (
        lambda lm: wm.geometry(CODE),
        {"Spearman rho": "geometry.rho", "cosine distance": "rdm.cosine"},
    ),
    "precision": (lambda lm: wm.precision(CODE), {"Spearman rho with magnitude": "precision.rho"}),
    "rivals": (
        lambda lm: wm.rivals(CODE),
        {
            "held-out R²": "accounts.r2",
            "position on the number line\n(0 = smallest, 1 = largest)": "scale_line.place",
        },
    ),
    "verdicts": (lambda lm: wm.verdicts(CODE), {"partial correlation": "verdicts.effect"}),
    "behaviour": (
        lambda lm: wm.behaviour(lm.choose(TASK), resamples=99),
        {"accuracy": "accuracy_by_ratio.accuracy"},
    ),
    "psychophysics": (
        lambda lm: wm.psychophysics(lm.choose(TASK)),
        {
            "log odds of the correct answer": "choice_curves.margin",
            "bias-corrected accuracy": "choice_curves.accuracy",
        },
    ),
    "steer": (
        lambda lm: wm.causal(lm.steer(FEW, axis(lm))),
        {
            "change in P(predicted answer)": "steering.delta_p_pushed",
            "specificity": "steering.specificity",
        },
    ),
    "shift": (
        lambda lm: wm.effects(lm.shift(FEW, axis(lm), controls=2)),
        {"change in log odds (expected direction)": "shifts.effect"},
    ),
    "ablate": (
        lambda lm: wm.effects(lm.ablate(FEW, axis(lm), controls=2)),
        {LOSS: "shifts.effect"},
    ),
    "intervene for the worse": (
        lambda lm: wm.effects(lm.intervene(FEW, halved, layer=1, expect="worse", controls=2)),
        {LOSS: "shifts.effect"},
    ),
    "intervene upwards": (
        lambda lm: wm.effects(lm.intervene(FEW, halved, layer=1, expect="up", controls=2)),
        {"change in log odds (expected direction)": "shifts.effect"},
    ),
    "interchange": (
        lambda lm: wm.used_accounts(lm.interchange(TASK, layers=[0, 1], swaps=16)),
        {"match score": "used_accounts.match"},
    ),
    "heads": (lambda lm: lm.patch_heads(FEW), {PATCHED: "heads.effect"}),
    "sweep": (lambda lm: lm.sweep(FEW), {PATCHED: "patching.effect"}),
}


@pytest.fixture(scope="module")
def lm():
    return STUDY["network"]("log", np.random.default_rng(0))


def drawn_along(figure, label):
    """The series of values along each axis, or colour bar, that has the label."""
    for ax in figure.axes:
        for which, name in enumerate((ax.get_xlabel(), ax.get_ylabel())):
            if name == label:
                yield from (line.get_xydata()[:, which] for line in ax.lines)
                yield from (np.asarray(dots.get_offsets())[:, which] for dots in ax.collections)
        for image in ax.images:
            if image.colorbar and image.colorbar.ax.get_ylabel() == label:
                yield image.get_array().compressed()


@pytest.mark.parametrize("name", CASES)
def test_an_axis_shows_the_column_that_it_names(name, lm):
    make, labels = CASES[name]
    result = make(lm)
    figure = wm.plot(result)
    for label, source in labels.items():
        table, column = source.split(".")
        values = result.tables()[table][column].dropna().to_numpy(float)
        # A reference line, whose two ends are at 0 or 1, is no evidence.
        found = drawn_along(figure, label)
        series = [each for each in found if len(each) > 2 or not np.isin(each, (0, 1)).all()]
        assert any(np.isclose(each[:, None], values).any(axis=1).all() for each in series), label


@pytest.mark.parametrize("analysis", [wm.geometry, wm.precision, wm.rivals])
def test_a_single_layer_is_drawn_with_markers_at_its_number(analysis):
    figure = wm.plot(analysis(CODE.select(layer=2)))
    (ax,) = [ax for ax in figure.axes if ax.get_xlabel() == "layer"]
    points = [line for line in ax.lines if list(line.get_xdata()) == [2]]
    assert points and all(line.get_marker() != "None" for line in points)
    low, high = ax.get_xlim()
    assert [tick for tick in ax.get_xticks() if low <= tick <= high] == [2]


SYNTAX = [
    *"\\`*_{}[]()<>#+-.!|~=:&$^@ a1",
    "~~",
    "__",
    "www.a.org",
    "http://a.org",
    "[1, 2]",
    "&lt;",
]


@fuzzed(300)
@given(st.lists(st.sampled_from(SYNTAX), min_size=1, max_size=8).map("".join))
def test_a_users_text_stays_text_in_markdown(text):
    text = " ".join(text.split()) or "a"
    block = Block(text, text, table=pd.DataFrame({"name": [text]}))
    page = pages(text, {"name": text}, [block], {}, summary=[text])["report.md"].decode()
    html = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(page)
    for wrapper in ("<h1>{}</h1>", "<p>{}</p>", "<h3>{}</h3>", "<td>{}</td>", "<li>name: {}</li>"):
        assert wrapper.format(escape(text, quote=False)) in html
