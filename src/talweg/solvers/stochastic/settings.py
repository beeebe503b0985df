"""The settings of the stochastic methods."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, ClassVar

import numpy as np

from talweg.errors import ModelError
from talweg.solvers.descent.settings import Rated, _is_number

ALGORITHMS = {
    "svrg": "proximal SVRG with importance sampling, certified by a duality gap",
    "saga": "proximal SAGA with importance sampling, certified by a duality gap",
    "sgd": "proximal stochastic gradient descent",
    "adam": "proximal Adam",
    "sample-average": "the mean over many batches, solved by the usual routes",
}
VARIANCE_REDUCED = "svrg", "saga"


@dataclass(frozen=True, eq=False)
class Stochastic(Rated):
    """Minimise a sum over rows a few rows at a time, or an expectation a batch at a time.

    `algorithm` is "svrg", "saga", "sgd", "adam" or "sample-average"; by default, the most accurate
    that applies. Without a `learning_rate`, steps are chosen from the data. `schedule` and `decay`
    are those of `GradientDescent`, counting epochs, or for an expectation batches. SGD and Adam
    run for `epochs` passes, and return an `average` of their iterates.

    For an expectation, `sampler(rng)` returns a dictionary of values for the parameters that hold
    a batch, or `stream` yields such dictionaries. At most `batches` are used to find the point,
    and `validation` others for an interval on its objective, at the level `confidence`.
    """

    route: ClassVar[str] = "stochastic"
    name: ClassVar[str] = "stochastic"

    algorithm: str | None = None
    batch_size: int | None = None
    epochs: int | None = None
    average: bool = True
    #: The decay of Adam's running means of the gradient and of its square.
    betas: tuple[float, float] = (0.9, 0.999)
    sampler: Callable[[np.random.Generator], Mapping[Any, Any]] | None = None
    stream: Iterable[Mapping[Any, Any]] | None = None
    batches: int | None = None
    validation: int = 200
    confidence: float = 0.95

    def __post_init__(self) -> None:
        super().__post_init__()
        known = self.algorithm in (None, *ALGORITHMS)
        self._require("algorithm", known, f"one of {', '.join(map(repr, ALGORITHMS))}")
        for setting, least in ("batch_size", 1), ("epochs", 1), ("batches", 1), ("validation", 2):
            count = getattr(self, setting)
            whole = (
                isinstance(count, Integral) and not isinstance(count, bool) and int(count) >= least
            )
            omitted = count is None and setting != "validation"
            self._require(setting, whole or omitted, f"a whole number, at least {least}")
        self._require("average", self.average in (True, False), "True or False")
        pair = isinstance(self.betas, tuple | list) and len(self.betas) == 2
        pair = pair and all(_is_number(beta) and 0 <= beta < 1 for beta in self.betas)
        self._require("betas", pair, "two numbers, at least 0 and less than 1")
        level = _is_number(self.confidence) and 0 < self.confidence < 1
        self._require("confidence", level, "between 0 and 1")
        drawn = self.sampler is None or callable(self.sampler)
        self._require("sampler", drawn, "a function of a random generator")
        listed = isinstance(self.stream, Iterable | None) and not isinstance(self.stream, Mapping)
        self._require("stream", listed, "an iterable of dictionaries, one for each batch")
        if fault := self._mismatch():
            raise ModelError(fault)

    def _mismatch(self) -> str:
        if self.sampler is not None and self.stream is not None:
            return "Give a `sampler` or a `stream`, not both."
        if self.prescribed and self.algorithm not in (None, "sgd", "adam"):
            return f'{self.algorithm!r} takes no learning rate. Leave it out, or use "sgd".'
        if not self.is_expectation:
            if self.batches is not None or self.algorithm == "sample-average":
                return '`batches` and "sample-average" need a `sampler` or a `stream`.'
        elif self.algorithm in VARIANCE_REDUCED:
            return f'{self.algorithm!r} needs a finite sum. Leave `algorithm` out, or use "sgd".'
        elif self.epochs is not None or self.batch_size is not None:
            return (
                "An expectation has no `epochs`, and its batches have the size of its parameters. "
                "Give `batches`, the number to use."
            )
        return ""

    @property
    def is_expectation(self) -> bool:
        return self.sampler is not None or self.stream is not None

    def using(self, algorithm: str) -> "Stochastic":
        """These settings, with `algorithm` unless they name one."""
        return self if self.algorithm else replace(self, algorithm=algorithm)

    def description(self) -> str:
        return ALGORITHMS[str(self.algorithm)]


#: The strings that stand for default settings.
NAMED = {"stochastic": Stochastic()} | {
    name: Stochastic(name) for name in (*VARIANCE_REDUCED, "sgd", "adam")
}
