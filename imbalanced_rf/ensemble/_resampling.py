"""The resampling driver, the groups that it draws, and refits on a subset of the rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar

import numpy as np

from ..tree import Progress, TaskQueue, Workers, run_parallel
from ._base import Ensemble, set_positive_class
from ._calibration import (
    apply_threshold_criterion,
    calibrate_ensemble,
    count_oob_rows,
)
from ._duplicates import mark_duplicates
from ._fit import get_fit_spec, grow_ensemble
from ._fit_spec import FitSpec
from ._params import PipelineSpec

Task = TypeVar("Task")
Model = TypeVar("Model")
Score = TypeVar("Score")


class Resample(NamedTuple):
    """The row indices and the seed of one refit."""

    train: np.ndarray
    test: np.ndarray
    seed: int


def run_resamples(
    tasks: Sequence[Task],
    fit: Callable[[Task], Model],
    score: Callable[[Model, Task], Score],
    workers: Workers,
    label: str,
    *,
    min_tasks_per_worker: int = 0,
    use_cluster: bool = True,
) -> list[Score]:
    """Return ``score(fit(task), task)`` for each task, in order. Every refit loop runs here.

    A task carries its seed and identifies its rows, so results do not depend on scheduling. Each
    model is freed once it is scored. This function owns the threads, the Dask cluster (for which
    the arguments must pickle), the progress bar `label` and Ctrl-C.

    With fewer than `min_tasks_per_worker` tasks per worker, the tasks run one after another and
    each fit uses all workers: five folds in parallel would leave one of two threads idle.
    """
    worker_count = workers.count if use_cluster else workers.n_threads
    if worker_count > 1 and len(tasks) < min_tasks_per_worker * worker_count:
        scores: list[Score] = []
        with Progress(label, len(tasks), workers.progress) as progress:
            for task in tasks:
                scores.append(score(fit(task), task))
                progress.update(scores.__len__)
        return scores
    indices = range(len(tasks))
    parts = run_parallel(
        _run_queue, indices, (tasks, fit, score), workers, label, len(tasks), use_cluster
    )
    by_index = {index: value for subset in parts for index, value in subset.items()}
    return [by_index[index] for index in indices]


def _run_queue(
    queue: TaskQueue[int],
    tasks: Sequence[Task],
    fit: Callable[[Task], Model],
    score: Callable[[Model, Task], Score],
) -> dict[int, Score]:
    scores = {}
    for index in queue:
        scores[index] = score(fit(tasks[index]), tasks[index])
        queue.advance(1)
    return scores


def take_spec_rows(spec: FitSpec, rows: np.ndarray, seed: int, ntree: int | None = None) -> FitSpec:
    """Return the specification for a subset of the rows, with `sampsize` scaled in proportion."""
    settings, full = spec.settings, spec.training
    subset = full.take(rows)
    if subset.samp is not None and not subset.samp.any(axis=1).all():
        raise ValueError(
            "samp has a tree with no in-bag row in this part of the data. Give each tree more rows."
        )
    sampsize = settings.sampsize
    if sampsize is not None:
        before, after = (training.count_drawable(len(sampsize)) for training in (full, subset))
        # Rounding down keeps a sample without replacement within the available rows.
        scaled = np.array(sampsize) * after // np.maximum(before, 1)
        sampsize = tuple(np.maximum(scaled, np.sign(sampsize)).tolist())
    settings = replace(settings, sampsize=sampsize, seed=seed, ntree=ntree or settings.ntree)
    return replace(spec, settings=settings, training=subset, n_input_rows=len(rows))


@dataclass(frozen=True, eq=False)
class Refitter:
    """Refits a forest on a subset of its rows. Holds none of the forest's trees."""

    spec: FitSpec
    calibrated: bool
    pipeline: PipelineSpec

    @classmethod
    def from_ensemble(cls, forest: Ensemble) -> "Refitter":
        forest.check_not_selected("Refitting", "Use cross_validate, or the fit before selection.")
        spec = get_fit_spec(forest)
        weights, positive = forest.rows.case_wt, forest.positive_class
        if weights is not None and not weights.all() and not forest.r_metadata:
            # The default size takes no account of the rows that cannot be drawn.
            spec = spec.replace_settings(sampsize=tuple(forest.sampler.sizes.tolist()))
        if spec.settings.duplicates == "unchecked":
            spec = replace(spec, training=mark_duplicates(spec.training))
        # R, and files of format 1, set the RFQ threshold without regard to the weights.
        if weights is not None and forest.threshold == np.mean(forest.class_codes == positive):
            spec = replace(spec, weighted_threshold=False)
        pipeline = replace(forest.pipeline, positive_class=positive)
        return cls(spec, bool(forest.calibration), pipeline)

    @property
    def needs_votes(self) -> bool:
        """Whether a step of the pipeline is fitted to out-of-bag votes."""
        criterion = self.pipeline.criterion
        return self.calibrated or bool(criterion and criterion.uses_scores)

    def refit(
        self, rows: np.ndarray, seed: int, ntree: int | None = None, compute_votes: bool = True
    ) -> Ensemble:
        """Grow at most `ntree` trees on `rows`, and apply the feasible pipeline steps."""
        forest = self.grow_forest(self.make_spec(rows, seed, ntree), rows, compute_votes)
        if not self.needs_votes or count_oob_rows(forest).all():
            return self.apply_pipeline(forest)
        return forest if forest.has_selected_threshold else apply_threshold_criterion(forest)

    def make_spec(self, rows: np.ndarray, seed: int, ntree: int | None = None) -> FitSpec:
        settings, training = self.spec.settings, self.spec.training
        if ntree is not None and training.samp is not None:
            usable = np.flatnonzero([counts[rows].any() for counts in training.samp])
            selected = np.random.default_rng(seed).permutation(usable)[:ntree]
            training, ntree = replace(training, samp=training.samp[selected]), len(selected)
        spec = (
            self.spec if training is self.spec.training else replace(self.spec, training=training)
        )
        return take_spec_rows(spec, rows, seed, min(ntree or settings.ntree, settings.ntree))

    def grow_forest(self, spec: FitSpec, rows: np.ndarray, compute_votes: bool) -> Ensemble:
        """Grow a forest for `apply_pipeline`, with the votes that it or the caller needs."""
        forest = grow_ensemble(spec, compute_votes=compute_votes or self.needs_votes)
        return self.attach_pipeline(forest, rows)

    def attach_pipeline(self, forest: Ensemble, rows: np.ndarray) -> Ensemble:
        assert self.pipeline.positive_class is not None
        if self.pipeline.positive_class != forest.positive_class:
            forest = set_positive_class(forest, self.pipeline.positive_class)
        return replace(forest, pipeline=self.pipeline.take_rows(rows))

    def apply_pipeline(self, forest: Ensemble) -> Ensemble:
        # The calibrator is refitted, as shrinkage has a larger effect on fewer rows.
        return apply_threshold_criterion(calibrate_ensemble(forest) if self.calibrated else forest)

    def can_refit(self, rows: np.ndarray) -> bool:
        """Return whether `rows` contain every class, and a row that a tree can draw."""
        training = self.spec.training
        assert training.y is not None
        if np.count_nonzero(np.bincount(training.y[rows])) < len(self.spec.schema.classes):
            return False
        if training.samp is not None:
            return any(counts[rows].any() for counts in training.samp)
        return training.case_wt is None or bool(training.case_wt[rows].any())
