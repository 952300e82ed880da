"""Estimates from people and from APIs."""

import numpy as np
import pandas as pd
import pytest

import weber_mi as wm

pytestmark = pytest.mark.filterwarnings("ignore::weber_mi.core.notes.WeberWarning")
NUMBERS = {
    "47": 47, "47.": 47, "**47**": 47, "**47.**": 47, "(47)": 47, "About 47!": 47, "~ 47": 47,
    "$47": 47, "1,200": 1200, "1 200.": 1200, "2.5": 2.5, ".5": 0.5, "-3": -3, "1e3": 1000,
}  # fmt: skip
OTHERS = ["", "many", "40-50", "40 or 50", "4 5", "2 million", "3 t", "5%", "1/2", "12...", "not 7"]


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
    with pytest.warns(wm.WeberWarning, match="Assumed that '1,250' is 1250"):
        assert estimates(table)[1] == 1250
    table.to_csv(tmp_path / "e.csv", sep=";", index=False)
    assert estimates(tmp_path / "e.csv")[1] == estimates(table, decimal=",")[1] == 1.25
    assert estimates(table.assign(value="0,5"))[1] == 1.25
    with pytest.raises(wm.InputError, match="--column estimate="):
        wm.read_estimates(table.assign(estimate="3 million"))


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
