"""Plots that answer a question about particular rows."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import stats

from likelynet.diagnostics.outcomes import Outcomes
from likelynet.diagnostics.plots.style import BAND, BLUE, GREY, LINE, ORANGE, as_text, axes, finish
from likelynet.models.shapley import Explanation
from likelynet.numerics.samples import evenly

_MOST_STEPS, _MOST_CURVES = 9, 8


def waterfall(explanation: Explanation, row: int = 0, ax: Axes | None = None) -> Figure:
    """One row of `model.explain(X)`: from the ordinary prediction to this row's, by each column's contribution.

    Examples:
        >>> figure = ln.plots.waterfall(model.explain(table[:1]))
    """
    values, base, ax = explanation.values[row], explanation.base_values[row], axes(ax)
    shown, rest = np.split(np.argsort(-abs(values), kind="stable"), [_MOST_STEPS])
    names = [
        f"{as_text(explanation.feature_names[k], 20)} = {as_text(explanation.data[row, k], 14)}"
        for k in shown
    ]
    steps = np.append(values[shown], [values[rest].sum()] * bool(len(rest)))
    bars = ax.barh(
        range(len(steps)), steps, left=base + steps.cumsum() - steps, color=np.where(steps > 0, ORANGE, BLUE)
    )
    ax.bar_label(bars, [f"{step:+.3g}" for step in steps], fontsize="x-small", padding=2)
    ax.set_yticks(range(len(steps)), [*names, f"{len(rest)} other columns"][: len(steps)], fontsize="small")
    ax.axvline(base, **LINE)
    ax.use_sticky_edges = False
    ax.margins(x=0.25)
    ax.invert_yaxis()
    title = f"From {base:.4g} to {base + values.sum():.4g}"
    return finish(ax, title, as_text(explanation.subject[row], 50), "", legend=False)


def survival(model: Any, X: Any, ax: Axes | None = None) -> Figure:
    """The survival curves of the first eight rows of X. They are dashed beyond the training rows' follow-up."""
    curves, ax = model.predict_survival(X), axes(ax)
    for (row,), curve in curves.filter(curves["row"] < _MOST_CURVES).group_by("row", maintain_order=True):
        seen = curve.filter(~curve["beyond_follow_up"])
        (line,) = ax.plot(seen["time"], seen["survival"], label=f"row {row}")
        ax.plot(
            curve["time"][len(seen) - 1 :], curve["survival"][len(seen) - 1 :], "--", color=line.get_color()
        )
    ax.axvspan(model.fitted_.follow_up, curves["time"].max(), label="beyond the follow-up", **BAND)
    ax.set_ylim(0, 1.02)
    return finish(ax, "Survival", "time", "chance of lasting longer")


def survival_by_risk(distribution: Any, y: Any = None, ax: Axes | None = None) -> Figure:
    """Predicted survival against Kaplan and Meier's estimate, for the thirds of the rows by predicted median.

    `y` is (rows, 2): a time and then that time again if it was observed, or inf if it was censored.
    """
    outcomes, ax = Outcomes.of(distribution, y).sample(6000), axes(ax)
    bounds, order = outcomes.target.numpy(), np.argsort(outcomes.predictions.median, kind="stable")
    times = np.linspace(min(bounds[:, 0].min(), 0), bounds[:, 0].max(), 40)
    thirds = zip(
        np.array_split(order, 3), (ORANGE, GREY, BLUE), ("shortest", "middle", "longest"), strict=True
    )
    for rows, colour, name in (own for own in thirds if len(own[0])):
        data = stats.CensoredData.right_censored(bounds[rows, 0], np.isinf(bounds[rows, 1]))
        watched, some = times[times <= bounds[rows, 0].max()], outcomes.predictions[evenly(rows, 200)]
        ax.step(watched, stats.ecdf(data).sf.evaluate(watched), where="post", color=colour, alpha=0.5)
        ax.plot(times, [some.sf(time).mean() for time in times], color=colour, label=f"{name} third")
    ax.set_ylim(0, 1.02)
    return finish(ax, "Survival, predicted and seen", "time", "share still going")
