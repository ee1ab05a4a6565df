import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss
from tables import mixed_table

import likelynet as ln

X, SCORE, RNG = mixed_table(4000)
LATENT = 2 * SCORE + RNG.logistic(size=4000)


def test_probabilities_are_close_to_the_true_ones():
    y = np.where(LATENT > 0, "yes", "no")
    model = ln.Classifier().fit(X[:2000], y[:2000])
    probabilities, truth = model.predict_proba(X[2000:]), 1 / (1 + np.exp(-2 * SCORE[2000:]))
    assert model.classes_.tolist() == ["no", "yes"]
    assert np.abs(probabilities[:, 1] - truth).mean() < 0.05
    assert -ln.nll_scorer(model, X[2000:], y[2000:]) == pytest.approx(log_loss(y[2000:], probabilities))


def test_pure_noise_gives_the_base_rates():
    y = np.random.default_rng(0).choice(3, 4000, p=[0.6, 0.3, 0.1])
    assert (
        np.abs(ln.Classifier().fit(X[:1000], y[:1000]).predict_proba(X[1000:]) - [0.6, 0.3, 0.1]).mean()
        < 0.03
    )


def test_ordinal_follows_an_ordered_categorical():
    y = pd.Series(pd.cut(LATENT, [-np.inf, -1, 1, np.inf], labels=["low", "medium", "high"]))
    model = ln.Classifier("ordinal", "fast").fit(X, y)
    assert model.classes_.tolist() == ["high", "low", "medium"]
    assert np.corrcoef(model.predict_proba(X) @ [2, 0, 1], SCORE)[0, 1] > 0.9


def test_many_classes():
    rng = np.random.default_rng(0)
    y = rng.integers(60, size=3000)
    features = 2 * rng.normal(size=(60, 8))[y] + rng.normal(size=(3000, 8))
    assert ln.Classifier().fit(features[:2500], y[:2500]).score(features[2500:], y[2500:]) > 0.8


@pytest.mark.parametrize(
    ("family", "y", "message"),
    [
        ("auto", ["a"] * 4, "only one class, 'a'"),
        ("auto", ["a", None, "b", "a"], "1 of 4 labels.*position 1"),
        ("auto", [0.5, 1, 2, 3], "use Regressor"),
        ("bernoulli", [0, 1, 2, 2], "bernoulli does not suit these 3 classes"),
    ],
)
def test_bad_labels(family, y, message):
    with pytest.raises(ValueError, match=message):
        ln.Classifier(family).fit(X[:4], y)
