"""Overrides of numba's compiler pipeline, which make it faster and control loop unrolling."""

import copy
import functools
from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace

from llvmlite import ir
from numba import types
from numba.core import (
    cgutils,
    codegen,
    compiler,
    compiler_machinery,
    lowering,
    typed_passes,
    untyped_passes,
)
from numba.core.typing import Context, Signature

from ...utils._gc import pause_collection

# Passes for features that no kernel uses: closures, array expressions and inlining by numba.
_UNUSED_PASSES = (
    untyped_passes.WithLifting,
    untyped_passes.InlineClosureLikes,
    untyped_passes.InlineInlinables,
    untyped_passes.RewriteSemanticConstants,
    untyped_passes.DeadBranchPrune,
    typed_passes.InlineOverloads,
    typed_passes.NopythonRewrites,
)


class _InlineLibrary(codegen.JITCodeLibrary):
    """The code of an inline kernel, which is optimized and assembled only as part of a kernel.

    numba would do both for each function, and again at each level of its callers.
    """

    def _optimize_final_module(self) -> None:
        """Skip LLVM's optimization of the module."""

    def _finalize_final_module(self) -> None:
        """Skip the generation of machine code."""
        self._finalized = True

    @property
    def codegen(self) -> SimpleNamespace:
        """Stop numba from writing an address into machine code that has not been generated."""
        return SimpleNamespace(set_env=lambda name, environment: None)


@functools.cache
def _memoize_signatures(context: Context) -> Context:
    """Return a view of the typing `context` that resolves each distinct call only once.

    numba tries every overload of an operator for each use, in each round of type inference.
    """
    resolve_positional = functools.cache(functools.partial(context.resolve_function_type, kws={}))

    def resolve_call(function: object, args: Sequence[types.Type], kws: Mapping) -> Signature:
        if kws or isinstance(function, str):  # Such as "static_getitem", with an unhashable slice.
            return context.resolve_function_type(function, args, kws)
        return resolve_positional(function, tuple(args))

    view = copy.copy(context)
    view.resolve_function_type = resolve_call
    return view


class _Lower(lowering.Lower):
    def delvar(self, name: str) -> None:
        """Emit no code for a dead variable, as kernels count no references."""

    def alloca_lltype(self, name: str, lltype: ir.Type, datamodel: object = None) -> ir.Value:
        """Allocate a variable without measuring its size, which only a debugger needs."""
        return cgutils.alloca_once(self.builder, lltype, name=name)


class _NoUnrollLower(_Lower):
    def post_lower(self) -> None:
        """Mark every loop so that LLVM does not vectorize it, or unroll it for a variable count."""
        # LLVM reads a loop's options from a self-referential metadata node on its branches.
        no_unrolling = self.module.add_metadata(["llvm.loop.unroll.runtime.disable"])
        no_vectors = self.module.add_metadata(["llvm.loop.isvectorized", cgutils.int32_t(1)])
        loop = self.module.add_metadata([self.function.name])
        loop.operands = (loop, no_unrolling, no_vectors)
        for block in self.function.blocks:
            if block.terminator is not None and block.terminator.opname == "br":
                block.terminator.set_metadata("llvm.loop", loop)
        super().post_lower()


@compiler_machinery.register_pass(mutates_CFG=True, analysis_only=False)
class _LoweringPass(typed_passes.NativeLowering):
    _name = "imbalanced_rf_lowering"
    lowering_class = _Lower


@compiler_machinery.register_pass(mutates_CFG=True, analysis_only=False)
class _NoUnrollPass(typed_passes.NativeLowering):
    _name = "imbalanced_rf_no_unroll_lowering"
    lowering_class = _NoUnrollLower


class Compiler(compiler.Compiler):
    """The pipeline of a function whose loops LLVM may unroll and vectorize."""

    lowering_pass: type = _LoweringPass

    def define_pipelines(self) -> list[compiler_machinery.PassManager]:
        """Return numba's pipeline with `lowering_pass`, and without `_UNUSED_PASSES`."""
        pipeline = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        pipeline.passes = [
            (self.lowering_pass if stage is typed_passes.NativeLowering else stage, description)
            for stage, description in pipeline.passes
            if stage not in _UNUSED_PASSES
        ]
        pipeline.finalize()
        return [pipeline]

    def compile_extra(self, function: Callable[..., object]) -> compiler.CompileResult:
        """Install the overrides above, and pause the garbage collector."""
        state = self.state
        state.typingctx = state.targetctx.typing_context = _memoize_signatures(state.typingctx)
        if state.flags.forceinline:
            state.library = _InlineLibrary(state.targetctx.codegen(), function.__qualname__)
            state.library.enable_object_caching()
        with pause_collection():
            return super().compile_extra(function)


class NoUnrollCompiler(Compiler):
    """For short loops, which mispredict more and compile more slowly if they are unrolled."""

    lowering_pass = _NoUnrollPass
