"""The paper's raw data, through the ordinary analyses."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

import weber_mi as wm
from conftest import without_torch
from weber_mi.experiments.paper.reproduce import importer
from weber_mi.experiments.paper.reproduce.claims import check_claims

LLAMA, MISTRAL, QWEN = "llama_instruct", "mistral_instruct", "qwen25_7b"
RAW = "results/paradigm_b/{}/spatial/paradigm_b_raw.json"


@pytest.fixture(scope="module")
def out(paper, tmp_path_factory):
    folder = tmp_path_factory.mktemp("paper")
    without_torch("reproduce", paper, "--out", folder, "--permutations", 1999, "--resamples", 499)
    return folder


def table(out, model, name):
    return wm.open_run(out / model).table(name)


def copy(paper, source, repo, target):
    (repo / target).parent.mkdir(parents=True, exist_ok=True)
    return shutil.copyfile(paper / source, repo / target)


@pytest.mark.parametrize(
    ("model", "domain", "column", "expected"),
    [
        (LLAMA, "numerical", "accuracy", "0.785"),
        (LLAMA, "numerical", "delta_deviance", "7.51"),
        (LLAMA, "numerical", "weber_fraction", "0.201"),
        (MISTRAL, "numerical", "accuracy", "0.748"),
        (MISTRAL, "numerical", "delta_deviance", "-12.07"),
        (MISTRAL, "numerical", "weber_fraction", "0.529"),
        (QWEN, "numerical", "accuracy", "0.839"),
        (QWEN, "numerical", "delta_deviance", "10.47"),
        (LLAMA, "temporal", "accuracy", "0.958"),
        (LLAMA, "spatial", "accuracy", "0.993"),
    ],
)
def test_cross_format_results(out, model, domain, column, expected):
    value = table(out, model, "behaviour").set_index(["domain", "task"])[column]
    assert f"{value[domain, 'cross_format']:.{len(expected.split('.')[1])}f}" == expected


def test_what_the_data_cannot_show_is_left_empty(out):
    mistral = table(out, MISTRAL, "behaviour").set_index(["domain", "task"])
    assert mistral.status["numerical", "symbolic"] == "unscorable"
    qwen = table(out, QWEN, "behaviour")
    assert qwen[["weber_fraction", "option_mass", "entropy", "invalid"]].isna().all(axis=None)
    assert table(out, "llama_base", "behaviour").option_mass.isna().all()
    assert "identical prompts" in pd.read_csv(out / "tables/tuning.csv").note.iloc[-1]


def test_k_is_given_where_llamas_margins_rise(out):
    found = table(out, LLAMA, "psychophysics").set_index(["domain", "task"])
    # A straight line through the margins gives 0.84 [0.71, 0.95].
    assert 0.6 < found.k_confidence["numerical", "contextual"] < 1.1
    assert pd.isna(found.k_confidence["numerical", "symbolic"])
    assert pd.notna(found.k_confidence["spatial", "cross_format"])


def test_llama_favours_arithmetic_expressions_and_so_has_no_k(out):
    verdicts = table(out, LLAMA, "verdicts").query("domain == 'numerical'").set_index("question")
    assert "favours an operand that is an arithmetic expression" in verdicts.headline["webers_law"]
    assert pd.isna(verdicts.effect["webers_law"]) and verdicts.answer["can_compare"] != "yes"


def test_no_interval_passes_the_range_of_its_quantity(out):
    assert table(out, LLAMA, "behaviour").weber_fraction_low.min() == 0
    scales = table(out, LLAMA, "scales").filter(regex="_low$|_high$")
    assert (scales.min(axis=None), scales.max(axis=None)) == (0, 1)


def test_llamas_26_numbers_cannot_tell_the_scale_from_frequency(out):
    answers = (
        table(out, LLAMA, "verdicts").query("domain == 'numerical'").set_index("question").answer
    )
    assert set(answers[["compressive", "logarithmic", "learned"]]) == {"cannot_tell"}


@pytest.mark.parametrize("domain", ["numerical", "temporal", "spatial"])
def test_geometry_equals_the_papers_stored_statistics(out, published, domain):
    stored = published(f"results/paradigm_a/{LLAMA}/{domain}/paradigm_a_analysis.json")["layers"]
    names = {"linear": "linear", "log": "weber", "power": "stevens"}
    ours = table(out, LLAMA, "geometry").query("domain == @domain and primary")
    for row in ours[ours.account.isin(names)].itertuples():
        theirs = stored[f"layer_{row.layer:02}"][row.metric]
        # Equal ratios differ in their last bit, and the paper's z-scoring ranks them otherwise.
        assert row.rho == pytest.approx(theirs["rsa"][names[row.account]]["rho"], abs=3e-3)
        assert row.aic == pytest.approx(theirs["model_fits"][names[row.account]]["aic"], abs=0.01)


def test_the_claims_table(out):
    claims = pd.read_csv(out / "tables/claims.csv")

    def recomputed(model, words):
        return claims[(claims.model == model) & claims.claim.str.contains(words)].recomputed

    assert set(claims[claims.claim.str.startswith("H1")].recomputed.dropna()) == {16}
    assert recomputed(LLAMA, "H3, numerical").item() == 31
    assert recomputed(LLAMA, "H7").item() == pytest.approx(51.5)
    assert recomputed(LLAMA, "specificity").round(2).tolist() == [4.07, 1.22]
    assert recomputed("corpus", "exponent").round(3).tolist() == [0.773, 1.052]
    status = dict(zip(zip(claims.model, claims.claim, strict=True), claims.status, strict=True))
    assert status[LLAMA, "durations accuracy (%)"] == "differs"
    assert status[LLAMA, "cross-format accuracy (%)"] == "agrees"
    explained = claims[claims.status != "agrees"].why
    assert explained.notna().all() and not explained.str.contains("no reason").any()
    assert len(list(out.glob("figures/figure_*.png"))) == 7
    assert len(list(out.glob("tables/table_*.tex"))) == 4


def test_without_files_nothing_is_checked():
    assert set(check_claims({}).status) == {"not_checked"}


def test_an_imported_run_is_an_ordinary_one(out, command):
    before = table(out, QWEN, "behaviour")
    assert command("analyse", out / QWEN)[0] == 0
    pd.testing.assert_frame_equal(table(out, QWEN, "behaviour"), before)


def test_mistrals_other_files_are_read_and_only_raw_data_counts(paper, command, tmp_path):
    repo = tmp_path / "repo"
    for name in ("e5_b1_patching_results.json", "numerical_paradigm_d_results.json"):
        copy(paper, f"results/paradigm_d/llama_{name}", repo, f"results/paradigm_d/mistral_{name}")
    path = copy(paper, RAW.format(LLAMA), repo, RAW.format(MISTRAL))
    trials = json.loads(path.read_text())
    path.write_text(
        json.dumps([t | {"a_logit": t["b_logit"], "b_logit": t["a_logit"]} for t in trials])
    )
    assert command("reproduce", repo, "--out", tmp_path / "out")[0] == 0
    claims = pd.read_csv(tmp_path / "out/tables/claims.csv").set_index("claim")
    mistral = claims[claims.model == MISTRAL].recomputed
    assert mistral["distances accuracy (%)"] == pytest.approx(100 - 99.33, abs=0.01)
    assert mistral["specificity, early layer"] == pytest.approx(4.07, abs=0.01)
    assert set(claims[claims.model == LLAMA].status) == {"not_checked"}


def test_a_pickle_a_wrong_key_or_a_wrong_folder_is_refused(paper, command, tmp_path):
    assert (
        "none of the paper's results" in command("reproduce", tmp_path, "--out", tmp_path / "o")[1]
    )
    path = copy(paper, RAW.format(LLAMA), tmp_path, RAW.format(LLAMA))
    path.write_text(path.read_text().replace('"correct_answer": "B"', '"correct_answer": "A"', 1))
    with pytest.raises(wm.InputError, match="keys don't follow"):
        importer.measurements(tmp_path, importer.MODELS[0])
    (folder := tmp_path / f"results/paradigm_a/{LLAMA}/spatial").mkdir(parents=True)
    np.savez(folder / "pairwise_distances.npz", cosine=np.array([{}]), euclidean=np.array([{}]))
    status, printed = command("reproduce", tmp_path, "--out", tmp_path / "o")
    assert status == 2 and "pairwise_distances.npz" in printed and not (tmp_path / "o").exists()
