"""Any frame and any options give a valid fit or a clear error. CI runs this with bounds checks."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, event, given, settings
from hypothesis import strategies as st

import imbalanced_rf as irf
from tests.oracles import get_nodes

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

COLUMNS = {
    "float": lambda rng, n: rng.normal(size=n),
    "float32": lambda rng, n: rng.normal(size=n).round(1).astype(np.float32),
    "extreme": lambda rng, n: rng.choice([-np.inf, -1e308, -0.0, 0.0, 5e-324, 1e308, np.inf], n),
    "constant": lambda rng, n: np.ones(n),
    "nullable": lambda rng, n: pd.array(rng.integers(-5, 60, n), dtype="Int16"),
    "arrow": lambda rng, n: pd.array(rng.integers(13, size=n), dtype="int64[pyarrow]"),
    "boolean": lambda rng, n: pd.array(rng.random(n) < 0.2, dtype="boolean"),
    "text": lambda rng, n: rng.choice(["red", "green", "$blue$"], n),
    "factor": lambda rng, n: pd.Categorical(rng.integers(rng.choice([1, 16, 17, 31, 90]), size=n)),
    "ordered": lambda rng, n: pd.Categorical(rng.integers(4, size=n), range(6), ordered=True),
    "date": lambda rng, n: pd.to_datetime(rng.integers(20_000, size=n), unit="D", utc=True),
    "duration": lambda rng, n: pd.to_timedelta(rng.integers(99, size=n), unit="s"),
}
COMMON_OPTIONS = {
    "mtry": st.integers(1, 9),
    "nodesize": st.sampled_from([1, 2, 7, 10**12]),
    "nodedepth": st.integers(0, 5),
    "nsplit": st.sampled_from([0, 1, 2, 15, 16, 17, 100, 10**12]),
    "splitrule": st.sampled_from(["auc", "gini", "entropy", "random"]),
    "importance": st.sampled_from([True, "permute", "anti", "random"]),
    "block_size": st.integers(1, 9),
    "perf_type": st.sampled_from(["brier", "misclass"]),
    "samptype": st.sampled_from(["swor", "swr"]),
    "membership": st.booleans(),
    "proximity": st.sampled_from(["all", "oob", "inbag"]),
    "n_jobs": st.integers(1, 3),
}
FUNCTION_OPTIONS = {
    "imbalanced": {
        "method": st.sampled_from(["brf", "standard"]),
        "ratio": st.floats(0, 1),
        "fast": st.booleans(),
    },
    "rfsrc": {"sampsize": st.integers(1, 40)},
    "random_forest": {
        "maxnodes": st.integers(1, 9),
        "replace": st.booleans(),
        "local_imp": st.booleans(),
    },
}


@st.composite
def draw_call(draw):
    function = draw(st.sampled_from(list(FUNCTION_OPTIONS)))
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    n = draw(st.sampled_from([40, 150, 17, 400, 5, 3, 2, 1]))
    kinds = draw(st.lists(st.sampled_from(list(COLUMNS)), min_size=1, max_size=5))
    data = pd.DataFrame({f"{kind}{j}": COLUMNS[kind](rng, n) for j, kind in enumerate(kinds)})
    for name in data:
        data[name] = data[name].mask(rng.random(n) < draw(st.sampled_from([0, 0, 0, 0.1, 0.6, 1])))
    n_classes = 2 if function == "imbalanced" else draw(st.integers(2, 6))
    is_rare = (rng.random(n) < draw(st.sampled_from([0, 0.03, 0.5]))) | (np.arange(n) == 0)
    data["y"] = pd.Categorical(is_rare * rng.integers(1, n_classes, n))
    options = draw(
        st.fixed_dictionaries(
            {"ntree": st.integers(1, 8)}, optional=COMMON_OPTIONS | FUNCTION_OPTIONS[function]
        )
    )
    options["na_action"] = draw(st.sampled_from(["na.impute", "na.impute", "na.omit"]))
    by_row = draw(st.sampled_from([None, None, "groups", "case_wt", "xvar_wt", "samp"]))
    shape = {"xvar_wt": len(kinds), "samp": (n, options["ntree"])}.get(by_row, n)
    if by_row:
        options[by_row] = rng.integers(9, size=shape)
    formula = "~ ." if function == "random_forest" and draw(st.integers(0, 5)) == 5 else "y ~ ."
    return getattr(irf, function), formula, data, options


@settings(
    max_examples=500, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck)
)
@given(draw_call())
def test_call_gives_a_valid_fit_or_a_clear_error(call):
    function, formula, data, options = call
    try:
        fit = function(formula, data, seed=1, **options)
    except (ValueError, TypeError) as error:
        event("raised")
        # The package's own messages are sentences, raised by its own code.
        frame = error.__traceback__
        while frame.tb_next:
            frame = frame.tb_next
        assert frame.tb_frame.f_globals["__name__"].startswith("imbalanced_rf")
        assert str(error).endswith((".", "?"))
        return

    assert fit.predicted.min(axis=None) >= 0
    np.testing.assert_allclose(fit.predicted.sum(axis=1), 1)
    assert (get_nodes(fit).counts.sum(axis=1) > 0).all()
    again = fit.predict(data[fit.xvar_names], na_action="na.impute", nodes=True)
    assert again.predicted.loc[fit.predicted.index].equals(fit.predicted)
    assert repr(fit) and repr(again)
    if fit.err_rate is not None:
        assert fit.err_rate.index[-1] == fit.ntree
    if fit.inbag is not None:
        # A row that was not drawn is still not out of bag if its subject or its duplicate is in it.
        excluded = (fit.inbag == 0).sum(axis=1) - fit.oob_times
        sampler = fit.forest.sampler
        can_exclude = sampler.second_stage or sampler.duplicates is not None
        assert (excluded >= 0 if can_exclude else excluded == 0).all()
    if fit.imputed_data is not None:
        assert len(fit.imputed_data) == fit.xvar.isna().any(axis=1).sum()
