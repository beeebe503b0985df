"""Frames and files become the design matrix that their content means."""

import io
import json

import duckdb
import numpy as np
import pytest

from talweg.tables import Encoding, TableError, is_frame
from talweg.tables.files import read
from talweg.tables.sheet import Options

CLEAN = "size,town,price\n1.5,Café,1200\n2.25,Ash,15300.5\n-3,Café,999\n"
NAMES = ["size", "town=Ash", "town=Café", "price"]
MATRIX = [[1.5, 0, 1, 1200], [2.25, 1, 0, 15300.5], [-3, 0, 1, 999]]
SEMICOLONS = CLEAN.replace(",", ";")


def design(content, wanted=("price",), **options):
    content = content.encode() if isinstance(content, str) else content
    sheet = read(content, Options(wanted=wanted, **options))
    table = sheet.table(list(sheet.columns))
    encoding = Encoding.learn(table)
    return encoding.names, encoding.transform(table).tolist()


SPELLINGS = {
    "clean": CLEAN,
    "mark and CRLF": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "mixed line ends": CLEAN.replace("\n", "\r", 1).replace("0\n", "0\r\n"),
    "Windows": CLEAN.encode("cp1252"),
    "UTF-16 and tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "separate accent": CLEAN.replace("é", "e\u0301", 1),
    "spaces": CLEAN.replace(",", "   "),
    "padding": CLEAN.replace(",", " , "),
    "decimal commas": SEMICOLONS.replace(".", ","),
    "thousands points": SEMICOLONS.replace(".", ",").replace("1200", "1.200"),
    "thousands spaces": SEMICOLONS.replace(".", ",").replace("15300", "15\xa0300"),
    "thousands commas": CLEAN.replace("1200", '"1,200"'),
    "currency": CLEAN.replace("1200", '"$1,200"').replace("153", "$153").replace("999", "$999"),
    "minus sign": CLEAN.replace("-", "\u2212"),
    "accounts": CLEAN.replace("-3", "(3)"),
    "minus last": CLEAN.replace("-3", "3.00-"),
    "title": "The price of houses, 2024\n\n" + CLEAN,
    "title that is the target": "price\n" + CLEAN,
    "padded title": "Houses;;\n;;\n" + SEMICOLONS + ";;\n",
    "export details": "sep=,\nmade by,me\nrows,3\n" + CLEAN,
    "blank rows": CLEAN.replace("\n", "\n \n\n"),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "row labels": "," + CLEAN.strip().replace("\n", "\n7,"),
    "capitals": CLEAN.replace("price", "PRI_CE"),
}


@pytest.mark.parametrize("content", SPELLINGS.values(), ids=SPELLINGS)
def test_spellings_give_the_clean_result(content):
    assert design(content) == (NAMES, MATRIX)


def test_a_single_column_is_not_cut_at_its_decimal_commas():
    assert design("price\n1,5\n2,25\n") == (["price"], [[1.5], [2.25]])


def test_workbook():
    openpyxl = pytest.importorskip("openpyxl")
    book, stream = openpyxl.Workbook(), io.BytesIO()
    for row in [["Houses"], [], ["size", "as text", "price"], [1.125, "1,5", 3], [2.375, "2", 4]]:
        book.active.append(row)
    book.create_sheet("Read me", 0).append(["The prices are on the next sheet."])
    book.save(stream)
    assert design(stream.getvalue())[1] == [[1.125, 1.5, 3], [2.375, 2, 4]]
    with pytest.raises(TableError, match="no sheet 'other'"):
        design(stream.getvalue(), sheet="other")
    with pytest.raises(TableError, match="cannot be read as a workbook"):
        design(stream.getvalue()[:500])


def test_parquet(tmp_path):
    (tmp_path / "t.csv").write_bytes(CLEAN.encode())
    with duckdb.connect() as database:
        database.read_csv(str(tmp_path / "t.csv")).write_parquet(str(tmp_path / "t.parquet"))
    content = (tmp_path / "t.parquet").read_bytes()
    assert design(content) == (NAMES, MATRIX)
    assert design(content, skipped_rows={1})[1] == MATRIX[1:]
    with pytest.raises(TableError, match="cannot be read as Parquet"):
        design(content[:-20])


def test_libsvm():
    names, matrix = design("# note\n+1 3:2 1:0.5 \n\n-1\n2 qid:4 3:-1e2 # end\n", wanted=["x2"])
    assert names == ["label", "x1", "x2", "x3"]
    assert matrix == [[1, 0.5, 0, 2], [-1, 0, 0, 0], [2, 0, 0, -100]]


def test_wide_libsvm_stays_sparse():
    sheet = read("".join(f"1 {10**9 + row}:2\n" for row in range(50)).encode(), Options())
    table = sheet.table([])
    assert Encoding.learn(table).transform(table).nnz == 100


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('price,n\n"1,234",1\n5,2\n', "row 2, '1,234' may be 1234 or 1.234"),
        ("price;n\n5;1\n1.234;2\n", "row 3, '1.234' may be 1.234 or 1234"),
        (CLEAN.replace("2.25", "about 2"), "'size' holds numbers.*'about 2' in row 3"),
        ("price,n\n1,?\n2,?\n3,?\n4,5\n5,6\n", "'n' holds numbers.*rows 2, 3, 4"),
        ("price,n\n1,2 kg\n2,3 g\n", "'n' holds numbers"),
        ("Title\n\n" + CLEAN.replace("2.25", "NA"), r"missing.*'size' \(row 5\)"),
        (CLEAN.replace("2.25", "1e200"), "'size' is beyond .* in row 3"),
        (CLEAN.replace("2.25", "inf"), "'size' is infinite in row 3"),
        (CLEAN.replace("2.25", "2,25"), "Column 4 has no name.*row 3"),
        (CLEAN.replace("Ash", '"Ash'), "Row 3 has a quote that is not closed"),
        (CLEAN.replace("size", "town"), "Two columns are named 'town'"),
        ("town,price\na,1\nb,2\nTotal,3\n", "Row 4 starts with 'Total'"),
        ("1 1:2\n1 1:2 1:3\n", "Row 2 has '1:3'"),
        ("1 1:2\n1 2:x\n", "Row 2 has '2:x'"),
        ("size,price\n", "no rows"),
        ("", "empty"),
    ],
)
def test_faults_are_placed(content, message):
    with pytest.raises(TableError, match=message):
        design(content)


def test_options_settle_what_is_ambiguous():
    content = 'price,n\n"1,234",1\n5,2\n'
    assert design(content, decimal=".")[1][0] == [1234, 1]
    assert design(content, decimal=",")[1][0] == [1.234, 1]
    assert design(content, skipped_rows=[2])[1] == [[5, 2]]
    assert design("price\nюж\n".encode("cp1251"), encoding="cp1251")[0] == ["price=юж"]
    assert design("1,2\n3,4\n", has_header=False) == (["x1", "x2"], [[1, 2], [3, 4]])


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("Title\n" + CLEAN, "Skipped row 1 above the header"),
        (CLEAN.replace("\n2", "\n,,\n2"), "Skipped empty row 3"),
        ("price,town\n1,a\n2\n", "too few cells in row 3"),
        ("price,town\n1,Ash\n2,Ash\n3,ASH\n", "'ASH' (row 4) is spelled almost like 'Ash'"),
        ("price,car\n1,A4\n2,Golf\n3,500\n", "categories too (row 4)"),
        ("price\n5%\n", "fractions"),
    ],
)
def test_interpretations_are_noted(content, expected):
    notes = []
    design(content, note=notes.append)
    assert expected in " ".join(notes)


@pytest.fixture(params=["pandas", "polars"])
def frame(request):
    return pytest.importorskip(request.param).DataFrame


def test_frames_are_encoded_again_by_name(frame):
    data = frame({"n": [1, 2, 6], "town": ["b", None, "a"], "lit": [True, False, True]})
    assert is_frame(data)
    assert not is_frame(np.eye(2))
    encoding = Encoding.learn(data)
    assert encoding.names == ["n", "town=a", "town=b", "town=(blank)", "lit"]
    assert encoding.groups.tolist() == [0, 1, 1, 1, 2]
    assert Encoding.learn(data, drop_first=True).names == ["n", "town=b", "town=(blank)", "lit"]
    encoding = Encoding.from_json(json.loads(json.dumps(encoding.to_json())))
    later = frame({"lit": [False, True], "other": [0, 0], "town": ["b", "c"], "n": [None, 5.0]})
    matrix = encoding.transform(later, fill=True, allow_unseen=True)
    assert matrix.tolist() == [[3, 0, 1, 0, 0], [5, 0, 0, 0, 1]]
    with pytest.raises(TableError, match=r"missing.*'n' \(row 0\)"):
        encoding.transform(later)
    with pytest.raises(TableError, match=r"'c' in column 'town' \(row 1\)"):
        encoding.transform(later, fill=True)
    with pytest.raises(TableError, match="no column 'town', 'lit'"):
        encoding.transform(frame({"n": [1]}))


def test_a_stray_word_in_a_frame_is_no_category():
    pandas = pytest.importorskip("pandas")
    with pytest.raises(TableError, match="row 1 holds 'two'"):
        Encoding.learn(pandas.DataFrame({"n": [1, "two", 3]}))


def test_many_levels_give_a_sparse_matrix(frame):
    data = frame({"id": [f"k{row:04}" for row in range(5000)], "n": np.arange(5000.0)})
    matrix = Encoding.learn(data).transform(data)
    assert matrix.format == "csc"
    assert (matrix @ np.arange(5001.0)).tolist() == (5001 * np.arange(5000.0)).tolist()
