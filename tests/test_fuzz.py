"""Seeded nonsense gives the command a result or a clear error.

For a longer run: FUZZ_SEEDS=5000 pytest tests/test_fuzz.py
"""

import ast
import json
import math
import operator
import os
import random
from pathlib import Path

import numpy as np
import pytest

from talweg.cli import BAD_INPUT, formula, main, model_file
from talweg.cli.arguments import MOST_LENGTH, MOST_NESTING
from talweg.errors import ModelError

SEEDS = range(int(os.environ.get("FUZZ_SEEDS", "40")))
SAVED = Path(__file__).parent / "data" / "model-format-1.json"
ATOMS = ["x", "a", "b", "x", "a", "2", "0", "1", ".5", "3.", "1e-3", "1e308", "1e999", "pi"]
SCRAPS = [
    *"()~,+-*/^`. \t\n\0'\"[]{}%\\#_=",
    *["**", "e", "1e", "exp", "max(", "y", "``", "` `", "x.y", "__import__", "9" * 400],
    *["\N{MINUS SIGN}", "\N{SUPERSCRIPT TWO}", "\N{ARABIC-INDIC DIGIT ONE}", "\ud800", "\x1b[2J"],
]


def well_formed(rng, depth):
    """Text that Python reads as the formula language does."""
    if not depth:
        return rng.choice(ATOMS)
    left, right = (well_formed(rng, rng.randrange(depth)) for _ in range(2))
    name = rng.choice(sorted(formula.FUNCTIONS))
    arguments = [left, right][: formula.FUNCTIONS[name].count_of_arguments]
    infix = f"{left} {rng.choice(['+', '-', '*', '/', '**'])} {right}"
    return rng.choice([infix, infix, f"({infix})", f"-{left}", f"{name}({', '.join(arguments)})"])


def mangled(rng, text):
    for _ in range(rng.randrange(4)):
        first = rng.randrange(len(text) + 1)
        last = first + rng.choice([0, 0, 1, 5])
        scrap = rng.choice([*SCRAPS, "", text[first:last]]) * rng.choice([1, 1, 1, 2, 40, 900])
        text = text[:first] + scrap + text[last:]
    return text


def by_python(text, bindings):
    """The value according to Python's own grammar."""
    operators = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul}
    operators |= {ast.Div: operator.truediv, ast.Pow: operator.pow}

    def value(node):
        match node:
            case ast.Constant(number):
                return np.float64(number)
            case ast.Name(name):
                return bindings[name]
            case ast.UnaryOp(_, operand):
                return -value(operand)
            case ast.BinOp(left, sign, right):
                return operators[type(sign)](value(left), value(right))
        return formula.FUNCTIONS[node.func.id].function(*map(value, node.args))

    return value(ast.parse(text, mode="eval").body)


@pytest.mark.parametrize("seed", SEEDS)
def test_the_parser_agrees_with_python_or_says_what_is_wrong(seed):
    rng, bindings = random.Random(seed), {"x": 0.7, "a": 1.3, "b": -0.4, "pi": math.pi}
    bindings = {name: np.float64(value) for name, value in bindings.items()}
    for _ in range(20):
        text = well_formed(rng, 6)
        with np.errstate(all="ignore"):
            _, model = formula.parse(f"y ~ {text.replace('**', rng.choice(['**', '^']))}")
            np.testing.assert_equal(model.value(bindings), by_python(text, bindings), text)
            try:
                sides = formula.parse(mangled(rng, f"y ~ {text}"))
            except ModelError:
                continue
            for side in sides:
                assert np.ndim(side.value(dict.fromkeys(side.names, np.float64(2)))) == 0


@pytest.mark.parametrize(
    ("opening", "closing"), [("(", ")"), ("-", ""), ("x^", ""), ("exp(", ")"), ("max(1,", ")")]
)
def test_the_stated_limits(opening, closing):
    formula.parse(f"y ~ {opening * MOST_NESTING}x{closing * MOST_NESTING}")
    with pytest.raises(ModelError, match="nested too deeply"):
        formula.parse(f"y ~ {opening * (MOST_NESTING + 1)}x{closing * (MOST_NESTING + 1)}")
    with pytest.raises(ModelError, match="characters"):
        formula.parse(f"y ~ {opening * MOST_LENGTH}")


@pytest.fixture
def talweg(tmp_path, monkeypatch, capsys):
    """Runs the command on a small table, and checks that it ends properly."""
    monkeypatch.chdir(tmp_path)
    rows = [
        f"{i / 4},{math.exp(-i / 9) + i % 3 / 50},{i},{['Ash', 'Elm', 'Oak'][i % 3]}"
        for i in range(1, 13)
    ]
    Path("rows.csv").write_text("\n".join(["x,y,size,town", *rows]))

    def run(*words):
        code, (out, err) = main(words), capsys.readouterr()
        assert code in (0, 1, BAD_INPUT), words
        assert code != BAD_INPUT or ("error: " in err and not out), words
        assert len(err) < 10_000
        assert "\x1b" not in out + err
        return code, out

    return run


@pytest.mark.parametrize("seed", SEEDS)
def test_any_formula_is_fitted_or_refused(talweg, seed):
    rng = random.Random(seed)
    text = rng.choice(["y ~ a*x + ", "y ~ x*", "log(y) ~ b/x + "]) + well_formed(rng, 4)
    talweg(
        "curve",
        "rows.csv",
        "--time-limit",
        "5",
        "--",
        mangled(rng, text) if seed % 4 == 0 else text,
    )


ODDITIES = [
    *[
        None,
        True,
        0,
        1,
        -1,
        1.0,
        1e308,
        10**30,
        10**400,
        math.nan,
        math.inf,
        [],
        {},
        [[]],
        [0],
        [None],
    ],
    *[
        "",
        "x",
        "town",
        "prediction",
        "logistic",
        "poisson",
        "hinge",
        "\ud800",
        "\x1b[2J",
        "z" * 10**5,
    ],
    *[
        ["a", "b"],
        ["a", "a"],
        ["a", "b", "\ud800"],
        {"a": 1, "b": 2, "c": 3},
        {"name": "x", "mean": 1},
    ],
]


def spoilt(rng, part):
    """JSON with one part replaced, repeated or left out."""
    if not (part and isinstance(part, dict | list)) or rng.random() < 0.05:
        return rng.choice(ODDITIES)
    part = part.copy()
    key = rng.choice(list(part) if isinstance(part, dict) else range(len(part)))
    if (chance := rng.random()) < 0.8:
        part[key] = spoilt(rng, part[key])
    elif chance < 0.9:
        del part[key]
    elif isinstance(part, list):
        part.append(part[key])
    else:
        part[rng.choice([each for each in ODDITIES if isinstance(each, str)])] = part.pop(key)
    return part


@pytest.fixture(scope="module")
def documents():
    plain = json.loads(SAVED.read_text(encoding="utf-8"))
    columns = [
        {"name": "x", "mean": 1.0},
        {"name": "town", "levels": ["Elm", "Oak"], "reference": "Ash"},
    ]
    names, each = ["x", "town=Elm", "town=Oak"], {"a": 1.0, "b": -2.0, "c": 0.5}
    plain |= {"columns": columns, "coefficients": dict.fromkeys(names, 0.5), "intercept": 1.0}
    several = {"classes": list(each), "coefficients": dict.fromkeys(names, each), "intercept": each}
    return [
        plain | {"loss": "poisson", "classes": None},
        plain | {"loss": "logistic", "classes": ["a", "b"]},
        plain | {"loss": "logistic", **several},
    ]


@pytest.mark.parametrize("seed", SEEDS)
def test_any_model_file_predicts_or_is_refused(talweg, documents, seed):
    rng, document = random.Random(seed), documents[seed % 3]
    Path("model.json").write_text(json.dumps(document))
    assert talweg("predict", "model.json", "rows.csv")[0] == 0
    for turn in range(6):
        text = json.dumps(spoilt(rng, document)) if turn else mangled(rng, json.dumps(document))
        Path("model.json").write_bytes(text.encode(errors="surrogatepass"))
        options = rng.choice([[], ["--json"], ["--probabilities"], ["--unseen", "drop"]])
        code, out = talweg("predict", "model.json", "rows.csv", *options)
        assert code or "--json" in options or len(out.splitlines()) == 13


def test_a_model_file_that_is_too_long(monkeypatch):
    monkeypatch.setattr(model_file, "MOST_BYTES", 100)
    with pytest.raises(ModelError, match="at most 100 bytes"):
        model_file.load(str(SAVED))


@pytest.mark.parametrize(
    "model", ["a*x + 1e308", "b/x - a * 1e308 + min(.5, x)", "a*x + min(sigmoid(.5 / a), 1e308)"]
)
def test_formulas_at_the_edge_of_overflow(talweg, model):
    talweg("curve", "rows.csv", f"y ~ {model}")


@pytest.mark.parametrize("text", ["[" * 10**6, '{"a":' * 10**5, "9" * 10**6], ids=len)
def test_a_model_file_that_is_too_deep_or_too_long_a_number(talweg, text):
    Path("model.json").write_text(text)
    assert talweg("predict", "model.json", "rows.csv")[0] == BAD_INPUT
