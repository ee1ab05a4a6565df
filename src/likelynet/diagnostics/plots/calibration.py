"""Plots of whether targets fall where the distributions say. Grey bands hold 95% of what chance would give."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import special

from likelynet.diagnostics.outcomes import Outcomes
from likelynet.diagnostics.plots.style import BAND, BLUE, GREEN, LINE, ORANGE, PINK, as_text, axes, finish
from likelynet.diagnostics.verdicts import calibration_bins
from likelynet.numerics.samples import weighted_quantiles

_MOST_BARS = 30
_ROOTOGRAM_ROWS = 4000


def _chance(share: Any, count: float) -> Any:
    return 1.96 * np.sqrt(share * (1 - share) / count)


def pit_histogram(distribution: Any, y: Any = None, ax: Axes | None = None, *, bins: int = 20) -> Figure:
    """Flat if the distributions are right. A U means that they are too narrow, and a hump too wide.

    Examples:
        >>> figure = ln.plots.pit_histogram(model.predict_distribution(table), table["food_share"])
    """
    (pit, shares, count), ax = Outcomes.of(distribution, y).pooled, axes(ax)
    ax.hist(pit, bins, range=(0, 1), weights=shares * bins, color=BLUE, alpha=0.75, edgecolor="white")
    ax.axhspan(
        max(1 - bins * _chance(1 / bins, count), 0),
        1 + bins * _chance(1 / bins, count),
        label="chance",
        **BAND,
    )
    ax.axhline(1, **LINE)
    ax.margins(x=0, y=0.2)
    return finish(ax, "PIT histogram", "predicted probability of a smaller target", "relative frequency")


def worm(distribution: Any, y: Any = None, ax: Axes | None = None) -> Figure:
    """A normal Q–Q plot of the quantile residuals, with its diagonal laid flat (van Buuren and Fredriks, 2001).

    Examples:
        >>> figure = ln.plots.worm(model.predict_distribution(table), table["food_share"])
    """
    (pit, shares, count), ax = Outcomes.of(distribution, y).pooled, axes(ax)
    reach = special.ndtri(1 - 1 / max(count, 4))
    scores = np.linspace(-reach, reach, int(min(count, 150)) + 2)
    levels = special.ndtr(scores)
    residuals = special.ndtri(weighted_quantiles(pit, levels, shares)).clip(-8, 8)
    band = _chance(levels, count) / (np.exp(-(scores**2) / 2) / np.sqrt(2 * np.pi))
    ax.fill_between(scores, -band, band, label="chance", **BAND)
    ax.axhline(0, **LINE)
    ax.plot(scores, residuals - scores, "o", color=BLUE, markersize=3)
    return finish(ax, "Worm plot", "expected residual (normal score)", "observed − expected")


def coverage(distribution: Any, y: Any = None, ax: Axes | None = None) -> Figure:
    """The share of targets inside each central interval, against its level.

    Examples:
        >>> figure = ln.plots.coverage(model.predict_distribution(table), table["food_share"])
    """
    (pit, shares, count), ax = Outcomes.of(distribution, y).pooled, axes(ax)
    levels = np.linspace(0, 1, 51)
    covered = [shares @ (np.abs(pit - 0.5) <= level / 2) for level in levels]
    ax.fill_between(
        levels, levels - _chance(levels, count), levels + _chance(levels, count), label="chance", **BAND
    )
    ax.plot([0, 1], [0, 1], **LINE)
    ax.plot(levels, covered, color=BLUE, label="observed")
    return finish(ax, "Coverage", "level of the interval", "share of targets covered")


def rootogram(distribution: Any, y: Any = None, ax: Axes | None = None) -> Figure:
    """For counts: bars of observed frequency hang from the expected ones, and should end near zero."""
    outcomes, ax = Outcomes.of(distribution, y).sample(_ROOTOGRAM_ROWS), axes(ax)
    value, weight = outcomes.value, outcomes.weight / outcomes.weight.mean()
    if value.ndim > 1 or not outcomes.predictions.distribution.law.domain.discrete:
        raise ValueError(
            f"a rootogram is for counts, not {outcomes.predictions.family.name}; use pit_histogram"
        )
    low, high = np.quantile(value, [0.005, 0.985], method="nearest")
    step = np.ceil((high - low + 1) / _MOST_BARS)
    edges = np.arange(low - 1, high + step, step)
    expected = np.sqrt(np.diff([outcomes.predictions.cdf(edge) @ weight for edge in edges]).clip(0))
    seen, middles = np.sqrt(np.histogram(value, edges + 0.5, weights=weight)[0]), edges[1:] - (step - 1) / 2
    ax.bar(middles, seen, 0.85 * step, expected - seen, color=BLUE, alpha=0.6, label="observed")
    ax.plot(middles, expected, "o-", color=ORANGE, markersize=3, label="expected")
    ax.axhspan(-0.98, 0.98, label="chance", **BAND)
    ax.axhline(0, **LINE)
    ax.use_sticky_edges = False
    ax.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    return finish(ax, "Rootogram", "count", "√frequency")


def reliability(distribution: Any, y: Any = None, ax: Axes | None = None, *, classes: Any = None) -> Figure:
    """How often a class occurs against its predicted probability, for the commonest four.

    `y` holds class indices or, given `classes` (a classifier's `classes_`), labels.
    """
    if classes is not None:
        classes = getattr(distribution, "classes", None) or classes  # a model's own are in the family's order
    if classes is not None and y is not None and np.ndim(y) == 1:
        index = {label: k for k, label in enumerate(list(classes))}
        y = [index.get(label, -1) for label in np.asarray(y).tolist()]
    outcomes, ax = Outcomes.of(distribution, y), axes(ax)
    (chances, occurred), bins = outcomes.class_chances, int(np.clip(len(outcomes) / 60, 3, 12))
    names = list(range(max(chances.shape[1], 2)) if classes is None else classes)[-chances.shape[1] :]
    ax.plot([0, 1], [0, 1], **LINE)
    for k, colour in zip(np.argsort(-chances.mean(0)), (BLUE, ORANGE, GREEN, PINK), strict=False):
        _, chance, frequency, error = calibration_bins(chances[:, k], occurred[:, k], outcomes.weight, bins)
        ax.errorbar(
            chance,
            frequency,
            1.96 * error,
            fmt="o-",
            color=colour,
            markersize=3,
            elinewidth=0.7,
            label=as_text(names[k]),
        )
    return finish(ax, "Reliability", "predicted probability", "observed frequency")
