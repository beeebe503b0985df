"""The quick operations on CSR arrays, which rest on SciPy's layout, against dense ones."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp

from talweg.linear.compressed import QuickRows, owners_of, transposed

DENSE = np.array([[0.0, -2, 0, 1], [0, 0, 0, 0], [3, 0, -4, 0], [0, 5, 0, 0], [0, 0, 0, 0]])
#: The same matrix, with one entry stored in two parts.
SPLIT = sp.csr_array(([4.0, -2, -3, 3, -4, 5], [3, 1, 3, 0, 2, 1], [0, 3, 3, 5, 6, 6]), (5, 4))


@pytest.mark.parametrize("given", [DENSE, sp.csr_array(DENSE), sp.coo_matrix(DENSE), SPLIT])
def test_quick_rows_act_as_the_dense_matrix_does(given):
    rows, weights = QuickRows.of(given), np.arange(5.0)
    assert np.array_equal(weights @ rows, weights @ DENSE)
    assert np.array_equal(owners_of(rows), DENSE.nonzero()[0])
    pairs = [(abs(rows), abs(DENSE)), (transposed(rows), DENSE.T), (rows + rows, 2 * DENSE)]
    keys = slice(1, None), slice(-3, -1), slice(2, 2), slice(None, None, 2), weights % 2 == 0
    pairs += [(rows[key], DENSE[key]) for key in (*keys, weights < 0, np.array([3, 0]))]
    for found, expected in pairs:
        found.check_format()
        assert np.array_equal(pickle.loads(pickle.dumps(found)).toarray(), expected)
