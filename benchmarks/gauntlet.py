"""Run the default model over awkward tables, and count how often its answers can be acted on.

python benchmarks/gauntlet.py --seeds 0 210 --real 0 150
"""

import argparse
import json
import multiprocessing
import time
import traceback
import warnings

import awkward_tables
import numpy as np
import torch
from scipy import stats

import likelynet as ln


def limits_of(y):
    """0 for a target that never crosses it, and 1 or 100 for one that stays within that and reaches its top 2%."""
    low, high = 0 if y.min() >= 0 else -np.inf, 0 if y.max() <= 0 else np.inf
    return low, next((top for top in (1, 100) if low == 0 and 0.98 * top <= y.max() <= top), high)


def measure(case):
    started = time.process_time()
    model = ln.Regressor().fit(case.X, case.y, case.weight, groups=case.groups)
    seconds, y, held_out = time.process_time() - started, case.y_test, model.held_out_
    shares = np.ones(len(case.y)) if case.weight is None else case.weight
    shares = shares / shares.sum()
    actual = shares @ case.y
    gap, error = abs(shares @ model.predict(case.X) - actual), np.linalg.norm(shares * (case.y - actual))
    predictions = model.predict_distribution(case.X_test)
    excess = (predictions.mean - y) ** 2 - 1.1**2 * (actual - y) ** 2
    covered = int(np.sum(np.abs(predictions.pit(y, 0) - 0.5) <= 0.45))
    nll = -predictions.log_prob(y)
    # A row outside the support counts against the table unless the training rows gave no sign of it.
    inside = nll[np.isfinite(nll) | ((y >= case.y.min()) & (y <= case.y.max()))]
    nll_error = np.hypot(inside.std() / len(inside) ** 0.5, held_out.get("nll_standard_error", 0))
    low, high = limits_of(case.y)
    checks = {
        "total near": gap <= max(0.03 * abs(actual), 0.5 * error),
        "total not far": case.has_wild_target or gap <= max(0.15 * abs(actual), 2 * error),
        "rmse": excess.mean() <= 2 * excess.std() / len(y) ** 0.5,
        "coverage": stats.binom.ppf(0.025, len(y), 0.85) <= covered <= stats.binom.ppf(0.975, len(y), 0.95),
        "held-out nll": abs(held_out["nll"] - inside.mean()) <= 2 * nll_error,
        "limits": predictions.icdf(0.01).min() >= low and predictions.icdf(0.99).max() <= high,
    }
    return {
        "failed": [name for name, passed in checks.items() if not passed],
        "rows": len(case.y),
        "family": model.family_.name,
        "gap in errors": gap / max(error, 1e-300),
        "rmse ratio": np.sqrt(np.mean((predictions.mean - y) ** 2) / max(np.mean((actual - y) ** 2), 1e-300)),
        "covered": covered / len(y),
        "held-out": held_out["nll"],
        "test": inside.mean(),
        "error": nll_error,
        "outside": len(nll) - len(inside),
        "seconds": seconds,
    }


def run(key):
    torch.set_num_threads(1)
    warnings.simplefilter("ignore", UserWarning)
    if (case := awkward_tables.simulated(key) if isinstance(key, int) else awkward_tables.real(key)) is None:
        return None
    try:
        return {"name": case.name, **measure(case)}
    except ValueError as error:  # a clear refusal of a real table's cells is the right answer
        is_refusal = "the row at position" in str(error) and isinstance(key, str)
        return {
            "name": case.name,
            "failed": ["refused" if is_refusal else "crash"],
            "error": traceback.format_exc(-3),
        }
    except Exception:
        return {"name": case.name, "failed": ["crash"], "error": traceback.format_exc(-3)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs=2, default=(0, 0), metavar=("FIRST", "STOP"))
    parser.add_argument("--real", type=int, nargs=2, default=(0, 0), metavar=("FIRST", "STOP"))
    parser.add_argument("--only", nargs="+", default=[], help="seeds, or names such as MASS/Boston")
    parser.add_argument("--jobs", type=int, default=2)
    options = parser.parse_args()
    keys = [*range(*options.seeds), *(int(key) if key.isdigit() else key for key in options.only)]
    keys += awkward_tables.real_names()[slice(*options.real)] if options.real[1] else []
    results = []
    with multiprocessing.get_context("spawn").Pool(options.jobs) as pool:
        for result in filter(None, pool.imap_unordered(run, keys)):
            results.append(result)
            shown = {
                key: float(f"{own:.3g}") if isinstance(own, float) else own for key, own in result.items()
            }
            print(json.dumps(shown), flush=True)
    for check in (
        "crash",
        "refused",
        "total near",
        "total not far",
        "rmse",
        "coverage",
        "held-out nll",
        "limits",
    ):
        print(f"{check:14} fails on {sum(check in own['failed'] for own in results)} of {len(results)}")


if __name__ == "__main__":
    main()
