"""Inputs on which other libraries, or the usual single-precision spelling, go wrong."""

import math

import pytest
import torch
from family_table import ROWS, errors, loss_and_gradient
from oracles import loss_and_gradient as exact

import likelynet as ln
from likelynet.families import Censored, Inflated, Truncated

HARD_INPUTS = [
    ("normal", [0, -24], 1),  # the backward pass of / scale² overflows
    ("normal", [0, -9], 2**-13),  # a floor on the variance
    ("student_t", [0, 0, 1e7], 1),  # log-gamma terms cancel, here and below
    ("student_t", [0, -30, 0], 1e7),
    ("laplace", [0, -30], 1e13),
    ("lognormal", [0, -24], 2),
    ("bernoulli", [17], 0),  # the sigmoid rounds to 1
    ("beta", [0, 12], 0.5),
    ("beta", [0, 16], 0.5),
    ("beta", [20, 20], 1 - 2**-24),  # α + β rounds to α
    ("beta", [17, 2], 0.5),
    ("beta_shapes", [1e7, 1e7], 0.5),
    ("gamma", [0, 12], 1),
    ("gamma", [0, 16], 1),
    ("poisson", [16], 8886111),
    ("poisson", [0.75], 2),  # Stirling's approximation in place of ln t!
    ("negative_binomial", [1, 14], 3),
    ("negative_binomial", [1, 20], 3),
]


@pytest.mark.parametrize(("name", "raw", "target"), HARD_INPUTS)
def test_hard_inputs(name, raw, target):
    oracle = next(row.oracle for row in ROWS if row.family.name == name)
    raw, target = torch.tensor([raw], dtype=torch.float32), torch.tensor([target], dtype=torch.float32)
    want = torch.tensor([exact(oracle, raw[0].tolist(), target.tolist())], dtype=torch.float64)
    assert errors(loss_and_gradient(name, raw, target), want).max() < 2e-5
    assert errors(loss_and_gradient(name, raw.double(), target), want).max() < 1e-9  # the last digit of e¹⁶


def distribution(name, **parameters):
    family = ln.family(name)
    return family.distribution(family.to_raw(**parameters).float())


@pytest.mark.parametrize(
    ("name", "parameters", "target", "loss"),
    [
        ("negative_binomial", {"mean": math.exp(-120), "size": 1}, 2, 240.0),
        ("negative_binomial", {"mean": 5, "size": 1e9}, 3, 1.963446),
        ("poisson", {"rate": 1e7}, 1e7, 8.977986),
        ("beta", {"alpha": 1e6, "beta": 1e6}, 0.5, -7.028537),
        ("normal", {"loc": 0, "scale": 1e-5}, 0, -10.593987),
        ("beta", {"alpha": 1, "beta": 3}, 0, -math.log(3)),
        ("beta", {"alpha": 2, "beta": 2}, 0, math.inf),
        ("gamma", {"mean": 2, "shape": 1}, 0, math.log(2)),
        ("gamma", {"mean": 2, "shape": 1}, -1, math.inf),
        ("inflated_beta", {"alpha": 0.5, "beta": 0.5, "mass_at_0": 0.2, "mass_at_1": 0.1}, 0, -math.log(0.2)),
    ],
)
def test_known_values(name, parameters, target, loss):
    assert -distribution(name, **parameters).log_prob(target).item() == pytest.approx(loss, abs=2e-5)


def test_beta_has_a_cdf_and_quantiles():
    beta = distribution("beta", alpha=2, beta=5)
    assert [beta.cdf(0.3).item(), beta.median.item()] == pytest.approx([0.579825, 0.264450], abs=1e-6)


def test_exact_ends_under_beta_are_counted_and_not_clipped():
    with pytest.raises(ValueError, match=r"2 of 4 targets.*such as 0 at position 0.*'inflated_beta'"):
        ln.nll("beta", torch.zeros(4, 2), torch.tensor([0, 0.2, 0.7, 1]))


def test_a_point_mass_is_found_in_a_single_precision_target():
    family = Inflated("normal", at=0.1)
    assert ln.nll(family, torch.zeros(1, 3), torch.tensor([0.1])).item() == pytest.approx(math.log(2))


def test_a_very_narrow_censoring_interval_keeps_its_digits():
    raw, width = torch.tensor([[0.3, 0.2]], dtype=torch.float64), 2.0**-45
    loss = ln.nll(Censored("normal"), raw, [[1.0, 1.0 + width]])
    assert loss.item() == pytest.approx(ln.nll("normal", raw, [1.0]).item() - math.log(width), abs=1e-10)


@pytest.mark.parametrize("wrapper", [Censored, lambda base: Truncated(base, 0.1, 0.5)])
def test_a_base_without_tails_is_told_which_have_them(wrapper):
    with pytest.raises(ValueError, match=r"gumbel, laplace, .*student_t, weibull.*Custom family with cdf="):
        wrapper("inverse_gaussian")


def test_a_quantile_without_a_gradient_says_so():
    raw = torch.zeros(2, requires_grad=True)
    with pytest.raises(NotImplementedError, match="no gradient"):
        ln.family("beta").distribution(raw).icdf(0.3).backward()
