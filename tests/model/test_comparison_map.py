"""The map of pairs equals asking each pair by itself."""

from dataclasses import replace

import numpy as np
import pytest

import tiny
import weber_mi as wm
from weber_mi.stimuli.maps import map_pairs

SCORES = ["logp_a", "logp_b"]
VALUES = [7, 10, 11, 40, 41, 99, 100, 400, 401, 999]


@pytest.fixture(scope="module")
def lm(tiny_folder):
    return wm.load(tiny_folder, device="cpu")


def task_of(template):
    options = {"a_larger": "fell", "b_larger": "rose"}
    return wm.comparisons("numerical", wm.Task(questions=template, options=options, pairs="graded"))


def by_choose(lm, task, found):
    return lm.choose(replace(task, table=found[list(task.table)])).table


@pytest.mark.parametrize(
    "template",
    ["It {word} from {a} to {b}.", "From ${a} it {word} to ${b} in all.", "{word}:{a}-{b}."],
)
def test_it_equals_choose(lm, template):
    task = task_of(template)
    found = lm.comparison_map(task, VALUES, pairs=45, ending=True).table
    assert len(found) == 90 and ((found.value_a > found.value_b) == (found.key == "A")).all()
    np.testing.assert_allclose(found[SCORES], by_choose(lm, task, found)[SCORES], atol=1e-4)


def test_digits_need_their_ending_and_without_it_the_sentence_stops_at_b(lm):
    task, bare = task_of("It {word} from {a} to {b}."), task_of("It {word} from {a} to {b}")
    assert lm.comparison_map(task, range(100, 130), pairs=5).table.ending.all()
    found = lm.comparison_map(task, VALUES, pairs=30, ending=False).table
    asked = by_choose(lm, bare, found.assign(prompt=found.prompt.str[:-1]))
    np.testing.assert_allclose(found[SCORES], asked[SCORES], atol=1e-4)


def test_gpt2_gets_every_pair_and_equals_choose(real_model):
    gpt2 = wm.load(real_model("openai-community/gpt2"), device="cpu")
    task = task_of("The number {word} from {a} to {b}")
    found = gpt2.comparison_map(task, [*range(500, 530), 20, 45], pairs=10).table
    assert len(found) == 32 * 31
    assert set(found.text_b[found.ending]) == {"45"}, "only its token begins a longer numeral"
    some = found.sample(12, random_state=0).reset_index(drop=True)
    np.testing.assert_allclose(some[SCORES], by_choose(gpt2, task, some)[SCORES], atol=1e-3)


def test_a_numeral_in_groups_of_three_digits_is_not_credited_with_longer_ones(tmp_path):
    tok = tiny.makers_tokenizer("llama", tmp_path)
    lm, task = wm.wrap(tiny.network(tok=tok), tok), task_of("It {word} from {a} to {b}.")
    found = lm.comparison_map(task, [10, 20, 50, 9400, 94_000, 940_000]).table
    np.testing.assert_allclose(found[SCORES], by_choose(lm, task, found)[SCORES], atol=1e-4)


def test_the_sample_reaches_from_neighbours_to_far_pairs():
    values = np.arange(10.0, 1000)
    pairs = map_pairs(values, 1000, 0)
    assert pairs.part.value_counts().to_dict() == {"rest": 488_555, "band": 900, "far": 100}
    low, high = (values[pairs.query("part != 'rest'")[side]] for side in ("smaller", "larger"))
    assert ((high - low == 1) & (low > 300)).sum() > 20 and 30 < (high / low).max() <= 50


@pytest.mark.parametrize(
    ("task", "options", "message"),
    [
        ("so_it_went", {}, "needs a likelihood task"),
        ("rose_fell", {"values": [0, 1, 2]}, "above zero"),
        ("rose_fell", {"values": range(1, 5000)}, "1,500"),
        ("rose_fell", {"pairs": 0}, "`pairs` must be"),
    ],
)
def test_what_cannot_be_mapped_is_refused(lm, task, options, message):
    with pytest.raises(wm.InputError, match=message):
        lm.comparison_map(wm.comparisons("numerical", task), **options)
