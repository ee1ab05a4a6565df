import math

import numpy as np
import pytest
import torch
from family_table import errors, loss_and_gradient
from scipy import stats

import likelynet as ln
from likelynet.families import Censored, Custom, Mixture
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


def skew_normal(target, loc, scale, skew):
    z = (target - loc) / scale
    return math.log(2 / math.pi) / 2 - scale.log() - z**2 / 2 + torch.special.log_ndtr(skew * z)


def through_distributions(target, loc, scale, df):
    return torch.distributions.StudentT(df, loc, scale).log_prob(target)


def every_operation(target, a, b, c):
    """Not a density, but a loss needs none."""
    smooth = torch.stack(
        [a.tanh(), b.sinh(), c.asinh(), (a * b).erf(), target.cos(), c.erfc()], -1
    ).logsumexp(-1)
    pieces = torch.where(target > a, (target - a).abs() ** b, c.clamp(-1, 1)) + torch.maximum(a, c) / (1 + b)
    return (
        smooth
        - pieces
        - (b + target.square()).lgamma()
        + torch.xlogy(b, b)
        + torch.nn.functional.logsigmoid(c)
    )


@pytest.mark.parametrize(
    "family",
    [
        Custom("skew_normal", {**LOC_SCALE, "skew": "identity"}, skew_normal),
        Custom("t", {**LOC_SCALE, "df": "exp"}, through_distributions),
        Custom("operations", {"a": "identity", "b": "softplus", "c": "identity"}, every_operation),
    ],
    ids=str,
)
def test_a_log_density_becomes_a_kernel_that_equals_autograd(family):
    generator = torch.Generator().manual_seed(0)
    values = torch.randn(5000, 4, generator=generator) * torch.linspace(0.1, 4, 5000).unsqueeze(-1)
    raw, target = values[:, :3].double().requires_grad_(), values[:, 3].double()
    losses = -family.log_density(target, **family.parameters(raw))
    want = torch.cat([losses.detach().unsqueeze(-1), *torch.autograd.grad(losses.sum(), raw)], -1)
    assert family.traceable
    assert errors(loss_and_gradient(family, values[:, :3], values[:, 3]), want).max() < 2e-5


def test_what_a_kernel_cannot_follow_runs_as_it_is_written():
    raw, target, offset, learnt = (
        torch.ones(5, 2),
        torch.arange(5.0),
        [0.0],
        torch.zeros((), requires_grad=True),
    )
    for extra in (
        lambda t: offset[0],
        lambda t: learnt,
        lambda t: t.mean(),
        lambda t: t.sort()[0],
        lambda t: t.max().item(),
    ):
        family = Custom("own", LOC_SCALE, lambda t, extra=extra, **named: logistic(t, **named) + extra(t))
        for offset[0] in (0.0, 1.0):
            want = -family.log_density(target, **family.parameters(raw)).mean()
            torch.testing.assert_close(loss := ln.nll(family, raw, target), want)
        assert loss.requires_grad == want.requires_grad


def extreme_value(target, loc, scale, shape):
    base = 1 + shape * (target - loc) / scale
    return -scale.log() - (1 + 1 / shape) * base.log() - base ** (-1 / shape)


def pareto(target, loc, scale, shape):
    z = (target - loc) / scale
    return torch.where(z >= 0, -scale.log() - (1 + 1 / shape) * torch.log1p(shape * z), -math.inf)


@pytest.mark.parametrize(
    ("log_density", "twin"),
    [(extreme_value, lambda shape, *rest: stats.genextreme(-shape, *rest)), (pareto, stats.genpareto)],
)
@pytest.mark.parametrize(("loc", "scale"), [(0.0, 1.0), (700.0, 0.02)])
def test_a_support_that_the_parameters_decide(log_density, twin, loc, scale):
    family, shape = (
        Custom("own", {**LOC_SCALE, "shape": "identity"}, log_density),
        np.array([-0.9, -0.2, 0.4, 0.7]),
    )
    ours, theirs = (
        family.distribution(family.to_raw(loc=loc, scale=scale, shape=shape)),
        twin(shape, loc, scale),
    )
    np.testing.assert_allclose(ours.mean - loc, theirs.mean() - loc, rtol=1e-4)
    np.testing.assert_allclose(ours.variance, np.nan_to_num(theirs.var(), nan=np.inf), rtol=1e-4)
    np.testing.assert_allclose(ours.cdf(theirs.ppf(0.3)), 0.3, rtol=1e-5)
    np.testing.assert_allclose(ours.isf(1e-3) - loc, theirs.isf(1e-3) - loc, rtol=1e-4)


GIVEN = Custom(
    "logistic",
    LOC_SCALE,
    logistic,
    cdf=lambda x, loc, scale: ((x - loc) / scale).sigmoid(),
    sf=lambda x, loc, scale: ((loc - x) / scale).sigmoid(),
    sampler=lambda loc, scale: loc + scale * torch.rand_like(loc).logit(),
)


def test_with_a_cdf_it_can_be_censored():
    raw = torch.randn(4, 2, generator=torch.Generator().manual_seed(0))
    bounds = torch.tensor([[2, 2], [60, math.inf], [-math.inf, 1], [3, 4]])
    got, want = (loss_and_gradient(Censored(base), raw, bounds) for base in (GIVEN, "logistic"))
    assert Censored(GIVEN).traceable
    assert errors(got, want).max() < 2e-5


@pytest.mark.parametrize("family", [GIVEN, CASES[1][0]], ids=["given", "numerical"])
def test_draws_entropy_and_mode(family):
    raw = torch.tensor([1.0, 0.5], dtype=torch.float64).repeat(300, 1).requires_grad_()
    distribution, twin = family.distribution(raw), stats.logistic(1, math.log1p(math.exp(0.5)))
    draws, again = (distribution.rsample(generator=torch.Generator().manual_seed(0)) for _ in range(2))
    assert torch.equal(draws, again)
    assert stats.kstest(draws.detach(), twin.cdf).pvalue > 1e-3
    by_scale = (draws - 1) / twin.args[1] * raw[:, 1].sigmoid()
    want = torch.stack([torch.ones_like(draws), by_scale], -1)
    torch.testing.assert_close(torch.autograd.grad(draws.sum(), raw)[0], want, atol=1e-5, rtol=1e-5)
    assert [distribution[0].entropy().item(), distribution[0].mode.item()] == pytest.approx(
        [twin.entropy(), 1]
    )
