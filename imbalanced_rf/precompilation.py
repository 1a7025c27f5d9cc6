"""Compiles the kernels ahead of use, by running small workloads in parallel processes.

The tree grower is specialized for two classes and for the width of the rank codes, so there is a
workload for each combination. The kernels reach this process through the disk cache.
"""

import itertools
import os
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd

from .forest._api import imbalanced, random_forest
from .forest._breiman_importance import importance
from .forest._combine import grow
from .forest._forest import load
from .imputation import rf_impute
from .inspection._minimal_depth import max_subtree
from .inspection._partial_dependence import partial
from .inspection._proximity import class_center, mds, outlier, proximity
from .inspection._shap import shap_values
from .inspection._tree_export import get_tree, treesize, var_used
from .model_selection._search import tune
from .tree import TaskQueue, Workers, run_parallel
from .utils._param_validation import check_n_jobs

# The numbers of rows and classes. The longer table has 32-bit rank codes and row indices.
_TABLE_SHAPES = list(itertools.product([5_000, 70_000], [2, 3]))
_WORKLOAD_COMMAND = "import imbalanced_rf.precompilation as p; p.run_workload({})"


def precompile(n_jobs: int = -1, progress: bool | None = None) -> None:
    """Compile the kernels now, so that no later call waits for the compiler.

    Without this, each kernel is compiled at its first use. Call it when you build a container
    image or prepare machines for a class. It takes about a minute on two cores, and the kernels
    are cached until the package, Python, numba, numpy or the processor changes.

    Parameters
    ----------
    n_jobs : int
        The number of processes. -1 is one per core.
    progress : bool, optional
        Whether to show a progress bar. By default it is shown at a prompt or in a notebook.

    Examples
    --------
    >>> import imbalanced_rf as irf
    >>> irf.precompile()  # doctest: +SKIP
    """
    indices = range(len(_TABLE_SHAPES))
    workers = Workers(check_n_jobs(n_jobs), progress)
    run_parallel(_run_processes, indices, (), workers, "Compiling", len(indices))


def _run_processes(queue: TaskQueue) -> None:
    # A new interpreter, as multiprocessing would run a caller's script again if it has no guard.
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    for index in queue:
        command = [sys.executable, "-P", "-c", _WORKLOAD_COMMAND.format(index)]
        result = subprocess.run(command, env=environment, capture_output=True, errors="replace")
        if result.returncode:
            raise RuntimeError(f"Compiling the kernels failed:\n{result.stderr}")
        queue.advance(1)


def run_workload(index: int) -> None:
    """Call the kernels on a table of the shape ``_TABLE_SHAPES[index]``."""
    data = _make_table(*_TABLE_SHAPES[index])
    repr(fit := random_forest("y ~ .", data, ntree=20, seed=1))
    proximity(fit, data[:5], to_training=True)
    if index == 0:
        _call_tools(data[:300])


def _make_table(n_rows: int, n_classes: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    a, b, c = rng.random(n_rows), rng.integers(0, 5, n_rows), rng.integers(0, 4, n_rows)
    y = np.minimum(a // 0.2, n_classes - 1).astype(int)
    return pd.DataFrame({"a": a, "b": b, "c": pd.Categorical(c), "y": pd.Categorical(y)})


def _call_tools(data: pd.DataFrame) -> None:
    fit = random_forest("y ~ .", data, ntree=20, proximity=True, importance=True, seed=1)
    for tool in importance, proximity, mds, outlier, class_center, max_subtree, treesize, var_used:
        tool(fit)
    shap_values(fit)
    shap_values(fit, data[:5])
    partial(fit, "a")
    get_tree(fit, 1)
    grow(fit, 2).predict(data[:5], se=True)
    incomplete = data.assign(b=data.b.mask(data.a < 0.1))
    rf_impute("~ .", incomplete, iter=1, ntree=20, seed=1)
    repr(fit.predict(incomplete, na_action="na.impute").imputed_data)
    tune("y ~ .", data, 50, ntree_try=50, mtry=1, seed=1)
    imbalanced("y ~ .", pd.concat([data, data]), 50, seed=1)
    groups = np.arange(len(data)) // 2
    repr(imbalanced("y ~ .", data, 20, "brf", groups=groups, seed=1))
    with tempfile.TemporaryDirectory() as directory:
        fit.save(path := Path(directory, "fit.irf"))
        load(path)
        with suppress(ImportError):  # Without the onnx extra, its kernels are never called.
            fit.to_onnx(path)
