"""Time a new user's first calls with an empty kernel cache, and again after `precompile`.

    python -m benchmarks.first_use --release REVISION

The calls are those of timing/tour.py, and their times are CPU seconds.
"""

import json
import sys
import tempfile
import time
from pathlib import Path

from . import common
from .timing import runner, task, tour

PRECOMPILE_SCRIPT = f"import imbalanced_rf as irf; irf.precompile({task.THREADS})"


def run_python(package: Path, cache_directory: str, *arguments: str) -> str:
    command = [sys.executable, "-P", *arguments]
    return runner.run_command(command, PYTHONPATH=str(package), NUMBA_CACHE_DIR=cache_directory)


def time_tour(package: Path, cache_directory: str) -> dict[str, float]:
    seconds = json.loads(run_python(package, cache_directory, tour.__file__))
    return seconds | {"Total": sum(seconds.values())}


def list_kernels(cache_directory: str) -> set[str]:
    return {path.name for path in Path(cache_directory).glob("*/*")}


def main() -> None:
    parser = common.make_parser(__doc__)
    parser.add_argument("--release", help="a git revision or package directory to time too")
    columns = {}
    with runner.check_out_release(parser.parse_args().release) as release:
        for name, package in {"Empty cache": common.ROOT, "Release": release}.items():
            if package:
                with tempfile.TemporaryDirectory() as directory:
                    columns[name] = time_tour(package, directory)
    with tempfile.TemporaryDirectory() as directory:
        start = time.perf_counter()
        run_python(common.ROOT, directory, "-c", PRECOMPILE_SCRIPT)
        elapsed, kernels = time.perf_counter() - start, list_kernels(directory)
        columns["After `precompile()`"] = time_tour(common.ROOT, directory)
        missed = sorted(list_kernels(directory) - kernels)
    rows = (
        [call, *(f"{column[call]:.1f}" for column in columns.values())]
        for call in columns["Empty cache"]
    )
    print(common.format_table(rows, ["Call", *columns]))
    print(f"\n`precompile({task.THREADS})` took {elapsed:.0f} s for {len(kernels)} kernels.")
    print(f"Compiled after it: {', '.join(missed) or 'nothing'}.")


if __name__ == "__main__":
    main()
