"""Problems of Moré, Garbow and Hillstrom. Each function takes numbers or expressions."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Case(NamedTuple):
    objective: Callable
    start: np.ndarray
    #: The values at the local minima that descent may reach.
    minima: tuple[float, ...]


CASES: dict[str, Case] = {}


def case(start, *minima):
    def register(residuals):
        def objective(x):
            return sum(np.sum(part**2) for part in residuals(x))

        CASES[residuals.__name__] = Case(objective, np.array(start, float), minima or (0.0,))

    return register


@case([-1.2, 1])
def rosenbrock(x):
    return 10 * (x[1] - x[0] ** 2), 1 - x[0]


@case([0.5, -2], 0, 48.9842)
def freudenstein_roth(x):
    return (
        x[0] - 13 + ((5 - x[1]) * x[1] - 2) * x[1],
        x[0] - 29 + ((x[1] + 1) * x[1] - 14) * x[1],
    )


@case([0, 1])
def powell_badly_scaled(x):
    return 1e4 * x[0] * x[1] - 1, np.exp(-x[0]) + np.exp(-x[1]) - 1.0001


@case([1, 1])
def brown_badly_scaled(x):
    return x[0] - 1e6, x[1] - 2e-6, x[0] * x[1] - 2


@case([1, 1])
def beale(x):
    return [y - x[0] * (1 - x[1] ** power) for power, y in enumerate([1.5, 2.25, 2.625], 1)]


@case([0.3, 0.4], 124.362)
def jennrich_sampson(x):
    i = np.arange(1.0, 11)
    return [2 + 2 * i - np.exp(i * x[0]) - np.exp(i * x[1])]


@case([1, 1, 1], 8.21487e-3)
def bard(x):
    y = np.array([14, 18, 22, 25, 29, 32, 35, 39, 37, 58, 73, 96, 134, 210, 439]) / 100
    u = np.arange(1.0, 16)
    return [y - x[0] - u / ((16 - u) * x[1] + np.minimum(u, 16 - u) * x[2])]


@case([0.4, 1, 0], 1.12793e-8)
def gaussian(x):
    half = [9, 44, 175, 540, 1295, 2420, 3521]
    y, t = np.array([*half, 3989, *half[::-1]]) / 1e4, (8 - np.arange(1, 16)) / 2
    return [x[0] * np.exp(-x[1] * (t - x[2]) ** 2 / 2) - y]


@case([0.02, 4000, 250], 87.9458)
def meyer(x):
    y = [34780, 28610, 23650, 19630, 16370, 13720, 11540, 9744]
    y += [8261, 7030, 6005, 5147, 4427, 3820, 3307, 2872]
    return [x[0] * np.exp(x[1] / (45 + 5 * np.arange(1.0, 17) + x[2])) - np.array(y)]


@case([5, 2.5, 0.15])
def gulf(x):
    t = np.arange(1, 100) / 100
    y = 25 + (-50 * np.log(t)) ** (2 / 3)
    return [np.exp(-np.exp(x[2] / 2 * np.log((y - x[1]) ** 2)) / x[0]) - t]


@case([0, 10, 20])
def box(x):
    t = np.arange(1, 11) / 10
    return [np.exp(-t * x[0]) - np.exp(-t * x[1]) - x[2] * (np.exp(-t) - np.exp(-10 * t))]


@case([3, -1, 0, 1])
def powell_singular(x):
    first = x[0] + 10 * x[1], 5**0.5 * (x[2] - x[3])
    return *first, (x[1] - 2 * x[2]) ** 2, 10**0.5 * (x[0] - x[3]) ** 2


@case([-3, -1, -3, -1])
def wood(x):
    valleys = 10 * (x[1] - x[0] ** 2), 1 - x[0], 90**0.5 * (x[3] - x[2] ** 2), 1 - x[2]
    return *valleys, 10**0.5 * (x[1] + x[3] - 2), (x[1] - x[3]) / 10**0.5


@case([0.25, 0.39, 0.415, 0.39], 3.07505e-4)
def kowalik_osborne(x):
    y = np.array([1957, 1947, 1735, 1600, 844, 627, 456, 342, 323, 235, 246]) / 1e4
    u = np.array([4, 2, 1, 0.5, 0.25, 0.167, 0.125, 0.1, 0.0833, 0.0714, 0.0625])
    return [y - x[0] * (u**2 + u * x[1]) / (u**2 + u * x[2] + x[3])]


@case([25, 5, -5, -1], 85822.2)
def brown_dennis(x):
    t = np.arange(1, 21) / 5
    return [(x[0] + t * x[1] - np.exp(t)) ** 2 + (x[2] + x[3] * np.sin(t) - np.cos(t)) ** 2]


@case([0.5, 1.5, -1, 0.01, 0.02], 5.46489e-5)
def osborne(x):
    y = [844, 908, 932, 936, 925, 908, 881, 850, 818, 784, 751, 718, 685, 658, 628, 603, 580]
    y += [558, 538, 522, 506, 490, 478, 467, 457, 448, 438, 431, 424, 420, 414, 411, 406]
    t = 10.0 * np.arange(33)
    return [np.array(y) / 1000 - x[0] - x[1] * np.exp(-t * x[3]) - x[2] * np.exp(-t * x[4])]


@case([1, 2, 1, 1, 1, 1], 0, 5.65565e-3)
def biggs(x):
    t = np.arange(1, 14) / 10
    y = np.exp(-t) - 5 * np.exp(-10 * t) + 3 * np.exp(-4 * t)
    return [x[2] * np.exp(-t * x[0]) - x[3] * np.exp(-t * x[1]) + x[5] * np.exp(-t * x[4]) - y]


@case([0] * 9, 1.39976e-6)
def watson(x):
    powers = np.vander(np.arange(1, 30) / 29, 9, increasing=True)
    slopes = powers[:, :-1] * np.arange(1, 9)
    return slopes @ x[1:] - (powers @ x) ** 2 - 1, x[0], x[1] - x[0] ** 2 - 1


@case(range(1, 11), 7.08765e-5)
def penalty_one(x):
    return 1e-5**0.5 * (x - 1), np.sum(x**2) - 0.25


@case([0.5] * 10, 2.93660e-4)
def penalty_two(x):
    i, grown = np.arange(2, 11), np.exp(x / 10)
    return (
        x[0] - 0.2,
        1e-5**0.5 * (grown[1:] + grown[:-1] - np.exp(i / 10) - np.exp((i - 1) / 10)),
        1e-5**0.5 * (grown[1:] - np.exp(-0.1)),
        np.arange(10.0, 0, -1) @ x**2 - 1,
    )


@case(1 - np.arange(1, 11) / 10)
def variably_dimensioned(x):
    total = np.arange(1.0, 11) @ (x - 1)
    return x - 1, total, total**2


@case([0.1] * 10, 0, 2.79506e-5, 4.21863e-5)
def trigonometric(x):
    return [10 - np.sum(np.cos(x)) + np.arange(1, 11) * (1 - np.cos(x)) - np.sin(x)]


@case([-1] * 20)
def broyden_tridiagonal(x):
    return [(3 - 2 * x) * x - (np.eye(20, k=-1) + 2 * np.eye(20, k=1)) @ x + 1]


@case(np.arange(1, 9) / 9, 3.51687e-3)
def chebyquad(x):
    residuals, previous, current = [], 1.0, 2 * x - 1
    for degree in range(1, 9):
        residuals.append(np.sum(current) / 8 + (0 if degree % 2 else 1 / (degree**2 - 1)))
        previous, current = current, 2 * (2 * x - 1) * current - previous
    return residuals
