"""Tables of prompts from files, and a user's own list of pairs. None of this needs a model."""

import pandas as pd
import pytest

import weber_mi as wm
from weber_mi.stimuli.templates import filled, spans_in_partner

TABLE = pd.DataFrame(
    {
        "text": ["{a}, or {b}?\nIt is", '# "Total": {a}; {b} '],
        "a": ["9.10", "007"],
        "b": [3, 40],
        "right": [" 9.10", "40"],
        "wrong": [" 3", " NA"],
        "value": [0.5, 1200],
        "size group": [1, 2],
    }
)
SAVE = {
    "csv": lambda table, path: table.to_csv(path, index=False),
    "tsv": lambda table, path: table.to_csv(path, index=False, sep="\t", encoding="utf-16"),
    "txt": lambda table, path: table.to_csv(path, index=False, sep=";", encoding="utf-8-sig"),
    "xlsx": lambda table, path: table.to_excel(path, index=False),
    "jsonl": lambda table, path: table.to_json(path, orient="records", lines=True),
}


@pytest.mark.parametrize("suffix", SAVE)
def test_a_file_gives_the_same_prompts_as_its_table(tmp_path, suffix):
    path = tmp_path / f"prompts.{suffix}"
    SAVE[suffix](TABLE.rename(columns={"text": "clean"}), path)
    task, expected = wm.prompts(path, columns={"text": "clean"}), wm.prompts(TABLE)
    assert task.table.prompt.tolist() == ["9.10, or 3?\nIt is", '# "Total": 007; 40 ']
    pd.testing.assert_frame_equal(task.rows, expected.rows)
    pd.testing.assert_frame_equal(task.table, expected.table, check_dtype=False)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("text,right,wrong\nOne,1,2\n\nTwo,,3\n", "row 4, 'Two'.*`right` is missing"),
        ("text\nOne, two\n", "row 2, has more than"),
        ('text,kind\n"One,a\nTwo,b\n', "line 3"),
        ("One\nTwo\n", "must be a header"),
        ('text,value\nOne,"1,200"\n', "row 2.*plain number"),
        ("text\n", "0 prompts"),
    ],
)
def test_a_bad_file_is_refused_with_its_row(tmp_path, content, message):
    (tmp_path / "prompts.csv").write_text(content)
    with pytest.raises(wm.InputError, match=message):
        wm.prompts(tmp_path / "prompts.csv")


def test_a_mask_of_another_table_is_not_aligned_by_guess():
    table = pd.DataFrame({"text": ["One", "Two"], "hard": [True, False]}, index=[1, 0])
    task = wm.prompts(table)
    assert task.where(task.table.hard).table.text.tolist() == ["One"]
    with pytest.raises(wm.InputError, match="own `table`"):
        task.where(table.hard)


def test_the_halves_share_no_pair_in_any_order_or_template():
    pairs = pd.DataFrame([(a, b) for a in range(5) for b in range(5) if a != b], columns=["a", "b"])
    task = wm.prompts(pairs.merge(pd.DataFrame({"text": ["{a} {b}", "{b}, {a}"]}), "cross"))
    first, second = (
        set(map(frozenset, half.table[["a", "b"]].to_numpy())) for half in task.split()
    )
    assert len(first) == len(second) == 5 and not first & second


@pytest.mark.parametrize(
    ("partner", "expected"),
    [("Ann Lee met Bo.", ["Ann Lee", "Bo"]), ("Ann saw Bo.", []), ("A met B met C.", [])],
)
def test_a_partners_spans_are_found_only_where_there_is_one_way(partner, expected):
    spans = spans_in_partner(*filled("{x} met {y}.", {"x": "Al", "y": "Cy"}), partner)
    assert [partner[span.start : span.end] for span in spans] == expected


def test_a_list_of_pairs_is_asked_in_both_orders_as_it_is_written():
    pairs = [(9.11, 9.9), ("2.50", -3), (("two dozen", 24), 0.1 + 0.2)]
    task = wm.Task(questions="{a} or {b}?", options={"a_larger": "first", "b_larger": "second"})
    table = wm.comparisons("numerical", task, pairs=pairs).table
    assert table.prompt[::2].tolist() == ["9.11 or 9.9?", "2.50 or -3?", "two dozen or 0.3?"]
    assert "".join(table.key) == "BAABAB"
    in_task = wm.Task(**dict(task) | {"pairs": pairs})
    for same in (wm.comparisons(pairs, task), wm.comparisons("numerical", in_task)):
        pd.testing.assert_frame_equal(same.table, table)


def test_a_table_of_pairs_keeps_its_conditions_and_takes_a_domains_items():
    pairs = pd.DataFrame({"a": ["mouse", "whale"], "b": "cat", "kind": ["x", "y"], "order": [7, 8]})
    table = wm.comparisons("animals", pairs=pairs).table
    assert "".join(table.key) == "BAAB" and "".join(table.kind) == "xxyy"
    assert table.order_condition.tolist() == [7, 7, 8, 8]


@pytest.mark.parametrize(
    ("pairs", "message"),
    [
        ([(1, 2), (3, "3.0")], "Pair 1.*equal"),
        ([(1, 2, 3)], "two operands"),
        ([(1, "many")], "its text and its value"),
        ((9.11, 9.9), "list of pairs"),
        ([(9.1, 9.11)], "begins with"),
    ],
)
def test_a_bad_pair_is_named(pairs, message):
    with pytest.raises(wm.InputError, match=message):
        wm.comparisons("numerical", "symbolic", pairs=pairs)
