"""The point-mass families that are common enough to have a name."""

from dataclasses import dataclass, field
from typing import Any

from likelynet.families.beta import Beta
from likelynet.families.combinators.inflated import Inflated
from likelynet.families.gamma import Gamma
from likelynet.families.lognormal import LogNormal
from likelynet.families.negative_binomial import NegativeBinomial
from likelynet.families.poisson import Poisson


@dataclass(frozen=True)
class InflatedBeta(Inflated):
    """Proportions that can be exactly 0 or 1 (Ospina and Ferrari, 2010). `at` may name just one end.

    Away from its point masses it is `beta`, which names its counterpart in SciPy.
    """

    base: Any = field(default=Beta(), init=False, repr=False)
    at: Any = (0.0, 1.0)

    name = "inflated_beta"


@dataclass(frozen=True)
class ZeroInflatedGamma(Inflated):
    """Amounts that are exactly 0 with probability `mass_at_0`, and otherwise `gamma`.

    Away from its point masses it is `gamma`, which names its counterpart in SciPy.
    """

    base: Any = field(default=Gamma(), init=False, repr=False)
    at: Any = field(default=(0.0,), init=False, repr=False)

    name = "zero_inflated_gamma"


@dataclass(frozen=True)
class ZeroInflatedLogNormal(Inflated):
    """Amounts that are exactly 0 with probability `mass_at_0`, and otherwise `lognormal`.

    Away from its point masses it is `lognormal`, which names its counterpart in SciPy.
    """

    base: Any = field(default=LogNormal(), init=False, repr=False)
    at: Any = field(default=(0.0,), init=False, repr=False)

    name = "zero_inflated_lognormal"


@dataclass(frozen=True)
class ZeroInflatedPoisson(Inflated):
    """Counts that are 0 with probability `mass_at_0`, and otherwise `poisson`, which may give 0 too.

    Away from its point masses it is `poisson`, which names its counterpart in SciPy.
    """

    base: Any = field(default=Poisson(), init=False, repr=False)
    at: Any = field(default=(0.0,), init=False, repr=False)

    name = "zero_inflated_poisson"


@dataclass(frozen=True)
class ZeroInflatedNegativeBinomial(Inflated):
    """Counts that are 0 with probability `mass_at_0`, and otherwise `negative_binomial`.

    Away from its point masses it is `negative_binomial`, which names its counterpart in SciPy.
    """

    base: Any = field(default=NegativeBinomial(), init=False, repr=False)
    at: Any = field(default=(0.0,), init=False, repr=False)

    name = "zero_inflated_negative_binomial"
