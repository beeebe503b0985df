"""The command on folders and long files gives what it gives on one file in memory."""

import csv
import io
import json
import shutil
import socket
import sys
from pathlib import Path

import duckdb
import numpy as np
import pytest

from talweg.cli import main, sample
from talweg.tables import TableError, delimited, files, parquet
from talweg.tables.dataset import Dataset
from talweg.tables.sheet import Options
from talweg.tables.workers import Threads

COUNT = 600
rng = np.random.default_rng(0)
SIZE, NOISE = rng.uniform(0, 5, (2, COUNT)) + np.linspace(0, 3, COUNT)
TOWN = np.append(rng.choice(["Elm", "Oak"], COUNT - 40), rng.choice(["Ash", "Elm"], 40))
PRICE = 1 + 2 * SIZE + 3 * (TOWN == "Elm") + rng.standard_normal(COUNT)
COLUMNS = {
    "size": SIZE,
    "town": TOWN,
    "noise": NOISE,
    "price": PRICE,
    "sold": np.where(PRICE + 4 * rng.standard_normal(COUNT) > 11, "won", "lost"),
    "visits": rng.poisson(SIZE),
    "weight": rng.integers(0, 4, COUNT),
}
#: The first town in sorted order appears only in the last file, and one file has a single row.
EDGES = [0, 250, 251, 530, COUNT]
PREDICTORS = "--columns", "size", "town", "noise"


def write(name, columns, rows=slice(None)):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as stream:
        cells = (column[rows] for column in columns.values())
        csv.writer(stream).writerows([columns, *zip(*cells, strict=True)])
    if path.suffix == ".parquet":
        duckdb.read_csv(name).write_parquet("typed")
        Path("typed").replace(path)


def write_folder(columns, suffixes=("csv", "csv", "parquet", "csv")):
    shutil.rmtree("parts", ignore_errors=True)
    write("whole.csv", columns)
    for at, suffix in enumerate(suffixes):
        shuffled = dict(reversed(columns.items())) if at % 2 else columns
        write(f"parts/part-{5 * at}.{suffix}", shuffled, slice(*EDGES[at : at + 2]))


@pytest.fixture
def talweg(tmp_path, monkeypatch, capsys):
    """Whatever is read in pieces is fitted by blocks, however small."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sample, "MOST_IN_MEMORY", 0)
    monkeypatch.setattr(sample, "BLOCK_ENTRIES", 1000)
    write_folder(COLUMNS)

    def run(*words, code=0):
        status = main([str(word) for word in words])
        out, run.err = capsys.readouterr()
        assert status == code, run.err
        return run.err if code else json.loads(out) if "--json" in words else out

    return run


def _flat(value):
    return np.hstack(list(map(_flat, value.values()))) if isinstance(value, dict) else value


def assert_same(found, expected, rel=1e-6):
    assert found["status"] == expected["status"] == "optimal"
    assert list(found["coefficients"]) == list(expected["coefficients"])
    for key in "rows", "objective", "alpha", "r_squared", "accuracy", "intercept", "coefficients":
        assert _flat(found.get(key, 0)) == pytest.approx(_flat(expected.get(key, 0)), rel, rel / 10)
    for key, value in expected.get("cross_validation", {}).items():
        assert found["cross_validation"][key] == (
            value if key == "rule" else pytest.approx(value, rel)
        )


def test_a_folder_gives_the_least_squares_fit(talweg):
    found = talweg("fit", "parts", "--target", "price", *PREDICTORS, "--json")
    design = np.column_stack([np.ones(COUNT), SIZE, TOWN == "Elm", TOWN == "Oak", NOISE])
    expected = np.linalg.lstsq(design, PRICE)[0]
    assert (found["status"], found["method"]) == ("optimal", "row-blocks")
    assert [found["intercept"], *found["coefficients"].values()] == pytest.approx(expected, 1e-9)


@pytest.mark.parametrize(
    "model",
    [
        "price --no-intercept --weights weight",
        "price --penalty l1 --alpha 0.1",
        "price --penalty l1 --cv 3 --weights weight",
        "price --penalty l2 --cv 3 --seed 4",
        "price --penalty sparse-group --alpha 0.1 --no-standardize",
        "price --loss huber --penalty l2 --alpha 0.1",
        "price --loss quantile --quantile 0.8",
        "visits --loss poisson --weights weight",
        "sold --loss logistic",
        "town --loss logistic --penalty l1 --alpha 0.01 --weights weight",
        "price --penalty subset --cv 3",
        "sold --loss logistic --penalty elastic-net --cv 2",
        "sold --loss hinge --penalty l2 --alpha 0.1",
    ],
)
def test_a_folder_gives_the_model_of_its_files_end_to_end(talweg, model):
    words = "--target", *model.split(), *PREDICTORS, "--json", "--tol", 1e-9
    found = talweg("fit", "parts", *words)
    assert found["method"] == "row-blocks"
    assert_same(found, talweg("fit", "whole.csv", *words), 1e-4)


@pytest.mark.parametrize("missing", ["drop", "mean"])
def test_kinds_and_gaps_are_settled_over_all_the_files(talweg, missing):
    size = np.where(np.arange(COUNT) % 50 == 0, "", SIZE.astype(str))
    # The first file has only blanks in one category, and the last only numbers in another.
    shop = np.where(np.arange(COUNT) <= 250, "", rng.choice(["NA", "EU", "AS"], COUNT))
    grade = np.where(np.arange(COUNT) < 530, rng.choice(["a", "b"], COUNT), "01")
    write_folder({"size": size, "shop": shop, "grade": grade, "price": PRICE}, ["csv"] * 4)
    words = "--target", "price", "--missing", missing, "--json"
    found = talweg("fit", "parts", *words, "--save", "parts.json")
    assert "rows 2, 52, 102, 152, 202 of parts/part-0.csv and 7 more" in talweg.err
    assert_same(found, talweg("fit", "whole.csv", *words, "--save", "whole.json"))
    saved = [json.loads(Path(name).read_text())["columns"] for name in ("parts.json", "whole.json")]
    assert saved[0] == [pytest.approx(saved[1][0]), *saved[1][1:]]


@pytest.mark.parametrize(
    "model", ["price --penalty l1 --cv 3", "sold --loss logistic --penalty l2 --alpha 0.1"]
)
def test_a_category_of_many_levels_makes_sparse_blocks(talweg, model):
    write_folder(COLUMNS | {"street": np.arange(COUNT) // 20})
    words = "--target", *model.split(), "--columns", "size", "street", "--categorical", "street"
    words += "--json", "--tol", 1e-9
    found, expected = (talweg("fit", table, *words) for table in ("parts", "whole.csv"))
    assert found["objective"] == pytest.approx(expected["objective"], 1e-8)
    assert found["coefficients"]["size"] == pytest.approx(expected["coefficients"]["size"], 1e-4)


def test_markers_empty_files_and_partitions(talweg):
    columns = {"size": SIZE, "price": PRICE}
    for town in set(TOWN):
        write(f"towns/town={town}/[0].csv", columns, TOWN == town)
    write("towns/town=Fir/0.csv", columns, slice(0))
    write("towns/_temporary/0.csv", columns)
    for name in "_SUCCESS", ".0.csv.crc", "README.md":
        Path("towns", name).write_text("x")
    Path("towns/nothing.csv").touch()
    Path("towns/town=Ash/[0].csv").unlink()
    write("ash.parquet", columns, TOWN == "Ash")
    Path("ash.parquet").rename("towns/town=Ash/[0]*.parquet")
    found = talweg("fit", "towns", "--target", "price", "--json")
    assert "README.md" in talweg.err
    assert "towns/nothing.csv, towns/town=Fir/0.csv: no rows" in talweg.err
    assert_same(found, talweg("fit", "whole.csv", "--target", "price", *PREDICTORS[:3], "--json"))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("size,price\n1,2\n", "parts/z.csv has no column 'noise', unlike parts/part-0.csv"),
        ("size,noise,price,age\n1,2,3,4\n", "part-0.csv has no column 'age', unlike parts/z.csv"),
        ("size,noise,price\n1,2,3\n\n?,2,3\n", "text such as '?' in row 4 of parts/z.csv"),
        ("size,noise,price\n1,2,3\n1,,3\n", "column 'noise' (row 3 of parts/z.csv)"),
        ("size,noise,price\n1,2,3\n1,2,\n", "In parts/z.csv: Values are missing"),
        ("size,noise,price\n1,2,3\ninf,2,3\n", "z.csv: Column 'size' is infinite in row 3"),
        ("size,noise,price\n1,2,3\n1,2,3,4\n", "z.csv: Column 4 has no name"),
        ('size,noise,price\n1,2,3\n1,"2,3\n', "z.csv: Row 3 has a quote"),
        ("size,noise,price\n5%,2,3\n", "z.csv: Column 'size' has the unit '%', but no unit in"),
        ("PAR1\0 cut short", "z.csv: The file cannot be read as Parquet"),
        ("1 1:2 3:4\n", "z.csv: A folder cannot hold LIBSVM"),
    ],
)
def test_a_fault_is_reported_with_its_file(talweg, text, expected):
    write_folder({"size": SIZE, "noise": NOISE, "price": PRICE})
    Path("parts/z.csv").write_text(text)
    assert expected in talweg("fit", "parts", "--target", "price", code=3)


def test_what_cannot_run_by_blocks_is_not_collected_in_silence(talweg, monkeypatch):
    words = "--target", "sold", "--loss", "logistic", "--penalty", "subset", "--alpha", 1
    words += "--columns", "size", "noise", "--json"
    expected = talweg("fit", "whole.csv", *words)
    assert "only the squared loss" in talweg("fit", "parts", *words, code=3)
    assert "--in-memory" in talweg.err
    assert_same(talweg("fit", "parts", *words, "--in-memory"), expected)
    monkeypatch.setattr(delimited, "PIECE_BYTES", 20_000)
    assert_same(talweg("fit", "whole.csv", *words), expected)
    assert "The whole file is taken into memory" in talweg.err


def test_folders_that_hold_no_table_and_outputs_that_would_join_one(talweg):
    Path("none").mkdir()
    assert "no tables" in talweg("fit", "none", "--target", "y", code=3)
    Path("none/a.csv").write_text("x,y\n")
    assert "any rows" in talweg("fit", "none", "--target", "y", code=3)
    assert "single file" in talweg("fit", "parts", "--target", "y", "--skip-rows", 2, code=3)
    talweg("fit", "parts", "--target", "price", "--save", "parts/model.json")
    words = "predict", "parts/model.json", "parts", "--output", "parts/out.csv"
    assert "part of the table" in talweg(*words, code=3)


@pytest.mark.parametrize("form", [(), ("--json",)])
def test_predictions_for_a_folder_are_in_the_order_of_its_rows(talweg, form):
    words = "--target", "sold", "--loss", "logistic", *PREDICTORS, "--save", "model.json"
    talweg("fit", "whole.csv", *words)
    words = "--keep", "town", "--probabilities", *form
    found, expected = (talweg("predict", "model.json", t, *words) for t in ("parts", "whole.csv"))
    if not form:
        found, expected = (
            {name: cells for name, *cells in zip(*csv.reader(io.StringIO(text)), strict=True)}
            for text in (found, expected)
        )
    assert found["town"] == TOWN.tolist()
    assert found["prediction"] == expected["prediction"]
    chances = [np.array(each["probability_won"], float) for each in (found, expected)]
    assert chances[0] == pytest.approx(chances[1], 1e-12)


class Collect:
    only, text = ("a", "b", "c"), ("b",)

    def __call__(self, sheet, file):
        table = sheet.table(self.only, categorical=self.text)
        labels = table["b"].spread(table["b"].levels).tolist()
        numbers = np.nan_to_num([table["a"], table["c"]], nan=-1.0).tolist()
        return None, list(zip(table.rows.tolist(), labels, *numbers, strict=True))


def untidy_text(random):
    separator, end = ",;\t"[random.integers(3)], ["\n", "\r\n", "\r"][random.integers(3)]
    labels = [
        "x",
        "007",
        "1_0",
        " y ",
        "",
        "é",
        '5" disk',
        f'"p{separator}q"',
        '"u\n""v"""',
        ' "w"',
    ]
    mark = random.choice([".", ","]) if separator != "," else "."
    numbers = ["1.5", "-2e3", "12", "", "NA", " 0.25", "3.125", '"4.75"', "-999", "1 000.5"]
    lines = [
        "A title",
        "",
        separator.join("abc"),
        separator.join(["0.5", "x", "1"]).replace(".", mark),
    ]
    for _ in range(60):
        first, last = (cell.replace(".", mark) for cell in random.choice(numbers, 2))
        row = separator.join([first, random.choice(labels), last])
        lines.append(random.choice([row, "", 2 * separator], p=[0.94, 0.03, 0.03]))
    text = end.join(lines) + end * random.integers(3)
    return text.encode(random.choice(["utf-8", "utf-8-sig", "cp1252"]))


@pytest.mark.parametrize("seed", range(12))
def test_text_in_pieces_reads_as_it_does_whole(tmp_path, monkeypatch, seed):
    random, path = np.random.default_rng(seed), tmp_path / "table.csv"
    path.write_bytes(untidy_text(random))
    options = Options(wanted=Collect.only, missing_words={"-999"}, skipped_rows={30})
    monkeypatch.setattr(delimited, "PIECE_BYTES", int(random.integers(60, 200)))
    dataset = Dataset.at(str(path), options, Threads())
    assert len(dataset.pieces) > 2
    found = [row for _, rows in dataset.visit(Collect()) for row in rows or ()]
    assert found == Collect()(files.read(path.read_bytes(), options), "")[1]


def test_long_files_number_their_rows_from_the_top(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(delimited, "PIECE_BYTES", 2000)
    monkeypatch.setattr(parquet, "PIECE_CELLS", 2000)
    columns = {"a": SIZE, "b": TOWN, "c": np.arange(COUNT)}
    for name, first in ("long.csv", 2), ("long.parquet", 1):
        write(name, columns)
        dataset = Dataset.at(name, Options(), Threads())
        found = [(row[0], row[3]) for _, rows in dataset.visit(Collect()) for row in rows]
        assert len(dataset.pieces) > 2
        assert found == [(first + at, at) for at in range(COUNT)]
    with open("long.csv", "a") as stream:
        stream.write("Total,,5\n")
    with pytest.raises(TableError, match=f"Row {COUNT + 2} starts with 'Total'"):
        list(Dataset.at("long.csv", Options(), Threads()).visit(Collect()))


def test_a_folder_needs_no_dask(talweg, monkeypatch):
    for name in "dask", "distributed":
        monkeypatch.setitem(sys.modules, name, None)
    words = "fit", "parts", "--target", "price", "--json"
    assert talweg(*words)["status"] == "optimal"
    assert "`dask` extra" in talweg(*words, "--scheduler", "inproc://none", code=3)


@pytest.mark.parametrize("model", ["price --penalty l1 --cv 3", "sold --loss logistic"])
def test_a_scheduler_reads_and_fits_on_its_workers(talweg, cluster, monkeypatch, model):
    words = "--target", *model.split(), *PREDICTORS, "--json", "--tol", 1e-9
    expected = talweg("fit", "whole.csv", *words)
    for reader in delimited.TextRows, parquet.ParquetRows:  # Only this process is patched.
        monkeypatch.delattr(reader, "sheet")
    remote = "--scheduler", cluster.scheduler.address
    assert_same(talweg("fit", "parts", *words, *remote, "--save", "model.json"), expected, 1e-4)
    assert len(talweg("predict", "model.json", "parts", *remote, "--json")["prediction"]) == COUNT
    write("parts/z.csv", COLUMNS | {"size": np.full(COUNT, np.inf)}, slice(1))
    assert "z.csv: Column 'size' is infinite" in talweg("fit", "parts", *words, *remote, code=3)


def test_a_scheduler_that_is_not_there(talweg, monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr("talweg.cli.cluster._CONNECTING_SECONDS", 0.2)
    with socket.socket() as unused:  # Bound, so that nothing else can be listening there.
        unused.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unused.getsockname()[1]}"
        message = talweg("fit", "parts", "--target", "price", "--scheduler", address, code=3)
    assert f"No Dask scheduler answers at {address}" in message
