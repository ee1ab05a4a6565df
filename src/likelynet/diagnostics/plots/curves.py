"""Plots of a linear model's curves."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from likelynet.diagnostics.plots.style import BLUE, GREEN, ORANGE, PINK, as_text, axes, finish


def _target(model: Any) -> str:
    return as_text(", ".join(model.schema_.target.names) or "target")


def effect_curve(model: Any, column: str, ax: Axes | None = None, **options: Any) -> Figure:
    """A `GLM`'s `effect_curve`, which takes the options, with its confidence band. At most four classes are drawn.

    Examples:
        >>> figure = ln.plots.effect_curve(model, "income")
    """
    table, ax, name = model.effect_curve(column, **options), axes(ax), as_text(column)
    curves = table.groupby("of", sort=False) if "of" in table else [("", table)]
    for (label, own), colour in zip(curves, (BLUE, ORANGE, GREEN, PINK), strict=False):
        if isinstance(own.index[0], str):
            errors = [own["estimate"] - own["lower"], own["upper"] - own["estimate"]]
            ax.errorbar(
                np.arange(len(own)), own["estimate"], errors, fmt="o", color=colour, label=as_text(label)
            )
            ax.set_xticks(np.arange(len(own)), [as_text(one, 12) for one in own.index])
        else:
            ax.fill_between(own.index, own["lower"], own["upper"], color=colour, alpha=0.2, linewidth=0)
            ax.plot(own.index, own["estimate"], color=colour, label=as_text(label))
    what = options.get("parameter") or ("probability" if model.predicts_classes else f"mean {_target(model)}")
    title = f"Effect of {name}, with its {100 * options.get('level', 0.95):g}% band"
    return finish(ax, title, name, what, legend="of" in table)


def centiles(model: Any, column: str, ax: Axes | None = None, **options: Any) -> Figure:
    """A `GLM`'s `centiles`, which takes the options, as a reference chart.

    Examples:
        >>> figure = ln.plots.centiles(model, "income")
    """
    table, ax = model.centiles(column, **options), axes(ax)
    for level, values in table.items():
        ax.plot(table.index, values, color=BLUE, linewidth=2 if level == 0.5 else 1)
        ax.annotate(f" {100 * level:g}", (table.index[-1], values.iloc[-1]), fontsize="small", va="center")
    return finish(ax, "Centiles", as_text(column), _target(model), legend=False)
