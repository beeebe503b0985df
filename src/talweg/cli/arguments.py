"""The command line's grammar and help."""

import argparse
import codecs
import math
import sys
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from talweg import __version__
from talweg.cli.terminal import printable

LOSSES = "squared, absolute, huber, quantile, poisson, logistic, hinge, squared-hinge"
PENALTIES = "none, l1, l2, elastic-net, group, sparse-group, l0, subset"
CURVE_LOSSES = ("squares", "huber", "soft_l1", "cauchy", "arctan", "absolute", "minimax")
#: The limits on a formula: its characters, and its depth of brackets, signs and powers.
MOST_LENGTH, MOST_NESTING = 1000, 30

_FIT = """\
  talweg fit houses.csv --target price
  talweg fit houses.csv --target price --penalty sparse-group --cv 5 \\
      --save model.json --plot path.png
  talweg fit patients.xlsx --target outcome --loss logistic --penalty l1 --alpha 0.01 --json
  talweg fit trips/ --target fare --penalty l1 --cv 5 --scheduler tcp://HOST:8786
"""
_PREDICT = """\
  talweg predict model.json new.csv
  talweg predict model.json new.csv --keep id --output predictions.csv
"""
_CURVE = """\
  talweg curve decay.csv "y ~ a*exp(-b*x) + c" --start a=1 b=0.1 --plot fit.png
"""
_FORMULAS = f"""
A formula has numbers, pi, columns, parameters, + - * / ^ and brackets, and the functions
abs arctan cos cosh erf exp log log10 log2 max min sigmoid sin sinh sqrt tan tanh. Write a
name with spaces in `backticks`. The limits: {MOST_LENGTH} characters, nested {MOST_NESTING} deep.
"""
_EXIT_CODES = """
exit codes: 0 success, 1 the fit has no certificate, 2 a faulty command line,
3 a faulty file or model, 130 interrupted, 141 the reader of the output went away
"""
_WORDS = "If the text means a missing value, give it to --na; to leave rows out, use --skip-rows."
_MENDS = {
    "decimal": "Say which it is, with --decimal . or --decimal ,",
    "encoding": "Name its encoding with --encoding.",
    "row": "To leave a row out, give its number to --skip-rows.",
    "column": "To use a column under another name, give --rename OLD=NEW.",
    "disagree": "If it has another name there, give --rename OLD=NEW; a fit can also --ignore it.",
    "skip": "--skip-rows is for a single file.",
    "text": _WORDS,
    "mixed": _WORDS + " If the column is a category, give its name to --categorical.",
    "unseen": "Use --unseen baseline to predict without its effect, or --unseen drop for blanks.",
    "missing": "Use --missing drop to leave those rows out, or --missing mean to fill the gaps.",
    "missing target": "Use --missing drop to leave those rows out.",
}


def mend(command: str, kind: str) -> str:
    """The options that settle a kind of `TableError`."""
    return _MENDS.get("missing target" if (command, kind) == ("curve", "missing") else kind, "")


class _Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        formatter = argparse.RawDescriptionHelpFormatter
        super().__init__(formatter_class=formatter, allow_abbrev=False, **settings)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {printable(message)}\nTry '{self.prog} --help'.\n")


def _checked(convert: Callable[[str], Any], expected: str) -> Callable[[str], Any]:
    """An argument's type, from a function that raises or returns None if the text is wrong."""

    def checked(text: str) -> Any:
        try:
            value = convert(text)
        except (ValueError, LookupError):
            value = None
        if value is None:
            raise argparse.ArgumentTypeError(f"expected {expected}, not {text!r}")
        return value

    return checked


def _within(kind: type, least: float, most: float, expected: str) -> Callable[[str], Any]:
    return _checked(lambda text: kind(text) if least <= kind(text) <= most else None, expected)


def _named(convert: Callable[[str], Any], expected: str) -> Callable[[str], Any]:
    def pair(text: str) -> tuple[str, Any] | None:
        name, _, value = (part.strip() for part in text.rpartition("="))
        return (name, convert(value)) if name and value else None

    return _checked(pair, expected)


def _range(text: str) -> tuple[float, float]:
    lower, upper = text.split(":")
    return float(lower or -math.inf), float(upper or math.inf)


def _separator(text: str) -> str | None:
    text = {"tab": "\t", "\\t": "\t", "space": " "}.get(text, text)
    return text if len(text) == 1 and text not in '"\r\n' else None


_LARGEST, _LEAST = sys.float_info.max, sys.float_info.min
_FINITE = _within(float, -_LARGEST, _LARGEST, "a number")
_POSITIVE = _within(float, _LEAST, _LARGEST, "a positive number")


def _several(group: Any, flag: str, metavar: str, about: str, kind: Any = str) -> None:
    group.add_argument(
        flag, nargs="+", action="extend", default=[], type=kind, metavar=metavar, help=about
    )


def _add_file(parser: Any, missing: Sequence[str], takes_folders: bool = True) -> None:
    formats = "CSV, TSV, Excel, Parquet or LIBSVM" + ", or a folder of them" * takes_folders
    parser.add_argument("file", help=f"{formats}; - for standard input")
    group = parser.add_argument_group("reading the file")
    add = group.add_argument
    add("--missing", choices=missing, default="error", help="what to do about a missing number")
    _several(group, "--na", "WORD", "words that mean a missing value, besides NA, NaN and null")
    number = _within(int, 1, 2**62, "a row number")
    _several(group, "--skip-rows", "ROW", "rows to leave out, numbered as in messages", number)
    _several(
        group, "--rename", "OLD=NEW", "columns to read under new names", _named(str, "OLD=NEW")
    )
    add("--decimal", choices=".,", metavar="MARK", help="the decimal mark: . or ,")
    add("--separator", type=_checked(_separator, "one character, tab or space"), metavar="CHAR")
    add("--encoding", type=_checked(_text_encoding, "an encoding"), help="such as cp1251")
    add("--sheet", help="a workbook's sheet (default: the first with the columns)")
    add("--no-header", action="store_true", help="call the columns x1, x2 and so on")


def _add_scheduler(parser: Any) -> None:
    address = _checked(lambda text: text.strip() or None, "an address such as tcp://HOST:8786")
    about = "a Dask scheduler, whose workers can read the files at the same paths"
    parser.add_argument("--scheduler", type=address, metavar="ADDRESS", help=about)


def _text_encoding(name: str) -> str:
    "".encode(name)  # Refuses codecs that are not for text.
    return codecs.lookup(name).name.removesuffix("-sig")  # A byte-order mark is always allowed.


def _add_solving(parser: Any) -> None:
    add = parser.add_argument
    add("--json", action="store_true", help="print JSON instead of tables")
    add("--tol", type=_POSITIVE, default=1e-6, help="the certificate's tolerance (default: 1e-6)")
    add("--time-limit", type=_POSITIVE, metavar="SECONDS", help="for each solve or path")


def _add_fit(parser: Any) -> None:
    add = parser.add_argument
    add("--target", metavar="COLUMN", help="the column to predict; LIBSVM files need none")
    add("--loss", default="squared", help=f"{LOSSES} (default: squared)")
    add("--penalty", default="none", help=f"{PENALTIES} (default: none)")
    weight = parser.add_mutually_exclusive_group().add_argument
    alpha = _within(float, 0, _LARGEST, "a number, at least 0")
    weight("--alpha", type=alpha, metavar="A", help="minimise mean loss + A * penalty")
    folds = _within(int, 2, 2**62, "2 folds or more")
    weight("--cv", type=folds, metavar="K", help="choose alpha on K folds (5, if neither is given)")
    add("--save", metavar="MODEL", help="write the model as JSON, for predict")
    add("--plot", metavar="PICTURE", help="draw the path, or the coefficients (.png, .svg, .pdf)")
    _add_solving(parser)
    where = parser.add_mutually_exclusive_group()
    _add_scheduler(where)
    where.add_argument("--in-memory", action="store_true", help="fit a large table whole")
    group = parser.add_argument_group("the model")
    _several(group, "--columns", "COLUMN", "the only predictors to use")
    _several(group, "--ignore", "COLUMN", "columns to leave out")
    _several(group, "--categorical", "COLUMN", "columns of categories, whatever they hold")
    add = group.add_argument
    add("--weights", metavar="COLUMN", help="the column of the rows' weights")
    add("--no-intercept", action="store_true")
    add("--no-standardize", action="store_true", help="penalise in the columns' own units")
    share = _within(float, 0, 1, "a number from 0 to 1")
    add(
        "--l1-ratio", type=share, metavar="R", help="in elastic-net and sparse-group (default: 0.5)"
    )
    add("--quantile", type=share, metavar="Q", help="of the quantile loss (default: 0.5)")
    add("--delta", type=_POSITIVE, help="where the Huber loss turns linear (default: 1)")
    add("--rule", choices=["min", "1se"], default="min", help="how --cv chooses (default: min)")
    add("--seed", type=_within(int, 0, 2**62, "a whole number"), default=0, help="for the folds")
    _add_file(parser, ["error", "drop", "mean"])


def _add_predict(parser: Any) -> None:
    add = parser.add_argument
    add("model", help="a file written by fit --save")
    add("--output", metavar="CSV", help="write to a file instead of standard output")
    _several(parser, "--keep", "COLUMN", "columns to copy beside the predictions")
    add("--probabilities", action="store_true", help="add each class's, under the logistic loss")
    unseen = ["error", "baseline", "drop"]
    add("--unseen", choices=unseen, default="error", help="what to do about a new category")
    add("--json", action="store_true", help="print JSON instead of CSV")
    _add_scheduler(parser)
    _add_file(parser, ["error", "drop", "mean"])


def _add_curve(parser: Any) -> None:
    _add_file(parser, ["error", "drop"], takes_folders=False)
    add = parser.add_argument
    add("formula", help='such as "y ~ a*exp(-b*x) + c"')
    start = _named(_FINITE, "NAME=VALUE")
    _several(parser, "--start", "NAME=VALUE", "where parameters start (default: 1)", start)
    bounds = _named(_range, "NAME=LOW:HIGH")
    _several(parser, "--bounds", "NAME=LOW:HIGH", "either end may be left out", bounds)
    _several(parser, "--fixed", "NAME", "parameters that keep their starts")
    add("--sigma", metavar="COLUMN", help="the column of the points' relative standard deviations")
    add("--loss", choices=CURVE_LOSSES, default="squares", metavar="LOSS", help="%(choices)s")
    add("--multistart", action="store_true", help="try many starts")
    add("--plot", metavar="PICTURE", help="draw the fit, its band and the residuals")
    _add_solving(parser)


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = _Parser(
        prog="talweg",
        description="Fit models to tables, with a certificate that the fit is right.",
        epilog=f"examples:\n{_FIT}{_PREDICT}{_CURVE}{_EXIT_CODES}",
    )
    parser.add_argument("--version", action="version", version=f"talweg {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, about, examples, add_arguments in [
        ("fit", "fit a linear model or classifier to a table", _FIT, _add_fit),
        ("predict", "apply a saved model to a table", _PREDICT, _add_predict),
        ("curve", "fit a formula, with standard errors", _CURVE + _FORMULAS, _add_curve),
    ]:
        epilog = f"examples:\n{examples}{_EXIT_CODES}"
        description = f"{about.capitalize()}."
        add_arguments(commands.add_parser(name, help=about, description=description, epilog=epilog))
    options = parser.parse_args(argv)
    options.refuse = commands.choices[options.command].error
    return options
