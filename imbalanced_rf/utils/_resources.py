"""Memory and CPU limits of the process, from the host, Linux cgroups (v1 and v2) and ulimit.

Containers and batch jobs set cgroup limits. psutil and numba report only the host's resources.
joblib reads only the root cgroup, so it misses the quota of a Slurm job or a systemd unit.
"""

import math
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

MIN_CHECKED_BYTES = 2**26  # Below this, querying the free memory takes longer than most tasks.
_PROC_DIRECTORY = Path("/proc/self")
# Per cgroup version: the limit file, the usage file, and the prefix of hierarchical statistics.
_MEMORY_FILES = [
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
    ("memory.max", "memory.current", ""),
]


def check_memory(n_bytes: float, task: str, hint: str) -> None:
    """Raise ValueError if `n_bytes` exceeds the free memory. Call it before `task` starts."""
    if n_bytes >= MIN_CHECKED_BYTES and n_bytes > (free_bytes := get_free_memory()):
        raise make_memory_error(n_bytes, free_bytes, task, hint)


def make_memory_error(n_bytes: float, free_bytes: float, task: str, hint: str) -> ValueError:
    """Build the error for a `task` that needs more memory than is free."""
    required, free = _format_bytes(n_bytes), _format_bytes(free_bytes)
    return ValueError(f"{task} needs {required} of memory, and {free} is free. {hint}")


def get_free_memory() -> int:
    """Return the bytes that are free under the limits of the host, cgroups and ``ulimit``."""
    import psutil

    memory = psutil.virtual_memory()
    host_bytes = memory.available
    if sys.platform == "darwin":  # There `available` omits what the system would compress or swap.
        host_bytes = memory.total - psutil.Process().memory_info().rss
    return int(max(0, min(host_bytes, get_cgroup_free_memory(), get_ulimit_free_memory())))


def get_ulimit_free_memory() -> float:
    """Return the free bytes under ``ulimit -v`` and ``-d``, or inf. Reserved pages are in use."""
    free_bytes = math.inf
    if sys.platform == "linux":  # macOS does not enforce these limits, and Windows has none.
        import resource

        for rlimit, field in (resource.RLIMIT_AS, "vms"), (resource.RLIMIT_DATA, "data"):
            if (limit := resource.getrlimit(rlimit)[0]) != resource.RLIM_INFINITY:
                import psutil

                free_bytes = min(free_bytes, limit - getattr(psutil.Process().memory_info(), field))
    return free_bytes


def get_cgroup_free_memory() -> float:
    """Return the minimum free bytes of the cgroups, or inf. Reclaimable page cache is free."""
    free_bytes = math.inf
    for cgroup in _iter_cgroups("memory"):
        for limit_file, usage_file, prefix in _MEMORY_FILES:
            with suppress(ValueError):  # The file is absent, or contains "max".
                unused = int(_read_file(cgroup / limit_file)) - int(_read_file(cgroup / usage_file))
                stats = dict(map(str.split, _read_file(cgroup / "memory.stat").splitlines()))
                cached = [stats.get(f"{prefix}{state}_file", 0) for state in ("active", "inactive")]
                free_bytes = min(free_bytes, unused + sum(map(int, cached)))
    return free_bytes


def get_cpu_quota() -> float:
    """Return the minimum CPU quota of the cgroups, in cores, or inf."""
    n_cores = math.inf
    for cgroup in _iter_cgroups("cpu"):
        v1_values = [_read_file(cgroup / f"cpu.cfs_{name}_us") for name in ("quota", "period")]
        with suppress(ValueError):  # The files are absent, or contain "max".
            quota, period = map(int, _read_file(cgroup / "cpu.max").split() or v1_values)
            if quota > 0:
                n_cores = min(n_cores, quota / period)
    return n_cores


def _iter_cgroups(controller: str) -> Iterator[Path]:
    """Yield the directories of the process's cgroup and its ancestors, whose limits also apply."""
    paths: dict[str, Path] = {}  # By controller. cgroup v2 has one path, under the empty name.
    for line in _read_file(_PROC_DIRECTORY / "cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        paths |= dict.fromkeys(controllers.split(","), Path(path))
    for line in _read_file(_PROC_DIRECTORY / "mountinfo").splitlines():
        _, _, _, root, mount_point, *_, fs_type, _, options = line.split(" ")
        if fs_type == "cgroup2" or (fs_type == "cgroup" and controller in options.split(",")):
            cgroup = paths.get("" if fs_type == "cgroup2" else controller, Path(root))
            relative = cgroup.relative_to(root) if cgroup.is_relative_to(root) else Path()
            yield from (mount_point / path for path in (relative, *relative.parents))


def _read_file(path: Path) -> str:
    with suppress(OSError):
        return path.read_text(errors="replace")
    return ""


def _format_bytes(n_bytes: float) -> str:
    return f"{n_bytes / 1e9:,.1f} GB" if n_bytes >= 1e9 else f"{n_bytes / 1e6:.0f} MB"
