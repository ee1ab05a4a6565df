"""Predictions as a table, with one row for each row of the input."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
import torch

from likelynet.data.dataset import Features
from likelynet.data.drift import Drift
from likelynet.data.messages import listed, option, warn
from likelynet.data.observations import read_trials
from likelynet.data.reading import read_features, source_for
from likelynet.models import explaining
from likelynet.models.fitted import Fitted, check_level
from likelynet.models.predictions import Predictions

MOST_SAMPLES = 10_000
_CELLS_AT_A_TIME = 4_000_000


@dataclass
class Results:
    """What to write for each row. The arguments are those of `predict_table`."""

    fitted: Fitted
    level: float
    keep: str | Sequence[str] = ()
    quantiles: Sequence[float] = ()
    above: Sequence[float] = ()
    samples: int = 0
    explain: bool = False

    def __post_init__(self) -> None:
        check_level(self.level)
        self.quantiles, self.above = (
            np.atleast_1d(own).astype(float).tolist() for own in (self.quantiles, self.above)
        )
        self.totals: np.ndarray | None = None  # of each sample, over the rows so far
        self._generator = torch.Generator().manual_seed(0)
        if not all(0 <= own <= 1 for own in self.quantiles):
            raise ValueError(
                f"{option('quantiles')} takes numbers from 0 to 1, such as 0.9; got {self.quantiles}"
            )
        if not 0 <= self.samples <= MOST_SAMPLES:
            raise ValueError(f"{option('samples')} takes a number up to {MOST_SAMPLES:,}; got {self.samples}")
        if self.fitted.schema.target.has_classes and (self.quantiles or self.above or self.samples):
            raise ValueError(
                "quantiles, thresholds and samples are for a target of numbers, and this model has classes"
            )

    def pieces(self, X: Any) -> Iterator[pl.DataFrame]:
        fitted, schema = self.fitted, self.fitted.schema
        names = [self.keep] if isinstance(self.keep, str) else self.keep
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
            for rows in fitted.blocks(table.rows, most=_CELLS_AT_A_TIME // max(self.samples, 1)):
                own = features.take(rows)
                predictions = fitted.predictions(own, None if trials is None else trials[rows])  # type: ignore[arg-type]
                result = (
                    self._classes(predictions) if schema.target.has_classes else self._numbers(predictions)
                )
                if self.explain and own.rows:
                    result = result.hstack(self._contributions(own))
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

    def _classes(self, predictions: Predictions) -> pl.DataFrame:
        target, probabilities = self.fitted.schema.target, self.fitted.probabilities(predictions)
        labels = target.vocabulary.labels
        result = pl.DataFrame(probabilities, [f"p_{label}" for label in labels], orient="row")
        if target.form == "flags":
            return result
        if self.fitted.conformal_scores is not None:
            sets = self.fitted.class_sets(probabilities, self.level)
            result = result.hstack(pl.DataFrame(sets, [f"may_be_{label}" for label in labels], orient="row"))
        return result.insert_column(0, pl.Series("prediction", labels).gather(probabilities.argmax(1)))

    def _numbers(self, predictions: Predictions) -> pl.DataFrame:
        results = {"mean": predictions.mean}
        if not self.fitted.family.has("unordered"):
            lower, upper = self.fitted.interval(predictions, self.level)
            results |= {"median": predictions.median, "lower": lower, "upper": upper}
        if self.quantiles or self.above or self.samples:
            wider = predictions.with_uncertainty()
            results |= {f"quantile_{own:.12g}": wider.icdf(own) for own in self.quantiles}
            results |= {f"p_above_{own:.12g}": wider.sf(own) for own in self.above}
            results |= {f"sample_{k + 1}": own for k, own in enumerate(self._draws(wider))}
        if results["mean"].ndim == 1:
            return pl.DataFrame(results)
        width, known = results["mean"].shape[1], self.fitted.schema.target.names
        names = known if len(known) == width else range(width)
        return pl.DataFrame(
            {f"{name}_{key}": values[:, k] for k, name in enumerate(names) for key, values in results.items()}
        )

    def _draws(self, predictions: Predictions) -> np.ndarray:
        """Each sample takes one member for all the rows, so that the model's own error does not cancel in a total."""
        whole = predictions.distribution
        members = torch.arange(self.samples) % whole.raw.shape[1]
        trials = None if whole.trials is None else whole.trials[:, members].T
        draws = (
            whole.family.distribution(whole.raw[:, members].transpose(0, 1), trials=trials)
            .sample(generator=self._generator)
            .numpy()
        )
        if self.samples:
            self.totals = draws.sum(1) + (0 if self.totals is None else self.totals)
        return draws

    def _contributions(self, features: Features) -> pl.DataFrame:
        parts = explaining.explain(self.fitted, features)
        columns = {f"from_{name}": own for name, own in zip(parts.feature_names, parts.values.T, strict=True)}
        return pl.DataFrame({"explained": parts.subject, "base": parts.base_values, **columns})
