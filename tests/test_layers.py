"""Import rules between packages, including imports inside functions and for type checking."""

import ast
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
LAYERS = ["utils", "preprocessing", "tree", "metrics", "ensemble", "persistence", "forest"]
LAYERS += ["inspection", "model_selection", "imputation", "datasets", "io", "sklearn"]
LAYERS += ["precompilation"]
FILES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in sorted(ROOT.glob("imbalanced_rf/**/*.py"))
}


def iter_imports(module):
    package = ".".join(FILES[module].relative_to(ROOT).parts[:-1])
    for node in ast.walk(ast.parse(FILES[module].read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            source = resolve_name("." * node.level + (node.module or ""), package)
            for name in (f"{source}.{alias.name}" for alias in node.names):
                yield name if name in FILES else source


IMPORTS = {module: set(iter_imports(module)) for module in FILES}
PAIRS = [(module, source) for module, sources in IMPORTS.items() for source in sources]


def find_importers(prefix):
    return {module for module, source in PAIRS if f"{source}.".startswith(f"{prefix}.")}


def test_package_imports_only_from_lower_layers():
    inner = [pair for pair in PAIRS if all(name.startswith("imbalanced_rf.") for name in pair)]
    depths = {pair: [LAYERS.index(name.split(".")[1]) for name in pair] for pair in inner}
    assert len(depths) > 100
    assert [pair for pair, (own, other) in depths.items() if other > own] == []


def test_imports_are_acyclic():
    assert set(TopologicalSorter(IMPORTS).static_order()) >= set(FILES)


@pytest.mark.parametrize(
    ("source", "owner"),
    [
        ("formulaic", "preprocessing"),
        ("tabulate", "utils._summary"),
        ("numba", "tree"),
        ("numba.core", "tree._jit"),
        ("llvmlite", "tree._jit"),
    ],
)
def test_dependency_is_confined_to_one_package(source, owner):
    importers = find_importers(source)
    assert importers
    assert {
        importer for importer in importers if not importer.startswith(f"imbalanced_rf.{owner}")
    } == set()


@pytest.mark.parametrize("layer", ["imbalanced_rf.tree", "imbalanced_rf.preprocessing"])
def test_other_packages_import_only_the_package_interface(layer):
    outside = [(module, source) for module, source in PAIRS if not module.startswith(layer)]
    assert {source for _, source in outside if source.startswith(layer)} == {layer}
