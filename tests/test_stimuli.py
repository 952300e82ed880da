import re
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest

import weber_mi as wm
from weber_mi.experiments.scale.accounts import annotated
from weber_mi.stimuli import controls
from weber_mi.stimuli.comparisons import steering_prompts
from weber_mi.stimuli.cues import spelling
from weber_mi.stimuli.domain import PAPER_DOMAINS, get_domain
from weber_mi.stimuli.wording import spell

EVERY = {(d, name): task for d in PAPER_DOMAINS for name, task in get_domain(d).tasks.items()}
TASKS = [key for key, task in EVERY.items() if not task.options]
SENTENCES = [key for key, task in EVERY.items() if task.options]
WORDS = dict(
    zip(
        "one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen "  # noqa: SIM905
        "sixteen seventeen eighteen nineteen twenty thirty forty fifty sixty seventy eighty "
        "ninety".split(),
        [*range(1, 20), *range(20, 100, 10)],
        strict=True,
    )
)
UNITS = {"second": 1, "minute": 60, "hour": 3600, "day": 86400, "metre": 1, "km": 1000}


def evaluate(text):
    """Read an expression as a person would, sharing no code with the generator."""
    if match := re.fullmatch(r"(.+) (times|divided by) (.+)", text):
        left, right = evaluate(match[1]), evaluate(match[3])
        return left * right if match[2] == "times" else left / right
    if match := re.fullmatch(r"(\d+)% of (\d+)", text):
        return Fraction(int(match[1]) * int(match[2]), 100)
    if match := re.fullmatch(r"([\d.]+)(?: ([a-z]+?)s?)?", text):
        return Fraction(match[1]) * (UNITS[match[2]] if match[2] else 1)
    total = 0
    for word in re.split("[ -]", text.replace(" and", "")):
        scale = {"hundred": 100, "thousand": 1000}.get(word)
        total = total * scale if scale else total + WORDS[word]
    return Fraction(total)


def displayed(prompt):
    labelled = re.search(r"A\) (.+) or B\) (.+)\?", prompt)
    return labelled.groups() if labelled else re.findall(r"\d+", prompt)


@pytest.mark.parametrize("seed", [42, 7])
@pytest.mark.parametrize(("domain", "task"), TASKS)
def test_every_key_follows_from_the_displayed_expressions(domain, task, seed):
    table = wm.comparisons(domain, task, seed=seed).table
    assert len(table) == (3000 if domain == "numerical" else 1800)
    for row in table.itertuples():
        first, second = displayed(row.prompt)
        a, b = evaluate(first), evaluate(second)
        assert a != b
        assert row.key == (
            "A" if (a > b) != bool(re.search("smaller|shorter", row.prompt)) else "B"
        )
        assert abs(row.value_a / a - 1) < 1e-12 and abs(row.value_b / b - 1) < 1e-12
        assert row.prompt[row.start : row.end] == first
        expected = ("A", "B") if "A or B" in row.prompt else (first, second)
        assert (row.option_a[0], row.option_b[0]) == expected


DOWNWARDS = (
    "fell",
    "decreased",
    "down",
    "a decrease",
    "dropped",
    "shrank",
    "declined",
    "shortened",
)


@pytest.mark.parametrize(("domain", "task"), SENTENCES)
def test_a_sentences_key_follows_from_what_it_shows(domain, task):
    for row in wm.comparisons(domain, task).table.itertuples():
        a, b = map(evaluate, re.search(r"from \$?(.+) to \$?(.+?)(?:,|\.$)", row.prompt).groups())
        assert a != b and row.key == ("A" if a > b else "B")
        assert row.option_a[0].strip() in DOWNWARDS


@pytest.mark.parametrize(("domain", "task"), TASKS)
def test_each_pair_is_asked_in_both_orders(domain, task):
    table = wm.comparisons(domain, task).table
    drawn, swapped = (table[table.order == order].set_index("pair") for order in (0, 1))
    assert drawn.text_a.equals(swapped.text_b) and drawn.text_b.equals(swapped.text_a)
    assert (drawn.key != swapped.key).all()


def test_the_year_key_follows_from_the_prompt():
    for row in wm.comparisons("years").table.itertuples():
        (start,) = map(int, re.findall(r"\d+", row.prompt))
        assert row.key == "A" and row.prompt[row.start : row.end] == str(start)
        assert list(map(int, row.option_a)) == list(range(start + 1, 1800))
        assert list(map(int, row.option_b)) == list(range(1700, start + 1))


@pytest.mark.parametrize("domain", PAPER_DOMAINS)
def test_probes_equal_the_published_ones(domain, published):
    theirs, ours = published(f"stimuli/probing_{domain}.json"), wm.probes(domain).table
    assert list(ours.sentence) == [probe["sentence"] for probe in theirs]
    assert np.allclose(np.log(ours.value), [probe["magnitude_log"] for probe in theirs], atol=1e-5)
    assert all(row.sentence[row.start : row.end] == row.text for row in ours.itertuples())


def test_numerical_pairs_equal_the_published_ones(published):
    ours = wm.comparisons("numerical", "symbolic").table.query("order == 0")
    columns = ["first_presented", "second_presented", "nominal_baseline", "nominal_ratio"]
    theirs = [[pair[c] for c in columns] for pair in published("stimuli/comparison_numerical.json")]
    assert ours[["value_a", "value_b", "baseline", "ratio"]].to_numpy().tolist() == theirs


@pytest.mark.parametrize("domain", ["temporal", "spatial"])
def test_cross_unit_pairs_cross_units_and_the_numeral_is_no_cue(domain):
    table = wm.comparisons(domain, "cross_unit").table
    a, b = (table[text].str.split(expand=True) for text in ("text_a", "text_b"))
    assert (a[1].str.rstrip("s") != b[1].str.rstrip("s")).all()
    larger_numeral = a[0].astype(float) > b[0].astype(float)
    assert (larger_numeral == (table.key == "A")).mean() == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize(
    ("domain", "task"), [t for t in TASKS if t[1] not in ("cross_unit", "smaller")]
)
def test_prompts_equal_those_that_the_paper_ran(domain, task, published):
    label = {"cross_format": "B1", "arithmetic": "B2", "contextual": "B3"}
    raw = published(f"results/paradigm_b/llama_instruct/{domain}/paradigm_b_raw.json")
    theirs = [t["prompt"] for t in raw if t["task_type"] == label.get(task, "symbolic_control")]
    assert list(wm.comparisons(domain, task).table.query("order == 0").prompt) == theirs


def test_h7_steers_the_published_pairs_with_labels(published):
    ours = steering_prompts("numerical", "symbolic").table
    theirs = published("stimuli/paradigm_d_prompts.json")
    assert list(ours.pair) == [int(prompt["source_pair_id"][4:]) for prompt in theirs]
    assert ours.prompt[0] == "Which is larger, A) 11 or B) 10? Answer with only A or B."


def test_a_split_shares_no_operand():
    first, second = (half.table for half in wm.comparisons("years").split())
    assert len(first) + len(second) == 485 and abs(len(first) - len(second)) <= 5
    assert not set(first.value_a) & set(second.value_a)


def test_the_seed_decides_the_pairs():
    first, again, other = (wm.comparisons("spatial", seed=s).table for s in (1, 1, 2))
    assert first.equals(again) and not first.equals(other)


def test_a_sample_keeps_both_orders_and_fills_every_cell():
    table = wm.comparisons("numerical").sample(60).table
    assert table.groupby(["baseline", "ratio"]).size().tolist() == [4] * 30
    assert (table.groupby("pair").order.sum() == 1).all()


def test_control_probes_denote_their_values(published):
    words = controls.as_words(get_domain("numerical")).table
    assert list(words.sentence) == [
        p["sentence"] for p in published("stimuli/word_form_probing.json")
    ]
    for domain in map(get_domain, ("temporal", "spatial")):
        for probes in (controls.in_base_unit(domain), controls.equivalents(domain)):
            assert [evaluate(text) for text in probes.items.text] == list(probes.items.value)
        final = controls.at_final_token(wm.probes(domain)).table
        assert {row.sentence[row.start : row.end] for row in final.itertuples()} == {"."}


def test_the_shuffle_uses_new_sentences_that_name_another_number():
    shuffled = controls.shuffled(get_domain("numerical"), 42)
    assert not set(shuffled.table.sentence) & set(wm.probes("numerical").table.sentence)
    assert sorted(shuffled.items.slot_value) == list(shuffled.items.value)
    for row in shuffled.table.itertuples():
        slot, inserted = re.findall(r"\d+", row.sentence)
        assert (
            slot == shuffled.items.slot[row.item] != inserted == row.sentence[row.start : row.end]
        )


def test_number_words_read_back():
    assert [evaluate(spell(n)) for n in range(1, 1100)] == list(range(1, 1100))


def test_unknown_names_get_a_suggestion():
    with pytest.raises(wm.InputError, match="Did you mean 'numerical'"):
        wm.probes("numeric")
    with pytest.raises(wm.InputError, match="Did you mean 'cross_format'"):
        wm.comparisons("spatial", task="cross-format")


@pytest.mark.parametrize(
    ("text", "numeral"), [("2,5 km", 2.5), ("1,200 m", 1200), ("1 200,5 g", 1200.5), ("$3.50", 3.5)]
)
def test_the_accounts_and_the_cues_read_the_same_numeral(text, numeral):
    items = pd.DataFrame({"text": [text], "value": [1.0], "unit": [""]})
    assert annotated(items).numeral.item() == spelling(text, 1).numeral == numeral


def test_editing_a_tasks_table_leaves_the_next_one_as_it_was():
    first = wm.comparisons("numerical")
    table, operands = first.table.copy(), first.operands.copy()
    first.table.loc[0, "key"], first.operands["value"] = "C", 0.0
    again = wm.comparisons("numerical")
    pd.testing.assert_frame_equal(again.table, table)
    pd.testing.assert_frame_equal(again.operands, operands)


def test_a_domain_that_is_only_named_like_ours_gets_its_own_prompts():
    ours = get_domain("temporal")
    usual = wm.comparisons(ours).table
    fewer = ours.model_copy(update={"pairs": ours.pairs.model_copy(update={"per_cell": 2})})
    assert len(wm.comparisons(fewer).table) < len(usual)
