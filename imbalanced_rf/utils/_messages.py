"""Formatting of warnings and error messages."""

import difflib
import inspect
import os
import warnings
from collections.abc import Iterable

_PACKAGE_DIRECTORY = os.path.dirname(os.path.dirname(__file__)) + os.sep
_MAX_VALUE_LENGTH = 60


def emit_warning(message: str) -> None:
    """Emit a UserWarning that points at the first caller outside the package."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE_DIRECTORY):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, UserWarning, stacklevel=level)


def suggest_name(name: object, choices: Iterable[object]) -> str:
    """Return a sentence that suggests the choice that `name` may be a typo of, or "".

    >>> suggest_name("ntrees", ["mtry", "ntree"])
    " Did you mean 'ntree'?"
    >>> suggest_name("prec", ["sens", "spec"]), suggest_name("plot_tune", ["plot_tree"])
    ('', '')
    """
    by_key = {str(choice).strip().casefold(): choice for choice in choices}
    key = str(name).strip().casefold()
    matches = [match for match in difflib.get_close_matches(key, by_key) if _is_typo(key, match)]
    return f" Did you mean {_format_value(by_key[matches[0]])}?" if matches else ""


def _is_typo(typed: str, name: str) -> bool:
    """Return whether the two differ by an affix, by swapped characters or by very few edits."""
    if typed in name or name in typed or sorted(typed) == sorted(name):
        return True
    opcodes = difflib.SequenceMatcher(None, typed, name).get_opcodes()
    n_edits = sum(max(b - a, d - c) for tag, a, b, c, d in opcodes if tag != "equal")
    return n_edits <= 1 + len(name) // 10


def format_list(values: Iterable[object], max_items: int = 5) -> str:
    """Format the first `max_items` values and the count of the others.

    >>> format_list("abcd", max_items=2)
    "'a', 'b' and 2 more"
    """
    items = list(values)
    return join_truncated(map(_format_value, items[:max_items]), len(items) - max_items)


def join_truncated(texts: Iterable[str], n_omitted: int) -> str:
    """Join `texts` with commas, and append `n_omitted` if it is positive."""
    return ", ".join(texts) + (f" and {n_omitted:,} more" if n_omitted > 0 else "")


def truncate_text(text: str, max_length: int) -> str:
    """Replace the characters after `max_length` with an ellipsis."""
    return text[:max_length] + "..." if len(text) > max_length else text


def _format_value(value: object) -> str:
    # Quotes make padding visible; str() keeps numpy's type names out of the message.
    text = truncate_text(str(value), _MAX_VALUE_LENGTH)
    return repr(text) if isinstance(value, str) else text
