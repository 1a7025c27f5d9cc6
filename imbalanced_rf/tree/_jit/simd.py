"""SIMD vectors for kernels, and 64-bit instructions for which numba has no public function.

Inside a kernel, vectors support the operators ``+ - * / & | ^ << >> < <= == >= >``. A scalar
right operand is broadcast. Integers are signed and wrap on overflow, but ``>>`` is a logical
shift. All machines get identical results, except from `multiply_add`.

The body of an intrinsic runs at compile time. It receives the numba type of each argument, and
returns a signature and a function that emits LLVM IR. Its docstring describes the run-time values.
"""

import operator
from collections.abc import Callable, Iterable
from typing import Any

from llvmlite import ir
from llvmlite.ir import IRBuilder, Value
from numba import config, types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.codegen import get_host_cpu_features
from numba.core.datamodel import DataModelManager
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

WIDTH = 16  # The default number of lanes.
_INT32, _INT64 = ir.IntType(32), ir.IntType(64)
_CPU_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
# These select between equivalent instructions, and so change no result.
HAS_AVX2, HAS_AVX512 = (name in _CPU_FEATURES.split(",") for name in ("+avx2", "+avx512bw"))


class Vector(types.Type):
    """The numba type of a vector of `width` lanes."""

    def __init__(self, dtype: types.Type, width: int = WIDTH) -> None:
        if isinstance(dtype, types.Integer):
            dtype = types.Integer.from_bitwidth(dtype.bitwidth)
        self.dtype, self.width, self.is_float = dtype, width, isinstance(dtype, types.Float)
        super().__init__(name=f"Vector({dtype}, {width})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.width))


def emit_shuffle(builder: IRBuilder, value: Value, sources: Iterable[int]) -> Value:
    indices = list(sources)
    return builder.shuffle_vector(value, value, ir.VectorType(_INT32, len(indices))(indices))


def pack_vector(builder: IRBuilder, elements: list[Value]) -> Value:
    value = ir.Constant(ir.VectorType(elements[0].type, len(elements)), ir.Undefined)
    for lane, element in enumerate(elements):
        value = builder.insert_element(value, element, _INT32(lane))
    return value


def unpack_vector(builder: IRBuilder, value: Value) -> list[Value]:
    return [builder.extract_element(value, _INT32(lane)) for lane in range(value.type.count)]


def _emit_broadcast(
    context: BaseContext, builder: IRBuilder, value: Value, value_type: types.Type, vector: Vector
) -> Value:
    """Broadcast a scalar to the type `vector`. Return a vector unchanged."""
    if isinstance(value_type, Vector):
        return value
    scalar = context.cast(builder, value, value_type, vector.dtype)
    return emit_shuffle(builder, pack_vector(builder, [scalar]), [0] * vector.width)


def emit_call(builder: IRBuilder, name: str, result: ir.Type, *args: Value) -> Value:
    """Call the LLVM intrinsic `name`, which returns the type `result`."""
    signature = ir.FunctionType(result, [arg.type for arg in args])
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}")
    return builder.call(function, args)


def _get_literal(argument: types.Type | None, default: int = WIDTH) -> int:
    return argument.literal_value if isinstance(argument, types.Literal) else default


def _define_operator(
    function: Callable[..., object], int_opcode: str, float_opcode: str, predicate: str = ""
) -> None:
    """Overload an operator for vectors. A comparison also has a `predicate`, such as "<"."""

    def infer_type(a: Any, b: Any) -> Vector | None:
        if isinstance(a, Vector) and (a == b or isinstance(b, types.Number)):
            return Vector(types.boolean, a.width) if predicate else a
        return None

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector, other = signature.args
        emit = getattr(builder, float_opcode if vector.is_float else int_opcode)
        operands = args[0], _emit_broadcast(context, builder, args[1], other, vector)
        return emit(predicate, *operands) if predicate else emit(*operands)

    type_callable(function)(lambda context: infer_type)
    lower_builtin(function, Vector, Vector)(emit_ir)
    lower_builtin(function, Vector, types.Number)(emit_ir)


_define_operator(operator.add, "add", "fadd")
_define_operator(operator.sub, "sub", "fsub")
_define_operator(operator.mul, "mul", "fmul")
_define_operator(operator.truediv, "sdiv", "fdiv")
_define_operator(operator.and_, "and_", "and_")
_define_operator(operator.or_, "or_", "or_")
_define_operator(operator.xor, "xor", "xor")
_define_operator(operator.lshift, "shl", "shl")
_define_operator(operator.rshift, "lshr", "lshr")
_define_operator(operator.lt, "icmp_signed", "fcmp_ordered", "<")
_define_operator(operator.le, "icmp_signed", "fcmp_ordered", "<=")
_define_operator(operator.eq, "icmp_signed", "fcmp_ordered", "==")
_define_operator(operator.ge, "icmp_signed", "fcmp_ordered", ">=")
_define_operator(operator.gt, "icmp_signed", "fcmp_ordered", ">")


@intrinsic(prefer_literal=True)
def arange(typing: Any, width: Any = None) -> Any:
    """Return the int32 vector 0, 1, ..., width - 1."""
    vector = Vector(types.int32, _get_literal(width))
    indices = list(range(vector.width))
    return vector(width or types.none), lambda c, *_: c.get_value_type(vector)(indices)


@intrinsic
def broadcast(typing: Any, value: Any, like: Any = None) -> Any:
    """Copy a scalar to each lane of a vector of the type of `like`: by default int32 or float64."""
    default = Vector(types.float64 if isinstance(value, types.Float) else types.int32)
    vector = like if isinstance(like, Vector) else default
    signature = vector(value, like or types.none)
    return signature, lambda c, b, _, args: _emit_broadcast(c, b, args[0], value, vector)


@intrinsic
def from_words(typing: Any, words: Any, like: Any) -> Any:
    """Fill a vector of the type of `like` with the bits of a tuple of 64-bit words, repeated."""

    def emit_ir(context: Any, builder: Any, _: Any, args: Any) -> Any:
        value = pack_vector(builder, cgutils.unpack_tuple(builder, args[0]))
        n_words = like.width * like.dtype.bitwidth // 64
        value = emit_shuffle(builder, value, (word % len(words) for word in range(n_words)))
        return builder.bitcast(value, args[1].type)

    return like(words, like), emit_ir


@intrinsic
def convert(typing: Any, vector: Any, like: Any) -> Any:
    """Zero-extend or truncate integers to the dtype of `like`, an array or a vector."""
    result = Vector(like.dtype, vector.width)
    cast = IRBuilder.zext if result.dtype.bitwidth > vector.dtype.bitwidth else IRBuilder.trunc
    return result(vector, like), lambda c, b, _, args: cast(b, args[0], c.get_value_type(result))


@intrinsic
def to_float64(typing: Any, ints: Any) -> Any:
    floats = Vector(types.float64, ints.width)
    return floats(ints), lambda c, b, _, args: b.sitofp(args[0], c.get_value_type(floats))


@intrinsic
def to_int64(typing: Any, floats: Any) -> Any:
    """Convert floats in [0, 2**31) to int64 through int32, for which AVX2 has an instruction."""
    narrow, wide = ir.VectorType(_INT32, floats.width), ir.VectorType(_INT64, floats.width)
    signature = Vector(types.int64, floats.width)(floats)
    return signature, lambda c, b, _, args: b.zext(b.fptosi(args[0], narrow), wide)


@intrinsic
def to_bitmask(typing: Any, flags: Any) -> Any:
    """Return an int64 whose bit j is lane j of a boolean vector."""
    mask = ir.IntType(flags.width)
    return types.int64(flags), lambda c, b, _, args: b.zext(b.bitcast(args[0], mask), _INT64)


@intrinsic
def get_bit_width(typing: Any, vector: Any) -> Any:
    """Return the number of bits in a lane."""
    return types.int64(vector), lambda *_: _INT64(vector.dtype.bitwidth)


@intrinsic
def get_dtype_max(typing: Any, ints: Any) -> Any:
    """Return the maximum of the integer dtype of a vector or an array."""
    return types.int64(ints), lambda *_: _INT64(ints.dtype.maxval)


@intrinsic
def absolute(typing: Any, floats: Any) -> Any:
    name = f"fabs.v{floats.width}f{floats.dtype.bitwidth}"
    return floats(floats), lambda c, b, _, args: emit_call(b, name, args[0].type, *args)


@intrinsic
def multiply_add(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """Return ``a * b + c``, rounded once if the processor can fuse them. `b` may be a scalar."""

    def emit_ir(context: Any, builder: Any, _: Any, args: Any) -> Any:
        operands = args[0], _emit_broadcast(context, builder, args[1], b, a), args[2]
        return emit_call(builder, f"fmuladd.v{a.width}f64", args[0].type, *operands)

    return a(a, b, c), emit_ir


@intrinsic
def where(typing: Any, flags: Any, vector: Any, other: Any) -> Any:
    """Select each lane from `vector` or from `other`, which may be a scalar."""

    def emit_ir(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.select(*args[:2], _emit_broadcast(context, builder, args[2], other, vector))

    return vector(flags, vector, other), emit_ir


def _make_extremum_intrinsics(predicate: str) -> tuple[Any, Any, Any]:
    """Make the elementwise, strided and full minimum ("<") or maximum (">"). None handles NaN."""

    def emit_extremum(builder: IRBuilder, vector: Vector, a: Value, b: Value) -> Value:
        compare = builder.fcmp_ordered if vector.is_float else builder.icmp_signed
        return builder.select(compare(predicate, a, b), a, b)

    def emit_reduction(b: IRBuilder, vector: Vector, value: Value, stride: int, size: int) -> Value:
        for bit in range(stride.bit_length() - 1, size.bit_length() - 1):
            swapped = emit_shuffle(b, value, (lane ^ (1 << bit) for lane in range(vector.width)))
            value = emit_extremum(b, vector, value, swapped)
        return value

    @intrinsic
    def compare_lanes(typing: Any, a: Any, b: Any) -> Any:
        def emit_ir(context: Any, builder: Any, _: Any, args: Any) -> Any:
            other = _emit_broadcast(context, builder, args[1], b, a)
            return emit_extremum(builder, a, args[0], other)

        return a(a, b), emit_ir

    @intrinsic(prefer_literal=True)
    def reduce_strided(typing: Any, vector: Any, stride: Any, block_size: Any = None) -> Any:
        sizes = _get_literal(stride), _get_literal(block_size, vector.width)
        signature = vector(vector, stride, block_size or types.none)
        return signature, lambda c, b, _, args: emit_reduction(b, vector, args[0], *sizes)

    @intrinsic
    def reduce_all(typing: Any, vector: Any) -> Any:
        def emit_ir(context: Any, builder: Any, _: Any, args: Any) -> Any:
            reduced = emit_reduction(builder, vector, args[0], 1, vector.width)
            return builder.extract_element(reduced, _INT32(0))

        return vector.dtype(vector), emit_ir

    return compare_lanes, reduce_strided, reduce_all


# `minimum(a, b)` is elementwise, and `reduce_min(vector)` returns a scalar.
# `reduce_min_strided(vector, stride[, block_size])` gives each lane the minimum over the lanes of
# its block that are a multiple of `stride` away: with stride 2, [5, 1, 3, 4] gives [3, 1, 3, 1].
minimum, reduce_min_strided, reduce_min = _make_extremum_intrinsics("<")
maximum, reduce_max_strided, reduce_max = _make_extremum_intrinsics(">")


@intrinsic
def reduce_sum(typing: Any, ints: Any) -> Any:
    name, dtype = f"vector.reduce.add.v{ints.width}i{ints.dtype.bitwidth}", ints.dtype
    return dtype(ints), lambda c, b, _, args: emit_call(b, name, args[0].type.element, *args)


def make_shuffle(sources: Iterable[int]) -> Any:
    """Make an intrinsic that copies lane ``sources[j]`` of a vector to lane j."""
    indices = list(sources)

    @intrinsic
    def shuffle_lanes(typing: Any, vector: Any) -> Any:
        result = Vector(vector.dtype, len(indices))
        return result(vector), lambda c, b, _, args: emit_shuffle(b, args[0], indices)

    return shuffle_lanes


@intrinsic
def permute(typing: Any, vector: Any, sources: Any) -> Any:
    """Copy lane ``sources[j]`` to lane j, where the vector `sources` is known only at run time."""

    def emit_ir(context: Any, builder: Any, _: Any, args: Any) -> Any:
        indices = unpack_vector(builder, args[1])
        return pack_vector(builder, [builder.extract_element(args[0], i) for i in indices])

    return vector(vector, sources), emit_ir


def _emit_pointer(context: Any, builder: Any, signature: Any, args: Any, width: int) -> Value:
    """Return a pointer to `width` elements of the array ``args[0]``, at the index ``args[1]``."""
    array_type, index_type = signature.args[:2]
    array = context.make_array(array_type)(context, builder, args[0])
    is_tuple, boundscheck = isinstance(index_type, types.BaseTuple), context.enable_boundscheck
    values = cgutils.unpack_tuple(builder, args[1]) if is_tuple else [args[1]]
    typed_values = zip(values, index_type if is_tuple else [index_type], strict=True)
    *outer, inner = [context.cast(builder, *pair, types.intp) for pair in typed_values]
    for offset in (width - 1, 0) if boundscheck else (0,):
        indices = [*outer, builder.add(inner, inner.type(offset))]
        pointer = cgutils.get_item_pointer(
            context, builder, array_type, array, indices, boundscheck=boundscheck
        )
    vector_type = context.get_value_type(Vector(array_type.dtype, width))
    return builder.bitcast(pointer, vector_type.as_pointer())


@intrinsic(prefer_literal=True)
def load(typing: Any, array: Any, start: Any, width: Any = None) -> Any:
    """Load ``array[start:start + width]``. For a 2-D array, `start` is (row, column)."""
    vector = Vector(array.dtype, _get_literal(width))

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_emit_pointer(context, builder, signature, args, vector.width), align=1)

    return vector(array, start, width or types.none), emit_ir


@intrinsic
def store(typing: Any, array: Any, start: Any, vector: Any) -> Any:
    """Store a vector in ``array[start:start + width]``."""

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = _emit_pointer(context, builder, signature, args, vector.width)
        builder.store(args[2], pointer, align=1)
        return context.get_dummy_value()

    return types.none(array, start, Vector(array.dtype, vector.width)), emit_ir


@intrinsic
def compute_high_product(typing: Any, a: Any, b: Any) -> Any:
    """Return the upper 64 bits of the 128-bit product of two uint64 values."""

    def emit_ir(context: Any, builder: Any, _: Any, args: Any) -> Any:
        int128 = ir.IntType(128)
        product = builder.mul(*(builder.zext(arg, int128) for arg in args))
        return builder.trunc(builder.lshr(product, int128(64)), _INT64)

    return types.uint64(types.uint64, types.uint64), emit_ir


@intrinsic
def count_bits(typing: Any, word: Any) -> Any:
    return word(word), lambda c, b, _, args: b.ctpop(args[0])


@intrinsic
def count_trailing_zeros(typing: Any, word: Any) -> Any:
    return word(word), lambda c, b, _, args: b.cttz(args[0], ir.IntType(1)(0))
