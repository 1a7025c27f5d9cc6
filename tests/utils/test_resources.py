"""Memory and CPU limits, from ulimit and from mock cgroup directories with the Linux layout."""

import math
import subprocess
import sys
from types import SimpleNamespace

import pytest

from imbalanced_rf.utils import _resources
from imbalanced_rf.utils._resources import (
    check_memory,
    get_cgroup_free_memory,
    get_cpu_quota,
    get_free_memory,
)

OTHER_MOUNT = "22 1 8:1 / / rw,relatime shared:1 - ext4 /dev/sda1 rw\n"
V2_MOUNTS = "30 22 0:26 / {0} rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"
V1_MOUNTS = (
    "31 22 0:27 {1} {0}/memory rw - cgroup cgroup rw,memory\n"
    "32 22 0:28 {1} {0}/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n"
    "33 22 0:29 {1} {0}/unified rw - cgroup2 cgroup2 rw\n"
)
ULIMIT_SCRIPT = """
import resource, numpy, psutil
from imbalanced_rf.utils._resources import check_memory

limit = psutil.Process().memory_info().{field} + 300_000_000
resource.setrlimit(resource.RLIMIT_{limit}, (limit, limit))
check_memory(2e8, "The first", "")
allocated = numpy.empty(200_000_000, numpy.uint8)
check_memory(2e8, "The second", "")
"""


@pytest.fixture
def write_cgroups(tmp_path, monkeypatch):
    def write_files(membership, mounts, files, root="/"):
        mounts = OTHER_MOUNT + mounts.format(tmp_path, root)
        for name, content in {"cgroup": membership, "mountinfo": mounts, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{content}".rstrip() + "\n")

    monkeypatch.setattr(_resources, "_PROC_DIRECTORY", tmp_path)
    return write_files


def test_no_cgroups_means_no_limits(write_cgroups):
    assert get_cgroup_free_memory() == get_cpu_quota() == math.inf


@pytest.mark.parametrize("membership", ["0::/", "0::/a/path/on/the/host", "0::/../sibling"])
def test_page_cache_counts_as_free_memory(membership, write_cgroups):
    stat = "anon 500\nfile 400\nshmem 100\nactive_file 120\ninactive_file 180"
    files = {"memory.max": 1000, "memory.current": 900, "memory.stat": stat}
    write_cgroups(membership, V2_MOUNTS, files | {"cpu.max": "150000 100000"})
    assert (get_cgroup_free_memory(), get_cpu_quota()) == (400, 1.5)


def test_minimum_limit_of_ancestor_cgroups_applies(write_cgroups):
    groups = {"job": (700, 600, 4), "job/step": (300, 50, 2), "job/step/task": ("max", 50, "max")}
    files = {"other/memory.max": 1, "other/memory.current": 0, "other/cpu.max": "1 1"}
    for group, (limit, usage, quota) in groups.items():
        files |= {f"{group}/memory.max": limit, f"{group}/memory.current": usage}
        files[f"{group}/cpu.max"] = f"{quota} 1"
    write_cgroups("0::/job/step/task", V2_MOUNTS, files)
    assert (get_cgroup_free_memory(), get_cpu_quota()) == (100, 2)


@pytest.mark.parametrize(("root", "directory"), [("/", "docker/abc/"), ("/docker/abc", "")])
@pytest.mark.parametrize(("quota", "n_cores"), [(50000, 0.5), (-1, math.inf)])
def test_cgroup_v1_on_host_and_in_container(root, directory, quota, n_cores, write_cgroups):
    files = {
        f"memory/{directory}memory.limit_in_bytes": 1000,
        f"memory/{directory}memory.usage_in_bytes": 900,
        f"memory/{directory}memory.stat": "total_active_file 20\ntotal_inactive_file 30",
        f"cpu,cpuacct/{directory}cpu.cfs_quota_us": quota,
        f"cpu,cpuacct/{directory}cpu.cfs_period_us": 100000,
    }
    write_cgroups("4:memory:/docker/abc\n2:cpu,cpuacct:/docker/abc\n0::/", V1_MOUNTS, files, root)
    assert (get_cgroup_free_memory(), get_cpu_quota()) == (150, n_cores)


def test_check_memory_applies_cgroup_limit(monkeypatch):
    monkeypatch.setattr(_resources, "get_cgroup_free_memory", lambda: 10**8)
    check_memory(10**8, "This", "Ask for less.")
    with pytest.raises(ValueError, match=r"needs 1\.5 GB of memory, and 100 MB is free\. Ask for"):
        check_memory(1.5e9, "This", "Ask for less.")


def test_free_memory_on_macos_includes_compressible_memory(monkeypatch):
    memory = SimpleNamespace(total=16 * 10**9, available=26 * 10**8)
    monkeypatch.setattr("psutil.virtual_memory", lambda: memory)
    monkeypatch.setattr(_resources, "get_cgroup_free_memory", lambda: math.inf)
    monkeypatch.setattr(_resources, "sys", SimpleNamespace(platform="darwin"))
    check_memory(3.2e9, "This", "Ask for less.")
    with pytest.raises(ValueError, match=r"needs 17\.0 GB"):
        check_memory(17e9, "This", "Ask for less.")


def test_free_memory_is_zero_above_cgroup_limit(monkeypatch):
    monkeypatch.setattr(_resources, "get_cgroup_free_memory", lambda: -4096)
    assert get_free_memory() == 0


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux enforces these limits.")
@pytest.mark.parametrize(("limit", "field"), [("AS", "vms"), ("DATA", "data")])
def test_check_memory_subtracts_usage_from_ulimit(limit, field):
    code = ULIMIT_SCRIPT.format(limit=limit, field=field)
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "ValueError: The second needs 200 MB" in process.stderr
