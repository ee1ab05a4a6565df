"""What a report found, in words for someone who must decide."""

import math
from typing import Any

import numpy as np

from likelynet.diagnostics.explanations import Effect, Importance

_STEADY = 0.9  # the share of a curve's movement that goes one way, for it to be called rising or falling


def findings(scores: dict[str, Any], drivers: list[Importance], effects: list[Effect]) -> dict[str, str]:
    lines = {}
    if "auc" in scores:
        lines["Ranking"] = (
            f"Given one row with an outcome and one without, it rates the first higher {scores['auc']:.0%} of the time."
        )
    if np.isfinite(scores.get("concordance", np.nan)):
        lines["Ranking"] = (
            f"Given two rows, it tells which lasts longer {scores['concordance']:.0%} of the time."
        )
    sentences = [_course(effect) for effect in effects]
    others = [repr(str(one.feature)) for one in drivers[len(effects) : len(effects) + 5]]
    sentences += [f"It {'also ' * bool(effects)}relies on {', '.join(others)}."] if others else []
    return lines | {"Drivers": "\n".join(sentences) or "No column clearly helps the predictions."}


def _course(effect: Effect) -> str:
    curve = effect.quantiles.get(0.5, effect.mean).reshape(len(effect.values), -1)
    column, what, feature = 0, "the prediction", repr(str(effect.feature))
    if effect.classes:
        column = 1 if len(effect.classes) == 2 else int(np.ptp(curve, axis=0).argmax())
        what = f"the chance of {str(effect.classes[column])!r}"
    curve = curve[:, column]
    heights = [f"{own:.1%}" for own in curve] if effect.classes else _rounded(curve.tolist())
    places = _rounded(effect.values)
    change, low, high = curve[-1] - curve[0], curve.argmin(), curve.argmax()
    if not isinstance(effect.values[0], str) and abs(change) > _STEADY * abs(np.diff(curve)).sum():
        return (
            f"As {feature} goes from {places[0]} to {places[-1]}, {what} "
            f"{'rises' if change > 0 else 'falls'} from {heights[0]} to {heights[-1]}."
        )
    return (
        f"Where {feature} is {places[low]}, {what} is lowest ({heights[low]}). "
        f"Where it is {places[high]}, it is highest ({heights[high]})."
    )


def _rounded(values: list[Any]) -> list[str]:
    """Numbers to about a hundredth of their range, and dates without a time of midnight."""
    if not isinstance(values[0], float):
        return [str(own).removesuffix("T00:00:00") for own in values]
    span = np.ptp(values) or abs(values[0])
    decimals = max(0, math.ceil(1.5 - math.log10(span))) if 0 < span < math.inf else 0
    decimals *= any(own % 1 for own in values)
    comma = "," * (max(map(abs, values)) >= 1e4)  # none in a year
    return [f"{own:{comma}.{decimals}f}" for own in values]
