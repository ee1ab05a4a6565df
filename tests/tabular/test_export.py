import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from command_line import run
from family_table import draw, over_families
from tables import mixed_table

import likelynet as ln


def serve(path, X):
    feed = {}
    for name, column in X.items():
        if column.dtype.kind == "M":
            feed[name] = ((column - pd.Timestamp(0)) / pd.Timedelta(days=1)).to_numpy(float)
        elif column.dtype.kind == "f":
            feed[name] = column.to_numpy()
        else:
            feed[name] = np.array(["" if pd.isna(value) else str(value) for value in column], dtype=object)
    session = onnxruntime.InferenceSession(str(path))
    return dict(zip((output.name for output in session.get_outputs()), session.run(None, feed), strict=True))


@pytest.mark.parametrize("kind", ["count", "two classes", "three classes"])
def test_onnx_runtime_reproduces_predict(kind, tmp_path):
    X, score, rng = mixed_table(900)
    X["shop"], X["years"] = rng.integers(60, size=900).astype(str), rng.uniform(1, 3, 900)
    if kind == "count":
        model = ln.Regressor("negative_binomial", "fast", "years").fit(
            X, rng.poisson(X["years"] * np.exp(score))
        )
    else:
        model = ln.Classifier(preset="fast").fit(
            X, np.digitize(score + rng.normal(size=900), [0] if kind == "two classes" else [0, 1])
        )
    model.save(tmp_path / "model")
    run("export", tmp_path / "model", "--out", tmp_path / "model.onnx")
    X.loc[:3, ["colour", "shop", "size", "day"]] = ["mauve", None, np.nan, pd.NaT]
    X.loc[4, "size"] = 1e12
    for rows in (X, X[:1]):
        served = serve(tmp_path / "model.onnx", rows)
        got, want = (
            (served["mean"], model.predict(rows))
            if kind == "count"
            else (served["probabilities"], model.predict_proba(rows))
        )
        np.testing.assert_allclose(got, want, rtol=1e-5)


@over_families()
def test_every_family_learns_is_saved_and_is_exported_or_says_why_not(row, tmp_path):
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(500, 2)), columns=["x", "noise"])
    raw = row.typical + torch.tensor(X[["x"]].to_numpy()) * (torch.arange(len(row.typical)) == 0)
    y = draw(row.family, raw, torch.Generator().manual_seed(0)).numpy()
    model = ln.Regressor(row.family, "fast").fit(X, y)
    assert -ln.nll_scorer(model, X, y) < ln.nll(row.family, raw, y) + 0.1
    model.save(tmp_path / "model")
    np.testing.assert_equal(
        *(ln.evaluate(own, X[:50], y[:50]) for own in (ln.load(tmp_path / "model"), model))
    )
    if row.family.has("circular"):
        with pytest.raises(ValueError, match="cannot be exported"):
            model.export_onnx(tmp_path / "model.onnx")
        return
    model.export_onnx(tmp_path / "model.onnx")
    served, predictions = serve(tmp_path / "model.onnx", X[:7]), model.predict_distribution(X[:7])
    want = {f"member_{name}": values for name, values in predictions.parameters.items()}
    want |= {} if isinstance(row.family, ln.families.Truncated) else {"mean": predictions.mean}
    assert served.keys() == want.keys()
    for name, values in want.items():
        np.testing.assert_allclose(served[name], values, rtol=1e-5, atol=1e-5)
