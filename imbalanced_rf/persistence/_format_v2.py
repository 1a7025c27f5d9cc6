"""Migrates a document of format 2 to format 3."""

import numpy as np

from ..ensemble._oob_metrics import insert_tied_areas
from ._archive import Document, get_value

_TIED_AUC = "AUC with ties kept"


def migrate_v2(document: Document) -> Document:
    """Add the keys that format 2 lacks. Those of other records take their fields' defaults."""
    pipeline = get_value(document, "recipe", dict)
    added = dict.fromkeys(["threshold_rows", "positive_class", "selection"])
    if added.keys() & pipeline.keys():  # The checksums do not cover the format number.
        raise ValueError("it has the keys of a later format than it declares")
    if document["retained"] is not None:
        prevalence = _infer_rfq_prevalence(document)
        cached = get_value(document, "retained", dict)
        cached["rfq_prevalence"] = prevalence
        if cached["scores"] is not None:
            _rename_tied_auc(get_value(cached, "scores", dict))
    settings = get_value(document, "settings", dict)
    is_default = "importance" not in settings.get("named", ()) and document["origin"] is None
    if is_default and settings.get("importance") == "anti":
        settings["importance"] = "permute"  # In format 2, importance=True meant "anti".
    return document | {"recipe": pipeline | added}


def _rename_tied_auc(scores: Document) -> None:
    """Make the tied AUC the main one. Format 2 lists it last, and its "AUC" ignores ties."""
    names = get_value(scores, "names", list)
    if _TIED_AUC in names and "AUC" in names:
        values = get_value(scores, "values", np.ndarray).tolist()
        by_name = dict(zip(names, values, strict=True))
        by_name = insert_tied_areas(by_name, {"AUC": by_name.pop(_TIED_AUC)})
        scores.update(names=list(by_name), values=np.array(list(by_name.values())))


def _infer_rfq_prevalence(document: Document) -> list[float] | None:
    """Return each class's RFQ prevalence in a file without data, or None if weights hide it."""
    settings, threshold = get_value(document, "settings", dict), document["threshold"]
    counts = get_value(document, "class_counts", np.ndarray)
    unweighted = (counts / counts.sum()).tolist()
    if "weighted" not in get_value(document, "sampling", str):
        return unweighted
    has_rule = get_value(document, "recipe", dict)["rule"] or settings.get("cutoff")
    if settings.get("method") != "rfq" or has_rule or threshold in (None, min(unweighted)):
        return None
    value = get_value(document, "threshold", float)
    return [value, 1 - value] if counts.argmin() == 0 else [1 - value, value]
