"""The distribution of several targets that are independent given the features."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.distributions import constraints

from likelynet.families.core.predictive import Predictive


def in_columns(values: list[Tensor], ndim: int) -> Tensor:
    """Each target's values side by side, where one of a single number lacks the last axis."""
    return torch.cat([own if own.ndim == ndim else own.unsqueeze(-1) for own in values], -1)


def _side_by_side(method: str, *, of_target: bool) -> Any:
    def joined(self: JointPredictive, value: Any, *arguments: Any, **options: Any) -> Tensor:
        value = self._number(value)
        by_column = of_target and value.shape[-1:] == self.event_shape
        results = []
        for part, one in zip(self.family.parts, self, strict=True):
            own = value[..., part.columns].squeeze(-1) if by_column else value
            if by_column:
                options["as_target"] = own.ndim == value.ndim
            results.append(getattr(one, method)(own, *arguments, **options))
        return self._joined(results)

    return joined


class JointPredictive(Predictive):
    """Index it by name or position for one target, and by a slice or a tensor for some rows.

    Its own methods put the targets side by side.
    """

    family: Any

    def __getitem__(self, target: Any) -> Predictive:
        if not isinstance(target, int | str):
            return super().__getitem__(target)
        part = self.family.parts[self.family.names.index(target) if isinstance(target, str) else target]
        one = part.family.distribution(self.raw[..., part.outputs], members=self.members)
        one._dtype = self._dtype
        return one

    def __iter__(self) -> Iterator[Predictive]:
        return iter([self[k] for k in range(len(self.family.parts))])

    def independent_targets(self) -> list[Predictive]:
        if self.members:
            raise NotImplementedError(
                "the members of an ensemble tie its targets together, so this has no closed form; "
                "ask for one target at a time, or average log_prob over samples"
            )
        return list(self)

    def _joined(self, results: list[Tensor]) -> Tensor:
        return torch.cat(
            [
                r if one.event_shape or one.family.has("unordered") else r.unsqueeze(-1)
                for r, one in zip(results, self, strict=True)
            ],
            -1,
        )

    @property
    def mean(self) -> Tensor:
        return self._joined([one.mean for one in self])

    @property
    def variance(self) -> Tensor:
        return self._joined([one.variance for one in self])

    @property
    def mode(self) -> Tensor:
        return in_columns([one.mode.to(self._dtype) for one in self.independent_targets()], self.raw.ndim)

    def entropy(self) -> Tensor:
        return torch.stack([one.entropy() for one in self.independent_targets()]).sum(0)

    @property
    def support(self) -> constraints.Constraint:
        each = [one.support if one.event_shape else one[..., None].support for one in self]
        # Side by side, each constraint must be on single numbers. That loses only the sum of a simplex.
        each = [constraints.unit_interval if own is constraints.simplex else own for own in each]
        each = [getattr(own, "base_constraint", own) for own in each]
        lengths = [one.event_shape.numel() for one in self]
        return constraints.independent(constraints.cat(each, -1, lengths), 1)

    @property
    def has_rsample(self) -> bool:  # type: ignore[override]
        return all(one.has_rsample for one in self)

    def _reparameterised(self, generator: torch.Generator | None) -> Tensor:
        return in_columns([one._reparameterised(generator) for one in self], self.raw.ndim)

    cdf, sf, crps, pit = (_side_by_side(method, of_target=True) for method in ("cdf", "sf", "crps", "pit"))
    icdf, isf = (_side_by_side(method, of_target=False) for method in ("icdf", "isf"))
