"""Out-of-bag probabilities from as many trees as a new row gets.

An OOB row has about a third of the trees, so its vote fraction is noisier and coarser than a new
row's. That bias does not fall with the row count, and near a threshold of a few votes it is not
proportional to 1 / ntree either, so it is measured by growing further trees on the same rows.
"""

from functools import partial

import numpy as np

from ..tree import MAX_TREES, VOTE_SCALE, make_keys
from ._base import Ensemble
from ._fit import grow_ensemble
from ._resampling import Refitter, run_resamples

_BATCHES_PER_FOREST = 8  # A row's tree count then ends within about 6% of `ntree`.
_MAX_EXTRA_FORESTS = 3  # Limits the cost where some class is rarely out of bag.


def predict_extended_oob(forest: Ensemble, refitter: Refitter, seed: int) -> np.ndarray:
    """Return each training row's probabilities from about `ntree` trees that did not draw it."""
    assert forest.votes
    ntree, sums, counts = forest.ntree, forest.votes.out_of_bag.copy(), forest.oob_times.copy()
    y = forest.class_codes
    min_count = (np.bincount(y, counts) / np.bincount(y)).min()
    n_extra = ntree * min(ntree / max(min_count, 1e-9) - 1, _MAX_EXTRA_FORESTS)
    batch_size = -(-ntree // _BATCHES_PER_FOREST)
    seeds = make_keys(seed, round(n_extra / batch_size), MAX_TREES).tolist()
    grow = partial(_grow_batch, refitter, batch_size)
    for new_sums, new_counts in run_resamples(seeds, grow, _get_oob_votes, forest.workers, "Trees"):
        is_nearer = counts + new_counts / 2 < ntree
        sums += new_sums * is_nearer
        counts += new_counts * is_nearer
    # Rescale to exactly `ntree` trees. Integer vote counts stay integer, as a threshold of 1.01
    # votes must need two of them whether a row got slightly more trees or slightly fewer.
    scaled = sums * (ntree / np.maximum(counts, 1))
    scaled = np.where(sums % VOTE_SCALE, scaled, np.rint(scaled / VOTE_SCALE) * VOTE_SCALE)
    n_trees = np.where(counts, ntree, 0).astype(np.int32)
    return forest.predict_from_votes(scaled.astype(np.int64), n_trees).probabilities


def _grow_batch(refitter: Refitter, ntree: int, seed: int) -> Ensemble:
    rows = np.arange(len(refitter.spec.training.index))
    return grow_ensemble(refitter.make_spec(rows, seed, ntree))


def _get_oob_votes(forest: Ensemble, _: int) -> tuple[np.ndarray, np.ndarray]:
    assert forest.votes
    return forest.votes.out_of_bag, forest.votes.n_out_of_bag
