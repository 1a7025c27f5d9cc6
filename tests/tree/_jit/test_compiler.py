"""The numba internals that the decorators depend on."""

import gc
import re
import runpy

import numba
import numpy as np
import pytest

from imbalanced_rf.tree._jit import compiler
from imbalanced_rf.tree._jit.cache import KernelCache
from imbalanced_rf.tree._jit.compiler import (
    inline_kernel,
    kernel,
    tree_kernel,
    vectorized_inline_kernel,
)


@pytest.fixture(autouse=True)
def _disable_cache_writes(monkeypatch):
    # The cache key covers only the package's source, so it would miss an edit to this file.
    monkeypatch.setattr(KernelCache, "save_overload", lambda *_: None)


def sum_values(values):
    result = 0
    for index in range(len(values)):
        result += values[index]
    return result


def get_llvm_ir(compiled):
    assert compiled(np.arange(100)) == 4950
    return compiled.inspect_llvm(compiled.signatures[0])


def make_caller(inner):
    return numba.njit(lambda values: inner(values))


def test_only_vectorized_decorators_unroll_loops():
    def count_additions(compiled):
        return len(re.findall(r"= add (?:nuw |nsw )*(?:i64|<)", get_llvm_ir(compiled)))

    assert count_additions(tree_kernel(sum_values)) < count_additions(kernel(sum_values))
    assert count_additions(make_caller(inline_kernel(sum_values))) < count_additions(
        make_caller(vectorized_inline_kernel(sum_values))
    )


@pytest.mark.parametrize("decorator", [inline_kernel, vectorized_inline_kernel])
def test_inline_kernel_is_inlined_and_has_no_wrappers(decorator):
    inner = decorator(sum_values)
    assert not re.search(r"call .*@_ZN\w*10sum_values", get_llvm_ir(make_caller(inner)))
    code = inner.inspect_llvm(inner.signatures[0])
    assert "alwaysinline" in code and "@_ZN7cpython" not in code and "cfunc." not in code


@pytest.mark.parametrize("decorator", [kernel, tree_kernel])
def test_kernel_releases_gil_and_has_no_reference_counting(decorator):
    code = get_llvm_ir(decorator(sum_values))
    assert "PyEval_SaveThread" in code and "NRT_" not in code


def test_inline_kernel_ignores_literals_and_has_no_machine_code():
    inner = inline_kernel(lambda number: number + 1)
    assert kernel(lambda: inner(1) + inner(2))() == 5
    (compiled,) = inner.overloads.values()
    assert not compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)


@pytest.mark.parametrize("set_gc_state", [gc.disable, gc.enable])
def test_gc_state_is_restored(set_gc_state):
    set_gc_state()
    try:
        get_llvm_ir(kernel(sum_values))
        assert gc.isenabled() == (set_gc_state is gc.enable)
    finally:
        gc.enable()


def test_division_by_zero_follows_numpy():
    assert kernel(lambda x: 1 / x)(0.0) == np.inf


def test_disabled_jit_raises_an_error_that_names_the_variable(monkeypatch):
    monkeypatch.setattr("numba.config.DISABLE_JIT", 1)
    with pytest.raises(RuntimeError, match="Unset NUMBA_DISABLE_JIT"):
        runpy.run_path(compiler.__file__, run_name=compiler.__name__)
