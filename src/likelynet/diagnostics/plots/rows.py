"""Plots of single rows' predictions."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from likelynet.diagnostics.outcomes import Outcomes, as_predictions
from likelynet.diagnostics.plots.style import BLUE, GREY, ORANGE, as_text, axes, finish
from likelynet.models.predictions import Predictions

_MOST_STEMS = 80


def _require_one_number(predictions: Predictions) -> None:
    if predictions.distribution.event_shape or predictions.family.has("unordered"):
        raise ValueError(f"this plot is for a target of one number, not {predictions.family.name}")


def intervals(
    distribution: Any,
    y: Any = None,
    ax: Axes | None = None,
    *,
    level: float = 0.9,
    rows: int = 150,
    name: str = "target",
) -> Figure:
    """Some rows, sorted by their predicted median, each with its interval and its target.

    Examples:
        >>> figure = ln.plots.intervals(model.predict_distribution(table), table["food_share"])
    """
    outcomes, ax = Outcomes.of(distribution, y).sample(rows), axes(ax)
    _require_one_number(outcomes.predictions)
    median = outcomes.predictions.median
    order, at = np.argsort(median, kind="stable"), np.arange(1, len(median) + 1)
    lower, upper, value = (
        values[order] for values in (*outcomes.predictions.interval(level), outcomes.value)
    )
    ax.vlines(at, lower, upper, color=BLUE, alpha=0.25, linewidth=1.5, label=f"{100 * level:g}% interval")
    ax.plot(at, median[order], color=BLUE, label="median")
    outside = (value < lower) | (value > upper)
    ax.plot(at[~outside], value[~outside], "o", color="black", markersize=2, label="target")
    ax.plot(at[outside], value[outside], "x", color=ORANGE, markersize=4, label="target outside")
    if (censored := np.isnan(value)).any():
        bounds = outcomes.target.numpy()[order]
        above = censored & np.isfinite(bounds[:, 0])
        ax.plot(at[above], bounds[above, 0], "^", color=GREY, markersize=2.5, label="censored: at least")
        if (below := censored & ~above).any():
            ax.plot(at[below], bounds[below, -1], "v", color=GREY, markersize=2.5, label="censored: at most")
    if lower.min() > 0 and upper.max() > 30 * np.median(lower) and not (value <= 0).any():
        ax.set_yscale("log")
    elif lower.min() == 0 and np.median(upper) >= 1 and upper.max() > 20 * np.median(upper):
        ax.set_yscale("symlog", linthresh=1)
    ax.margins(y=0.1)
    ax.legend(fontsize="x-small", loc="upper left", ncols=2, framealpha=0.8, edgecolor="none")
    return finish(ax, "Predictions and targets", "rows, by predicted median", as_text(name), legend=False)


def density(
    distribution: Any,
    row: int = 0,
    ax: Axes | None = None,
    *,
    target: float | None = None,
    name: str = "target",
) -> Figure:
    """One row's predictive density. Stems are the probabilities of exact values.

    Examples:
        >>> figure = ln.plots.density(model.predict_distribution(table), row=0)
    """
    one, ax = as_predictions(distribution)[row], axes(ax)
    _require_one_number(one)
    domain, (low, high) = one.distribution.law.domain, (end.item() for end in one.interval(0.99))
    if domain.discrete:
        points = np.unique(np.linspace(max(low - 1, domain.lower), high + 1, _MOST_STEMS).round())
        ax.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    else:
        points, margin = np.array(domain.atoms), 0.1 * (high - low)
        grid = np.linspace(max(low - margin, domain.lower), min(high + margin, domain.upper), 302)[1:-1]
        heights = np.exp(one.log_prob(grid[:, None, None]).ravel())
        ax.fill_between(grid, heights, color=BLUE, alpha=0.25, linewidth=0)
        ax.plot(grid, heights, color=BLUE, label="density")
    if len(points):
        masses = np.exp(one.log_prob(points[:, None, None]).ravel())
        ax.vlines(points, 0, masses, color=BLUE)
        ax.plot(points, masses, "o", color=BLUE, markersize=4, label="probability")
    if target is not None and np.isfinite(target):
        ax.axvline(target, color=ORANGE, linestyle="--", label="target")
    ax.set_ylim(bottom=0)
    measure = "probability" if domain.discrete else "density or probability" if len(points) else "density"
    return finish(ax, "One row's distribution", as_text(name), measure)
