"""Write a model for talweg, in one of its spellings and with its data in one of many formats."""

from functools import partial

import numpy as np
import scipy.sparse as sp

import talweg as tw

from . import atoms
from .data import pick


class Written:
    def __init__(self, model, rng, *, is_path=False, in_blocks=False):
        self.model, self.rng, self.in_blocks = model, rng, in_blocks
        self.variables = [
            tw.Variable(shape, lower=_bound(model.lower[span], shape), upper=_bound(upper, shape))
            for shape, span in zip(model.shapes, model.spans, strict=True)
            for upper in [model.upper[span]]
        ]
        self.definitions = []
        terms = [
            self._term(term, may_define=model.is_convex and not in_blocks) for term in model.terms
        ]
        #: A path sweeps this factor on the last term.
        self.factor = tw.Parameter(1.0) if is_path else None
        terms[-1] = self.factor * terms[-1] if is_path else terms[-1]
        objective = sum(terms[i] for i in rng.permutation(len(terms)))
        self.constraints = [self._constraint(each) for each in model.constraints]
        self.sense = pick(rng, 1, 1, 1, -1)
        goal = {"minimize": objective} if self.sense > 0 else {"maximize": -objective}
        self.problem = tw.Problem(**goal, subject_to=self.constraints + self.definitions)

    def flat(self, read):
        """`read(variable)` for each, end to end."""
        return np.concatenate([read(variable) for variable in self.variables], axis=None)

    def _stored(self, matrix):
        narrow = pick(self.rng, np.float64, np.float32, np.int32)
        with np.errstate(all="ignore"):
            if (matrix.astype(narrow) == matrix).all():
                matrix = matrix.astype(narrow)
        layouts = np.ascontiguousarray, np.asfortranarray
        return pick(self.rng, *layouts, *layouts, sp.csr_array, sp.csc_matrix)(matrix)

    def _product(self, block, variable):
        """block @ variable, written as people write the maps that have names."""
        if not variable.shape:
            return block[:, 0] * variable
        flat, order = variable.ravel(), variable.size - len(block)
        if order >= 0 and (not self.model.is_convex or self.rng.random() < 0.9):
            identity = np.eye(variable.size)
            if order < 4 and np.array_equal(block, np.diff(identity, order, axis=0)):
                return tw.diff(flat, order) if order else flat
            places = abs(block).argmax(axis=1)
            for sign in 1, -1:
                if np.array_equal(block, sign * identity[places]):
                    return sign * flat[places]
        if len(variable.shape) == 2:
            width = variable.shape[1]
            if np.array_equal(np.kron(block[::width, ::width], np.eye(width)), block):
                return (self._stored(block[::width, ::width]) @ variable).ravel()
        return self._stored(block) @ flat

    def _blockwise(self, term):
        """The design in blocks of uneven length, some of them empty."""
        cuts = np.sort(self.rng.integers(len(term.matrix) + 1, size=self.rng.integers(4)))
        blocks = np.split(term.matrix[:, self.model.spans[0]], cuts)
        readers = [partial(tuple, [self._stored(block)]) for block in blocks]
        (design,) = tw.row_blocks(readers, list(map(len, blocks)), [blocks[0].shape[1:]])
        return sum((term.matrix[:, -1] * c for c in self.variables[1:]), design @ self.variables[0])

    def _linear(self, term):
        """Every variable occurs in the first term, if only times zero."""
        if self.in_blocks and term is self.model.terms[0]:
            return self._blockwise(term)
        pairs = zip(self.model.spans, self.variables, strict=True)
        return sum(
            self._product(term.matrix[:, span], variable)
            for span, variable in pairs
            if term.matrix[:, span].any() or not span.start or term is self.model.terms[0]
        )

    def _term(self, term, may_define=False):
        rng, atom, argument = self.rng, term.atom, self._linear(term)
        if term.offset.any():
            argument = argument + term.offset
        may_define &= len(term.matrix) < 100 and not term.is_rigid
        if may_define and rng.random() < 0.04:
            copy = tw.Variable(argument.shape)
            self.definitions.append(copy == argument)
            argument = copy
        argument = argument.reshape(term.shape) if len(term.shape) > 1 else argument
        weight = np.ravel(term.weight)
        if may_define and atom in (atoms.ABS, atoms.HINGE) and rng.random() < 0.08:
            slack = tw.Variable(argument.shape)
            self.definitions += [
                slack >= argument,
                slack >= (-argument if atom is atoms.ABS else 0),
            ]
            return tw.sum(weight * slack)
        if np.ptp(weight) == 0 and atom.whole and (not atom.entrywise or rng.random() < 0.6):
            return weight[0] * pick(rng, *atom.whole)(argument, term.setting)
        costs = pick(rng, *atom.entrywise)(argument, term.setting)
        if np.ptp(weight) == 0:
            return weight[0] * tw.sum(costs)
        return weight @ costs if rng.random() < 0.5 else np.sum(costs * weight)

    def _constraint(self, constraint):
        if constraint.is_linear:
            left, right = self._linear(constraint.term), -constraint.term.offset
        else:
            left, right = self._term(constraint.term), constraint.limit
        if constraint.is_equality:
            return left == right
        return pick(self.rng, left <= right, -left >= -right, left - right <= 0)


def _bound(values, shape):
    return values.reshape(shape) if np.isfinite(values).any() else None
