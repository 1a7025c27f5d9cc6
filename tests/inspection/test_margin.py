"""The margin plot draws each scored row once, grouped by class."""

import numpy as np
import pytest

import imbalanced_rf as irf
from tests.kinds import fit_kind, make_study_data
from tests.reference.r_fits import ROWS, read_fit


@pytest.mark.parametrize("sort", [True, False])
@pytest.mark.parametrize("on_new_rows", [True, False])
def test_plot_margin_draws_margins_by_class(sort, on_new_rows):
    result = read_fit("three").predict(ROWS[90:]) if on_new_rows else read_fit("three")
    margins, ax = irf.margin(result).dropna(), irf.plot_margin(result, sort)
    assert [text.get_text() for text in ax.get_legend().texts] == list(read_fit("three").classes)
    for points in ax.collections:
        expected = margins[result.yvar == points.get_label()].tolist()
        assert points.get_offsets()[:, 1].tolist() == (sorted(expected) if sort else expected)
    positions, values = np.vstack([points.get_offsets() for points in ax.collections]).T
    assert values[np.argsort(positions)].tolist() == (sorted(margins) if sort else margins.tolist())


def test_margins_of_training_rows_are_labelled_in_sample():
    fit = fit_kind("breiman")
    assert irf.plot_margin(fit.predict(make_study_data())).get_ylabel() == "In-sample margin"
    assert irf.margin(fit.predict(make_study_data(seed=1))).name == "margin"
