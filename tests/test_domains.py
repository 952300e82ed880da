"""Your own variable, and your own data, against planted truths."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import rsatoolbox
from scipy.spatial.distance import pdist, squareform
from scipy.special import logit, ndtr

import planted
import weber_mi as wm
from conftest import ROOT
from weber_mi.experiments.scale.accounts import paired
from weber_mi.stimuli.domain import get_domain

STIMULI = ROOT / "stimuli"
FAST = ["--permutations", "99", "--resamples", "99"]
ODD = ["=1+1", "$5 to $10", "<img src=x>", "五十円", "[red]@100 & 5%", r"$\frac{$"]


def answers(activations):
    twins = [planted.activations(np.sin, wm.probes(activations[1]), 9, seed=s) for s in (1, 2, 3)]
    texts = activations[0].items["text"]
    frequency = pd.DataFrame(
        {"text": texts, "frequency": np.random.default_rng(0).normal(size=len(texts))}
    )
    return wm.verdicts(activations[0], twins=twins, frequency=frequency).table.set_index("question")


def plant(code, domain):
    return planted.activations(code, wm.probes(domain), noise=0.1), domain


@pytest.mark.parametrize("file", sorted(STIMULI.iterdir()), ids=lambda file: file.name)
def test_each_shipped_domain_is_shown_as_read_and_survives_saving(command, file, tmp_path):
    status, printed = command("check", "--domain", file)
    domain = get_domain(file)
    assert status == 0 and all(item.text in printed for item in domain.items)
    domain.save(tmp_path / f"{file.stem}.toml")
    assert get_domain(tmp_path / f"{file.stem}.toml") == domain
    for name, task in domain.tasks.items():
        table = wm.comparisons(domain, name).table
        larger = table.value_a > table.value_b
        assert ((table.key == "A") == (larger if task.asks == "larger" else ~larger)).all()
        assert all(r.prompt[r.start : r.end] == r.text_a for r in table.itertuples())


def test_a_domain_in_python_is_the_domain_of_the_file():
    frame = pd.read_csv(STIMULI / "prices.csv")
    for items in (frame, dict(zip(frame.text, frame.value, strict=True))):
        assert wm.Domain(name="prices", items=items) == get_domain(STIMULI / "prices.csv")
    with pytest.raises(wm.InputError, match="Did you mean 'carriers'"):
        wm.Domain(name="n", items=range(1, 9), carrier=["{x}"])
    with pytest.raises(wm.InputError, match="Give `units`"):
        wm.comparisons(wm.Domain(name="n", items=frame, ratios=[2]))


def test_drawn_prices_are_written_as_prices_at_their_ratios():
    table = wm.comparisons(STIMULI / "prices.toml").table.query("value_a > value_b")
    assert (table.text_a.str.removeprefix("$").astype(float) == table.value_a).all()
    np.testing.assert_allclose(table.value_a / table.value_b, table.ratio, rtol=0.03)


@pytest.mark.parametrize(("code", "winner"), [(logit, "logit"), (np.log, "log")])
def test_the_logit_is_told_from_the_log(code, winner):
    made = plant(code, STIMULI / "probabilities.toml")
    assert list(wm.rivals(made[0]).table.query("winner").account) == [winner]
    assert answers(made).answer["logarithmic"] == ("yes" if winner == "log" else "no")


def test_values_that_cross_zero_get_a_linear_scale_and_no_log_verdict():
    made = plant(lambda values: values, STIMULI / "temperatures.csv")
    shape = wm.geometry(made[0], permutations=99).table
    assert not {"log", "power"} & set(shape.account)
    assert shape.query("account == 'linear'").rho.min() > 0.9
    assert list(answers(made).answer[:3]) == ["yes", "cannot_tell", "cannot_tell"]
    assert list(wm.rivals(made[0]).table.query("winner").account) == ["linear"]
    step = wm.fit_direction(made[0], layer=2).move(np.array([-10]), np.array([10]), None)
    assert step.item() == pytest.approx(20 / made[0].values.std(), rel=0.05)


def test_an_order_that_the_units_explain_is_not_called_absent():
    domain = wm.Domain(name="n", items={f"1 {chr(97 + i)}": 2**i for i in range(12)})
    found = answers(plant(np.log, domain))
    assert found.answer["learned"] == "cannot_tell" and "units alone" in found.evidence["learned"]


def test_pairs_of_the_items_themselves_recover_a_weber_fraction():
    trials = planted.observer(planted.weber(0.4), wm.comparisons(STIMULI / "prices.csv"))
    found = wm.behaviour(trials, resamples=999).weber_fraction
    assert 0.2 < found.low < 0.4 < found.high < 0.6
    assert wm.verdicts(trials=trials).table.set_index("question").answer["ratio_dependent"] == "yes"


def test_a_ratio_that_rounding_destroyed_is_replaced_by_the_real_one():
    pairs = {"ratios": [1.05, 1.2, 1.5, 2], "baselines": [2, 5, 12, 20], "whole_numbers": True}
    table = wm.comparisons(wm.Domain(name="n", items=range(1, 41), pairs=pairs)).table
    real = abs(np.log(table.value_a / table.value_b)).groupby(table.ratio).mean()
    np.testing.assert_allclose(np.exp(real), real.index, rtol=1e-4)


def test_no_answer_begins_with_the_other():
    task = wm.Task(questions="Which is more, {a} or {b}?", answer="operand")
    pairs = wm.comparisons(STIMULI / "prices.csv", task).table[["text_a", "text_b"]].to_numpy()
    assert 1000 < len(pairs) < 1200 and not any(a.startswith(b) for a, b in pairs)


def test_a_new_way_to_write_numbers_is_one_function(tmp_path):
    task = wm.Task(questions="Is A) {a} or B) {b} larger?", wording=hex)
    table = wm.comparisons("numerical", task).table
    assert (table.text_a.str.startswith("0x") != table.text_b.str.startswith("0x")).all()
    assert (table.text_a.map(lambda text: int(text, 0)) == table.value_a).all()
    (tmp_path / "mine.toml").write_text(
        'extends = "numerical"\nquestions = "Is {a} or {b} larger?"'
    )
    mine = wm.Domain.load(tmp_path / "mine.toml")
    assert mine.dense == wm.Domain.load("numerical").dense and list(mine.tasks) == ["comparison"]


def test_halves_share_no_value_and_words_are_not_pooled_with_digits():
    one, two = ({*t.table.value_a, *t.table.value_b} for t in wm.comparisons("numerical").split())
    assert one and two and not one & two
    dense = planted.activations(np.log, wm.probes("numerical", dense=True, quick=True))
    dense.states[:, dense.items.format == "words", :, 2] += 9
    assert wm.geometry(dense, permutations=9).table.query("account == 'log'").rho.min() > 0.95
    assert len(wm.fit_direction(dense, layer=1).fitted_on) == len(dense.items) / 2


def test_decimal_places_are_in_line():
    items = pd.DataFrame({"text": ["0.5", "0,05", "$1,200.5"], "value": [0.5, 0.05, 1200.5]})
    a, b = paired(items)
    assert list(a.digits) == ["50", "50", "5"] and list(b.digits) == ["5", "120050", "120050"]
    assert b.numeral[1] == 1200.5


def test_a_file_goes_through_everything_and_its_text_stays_text(
    command, tiny_folder, tmp_path, monkeypatch
):
    monkeypatch.setenv("HF_TOKEN", "hf_secret")
    odd, cold = tmp_path / "odd_&_<b>.csv", shutil.copy(STIMULI / "temperatures.csv", tmp_path)
    pd.DataFrame({"text": ODD, "value": range(1, 7)}).to_csv(odd, index=False)
    given = ["--domain", odd, "--domain", cold, "--out", tmp_path / "run", "--quick", *FAST]
    status, printed = command("run", "--model", tiny_folder, *given)
    assert status == 0 and odd.stem in printed
    assert "[red]@100" in command("check", "--domain", odd)[1]
    run = wm.open_run(tmp_path / "run")
    for table in ("geometry", "behaviour", "precision", "verdicts"):
        assert set(run.table(table).domain) == {odd.stem, "temperatures"}
    assert set(run.table("steering").domain) == {odd.stem}, "of tasks that it can't do, one"
    assert len(run.names("distances/temperatures/twins")) == 5
    assert set(ODD[:-1]) <= set(run.table("rdm").text_a)
    assert ",=1+1" not in (run.path / "tables/rdm.csv").read_text("utf-8")
    assert r"odd\_\&\_" in (run.path / "tables/table_3_behaviour.tex").read_text("utf-8")
    assert "_<b>" not in (run.path / "report.html").read_text("utf-8")
    manifest = (run.path / "manifest.json").read_text("utf-8")
    assert "hf_secret" not in manifest
    assert json.loads(manifest)["settings"]["domains"][0]["items"][1]["text"] == ODD[1]


def test_a_file_may_not_pass_for_a_built_in_domain(command, tmp_path):
    file = shutil.copy(STIMULI / "prices.csv", tmp_path / "numerical.csv")
    status, printed = command("run", "--domain", file)
    assert status == 2 and "Rename yours" in printed


@pytest.fixture
def shuffled():
    """A domain that lists its items out of order, and log-coded states in that order."""
    values = np.random.default_rng(0).permutation(np.unique(np.geomspace(2, 900, 24).round()))
    noise = 0.02 * np.random.default_rng(1).standard_normal((len(values), 8))
    return wm.Domain(name="mine", items=values), noise + np.log(values)[:, None] * np.eye(8)[0] + 9


def test_activations_and_rdms_from_elsewhere_keep_their_items(shuffled, tmp_path):
    domain, states = shuffled
    texts = [item.text for item in domain.items]
    with pytest.raises(wm.InputError, match="either order"):
        wm.read_activations(states, domain)
    expected = wm.read_activations(states, domain, texts=texts).distances()
    shape = wm.geometry(expected, permutations=99).table.query("metric == 'euclidean'")
    assert shape.set_index("account").r2["log"] > 0.99
    square = pd.DataFrame(squareform(pdist(states)), texts, texts)
    square.iloc[::-1].to_csv(tmp_path / "rdm.csv")
    theirs = expected.to_rsatoolbox("euclidean")
    for given in (pdist(states), square.to_numpy(), theirs, tmp_path / "rdm.csv"):
        np.testing.assert_allclose(
            wm.read_rdms(given, domain, texts=texts).euclidean, expected.euclidean
        )
    with pytest.raises(wm.InputError, match="similarities"):
        wm.read_rdms(np.corrcoef(states), domain)
    with pytest.raises(wm.InputError, match="Give the axes"):
        wm.read_activations(states.T, domain, texts=texts)


def test_rsatoolbox_finds_our_distances_in_our_export():
    activations = planted.activations(np.log)
    theirs = rsatoolbox.rdm.calc_rdm(activations.to_rsatoolbox(2), "euclidean", "value")
    ours = activations.distances().to_rsatoolbox("euclidean").subset("layer", 2)
    assert list(theirs.pattern_descriptors["value"]) == list(ours.pattern_descriptors["value"])
    np.testing.assert_allclose(np.sqrt(theirs.dissimilarities * 48), ours.dissimilarities)


def human_trials(fractions):
    """Each observer sees the same 24 pairs, forty times in each order."""
    pairs = [(b, b * r) for b in (10, 30, 90, 270) for r in (1.05, 1.1, 1.2, 1.4, 1.8, 2.5)]
    table = pd.DataFrame([*pairs, *(p[::-1] for p in pairs)] * 40, columns=["value_a", "value_b"])
    rng, parts = np.random.default_rng(0), []
    for name, fraction in fractions.items():
        first = rng.random(len(table)) < ndtr(planted.weber(fraction)(table.value_a, table.value_b))
        parts.append(table.assign(Subject=name, Response=np.where(first, "a", "B")))
    return pd.concat(parts)


def test_repeats_are_evidence_only_from_an_observer_who_varies():
    table = human_trials({"ann": 0.15})
    steady = table.assign(Response=np.where(table.value_a > 1.15 * table.value_b, "A", "B"))
    steady.loc[0, "Response"] = "A"
    read = (wm.read_trials(each)["imported/comparison"] for each in (table, steady))
    assert [each.table.cluster.nunique() for each in read] == [1920, 24]
    with pytest.raises(wm.InputError, match="'Ann' is nearly 'ann'"):
        wm.read_trials(pd.concat([table, table[:1].assign(Subject="Ann")]))


def test_import_makes_a_run(command, shuffled, tmp_path, without_sections):
    shuffled[0].save(tmp_path / "mine.toml")
    np.save(tmp_path / "states.npy", shuffled[1])
    fractions = {"ann": 0.15, "bo": 0.4}
    human_trials(fractions).to_csv(tmp_path / "trials.csv", sep=";", decimal=",")
    given = {"domain": "mine.toml", "activations": "states.npy", "trials": "trials.csv", "out": "r"}
    command(
        "import", "--as-listed", *(f"--{name}={tmp_path / file}" for name, file in given.items())
    )
    run = wm.open_run(tmp_path / "r")
    for row in run.table("behaviour").itertuples():
        assert row.weber_fraction == pytest.approx(
            fractions.pop(row.domain.removeprefix("mine ")), rel=0.2
        )
    said = run.table("verdicts").query("answer == 'yes' and question == 'ratio_dependent'")
    assert not fractions and list(said.domain) == ["mine ann", "mine bo"]


def test_one_standard_cannot_tell_ratio_from_difference():
    table = human_trials({"ann": 0.15}).query("value_a == 10 or value_b == 10")
    (trials,) = wm.read_trials(table).values()
    assert (
        "several baselines"
        in wm.verdicts(trials=trials).table.set_index("question").evidence["ratio_dependent"]
    )


def test_numbered_words_have_no_ratios():
    words = pd.Series(range(1, 6), ["tiny", "small", "average", "big", "huge"])
    domain = wm.Domain(name="sizes", items=words)
    assert domain.tested == ("linear",) and domain.items[0].text == "tiny"


@pytest.mark.parametrize("texts", ["ABCDEFGHIJKL", "0123456789", "一二三四五六七八九十"])
def test_items_of_one_character_are_analysed(texts):
    domain = wm.Domain(name="mine", items={text: i + 1 for i, text in enumerate(texts)})
    noise = np.random.default_rng(0).normal(size=(2, len(texts), 2, 16))
    line = wm.read_activations(noise + np.arange(len(texts))[:, None, None], domain)
    assert "linear" in set(wm.rivals(line).table.account)
    assert "learned" in set(wm.verdicts(line).table.question)
    assert wm.geometry(line, permutations=9).table.query("account == 'linear'").rho.max() > 0.8
