"""The duality gap of a point that sampled steps have reached."""

import numpy as np

from talweg.arrays import Array
from talweg.forms import recession
from talweg.forms.composite import AS_WRITTEN, Composite, Point
from talweg.forms.duality import Balance, Survey


class Judge:
    def __init__(self, form: Composite, tol: float) -> None:
        self.form, self.tol = form, tol
        penalty = form.penalty
        self.has_unpenalised = bool(penalty.unpenalised[: form.design.features].any())
        self.may_recede = bool(np.any(form.loss.function.recedes) and penalty.unconfined.any())
        #: Whether the last point showed that the fit has no minimiser.
        self.is_separable = False

    def point(self, x: Array, *, stalled: bool = False) -> Point:
        """If progress has `stalled`, more is spent on the dual vector."""
        form = self.form
        balance = Balance.UNPENALISED if self.has_unpenalised else Balance.INTERCEPT
        point = self._point(x, balance, self.has_unpenalised or stalled)
        # Balancing the support factorises its Gram matrix, which has to be cheap.
        is_cheap = np.count_nonzero(x) ** 2 <= 10 * form.design.stored_size()
        if stalled and point.gap > self.tol and form.penalty.kinks.any() and is_cheap:
            return min(point, self._point(x, Balance.MOVING, True), key=lambda p: p.gap)
        return point

    def _point(self, x: Array, balance: Balance, thorough: bool) -> Point:
        form = self.form
        survey = Survey(form, form.whole(), x[None], AS_WRITTEN, balance)
        bounds, gaps = survey.certify(self.tol, thorough=thorough)
        if self.may_recede:
            receding = form.loss.receding_rows(form.design.count)
            found = recession.find_direction(survey, 0, receding)
            self.is_separable = found is not None and found.direction is not None
            if found is not None or recession.is_drifting(survey, receding)[0]:
                gaps = np.where(gaps > self.tol, gaps, np.inf)  # There may be no minimiser.
        return survey.points(1, bounds, gaps)[0]
