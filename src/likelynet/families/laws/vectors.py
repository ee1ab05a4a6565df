"""Distributions of a whole vector, or of a class."""

from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from likelynet.families.laws.draws import draw_classes
from likelynet.families.laws.law import Law


@dataclass(frozen=True, eq=False)
class VectorLaw(Law):
    """It has draws, an entropy, a mode and a divergence. Its tails and moments are those of each element's law."""

    @property
    def has_masses(self) -> bool:
        return False

    @property
    def pathwise(self) -> bool:
        return not self.has_masses

    def mixed(self, axis: int, weights: Tensor | None = None) -> Any:
        return VectorLaw()  # a mixture has none of the closed forms


@dataclass(frozen=True, eq=False)
class IndependentLaw(VectorLaw):
    """Elements along the last axis that have nothing to do with one another."""

    elements: Any

    @property
    def has_masses(self) -> bool:
        return self.elements.has_masses

    def sample(self, generator: torch.Generator | None) -> Tensor:
        return self.elements.sample(generator)

    def entropy(self) -> Tensor:
        return self.elements.entropy().sum(-1)

    def mode(self) -> Tensor:
        return self.elements.mode()

    def _divergence(self, other: Self) -> Tensor | None:
        each = self.elements.divergence(other.elements)
        return None if each is None else each.sum(-1)


@dataclass(frozen=True, eq=False)
class ClassLaw(VectorLaw):
    log_probabilities: Tensor

    has_masses = True

    def sample(self, generator: torch.Generator | None) -> Tensor:
        return draw_classes(self.log_probabilities.exp(), generator)

    def outcomes(self) -> Tensor:
        return torch.arange(self.log_probabilities.shape[-1], device=self.log_probabilities.device)

    def _average(self, terms: Tensor) -> Tensor:
        ruled_out = self.log_probabilities == -torch.inf
        return (self.log_probabilities.exp() * terms.masked_fill(ruled_out, 0)).sum(-1)

    def entropy(self) -> Tensor:
        return -self._average(self.log_probabilities)

    def mode(self) -> Tensor:
        return self.log_probabilities.argmax(-1)

    def _divergence(self, other: Self) -> Tensor:
        return self._average(self.log_probabilities - other.log_probabilities)

    def mixed(self, axis: int, weights: Tensor | None = None) -> Any:
        return ClassLaw(self.log_probabilities.logsumexp(axis).log_softmax(-1))
