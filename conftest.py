"""Test set-up that must run before matplotlib is imported."""

import os
import sys

import pytest

import imbalanced_rf as irf

os.environ["MPLBACKEND"] = "Agg"


@pytest.fixture(autouse=True)
def _set_default_seed():
    """Make calls without a seed repeatable, whatever the order of the tests."""
    irf.set_seed(0)


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")


@pytest.fixture(autouse=True)
def _chdir_to_r_fits(request, monkeypatch):
    if request.node.name.endswith(".read_r_forest"):  # Its doctest reads a file there.
        monkeypatch.chdir(request.config.rootpath / "tests/reference/r_fits")
