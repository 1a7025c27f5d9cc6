"""Pausing the garbage collector restores its state."""

import gc

import pytest

from imbalanced_rf.utils._gc import pause_collection


def test_collector_resumes_after_an_error():
    with pytest.raises(ImportError), pause_collection():
        raise ImportError
    assert gc.isenabled()


def test_disabled_collector_stays_disabled():
    with pause_collection():
        with pause_collection():
            pass
        assert not gc.isenabled()
