"""The user's function: its parameters, and the way in which it takes them."""

import inspect
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from talweg.arrays import Array
from talweg.errors import ModelError
from talweg.expressions import data
from talweg.results.result import Slot

#: How NumPy complains of an array where one number was expected.
_WANTS_ONE_NUMBER = re.compile("converted to Python scalars|truth value of an array")
_POSITIONAL = inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD


class Curve(NamedTuple):
    """A function of predictors and of one value for each of `slots`."""

    function: Callable[..., Any]
    slots: tuple[Slot, ...]
    #: "positions": f(x, a, b) or f(x, vector); "keywords": f(x, a=a); "mapping": f(x, {"a": a}).
    style: str
    #: Whether it takes one point at a time, as with `math.exp(x)` or `if x < edge`.
    pointwise: bool = False

    def __call__(self, x: Any, values: Sequence[Any]) -> Any:
        if self.pointwise and np.ndim(x):
            return [self(each, values) for each in x]
        x = _private(x)
        if self.style == "positions":
            return self.function(x, *values)
        named = {slot.name: value for slot, value in zip(self.slots, values, strict=True)}
        return self.function(x, **named) if self.style == "keywords" else self.function(x, named)

    def split(self, flat: Array) -> list[Any]:
        return [flat[s : s + size].reshape(shape).copy()[()] for _, s, size, shape in self.slots]

    def numbers(self, x: Any, flat: Array) -> Array:
        """The prediction. Overflow at a trial point is no cause for a warning."""
        with np.errstate(all="ignore"):
            returned = self(x, self.split(flat))
        prediction = np.asarray(returned)
        if prediction.dtype.kind == "c" and not prediction.imag.any():
            prediction = prediction.real
        if returned is None or prediction.dtype.kind not in "fiubO":
            what = "None" if returned is None else f"{prediction.dtype} values"
            raise ModelError(f"The model returned {what}. It has to return real predictions.")
        return prediction.astype(float, copy=False)

    @property
    def names(self) -> list[str]:
        """One for each coordinate."""
        return [
            f"{slot.name}{list(index) if index else ''}"
            for slot in self.slots
            for index in np.ndindex(slot.shape)
        ]


def _private(x: Any) -> Any:
    """A model that writes `x -= centre` must not change what the next call sees."""
    if isinstance(x, tuple):
        return tuple(map(_private, x))
    if isinstance(x, dict):
        return {name: _private(column) for name, column in x.items()}
    return x.copy() if isinstance(x, np.ndarray) else x


def numbers(value: Any, role: str, *, infinite: bool = False) -> Array:
    """A checked copy, in double precision."""
    return data.dense(data.take(value, role, infinite=infinite, copy=True)[0])


class Setup(NamedTuple):
    curve: Curve
    #: The lower and the upper bounds, as two rows; a start within them; the prediction there.
    limits: Array
    start: Array
    prediction: Array


def bind(function: Callable[..., Any], x: Any, start: Any, bounds: Any, fixed: list[str]) -> Setup:
    """Work out from the signature and from `start` how to call the function, and call it."""
    if not callable(function):
        raise ModelError(
            f"The model has to be a function such as model(x, a, b), not {function!r}."
        )
    if hasattr(start, "keys"):
        readings = list(_by_name(function, dict(start)))
    else:
        readings = list(_by_position(function, np.atleast_1d(numbers(start, "`start`"))))
    errors: list[Exception] = []
    for style, values in readings:
        slots, first = [], 0
        for name, value in values.items():
            slots.append(Slot(name, first, value.size, value.shape))
            first += value.size
        curve = Curve(function, tuple(slots), style)
        flat = np.concatenate(list(values.values()), axis=None)
        limits = _limits(curve, flat, bounds, fixed)
        if bounds is not None:
            flat = np.clip(flat, *limits)
        for each in curve, curve._replace(pointwise=True):
            try:
                return Setup(each, limits, flat, each.numbers(x, flat))
            except (TypeError, IndexError, ValueError) as error:
                errors.append(error)
                if not (isinstance(x, np.ndarray) and _WANTS_ONE_NUMBER.search(str(error))):
                    break
    raise errors[0]


class _Signature(NamedTuple):
    """What follows the predictors."""

    positional: list[str]
    required: list[str]
    keywords: list[str]
    #: The name in *args, and whether there is **kwargs.
    rest: str | None
    takes_any: bool

    @staticmethod
    def of(function: Callable[..., Any]) -> "_Signature":
        try:
            listed = list(inspect.signature(function).parameters.values())
        except ValueError:  # Compiled functions may not have one.
            return _Signature([], [], [], "p", True)
        if listed and listed[0].kind in _POSITIONAL:
            del listed[0]
        named = [p for p in listed if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        return _Signature(
            [p.name for p in named if p.kind in _POSITIONAL],
            [p.name for p in named if p.default is p.empty],
            [p.name for p in named],
            next((p.name for p in listed if p.kind == p.VAR_POSITIONAL), None),
            any(p.kind == p.VAR_KEYWORD for p in listed),
        )


def _by_position(function: Any, start: Array) -> Iterator[tuple[str, Mapping[str, Array]]]:
    positional, required, _, rest, _ = _Signature.of(function)
    count = len(start)
    separate = len(required) <= count and (count <= len(positional) or rest is not None)
    together = len(required) <= 1 and bool(positional or rest)
    if not (separate or together):
        raise ModelError(
            f"`start` has {count} values, but after the predictors the model takes "
            f"{len(positional)}: {', '.join(positional) or 'none'}. Give one value for each."
        )
    if separate:
        names = positional[:count] + [f"{rest}[{i}]" for i in range(count - len(positional))]
        yield "positions", dict(zip(names, start, strict=True))
    if together:
        yield "positions", {(positional or [str(rest)])[0]: start}


def _by_name(function: Any, start: dict[Any, Any]) -> Iterator[tuple[str, Mapping[str, Array]]]:
    positional, required, keywords, _, takes_any = _Signature.of(function)
    if not start:
        raise ModelError("`start` is empty. Give a starting value for each parameter.")
    values = {str(name): numbers(value, f"The start of `{name}`") for name, value in start.items()}
    unknown = [] if takes_any else [name for name in values if name not in keywords]
    missing = [name for name in required if name not in values]
    if not (unknown or missing):
        ordered = {name: values[name] for name in keywords if name in values} | values
        yield "positions" if list(ordered) == positional[: len(ordered)] else "keywords", ordered
    elif len(required) == 1 and missing and len(unknown) == len(values):
        yield "mapping", values
    else:
        faults = [f"has no value for `{name}`" for name in missing]
        faults += [f"names `{name}`, which the model does not take" for name in unknown]
        raise ModelError(
            f"`start` {' and '.join(faults)}. The model's parameters are: {', '.join(keywords)}."
        )


def _limits(curve: Curve, start: Array, bounds: Any, fixed: list[str]) -> Array:
    limits = np.repeat([[-np.inf], [np.inf]], len(start), axis=1)
    if bounds is None and not fixed:
        return limits
    if hasattr(bounds, "lb"):
        bounds = bounds.lb, bounds.ub
    if isinstance(bounds, Mapping):
        for name, pair in bounds.items():
            _set_limits(limits[:, _span(curve, name, "bounds")], pair, f"The bounds of `{name}`")
    elif bounds is not None:
        _set_limits(limits, bounds, "`bounds`")
    for name in fixed:
        span = _span(curve, name, "fixed")
        limits[:, span] = start[span]
    if (empty := ~(limits[0] <= limits[1]) | (limits[0] == np.inf) | (limits[1] == -np.inf)).any():
        first = int(empty.argmax())
        raise ModelError(
            f"No value of `{curve.names[first]}` lies from {limits[0, first]:g} to "
            f"{limits[1, first]:g}. `bounds` is (lower bounds, upper bounds), or a dictionary."
        )
    return limits


def _span(curve: Curve, name: str, option: str) -> slice:
    for slot in curve.slots:
        if slot.name == name:
            return slice(slot.start, slot.start + slot.size)
    if name not in (names := curve.names):
        raise ModelError(f"`{option}` names `{name}`, but the parameters are: {', '.join(names)}.")
    return slice(names.index(name), names.index(name) + 1)


def _set_limits(limits: Array, pair: Any, role: str) -> None:
    count = limits.shape[1]
    advice = (
        f"{role} has to be a pair (lower, upper), each of which is None, a number, or {count} "
        'of them. By name, write bounds={"a": (0, None)}.'
    )
    if not isinstance(pair, Sequence | np.ndarray) or len(pair) != 2:
        raise ModelError(advice)
    for side, given, default in zip(limits, pair, (-np.inf, np.inf), strict=True):
        listed = [default if each is None else each for each in np.ravel(given)]
        if len(listed) not in (1, count):
            raise ModelError(advice)
        side[:] = numbers(listed, role, infinite=True)
