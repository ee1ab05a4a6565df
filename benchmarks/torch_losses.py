"""Each family's loss as a PyTorch user would write it. A spelling takes raw outputs and the target."""

import math

import torch
import torch.distributions as D
import torch.nn.functional as F

import likelynet as ln
from likelynet.families import Censored, Inflated, Joint, Mixture, Truncated

D.Distribution.set_default_validate_args(False)
HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)


def by_distribution(make):
    return lambda raw, t: -make(*raw.unbind(-1)).log_prob(t)


def by_columns(loss):
    return lambda raw, t: loss(t, *raw.unbind(-1))


def location_scale(standard):
    def loss(t, loc, raw_scale, *shapes):
        scale = F.softplus(raw_scale)
        return standard((t - loc) / scale, *shapes) + scale.log()

    return by_columns(loss)


def of_log(loss):
    return lambda raw, t: loss(raw, log_t := t.log()) + log_t


def shapes(logit, log_precision):
    mean, precision = logit.sigmoid(), log_precision.exp()
    return mean * precision, (1 - mean) * precision


def log_beta(a, b):
    return a.lgamma() + b.lgamma() - (a + b).lgamma()


def beta_formula(t, a, b):
    return log_beta(a, b) - (a - 1) * t.log() - (b - 1) * torch.log1p(-t)


def beta_binomial(raw, t):
    (a, b), (k, n) = shapes(*raw.unbind(-1)), t.unbind(-1)
    return log_beta(a, b) - log_beta(k + a, n - k + b) + log_beta(k + 1, n - k + 1) + n.log1p()


def sinh_arcsinh(z, skew, raw_lightness):
    lightness = F.softplus(raw_lightness)
    w = lightness * z.asinh() - skew
    return 0.5 * w.sinh().square() - (lightness * w.cosh()).log() + 0.5 * z.square().log1p() + HALF_LOG_TWO_PI


def extreme_value(z, shape):
    reduced = torch.log1p(shape * z) / shape
    return (1 + shape) * reduced + (-reduced).exp()


def pareto(t, log_scale, shape):
    return (1 + 1 / shape) * torch.log1p(shape * t * (-log_scale).exp()) + log_scale


def inverse_gaussian(t, log_mean, log_shape):
    deviance = 0.5 * log_shape.exp() * (t * (-log_mean).exp() - 1).square() / t
    return deviance - 0.5 * log_shape + 1.5 * t.log() + HALF_LOG_TWO_PI


def ordinal(raw, t):
    cuts = torch.cat([raw[:, 1:2], F.softplus(raw[:, 2:])], -1).cumsum(-1) - raw[:, :1]
    below = F.pad(F.pad(cuts.sigmoid(), (1, 0)), (0, 1), value=1.0)
    return -below.diff().gather(-1, t.unsqueeze(-1)).squeeze(-1).log()


def multivariate_normal(raw, t):
    unit = torch.eye(3).repeat(len(raw), 1, 1)
    unit[:, [1, 2, 2], [0, 0, 1]] = raw[:, 6:]
    return -D.MultivariateNormal(
        raw[:, :3], scale_tril=F.softplus(raw[:, 3:6]).unsqueeze(-1) * unit
    ).log_prob(t)


def hurdle(base):
    def loss(raw, t):
        zero = t == 0
        return F.softplus(raw[:, -1]) + torch.where(
            zero, -raw[:, -1], base(raw[:, :-1], torch.where(zero, 1.0, t))
        )

    return loss


def zero_inflated(base):
    def loss(raw, t):
        own = base(raw[:, :-1], t)
        return F.softplus(raw[:, -1]) + torch.where(t == 0, -torch.logaddexp(raw[:, -1], -own), own)

    return loss


def inflated_beta(raw, t):
    inside, logs = (t > 0) & (t < 1), F.pad(raw[:, 2:], (0, 1)).log_softmax(-1)
    own = beta(raw[:, :2], torch.where(inside, t, 0.5)) - logs[:, 2]
    return torch.where(inside, own, -torch.where(t == 0, logs[:, 0], logs[:, 1]))


def mixture(raw, t):
    return -(
        raw[:, 6:].log_softmax(-1) - normal(raw[:, :6].unflatten(-1, (3, 2)), t.unsqueeze(-1))
    ).logsumexp(-1)


def censored_weibull(raw, t):
    """Right censoring alone, which is less than the family does."""
    log_t = t[:, 0].log()
    w = raw[:, 1].exp() * (log_t - raw[:, 0])
    return w.exp() - torch.where(t[:, 0] == t[:, 1], w + raw[:, 1] - log_t, 0.0)


def censored_normal(raw, t):
    survival = torch.special.log_ndtr((raw[:, 0] - t[:, 0]) / F.softplus(raw[:, 1]))
    return torch.where(t[:, 0] == t[:, 1], normal(raw, t[:, 0]), -survival)


def von_mises(t, x, y):
    concentration = torch.hypot(x, y).sinh()
    return (
        concentration * (1 - (t - torch.atan2(y, x)).cos())
        + (2 * math.pi * torch.special.i0e(concentration)).log()
    )


normal = location_scale(lambda z: 0.5 * z.square() + HALF_LOG_TWO_PI)
student_t = by_distribution(lambda loc, scale, df: D.StudentT(2 + F.softplus(df), loc, F.softplus(scale)))
gamma = by_distribution(lambda mean, shape: D.Gamma(shape.exp(), (shape - mean).exp()))
beta = by_columns(lambda t, *raw: beta_formula(t, *shapes(*raw)))
poisson = by_columns(lambda t, log_rate: log_rate.exp() - t * log_rate + (t + 1).lgamma())
negative_binomial = by_distribution(lambda mean, size: D.NegativeBinomial(size.exp(), logits=mean - size))


def sized(name, width):
    return ln.family(name, n_outputs=width)


# Family, then spellings of the loss of each row. The first is also compiled.
SPELLINGS = [
    ("beta", beta, by_distribution(lambda *raw: D.Beta(*shapes(*raw)))),
    ("beta_shapes", lambda raw, t: beta_formula(t, *F.softplus(raw).unbind(-1))),
    ("gamma", gamma),
    ("normal", normal, by_distribution(lambda loc, scale: D.Normal(loc, F.softplus(scale)))),
    ("fixed_normal", lambda raw, t: 0.5 * (raw[:, 0] - t).square() + HALF_LOG_TWO_PI),
    ("bernoulli", by_distribution(lambda logit: D.Bernoulli(logits=logit))),
    *(
        (sized("categorical", k), lambda raw, t: F.cross_entropy(raw, t, reduction="none"))
        for k in (3, 10, 30, 100)
    ),
    ("student_t", student_t),
    ("laplace", location_scale(lambda z: z.abs() + math.log(2))),
    ("logistic", location_scale(lambda z: z + 2 * F.softplus(-z))),
    ("gumbel", location_scale(lambda z: z + (-z).exp())),
    ("generalised_extreme_value", location_scale(extreme_value)),
    ("generalised_pareto", by_columns(pareto)),
    ("sinh_arcsinh", location_scale(sinh_arcsinh)),
    ("lognormal", of_log(normal)),
    ("log_student_t", of_log(student_t)),
    (
        "weibull",
        of_log(by_columns(lambda x, scale, shape: (w := shape.exp() * (x - scale)).exp() - w - shape)),
    ),
    ("inverse_gaussian", by_columns(inverse_gaussian)),
    ("logit_normal", lambda raw, t: normal(raw, t.logit()) + (t * (1 - t)).log()),
    ("binomial", lambda raw, t: -D.Binomial(t[:, 1], logits=raw[:, 0]).log_prob(t[:, 0])),
    ("beta_binomial", beta_binomial),
    ("poisson", poisson),
    ("negative_binomial", negative_binomial),
    (sized("ordinal", 5), ordinal),
    ("von_mises", by_columns(von_mises)),
    (sized("dirichlet", 3), lambda raw, t: -D.Dirichlet(raw.exp()).log_prob(t)),
    ("inflated_beta", inflated_beta),
    ("zero_inflated_gamma", hurdle(gamma)),
    ("zero_inflated_lognormal", hurdle(of_log(normal))),
    ("zero_inflated_poisson", zero_inflated(poisson)),
    ("zero_inflated_negative_binomial", zero_inflated(negative_binomial)),
    (Inflated("normal"), hurdle(normal)),
    (Mixture("normal", 3), mixture),
    (
        Truncated("normal", low=0),
        lambda raw, t: normal(raw, t) + torch.special.log_ndtr(raw[:, 0] / F.softplus(raw[:, 1])),
    ),
    (Censored("weibull"), censored_weibull),
    (Censored("normal"), censored_normal),
    (Joint(["normal", "poisson"]), lambda raw, t: normal(raw[:, :2], t[:, 0]) + poisson(raw[:, 2:], t[:, 1])),
    (ln.family("multivariate_normal", dimension=3), multivariate_normal),
    ("tweedie",),
    ("com_poisson",),
    (Censored("gamma"),),
]

# PyTorch's own fused losses, already reduced to a mean.
BUILT_IN = {
    "fixed_normal": lambda raw, t: F.mse_loss(raw, t.view_as(raw)),
    "bernoulli": lambda raw, t: F.binary_cross_entropy_with_logits(raw, t.view_as(raw)),
    "categorical": F.cross_entropy,
}
