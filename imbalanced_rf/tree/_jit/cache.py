"""An on-disk cache of compiled kernels, which replaces numba's.

numba's cache keys a kernel on its own source file, so it misses a change to an inlined function,
and it executes cached bytes without verifying them. Here the directory name is a hash of all the
source of the `tree` package. It holds one file per kernel and signature, which starts with a
checksum. There is no index file, so concurrent processes need no lock.
"""

import functools
import hashlib
import os
import pickle
import shutil
import sys
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import llvmlite
import numba
import numpy as np
from numba.core import serialize
from numba.core.base import BaseContext
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.misc.appdirs import user_cache_dir

_SOURCE_DIRECTORY = Path(__file__).parent.parent
_PREFIX = "imbalanced_rf-kernels-"
_CHECKSUM_BYTES = hashlib.sha256().digest_size
# The number of most recently used directories to keep. An external root serves many installations.
_MAX_INTERNAL_DIRECTORIES, _MAX_EXTERNAL_DIRECTORIES = 4, 64
# The kernels that take seconds to compile, each of which is announced.
_SLOW_KERNELS = {
    "grow_trees": "the tree grower",
    "search_bins": "the search over all split values",
    "search_factor": "the search over factor levels",
    "_predict_batch": "prediction",
    "score_trees": "variable importance",
    "_explain_trees": "SHAP values",
}


def _compute_digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:20]


def _hash_source() -> str | None:
    """Hash the package's source files. Return None if there are none, as in a frozen program."""
    sources = {
        path.relative_to(_SOURCE_DIRECTORY).as_posix(): hashlib.sha256(path.read_bytes()).digest()
        for path in _SOURCE_DIRECTORY.rglob("*.py")
        if path.stem.isidentifier()  # Skips editors' lock files.
    }
    return _compute_digest(sorted(sources.items())) if sources else None


_IMPORTED_SOURCE_HASH = _hash_source()


@functools.cache
def _find_directories() -> tuple[list[Path], Path | None]:
    """Return the directories to read, and the first writable one.

    Earlier directories are still read, as a read-only image may have a populated cache.
    """
    if _IMPORTED_SOURCE_HASH is None:
        return [], None
    versions = [library.__version__ for library in (numba, llvmlite, np)]
    name = _PREFIX + _compute_digest(_IMPORTED_SOURCE_HASH, versions, sys.version)
    roots = numba.config.CACHE_DIR, _SOURCE_DIRECTORY / "__pycache__"
    paths = [Path(r, name).absolute() for r in (*roots, user_cache_dir("numba", False)) if r]
    for index, directory in enumerate(paths):
        with suppress(OSError):
            directory.mkdir(parents=True, exist_ok=True)
            if os.access(directory, os.W_OK):
                os.utime(directory)
                _remove_stale_directories(directory.parent)
                return paths[: index + 1], directory
    return paths, None


def _remove_stale_directories(root: Path) -> None:
    is_internal = root.is_relative_to(_SOURCE_DIRECTORY)
    max_count = _MAX_INTERNAL_DIRECTORIES if is_internal else _MAX_EXTERNAL_DIRECTORIES
    with suppress(OSError):  # Another process may be removing them too.
        for directory in sorted(root.glob(f"{_PREFIX}*"), key=os.path.getmtime)[:-max_count]:
            shutil.rmtree(directory, ignore_errors=True)


def _compute_checksum(name: str, payload: bytes) -> bytes:
    return hashlib.sha256(name.encode() + payload).digest()


def _print_compile_notice(purpose: str) -> None:
    print(f"imbalanced_rf: compiling {purpose}; the result is cached.", file=sys.stderr)


_print_compile_notice_once = functools.cache(_print_compile_notice)


class KernelCache(NullCache):
    """The cache of one function. It overrides the methods that numba's dispatcher calls."""

    def __init__(self, function: Callable[..., object]) -> None:
        self._function = function

    @property
    def cache_path(self) -> Path | None:
        """The writable directory, which the dispatcher reports in its `stats`."""
        return _find_directories()[1]

    def load_overload(self, signature: object, context: BaseContext) -> CompileResult | None:
        """Return the cached code for `signature`, or None to make the dispatcher compile it."""
        name = self._make_file_name(signature, context)
        for directory in _find_directories()[0]:
            try:
                content = (directory / name).read_bytes()
            except OSError:
                continue
            payload = content[_CHECKSUM_BYTES:]
            if content[:_CHECKSUM_BYTES] == _compute_checksum(name, payload):
                # numba would first import all its implementations, but only compiling needs them.
                return CompileResult._rebuild(context, *pickle.loads(payload))
        if purpose := _SLOW_KERNELS.get(self._function.__name__):
            _print_compile_notice(purpose)
        else:
            _print_compile_notice_once("kernels for this machine")
        return None

    def save_overload(self, signature: object, compiled: CompileResult) -> None:
        """Write newly compiled code to the cache atomically."""
        if self.cache_path is None or compiled.library.has_dynamic_globals:
            return  # Dynamic globals are addresses, which are valid only in this process.
        name = self._make_file_name(signature, compiled.target_context)
        payload = serialize.dumps(compiled._reduce())
        temp_path = self.cache_path / uuid.uuid4().hex
        with suppress(OSError):  # A failed write only costs a recompilation.
            # If the package was upgraded during this process, the kernel may be of either version.
            if _hash_source() == _IMPORTED_SOURCE_HASH:
                try:
                    temp_path.parent.mkdir(parents=True, exist_ok=True)
                    temp_path.write_bytes(_compute_checksum(name, payload) + payload)
                    temp_path.replace(temp_path.with_name(name))
                finally:
                    temp_path.unlink(missing_ok=True)

    def _make_file_name(self, signature: object, context: BaseContext) -> str:
        function = self._function
        location = function.__module__, function.__qualname__, function.__code__.co_firstlineno
        closure = serialize.dumps([cell.cell_contents for cell in function.__closure__ or ()])
        processor, boundscheck = context.codegen().magic_tuple(), bool(numba.config.BOUNDSCHECK)
        key = _compute_digest(location, closure, str(signature), processor, boundscheck)
        return f"{function.__name__}-{key}"
