"""`torch.distributions.kl_divergence` for the families: between any two, and against PyTorch's own classes."""

import math
from collections.abc import Callable
from typing import Any

import torch
import torch.distributions as pytorch
from torch import Tensor

from likelynet.families import registry
from likelynet.families.combinators.joint_distribution import JointPredictive
from likelynet.families.core import numerical
from likelynet.families.core.predictive import Predictive
from likelynet.families.core.values import in_double
from likelynet.kernels import can_inspect


def _loc_and_scale(own: Any) -> dict[str, Tensor]:
    return {"loc": own.loc, "scale": own.scale}


# For each of PyTorch's classes, the family with the same law and that family's parameters.
_TWINS: dict[type, tuple[str, Callable[[Any], dict[str, Tensor]]]] = {
    pytorch.Normal: ("normal", _loc_and_scale),
    pytorch.Laplace: ("laplace", _loc_and_scale),
    pytorch.Gumbel: ("gumbel", _loc_and_scale),
    pytorch.LogNormal: ("lognormal", _loc_and_scale),
    pytorch.StudentT: ("student_t", lambda d: {**_loc_and_scale(d), "df": d.df}),
    pytorch.Gamma: (
        "gamma",
        lambda d: {"mean": in_double(d.concentration) / in_double(d.rate), "shape": d.concentration},
    ),
    pytorch.Exponential: ("gamma", lambda d: {"mean": d.mean, "shape": torch.ones_like(d.rate)}),
    pytorch.Weibull: ("weibull", lambda d: {"scale": d.scale, "shape": d.concentration}),
    pytorch.Beta: ("beta", lambda d: {"alpha": d.concentration1, "beta": d.concentration0}),
    pytorch.Dirichlet: ("dirichlet", lambda d: {"concentration": d.concentration}),
    pytorch.VonMises: ("von_mises", lambda d: {"loc": d.loc, "concentration": d.concentration}),
    pytorch.MultivariateNormal: ("multivariate_normal", lambda d: {"loc": d.loc, "scale_tril": d.scale_tril}),
    pytorch.Poisson: ("poisson", lambda d: {"rate": d.rate}),
    pytorch.NegativeBinomial: ("negative_binomial", lambda d: {"mean": d.mean, "size": d.total_count}),
    pytorch.Bernoulli: ("bernoulli", lambda d: {"raw": d.logits.unsqueeze(-1)}),
    pytorch.Binomial: ("binomial", lambda d: {"raw": d.logits.unsqueeze(-1), "trials": d.total_count}),
    pytorch.Categorical: ("categorical", lambda d: {"raw": d.logits}),
}


def _as_predictive(distribution: Any) -> Predictive:
    if isinstance(distribution, Predictive):
        return distribution
    name, parameters = next(twin for kind, twin in _TWINS.items() if isinstance(distribution, kind))
    family, given = registry.family(name), parameters(distribution)
    values = {key: in_double(value) for key, value in given.items()}
    raw = values["raw"] if "raw" in values else family._to_raw(values)
    if can_inspect(raw) and raw.isnan().any():
        raise NotImplementedError(f"{distribution} is outside the range of {name}: {family.activation}")
    twin = family.distribution(raw, trials=values.get("trials"))
    twin._dtype = torch.promote_types(list(given.values())[-1].dtype, torch.float32)
    return twin


def _divergence(first: Any, second: Any) -> Tensor:
    own, other = _as_predictive(first), _as_predictive(second)
    names = f"{own.family.name} and {other.family.name}"
    if own.event_shape != other.event_shape or own.family.has("unordered") != other.family.has("unordered"):
        raise NotImplementedError(f"{names} describe different kinds of target, so they have no divergence")
    found: Tensor | None
    if isinstance(own, JointPredictive) and isinstance(other, JointPredictive):
        pairs = zip(own.independent_targets(), other.independent_targets(), strict=True)
        found = torch.stack([_divergence(*pair) for pair in pairs]).sum(0)
    elif isinstance(own, JointPredictive) or isinstance(other, JointPredictive):
        raise NotImplementedError(f"{names} have no divergence here; compare a Joint with a Joint")
    elif (found := own.joint_law.divergence(other.joint_law)) is None:
        found = _numerical(own, other)
    return found.to(own.raw.device, torch.promote_types(own._dtype, other._dtype))


def _numerical(own: Predictive, other: Predictive) -> Tensor:
    found, ours, theirs = numerical.mean_log_ratio(own, other), own.law.domain, other.law.domain
    # Two things that points cannot show: a probability set against a density, and a tail too far out to visit.
    if own.law.has_masses:
        if not theirs.discrete and (ours.discrete or not set(ours.atoms) <= set(theirs.atoms)):
            return found + math.inf
    elif theirs.discrete or own.family.has("circular") != other.family.has("circular"):
        return found + math.inf
    reaches_further = ours.lower < theirs.lower or ours.upper > theirs.upper
    is_narrower = own.family.has("moving bounds") or own.family.support.has_trials  # than its domain says
    return found + math.inf if reaches_further and not is_narrower else found


pytorch.register_kl(Predictive, Predictive)(_divergence)
for _kind in _TWINS:
    pytorch.register_kl(Predictive, _kind)(_divergence)
    pytorch.register_kl(_kind, Predictive)(_divergence)
