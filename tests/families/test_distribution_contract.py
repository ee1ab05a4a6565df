"""What every family's predictive distribution must do."""

import math

import numpy as np
import pytest
import torch
from family_table import is_scalar, over_families
from scipy import integrate, stats
from torch.distributions import kl_divergence

import likelynet as ln
from likelynet.families.laws import integrals

TRIALS = 12
LEVELS = torch.tensor([1e-12, 1e-6, 0.01, 0.3, 0.5, 0.9], dtype=torch.float64).unsqueeze(-1)
MEMBERS = pytest.mark.parametrize("members", [False, True], ids=["alone", "ensemble"])


def predict(row, kind="typical", rows=4, members=False):
    raw = row.raw(kind, 3 * rows if members else rows, torch.Generator().manual_seed(3)).double()
    trials = TRIALS if row.family.support.has_trials else None
    return row.family.distribution(
        raw.reshape(rows, 3, -1) if members else raw, trials=trials, members=members
    )


def one_row(distribution):
    trials = None if distribution.trials is None else TRIALS
    return distribution.family.distribution(distribution.raw[0], trials=trials, members=distribution.members)


def integral(function, distribution, *cuts):
    """Of a function of the target, over all but 2e-13 of a continuous distribution, between its point masses."""
    tails = [1e-13, 1e-9, 1e-6, 1e-3, 0.03, 0.2, 0.5]
    points = {*distribution.icdf(tails).tolist(), *distribution.isf(tails).tolist(), *cuts}
    edges = np.array(sorted({*points, *distribution.law.domain.atoms}))
    edges = edges[np.isfinite(edges) & (np.diff(edges, append=np.inf) > 1e-14 * abs(edges))]
    return integrate.tanhsinh(
        lambda x: function(torch.tensor(x)).numpy(), edges[:-1], edges[1:], atol=1e-9, maxlevel=7
    ).integral.sum()


@MEMBERS
@over_families(is_scalar)
def test_probabilities_add_up_to_the_cdf_and_to_one(row, members):
    distribution = one_row(predict(row, members=members))
    domain, middle = distribution.law.domain, distribution.icdf(0.4).item()
    if domain.discrete:
        counts = torch.arange(distribution.isf(1e-13) + 1, dtype=torch.float64)
        torch.testing.assert_close(distribution.log_prob(counts).exp().cumsum(0), distribution.cdf(counts))
        assert distribution.cdf(counts[-1]) == pytest.approx(1, abs=1e-12)
        return

    def density(x):
        is_atom = torch.isin(x, x.new_tensor(domain.atoms))
        return torch.where(is_atom, 0, distribution.log_prob(x.flatten()).exp().reshape(x.shape))

    masses = {atom: distribution.log_prob(atom).exp().item() for atom in domain.atoms}
    below = integral(lambda x: density(x) * (x <= middle), distribution, middle)
    assert integral(density, distribution) + sum(masses.values()) == pytest.approx(1, abs=1e-5)
    assert below + sum(m for atom, m in masses.items() if atom <= middle) == pytest.approx(
        distribution.cdf(middle).item(), abs=1e-5
    )


@MEMBERS
@pytest.mark.parametrize("kind", ["typical", "sharp"])
@over_families(is_scalar)
def test_quantiles_invert_both_tails(row, kind, members):
    distribution = predict(row, kind, members=members)
    for tail, quantile, sign in (
        (distribution.cdf, distribution.icdf, 1),
        (distribution.sf, distribution.isf, -1),
    ):
        x = quantile(LEVELS)
        step = (
            0.5
            if distribution.law.domain.discrete
            else 1e-12 * x.abs() + 1e-14 * row.family.has("circular") + 1e-300
        )
        assert not x.isnan().any()
        representable = x.isfinite() & ((x.abs() > 1e-300) | distribution.law.has_masses) & (x < 1e300)
        # The level lies between the tail just before the quantile and just after it.
        assert (sign * (tail(x + step) - LEVELS) > -1e-6 * LEVELS - 1e-14)[representable].all()
        assert (sign * (tail(x - step) - LEVELS) < 1e-6 * LEVELS + 1e-14)[representable].all()


@over_families(lambda family: family.is_symmetric)
def test_a_symmetric_family_has_its_first_output_as_mean(row):
    distribution = predict(row, "typical")
    torch.testing.assert_close(distribution.mean, distribution.raw[..., 0])


@over_families(lambda family: family.mean_directions)
def test_the_mean_follows_each_output_in_its_stated_direction(row):
    before = predict(row, rows=50)
    for step, direction in zip(0.3 * torch.eye(len(row.typical)), row.family.mean_directions, strict=True):
        after = row.family.distribution(before.raw + step, trials=before.trials)
        change = (after.mean - before.mean)[before.mean.isfinite()]
        if direction is not None:
            assert (change * direction > 0).all() if direction else change.abs().max() < 1e-9


@MEMBERS
@pytest.mark.parametrize("kind", ["typical", "sharp"])
@over_families(is_scalar)
def test_own_samples_have_uniform_pit(row, kind, members):
    generator = torch.Generator().manual_seed(4)
    distribution = predict(row, kind, members=members)
    draws = distribution.sample(500, generator)
    assert distribution.log_prob(draws).isfinite().all()
    assert stats.kstest(distribution.pit(draws, generator).flatten(), "uniform").pvalue > 1e-4


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("gamma", {"mean": 2.0, "shape": 0.02}),
        ("beta", {"alpha": 0.02, "beta": 3.0}),
        ("weibull", {"scale": 2.0, "shape": 0.05}),
        ("inverse_gaussian", {"mean": 2.0, "shape": 1e-4}),
        ("negative_binomial", {"mean": 50.0, "size": 0.01}),
        ("poisson", {"rate": 1e12}),
        ("von_mises", {"loc": 3.0, "concentration": 1e-6}),
    ],
)
def test_extreme_shapes_have_uniform_pit(name, parameters):
    family, generator = ln.family(name), torch.Generator().manual_seed(5)
    distribution = family.distribution(family.to_raw(**parameters))
    assert (
        stats.kstest(distribution.pit(distribution.sample(5000, generator), generator), "uniform").pvalue
        > 1e-4
    )


@MEMBERS
@over_families(lambda family: not family.support.allows_missing)
def test_moments_match_samples(row, members):
    raw = torch.stack([row.typical, row.typical - 0.3]) if members else row.typical
    trials = TRIALS if row.family.support.has_trials else None
    distribution = row.family.distribution(raw, trials=trials, members=members)
    draws = distribution.sample(20_000, torch.Generator().manual_seed(6))
    mean, variance = distribution.mean, distribution.variance
    if row.family.name == "log_student_t":
        assert mean == variance == math.inf
        return
    if row.family.has("unordered"):
        draws = torch.nn.functional.one_hot(draws, len(row.typical)).double()
    offsets, squares = draws - mean, (draws - mean).square()
    if row.family.has("circular"):
        offsets, squares = offsets.sin(), 1 - offsets.cos()
    for values in (offsets, squares - variance):
        assert (values.mean(0).abs() < 4.5 * values.std(0) / math.sqrt(len(draws))).all()


@MEMBERS
@over_families(is_scalar)
def test_crps_is_the_integral_of_the_squared_cdf_error(row, members):
    distribution = one_row(predict(row, members=members))
    value = distribution.icdf(0.7).item()
    if row.family.name == "log_student_t":
        want = math.inf
    elif distribution.law.domain.discrete:
        counts = torch.arange(distribution.isf(1e-9) + 1, dtype=torch.float64)
        want = (distribution.cdf(counts) - (counts >= value).double()).square().sum()
    else:
        want = integral(
            lambda x: torch.where(x < value, distribution.cdf(x), distribution.sf(x)).square(),
            distribution,
            value,
        )
    assert distribution.crps(value).item() == pytest.approx(float(want), rel=1e-5)


@over_families(is_scalar)
def test_ends_of_the_range_and_nan(row):
    distribution = predict(row, rows=3)
    ends = torch.tensor([[-math.inf], [math.inf]])
    assert distribution.cdf(ends).tolist() == distribution.sf(-ends).tolist() == [[0] * 3, [1] * 3]
    for method in (distribution.cdf, distribution.log_prob, distribution.crps):
        assert method(math.nan).isnan().all()
    lower, upper = distribution.interval(0.8)
    assert (distribution.cdf(upper) - distribution.cdf(lower - 1e-9) > 0.8 - 1e-6).all()


@over_families()
def test_shapes_follow_the_rows(row):
    for rows in [(), (0,), (2, 3)]:
        distribution = row.family.distribution(row.typical.float().expand(*rows, -1))
        draws = distribution.sample((4,))
        assert distribution.batch_shape == rows
        assert draws.shape == (4, *rows, *distribution.event_shape)
        assert distribution.mean.shape[: len(rows)] == rows
        assert distribution.mean.dtype == torch.float32
        if is_scalar(row.family):
            assert distribution.icdf(0.3).shape == distribution.crps(torch.ones(rows)).shape == rows


def expectation(function, distribution):
    """Of one row, by SciPy's quadrature or by a plain sum."""

    def terms(x):
        log_density = distribution.log_prob(x.flatten())
        return torch.where(log_density > -700, log_density.exp() * function(x.flatten()), 0).reshape(x.shape)

    domain = distribution.law.domain
    if domain.discrete:
        return terms(torch.arange(distribution.isf(1e-14) + 1, dtype=torch.float64)).sum().item()
    atoms = torch.tensor(domain.atoms, dtype=torch.float64)
    peaks = distribution.raw[..., 0].flatten().tolist() if distribution.family.has("kink") else []
    between = integral(lambda x: torch.where(torch.isin(x, atoms), 0, terms(x)), distribution, *peaks)
    return between + terms(atoms).sum().item()


def near_typical(row, members, shift=0.0):
    raw = row.typical + shift * torch.tensor(row.noise) * (-1) ** torch.arange(len(row.typical))
    raw = torch.stack([raw, raw - 0.3 * torch.tensor(row.noise)]) if members else raw
    trials = TRIALS if row.family.support.has_trials else None
    return row.family.distribution(raw, trials=trials, members=members)


@MEMBERS
@over_families(is_scalar)
def test_entropy_and_divergence_match_quadrature(row, members):
    own, other = near_typical(row, members), near_typical(row, members, 0.2)
    assert own.entropy().item() == pytest.approx(-expectation(own.log_prob, own), abs=2e-5)
    if not row.family.has("moving bounds"):
        want = expectation(lambda x: own.log_prob(x) - other.log_prob(x), own)
        assert kl_divergence(own, other).item() == pytest.approx(want, abs=2e-5)
    assert kl_divergence(own, own).abs() < 1e-12


@over_families(lambda family: not is_scalar(family))
def test_entropy_and_divergence_of_a_vector_match_samples(row):
    own, other = near_typical(row, False), near_typical(row, False, 0.2)
    draws = own.sample(50_000, torch.Generator().manual_seed(7))
    log_density = own.log_prob(draws)
    for got, terms in (
        (own.entropy(), -log_density),
        (kl_divergence(own, other), log_density - other.log_prob(draws)),
    ):
        assert (got - terms.mean()).abs() < 4.5 * terms.std() / math.sqrt(len(terms))
    assert own.log_prob(own.mode) >= log_density.max()


@over_families()
def test_entropy_and_divergence_have_the_right_gradient(row):
    trials, other = TRIALS if row.family.support.has_trials else None, near_typical(row, False, 0.2)

    def both(raw):
        own = row.family.distribution(raw, trials=trials)
        return own.entropy() + (0 if row.family.has("moving bounds") else 2 * kl_divergence(own, other))

    assert torch.autograd.gradcheck(
        both, row.typical.clone().requires_grad_(), eps=1e-4, atol=1e-4, fast_mode=True
    )


@MEMBERS
@over_families(is_scalar)
def test_nothing_is_likelier_than_the_mode(row, members):
    distribution = near_typical(row, members)
    mode, domain = distribution.mode, distribution.law.domain
    rivals = distribution.icdf(torch.linspace(1e-3, 1 - 1e-3, 60, dtype=torch.float64))
    if domain.atoms and not domain.discrete:
        rivals = torch.tensor(domain.atoms, dtype=torch.float64)
    elif not domain.discrete:
        rivals = torch.cat([rivals, mode + torch.tensor([-1e-4, 1e-4])])
    assert distribution.log_prob(mode) >= distribution.log_prob(rivals).max() - 1e-12


@MEMBERS
@over_families()
def test_rsample_has_the_gradient_of_an_expectation(row, members):
    raw = near_typical(row, members).raw.expand(6000, *[-1] * (1 + members)).clone().requires_grad_()
    distribution, generator = row.family.distribution(raw, members=members), torch.Generator().manual_seed(8)
    if not distribution.has_rsample:
        with pytest.raises(NotImplementedError, match="probability of their own"):
            distribution.rsample()
        return
    draws = distribution.rsample(generator=generator)
    values = draws.reshape(len(raw), -1).sin().cumsum(-1).sin().sum(-1)  # bounded, smooth and periodic
    (got,) = torch.autograd.grad(values.sum(), raw)
    # The score-function estimate of the same gradient needs nothing but the log-density.
    scored = distribution.log_prob(draws.detach()) * (values - values.mean()).detach()
    gaps = got - torch.autograd.grad(scored.sum(), raw)[0]
    assert got.abs().sum() > 0
    assert (gaps.mean(0).abs() <= 4.5 * gaps.std(0) / math.sqrt(len(raw)) + 1e-12).all()


@over_families()
def test_draws_lie_in_a_support_that_pytorch_understands(row):
    distribution = predict(row)
    draws, support = distribution.sample(50, torch.Generator().manual_seed(9)), distribution.support
    assert support.check(draws).shape == (50, 4)
    assert support.check(draws).all()
    assert not support.check(torch.full(draws.shape, math.nan)).any()
    if not row.family.support.allows_missing:
        assert support.is_discrete == bool((draws % 1 == 0).all())
    if distribution.has_enumerate_support:
        masses = distribution.log_prob(distribution.enumerate_support()).exp()
        torch.testing.assert_close(masses.sum(0), torch.ones(4, dtype=torch.float64))


@MEMBERS
@over_families()
def test_indexing_keeps_rows_and_a_seed_repeats_draws(row, members):
    distribution = predict(row, members=members)
    torch.manual_seed(0)
    draws = distribution.sample()
    torch.manual_seed(0)
    assert torch.equal(distribution.sample(), draws)
    for rows in (slice(1, 3), torch.tensor([3, 0]), torch.tensor([True, False, True, True]), (..., 2)):
        torch.testing.assert_close(
            distribution[rows].log_prob(draws[rows[-1:] if isinstance(rows, tuple) else rows]),
            distribution.log_prob(draws)[rows],
        )


SCIPY = {
    "normal": lambda loc, scale: stats.norm(loc, scale),
    "laplace": lambda loc, scale: stats.laplace(loc, scale),
    "logistic": lambda loc, scale: stats.logistic(loc, scale),
    "gumbel": lambda loc, scale: stats.gumbel_r(loc, scale),
    "generalised_extreme_value": lambda loc, scale, shape: stats.genextreme(-shape, loc, scale),
    "generalised_pareto": lambda scale, shape: stats.genpareto(shape, scale=scale),
    "student_t": lambda loc, scale, df: stats.t(df, loc, scale),
    "lognormal": lambda loc, scale: stats.lognorm(scale, scale=np.exp(loc)),
    "gamma": lambda mean, shape: stats.gamma(shape, scale=mean / shape),
    "weibull": lambda scale, shape: stats.weibull_min(shape, scale=scale),
    "inverse_gaussian": lambda mean, shape: stats.invgauss(mean / shape, scale=shape),
    "beta": lambda alpha, beta, **_: stats.beta(alpha, beta),
    "poisson": lambda rate: stats.poisson(rate),
    "negative_binomial": lambda mean, size: stats.nbinom(size, size / (size + mean)),
    "binomial": lambda probability: stats.binom(TRIALS, probability),
    "beta_binomial": lambda alpha, beta, **_: stats.betabinom(TRIALS, alpha, beta),
    "Truncated(normal, 0, inf)": lambda loc, scale: stats.truncnorm(-loc / scale, np.inf, loc, scale),
}


@over_families(lambda family: family.name in SCIPY)
def test_parameters_mean_what_the_docstring_says_they_do_in_scipy(row):
    ours = predict(row)
    theirs = SCIPY[row.family.name](**{name: value.numpy() for name, value in ours.parameters.items()})
    x = theirs.ppf([[0.05], [0.6]])
    for got, want in [
        (ours.mean, theirs.mean()),
        (ours.variance, theirs.var()),
        (ours.cdf(x), theirs.cdf(x)),
        (ours.icdf([[0.05], [0.6]]), x),
    ]:
        np.testing.assert_allclose(got, want, rtol=1e-6)
    if not row.family.name.startswith("Truncated"):  # SciPy's is NaN for an infinite limit
        np.testing.assert_allclose(ours.entropy(), theirs.entropy(), rtol=1e-6)


@pytest.mark.parametrize("log_size", [-4.0, 1.0, 6.0, 10.0])
@over_families(lambda family: family.name.endswith(("poisson", "binomial", "tweedie")))
def test_the_crps_of_an_ensemble_of_counts_is_right_at_any_size(row, log_size):
    noise = torch.randn(3, 4, len(row.typical), generator=torch.Generator().manual_seed(0))
    raw, trials = row.typical.double() + 0.3 * noise, None
    if row.family.log_mean_outputs:
        raw[..., 0] += log_size - row.typical[0]
    else:
        trials = torch.full((3, 1), 2 + round(math.exp(log_size)))
    distribution = row.family.distribution(raw, members=True, trials=trials)
    value = distribution.icdf(torch.tensor([0.01, 0.5, 0.999]))
    if row.family.name == "tweedie":
        want = integrals.crps(distribution.law, value)
    else:
        k = torch.arange(distribution.icdf(1 - 1e-6).max() + 1, dtype=torch.float64).unsqueeze(-1)
        k = k.expand(-1, 3)
        want = (distribution.log_prob(k).exp().cumsum(0) - (k >= value).double()).square().sum(0)
    torch.testing.assert_close(distribution.crps(value), want, rtol=1e-4, atol=1e-9)


def test_a_list_of_as_many_outcomes_as_rows_is_not_taken_for_a_column_of_targets():
    logits = torch.randn(3, 3, generator=torch.Generator().manual_seed(0))
    distribution = ln.family("categorical").distribution(logits)
    outcomes = distribution.enumerate_support(expand=False)
    with pytest.raises(ValueError, match="as_target=False"):
        distribution.log_prob(outcomes)
    torch.testing.assert_close(distribution.log_prob(outcomes, as_target=False), logits.log_softmax(1).T)
    torch.testing.assert_close(distribution.log_prob(outcomes, as_target=True), logits.log_softmax(1).diag())
