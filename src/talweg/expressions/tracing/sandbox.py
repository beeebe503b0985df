"""A copy of a user's function that can be called with expressions and leave no mark.

The copy has its own globals, closure, lists and dictionaries, so a log or a cache that the function
keeps never receives an expression. In it, `math` and NumPy's converters let expressions through.
The original and the modules are not touched.
"""

import math
from collections import deque
from collections.abc import Callable
from functools import cache, partial, reduce
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from talweg.expressions.expression import Expression
from talweg.expressions.leaves import as_expression
from talweg.expressions.tracing.disguise import Disguise, disguised, revealed

_LIBRARIES = frozenset(["numpy", "scipy", "pandas", "talweg", "numba", "logging", "threading"])
_MODULES = "numpy", "math", "scipy", "scipy.stats"
_BUILTINS = {"float": float, "max": max, "min": min, "print": print}
_MOST_ITEMS, _DEEPEST = 64, 8
_SAME_IN_MATH = "exp expm1 log1p log2 log10 sqrt sin cos tan sinh cosh tanh fabs hypot"
_RENAMED_IN_MATH = {"atan": np.arctan, "pow": np.power, "log": np.log}


def _is_symbolic(value: Any) -> bool:
    if type(value) in (list, tuple):
        return any(map(_is_symbolic, value))
    if type(value) is np.ndarray:
        return bool(value.dtype == object)
    return isinstance(value, Expression | Disguise)


def _either(original: Any, symbolic: Callable[..., Any]) -> Any:
    def function(*args: Any, **options: Any) -> Any:
        return (symbolic if _is_symbolic(args) else original)(*args, **options)

    return function


def _converted(entrywise: bool, value: Any, dtype: Any = None, **_: Any) -> Any:
    if dtype is not None and np.dtype(dtype) not in (float, object):
        raise TypeError("Only double precision can be traced.")
    if entrywise:
        return np.array(value, object)
    expression = as_expression(revealed(value), "An array")
    return expression if isinstance(value, Expression) else disguised(expression)


def _allocated(original: Any, *args: Any, **options: Any) -> Any:
    array = original(*args, **options)
    return array.astype(object) if array.dtype == float else array


class _Total(np.ndarray[Any, Any]):
    """A new array of numbers, which `+= expression` replaces by the sum."""

    #: False for a view, through which the sum would have to reach another array.
    is_whole = False

    def __iadd__(self, other: Any) -> Any:  # type: ignore[misc]
        if self.is_whole and isinstance(other, Expression | Disguise):
            return np.array(self) + other
        return super().__iadd__(other)

    def __isub__(self, other: Any) -> Any:  # type: ignore[misc]
        if self.is_whole and isinstance(other, Expression | Disguise):
            return np.array(self) - other
        return super().__isub__(other)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else np.asarray(array)


def _total(original: Any, *args: Any, **options: Any) -> Any:
    array = original(*args, **options)
    if type(array) is not np.ndarray or array.dtype != float:
        return array
    total: Any = array.view(_Total)
    total.is_whole = True
    return total


class _Numeric:
    """One of SciPy's distributions. It would make an expression for each datum, and then fail."""

    def __init__(self, original: Any) -> None:
        self._original = original

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._original, name)
        return _Numeric(value) if type(value) is MethodType else value

    def __call__(self, *args: Any, **options: Any) -> Any:
        if _is_symbolic([*args, *options.values()]):
            raise TypeError("SciPy's distributions need numbers.")
        return self._original(*args, **options)


def _guarded(value: Any, stand_ins: dict[int, Any]) -> Any:
    """The stand-in for a library's module or object, if it has one."""
    if id(value) in stand_ins:
        return stand_ins[id(value)]
    if type(value) is ModuleType and value.__name__ in _MODULES:
        return _Module(value, stand_ins)
    is_distribution = type(value).__module__.startswith("scipy.stats") and hasattr(value, "ppf")
    return _Numeric(value) if is_distribution else value


@cache
def _stand_ins(entrywise: bool) -> dict[int, Any]:
    """By the identity of what they replace. `entrywise` is for arrays of scalar expressions."""
    table: dict[Any, Any] = {}
    for name in ("array", "asarray", "asanyarray", "ascontiguousarray", "asarray_chkfinite"):
        table[getattr(np, name)] = _either(getattr(np, name), partial(_converted, entrywise))
    for name in ("zeros", "ones", "full") if entrywise else ():
        table[getattr(np, name)] = partial(_allocated, getattr(np, name))
    if entrywise:
        table[np.empty] = table[np.zeros]
    for name in () if entrywise else ("zeros", "zeros_like", "full", "full_like"):
        table[getattr(np, name)] = partial(_total, getattr(np, name))
    same = {name: getattr(np, name) for name in _SAME_IN_MATH.split()}
    for name, ufunc in (same | _RENAMED_IN_MATH).items():
        table[getattr(math, name)] = _either(getattr(math, name), ufunc)
    table[math.fsum], table[print] = sum, lambda *_, **__: None
    table[float] = _either(float, lambda value: value)
    table[float].dtype = np.dtype(float)  # So that it still serves as `dtype=float`.
    table[max] = _either(max, lambda *a: np.max(*a) if len(a) == 1 else reduce(np.maximum, a))
    table[min] = _either(min, lambda *a: np.min(*a) if len(a) == 1 else reduce(np.minimum, a))
    return {id(original): stand_in for original, stand_in in table.items()}


class _Module:
    def __init__(self, module: ModuleType, stand_ins: dict[int, Any]) -> None:
        self._module, self._stand_ins = module, stand_ins

    def __getattr__(self, name: str) -> Any:
        return _guarded(getattr(self._module, name), self._stand_ins)


def _names(code: CodeType) -> set[str]:
    nested = [_names(each) for each in code.co_consts if isinstance(each, CodeType)]
    return set(code.co_names).union(*nested)


def _is_own(value: Any) -> bool:
    return str(getattr(value, "__module__", "")).partition(".")[0] not in _LIBRARIES


class Sandbox:
    """`copy` gives the stand-in for any object; most are their own."""

    def __init__(self, entrywise: bool) -> None:
        self.stand_ins = _stand_ins(entrywise)
        self.copies: dict[int, tuple[Any, Any]] = {}

    def copy(self, value: Any, depth: int = 0) -> Any:
        if (guarded := _guarded(value, self.stand_ins)) is not value:
            return guarded
        if id(value) in self.copies:
            return self.copies[id(value)][1]
        if depth > _DEEPEST:
            return value
        kind, inner = type(value), partial(self.copy, depth=depth + 1)
        if kind is FunctionType:
            return self._function(value, inner) if _is_own(value) else value
        if kind is MethodType:
            return MethodType(inner(value.__func__), inner(value.__self__))
        if kind is partial:
            return partial(inner(value.func), *inner(value.args), **inner(value.keywords))
        if kind in (list, tuple):
            items = map(inner, value) if len(value) <= _MOST_ITEMS else value
            return self._keep(value, kind(items))
        if isinstance(value, dict | set | deque):
            twin = self._keep(value, value.copy())
            for key in value if isinstance(value, dict) and len(value) <= _MOST_ITEMS else ():
                twin[key] = inner(value[key])  # type: ignore[index]
            return twin
        return self._instance(value, inner)

    def _keep(self, original: Any, twin: Any) -> Any:
        self.copies[id(original)] = original, twin
        return twin

    def _instance(self, value: Any, inner: Callable[[Any], Any]) -> Any:
        kind = type(value)
        plain = kind.__new__ is object.__new__ and not hasattr(kind, "__del__")  # type: ignore[comparison-overlap]
        if not (plain and _is_own(kind) and hasattr(value, "__dict__")):
            return value
        twin = self._keep(value, object.__new__(kind))
        vars(twin).update({name: inner(item) for name, item in vars(value).items()})
        return twin

    def _function(self, function: FunctionType, inner: Callable[[Any], Any]) -> FunctionType:
        scope, originals = dict(function.__globals__), function.__closure__ or ()
        fresh = [cell for cell in originals if id(cell) not in self.copies]
        for cell in fresh:
            self._keep(cell, CellType())
        cells = tuple(self.copies[id(cell)][1] for cell in originals)
        twin = self._keep(function, FunctionType(function.__code__, scope, closure=cells))
        for name in _names(function.__code__):
            if name in scope:
                scope[name] = inner(scope[name])
            elif name in _BUILTINS:
                scope[name] = inner(_BUILTINS[name])
        for cell in fresh:
            if cell != CellType():
                self.copies[id(cell)][1].cell_contents = inner(cell.cell_contents)
        twin.__defaults__ = inner(function.__defaults__)
        twin.__kwdefaults__ = inner(function.__kwdefaults__)
        vars(twin).update(inner(vars(function)))
        return twin
