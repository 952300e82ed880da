"""Files as people save them: each gives the clean file's result, or a message that says why not."""

import csv
import io
import re
import unicodedata
import warnings
from contextlib import suppress

import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import weber_mi as wm
from conftest import fuzzed
from weber_mi.core import notes
from weber_mi.files.counts import read_counts
from weber_mi.files.tables import read_table
from weber_mi.files.writing import csv_bytes, latex_bytes, read_csv

pytestmark = pytest.mark.filterwarnings("ignore::weber_mi.core.notes.WeberWarning")

ITEMS = {"5 µg": 0.005, "£2.50": 2.5, "-3 °C": -3, "big, hot": 1500, "sun": 2_000_000}
CLEAN = 'text,value\n5 µg,0.005\n£2.50,2.5\n-3 °C,-3\n"big, hot",1500\nsun,2000000\n'
EUROPEAN = "Text;Value\n5 µg;0,005\n£2.50;2,5\n-3 °C;-3\nbig, hot;1.500\nsun;2.000.000\n"
FIVE = "text,value\na,1\nb,2\nc,3\nd,4\ne,5\n"
MASSES = "text,value\n2 g,2\n5 g,5\n9 g,9\n30 g,30\n75 g,75\n"


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")

    def items(content, name="mine.csv", **options):
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return {item.text: item.value for item in wm.Domain.load(folder / name, **options).items}

    return items


def workbook(rows, formats=()):
    book = openpyxl.Workbook()
    book.active.append(["Notes come first"])
    sheet = book.create_sheet()
    for row in rows:
        sheet.append(row)
    for place, code in dict(formats).items():
        sheet[place].number_format = code
    book.save(data := io.BytesIO())
    return data.getvalue()


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        EUROPEAN.encode("cp1252"),
        EUROPEAN.replace(";", "\t").encode("utf-16"),
        CLEAN.encode("utf-16-le"),
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        "My items, 2026\n\n" + CLEAN.replace("text,value", " TEXT , Value (g)") + ",\n\n",
        "sep=;\n" + EUROPEAN.replace("2.000.000", "2\N{NO-BREAK SPACE}000\N{NO-BREAK SPACE}000"),
        CLEAN.replace("1500", '"1,500"').replace(",-3", ",\N{MINUS SIGN}3"),
        workbook([["A title"], [], ["text", "value"], *ITEMS.items()]),
        workbook([["text", "value"], *ITEMS.items()], {"XFD3": "0", "A1048576": "0"}),
        CLEAN.replace("value\n", "value\n(name),kg\n"),
        CLEAN + "# checked in May, 2024\n# 12 g,12\n#N/A,17\n",
        '"text"\t"value"\n' + "".join(f'"{i}"\t"{x}"\t{ITEMS[x]}\n' for i, x in enumerate(ITEMS)),
    ],
    ids=range(13),
)
def test_an_ordinary_file_gives_the_clean_result(read, content):
    assert read(content) == ITEMS


def test_a_workbook_gives_the_text_that_it_shows(read):
    shown = {"A2": "0%", "A3": '"$"#,##0.00', "A4": "#,##0\\ [$€-407]", "A5": '0.0" kg"'}
    rows = [["text", "value"], *([x, x] for x in (0.125, 1200, 7, 2.5, 9))]
    assert list(read(workbook(rows, shown))) == ["13%", "$1,200.00", "7 €", "2.5 kg", "9"]
    with pytest.raises(wm.InputError, match=r"row 2.*Format the column as Text"):
        read(workbook(rows, {"A2": "# ?/?"}))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (FIVE + 'f,"1,125"', "row 7: '1,125' could be thousands or a decimal.*--decimal"),
        (FIVE + "f,6.000", "row 7: '6.000' could be thousands or a decimal"),
        (FIVE.replace(",", "\t") + "f\t6.500\ng\t7.500", "row 7: '6.500' could be thousands"),
        (FIVE.replace("value", "value,notes") + "f,2,500", "row 7: a comma split a number"),
        (MASSES + "Total (g),3", "row 7: 'Total .g.' looks like a summary"),
        (MASSES + "Summe,121", "row 7: 'Summe' looks like a summary"),
        (workbook([["text", "value"], *ITEMS.items(), ["=A2", "=B2*2"]]), "row 7.*no saved result"),
        (FIVE.replace("a,", "五十円,").encode("cp932"), "--encoding"),
        (FIVE + "#2 pencil,6", "row 7: '#2 pencil' could be a comment or data"),
        (FIVE + "#hashtag,6", "row 7: '#hashtag' could be a comment or data"),
        (FIVE + "f,1,000", "row 7, has more than the header's 2 cells"),
        (FIVE.replace("value", "value,unit") + "f,7,000", "row 7: a comma split a number"),
        (FIVE + 'f,6.5\ng,"7,5"', "row 8: '7,5' has another decimal mark"),
        (FIVE + "f,about 6", "row 7: 'about 6' is not a number"),
        (FIVE + "f,nan", "row 7: 'nan' is not a number"),
        (FIVE + "f,1e200", "row 7: 1e\\+200 is beyond"),
        (FIVE + "Total,15", "row 7: 'Total' looks like a summary"),
        (FIVE + "e,6", "row 7: 'e' = 6 has the same text"),
        (FIVE + "\x1b[2Jf,6", "row 7.*control character"),
        (FIVE + "f" * 201 + ",6", "row 7.*over 200 characters"),
        (FIVE.replace("value", "vaule"), "Should 'vaule' be 'value'"),
        (FIVE.removesuffix("e,5\n"), "4 magnitudes, which is too few"),
        ("text,value\n" + "".join(f"n{i},{i}\n" for i in range(1001)), "too many"),
        (b" " * (2**22 + 1), "over the limit of 4 MiB"),
        (workbook([["text", "value"]])[:-40], "can't be read as an .xlsx"),
        ("text,value\n1 g,1\n5 g,5\n2 kg,2\n7 kg,7\nhalf a kilo,0.5", "one base unit"),
        (FIVE + "f,10\N{SUPERSCRIPT TWO}", "row 7: .* is not a number"),
        (FIVE + "f,20%", "row 7: '20%' is not in the unit of '1'"),
    ],
    ids=range(28),
)
def test_an_unclear_file_is_refused_with_its_row_and_the_cause(read, content, cause):
    with pytest.raises(wm.InputError, match=cause):
        read(content)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('carrier = ["It is {x}."]', "Unknown key 'carrier'. Did you mean 'carriers'"),
        ("[pairs]\nratio = [2]", "`pairs`: Unknown key 'ratio'. Did you mean 'ratios'"),
        ('carriers = ["It is {X}."]', "has no {x}. Put exactly one"),
        ('carriers = ["{x} or {x}"]', "has 2 {x}. Put exactly one"),
        ('questions = ["Is {a} large?"]', "has no {b}"),
        ('scales = ["log"]', "'0' is not above zero"),
        ('scales = ["logit"]', "bounds = "),
        ('scales = ["logit"]\nbounds = [0, 9]', "'0' is not between 0 and 9"),
        ('questions = "Is {a} or {b} cheaper?"', 'Say asks = "smaller"'),
        ("ratios = [1,5]", "greater than 1"),
        ("scales = log", "not valid TOML"),
    ],
)
def test_a_mistake_in_toml_is_named(read, line, cause):
    with pytest.raises(wm.InputError, match=cause):
        read(f"items = [0, 1, 2, 3, 4]\n{line}", "mine.toml")


def written(cells, delimiter):
    text, rows = io.StringIO(), [(f"item {i}", cell) for i, cell in enumerate(cells)]
    csv.writer(text, delimiter=delimiter).writerows([("text", "value"), *rows])
    return text.getvalue()


@pytest.mark.parametrize(
    ("delimiter", "column", "values"),
    [
        (",", ["5", "1,000", "20,000"], [5, 1000, 20_000]),
        (",", ["5", "1,200", "1 00 000"], [5, 1200, 100_000]),
        (";", ["5", "1.000", "20.000"], [5, 1000, 20_000]),
        (",", ["50", "1.250", "2.500"], [50, 1.25, 2.5]),
        (";", ["50", "1,250", "2,500"], [50, 1.25, 2.5]),
        (",", ["0,5", "1,000"], [0.5, 1]),
        (",", ["$1,200.50", "(3)", "1,00,000", "1'000", "5E-3"], [1200.5, -3, 1e5, 1000, 0.005]),
        (",", ["7%", "12,5 %"], [0.07, 0.125]),
        (";", ["R$ 1,00", "R$ 1.200,50", "+1.000"], [1, 1200.5, 1000]),
    ],
)
def test_a_column_settles_its_own_marks(tmp_path, delimiter, column, values):
    (tmp_path / "t.csv").write_text(written(column, delimiter))
    assert read_table(tmp_path / "t.csv", {"value": ()}, {}).numbers("value") == values


@pytest.mark.parametrize(
    ("words", "encoding"),
    [
        ("мышь кошка собака человек слон", "cp1251"),
        ("мышь кошка собака человек слон", "koi8-r"),
        ("mysz słoń żółw koń pies", "cp1250"),
        ("ποντίκι γάτα σκύλος άλογο αρκούδα", "cp1253"),
        ("fare köpek kuş kurbağa ağaç", "cp1254"),
        ("Müller Größe Käse Bär Löwe", "mac-roman"),
        ("老鼠 猫 狗 大象 马", "gbk"),
    ],
)
def test_another_legacy_encoding_is_refused_until_it_is_stated(read, words, encoding):
    data = ("text,value\n" + "".join(f"{x},{9**i}\n" for i, x in enumerate(words.split()))).encode(
        encoding
    )
    with pytest.raises(wm.InputError, match="--encoding"):
        read(data)
    assert list(read(data, encoding=encoding)) == words.split()


@pytest.mark.parametrize(
    "words",
    [
        "café thé crème brûlée pâté",
        "Müller Größe Käse Bär 5€",
        "città perché più naïve cat",
        "1°C 2µg £3 ½ 5m³",
    ],
)
def test_western_european_text_needs_no_option(read, words):
    rows = "".join(f"{word},{7 * 9**i}\n" for i, word in enumerate(words.split()))
    assert list(read(f"text,value\n{rows}".encode("cp1252"))) == words.split()


def test_a_computed_float_is_shown_as_a_person_would_write_it():
    tenths = [0.1 * n for n in range(1, 8)]
    for items in (tenths, pd.DataFrame({"text": tenths, "value": tenths})):
        assert wm.Domain(name="tenths", items=items).items[2].text == "0.3"
    task = wm.EstimationTask(questions="About {x} or", values=tenths)
    assert wm.estimation_prompts("numerical", task).table.text[2] == "0.3"


def test_a_warning_points_at_the_users_own_line(read):
    with pytest.warns(wm.WeberWarning) as warned:
        read(CLEAN + "# checked, 2024\n")
    assert warned[0].filename == __file__


def test_what_is_in_doubt_is_refused_until_it_is_stated(read):
    prices = "Price,Amount,shop\n" + "".join(f"{n} zł,{n}.250,x\n" for n in range(1, 6))
    data, columns = prices.encode("cp1250"), {"text": "Price", "value": "Amount"}
    with pytest.raises(wm.InputError, match="as Windows-1252 it has '1 z³'"):
        read(data, columns=columns)
    with notes.listening((told := []).append):
        assert read(data, columns=columns, encoding="cp1250", decimal=",")["5 zł"] == 5250
    assert [note.doubts for note in told] == [()]
    assert "5 rows, with the columns 'Price' as text" in told[0].facts and "shop" in told[0].facts
    toml = 'items = "mine.csv"\nencoding = "cp1250"\ncolumns = { text = "Price", value = "Amount" }'
    assert read(toml, "mine.toml")["5 zł"] == 5.25


def test_a_space_that_only_looks_like_one_is_kept_and_pointed_out(read):
    with pytest.warns(UserWarning, match="Row 4 has a no-break space"):
        assert "9\xa0g" in read(MASSES.replace("9 g", "9\xa0g"))


@pytest.mark.parametrize(
    "texts", [["1st", "2nd", "3rd", "4th", "5th"], ["#1", "#2", "#3", "#4", "#5"]]
)
def test_ranks_are_neither_units_nor_comments(read, texts):
    rows = "".join(f"{text},{rank}\n" for rank, text in enumerate(texts, 1))
    assert list(read(f"text,value\n{rows}")) == texts


TEXTS = st.text(st.characters(categories=("L", "P", "S", "Nd"), exclude_characters="{"), max_size=8)
# Each row has its own number of decimals, as typed by hand: 10 beside 1.250.
AMOUNTS = st.tuples(
    st.integers(-(10**9), 10**9) | st.integers(1, 9999), st.sampled_from([0, 0, 1, 3, 3])
)
STRAYS = ["", " ", "# checked{0} 2024", "# 12 g{0}12", "#N/A{0}17", "text{0}value", "{0}"]


@fuzzed(100)
@given(
    st.lists(st.tuples(TEXTS, AMOUNTS), min_size=5, unique_by=lambda x: x[1][0] / 10 ** x[1][1]),
    st.sampled_from([",.", ",,", ";,", "\t,", "\t.", ";."]),
    st.sampled_from(["", " ", "'", "mark"]),
    st.lists(st.tuples(st.integers(1, 9), st.sampled_from(STRAYS)), max_size=2),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_a_table_is_read_rightly_or_names_the_option_with_which_it_is(
    read, rows, marks, group, strays, encoding
):
    (delimiter, mark), text = marks, io.StringIO()
    style = str.maketrans({".": mark, ",": group.replace("mark", ".,".replace(mark, ""))})
    names = [unicodedata.normalize("NFC", f"{i}.5:{x}:") for i, (x, _) in enumerate(rows)]
    items = {name: n / 10**places for name, (_, (n, places)) in zip(names, rows, strict=True)}
    cells = [f"{n / 10**places:,.{places}f}".translate(style) for _, (n, places) in rows]
    csv.writer(text, delimiter=delimiter).writerows(
        [("text", "value"), *zip(names, cells, strict=True)]
    )
    lines = text.getvalue().split("\r\n")
    for place, line in strays:
        lines.insert(place, line.format(delimiter))
    data = "\n".join(lines).encode(encoding)
    assert read(data, decimal=mark) == items
    # Only where every mark stands alone before three digits could it be the other one.
    if not all(re.fullmatch(r"-?(\d{1,3}[.,]\d{3}|[\d ']+)", cell) for cell in cells):
        assert read(data) == items
        return
    with notes.listening((told := []).append):
        try:
            found = read(data)
        except wm.InputError as error:
            assert "--decimal" in str(error) and re.search("[.,]", "".join(cells))
        else:
            usual = marks in (",.", ";,")
            assert found == items or (not usual and "conventions" in str(told[0]))


@fuzzed(40)
@given(
    st.sampled_from(["csv", "toml", "xlsx"]),
    st.lists(
        st.tuples(
            st.floats(0, 1),
            st.integers(0, 6),
            st.binary(max_size=4)
            | st.text(max_size=3).map(str.encode)
            | st.sampled_from([b"[]", b"{}", b'""', b"0", b"nan", b"-1", b"\n", b",", b"true"]),
        ),
        max_size=4,
    ),
)
def test_a_damaged_file_is_read_or_refused_but_never_crashes(read, kind, edits):
    toml = (
        'items = [1, 2, 3, 4, { text = "five", value = 5 }]\nscales = ["log"]\nbounds = [0, 9]\n'
        'units = [{ many = "kg", size = 1 }]\n[pairs]\nratios = [2]\n'
        '[dense]\nstep = 50\ncount = 30\n[tasks.mine]\nquestions = "Is {a} or {b} larger?"'
    )
    data = bytearray(BOOK if kind == "xlsx" else {"csv": CLEAN, "toml": toml}[kind].encode())
    for place, length, new in edits:
        data[int(place * len(data)) : int(place * len(data)) + length] = new
    try:
        assert len(read(bytes(data), f"mine.{kind}")) >= 5
    except wm.InputError as error:
        assert edits and "mine" in str(error)


BOOK = workbook([["text", "value"], *ITEMS.items()])


def test_no_cell_of_ours_is_a_formula_and_each_reads_back(tmp_path):
    texts = ["=1+1", "+A1", "-5 °C", "@sum", "'=kept", "-5", "NA", "007", "$5 to $10"]
    (tmp_path / "t.csv").write_bytes(csv_bytes(pd.DataFrame({"text": texts, "value": -1.5})))
    cells = [row[0] for row in csv.reader((tmp_path / "t.csv").read_text("utf-8").splitlines())]
    assert [cell for cell in cells if cell[0] in "=+-@"] == ["-5"]
    assert read_csv(tmp_path / "t.csv").to_dict("list") == {"text": texts, "value": [-1.5] * 9}


def test_a_header_stays_text_too(tmp_path):
    (tmp_path / "t.csv").write_bytes(csv_bytes(pd.DataFrame({"=1+1": [2]})))
    assert (tmp_path / "t.csv").read_text() == "'=1+1\n2\n"
    assert list(read_csv(tmp_path / "t.csv")) == ["=1+1"]


def test_latex_gets_no_bare_sign_and_no_row_that_opens_an_argument():
    text = latex_bytes(pd.DataFrame({"[a]": ["[x] <5", "*y >6"], "b": "[1, 2]"})).decode()
    assert "\n{[}x] \\textless{}5 & [1, 2]" in text and "\n{*}y \\textgreater{}6" in text
    assert "\n{[}a] & b" in text


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize("mark", ".,")
@pytest.mark.parametrize(
    "items",
    [
        {"1500 g": 1500, "5 g": 5, "40 g": 40, "250 g": 250, "2125 g": 2125},
        {"1100 g": 1100, "1200 g": 1200, "1500 g": 1500, "2000 g": 2000, "9000 g": 9000},
        {"5 g": 5, "40 g": 40, "250 g": 250, "1.5 kg": 1500, "2 kg": 2000},
        {"5 kg": 5, "40 kg": 40, "250 kg": 250, "1.5 kg": 1.5, "2 kg": 2.0},
        {"5 kg": 5, "40 kg": 40, "250 kg": 250, "1500 g": 1.5, "7000 g": 7.0, "9 t": 9e3},
    ],
    ids=range(5),
)
def test_an_items_text_settles_thousands_or_decimals(read, items, mark, delimiter):
    def cell(value):
        if isinstance(value, int):
            return f"{value:,}".replace(",", mark)
        return f"{value:.3f}".replace(".", mark) if value < 1000 else f"{value:.0f}"

    text = io.StringIO()
    rows = [(name, cell(value)) for name, value in items.items()]
    csv.writer(text, delimiter=delimiter).writerows([("text", "value"), *rows])
    if "9 t" in items:
        # Nothing says what a gram is in these values, so no reading may pass for certain.
        with notes.listening((told := []).append), suppress(wm.InputError):
            read(text.getvalue())
            assert "conventions" in told[0].facts
    else:
        with warnings.catch_warnings(action="error"):
            assert read(text.getvalue()) == items


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize("notes_", [['"', '"', "x"], ['"cut', "x", "x"], ['"a', "x", 'b" c']])
def test_a_stray_quote_never_swallows_rows(read, delimiter, notes_):
    remarks = ["source", "x", "x", *notes_, "x", "x", "x"]
    rows = ["text,value", *(f"n{i},{i}" for i in range(1, 9))]
    content = "\n".join(map(",".join, zip(rows, remarks, strict=True)))
    with pytest.raises(wm.InputError, match="row 4: a quote"):
        read(content.replace(",", delimiter))
    with pytest.raises(wm.InputError, match="row 4: a quote"):
        read(content.replace(",x", "").replace(",", delimiter))


def test_a_quoted_cell_may_have_several_lines(read):
    table = pd.DataFrame({"text": list(ITEMS), "value": ITEMS.values(), "note": 'a, "b"\n1, 2\nc'})
    assert read(table.to_csv(index=False)) == ITEMS
    assert read(table.iloc[:, ::-1].to_csv(index=False)) == ITEMS


@pytest.mark.parametrize(
    "content",
    [
        '{"1": 50, "2": 25}',
        "```json\n// From a chat\n[[1, 50], [2, 25.0]]\n```\n",
        '[["1", 50], ["2", 25]]',
        '{"frequencies": [[1, 50], [2, 25]], "total": 75}',
        '{"frequencies": {"1": 50, "2": 25}}',
        '[{"value": 1, "count": 50}, {"value": 2, "count": 25}]',
        '{"value": 1, "count": 50}\n{"value": 2, "count": 25}\n',
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_counts_in_any_shape_of_json(tmp_path, content, encoding):
    (tmp_path / "counts.json").write_text(content, encoding)
    assert list(read_counts(tmp_path / "counts.json")[:3]) == [50, 25, 0]
