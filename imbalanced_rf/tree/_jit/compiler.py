"""The decorators that compile kernels.

A kernel is called from Python and cached on disk. An inline kernel is called only from other
kernels, into which it is inlined. Both compile on first use. See also `subroutine.py`.
"""

from collections.abc import Callable

from numba import config, njit, types
from numba.core.dispatcher import Dispatcher

from .cache import KernelCache
from .pipeline import Compiler, NoUnrollCompiler

if config.DISABLE_JIT:
    raise RuntimeError(
        "imbalanced_rf cannot run with NUMBA_DISABLE_JIT set, because its kernels use SIMD "
        "instructions that have no Python form. Unset NUMBA_DISABLE_JIT, and restart Python."
    )

# Kernels allocate nothing, so they need no reference counting (NRT), which would cost more than
# the work itself in small nodes.
_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


def kernel(
    function: Callable[..., object], pipeline: type = Compiler, **options: bool
) -> Dispatcher:
    """Compile a function that Python calls. It releases the GIL."""
    dispatcher = njit(nogil=True, pipeline_class=pipeline, **_OPTIONS, **options)(function)
    dispatcher._cache = KernelCache(function)  # numba's own cache can return stale code.
    return dispatcher


def tree_kernel(function: Callable[..., object], **options: bool) -> Dispatcher:
    """Compile a kernel that works node by node, and so has short loops."""
    return kernel(function, NoUnrollCompiler, **options)


def inline_kernel(function: Callable[..., object], pipeline: type = NoUnrollCompiler) -> Dispatcher:
    """Compile a function with short loops that only kernels call, and inline it into them."""
    decorator = njit(pipeline_class=pipeline, forceinline=True, no_cpython_wrapper=True, **_OPTIONS)
    dispatcher = decorator(function)
    resolve = dispatcher.get_call_template
    # To compile faster: numba would specialize on each literal, such as a counter's initial 0.
    dispatcher.get_call_template = lambda args, kws: resolve(tuple(map(types.unliteral, args)), kws)
    return dispatcher


def vectorized_inline_kernel(function: Callable[..., object]) -> Dispatcher:
    """Compile an inline kernel whose loops run over all rows, and so gain from vectorization."""
    return inline_kernel(function, Compiler)
