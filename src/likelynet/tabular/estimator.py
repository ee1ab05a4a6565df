"""The arguments and attributes that `Regressor` and `Classifier` share."""

import dataclasses
import math
import numbers
import os
from collections.abc import Iterable
from typing import Any, Self

import torch
from sklearn.base import clone
from sklearn.utils import Tags

from likelynet.data.dataset import Dataset
from likelynet.data.learning import FeatureRules, learn_dataset, report_ignored
from likelynet.data.messages import listed, warn
from likelynet.data.observations import Observations, Roles, observe, report_empty_targets
from likelynet.data.reading import read_dataset, source_for
from likelynet.data.repeats import with_copies_grouped
from likelynet.data.sampling import draw_sample
from likelynet.data.schema import Schema, Target
from likelynet.data.source import as_source
from likelynet.families import Family
from likelynet.families.candidates import Candidates
from likelynet.models.choice import Choice, check_target, is_auto
from likelynet.models.model import Model
from likelynet.models.settings import Progress, plain_torch, seed_of
from likelynet.models.team import Team
from likelynet.tabular.fitted import FittedNetwork
from likelynet.tabular.fitting.checkpoint import Checkpoint
from likelynet.tabular.fitting.plan import PRESETS
from likelynet.tabular.fitting.procedure import FEWEST_ROWS, fit_network
from likelynet.tabular.fitting.runs import FitSettings
from likelynet.tabular.fitting.selection import Leaderboard
from likelynet.tabular.fitting.wild import without_wild_targets


class NetworkModel(Model):
    fitted_: FittedNetwork
    family: Any
    preset: str
    categorical: Any
    drop: Any
    monotone: Any
    time_limit: float | None
    device: Any
    random_state: Any
    exposure: Any = None

    def _target(self, observed: Observations) -> Target:
        """What the target's values mean to this estimator."""
        raise NotImplementedError

    def _choice(self, dataset: Dataset) -> Choice:
        raise NotImplementedError

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.sparse = True
        return tags

    @property
    def leaderboard_(self) -> Leaderboard:
        """Each candidate family's held-out score, with its standard error."""
        return Leaderboard(self._fitted.leaderboard)

    @property
    def history_(self) -> dict[str, list[float]]:
        """Training and validation NLL by step."""
        return self._fitted.history

    @property
    def held_out_(self) -> dict[str, Any]:
        """On held-out rows: the NLL, that of a constant prediction, and the coverage of 90% intervals."""
        return self._fitted.held_out

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        event: Any = None,
        trials: Any = None,
        validation_data: Any = None,
        progress: Progress | None = None,
        more_rows: Iterable[tuple[Any, ...]] | None = None,
        checkpoint: Checkpoint | str | os.PathLike[str] | None = None,
        team: Team | None = None,
    ) -> Self:
        """Choose the family, if there is a choice, and train the ensemble.

        Each of y, `sample_weight`, `groups`, `event` and `trials` is a value for each row, or the name of a column
        of X, which is then not a feature.

        Args:
            X: A data frame, an array, the path of a file, or what `open_table` returns. Any cell may be missing.
                A file that is too large for memory is streamed, if the other arguments name its columns.
            y: The target. Several columns, or a list of names, where the family takes them.
            sample_weight: How much each row counts. A row of weight 0 affects nothing.
            groups: Rows with one label are held out together.
            event: 1 where the target was observed, and 0 where it is only a lower bound.
            trials: The number of trials, where the target counts successes.
            validation_data: The rows on which to choose the family, stop training and calibrate: `(X, y)`,
                `(X, y, sample_weight)`, or a table that has the columns named above. By default each member holds
                out some rows of its own.
            progress: Called with the name of a stage and the share of it that is done.
            more_rows: Further rows that do not fit in memory, as pieces like `validation_data`, in any order. They
                are read once and wait on disk. X is then a random sample of the table, on which features are
                scaled, the family is chosen and training is stopped.
            checkpoint: A file in which to save progress and from which to resume, removed when the fit ends. Or a
                `Checkpoint`, which the caller removes.
            team: The processes that train together. All give the same X and y, and each its own `more_rows`.
        """
        saver = Checkpoint(checkpoint) if isinstance(checkpoint, str | os.PathLike) else checkpoint
        settings = self._settings(team or Team(), progress, saver)
        roles = Roles(y, sample_weight, groups, event, trials, self.categorical)
        dataset = self._training_rows(X, roles, settings)
        if more_rows is not None:
            pieces = (_read_like(dataset.schema, piece, roles, "more_rows") for piece in more_rows)
            dataset = dataset.followed_by(pieces)
        dataset, wild = without_wild_targets(with_copies_grouped(dataset))
        choice, validation = self._choice(dataset), None
        if validation_data is not None:
            try:
                validation = _read_like(dataset.schema, validation_data, roles, "it")
                check_target(choice.first, validation)
            except ValueError as error:
                raise ValueError(f"validation_data: {error}") from None
        if settings.team.leads:
            report_ignored(dataset.schema)
            for finding in wild:
                warn(finding)
        with plain_torch():
            fitted = fit_network(dataset, choice, settings, validation)
        self.adopt(
            dataclasses.replace(fitted.knowing(dataset), held_out=fitted.held_out | {"wild_targets": wild})
        )
        if settings.team.leads and not fitted.held_out["beats_a_constant"]:
            names = [column.name for column in dataset.schema.having("feature")]
            warn(
                f"The fit learnt nothing from the features ({listed(names) or 'there are none'}): on held-out rows "
                "it is no better than a constant. More rows or other columns may help."
            )
        if saver is not None and saver is not checkpoint:
            saver.remove()
        return self

    def _training_rows(self, X: Any, roles: Roles, settings: FitSettings) -> Dataset:
        sample = draw_sample(as_source(X), roles, settings.seed, settings.team.share)
        if sample.table.rows < FEWEST_ROWS or not sample.table.width:
            raise ValueError(
                f"X has {sample.table.rows} sample(s) and {sample.table.width} feature(s); "
                f"a fit needs {FEWEST_ROWS} rows and a column"
            )
        observed = observe(sample.table, roles)
        rows, empty = observed.table.rows, observed.empty_targets + sample.empty_targets
        if settings.team.leads or not rows:
            report_empty_targets(empty, sample.table.rows - observed.empty_targets, observed.target_names)
        if not rows:
            raise ValueError(
                "every sample_weight is zero, so there is nothing to fit; give some rows a positive weight"
            )
        if rows < FEWEST_ROWS:
            raise ValueError(
                f"only {rows} sample(s) have a target and a weight above zero; a fit needs {FEWEST_ROWS} rows"
            )
        rules = FeatureRules(self.categorical, self.drop, self.exposure)
        dataset = learn_dataset(observed, self._target(observed), rules, rows + sample.other_rows)
        if not dataset.schema.inputs:
            raise ValueError(
                "no column is left to predict from; the table needs at least one besides the target"
            )
        return sample.joined_to(dataset, roles)

    def _settings(self, team: Team, progress: Progress | None, checkpoint: Checkpoint | None) -> FitSettings:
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
        if device.type not in ("cpu", "cuda"):
            raise ValueError(
                f"device={self.device!r} cannot fit a model, which needs double precision; use 'cpu' or 'cuda'"
            )
        seconds = math.inf if self.time_limit is None else self.time_limit
        report = progress or (lambda stage, done: None)
        return FitSettings(
            self.preset, seed_of(self.random_state), device, seconds, report, team, checkpoint, self.monotone
        )

    def refitted(self, dataset: Dataset, team: Team, progress: Progress | None) -> Self:
        choice = Choice(
            [Candidates([self.family_], [])], (), not isinstance(self.family, Family), is_auto(self.family)
        )
        settings = dataclasses.replace(self._settings(team, progress, None), cell=self.fitted_.cell)
        with plain_torch():
            fitted = fit_network(without_wild_targets(dataset)[0], choice, settings)
        return clone(self).adopt(
            dataclasses.replace(fitted.knowing(dataset), leaderboard=self.fitted_.leaderboard)
        )

    def read_features(self, X: Any) -> Any:
        for network in self._fitted.networks:
            if network.gates.device.type != torch.device(self.device).type:
                network.to(self.device)
        return super().read_features(X)

    def export_onnx(self, path: str | os.PathLike[str]) -> list[str]:
        """Write an ONNX graph from the feature columns to the predictions, and return its outputs' names."""
        from likelynet.tabular.export.graph import export  # onnx is slow to load

        with plain_torch():
            return export(self._fitted, path)


def _read_like(schema: Schema, rows: Any, training: Roles, argument: str) -> Dataset:
    """`rows` is `(X, y)`, `(X, y, sample_weight)`, or a table with the columns that `training` names."""
    names = {key: own for key in ("event", "trials") if isinstance(own := getattr(training, key), str)}
    if isinstance(rows, tuple | list) and len(rows) in (2, 3):
        X, roles = rows[0], Roles(*rows[1:])
        roles = dataclasses.replace(roles, **names) if isinstance(roles.y, str) else roles
    elif schema.having("target") and not isinstance(rows, tuple | list):
        X, roles = rows, Roles(training.y, schema.name_of("weight"), **names)
    else:
        raise ValueError(
            f"{argument} must be (X, y) or (X, y, sample_weight), or a table if y names a column"
        )
    return read_dataset(schema, source_for(schema, X).whole, roles)
