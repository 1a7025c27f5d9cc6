"""The calls to time, and the peers that each is compared with."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from .cases import BREAST, FACTORS, LARGE, MEDIUM, MILLION, WIDE, Case

OURS, RELEASE, RFSRC = "ours", "release", "randomForestSRC"
CONTENDERS = (OURS, RELEASE, RFSRC, "randomForest", "ranger", "oneDAL", "scikit-learn")
SHAPES = (BREAST, WIDE, MEDIUM, LARGE, FACTORS, MILLION)
# On more rows, ranger takes several times as long as oneDAL.
RANGER_MAX_ROWS = 12_000

SECTIONS = {
    "shapes": "`imbalanced` on the standard shapes",
    "sets": "`imbalanced` on real data",
    "breiman": "`random_forest`",
    "predict": "Prediction",
    "tools": "Other calls",
    "avx2": "Compiled for AVX2",
    "startup": "A new process",
    "memory": "Memory",
}


@dataclass(frozen=True)
class Job:
    case: Case
    contender: str
    call: str
    avx2: bool = False

    @property
    def key(self) -> str:
        return f"{self.case.label} | {self.contender} | {self.call}{' | AVX2' if self.avx2 else ''}"


@dataclass(frozen=True)
class Comparison:
    """One table row: our job, and the jobs that it is compared with."""

    section: str
    title: str
    ours: Job
    peer_jobs: tuple[Job, ...]

    @property
    def jobs(self) -> tuple[Job, ...]:
        return (self.ours, *self.peer_jobs)


def make_comparison(
    section: str, title: str, ours: Job, peers: Sequence[str] = (), peer_call: str | None = None
) -> Comparison:
    """Compare `ours` with the release and `peers`. `peer_call` overrides the call of the peers."""
    jobs = [Job(ours.case, name, peer_call or ours.call) for name in peers]
    return Comparison(section, title, ours, (replace(ours, contender=RELEASE), *jobs))


def iter_fit_comparisons(sets: Sequence[Case]) -> Iterator[Comparison]:
    for section, cases in (("shapes", SHAPES), ("sets", sets)):
        for case in cases:
            peers = [RFSRC, "oneDAL"] + (["ranger"] if case.rows <= RANGER_MAX_ROWS else [])
            yield make_comparison(section, "", Job(case, OURS, "fit"), peers)
    for case in SHAPES:
        peers = ["oneDAL"] + (["randomForest"] if case in (BREAST, MEDIUM) else [])
        yield make_comparison("breiman", "", Job(case, OURS, "random_forest"), peers, "fit")
    for title, call in (("`imbalanced`", "fit"), ("`random_forest`", "random_forest")):
        for case in (BREAST, MEDIUM):
            yield make_comparison("avx2", title, Job(case, OURS, call, avx2=True))


def iter_tool_comparisons(sets: Sequence[Case]) -> Iterator[Comparison]:
    for case in SHAPES:
        yield make_comparison("predict", "Batch", Job(case, OURS, "predict"), [RFSRC, "oneDAL"])
    few_trees = replace(MEDIUM, ntree=50)  # For the calls in which a peer is slow.
    yield make_comparison(
        "predict", "One row", Job(few_trees, OURS, "predict_row"), ["scikit-learn"]
    )
    calls = [
        ("BRF", MEDIUM, "brf", [RFSRC]),
        ("`ratio=0.25`", MEDIUM, "ratio", [RFSRC]),
        ("`fast=True`", MEDIUM, "fast", [RFSRC]),
        ("`n_jobs=1`", MEDIUM, "fit_one_thread", []),
        ("Fit with permutation VIMP", few_trees, "vimp", [RFSRC]),
        ("`subsample(B=100)`", replace(BREAST, ntree=300), "subsample", [RFSRC]),
        *(
            ("`na.impute`", replace(case, holes=True), "impute", [RFSRC])
            for case in sets
            if case.name == "ozone"
        ),
        ("Proximity and `mds_plot`", Case("proximity", 2000, 25, 500), "mds", ["randomForest"]),
        ("Default `tune`", replace(MEDIUM, name="tune", ntree=0), "tune", []),
        ("`get_imbalanced_performance`", Case("scores", 1_000_000, 1, 0), "performance", [RFSRC]),
    ]
    for title, case, call, peers in calls:
        yield make_comparison("tools", title, Job(case, OURS, call), peers)


def iter_system_comparisons() -> Iterator[Comparison]:
    for title, call in (
        ("Import, fit and print", "new_process"),
        ("The same, compiling the kernels", "first_fit"),
    ):
        yield make_comparison("startup", title, Job(BREAST, OURS, call), [RFSRC], "new_process")
    many_leaves = Case("leaves", 30_000, 10, 2000, prevalence=0.3)
    yield make_comparison("memory", "Fit, save and load", Job(many_leaves, OURS, "round_trip"))
    yield make_comparison(
        "memory", "Fit", Job(replace(MILLION, name="1m-500", ntree=500), OURS, "fit")
    )


def make_comparisons(sets: Sequence[Case]) -> list[Comparison]:
    return [*iter_fit_comparisons(sets), *iter_tool_comparisons(sets), *iter_system_comparisons()]
