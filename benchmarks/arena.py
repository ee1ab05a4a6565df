"""Test error and CPU time of each preset, beside one default CatBoost fit and TabArena's recorded errors.

python benchmarks/arena.py FOLDER [--models fast default best catboost] [--only TABLE ...] [--recorded]

docs/benchmarks.md says what the folder holds and where its tables come from.
"""

import argparse
import json
import multiprocessing
import time
import warnings
from pathlib import Path

import numpy as np
import torch
from arena_tables import LEVELS, PINBALL_ROWS, pinball_loss, read_tables

import likelynet as ln

PRESETS = ("fast", "default", "best")


def run_likelynet(table, preset, seed):
    X, y, X_test, y_test = table.split()
    model = (
        ln.Classifier(preset=preset, random_state=seed)
        if table.has_classes
        else ln.Regressor(preset=preset, exposure=table.exposure, random_state=seed)
    )
    started = time.process_time()
    model.fit(X, y)
    result = {"seconds": time.process_time() - started, "note": model.family_.name}
    if table.has_classes:
        return result | {"error": table.error(model.predict_proba(X_test), model.classes_)}
    quantiles = model.predict_quantiles(X_test[:PINBALL_ROWS], LEVELS)
    return result | {"error": table.error(model.predict(X_test)), "pinball": pinball_loss(quantiles, y_test)}


def run(table, name, seed):
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    if name in PRESETS:
        return run_likelynet(table, name, seed)
    import arena_rivals  # so that the presets can run where the rivals are not installed

    return arena_rivals.RIVALS[name](table, seed)


def warm_up(float32):
    """Imports and first calls, which no table should be charged for."""
    torch.backends.mkldnn.enabled = not float32
    x = np.random.default_rng(0).normal(size=(300, 2))
    ln.Regressor(preset="fast").fit(x, x.sum(1))


def ratios(table, result, catboost):
    found = {}
    if table.recorded and "error" in result:
        found["error"] = result["error"] / table.recorded["catboost_tuned"]
    if table.pinball and "pinball" in result:
        found["pinball"] = result["pinball"] / min(table.pinball.values())
    if table.recorded and catboost:
        found["seconds"] = result["seconds"] / catboost["seconds"]
    return found


def describe(result, found):
    figures = [
        f"{key} {result[key]:.5g}" + (f" ({found[key]:.3f})" if key in found else "")
        for key in ("error", "pinball", "seconds")
        if key in result
    ]
    return "".join(f"{figure:28}" for figure in figures) + result.get("note", "")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--models", nargs="+", default=["catboost", *PRESETS])
    parser.add_argument("--only", nargs="+")
    parser.add_argument("--recorded", action="store_true", help="only the tables with TabArena's records")
    parser.add_argument("--float32", action="store_true", help="as on a processor without bfloat16")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--json", help="also write the results to this file")
    options = parser.parse_args()
    tables = [
        own for own in read_tables(options.folder, options.only) if own.recorded or not options.recorded
    ]
    results = {}
    with multiprocessing.get_context("spawn").Pool(options.jobs, warm_up, [options.float32]) as pool:
        pending = {
            name: [pool.apply_async(run, (table, name, options.seed)) for table in tables]
            for name in options.models
        }
        for name, runs in pending.items():
            print(
                f"{name}; in brackets, as a multiple of tuned CatBoost, the best rival and one CatBoost fit"
            )
            results[name], everything = {}, []
            for table, own in zip(tables, runs, strict=True):
                if (result := own.get()) is not None:
                    results[name][table.name] = result
                    everything.append(ratios(table, result, results.get("catboost", {}).get(table.name)))
                    print(f"  {table.name:20}{describe(result, everything[-1])}", flush=True)
            for key in ("error", "pinball", "seconds"):
                if values := [own[key] for own in everything if key in own]:
                    mean = np.exp(np.mean(np.log(values)))
                    print(f"  {key}: geometric mean {mean:.4f}, most {max(values):.4f}, {len(values)} tables")
    if options.json:
        Path(options.json).write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
