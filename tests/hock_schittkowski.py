"""Hock and Schittkowski's problems, read from formulas by walking their syntax trees."""

import ast
import json
import operator

import numpy as np
from reference import DATA

import talweg as tw

_FILE = DATA / "hock-schittkowski.json"
PROBLEMS = {p["name"]: p for p in json.loads(_FILE.read_text())} if _FILE.exists() else {}
_OPERATORS = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_FUNCTIONS = {"sin": np.sin, "sqrt": np.sqrt, "log": np.log, "exp": np.exp}


def formula(text, x):
    """The value of a formula in x[0], x[1], ..., which are numbers or expressions."""

    def walk(node):
        match node:
            case ast.Constant(value):
                return float(value)
            case ast.Subscript(ast.Name("x"), ast.Constant(index)):
                return x[index]
            case ast.UnaryOp(op, operand):
                return _OPERATORS[type(op)](walk(operand))
            case ast.BinOp(left, op, right):
                return _OPERATORS[type(op)](walk(left), walk(right))
            case ast.Call(ast.Name(name), [argument]):
                return _FUNCTIONS[name](walk(argument))
        raise ValueError(ast.dump(node))

    return walk(ast.parse(text, mode="eval").body)


def bounds(data):
    sides = ("lower", -np.inf), ("upper", np.inf)
    return [np.array([far if b is None else b for b in data[side]], float) for side, far in sides]


def build(data, start=None, units=None):
    """The problem, and x. `units` is a generator that rescales every variable and formula."""

    def unit(size=None):
        return np.ones(size or ()) if units is None else 10.0 ** units.uniform(-9, 9, size)

    scales, factor = unit(data["n"]), float(unit())
    lower, upper = bounds(data)
    start = np.array(data["x0"] if start is None else start)
    v = tw.Variable(data["n"], lower=lower / scales, upper=upper / scales, start=start / scales)
    x = v * scales
    constraints = [unit() * formula(text, x) == 0 for text in data["eq"]]
    constraints += [unit() * formula(text, x) >= 0 for text in data["ineq"]]
    return tw.Problem(factor * formula(data["objective"], x), subject_to=constraints), x
