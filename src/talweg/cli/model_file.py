"""The saved model: versioned JSON that holds all that prediction needs."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from talweg import __version__
from talweg.arrays import Array
from talweg.errors import ModelError
from talweg.regression import CLASSIFYING, LOSSES
from talweg.tables import Encoding
from talweg.tables.table import quoted

#: Raised whenever an earlier release would misread a new file. Earlier formats stay readable.
FORMAT = 1
_KIND = "talweg model"
MOST_BYTES, _GLANCE = 10**9, 4096


@dataclass(frozen=True)
class Model:
    target: str
    loss: str
    #: The target's labels, if it has classes. With more than two, each has its own coefficients.
    classes: list[str] | None
    encoding: Encoding
    coefficients: Array
    intercept: Array

    def by_name(self) -> dict[str, Any]:
        """The intercept and the coefficients, as JSON."""

        def entry(values: Array) -> Any:
            numbers = (values + 0.0).tolist()  # No minus zero.
            return dict(zip(self.classes or (), numbers, strict=True)) if values.ndim else numbers

        named = zip(self.encoding.names, map(entry, self.coefficients), strict=True)
        return {"intercept": entry(self.intercept), "coefficients": dict(named)}


def dump(model: Model, summary: dict[str, Any]) -> bytes:
    """`summary` says how the fit went. It is for people, and is never read back."""
    document = {
        "kind": _KIND,
        "format": FORMAT,
        "written_by": __version__,
        "fit": summary,
        "target": model.target,
        "loss": model.loss,
        "classes": model.classes,
        **model.by_name(),
        "columns": model.encoding.to_json(),
    }
    return (json.dumps(document, indent=1, allow_nan=False) + "\n").encode()


def load(name: str) -> Model:
    with Path(name).open("rb") as stream:
        text = stream.read(_GLANCE)
        if b"{" in text:  # A large table that was named by mistake is not read to its end.
            text += stream.read(MOST_BYTES)
    if len(text) > MOST_BYTES:
        raise ModelError(f"{name} is not a saved model: those have at most {MOST_BYTES:,} bytes.")
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as fault:
        raise ModelError(
            f"{name} is damaged, or is not a saved model: it is not valid JSON ({fault}). "
            "Give the model before the table, or save it again with `talweg fit --save`."
        ) from None
    if not isinstance(document, dict) or document.get("kind") != _KIND:
        raise ModelError(f"{name} is not a saved model. Write one with `talweg fit --save`.")
    version = document.get("format")
    if isinstance(version, int) and version > FORMAT:
        raise ModelError(
            f"{name} has format {version}, from a newer version of talweg. This one reads formats "
            f"up to {FORMAT}: upgrade it, or fit the model again."
        )
    try:
        return _model(document)
    except (ValueError, TypeError, KeyError, OverflowError) as fault:
        cause = str(fault).rstrip(".")
        if isinstance(fault, KeyError):
            cause = f"{quoted(fault.args[0])} is missing"
        raise ModelError(f"{name} is damaged: {cause}. Fit the model again.") from None


def _model(document: dict[str, Any]) -> Model:
    target, loss, classes = document["target"], document["loss"], document["classes"]
    _expect(document["format"] == FORMAT, "the format is not known")
    _expect(isinstance(target, str) and loss in LOSSES, "the target or the loss is not known")
    if loss in CLASSIFYING:
        are_labels = isinstance(classes, list) and all(isinstance(each, str) for each in classes)
        _expect(are_labels and len(set(classes)) == len(classes) > 1, "the classes are not labels")
    else:
        _expect(classes is None, "there are classes, but the loss is for numbers")
    encoding, named = Encoding.from_json(document["columns"]), document["coefficients"]
    is_whole = isinstance(named, dict) and len(named) == len(encoding.names) > 0
    _expect(is_whole, "the coefficients do not match the columns")

    def numbers(entry: Any) -> Any:
        return [_number(entry[each]) for each in classes] if many else _number(entry)

    many = classes is not None and len(classes) > 2
    coefficients = np.array([numbers(named[name]) for name in encoding.names])
    intercept = np.array(numbers(document["intercept"]))
    return Model(target, loss, classes, encoding, coefficients, intercept)


def _number(entry: Any) -> float:
    is_number = type(entry) in (int, float) and np.isfinite(float(entry))
    _expect(is_number, "a coefficient is not a finite number")
    return float(entry)


def _expect(condition: Any, fault: str) -> None:
    if not condition:
        raise ValueError(fault)
