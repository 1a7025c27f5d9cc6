"""Specialization constants: flags that LLVM folds, without being part of any numba type.

numba types and lowers an inline kernel again for each distinct type of its arguments, which takes
most of the compile time. A function that reads a constant is instead shared by all the kernels
that inline it, each of which defines the constant.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic


def make_constant(name: str) -> tuple[Any, Any]:
    """Make the intrinsics ``get_flag()`` and ``define_flag(marker)`` of a boolean constant.

    The flag is true if the tuple `marker` is not empty, as a tuple's length is part of its type.
    """

    def declare_getter(builder: ir.IRBuilder) -> ir.Function:
        signature = ir.FunctionType(cgutils.bool_t, [])
        getter = cgutils.get_or_insert_function(builder.module, signature, f"imbalanced_rf.{name}")
        getter.attributes.add("readnone")
        return getter

    @intrinsic
    def get_flag(typing: Any) -> Any:
        return types.boolean(), lambda c, builder, *_: builder.call(declare_getter(builder), [])

    @intrinsic
    def define_flag(typing: Any, marker: Any) -> Any:
        def emit_ir(context: Any, builder: Any, *_: Any) -> Any:
            getter = declare_getter(builder)
            getter.attributes.add("alwaysinline")
            # `get_flag` in other modules is linked to this definition.
            getter.linkage = "weak_odr"
            ir.IRBuilder(getter.append_basic_block()).ret(cgutils.bool_t(len(marker) > 0))
            return context.get_dummy_value()

        return types.none(marker), emit_ir

    return get_flag, define_flag
