"""Small simulated tables whose true distributions are known."""

import numpy as np
import pandas as pd


def mixed_table(rows=600, seed=0):
    """Features of every kind, and the score that they imply."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "size": rng.lognormal(size=rows),
            "age": np.where(rng.random(rows) < 0.1, np.nan, rng.normal(40, 10, rows)),
            "colour": rng.choice(["red", "green", "blue", None], rows),
            "member": rng.random(rows) < 0.3,
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 700, rows), unit="D"),
            "id": [f"row {k}" for k in rng.permutation(rows)],
            "constant": 1.0,
        }
    )
    score = 0.5 * np.log(X["size"]) + 0.8 * (X["colour"] == "red") + 0.6 * X["age"].isna() - 0.5 * X["member"]
    return X, score.to_numpy(dtype=float), rng


def numeric_table(rows=600, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, 3))
    return X, X[:, 0] + np.sin(2 * X[:, 1]) + 0.3 * rng.normal(size=rows)
