"""The kernel cache never runs stale or corrupt code. Each test builds its own toy package."""

import importlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest
from numba.experimental import jitclass

import imbalanced_rf as irf
from imbalanced_rf.tree._jit import cache, compiler, pipeline

INLINED = """
from ._jit.compiler import inline_kernel

@inline_kernel
def get_amount():
    return {}
"""
KERNELS = """
import ctypes

from .inlined import get_amount
from ._jit.compiler import kernel

@kernel
def add(x):
    return x + get_amount()

@kernel
def read(array, index):
    return array[index]

def make_adder(number):
    return kernel(lambda x: x + number)

pointer = ctypes.CFUNCTYPE(ctypes.c_int)(lambda: 7)

@kernel
def call_pointer():
    return pointer()
"""


def unload_toy_package():
    for name in [name for name in sys.modules if name.split(".")[0] == "toy_package"]:
        del sys.modules[name]


class ToyPackage:
    def __init__(self, directory, monkeypatch):
        self.directory, self.monkeypatch = directory / "toy_package", monkeypatch
        (self.directory / "_jit").mkdir(parents=True)
        for module in compiler, cache:
            shutil.copy(module.__file__, self.directory / "_jit")
        (self.directory / "_jit" / "pipeline.py").write_text(f"from {pipeline.__name__} import *")
        (self.directory / "__init__.py").touch()
        (self.directory / "kernels.py").write_text(KERNELS)
        self.write_version(1)

    def write_version(self, amount):
        (self.directory / "inlined.py").write_text(INLINED.format(amount))

    def import_kernels(self):
        """Import the kernels as a new process would."""
        unload_toy_package()
        self.monkeypatch.syspath_prepend(self.directory.parent)
        return importlib.import_module("toy_package.kernels")

    def run_kernel(self):
        """Return the amount added, and whether the kernel came from the cache."""
        add = self.import_kernels().add
        return add(0), bool(add.stats.cache_hits)

    def list_cache_files(self):
        return sorted(self.directory.glob("__pycache__/*/*"))


@pytest.fixture
def toy(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    monkeypatch.setattr("numba.misc.appdirs.user_cache_dir", lambda *_: str(tmp_path / "user"))
    yield ToyPackage(tmp_path / "site", monkeypatch)
    unload_toy_package()


def test_only_first_process_compiles_and_prints_one_notice(toy, capsys):
    add = toy.import_kernels().add
    assert (add(0), add(0.5)) == (1, 1.5)
    assert capsys.readouterr().err.count("compiling kernels") == 1
    add = toy.import_kernels().add
    assert (add(0.5), add(0)) == (1.5, 1)
    assert not add.stats.cache_misses and not capsys.readouterr().err


def test_change_to_inlined_function_invalidates_cache(toy):
    assert toy.run_kernel() == (1, False)
    toy.write_version(2)
    assert [toy.run_kernel(), toy.run_kernel()] == [(2, False), (2, True)]


def test_process_with_outdated_source_writes_nothing(toy):
    add = toy.import_kernels().add
    toy.write_version(2)
    assert add(0) == 1 and not toy.list_cache_files()


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda content: b"",
        lambda content: content[:20],
        lambda content: content[:-1],
        lambda content: bytes(512) + content[512:],
        lambda content: content[:1024] + bytes(512) + content[1536:],
    ],
    ids=["empty", "truncated checksum", "truncated payload", "zeroed start", "zeroed code"],
)
def test_corrupt_file_is_recompiled_and_replaced(corrupt, toy):
    toy.run_kernel()
    (file,) = toy.list_cache_files()
    file.write_bytes(corrupt(file.read_bytes()))
    assert [toy.run_kernel(), toy.run_kernel()] == [(1, False), (1, True)]


def test_kernels_with_different_closures_do_not_collide(toy):
    kernels = toy.import_kernels()
    assert [kernels.make_adder(number)(0) for number in (3, 4)] == [3, 4]
    first, second = toy.list_cache_files()
    shutil.copy(first, second)
    kernels = toy.import_kernels()
    assert [kernels.make_adder(number)(0) for number in (3, 4)] == [3, 4]


@pytest.mark.parametrize(
    ("target", "value"),
    [
        ("numba.__version__", "0.1"),
        ("numba.core.codegen.JITCPUCodegen.magic_tuple", lambda _: "another processor"),
    ],
)
def test_different_compiler_or_processor_recompiles(target, value, toy, monkeypatch):
    toy.run_kernel()
    monkeypatch.setattr(target, value)
    assert toy.run_kernel() == (1, False)


def test_boundscheck_is_part_of_cache_key(toy, monkeypatch):
    prefix = np.arange(4)[:2]
    monkeypatch.setattr(numba.config, "BOUNDSCHECK", 0)
    assert toy.import_kernels().read(prefix, 3) == 3
    monkeypatch.setattr(numba.config, "BOUNDSCHECK", 1)
    with pytest.raises(IndexError):
        toy.import_kernels().read(prefix, 3)


def test_kernel_with_dynamic_globals_is_not_cached(toy):
    assert toy.import_kernels().call_pointer() == 7 and not toy.list_cache_files()


def test_least_recently_used_directories_are_removed(toy):
    for amount in range(2, 8):
        for version in 1, amount:
            toy.write_version(version)
            assert toy.run_kernel() == (version, version == 1 and amount > 2)
    assert len(toy.list_cache_files()) == 4


def test_checkouts_share_configured_directory(toy, tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "configured"))
    assert [toy.run_kernel(), ToyPackage(tmp_path / "other", monkeypatch).run_kernel()] == [
        (1, False),
        (1, True),
    ]
    assert not toy.list_cache_files()


def test_falls_back_to_user_directory_then_to_no_cache(toy, tmp_path):
    # Permissions do not apply to root, but a file at this path makes mkdir fail.
    (toy.directory / "__pycache__").touch()
    assert [toy.run_kernel(), toy.run_kernel()] == [(1, False), (1, True)]
    shutil.rmtree(tmp_path / "user")
    (tmp_path / "user").touch()
    assert [toy.run_kernel(), toy.run_kernel()] == [(1, False), (1, False)]


def test_read_only_directory_is_read(toy, monkeypatch):
    toy.run_kernel()
    monkeypatch.setattr(os, "access", lambda *_: False)
    assert toy.run_kernel() == (1, True)


def test_failed_write_leaves_no_file(toy, monkeypatch):
    def raise_disk_full(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(Path, "replace", raise_disk_full)
    assert toy.run_kernel() == (1, False) and not toy.list_cache_files()


def test_concurrent_processes_share_cache(toy):
    code = "from toy_package.kernels import add; print(add(0), add(0.5))"
    options = {"cwd": toy.directory.parent, "env": os.environ | {"NUMBA_CACHE_DIR": ""}}
    processes = [
        subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, **options)
        for _ in range(2)
    ]
    assert [process.communicate()[0].split() for process in processes] == [[b"1", b"1.5"]] * 2
    assert len(toy.list_cache_files()) == 2 and toy.run_kernel() == (1, True)


def test_fit_does_not_affect_other_numba_code(capsys):
    irf.imbalanced("status ~ .", irf.load_breast(), ntree=20, seed=1)
    capsys.readouterr()

    @jitclass([("count", numba.int64)])
    class Counter:
        def __init__(self, count):
            self.count = count

    generated = {}
    exec("def double(x): return 2 * x", generated)
    assert generated["double"].__module__ is None
    assert numba.njit(generated["double"])(Counter(3).count) == 6
    assert not capsys.readouterr().err
