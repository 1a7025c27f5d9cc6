"""Loaders for the bundled data sets."""

from pathlib import Path

import pandas as pd


def load_breast() -> pd.DataFrame:
    """Load the Wisconsin Prognostic Breast Cancer data, as in randomForestSRC's `breast`.

    The data are by W. Wolberg, W. N. Street and O. Mangasarian, from the UCI Machine Learning
    Repository.

    Returns
    -------
    DataFrame
        198 patients. `status` is a categorical: "N" for no recurrence and "R" for recurrence.
        The 32 predictors are numeric, and `pnodes` has 4 missing values.

    Examples
    --------
    >>> breast = load_breast()
    >>> breast.shape
    (198, 33)
    >>> breast["status"].value_counts().to_dict()
    {'N': 151, 'R': 47}
    """
    # A wheel has the file inside this package; a checkout has it in the top-level datasets/.
    path = Path(__file__).with_name("breast.csv")
    if not path.is_file():
        path = Path(__file__).parents[2] / "datasets" / path.name
    return pd.read_csv(path, dtype={"status": "category"})
