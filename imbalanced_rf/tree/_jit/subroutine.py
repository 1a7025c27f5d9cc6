"""Subroutines: functions that kernels call through a pointer, and that are compiled on their own.

A kernel then needs no variant for each combination of its optional parts, and a part is compiled
only when an input needs it. A subroutine's first parameter is a reference to a record, whose field
of the subroutine's name holds its address. Its other types are taken from its annotations::

    @subroutine
    def search(record: Record, start: int) -> float: ...

    record = link_subroutine(search, record)    # In Python, which sets `record.search`.
    score = search(make_reference(record), 0)   # In a kernel.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, get_type_hints

import numba
from numba import extending, types
from numba._dispatcher import compute_fingerprint
from numba.core.dispatcher import Dispatcher
from numba.core.typing import Signature

from .compiler import tree_kernel
from .reference import Reference, load_field

Function = TypeVar("Function", bound=Callable[..., object])
Record = TypeVar("Record", bound=NamedTuple)

UNLINKED = 0  # The address of a subroutine that the kernel will not call.

_dispatchers: dict[Callable[..., object], Dispatcher] = {}
_addresses: dict[tuple[Callable[..., object], bytes], int] = {}


def register_record(example: NamedTuple) -> None:
    """Allow the class of `example` in a subroutine's annotations, with the types of its fields."""
    extending.as_numba_type.register(type(example), numba.typeof(example))


def _make_signature(function: Callable[..., object], reference: Reference) -> Signature:
    _, *parameters, result = get_type_hints(function).values()
    return extending.as_numba_type(result)(reference, *map(extending.as_numba_type, parameters))


def subroutine(function: Function) -> Function:
    """Make kernels call `function` through the address that `link_subroutine` stores."""

    @functools.wraps(function)
    def infer_signature(reference: Reference, *_: types.Type) -> Signature:
        return _make_signature(function, reference)

    def emit_call(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        call = signature.return_type, signature.args
        address = load_field(context, builder, signature.args[0], args[0], function.__name__)
        callee = builder.inttoptr(address, context.call_conv.get_function_type(*call).as_pointer())
        status, result = context.call_conv.call_function(builder, callee, *call, args)
        with builder.if_then(status.is_error, likely=False):  # Only a bounds check can fail.
            context.call_conv.return_status_propagate(builder, status)
        return result

    _dispatchers[function] = tree_kernel(function, no_cpython_wrapper=True)
    extending.type_callable(function)(lambda context: infer_signature)
    extending.lower_builtin(function, Reference, types.VarArg(types.Any))(emit_call)
    return function


def link_subroutine(function: Callable[..., object], record: Record) -> Record:
    """Return `record` with the address of `function`, compiled for it or loaded from the cache."""
    key = function, compute_fingerprint(record)  # `numba.typeof` takes a millisecond.
    if key not in _addresses:
        signature = _make_signature(function, Reference(numba.typeof(record)))
        _dispatchers[function].compile(signature)
        compiled = _dispatchers[function].overloads[signature.args]
        _addresses[key] = compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)
    return record._replace(**{function.__name__: _addresses[key]})
