"""The problem that every side is given, and the answer that it returns."""

import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

Array = NDArray[np.float64]
Matrix = Any  # A NumPy array or a SciPy sparse matrix.
Layout = Literal["C", "F", "csc", "csr"]


class Fit(NamedTuple):
    coefficients: Matrix  # One row for each of the task's `mus`; None if nothing was solved.
    intercepts: Any = 0.0  # One for each row, or one for all.
    status: str = ""


@dataclass
class Point:
    """What a model's formulas are written in: numbers, or a modelling library's variables."""

    task: "Task"
    x: Any
    c: Any
    mu: Any

    @cached_property
    def prediction(self) -> Any:
        product = self.task.design @ self.x
        return product + self.c if self.task.intercept else product

    @property
    def residual(self) -> Any:
        return self.prediction - self.task.response

    @property
    def margin(self) -> Any:
        return self.task.response * self.prediction


@dataclass(frozen=True)
class Model:
    """Formulas, given a library of atoms: talweg or CVXPY to solve, `numeric` to score."""

    name: str
    objective: Callable[[Any, Point], Any]
    constraints: Callable[[Any, Point], list[Any]] = lambda lib, at: []
    #: How far numbers are from meeting the constraints, relative to the size of their terms.
    violation: Callable[[Point], float] = lambda at: 0.0
    #: The unit in which rows give `mu`. For a penalty, the least weight whose solution is zero.
    mu_max: Callable[["Task"], float] | None = None


@dataclass(frozen=True)
class Task:
    """Minimise a model's objective on these data, for each `mu` in `mus`."""

    model: Model
    design: Matrix
    response: Array  # Two classes are -1 and 1; more are one indicator column each.
    costs: Array | None = None  # One for each coefficient.
    intercept: bool = False
    mus: tuple[float, ...] = (1.0,)

    @property
    def shape(self) -> tuple[int, ...]:
        """That of the coefficients."""
        return (self.design.shape[1], *self.response.shape[1:])

    @property
    def is_path(self) -> bool:
        return len(self.mus) > 1

    @property
    def is_sparse(self) -> bool:
        return bool(sparse.issparse(self.design))

    @property
    def mean_loss_mus(self) -> Array:
        """The same weights, for libraries that average the loss instead of summing it."""
        return np.array(self.mus) / len(self.response)

    def at(self, *fractions: float) -> Self:
        """This task at these multiples of the model's `mu_max`, or of 1 if it has none."""
        unit = self.model.mu_max(self) if self.model.mu_max else 1.0
        return replace(self, mus=tuple(float(unit * fraction) for fraction in fractions))

    def miniature(self) -> Self:
        """A corner of the data, enough to make a library import and compile what it needs."""
        rows, columns = slice(None, None, 1 + len(self.response) // 1_000), slice(100)
        design, response = self.design[rows, columns], self.response[rows].copy()
        costs = None if self.costs is None else self.costs[columns]
        return replace(self, design=design, response=response, costs=costs).at(0.1)

    def in_layout(self, layout: Layout) -> Self:
        """This task with its design in "C" or "F" order, or in "csc" or "csr" format."""
        if layout in ("C", "F"):
            return replace(self, design=np.asarray(self.design, order=layout))
        return replace(self, design=getattr(sparse, f"{layout}_matrix")(self.design))

    def points(self, coefficients: Array, intercepts: Array) -> list[Point]:
        """An answer, as one point for each `mu`."""
        count, outputs = len(self.mus), self.shape[1:]
        intercepts = np.broadcast_to(intercepts, (count, *outputs))
        # One product serves a whole path.
        products = self.design @ np.moveaxis(coefficients, 0, 1).reshape(self.shape[0], -1)
        predictions = np.moveaxis(products.reshape(-1, count, *outputs) + intercepts, 1, 0)
        points = [
            Point(self, *each) for each in zip(coefficients, intercepts, self.mus, strict=True)
        ]
        for point, prediction in zip(points, predictions, strict=True):
            point.prediction = prediction
        return points

    def save(self, folder: Path) -> None:
        """Not by pickle: the environments differ in their major version of NumPy."""
        arrays = {"response": self.response, "costs": self.costs}
        if self.is_sparse:
            sparse.save_npz(folder / "design.npz", self.design, compressed=False)
        else:
            arrays["design"] = self.design
        np.savez(folder / "arrays.npz", **{k: v for k, v in arrays.items() if v is not None})
        facts = {"intercept": self.intercept, "mus": self.mus}
        (folder / "task.json").write_text(json.dumps(facts))

    @classmethod
    def load(cls, folder: Path, model: Model) -> Self:
        facts = json.loads((folder / "task.json").read_text())
        with np.load(folder / "arrays.npz") as stored:
            arrays = dict(stored)
        if "design" not in arrays:
            arrays["design"] = sparse.load_npz(folder / "design.npz")
        return cls(model, **arrays, intercept=facts["intercept"], mus=tuple(facts["mus"]))
