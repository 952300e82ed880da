"""`help()` on every public name has what a newcomer needs, and its example runs."""

import doctest
import inspect
import pydoc
import re
import subprocess
import sys
from functools import cached_property

import numpy as np
import pandas as pd
import pytest

import weber_mi as wm

NOT_FOR_USERS = {"model_post_init", "move", "scaled", "fill", "save_manifest"}


def public():
    """Every exported name, and each public method at the class of ours that first declares it."""
    found = {}
    for name in wm.__all__:
        found[name] = thing = getattr(wm, name)
        # A field's default may be a function too.
        known = NOT_FOR_USERS | set(getattr(thing, "__dataclass_fields__", ()))
        for owner in reversed(thing.__mro__) if inspect.isclass(thing) else ():
            ours = vars(owner) if owner.__module__.startswith("weber_mi") else {}
            for member, value in ours.items():
                is_method = inspect.isroutine(value) and not isinstance(value, cached_property)
                if is_method and not member.startswith("_") and member not in known:
                    found[f"{owner.__name__}.{member}"] = getattr(owner, member)
                    known.add(member)
    return found


PUBLIC = public()


@pytest.mark.parametrize("name", PUBLIC)
def test_the_help_says_what_it_is_and_what_goes_in_and_out(name):
    thing = PUBLIC[name]
    text = inspect.cleandoc(thing.__doc__ or "")
    first, _, rest = text.partition("\n")
    assert first.endswith((".", "?")) and not rest[:1].strip()
    # An accessor, which takes no argument, needs no example.
    is_accessor = inspect.isroutine(thing) and list(inspect.signature(thing).parameters) == ["self"]
    assert (">>>" in text or is_accessor) and "+SKIP" not in text
    if inspect.isclass(thing):
        return
    signature = inspect.signature(thing)
    described = text.partition("Args:")[2].partition("Returns:")[0]
    for argument in signature.parameters.keys() - {"self"}:
        assert re.search(rf"\n    \**{argument}:", described), argument
    assert "Returns:" in text or signature.return_annotation is None or is_accessor


def test_every_class_that_a_public_function_returns_is_exported():
    functions = filter(inspect.isroutine, PUBLIC.values())
    annotations = " ".join(str(inspect.signature(each).return_annotation) for each in functions)
    returned = set(re.findall(r"weber_mi[\w.]*\.(\w+)", annotations))
    assert {"Behaviour", "Patching"} <= returned
    # A Stored is only handed on to a Measurement.
    assert returned - set(wm.__all__) == {"Stored"}


def test_only_the_names_that_run_a_model_import_torch():
    code = (
        "import sys, weber_mi as wm\n"
        "for name in set(wm.__all__) - {'load', 'wrap', 'LanguageModel', 'Inspection',\n"
        "        'Attention'}:\n"
        "    getattr(wm, name)\n"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.fixture(scope="module")
def lm(tiny_folder):
    return wm.load(tiny_folder, device="cpu")


def test_the_help_is_ours_and_not_that_of_a_library(lm):
    assert "each attention head" in pydoc.render_doc(lm.patch_heads)
    for spec in (wm.Domain, wm.Task):
        shown = pydoc.render_doc(spec)
        assert "Args:" in shown and "model_dump" not in shown and len(shown.splitlines()) < 200
        assert [name for name in spec.model_fields if f" {name}: " not in spec.__doc__] == []


def test_the_help_names_the_columns_of_each_table(lm):
    """That of the function or of its result. A task's own columns are in the help of the task."""
    task, states = wm.comparisons("numerical", "rose_fell"), lm.capture(wm.probes("numerical"))
    few, axis = task.sample(4), wm.fit_direction(states, layer=1)
    made = {}

    def call(function, *given, **options):
        made[function] = function(*given, **options)
        return made[function]

    trials = call(lm.choose, few)
    call(wm.behaviour, trials)
    call(wm.psychophysics, trials)
    call(wm.verdicts, trials=trials)
    call(wm.geometry, states, permutations=9)
    call(wm.precision, states)
    call(wm.tuning_curves, states)
    call(wm.causal, call(lm.steer, few, axis, controls=2))
    call(wm.effects, call(lm.shift, few, axis, "times 2", controls=2))
    call(wm.used_accounts, call(lm.interchange, task, layers=[1], swaps=8))
    missing = {}
    for function, result in made.items():
        text = function.__doc__ + type(result).__doc__
        columns = {re.sub("_(low|high)$", "", name) for name in result.table} - set(task.table)
        if absent := [name for name in columns - {"model"} if f"`{name}`" not in text]:
            missing[function.__name__] = absent
    assert missing == {}


@pytest.fixture(scope="module")
def folder(tiny_folder, tmp_path_factory):
    """Where the examples run. It holds the run that the example of `wm.run` makes."""
    folder = tmp_path_factory.mktemp("examples")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("weber_mi.report.run.sections", lambda *given: ([], {}))
        wm.run(tiny_folder, out=folder / "runs/years", domains=["years"], only=["precision"])
    return folder


@pytest.mark.filterwarnings("ignore:Clean and corrupt")
@pytest.mark.usefixtures("undrawn", "without_sections")
@pytest.mark.parametrize("name", PUBLIC)
def test_the_example_runs(name, lm, tiny_folder, folder, monkeypatch):
    """A tiny model stands in for GPT-2."""
    monkeypatch.chdir(folder)
    text = inspect.getdoc(PUBLIC[name]).replace('"gpt2"', repr(str(tiny_folder)))
    scope = {"wm": wm, "np": np, "pd": pd, "lm": lm}
    example = doctest.DocTestParser().get_doctest(text, scope, name, None, 0)
    assert not doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(example).failed
