"""Tell the models that splitting is for, from the types of their functions and maps alone."""

from talweg.expressions.leaves import Variable
from talweg.functions.losses import Square
from talweg.functions.reductions import Norm
from talweg.linear.algebra import leaves_of
from talweg.linear.gradient import Gradient
from talweg.linear.maps import Entries, LinearMap
from talweg.linear.matrices import Sparse
from talweg.linear.operators import AlongAxis, Convolution, Operator
from talweg.linear.wavelets import Wavelet
from talweg.reformulate.affine import Affine, Call
from talweg.reformulate.model import Condition, Declined, Model
from talweg.reformulate.split.lowering import unit_cost

#: An operator with fewer entries than this is written out, for the routes that factorise.
_LARGE_OPERATOR = 4e6
#: Hand-written differences on fewer points than this might be anything, and factorise quickly.
_FEWEST_POINTS = 256
#: An axis no longer than this holds colours or coordinates, as for points in space.
_FEW = 4
_MOST_CALLS = 32
#: Beyond this many pixels, the general routes take many minutes and gigabytes to factorise.
_MOST_PIXELS = 100_000


def _is_large(linear: LinearMap) -> bool:
    inner = linear.inner if type(linear) is AlongAxis else linear
    if type(inner) is Convolution and len(inner.source) > 1:  # Its factors would fill in.
        return linear.shape[1] ** 2 > _LARGE_OPERATOR
    return type(inner) in (Operator, Convolution) and linear.stored_size() > _LARGE_OPERATOR


def _penalty_name(call: Call) -> str:
    """What a kink is called in imaging, if it is one of those."""
    for variable, linear in call.args[0].terms.items():
        is_image = isinstance(variable, Variable) and sum(n > _FEW for n in variable.shape) > 1
        for leaf in leaves_of(linear):
            if type(leaf) is Wavelet:
                return "wavelet sparsity"
            if type(leaf) is Gradient or (
                is_image and variable.size >= _FEWEST_POINTS and _is_difference(leaf)
            ):
                isotropic = isinstance(call.function, Norm)
                return f"{'isotropic' if isotropic else 'anisotropic'} total variation"
    return ""


def _is_difference(linear: LinearMap) -> bool:
    if not isinstance(linear, Entries | Sparse) or linear.stored_size() > 4 * linear.shape[0]:
        return False
    values = linear.entries().values
    return bool(abs(values.sum()) < 1e-9 * abs(values).sum())


def large_image(model: Model) -> str:
    """Why the general routes should not take the model unasked; empty if they may."""
    for call in model.calls:
        pixels = max((source.size for source in call.args[0].terms), default=0)
        is_large = min(pixels, model.layout.size) > _MOST_PIXELS
        if is_large and not call.function.facts.smooth and (name := _penalty_name(call)):
            return (
                f"{name} on {pixels:,} unknowns would take it many minutes and gigabytes. Write "
                "the penalty in the objective, beside squares, `huber` or `norm1` (for counts, "
                "weighted squares); or solve smaller tiles; or insist, by naming it as `method`"
            )
    return ""


def _is_ball(condition: Condition) -> bool:
    excess = condition.excess
    if condition.is_equality or excess.size > 1 or len(excess.terms) > 1:
        return False
    (call,) = excess.calls
    is_length = call.function == Norm(2.0) and call.size == 1
    return (is_length or isinstance(call.function, Square)) and not call.args[0].calls


def recognise(model: Model) -> str:
    """The model's name. Raises `Declined` unless splitting can solve it, and is the way to."""
    calls = model.objective.calls
    if len(calls) + len(model.conditions) > _MOST_CALLS:
        raise Declined("the model has too many separate terms")
    for call in calls:
        if call.args[0].calls or not (unit_cost(call.function) or call.function == Norm(2.0)):
            raise Declined(f"`{call.origin}` is not a square, kink or length of an affine argument")
    arguments: list[Affine] = [call.args[0] for call in calls]
    for condition in model.conditions:
        inner = condition.excess.calls
        if not condition.excess.terms or (inner and not _is_ball(condition)):
            raise Declined("a constraint is neither linear nor a limit on a length")
        arguments.append(inner[0].args[0] if inner else condition.excess)
    kinks = [call for call in calls if not call.function.facts.smooth]
    names = [name for name in dict.fromkeys(map(_penalty_name, kinks)) if name]
    leaves = [leaf for each in arguments for m in each.terms.values() for leaf in leaves_of(m)]
    if not names and not ((kinks or model.box is not None) and any(map(_is_large, leaves))):
        raise Declined("there is no total variation of an image, wavelet or large operator")
    name = " plus ".join(names) or ("a fit with kinks" if kinks else "a fit")
    for kind, words in (Convolution, "a convolution"), (Operator, "a linear operator"):
        if any(type(leaf) is kind for leaf in leaves):
            return f"{name} under {words}"
    return name
