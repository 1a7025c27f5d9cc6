"""Time the package beside the peers that are installed, and write the tables and chart of the docs.

    python -m benchmarks.speed DIRECTORY --rscript PATH
    python -m benchmarks.speed --sections shapes --cases 10k 100k --contenders ours oneDAL

Timings are stored as they are made. A partial run updates them, so its ratios use the peers'
earlier times. Needs Linux.
"""

import argparse
import json
import platform
from dataclasses import asdict, replace
from pathlib import Path

import psutil

from . import common
from .timing import plan, report, runner, task
from .timing.cases import Case, make_file_cases

DOCS = common.ROOT / "docs" / "reference"
METHOD = """\
Each cell is time (as a multiple of ours) · OOB AUC. Every timing has its own process and \
{threads} threads, starts from a data frame, and is the best of the runs that fit in \
{seconds} s. Our kernels are already compiled. All forests of a row have the same number of trees, \
`mtry` = ceil(sqrt p) and full depth. Missing values are filled beforehand, except under \
`na.impute`. A batch is the first {batch:,} training rows. The shapes without a name are \
simulated. Their numeric columns are in turn continuous, skewed and rounded, half zeros, of seven \
values, and whole numbers.

| Peer | How it differs from `imbalanced` |
|---|---|
| randomForestSRC | The same algorithm. Timed with its OOB predictions, as we are. |
| randomForest | Gini, all cuts, a bootstrap of n rows. One thread only. Timed with its OOB votes. |
| ranger, scikit-learn | Gini, all cuts, a bootstrap of n rows, factors as level codes. Timed \
without OOB predictions. |
| oneDAL (scikit-learn-intelex) | As scikit-learn, but with each column reduced to 256 bins. |

Machine: {machine}. Peers: {versions}."""


def parse_arguments() -> argparse.Namespace:
    parser = common.make_parser(__doc__)
    add = parser.add_argument
    add("directory", nargs="?", type=Path, help=common.DIRECTORY_HELP)
    add("--rscript", default="Rscript", help="the Rscript program")
    add(
        "--release", help="a git revision, or a directory with the package, to time beside this one"
    )
    add("--sections", nargs="+", choices=plan.SECTIONS, default=plan.SECTIONS)
    add("--cases", nargs="+", help="names of shapes and data sets, as --list shows them")
    add("--calls", nargs="+", help="names of our calls, as --list shows them")
    add("--contenders", nargs="*", choices=plan.CONTENDERS, default=plan.CONTENDERS)
    add("--avx2", action="store_true", help="compile our kernels for AVX2 in every section")
    add("--list", action="store_true", help="show the selected timings and stop")
    add("--resume", action="store_true", help="skip the timings that are already stored")
    add("--afresh", action="store_true", help="discard all stored timings first")
    add("--smoke", action="store_true", help="tiny sizes, only to check that everything runs")
    add("--output", type=Path, default=DOCS, help="directory for benchmarks.md, .png and .json")
    args = parser.parse_args()
    if (args.smoke or args.avx2 or args.release) and args.output == DOCS:
        parser.error("--smoke, --avx2 and --release need --output, to keep them out of the docs")
    return args


def apply_overrides(comparison: plan.Comparison, args: argparse.Namespace) -> plan.Comparison:
    ours, *peer_jobs = (
        replace(
            job,
            case=job.case.shrink() if args.smoke else job.case,
            avx2=job.avx2 or (args.avx2 and job.contender in (plan.OURS, plan.RELEASE)),
        )
        for job in comparison.jobs
    )
    return replace(comparison, ours=ours, peer_jobs=tuple(peer_jobs))


def describe_machine() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    models = (line.partition(": ")[2] for line in lines if line.startswith("model name"))
    flags = {flag for line in lines if line.startswith("flags") for flag in line.split()}
    simd = " with AVX-512" if "avx512bw" in flags else " with AVX2" if "avx2" in flags else ""
    return (
        f"{next(models, platform.machine())}{simd}, {psutil.cpu_count()} cores, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, Python {platform.python_version()}"
    )


def write_docs(
    directory: Path, comparisons: list[plan.Comparison], stored: dict[str, object]
) -> None:
    method = METHOD.format(
        threads=task.THREADS,
        seconds=task.REPEAT_SECONDS,
        batch=task.BATCH_ROWS,
        machine=describe_machine(),
        versions=", ".join(f"{name} {version}" for name, version in stored["versions"].items()),
    )
    tables = report.format_tables(comparisons, stored["timings"])
    report.write_page(
        directory / "benchmarks.md", f"![Seconds per fit](benchmarks.png)\n\n{method}\n\n{tables}"
    )
    shapes = [comparison for comparison in comparisons if comparison.section == "shapes"]
    report.draw_chart(directory / "benchmarks.png", shapes, stored["timings"])


def main() -> None:
    args = parse_arguments()
    json_path = args.output / "benchmarks.json"
    stored: dict[str, object] = {"versions": {}, "sets": [], "timings": {}}
    if json_path.exists() and not args.afresh:
        stored = json.loads(json_path.read_text())
    # Without the directory, its sets keep their rows in the tables but cannot be timed.
    sets = (
        make_file_cases(args.directory)
        if args.directory
        else [Case(**fields) for fields in stored["sets"]]
    )
    stored["sets"] = [asdict(replace(case, path=f"{case.name}.csv")) for case in sets]
    unavailable = set() if args.directory else {case.name for case in sets}
    comparisons = [apply_overrides(comparison, args) for comparison in plan.make_comparisons(sets)]
    selected = [
        comparison
        for comparison in comparisons
        if comparison.section in args.sections
        and comparison.ours.case.name not in unavailable
        and (not args.cases or comparison.ours.case.name in args.cases)
        and (not args.calls or comparison.ours.call in args.calls)
    ]
    if not selected:
        raise SystemExit("Nothing matches; --list alone shows the sections, cases and calls.")
    if args.list:
        rows = {(c.section, c.ours.case.name, c.ours.call): None for c in selected}
        print(common.format_table(rows, ["Section", "Case", "Call"]))
        return

    requested = set(args.contenders) - {plan.OURS, plan.RELEASE}
    peers = runner.get_peer_versions(args.rscript) if requested else {}
    stored["versions"] |= peers
    available = {plan.OURS, *peers} | ({plan.RELEASE} if args.release else set())
    for name in requested - available:
        print(f"{name} is not installed, and is skipped.")
    jobs = [
        job
        for comparison in selected
        for job in comparison.jobs
        if job.contender in available.intersection(args.contenders)
        and not (args.resume and report.get_seconds(stored["timings"], job))
    ]
    args.output.mkdir(parents=True, exist_ok=True)
    with runner.check_out_release(args.release) as release:
        for job, measurement in runner.run_jobs(jobs, runner.Environment(args.rscript, release)):
            print(
                f"{job.key}: {measurement.get('error') or report.format_time(measurement)}",
                flush=True,
            )
            stored["timings"][job.key] = measurement
            json_path.write_text(json.dumps(stored, indent=1))
    write_docs(args.output, comparisons, stored)
    print(f"\n{report.format_tables(selected, stored['timings'])}")


if __name__ == "__main__":
    main()
