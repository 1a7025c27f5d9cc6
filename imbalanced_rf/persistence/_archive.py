"""The container format: a binary preamble, a JSON document, and the arrays that it references."""

import errno
import json
import math
import os
import stat
import struct
import zlib
from io import BufferedReader
from pathlib import Path
from typing import TypeVar

import numpy as np

from ..utils._param_validation import check_condition

# A JSON object whose values may also be arrays. After reading, their types are not yet checked.
Document = dict[str, object]
T = TypeVar("T")

FORMAT = 3
# As in PNG, these bytes detect a transfer that treated the file as text.
MAGIC = b"\x89IRF\r\n\x1a\n"
# The magic, the format version, the sizes of the JSON and of the arrays, and the CRC-32 of each.
PREAMBLE = struct.Struct("<8sIQQII")
_INT_DTYPES = {f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}
_DTYPES = _INT_DTYPES | {"bool", "float32", "float64"}


def get_value(document: Document, key: str, value_type: type[T]) -> T:
    """Return ``document[key]``. Raise ValueError if it is not a `value_type`."""
    if not isinstance(value := document[key], value_type):
        raise ValueError(f"{key!r} has the wrong type, {type(value).__name__}")
    return value


def write_archive(path: Path, document: Document) -> None:
    """Write `document` to `path` atomically."""
    arrays = []

    def extract_array(array: np.ndarray) -> Document:
        arrays.append(np.ascontiguousarray(array, array.dtype.newbyteorder("<")).reshape(-1))
        return {"array": array.dtype.name, "shape": array.shape}

    text = json.dumps(document, default=extract_array, allow_nan=False, separators=(",", ":"))
    header, checksum = text.encode(), 0
    for array in arrays:
        checksum = zlib.crc32(array.data, checksum)
    sizes = len(header), sum(array.nbytes for array in arrays)
    preamble = PREAMBLE.pack(MAGIC, FORMAT, *sizes, zlib.crc32(header), checksum)
    replace_file(path, [preamble, header, *(a.data for a in arrays)])


def replace_file(path: Path, chunks: list[bytes | memoryview]) -> None:
    """Write `chunks` to `path` atomically, so that a failure leaves an existing file whole."""
    path = Path(os.path.realpath(path))
    if not path.parent.is_dir():
        raise FileNotFoundError(errno.ENOENT, "There is no such directory", str(path.parent))
    old_mode = None
    if path.exists():
        if not path.is_file():
            raise ValueError(f"path {str(path)!r} is a directory or a device. Pass a file name.")
        if not os.access(path, os.W_OK):  # A rename would ignore the file's permissions.
            raise PermissionError(errno.EACCES, "The file is read-only", str(path))
        old_mode = stat.S_IMODE(path.stat().st_mode)

    temp_path = path.with_name(f".irf-{os.urandom(8).hex()}.tmp")
    try:
        # The replacement for a private file must never be readable by other users.
        temp_path.touch(0o666 if old_mode is None else 0o600, exist_ok=False)
        with temp_path.open("wb") as file:
            file.writelines(chunks)
            file.flush()
            os.fsync(file.fileno())
        if old_mode is not None:
            temp_path.chmod(old_mode)
        temp_path.replace(path)
    finally:
        temp_path.unlink(missing_ok=True)


def check_preamble(file: BufferedReader) -> None:
    """Raise ValueError if the file is of another type, has a newer format or is truncated."""
    preamble, name = file.read(PREAMBLE.size), repr(file.name)
    file.seek(0)
    if not MAGIC.startswith(preamble[: len(MAGIC)]):
        raise ValueError(
            f"{name} is not a saved forest. load reads only the files that fit.save writes, "
            "and no pickle or R file."
        )
    size, expected_size = os.fstat(file.fileno()).st_size, PREAMBLE.size
    if len(preamble) == PREAMBLE.size:
        _, version, header_size, arrays_size, *_ = PREAMBLE.unpack(preamble)
        if version > FORMAT:
            raise ValueError(
                f"{name} has format {version}, which is newer than this version of imbalanced_rf "
                f"can read (format {FORMAT}). Upgrade the package."
            )
        expected_size += header_size + arrays_size
    if size < expected_size:
        raise ValueError(
            f"{name} is truncated: it has {size:,} bytes, and needs at least {expected_size:,}. "
            "Copy or save it again."
        )


def read_archive(file: BufferedReader) -> tuple[int, Document]:
    """Return the format version and the document of a file that has passed `check_preamble`."""
    _, version, size, remaining, header_crc, arrays_crc = PREAMBLE.unpack(file.read(PREAMBLE.size))
    header, checksum = file.read(size), 0
    check_condition(version >= 1, f"there is no format {version}")
    check_condition(zlib.crc32(header) == header_crc, "the checksum of its JSON header is wrong")

    def read_array(entry: Document) -> Document | np.ndarray:
        nonlocal remaining, checksum
        if "array" not in entry:
            return entry
        name, shape = get_value(entry, "array", str), get_value(entry, "shape", list)
        is_shape = len(shape) in (1, 2) and all(type(n) is int and n >= 0 for n in shape)
        check_condition(name in _DTYPES and is_shape, "an array has an invalid dtype or shape")
        dtype = np.dtype(name).newbyteorder("<")
        remaining -= math.prod(shape) * dtype.itemsize
        check_condition(remaining >= 0, "its arrays are larger than the file")
        array = np.empty(math.prod(shape), dtype)
        file.readinto(array.data)
        checksum = zlib.crc32(array.data, checksum)
        return array.reshape(shape).astype(name, copy=False).view(name)

    document = json.loads(header.decode(), object_hook=read_array)
    check_condition(not remaining and not file.read(1), "it has trailing bytes")
    check_condition(checksum == arrays_crc, "the checksum of its arrays is wrong")
    return version, document
