"""Tree algorithms on numpy arrays: the only package that uses numba.

Other packages import only the names below.
"""

# ruff: noqa: F401

from ._counting import count_equal, hash_rows
from ._criterion import SPLIT_RULES, SplitRule
from ._decision import ERROR_METRICS, MISCLASS, TIE_FACTOR, Decision, Outcome, apply_decision
from ._forest_builder import ForestSpec, grow_forest
from ._grower import VoteSums
from ._impute import (
    compute_quantiles_or_modes,
    fill_by_proximity,
    fill_from_leaves,
    fill_median_or_mode,
)
from ._leaf_index import (
    MAX_MASKS_PER_TREE,
    LeafIndex,
    Proximities,
    build_leaf_index,
    compute_proximity_matrix,
    select_index_dtype,
)
from ._node_arrays import (
    Nodes,
    compute_sample_sizes,
    join_trees,
    pack_trees,
    take_trees,
    unpack_batches,
    unpack_trees,
)
from ._parallel import Workers, run_parallel, split_batches
from ._partial_dependence import MAX_GRID_VALUES, PartialDependenceGrid, sum_grid_votes
from ._permutation_importance import Scoring, compute_error_increases, compute_errors_by_block
from ._predictor import (
    PERTURBATIONS,
    compute_leaf_votes,
    compute_missing_directions,
    find_leaves,
    sum_votes,
)
from ._proximity import compute_classical_mds, find_densest_neighborhoods, sum_within_class_squares
from ._random import GOLDEN_GAMMA, SAMPLING, draw_uniforms, make_keys
from ._sampler import Sampler, group_indices, make_balanced_sampler
from ._serialization import deserialize_trees, deserialize_trees_v1, serialize_trees
from ._shrinkage import compute_shrunk_oob_proba, shrink_leaves
from ._split_statistics import Depths, compute_depths, compute_gini_gains, count_splits
from ._splitter import TreeParams
from ._task_queue import Progress, TaskQueue
from ._tree import (
    LEAF,
    MAX_ROWS,
    MAX_TREES,
    VOTE_SCALE,
    Table,
    Trees,
    count_leaves,
    ensure_writable,
    make_table,
)
from ._tree_shap import compute_shap_values
from ._validation import check_trees
