"""What a linear model says on the scale of the target: marginal effects, curves with bands, and centiles."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import special

from likelynet.data.cells.labels import label_of
from likelynet.data.dataset import Features
from likelynet.data.messages import listed, quoted
from likelynet.data.schema import Column
from likelynet.linear.design import Design
from likelynet.linear.expressions import expression
from likelynet.linear.fitted import FittedLinear, Linear


def _answers(
    fitted: FittedLinear, predictors: np.ndarray, exposure: Any, parameter: str | None = None
) -> np.ndarray:
    """(rows, answers): the mean, each class's probability, or one parameter."""
    predictions = fitted.predictions_from(torch.from_numpy(fitted.raw_of(predictors)).unsqueeze(1), exposure)
    if parameter is not None:
        if parameter not in predictions.parameters:
            raise ValueError(
                f"{fitted.family.name} has the parameters {list(predictions.parameters)}, not {parameter!r}"
            )
        return predictions.parameters[parameter].reshape(len(predictors), -1)
    values = fitted.probabilities(predictions) if _has_many_classes(fitted) else predictions.mean
    if not np.isfinite(values).all():
        raise ValueError(
            f"under {fitted.family.name} the mean does not exist, so it has no effects; use centiles"
        )
    return values.reshape(len(predictors), -1)


def _has_many_classes(fitted: FittedLinear) -> bool:
    return fitted.schema.target.has_classes and fitted.family.n_outputs > 1


def _suffixes(fitted: FittedLinear, count: int, parameter: str | None = None) -> list[str]:
    target = fitted.schema.target
    names = target.ranked_classes if _has_many_classes(fitted) and parameter is None else target.names
    return [""] if count == 1 else list(map(str, names if len(names) == count else range(count)))


def _with_slopes(
    fitted: FittedLinear, predictors: np.ndarray, exposure: Any, parameter: str | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The answers, and their slopes (rows, answers, outputs) against the predictors."""
    steps = np.diag(1e-5 + 1e-7 * abs(predictors).max(0))
    slopes = [
        (
            _answers(fitted, predictors + step, exposure, parameter)
            - _answers(fitted, predictors - step, exposure, parameter)
        )
        / (2 * step.sum())
        for step in steps
    ]
    return _answers(fitted, predictors, exposure, parameter), np.stack(slopes, -1)


def _changed(fitted: FittedLinear, features: Features, column: Column, values: Any) -> Features:
    name, columns = (
        ("codes", fitted.schema.labelled) if column.kind == "label" else ("numbers", fitted.schema.numeric)
    )
    table = getattr(features, name).copy()
    table[:, [own.name for own in columns].index(column.name)] = values
    return dataclasses.replace(features, **{name: table})


def _levels(fitted: FittedLinear, column: Column) -> dict[str, float] | None:
    """The codes or numbers of a column that the formula takes as categories, by their labels."""
    if column.kind == "label":
        return {label: code for code, label in enumerate(column.labels)}
    designs: list[Design] = fitted.designs
    for text, levels in (pair for design in designs for pair in design.categories.items()):
        if text.endswith(")") and column.name in expression(text).columns_as_categories:
            return {column.show(level): level for level in levels}
    return None


def contrasts(fitted: FittedLinear, features: Features) -> Iterator[tuple[str, Column, Any, Any, Any]]:
    """Each effect's name and column, two values for that column, and what their difference is divided by."""
    columns = {own.name: own for own in fitted.schema.having("feature")}
    for column in (columns[name] for name in fitted.explanatory):
        if (levels := _levels(fitted, column)) is not None:
            (first, base), *others = levels.items()
            yield from (
                (f"{column.name}: {label} − {first}", column, value, base, 1.0) for label, value in others
            )
        else:
            values = features.numbers[:, [own.name for own in fitted.schema.numeric].index(column.name)]
            # A step that is small beside the value itself stays within the reach of a logarithm.
            step = 1e-4 * np.minimum(
                column.high - column.low or 1,
                np.where(values == 0, np.inf, abs(values)) if column.low >= 0 else np.inf,
            )
            high, low = values + step, np.maximum(values - step, 0) if column.low >= 0 else values - step
            yield column.name, column, high, low, high - low


def marginal_effects(
    fitted: FittedLinear, features: Features, weight: np.ndarray
) -> list[tuple[str, float, float]]:
    """Each one's name, its average over the rows, and its standard error by the delta method."""
    found = []
    for name, column, *ends, length in contrasts(fitted, features):
        shares, totals = weight / weight.sum() / length, []
        for end in ends:
            linear = fitted.linear(_changed(fitted, features, column, end))
            answers, slopes = _with_slopes(fitted, linear.predictors, features.exposure)
            loadings = [linear.total_loading(shares[:, None] * own) for own in slopes.transpose(1, 0, 2)]
            totals.append((shares @ answers, np.array(loadings)))
        estimates, errors = totals[0][0] - totals[1][0], np.linalg.norm(totals[0][1] - totals[1][1], axis=1)
        for suffix, estimate, error in zip(_suffixes(fitted, len(estimates)), estimates, errors, strict=True):
            found.append((f"{name} on {suffix}" if suffix else name, float(estimate), float(error)))
    return found


def along(fitted: FittedLinear, name: str, values: Any, at: Mapping[str, Any] | None) -> tuple[Any, Features]:
    """Some values of a column, and rows that have them, with every other column as `at` says or else typical."""
    schema, columns = fitted.schema, {own.name: own for own in fitted.schema.having("feature")}
    if unknown := [own for own in (name, *(at or ())) if own not in fitted.explanatory]:
        raise ValueError(
            f"the formula has no term with the column {quoted(unknown[0])}; it has {listed(fitted.explanatory)}"
        )

    def coded(column: Column, given: Any) -> np.ndarray:
        given = np.atleast_1d(given)
        if column.kind == "date" and given.dtype.kind not in "iuf":
            return np.asarray(given, "datetime64[s]").astype(float) / 86_400
        if column.kind != "label":
            return given.astype(float)
        labels = [str(label_of(own)) for own in given.tolist()]
        if missing := [own for own in labels if own not in column.labels]:
            raise ValueError(
                f"column {quoted(column.name)} has no label {quoted(missing[0])}; it has {listed(column.labels)}"
            )
        return np.array(list(map(column.labels.index, labels)))

    column = columns[name]
    if values is None:
        levels = _levels(fitted, column)
        values = (
            np.linspace(column.low, column.high, 100)
            if levels is None
            else list(levels if column.labels else levels.values())
        )
    chosen = {}
    for own in columns.values():
        chosen[own.name] = fitted.typical[own.name]
        if own.kind != "label" and (levels := _levels(fitted, own)):
            known = np.array(list(levels.values()))
            chosen[own.name] = known[abs(known - chosen[own.name]).argmin()]
    chosen |= {key: coded(columns[key], value).item() for key, value in (at or {}).items()}
    points = coded(column, values)
    numbers, codes = (
        np.tile([chosen[own.name] for own in some], (len(points), 1))
        for some in (schema.numeric, schema.labelled)
    )
    rows = Features(
        numbers,
        codes.astype(int),
        None,
        lambda row: f"the point where {name} is {np.atleast_1d(values)[row]}",
    )
    shown = (points * 86_400).astype("datetime64[s]") if column.kind == "date" else np.atleast_1d(values)
    return shown, _changed(fitted, rows, column, points)


def curve(
    fitted: FittedLinear, name: str, shown: Any, linear: Linear, level: float, parameter: str | None
) -> pd.DataFrame:
    """The band's ends are the answers at predictors moved the way that matters most, so they keep to its range."""
    answers, slopes = _with_slopes(fitted, linear.predictors, None, parameter)
    moves = slopes @ linear.covariance()
    moves *= special.ndtri((1 + level) / 2) / np.sqrt((moves * slopes).sum(-1, keepdims=True) + 1e-300)
    tables = []
    for k, suffix in enumerate(_suffixes(fitted, answers.shape[1], parameter)):
        lower, upper = (
            _answers(fitted, linear.predictors + side * moves[:, k], None, parameter)[:, k]
            for side in (-1, 1)
        )
        table = pd.DataFrame(
            {"estimate": answers[:, k], "lower": lower, "upper": upper}, pd.Index(shown, name=name)
        )
        tables.append(table.assign(of=suffix) if suffix else table)
    return pd.concat(tables)


def centiles(
    fitted: FittedLinear, name: str, shown: Any, rows: Features, levels: Sequence[float]
) -> pd.DataFrame:
    if fitted.family.has("unordered") or fitted.family.support.event_shape(fitted.family.n_outputs):
        raise ValueError(f"centiles need a target of one number, and {fitted.family.name} has none")
    predictions = fitted.predictions(rows, groups="new")
    return pd.DataFrame({level: predictions.icdf(level) for level in levels}, pd.Index(shown, name=name))
