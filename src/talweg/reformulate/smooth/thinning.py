"""An objective with each of its long sums cut down to a sample of the terms."""

import numpy as np

from talweg.forms.smooth import Smooth
from talweg.linear import algebra
from talweg.linear.matrices import Dense
from talweg.reformulate.affine import Affine, Call, weights_of
from talweg.reformulate.model import Model, limits
from talweg.reformulate.smooth.lowering import differentiable
from talweg.reformulate.smooth.sampling import sample_of


def thinned(model: Model) -> Smooth | None:
    """None if no sum is long enough. Terms without weight are never evaluated."""
    terms, is_thinned = dict(model.objective.terms), False
    for source, linear in terms.items():
        # A linear term such as y @ X @ w has to keep the same rows as the terms it balances.
        row, *rest = algebra.factors_of(linear) if type(source) is not Call else (linear,)
        length = row.shape[1]
        if (index := sample_of(length, model.layout.size)) is not None:
            weights = np.zeros(length)
            weights[index] = weights_of(row)[index] * (length / len(index))
            row = Dense(weights[None])
            terms[source] = Dense(weights_of(algebra.chain((row, *rest)))[None]) if rest else row
            is_thinned |= type(source) is Call
    if not is_thinned:
        return None
    sample = Affine(terms, model.objective.offset, 1)
    return Smooth(differentiable([sample], model.layout), np.zeros(0, bool), *limits(model))
