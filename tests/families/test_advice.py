import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch

import likelynet as ln

rng = np.random.default_rng(0)
INF = np.inf
TARGETS = [
    ([0, 1, 1, 0], "bernoulli", 1),
    (["yes", "no"], "bernoulli", 1),
    ([2.5, 7.0, 2.5], "bernoulli", 1),
    (pl.Series([True, False]), "bernoulli", 1),
    (["a", "b", "c"], "categorical", 3),
    (pd.Series([1, 2, 3, 4], dtype="category"), "categorical", 4),
    (pd.Series(pd.Categorical(list("abc"), ordered=True)), "ordinal", 3),
    (np.eye(4), "categorical", 4),
    ([[1, 1, 0], [0, 0, 0]], "bernoulli", 3),
    (torch.tensor([[0.1], [0.5], [0.9]], dtype=torch.bfloat16), "beta", 2),
    ([0, 0.2, 0.7, 1], "inflated_beta", 4),
    (rng.poisson(3, 2000), "poisson", 1),
    (rng.negative_binomial(1, 0.2, 2000), "negative_binomial", 2),
    (rng.lognormal(8, 1, 500).round(), "gamma", 2),
    (rng.gamma(2, 1, 500) * (rng.random(500) < 0.6), "zero_inflated_gamma", 3),
    (rng.normal(170, 8, 500), "normal", 2),
    (rng.normal(0, 1e200, 500), "normal", 2),
    (rng.normal(size=(50, 3)), "fixed_normal", 3),
    (rng.dirichlet([1, 2, 3], 50), "dirichlet", 3),
    ([[3, 10], [0, 4], [7, 8]], "binomial", 1),
    ([[3.0, 3.0], [5.0, INF]], "weibull", 2),
    (rng.uniform(-np.pi, np.pi, 500), "normal", 2),
]


@pytest.mark.parametrize(("y", "family", "n_outputs"), TARGETS)
def test_recommendation(y, family, n_outputs):
    advice = ln.recommend(y)
    assert (advice.family, advice.n_outputs) == (family, n_outputs)
    assert all(part in str(advice) for part in (advice.problem, advice.activation, advice.loss, "guess"))


def test_every_family_is_recommended_or_offered_for_some_target():
    named = {name for y, *_ in TARGETS for name in (ln.recommend(y).family, *ln.recommend(y).alternatives)}
    assert set(ln.families.available()) <= named


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([1.0, np.nan, 3.0], "1 of 3 targets are missing.*position 1"),
        (pd.Series(["a", None, "b"], dtype="string"), "1 of 3 targets are missing"),
        ([1.0, 2.0, INF], "infinite.*position 2"),
        ([], "shape"),
    ],
)
def test_unusable_targets(y, message):
    with pytest.raises(ValueError, match=message):
        ln.recommend(y)


@pytest.mark.parametrize("name", ln.families.available())
def test_explain_gives_three_steps_and_the_constant_terms(name):
    text = ln.explain(name)
    assert all(step in text for step in ("1. ", "2. ", "3. ", ln.family(name).activation))
    assert "constant" in text or "does not depend" in text
