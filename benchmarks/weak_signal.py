"""The error of a tuned forest's OOB AUC against its test AUC, with little or no signal.

    python -m benchmarks.weak_signal

Each simulated study has 200 rows, 20 events and 10 normal predictors, of which 3 are shifted in
the events. A tuned forest and a default one are scored on 1,000 new rows of each class.
"""

import numpy as np
import pandas as pd

import imbalanced_rf as irf

from . import common

CONTROLS, EVENTS, TEST_ROWS = 180, 20, 1000
# The shift in standard deviations, and the options of both fits.
CASES: list[tuple[float, dict[str, object]]] = [
    (0, {}),
    (0.2, {}),
    (0.4, {}),
    (1, {}),
    (0, {"method": "brf"}),
    (0, {"ratio": 0.3}),
    (0, {"groups": np.arange(CONTROLS + EVENTS) % 100}),
]


def simulate_data(
    controls: int, events: int, shift: float, rng: np.random.Generator
) -> pd.DataFrame:
    event = rng.permutation(controls + events) < events
    x = rng.normal(size=(len(event), 10))
    x[event, :3] += shift
    return pd.DataFrame(x).add_prefix("x").assign(y=np.where(event, "pos", "neg"))


def run_study(shift: float, options: dict[str, object]) -> dict[str, float]:
    rng = np.random.default_rng([options["seed"], round(100 * shift)])
    train = simulate_data(CONTROLS, EVENTS, shift, rng)
    test = simulate_data(TEST_ROWS, TEST_ROWS, shift, rng)
    tuned = irf.tune(common.FORMULA, train, **options)
    fits = {"tuned": tuned.rf, "default": irf.imbalanced(common.FORMULA, train, **options)}
    errors = {
        name: irf.get_imbalanced_performance(fit).auc
        - irf.get_imbalanced_performance(fit.predict(test)).auc
        for name, fit in fits.items()
    }
    return errors | {"no signal": "No signal was found" in repr(tuned)}


def main() -> None:
    parser = common.make_parser(__doc__)
    parser.add_argument("--studies", type=int, default=100)
    parser.add_argument("--ntree", type=int, default=3000)
    args = parser.parse_args()
    rows = []
    for shift, options in CASES:
        results = pd.DataFrame(
            run_study(shift, options | {"ntree": args.ntree, "seed": seed, "n_jobs": 1})
            for seed in range(args.studies)
        )
        mean, rmse = results.mean(), (results**2).mean() ** 0.5
        rows.append(
            [
                f"{shift:g}",
                ", ".join(options.get("method", name) for name in options),
                *(f"{rmse[name]:.3f} ({mean[name]:+.3f})" for name in ("tuned", "default")),
                f"{rmse['tuned'] / rmse['default']:.2f}",
                f"{mean['no signal']:.0%}",
            ]
        )
    print(f"OOB minus test AUC: root mean square (mean) over {args.studies} studies.\n")
    print(common.format_table(rows, ["Shift", "Option", "Tuned", "Default", "Ratio", "No signal"]))


if __name__ == "__main__":
    main()
