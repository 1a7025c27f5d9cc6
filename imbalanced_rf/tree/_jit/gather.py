"""Intrinsics that read scattered elements of an array. `simd.py` explains their form."""

from typing import Any

from llvmlite import ir
from llvmlite.ir import IRBuilder, Value
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from .simd import HAS_AVX2, Vector, emit_call, emit_shuffle, pack_vector, unpack_vector

SHORT_ROW_BYTES = 16  # The span within which AVX2 can shuffle bytes.


def _load_element(context: Any, builder: Any, array: Any, base: Value, offset: Value) -> Value:
    """Load the element that starts at the byte ``base + offset`` of a contiguous array."""
    if context.enable_boundscheck:
        last = builder.mul(builder.sub(array.nitems, base.type(1)), array.itemsize)
        byte = builder.add(base, offset)
        cgutils.do_boundscheck(context, builder, byte, builder.add(last, base.type(1)))
    pointer = builder.gep(builder.bitcast(array.data, cgutils.voidptr_t), [base])
    return builder.load(builder.bitcast(builder.gep(pointer, [offset]), array.data.type), align=1)


@intrinsic
def take(typing: Any, array: Any, indices: Any) -> Any:
    """Gather ``array[indices]``, where `indices` is a vector or a tuple."""
    is_vector = isinstance(indices, Vector)

    def emit_ir(context: Any, builder: Any, _: Any, args: Any) -> Any:
        source = context.make_array(array)(context, builder, args[0])
        size = cgutils.intp_t(array.dtype.bitwidth // 8)
        values = (unpack_vector if is_vector else cgutils.unpack_tuple)(builder, args[1])
        offsets = [builder.mul(builder.zext(index, size.type), size) for index in values]
        elements = [_load_element(context, builder, source, size.type(0), o) for o in offsets]
        return pack_vector(builder, elements)

    result = Vector(array.dtype, indices.width if is_vector else len(indices))
    return result(array, indices), emit_ir


@intrinsic
def gather_cells(typing: Any, cells: Any, rows: Any, stride: Any, offsets: Any) -> Any:
    """Gather the elements at the bytes ``row * stride + offsets``, for each lane of `rows`."""

    def emit_ir(context: Any, builder: Any, _: Any, args: Any) -> Any:
        source, elements = context.make_array(cells)(context, builder, args[0]), []
        for row in unpack_vector(builder, args[1]):
            row_start = builder.mul(builder.zext(row, cgutils.intp_t), args[2])
            for offset in cgutils.unpack_tuple(builder, args[3]):
                elements.append(_load_element(context, builder, source, offset, row_start))
        return pack_vector(builder, elements)

    vector = Vector(cells.dtype, rows.width * len(offsets))
    return vector(cells, rows, types.intp, offsets), emit_ir


@intrinsic
def _shuffle_cells(typing: Any, cells: Any, rows: Any, stride: Any, offsets: Any) -> Any:
    """Do what `gather_cells` does with AVX2, by loading each row whole and shuffling its bytes."""
    size, vector = cells.dtype.bitwidth // 8, Vector(cells.dtype, rows.width * len(offsets))
    row_type, pair_type = (ir.VectorType(cgutils.int8_t, n * SHORT_ROW_BYTES) for n in (1, 2))

    def emit_ir(context: Any, b: Any, _: Any, args: Any) -> Any:
        firsts = [b.trunc(offset, cgutils.int8_t) for offset in cgutils.unpack_tuple(b, args[3])]
        sources = [b.add(first, first.type(byte)) for first in firsts for byte in range(size)]
        control = pack_vector(b, sources * (pair_type.count // len(sources)))
        data = b.bitcast(context.make_array(cells)(context, b, args[0]).data, cgutils.voidptr_t)
        parts = []
        for row in unpack_vector(b, args[1]):
            pointer = b.gep(data, [b.mul(b.zext(row, cgutils.intp_t), args[2])])
            parts.append(b.load(b.bitcast(pointer, row_type.as_pointer()), align=1))
        pairs = _join_pairs(b, parts)
        parts = [emit_call(b, "x86.avx2.pshuf.b", pair_type, pair, control) for pair in pairs]
        while len(parts) > 1:
            parts = _join_pairs(b, parts)
        used = (i for i in range(parts[0].type.count) if i % SHORT_ROW_BYTES < len(sources))
        return b.bitcast(emit_shuffle(b, parts[0], used), context.get_value_type(vector))

    return vector(cells, rows, types.intp, offsets), emit_ir


def _join_pairs(builder: IRBuilder, vectors: list[Value]) -> list[Value]:
    count = 2 * vectors[0].type.count
    lanes = ir.VectorType(cgutils.int32_t, count)(list(range(count)))
    return [builder.shuffle_vector(*vectors[i : i + 2], lanes) for i in range(0, len(vectors), 2)]


# For an array with SHORT_ROW_BYTES of padding. A cell's bytes beyond that offset are arbitrary.
gather_short_rows = _shuffle_cells if HAS_AVX2 else gather_cells


@intrinsic
def prefetch(typing: Any, array: Any, byte: Any) -> Any:
    """Prefetch the byte at this offset in `array`. The offset may be out of bounds."""

    def emit_ir(context: Any, builder: Any, _: Any, args: Any) -> Any:
        data = context.make_array(array)(context, builder, args[0]).data
        pointer = builder.gep(builder.bitcast(data, cgutils.voidptr_t), [args[1]])
        # The constants mean: for reading, with maximum locality, into the data cache.
        emit_call(
            builder,
            "prefetch",
            ir.VoidType(),
            pointer,
            cgutils.int32_t(0),
            cgutils.int32_t(3),
            cgutils.int32_t(1),
        )
        return context.get_dummy_value()

    return types.none(array, types.intp), emit_ir
