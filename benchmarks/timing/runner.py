"""Runs each timing in a separate process."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from importlib import metadata
from pathlib import Path

import numpy as np
import pandas as pd

from .. import common
from . import task
from .cases import BREAST, Case, load_data
from .plan import OURS, RELEASE, RFSRC, Job

R_PACKAGES = (RFSRC, "randomForest", "ranger")
DISTRIBUTIONS = {"scikit-learn": "scikit-learn", "oneDAL": "scikit-learn-intelex"}
# The first processor with AVX2. Without a list of features, numba would add this machine's own.
AVX2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma,+bmi,+bmi2,+lzcnt,+popcnt"}
PREDICTORS = ("predict", "predict_row")
STARTUP_CALLS = ("new_process", "first_fit")
PYTHON_SCRIPT = (
    "import imbalanced_rf as irf; "
    f"print(irf.imbalanced('status ~ .', irf.load_breast().dropna(), n_jobs={task.THREADS}))"
)
R_SCRIPT = (
    f"library(randomForestSRC); options(rf.cores = {task.THREADS}); data(breast); "
    f"print(imbalanced(status ~ ., na.omit(breast), ntree = {BREAST.ntree}))"
)

Measurement = dict[str, float | str]


@dataclass(frozen=True)
class Environment:
    rscript: str
    release: Path | None  # The directory that contains the release's package.

    def get_package_path(self, job: Job) -> str:
        return str(self.release if job.contender == RELEASE else common.ROOT)


@contextmanager
def check_out_release(release: str | None) -> Iterator[Path | None]:
    """Yield `release` if it is a package directory, or else a checkout of that git revision."""
    if release is None or Path(release, "imbalanced_rf").is_dir():
        yield Path(release).resolve() if release else None
        return
    with tempfile.TemporaryDirectory() as directory:
        archive = Path(directory, "release.zip")
        if subprocess.run(["git", "archive", "-o", archive, release], cwd=common.ROOT).returncode:
            raise SystemExit(f"{release} is not a git revision or a package directory.")
        shutil.unpack_archive(archive, directory)
        yield Path(directory)


def get_peer_versions(rscript: str) -> dict[str, str]:
    """Return the version of each installed peer."""
    versions = {package.name.lower(): package.version for package in metadata.distributions()}
    if shutil.which(rscript):
        listing = "write.table(installed.packages()[, 'Version'], quote = FALSE, col.names = FALSE)"
        versions |= dict(
            line.split() for line in run_command([rscript, "-e", listing]).splitlines()
        )
    names = dict(zip(R_PACKAGES, R_PACKAGES, strict=True)) | DISTRIBUTIONS
    return {peer: versions[name] for peer, name in names.items() if name in versions}


def run_command(command: list[str], **variables: str) -> str:
    env = os.environ | {"OMP_NUM_THREADS": str(task.THREADS)} | variables
    return subprocess.run(
        command, cwd=common.ROOT, env=env, check=True, capture_output=True, text=True
    ).stdout


def write_data(data: pd.DataFrame, directory: Path) -> None:
    """Write a pickle for Python, and binary doubles for R, which parses text slowly."""
    data.to_pickle(directory / "data.pickle")
    levels: dict[str, list[str]] = {name: [] for name in data}
    with open(directory / "data.bin", "wb") as file:
        for name, column in data.items():
            if isinstance(column.dtype, pd.CategoricalDtype):
                levels[name] = list(column.cat.categories)
                column = column.cat.codes
            file.write(column.to_numpy(float).tobytes())
    (directory / "levels.json").write_text(json.dumps(levels))


def time_startup(job: Job, environment: Environment) -> Measurement:
    command = [sys.executable, "-P", "-c", PYTHON_SCRIPT]
    if job.contender not in (OURS, RELEASE):
        command = [environment.rscript, "-e", R_SCRIPT]
    variables = {"PYTHONPATH": environment.get_package_path(job)} | (AVX2 if job.avx2 else {})
    with tempfile.TemporaryDirectory() as cache_directory:
        if job.call == "first_fit":
            variables["NUMBA_CACHE_DIR"] = cache_directory
        # The first of several runs also fills the kernels' and the system's caches.
        runs = range(1 if job.call == "first_fit" else 3)
        times = [task.measure_min_time(lambda: run_command(command, **variables))[0] for _ in runs]
    return {"seconds": min(times)}


def time_in_worker(
    job: Job, predictors: list[str], positive: pd.Series, directory: Path, environment: Environment
) -> dict[str, Measurement]:
    spec = {
        "case": asdict(job.case),
        "contender": job.contender,
        "call": job.call,
        "package": environment.get_package_path(job),
        "predictors": predictors,
        "mtry": job.case.mtry,
        "threads": task.THREADS,
        "ratio": task.RATIO,
        "batch_rows": task.BATCH_ROWS,
        "repeat_seconds": task.REPEAT_SECONDS,
        "max_repeats": task.MAX_REPEATS,
    }
    (directory / "job.json").write_text(json.dumps(spec))
    oob_scores = directory / "oob.bin"
    oob_scores.unlink(missing_ok=True)
    if job.contender in R_PACKAGES:
        run_command([environment.rscript, str(common.R_SCRIPTS / "speed.R"), str(directory)])
    else:
        command = [sys.executable, "-m", "benchmarks.timing.worker", str(directory)]
        run_command(command, **(AVX2 if job.avx2 else {}))
    results = json.loads((directory / "result.json").read_text())
    if oob_scores.exists():
        results[job.call]["auc"] = common.compute_auc(positive, np.fromfile(oob_scores))
    return results


def group_by_process(jobs: Iterable[Job]) -> dict[Case, dict[Job, list[str]]]:
    """Map each case to the jobs that need a process, each with the predictions to time in it."""
    processes: dict[Case, dict[Job, list[str]]] = {}
    for job in dict.fromkeys(jobs):
        case_jobs = processes.setdefault(job.case, {})
        if job.call in PREDICTORS:
            case_jobs.setdefault(replace(job, call="fit"), []).append(job.call)
        else:
            case_jobs.setdefault(job, [])
    return processes


def run_jobs(jobs: Iterable[Job], environment: Environment) -> Iterator[tuple[Job, Measurement]]:
    """Yield each job and its measurement, which has only "error" if its process failed."""
    for case, processes in group_by_process(jobs).items():
        data = load_data(case)
        with tempfile.TemporaryDirectory() as name:
            write_data(data, directory := Path(name))
            for job, predictors in processes.items():
                try:
                    if job.call in STARTUP_CALLS:
                        results = {job.call: time_startup(job, environment)}
                    else:
                        results = time_in_worker(
                            job, predictors, data.y == "pos", directory, environment
                        )
                except subprocess.CalledProcessError as failure:
                    error = f"exit status {failure.returncode}: {failure.stderr[-600:]}"
                    results = {call: {"error": error} for call in (job.call, *predictors)}
                for call, measurement in results.items():
                    yield replace(job, call=call), measurement
