"""What every model can do once it is fitted."""

import dataclasses
import os
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np
import polars as pl
import torch
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import NotFittedError

from likelynet.data.dataset import Dataset, Features
from likelynet.data.drift import Drift
from likelynet.data.files.writing import write_table
from likelynet.data.observations import Roles, read_trials, report_empty_targets
from likelynet.data.reading import read_dataset, read_features, source_for, with_remembered
from likelynet.data.sampling import draw_sample
from likelynet.data.schema import Schema
from likelynet.families import Family
from likelynet.models.choice import check_target
from likelynet.models.conformal import conformal_scores
from likelynet.models.container import FORMAT_VERSION, write_file
from likelynet.models.explaining import explain
from likelynet.models.fitted import Fitted
from likelynet.models.predictions import Predictions
from likelynet.models.results import Results
from likelynet.models.settings import Progress, seed_of
from likelynet.models.shapley import Explanation
from likelynet.models.team import Team


class Model(BaseEstimator):
    """Anything that predicts a distribution for each row of a table.

    Wherever a method takes X, that is a data frame, an array, the path of a file, or what `open_table` returns.
    """

    fitted_: Fitted
    format_version_: int

    def adopt(self, fitted: Fitted, format_version: int = FORMAT_VERSION) -> Self:
        """Become the model that this record describes."""
        self.fitted_, self.format_version_ = fitted, format_version
        return self

    def refitted(self, dataset: Dataset, team: Team, progress: Progress | None) -> Self:
        """A new model with this one's settings and family, fitted to other rows."""
        raise NotImplementedError

    def __sklearn_is_fitted__(self) -> bool:
        return "fitted_" in vars(self)

    @property
    def _fitted(self) -> Any:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet; call fit first.")
        return self.fitted_

    @property
    def schema_(self) -> Schema:
        """Each column's role and how it is read."""
        return self._fitted.schema

    @property
    def family_(self) -> Family:
        """The family that was fitted."""
        return self._fitted.family

    @property
    def n_features_in_(self) -> int:
        """The number of columns that the model was given."""
        return len(self.schema_.inputs)

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The names of those columns, if they all have text as their names."""
        if not self.schema_.has_text_names:
            raise AttributeError("the model was not fitted on columns that all have text as their names")
        return np.array(self.schema_.inputs, dtype=object)

    @property
    def predicts_classes(self) -> bool:
        """Whether the target is a class, and not a number."""
        return self.schema_.target.has_classes

    def read_features(self, X: Any) -> Features:
        """X as numbers. It warns if the rows are unlike the training rows."""
        features = read_features(self.schema_, source_for(self.schema_, X).whole, type(self).__name__)
        self.fitted_.check_features(features)
        Drift(self.fitted_.usual_range).add(features).warn()
        return features

    def _completed(self, roles: Roles) -> Roles:
        return with_remembered(self.schema_, roles)

    def read_pieces(self, X: Any, roles: Roles, *, whole: bool = False) -> Iterator[Dataset]:
        """Rows whose targets are known, as numbers. A large file comes in pieces, unless `whole` is asked for."""
        roles, source = self._completed(roles), source_for(self.schema_, X)
        drift, empty = Drift(self.fitted_.usual_range), 0
        for table in source.pieces() if roles.are_all_columns and not whole else [source.whole]:
            dataset = read_dataset(self.schema_, table, roles)
            self.fitted_.check_features(dataset.features)
            drift, empty = drift.add(dataset.features), empty + dataset.observed.empty_targets
            if dataset.rows:
                yield dataset
        report_empty_targets(empty, drift.rows, dataset.observed.target_names)
        if not drift.rows:
            raise ValueError("there is no row with a weight above zero; give at least one")
        drift.warn()

    def read(self, X: Any, roles: Roles) -> Dataset:
        """The rows of X whose targets are known, as numbers."""
        (dataset,) = self.read_pieces(X, roles, whole=True)
        return dataset

    def read_training_rows(self, X: Any, roles: Roles, team: Team) -> Dataset:
        """The table that the model was fitted to, again. Of a large file, that is a sample and the rest."""
        roles = dataclasses.replace(self._completed(roles), categorical=getattr(self, "categorical", None))
        if roles.groups is None:
            roles = dataclasses.replace(roles, groups=self.schema_.name_of("group"))
        seed = seed_of(getattr(self, "random_state", 0))
        sample = draw_sample(source_for(self.schema_, X), roles, seed, team.share)
        return sample.joined_to(read_dataset(self.schema_, sample.table, roles), roles)

    def predict_distribution(self, X: Any, *, trials: Any = None) -> Predictions:
        """Each row's whole distribution.

        For successes out of trials, `trials` is a column's name or a number for each row. It is 1 unless given.

        Examples:
            >>> model.predict_distribution(table[:3]).cdf(0.3).shape
            (3,)
        """
        if isinstance(trials, str):
            X = source_for(self.schema_, X)
            trials = read_trials(X.whole, trials, self.schema_.columns)
        return self._fitted.predictions(self.read_features(X), trials)

    def predict_table(
        self, X: Any, level: float = 0.9, *, keep: str | Sequence[str] = (), **more: Any
    ) -> pl.DataFrame:
        """What `likelynet predict` writes: each row's mean, median and interval, or its class and probabilities.

        Args:
            X: The rows. If the model was fitted with a column of trials, they need that column too.
            level: The probability that an interval, or a calibrated model's set of classes, holds the target.
            keep: Columns of X to copy, untouched, such as an identifier.
            **more: Further columns. `quantiles=[0.1, 0.9]` adds those quantiles, and `above=[100]` the chance of a
                target above each value. `samples=200` adds that many draws, and `explain=True` each column's
                contribution.

        Examples:
            >>> model.predict_table(table[:3], above=[0.5]).columns
            ['mean', 'median', 'lower', 'upper', 'p_above_0.5']
        """
        return pl.concat(Results(self._fitted, level, keep, **more).pieces(X))

    def write_predictions(
        self,
        X: Any,
        path: str | os.PathLike[str] | None,
        level: float = 0.9,
        *,
        keep: str | Sequence[str] = (),
        **more: Any,
    ) -> np.ndarray | None:
        """Write `predict_table` to a .csv, .tsv, .parquet or .xlsx file, or with no path to standard output.

        A large file is read and written in pieces.

        Returns:
            With `samples`, each sample's total over all the rows.

        Examples:
            >>> model.write_predictions(table, "predictions.csv", keep="income")
        """
        results = Results(self._fitted, level, keep, **more)
        write_table(results.pieces(X), path)
        return results.totals

    def explain(
        self,
        X: Any,
        *,
        label: Any = None,
        quantile: float | None = None,
        spread: bool = False,
        background: Any = None,
    ) -> Explanation:
        """Why each row got its prediction: the Shapley contribution of each column. They add up exactly.

        Args:
            X: The rows to explain.
            label: The class, or one of several targets. By default it is the second of two classes, or else each
                row's likeliest.
            quantile: Explain this quantile, such as 0.9, in place of the mean.
            spread: Explain the standard deviation in place of the mean.
            background: Rows to compare with. By default they are made up, from each training column's own spread.

        Returns:
            `values` of shape (rows, features), `base_values` and `feature_names`, as in shap.

        Examples:
            >>> parts = model.explain(table[:3])
            >>> parts.feature_names, parts.values.shape
            (['income', 'area'], (3, 2))
        """
        features, others = (
            self.read_features(X),
            None if background is None else self.read_features(background),
        )
        return explain(self._fitted, features, others, label=label, quantile=quantile, spread=spread)

    def calibrate(self, X: Any, y: Any = None) -> Self:
        """Make `predict_interval` or `predict_set` split-conformal, from rows that the model has not seen.

        New rows that are exchangeable with these are then covered with probability `level` or more, whether or not
        the model is right. With fewer than level / (1 − level) rows, that takes every possible value.

        Args:
            X: The rows.
            y: Their targets. Without it, they are in the column of X that the model was fitted from.

        Examples:
            >>> model.calibrate(table[1500:]).predict_interval(table[:3]).shape
            (3, 2)
        """
        dataset = self.read(X, Roles(y))
        predictions, target = self.fitted_.predictions(dataset.features), torch.from_numpy(dataset.target)
        if target.shape[1] != 1:
            raise ValueError(
                f"calibrate needs one observed value for each row, but y has shape {tuple(target.shape)}"
            )
        if self.predicts_classes:
            check_target(self.family_, dataset)
            scores = np.sort(
                np.take_along_axis(self.fitted_.probabilities(predictions), dataset.target.astype(int), 1)[
                    :, 0
                ]
            )
            return self.adopt(dataclasses.replace(self.fitted_, conformal_scores=scores))
        if outside := int(np.sum(~np.isfinite(predictions.log_prob(target)))):
            raise ValueError(
                f"{outside} of {len(target)} targets are missing or outside the support of {self.family_.name} "
                f"({self.family_.support}), where no interval can reach; refit with a family that takes them"
            )
        scores = conformal_scores(predictions, dataset.target[:, 0])
        return self.adopt(dataclasses.replace(self.fitted_, conformal_scores=scores))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as one safetensors file, which `likelynet.load` opens.

        Examples:
            >>> model.save("households.model")
        """
        kind = next(own.__name__ for own in type(self).__mro__ if own.__module__.startswith("likelynet."))
        options = self.get_params(deep=False)
        if not isinstance(options.get("random_state", 0), int | np.integer):
            options["random_state"] = None
        options.pop("device", None)
        write_file(path, {"model": kind, "options": options, "fitted": self._for_saving()})

    def _for_saving(self) -> Fitted:
        return self._fitted


class NumericModel(RegressorMixin, Model):
    """Means, quantiles and intervals from a model's distributions."""

    def predict(self, X: Any) -> np.ndarray:
        """The mean of each row's distribution.

        Examples:
            >>> model.predict(table[:3]).shape
            (3,)
        """
        mean = self._fitted.mean(self.read_features(X))
        if not np.isfinite(mean).all():
            raise ValueError(
                f"under {self.family_.name}, {np.sum(~np.isfinite(mean))} of {mean.size} means do not exist; "
                "use the median instead: predict_quantiles(X, 0.5)"
            )
        return mean

    def predict_quantiles(self, X: Any, quantiles: Any = (0.05, 0.5, 0.95)) -> np.ndarray:
        """(rows, quantiles), or (rows,) for a single number. Several targets add an axis before the last.

        Examples:
            >>> model.predict_quantiles(table[:3], [0.1, 0.9]).shape
            (3, 2)
        """
        predictions, levels = (
            self.predict_distribution(X).with_uncertainty(),
            np.asarray(quantiles, dtype=float),
        )
        if levels.ndim > 1 or not np.all((levels >= 0) & (levels <= 1)):
            raise ValueError(f"quantiles must be numbers from 0 to 1, such as [0.1, 0.5]; got {quantiles!r}")
        return (
            np.stack([predictions.icdf(q) for q in levels], -1) if levels.ndim else predictions.icdf(levels)
        )

    def predict_interval(self, X: Any, level: float = 0.9) -> np.ndarray:
        """(rows, 2): the equal-tailed interval that holds the target with probability `level`.

        Examples:
            >>> model.predict_interval(table[:3], level=0.8).shape
            (3, 2)
        """
        return np.stack(self._fitted.interval(self.predict_distribution(X), level), -1)

    def predict_survival(self, X: Any, times: Any = None) -> pl.DataFrame:
        """Survival curves: each row's chance that its target exceeds each time, one line for each row and time.

        Args:
            X: The rows.
            times: By default, 100 from 0 to a quarter past the longest time in the training rows.

        Returns:
            The columns `row`, `time`, `survival` and `beyond_follow_up`. Where that is true, no training row was
            watched for so long, and the curve rests on the family's shape alone.

        Examples:
            >>> model.predict_survival(table[:3], times=[0.2, 0.4]).shape
            (6, 4)
        """
        predictions, last = self.predict_distribution(X).with_uncertainty(), self._fitted.follow_up
        if times is None and last is None:
            raise ValueError(
                "this model does not know how long its training rows were watched, so give times="
            )
        times = np.linspace(0, 1.25 * last, 100) if times is None else np.atleast_1d(np.asarray(times, float))
        survival = np.stack([predictions.sf(time) for time in times], -1)
        rows, times = np.repeat(np.arange(len(predictions)), len(times)), np.tile(times, len(predictions))
        beyond = times > (np.inf if last is None else last)
        return pl.DataFrame(
            {"row": rows, "time": times, "survival": survival.ravel(), "beyond_follow_up": beyond}
        )


class ClassModel(ClassifierMixin, Model):
    """Labels and their probabilities, from a model's distributions."""

    @property
    def classes_(self) -> np.ndarray:
        """The labels, sorted. With several labels for each row, their positions."""
        if (classes := self.schema_.target.classes) is None:
            raise AttributeError(f"this model predicts numbers, with {self.family_.name}, and not classes")
        return classes

    def predict_proba(self, X: Any) -> np.ndarray:
        """(rows, classes), in the order of `classes_`. With several labels, the probability of each.

        Examples:
            >>> classifier.predict_proba(table[:2]).shape
            (2, 3)
        """
        if not self.predicts_classes:
            raise ValueError(
                f"this model predicts numbers, with {self.family_.name}, so it has no probabilities of classes; "
                "for the chance of a value above x, use predict_distribution(X).sf(x)"
            )
        count, fitted, features = len(self.classes_), self.fitted_, self.read_features(X)
        result, ranks = np.empty((features.rows, count)), list(fitted.schema.target.ranks)
        for rows in fitted.blocks(features.rows):
            result[rows] = fitted.probabilities(fitted.predictions(features.take(rows)))[:, ranks]
        return result

    def predict_set(self, X: Any, level: float = 0.9) -> np.ndarray:
        """The classes that each row may have, as booleans of shape (rows, classes), in the order of `classes_`.

        A set holds the true class with probability `level` or more. That is guaranteed after `calibrate`.
        Before it, the set is the fewest classes whose probabilities add up to `level`.

        Examples:
            >>> classifier.predict_set(table[:2], level=0.8).shape
            (2, 3)
        """
        if self.schema_.target.form == "flags":
            raise ValueError(
                "a set of classes is for one class in each row; for several labels, use predict_proba"
            )
        return self._fitted.class_sets(self.predict_proba(X), level)

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest class."""
        probabilities = self.predict_proba(X)
        if self.schema_.target.form == "flags":
            return (probabilities > 0.5).astype(int)
        return self.classes_[probabilities.argmax(1)]
