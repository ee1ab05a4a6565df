"""The distributions beside PyTorch's own."""

import math

import oracles
import pandas as pd
import pytest
import torch
import torch.distributions as D
from scipy import stats

import likelynet as ln
from likelynet.families import Censored, Joint, Mixture
from likelynet.kernels import Call
from likelynet.kernels.tensors import gradient_on_tensors

TWINS = {
    "normal": lambda loc, scale: D.Normal(loc, scale),
    "laplace": lambda loc, scale: D.Laplace(loc, scale),
    "gumbel": lambda loc, scale: D.Gumbel(loc, scale),
    "lognormal": lambda loc, scale: D.LogNormal(loc, scale),
    "gamma": lambda mean, shape: D.Gamma(shape, shape / mean),
    "beta": lambda alpha, beta, **_: D.Beta(alpha, beta),
    "dirichlet": lambda concentration: D.Dirichlet(concentration),
    "multivariate_normal": lambda loc, scale_tril, **_: D.MultivariateNormal(loc, scale_tril=scale_tril),
    "poisson": lambda rate: D.Poisson(rate),
    "bernoulli": lambda probability: D.Bernoulli(probability),
    "binomial": lambda probability: D.Binomial(7, probability),
    "categorical": lambda probabilities: D.Categorical(probabilities),
    "student_t": lambda loc, scale, df: D.StudentT(df, loc, scale),
    "weibull": lambda scale, shape: D.Weibull(scale, shape),
    "von_mises": lambda loc, concentration: D.VonMises(loc, concentration),
    "negative_binomial": lambda mean, size: D.NegativeBinomial(size, logits=(mean / size).log()),
}
WITHOUT_DIVERGENCE_IN_PYTORCH = ("student_t", "weibull", "von_mises", "negative_binomial")


@pytest.mark.parametrize("name", TWINS)
def test_divergence_against_pytorchs_class_of_the_same_law(name):
    family = ln.family(name)
    raw = 1 + 0.4 * torch.randn(2, 6, family.n_outputs, generator=torch.Generator().manual_seed(0)).double()
    own, other = (
        family.distribution(one, trials=7 if name == "binomial" else None) for one in raw.requires_grad_()
    )
    twin, other_twin = (TWINS[name](**one.parameters) for one in (own, other))
    want = D.kl_divergence(*((own, other) if name in WITHOUT_DIVERGENCE_IN_PYTORCH else (twin, other_twin)))
    for pair in ((own, other), (own, other_twin), (twin, other)):
        results = [
            [one, torch.autograd.grad(one.sum(), raw, retain_graph=True)]
            for one in (D.kl_divergence(*pair), want)
        ]
        torch.testing.assert_close(*results)
    torch.testing.assert_close(own.mode, twin.mode.to(own.mode.dtype))


def test_divergence_broadcasts_and_is_infinite_where_the_other_has_no_probability():
    raw = torch.ones(3, 4, 2)
    normal, gamma, beta = (ln.family(name).distribution(raw) for name in ("normal", "gamma", "beta"))
    assert D.kl_divergence(
        D.Independent(normal, 1), D.Independent(D.Normal(torch.zeros(4), 1.0), 1)
    ).shape == (3,)
    want = D.kl_divergence(D.Gamma(math.e, 1.0), D.Normal(1.0, math.log1p(math.e)))
    torch.testing.assert_close(D.kl_divergence(gamma, normal), want.expand(3, 4))
    for pair in ((normal, gamma), (gamma, beta), (gamma, D.Poisson(1.0)), (D.Poisson(1.0), normal)):
        assert (D.kl_divergence(*pair) == math.inf).all()


def test_supports_are_pytorchs_own_constraints():
    for name, width in (("gamma", 2), ("beta", 2), ("dirichlet", 3), ("multivariate_normal", 5)):
        distribution = ln.family(name).distribution(torch.zeros(4, width))
        inside = D.transform_to(distribution.support)(torch.full((4, *distribution.event_shape), -2.0))
        assert distribution.log_prob(inside).isfinite().all()
    assert D.MixtureSameFamily(D.Categorical(torch.ones(4)), distribution).sample((3,)).shape == (3, 2)


def test_reading_the_mean_without_autograd_loses_no_gradient():
    raw = torch.zeros(3, 2, requires_grad=True)
    distribution = ln.family("lognormal").distribution(raw)
    with torch.no_grad():
        assert not distribution.mean.requires_grad
    (got,) = torch.autograd.grad(distribution.crps(1.0).sum(), raw)
    assert torch.equal(
        got, torch.autograd.grad(ln.family("lognormal").distribution(raw).crps(1.0).sum(), raw)[0]
    )


def test_sizes_that_coincide_do_not_change_what_a_value_means():
    logits = torch.tensor([0.0, 1, 2])
    classes = ln.family("categorical").distribution(logits)
    torch.testing.assert_close(classes.log_prob(torch.arange(3)), logits.log_softmax(0))
    torch.testing.assert_close(classes.expand((3,)).log_prob(torch.eye(3)), logits.log_softmax(0))
    for family, trials in (
        (ln.family("binomial"), 9),
        (ln.family("binomial"), None),
        (Censored("normal"), None),
    ):
        two_rows = family.distribution(torch.tensor([[0.0, 1], [2, 3]])[:, : family.n_outputs], trials=trials)
        draws = two_rows.sample(2)
        torch.testing.assert_close(
            two_rows.log_prob(draws), torch.stack([two_rows.log_prob(own) for own in draws])
        )
    bounds = torch.tensor([[0, math.inf], [1, 2]])
    torch.testing.assert_close(
        two_rows.log_prob(bounds, as_target=True), -ln.nll(family, two_rows.raw, bounds, reduction="none")
    )


@pytest.mark.parametrize(
    ("name", "raw", "target"),
    [("dirichlet", [-0.42, 30, 30], [3e-14, 0.5, 0.5]), ("von_mises", [-0.03, -30], [-1.5718])],
)
def test_the_tensor_route_at_extreme_outputs(name, raw, target):
    raw, target = torch.tensor([raw]), torch.tensor([target])
    _, gradient = gradient_on_tensors(raw, Call(ln.family(name), target))
    want = oracles.loss_and_gradient(getattr(oracles, name), raw[0].tolist(), target[0].tolist())[1:]
    assert gradient[0].tolist() == pytest.approx(want, rel=2e-5, abs=2e-5)


def test_a_mixture_of_a_normal_and_a_gamma_below_zero():
    raw = torch.zeros(1, 6, requires_grad=True)
    loss = ln.nll(Mixture(["normal", "gamma"]), raw, [-0.5])
    assert -loss.item() == pytest.approx(math.log(0.5) + stats.norm(0, math.log(2)).logpdf(-0.5))
    assert torch.autograd.grad(loss, raw)[0].isfinite().all()
    assert ln.family("Mixture([normal, gamma])") == Mixture(["normal", "gamma"])
    with pytest.raises(ValueError, match="all with a density or all of counts"):
        Mixture(["normal", "poisson"])


@pytest.mark.parametrize("name", ["generalised_extreme_value", "generalised_pareto"])
def test_a_target_beyond_a_moving_bound_draws_the_bound_out(name):
    family = ln.family(name)
    raw = (
        torch.zeros(1, family.n_outputs)
        .index_fill(1, torch.tensor(family.n_outputs - 1), -0.5)
        .requires_grad_()
    )
    distribution = family.distribution(raw)
    assert (distribution.log_prob(9.0), distribution.cdf(9.0)) == (-math.inf, 1)
    assert not distribution.support.check(torch.tensor(9.0))
    optimizer = torch.optim.SGD([raw], lr=0.05)
    for _ in range(20):
        optimizer.zero_grad()
        (loss := ln.nll(family, raw, [9.0])).backward()
        optimizer.step()
    assert loss.isfinite()


def test_a_combinator_keeps_its_parts_properties():
    generator = torch.Generator().manual_seed(0)
    x, noise = torch.randn(2, 600, generator=generator).double().numpy()
    table = pd.DataFrame({"x": x, "a": x + stats.laplace.rvs(size=600, random_state=0), "b": noise - x})
    glm = ln.GLM("a + b ~ x", Joint(["laplace", "normal"])).fit(table)
    assert glm.predict(pd.DataFrame({"x": [1.0]}))[0] == pytest.approx([1, -1], abs=0.2)
    y = pd.DataFrame({"angle": stats.vonmises(2, math.pi).rvs(600, random_state=0), "b": noise})
    model = ln.Regressor(Joint(["von_mises", "normal"]), preset="fast").fit(table[["x"]], y)
    assert ln.evaluate(model, table[["x"]], y)["coverage"] == pytest.approx(0.9, abs=0.04)
