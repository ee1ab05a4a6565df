"""`model.explain` beside shap's model-agnostic explainer, on the same model and background. It needs shap."""

import time

import numpy as np
import shap

import likelynet as ln


def timed(function, *arguments, **options):
    started = time.perf_counter()
    return function(*arguments, **options).values, time.perf_counter() - started


for columns in (8, 20):
    rng = np.random.default_rng(columns)
    X = rng.normal(size=(5000, columns))
    y = X[:, 0] + X[:, 1] * X[:, 2] + np.sin(X[:, 3]) * X[:, 0] * (X[:, 4] > 0) + abs(X[:, 5:]).sum(1) / 3
    model, background, rows = ln.Regressor("normal").fit(X, y + 0.3 * rng.normal(size=5000)), X[:64], X[-20:]
    masker, spread = shap.maskers.Independent(background), model.predict(X).std()
    sampler = shap.PermutationExplainer(model.predict, masker, seed=0)
    sampler(rows[:1], silent=True)  # shap compiles its own helpers
    # Twenty columns have too many subsets, so a long run of the sampler stands in for the exact values.
    exact = (
        shap.ExactExplainer(model.predict, masker)(rows, silent=True)
        if columns == 8
        else sampler(rows, max_evals=8000, silent=True)
    )
    results = {"likelynet": timed(model.explain, rows, background=background)}
    for orders in (1, 2, 4, 8, 16):
        results[f"shap, {orders} orders"] = timed(
            sampler, rows, max_evals=orders * (2 * columns + 1), silent=True
        )
    for name, (values, seconds) in results.items():
        errors = abs(values - exact.values) / spread
        error = f"error {np.sqrt(np.mean(errors**2)):.2%}, at most {errors.max():.2%}"
        print(f"{columns} columns, {name:16} {1000 * seconds / len(rows):6.1f} ms a row; {error}")
