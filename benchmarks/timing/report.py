"""The benchmark's tables and chart."""

import math
import statistics
from collections.abc import Sequence
from pathlib import Path

from .. import common
from .plan import CONTENDERS, OURS, RELEASE, SECTIONS, Comparison, Job
from .runner import Measurement

START, END = "<!-- speed tables: start -->", "<!-- speed tables: end -->"
LABELS = {OURS: "imbalanced_rf", RELEASE: "Last release"}

Timings = dict[str, Measurement]


def get_seconds(timings: Timings, job: Job) -> float | None:
    return timings.get(job.key, {}).get("seconds")


def format_number(value: float) -> str:
    """Format `value` with three significant digits and no exponent."""
    return f"{value:,.{max(0, 2 - math.floor(math.log10(value)))}f}"


def format_time(measurement: Measurement | None, ours: float | None = None) -> str:
    """Format the time, its ratio to `ours`, and the OOB AUC."""
    if measurement is None:
        return ""
    if "error" in measurement:
        return "failed"
    time = measurement["seconds"]
    text = f"{format_number(time)} s" if time >= 0.1 else f"{format_number(time * 1000)} ms"
    if ours:
        text += f" ({format_number(time / ours)}x)"
    return f"{text} · {measurement['auc']:.3f}" if "auc" in measurement else text


def format_memory(measurement: Measurement | None) -> str:
    if measurement is None or "error" in measurement:
        return format_time(measurement)
    added = measurement["memory_mb"]
    if "leaves" not in measurement:
        return f"{added + measurement['data_mb']:,.0f} MB at the peak, with the caller's table"
    saved, peak = (1e6 * mb / measurement["leaves"] for mb in (measurement["saved_mb"], added))
    return f"{saved:.0f} bytes a leaf saved, and {peak:.0f} at the peak"


def format_mean_ratio(comparisons: Sequence[Comparison], contender: str, timings: Timings) -> str:
    """Format the geometric mean time ratio, if `contender` was timed in every comparison."""
    pairs = [
        (get_seconds(timings, job), get_seconds(timings, comparison.ours))
        for comparison in comparisons
        for job in comparison.peer_jobs
        if job.contender == contender
    ]
    ratios = [peer / ours for peer, ours in pairs if peer and ours]
    return (
        f"{format_number(statistics.geometric_mean(ratios))}x"
        if len(ratios) == len(comparisons)
        else ""
    )


def format_section(comparisons: Sequence[Comparison], timings: Timings) -> str:
    timed = {
        job.contender for comparison in comparisons for job in comparison.jobs if job.key in timings
    }
    names = [name for name in CONTENDERS if name in timed]
    rows = []
    for comparison in comparisons:
        cells = {
            job.contender: format_memory(timings.get(job.key))
            if comparison.section == "memory"
            else format_time(
                timings.get(job.key),
                None if job == comparison.ours else get_seconds(timings, comparison.ours),
            )
            for job in comparison.jobs
        }
        label = ": ".join(filter(None, [comparison.title, comparison.ours.case.label]))
        rows.append([label, *(cells.get(name, "") for name in names)])
    if comparisons[0].section == "sets":
        rows.append(
            ["Geometric mean", *(format_mean_ratio(comparisons, name, timings) for name in names)]
        )
    return common.format_table(rows, ["", *(LABELS.get(name, name) for name in names)])


def format_tables(comparisons: Sequence[Comparison], timings: Timings) -> str:
    parts = []
    for section, heading in SECTIONS.items():
        if selected := [
            comparison
            for comparison in comparisons
            if comparison.section == section and comparison.ours.key in timings
        ]:
            parts += [f"### {heading}", format_section(selected, timings)]
    return "\n\n".join(parts)


def write_page(path: Path, content: str) -> None:
    """Replace the text between the START and END markers, adding them if absent."""
    page = path.read_text("utf-8") if path.exists() else "# Benchmarks\n"
    before, _, rest = page.partition(START)
    after = rest.partition(END)[2] or "\n"
    path.write_text(f"{before.rstrip()}\n\n{START}\n\n{content}\n\n{END}{after}", "utf-8")


def draw_chart(path: Path, comparisons: Sequence[Comparison], timings: Timings) -> None:
    """Draw a panel per shape, with a bar for each contender's fit time."""
    from matplotlib.figure import Figure

    cases = list(dict.fromkeys(comparison.ours.case for comparison in comparisons))
    chart = Figure(figsize=(11, 2.4 * math.ceil(len(cases) / 2)), layout="constrained")
    chart.suptitle("Seconds to fit a forest, two threads (shorter is better)")
    for ax, case in zip(chart.subplots(math.ceil(len(cases) / 2), 2).flat, cases, strict=False):
        times = {name: get_seconds(timings, Job(case, name, "fit")) for name in CONTENDERS}
        bars = sorted(((time, name) for name, time in times.items() if time), reverse=True)
        container = ax.barh(
            [LABELS.get(name, name) for _, name in bars],
            [time for time, _ in bars],
            color=["#d55e00" if name == OURS else "#9aa5b1" for _, name in bars],
        )
        ax.bar_label(container, [format_number(time) for time, _ in bars], padding=3)
        ax.set_title(case.label, loc="left", fontsize=10, fontweight="bold")
        ax.margins(x=0.12)
        ax.set_xticks([])
        ax.tick_params(length=0)
        ax.spines[["top", "right", "bottom"]].set_visible(False)
    chart.savefig(path, dpi=110)
