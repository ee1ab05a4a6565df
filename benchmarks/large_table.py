"""Time and peak memory of the command line on a simulated 20-column Parquet table, shuffled or sorted.

python benchmarks/large_table.py FOLDER --rows 2000000 20000000 [--sorted]
"""

import argparse
import json
import multiprocessing
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import polars as pl


def write(path, rows, seed, by_target):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((18, rows), np.float32)
    region = rng.integers(12, size=rows)
    y = (
        x[0]
        + np.sin(2 * x[1])
        + x[2] * x[3]
        + 0.2 * (region % 3)
        + np.exp(0.3 * x[4] - 0.5) * rng.normal(size=rows)
    )
    table = pl.DataFrame({f"x{k}": column.astype(float) for k, column in enumerate(x)})
    table = table.with_columns(region=pl.Series(list("abcdefghijkl")).gather(region), y=y)
    (table.sort("y") if by_target else table).write_parquet(path, compression="lz4")


def likelynet(*arguments):
    """Its output, seconds and peak resident gigabytes."""
    started = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, "-m", "likelynet", *map(str, arguments)], stdout=subprocess.PIPE
    )
    output = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"likelynet {arguments[0]} failed")
    return output, time.perf_counter() - started, usage.ru_maxrss / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="room for 8 GB of scratch files")
    parser.add_argument("--rows", type=int, nargs="+", default=[2_000_000, 20_000_000])
    parser.add_argument("--sorted", action="store_true", help="sort by the target, and leave out predict")
    options = parser.parse_args()
    data, test, model, out = (
        options.folder / name for name in ("data", "test", "model", "predictions.parquet")
    )
    for rows in options.rows:
        # In a process of its own, as a child's peak memory starts from its parent's.
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            pool.starmap(write, [(data, rows, 0, options.sorted), (test, 100_000, 1, False)])
        line = "{:,} rows: fit {:.0f} s, {:.2f} GB".format(
            rows, *likelynet("fit", data, "--target", "y", "--out", model)[1:]
        )
        if not options.sorted:
            line += "; predict {:.0f} s, {:.2f} GB".format(
                *likelynet("predict", model, data, "--out", out)[1:]
            )
        scores = json.loads(likelynet("evaluate", model, test, "--json")[0])
        print(f"{line}; {scores['family']}, test NLL {scores['nll']:.4f}", flush=True)


if __name__ == "__main__":
    main()
