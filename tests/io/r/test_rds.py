"""R's formats are parsed, and a corrupt file raises a ValueError that names it."""

import gzip
import io
import lzma
import struct
from contextlib import suppress

import numpy as np
import pytest
from numpy.testing import assert_allclose

import imbalanced_rf as irf
from imbalanced_rf.io.r import _rds
from tests.reference.r_fits import DIRECTORY, ROWS, get_new_rows, get_training_rows


def pack_integers(*values):
    return struct.pack(f">{len(values)}i", *values)


HEADER = b"X\n" + pack_integers(2, 0x40500, 0x20300)
LIST, NULL, DOUBLES = 19, 254, 14


def parse_bytes(content):
    return _rds.read_objects(io.BufferedReader(io.BytesIO(content)))


@pytest.mark.parametrize(
    "sources",
    [
        [("plain.rds", None), ("gzip.rds", None), ("bzip2.rds", None), ("two.RData", "small")],
        [("version2.rds", None), ("workspace.RData", None), ("two.RData", "tiny")],
    ],
)
def test_all_file_formats_give_the_same_forest(sources):
    fits = [irf.read_r_forest(DIRECTORY / file, name=name) for file, name in sources]
    first, *others = (fit.predict(ROWS).predicted for fit in fits)
    assert first["yes"].nunique() > 1
    assert all(first.equals(other) for other in others)


def test_parses_altrep_vectors_and_all_object_kinds():
    objects = parse_bytes((DIRECTORY / "workspace.RData").read_bytes())
    assert list(objects) == ["oddities", "d", "tiny"]
    values = [item.strings or item.array.tolist() for item in objects["oddities"].items]
    assert values[:8] == [
        [1, 2, 3, 4, 5],
        ["1", "2", "3"],
        ["0.5", "2"],
        [1, 2, 3],
        [2**31, 2**31 + 1],
        [None, "a"],
        ["é"],
        [3, 2, 1],
    ]
    assert values[-1] == ["end"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is not an .rds or .RData file"),
        (b"x,y\n1,2\n", "is not an .rds or .RData file"),
        (gzip.compress(b"x,y\n1,2\n"), "is not an .rds or .RData file"),
        ((DIRECTORY / "ascii.rds").read_bytes(), "ascii=TRUE"),
        (b"X\n" + pack_integers(4, 0, 0, NULL), "no version 4"),
        (HEADER + pack_integers(NULL, 0), "trailing bytes"),
        (HEADER + pack_integers(NULL), "objects of class 'NULL'"),
        (HEADER + pack_integers(DOUBLES, -5), "a length is negative"),
        (HEADER + pack_integers(DOUBLES, -1, 1, 0), "more than the limit of 8 GiB"),
        (HEADER + pack_integers(LIST, 2**31 - 1), "10,000,000 objects"),
        (gzip.compress(HEADER + pack_integers(LIST, 1) * 60_000), "over 50,000 deep"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unsupported_and_oversized_files_raise(content, message, tmp_path):
    (path := tmp_path / "odd.rds").write_bytes(content)
    with pytest.raises(ValueError, match=f"odd.rds.*{message}"):
        irf.read_r_forest(path)


def test_size_limit_counts_uncompressed_bytes(monkeypatch):
    monkeypatch.setattr(_rds, "MAX_BYTES", 2 * (DIRECTORY / "gzip.rds").stat().st_size)
    with pytest.raises(ValueError, match="more than the limit"):
        irf.read_r_forest(DIRECTORY / "gzip.rds")


@pytest.mark.parametrize("file", ["plain.rds", "gzip.rds", "bzip2.rds", "two.RData"])
def test_truncated_file_raises(file, tmp_path):
    content = (DIRECTORY / file).read_bytes()
    for size in len(content) - 1, *np.random.default_rng(1).integers(8, len(content), 20):
        (path := tmp_path / file).write_bytes(content[:size])
        with pytest.raises(ValueError, match="is truncated"):
            irf.read_r_forest(path)


@pytest.mark.parametrize("file", ["gzip.rds", "bzip2.rds", "formula.rds"])
def test_flipped_bit_in_compressed_file_raises(file, tmp_path):
    content, rng = (DIRECTORY / file).read_bytes(), np.random.default_rng(2)
    for offset in rng.integers(12, len(content) - 1, 30):
        changed = bytearray(content)
        changed[offset] ^= 1 << rng.integers(8)
        (path := tmp_path / file).write_bytes(changed)
        with pytest.raises(ValueError, match=file):
            irf.read_r_forest(path)


@pytest.mark.filterwarnings("ignore::UserWarning")  # A changed level is an unseen level.
@pytest.mark.parametrize("name", ["trees_alone", "lean", "three", "xy", "transforms"])
def test_corrupted_file_gives_valid_forest_or_value_error(name, tmp_path, n_iterations=80):
    content, rng = (
        lzma.decompress((DIRECTORY / f"{name}.rds").read_bytes()),
        np.random.default_rng(3),
    )
    path, n_errors = tmp_path / "changed.rds", 0
    for iteration in range(n_iterations):
        changed = bytearray(content)
        # Most of an rfsrc fit is a function's environment, which follows the trees.
        for offset in rng.integers(min(len(content) - 4, 40_000), size=rng.integers(1, 4)):
            patches = (
                rng.bytes(1),
                pack_integers(rng.choice([-(2**31), -1, 0, 1, 2, 99, 2**31 - 1])),
            )
            changed[offset : offset + len(patches[iteration % 2])] = patches[iteration % 2]
        path.write_bytes(changed)
        try:
            fit = irf.read_r_forest(path, get_training_rows(name) if iteration % 4 == 0 else None)
        except ValueError as error:
            n_errors += "changed.rds" in str(error)
            continue
        fit.save(tmp_path / "valid.irf")
        assert repr(irf.load(tmp_path / "valid.irf")) == repr(fit)
        with suppress(ValueError):  # A changed name matches no column.
            assert_allclose(fit.predict(get_new_rows(name)).predicted.sum(axis=1), 1)
    assert n_errors > n_iterations / 10
