"""The AUC of many classes equals that of one ranking per class."""

import numpy as np
import pytest

from imbalanced_rf.metrics._ranking import ProbaTable, Ranking


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("n_classes", [2, 3, 40])
def test_batched_auc_equals_one_ranking_per_class(n_classes, is_weighted):
    rng = np.random.default_rng(0)
    y, proba = rng.integers(n_classes, size=150), rng.random((150, n_classes)).round(1)
    table = ProbaTable(y, proba, weights=rng.random(150) if is_weighted else None)

    def compute_aucs(codes, weights):
        return [Ranking.from_scores(y == k, proba[:, k], weights).compute_auc() for k in codes]

    assert table.compute_auc() == pytest.approx(table.average_pairwise_auc(compute_aucs), abs=1e-15)
