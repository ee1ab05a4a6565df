"""`GLM` beside statsmodels' BetaModel, standard errors included. statsmodels is handed ready-made arrays."""

import numpy as np
import pandas as pd
from scipy import special
from statsmodels.othermod.betareg import BetaModel
from timing import race

import likelynet as ln


def ratio(rows, columns=20):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(rows, columns))).add_prefix("x")
    design = np.column_stack([np.ones(rows), table])
    mean, formula = special.expit(design @ rng.normal(0, 0.15, columns + 1)), "y ~ " + " + ".join(table)
    table["y"] = y = rng.beta(20 * mean, 20 - 20 * mean)
    times = race(
        {
            "ours": lambda: ln.GLM(formula, "beta").fit(table).standard_errors_,
            "statsmodels": lambda: BetaModel(y, design).fit(disp=0).bse,
        },
        rounds=3 if rows > 10_000 else 15,
    )
    return times["ours"], times["statsmodels"]


if __name__ == "__main__":
    for rows in (1000, 100_000):
        ours, theirs = ratio(rows)
        print(f"{rows:8,} rows: {ours * 1e3:.1f} ms against {theirs * 1e3:.1f} ms, {theirs / ours:.1f}×")
