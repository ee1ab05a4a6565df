import numpy as np
import pandas as pd
import pytest
import torch
from scipy import special

import likelynet as ln
from likelynet.diagnostics import verdict

SIMULATIONS = {
    "normal": lambda rng, x: x + rng.normal(size=len(x)),
    "heavy": lambda rng, x: x + rng.standard_t(3, len(x)),
    "skewed": lambda rng, x: x + rng.exponential(size=len(x)),
    "poisson": lambda rng, x: rng.poisson(np.exp(1 + x / 2)),
    "overdispersed": lambda rng, x: rng.negative_binomial(3, 3 / (3 + np.exp(1 + x / 2))),
    "long tail": lambda rng, x: np.exp(x + 0.5 * rng.standard_t(3, len(x))),
    "beta": lambda rng, x: rng.beta(9 * special.expit(x), 9 * special.expit(-x)),
    "binary": lambda rng, x: (rng.logistic(size=len(x)) < x).astype(int),
    "curved binary": lambda rng, x: (rng.logistic(size=len(x)) < x + x * x).astype(int),
}


def verdicts(truth, family, runs):
    """Each from a model fitted to 2,000 rows, on 2,000 others."""
    for seed in range(runs):
        rng = np.random.default_rng(seed)
        table = pd.DataFrame({"x": rng.normal(size=4000).clip(-3, 3)})
        table["y"] = SIMULATIONS[truth](rng, table.x.to_numpy())
        model = ln.GLM("y ~ x", family).fit(table[:2000])
        yield verdict(model.predict_distribution(table[2000:]), table.y[2000:])


@pytest.mark.parametrize(
    ("truth", "family"), [("normal",) * 2, ("poisson",) * 2, ("beta",) * 2, ("binary", "bernoulli")]
)
def test_the_right_family_is_seldom_flagged(truth, family):
    assert sum(not one.ok for one in verdicts(truth, family, 200)) <= 20


@pytest.mark.parametrize(
    ("truth", "family", "words"),
    [
        ("heavy", "normal", "try student_t"),
        ("skewed", "normal", "try sinh_arcsinh"),
        ("overdispersed", "poisson", "too narrow: try negative_binomial"),
        ("long tail", "lognormal", "try Mixture(lognormal, 2)"),
        ("curved binary", "bernoulli", "not calibrated"),
    ],
)
def test_a_wrong_family_is_flagged_with_a_remedy(truth, family, words):
    assert sum(words in str(one) for one in verdicts(truth, family, 20)) >= 19


def test_it_takes_a_pytorch_distribution_of_any_shape():
    distribution = ln.family("gamma").distribution(torch.zeros(40, 50, 2, requires_grad=True))
    draws = distribution.sample(generator=torch.Generator().manual_seed(0))
    assert verdict(distribution, draws).ok
    assert "finds 1 of the rows impossible" in str(
        verdict(distribution, draws.index_put((torch.tensor(0),) * 2, torch.tensor(-1.0)))
    )
