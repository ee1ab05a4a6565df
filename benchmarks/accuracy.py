"""Test NLL, CRPS, RMSE and coverage of the default model, beside the peers' recorded NLL on the same splits.

python benchmarks/accuracy.py FOLDER [--all-splits] [--named] [--preset fast]
"""

import argparse
import collections
import json
import multiprocessing
import time
import warnings

import numpy as np
import torch
from tasks import NAMED, read_tasks

import likelynet as ln

DENSITIES = [
    "normal",
    "student_t",
    "laplace",
    "logistic",
    "gumbel",
    "Mixture(normal, 2)",
    "Mixture(normal, 4)",
]
POSITIVE_DENSITIES = ["gamma", "lognormal", "weibull", "Mixture(lognormal, 2)", "Mixture(lognormal, 4)"]


def make_model(task, y, options):
    if task.is_classification:
        return ln.Classifier(preset=options.preset)
    family = NAMED[task.kind] if options.named else "auto"
    if options.continuous:
        family = DENSITIES + POSITIVE_DENSITIES * bool(y.min() > 0)
    return ln.Regressor(family, options.preset, task.exposure)


def run(task, split, options):
    torch.set_num_threads(1)
    warnings.simplefilter("ignore", ln.DataWarning)
    X, y, X_test, y_test = task.split(split)
    started = time.process_time()
    model = make_model(task, y, options).fit(X, y)
    result = {"seconds": time.process_time() - started, "nll": -ln.nll_scorer(model, X_test, y_test)}
    if not task.is_classification:
        predictions = model.predict_distribution(X_test)
        distance = np.abs(predictions.pit(y_test, random_state=0) - 0.5)
        result |= {"cover 50": np.mean(distance <= 0.25), "cover 90": np.mean(distance <= 0.45)}
        result["rmse"] = np.sqrt(np.mean((predictions.mean - y_test) ** 2))
        if options.all_splits:
            result["crps"] = predictions.crps(y_test).mean()
    return model.family_.name, result


def compare(nll, peers):
    """The mean gap to the peer with the lowest NLL, on the splits that it has, and its standard error."""
    gaps = {
        name: [
            nll[split] - value
            for split, value in zip(peer["splits"], peer["nll"], strict=True)
            if split < len(nll)
        ]
        for name, peer in peers.items()
    }
    name = max(gaps, key=lambda name: np.mean(gaps[name]))
    error = np.std(gaps[name], ddof=1) / len(gaps[name]) ** 0.5 if len(gaps[name]) > 1 else np.nan
    return f"{np.mean(gaps[name]):+.3f} ± {error:.3f} against {name}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--only", nargs="+")
    parser.add_argument("--peer", help="compare with this peer alone")
    parser.add_argument("--preset", default="default")
    parser.add_argument("--splits", type=int, default=3)
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument(
        "--named", action="store_true", help="tell the model the family, as the peers were told"
    )
    parser.add_argument("--continuous", action="store_true", help="choose only among densities")
    parser.add_argument(
        "--all-splits", action="store_true", help="the tasks with standard splits, on all of them"
    )
    options = parser.parse_args()
    tasks = [
        task for task in read_tasks(options.folder, options.only) if task.splits or not options.all_splits
    ]
    recorded = json.loads((tasks[0].folder / "peers.json").read_text())
    with multiprocessing.get_context("spawn").Pool(options.jobs) as pool:
        pending, seconds = [], []
        for task in tasks:
            count = min(options.splits, max(len(peer["splits"]) for peer in recorded[task.name].values()))
            splits = range(len(task.standard_test_rows) if options.all_splits else count)
            pending.append([pool.apply_async(run, (task, split, options)) for split in splits])
        for task, runs in zip(tasks, pending, strict=True):
            families, results = zip(*(one.get() for one in runs), strict=True)
            nll = [result["nll"] for result in results]
            means = "  ".join(f"{key} {np.mean([r[key] for r in results]):.4g}" for key in results[0])
            peers = {name: peer for name, peer in recorded[task.name].items() if options.peer in (None, name)}
            spread = f"nll ± {np.std(nll, ddof=1) / len(nll) ** 0.5:.3f}" if options.all_splits else ""
            gap = compare(nll, peers) if peers else ""
            print(
                f"{task.name:17}{gap:38}{means}  {spread} {dict(collections.Counter(families))}", flush=True
            )
            seconds.append(np.mean([result["seconds"] for result in results]))
    print(f"geometric mean of the fits' CPU seconds: {np.exp(np.mean(np.log(seconds))):.2f}")


if __name__ == "__main__":
    main()
