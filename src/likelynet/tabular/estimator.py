"""What every fitted model can do, and the fitting that the networks share."""

import functools
import numbers
import os
from collections.abc import Iterable, Iterator
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags, check_random_state
from torch import Tensor

from likelynet.families import Family
from likelynet.families.core.validation import refuse_rows
from likelynet.tabular import targets
from likelynet.tabular.fitting.checkpoint import Checkpoint
from likelynet.tabular.fitting.objective import Objective
from likelynet.tabular.fitting.plan import PRESETS
from likelynet.tabular.fitting.procedure import Choice, Procedure, deadline_after, new_rows
from likelynet.tabular.fitting.rows import Rows
from likelynet.tabular.fitting.team import Team
from likelynet.tabular.fitting.training import Progress
from likelynet.tabular.inputs.features import Features
from likelynet.tabular.inputs.table import Kind, Table
from likelynet.tabular.predictions import Predictions
from likelynet.tabular.settings import plain_torch

FEWEST_ROWS = 3


class Model(BaseEstimator):
    """Anything that predicts a distribution for each row of a table."""

    family_: Family
    roles_: dict[str, Any]  # for a model that the command line fitted, the columns that were not features

    @property
    def predicts_classes(self) -> bool:
        return False

    @property
    def has_column_names(self) -> bool:
        return hasattr(self, "feature_names_in_") or hasattr(self, "kinds_")

    def _blank(self) -> Self:
        """A model to fit in this one's place, so that a fit that fails leaves this one as it was."""
        return type(self)(**self.get_params(deep=False))

    def _become(self, fitted: Self) -> Self:
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        self.__dict__.update(vars(fitted))
        return self

    def _raw(self, X: Any, constant: bool = False) -> tuple[Tensor, np.ndarray | None]:
        """Raw outputs (rows, members, n_outputs) in the target's units, and each row's exposure."""
        raise NotImplementedError

    def encode_target(self, y: Any, rows: int | None = None) -> Tensor:
        """The target as the family takes it, with shape (rows, columns)."""
        return targets.as_numbers(y, rows)

    def check_consistency(self) -> None:
        """Raise an error if parts that were read from a file do not fit together."""
        raise NotImplementedError

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "family_")

    def _require_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet; call fit first.")

    def predict_distribution(self, X: Any, *, trials: Any = None) -> Predictions:
        """Each row's whole distribution. For successes out of trials, `trials` is 1 unless it is given."""
        self._require_fitted()
        with plain_torch():
            raw, exposure = self._raw(X)
        exposure, trials = (
            None if values is None else np.reshape(values, (-1, 1)) for values in (exposure, trials)
        )
        return Predictions(self.family_.distribution(raw, exposure, trials=trials, members=True))

    def constant_distribution(self, X: Any) -> Predictions:
        """What the family predicts without the features, as fitted to the training rows."""
        raw, exposure = self._raw(X, constant=True)
        return Predictions(
            self.family_.distribution(raw, None if exposure is None else exposure[:, None], members=True)
        )

    def input_columns(self) -> dict[str, tuple[Kind, list[str]]]:
        """The kind of each column that the model reads, and the labels that it knows there."""
        raise NotImplementedError

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as one safetensors file, which `likelynet.load` opens."""
        from likelynet.tabular.model_file import save

        self._require_fitted()
        save(self, path)


class NetworkModel(Model):
    preset: str
    categorical: Any
    time_limit: float | None
    device: Any
    random_state: Any
    exposure: Any = None

    def _choose(self, y: Any, weight: np.ndarray) -> tuple[Tensor, Choice]:
        """Learn how to encode the target; return it encoded, with the families to try."""
        raise NotImplementedError

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        validation_data: tuple[Any, ...] | None = None,
        groups: Any = None,
        progress: Progress | None = None,
        more_rows: Iterable[tuple[Any, ...]] | None = None,
        checkpoint: Checkpoint | None = None,
        team: Team | None = None,
    ) -> Self:
        """Choose the family, if there is a choice, and train the ensemble.

        Args:
            X: An array or data frame of numbers, categories and dates. Any cell may be missing.
            y: One value for each row, or several columns where the family takes them.
            sample_weight: How much each row counts. A row of weight 0 affects nothing.
            validation_data: `(X, y)` or `(X, y, sample_weight)`, on which to choose the family, stop training and
                calibrate. By default each member holds out some rows of its own.
            groups: A label for each row. Rows with one label are held out together.
            progress: Called with the name of a stage and the share of it that is done.
            more_rows: For a table that does not fit in memory: pieces `(X, y)` or `(X, y, sample_weight)`, in any
                order. They are read once and wait on disk. X and y are then a random sample of the table, on which
                features are scaled, the family is chosen and training is stopped.
            checkpoint: Where to save progress, and to resume from.
            team: The processes that train together. All give the same X and y, and each its own `more_rows`.
        """
        with plain_torch():
            fitted = self._blank()
            procedure, choice = fitted._prepare(X, y, sample_weight, validation_data, groups, progress)
            procedure.team, procedure.checkpoint = team or Team(), checkpoint
            if more_rows is not None:
                procedure.more_rows = functools.partial(fitted._encode_pieces, more_rows)
            return self._become(fitted._run(procedure, choice))

    def _run(self, procedure: Procedure, choice: Choice) -> Self:
        outcome = procedure.run(choice)
        self.network_, self.family_, self.units_, self.constant_ = outcome[:4]
        self.leaderboard_, self.history_, self.held_out_ = outcome[4:]
        return self

    def _prepare(
        self, X: Any, y: Any, sample_weight: Any, validation_data: Any, groups: Any, progress: Progress | None
    ) -> tuple[Procedure, Choice]:
        seed, device = self._checked_settings()
        deadline, table = deadline_after(self.time_limit), Table(X)
        if table.rows < FEWEST_ROWS or not table.width:
            raise ValueError(
                f"X has {table.rows} sample(s) and {table.width} feature(s); "
                f"a fit needs {FEWEST_ROWS} rows and a column"
            )
        weight = targets.as_weights(sample_weight, table.rows)
        target, choice = self._choose(y, weight)
        if hasattr(y, "columns") or isinstance(getattr(y, "name", None), str):
            self.target_names_ = list(map(str, y.columns)) if hasattr(y, "columns") else [y.name]
        kept = np.flatnonzero(weight)
        if len(kept) < FEWEST_ROWS:
            raise ValueError(
                f"only {len(kept)} sample(s) have a weight above zero; a fit needs {FEWEST_ROWS} rows"
            )
        self.n_features_in_, self.weight_unit_ = table.width, float(weight[kept].mean())
        if table.names is not None:
            self.feature_names_in_ = np.array(table.names, dtype=object)
        self.exposure_column_ = None if self.exposure is None else table.position(self.exposure, "exposure")
        if self.exposure is not None and not choice.first.takes_exposure:
            raise ValueError(f"{choice.first.name} takes no exposure; count families, gamma and tweedie do")
        table = table.subset(kept)
        exposure = self._exposure(table, np.arange(table.width))
        rows = new_rows(
            np.zeros((len(kept), 0), np.float32), target[kept], weight[kept] / self.weight_unit_, exposure
        )
        listed = [self.categorical] if isinstance(self.categorical, str | int) else self.categorical
        categorical = {table.position(key, "categorical") for key in (() if listed is None else listed)}
        kinds = [
            None if k == self.exposure_column_ else "category" if k in categorical else table.kind(k)
            for k in range(table.width)
        ]

        def scores() -> np.ndarray:
            return Objective.of(choice.first, rows, exposed=exposure is not None).scores(rows)

        self.features_, channels = Features.fit(table, kinds, rows.weight.double().numpy(), scores, seed)
        validation = None if validation_data is None else self._validation_rows(validation_data, choice)
        procedure = Procedure(
            self.features_,
            rows._replace(channels=torch.from_numpy(channels)),
            validation,
            None if groups is None or validation is not None else _group_codes(groups, len(weight), kept),
            exposure is not None,
            self.preset,
            seed,
            device,
            deadline,
            progress or (lambda stage, done: None),
        )
        return procedure, choice

    def _checked_settings(self) -> tuple[int, torch.device]:
        if self.preset not in PRESETS:
            raise ValueError(f"preset must be one of {PRESETS}, not {self.preset!r}")
        if self.time_limit is not None and not (
            isinstance(self.time_limit, numbers.Real) and self.time_limit > 0
        ):
            raise ValueError(
                f"time_limit must be a positive number of seconds or None, not {self.time_limit!r}"
            )
        try:
            device = torch.empty(0, device=self.device).device
        except (AssertionError, RuntimeError, TypeError) as error:
            raise ValueError(f"device={self.device!r} cannot be used here ({error}); use 'cpu'") from None
        return int(check_random_state(self.random_state).randint(2**31)), device

    def _validation_rows(self, data: tuple[Any, ...], choice: Choice) -> Rows:
        if not isinstance(data, tuple | list) or len(data) not in (2, 3):
            raise ValueError("validation_data must be (X, y) or (X, y, sample_weight)")
        try:
            rows = self._encode_rows(*data, family=choice.first)
        except ValueError as error:
            raise ValueError(f"validation_data: {error}") from None
        if not choice.names:
            choice.candidates[0] = choice.candidates[0].accepting(rows.target)
        return rows

    def _encode_pieces(self, pieces: Iterable[tuple[Any, ...]], family: Family) -> Iterator[Rows]:
        for piece in pieces:
            if len(piece) < 3 or piece[2] is None or np.any(piece[2]):
                yield self._encode_rows(*piece, family=family)

    def _encode_rows(self, X: Any, y: Any, sample_weight: Any = None, *, family: Family) -> Rows:
        """More rows, in the form that training takes."""
        table = Table(X)
        weight, target = targets.as_weights(sample_weight, table.rows), self.encode_target(y, table.rows)
        targets.check_target(family, target, weight)
        kept = np.flatnonzero(weight)
        positions, table = self._positions(table), table.subset(kept)
        channels, exposure = self.features_.transform(table, positions), self._exposure(table, positions)
        return new_rows(channels, target[kept], weight[kept] / self.weight_unit_, exposure)

    def export_onnx(self, path: str | os.PathLike[str]) -> list[str]:
        """Write an ONNX graph from the feature columns to the predictions, and return its outputs' names."""
        from likelynet.tabular.export.graph import export

        self._require_fitted()
        with plain_torch():
            return export(self, path)

    def check_consistency(self) -> None:
        features, network = self.features_, self.network_
        fits = network.shape.outputs == self.family_.n_outputs and len(features.kinds) == self.n_features_in_
        if not fits or not features.is_consistent():
            raise ValueError("the features, the network and the family do not match")
        self.family_.in_units(network.predict(torch.zeros(1, features.n_channels)).double(), self.units_)

    def input_columns(self) -> dict[str, tuple[Kind, list[str]]]:
        if not hasattr(self, "feature_names_in_"):
            raise ValueError("the model was fitted on columns without names; refit it on a data frame")
        levels = dict(zip(self.features_.columns("category"), self.features_.levels, strict=True))
        return {
            name: (
                kind or "number",
                [label for label in levels[k].labels if label is not None] if k in levels else [],
            )
            for k, (name, kind) in enumerate(
                zip(self.feature_names_in_.tolist(), self.features_.kinds, strict=True)
            )
        }

    def _positions(self, table: Table) -> np.ndarray:
        """Where each training column is: by name where both tables have names, and otherwise in order."""
        names = getattr(self, "feature_names_in_", None)
        if names is not None and table.names is not None:
            return table.positions(names.tolist())
        if table.width != self.n_features_in_:
            raise ValueError(
                f"X has {table.width} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input."
            )
        return np.arange(table.width)

    def _exposure(self, table: Table, positions: np.ndarray) -> np.ndarray | None:
        if self.exposure_column_ is None:
            return None
        column = int(positions[self.exposure_column_])
        exposure = torch.from_numpy(table.numbers([column])[:, 0].copy())
        problem = f"exposures in {table.describe(column)} are not positive numbers"
        refuse_rows(~(exposure > 0), exposure, problem, "Correct those rows or leave them out.")
        return exposure.numpy()

    def _raw(self, X: Any, constant: bool = False) -> tuple[Tensor, np.ndarray | None]:
        table = Table(X)
        positions = self._positions(table)
        if constant:
            return torch.from_numpy(self.constant_).expand(table.rows, 1, -1), self._exposure(
                table, positions
            )
        outputs = self._outputs(table, positions)
        return self.family_.in_units(outputs.double(), self.units_), self._exposure(table, positions)

    def _outputs(self, table: Table, positions: np.ndarray) -> Tensor:
        if self.network_.gates.device.type != torch.device(self.device).type:
            self.network_.to(self.device)
        return self.network_.predict(torch.from_numpy(self.features_.transform(table, positions)))


def _group_codes(groups: Any, rows: int, kept: np.ndarray) -> np.ndarray:
    labels = np.asarray(groups)
    if labels.shape != (rows,):
        raise ValueError(f"groups has shape {labels.shape}, but needs one label for each of the {rows} rows")
    codes = np.unique(
        labels[kept].astype(str) if labels.dtype == object else labels[kept], return_inverse=True
    )[1]
    if codes.max() + 1 < FEWEST_ROWS:
        raise ValueError(
            f"groups has {codes.max() + 1} different labels; holding groups out needs {FEWEST_ROWS}"
        )
    return codes
