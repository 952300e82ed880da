"""`help()` on every public name has what a newcomer needs, and its example runs."""

import doctest
import inspect
from functools import cached_property

import numpy as np
import pandas as pd
import pytest

import weber_mi as wm

NOT_FOR_USERS = {"model_config", "model_post_init", "move", "scaled"}


def public():
    """Every exported name, and the public methods that the package gives each class."""
    found = {}
    for name in wm.__all__:
        found[name] = thing = getattr(wm, name)
        for owner in thing.__mro__ if inspect.isclass(thing) else ():
            ours = vars(owner) if owner.__module__.startswith("weber_mi") else {}
            for member, value in ours.items():
                is_method = inspect.isroutine(value) and not isinstance(value, cached_property)
                if is_method and not member.startswith("_") and member not in NOT_FOR_USERS:
                    found.setdefault(f"{owner.__name__}.{member}", getattr(owner, member))
    return found


PUBLIC = public()


@pytest.mark.parametrize("name", PUBLIC)
def test_the_help_says_what_it_is_and_what_goes_in_and_out(name):
    thing = PUBLIC[name]
    text = inspect.getdoc(thing) or ""
    first, _, rest = text.partition("\n")
    assert first.endswith((".", "?")) and not rest[:1].strip()
    if inspect.isclass(thing):
        return
    signature = inspect.signature(thing)
    described = text.partition("Args:")[2].partition("Returns:")[0]
    for argument in signature.parameters.keys() - {"self"}:
        assert f"{argument}:" in described or f"{argument}," in described, argument
    assert "Returns:" in text or signature.return_annotation is None
    assert ">>>" in text


@pytest.fixture(scope="module")
def lm(tiny_folder):
    return wm.load(tiny_folder, device="cpu")


@pytest.mark.usefixtures("undrawn")
@pytest.mark.parametrize("name", [name for name in PUBLIC if ">>>" in (PUBLIC[name].__doc__ or "")])
def test_the_example_runs(name, lm, tiny_folder, tmp_path, monkeypatch):
    """A tiny model stands in for GPT-2."""
    monkeypatch.chdir(tmp_path)
    text = inspect.getdoc(PUBLIC[name])
    for real in ('"gpt2"', '"openai-community/gpt2"'):
        text = text.replace(real, repr(str(tiny_folder)))
    scope = {"wm": wm, "np": np, "pd": pd, "lm": lm}
    example = doctest.DocTestParser().get_doctest(text, scope, name, None, 0)
    assert not doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(example).failed
