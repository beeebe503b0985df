"""The problem every side is given, the answer it returns, and how that answer is scored."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

Array = NDArray[np.float64]
Matrix = Any  # A NumPy array or a SciPy sparse matrix.
Model = Literal["lasso", "l1 logistic", "l2 logistic"]
Layout = Literal["C", "F", "csc", "csr"]


class Fit(NamedTuple):
    coefficients: Matrix  # One row per penalty weight.
    intercepts: Any = 0.0  # One per penalty weight, or one for all.
    status: str = ""


@dataclass(frozen=True)
class Task:
    """Minimise a summed loss plus `mu * |x|_1` or `mu / 2 * |x|^2`, for each `mu` in `mus`."""

    model: Model
    design: Matrix
    response: Array  # Labels are -1 and 1.
    intercept: bool = False
    mus: tuple[float, ...] = (1.0,)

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
        """This task at fractions of mu_max, the least L1 weight whose solution is zero."""
        target, mean = (self.response, 0.0) if self.model == "lasso" else (self.response > 0, 0.5)
        residual = target - (target.mean() if self.intercept else mean)
        mu_max = np.abs(self.design.T @ residual).max()
        return replace(self, mus=tuple(float(mu_max * fraction) for fraction in fractions))

    def in_layout(self, layout: Layout) -> Self:
        """This task with its design in "C" or "F" order, or in "csc" or "csr" format."""
        if layout in ("C", "F"):
            return replace(self, design=np.asarray(self.design, order=layout))
        return replace(self, design=getattr(sparse, f"{layout}_matrix")(self.design))

    def objectives(self, coefficients: Array, intercepts: Array) -> Array:
        predictions = (self.design @ coefficients.T + intercepts).T
        if self.model == "lasso":
            loss = 0.5 * (predictions - self.response) ** 2
        else:
            loss = np.logaddexp(0, -self.response * predictions)
        penalty = 0.5 * coefficients**2 if self.model == "l2 logistic" else np.abs(coefficients)
        return np.asarray(loss.sum(axis=1) + np.array(self.mus) * penalty.sum(axis=1))

    def save(self, folder: Path) -> None:
        if self.is_sparse:
            sparse.save_npz(folder / "design.npz", self.design, compressed=False)
        else:
            np.save(folder / "design.npy", self.design)
        np.save(folder / "response.npy", self.response)
        facts = {"model": self.model, "intercept": self.intercept, "mus": self.mus}
        (folder / "task.json").write_text(json.dumps(facts | {"sparse": self.is_sparse}))

    @classmethod
    def load(cls, folder: Path) -> Self:
        facts = json.loads((folder / "task.json").read_text())
        if facts["sparse"]:
            design = sparse.load_npz(folder / "design.npz")
        else:
            design = np.load(folder / "design.npy")
        response = np.load(folder / "response.npy")
        return cls(facts["model"], design, response, facts["intercept"], tuple(facts["mus"]))
