"""Labels keep their type and value in a JSON round trip."""

import datetime
import json
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from imbalanced_rf.preprocessing import label_from_json, label_to_json


@pytest.mark.parametrize(
    "label",
    [
        *("a", 1, 1.0, True, None, float("inf"), float("nan"), pd.NaT, pd.NA, b"a", ("a", (1,))),
        pd.Timestamp("2024-10-27 00:30:00.000000001", tz="UTC").tz_convert("Europe/Paris"),
        pd.Timestamp("2024-01-01T00:00+05:30"),
        pd.Timestamp("2024-01-01"),
        pd.Timedelta("1.5s"),
        pd.Interval(0.5, np.inf),
        pd.Period("2024Q1"),
        datetime.date(2024, 1, 2),
        datetime.time(1, 2),
        Decimal("1.10"),
    ],
    ids=repr,
)
def test_labels_keep_their_type(label):
    restored = label_from_json(json.loads(json.dumps(label_to_json(label), allow_nan=False)))
    assert (type(restored), repr(restored)) == (type(label), repr(label))
