"""A damaged file gives a clear error or a fit that is safe to use.

Run these with NUMBA_BOUNDSCHECK=1 too: an out-of-bounds access then raises IndexError.
"""

import contextlib
import copy
import pickle
import tracemalloc
import zlib

import numpy as np
import pytest

import imbalanced_rf as irf
from imbalanced_rf.persistence._archive import MAGIC, PREAMBLE, read_archive, write_archive
from tests.saved.fits import KINDS, get_fit, simulate_mixed_data


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda _: None)  # Thousands of files are written.
    return tmp_path / "fit.irf"


def read_document(kind, path, data=True):
    get_fit(kind).save(path, data)
    with path.open("rb") as file:
        return read_archive(file)[1]


def assert_load_raises(path, content, match):
    path.write_bytes(content)
    with pytest.raises(ValueError, match=match):
        irf.load(path)


def test_truncated_foreign_and_newer_files_have_distinct_errors(path):
    get_fit("rfq").save(path)
    content = path.read_bytes()
    for length in [*range(50), *range(50, len(content), 1999), len(content) - 1]:
        assert_load_raises(path, content[:length], "fit.irf' is truncated")
    for other_format in (
        b"y,x\n1,2\n",
        pickle.dumps(get_fit("rfq")),
        content.replace(b"\r\n", b"\n"),
    ):
        assert_load_raises(path, other_format, "is not a saved forest")
    assert_load_raises(path, MAGIC + b"\x04" + content[9:], "format 4, which is newer.*Upgrade")
    assert_load_raises(path, content + b"\n", "damaged: it has trailing bytes")


def test_any_flipped_bit_is_detected(path):
    get_fit("breiman").save(path)
    content, rng = path.read_bytes(), np.random.default_rng(1)
    for bit in [*range(8 * PREAMBLE.size), *rng.integers(0, 8 * len(content), 200)]:
        damaged = bytearray(content)
        damaged[bit // 8] ^= 1 << bit % 8
        assert_load_raises(path, damaged, "damaged|truncated|newer|not a saved forest")


@pytest.mark.parametrize(
    "text",
    [
        b'{"array":"float64","shape":[100000,100000]}',
        b'{"array":"float64","shape":[-1]}',
        b'{"array":"object","shape":[0]}',
        b"[" * 100_000,
        b"\xff",
        b"null",
    ],
    ids=range(6),
)
def test_invalid_header_is_rejected_with_bounded_memory(text, path):
    load = irf.load
    path.write_bytes(PREAMBLE.pack(MAGIC, 1, len(text), 0, zlib.crc32(text), 0) + text)
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="is damaged"):
            load(path)
        assert tracemalloc.get_traced_memory()[1] < 2**22
    finally:
        tracemalloc.stop()


# The kind of fit, the array or dict, the index in it, the value to assign, and the message.
CORRUPTIONS = [
    ("rfq", "trees.records", (1, slice(8, 12)), 255, "no known predictor"),
    ("rfq", "trees.starts", 1, 0, "overlap"),
    ("rfq", "trees.list_starts", -1, 10**6, "overlap"),
    ("tuned", "trees.records", (0, 23), 127, "outside its tree"),
    ("tuned", "trees.calming", 0, np.nan, "shrinkage parameters"),
    ("rfq", "training.x", (1, 0), 6, "no known level of 'site'"),
    ("rfq", "training.x", (1, 0), -np.inf, "no known level of 'site'"),
    ("rfq", "training.y", 0, 2, "'y' is outside"),
    ("rfq", "training.y", 0, -1, "'y' is outside"),
    ("rfq", "training.y", slice(None), 0, "response does not match"),
    ("rfq", "training.index", "range", [0, 10**15, 1], "index has the wrong length"),
    ("rfq", "votes.out_of_bag", (1, 0), 2**62, "votes"),
    ("rfq", "votes.n_out_of_bag", 0, 41, "'n_out_of_bag' is outside"),
    ("rfq", "settings", "ntree", 41, "wrong type or shape"),
    ("rfq", "settings", "mtry", 7, "'mtry' is out of range"),
    ("rfq", "settings", "mtry", True, "'mtry' has the wrong type"),
    ("rfq", "settings", "block_size", 0, "'block_size' is out of range"),
    ("rfq", "settings", "xvar_wt", [1.0], "'xvar_wt' is out of range"),
    ("tuned", "settings", "shrinkage", -1, "'shrinkage' is out of range"),
    ("rfq", "settings", "colour", "red", "newer version"),
    ("brf", "training.groups", 0, 10**12, "groups"),
    ("fast", "training.case_wt", 0, np.nan, "case_wt"),
    ("by.user", "training.samp", (0, 0), -1, "samp"),
    ("by.user", "training.samp", (0, 0), 2**31 - 1, "samp"),
    ("breiman", "training.strata", 0, 2, "does not match the strata"),
    ("breiman", "settings", "sampsize", [10**7, 10**7], "sampsize exceeds"),
    ("breiman", "settings", "method", "brf", "needs 2 classes"),
]


@pytest.mark.parametrize(("kind", "name", "index", "value", "message"), CORRUPTIONS)
def test_corruption_with_valid_checksum_is_reported(kind, name, index, value, message, path):
    part = document = read_document(kind, path)
    for key in name.split("."):
        part = part[key]
    part[index] = value
    write_archive(path, document)
    with pytest.raises(ValueError, match=f"is damaged: .*{message}"):
        irf.load(path)


def test_settings_are_cast_to_annotated_types_or_defaulted(path):
    document = read_document("rfq", path)
    del document["settings"]["shrinkage"]
    document["settings"]["xvar_wt"] = [2**70, 1, 1, 1, 1, 1]  # numpy would give it dtype object.
    write_archive(path, document)
    assert irf.grow(irf.load(path), 2).forest.settings.shrinkage == 0


INVALID_VALUES = [
    None,
    True,
    -1,
    0,
    1,
    2,
    3,
    200,
    2**31,
    2**70,
    0.5,
    1e300,
    "",
    "none",
    [],
    [1],
    {},
]


def iter_entries(part):
    """Yield every (container, key) in a document."""
    if isinstance(part, dict | list):
        for key in part if isinstance(part, dict) else range(len(part)):
            yield part, key
            yield from iter_entries(part[key])


def corrupt_array(array, rng):
    mode = rng.integers(10)
    if mode == 0 or not array.size:
        return [array[:-1], array.T, array.ravel(), array[[0] * 5 * bool(array.size)]][mode % 4]
    if mode == 1:
        return [array[..., :-1], array.T, array > 0, np.zeros_like(array)][rng.integers(4)]
    flat, index = array.reshape(-1), rng.integers(array.size)
    if mode < 4:
        flat[index] = rng.choice(flat)
    elif mode < 6:
        flat[index : index + 1] += np.array(rng.choice([-2, -1, 1, 2])).astype(array.dtype)
    elif mode < 8:
        flat.view(np.uint8)[rng.integers(array.nbytes)] ^= 1 << rng.integers(8)
    elif array.dtype.kind == "f":
        flat[index] = rng.choice([np.nan, np.inf, -np.inf, 0, -1, 1e30])
    else:
        flat[index] = [np.iinfo(array.dtype).min, np.iinfo(array.dtype).max, 0][rng.integers(3)]
    return array


def corrupt_document(document, rng):
    entries = list(iter_entries(document))
    arrays = [(part, key) for part, key in entries if isinstance(part[key], np.ndarray)]
    if rng.random() < 0.6:
        part, key = arrays[rng.integers(len(arrays))]
        part[key] = corrupt_array(part[key], rng)
        return
    part, key = entries[rng.integers(len(entries))]
    if rng.random() < 0.15:
        del part[key]
    else:
        part[key] = copy.copy(INVALID_VALUES[rng.integers(len(INVALID_VALUES))])


def run_all_kernels(fit, new):
    for call in (
        lambda: repr(fit),
        lambda: fit.predict(new, na_action="na.impute", nodes=True, predict_all=True).predicted,
        lambda: irf.vimp(fit, importance="random", newdata=new),
        lambda: irf.vimp(fit, importance="permute"),
        lambda: (fit.err_rate, fit.membership, fit.var_used, fit.proximity),
        lambda: (fit.imputed_data, irf.proximity(fit, kind="oob")),
        lambda: irf.grow(fit, 2),
    ):
        with contextlib.suppress(ValueError):  # For example, if a column name is corrupt.
            call()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", KINDS)
def test_random_corruption_with_valid_checksum_is_rejected_or_safe(kind, path):
    rng, new = np.random.default_rng(list(KINDS).index(kind)), simulate_mixed_data(30, seed=2)
    originals = [read_document(kind, path, data) for data in (False, True, True)]
    n_trials, n_rejected = 30, 0
    for trial in range(n_trials):
        document = copy.deepcopy(originals[trial % 3])
        corrupt_document(document, rng)
        write_archive(path, document)
        try:
            fit = irf.load(path)
        except ValueError as error:
            assert "is damaged" in str(error)
            n_rejected += 1
        else:
            run_all_kernels(fit, new)
    assert 0 < n_rejected < n_trials
