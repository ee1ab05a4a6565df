"""One row for each family and combinator: its oracle, and where its typical and sharp inputs lie."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import oracles as o
import pytest
import torch

import likelynet as ln
from likelynet.families import (
    Asinh,
    Bounded,
    Censored,
    Grades,
    Inflated,
    Joint,
    Log,
    Mixture,
    Rescaled,
    Spline,
    Truncated,
)
from likelynet.families.core.supports import Interval
from likelynet.numerics.columns import TensorColumns

SCALE = (math.log(1e-4), math.log(1e-2))
SHAPE = (math.log(1e3), math.log(1e7))
EXTREME_TARGETS = [-1e7, -30, -1, 0, 1e-30, 1e-7, 0.5, 1 - 2**-24, 1, 2, 3, 30, 100, 1e3, 1e7]


@dataclass
class Row:
    family: object
    oracle: Callable
    typical: list
    """Raw outputs of an ordinary distribution."""
    sharp: dict
    """For some raw outputs, the range in which the distribution is very narrow."""
    oracle_reach: float = 30.0
    """How far from 0 the oracle can sum its series. Beyond that, the two precisions check each other."""
    noise: object = 1.0
    """How far each raw output strays from the typical one."""

    def __post_init__(self):
        self.family = ln.family(self.family, n_outputs=len(self.typical))
        self.typical = torch.tensor(self.typical, dtype=torch.float64)

    def raw(self, kind, rows, generator, reach=30.0):
        noise = torch.randn(rows, len(self.typical), dtype=torch.float64, generator=generator)
        spread = torch.rand(noise.shape, dtype=torch.float64, generator=generator)
        raw = self.typical + noise * torch.tensor(self.noise)
        if kind == "sharp":
            for column, (low, high) in self.sharp.items():
                raw[:, column] = low + (high - low) * spread[:, column]
        if kind == "tails":
            raw = torch.where(noise.roll(1, 0) > -0.5, (66 * spread - 33).clamp(-30, 30) * (reach / 30), raw)
        return raw.clamp(-reach, reach).float() if reach < 30 else raw.float()

    def inputs(self, kind, rows, seed=0, reach=30.0):
        """Single-precision raw outputs, and targets that are likely under them or, in the tails, extreme."""
        generator = torch.Generator().manual_seed(seed)
        raw = self.raw(kind, rows, generator, reach)
        target = draw(self.family, raw, generator, most_trials=30 if kind == "typical" else 1e7)
        candidates = [target, draw(self.family, self.typical.float().expand(rows, -1), generator)]
        if kind == "tails":
            extremes = torch.tensor([t for t in EXTREME_TARGETS if abs(t) <= math.exp(reach)])
            picked = extremes[torch.randint(len(extremes), target.shape, generator=generator)]
            candidates.insert(
                0, torch.where(torch.rand(rows, 1, generator=generator) < 0.6, picked, math.nan)
            )
        target = candidates.pop()
        for candidate in reversed(candidates):
            accepted = self.family.accepts(TensorColumns(raw), TensorColumns(candidate.double()))
            usable = accepted.squeeze(-1) & ~candidate.isnan().all(-1)
            if self.family.has("moving bounds"):
                usable &= self.family.distribution(raw).log_prob(candidate, as_target=True).isfinite()
            target = torch.where(usable.unsqueeze(-1), candidate, target)
        return raw, target


def draw(family, raw, generator, most_trials=30):
    """Targets as (rows, columns), with trials, censoring and missing cells where the family has them."""

    def uniform():
        return torch.rand(len(raw), dtype=raw.dtype, generator=generator)

    if family.support.has_trials:
        trials = (most_trials ** uniform()).round()
        return torch.stack([family.distribution(raw, trials=trials).sample(generator=generator), trials], -1)
    distribution = family.distribution(raw)
    target = distribution.sample(generator=generator).to(raw.dtype).reshape(len(raw), -1)
    if family.support.is_censored:
        # Bounds that do not depend on the value, so that the likelihood is still the right one.
        cuts = distribution.sample(2, generator=generator).sort(0).values.T
        cuts = torch.nn.functional.pad(
            torch.nn.functional.pad(cuts, (1, 0), value=-math.inf), (0, 1), value=math.inf
        )
        cell = (cuts[:, 1:3] < target).sum(-1, keepdim=True)
        return torch.where(uniform().unsqueeze(-1) < 0.3, target, cuts.gather(-1, cell + torch.arange(2)))
    if family.support.allows_missing:
        return torch.where(torch.rand(target.shape, generator=generator) < 0.2, math.nan, target)
    return target


lognormal = o.of_log(o.normal)
inflated_beta = o.inflated(o.beta, (0, 1))
WITH_TAILS = [
    Row("normal", o.normal, [0.5, 0.3], {1: SCALE}),
    Row("laplace", o.laplace, [0.5, 0.3], {1: SCALE}),
    Row("logistic", o.logistic, [0.5, 0.3], {1: SCALE}),
    Row("gumbel", o.gumbel, [0.5, 0.3], {1: SCALE}),
    Row("lognormal", lognormal, [0.5, -0.5], {1: SCALE}),
    Row("weibull", o.weibull, [0.5, 0.5], {1: (3, 9.3)}),
    Row("gamma", o.gamma, [0.5, 1.0], {1: SHAPE}),
    Row("student_t", o.student_t, [0.5, 0.3, 5.0], {1: SCALE, 2: (0, 1e7)}),
    Row("beta", o.beta, [-0.5, 2.0], {1: SHAPE}),
    Row("generalised_extreme_value", o.extreme_value, [0.5, 0.3, 0.05], {1: SCALE}, noise=[1, 1, 0.08]),
    Row("generalised_pareto", o.pareto, [0.5, 0.05], {0: SCALE}, noise=[1, 0.08]),
]
ROWS = [
    *WITH_TAILS,
    Row("fixed_normal", o.fixed_normal, [0.5], {}),
    Row("fixed_normal", o.fixed_normal, [0.5, -1, 2], {}),
    Row("sinh_arcsinh", o.sinh_arcsinh, [0.5, 0.3, 0.4, 1.0], {1: SCALE}),
    Row(Spline(5), o.spline, [0.5, 0.3, 0.5, -2, 1, -2, 0, -1], {1: SCALE}),
    Row("log_student_t", o.of_log(o.student_t), [0.5, -0.5, 3.0], {1: SCALE}),
    Row("inverse_gaussian", o.inverse_gaussian, [0.5, 1.0], {1: SHAPE}),
    Row("tweedie", o.tweedie, [0.5, 0.3, 0.0], {1: (-16, -3)}, oracle_reach=3),
    Row("bernoulli", o.bernoulli, [0.5], {}),
    Row("bernoulli", o.bernoulli, [0.5, -1, 2], {}),
    Row("categorical", o.categorical, [0, -0.5, -1], {}),
    Row("categorical", o.categorical, [-k / 10 for k in range(19)], {}),
    Row("ordinal", o.ordinal, [0, -1, 0.5, 1], {}),
    Row("beta_shapes", o.beta_shapes, [2.0, 3.0], {0: (1e3, 1e7), 1: (1e3, 1e7)}),
    Row("logit_normal", o.of_logit(o.normal), [0.5, 0.0], {1: SCALE}),
    Row("binomial", o.binomial, [0.5], {}),
    Row("beta_binomial", o.beta_binomial, [-0.5, 1.5], {1: SHAPE}),
    Row("poisson", o.poisson, [1.0], {0: SHAPE}),
    Row("negative_binomial", o.negative_binomial, [1.0, 0.5], {0: (0, 16), 1: SHAPE}),
    Row("com_poisson", o.com_poisson, [1.0, 0.5], {0: SHAPE}, oracle_reach=4),
    Row("von_mises", o.von_mises, [1.0, -1.2], {0: (7, 16)}),
    Row("dirichlet", o.dirichlet, [1.0, 0.5, 1.5], dict.fromkeys(range(3), SHAPE)),
    Row(
        "multivariate_normal",
        o.multivariate_normal,
        [0.5, -1, 2, 0.3, 0, 1, 0.5, -0.4, 0.2],
        {3: SCALE, 5: SCALE},
    ),
    Row("inflated_beta", inflated_beta, [-0.5, 2.0, -1, -1.5], {1: SHAPE}),
    Row("zero_inflated_gamma", o.inflated(o.gamma, (0,)), [0.5, 1.0, -1], {1: SHAPE}),
    Row("zero_inflated_lognormal", o.inflated(lognormal, (0,)), [0.5, -0.5, -1], {1: SCALE}),
    Row("zero_inflated_poisson", o.inflated(o.poisson, (0,), discrete=True), [1.0, -1], {0: SHAPE}),
    Row(
        "zero_inflated_negative_binomial",
        o.inflated(o.negative_binomial, (0,), discrete=True),
        [2.0, 1.5, -1],
        {0: (0, 16), 1: SHAPE},
    ),
    Row(Inflated("normal", at=(2, -1)), o.inflated(o.normal, (2, -1)), [0.5, 0.3, -1, -2], {1: SCALE}),
    Row(Grades([0, 2, 3, 7]), o.graded(o.ordinal, [0, 2, 3, 7]), [0, -1, 0.5, 1], {}),
    Row(Asinh("normal"), o.of_asinh(o.normal), [0.5, -0.3], {1: SCALE}),
    Row(Rescaled("gamma", 0, -2), o.rescaled(o.gamma, 0, -2), [0.5, 1.0], {1: SHAPE}),
    Row(Rescaled("gumbel", 3, -2), o.rescaled(o.gumbel, 3, -2), [0.5, 0.3], {1: SCALE}),
    Row(Log("logistic"), o.of_log(o.logistic), [0.5, -2.5], {1: SCALE}),
    Row(
        Bounded("inflated_beta", 0, 100), o.bounded(inflated_beta, 0, 100), [-0.5, 2.0, -1, -1.5], {1: SHAPE}
    ),
    Row(
        Mixture("normal", 3),
        o.mixture(o.normal, 3),
        [-3, -0.5, 0, 0, 4, 0.3, 0, -0.5, -1],
        {1: SCALE, 3: SCALE},
    ),
    Row(Mixture("poisson", 2), o.mixture(o.poisson, 2), [0, 2.5, 0, -0.5], {1: SHAPE}),
    Row(Mixture("von_mises", 2), o.mixture(o.von_mises, 2), [2, 1, -1, 2.5, 0, -0.5], {0: (7, 16)}),
    Row(
        Mixture(["normal", "gamma"]),
        o.blend((o.normal, 2, -math.inf), (o.gamma, 2, 0)),
        [-1, 0.3, 1.5, 2.5, 0, -0.5],
        {1: SCALE},
    ),
    Row(
        Inflated(Mixture("lognormal", 2), at=0),
        o.inflated(o.mixture(lognormal, 2), (0,)),
        [-1, -1, 1.5, -1, 0, -0.5, -1],
        {1: SCALE},
    ),
    Row(
        Mixture(Rescaled(Log("normal"), 3, -2), 2),
        o.mixture(o.rescaled(lognormal, 3, -2), 2),
        [-1, -0.7, 1, -0.7, 0, -0.5],
        {1: SCALE},
    ),
    Row(
        Joint([Mixture("von_mises", 2), Log("laplace")]),
        o.joint((o.mixture(o.von_mises, 2), 6), (o.of_log(o.laplace), 2)),
        [2, 1, -1, 2.5, 0, -0.5, 0.5, -2],
        {7: SCALE},
    ),
    Row(Truncated("normal", low=0), o.truncated("normal", o.normal, 0, math.inf), [0.5, 0.3], {1: SCALE}),
    Row(Truncated("logistic", -1, 2), o.truncated("logistic", o.logistic, -1, 2), [0.5, -0.5], {1: SCALE}),
    Row(
        Truncated("gamma", high=3.3),
        o.truncated("gamma", o.gamma, 0, 3.3),
        [0.5, 1.0],
        {1: SHAPE},
        oracle_reach=9,
    ),
    *(
        Row(
            Censored(row.family),
            o.censored(row.family.name, row.oracle),
            row.typical.tolist(),
            row.sharp,
            oracle_reach=9 if row.family.has("tails need double") else 30,
            noise=row.noise,
        )
        for row in WITH_TAILS
    ),
    Row(
        Joint({"price": "gamma", "kind": ln.family("categorical", n_outputs=3), "sold": "bernoulli"}),
        o.joint((o.gamma, 2), (o.categorical, 3), (o.bernoulli, 1)),
        [0.5, 1.0, 0, -0.5, -1, 0.5],
        {1: SHAPE},
    ),
]


def kumaraswamy(target, a, b):
    return (a * b).log() + (a - 1) * target.log() + (b - 1) * torch.log1p(-(target**a))


def over_families(condition=lambda family: True):
    rows = [row for row in ROWS if condition(row.family)]
    return pytest.mark.parametrize("row", rows, ids=[f"{row.family.name}-{len(row.typical)}" for row in rows])


def is_scalar(family):
    return not family.has("unordered") and not family.support.event_shape(family.n_outputs)


def is_plain_interval(family):
    return is_scalar(family) and isinstance(family.support, Interval)


def loss_and_gradient(family, raw, target):
    """Each row's loss and gradient, side by side."""
    raw = raw.clone().requires_grad_()
    loss = ln.nll(family, raw, target, reduction="none")
    return torch.cat([loss.detach().unsqueeze(-1), *torch.autograd.grad(loss.sum(), raw)], -1).double()


def errors(got, want):
    """|got − want| / max(1, |want|), on the rows whose true values all fit in single precision."""
    fits = (want.abs() < 3e38).all(-1, keepdim=True)
    return torch.where(fits, (got - want).abs() / want.abs().clamp(min=1), 0.0).nan_to_num(math.inf, math.inf)


def within_documented_limits(family, raw):
    if not isinstance(family, ln.families.Truncated) or family.base.support.lower == 0:
        return torch.ones(len(raw), dtype=torch.bool)
    loc, scale = family.parameters(raw.double()).values()
    return (loc - loc.clamp(family.low, family.high)).abs() < 1e3 * scale
