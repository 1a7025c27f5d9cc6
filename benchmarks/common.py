"""Benchmark utilities: reading data sets, calling R, caching and scoring."""

import argparse
import hashlib
import json
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from tabulate import tabulate

ROOT = Path(__file__).parent.parent
R_SCRIPTS = Path(__file__).parent / "r"
FORMULA = "y ~ ."
DIRECTORY_HELP = "CSV files with the response in column y (neg or pos); text columns are factors"


def make_parser(description: str | None) -> argparse.ArgumentParser:
    formatter = argparse.RawDescriptionHelpFormatter
    return argparse.ArgumentParser(description=description, formatter_class=formatter)


def make_peer_parser(description: str | None) -> argparse.ArgumentParser:
    """Make the parser of a benchmark that caches the peers' results between runs."""
    parser = make_parser(description)
    parser.add_argument("--rscript", default="Rscript", help="the Rscript program")
    parser.add_argument(
        "--cache", type=Path, required=True, help="directory for the peers' results"
    )
    return parser


def add_set_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("directory", type=Path, help=DIRECTORY_HELP)
    parser.add_argument("--sets", nargs="+", help="file names without .csv (default: all)")


def read_set(path: Path) -> pd.DataFrame:
    """Read a CSV file, with its text columns as categoricals."""
    data = pd.read_csv(path)
    return data.astype(dict.fromkeys(data.select_dtypes(exclude="number"), "category"))


def read_sets(directory: Path, names: Sequence[str] | None = None) -> dict[str, pd.DataFrame]:
    paths = (
        [directory / f"{name}.csv" for name in names] if names else sorted(directory.glob("*.csv"))
    )
    if not paths:
        raise SystemExit(f"{directory} contains no CSV file")
    return {path.stem: read_set(path) for path in paths}


def get_factor_names(data: pd.DataFrame) -> list[str]:
    return [name for name in data.select_dtypes("category") if name != "y"]


def fill_missing(data: pd.DataFrame, source: pd.DataFrame) -> pd.DataFrame:
    """Fill the missing values of `data` with the column medians and modes of `source`."""
    modes = {name: source[name].mode()[0] for name in get_factor_names(source)}
    # The copy consolidates the columns that fillna leaves in separate blocks.
    return data.fillna(source.median(numeric_only=True).to_dict() | modes).copy()


def encode_predictors(data: pd.DataFrame) -> pd.DataFrame:
    """Return the predictors as floats, with level codes, for peers without factor support."""
    codes = {name: data[name].cat.codes for name in get_factor_names(data)}
    return data.drop(columns="y").assign(**codes).astype(float).copy()


def compute_auc(positive: ArrayLike, score: ArrayLike) -> float:
    """Compute the Mann-Whitney AUC of the non-NaN scores, identically for every package."""
    ranks = pd.Series(np.asarray(score, dtype=float)).rank().to_numpy()
    is_scored = ~np.isnan(ranks)
    positive = np.asarray(positive)[is_scored]
    n_positive = int(positive.sum())
    return float(
        (ranks[is_scored][positive].mean() - (n_positive + 1) / 2) / (len(positive) - n_positive)
    )


def run_r(rscript: str, script: str, data: pd.DataFrame, settings: dict[str, object]) -> object:
    """Run a script in r/ on `data` and `settings`, and return its JSON result."""
    with tempfile.TemporaryDirectory() as directory:
        data.to_csv(Path(directory, "data.csv"), index=False)
        Path(directory, "settings.json").write_text(json.dumps(settings))
        subprocess.run([rscript, script, directory], cwd=R_SCRIPTS, check=True)
        return json.loads(Path(directory, "result.json").read_text())


def load_or_compute(
    directory: Path,
    name: str,
    data: pd.DataFrame,
    settings: dict[str, object],
    compute: Callable[[], object],
) -> object:
    """Return the result of `compute`, cached in `directory` by `data` and `settings`."""
    key = hashlib.sha256((data.to_csv(index=False) + json.dumps(settings)).encode()).hexdigest()
    path = directory / f"{name}-{key[:12]}.json"
    if not path.exists():
        directory.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(compute()))
    return json.loads(path.read_text())


def run_r_cached(
    args: argparse.Namespace,
    script: str,
    name: str,
    data: pd.DataFrame,
    settings: dict[str, object],
) -> object:
    return load_or_compute(
        args.cache,
        f"{Path(script).stem}-{name}",
        data,
        settings,
        lambda: run_r(args.rscript, script, data, settings),
    )


def format_table(rows: Iterable[Sequence[object]], headers: Sequence[str]) -> str:
    """Format a Markdown table, leaving the text of its cells unchanged."""
    return tabulate(list(rows), headers, tablefmt="github", disable_numparse=True)
