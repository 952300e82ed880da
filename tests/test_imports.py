"""Trials, activations and RDMs as other programs export them."""

import json
import warnings
from dataclasses import replace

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
from weber_mi.core.activations import require_read_alike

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
    with pytest.raises(wm.InputError, match="same activation"):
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


def test_an_import_may_be_repeated_with_more_data_and_after_any_release(
    command, tmp_path, without_sections
):
    file, out = tmp_path / "t.csv", tmp_path / "run"
    call = ["import", "--trials", file, "--out", out]
    TRIALS.to_csv(file, index=False)
    assert command(*call)[0] == 0
    manifest = json.loads((out / "manifest.json").read_text("utf-8"))
    del manifest["import_digest"]
    (out / "manifest.json").write_text(json.dumps(manifest))
    assert command(*call)[0] == 0
    pd.concat([TRIALS, TRIALS[:1]]).to_csv(file, index=False)
    assert command(*call)[0] == 0
    TRIALS[1:].to_csv(file, index=False)
    assert command(*call)[0] == 2 and len(wm.open_run(out)["trials/imported/comparison"]) == 5


@pytest.mark.parametrize("name", [int, "d{}".format, "V{}".format, "L3.n{}".format])
@pytest.mark.parametrize("extra", ["log_value", "log10", "is_round"])
def test_only_a_series_of_columns_is_taken_for_dimensions(coded, name, extra):
    activations, states, _ = coded
    frame = pd.DataFrame(states).rename(columns=name)
    labelled = frame.assign(value=activations.values, **{extra: np.log(activations.values)})
    with pytest.warns(wm.WeberWarning, match=f"Ignored the column '{extra}'"):
        assert (wm.read_activations(labelled, "numerical").centroids(0) == states).all()
    labelled = labelled.assign(pc1=0.5, pc2=0.25)
    with pytest.raises(wm.InputError, match="dimensions="):
        wm.read_activations(labelled, "numerical")
    named = wm.read_activations(labelled, "numerical", dimensions=frame.columns)
    assert (named.centroids(0) == states).all()


@pytest.mark.parametrize("header", ["layer", "Layer", "layer_idx"])
@pytest.mark.parametrize("name", [int, str, "layer_{}".format, "blocks.{}.hook_resid_pre".format])
def test_layers_keep_their_numbers(coded, header, name):
    frame = pd.DataFrame(coded[1]).assign(value=coded[0].values)
    parts = [
        frame.rename(columns=str).assign(**{"0": k + 0.5, header: name(k)}) for k in (11, 2, 4)
    ]
    read = wm.read_activations(pd.concat(parts, ignore_index=True), "numerical")
    assert read.layers == [2, 4, 11] and read.centroids(11)[0, 0] == 11.5


def test_what_we_export_reads_back_whole(tmp_path):
    items = {"1 KB": 1, "2 KB": 2, "3 KB": 3, "4 KB": 4, "1000 KB": 1000, "1 MB": 1000}
    domain = wm.Domain(name="sizes", items=items)
    ours = planted.activations(np.log, wm.probes(domain)).select(layer=[1, 3], carrier=[1, 4])
    ours = replace(ours, site="mlp", at="after_a", probes=ours.probes.assign(token="7"))
    ours.save(tmp_path / "a.safetensors")
    ours.distances().save(tmp_path / "d.safetensors")
    ours.to_pandas().to_csv(tmp_path / "a.csv")
    columns = ["text", "carrier", "token", "n_tokens"]
    for source in (tmp_path / "a.safetensors", ours.to_pandas().sample(frac=1, random_state=0)):
        read = wm.read_activations(source, domain)
        assert (read.layers, read.site, read.at) == ([1, 3], "mlp", "after_a")
        assert (read.states == ours.states).all()
        assert (read.probes[columns] == ours.probes[columns]).all(axis=None)
    read = wm.read_activations(pd.read_csv(tmp_path / "a.csv"), domain)
    np.testing.assert_allclose(read.states, ours.states)
    assert (
        wm.read_activations(ours.to_rsatoolbox(3), domain).centroids(3) == ours.centroids(3)
    ).all()
    for source in (tmp_path / "d.safetensors", ours.distances().to_rsatoolbox()):
        read = wm.read_rdms(source, domain)
        assert (read.layers, read.site, read.at) == ([1, 3], "mlp", "after_a")
        assert (read.cosine == ours.distances().cosine).all()


def test_an_import_of_some_layers_reports_them_by_number(command, tmp_path, coded, undrawn):
    coded[0].select(layer=[2, 4]).save(file := tmp_path / "a.safetensors")
    assert (
        command("import", "--domain", "numerical", "--activations", file, "--out", tmp_path)[0] == 0
    )
    run = wm.open_run(tmp_path)
    for name in ("geometry", "precision", "exponents"):
        assert set(run.table(name).layer) == {2, 4}, name


@pytest.mark.parametrize(
    "write",
    [
        lambda file, square: np.savetxt(file, square, header="An RDM"),
        lambda file, square: square.to_csv(file, header=False, index=False, sep=";", decimal=","),
        lambda file, square: square.to_csv(file, header=False, sep="\t"),
        lambda file, square: square.to_csv(file, index=False),
        lambda file, square: square.iloc[::-1].to_csv(file),
        lambda file, square: pd.DataFrame(square.to_numpy()).to_csv(file),
    ],
)
def test_an_rdm_in_a_file_with_or_without_labels(tmp_path, coded, write):
    texts = coded[0].items.text
    write(tmp_path / "r.csv", pd.DataFrame(squareform(pdist(coded[1])), texts, texts))
    read = wm.read_rdms(tmp_path / "r.csv", "numerical")
    np.testing.assert_allclose(read.cosine[0], pdist(coded[1]))


def test_similarities_are_refused_until_they_are_declared(coded):
    distances = pdist(coded[1])
    alike = distances.max() - distances
    noisy = alike + np.random.default_rng(0).uniform(0, 2 * alike.max(), len(alike))
    for numbers in (alike, np.exp(-distances), noisy):
        with pytest.raises(wm.InputError, match="--holds similarities"):
            wm.read_rdms(numbers, "numerical")
    with_diagonal = distances.max() - squareform(distances)
    read = wm.read_rdms(with_diagonal, "numerical", holds="similarities")
    np.testing.assert_allclose(read.cosine[0], distances)
    np.testing.assert_allclose(wm.read_rdms(alike, "numerical", holds="distances").cosine[0], alike)
    with warnings.catch_warnings(action="error"):
        wm.read_rdms(distances, "numerical")


def test_rows_that_may_be_layers_or_models_or_out_of_order_are_refused(coded):
    frame = pd.DataFrame(coded[1]).add_prefix("d")
    labelled = frame.assign(value=coded[0].values)
    for name in ("depth", "model"):
        both = pd.concat([labelled.assign(**{name: level}) for level in "xy"], ignore_index=True)
        with pytest.raises(wm.InputError, match=f"each value of the column '{name}'"):
            wm.read_activations(both, "numerical")
    sentences = both.rename(columns={"model": "template"})
    assert wm.read_activations(sentences, "numerical").states.shape[2] == 2
    with pytest.raises(wm.InputError, match="texts="):
        wm.read_activations(frame.sample(frac=1, random_state=0), "numerical")


def test_bf16_in_safetensors(tmp_path, coded):
    from safetensors.torch import save_file

    states = coded[0].to_torch().bfloat16()
    save_file({"states": states}, tmp_path / "a.safetensors")
    read = wm.read_activations(tmp_path / "a.safetensors", "numerical")
    assert (read.states == states.float().numpy()).all()


def test_twins_must_have_been_read_where_the_model_was(tiny_folder, tmp_path):
    lm, twin, probes = wm.load(tiny_folder), wm.load(tiny_folder, untrained=0), wm.probes("years")
    lm.capture(probes, layers=1).save(tmp_path / "a.safetensors")
    ours = wm.Activations.load(tmp_path / "a.safetensors")
    assert ours.at == "a.last"
    for other, cause in [
        (twin.capture(probes, at="a.first").distances(), "at='a.first'"),
        (twin.capture(probes, site="mlp"), "site='mlp'"),
        (twin.capture(probes).select(carrier=0), "other sentences"),
    ]:
        with pytest.raises(wm.InputError, match=cause):
            wm.verdicts(ours, twins=[other])
    alike = (lm.capture(probes, at="a").distances(), twin.capture(probes, at="operand").distances())
    require_read_alike(*alike)
    task_states = lm.capture(wm.comparisons("years").sample(2))
    task_states.save(tmp_path / "t.safetensors")
    read = wm.TaskStates.load(tmp_path / "t.safetensors")
    pd.testing.assert_frame_equal(read.table, task_states.table)
