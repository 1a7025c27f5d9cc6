"""Text is normalised and converted to its inferred kind, or rejected if that is ambiguous."""

import json
import re
import unicodedata

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from imbalanced_rf.preprocessing import Schema, build_design, encode_labels, encode_table

nan = np.nan
INTEGERS = np.arange(60)
DAYS = pd.date_range("2020-01-01", periods=60, freq="11D")
ZERO_DATE_NOTE = "dates, 1 '0000-00-00' missing"


def encode_column(values, term="a"):
    return build_design(f"~ {term}", {"a": values}, omit="response")


@pytest.mark.parametrize(
    ("values", "clean", "note"),
    [
        (["29.85", " ", "", "1e3 "], [29.85, nan, nan, 1000], "numbers, 2 blanks missing"),
        (
            ["1", "?", "n/a", "-inf"],
            [1, nan, nan, -np.inf],
            "numbers, 1 '?' missing, 1 'n/a' missing",
        ),
        ([str(0.1 + 0.2), "#DIV/0!"], [0.1 + 0.2, nan], "numbers, 1 '#DIV/0!' missing"),
        ([1.5, ".", 2], [1.5, nan, 2], "numbers, 1 '.' missing"),
        ([" True", "FALSE"], [True, False], "booleans"),
        (["2020-01-31", "?"], pd.to_datetime(["2020-01-31", None]), "dates, 1 '?' missing"),
        (["2020-01-31 08:00:00+00"], [pd.Timestamp("2020-01-31 08:00Z")], "dates"),
        (["2020.1.31 08:00:00 UTC"], [pd.Timestamp("2020-01-31 08:00Z")], "dates"),
        (["2020-1-5", "0000-00-00"], pd.to_datetime(["2020-01-05", None]), ZERO_DATE_NOTE),
        (["1", "..", ".a"], [1, nan, nan], "numbers, 1 '..' missing, 1 '.a' missing"),
        ([f"{k:05.2f}" for k in INTEGERS / 4], INTEGERS / 4, "numbers"),
        (pd.array([True, 0], object), [1, 0], None),
        (["yes", " NA", "NULL "], ["yes", None, None], "2 'NA' or 'NULL' missing"),
        (["NA", " NA", "EU"], ["NA", "NA", "EU"], None),
        ([" admin.", " ?", " sales"], ["admin.", None, "sales"], "trimmed, 1 '?' missing"),
        (["MALE", "Male", "Male", "f"], ["Male", "Male", "Male", "f"], "spellings merged"),
        (["No", "NO", "No"], ["No"] * 3, "spellings merged"),
        (["caf\u00e9", "cafe\u0301"], ["caf\u00e9"] * 2, "trimmed"),
        ([b"yes", b"gr\xc3\xb6\xc3\x9fe"], ["yes", "größe"], None),
        ([1, 2.0, "3+", "1"], ["1", "2", "3+", "1"], "a factor because of '3+'"),
    ],
)
def test_unambiguous_text_is_converted(values, clean, note):
    design, expected = encode_column(values), encode_column(clean)
    assert design.schema == expected.schema
    assert design.notes == design.schema.conversion_log.notes == ((f"a: {note}",) if note else ())
    assert_array_equal(design.x, expected.x)
    for row, value in enumerate(values):
        assert_array_equal(expected.schema.encode({"a": [value]}).x, design.x[:, [row]])


FACTORS = [
    *map(str.split, ["1 2 3+", "<18 18-64 >65", "1 2 3a 3b", "1:10 1:20", "2008-09 2009-10"]),
    *map(str.split, ["0 1 2 X", "00501 02139", "250.00 V58.69", "- + 1+ 2+", "1st 2nd", "may jun"]),
    *map(
        str.split, ["none unknown", "NA EU", "1 2 unknown", "<5% 5-10%", "1.2.3 1.10.0", "[0-10)"]
    ),
    ["36 months", "60 months"],
    ["< 1 year", "2 years", "10+ years"],
    [f"{age}-{age + 4}" for age in range(0, 100, 5)] + ["100+"],
    *(
        [template.format(k) for k in INTEGERS]
        for template in ["L{}", "rs{}", "E{}.9", "Market {}", "{:03}xx", "{:05}"]
    ),
    [*(f"{250 + k / 4:g}" for k in INTEGERS), "V57", "E888"],
    [*map(str, range(200, 500)), "V57"],
    ["--", "-", "0", "+", "++"],
    [str(10**17 + k) for k in INTEGERS],
]


@pytest.mark.parametrize("levels", FACTORS, ids=lambda levels: levels[-1])
def test_categorical_text_is_inferred_as_factor(levels):
    design = encode_column(levels * 3)
    assert set(design.schema.get_levels(0)) == set(levels)


@pytest.mark.parametrize("levels", [["1", "2", "3+"], ["00501", "02139"], ["250.00", "V58.69"]])
def test_code_matches_when_parsed_as_number(levels):
    design = encode_column(levels, f"a + I(a == '{levels[0]}')")
    for new in (float(levels[0]), levels[0]):
        assert_array_equal(design.schema.encode({"a": [new]}).x, design.x[:, :1])
    with pytest.warns(UserWarning, match="not seen in training: 7"):
        design.schema.encode({"a": [7]})


def test_icd_codes_in_small_sample_are_not_identifiers():
    codes = [*map(str, 400 + INTEGERS), "V57", "E888"]
    assert len(encode_column(codes + codes[:30]).schema.get_levels(0)) == len(codes)


@pytest.mark.parametrize("codes", [("038", "38"), ("250.1", "250.10")])
def test_number_matching_two_codes_raises(codes):
    schema = encode_column([*codes, "7", "V58"]).schema
    with pytest.raises(ValueError, match=f"'a' now holds numbers.*'{codes[0]}', '{codes[1]}'"):
        schema.encode({"a": [float(codes[0])]})
    assert_array_equal(schema.encode({"a": [7]}).x, schema.encode({"a": ["7"]}).x)


def test_error_lists_non_numeric_values():
    with pytest.raises(ValueError, match="as text, but also has 'refused'"):
        encode_column(["refused", *map(str, INTEGERS)] * 2)


QUANTITIES = [
    *map(str.split, ["1,5 2", "1,168 12", "5% 10%", "$1,200.50 (3)", "\u22121 2", "- 1 2"]),
    *(
        [template.format(k + 18) for k in INTEGERS]
        for template in [
            "EUR {}.1",
            "USD {}",
            "{}.1 kg/m2",
            "{} years",
            "{}kg",
            "12:{}",
            "BMI {}.5",
        ]
    ),
    *(
        list(DAYS.strftime(template))
        for template in ["%d%b%Y:%H:%M:%S", "%a %d %b %Y", "%d/%m/%Y", "%B %d, %Y", "%d.%m.%y"]
    ),
    *(
        [template.format(k + 18) for k in INTEGERS]
        for template in ["R$ {}", "Rs. {}", "CAD {}", "PLN {}"]
    ),
    [f"{k} {unit}" for k in range(2, 9) for unit in ("hours", "days", "weeks", "months", "years")],
    list(DAYS.strftime("%d %b")),
    ["<0.5", "refused", *map(str, INTEGERS / 4)],
]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        *((values * 3, "numbers or dates as text") for values in QUANTITIES),
        ([f"Doe, Mr. {chr(65 + k)}" for k in range(26)], "identifiers.*Leave it out"),
        (
            ["PC 17599", "A/5 2117", *map(str, 3000 + INTEGERS), "W4"] + ["3001"] * 20,
            "Leave it out",
        ),
        ([*map("PC {}".format, range(9)), *map(str, 3000 + INTEGERS)], "identifiers.*Leave it out"),
        (["AA", "Aa", "aa"], r"only in case.*factor\(.*one spelling"),
        (["m", "M", "f"], r"only in case.*factor\(.*one spelling"),
    ],
    ids=lambda value: value[0],
)
def test_ambiguous_text_raises_unless_declared_factor(values, message):
    with pytest.raises(ValueError, match=f"Column 'a'.*{message}") as caught:
        encode_column(values)
    assert any(repr(value) in str(caught.value) for value in values)
    for design in (encode_column(pd.Categorical(values)), encode_column(values, "factor(a)")):
        assert set(design.schema.get_levels(0)) == set(values)


def test_unexpected_factor_adds_note():
    assert encode_column(["09.5", "10.5", "11.5"]).notes == ("a: a factor because of '09.5'",)
    assert encode_column(["0", "1", "2", "X"]).notes == ("a: a factor because of 'X'",)
    assert encode_column([f"shop {k}" for k in range(300)] * 2).notes == (
        "a: a factor of 300 levels",
    )


def test_non_utf8_bytes_raise():
    with pytest.raises(ValueError, match=r"'a' holds bytes.*encoding="):
        encode_column(["größe".encode("latin-1")])


def test_combined_error_lists_columns_and_valid_formula():
    data = pd.DataFrame({"y": INTEGERS % 2, "age": INTEGERS, "name": [f"P{k}" for k in INTEGERS]})
    data = data.assign(rate="5%", **{"body weight": "70,1"}, note=nan)
    with pytest.raises(ValueError, match="4 columns need attention") as caught:
        build_design("y ~ .", data, omit="formula")
    message = str(caught.value)
    assert all(text in message for text in ("'P0'", "'5%'", "'70,1'", "'note' is empty"))
    formula = re.search('write "(y ~ .*?)"', message)[1]
    assert build_design(formula, data, omit="formula").schema.names == ("age",)
    sparse = data.assign(note=np.where(INTEGERS % 2, nan, 1))
    with pytest.raises(ValueError, match=r"(?s)3 columns.*only one class.*'note'.*na.impute"):
        build_design("y ~ .", sparse, omit="formula")
    schema = encode_table(data[["y", "age"]].assign(size=1)).schema
    with pytest.raises(ValueError, match=r"(?s)3 columns.*'y' held.*'age' held.*no column 'size'"):
        schema.encode({"y": ["1,5"], "age": ["old"]})


def test_suggested_formula_is_valid_string_literal():
    data = {"y": ["<30", "NO"], "k": [1, 2], "rate": ["5%", "6%"]}
    with pytest.raises(ValueError, match=r"""write 'I\(y == "<30"\) ~ . - rate'"""):
        build_design('I(y == "<30") ~ .', data, omit="formula")


def test_factor_transform_replaces_its_column():
    data = {"y": [0, 1], "g": ["AA", "Aa"], "k": [1, 2]}
    assert build_design("y ~ . + factor(g)", data, omit="any").schema.names == ("factor(g)", "k")


@pytest.mark.parametrize(
    ("term", "values", "expected"),
    [
        ("log2(a)", [" 8", "?"], [3, nan]),
        ("is.na(a)", ["8", " "], [0, 1]),
        ("I(a == 'male')", ["Male ", "MALE", "female", "?"], [1, 1, 0, nan]),
        ("I(a == '?')", [" ?", "private"], [1, 0]),
        ("I(1 == a)", ["1", "3a"], [1, 0]),
    ],
)
def test_transform_normalizes_text(term, values, expected):
    design = encode_column(values, term)
    assert_array_equal(design.x[0], expected)
    assert_array_equal([design.schema.encode({"a": [v]}).x.item() for v in values], expected)


@pytest.mark.parametrize(
    ("values", "classes"),
    [
        (["Yes", " no ", "?", "YES", "Yes"], ("no", "Yes")),
        (["1", "0", "?", "1", "1.0"], (0, 1)),
        (["1", "0", None, "1", "1"], ("0", "1")),
    ],
)
def test_text_labels_are_normalized(values, classes):
    codes, actual = encode_labels(values)
    assert (codes.tolist(), actual) == ([1, 0, -1, 1, 1], classes)


def test_case_variant_of_short_level_raises_in_new_data():
    with pytest.raises(ValueError, match=r"'Aa'.*only in case"):
        encode_column(["AA", "BB"]).schema.encode({"a": ["Aa"]})


def test_format_1_schema_does_not_normalize_text():
    data = {"y": [0, 1], "sex": pd.Categorical(["Male", "male"]), "job": ["cook", "nurse"]}
    stored = build_design(
        "y ~ . + is.na(job) + I(sex == 'male')", data, omit="any"
    ).schema.to_json()
    schema = Schema.from_json(stored | {"reading": None})
    with pytest.warns(UserWarning, match="not seen in training: '\\?'"):
        new = schema.encode({"sex": ["male", "Male"], "job": ["?", "cook"], "Y": [5, 6]})
    assert (new.x.tolist(), new.y) == ([[1, 0], [2, 0], [0, 0], [1, 0]], None)


def make_clean_table(rng, n=80):
    def sample_levels(*levels):
        return rng.choice(np.array(levels, object), n)

    columns = {
        "y": sample_levels("no", "yes", "yes", None),
        "town": sample_levels("Zürich", "São Paulo", "Orléans", "st. ives", None),
        "stage": sample_levels("1", "2", "3a", "3b", None),
        "sex": sample_levels("f", "m"),
        "dose": np.where(rng.random(n) < 0.1, nan, rng.normal(size=n)),
        "day": pd.to_datetime(sample_levels("2020-01-31", "2021-06-01", None)),
        "ok": sample_levels(True, False, None),
    }
    return pd.DataFrame(columns)


def perturb_table(table, rng):
    def perturb_cell(value):
        text = rng.choice(["", "?", ".", "#DIV/0!"]) if pd.isna(value) else str(value)
        if text not in ("f", "m"):
            text = rng.choice([text, text.upper(), text.lower(), text.title()])
        before, after = rng.choice(["", " ", "  ", "\t", "\u00a0"], 2)
        return unicodedata.normalize(rng.choice(["NFC", "NFD"]), f"{before}{text}{after}")

    return table.astype(object).map(perturb_cell).rename(columns=perturb_cell)


@pytest.mark.parametrize("seed", range(15))
def test_design_is_invariant_to_padding_case_and_na_tokens(seed):
    rng = np.random.default_rng(seed)
    clean, new = make_clean_table(rng), make_clean_table(rng, 20)
    formula = "y ~ . + I(town == 'Zürich') + abs(dose)"
    expected = build_design(formula, clean, omit="response")
    design = build_design(formula, perturb_table(clean, rng), omit="response")
    for field in ("x", "y", "kept_rows"):
        assert_array_equal(getattr(design, field), getattr(expected, field))
    saved = Schema.from_json(json.loads(json.dumps(design.schema.to_json())))
    assert saved.conversion_log == design.schema.conversion_log
    expected_new, row = expected.schema.encode(new), rng.integers(len(new))
    for schema in (expected.schema, saved):
        for rows in (new, perturb_table(new, rng)):
            assert_array_equal(schema.encode(rows).x, expected_new.x)
            assert_array_equal(schema.encode(rows).y, expected_new.y)
            assert_array_equal(schema.encode(rows.iloc[[row]]).x, expected_new.x[:, [row]])
