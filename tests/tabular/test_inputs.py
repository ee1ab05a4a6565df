"""The derived inputs: contrasts between correlated numbers, and pairs of labels."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest

import likelynet as ln

pytestmark = pytest.mark.filterwarnings("ignore::likelynet.DataWarning")


def households(rows, seed):
    """The target follows the ratio of two skewed columns that are correlated at 0.999."""
    rng = np.random.default_rng(seed)
    people, ratio = rng.lognormal(5, 1, rows), rng.lognormal(0, 0.03, rows)
    X = pd.DataFrame({"people": people, "rooms": people * ratio, "other": rng.normal(size=rows)})
    return X, np.log(ratio) / 0.03 + 0.3 * rng.normal(size=rows)


def grants(rows, seed, strength=1.0):
    """Each pair of a team and a tool has its own effect, and neither tells much alone."""
    effects, rng = np.random.default_rng(0).normal(size=(40, 30)), np.random.default_rng(seed)
    team, tool = rng.integers(40, size=rows), rng.integers(30, size=rows)
    X = pd.DataFrame({"team": [f"team {k}" for k in team], "tool": [f"tool {k}" for k in tool]})
    return X, strength * effects[team, tool] + 0.3 * rng.normal(size=rows)


@pytest.mark.parametrize(("make", "rows", "most_error"), [(households, 1000, 0.45), (grants, 8000, 0.55)])
def test_what_a_network_alone_would_miss_is_found_saved_and_exported(make, rows, most_error, tmp_path):
    (X, y), (new, new_y) = make(rows, 1), make(2000, 2)
    ln.Regressor("normal", "fast").fit(X, y).save(tmp_path / "model")
    model = ln.load(tmp_path / "model")
    assert np.sqrt(np.mean((model.predict(new) - new_y) ** 2)) < most_error
    assert -ln.nll_scorer(model, new, new_y) < model.held_out_["nll"] + 0.1
    new.iloc[:1000, 1] = None
    lower, upper = model.predict_interval(new[:1000]).T
    assert np.mean((lower < new_y[:1000]) & (new_y[:1000] < upper)) == pytest.approx(0.9, abs=0.06)
    model.export_onnx(tmp_path / "model.onnx")
    inputs = {
        name: new[name].to_numpy() if make is households else new[name].fillna("").to_numpy(object)
        for name in new
    }
    (mean,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(["mean"], inputs)
    np.testing.assert_allclose(mean, model.predict(new), atol=1e-3)


@pytest.mark.parametrize(("make", "rows"), [(households, 400), (grants, 3000)])
def test_the_order_of_the_columns_changes_nothing(make, rows):
    X, y = make(rows, 1)
    first, second = (ln.Regressor("normal", "fast").fit(own, y).predict(own) for own in (X, X.iloc[:, ::-1]))
    np.testing.assert_allclose(first, second, atol=1e-6)


def test_a_pair_of_labels_in_one_row_is_not_kept():
    X, y = grants(3000, 1)
    encoder = (model := ln.Regressor("normal", "fast").fit(X, y)).fitted_.encoder
    means, rows = (
        encoder.channels(model.read_features(X))[:, -1].numpy(),
        X.groupby(list(X)).team.transform("size"),
    )
    assert not means[rows == 1].any()
    assert np.mean(means[rows > 1] != 0) > 0.9


def test_neither_is_made_where_it_would_tell_nothing():
    X, y = grants(3000, 1, strength=0)
    X[["a", "b"]] = np.random.default_rng(3).normal(size=(len(X), 2))
    encoder = ln.Regressor("normal", "fast").fit(X, y).fitted_.encoder
    assert encoder.pairs is encoder.contrasts is None
