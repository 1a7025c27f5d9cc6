"""Detection of numeric row identifiers, which leak the response if rows were numbered by class."""

import re
from collections.abc import Hashable

import numpy as np
import pandas as pd

from ._formula import quote_formula, quote_name
from ._schema import Design

_UNITS = "patient|subject|case|record|row|sample|obs|person|participant|customer"
# On their own, these may name an amount.
_ENTITIES = "pat|subj|client|account|user|member|employee|passenger|loan|transaction|order|serial"
_HEADER = re.compile(
    r"(.*[^a-zA-Z])?(?i:id|identifier|uid|uuid|guid|mrn)([^a-zA-Z].*)?|.*[a-z](ID|Id)"
    rf"|(?i:index|idx|key|seqn|{_UNITS}|({_UNITS}|{_ENTITIES})[ ._-]?(id|no\.?|nr|num|number|#))"
)
_MIN_DISTINCT_VALUES = 10


def is_identifier_name(name: Hashable) -> bool:
    return isinstance(name, str) and bool(_HEADER.fullmatch(name.strip()))


def check_no_identifier(design: Design, formula: str) -> None:
    """Raise ValueError if "." includes mostly distinct integers under an identifier's header."""
    # One row's fractions rule out most columns of a wide table, faster than their names do.
    for j in np.flatnonzero(~(abs(np.modf(design.x[:, 0])[0]) > 0)).tolist():
        name = design.schema.names[j]
        if not (is_identifier_name(name) and name in design.from_dot):
            continue
        values = design.x[j][np.isfinite(design.x[j])]
        is_integer = design.schema.get_kind(j) == "number" and (values % 1 == 0).all()
        if is_integer and len(pd.unique(values)) >= max(_MIN_DISTINCT_VALUES, len(values) / 2):
            excluded, included = (quote_formula(f"{formula} {s} {quote_name(name)}") for s in "-+")
            raise ValueError(
                f"Column {name!r} looks like row identifiers, which leak the response if the rows "
                f"were numbered by class. Leave it out with {excluded}. If it is a true predictor, "
                f"keep it with {included}."
            )
