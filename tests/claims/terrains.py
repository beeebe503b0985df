"""Small nonconvex models in natural units, with starts at which solvers are easily misled."""

import numpy as np

from .neighbourhood import Twin


def pick(rng, *options):
    return options[rng.integers(len(options))]


def _rotation(rng, size):
    return pick(rng, np.eye(size), np.linalg.qr(rng.standard_normal((size, size)))[0])


def _symmetric(rng, size):
    turn = _rotation(rng, size)
    values = pick(rng, rng.standard_normal(size), rng.integers(-1, 2, size))
    return turn * values @ turn.T


def _start(rng, size):
    """Zeros and ties are often stationary. Specks are what an earlier solve leaves for zeros."""
    plain = rng.standard_normal(size)
    specks = np.where(rng.random(size) < 0.5, plain, plain * 10 ** -rng.uniform(15, 60))
    return pick(rng, plain, plain, 3 * plain, np.zeros(size), np.ones(size), specks)


def _square(rng, size):
    """A smooth indefinite function, with or without a slope at the origin."""
    matrix, tilt = _symmetric(rng, size), rng.standard_normal(size) * rng.integers(2)
    wave, shift = rng.standard_normal(size), pick(rng, 0.0, 0.0, 1.0, 100.0)
    return pick(
        rng,
        lambda z: z @ matrix @ z + tilt @ z + shift,
        lambda z: np.sum(z * (matrix @ z + tilt)) + np.cos(wave @ z),
        lambda z: z @ (matrix @ z) + (wave @ z) ** 3 / 3 + tilt @ z,
    )


def wells(rng, size):
    inner, mix = _square(rng, size), _rotation(rng, size)
    return Twin("wells", lambda z: inner(z) + np.sum((mix @ z) ** 4), _start(rng, size))


def waves(rng, size):
    rates = rng.standard_normal((size + rng.integers(-1, 2) or 1, size))
    weight, phases = pick(rng, 0.0, 0.1), rng.uniform(0, 6, len(rates)) * rng.integers(2)
    return Twin(
        "waves",
        lambda z: np.sum(np.cos(rates @ z + phases)) + weight * (z @ z),
        _start(rng, size),
        widest=1.0,
    )


_DEGENERATE = {
    "inflection": lambda u, v: u**3 + v**2,
    "fifth power": lambda u, v: u**5 + v**4,
    "flat maximum": lambda u, v: v**2 - u**4,
    "flat minimum": lambda u, v: u**4 + v**6,
    "monkey saddle": lambda u, v: u**3 - 3 * u * v**2,
    "Peano": lambda u, v: (v - u**2) * (v - 2 * u**2),
    "narrow cone": lambda u, v: u**4 + v**4 - 2.2 * u**2 * v**2,
    "axes": lambda u, v: u**2 * v**2,
    "umbrella": lambda u, v: u**2 * v,
    "ring": lambda u, v: (u**2 + v**2 - 1) ** 2,
    "product": lambda u, v: (u * v - 1) ** 2,
    "parabola": lambda u, v: (v - u**2) ** 2 + u**3 / 10,
}


def degenerate(rng, size):
    size, name = max(size, 2), pick(rng, *_DEGENERATE)
    turn, centre = _rotation(rng, size), pick(rng, np.zeros(size), rng.standard_normal(size))
    shift, confined = pick(rng, 0.0, 0.0, 1.0), rng.random() < 0.7

    def objective(z):
        u = turn @ (z - centre)
        value = _DEGENERATE[name](u[0], u[1]) + sum(u[k] ** 2 for k in range(2, size)) + shift
        return value + u[0] ** 8 + u[1] ** 8 if confined else value

    start = pick(rng, centre, centre + 0.3 * rng.standard_normal(size), _start(rng, size))
    return Twin(name, objective, start, bounded=confined)


_FADING = {
    "exp": lambda u: np.exp(-u),
    "tanh": np.tanh,
    "arctan": np.arctan,
    "bell": lambda u: np.exp(-(u**2)),
    "Lorentzian": lambda u: 1 / (1 + u**2),
    "sigmoid": lambda u: 1 / (1 + np.exp(u)),
    "squared sigmoid": lambda u: (1 / (1 + np.exp(u)) - 1) ** 2,
    "hyperbola": lambda u: np.sqrt(1 + u**2) - u,
}


def asymptote(rng, size):
    name, turn, centre = pick(rng, *_FADING), _rotation(rng, size), rng.standard_normal(size)
    shift, bend = pick(rng, 0.0, 1.0), pick(rng, 0.0, 0.0, 1.0)

    def objective(z):
        u = turn @ z
        rest = sum((u[k] - centre[k] - bend * np.tanh(u[0])) ** 2 for k in range(1, size))
        return _FADING[name](u[0]) + rest + shift

    return Twin(name, objective, _start(rng, size) * pick(rng, 1, 10), has_minimum=False)


def boxed(rng, size):
    """Some bounds pass through the stationary point at the origin, and some fix a coordinate."""
    lower, upper = -rng.integers(0, 3, size).astype(float), rng.integers(0, 3, size).astype(float)
    upper[0] += 1
    return Twin("box", _square(rng, size), np.clip(_start(rng, size), lower, upper), lower, upper)


def edge(rng, size):
    """Slopes or values are infinite where the domain ends."""
    target, mix = rng.standard_normal(size), rng.standard_normal((size + 1, size))
    name, term = pick(
        rng,
        ("sqrt", np.sqrt),
        ("minus sqrt", lambda z: -np.sqrt(z)),
        ("power 0.3", lambda z: z**0.3),
        ("power 1.5", lambda z: -(z**1.5)),
        ("log", lambda z: np.sin(z) - np.log(z)),
        ("reciprocal", lambda z: np.cos(z) + 1 / z),
    )
    at_edge = name in ("sqrt", "minus sqrt", "power 0.3", "power 1.5") and rng.random() < 0.3
    return Twin(
        name,
        lambda z: np.sum((mix @ (z - target)) ** 2) + np.sum(term(z)),
        rng.uniform(0.1, 2, size) * (rng.random(size) < 0.5 if at_edge else 1),
        0.0 if name not in ("minus sqrt", "log") or at_edge or rng.integers(2) else -np.inf,
        smooth=False,
    )


def kinked(rng, size):
    first, second, mix = _square(rng, size), _square(rng, size), _rotation(rng, size)
    centre = rng.standard_normal(size) * rng.integers(2)
    name, term = pick(
        rng,
        ("abs", lambda z: abs(first(z) - 0.5)),
        ("minus abs", lambda z: first(z) - np.sum(abs(mix @ z - centre))),
        ("maximum", lambda z: np.maximum(first(z), second(z))),
        ("minimum", lambda z: np.minimum(first(z), second(z))),
        ("L1", lambda z: first(z) + np.sum(abs(z - centre))),
        ("norm", lambda z: first(z) + np.linalg.norm(z - centre)),
        ("largest", lambda z: first(z) + np.max(abs(mix @ z - centre))),
        ("hinge", lambda z: np.sum(np.maximum(np.sin(mix @ z) - centre, 0))),
        ("both", lambda z: np.sum(abs(z)) - 1.2 * abs(np.sum(z)) + first(z)),
    )
    return Twin(name, lambda z: term(z) + np.sum(z**4) / 4, _start(rng, size), smooth=False)


def constrained(rng, size):
    """Rows pass through or near a known point, and may repeat, touch or oppose each other."""
    size = max(size, 2)
    known = pick(rng, np.zeros(size), rng.standard_normal(size) / 2, rng.standard_normal(size) / 2)

    def row(slack=0.0):
        normal = pick(rng, rng.standard_normal(size), np.eye(size)[rng.integers(size)])
        matrix = _symmetric(rng, size)
        shape = pick(
            rng,
            lambda z: normal @ z,
            lambda z: z @ matrix @ z + normal @ z,
            lambda z: -np.sum((z - normal) ** 2),
            lambda z: np.sum((z - normal) ** 2),
            lambda z: np.sin(normal @ z) + z[0] * z[1],
        )
        level = shape(known) + slack
        return lambda z: shape(z) - level

    unequal = [row(pick(rng, 0.0, 0.5)) for _ in range(rng.integers(0, 4))]
    equal = [row() for _ in range(rng.integers(0, min(size, 3)))]
    kind = pick(rng, "plain", "plain", "plain", "repeated", "opposed", "complementary", "empty")
    if kind == "repeated":
        unequal, equal = unequal * 2, equal * 2
    elif kind == "opposed":
        both = row()
        unequal += [both, lambda z: -both(z)]
    elif kind == "complementary":
        equal = [lambda z: (z[0] - known[0]) * (z[1] - known[1])]
    elif kind == "empty":
        unequal += [pick(rng, lambda z: 20.0 - z @ z, lambda z: 10.0 - np.sum(z))]
    unequal += [lambda z: z @ z - 9.0 - known @ known / 10]
    twin = Twin(f"{kind} rows", _square(rng, size), pick(rng, known, _start(rng, size)))
    twin.inequalities, twin.equalities, twin.feasible = unequal, equal, kind != "empty"
    if rng.random() < 0.3:
        twin.lower = known - rng.integers(0, 2, size)
        twin.start = np.maximum(twin.start, twin.lower)
    return twin


def sphere(rng, size):
    size = max(size, 2)
    inner, weight = _square(rng, size), pick(rng, 0.0, 1.0, -1.0)
    start = pick(rng, np.eye(size)[0], np.ones(size) / size**0.5, _start(rng, size))
    return Twin(
        "sphere",
        (lambda z: inner(z) + weight * np.sum(z**4)) if weight else inner,
        start,
        equalities=[pick(rng, lambda z: z @ z - 1, lambda z: np.sum(z**2) - 1)],
    )


SMOOTH = wells, waves, degenerate, degenerate, asymptote, boxed, edge
ROUGH = kinked, constrained, constrained, sphere
