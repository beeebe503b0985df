"""NIST's nonlinear regression problems: the models, and a reader of the data files."""

import re
from typing import NamedTuple

import numpy as np
from numpy import arctan, cos, exp, pi, sin


def _gauss(x, b):
    peaks = b[2] * exp(-((x - b[3]) ** 2) / b[4] ** 2) + b[5] * exp(-((x - b[6]) ** 2) / b[7] ** 2)
    return b[0] * exp(-b[1] * x) + peaks


def _lanczos(x, b):
    return b[0] * exp(-b[1] * x) + b[2] * exp(-b[3] * x) + b[4] * exp(-b[5] * x)


def _cubics(x, b):
    top = b[0] + b[1] * x + b[2] * x**2 + b[3] * x**3
    return top / (1 + b[4] * x + b[5] * x**2 + b[6] * x**3)


def _chwirut(x, b):
    return exp(-b[0] * x) / (b[1] + b[2] * x)


def _saturation(x, b):
    return b[0] * (1 - exp(-b[1] * x))


def _enso(x, b):
    angle = 2 * pi * x
    annual = b[0] + b[1] * cos(angle / 12) + b[2] * sin(angle / 12)
    first = b[4] * cos(angle / b[3]) + b[5] * sin(angle / b[3])
    return annual + first + b[7] * cos(angle / b[6]) + b[8] * sin(angle / b[6])


MODELS = {
    "Bennett5": lambda x, b: b[0] * (b[1] + x) ** (-1 / b[2]),
    "BoxBOD": _saturation,
    "Chwirut1": _chwirut,
    "Chwirut2": _chwirut,
    "DanWood": lambda x, b: b[0] * x ** b[1],
    "ENSO": _enso,
    "Eckerle4": lambda x, b: (b[0] / b[1]) * exp(-0.5 * ((x - b[2]) / b[1]) ** 2),
    "Gauss1": _gauss,
    "Gauss2": _gauss,
    "Gauss3": _gauss,
    "Hahn1": _cubics,
    "Kirby2": lambda x, b: (b[0] + b[1] * x + b[2] * x**2) / (1 + b[3] * x + b[4] * x**2),
    "Lanczos1": _lanczos,
    "Lanczos2": _lanczos,
    "Lanczos3": _lanczos,
    "MGH09": lambda x, b: b[0] * (x**2 + x * b[1]) / (x**2 + x * b[2] + b[3]),
    "MGH10": lambda x, b: b[0] * exp(b[1] / (x + b[2])),
    "MGH17": lambda x, b: b[0] + b[1] * exp(-x * b[3]) + b[2] * exp(-x * b[4]),
    "Misra1a": _saturation,
    "Misra1b": lambda x, b: b[0] * (1 - (1 + b[1] * x / 2) ** (-2)),
    "Misra1c": lambda x, b: b[0] * (1 - (1 + 2 * b[1] * x) ** (-0.5)),
    "Misra1d": lambda x, b: b[0] * b[1] * x / (1 + b[1] * x),
    "Nelson": lambda x, b: b[0] - b[1] * x[0] * exp(-b[2] * x[1]),
    "Rat42": lambda x, b: b[0] / (1 + exp(b[1] - b[2] * x)),
    "Rat43": lambda x, b: b[0] / (1 + exp(b[1] - b[2] * x)) ** (1 / b[3]),
    "Roszman1": lambda x, b: b[0] - b[1] * x - arctan(b[2] / (x - b[3])) / pi,
    "Thurber": _cubics,
}


class Certified(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    starts: np.ndarray
    values: np.ndarray
    errors: np.ndarray
    sum_of_squares: float


def read(folder, name):
    text = (folder / f"{name}.dat").read_text(encoding="utf-8")
    table = np.array([line.split() for line in re.findall(r"(?m)^\s*b\d+ =(.*)$", text)], float)
    y, *x = np.loadtxt(text.rpartition("Data:")[2].splitlines()[1:]).T.copy()
    total = float(re.search(r"Residual Sum of Squares:(.*)", text)[1])
    # Nelson's model, the only one with two predictors, is of the response's logarithm.
    x, y = (x[0], y) if len(x) == 1 else (np.array(x), np.log(y))
    return Certified(x, y, table.T[:2], *table.T[2:], total)
