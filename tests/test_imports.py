"""Trials, activations and RDMs as other programs export them."""

import numpy as np
import pandas as pd
import pytest
import rsatoolbox
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import pdist, squareform

import planted
import weber_mi as wm
from conftest import fuzzed

pytestmark = pytest.mark.filterwarnings("ignore::weber_mi.core.notes.WeberWarning")
TRIALS = pd.DataFrame({"value_a": [10, 30, 5, 8], "value_b": [12, 20, 9, 4], "choice": [*"BABB"]})


def choices(trials):
    return "".join(np.where(trials.table.logp_a > trials.table.logp_b, "A", "B"))


@fuzzed(30)
@given(
    st.sampled_from(["choice", "response", "key_resp.keys", "pressed"]),
    st.sampled_from(
        [("left", "right"), ("ArrowLeft", "ArrowRight"), ("['a']", "['b']"), "ba", "01"]
    ),
    st.sampled_from(["participant", "subject_nr", "Subject ID"]),
    st.sampled_from([("000", "001"), ("1/2", "1-2")]),
    st.sampled_from(["", "None", "null"]),
)
def test_an_export_gives_each_observers_own_choices(
    tmp_path_factory, column, keys, who, names, none
):
    answered = TRIALS.assign(choice=TRIALS.choice.map(dict(zip("AB", keys, strict=True))))
    idle = pd.DataFrame({"value_a": [none, 7], "value_b": [none, 9], "choice": ["space", none]})
    table = pd.concat([idle, answered.assign(who=names[0]), answered[:2].assign(who=names[1])])
    table = table.rename(columns={"choice": column, "who": who}).assign(rt=512)
    table.to_csv(
        file := tmp_path_factory.getbasetemp() / "t.csv", index=False, encoding="utf-8-sig"
    )
    options = {"columns": {"choice": column}} if column == "pressed" else {}
    options |= {"keys": {keys[0]: "A", keys[1]: "B"}} if isinstance(keys, str) else {}
    with pytest.warns(
        UserWarning, match="columns rt.*1 row with no values.*1 row with no response"
    ):
        found = wm.read_trials(file, **options).values()
    assert list(map(choices, found)) == ["BABB", "BA"]
    assert all(each.table.choices_only.all() for each in found)


@pytest.mark.parametrize(
    ("table", "remedy"),
    [
        (TRIALS.assign(choice=[*"fjfj"]), "row 1: 'f' is no choice.*--keys"),
        (TRIALS.rename(columns={"choice": "pressed"}), "--column choice=HEADER"),
        (
            TRIALS.set_axis(["value_a", "value_b", "a.keys"], axis=1).assign(**{"b.keys": "left"}),
            "two",
        ),
        (TRIALS.assign(value_a=[10, None, 5, 8]), "row 2: A number is missing"),
        (TRIALS.assign(observer=["a", "a", "b\tc", "a"]), "row 3, observer: .*control character"),
        (TRIALS.assign(logp_a=-1, logp_b=-2), "row 1: the choice is not the likelier.*--column"),
    ],
)
def test_a_doubt_about_trials_names_its_option(table, remedy):
    with pytest.raises(wm.InputError, match=remedy):
        wm.read_trials(table)


def test_a_row_of_totals_is_no_observer(tmp_path):
    table = TRIALS.assign(observer="ann", logp_a=-1, logp_b=-2).iloc[:, 3:].join(TRIALS.iloc[:, :2])
    (tmp_path / "t.csv").write_text(table.to_csv(index=False) + "Total,-4,-8,53,45")
    with pytest.warns(UserWarning, match="1 row of totals"):
        assert list(wm.read_trials(tmp_path / "t.csv")) == ["imported/comparison"]


def test_a_spreadsheets_error_in_the_first_column_is_no_comment(tmp_path):
    table = pd.DataFrame({"rt": ["#N/A", 500, 510, 520]}).join(TRIALS)
    table.to_csv(tmp_path / "t.csv", index=False)
    assert choices(*wm.read_trials(tmp_path / "t.csv").values()) == "BABB"
    TRIALS.assign(value_a=["#DIV/0!", 30, 5, 8]).to_csv(tmp_path / "t.csv", index=False)
    with pytest.raises(wm.InputError, match="row 2: '#DIV/0!' is not a number"):
        wm.read_trials(tmp_path / "t.csv")


def test_log_probabilities_win_over_a_free_text_response():
    table = TRIALS.assign(logp_a=[-3, -0.1, -3, -3], logp_b=-1, choice="The answer is B")
    (trials,) = wm.read_trials(table).values()
    assert choices(trials) == "BABB" and not trials.table.choices_only.any()


@pytest.fixture(scope="module")
def coded():
    """Planted states of the numerical domain, and the order in which text would sort them."""
    activations = planted.activations(np.log)
    return activations, activations.centroids(2), np.argsort(activations.items.text.to_numpy(str))


@pytest.mark.parametrize("label", ["text", "value", "integer"])
@pytest.mark.parametrize("place", ["index", "column", "level", "descriptor"])
def test_labels_win_over_position(coded, label, place):
    activations, states, order = coded
    items = activations.items.assign(integer=activations.values.astype(int))
    labels, frame = items[label].to_numpy()[order], pd.DataFrame(states[order])
    given = {
        "index": lambda square: square.set_axis(labels),
        "column": lambda square: square.assign(mine=labels).reset_index(),
        "level": lambda square: square.set_index([["x"] * len(order), labels]),
        "descriptor": lambda square: rsatoolbox.data.Dataset(
            square.to_numpy(), obs_descriptors={"conds": list(labels)}
        ),
    }[place]
    read = wm.read_activations(given(frame), "numerical")
    np.testing.assert_array_equal(read.centroids(0), states)
    if place == "descriptor":
        rdms = rsatoolbox.rdm.calc_rdm(given(frame), "euclidean", "conds")
        rdms.dissimilarities = np.sqrt(rdms.dissimilarities * states.shape[1])
    else:
        rdms = given(pd.DataFrame(squareform(pdist(states[order]))))
    np.testing.assert_allclose(wm.read_rdms(rdms, "numerical").euclidean[0], pdist(states))


@fuzzed(25)
@given(
    st.lists(st.integers(1, 12) | st.integers(1, 2000), min_size=5, max_size=9, unique=True),
    st.sampled_from([int, float, str]),
    st.booleans(),
)
def test_labelled_rows_in_any_order_go_to_their_items(values, kind, in_index):
    """The values may be small enough to pass for row numbers, and sort otherwise as text."""
    domain = wm.Domain(name="mine", items=sorted(values))
    frame = pd.DataFrame({"label": map(kind, values), "x": np.log(values) + 0.5, "y": 0.25})
    read = wm.read_activations(frame.set_index("label") if in_index else frame, domain)
    np.testing.assert_array_equal(read.centroids(0)[:, 0], np.log(sorted(values)) + 0.5)
    assert read.states.shape[-1] == 2


def test_an_rdms_rows_and_columns_may_each_have_their_own_order(coded):
    activations, states, order = coded
    labels = activations.values.astype(int)
    square = pd.DataFrame(squareform(pdist(states)), labels, labels).iloc[::-1, order]
    np.testing.assert_allclose(wm.read_rdms(square, "numerical").euclidean[0], pdist(states))


def test_our_own_table_of_states_reads_back_in_any_order(coded):
    frame = coded[0].to_pandas().sample(frac=1, random_state=0)
    read = wm.read_activations(frame, "numerical")
    np.testing.assert_allclose(read.centroids(2), coded[1], atol=1e-6)


def test_labels_that_do_not_match_are_not_passed_over(coded):
    activations, states, _ = coded
    with pytest.raises(wm.InputError, match="but has '999'"):
        wm.read_activations(pd.DataFrame(states, [*activations.items.text[1:], "999"]), "numerical")
    with pytest.raises(wm.InputError, match=r"matches neither.*texts="):
        wm.read_activations(pd.DataFrame(states, "n" + activations.items.text), "numerical")
    with pytest.raises(wm.InputError, match="same state"):
        wm.read_activations(np.ones_like(states), "numerical")


def test_an_import_says_what_it_read_and_never_replaces_another(
    command, tmp_path, without_sections
):
    file, out = tmp_path / "t.csv", tmp_path / "run"
    TRIALS.assign(choice=[*"jfjj"], block=1).rename(columns={"choice": "k"}).to_csv(
        file, index=False
    )
    call = ["import", "--trials", file, "--out", out, "--column", "choice=k", "--keys", "f=A,j=B"]
    status, printed = command(*call)
    line = "Read t.csv: 4 rows, with the columns value_a, value_b, "
    assert status == 0 and printed.count(line) == 1 and "Ignored the columns block" in printed
    assert line in (out / "report.html").read_text("utf-8")
    assert command(*call)[0] == 0
    status, printed = command(*call[:-1], "f=B,j=A")
    assert status == 2 and "holds another import" in printed
    assert wm.open_run(out).table("behaviour").accuracy.item() == 0.75
