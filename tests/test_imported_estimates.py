"""Estimates from people and from APIs."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import ttest_1samp

import weber_mi as wm

pytestmark = pytest.mark.filterwarnings("ignore::weber_mi.core.notes.WeberWarning")
NUMBERS = {
    "47": 47, "47.": 47, "**47**": 47, "**47.**": 47, "(47)": 47, "About 47!": 47, "~ 47": 47,
    "$47": 47, "1,200": 1200, "1 200.": 1200, "2.5": 2.5, ".5": 0.5, "-3": -3, "1e3": 1000,
    "1.2 million": 1.2e6, "2 hundred thousand": 2e5, "3 dozen": 36, "4{,}731": 4731, "5 lakh": 5e5,
}  # fmt: skip
OTHERS = ["", "many", "40-50", "40 or 50", "4 5", "3 t", "1/2", "12...", "not 7"]
OTHERS += ["1.2M", "5k", "£5m", "3 bn", "2 Millionen", "5万", "2 and a half", "12,5", "1.2.3"]


def estimates(source, **options):
    (read,) = wm.read_estimates(source, **options).values()
    return read.table.estimate.to_numpy()


def test_a_reply_is_a_number_or_is_counted(tmp_path):
    table = pd.DataFrame({"value": 40, "response": [*NUMBERS, *OTHERS]})
    table.to_csv(tmp_path / "e.csv", index=False)
    table.to_json(tmp_path / "e.jsonl", orient="records", lines=True)
    table.to_excel(tmp_path / "e.xlsx", index=False)
    for source in (table, *tmp_path.iterdir()):
        with pytest.warns(wm.WeberWarning, match=f"{len(OTHERS)} of {len(table)} replies are not"):
            read = estimates(source)
        np.testing.assert_array_equal(read, [*NUMBERS.values(), *[np.nan] * len(OTHERS)])


def test_units_and_decimal_marks(tmp_path):
    table = pd.DataFrame({"value": 5, "estimate": ["4 kg", "6kg.", "7 KG", "8", "900 g"]})
    np.testing.assert_array_equal(estimates(table), [4, 6, 7, 8, np.nan])
    table["estimate"] = ["4", "1,250", "7", "8", "9"]
    assert estimates(table)[1] == 1250
    table.to_csv(tmp_path / "e.csv", sep=";", index=False)
    with pytest.raises(wm.InputError, match="--decimal"):
        estimates(tmp_path / "e.csv")
    assert estimates(table, decimal=",")[1] == estimates(table.assign(value="0,5"))[1] == 1.25
    with pytest.raises(wm.InputError, match="--column estimate="):
        wm.read_estimates(table.assign(estimate="3M"))


def replies(texts):
    return estimates(pd.DataFrame({"value": range(1, len(texts) + 1), "estimate": texts}))


@pytest.mark.parametrize("odd", ["12,5", "1.200,5", "3 km", "50%", "1 2", "2M"])
@pytest.mark.parametrize("count", [1, 100])
def test_one_odd_reply_never_changes_the_others(odd, count):
    np.testing.assert_array_equal(
        replies(["1,200", "47"] * count + [odd]), [1200, 47] * count + [np.nan]
    )


@pytest.mark.parametrize(
    ("texts", "values"),
    [
        (["12%", "15 %", "44%", "30", "0.3"], [0.12, 0.15, 0.44, 0.3, np.nan]),
        (["1 hour", "2 hours", "3 Hours"], [1, 2, 3]),
        (["1 foot", "2 feet", "3 feet"], [1, 2, 3]),
        (["1 century", "2 centuries", "3 centuries"], [1, 2, 3]),
        (["5m", "7 m", "9m", "8"], [5, 7, 9, 8]),
        (["2,5", "3,5", "1.200"], [2.5, 3.5, 1200]),
    ],
)
def test_the_usual_unit_and_mark_are_read(texts, values):
    np.testing.assert_allclose(replies(texts), values)


@pytest.mark.parametrize(
    ("texts", "cause"),
    [
        (["800,000", "1.2m", "2.5m", "4m"], "may be a multiplier"),
        (["800,000", "1.2 miljoner", "2.5 miljoner", "4 miljoner"], "may be a multiplier"),
        (["900 g", "950 g", "980 g", "1.2 kg", "2 kg"], "in 'g' and 'kg'"),
        (["$5", "€6", "$7"], "one unit"),
        (["1,200", "2.5", "2,5", "3,5", "4.5"], "--decimal"),
    ],
)
def test_a_mix_of_units_or_marks_is_refused(texts, cause):
    with pytest.raises(wm.InputError, match=cause):
        replies(texts)


def two_groups(name, levels=("plain", "primed"), gain=1.5):
    values = np.tile(np.repeat([10, 20, 40, 80, 160], 10), 2)
    said = values * np.repeat([1, gain], 50) + np.random.default_rng(0).normal(0, 1, 100)
    return pd.DataFrame({"value": values, "estimate": said, name: np.repeat(levels, 50)})


@pytest.mark.parametrize("name", ["group", "temperature", "who", "block", "feedback", "time_limit"])
@pytest.mark.parametrize("levels", [("plain", "primed"), (1, 2)])
def test_groups_are_not_pooled_unasked(name, levels, tmp_path):
    table = two_groups(name, levels).sample(frac=1, random_state=0)
    table.to_csv(tmp_path / "e.csv", index=False)
    for source in (table, tmp_path / "e.csv"):
        with pytest.raises(wm.InputError, match=f"--pool {name}"):
            wm.read_estimates(source)
        assert len(wm.read_estimates(source, pool=name)) == 1
        assert len(wm.read_estimates(source, columns={"condition": name})) == 2


def test_bookkeeping_and_properties_of_the_stimulus_are_no_groups():
    table = two_groups("block", (1, 2), gain=1)
    table = table.assign(trial=range(100), sample=np.arange(100) % 10, rt=500 + table.index % 7)
    table = table.assign(size=np.where(table.value > 30, "large", "small"), experiment="one")
    assert len(wm.read_estimates(table)) == 1


def test_a_group_gets_the_t_interval_of_its_observers_exponents():
    powers, values = np.linspace(0.6, 0.9, 6), np.geomspace(2, 200, 8)
    table = pd.concat(
        pd.DataFrame({"subject": f"p{i}", "value": values, "estimate": values**power})
        for i, power in enumerate(powers)
    )
    row = wm.estimation(wm.read_estimates(table)).groups.iloc[0]
    assert (row.domain, row.observers) == ("imported", 6)
    assert (row.stevens_low, row.stevens_high) == pytest.approx(
        ttest_1samp(powers, 0).confidence_interval()
    )


def observed():
    """Ann's noise is scalar and Bo's is constant. Cy never gives a number."""
    values, rng = np.repeat([20, 35, 60, 110, 200, 340, 600, 900], 80), np.random.default_rng(0)
    noise = rng.standard_normal(len(values))
    replies = {"Ann": values**0.8 * (1 + 0.15 * noise), "Bo": values + 4 * noise, "Cy": "no idea"}
    return pd.concat(
        pd.DataFrame({"participant": name, "value": values, "estimate": reply})
        for name, reply in replies.items()
    )


def test_each_observer_gets_their_own_exponents(command, tmp_path, undrawn):
    observed().to_csv(tmp_path / "e.csv", index=False)
    call = ["import", "--estimates", tmp_path / "e.csv", "--out", tmp_path / "run"]
    status, printed = command(*call)
    assert status == 0 and "640 of 1,920 replies are not numbers" in printed
    table = wm.open_run(tmp_path / "run").table("estimates")
    assert list(table.domain) == ["imported Ann", "imported Bo", "imported Cy"]
    np.testing.assert_allclose(table.stevens, [0.8, 1, np.nan], atol=0.03)
    np.testing.assert_allclose(table.spread, [0.8, 0, np.nan], atol=0.12)
    assert list(table.not_numbers) == [0, 0, 640]
    observed()[1:].to_csv(tmp_path / "e.csv", index=False)
    assert command(*call)[0] == 2


def test_our_own_estimates_keep_their_weights(tiny_folder, tmp_path):
    task = wm.estimation_prompts("numerical", "pages", count=2)
    ours = wm.load(tiny_folder).estimate(task, resolution=0.2).table
    ours.to_csv(tmp_path / "e.csv", index=False)
    for source in (ours, tmp_path / "e.csv"):
        (read,) = wm.read_estimates(source, domain="numerical").values()
        pd.testing.assert_frame_equal(read.table, ours, check_dtype=False)


def constant_noise():
    rng = np.random.default_rng(0)
    values = np.repeat([10, 40, 160, 640], 50)
    return pd.DataFrame({"value": values, "estimate": (values + rng.normal(0, 2, 200)).round()})


@pytest.mark.parametrize("name", ["count", "n", "Freq", "n_replies", 0])
def test_a_tally_is_refused_until_its_counts_are_named(name):
    replies = constant_noise()
    tally = replies.value_counts().reset_index(name=name)
    for pool in ([], [str(name)]):
        with pytest.raises(wm.InputError, match=f"--column n_responses={name}"):
            wm.read_estimates(tally, pool=pool)
    read = estimates(tally, columns={"n_responses": str(name)})
    assert sorted(read) == sorted(replies.estimate)


def test_a_column_of_probabilities_is_not_passed_over():
    tally = constant_noise().value_counts(normalize=True).reset_index(name="weight")
    with pytest.raises(wm.InputError, match="give whole counts"):
        wm.read_estimates(tally)
    assert len(estimates(tally, columns={"n_responses": ""}, pool="weight")) == len(tally)


def test_a_running_number_or_a_property_of_the_stimulus_is_no_tally():
    replies = constant_noise()
    replies["estimate"] += np.random.default_rng(1).random(200)
    for n in (replies.index + 1, replies.index % 50):
        assert len(estimates(replies.assign(n=n, weight=2 * replies.value))) == 200


@pytest.mark.parametrize("reply", ["{}", "{}%", "{} percent"])
@pytest.mark.parametrize("right", ["{}", "{}%"])
def test_the_gain_is_the_same_wherever_the_percent_signs_are(reply, right):
    values = np.repeat([5, 10, 20, 40, 80], 6)
    replies = [reply.format(value + step) for value in values[::3] for step in (-1, 0, 1)]
    rights = [right.format(value) for value in values]
    table = pd.DataFrame({"value": values, "estimate": replies, "right_answer": rights})
    assert wm.estimation(wm.read_estimates(table)).table.gain.item() == pytest.approx(1, abs=0.02)
