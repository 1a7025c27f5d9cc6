"""References, subroutines and specialization constants."""

from typing import NamedTuple

import numpy as np
import pytest

from imbalanced_rf.tree._jit.cache import KernelCache
from imbalanced_rf.tree._jit.compiler import inline_kernel, kernel
from imbalanced_rf.tree._jit.constant import make_constant
from imbalanced_rf.tree._jit.reference import make_reference
from imbalanced_rf.tree._jit.subroutine import UNLINKED, link_subroutine, subroutine


@pytest.fixture(autouse=True)
def _disable_cache_writes(monkeypatch):
    # The cache key covers only the package's source, so it would miss an edit to this file.
    monkeypatch.setattr(KernelCache, "save_overload", lambda *_: None)


class Inner(NamedTuple):
    values: np.ndarray
    absent: None


class Outer(NamedTuple):
    flag: bool
    inner: Inner


def test_reference_exposes_record_fields():
    @inline_kernel
    def set_first_value(outer):
        outer.inner.values[0] = 5 if outer.flag and outer.inner.absent is None else 6

    values = np.zeros(1)
    kernel(lambda record: set_first_value(make_reference(record)))(Outer(True, Inner(values, None)))
    assert values[0] == 5


class Record(NamedTuple):
    values: np.ndarray
    scale_value: int = UNLINKED


@subroutine
def scale_value(record: Record, index: int, factor: float) -> float:
    return record.values[index] * factor


def test_subroutine_is_compiled_for_each_record_type_and_casts_its_arguments():
    caller = kernel(lambda record: scale_value(make_reference(record), np.uint8(1), 3))
    records = [Record(np.array([5, 7], dtype)) for dtype in (np.int16, np.float64, np.int16)]
    linked = [link_subroutine(scale_value, record) for record in records]
    assert [caller(record) for record in linked] == [21.0] * 3
    assert linked[0].scale_value == linked[2].scale_value != linked[1].scale_value


def test_kernels_with_different_constants_share_an_inline_kernel():
    get_flag, define_flag = make_constant("example")
    select_value = inline_kernel(lambda: 1 if get_flag() else 2)

    @kernel
    def run_kernel(marker):
        define_flag(marker)
        return select_value()

    assert [run_kernel(marker) for marker in [(True,), (), (True,)]] == [1, 2, 1]
    assert len(select_value.signatures) == 1
