"""Supported table types, and errors that name the cause of an incorrectly parsed file."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from imbalanced_rf.preprocessing import build_design, encode_table

CSV = "y,size,site,ok\nno,1.5,north,True\nyes,2,south,False\nno,3,south,True\n"


def parse_csv(text):
    return pd.read_csv(io.StringIO(text))


def build_from_csv(text, formula="y ~ ."):
    return build_design(formula, parse_csv(text), omit="any")


@pytest.mark.parametrize(
    "text",
    [
        CSV + ",,,\n\n",
        CSV + ",Source: the clinic,,\n",
        CSV.replace(",", " , "),
        CSV.replace("\n", ",\n"),
        CSV.replace("\n", ", \n"),
        CSV.upper(),
        "\ufeff" + CSV,
    ],
)
def test_csv_formatting_variants_give_equal_designs(text):
    expected = build_from_csv(CSV)
    for formula in ("y ~ .", "y ~ size + site + ok"):
        assert_array_equal(build_from_csv(text, formula).x, expected.x)
    assert_array_equal(expected.schema.encode(parse_csv(text)[:3]).x, expected.x)
    assert_array_equal(build_from_csv(text).schema.encode(parse_csv(CSV)).y, expected.y)


def test_ambiguous_header_does_not_match():
    data = {"y": [0, 1], "Age": [1, 2], "AGE": [3, 4]}
    with pytest.raises(ValueError, match="no column 'age'"):
        build_design("y ~ age", data, omit="any")
    with pytest.raises(ValueError, match="no column 'Age'"):
        build_design("y ~ .", data, omit="any").schema.encode({"AGE": [3]})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CSV.replace(",", ";"), "'y;size;site;ok'.*sep=';'"),
        ("Trial,,,\n" + CSV, "'Trial', 'Unnamed: 1'.*skiprows"),
        ("|Trial\n" + CSV, "Trial'.*skiprows"),
        (CSV.partition("\n")[2], "'no', '1.5'.*names="),
        (CSV.encode("utf-8-sig").decode("latin-1"), "utf-8-sig"),
        ('"size", "y"\n1, "no"\n', "skipinitialspace"),
        ("Trial\n" + CSV, "'Trial'.*skiprows"),
        ("field,meaning\nsize,in cm\n", "'field', 'meaning'.*sheet_name"),
        (CSV.replace("1.5", '"1,5"'), "'size'.*'1,5'"),
        (parse_csv(CSV).to_csv(), "'Unnamed: 0' had no header.*index_col=0"),
        (
            "y,a,b,c\nno,0,5,1,5,2,5\nyes,1,5,0,5,3,5\n",
            "3 levels without names.*decimal commas",
        ),
        (CSV + "Total,6.5,,\n", "'Total' only in the row at position 3"),
        (CSV + CSV, "'y' only in the row at position 3"),
        (CSV * 3, "^The response 'y' is 'y' in 2 rows that repeat the header"),
        (CSV.replace("ok\n", "ok\nIll?,cm,Where?,\n"), r"^The first row.*'cm'.*=\[1\].*header=1"),
        (CSV.replace("ok\n", "ok\nIll?,cm,,\nQ1,Q2,Q3,Q4\n"), r"skiprows=\[1, 2\].*header=2"),
    ],
)
def test_parse_errors_name_the_cause(text, message):
    with pytest.raises(ValueError, match=message):
        build_from_csv(text)


def test_hint_for_two_header_rows_is_valid():
    text = ",X1,Y\nID,SEX,default\n" + "".join(f"{k},{k % 3},{k % 2}\n" for k in range(9))
    with pytest.raises(ValueError, match=r"skiprows=\[1\], index_col=0 .* header=1 "):
        build_from_csv(text, "Y ~ X1")
    reparsed = pd.read_csv(io.StringIO(text), skiprows=[1], index_col=0)
    assert build_design("Y ~ .", reparsed, omit="any").schema.classes == (0, 1)


@pytest.mark.parametrize(
    "text",
    [
        CSV.replace("ok\n", "ok\nmaybe,4,north,True\n"),
        CSV.replace("ok\n", "ok\nmaybe,,north,True\n"),
        CSV + "y,4,north,True\ny,5,north,True\n",
    ],
)
def test_rare_class_is_not_detected_as_header(text):
    assert len(build_design("y ~ .", parse_csv(text), omit="response").schema.classes) == 3


def test_semicolon_file_without_response_raises():
    with pytest.raises(ValueError, match="sep=';'"):
        build_from_csv(CSV.replace(",", ";"), "~ .")


@pytest.mark.parametrize("header", ["y,sex,age,size", "sex,size,age,y", "id,y,age,size"])
def test_trailing_commas_raise(header):
    columns = {"id": [1, 2, 3, 4], "y": [0, 0, 1, 1], "sex": [1, 0, 1, 0], "age": [63, 20, 41, 35]}
    data = pd.DataFrame(columns).assign(size=[2.5, 1.5, 3.5, 0.5])[header.split(",")]
    shifted = parse_csv(header + "\n" + data.assign(last="").to_csv(index=False, header=False))
    with pytest.raises(ValueError, match=r"end in a comma.*index_col=False"):
        build_design("y ~ age", shifted, omit="formula")
    with pytest.raises(ValueError, match=r"end in a comma.*index_col=False"):
        build_design("y ~ age", data, omit="formula").schema.encode(shifted)


def test_empty_last_column_is_not_detected_as_shift():
    data = pd.DataFrame({"age": [63, 20, 41, 35], "y": [0, 0, 1, 1]})
    with_empty_column, stacked = data.assign(notes=np.nan), data.set_axis([0, 1, 0, 1])
    for table in (
        with_empty_column.set_axis([7, 2, 5, 3]),
        stacked,
        with_empty_column.set_index(with_empty_column.y),
    ):
        design = build_design("y ~ age", table, omit="formula")
        assert_array_equal(design.x, [data.age])
    assert_array_equal(design.schema.encode(stacked.assign(y=np.nan)).x, design.x)
    assert np.isnan(design.schema.encode(data.iloc[[1], :1] * np.nan).x).all()


def test_three_level_index_is_accepted_only_if_regular():
    rng = np.random.default_rng(1)
    data = pd.DataFrame({"y": np.arange(120) % 2, "a": rng.random(120), "b": rng.random(120)})
    concatenated = pd.concat({("x", 1): data[:20], ("x", 2): data[20:70], ("z", 1): data[70:]})
    stacked = data.set_axis(pd.MultiIndex.from_product([range(20), range(2), list("abc")]))
    for table in (concatenated, stacked, concatenated.sample(30, random_state=1), stacked[::-1]):
        design = build_design("y ~ .", table, omit="formula")
        assert design.index.equals(table.index)
        assert_array_equal(design.schema.encode(table.iloc[[5]]).x, design.x[:, [5]])
    decimal_comma_csv = (data.assign(c=data.a * 50).round(3).to_csv(index=False)).replace(".", ",")
    with pytest.raises(ValueError, match="3 levels without names"):
        build_from_csv(decimal_comma_csv)


def test_unquoted_name_error_suggests_backticks():
    data = {"y": [0, 1], "a": [1, 2], "hours-per-week": [3, 4]}
    with pytest.raises(ValueError, match="backticks round it: `hours-per-week`"):
        build_design("y ~ a + hours-per-week", data, omit="any")


def test_table_types_give_equal_designs():
    class Subclass(pd.DataFrame):
        pass

    columns = {"y": ["b", "a", "b"], "n": [1, None, 3], "s": ["v", "u", None]}
    expected = build_design("y ~ .", pd.DataFrame(columns), omit="response")
    categorical = pl.DataFrame(columns).with_columns(pl.col("y", "s").cast(pl.Categorical))
    for data in (columns, Subclass(columns), pl.DataFrame(columns), categorical, pa.table(columns)):
        design = build_design("y ~ .", data, omit="response")
        assert design.schema == expected.schema
        assert_array_equal(design.x, expected.x)
    with pytest.raises(TypeError, match="not a str"):
        encode_table("data.csv")
