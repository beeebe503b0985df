"""The losses that a curve fit knows by name."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from talweg.errors import ModelError
from talweg.expressions import atoms, shaping
from talweg.functions import robust
from talweg.functions.robust import RobustLoss


class Loss(NamedTuple):
    name: str
    #: The objective, from the residuals' expression and the scale.
    objective: Callable[[Any, float], Any]
    #: The same loss for the solver's direct use, if it is a robust one.
    function: RobustLoss | None = None
    #: The scale, in standard deviations, that keeps 95% efficiency on normal errors.
    tuning: float = 1.0

    @property
    def is_squares(self) -> bool:
        return self.name == "squares"

    @property
    def is_kinked(self) -> bool:
        return self.name in ("absolute", "minimax")


def _scaled(function: Callable[[Any], Any]) -> Callable[[Any, float], Any]:
    return lambda residuals, scale: scale**2 * shaping.sum(function(residuals / scale))


_LOSSES = {
    loss.name: loss
    for loss in (
        Loss("squares", lambda residuals, _: atoms.sum_squares(residuals)),
        Loss("huber", _scaled(lambda r: 2 * atoms.huber(r, 1.0)), robust.HuberLoss(), 1.345),
        Loss("soft_l1", _scaled(lambda r: 2 * np.sqrt(1 + r**2) - 2), robust.SoftL1Loss(), 1.287),
        Loss("cauchy", _scaled(lambda r: np.log1p(r**2)), robust.CauchyLoss(), 2.385),
        Loss("arctan", _scaled(lambda r: np.arctan(r**2)), robust.ArctanLoss(), 2.566),
        Loss("absolute", lambda residuals, _: atoms.norm1(residuals)),
        Loss("minimax", lambda residuals, _: atoms.norm_inf(residuals)),
    )
}
HUBER = _LOSSES["huber"]


def loss_of(loss: Any) -> Loss:
    if callable(loss):
        return Loss("the given function", lambda residuals, _: shaping.sum(loss(residuals)))
    name = "squares" if loss == "linear" else loss  # SciPy's name.
    if not isinstance(name, str) or name not in _LOSSES:
        raise ModelError(
            f"There is no loss {loss!r}. Choose from {', '.join(map(repr, _LOSSES))}, or pass a "
            "function of the residuals such as lambda r: tw.pinball(r, 0.9)."
        )
    return _LOSSES[name]


def typical_size(residuals: Any) -> float:
    """An estimate of the errors' standard deviation that outliers do not sway."""
    return 1.4826 * float(np.median(abs(residuals))) or float(np.mean(abs(residuals)))
