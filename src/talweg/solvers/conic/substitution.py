"""Substitute away the coordinates that only name a residual, which dense factors would pay for."""

from functools import cached_property

import numpy as np
import scipy.sparse as sp

from talweg.arrays import Array
from talweg.forms.entries import Entries
from talweg.solvers.conic.program import Program


class Substitution:
    """Each of `names` is free, has a square of its own, and enters nothing but one equality."""

    def __init__(self, program: Program) -> None:
        self.program, (rows, columns, values, (_, width)) = program, program.entries
        squares, alone = np.zeros(width), np.zeros(width, bool)
        if (curvature := program.curvature) is not None:
            squares[:] = np.bincount(curvature.columns, curvature.values, width)
            alone = np.bincount(curvature.columns, minlength=width) == 1
        alone &= (np.bincount(columns, minlength=width) == 1) & (squares > 0)
        alone &= np.isinf(program.lower) & np.isinf(program.upper)
        is_equality = (program.low == program.high)[rows] & (rows < program.flat)
        found = (alone[columns] & is_equality).nonzero()[0]
        self.equations, firsts = np.unique(rows[found], return_index=True)
        self.names, self.pivots = columns[found[firsts]], values[found[firsts]]
        self.squares = squares[self.names]
        self.rows = np.delete(np.arange(program.height), self.equations)
        self.columns = np.delete(np.arange(width), self.names)

    @cached_property
    def _definitions(self) -> tuple[sp.csr_array, Array]:
        """The names are matrix @ (the other coordinates) + offset."""
        matrix = self.program.entries.take_rows(self.equations).sparse()[:, self.columns]
        offset = self.program.high[self.equations] / self.pivots
        return sp.csr_array(sp.diags_array(-1 / self.pivots) @ matrix), offset

    def reduced(self) -> Program:
        program, rows, columns = self.program, self.rows, self.columns
        if program.curvature is None or not len(self.names):
            return program
        matrix, offset = self._definitions
        roots = sp.diags_array(np.sqrt(self.squares)) @ matrix
        if 20 * roots.nnz > roots.shape[0] * roots.shape[1]:
            roots = roots.toarray()
        curvature = program.curvature.sparse()[:, columns][columns] + sp.csc_array(roots.T @ roots)
        slopes = program.linear[self.names] + self.squares * offset
        return Program(
            Entries.of(sp.csc_array(curvature)),
            program.linear[columns] + slopes @ matrix,
            Entries.of(program.entries.take_rows(rows).sparse()[:, columns]),
            (program.low[rows], program.high[rows]),
            (program.lower[columns], program.upper[columns]),
            program.curved,
        )

    @property
    def constant(self) -> float:
        """What the reduced program's objective leaves out."""
        offset = self.program.high[self.equations] / self.pivots
        return float((self.program.linear[self.names] + self.squares * offset / 2) @ offset)

    def restored(self, x: Array, duals: Array) -> tuple[Array, Array]:
        """The program's point and duals, from the reduced one's."""
        if not len(self.names):
            return x, duals
        program, (matrix, offset) = self.program, self._definitions
        whole, all_duals, named = np.empty(program.width), np.empty(program.height), matrix @ x
        whole[self.columns], whole[self.names] = x, named + offset
        slopes = program.linear[self.names] + self.squares * whole[self.names]
        all_duals[self.rows], all_duals[self.equations] = duals, -slopes / self.pivots
        return whole, all_duals
