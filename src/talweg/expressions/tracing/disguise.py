"""An expression that passes for an array of floats, for code that insists on one."""

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from talweg.expressions.expression import Expression

_NOTHING = np.array(np.nan)
#: Options that NumPy's methods pass on, with the values at which they change nothing.
_IDLE: dict[str, tuple[Any, ...]] = {
    "dtype": (None, float, np.float64),
    "out": (None,),
    "where": (True,),
}


def disguised(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(map(disguised, value))
    if not isinstance(value, Expression):
        return value
    array = np.broadcast_to(_NOTHING, value.shape).view(Disguise)
    array.expression = value
    return array


def revealed(value: Any) -> Any:
    if isinstance(value, Disguise):
        return value.expression
    if type(value) in (list, tuple):
        return type(value)(map(revealed, value))
    return value


def _through(function: Callable[..., Any], args: Any, options: dict[str, Any]) -> Any:
    kept = {
        name: revealed(value)
        for name, value in options.items()
        if not (name in _IDLE and value in _IDLE[name])
    }
    return disguised(function(*revealed(tuple(args)), **kept))


def _delegated(name: str) -> Callable[..., Any]:
    return lambda *args, **options: _through(getattr(Expression, name), args, options)


class Disguise(np.ndarray[Any, Any]):
    """Its memory holds NaN, so that whatever bypasses the expression spoils the trace visibly."""

    __array_priority__ = 2000
    expression: Expression

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        (target,) = options.pop("out", (None,))
        result = _through(getattr(ufunc, method), inputs, options)
        if target is None or not target.shape:
            return result
        if not isinstance(target, Disguise):
            raise TypeError("An array of numbers cannot hold an expression.")
        target.expression = revealed(result)
        return target

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        if function is np.result_type:
            return np.dtype(float)
        return _through(function, args, options)

    def __iter__(self) -> Any:
        return map(disguised, self.expression)

    def __float__(self) -> NoReturn:
        raise TypeError("An expression is not a number.")

    __bool__ = __int__ = __float__

    def astype(self, dtype: Any, *args: Any, **options: Any) -> Any:
        return _through(Expression.copy, [self], {"dtype": dtype})

    def item(self, *args: Any) -> Any:
        return self.reshape(())

    def tolist(self) -> Any:
        return list(self)


for _name in [
    *("__getitem__", "__pow__", "copy", "dot", "flatten", "ravel", "reshape", "squeeze"),
    *("transpose", "sum", "mean", "max", "min", "var", "std", "clip", "cumsum", "trace"),
]:
    setattr(Disguise, _name, _delegated(_name))
setattr(Disguise, "T", property(_delegated("transpose")))  # noqa: B010
