"""Positive amounts through their logarithm, and proportions through their log-odds."""

import math
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from likelynet.families.combinators.transformed import Log, Logit, TransformedLaw
from likelynet.families.normal import Normal, NormalLaw, normal_cdf
from likelynet.families.student_t import StudentT


@dataclass(frozen=True, eq=False)
class LogNormalLaw(TransformedLaw):
    base: NormalLaw

    def mean(self) -> Tensor:
        return self.base.exp_moment(1.0)

    def variance(self) -> Tensor:
        return self.mean().square() * self.base.scale.square().expm1()

    def _crps(self, x: Tensor) -> Tensor:
        # Baran and Lerch (2015), Quarterly Journal of the Royal Meteorological Society 141.
        scale = self.base.scale
        z = torch.where(x > 0, self.base.standardised(torch.where(x > 0, x, 1.0).log()), -1e300)
        beyond = normal_cdf(z - scale) - normal_cdf(-scale * math.sqrt(0.5))
        return x * (2 * normal_cdf(z) - 1) - 2 * self.mean() * beyond


@dataclass(frozen=True)
class LogNormal(Log):
    """Positive amounts that span orders of magnitude. `loc` and `scale` describe ln t.

    In `scipy.stats.lognorm`, `s` is `scale` and `scale` is exp(`loc`).
    """

    base: Any = field(default=Normal(), init=False, repr=False)

    name = "lognormal"
    law_type = LogNormalLaw
    guess_is_best = True


@dataclass(frozen=True)
class LogStudentT(Log):
    """Positive amounts with extreme outliers. Its mean is infinite, so predict its median."""

    base: Any = field(default=StudentT(), init=False, repr=False)

    name = "log_student_t"
    derivation = Log(StudentT()).derivation._replace(
        suits="positive amounts with extreme outliers; no finite mean"
    )


@dataclass(frozen=True)
class LogitNormal(Logit):
    """Proportions whose log-odds are normal, with `loc` and `scale`."""

    base: Any = field(default=Normal(), init=False, repr=False)

    name = "logit_normal"
    guess_is_best = True
