"""Invalid external trees are reported: as records, as nodes and in files of format 1."""

import contextlib
import copy
import io
import json
from pathlib import Path

import numpy as np
import pytest

import imbalanced_rf as irf
from imbalanced_rf import tree as tree
from imbalanced_rf.tree import LEAF, Nodes, check_trees, pack_trees, unpack_trees
from imbalanced_rf.tree._tree import OVERFLOW_FLAG
from tests.persistence.test_validation import corrupt_array

N_LEVELS = np.array([0, 5, 200])
# A split on each column, the last with a list of levels, and a leaf whose counts need a list.
NODES = Nodes(
    column=np.array([0, 1, 2, LEAF, LEAF, LEAF, LEAF]),
    is_categorical=np.array([0, 1, 1, 0, 0, 0, 0], bool),
    split_value=np.array([1.5, 0, 3, 0, 0, 0, 0]),
    left_child=np.array([1, 3, 5, 0, 0, 0, 0]),
    left_fraction=np.array([0.5, 0.5, 0.5, 0, 0, 0, 0]),
    counts=np.array([[0, 0], [0, 0], [0, 0], [2, 0], [1, 3], [0, 5000], [4, 0.0]]),
    value=np.array([[0, 0], [0, 0], [0, 0], [1, 0], [0.25, 0.75], [0, 1], [1, 0]]),
    levels=np.array([2, 1, 4, 2, 7, 150]),
    starts=np.array([0, 7]),
    level_starts=np.array([0, 6]),
    keys=np.ones(1, np.uint64),
)
LEAF_LINK = -2 * OVERFLOW_FLAG


@pytest.mark.parametrize(
    ("name", "index", "value", "message"),
    [
        ("links", (0, 1), 0, "before its parent"),
        ("links", (1, 1), 3, "outside its tree"),
        ("links", (1, 1), 1, "two parents"),
        ("links", (0, 0), -1, "two parents, or none"),
        ("links", (2, 0), LEAF_LINK + 3, "no known class"),
        ("links", (2, 0), LEAF_LINK, "leaf is empty"),
        ("links", (3, 0), -1, "counts are out of range"),
        ("column", 1, 3, "no known predictor"),
        ("is_categorical", 1, False, "no known predictor"),
        ("left_fraction", 1, np.nan, "left_fraction"),
        ("split_value", 1, np.nan, "split_value is NaN"),
        ("split_value", 2, 64, "list of levels"),
        ("split_value", 2, 2.5, "list of levels"),
        ("split_value", 3, -2, "list of levels"),
        ("split_value", 3, -np.inf, "list of levels"),
        ("lists", 2, 2, "list of levels"),
        ("lists", slice(None), 255, "list of levels"),
        ("lists", -1, 128, "counts are out of range"),
        ("starts", 1, 3, "overlap"),
    ],
)
def test_invalid_records_are_reported(name, index, value, message):
    trees = pack_trees(NODES)
    check_trees(trees, 1, N_LEVELS, 2)
    (getattr(trees, name) if name in trees._fields else trees.records[name])[index] = value
    with pytest.raises(ValueError, match=message):
        check_trees(trees, 1, N_LEVELS, 2)


@pytest.mark.parametrize(
    ("name", "index", "value", "message"),
    [
        ("left_child", 1, 1, "before its parent"),
        ("left_child", 2, 6, "outside its tree"),
        ("left_child", 2, 3, "two parents"),
        ("column", 3, -2, "malformed"),
        ("column", 0, 1, "numerical and categorical"),
        ("split_value", 0, np.nan, "split_value is NaN"),
        ("split_value", 1, 1e18, "list of levels"),
        ("levels", 3, 3, "list of levels"),
        ("levels", 1, -1, "list of levels"),
        ("counts", (3, 0), 0.5, "counts are out of range"),
        ("value", (4, 0), np.nan, "leaf_proba"),
        ("level_starts", 1, 5, "overlap"),
    ],
)
def test_invalid_nodes_are_not_packed(name, index, value, message):
    nodes = copy.deepcopy(NODES)
    getattr(nodes, name)[index] = value
    with pytest.raises(ValueError, match=message):
        pack_trees(nodes)


def test_random_bit_flips_are_rejected_or_safe():
    rng, n_accepted = np.random.default_rng(1), 0
    x = np.stack([rng.normal(1, size=50), rng.integers(6, size=50), rng.integers(201, size=50)])
    table = tree.make_table(np.where(rng.random(x.shape) < 0.1, np.nan, x), N_LEVELS)
    original = tree.serialize_trees(pack_trees(NODES))
    for _ in range(1000):
        arrays = copy.deepcopy(original)
        part = arrays[rng.choice(["records", "records", "lists"])].reshape(-1)
        part[rng.integers(len(part))] ^= 1 << rng.integers(8)
        trees = tree.deserialize_trees(arrays)
        try:
            check_trees(trees, 1, N_LEVELS, 2)
        except ValueError:
            continue
        votes, _ = tree.sum_votes(table, trees, 0, tree.Workers(1))
        assert (
            votes.min() >= 0
            and votes.max() <= tree.VOTE_SCALE
            and len(unpack_trees(trees).split_value) == 7
        )
        n_accepted += 1
    assert 0 < n_accepted < 1000


def read_raw_document(content):
    """Read a file's document without migrating it."""
    end = 36 + int.from_bytes(content[12:20], "little")
    array_bytes = io.BytesIO(content[end:])

    def read_array(entry):
        if "array" not in entry:
            return entry
        array_bytes.readinto((array := np.empty(entry["shape"], entry["array"])).reshape(-1))
        return array

    return json.loads(content[36:end], object_hook=read_array)


@pytest.mark.parametrize("name", ["format1.irf", "format1-shrunk.irf"])
def test_corrupt_format_1_trees_are_rejected_or_safe(name):
    path, rng, n_accepted = Path(__file__).parents[1] / "saved" / name, np.random.default_rng(1), 0
    fit = irf.load(path).forest
    original = read_raw_document(path.read_bytes())["trees"]
    for _ in range(200):
        arrays, part = copy.deepcopy(original), rng.choice(list(original))
        arrays[part] = corrupt_array(arrays[part], rng)
        with contextlib.suppress(ValueError):
            trees = tree.deserialize_trees_v1(arrays, fit.schema.n_levels, "shrunk" in name)
            check_trees(trees, fit.ntree, fit.schema.n_levels, 2)
            n_accepted += tree.sum_votes(fit.table, trees, 0, fit.workers)[0].min() >= 0
    assert 0 < n_accepted < 200
