"""Times one Python contender in this process, as specified in runner.py's job.json."""

import ctypes
import gc
import json
import re
import sys
import warnings
from dataclasses import replace
from pathlib import Path

import pandas as pd

from .cases import Case
from .plan import OURS, RELEASE
from .task import measure_min_time


def read_memory_mb(field: str) -> float:
    status = Path("/proc/self/status").read_text()
    return int(re.findall(rf"{field}:\s*(\d+)", status)[0]) * 1024 / 1e6


def reset_peak_memory() -> float:
    """Release freed memory, reset Linux's peak RSS, and return the current RSS in MB."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    return read_memory_mb("VmRSS")


def main(directory: Path) -> None:
    warnings.simplefilter("ignore")  # few trees leave some rows without OOB values
    spec = json.loads((directory / "job.json").read_text())
    case, contender, call = Case(**spec["case"]), spec["contender"], spec["call"]
    data = pd.read_pickle(directory / "data.pickle")
    if contender in (OURS, RELEASE):
        sys.path.insert(0, spec["package"])
        from . import ours

        # Which kernels we compile depends on the data; a peer only has libraries to load.
        make_task, sample = ours.TASKS[call], data
    else:
        from . import peers

        make_task, sample = peers.TASKS[contender], data.groupby("y", observed=True).head(100)
    make_task(sample, replace(case, ntree=min(case.ntree, 10))).call()

    task = make_task(data, case)
    before = reset_peak_memory()
    seconds, result = measure_min_time(task.call)
    measurement = {
        "seconds": seconds,
        "memory_mb": read_memory_mb("VmHWM") - before,
        "data_mb": data.memory_usage().sum() / 1e6,
    }
    results = {call: measurement | task.get_metrics(result)}
    for name in spec["predictors"]:
        task.predictors[name](result)  # a first prediction may compile kernels or the model
        results[name] = {"seconds": measure_min_time(task.predictors[name], result)[0]}
    (directory / "result.json").write_text(json.dumps(results))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
