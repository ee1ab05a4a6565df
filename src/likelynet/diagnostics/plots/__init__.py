"""Each plot returns a Matplotlib figure, and draws on `ax` if it is given one.

A `distribution` is `model.predict_distribution(X)` or a PyTorch user's `family.distribution(raw)`.
"""

from likelynet.diagnostics.plots.answers import averages, survival, survival_by_risk, waterfall
from likelynet.diagnostics.plots.calibration import coverage, pit_histogram, reliability, rootogram, worm
from likelynet.diagnostics.plots.curves import centiles, effect_curve
from likelynet.diagnostics.plots.model import effect, importance, leaderboard, training_curve
from likelynet.diagnostics.plots.rows import density, intervals

__all__ = [
    "averages",
    "centiles",
    "coverage",
    "density",
    "effect",
    "effect_curve",
    "importance",
    "intervals",
    "leaderboard",
    "pit_histogram",
    "reliability",
    "rootogram",
    "survival",
    "survival_by_risk",
    "training_curve",
    "waterfall",
    "worm",
]
