"""The forms that a table of trials takes: each gives the same choices, or names its option."""

import json

import numpy as np
import pandas as pd
import pytest

import planted
import weber_mi as wm

pytestmark = pytest.mark.filterwarnings("ignore::weber_mi.core.notes.WeberWarning")
A, B, SAID = np.array([10, 30, 5, 8, 2.5]), np.array([12, 20, 9, 4, 1200]), np.array([*"BABBA"])
PAIRS = pd.DataFrame({"value_a": A, "value_b": B})
TRIALS = PAIRS.assign(choice=SAID)
CHOSEN, RIGHT = np.where(SAID == "A", A, B), (SAID == "A") == (A > B)
WORDED = PAIRS.assign(text_a=[f"{x:g} g" for x in A], text_b=[f"{x:g} g" for x in B])
AGAINST = pd.DataFrame({"standard": A, "comparison": B})


def choices(source, **options):
    (trials,) = wm.read_trials(source, **options).values()
    return "".join(np.where(trials.table.logp_a > trials.table.logp_b, "A", "B"))


def either(a, b):
    return np.where(SAID == "A", a, b)


FORMS = [
    PAIRS.assign(choice=["B.", " a\n", "**B**", "(b)", "A) 2.5"]),
    PAIRS.assign(response=CHOSEN),
    PAIRS.assign(response=[f"{x:,}." for x in CHOSEN]),
    WORDED.assign(chosen=[f"{x:g} g." for x in CHOSEN]),
    PAIRS.assign(correct=RIGHT),
    PAIRS.assign(**{"key_resp.corr": 1.0 * RIGHT}),
    PAIRS.assign(Accuracy=np.where(RIGHT, "wrong", "correct"), asks="smaller"),
    TRIALS.assign(correct="left", **{"a.corr": 1, "b.corr": 0}),
    PAIRS.assign(**{"welcome.keys": None, "trial.keys": either("left", "right")}),
    PAIRS.assign(response=SAID, **{"trial.keys": SAID}),
    AGAINST.assign(response=either("shorter", "Longer")),
    AGAINST.assign(response=either("standard", "comparison")),
    PAIRS.assign(logp_a=either(-0.1, -9999), logp_b=either(np.nan, -0.2)),
    TRIALS.assign(logp_a=[-2, np.nan, -np.inf, -3, -0.1], logp_b=[-1, np.nan, 0, -1, -4]),
]


@pytest.mark.parametrize("form", FORMS, ids=range(len(FORMS)))
def test_each_form_gives_the_same_choices_in_each_kind_of_file(tmp_path, form):
    form.to_csv(tmp_path / "t.csv", index=False)
    form.to_json(tmp_path / "t.jsonl", orient="records", lines=True)
    form.to_json(tmp_path / "t.json", orient="records", indent=2)
    assert {choices(source) for source in (form, *tmp_path.iterdir())} == {"".join(SAID)}


@pytest.mark.parametrize(
    ("table", "remedy"),
    [
        (PAIRS.assign(response=SAID, **{"k.keys": "f"}), "'response' and 'k.keys'.*--column"),
        (PAIRS.assign(response=[*CHOSEN[:4], 7]), "row 5: '7.0' is no choice"),
        (pd.DataFrame({"value_a": [1, 2], "value_b": [2, 1], "choice": [2, 1]}), "--keys"),
        (PAIRS.assign(response="larger"), "--keys"),
        (AGAINST.assign(response="left"), "--keys"),
        (PAIRS.assign(correct="left", pressed="left"), "--column choice="),
        (TRIALS.assign(logp_a=-0.1, logp_b=-9999), "row 1: the choice is not the likelier"),
    ],
)
def test_what_could_mean_two_things_names_its_option(table, remedy):
    with pytest.raises(wm.InputError, match=remedy):
        wm.read_trials(table)


def test_a_fixed_standard_need_not_be_a_column():
    table = pd.DataFrame({"value": [40, 50, 55, 60], "response": ["less", "more", "less", "more"]})
    assert choices(table, standard=55) == "ABAB"
    with pytest.raises(wm.InputError, match="without value_a"):
        wm.read_trials(TRIALS, standard=55)


def test_qualtrics_and_nested_records(tmp_path):
    header, *rows = TRIALS.to_csv(index=False).splitlines()
    ids = ",".join(f'"{{""ImportId"":""QID{i}""}}"' for i in range(3))
    (tmp_path / "q.csv").write_text("\n".join([header, "One,Other,Which?", ids, *rows]), "utf-16")
    assert choices(tmp_path / "q.csv") == "".join(SAID)
    nested = [{"value_a": 1, "value_b": 2, "reply": {"text": x}, "tags": [1, 2]} for x in "AB"]
    (tmp_path / "log.txt").write_text("\n\n".join(map(json.dumps, nested)))
    assert choices(tmp_path / "log.txt", columns={"choice": "reply.text"}) == "AB"


def test_a_label_that_says_smaller_is_never_passed_over():
    table = TRIALS.assign(task="Smaller")
    assert set(wm.read_trials(table)["imported/Smaller"].table.favours) == {-1}
    assert set(wm.read_trials(table, columns={"asks": ""})["imported/Smaller"].table.favours) == {1}
    for label in ("pick_smaller", "whichLess", "MINIMUM", "shorter2"):
        for column in ("task", "condition"):
            with pytest.raises(wm.InputError, match="column `asks`"):
                wm.read_trials(TRIALS.assign(**{column: label}))


@pytest.mark.parametrize("key", [A > B, A < B])
def test_an_answer_key_is_not_taken_for_a_score(key):
    with pytest.raises(wm.InputError, match="seems to hold the answer key"):
        wm.read_trials(PAIRS.assign(correct=1 * key))
    assert len(set(choices(PAIRS.assign(correct=1 * key), columns={"correct": "correct"}))) == 1


@pytest.mark.parametrize("names", [("s1", "s2"), (1, 2)])
def test_observers_in_an_index_are_not_pooled(names, tmp_path):
    both = pd.concat(dict.fromkeys(names, TRIALS))
    both.to_csv(tmp_path / "t.csv")
    for source, header in ((both, "level_0"), (tmp_path / "t.csv", "Unnamed: 0")):
        with pytest.raises(wm.InputError, match=header):
            wm.read_trials(source)
        assert len(wm.read_trials(source, columns={"observer": header})) == 2
    assert choices(pd.concat([TRIALS, TRIALS])) == "".join(SAID) * 2


def test_counts_for_each_level_are_the_trials_that_they_count():
    levels = pd.DataFrame({"value": [40, 50, 60], "n_trials": [3, 2, 2]})
    assert choices(levels.assign(nLonger=[1, 1, 2]), standard=50) == "BAABABB"
    assert choices(levels.assign(n_correct=[2, 1, 2]), standard=55) == "AABABBB"
    responses = pd.DataFrame({"value": 40, "response": ["more", "less"], "n_responses": [1, 2]})
    assert choices(responses, standard=50) == "BAA"
    with pytest.raises(wm.InputError, match="row 2: n_correct is above n_trials"):
        wm.read_trials(levels.assign(n_correct=[2, 3, 2]), standard=55)
    with pytest.raises(wm.InputError, match="500,000"):
        wm.read_trials(levels.assign(n_trials=10**9, n_correct=1), standard=55)


def test_a_missing_loser_does_not_pass_for_confidence():
    table = planted.observer(planted.weber(0.3)).table
    table = table[["value_a", "value_b", "logp_a", "logp_b"]]
    censored = table.assign(**table[["logp_a", "logp_b"]].where(lambda x: x > -3, -9999))
    bare = table.iloc[:, :2].assign(choice=np.where(table.logp_a > table.logp_b, "A", "B"))
    with pytest.warns(wm.WeberWarning, match="Kept .* as choices"):
        (kept,) = wm.read_trials(censored).values()
    assert len(kept) == len(table) and 0 < kept.table.choices_only.mean() < 1
    ours, plain = (wm.psychophysics(x).table for x in (kept, *wm.read_trials(bare).values()))
    pd.testing.assert_frame_equal(ours, plain)


@pytest.mark.parametrize("task", [("numerical", "smaller"), ("years",), ("animals",)])
def test_our_own_trials_read_back_whole(tmp_path, task):
    ours = planted.observer(planted.weber(0.3), wm.comparisons(*task).sample(12)).table
    ours.to_csv(tmp_path / "t.csv", index=False)
    for source in (ours, tmp_path / "t.csv", pd.read_csv(tmp_path / "t.csv")):
        (read,) = wm.read_trials(source, domain=task[0]).values()
        pd.testing.assert_frame_equal(read.table[list(ours)], ours, check_dtype=False)


@pytest.mark.parametrize("name", ["count", "n", "size", "frequency"])
def test_a_tally_is_refused_until_its_counts_are_named(name):
    rng = np.random.default_rng(0)
    trials = PAIRS.loc[PAIRS.index.repeat(20)].assign(choice=rng.choice([*"AAAB"], 100))
    tally = trials.value_counts().reset_index(name=name)
    with pytest.raises(wm.InputError, match=f"--column n_responses={name}"):
        wm.read_trials(tally)
    assert sorted(choices(tally, columns={"n_responses": name})) == sorted(trials.choice)
