"""The description of a regression model, apart from its data and the weight of its penalty."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any

from talweg.errors import ModelError

CLASSIFYING = ("logistic", "hinge", "squared_hinge", "crammer_singer")
LOSSES = (
    "squared",
    "absolute",
    "huber",
    "quantile",
    "epsilon_insensitive",
    "poisson",
    *CLASSIFYING,
)
PENALTIES = ("none", "l1", "l2", "elasticnet", "group", "sparse_group", "l0", "subset")
_SYNONYMS = {
    "squares": "squared",
    "squared_error": "squared",
    "absolute_error": "absolute",
    "log_loss": "logistic",
    "multinomial": "logistic",
    "lasso": "l1",
    "ridge": "l2",
    "elastic_net": "elasticnet",
    "group_lasso": "group",
    "sparse_group_lasso": "sparse_group",
    "best_subset": "subset",
}


@dataclass(frozen=True, eq=False)
class Specification:
    """Minimise the weighted mean of `loss`, plus alpha times `penalty`.

    Under the penalty "subset", alpha is instead the most groups that may be nonzero.
    """

    #: A name, or a function of the scores and the response that gives each row's loss.
    loss: str | Callable[[Any, Any], Any] = "squared"
    #: A name, or a function of the coefficients.
    penalty: str | Callable[[Any], Any] | None = "none"
    #: The L1 norm's share of "elasticnet" and "sparse_group".
    l1_ratio: float = 0.5
    quantile: float = 0.5
    #: Where the Huber loss turns linear, and the errors that "epsilon_insensitive" ignores.
    delta: float = 1.0
    epsilon: float = 0.0
    intercept: bool = True
    #: Whether the penalty is on the coefficients of columns scaled to unit variance.
    standardize: bool = False
    #: For each column: a label, a factor on its penalty, and bounds on its coefficient.
    groups: Any = None
    factors: Any = None
    lower: Any = None
    upper: Any = None
    #: SciPy's `LinearConstraint`s, or functions from the coefficients to constraints.
    constraints: Any = None
    #: If given, the intercept divided by this is penalised like a coefficient.
    intercept_scaling: float | None = None
    #: Whether the response holds classes. A loss that is not for classes sees them as -1 and 1.
    classifies: bool = False
    tol: float = 1e-6
    time_limit: float | None = None
    max_iter: int | None = None
    progress: bool | None = False

    def __post_init__(self) -> None:
        loss = _canonical(self.loss, "loss", LOSSES)
        penalty = _canonical("none" if self.penalty is None else self.penalty, "penalty", PENALTIES)
        classifies = self.classifies or loss in CLASSIFYING
        vars(self).update(loss=loss, penalty=penalty, classifies=classifies)
        if classifies and loss == "poisson":
            raise ModelError('The Poisson loss is for counts, not classes. Use "logistic".')
        check_number(self.l1_ratio, "l1_ratio", most=1.0)
        check_number(self.quantile, "quantile", most=1.0, strictly=True)
        check_number(self.delta, "delta", strictly=True)
        check_number(self.epsilon, "epsilon")
        if self.intercept_scaling is not None:
            check_number(self.intercept_scaling, "intercept_scaling", strictly=True)

    @property
    def is_restricted(self) -> bool:
        return not (self.lower is None and self.upper is None and self.constraints is None)

    @property
    def joins_classes(self) -> bool:
        """Whether one problem takes all the classes, and not each against the rest."""
        return self.loss in ("logistic", "crammer_singer")


def _canonical(given: Any, role: str, names: tuple[str, ...]) -> Any:
    if callable(given):
        return given
    name = str(given).lower().replace("-", "_")
    if (name := _SYNONYMS.get(name, name)) not in names:
        raise ModelError(f"There is no {role} {given!r}. Choose from {', '.join(names)}.")
    return name


def check_number(value: Any, name: str, most: float = math.inf, strictly: bool = False) -> None:
    """Refuse anything but a finite number from zero to `most`, or `strictly` between them."""
    if isinstance(value, float | int | Real) and math.isfinite(value):
        number = float(value)
        if 0 < number < most or (not strictly and number in (0, most)):
            return
    allowed = "above 0" if strictly else "at least 0"
    if most < math.inf:
        allowed += f" and {'below' if strictly else 'at most'} {most:g}"
    raise ModelError(f"`{name}` has to be a finite number, {allowed}, not {value!r}.")
