"""Starts that hold rounding error, such as 1e-39, where zero was meant.

Solvers read a coordinate's unit from its size, so they would only creep away from such a speck.
"""

from collections.abc import Callable

import numpy as np
import scipy.sparse as sp

from talweg.arrays import Array
from talweg.forms.smooth import LocalAnswer, Smooth
from talweg.results.certificate import UNFINISHED
from talweg.solvers.driver import Driver

#: The share of a row's terms below which a coordinate adds nothing to it.
_UNFELT = 1e-10
#: Only coordinates this small are looked into beforehand, which spares other solves the cost.
_SUSPECT = 1e-13


def searched(
    search: Callable[[Array, Driver], LocalAnswer],
    start: Array,
    form: Callable[[], Smooth],
    driver: Driver,
) -> LocalAnswer:
    """Sure specks are zeroed at once, and likely ones if the search does not finish without."""
    if (suspects := (abs(start) < _SUSPECT) & (start != 0)).any():
        start = _swept(form(), start, suspects, surely=True)
    answer = search(start, driver)
    if answer.status not in UNFINISHED or driver.limit_reached() or not start.any():
        return answer
    swept = _swept(form(), start, start != 0, surely=False)
    if (swept == start).all():
        return answer
    other = search(swept, driver)
    return answer if other.status in UNFINISHED else other


@np.errstate(all="ignore")
def _swept(form: Smooth, start: Array, suspects: Array, *, surely: bool) -> Array:
    """With zero for each suspect that is lost in some row's terms, or that no row feels."""
    point = form.rows.at(start)
    slopes, terms = sp.coo_array(point.jacobian()), point.magnitudes()
    shares = abs(slopes.data * start[slopes.col]) / terms[slopes.row]
    is_felt = np.zeros(len(start), bool)
    is_felt[slopes.col[shares >= _UNFELT]] = True
    is_felt[slopes.col[(shares > 0) & (shares < _UNFELT)]] = False
    specks = suspects & ~is_felt
    if not (surely or specks.any()):  # A formula with no constant feels even a speck.
        specks = suspects & (abs(start) < _SUSPECT)
    if not specks.any():
        return start
    zeroed = form.rows.at(np.where(specks, np.clip(0.0, form.lower, form.upper), start))
    # A coordinate far out on a plateau is unfelt too, but zero is another place altogether.
    if not ((abs(zeroed.value - point.value) <= 1e-6 * terms) | (zeroed.value == 0)).all():
        return start
    if surely:  # So is a rate whose amplitude is zero, but a speck leaves its own slopes alone.
        changes = abs(sp.coo_array(zeroed.jacobian()) - slopes).sum(axis=0)
        specks &= changes < 1e-6 * abs(slopes).sum(axis=0)
    return np.where(specks, zeroed.x, start)
