"""The command, as its users run it."""

import csv
import io
import json
import os
import signal
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from scipy import optimize

from talweg.cli import formula, main
from talweg.errors import ModelError

SAVED = Path(__file__).parent / "data" / "model-format-1.json"
rng = np.random.default_rng(0)
SIZE, NOISE = rng.uniform(0, 5, (2, 60))
TOWN = rng.choice(["Ash", "Elm", "Oak"], 60)
PRICE = 1 + 2 * SIZE + 3 * (TOWN == "Elm") + 0.3 * rng.standard_normal(60)
DESIGN = np.column_stack([np.ones(60), SIZE, TOWN == "Elm", TOWN == "Oak", NOISE])
FIT = "fit", "houses.csv", "--target", "price"


class Run(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)


def write(name, **columns):
    with open(name, "w", newline="", encoding="utf-8") as stream:
        csv.writer(stream).writerows([columns, *zip(*columns.values(), strict=True)])


@pytest.fixture
def talweg(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write("houses.csv", size=SIZE, town=TOWN, noise=NOISE, price=PRICE)
    return lambda *words: Run(main([str(word) for word in words]), *capsys.readouterr())


def test_the_default_is_least_squares(talweg):
    result, (expected, [squares], *_) = talweg(*FIT, "--json").json, np.linalg.lstsq(DESIGN, PRICE)
    assert result["status"] == "optimal"
    assert list(result["coefficients"]) == ["size", "town=Elm", "town=Oak", "noise"]
    assert [result["intercept"], *result["coefficients"].values()] == pytest.approx(expected)
    assert result["objective"] == pytest.approx(squares / 120)
    assert f"town=Elm {expected[2]:.6g}" in " ".join(talweg(*FIT).out.split())


def test_no_intercept_keeps_every_level(talweg):
    free, bare = talweg(*FIT, "--json").json, talweg(*FIT, "--no-intercept", "--json").json
    assert bare["coefficients"]["town=Ash"] == pytest.approx(free["intercept"])


@pytest.mark.parametrize("unit", [1e-9, 1.0, 1e9])
def test_the_lasso_is_a_soft_threshold_in_any_units(talweg, unit):
    write("houses.csv", size=SIZE * unit, price=PRICE)
    result = talweg(*FIT, "--penalty", "lasso", "--alpha", 0.5, "--json").json
    slope = (np.cov(SIZE, PRICE, bias=True)[0, 1] - 0.5 * SIZE.std()) / SIZE.var()
    assert result["coefficients"]["size"] * unit == pytest.approx(slope)


def test_a_cross_validated_model_is_drawn_saved_and_reproduced(talweg):
    pytest.importorskip("matplotlib")
    words = "--penalty sparse-group --cv 3 --rule 1se --save m.json --plot p.png --json"
    result = talweg(*FIT, *words.split()).json
    weights = result["coefficients"]
    assert weights["noise"] == 0
    assert Path("p.png").read_bytes().startswith(b"\x89PNG")
    write("new.csv", noise=NOISE, unused=TOWN, town=TOWN, size=SIZE)
    expected = result["intercept"] + weights["size"] * SIZE + [weights[f"town={t}"] for t in TOWN]
    header, *lines = talweg("predict", "m.json", "new.csv").out.split()
    assert header == "prediction"
    assert np.array(lines, float) == pytest.approx(expected, rel=1e-12)


def test_a_subset_takes_a_category_whole(talweg):
    result = talweg(*FIT, "--penalty", "subset", "--alpha", 2, "--json").json
    expected = np.linalg.lstsq(DESIGN[:, :4], PRICE)[0]
    assert list(result["coefficients"].values()) == pytest.approx([*expected[1:], 0])


@pytest.mark.parametrize(
    "words",
    [
        "fit houses.csv --target price",
        "fit houses.csv --target town --loss logistic --penalty l1 --alpha 0.1",
        "curve houses.csv price~a*size^b",
    ],
)
def test_pictures(talweg, words):
    pytest.importorskip("matplotlib")
    assert talweg(*words.split(), "--plot", "p.svg").code == 0
    assert "size" in Path("p.svg").read_text("utf-8")


@pytest.mark.parametrize("classes", [["no", "yes"], ["2", "10", "30"]])
def test_probabilities_match_the_classes_shares(talweg, classes):
    labels = np.array(classes)[np.arange(60) % 7 % len(classes)]
    write("houses.csv", town=TOWN, price=labels)
    assert talweg(*FIT, "--loss", "logistic", "--save", "m.json").code == 0
    result = talweg("predict", "m.json", "houses.csv", "--probabilities", "--json").json
    shares = np.array([[np.mean(labels[TOWN == town] == c) for town in TOWN] for c in classes])
    found = np.array([result[f"probability_{label}"] for label in classes])
    assert found == pytest.approx(shares, abs=1e-5)
    assert result["prediction"] == np.array(classes)[found.argmax(axis=0)].tolist()


def test_standard_input(talweg, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"1 1:0\n3 1:1\n5 1:2\n")))
    assert talweg("fit", "-", "--json").json["coefficients"] == pytest.approx({"x1": 2})


def test_missing_numbers(talweg):
    write("houses.csv", size=[0, "", 1, "?", 2], price=[1, 3, 3, 3, 5])
    assert "'?' in row 5" in talweg(*FIT).err
    assert "'size' (rows 3, 5). Use --missing drop" in talweg(*FIT, "--na", "?").err
    for mend, rows in ("drop", 3), ("mean", 5):
        run = talweg(*FIT, "--na", "?", "--missing", mend, "--json")
        assert (run.json["rows"], run.json["coefficients"]["size"]) == (rows, pytest.approx(2))
        assert "rows 3, 5" in run.err


def test_redundant_columns_are_named(talweg):
    write("houses.csv", size=SIZE, same=[0.1] * 60, inches=SIZE / 2.54 + 7, price=PRICE)
    assert "not unique, since other columns can stand in for 'same', 'inches'" in talweg(*FIT).err


@pytest.mark.parametrize(
    ("words", "code", "message"),
    [
        ("--target prise", 3, "Is it 'price'?"),
        ("--target town", 3, "--loss logistic"),
        ("--target price --loss logistic", 3, "too many for classes"),
        ("--target price --alpha 1", 2, "choose one"),
        ("--target price --penalty l1 --alpha nan", 2, "at least 0"),
        ("--target price --penalty l1 --alpha 1 --cv 3", 2, "not allowed"),
        ("--target price --quantile 0.9", 2, "needs --loss quantile"),
        ("--target price --cv 61", 3, "Lower --cv"),
        ("--target price --save ./houses.csv", 3, "overwrite an input"),
        ("--target price --save no/m.json", 3, "folder does not exist"),
        ("--target price --save a.png --plot a.png", 3, "Two outputs"),
        ("--target price --plot a.doc", 3, ".png"),
        ("--target price --penalty l1 --alpha 0.1 --time-limit 1e-9", 1, "Status 'limit'"),
        ("", 2, "--target is required"),
    ],
)
def test_faults_have_a_message_and_a_code(talweg, words, code, message):
    run = talweg("fit", "houses.csv", *words.split())
    assert run.code == code
    assert message in run.err
    assert os.listdir() == ["houses.csv"]


def test_a_file_name_is_only_a_name(talweg):
    assert "No such file" in talweg("fit", "h*.csv", "--target", "price").err
    Path("houses.csv").rename("it's [1].csv")
    assert talweg("fit", "it's [1].csv", "--target", "price").code == 0


def test_a_failed_save_leaves_the_old_model(talweg, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    Path("m.json").write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    assert "m.json: No space left" in talweg(*FIT, "--save", "m.json").err
    assert (Path("m.json").read_text(), len(os.listdir())) == ("old", 2)


def test_format_1_opens(talweg):
    write("new.csv", town=["Ash", "Café", ""], size=[1, 2, 3])
    assert talweg("predict", SAVED, "new.csv").out == "prediction\n12\n19\n15\n"


def test_new_rows_are_reported_and_mended(talweg):
    write("new.csv", town=["Ash", "Elm", "Ash"], area=[1, 2, ""])
    words = ["predict", SAVED, "new.csv", "--json"]
    assert "no column 'size'" in talweg(*words).err
    words += ["--rename", "area=size"]
    assert "'size' (row 4)" in talweg(*words).err
    assert "'Elm' in column 'town' (row 3)" in talweg(*words, "--missing", "mean").err
    filled = talweg(*words, "--missing", "mean", "--unseen", "baseline").json
    dropped = talweg(*words, "--missing", "drop", "--unseen", "drop").json
    assert (filled["prediction"], dropped["prediction"]) == ([12, 14, 16], [12, None, None])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format": 1', '"format": 2', "newer version"),
        ("talweg model", "other", "not a saved model"),
        ("]\n}", "", "not valid JSON"),
        ("10.0", "NaN", "damaged"),
        ("10.0", '"10"', "damaged"),
        ('"size": 2.0', '"area": 2.0', "damaged"),
        ('"size": 2.0, ', "", "damaged"),
        ('"mean": 3.0', '"mean": null', "damaged"),
        ('"mean": 3.0', '"mean": 1' + "0" * 400, "damaged"),
        ("squared", "logistic", "damaged"),
    ],
)
def test_damaged_models_are_refused(talweg, old, new, message):
    Path("m.json").write_text(SAVED.read_text().replace(old, new))
    run = talweg("predict", "m.json", "houses.csv")
    assert (run.code, run.out) == (3, "")
    assert message in run.err


def test_text_stays_text(talweg):
    write("new.csv", id=["=1+1", "@a", "-5", "é"], town=["Ash"] * 4, size=[-9] * 4)
    assert talweg("predict", SAVED, "new.csv", "--keep", "id", "--output", "out.csv").code == 0
    lines = Path("out.csv").read_text("utf-8-sig").split()
    assert lines == ["id,prediction", "'=1+1,-8", "'@a,-8", "-5,-8", "é,-8"]


def test_control_codes_do_not_reach_the_terminal(talweg):
    write("houses.csv", **{"\x1b[31msize": SIZE, "price": PRICE})
    for run in talweg(*FIT), talweg(*FIT, "--ignore", "none"):
        assert "\\x1b[31msize" in run.out + run.err
        assert "\x1b" not in run.out + run.err


def test_curve_agrees_with_scipy(talweg):
    y = 3 * np.exp(-0.7 * SIZE) + 0.5 + 0.01 * NOISE
    write("decay.csv", x=SIZE, y=y)
    words = "curve", "decay.csv", "y ~ a*exp(-b*x) + c", "--start", "a=1", "b=0.1"
    result = talweg(*words, "--json").json
    values, covariance = optimize.curve_fit(lambda x, a, b, c: a * np.exp(-b * x) + c, SIZE, y)
    assert list(result["parameters"].values()) == pytest.approx(values, rel=1e-5)
    errors = np.sqrt(covariance.diagonal())
    assert list(result["standard_errors"].values()) == pytest.approx(errors, rel=1e-4)
    assert "c 0.4 fixed" in " ".join(talweg(*words, "c=0.4", "--fixed", "c").out.split())


def test_curve_with_two_predictors(talweg):
    result = talweg("curve", "houses.csv", "2*price ~ a + b*size + c*`noise`", "--json").json
    expected = np.linalg.lstsq(DESIGN[:, [0, 1, 4]], 2 * PRICE)[0]
    assert list(result["parameters"].values()) == pytest.approx(expected)
    assert "Is it 'noise'?" in talweg("curve", "houses.csv", "price ~ a*size + noises").err


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("-x^2", -9),
        ("2^x**2", 512),
        ("2^-1 - x - 1", -3.5),
        ("12/x/2*(1 + .5e1)", 12),
        ("max(cos(pi), -x) + sigmoid(0)", -0.5),
        ("(" * 30 + "x" + ")" * 30, 3),
        ("+".join("x" * 490), 1470),
    ],
    ids=lambda case: str(case)[:20],
)
def test_formulas_mean_what_they_do_in_mathematics(text, value):
    assert formula.parse(f"y ~ {text}")[1].value({"x": 3.0}) == pytest.approx(value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("y = x", '"~"'),
        ("y ~ 2x", "'x' at character 6"),
        ("y ~ (x", "ends"),
        ("y ~ x[0]", "'\\['"),
        ("y ~ print(x)", "calls 'print'"),
        ("y ~ " + "(" * 31 + "x" + ")" * 31, "limit is 30"),
        ("y ~ " + "-" * 900 + "x", "limit is 30"),
        ("y ~ " + "x+" * 500 + "x", "limit is 1000"),
    ],
    ids=lambda case: case[:20],
)
def test_faulty_formulas(text, message):
    with pytest.raises(ModelError, match=message):
        formula.parse(text)


def process(*words, without=(), **settings):
    """The command in a process of its own, in which some packages are not installed."""
    code = f"import sys, runpy; sys.modules.update(dict.fromkeys({without}));"
    command = [sys.executable, "-c", code + "runpy.run_module('talweg', run_name='__main__')"]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE) | settings
    return subprocess.Popen([*command, *map(str, words)], text=True, **pipes)


def test_help_needs_no_numerical_library():
    with process("curve", "--help", without=["numpy"]) as running:
        assert "talweg curve decay.csv" in running.communicate()[0]


def test_a_plain_install_is_enough(talweg):
    extras = ["pandas", "polars", "pyarrow", "sklearn", "matplotlib"]
    with process(*FIT, "--cv", 3, without=extras) as running:
        assert "held out" in running.communicate()[0]


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
def test_a_closed_pipe_and_an_interruption_are_quiet(talweg):
    with process(*FIT) as running:
        running.stdout.close()
        assert (running.stderr.read(), running.wait()) == ("", 141)
    os.mkfifo("pipe")
    with process("fit", "pipe", "--target", "price") as running, open("pipe", "w"):
        running.send_signal(signal.SIGINT)
        assert (running.communicate()[1], running.returncode) == ("talweg: interrupted\n", 130)
