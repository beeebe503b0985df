"""A second try for a start that holds rounding error, such as 1e-39, where zero was meant.

Solvers read a coordinate's unit from its size, so they would only creep away from such a speck.
"""

from collections.abc import Callable

import numpy as np
import scipy.sparse as sp

from talweg.arrays import Array
from talweg.forms.smooth import LocalAnswer, Smooth
from talweg.results.certificate import Status
from talweg.solvers.driver import Driver

#: The share of a row's terms below which a coordinate adds nothing to it.
_UNFELT = 1e-10
_UNFINISHED = Status.LIMIT, Status.FAILED


def _swept(form: Smooth, start: Array) -> Array:
    """Zero for each coordinate that is lost in some row's terms, or that no row feels."""
    point = form.rows.at(start)
    slopes, terms = sp.coo_array(point.jacobian()), point.magnitudes()
    shares = abs(slopes.data * start[slopes.col]) / terms[slopes.row]
    is_real = np.zeros(len(start), bool)
    is_real[slopes.col[shares >= _UNFELT]] = True
    is_real[slopes.col[(shares > 0) & (shares < _UNFELT)]] = False
    swept = np.where(is_real, start, np.clip(0.0, form.lower, form.upper))
    # A coordinate far out on a plateau is unfelt too, but zero is another place altogether.
    values = form.rows.at(swept).value
    alike = np.isclose(values, point.value, 0, 1e-6 * np.nan_to_num(terms)) | (values == 0)
    return swept if alike.all() else start


def searched(
    search: Callable[[Array, Driver], LocalAnswer],
    start: Array,
    form: Callable[[], Smooth],
    driver: Driver,
) -> LocalAnswer:
    """The answer from `start`, unless it is unfinished and that from a swept start is not."""
    answer = search(start, driver)
    if answer.status not in _UNFINISHED or driver.limit_reached() or not start.any():
        return answer
    with np.errstate(all="ignore"):
        swept = _swept(form(), start)
    if (swept == start).all():
        return answer
    other = search(swept, driver)
    return answer if other.status in _UNFINISHED else other
