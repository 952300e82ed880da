"""A question is keyed only if its direction and its answers are plain."""

import pytest

import weber_mi as wm

LETTERS = "A) {a} or B) {b}"


@pytest.mark.parametrize(
    ("question", "answer"),
    [
        (f"Which is LARGER, {LETTERS}?", "letter"),
        (f"Which costs more: {LETTERS}? Give no more than a letter.", "letter"),
        (f"Which has more people, {LETTERS}?", "letter"),
        (f"Pick the more expensive one: {LETTERS}.", "letter"),
        ("Which is larger, {a} or {b}?", "operand"),
        ("Which is longer, {a} min or {b} min?", "operand"),
        ("Which of ${a} and ${b} is greater?", "operand"),
    ],
)
def test_a_plain_question_needs_no_option(question, answer):
    task = wm.Task(questions=question)
    assert (task.answer, task.asks) == (answer, "larger")


@pytest.mark.parametrize(
    ("question", "option"),
    [
        (f"Which is SMALLER, {LETTERS}? Give no more than a letter.", "asks"),
        (f"Which is the minimum, {LETTERS}?", "asks"),
        (f"Which is more affordable, {LETTERS}?", "asks"),
        (f"Which looks much more recent, {LETTERS}?", "asks"),
        (f"Think longer. Which is more affordable, {LETTERS}?", "asks"),
        (f"Which is further below zero, {LETTERS}?", "asks"),
        (f"Which is not the larger, {LETTERS}?", "asks"),
        (f"Which comes first, {LETTERS}? Write one letter, and nothing more.", "asks"),
        (f"Welche Zahl ist kleiner, {LETTERS}?", "asks"),
        ("Is {a} larger than {b}? Say yes or no.", "options"),
        ("Is {a} larger than {b}?", "options"),
        ("Which is larger, {a} or {b}? Say first or second.", "options"),
        ("Which is larger: 1) {a} or 2) {b}?", "options"),
        ("Which is larger, {a} or {b}? Answer A or B.", "options"),
    ],
)
def test_an_unclear_question_names_the_option_that_settles_it(question, option):
    with pytest.raises(wm.InputError, match=option):
        wm.Task(questions=question)
    settled = {"asks": "smaller", "options": {"a_larger": "x", "b_larger": "y"}}
    assert wm.Task(questions=question, **{option: settled[option]}).questions == (question,)
