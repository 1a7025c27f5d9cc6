"""Migrates a document of format 1 to format 2."""

import re

import numpy as np

from ..ensemble._params import get_default_block_size
from ..preprocessing import Schema
from ..tree import deserialize_trees_v1, serialize_trees
from ._archive import Document, get_value


def migrate_v1(document: Document) -> Document:
    """Convert the trees, which have one row per node, and infer the keys that format 1 lacks.

    It has no threshold, pipeline, list of explicit importance options or text conversion log.
    """
    schema, settings = get_value(document, "schema", dict), get_value(document, "settings", dict)
    schema["reading"], call = None, settings["call"]
    patterns = {"importance": ", importance='", "block_size": ", block_size="}
    settings["named"] = [name for name, pattern in patterns.items() if pattern in call]
    default = get_default_block_size(settings["function"], settings["importance"])
    is_default = settings["block_size"] == min(default, settings["ntree"])
    if is_default and "block_size" not in settings["named"]:
        settings["block_size"] = default

    has_shrinkage = bool(settings.get("shrinkage"))
    arrays, n_levels = get_value(document, "trees", dict), Schema.from_json(schema).n_levels
    # Only the call records a search, and a long call is truncated.
    is_truncated = document["calibration"] is not None and "imbalanced(...)" in call
    is_tuned = has_shrinkage or is_truncated or re.match(r"(grow\(|combine\()*tune(_rf)?\(", call)
    search = {"function": "unknown"} if is_tuned else None
    migrated: Document = {
        "recipe": {"search": search, "population": {}, "rule": None},
        "threshold": _infer_threshold(document),
        "trees": serialize_trees(deserialize_trees_v1(arrays, n_levels, has_shrinkage)),
    }
    return document | migrated | dict.fromkeys(["origin", "prevalence", "test"])


def _infer_threshold(document: Document) -> float | None:
    """Compute the decision threshold that format 1 implies, which ignores case weights."""
    settings = get_value(document, "settings", dict)
    counts = get_value(document, "class_counts", np.ndarray).tolist()
    if len(counts) != 2:
        return None
    is_balanced = settings["method"] == "brf" or settings["ratio"] is not None
    is_rfq = settings["method"] == "rfq" or (is_balanced and document["calibration"] is not None)
    cutoff = settings["cutoff"] or (counts if is_rfq else [1, 1])
    return cutoff[counts.index(min(counts))] / sum(cutoff)
