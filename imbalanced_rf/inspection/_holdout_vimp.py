"""Importance from forests that are grown without a predictor (Lu and Ishwaran 2018)."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from numbers import Integral
from typing import TYPE_CHECKING, Literal, Unpack

import numpy as np
import pandas as pd

from ..ensemble._attributes import compute_block_errors
from ..ensemble._base import Ensemble, Vimp
from ..ensemble._fit import grow_ensemble
from ..ensemble._fit_spec import FitSpec, make_fit_spec
from ..ensemble._oob_metrics import make_error_columns
from ..ensemble._params import RfsrcOptions, round_size
from ..ensemble._resampling import run_resamples
from ..ensemble._sampling import IN_BAG_FRACTION
from ..preprocessing import Schema, TableLike
from ..tree import MAX_TREES, Trees, join_trees, make_keys, take_trees
from ..utils._param_validation import as_name_list, check_bool, check_integer
from ..utils._summary import ReportTable, Summary, SummaryMixin, format_caption

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_TREES_PER_PREDICTOR = 1000
# Limits memory: trees are grown, scored and freed in batches of about this many rows x trees.
_ROWS_PER_BATCH = 20_000_000
Columns = tuple[int, ...]
_Task = tuple[range, list[Columns]]  # Tree indices, and the column sets to hold out of those trees.
_Batch = tuple[Ensemble, list[Trees]]  # A forest with the trees' samples, and each set's trees.


@dataclass(frozen=True, eq=False, repr=False)
class Holdout(SummaryMixin):
    """The result of `holdout_vimp`.

    Attributes
    ----------
    importance : DataFrame
        A row for each predictor, missing if it was not held out: ``all``, then each class.
    baseline, holdout : dict of DataFrame
        For each predictor held out, the error of each block grown with it, and without it.
    vimp : Vimp
        The importance, with its method, metric and block size.
    """

    importance: pd.DataFrame
    baseline: dict[Hashable, pd.DataFrame]
    holdout: dict[Hashable, pd.DataFrame]
    vimp: Vimp
    _description: str

    def plot(self, ax: Axes | None = None, n_var: int = 30) -> Axes:
        """Draw the `n_var` most important predictors, and return the Axes."""
        return self.vimp.plot(ax, n_var)

    def _make_summary(self) -> Summary:
        n_blocks = len(next(iter(self.holdout.values())))
        fields = [("Held out", self._description), ("Blocks for each predictor", f"{n_blocks:,}")]
        note = (
            "A positive value is no evidence of signal, as noise often has one too. "
            "For a test, use subsample(fit)."
        )
        return replace(self.vimp._make_summary(), fields=fields, notes=[note])

    def _make_table(self) -> ReportTable:
        summary = self._make_summary()
        caption = format_caption(summary.title, summary.fields)
        return ReportTable(caption, self.vimp._make_table().frame)


def holdout_vimp(
    formula: str,
    data: TableLike,
    ntree: int | Callable[[int, int], float] | None = None,
    *,
    vtry: int | Mapping[Literal["xvar", "joint"], object] = 1,
    **options: Unpack[RfsrcOptions],
) -> Holdout:
    """Measure the increase in out-of-bag error when trees are grown without a predictor.

    Blocks of trees are grown with and without it, on the same samples. Unlike `vimp`, this gives
    a predictor no importance for information that the other predictors also carry. Noise often has
    a positive value, as in R, so the values rank predictors and do not test them.

    Parameters
    ----------
    formula : str
    data : DataFrame
    ntree : int, or function of p and vtry, optional
        The trees grown without some predictor. By default, enough to hold each out of 1,000.
    vtry : int or dict
        The number of random predictors held out of each tree. ``{"xvar": names}`` holds out only
        those, one at a time or, with ``"joint": True``, together.
    **options
        As in `rfsrc`. `block_size` is 10 by default, and None makes one block. `sampsize` is
        0.632 n under any `samptype`.

    Returns
    -------
    Holdout
        With ``importance``, ``baseline`` and ``holdout``. It prints and has ``plot()``.

    Examples
    --------
    >>> import imbalanced_rf as irf
    >>> result = irf.holdout_vimp("status ~ tsize + pnodes + mean_area", irf.load_breast(), 300)
    >>> result.importance.shape, result.holdout["tsize"].shape
    ((3, 3), (10, 3))
    """
    if options.get("samp") is not None or options.get("bootstrap", "by.root") != "by.root":
        raise ValueError("holdout_vimp draws its own samples, so leave out bootstrap and samp.")
    defaults = {"block_size": 10, "sampsize": lambda n: max(1, round(IN_BAG_FRACTION * n))}
    spec = make_fit_spec("rfsrc", formula, data, {**defaults, **options}, caller="holdout_vimp")
    schema, settings = spec.schema, spec.settings
    if settings.perf_type == "none":
        raise ValueError('holdout_vimp needs an error measure: give a perf_type other than "none".')
    column_sets, group_size, description = _resolve_vtry(vtry, schema)
    remaining = (_exclude_columns(spec, columns).settings.xvar_wt or () for columns in column_sets)
    if any(np.count_nonzero(weights) < group_size for weights in remaining):
        raise ValueError(f"vtry holds out {description}, which leaves no predictor to split on.")
    if callable(ntree):
        ntree = int(ntree(len(column_sets), group_size))
    n_trees = _TREES_PER_PREDICTOR
    if ntree is not None:
        n_trees = check_integer(round_size(ntree), "ntree", 1) * group_size // len(column_sets)
    block_size = max(n_trees, 1) if options.get("block_size", 10) is None else settings.block_size
    spec = spec.replace_settings(block_size=block_size)
    if not block_size <= n_trees <= MAX_TREES:
        raise ValueError(
            f"Each predictor is held out of {n_trees:,} trees, but needs from block_size "
            f"({block_size:,}) to {MAX_TREES:,}. Change ntree or block_size."
        )

    errors = _compute_holdout_errors(spec, column_sets, group_size, n_trees // block_size)
    baseline = errors.pop(())
    holdout = {schema.names[j]: table for columns, table in errors.items() for j in columns}
    increases = [(table - baseline).mean().to_numpy() for table in holdout.values()]
    table = pd.DataFrame(increases, pd.Index(list(holdout), tupleize_cols=False), baseline.columns)
    importance = table.reindex(pd.Index(schema.names, tupleize_cols=False))
    vimp = Vimp(table, "holdout", settings.perf_type, block_size)
    return Holdout(importance, dict.fromkeys(holdout, baseline), holdout, vimp, description)


def _resolve_vtry(vtry: object, schema: Schema) -> tuple[list[Columns], int, str]:
    """Return the column sets to score, the number held out of each tree, and a description."""
    n_columns = len(schema.names)
    if not isinstance(vtry, Mapping):
        count = check_integer(vtry, "vtry", 1)
        description = "each predictor" if count == 1 else f"{count} random predictors at a time"
        return [(j,) for j in range(n_columns)], count, description
    if "xvar" not in vtry or set(vtry) - {"xvar", "joint"}:
        example = '{"xvar": names, "joint": False}'
        raise ValueError(f"vtry must be an integer or a dict such as {example}, not {vtry!r}.")

    def resolve_column(name: Hashable) -> int:
        if isinstance(name, Integral) and name not in schema.names:  # R's 1-based column number.
            return check_integer(name, "xvar", 1, n_columns) - 1
        return schema.get_position(name)

    columns = list(dict.fromkeys(map(resolve_column, as_name_list(vtry["xvar"]))))
    if check_bool(vtry.get("joint", False), "joint"):
        return [tuple(columns)], 1, f"{len(columns):,} predictors together"
    return [(j,) for j in columns], 1, "each predictor named"


def _exclude_columns(spec: FitSpec, columns: Columns) -> FitSpec:
    """Return a copy of `spec` in which `columns` are never split candidates."""
    weights = list(spec.settings.xvar_wt or [1.0] * len(spec.schema.names))
    always_split = list(spec.settings.always_split or [False] * len(weights))
    for j in columns:
        weights[j], always_split[j] = 0.0, False
    return spec.replace_settings(xvar_wt=tuple(weights), always_split=tuple(always_split))


def _compute_holdout_errors(
    spec: FitSpec, column_sets: list[Columns], group_size: int, n_blocks: int
) -> dict[Columns, pd.DataFrame]:
    """Compute the block errors without each column set. The key ``()`` has the baseline's.

    Tree t has the same in-bag sample for every column set, so one baseline serves them all.
    """
    # A random group holds out several columns at once, so all sets share one task.
    task_sets = [column_sets] if group_size > 1 else [[columns] for columns in column_sets]
    task_sets.insert(0, [()])
    block_size = spec.settings.block_size
    rows_per_block = len(spec.training.index) * len(task_sets[-1]) * block_size
    batch_size = block_size * max(1, _ROWS_PER_BATCH // rows_per_block)
    trees = range(n_blocks * block_size)
    batches = [trees[start : start + batch_size] for start in trees[::batch_size]]
    tasks = [(batch, sets) for batch in batches for sets in task_sets]
    grow, score = partial(_grow_batch, spec, group_size), partial(_score_batch, block_size)
    errors = defaultdict(list)
    for scores in run_resamples(tasks, grow, score, spec.workers, "Holding out"):
        for columns, values in scores:
            errors[columns].append(values)
    index = pd.RangeIndex(1, n_blocks + 1, name="block")
    labels = make_error_columns(spec.schema.classes)
    return {key: pd.DataFrame(np.vstack(parts), index, labels) for key, parts in errors.items()}


def _grow_batch(spec: FitSpec, group_size: int, task: _Task) -> _Batch:
    indices, column_sets = task
    assert spec.settings.seed is not None
    keys = make_keys(spec.settings.seed, len(indices), indices.start)
    reduced = _exclude_columns(spec, column_sets[0])
    if len(column_sets) > 1:  # This one-tree forest only supplies the data and the sampler.
        return _grow_trees(reduced, keys[:1]), _grow_random_holdouts(spec, keys, group_size)
    forest = _grow_trees(reduced, keys)
    return forest, [forest.trees]


def _grow_trees(spec: FitSpec, keys: np.ndarray) -> Ensemble:
    return grow_ensemble(spec, keys=keys, compute_votes=False)


def _score_batch(size: int, batch: _Batch, task: _Task) -> list[tuple[Columns, np.ndarray]]:
    forest, tree_sets = batch
    errors = (compute_block_errors(forest, trees, size, cumulative=False) for trees in tree_sets)
    return list(zip(task[1], errors, strict=True))


def _grow_random_holdouts(spec: FitSpec, keys: np.ndarray, group_size: int) -> list[Trees]:
    """Grow, for each predictor and key, a tree without a random group that has the predictor."""
    n_columns = len(spec.schema.names)
    # For each group: the index of each key that draws it, and the columns scored on that tree.
    draws: dict[Columns, list[tuple[int, np.ndarray]]] = defaultdict(list)
    for key_index, key in enumerate(keys.tolist()):
        order = np.random.default_rng(key).permutation(n_columns)
        # The last group is padded from the start of `order`. The padding is not scored on it.
        groups = np.sort(np.resize(order, (-(-n_columns // group_size), group_size))).tolist()
        for start, group in zip(range(0, n_columns, group_size), groups, strict=True):
            draws[tuple(group)].append((key_index, order[start : start + group_size]))
    tree_indices = np.empty((n_columns, len(keys)), np.intp)
    for tree_index, (key_index, columns) in enumerate(chain.from_iterable(draws.values())):
        tree_indices[columns, key_index] = tree_index
    parts = [
        _grow_trees(_exclude_columns(spec, group), keys[[i for i, _ in drawn]]).trees
        for group, drawn in draws.items()
    ]
    trees = join_trees(parts)
    return [take_trees(trees, indices) for indices in tree_indices.tolist()]
