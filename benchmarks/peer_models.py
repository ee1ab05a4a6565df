"""NGBoost and LightGBMLSS, told the family and stopped early on a fifth of the training rows.

LightGBMLSS pins older libraries, so this runs in an environment of its own, and prints its times as JSON.
"""

import contextlib
import json
import sys
import time
import warnings

import lightgbm
import ngboost
import numpy as np
import pandas as pd
import torch
from lightgbmlss import distributions as lss
from lightgbmlss.model import LightGBMLSS
from ngboost import distns
from tasks import read_tasks

CAP_SECONDS, ATTEMPTS = 60, 5
RATE, ROUNDS, PATIENCE = 0.05, 2000, 30
NGBOOST = {"real": "Normal", "proportion": "Beta", "positive": "LogNormal", "count": "NegativeBinomial"}
LSS = {**NGBOOST, "real": "Gaussian"}


def held_out(X, y):
    order = np.random.default_rng(0).permutation(len(y))
    fit, stop = np.split(order, [4 * len(y) // 5])
    return X.iloc[fit], y[fit], X.iloc[stop], y[stop]


def as_numbers(X):
    return pd.get_dummies(X).astype(float).pipe(lambda frame: frame.fillna(frame.median()))


def fit_ngboost(kind, X, y):
    if kind == "proportion01":
        inside = (y > 0) & (y < 1)
        return fit_ngboost("binary", X, inside), fit_ngboost("proportion", X[inside], y[inside])
    options = {"n_estimators": ROUNDS, "learning_rate": RATE, "verbose": False, "random_state": 0}
    if kind in NGBOOST:
        model = ngboost.NGBRegressor(Dist=getattr(distns, NGBOOST[kind]), **options)
    else:
        y = pd.factorize(y)[0]
        model = ngboost.NGBClassifier(Dist=distns.k_categorical(y.max() + 1), **options)
    deadline = time.process_time() + CAP_SECONDS

    def capped(distribution, y):
        if time.process_time() > deadline:
            raise TimeoutError
        return distribution.total_score(y)

    try:
        return model.fit(*held_out(as_numbers(X), y), early_stopping_rounds=PATIENCE, val_loss_monitor=capped)
    except TimeoutError:
        return model


def fit_lightgbmlss(kind, X, y):
    if kind == "proportion01":
        inside = (y > 0) & (y < 1)
        a, b, c, d = held_out(X, inside)
        stop = [lightgbm.early_stopping(PATIENCE, verbose=False)]
        lightgbm.LGBMClassifier(learning_rate=RATE, verbose=-1, n_jobs=1).fit(
            a, b, eval_set=[(c, d)], callbacks=stop
        )
        return fit_lightgbmlss("proportion", X[inside], y[inside])
    X_fit, y_fit, X_stop, y_stop = held_out(X, y)
    model = LightGBMLSS(getattr(getattr(lss, LSS[kind]), LSS[kind])())
    model.train(
        {"learning_rate": RATE, "num_threads": 1, "verbose": -1},
        lightgbm.Dataset(X_fit, y_fit),
        ROUNDS,
        valid_sets=[lightgbm.Dataset(X_stop, y_stop)],
        callbacks=[lightgbm.early_stopping(PATIENCE, verbose=False)],
    )
    return model


def seconds(function, *arguments, **options):
    started = time.process_time()
    result = function(*arguments, **options)
    return time.process_time() - started, result


def time_task(task, predict_rows):
    X, y, X_test, _ = task.split(0)
    times = {}
    for _ in range(ATTEMPTS):
        # Its trees are not seeded, and its negative binomial sometimes diverges. Such a fit has no time.
        with contextlib.suppress(ValueError):
            times["ngboost"], booster = seconds(fit_ngboost, task.kind, X, y)
            break
    if not task.is_classification:
        times["lightgbmlss"], model = seconds(fit_lightgbmlss, task.kind, X, y)
    if predict_rows:
        many = X_test.sample(predict_rows, replace=True, random_state=0).reset_index(drop=True)
        times["ngboost predict"] = min(
            seconds(booster.predict, as_numbers(many), max_iter=booster.best_val_loss_itr)[0]
            for _ in range(3)
        )
        times["lightgbmlss quantiles"] = seconds(model.predict, many, "quantiles", quantiles=[0.05, 0.95])[0]
    return times


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    folder, name, predict_rows = sys.argv[1:]
    (task,) = read_tasks(folder, [name])
    fit_lightgbmlss(
        "real", pd.DataFrame({"x": np.arange(200.0)}), np.sin(np.arange(200.0))
    )  # first-call costs
    print(json.dumps(time_task(task, int(predict_rows))))
