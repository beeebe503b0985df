"""Exact derivatives of an expression, for users."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import scipy.sparse as sp

from talweg.arrays import Array
from talweg.derivatives.base import Evaluation
from talweg.errors import ModelError
from talweg.expressions import data
from talweg.expressions.leaves import Parameter, Variable, as_expression
from talweg.reformulate.model import Layout
from talweg.reformulate.normalise import Analysis, broadcast
from talweg.reformulate.smooth.lowering import differentiable
from talweg.results.result import Result


class Derivatives:
    """The derivatives of `expression`. Its structure is analysed once, for any number of points.

    Derivatives are taken with respect to the entries of `variables`, flat and end to end; by
    default those of the expression, in order of appearance. A point is such a flat vector, a
    dictionary {variable: value} or a result. Matrices are NumPy arrays if they are small or full,
    and else SciPy's CSR arrays. At a kink, the derivative is a subgradient.
    """

    def __init__(
        self,
        expression: Any,
        variables: Variable | Iterable[Variable] | None = None,
        *,
        parameters: Mapping[Parameter, Any] | None = None,
    ) -> None:
        self.expression = expression = as_expression(expression, "The expression")
        analysis = Analysis([expression])
        if variables is None:
            variables = analysis.variables
        self.variables = tuple([variables] if isinstance(variables, Variable) else variables)
        keys = {v.key for v in self.variables if isinstance(v, Variable)}
        if not keys or len(keys) < len(self.variables):
            raise ModelError(
                f"`variables` has to list distinct tw.Variables, not {self.variables}."
            )
        if others := [v.name for v in analysis.variables if v.key not in keys]:
            raise ModelError(
                f"`{expression}` also depends on {', '.join(others)}. List every variable, or make "
                "those that stay fixed a tw.Parameter."
            )
        layout = Layout(list(self.variables), ())
        analysis.check_designs()
        with np.errstate(all="ignore"):
            forms = analysis.run(analysis.values(parameters))
            form = broadcast(expression, forms, expression.shape, expression.size)
            self._rows = differentiable([form], layout)

    def _flat(self, point: Any, role: str) -> Array:
        if isinstance(point, Mapping | Result):
            try:
                parts = [v.fit(point[v], f"{role} for `{v.name}`") for v in self.variables]
            except KeyError as missing:
                raise ModelError(f"{role} has no value for `{missing.args[0]}`. Add it.") from None
            return np.concatenate(parts, axis=None)
        return _vector(point, self._rows.shape[1], role)

    def _at(self, point: Any) -> Evaluation:
        return self._rows.at(self._flat(point, "The point"))

    def _weights(self, weights: Any) -> Array:
        if weights is None and self.expression.size > 1:
            raise ModelError(
                f"`{self.expression}` has shape {self.expression.shape}. Give `weights` on its "
                "entries, reduce it to one number, or ask for its `jacobian`."
            )
        return _vector(1.0 if weights is None else weights, self.expression.size, "`weights`")

    @np.errstate(all="ignore")
    def value(self, point: Any) -> Any:
        return self._at(point).value.reshape(self.expression.shape).copy()[()]

    @np.errstate(all="ignore")
    def gradient(self, point: Any, weights: Any = None) -> Array:
        """The gradient of a number, or of the sum of weights * entries."""
        return self._at(point).gradient(self._weights(weights))

    @np.errstate(all="ignore")
    def jacobian(self, point: Any) -> Array | sp.csr_array:
        """One row for each entry of the expression, in C order."""
        return _plain(self._at(point).jacobian())

    @np.errstate(all="ignore")
    def jacobian_product(self, point: Any, direction: Any) -> Array:
        """jacobian @ direction, without writing the Jacobian out."""
        return np.array(self._at(point).tangent(self._flat(direction, "The direction")))

    @np.errstate(all="ignore")
    def hessian(self, point: Any, weights: Any = None) -> Array | sp.csr_array:
        """The Hessian of a number, or of the sum of weights * entries."""
        if self._rows.hessian_cost() == np.inf:
            raise ModelError(
                f"The Hessian of `{self.expression}` would have about "
                f"{self._rows.hessian_entries():.1e} entries. Use `hessian_product`."
            )
        return _plain(self._at(point).hessian(self._weights(weights)))

    @np.errstate(all="ignore")
    def hessian_product(self, point: Any, direction: Any, weights: Any = None) -> Array:
        """hessian @ direction, without writing the Hessian out."""
        product = self._at(point).hessian_product(self._weights(weights))
        return product(self._flat(direction, "The direction"))


def _vector(value: Any, size: int, role: str) -> Array:
    vector = data.dense(data.take(value, role, copy=True)[0]).ravel()
    if len(vector) != size:
        raise ModelError(f"{role} has {len(vector):,} entries, but needs {size:,}.")
    return vector


def _plain(matrix: Any) -> Array | sp.csr_array:
    return matrix if isinstance(matrix, np.ndarray) else sp.csr_array(matrix)
