"""The densest neighborhoods must equal those from a full sort of every row."""

import numpy as np
import pytest

from imbalanced_rf.tree._parallel import Workers
from imbalanced_rf.tree._proximity import _SAMPLE_STEP, find_densest_neighborhoods

N_ROWS = 900
MATRICES = {
    "no ties": lambda uniform: uniform,
    "ties": lambda uniform: np.round(uniform * 7) / 7,
    "mostly zero": lambda uniform: np.round(uniform**40, 1),
    "all equal": np.ones_like,
    "all magnitudes": lambda uniform: uniform**200,
    "misleading sample": lambda uniform: (uniform + (np.arange(N_ROWS) % _SAMPLE_STEP == 0)) / 2,
}


def find_by_sorting(matrix, codes, available, n_nbr):
    matrix, best = matrix * available, {}
    np.fill_diagonal(matrix, 2)
    for row in np.flatnonzero(available):
        neighbors = np.sort(np.argsort(-matrix[row], kind="stable")[:n_nbr])
        neighbors = neighbors[matrix[row, neighbors] > 0]
        for k in np.unique(codes[neighbors]):
            members = neighbors[codes[neighbors] == k]
            score = len(members), matrix[row, members].cumsum()[-1], -row, members.tolist()
            best[k] = max(best.get(k, score), score)
    return {k: score[-1] for k, score in best.items()}


@pytest.mark.parametrize("n_nbr", [1, 60, 300, N_ROWS])
@pytest.mark.parametrize("matrix_name", MATRICES)
def test_neighborhoods_equal_brute_force(matrix_name, n_nbr):
    rng = np.random.default_rng(n_nbr)
    matrix = MATRICES[matrix_name](rng.random((N_ROWS, N_ROWS)))
    codes, available = rng.integers(0, 3, N_ROWS, dtype=np.int32), rng.random(N_ROWS) < 0.9
    actual = find_densest_neighborhoods(matrix, codes, available, n_nbr, Workers(2))
    expected = find_by_sorting(matrix, codes, available, n_nbr)
    assert {k: rows.tolist() for k, rows in actual.items()} == expected
