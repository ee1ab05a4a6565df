"""The families. Importing one here registers it."""

# ruff: noqa: F401
from likelynet.families.bernoulli import Bernoulli
from likelynet.families.beta import Beta, BetaShapes
from likelynet.families.categorical import Categorical
from likelynet.families.core.family import Family
from likelynet.families.fixed_normal import FixedNormal
from likelynet.families.gamma import Gamma
from likelynet.families.normal import Normal
from likelynet.families.registry import available, family, register

register(globals())
