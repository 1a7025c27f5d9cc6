"""The SPSS reader."""

import datetime

import numpy as np
import pandas as pd
import pyreadstat
import pytest

import imbalanced_rf as irf
from imbalanced_rf.preprocessing import build_design


@pytest.fixture
def survey(tmp_path):
    columns = {
        "dose": [2, 1, 9, 2],
        "age": [30, 99, 41, 0],
        "twin": [1, 2, 3, 1],
        "sex": ["m", "f", "", "u"],
        "note": ["größe", "", "b", "b"],
        "day": pd.to_datetime(["2020-01-02"] * 4).date,
    }
    pyreadstat.write_sav(
        pd.DataFrame(columns),
        str(tmp_path / "survey.sav"),
        column_labels={"dose": "Daily dose"},
        variable_value_labels={
            "dose": {3: "high", 1: "none", 2: "low", 9: "refused"},
            "age": {0: "newborn", 99: "refused"},
            "twin": {1: "A", 2: "A", 3: "B"},
            "sex": {"m": "male", "f": "female", "u": "unknown"},
        },
        missing_ranges={"dose": [9], "age": [{"lo": 98, "hi": 99}], "sex": ["u"]},
    )
    return irf.read_spss(tmp_path / "survey.sav")


def test_value_labels_become_factors_in_code_order(survey):
    assert list(survey["dose"].cat.categories) == ["none", "low", "high"]
    assert survey["dose"].cat.codes.tolist() == [1, 0, -1, 1]
    assert list(survey["sex"].cat.categories) == ["female", "male"]
    assert survey["sex"].cat.codes.tolist() == [1, 0, -1, -1]
    assert survey["twin"].tolist() == ["A (1)", "A (2)", "B", "A (1)"]


def test_other_variables_keep_their_values(survey):
    np.testing.assert_array_equal(survey["age"], [30, np.nan, 41, 0])
    assert survey["note"].dropna().tolist() == ["größe", "b", "b"]
    assert survey["day"][0] == pd.Timestamp("2020-01-02")
    assert survey.attrs["variable_labels"] == {"dose": "Daily dose"}


def test_missing_or_invalid_file_raises(tmp_path):
    path = tmp_path / "table.sav"
    with pytest.raises(FileNotFoundError):
        irf.read_spss(path)
    path.write_text("a,b\n1,2\n")
    with pytest.raises(ValueError, match=r"table\.sav.*as an SPSS"):
        irf.read_spss(path)


def round_trip(directory, columns, name="study.sav", **options):
    write = pyreadstat.write_por if name.endswith(".por") else pyreadstat.write_sav
    write(pd.DataFrame(columns), str(directory / name), **options)
    return irf.read_spss(directory / name)


DAY = pd.Timestamp("2020-04-01")
SECONDS = (DAY.to_pydatetime() - datetime.datetime(1582, 10, 14)).total_seconds()


@pytest.mark.parametrize("display_format", ["TIME8", "DTIME12", "MTIME8"])
def test_durations(tmp_path, display_format):
    hours = np.array([1, 25, 49, -1, np.nan])
    actual = round_trip(tmp_path, {"t": hours * 3600}, variable_format={"t": display_format})
    np.testing.assert_array_equal(actual["t"] / pd.Timedelta(hours=1), hours)


@pytest.mark.parametrize(
    "display_format",
    ["DATE11", "ADATE10", "EDATE10", "JDATE7", "SDATE10", "QYR8", "MOYR8", "WKYR10", "DATETIME20"],
)
def test_dates(tmp_path, display_format):
    actual = round_trip(
        tmp_path,
        {"d": [SECONDS, 99, -1]},
        variable_format={"d": display_format},
        variable_value_labels={"d": {99: "unknown", -1: "refused", SECONDS: "first day"}},
        missing_ranges={"d": [-1]},
    )
    assert actual["d"][0] == DAY and actual["d"].isna().tolist() == [False, True, True]


def test_date_after_year_9999_raises(tmp_path):
    with pytest.raises(ValueError, match=r"'seen'.*year 9999"):
        round_trip(tmp_path, {"seen": [SECONDS, 1e12]}, variable_format={"seen": "DATE11"})


def test_portable_file(tmp_path):
    columns = {"AGE": [30.5, 41], "NOTE": ["a", ""], "DAY": [SECONDS] * 2}
    actual = round_trip(tmp_path, columns, "old.por", variable_format={"DAY": "DATE11"})
    assert actual.iloc[0].tolist() == [30.5, "a", DAY] and pd.isna(actual["NOTE"][1])


@pytest.mark.parametrize("term", ["q", "log(q)", "factor(q)", "I(q == 5)", "I(q > 2)"])
def test_partly_labelled_variable_has_same_codes_across_files(tmp_path, term):
    labels = {"variable_value_labels": {"q": {1: "never", 5: "always"}}}
    training = round_trip(tmp_path, {"q": [1, 2, 3, 4, 5]}, **labels)
    design = build_design(f"~ {term}", training, omit="formula")
    for row in range(5):
        scoring = round_trip(tmp_path, {"q": [row + 1]}, **labels)
        assert design.schema.encode(scoring).x.item() == design.x[0, row]


def test_labels_in_training_match_codes_in_new_data(tmp_path):
    labels = {"variable_value_labels": {"q": {1: "never", 5: "always"}}}
    schema = build_design("~ q", round_trip(tmp_path, {"q": [1, 5]}, **labels), omit="any").schema
    with pytest.warns(UserWarning, match="not seen in training: 3"):
        new = schema.encode(round_trip(tmp_path, {"q": [5, 3, 1]}, **labels))
    assert new.x.tolist() == [[1, 2, 0]]


@pytest.mark.parametrize("encoding", ["latin-1", "latin1", "ISO-8859-1", "cp1252"])
def test_encoding_takes_pythons_aliases(encoding, tmp_path):
    path = tmp_path / "utf8.sav"
    pyreadstat.write_sav(pd.DataFrame({"note": ["größe"]}), str(path))
    assert irf.read_spss(path, encoding=encoding).note[0] == "größe".encode().decode(encoding)
