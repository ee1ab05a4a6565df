"""Columns for a small table, and quick ways to fit it in Python and on the command line."""

import datetime
import io
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from command_line import run

import likelynet as ln

ROWS = 400
RNG = np.random.default_rng(0)
X, NOISE = RNG.normal(size=ROWS), 0.1 * RNG.normal(size=ROWS)
WHICH = RNG.integers(2, size=ROWS)
DAYS = pd.Series(pd.date_range("2021-01-01", periods=ROWS))
MINUTES = [datetime.time(k * 3 // 60, k * 3 % 60) for k in range(ROWS)]


def fast(**options):
    return ln.Regressor("normal", "fast", **options)


def fit(data, *options):
    return run(
        "fit", data, "--target", "y", "--family", "normal", "--preset", "fast", "--out", "model", *options
    )


def means(data, *options):
    return pd.read_csv(io.StringIO(run("predict", "model", data, *options).out))["mean"].to_numpy()


def data_warnings(call, *arguments):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        call(*arguments)
    tests = Path(__file__).parent  # a warning points at the caller, and not into the library
    assert all(tests in Path(own.filename).parents for own in caught if own.category is ln.DataWarning)
    return [str(own.message) for own in caught if own.category is ln.DataWarning]
