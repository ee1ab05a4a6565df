"""The families. Importing one here registers it."""

from likelynet.families import divergence  # noqa: F401
from likelynet.families.bernoulli import Bernoulli
from likelynet.families.beta import Beta, BetaShapes
from likelynet.families.beta_binomial import BetaBinomial
from likelynet.families.binomial import Binomial
from likelynet.families.categorical import Categorical
from likelynet.families.com_poisson import ComPoisson
from likelynet.families.combinators.blend import Blend
from likelynet.families.combinators.censored import Censored
from likelynet.families.combinators.inflated import Inflated
from likelynet.families.combinators.joint import Joint
from likelynet.families.combinators.mixture import Mixture
from likelynet.families.combinators.rescaled import Rescaled
from likelynet.families.combinators.transformed import Asinh, Bounded, Log, Logit
from likelynet.families.combinators.truncated import Truncated
from likelynet.families.core.family import Family
from likelynet.families.custom import Custom
from likelynet.families.dirichlet import Dirichlet
from likelynet.families.extremes import GeneralisedExtremeValue, GeneralisedPareto
from likelynet.families.fixed_normal import FixedNormal
from likelynet.families.gamma import Gamma
from likelynet.families.grades import Grades
from likelynet.families.gumbel import Gumbel
from likelynet.families.inflated import (
    InflatedBeta,
    ZeroInflatedGamma,
    ZeroInflatedLogNormal,
    ZeroInflatedNegativeBinomial,
    ZeroInflatedPoisson,
)
from likelynet.families.inverse_gaussian import InverseGaussian
from likelynet.families.laplace import Laplace
from likelynet.families.logistic import Logistic
from likelynet.families.lognormal import LogitNormal, LogNormal, LogStudentT
from likelynet.families.multivariate_normal import MultivariateNormal
from likelynet.families.negative_binomial import NegativeBinomial
from likelynet.families.normal import Normal
from likelynet.families.ordinal import Ordinal
from likelynet.families.poisson import Poisson
from likelynet.families.registry import available, family, register
from likelynet.families.sinh_arcsinh import SinhArcsinh
from likelynet.families.spline import Spline
from likelynet.families.student_t import StudentT
from likelynet.families.tweedie import Tweedie
from likelynet.families.von_mises import VonMises
from likelynet.families.weibull import Weibull

__all__ = [
    "Asinh",
    "Bernoulli",
    "Beta",
    "BetaBinomial",
    "BetaShapes",
    "Binomial",
    "Blend",
    "Bounded",
    "Categorical",
    "Censored",
    "ComPoisson",
    "Custom",
    "Dirichlet",
    "Family",
    "FixedNormal",
    "Gamma",
    "GeneralisedExtremeValue",
    "GeneralisedPareto",
    "Grades",
    "Gumbel",
    "Inflated",
    "InflatedBeta",
    "InverseGaussian",
    "Joint",
    "Laplace",
    "Log",
    "LogNormal",
    "LogStudentT",
    "Logistic",
    "Logit",
    "LogitNormal",
    "Mixture",
    "MultivariateNormal",
    "NegativeBinomial",
    "Normal",
    "Ordinal",
    "Poisson",
    "Rescaled",
    "SinhArcsinh",
    "Spline",
    "StudentT",
    "Truncated",
    "Tweedie",
    "VonMises",
    "Weibull",
    "ZeroInflatedGamma",
    "ZeroInflatedLogNormal",
    "ZeroInflatedNegativeBinomial",
    "ZeroInflatedPoisson",
    "available",
    "family",
]

register(globals())
