"""What a model relies on, and how its predictions move with a feature. Neither says what causes the target."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from likelynet.tabular import targets
from likelynet.tabular.inputs.features import evenly
from likelynet.tabular.inputs.table import Key, Table
from likelynet.tabular.scorers import unwrapped

_GRID, _MOST_CATEGORIES = 15, 12


class Importance(NamedTuple):
    """How much the NLL rises, in nats per row, when a feature's values are shuffled among the rows."""

    feature: Key
    nll_increase: float
    standard_error: float


@dataclass(frozen=True)
class Effect:
    """Predictions in the target's units when a feature is set to each of `values`, averaged over rows.

    For classes, `mean` has each class's probability, and there is no spread or quantile.
    """

    feature: Key
    values: list[Any]
    mean: np.ndarray
    stddev: np.ndarray | None
    quantiles: dict[float, np.ndarray]
    classes: list[Any]


def permutation_importance(
    model: Any, X: Any, y: Any, sample_weight: Any = None, *, rows: int = 3000, random_state: Any = 0
) -> list[Importance]:
    """The most important feature first, from at most `rows` rows. Features that copy each other share the credit."""
    table = Table(X)
    weight, rng = targets.as_weights(sample_weight, table.rows), np.random.default_rng(random_state)
    inner = unwrapped(model, table.take(np.arange(1)))[0]
    target = inner.encode_target(y, table.rows)

    def losses(data: Any, at: np.ndarray) -> np.ndarray:
        return -inner.predict_distribution(unwrapped(model, data)[1]).log_prob(target[at])

    # Each column costs a pass over all columns, so wide tables get fewer rows.
    sample = evenly(np.flatnonzero(weight), max(min(rows, 20_000_000 // table.width**2), min(rows, 100)))
    sample = sample[np.isfinite(losses(table.take(sample), sample))]
    base, shares = losses(table.take(sample), sample), weight[sample] / weight[sample].sum()
    read = inner.input_columns() if inner is model and table.names and inner.has_column_names else None
    found = []
    names: list[Any] = list(table.names or range(table.width))
    for column, name in enumerate(names):
        if read is None or name in read:
            rise = losses(table.take(sample, column, rng.permutation(sample)), sample) - base
            found.append(
                Importance(name, float(shares @ rise), float(np.linalg.norm(shares * (rise - shares @ rise))))
            )
    return sorted(found, key=lambda one: -one.nll_increase)


def feature_effect(
    model: Any, X: Any, feature: Key, quantiles: tuple[float, ...] = (0.05, 0.5, 0.95), *, rows: int = 100
) -> Effect:
    """The partial dependence of the mean, the standard deviation and some quantiles on one feature."""
    table = Table(X)
    column, sample = table.position(feature, "feature"), evenly(np.arange(table.rows), rows)
    donors, values = _typical_rows(table, column)
    inner, data = unwrapped(
        model, table.take(np.tile(sample, len(donors)), column, np.repeat(donors, len(sample)))
    )
    predictions = inner.predict_distribution(data)

    def averaged(per_row: np.ndarray) -> np.ndarray:
        return per_row.reshape(len(donors), len(sample), *per_row.shape[1:]).mean(1)

    if inner.predicts_classes:
        return Effect(
            feature, values, averaged(inner.probabilities(predictions)), None, {}, inner.classes_.tolist()
        )
    levels = quantiles if predictions.family.is_ordered else ()
    return Effect(
        feature,
        values,
        averaged(predictions.mean),
        averaged(predictions.stddev),
        {q: averaged(predictions.icdf(q)) for q in levels},
        [],
    )


def _typical_rows(table: Table, column: int) -> tuple[np.ndarray, list[Any]]:
    """Rows whose values span the column, and those values. Taking them from rows keeps the column's type."""
    kind = table.kind(column)
    if kind == "category":
        labels, codes = table.categories(column)
        distinct, first, counts = np.unique(codes, return_index=True, return_counts=True)
        common = np.argsort(-counts, kind="stable")[:_MOST_CATEGORIES]
        shown = np.asarray(table.column(column), dtype=object)
        return first[common], [
            "(missing)" if labels[distinct[k]] is None else str(shown[first[k]]) for k in common
        ]
    numbers = table.days(column) if kind == "date" else table.numbers([column])[:, 0]
    order = np.argsort(numbers)[: np.sum(~np.isnan(numbers))]
    if not len(order):
        raise ValueError(f"{table.describe(column)} is missing on every row")
    picks = order[np.linspace(0.02 * len(order), 0.98 * len(order) - 1, _GRID).round().astype(int).clip(0)]
    values, first = np.unique(numbers[picks], return_index=True)
    return picks[first], list(
        (values * 86_400).astype("datetime64[s]")
    ) if kind == "date" else values.tolist()
