"""Conversion of a formula and a data frame to a schema and encoded columns."""

from ._column import (
    CATEGORICAL_KINDS,
    TICKS_PER_SECOND,
    ColumnError,
    as_array,
    as_times,
    get_zone_name,
    read_column,
    sort_categories,
)
from ._dataframe import InputTable, TableLike, as_frame, find_column
from ._design_matrix import Omit, build_design, encode_table
from ._expression import (
    ELEMENTWISE_FUNCTIONS,
    LEVEL_NUMBER,
    LOOKUP,
    TEXT_RANK,
    TEXT_RANK_HINT,
    Expression,
    get_lookup_table,
    list_columns,
    make_lookup,
    parse_variable,
)
from ._formula import quote_formula, quote_name
from ._identifier import check_no_identifier, is_identifier_name
from ._label import encode_labels, merge_label_variants
from ._label_json import label_from_json, label_to_json, zone_from_json
from ._schema import ConversionLog, Design, Schema
from ._text import match_labels
from ._variable import Variable

__all__ = [
    "CATEGORICAL_KINDS",
    "ELEMENTWISE_FUNCTIONS",
    "LEVEL_NUMBER",
    "LOOKUP",
    "TEXT_RANK",
    "TEXT_RANK_HINT",
    "TICKS_PER_SECOND",
    "ColumnError",
    "ConversionLog",
    "Design",
    "Expression",
    "InputTable",
    "Omit",
    "Schema",
    "TableLike",
    "Variable",
    "as_array",
    "as_frame",
    "as_times",
    "build_design",
    "check_no_identifier",
    "encode_labels",
    "encode_table",
    "find_column",
    "get_lookup_table",
    "get_zone_name",
    "is_identifier_name",
    "label_from_json",
    "label_to_json",
    "list_columns",
    "make_lookup",
    "match_labels",
    "merge_label_variants",
    "parse_variable",
    "quote_formula",
    "quote_name",
    "read_column",
    "sort_categories",
    "zone_from_json",
]
