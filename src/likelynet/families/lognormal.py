"""Positive amounts through their logarithm, and proportions through their log-odds."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from likelynet.families.combinators.transformed import Log, Logit, TransformedLaw
from likelynet.families.laws.rows import by_rows
from likelynet.families.normal import Normal, NormalLaw, normal_cdf
from likelynet.families.student_t import StudentT


@dataclass(frozen=True, eq=False)
class LogNormalLaw(TransformedLaw):
    base: NormalLaw

    def mean(self) -> Tensor:
        return self.base.exp_moment(1.0)

    def mode(self) -> Tensor:
        return torch.exp(self.base.loc - self.base.scale.square())

    def entropy(self) -> Tensor:
        return self.base.loc + self.base.scale.log() + self.base.standard_entropy()

    def variance(self) -> Tensor:
        return self.mean().square() * self.base.scale.square().expm1()

    def _crps(self, x: Tensor) -> Tensor:
        # Baran and Lerch (2015), Quarterly Journal of the Royal Meteorological Society 141.
        scale = self.base.scale
        z = torch.where(x > 0, self.base.standardised(torch.where(x > 0, x, 1.0).log()), -1e300)
        beyond = normal_cdf(z - scale) - normal_cdf(-scale * math.sqrt(0.5))
        return x * (2 * normal_cdf(z) - 1) - 2 * self.mean() * beyond


@dataclass(frozen=True, eq=False)
class LogitNormalLaw(TransformedLaw):
    base: NormalLaw

    def _moment(self, of: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
        """Trapezoids over the normal score, spaced to follow the sigmoid of the widest row."""

        def integrate(law: Any, _: Tensor) -> Tensor:
            widest = law.scale.nan_to_num().max().clamp(4, 200).item()
            z = torch.linspace(-9, 9, math.ceil(18 * widest), dtype=law.scale.dtype)
            return of(
                torch.addcmul(law.loc.unsqueeze(-1), law.scale.unsqueeze(-1), z), (-0.5 * z * z).softmax(0)
            )

        return by_rows("a numerical moment", integrate, self.base, self.base.loc.new_zeros(()), chunk=2048)

    def mean(self) -> Tensor:
        return self._moment(lambda x, weights: x.sigmoid() @ weights)

    def variance(self) -> Tensor:
        def spread(x: Tensor, weights: Tensor) -> Tensor:
            values = torch.where((x @ weights > 0).unsqueeze(-1), -x, x).sigmoid()
            return (values - (values @ weights).unsqueeze(-1)).square() @ weights

        return self._moment(spread)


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
    """Positive amounts with extreme outliers. Its mean is infinite, so predict its median.

    ln t follows `scipy.stats.t`, with the same `df`, `loc` and `scale`.
    """

    base: Any = field(default=StudentT(), init=False, repr=False)

    name = "log_student_t"
    mean_directions = ()
    derivation = Log(StudentT()).derivation._replace(
        suits="positive amounts with extreme outliers; no finite mean"
    )


@dataclass(frozen=True)
class LogitNormal(Logit):
    """Proportions whose log-odds are normal, with `loc` and `scale`.

    In `scipy.stats.johnsonsb`, `a` is −`loc` / `scale` and `b` is 1 / `scale`.
    """

    base: Any = field(default=Normal(), init=False, repr=False)

    name = "logit_normal"
    law_type = LogitNormalLaw
    guess_is_best = True
