"""`precompile` runs every workload in its own process, and the workloads call every kernel."""

import os
import subprocess
import sys

import pytest

import imbalanced_rf as irf
from imbalanced_rf import precompilation

LIST_UNCALLED_KERNELS = """
import sys
from imbalanced_rf import precompilation
from imbalanced_rf.tree._jit.cache import KernelCache

precompilation.run_workload(0)
modules = [module for name, module in sys.modules.items() if name.startswith("imbalanced_rf.tree")]
values = [value for module in modules for value in vars(module).values()]
kernels = [value for value in values if isinstance(getattr(value, "_cache", None), KernelCache)]
print(len(kernels) > 30, *sorted({kernel.__name__ for kernel in kernels if not kernel.signatures}))
"""


def test_workloads_call_every_kernel():
    pytest.importorskip("onnx")
    command = [sys.executable, "-c", LIST_UNCALLED_KERNELS]
    assert subprocess.check_output(command, text=True).split() == ["True"]


def test_each_workload_runs_once_in_another_process(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command = "import os; open('{}', 'x').write(str(os.getpid()))"
    monkeypatch.setattr(precompilation, "_WORKLOAD_COMMAND", command)
    irf.precompile(n_jobs=2)
    assert sorted(int(path.name) for path in tmp_path.iterdir()) == list(range(4))
    assert str(os.getpid()) not in {path.read_text() for path in tmp_path.iterdir()}


def test_failed_workload_raises_with_its_output(monkeypatch):
    monkeypatch.setattr(precompilation, "_WORKLOAD_COMMAND", "raise OSError('disk full')")
    with pytest.raises(RuntimeError, match="OSError: disk full"):
        irf.precompile(n_jobs=1)
