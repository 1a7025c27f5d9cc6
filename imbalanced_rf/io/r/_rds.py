"""Parser for R's binary serialization, versions 2 and 3 ("R Internals", section 1.8).

Functions, their bytecode and environments are parsed only to skip them. A formula of p terms nests
p deep, which can exceed the recursion limit, so the parser runs generators on an explicit stack.
"""

import bz2
import gzip
import io
import lzma
import zlib
from collections.abc import Callable, Generator, Hashable
from dataclasses import dataclass, field, replace
from typing import BinaryIO, TypeAlias, cast

import numpy as np

from ...utils._param_validation import check_condition, is_integer_in_range
from ...utils._resources import check_memory

NA_INTEGER = -(2**31)
MAX_BYTES = 8 * 2**30  # After decompression.
MAX_OBJECTS = 10_000_000  # Each string counts as one.
MAX_DEPTH = 50_000

_BOOLEANS = {"FALSE": False, "TRUE": True}
_CHUNK_SIZE = 2**22  # Elements.
_DECOMPRESSORS: dict[bytes, Callable[..., io.BufferedIOBase]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_SIZE_HINT = "Save the fit in a file of its own."
_RESAVE_HINT = "Save the fit again in R, with saveRDS(fit, file) and no further options."

# SEXP type codes, and the pseudo-types of R's serialize.c.
_SYMBOL, _PAIRLIST, _CLOSURE, _ENVIRONMENT, _PROMISE, _CALL = range(1, 7)
_SPECIAL, _BUILTIN, _STRING = 7, 8, 9
_CHARACTER, _DOTS, _LIST, _EXPRESSION = 16, 17, 19, 20
_BYTECODE, _POINTER, _WEAK_REF, _S4 = 21, 22, 23, 25
_ALTREP, _ATTR_PAIRLIST, _ATTR_CALL, _BC_REF, _BC_DEF = 238, 239, 240, 243, 244
_NAMED_ENVIRONMENTS = (247, 248, 249)
_CONSTANTS = (241, 242, 250, 251, 252, 253, 254)  # NULL, and R's own environments and markers.
_REFERENCE = 255
_CELL_KINDS = {
    _PAIRLIST: "list",
    _CALL: "call",
    _DOTS: "list",
    _CLOSURE: "function",
    _PROMISE: "promise",
}
_VECTOR_KINDS = {10: "logical", 13: "integer", 14: "double", 15: "complex", 24: "raw"}
_DTYPES = {"logical": "i4", "integer": "i4", "double": "f8", "complex": "c16", "raw": "u1"}
_HAS_ATTRIBUTES, _HAS_TAG, _LATIN1, _UTF8 = 1 << 9, 1 << 10, 1 << 14, 1 << 15


class RFileError(ValueError):
    """The file is unsupported rather than corrupt. The message continues from the file name."""


@dataclass(eq=False, repr=False, slots=True)
class RObject:
    """An R vector, list, call or symbol. Other objects keep only their `kind`.

    The numeric conversions and `to_strings` raise ValueError for an object of another kind.
    """

    kind: str
    array: np.ndarray = field(default_factory=lambda: np.empty(0))  # Logicals and numbers.
    strings: list[str | None] = field(default_factory=list)  # Text, or a symbol's name.
    items: list["RObject"] = field(default_factory=list)  # A list, or a function and arguments.
    attributes: dict[str, "RObject"] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return self.kind != "NULL"

    def __getitem__(self, name: str) -> "RObject":
        """Return the item called `name` or, as in R, NULL."""
        return self.to_dict().get(name, NULL)

    @property
    def is_numeric(self) -> bool:
        return self.kind in ("logical", "integer", "double")

    def to_dict(self) -> dict[str, "RObject"]:
        pairs = zip(self.get_attr("names").strings, self.items, strict=False)
        return {name: item for name, item in pairs if name}

    def get_attr(self, name: str) -> "RObject":
        return self.attributes.get(name, NULL)

    def inherits(self, name: str) -> bool:
        return name in self.get_attr("class").strings

    def to_floats(self) -> np.ndarray:
        """Return the values in their R shape, with NaN for NA."""
        check_condition(self.is_numeric, f"expected a numeric vector, got a {self.kind}")
        values = self._get_shaped_array()
        if self.kind == "double":  # R's NA is a signalling NaN, on which arithmetic warns.
            return np.where(np.isnan(values), np.nan, values)
        return np.where(values == NA_INTEGER, np.nan, values)

    def to_integers(self, min_value: int = 0, max_value: int = 2**31 - 1) -> np.ndarray:
        """Return the values in their R shape, as int32."""
        values = self._get_shaped_array() if self.kind == "integer" else self.to_floats()
        check_condition(is_integer_in_range(values, min_value, max_value), "a code is out of range")
        return values.astype(np.int32, copy=False)

    def to_int(self, min_value: int = 0) -> int:
        """Return a scalar, truncated to an integer as in R."""
        (value,) = self.to_floats().ravel().tolist()
        check_condition(min_value <= value < 2**31, "a setting is out of range")
        return int(value)

    def to_strings(self) -> list[str]:
        is_valid = self.kind == "character" and None not in self.strings
        check_condition(is_valid, "expected a character vector without NA")
        return cast(list[str], self.strings)

    def to_str(self, default: str = "") -> str:
        return (self.strings[0] if self.strings else None) or default

    def to_levels(self) -> tuple[Hashable, ...]:
        """Convert a factor's `levels` attribute. Levels made from a logical become booleans."""
        texts = ["<NA>" if text is None else text for text in self.strings]
        return tuple(map(_BOOLEANS.get, texts) if _BOOLEANS.keys() >= set(texts) else texts)

    def to_codes(self) -> np.ndarray:
        """Return a factor's zero-based codes, with -1 for NA."""
        codes = np.fmax(self.to_floats().ravel() - 1, -1)
        n_levels = len(self.get_attr("levels").strings)
        check_condition(codes.max(initial=-1) < n_levels, "a factor code has no level")
        return codes.astype(np.int32)

    def _get_shaped_array(self) -> np.ndarray:
        if shape := self.get_attr("dim"):
            return self.array.reshape(shape.array.tolist(), order="F")
        return self.array


NULL = RObject("NULL")


# Yields a task for each child object, is sent the parsed child, and returns the parsed object.
_ParseTask: TypeAlias = Generator["_ParseTask", RObject, RObject]


def read_objects(file: io.BufferedReader) -> dict[str, RObject]:
    """Return the objects of an .RData file by name, or that of an .rds file under the key ""."""
    start = file.peek(8)
    decompress = next((f for magic, f in _DECOMPRESSORS.items() if start.startswith(magic)), None)
    try:
        with decompress(file) if decompress else file as stream:
            return _Parser(stream).parse_file()
    except EOFError:
        raise RFileError("is truncated. Copy or save it again.") from None
    except (OSError, zlib.error, lzma.LZMAError) as error:
        raise ValueError(f"decompression failed ({error})") from None


class _Parser:
    def __init__(self, stream: BinaryIO | io.BufferedIOBase) -> None:
        self.stream, self.encoding = stream, "utf-8"
        self.n_bytes = self.n_objects = 0
        self.references: list[RObject] = []

    def parse_file(self) -> dict[str, RObject]:
        start = self.stream.read(2)
        if is_workspace := start == b"RD":
            start = self.read_bytes(5)[3:]
        if start in (b"A\n", b"B\n", b"(\xb5"):
            raise RFileError(f"was saved with ascii=TRUE, xdr=FALSE or zstd. {_RESAVE_HINT}")
        if start != b"X\n":
            raise RFileError("is not an .rds or .RData file. For one from fit.save, use load.")
        version, _, _ = self.read_int(), self.read_int(), self.read_int()
        check_condition(version in (2, 3), f"there is no version {version} of R's format")
        native = self.read_bytes(self.read_int()) if version == 3 else b""
        if native.startswith((b"CP", b"ISO-8859")):
            self.encoding = native.decode()
        root = self.run_parser(self.parse_object())
        # Reading to the end also verifies the checksum of a compressed file.
        check_condition(not self.stream.read(1), "there are trailing bytes at its end")
        return root.to_dict() if is_workspace else {"": root}

    def run_parser(self, task: _ParseTask) -> RObject:
        """Run `task` and its subtasks without recursion."""
        stack, child = [task], None
        while True:
            try:
                stack.append(next(stack[-1]) if child is None else stack[-1].send(child))
                child = None
            except StopIteration as stop:
                stack.pop()
                if not stack:
                    return stop.value
                child = stop.value
            if len(stack) > MAX_DEPTH:
                raise RFileError(f"nests objects over {MAX_DEPTH:,} deep, which is the limit.")

    # Primitive values

    def check_limits(self, n_bytes: int = 0, n_objects: int = 0) -> None:
        """Check the size limits for data that is about to be read, before decompressing it."""
        check_condition(n_bytes >= 0 and n_objects >= 0, "a length is negative")
        self.n_bytes += n_bytes
        self.n_objects += n_objects
        if self.n_bytes > MAX_BYTES or self.n_objects > MAX_OBJECTS:
            raise RFileError(
                f"is damaged, or holds more than the limit of {MAX_BYTES / 2**30:g} GiB "
                f"uncompressed or {MAX_OBJECTS:,} objects and strings. {_SIZE_HINT}"
            )
        try:
            check_memory(n_bytes, "has a part that", _SIZE_HINT)
        except ValueError as error:
            raise RFileError(error) from None

    def read_bytes(self, count: int) -> bytes:
        self.check_limits(count)
        return self.read_exactly(count)

    def read_exactly(self, count: int) -> bytes:
        if len(data := self.stream.read(count)) < count:
            raise EOFError
        return data

    def read_int(self) -> int:
        return int.from_bytes(self.read_bytes(4), signed=True)

    def read_length(self) -> int:
        short = self.read_int()
        return int.from_bytes(self.read_bytes(8)) if short == -1 else short

    def read_range(self) -> range:
        self.check_limits(n_objects=(count := self.read_length()))
        return range(count)

    def read_array(self, code: str) -> np.ndarray:
        dtype, count = np.dtype(code), self.read_length()
        self.check_limits(count * dtype.itemsize)
        array = np.empty(count, dtype)
        for start in range(0, count, _CHUNK_SIZE):
            chunk = array[start : start + _CHUNK_SIZE]
            chunk[:] = np.frombuffer(self.read_exactly(chunk.nbytes), dtype.newbyteorder(">"))
        return array

    def read_string(self, flags: int) -> str | None:
        check_condition(flags & 255 == _STRING, "a string is malformed")
        if (count := self.read_int()) == -1:
            return None
        encoding = "latin-1" if flags & _LATIN1 else "utf-8" if flags & _UTF8 else self.encoding
        return self.read_bytes(count).decode(encoding, "replace")

    def read_strings(self) -> list[str | None]:
        return [self.read_string(self.read_int()) for _ in self.read_range()]

    # Objects

    def add_reference(self, result: RObject) -> RObject:
        self.references.append(result)
        return result

    def parse_object(self, flags: int | None = None) -> _ParseTask:
        flags = self.read_int() if flags is None else flags
        code = flags & 255
        if code in _CONSTANTS:
            return NULL
        if code == _REFERENCE:
            return self.references[((flags >> 8) or self.read_int()) - 1]
        if code == _SYMBOL:
            name = self.read_string(self.read_int())
            return self.add_reference(RObject("symbol", strings=[name]))
        if code in _CELL_KINDS:
            return (yield from self.parse_pairlist(flags))
        if code == _ALTREP:
            result = self.expand_altrep((yield self.parse_object()), (yield self.parse_object()))
            return replace(result, attributes=(yield self.parse_object()).to_dict())
        if code == _ENVIRONMENT or code in _NAMED_ENVIRONMENTS:
            result = self.add_reference(RObject("environment"))
            self.read_int()
            if code == _ENVIRONMENT:
                for _ in range(4):  # Parent, frame, hash table, attributes.
                    yield self.parse_object()
            else:
                self.read_strings()
            return result
        result = yield from self.parse_payload(flags)
        if flags & _HAS_ATTRIBUTES:
            result.attributes = (yield self.parse_object()).to_dict()
        return result

    def parse_payload(self, flags: int) -> _ParseTask:
        """Parse the data of an object whose attributes are serialized last."""
        code = flags & 255
        if kind := _VECTOR_KINDS.get(code):
            return RObject(kind, self.read_array(_DTYPES[kind]))
        if code == _CHARACTER:
            return RObject("character", strings=self.read_strings())
        result = RObject("list" if code in (_LIST, _EXPRESSION) else "special object")
        if code in (_LIST, _EXPRESSION):
            for _ in self.read_range():
                result.items.append((yield self.parse_object()))
        elif code in (_SPECIAL, _BUILTIN):
            self.read_bytes(self.read_int())
        elif code == _STRING:
            self.read_string(flags)
        elif code == _BYTECODE:
            self.read_int()
            yield self.parse_bytecode()
        elif code in (_POINTER, _WEAK_REF):
            self.add_reference(result)
            for _ in range(2 if code == _POINTER else 0):
                yield self.parse_object()
        else:
            check_condition(code == _S4, f"type code {code} is unknown")
        return result

    def parse_pairlist(self, flags: int) -> _ParseTask:
        """Parse a linked list of (attributes, tag, value) cells into a named list."""
        result, names = RObject(_CELL_KINDS[flags & 255]), RObject("character")
        while flags & 255 in _CELL_KINDS:
            self.check_limits(n_objects=3)
            if flags & _HAS_ATTRIBUTES:
                result.attributes |= (yield self.parse_object()).to_dict()
            names.strings.append((yield self.parse_object()).to_str() if flags & _HAS_TAG else "")
            result.items.append((yield self.parse_object()))
            flags = self.read_int()
        if last := (yield self.parse_object(flags)):
            result.items.append(last)
        result.attributes["names"] = names
        return result if result.kind in ("list", "call") else RObject(result.kind)

    def parse_bytecode(self) -> _ParseTask:
        yield self.parse_object()
        for _ in self.read_range():
            code = self.read_int()
            yield self.parse_bytecode() if code == _BYTECODE else self.parse_constant(code)
        return NULL

    def parse_constant(self, code: int) -> _ParseTask:
        """Skip a bytecode constant. Calls among the constants have their own format."""
        while code in (_PAIRLIST, _CALL, _ATTR_PAIRLIST, _ATTR_CALL, _BC_DEF):
            self.check_limits(n_objects=3)
            if code == _BC_DEF:
                _, code = self.read_int(), self.read_int()
            for _ in range(2 if code in (_ATTR_PAIRLIST, _ATTR_CALL) else 1):
                yield self.parse_object()
            yield self.parse_constant(self.read_int())
            code = self.read_int()
        if code == _BC_REF:
            self.read_int()
        else:
            yield self.parse_object()
        return NULL

    def expand_altrep(self, info: RObject, state: RObject) -> RObject:
        """Expand a compact (ALTREP) representation to an ordinary vector."""
        self.check_limits(n_objects=3)
        altrep_class = info.items[0].to_str()
        if altrep_class in ("compact_intseq", "compact_realseq"):
            count, first, step = map(int, state.to_floats())
            self.check_limits(8 * count)
            kind = "integer" if altrep_class == "compact_intseq" else "double"
            return RObject(kind, np.arange(first, first + step * count, step, dtype=_DTYPES[kind]))
        if altrep_class.startswith("wrap_"):
            return state.items[0]
        if altrep_class == "deferred_string":
            self.check_limits(n_objects=len(values := state.items[0].array))
            return RObject("character", strings=list(map(_format_number, values.tolist())))
        return RObject("special object")


def _format_number(value: float) -> str | None:
    return None if value != value or value == NA_INTEGER else f"{value:.15g}"
