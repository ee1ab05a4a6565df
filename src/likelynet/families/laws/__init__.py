"""Distributions of one number, given their parameters: moments, tails, quantiles, draws and CRPS."""

from likelynet.families.laws.arrays import special
from likelynet.families.laws.law import Law, MixtureLaw, SteppedLaw

__all__ = ["Law", "MixtureLaw", "SteppedLaw", "special"]
