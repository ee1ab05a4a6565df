"""Each feature through each interface, small and large, as a ratio to its fastest peer. The worst come first.

python benchmarks/everything.py [--parts losses distributions] [--tables FOLDER --peer-python PYTHON]

The inputs are simulated, and none was used to tune a default. The fits beside NGBoost and LightGBMLSS need the
benchmark tables, and a Python that has those two libraries.
"""

import argparse
import functools
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from linear import ratio as linear_seconds
from losses import chosen_families, measure
from scipy import stats
from sklearn.base import clone
from tasks import NAMED, read_tasks
from timing import race

import likelynet as ln

HERE = Path(__file__).parent


class Result(NamedTuple):
    what: str
    seconds: float
    peer: str = ""
    peer_seconds: float = np.nan
    remark: str = ""

    def __str__(self):
        ratio = f"{self.peer_seconds / self.seconds:7.2f}× {self.peer}" if self.peer else ""
        return f"{self.what:68}{self.seconds * 1e3:11.3f} ms {ratio:26}{self.remark}".rstrip()


def against_fastest(what, times, remark=""):
    ours = times.pop("likelynet")
    return (
        Result(what, ours, *min(times.items(), key=lambda item: item[1]), remark)
        if times
        else Result(what, ours, remark=remark)
    )


def once(function, *arguments, **options):
    started = time.perf_counter()
    result = function(*arguments, **options)
    return time.perf_counter() - started, result


def losses(options):
    cases = [(family, spellings, 65_536) for family, spellings in chosen_families(None)]
    spellings = next(own for family, own, _ in cases if family.name == "categorical")
    cases += [
        (ln.family("categorical", n_outputs=k), spellings, rows) for k, rows in ((1000, 4096), (50_000, 256))
    ]
    for family, spellings, large in cases:
        variants = [(1, 256 if large > 256 else 16, False, True), (1, large, False, False)]
        variants += [(threads, large, weighted, True) for threads in (1, 2) for weighted in (False, True)]
        for threads, rows, weighted, gradient in variants:
            torch.set_num_threads(threads)
            compiled = options.compile and gradient and rows == large
            times = measure(family, spellings, rows, weighted=weighted, gradient=gradient, compiled=compiled)
            copies = f"{times['likelynet'] / times.pop('copy'):.1f} copies"
            how = (
                f"{rows:,} rows, {threads} thr"
                + ", weights and mask" * weighted
                + ", no gradient" * (not gradient)
            )
            yield against_fastest(f"nll {family.name}/{family.n_outputs}, {how}", times, copies)


SCIPY = {
    "normal": lambda loc, scale: stats.norm(loc, scale),
    "student_t": lambda loc, scale, df: stats.t(df, loc, scale),
    "lognormal": lambda loc, scale: stats.lognorm(scale, scale=np.exp(loc)),
    "gamma": lambda mean, shape: stats.gamma(shape, scale=mean / shape),
    "weibull": lambda scale, shape: stats.weibull_min(shape, scale=scale),
    "beta": lambda alpha, beta, **_: stats.beta(alpha, beta),
    "poisson": lambda rate: stats.poisson(rate),
    "negative_binomial": lambda mean, size: stats.nbinom(size, size / (size + mean)),
}


def distributions(_, rows=100_000):
    torch.set_num_threads(1)
    for name, twin in SCIPY.items():
        family, generator = ln.family(name), torch.Generator().manual_seed(0)
        raw = 1 + 0.5 * torch.randn(rows, family.n_outputs, dtype=torch.float64, generator=generator)
        ours = family.distribution(raw)
        theirs = twin(**{key: value.numpy() for key, value in ours.parameters.items()})
        y, q = ours.sample(generator=generator), torch.rand(rows, dtype=torch.float64, generator=generator)
        members = raw[:5000, None] + 0.1 * torch.randn(5000, 8, family.n_outputs, generator=generator)
        ensemble = family.distribution(members, members=True)
        for method, values, rival in (
            ("cdf", [y], theirs.cdf),
            ("icdf", [q], theirs.ppf),
            ("sample", [], theirs.rvs),
            ("crps", [y], None),
        ):
            contest = {"likelynet": functools.partial(getattr(ours, method), *values)}
            contest |= {"SciPy": functools.partial(rival, *(v.numpy() for v in values))} if rival else {}
            yield against_fastest(f"{method} {name}, {rows:,} rows", race(contest, rounds=3))
            yield Result(
                f"{method} {name}, 8 members, 5,000 rows",
                once(getattr(ensemble, method), *(v[:5000] for v in values))[0],
            )


def simulated_table(rows, columns):
    rng = np.random.default_rng(rows + columns)
    X = rng.standard_t(5, (rows, columns))
    return X, np.tanh(X[:, 0] * X[:, 1]) + np.abs(X[:, 2]) + (0.3 + 0.2 * (X[:, 3] > 0)) * rng.normal(
        size=rows
    )


def estimators(_):
    torch.set_num_threads(1)
    ln.Regressor(preset="fast").fit(*simulated_table(600, 5))
    for rows, columns in ((100, 5), (10_000, 5), (10_000, 100), (10_000, 1000), (1_000_000, 20)):
        X, y = simulated_table(rows, columns)
        seconds, model = once(ln.Regressor("normal").fit, X, y)
        yield Result(f"fit normal, {rows:,} × {columns}", seconds)
    for rows in (1, 100_000, 1_000_000):
        for method in (model.predict, model.predict_interval):
            seconds = (
                race({"": lambda m=method, n=rows: m(X[:n])})[""] if rows == 1 else once(method, X[:rows])[0]
            )
            yield Result(f"{method.__name__}, {rows:,} rows", seconds)
    with tempfile.TemporaryDirectory() as folder:
        model.save(path := Path(folder, "model"))
        yield Result("load", race({"": lambda: ln.load(path)})[""])
        yield Result(
            "report, 50,000 rows", once(ln.report, model, X[:50_000], y[:50_000], Path(folder, "page"))[0]
        )
    torch.set_num_threads(1)
    for rows in (1000, 100_000):
        ours, theirs = linear_seconds(rows)
        yield Result(f"GLM beta, {rows:,} × 20", ours, "statsmodels", theirs)


def start_up(_):
    def seconds(*arguments, **environment):
        return once(
            subprocess.run,
            [sys.executable, *arguments],
            check=True,
            capture_output=True,
            env=os.environ | environment,
        )[0]

    yield Result("likelynet --help", min(seconds("-m", "likelynet", "--help") for _ in range(3)))
    code = "import torch, time; t = time.perf_counter(); import likelynet as ln; ln.nll; print(time.perf_counter() - t)"
    yield Result(
        "import likelynet and its losses, after torch",
        min(float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(3)),
    )
    with tempfile.TemporaryDirectory() as folder:
        fit = [
            "-m",
            "likelynet",
            "fit",
            HERE.parent / "examples/households.csv",
            "--target",
            "food_share",
            "--out",
            Path(folder, "model"),
        ]
        for cache in ("cold", "warm"):
            yield Result(
                f"the README's first fit, {cache} kernel cache", seconds(*fit, LIKELYNET_CACHE_DIR=folder)
            )


def peers(options, predict_rows=100_000):
    """CPU seconds on one thread, as geometric means over the tables."""
    torch.set_num_threads(1)
    rows = []
    for task in read_tasks(options.tables, options.only) if options.tables else ():
        X, y, X_test, _ = task.split(0)
        predicts = task.name in ("kin8nm", "power", "budget_food")
        command = [
            options.peer_python,
            HERE / "peer_models.py",
            options.tables,
            task.name,
            str(predict_rows * predicts),
        ]
        times = json.loads(
            subprocess.check_output(command, env=os.environ | {"OMP_NUM_THREADS": "1"}).splitlines()[-1]
        )
        named = NAMED.get(task.kind)
        for label, family, preset in (
            ("fast", named, "fast"),
            ("auto", "auto", "default"),
            ("named", named, "default"),
        ):
            model = (
                ln.Classifier(preset=preset)
                if task.is_classification
                else ln.Regressor(family, preset, task.exposure)
            )
            clone(model).set_params(preset="fast").fit(X[:2500], y[:2500])  # load the kernels
            started = time.process_time()
            model.fit(X, y)
            times[label] = time.process_time() - started
        rows.append(times)
        print(task.name, {key: round(value, 2) for key, value in times.items()}, file=sys.stderr, flush=True)
        if predicts:
            many = X_test.sample(predict_rows, replace=True, random_state=0)
            yield Result(
                f"predict, {task.name}, {predict_rows:,} rows",
                min(once(model.predict, many)[0] for _ in range(3)),
                "NGBoost",
                times["ngboost predict"],
            )
            yield Result(
                f"predict_interval, {task.name}, {predict_rows:,} rows",
                once(model.predict_interval, many)[0],
                "LightGBMLSS",
                times["lightgbmlss quantiles"],
            )
    for label, peer in (("named", "ngboost"), ("auto", "ngboost"), ("fast", "lightgbmlss")) if rows else ():
        means = np.exp(np.log(pd.DataFrame(rows)[[label, peer]].dropna()).mean())
        yield Result(f"fit, {label}, geometric mean over the tables", means[label], peer, means[peer])


PARTS = {part.__name__: part for part in (losses, distributions, estimators, start_up, peers)}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument(
        "--compile", action="store_true", help="add torch.compile as a peer, which takes minutes"
    )
    parser.add_argument("--tables")
    parser.add_argument("--only", nargs="+", help="some of the tables")
    parser.add_argument("--peer-python", default=sys.executable)
    options = parser.parse_args()
    results = [result for part in options.parts for result in PARTS[part](options)]
    print(*sorted(results, key=lambda r: r.peer_seconds / r.seconds if r.peer else np.inf), sep="\n")


if __name__ == "__main__":
    main()
