"""Passes a named tuple to kernels by reference.

numba passes a tuple field by field, and an array as seven fields. For a record of dozens of
arrays, passing it by value would be most of the code to compile.
"""

import functools
import hashlib
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.datamodel import DataModelManager
from numba.core.registry import cpu_target
from numba.core.typing.templates import AttributeTemplate

_WORD = ir.IntType(64)


class Reference(types.Type):
    """The numba type of a pointer to a named tuple, each field of which starts at a new word."""

    def __init__(self, record: types.BaseNamedTuple) -> None:
        self.record = record
        digest = hashlib.sha256(record.name.encode()).hexdigest()[:16]
        super().__init__(name=f"Reference({record.instance_class.__name__}, {digest})")

    def get_field_type(self, name: str) -> types.Type | None:
        if name not in self.record.fields:
            return None
        field = self.record[self.record.fields.index(name)]
        return Reference(field) if isinstance(field, types.BaseNamedTuple) else field


@extending.register_model(Reference)
class _ReferenceModel(extending.models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, reference: Reference) -> None:
        # With a pointer to a struct, each instruction would spell out the types of all fields.
        super().__init__(manager, reference, _WORD.as_pointer())


@extending.infer_getattr
class _ReferenceAttributes(AttributeTemplate):
    key = Reference

    def generic_resolve(self, reference: Reference, name: str) -> types.Type | None:
        """Give numba's type inference the type of ``reference.name``."""
        return reference.get_field_type(name)


@functools.cache
def _count_words(field: types.Type) -> int:
    if isinstance(field, types.BaseNamedTuple):
        return sum(map(_count_words, field))
    context = cpu_target.target_context
    return -(-context.get_abi_sizeof(context.get_value_type(field)) // 8)


def _emit_field_pointer(
    builder: ir.IRBuilder, record: types.BaseNamedTuple, start: ir.Value, index: int
) -> ir.Value:
    offset = sum(map(_count_words, record.types[:index]))
    return builder.gep(start, [_WORD(offset)], inbounds=True)


@extending.lower_getattr_generic(Reference)
def load_field(
    context: BaseContext, builder: ir.IRBuilder, reference: Reference, start: ir.Value, name: str
) -> ir.Value:
    """Emit ``reference.name``."""
    record, field = reference.record, reference.get_field_type(name)
    pointer = _emit_field_pointer(builder, record, start, record.fields.index(name))
    if isinstance(field, Reference):
        return pointer
    return builder.load(builder.bitcast(pointer, context.get_value_type(field).as_pointer()))


def _store_field(builder: ir.IRBuilder, field: types.Type, value: ir.Value, to: ir.Value) -> None:
    if not isinstance(field, types.BaseNamedTuple):
        builder.store(value, builder.bitcast(to, value.type.as_pointer()))
        return
    for index, member in enumerate(field):
        pointer = _emit_field_pointer(builder, field, to, index)
        _store_field(builder, member, builder.extract_value(value, index), pointer)


@extending.intrinsic
def make_reference(typing: Any, record: Any) -> Any:
    """Return a pointer to a copy of the named tuple `record`, valid until the caller returns."""

    def emit_ir(context: Any, builder: Any, _: Any, args: Any) -> Any:
        words = cgutils.alloca_once(builder, ir.ArrayType(_WORD, _count_words(record)))
        start = builder.bitcast(words, _WORD.as_pointer())
        _store_field(builder, record, args[0], start)
        return start

    return Reference(record)(record), emit_ir
