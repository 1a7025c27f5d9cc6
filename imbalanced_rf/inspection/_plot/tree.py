"""A plot of one tree. Depth runs from left to right, so that labels fit at any depth."""

from __future__ import annotations

import textwrap
from collections.abc import Hashable
from dataclasses import dataclass, field
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ...ensemble._attributes import get_leaf_classes
from ...ensemble._base import Ensemble
from ...forest._forest import Fit, get_ensemble
from ...preprocessing import Schema
from ...tree import LEAF, Nodes, unpack_trees
from ...utils._param_validation import check_integer
from ...utils._plotting import MUTED_COLOR, escape_label, get_color, prepare_axes

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_BRANCHES = 256
_WIDTH, _MAX_RULE_LINES, _MAX_CLASSES = 28, 3, 4  # Limits of a box. The width is in characters.
# Dimensions in points. The character width is that of a wide character.
_FONT_SIZE, _ROW_GAP, _COLUMN_GAP = 9.0, 13.0, 30.0
_LINE_HEIGHT, _CHARACTER_WIDTH = 1.25 * _FONT_SIZE, 0.62 * _FONT_SIZE
_Reachable = dict[int, np.ndarray]  # For each factor column, the level codes that reach a node.
_Branch = tuple[list[str], _Reachable]  # The text of the rule that leads to a node, and its codes.


@dataclass
class _Box:
    node: int
    depth: int
    lines: list[str]
    children: list[_Box] = field(default_factory=list)
    y: float = 0


def plot_tree(
    fit: Fit, tree: int = 1, max_depth: int = 4, *, node: int = 1, ax: Axes | None = None
) -> Axes:
    """Draw one tree, with predictors, levels and classes by name.

    Each box has the rule that leads to it and its class counts. A leaf has the color of its
    predicted class. A dashed box is a subtree below `max_depth`, and gives its node's number.

    Parameters
    ----------
    fit : Forest
    tree : int
        Counted from 1.
    max_depth : int
        The maximum depth to draw. There can be 256 branches at most.
    node : int
        Where to start, numbered as in `get_tree`.
    ax : Axes, optional
        The text is scaled down to fit it. By default, a new figure is sized to fit the text.

    Returns
    -------
    Axes

    Examples
    --------
    >>> import imbalanced_rf as irf
    >>> fit = irf.imbalanced("status ~ .", irf.load_breast(), ntree=50)
    >>> irf.plot_tree(fit, 3, max_depth=2).get_title("left")
    'Tree 3 of 50, with its in-bag rows'
    """
    forest = get_ensemble(fit)
    number = check_integer(tree, "tree", 1, forest.ntree)
    nodes = unpack_trees(forest.trees, range(number - 1, number))
    root = check_integer(node, "node", 1, len(nodes.column)) - 1
    boxes = _make_boxes(forest, nodes, root, check_integer(max_depth, "max_depth", 0))
    lefts, rights, height = _compute_layout(boxes)

    is_new, width = ax is None, max(rights[-1], 200)
    ax = prepare_axes(ax, size=(width / 72 + 0.3, height / 72 + 0.5))
    ax.set(xlim=(-6, width), ylim=(height, 0))
    ax.set_axis_off()
    max_scale = min(ax.bbox.width / width, ax.bbox.height / height) * 72 / ax.figure.dpi
    font_size = _FONT_SIZE if is_new else _FONT_SIZE * min(1.0, max_scale)
    for box in boxes:
        style = {"boxstyle": "round,pad=0.35", "lw": 0.8, **_get_box_style(forest, nodes, box)}
        text = escape_label("\n".join(box.lines))
        ax.text(lefts[box.depth], box.y, text, va="center", fontsize=font_size, bbox=style)
        for child in box.children:
            xs = lefts[box.depth], rights[box.depth] + _COLUMN_GAP / 2, lefts[child.depth]
            ys = box.y, child.y, child.y
            ax.plot(xs, ys, drawstyle="steps-post", color=MUTED_COLOR, linewidth=1)
    title = f"Tree {number:,} of {forest.ntree:,}"
    if nodes.counts.any():
        has_all_rows = forest.r_metadata and forest.r_metadata.counts_all_rows
        title += ", with all training rows" if has_all_rows else ", with its in-bag rows"
    ax.set_title(title, loc="left", fontsize="medium")
    return ax


def _make_boxes(forest: Ensemble, nodes: Nodes, root: int, max_depth: int) -> list[_Box]:
    """Make the boxes of the subtree at node `root`, in preorder."""
    n_leaves = np.ones(len(nodes.column), np.int64)
    splits, left = nodes.find_splits()
    for split, child in zip(splits[::-1], left[::-1], strict=True):
        n_leaves[split] = n_leaves[child] + n_leaves[child + 1]
    boxes: list[_Box] = []
    rule, reachable = _find_incoming_rule(forest.schema, nodes, root)
    stack = [(_Box(root, 0, [f"Node {root + 1}" if root else "All rows", *rule]), reachable)]
    while stack:
        box, reachable = stack.pop()
        boxes.append(box)
        if len(boxes) >= 2 * MAX_BRANCHES:
            raise ValueError(
                f"This tree has over {MAX_BRANCHES} branches within depth {max_depth}. "
                "Lower max_depth, and draw its deeper parts with node=."
            )
        box.lines += _format_counts(forest, nodes.counts[box.node])
        if nodes.column[box.node] == LEAF:
            box.lines.append(_format_prediction(forest, nodes.value[box.node]))
        elif box.depth == max_depth:
            box.lines.append(f"node {box.node + 1}: {n_leaves[box.node]:,} leaves")
        else:
            branches = _format_split_rules(forest.schema, nodes, box.node, reachable)
            for side, (lines, _) in enumerate(branches):
                box.children.append(_Box(nodes.left_child[box.node] + side, box.depth + 1, lines))
            stack += [(box.children[side], branches[side][1]) for side in (1, 0)]
    return boxes


def _find_incoming_rule(schema: Schema, nodes: Nodes, node: int) -> _Branch:
    """Return the rule that leads to `node`, and the levels that pass all its ancestors' splits."""
    splits, left = nodes.find_splits()
    parents = np.zeros(len(nodes.column), np.intp)
    parents[left] = parents[left + 1] = splits
    path = [node]
    while path[-1]:
        path.append(int(parents[path[-1]]))
    branch: _Branch = [], {}
    for parent, child in pairwise(reversed(path)):
        branches = _format_split_rules(schema, nodes, parent, branch[1])
        branch = branches[child - nodes.left_child[parent]]
    return branch


def _compute_layout(boxes: list[_Box]) -> tuple[np.ndarray, np.ndarray, float]:
    """Set each box's `y`. Return the columns' left and right edges and the height, in points."""
    widths = np.zeros(max(box.depth for box in boxes) + 1)
    # A terminal box gets a row tall enough for itself, and for its part of each ancestor's text.
    min_lines, height = {boxes[0].node: 0}, 0.0
    for box in boxes:
        widths[box.depth] = max(widths[box.depth], _CHARACTER_WIDTH * max(map(len, box.lines)))
        n_lines = max(min_lines[box.node], len(box.lines))
        min_lines |= {child.node: (n_lines + 1) // 2 for child in box.children}
        if not box.children:
            box.y = height + (n_lines * _LINE_HEIGHT + _ROW_GAP) / 2
            height += n_lines * _LINE_HEIGHT + _ROW_GAP
    for box in reversed(boxes):
        if box.children:
            box.y = (box.children[0].y + box.children[1].y) / 2
    rights = np.cumsum(widths + _COLUMN_GAP) - _COLUMN_GAP
    return rights - widths, rights, height


def _get_box_style(forest: Ensemble, nodes: Nodes, box: _Box) -> dict[str, object]:
    from matplotlib.colors import to_rgb

    if nodes.column[box.node] != LEAF:
        return {"facecolor": "white", "edgecolor": MUTED_COLOR, "ls": "-" if box.children else "--"}
    color = get_color(int(get_leaf_classes(forest, nodes.value[box.node])))
    return {"facecolor": 0.8 + 0.2 * np.array(to_rgb(color)), "edgecolor": color}


def _format_split_rules(
    schema: Schema, nodes: Nodes, node: int, reachable: _Reachable
) -> list[_Branch]:
    """Return the rule and the reachable levels of the left and the right child of `node`."""
    j, split_value = int(nodes.column[node]), float(nodes.split_value[node])
    name, levels = _format_label(schema.names[j], 2 * _WIDTH - 12), schema.get_levels(j)
    if levels is None:
        value = _format_value(schema.decode(np.array([[split_value]]), columns=[j]).iloc[0, 0])
        return [(_wrap_text(name, f"{sign} {value}"), reachable) for sign in "≤>"]
    codes = reachable.get(j, np.arange(len(levels)))
    if nodes.is_categorical[node]:
        right = np.isin(codes, nodes.get_right_levels(node))
    else:
        right = codes > split_value
    branches = []
    for sign, mask in ("≤", ~right), (">", right):
        included, excluded = ([levels[code] for code in codes[part]] for part in (mask, ~mask))
        lines = _format_levels(name, "=", included)
        if lines is None and schema.get_kind(j) == "ordered":
            lines = _format_levels(name, sign, [levels[int(split_value)]])
        lines = (
            lines or _format_levels(name, "≠", excluded) or _format_truncated_levels(name, included)
        )
        branches.append((lines, reachable | {j: codes[mask]}))
    return branches


def _format_levels(name: str, sign: str, levels: list[Hashable], *suffix: str) -> list[str] | None:
    """Format a rule that lists `levels`. Return None if it does not fit in a box."""
    if not levels or len(levels) > _WIDTH * _MAX_RULE_LINES:
        return None
    labels = [_format_label(level, _WIDTH - 3) + "," for level in levels]
    lines = _wrap_text(name, f"{sign} {labels[0]}", *labels[1:], *suffix)
    lines[-1] = lines[-1].removesuffix(",")
    return lines if len(lines) <= _MAX_RULE_LINES + (len(name) > _WIDTH) else None


def _format_truncated_levels(name: str, levels: list[Hashable]) -> list[str]:
    for count in range(min(len(levels) - 1, _WIDTH), 0, -1):
        if lines := _format_levels(name, "=", levels[:count], f"and {len(levels) - count:,} more"):
            return lines
    return _wrap_text(name, f"= any of {len(levels):,} levels")


def _wrap_text(name: str, *parts: str) -> list[str]:
    """Wrap `name` and `parts` into lines. A line break may fall within `name`, but not a part."""
    lines = textwrap.wrap(name, _WIDTH) or [""]
    for part in parts:
        if len(lines[-1]) + len(part) < _WIDTH:
            lines[-1] += " " + part
        else:
            lines.append(part)
    return lines


def _format_counts(forest: Ensemble, counts: np.ndarray) -> list[str]:
    if not counts.any():
        return []
    shown = np.sort(np.argsort(-counts, kind="stable")[:_MAX_CLASSES])
    shown = shown[counts[shown] > 0] if len(counts) > 2 else shown
    parts = [f"{_format_class(forest.classes[k], 16)}: {counts[k]:,.0f}" for k in shown]
    if n_others := counts.sum() - counts[shown].sum():
        parts.append(f"others: {n_others:,.0f}")
    return _wrap_text(*(f"{part}," for part in parts[:-1]), parts[-1])


def _format_prediction(forest: Ensemble, proba: np.ndarray) -> str:
    k = int(get_leaf_classes(forest, proba))
    name = _format_class(forest.classes[k], _WIDTH - 9)
    return f"→ {name} ({proba[k]:.0%})" if proba[k] < 1 else f"→ {name}"


def _format_class(label: Hashable, max_length: int) -> str:
    """Format a class label. A numeric label gets a prefix, to distinguish it from a count."""
    name = _format_label(label, max_length)
    return f"class {name}" if name.lstrip("-").replace(".", "").isdecimal() else name


def _format_value(value: object) -> str:
    if isinstance(value, pd.Timestamp):
        value = value.tz_localize(None)
    if isinstance(value, float):
        return f"{value:.6g}" if abs(value) < 1e4 else f"{value:.12g}"
    return str(value).removesuffix(" 00:00:00")


def _format_label(label: object, max_length: int) -> str:
    """Truncate a label in the middle, because long labels often differ only at the end."""
    text = " ".join(_format_value(label).split()) or '""'
    n_head, n_tail = max_length // 2, (max_length - 1) // 2
    return text if len(text) <= max_length else f"{text[:n_head]}…{text[-n_tail:]}"
