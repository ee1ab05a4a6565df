"""Plots for someone who must decide: of single rows, of survival, and of averages."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import stats

from likelynet.diagnostics.outcomes import Outcomes
from likelynet.diagnostics.plots.style import BAND, BLUE, GREY, LINE, ORANGE, as_text, axes, finish
from likelynet.models.shapley import Explanation
from likelynet.numerics.samples import evenly

_MOST_STEPS, _MOST_CURVES, _MOST_PERIODS = 9, 8, 40


def waterfall(explanation: Explanation, row: int = 0, ax: Axes | None = None) -> Figure:
    """One row of `model.explain(X)`: from the ordinary prediction to this row's, by each column's contribution.

    Examples:
        >>> figure = ln.plots.waterfall(model.explain(table[:1]))
    """
    values, base, ax = explanation.values[row], explanation.base_values[row], axes(ax)
    shown, rest = np.split(np.argsort(-abs(values), kind="stable"), [_MOST_STEPS])
    names = [
        f"{as_text(explanation.feature_names[k], 20)} = {as_text(explanation.display_data[row, k], 14)}"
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


def averages(
    distribution: Any, y: Any = None, ax: Axes | None = None, *, name: str = "target", dates: Any = None
) -> Figure:
    """Predicted against actual averages, for the tenths of the rows by their mean, or for periods of `dates`.

    A bar spans two standard errors of the difference, each way.

    Examples:
        >>> figure = ln.plots.averages(model.predict_distribution(table), table["food_share"])
    """
    outcomes, ax = Outcomes.of(distribution, y), axes(ax)
    mean, value, weight = outcomes.mean, outcomes.value, outcomes.weight
    if dates is None:
        groups = np.array_split(np.argsort(mean, kind="stable"), min(10, len(mean)))
        at = np.arange(1, len(groups) + 1)
    else:
        dates = np.asarray(dates, "datetime64[s]")
        order = np.argsort(dates, kind="stable")[: np.sum(~np.isnat(dates))]
        groups = np.array_split(order, min(_MOST_PERIODS, len(order) // 5 + 1)) if len(order) else []
        at = dates[[rows[len(rows) // 2] for rows in groups]]
        ax.tick_params("x", labelrotation=45, labelsize="small")
    shares = [(rows, weight[rows] / weight[rows].sum()) for rows in groups]
    errors = [2 * np.linalg.norm(own * (value[rows] - mean[rows])) for rows, own in shares]
    ax.plot(at, [own @ mean[rows] for rows, own in shares], color=BLUE, label="predicted")
    actual = [own @ value[rows] for rows, own in shares]
    ax.errorbar(at, actual, errors, fmt="o", color=ORANGE, markersize=3, elinewidth=0.7, label="actual")
    title, along = ("Predicted and actual", "tenth of the rows") if dates is None else ("Over time", "")
    return finish(ax, title, along, f"average {as_text(name)}")
