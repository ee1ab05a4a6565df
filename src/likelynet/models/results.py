"""Predictions as a table, with one row for each row of the input."""

from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl

from likelynet.data.drift import Drift
from likelynet.data.messages import listed, option, warn
from likelynet.data.observations import read_trials
from likelynet.data.reading import read_features, source_for
from likelynet.models.fitted import Fitted, check_level
from likelynet.models.predictions import Predictions


def result_pieces(fitted: Fitted, X: Any, level: float, keep: str | Sequence[str]) -> Iterator[pl.DataFrame]:
    check_level(level)
    schema, names = fitted.schema, [keep] if isinstance(keep, str) else keep
    drift, lacks_mean = Drift(fitted.usual_range), False
    for table in source_for(schema, X).pieces():
        features = read_features(schema, table)
        fitted.check_features(features)
        drift.add(features)
        trials = (name := schema.name_of("trials")) and read_trials(table, name, schema.columns)
        kept = [
            table.cells(table.position(name, option("keep"))).alias(str(name))
            for name in dict.fromkeys(names)
        ]
        for rows in fitted.blocks(table.rows):
            predictions = fitted.predictions(features.take(rows), None if trials is None else trials[rows])  # type: ignore[arg-type]
            result = (
                _classes(fitted, predictions)
                if schema.target.has_classes
                else _numbers(fitted, predictions, level)
            )
            if taken := [own.name for own in kept if own.name in result.columns]:
                raise ValueError(
                    f"the kept column {listed(taken)} would share a name with a prediction; rename it"
                )
            lacks_mean |= "mean" in result.columns and not result["mean"].is_finite().all()
            yield pl.DataFrame([*(own[rows] for own in kept), *result])
    drift.warn()
    if lacks_mean:
        warn(
            f"Under {fitted.family.name} the column 'mean' is not finite, as no mean exists; use the median."
        )


def _classes(fitted: Fitted, predictions: Predictions) -> pl.DataFrame:
    target, probabilities = fitted.schema.target, fitted.probabilities(predictions)
    labels = target.vocabulary.labels
    result = pl.DataFrame(probabilities, [f"p_{label}" for label in labels], orient="row")
    if target.form == "flags":
        return result
    return result.insert_column(0, pl.Series("prediction", labels).gather(probabilities.argmax(1)))


def _numbers(fitted: Fitted, predictions: Predictions, level: float) -> pl.DataFrame:
    results = {"mean": predictions.mean}
    if not fitted.family.has("unordered"):
        lower, upper = fitted.interval(predictions, level)
        results |= {"median": predictions.median, "lower": lower, "upper": upper}
    if results["mean"].ndim == 1:
        return pl.DataFrame(results)
    width, known = results["mean"].shape[1], fitted.schema.target.names
    names = known if len(known) == width else range(width)
    return pl.DataFrame(
        {f"{name}_{key}": values[:, k] for k, name in enumerate(names) for key, values in results.items()}
    )
