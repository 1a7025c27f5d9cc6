"""The bundled data sets."""

import imbalanced_rf as irf


def test_load_breast():
    breast = irf.load_breast()
    assert list(breast["status"].cat.categories) == ["N", "R"]
    assert breast.isna().sum().loc[lambda count: count > 0].to_dict() == {"pnodes": 4}
    assert breast.dropna()["status"].value_counts().to_dict() == {"N": 148, "R": 46}
