"""Plots of how a model was chosen and trained, and of what it has learnt."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from likelynet.diagnostics.explanations import Effect, Importance
from likelynet.diagnostics.plots.style import BLUE, GREEN, GREY, LINE, ORANGE, PINK, as_text, axes, finish

_MOST_BARS = 12


def _bars(ax: Axes, names: list[str], values: list[float], errors: list[float], colours: Any) -> None:
    ax.barh(range(len(names)), values, xerr=errors, color=colours, alpha=0.75, error_kw={"linewidth": 1})
    ax.set_yticks(range(len(names)), names, fontsize="small")
    ax.set_ylim(max(len(names), 4) - 0.4, -0.6)
    ax.locator_params("x", nbins=5)


def leaderboard(model: Any, ax: Axes | None = None) -> Figure:
    """How far each family was behind the best on held-out rows, with one standard error."""
    rows, ax = [row for row in model.leaderboard_ if row["behind"] < 1e6][:_MOST_BARS], axes(ax)
    names = [("✓ " if row["chosen"] else "") + as_text(row["family"], 42) for row in rows]
    _bars(ax, names, [row["behind"] for row in rows], [row["standard_error"] for row in rows], BLUE)
    # The best family's bar has no length, so each also gets a dot.
    colours = [ORANGE if row["chosen"] else BLUE for row in rows]
    ax.scatter([row["behind"] for row in rows], range(len(rows)), color=colours, zorder=3, clip_on=False)
    ax.set_xlim(left=0)
    ax.tick_params("y", labelsize="x-small")
    return finish(ax, "Families compared", "NLL behind the best", "", legend=False)


def training_curve(model: Any, ax: Axes | None = None) -> Figure:
    """The NLL by step, and the step whose weights were kept."""
    history, ax = model.history_, axes(ax)
    ax.plot(history["step"], history["training_nll"], color=GREY, label="training")
    ax.plot(history["step"], history["validation_nll"], color=ORANGE, label="held out")
    ax.plot(history["step"], history["calibrated_nll"], color=BLUE, label="held out, calibrated")
    ax.axvline(model.held_out_["best_step"], label="kept", **LINE)
    return finish(ax, "Training", "step", "NLL")


def importance(importances: list[Importance], ax: Axes | None = None) -> Figure:
    """The first dozen of `permutation_importance`, with one standard error.

    Examples:
        >>> figure = ln.plots.importance(ln.diagnostics.permutation_importance(model, table, table["food_share"]))
    """
    shown, ax = importances[:_MOST_BARS], axes(ax)
    _bars(
        ax,
        [as_text(one.feature) for one in shown],
        [one.nll_increase for one in shown],
        [one.standard_error for one in shown],
        BLUE,
    )
    return finish(ax, "Importance", "rise in NLL when shuffled", "", legend=False)


def effect(effect: Effect, ax: Axes | None = None, *, name: str = "target") -> Figure:
    """A `feature_effect`: the mean, the median and the outer quantiles, or the commonest classes' probabilities.

    Examples:
        >>> figure = ln.plots.effect(ln.diagnostics.feature_effect(model, table, "income"))
    """
    ax, is_category = axes(ax), isinstance(effect.values[0], str)
    at, style = (np.arange(len(effect.values)), "o") if is_category else (np.array(effect.values), "-")
    if effect.classes:
        columns = np.argsort(-effect.mean.mean(0))[:4] if len(effect.classes) > 2 else [1]
        for k, colour in zip(columns, (BLUE, ORANGE, GREEN, PINK), strict=False):
            ax.plot(at, effect.mean[:, k], style, color=colour, label=as_text(effect.classes[k]))
    else:
        curves = {
            level: values.reshape(len(at), -1)[:, 0] for level, values in sorted(effect.quantiles.items())
        }
        if len(curves) > 1:
            (low, lower), *_, (high, upper) = curves.items()
            band: Any = ax.vlines if is_category else ax.fill_between
            band(
                at,
                lower,
                upper,
                color=BLUE,
                alpha=0.2,
                linewidth=8 * is_category,
                label=f"{100 * low:g}% to {100 * high:g}%",
            )
        if 0.5 in curves:
            ax.plot(at, curves[0.5], style, color=BLUE, label="median")
        if np.isfinite(effect.mean).any():
            line = ("x" if is_category else "--") if curves else style
            ax.plot(
                at,
                effect.mean.reshape(len(at), -1)[:, 0],
                line,
                color=ORANGE if curves else BLUE,
                label="mean",
            )
    if is_category:
        ax.set_xticks(at, [as_text(value, 12) for value in effect.values])
        ax.margins(x=0.15)
    elif at.dtype.kind == "f":
        ax.ticklabel_format(axis="x", scilimits=(-3, 4), useMathText=True)
    if at.dtype.kind == "M" or (is_category and sum(len(value[:12]) + 1 for value in effect.values) > 36):
        ax.tick_params("x", labelrotation=45, labelsize="small")
    feature = as_text(effect.feature)
    labels = ax.get_legend_handles_labels()[1]
    height = "probability" if effect.classes else as_text(name)
    if len(labels) == 1:  # a legend's only dot could be taken for a point
        height = f"chance of {labels[0]}" if effect.classes else f"{labels[0]} {height}"
    return finish(ax, f"Effect of {feature}", feature, height, legend=len(labels) > 1)
