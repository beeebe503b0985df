"""The quadratic model of a loss over blocks, minimised in memory on a root of its Hessian."""

from typing import NamedTuple

import numpy as np

from talweg.arrays import Array
from talweg.forms.block_duality import Damping, Dual
from talweg.forms.blockwise import BlockComposite
from talweg.forms.composite import Composite
from talweg.functions.penalty import Strength
from talweg.linear.curvature import Curvature, Root
from talweg.solvers.blockwise import small
from talweg.solvers.driver import Driver


class Proposal(NamedTuple):
    x: Array
    multipliers: Array | None
    dual: Dual


class Hessian(NamedTuple):
    curvature: Curvature
    root: Root
    #: The point at which it was formed.
    at: Array
    damping: Damping
    #: Whether it comes from only some of the rows.
    is_estimate: bool = False

    def propose(
        self, form: BlockComposite, strength: Strength, x: Array, gradient: Array, driver: Driver
    ) -> Proposal:
        """The model's minimiser, and a step that balances the model's gradient more exactly."""
        penalty, curvature = form.penalty, self.curvature
        if small.is_plain(form):
            ridge = strength.l2[0] * penalty.l2
            root = curvature.root(ridge) if ridge.any() else self.root
            step = -root.solve(gradient + penalty.linear + ridge * x)
            return Proposal(x + step, None, Dual(x, step, self.at, self.damping))
        factor = self.root.factor
        rows = small.squares(factor, self.root.residual(gradient) - factor @ x, 0.5)
        inner = small.inner_driver(driver, 1e-11)
        inner.max_iter = 100
        model = Composite(*rows, penalty, 0.0, form.equalities)
        point = next(small.minimisers(model, strength, x, inner, form.count))
        target = point.values
        if form.equalities is not None and point.multipliers is not None:
            gradient = gradient + point.multipliers @ form.equalities.matrix
        step, interior = target - x, penalty.interior(target)
        # A penalty may be what holds a direction, so those that the loss barely feels are left.
        firmness = (0.0 if curvature.is_factor else 1e-8) * curvature.lengths() ** 2
        for eligible, ridge in (penalty.l2 == 0, firmness), (penalty.unpenalised, 0 * firmness):
            if len(chosen := np.flatnonzero(eligible & interior)):
                slope = gradient + curvature.apply(step)
                imbalance = penalty.imbalance(target[None], slope[None], strength)[0]
                root = curvature.select(chosen).root(ridge[chosen])
                step[chosen] -= root.solve(imbalance[chosen])
        return Proposal(target, point.multipliers, Dual(x, step, self.at, self.damping))

    def has_flat_direction(self, chosen: Array, lengths: Array) -> bool:
        """Whether some direction among the chosen columns is felt only by rows of no weight."""
        columns = (self.root.factor / np.where(lengths, lengths, 1.0))[:, chosen]
        values = np.linalg.svd(columns, compute_uv=False)
        return bool(len(values) < columns.shape[1] or values[-1] < 1e-4 * max(values[0], 1))
