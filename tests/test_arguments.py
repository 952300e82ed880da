"""The natural mistakes in a call of the Python API get their remedy."""

import inspect
import pickle

import numpy as np
import pandas as pd
import pytest

import planted
import weber_mi as wm
from conftest import ROOT
from weber_mi.core.arguments import explaining
from weber_mi.core.tabular import Shifts

TABLE = pd.DataFrame({"value_a": [10, 30, 5, 8], "value_b": [12, 20, 9, 4], "choice": [*"BABB"]})
FUNCTIONS = [name for name in wm.__all__ if name.islower()]


@pytest.mark.parametrize(
    ("call", "remedy"),
    [
        (lambda: wm.geometry(np.ones((3, 26, 8))), "wm.read_activations"),
        (lambda: wm.causal(Shifts(TABLE)), "lm.steer.*is for wm.effects"),
        (lambda: wm.behaviour(wm.read_trials(TABLE.assign(task=[*"xxyy"]))), "one entry, such as"),
        (lambda: wm.geometry(planted.activations(np.log), permutation=9), "mean 'permutations'"),
        (lambda: wm.comparisons("years").sample(-1), "Give a whole number"),
        (lambda: wm.probes("years", True), "Call it as probes.domain, dense="),
        (lambda: wm.read_trials(TABLE, keys="f,j"), "keys: What the responses mean"),
        (lambda: wm.Domain.load("years").save(5), "save needs str . Path"),
    ],
)
def test_a_mistake_gets_its_remedy(call, remedy):
    with pytest.raises(wm.InputError, match=remedy):
        call()


@pytest.mark.parametrize("name", FUNCTIONS)
def test_every_public_function_explains_itself_and_keeps_its_help(name):
    function = getattr(wm, name)
    first, *others = inspect.signature(function).parameters.values()
    assert function.__doc__ and first.kind is first.POSITIONAL_OR_KEYWORD
    assert pickle.loads(pickle.dumps(function)) is function
    needed = {each.name: 1 for each in others if each.default is each.empty}
    with pytest.raises(wm.InputError):
        function(object(), **needed)


def test_trials_of_one_task_need_no_key_and_their_domain_may_be_a_path():
    found = wm.read_trials(TABLE, domain=ROOT / "stimuli/prices.csv")
    assert list(found) == ["prices/comparison"]
    assert wm.behaviour(found, resamples=9).table.accuracy.item() == 0.75


def test_a_fault_that_the_arguments_do_not_explain_keeps_its_exception():
    @explaining
    def divide(count: int, weights: list[float]):
        return 1 / int(count)

    with pytest.raises(ZeroDivisionError):
        divide(np.int64(0), np.ones(2))
