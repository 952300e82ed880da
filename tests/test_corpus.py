import bz2
import gzip
import json
import lzma
import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats

import weber_mi as wm
from conftest import fuzzed
from weber_mi.corpus import text as corpus_text
from weber_mi.corpus.counting import count_streams
from weber_mi.corpus.fits import corpus
from weber_mi.corpus.mentions import count_mentions
from weber_mi.files.counts import read_counts

pytestmark = pytest.mark.filterwarnings("ignore::weber_mi.core.notes.WeberWarning")
VALUES = np.arange(1, 1001)
DOCUMENTS = ["It cost 2,500 in 47.\n12 came", "3 or 3.14 \u2014 £1,000", "", "7"] * 50
EXPECTED = {3: 50, 7: 50, 12: 50, 47: 50, 1000: 50}


def found(counts):
    return {int(i) + 1: int(counts[i]) for i in np.flatnonzero(counts)}


def mentions(text):
    return np.repeat(VALUES, count_mentions(text.encode())).tolist()


def counted(path, field="text", workers=3):
    return found(count_streams(corpus_text.file_streams([path], field), workers))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2,500", []),
        ("in 47.", [47]),
        ("3.14 and .5 and 1.2.3", []),
        ("1,000 or 1000, not 1,000,000 or 21,000 or 1,000.5 or 1001", [1000, 1000]),
        ("1, 2,3 and 4.\n5", [1, 2, 3, 4, 5]),
        ("the 3rd mp3 x_1 007 0", []),
        ("$5, 10-20, (30%), \u201c40\u201d", [5, 10, 20, 30, 40]),
        ("No.5 and...6", [5, 6]),
        ("in 1999,250 left", [250]),
        ("9" * 50, []),
        ("", []),
    ],
)
def test_integers_are_counted_as_people_write_them(text, expected):
    assert mentions(text) == expected


@fuzzed(400)
@given(st.lists(st.sampled_from([*"1079,. a-\né", "000", "25", "370"]), max_size=12))
def test_the_scanner_agrees_with_a_regular_expression(parts):
    text, expected = "".join(parts), []
    for match in re.finditer(r"(?<!\d)\d{1,3}(?:,\d{3}(?!\d))+|\d+", text):
        before, after, value = (
            text[: match.start()],
            text[match.end() :],
            int(match[0].replace(",", "")),
        )
        stuck = re.search(r"a\Z|(?<![a.])\.\Z", before) or re.match(r"a|\.\d", after)
        if not stuck and match[0][0] != "0" and value <= 1000:
            expected.append(value)
    assert mentions(text) == sorted(expected)


def as_jsonl(documents):
    return "".join(json.dumps({"id": 5, "text": text}) + "\n" for text in documents).encode()


FORMATS = {
    "txt": lambda: "\n".join(DOCUMENTS).encode(),
    "jsonl": lambda: as_jsonl(DOCUMENTS),
    "parquet": lambda: pd.DataFrame({"id": "5", "text": [*DOCUMENTS, None]}).to_parquet(),
}
PACKERS = {
    "": bytes,
    ".gz": gzip.compress,
    ".bz2": bz2.compress,
    ".xz": lzma.compress,
    ".zst": lambda data: pa.compress(data, "zstd", asbytes=True),
}


@pytest.mark.parametrize("packer", PACKERS)
@pytest.mark.parametrize("kind", FORMATS)
def test_every_format_gives_the_same_counts_however_it_is_cut(tmp_path, monkeypatch, kind, packer):
    monkeypatch.setattr(corpus_text, "BLOCK_BYTES", 37)
    (tmp_path / f"a.{kind}{packer}").write_bytes(PACKERS[packer](FORMATS[kind]()))
    assert counted(tmp_path) == EXPECTED


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32", "cp1252"])
@pytest.mark.parametrize("kind", ["txt", "jsonl"])
def test_encodings_and_line_ends(tmp_path, monkeypatch, kind, encoding):
    monkeypatch.setattr(corpus_text, "BLOCK_BYTES", 101)
    text = FORMATS[kind]().decode().replace("\n", "\r\n").replace("\\u00a3", "£")
    (tmp_path / f"a.{kind}").write_bytes(text.encode(encoding))
    assert counted(tmp_path) == EXPECTED


def test_a_link_has_the_format_of_its_own_name(tmp_path):
    """As in the Hugging Face cache. Read as plain text, each record's id would count."""
    (tmp_path / "0a1b").write_bytes(gzip.compress(as_jsonl(DOCUMENTS)))
    (tmp_path / "train.jsonl.gz").symlink_to(tmp_path / "0a1b")
    assert counted(tmp_path / "train.jsonl.gz") == counted(tmp_path) == EXPECTED


def test_a_null_or_a_broken_surrogate_loses_nothing(tmp_path):
    (tmp_path / "a.jsonl").write_bytes(as_jsonl([*DOCUMENTS, None, "\ud83d"]))
    with pytest.warns(UserWarning, match="Left out 1 records"):
        assert counted(tmp_path) == EXPECTED


def test_many_files_are_all_counted_once(tmp_path):
    for i in range(1, 30):
        (tmp_path / f"{i}.txt").write_text(str(i))
    streams = corpus_text.file_streams([tmp_path, tmp_path / "1.txt"], "text")
    assert found(count_streams(streams, 4)) == dict.fromkeys(range(1, 30), 1)


@pytest.mark.parametrize(
    ("name", "content", "remedy"),
    [
        ("a.jsonl", b'{"body": "5"}', r"--field; it has \['body'\]"),
        ("a.jsonl", b'{"text": "5"}\n{"text": "6', "one JSON object on each line"),
        ("a.parquet", pd.DataFrame({"text": [5]}).to_parquet(), "--field"),
        ("a.parquet", b"5 6 7", "named for its format"),
        ("a.txt.gz", gzip.compress(b"5 6 " * 9999)[:-20], "whole"),
        ("a.txt", gzip.compress(b"5"), "not plain text"),
    ],
    ids=range(6),
)
def test_a_bad_file_is_named(tmp_path, name, content, remedy):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(wm.InputError, match=f"{name}.*{remedy}"):
        counted(tmp_path / name)


def test_a_hugging_face_data_set_is_streamed(command, tmp_path):
    (tmp_path / "set").mkdir()
    for shard in (0, 1):
        (tmp_path / f"set/train-{shard}.jsonl").write_bytes(
            as_jsonl(DOCUMENTS[shard * 100 :][:100])
        )
    for limit, each in (([], 50), (["--documents", 8], 2)):
        assert (
            command("corpus", "--dataset", tmp_path / "set", "--out", tmp_path / "out", *limit)[0]
            == 0
        )
        counts = pd.read_csv(tmp_path / "out/tables/corpus_counts.csv")["count"].to_numpy()
        assert found(counts) == dict.fromkeys(EXPECTED, each)
    assert (tmp_path / "out/figures/figure_6_corpus.pdf").exists()
    assert found(read_counts(tmp_path / "out/tables/corpus_counts.csv")) == found(counts)


@pytest.mark.parametrize(
    "text",
    [
        "value,count\n1,2.5e+03\n7,3\n2000,9\n",
        '\ufeffCounts\r\n\r\n Count ;VALUE\r\n"2,500";1\r\n;\r\n3.0;7\r\n',
        '{"frequencies": {"1": 2500, "7": 3}}',
        '{"1": 2500, "7": 3}',
        "value,n\n1,2500\n7,3",
        "n,count\n1,2500\n7,3",
    ],
)
def test_a_table_of_counts(tmp_path, text):
    (tmp_path / "counts").write_text(text, "utf-8", newline="")
    assert found(read_counts(tmp_path / "counts")) == {1: 2500, 7: 3}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("value,count\n1,2,500", "row 2"),
        ("value,count,notes\n1,2,500\n7,3,", "row 2: a comma split"),
        ("value,count\n1,2.500", "thousands or a decimal"),
        ("value,count\n1,0.25", "not a whole number"),
        ("value,count\n1,5\n1,6", "row 3: 1 is listed twice"),
        ("1,5\n2,6", "no header"),
    ],
)
def test_an_unclear_table_of_counts_is_refused(tmp_path, text, cause):
    (tmp_path / "counts").write_text(text)
    with pytest.raises(wm.InputError, match=cause):
        read_counts(tmp_path / "counts")


@pytest.mark.parametrize(
    ("law", "truth", "weights"),
    [("power", 1.2, VALUES**-1.2), ("exponential", 0.02, np.exp(-0.02 * VALUES))],
)
def test_a_planted_law_is_recovered_and_wins(law, truth, weights):
    counts = np.random.default_rng(0).multinomial(500_000, weights / weights.sum())
    for _, fits in corpus(counts).table.set_index("law").groupby("method"):
        assert fits.aic.idxmin() == law and fits.parameter[law] == pytest.approx(truth, rel=0.02)


def test_the_fits_agree_with_scipy():
    counts = np.random.default_rng(0).poisson(3000 / (VALUES + 4))
    fits = corpus(counts).table.query("law == 'power'").set_index("method")
    seen = counts > 0
    curve = optimize.curve_fit(lambda n, c, a: c * n**-a, VALUES[seen], counts[seen] / counts.sum())
    assert fits.parameter["least_squares"] == pytest.approx(curve[0][1], abs=1e-4)
    best = optimize.minimize_scalar(
        lambda a: -counts @ stats.zipfian.logpmf(VALUES, a, 1000), bounds=(0.1, 3)
    )
    assert fits.parameter["likelihood"] == pytest.approx(best.x, abs=1e-4)


def test_benfords_law_holds_for_a_log_uniform_variable_only():
    scale_free = np.floor(10 ** np.random.default_rng(0).uniform(0, 3, 20_000)).astype(int)
    assert corpus(np.bincount(scale_free, minlength=1001)[1:]).benford_test.p.item() > 0.05
    assert corpus(np.full(1000, 20)).benford_test.p.item() < 1e-6


def test_the_command_needs_one_source_with_some_numbers(command, tmp_path):
    (tmp_path / "a.txt").write_text("no numbers")
    assert "exactly one source" in command("corpus", "--out", tmp_path / "out")[1]
    status, printed = command("corpus", tmp_path / "a.txt", "--out", tmp_path / "out")
    assert status == 2 and "Give more text" in printed and not (tmp_path / "out").exists()
