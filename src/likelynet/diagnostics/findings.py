"""What a report found, in words for someone who must decide."""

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
    sentences = [f"{str(effect.feature)!r}: {_course(effect)}." for effect in effects]
    others = [repr(str(one.feature)) for one in drivers[len(effects) : len(effects) + 5]]
    sentences += [f"{'Less so' if effects else 'It relies on'}: {', '.join(others)}."] if others else []
    return lines | {"Drivers": "\n".join(sentences) or "No column clearly helps the predictions."}


def _course(effect: Effect) -> str:
    curve, what, form = (
        effect.quantiles.get(0.5, effect.mean).reshape(len(effect.values), -1),
        "the prediction",
        "{:,.4g}",
    )
    column = 0
    if effect.classes:
        column = 1 if len(effect.classes) == 2 else int(np.ptp(curve, axis=0).argmax())
        what, form = f"the chance of {str(effect.classes[column])!r}", "{:.1%}"
    curve = curve[:, column]

    def at(k: Any) -> str:
        value = effect.values[k]
        shown = f"{value:,.6g}" if isinstance(value, float) else str(value).removesuffix("T00:00:00")
        return f"{f'{curve[k]:,.0f}' if abs(curve[k]) >= 1000 else form.format(curve[k])} at {shown}"

    change = curve[-1] - curve[0]
    if not isinstance(effect.values[0], str) and abs(change) > _STEADY * abs(np.diff(curve)).sum():
        return f"{what} {'rises' if change > 0 else 'falls'} with it, from {at(0)} to {at(-1)}"
    return f"{what} ranges from {at(curve.argmin())} to {at(curve.argmax())}"
