"""Seconds to answer each question about a fitted model, through Python and the command line. No rival runs."""

import argparse
import functools
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
import torch
from timing import race

import likelynet as ln

TARGETS = ["claim", "lapsed", "days", "ended"]


def policies(rows):
    rng = np.random.default_rng(rows)
    x, site = rng.normal(size=(9, rows)), rng.integers(30, size=rows)
    score = 0.5 * x[0] + 0.3 * x[1] * x[2] + 0.3 * np.sin(2 * x[3]) + 0.2 * np.cos(site)
    days = rng.weibull(1.5, rows) * np.exp(5 - score)
    return pl.DataFrame({f"x{k}": own for k, own in enumerate(x)}).with_columns(
        site=pl.Series([f"site {k}" for k in site]),
        claim=rng.gamma(2, np.exp(6 + score)) * (rng.random(rows) < 0.3),
        lapsed=rng.logistic(2 * score) > 3,
        days=days.clip(max=200),
        ended=days < 200,
    )


def fitted_models(table):
    def fit(model, target, **roles):
        others = [name for name in TARGETS if name not in (target, *roles.values())]
        return model.fit(table.drop(others), target, **roles)

    return {
        "claim": fit(ln.Regressor("zero_inflated_gamma"), "claim"),
        "lapse": fit(ln.Classifier(), "lapsed"),
        "time": fit(ln.Regressor("weibull"), "days", event="ended"),
        "formula": ln.GLM("claim ~ s(x0) + s(x3) + x1 + (1 | site)", "zero_inflated_gamma").fit(table),
    }


def in_python(models, table, folder):
    claim, lapse, duration, formula = models.values()
    return {
        "predict_table": lambda: claim.predict_table(table),
        "explain 100 rows": lambda: claim.explain(table[:100]),
        "explain 100 rows of a formula": lambda: formula.explain(table[:100]),
        "evaluate an amount by group": lambda: ln.evaluate(claim, table, by="site"),
        "evaluate classes": lambda: ln.evaluate(lapse, table),
        "evaluate a censored time": lambda: ln.evaluate(duration, table),
        "surprises": lambda: ln.diagnostics.surprises(claim, table),
        "calibrate and predict_set": lambda: lapse.calibrate(table, "lapsed").predict_set(table),
        "predict_survival": lambda: duration.predict_survival(table),
        "a formula's predict_table": lambda: formula.predict_table(table),
        "marginal_effects": lambda: formula.marginal_effects(table),
        "report": lambda: ln.report(claim, table, None, folder / "report.html"),
    }


COMMANDS = [
    "info claim",
    "predict claim rows.parquet --out out.parquet",
    "predict claim rows.parquet --out out.parquet --quantiles 0.1 0.99 --above 5000 --samples 100",
    "predict lapse few.parquet --out out.parquet --explain",
    "evaluate claim rows.parquet --by site --rows out.parquet --report report.html",
    "calibrate lapse rows.parquet --out calibrated",
]


COUNTS = [
    "poisson",
    "negative_binomial",
    "zero_inflated_poisson",
    "zero_inflated_negative_binomial",
    "com_poisson",
    "tweedie",
]


def crps_of_counts(rows=200, members=8):
    """Milliseconds a row, at means from 0.05 to a million."""
    torch.manual_seed(0)
    for name in COUNTS:
        family, calls = ln.family(name), {}
        for log_mean in (-3, 0, 3, 8, 14):
            raw = 0.1 * torch.randn(rows, members, family.n_outputs, dtype=torch.float64)
            raw[..., 0] += log_mean
            ensemble = family.distribution(raw, members=True)
            calls[log_mean] = functools.partial(ensemble.crps, ensemble.sample())
        print(f"CRPS, {name:32}", *(f"{1000 * own / rows:5.2f}" for own in race(calls).values()), "ms a row")


def show(name, function, *arguments, **options):
    started = time.perf_counter()
    function(*arguments, **options)
    print(f"{time.perf_counter() - started:8.2f} s  {name}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[1000, 100_000])
    sizes, models = parser.parse_args().rows, fitted_models(policies(5000))
    crps_of_counts()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for function in in_python(models, policies(100), folder).values():
            function()  # imports and kernels are not timed
        for key, model in models.items():
            model.save(folder / key)
        for rows in sizes:
            print(f"{rows:,} rows")
            (table := policies(rows)).write_parquet(folder / "rows.parquet")
            table[:100].write_parquet(folder / "few.parquet")
            for key, function in in_python(models, table, folder).items():
                show(key, function)
            for command in COMMANDS:
                arguments = [Path(sys.executable).with_name("likelynet"), *command.split()]
                show(command, subprocess.run, arguments, cwd=folder, check=True, capture_output=True)
