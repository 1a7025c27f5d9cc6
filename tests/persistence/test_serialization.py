"""Saved, pickled and copied fits equal the original."""

import copy
import datetime
import json
import os
import pickle
import stat
import sys
import typing
import uuid
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from numba.extending import is_jitted
from pandas.testing import assert_frame_equal, assert_index_equal

import imbalanced_rf as irf
from imbalanced_rf.persistence._archive import read_archive
from imbalanced_rf.persistence._format_v2 import migrate_v2
from imbalanced_rf.persistence._serialization import _FILE_KEYS, _map_keys_to_fields
from imbalanced_rf.tree import sum_votes
from tests.kinds import replace_ensemble_fields
from tests.saved import format2
from tests.saved.fits import KINDS, get_fit, simulate_mixed_data
from tests.saved.format1 import compute_results

SAVED = Path(__file__).parents[1] / "saved"
RESULTS = (
    "predicted", "predicted_oob", "class_", "class_oob", "yvar", "xvar", "confusion", "err_rate",
    "importance", "local_importance", "membership", "inbag", "var_used", "proximity",
    "imputed_data",
)  # fmt: skip
requires_posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions and links")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "fit.irf"


def save_and_load(fit, path, **options):
    fit.save(path, **options)
    return irf.load(path)


def assert_same(actual, expected):
    if expected is None:
        assert actual is None
    else:
        assert_frame_equal(pd.DataFrame(actual), pd.DataFrame(expected), check_exact=True)


def assert_same_on_new_rows(actual, fit):
    new = simulate_mixed_data(40, seed=2)
    assert_same(actual.predict(new).predicted, fit.predict(new).predicted)
    assert repr(actual.predict(new)) == repr(fit.predict(new))
    if fit.yvar_names:
        assert_same(irf.vimp(actual, newdata=new).importance, irf.vimp(fit, newdata=new).importance)


@pytest.mark.parametrize("kind", KINDS)
def test_loaded_fit_is_bit_identical(kind, path):
    fit = get_fit(kind)
    loaded = save_and_load(fit, path)
    assert (repr(loaded), loaded._repr_html_()) == (repr(fit), fit._repr_html_())
    assert (loaded.forest.settings, loaded.forest.schema) == (
        fit.forest.settings,
        fit.forest.schema,
    )
    for name in RESULTS:
        assert_same(getattr(loaded, name), getattr(fit, name))
    assert_same_on_new_rows(loaded, fit)
    if fit.forest.settings.bootstrap != "none":
        assert_same(*(irf.vimp(model, importance="permute").importance for model in (loaded, fit)))


@pytest.mark.parametrize("kind", KINDS)
def test_data_false_preserves_summaries_and_predictions(kind, path):
    fit = get_fit(kind)
    loaded = save_and_load(save_and_load(fit, path, data=False), path)
    summary = " ".join(repr(loaded).split())
    assert summary == " ".join(repr(fit).split()) + " This fit was saved without its training data."
    for name in RESULTS:
        is_retained = name in ("confusion", "err_rate", "importance", "var_used")
        assert_same(getattr(loaded, name), getattr(fit, name) if is_retained else None)
    assert_same_on_new_rows(loaded, fit)
    with pytest.raises(ValueError, match="saved with data=False"):
        loaded.predict()


def test_data_false_stores_no_per_row_values(path):
    data = simulate_mixed_data(997)
    data.index = [f"patient-{i}" for i in range(997)]
    options = {"groups": "subject", "case_wt": data.age, "local_imp": True, "maxnodes": 3}
    fit = irf.random_forest("y ~ dose + site", data, ntree=200, seed=1, **options)
    for with_data in True, False:
        fit.save(path, data=with_data)
        content = path.read_bytes()
        assert (b"patient-" in content) == with_data
        assert (b"997]" in content) == with_data  # No array's shape ends in the number of rows.
    # Each split value is a midpoint here, so the file should contain no observed value.
    assert not any(value.tobytes() in content for value in data.dose.to_numpy())


N = 12
DAYS = pd.date_range("2024-03-25", periods=N)
INDEXES = {
    "range": pd.RangeIndex(50, 2, -4, name="row"),
    "repeated": pd.Index([3, 1, 3] * 4, dtype="uint8"),
    "floats": pd.Index([0.1, np.nan, -np.inf] * 4, dtype="float32"),
    "booleans": pd.Index([True, False] * 6),
    "text": pd.Index(["größe", "", '"array"'] * 4, name=("a", 1)),
    "text with missing": pd.Index(["a", None, "nan"] * 4),
    "nullable text": pd.Index(["a", None] * 6, dtype="string"),
    "nullable numbers": pd.Index([2**60 + 1, None] * 6, dtype="Int64"),
    "arrow": pd.Index([1, None] * 6, dtype="int64[pyarrow]"),
    "mixed": pd.Index([1, "1", 1.5, None, (1, "a"), datetime.date(2020, 1, 2)] * 2),
    "tuples": pd.Index([(1, 2)] * N, tupleize_cols=False),
    "dates": DAYS.as_unit("s"),
    "dates with missing": DAYS.where(DAYS.day != 27).as_unit("ns"),
    "zone": pd.date_range("2024-03-25", periods=N, tz="Europe/Paris"),
    "repeated hour": pd.date_range("2024-10-27", periods=N, freq="30min", tz="Europe/Paris"),
    "offset": DAYS.tz_localize(datetime.timezone(datetime.timedelta(hours=5, minutes=30))),
    "holidays": pd.bdate_range("2024-03-25", periods=N, freq="C", holidays=["2024-03-29"]),
    "durations": pd.timedelta_range(0, periods=N, freq="h"),
    "periods": pd.period_range("2020-01", periods=N, freq="M"),
    "intervals": pd.interval_range(0, N, closed="left"),
    "categorical": pd.CategoricalIndex(["b", None, "a"] * 4, ["b", "z", "a"], ordered=True),
    "binned": pd.CategoricalIndex(pd.cut(range(N), 3)),
    "multi": pd.MultiIndex.from_arrays(
        [["a", None] * 6, DAYS.tz_localize("UTC"), pd.Categorical([1, 2] * 6), range(N)],
        names=["id", None, 3, "id"],
    ),
}


def fit_with_index(index):
    data = pd.DataFrame({"y": ["a", "b"] * 6, "x": np.arange(N)}).set_axis(index)
    return irf.rfsrc("y ~ x", data, ntree=40, seed=1)


@pytest.mark.parametrize("name", INDEXES)
def test_row_index_round_trips(name, path):
    loaded = save_and_load(fit_with_index(INDEXES[name]), path)
    expected = INDEXES[name]
    if name in ("holidays", "dates with missing"):  # Pandas 2 gives the second a stale frequency.
        expected = pd.DatetimeIndex(expected, freq=None)
    assert_index_equal(loaded.predicted_oob.index, expected)
    assert getattr(loaded.forest.rows.index, "freq", None) == getattr(expected, "freq", None)


def test_unsupported_labels_raise_and_write_no_file(path):
    fit = fit_with_index(pd.Index([uuid.UUID(int=i) for i in range(N)]))
    with pytest.raises(TypeError, match="UUID, which cannot be saved"):
        fit.save(path)
    assert not list(path.parent.iterdir())
    assert save_and_load(fit, path, data=False).n == N


@pytest.mark.parametrize("failure", [KeyboardInterrupt, OSError])
def test_interrupted_save_preserves_existing_file(failure, path, monkeypatch):
    get_fit("rfq").save(path)
    before = path.read_bytes()

    def raise_failure(_):
        raise failure

    monkeypatch.setattr(os, "fsync", raise_failure)
    with pytest.raises(failure):
        get_fit("brf").save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_invalid_fit_is_not_saved(path):
    with pytest.raises(ValueError, match="cannot be saved"):
        replace_ensemble_fields(get_fit("rfq"), n_input_rows=1).save(path)
    assert not path.exists()


@requires_posix
def test_new_file_follows_umask_and_existing_file_keeps_mode_and_symlink(path):
    umask = os.umask(0o027)
    try:
        get_fit("rfq").save(path)
    finally:
        os.umask(umask)
    assert stat.S_IMODE(path.stat().st_mode) == 0o640
    path.chmod(0o604)
    link = path.with_name("link")
    link.symlink_to(path)
    get_fit("brf").save(link)
    assert link.is_symlink() and irf.load(path).method == "brf"
    assert stat.S_IMODE(path.stat().st_mode) == 0o604


def test_read_only_file_is_not_replaced(path, monkeypatch):
    path.write_bytes(b"kept")
    fit = get_fit("rfq")
    monkeypatch.setattr(os, "access", lambda *_: False)  # File permissions do not apply to root.
    with pytest.raises(PermissionError, match="read-only"):
        fit.save(path)
    assert path.read_bytes() == b"kept"


def test_invalid_paths_raise(tmp_path):
    fit = get_fit("rfq")
    with pytest.raises(FileNotFoundError, match=r"no such directory.*absent"):
        fit.save(tmp_path / "absent" / "fit.irf")
    with pytest.raises(ValueError, match="is a directory"):
        fit.save(tmp_path)
    with pytest.raises(TypeError, match="name of a file"):
        irf.load(fit)


def load_from_read_only_buffers(fit, _):
    buffers = []
    header = pickle.dumps(fit, protocol=5, buffer_callback=buffers.append)
    return pickle.loads(header, buffers=[bytes(buffer.raw()) for buffer in buffers])


def load_memory_mapped(fit, path):
    joblib.dump(fit, path)
    return joblib.load(path, mmap_mode="r")


COPIERS = {
    "pickle": lambda fit, _: pickle.loads(pickle.dumps(fit)),
    "deepcopy": lambda fit, _: copy.deepcopy(fit),
    "read-only": load_from_read_only_buffers,
    "memory-mapped": load_memory_mapped,
    "saved": save_and_load,
}


@pytest.mark.parametrize("copier", COPIERS)
@pytest.mark.parametrize("kind", ["impute", "breiman", "by.user"])
def test_copies_do_not_recompile_kernels(copier, kind, path):
    def compute_outputs(fit):
        predicted, vimp = (
            fit.predict(simulate_mixed_data(40, seed=2)).predicted,
            irf.vimp(fit).importance,
        )
        return fit.predicted_oob, predicted, vimp, fit.proximity, irf.class_center(fit)

    def count_signatures():
        modules = [module for name, module in sys.modules.items() if "imbalanced_rf.tree" in name]
        kernels = [v for module in modules for v in vars(module).values() if is_jitted(v)]
        return {kernel: len(kernel.signatures) for kernel in kernels}

    expected, before = compute_outputs(get_fit(kind)), count_signatures()
    actual = compute_outputs(COPIERS[copier](get_fit(kind), path))
    assert any(before.values()) and count_signatures() == before
    for pair in zip(actual, expected, strict=True):
        assert_same(*pair)


def test_format_1_with_shrinkage_restores_votes_and_counts():
    fit = irf.load(SAVED / "format1-shrunk.irf")
    expected = json.loads((SAVED / "format1-shrunk.json").read_text())
    votes, _ = sum_votes(
        fit.forest.table, fit.forest.trees, fit.forest.decision.reference_class, fit.forest.workers
    )
    np.testing.assert_array_equal(votes, fit.forest.votes.in_bag + fit.forest.votes.out_of_bag)
    np.testing.assert_allclose(irf.importance(fit, type=2).squeeze(), expected["gini"], rtol=1e-12)


def assert_results_unchanged(actual, expected, fit, new):
    """Compare all results but those that route missing values, which these formats drew per row."""
    is_complete = pd.DataFrame(new).notna().all(axis=1).to_numpy()
    assert is_complete.sum() >= 5
    for key, values in actual.items():
        if key in ("importance_afresh", "vimp", "grown") and fit.forest.table.has_missing.any():
            continue
        is_prediction = key in ("predicted", "predicted_without_data", "class", "grown")
        pair = np.array([values, expected[key]], float)
        # The last bits of exp, log and pow differ between platforms.
        np.testing.assert_allclose(
            *(pair[:, is_complete] if is_prediction else pair), rtol=0, atol=1e-12, err_msg=key
        )


def test_format_1_reproduces_stored_results():
    expected = json.loads((SAVED / "format1.json").read_text())
    fit, without_data = (
        irf.load(SAVED / name) for name in ("format1.irf", "format1-without-data.irf")
    )
    actual = compute_results(fit, without_data, expected["new"])
    assert_results_unchanged(actual, expected, fit, expected["new"])
    assert fit.predicted_oob.index[0] == "row 0"
    assert repr(without_data).startswith(repr(fit))


@pytest.mark.parametrize("name", format2.FITS)
def test_format_2_reproduces_stored_results(name):
    stored = json.loads((SAVED / "format2.json").read_text())
    fit = irf.load(SAVED / f"format2-{name}.irf")
    actual, expected = format2.compute_results(fit, stored["new"]), stored["results"][name]
    assert actual.keys() == expected.keys()
    assert_results_unchanged(actual, expected, fit, stored["new"])


@pytest.mark.parametrize("name", format2.FITS)
def test_saving_a_format_2_file_again_keeps_every_stored_value(name, path):
    original = SAVED / f"format2-{name}.irf"
    irf.load(original).save(path)
    with path.open("rb") as new_file, original.open("rb") as old_file:
        new, old = read_archive(new_file)[1], read_archive(old_file)[1]
    if old["settings"]["importance"] == "anti":  # No fit names it, so it is from importance=True.
        old["settings"]["importance"] = "permute"
    assert_contains(new, old | {"written_by": new["written_by"]})


def test_format_2_tied_auc_becomes_the_main_auc():
    with (SAVED / "format2-without-data.irf").open("rb") as file:
        document = read_archive(file)[1]
    scores = document["retained"]["scores"]
    scores.update(names=["AUC", "G-mean", "AUC with ties kept"], values=np.array([0.3, 0.4, 0.5]))
    scores = migrate_v2(document)["retained"]["scores"]
    assert scores["names"] == ["AUC", "AUC without ties, as in R", "G-mean"]
    assert scores["values"].tolist() == [0.5, 0.3, 0.4]


def assert_contains(actual, expected):
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_contains(actual[key], value)
    else:
        np.testing.assert_equal(actual, expected)


@pytest.mark.parametrize("record_type", _FILE_KEYS)
def test_every_field_has_a_file_key(record_type):
    unsaved = {"Ensemble": {"workers"}, "Vimp": {"in_sample"}}  # A fit's own is never in sample.
    expected = typing.get_type_hints(record_type).keys() - unsaved.get(record_type.__name__, set())
    assert set(_map_keys_to_fields(record_type).values()) == expected
