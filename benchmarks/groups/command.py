"""The whole process of the command, against a script in pandas and scikit-learn."""

import csv
import json
import os
import subprocess
import sys
from pathlib import Path
from tempfile import gettempdir

import numpy as np

from benchmarks.data import TABLES
from benchmarks.row import Peer, Row, Score

SCRIPT = """
import json, sys
import pandas as pd
from sklearn.linear_model import LinearRegression

frame = pd.read_csv(sys.argv[1])
y = frame.pop("price")
X = pd.get_dummies(frame, prefix_sep="=", drop_first=True, dtype=float)
model = LinearRegression().fit(X, y)
print(json.dumps({"intercept": model.intercept_, "coefficients": dict(zip(X, model.coef_))}))
"""


def diamonds():
    path = TABLES / "diamonds.csv"
    path.stat()  # The row is skipped if the file is absent.
    return path


def process(*arguments):
    """Both sides keep their bytecode, as installed packages do, whatever the environment says."""
    environment = os.environ | {
        "PYTHONDONTWRITEBYTECODE": "",
        "PYTHONPYCACHEPREFIX": str(Path(gettempdir(), f"talweg-bytecode-{os.getuid()}")),
    }
    command = [sys.executable, *map(str, arguments)]
    printed = json.loads(subprocess.check_output(command, env=environment))
    return {
        "names": list(printed["coefficients"]),
        "values": list(printed["coefficients"].values()),
        "intercept": printed["intercept"],
        "status": printed.get("status", ""),
    }


def command(path):
    return process("-m", "talweg", "fit", path, "--target", "price", "--json")


def script(path, tol):
    return process("-c", SCRIPT, path)


def score(path, answer):
    with path.open(newline="") as stream:
        columns = {name: np.array(cells) for name, *cells in zip(*csv.reader(stream), strict=True)}
    residuals = columns["price"].astype(float) - answer["intercept"]
    for name, value in zip(answer["names"], answer["values"], strict=True):
        column, _, level = str(name).partition("=")
        residuals -= value * (columns[column] == level if level else columns[column].astype(float))
    return Score(objectives=[residuals @ residuals])


PEER = Peer("scikit-learn", "with pandas", script, tolerances=(0.0,))
ROWS = {
    "talweg fit diamonds.csv, whole process": Row(diamonds, command, [PEER], score, patience=20.0)
}
