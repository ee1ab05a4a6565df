import math

import numpy as np
import pytest
import torch
from scipy import stats

import likelynet as ln
from likelynet.families import Custom, Mixture
from likelynet.families.core.constant import best_constant


def rayleigh(target, scale):
    return (target / scale**2).log() - 0.5 * (target / scale) ** 2


def cauchy(target, loc, scale):
    return -torch.log(math.pi * scale * (1 + ((target - loc) / scale) ** 2))


def logistic(target, loc, scale):
    z = ((target - loc) / scale).abs()
    return -z - 2 * torch.log1p((-z).exp()) - scale.log()


def power(target, a):
    return a.log() + (a - 1) * target.log()


def geometric(target, p):
    return p.log() + (target - 1) * torch.log1p(-p)


LOC_SCALE = {"loc": "identity", "scale": "softplus"}
CASES = [
    (
        Custom("rayleigh", {"scale": "exp"}, rayleigh, (0, math.inf)),
        {"scale": [1e-3, 2.0, 5e6]},
        stats.rayleigh,
    ),
    (Custom("logistic", LOC_SCALE, logistic), {"loc": [-3.0, 4000.0], "scale": [0.01, 30.0]}, stats.logistic),
    (Custom("power", {"a": "exp"}, power, (0, 1)), {"a": [0.3, 40.0]}, stats.powerlaw),
    (
        Custom("geometric", {"p": "sigmoid"}, geometric, (1, math.inf), discrete=True),
        {"p": [0.02, 0.7]},
        stats.geom,
    ),
]
EACH = pytest.mark.parametrize(("family", "parameters", "twin"), CASES, ids=[case[0].name for case in CASES])


@EACH
def test_a_log_density_gives_the_whole_distribution(family, parameters, twin):
    ours, theirs = family.distribution(family.to_raw(**parameters)), twin(**parameters)
    levels = [[1e-4], [0.45], [0.999]]
    points = theirs.ppf(levels)
    np.testing.assert_allclose(ours.icdf(levels), points, rtol=1e-5)
    np.testing.assert_allclose(ours.sf(points), theirs.sf(points), rtol=1e-5)
    np.testing.assert_allclose([ours.mean, ours.variance], theirs.stats(), rtol=1e-5)


@EACH
def test_a_head_starts_at_the_fitted_parameters(family, parameters, twin):
    truth = {name: values[-1] for name, values in parameters.items()}
    target = twin(**truth).rvs(5000, random_state=0)
    fitted = family.parameters(ln.Head(3, family).initialize(target).bias.detach())
    assert {name: value.item() for name, value in fitted.items()} == pytest.approx(truth, rel=0.05)


def test_a_mean_that_does_not_exist_is_nan():
    distribution = Custom("cauchy", LOC_SCALE, cauchy).distribution(torch.zeros(2))
    assert distribution.mean.isnan()
    assert distribution.icdf(0.75).item() == pytest.approx(math.log(2), rel=1e-4)


def test_a_density_that_is_not_normalised_is_refused():
    family = Custom("twice", LOC_SCALE, lambda *args, **named: logistic(*args, **named) + math.log(2))
    with pytest.raises(ValueError, match="total probability of 2"):
        family.distribution(torch.zeros(2)).interval()


def test_it_can_be_mixed():
    target = np.concatenate([stats.logistic(loc, 1).rvs(2000, random_state=0) for loc in (-10, 10)])
    mixture = Mixture(CASES[1][0], 2)
    assert mixture.parameters(best_constant(mixture, target))["loc"].tolist() == pytest.approx(
        [-10, 10], abs=0.2
    )
