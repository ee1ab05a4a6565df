"""Explain what a fitted model predicts for some rows."""

from typing import Any

import numpy as np

from likelynet.data.dataset import Features
from likelynet.data.messages import listed, quoted
from likelynet.data.schema import Column
from likelynet.models.fitted import Fitted
from likelynet.models.shapley import BACKGROUND_ROWS, Explanation, cells_of, shapley_values
from likelynet.numerics.samples import evenly

MOST_COLUMNS = 1000  # the work for one row grows with the square of this


def explain(
    fitted: Fitted,
    features: Features,
    background: Features | None = None,
    *,
    label: Any = None,
    quantile: float | None = None,
    spread: bool = False,
) -> Explanation:
    schema, cells = fitted.schema, cells_of(features)
    columns, has_classes = (*schema.numeric, *schema.labelled), schema.target.has_classes
    if len(columns) > MOST_COLUMNS:
        raise ValueError(f"the model has {len(columns):,} columns, and explain takes up to {MOST_COLUMNS:,}")
    if (quantile is not None) + spread > (not has_classes) or not (quantile is None or 0 < quantile < 1):
        raise ValueError(
            "give quantile= (between 0 and 1) or spread=True, not both, and only for a target of numbers"
        )
    ordinary = fitted.background if background is None else evenly(cells_of(background), 4 * BACKGROUND_ROWS)
    if ordinary is None or not len(ordinary):
        raise ValueError(
            "this model holds no ordinary rows to compare with; give some as background=, or fit it again"
        )

    def answers(features: Features) -> np.ndarray:
        if has_classes:
            return fitted.probabilities(fitted.predictions(features))
        if quantile is None and not spread:
            return fitted.mean(features).reshape(features.rows, -1)
        predictions = fitted.predictions(features).with_uncertainty()
        return (predictions.stddev if spread else predictions.icdf(quantile)).reshape(features.rows, -1)

    own = answers(features)
    if not np.isfinite(own).all():
        raise ValueError(
            f"under {fitted.family.name} this is not finite, so explain a median instead: quantile=0.5"
        )
    chosen, names = _chosen(fitted, own, label)

    def answer(cells: np.ndarray, rows: np.ndarray) -> np.ndarray:
        numbers, codes = np.split(cells, [len(schema.numeric)], 1)
        exposure = None if features.exposure is None else features.exposure[rows]
        mixed = Features(
            numbers, codes.astype(np.int64), exposure, lambda _: "a mix of a row with an ordinary one"
        )
        return answers(mixed)[np.arange(len(rows)), chosen[rows]]

    values, base = shapley_values(answer, cells, ordinary)
    what = (
        "probability"
        if has_classes
        else "spread"
        if spread
        else "mean"
        if quantile is None
        else f"{quantile:g} quantile"
    )
    order = np.argsort([schema.inputs.index(column.name) for column in columns]).astype(int)
    shown = np.array([[_shown(columns[k], value) for value in cells[:, k]] for k in order], dtype=object)
    return Explanation(
        values[:, order],
        base,
        [columns[k].name for k in order],
        cells[:, order],
        shown.T.reshape(values.shape),
        [f"{what} of {names[k]}" for k in chosen],
    )


def _chosen(fitted: Fitted, answers: np.ndarray, label: Any) -> tuple[np.ndarray, list[str]]:
    """For each row, which class or target is explained; and the names of them all."""
    target, count = fitted.schema.target, answers.shape[1]
    known = target.ranked_classes if target.form == "classes" else target.names
    names = [
        str(own) for own in (known if len(known) == count else range(count) if count > 1 else ["the target"])
    ]
    if label is not None:
        if str(label) not in names:
            raise ValueError(
                f"there is no class or target {quoted(str(label))}; the model has {listed(names)}"
            )
        return np.full(len(answers), names.index(str(label))), names
    if count > 1 and target.form != "classes":
        raise ValueError(f"the model has several targets; name one of {listed(names)} as label=")
    return answers.argmax(1) if count > 2 else np.full(len(answers), count - 1), names


def _shown(column: Column, value: float) -> str:
    if column.kind == "label":
        return (*column.labels, "(other)", "(missing)")[int(value)]
    return "(missing)" if np.isnan(value) else column.show(value)
