"""What a model relies on, and how its predictions move with a feature. Neither says what causes the target."""

import dataclasses
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from likelynet.data.columns import as_numbers, read_labels, read_values, time_zone_of
from likelynet.data.dataset import Dataset
from likelynet.data.observations import Roles
from likelynet.data.reading import find_inputs, read_features, source_for
from likelynet.data.schema import Column
from likelynet.data.source import as_source
from likelynet.data.table import Key, Table
from likelynet.data.tidy import converted
from likelynet.models.model import Model
from likelynet.models.predictions import Predictions
from likelynet.models.scorers import unwrapped
from likelynet.numerics.samples import evenly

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


def known_rows(model: Any, X: Any, roles: Roles) -> tuple[Table, Dataset]:
    """The rows that count: as they were given, and as the model, which may be inside a Pipeline, reads them."""
    inner, data = unwrapped(model, X)
    dataset = inner.read(data, roles)
    return dataset.observed.table if data is X else as_source(X).whole.take(dataset.observed.kept), dataset


def _predict(model: Any, table: Table) -> Predictions:
    """Without warnings, as these rows are made up."""
    inner, data = unwrapped(model, table if isinstance(model, Model) else table.native)
    features = read_features(inner.schema_, as_source(data).whole)
    inner.fitted_.check_features(features)
    return inner.fitted_.predictions(features)


def permutation_importance(
    model: Any, X: Any, y: Any, sample_weight: Any = None, *, rows: int = 3000, random_state: Any = 0
) -> list[Importance]:
    """The most important feature first, from at most `rows` rows. Features that copy each other share the credit.

    Examples:
        >>> ln.diagnostics.permutation_importance(model, table, table["food_share"])[0].feature
        'income'
    """
    return importances(model, *known_rows(model, X, Roles(y, sample_weight)), rows, random_state)


def importances(model: Any, table: Table, dataset: Dataset, rows: int, random_state: Any) -> list[Importance]:
    rng, is_bare = np.random.default_rng(random_state), isinstance(model, Model)
    columns = sorted(set(find_inputs(model.schema_, table).tolist())) if is_bare else range(table.width)
    # Each column costs a pass over all columns, so wide tables get fewer rows.
    sample = evenly(np.arange(table.rows), max(min(rows, 20_000_000 // table.width**2), min(rows, 100)))
    table, target = (
        converted(model.schema_, table.take(sample)) if is_bare else table.take(sample),
        dataset.target[sample],
    )
    base = -_predict(model, table).log_prob(target)
    usable = np.flatnonzero(np.isfinite(base))
    shares, found = dataset.weight[sample][usable] / dataset.weight[sample][usable].sum(), []
    for column in columns:
        rise = (
            -_predict(model, table.mixed(usable, column, rng.permutation(usable))).log_prob(target[usable])
            - base[usable]
        )
        name = column if table.keys is None else table.keys[column]
        found.append(
            Importance(name, float(shares @ rise), float(np.linalg.norm(shares * (rise - shares @ rise))))
        )
    return sorted(found, key=lambda one: -one.nll_increase)


def feature_effect(
    model: Any,
    X: Any,
    feature: Key,
    quantiles: tuple[float, ...] = (0.05, 0.5, 0.95),
    *,
    rows: int = 100,
    above: float | None = None,
) -> Effect:
    """The partial dependence of the mean, the standard deviation and some quantiles on one feature.

    With `above`, it is that of the chance of a larger target. A date stands for the days around it, so that a
    weekly or daily pattern averages out.

    Examples:
        >>> ln.diagnostics.feature_effect(model, table, "area").mean.shape
        (3,)
    """
    is_bare = isinstance(model, Model)
    table = (source_for(model.schema_, X) if is_bare else as_source(X)).whole
    column, sample = table.position(feature, "feature"), evenly(np.arange(table.rows), rows)
    known = dict(zip(find_inputs(model.schema_, table), model.schema_.needed, strict=True)) if is_bare else {}
    donors, values = _typical_rows(table, column, known.get(column, Column(table.names[column])), len(sample))
    each = np.broadcast_to(donors, (len(donors), len(sample))).ravel()
    predictions = _predict(model, table.mixed(np.tile(sample, len(donors)), column, each))
    inner = unwrapped(model, table.take(slice(1)).native)[0]

    def averaged(per_row: np.ndarray) -> np.ndarray:
        return per_row.reshape(len(donors), len(sample), *per_row.shape[1:]).mean(1)

    if inner.predicts_classes:
        probabilities = inner.fitted_.probabilities(predictions)[:, list(inner.schema_.target.ranks)]
        return Effect(feature, values, averaged(probabilities), None, {}, inner.classes_.tolist())
    if above is not None:
        chance, sides = (
            averaged(predictions.sf(above)),
            [f"a target {side} {above:,g}" for side in ("up to", "above")],
        )
        return Effect(feature, values, np.stack([1 - chance, chance], -1), None, {}, sides)
    levels = quantiles if not predictions.family.has("unordered") else ()
    return Effect(
        feature,
        values,
        averaged(predictions.mean),
        averaged(predictions.stddev),
        {q: averaged(predictions.icdf(q)) for q in levels},
        [],
    )


def _typical_rows(table: Table, position: int, column: Column, repeats: int) -> tuple[np.ndarray, list[Any]]:
    """Rows whose values span the column, and those values. Taking them from rows keeps the column's type."""
    with table.naming(table.describe(position)):
        column, cells = read_values(table.cells(position), column, table)
    if column.kind == "label":
        labels, index = read_labels(cells, column, table, merge_codes=False)
        _, first, counts = np.unique(index, return_index=True, return_counts=True)
        common = np.argsort(-counts, kind="stable")[:_MOST_CATEGORIES]
        shown = np.asarray(table.native_column(position), dtype=object)
        return first[common, None], [
            "(missing)" if labels[k] is None else str(shown[first[k]]) for k in common
        ]
    numbers = as_numbers(
        cells, dataclasses.replace(column, time_zone=column.time_zone or time_zone_of(cells))
    )
    order = np.argsort(numbers)[: np.sum(~np.isnan(numbers))]
    if not len(order):
        raise ValueError(f"{table.describe(position)} is missing on every row")
    places = np.linspace(0.02 * len(order), 0.98 * len(order) - 1, _GRID).round().astype(int).clip(0)
    values, first = np.unique(numbers[order[places]], return_index=True)
    if column.kind != "date":
        return order[places[first, None]], values.tolist()
    reach = len(order) // (2 * _GRID)
    around = np.random.default_rng(0).integers(-reach, reach + 1, repeats)
    return order[(places[first, None] + around).clip(0, len(order) - 1)], list(
        (values * 86_400).astype("datetime64[s]")
    )
