"""The rivals that arena.py can run, each untuned and on one thread. One that does not suit a table returns None."""

import time

import catboost
import numpy as np
import pandas as pd
from arena_tables import LEVELS, PINBALL_ROWS, pinball_loss
from sklearn import linear_model, pipeline, preprocessing

QUIET = {"thread_count": 1, "verbose": False, "allow_writing_files": False}


def labelled(X):
    return [name for name in X if not pd.api.types.is_numeric_dtype(X[name])]


def pool(X, y=None, **options):
    text = {name: X[name].astype(object).fillna("").astype(str) for name in labelled(X)}
    return catboost.Pool(X.assign(**text), y, cat_features=labelled(X), **options)


def as_numbers(X, X_test):
    both = pd.get_dummies(pd.concat([X, X_test])).astype(float)
    both = both.fillna(both[: len(X)].median())
    return both[: len(X)], both[len(X) :]


def timed(fit, *arguments, **options):
    started = time.process_time()
    fit(*arguments, **options)
    return {"seconds": time.process_time() - started}


def default_catboost(table, seed):
    """With an exposure, its Poisson loss and the log of the exposure as an offset."""
    X, y, X_test, _ = table.split()
    if table.has_classes:
        model = catboost.CatBoostClassifier(random_seed=seed, **QUIET)
        result = timed(model.fit, pool(X, y))
        return result | {"error": table.error(model.predict_proba(pool(X_test)), model.classes_)}
    if not table.exposure:
        model = catboost.CatBoostRegressor(random_seed=seed, **QUIET)
        return timed(model.fit, pool(X, y)) | {"error": table.error(model.predict(pool(X_test)))}
    model = catboost.CatBoostRegressor(loss_function="Poisson", random_seed=seed, **QUIET)
    rate = y.sum() / X[table.exposure].sum()
    offset, test_offset = (np.log(rate * own.pop(table.exposure).to_numpy()) for own in (X, X_test))
    result = timed(model.fit, pool(X, y, baseline=offset))
    return result | {"error": table.error(np.exp(model.predict(pool(X_test), "RawFormulaVal") + test_offset))}


def poisson_glm(table, _):
    """With an indicator for each label and a cubic spline of each number, on quantile knots."""
    if not table.exposure:
        return None
    X, y, X_test, _ = table.split()
    exposure, test_exposure = (own.pop(table.exposure).to_numpy() for own in (X, X_test))
    numeric = X.columns.difference(labelled(X))
    splines = preprocessing.SplineTransformer(n_knots=6, knots="quantile").fit(X[numeric])
    design, test_design = (
        np.column_stack([own.drop(columns=numeric), splines.transform(own[numeric])])
        for own in as_numbers(X, X_test)
    )
    model = pipeline.make_pipeline(linear_model.PoissonRegressor(alpha=1e-5, solver="newton-cholesky"))
    result = timed(model.fit, design, y / exposure, poissonregressor__sample_weight=exposure)
    return result | {"error": table.error(model.predict(test_design) * test_exposure)}


def quantile_catboost(table, seed):
    """Stopped early on a fifth of the training rows."""
    if not table.pinball:
        return None
    X, y, X_test, y_test = table.split()
    fit, stop = np.split(np.random.default_rng(seed).permutation(len(y)), [4 * len(y) // 5])
    loss = "MultiQuantile:alpha=" + ",".join(map(str, LEVELS))
    model = catboost.CatBoostRegressor(2000, 0.05, loss_function=loss, random_seed=seed, **QUIET)
    result = timed(
        model.fit, pool(X.iloc[fit], y[fit]), eval_set=pool(X.iloc[stop], y[stop]), early_stopping_rounds=50
    )
    return result | {"pinball": pinball_loss(model.predict(pool(X_test[:PINBALL_ROWS])), y_test)}


def quantile_forest(table, seed):
    if not table.pinball:
        return None
    from quantile_forest import ExtraTreesQuantileRegressor

    X, y, X_test, y_test = table.split()
    X, X_test = as_numbers(X, X_test[:PINBALL_ROWS])
    model = ExtraTreesQuantileRegressor(300, random_state=seed)
    return timed(model.fit, X, y) | {"pinball": pinball_loss(model.predict(X_test, list(LEVELS)), y_test)}


def quantile_realmlp(table, seed):
    if "realmlp" not in table.pinball:
        return None
    from pytabkit import RealMLP_TD_Regressor

    X, y, X_test, y_test = table.split()
    X, X_test = (own.fillna(X.median(numeric_only=True)) for own in (X, X_test[:PINBALL_ROWS]))
    loss = f"multi_pinball({','.join(map(str, LEVELS))})"
    model = RealMLP_TD_Regressor(train_metric_name=loss, val_metric_name=loss, random_state=seed, n_threads=1)
    return timed(model.fit, X, y) | {"pinball": pinball_loss(model.predict(X_test), y_test)}


RIVALS = {
    "catboost": default_catboost,
    "glm": poisson_glm,
    "quantile_catboost": quantile_catboost,
    "quantile_forest": quantile_forest,
    "quantile_realmlp": quantile_realmlp,
}
