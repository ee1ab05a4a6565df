"""What the fit command was asked for, and how it reads and fits a table."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from likelynet.cli import choosing
from likelynet.cli.files import ReadOptions, Share, is_large, open_source, read_pieces
from likelynet.cli.files.names import listed
from likelynet.cli.roles import Roles, note_empty_targets
from likelynet.cli.sampling import ROW, Split
from likelynet.cli.terminal import progress_bar
from likelynet.families import Family
from likelynet.tabular import Classifier, Regressor
from likelynet.tabular.estimator import Model
from likelynet.tabular.fitting.checkpoint import Checkpoint
from likelynet.tabular.fitting.team import Team


@dataclass(frozen=True)
class FitRequest:
    data: str
    options: ReadOptions
    out: Path
    roles: Roles
    family: str
    bounds: tuple[float, float] | None
    categorical: list[str]
    drop: list[str]
    settings: dict[str, Any]
    report: Path | None
    formula: str | None
    checkpoint_seconds: float


class Job:
    table: pl.DataFrame  # the rows that have a target or, if there is a `split`, a sample of them
    is_classification: bool

    def __init__(self, request: FitRequest, roles: Roles, team: Team) -> None:
        self.request, self.roles, self.team = request, roles, team
        self.named = choosing.named_families(request.family)
        self.checkpoint = Checkpoint(f"{request.out}.checkpoint", request.checkpoint_seconds)
        self.split: Split | None = None
        roles.check()

    def read(self, only: list[str] | None = None, *, may_stream: bool) -> None:
        request, roles, kinds, team = self.request, self.roles, self.roles.kinds, self.team
        kinds.update((name, "category") for name in request.categorical)
        source, empty = open_source(request.data, request.options), []
        streams = may_stream and is_large(source)

        def pieces() -> Iterator[pl.DataFrame]:
            share = Share(team.rank, team.count) if streams else Share()
            for whole, _, row_numbers in read_pieces(
                source, kinds=kinds, only=only, drop=request.drop, share=share
            ):
                if dropped := [name for name in roles.kinds if name not in whole.columns]:
                    raise ValueError(f"--drop names {listed(dropped)}, which the fit needs")
                table = roles.with_target(whole.with_columns(row_numbers.alias(ROW)) if streams else whole)
                empty.append(whole.height - table.height)
                yield table

        self.split = Split(pieces, roles, request.settings["random_state"], team) if streams else None
        self.table = pl.concat(pieces()) if self.split is None else self.split.sample
        left_out = sum(team.gather(sum(empty))) if streams else sum(empty)
        note_empty_targets(left_out * team.leads, self.table.height, roles.targets)

    def target(self, table: pl.DataFrame) -> Any:
        y = self.roles.target(table)
        return choosing.class_labels(y) if self.is_classification else y

    def family(self) -> Any:
        if self.is_classification:
            return self.named[0] if self.named else "auto"
        return choosing.regression_family(
            self.named, self.roles, self.request.bounds, self.target(self.table)
        )

    def fit(self, table: pl.DataFrame) -> Model:
        raise NotImplementedError

    def summary(self, model: Any) -> dict[str, str]:
        raise NotImplementedError


class NetworkJob(Job):
    settled: Family | None = None  # by an earlier fit

    def __init__(self, request: FitRequest, team: Team) -> None:
        super().__init__(request, request.roles, team)
        self.read(may_stream=True)
        if not self.roles.features(self.table).width:
            raise ValueError(
                "no column is left to predict from; the table needs at least one besides the target"
            )
        self.is_classification = choosing.is_classification(
            self.named, self.roles, request.bounds, self.table
        )

    def model(self) -> Classifier | Regressor:
        if self.is_classification:
            return Classifier(self.family(), **self.request.settings)
        return Regressor(self.settled or self.family(), exposure=self.roles.exposure, **self.request.settings)

    def fit(self, table: pl.DataFrame) -> Model:
        roles, team = self.roles, self.team

        def data(rows: pl.DataFrame) -> tuple[Any, ...]:
            return roles.features(rows), self.target(rows), roles.weights(rows)

        more_rows = None if self.split is None else map(data, self.split.rest())
        with progress_bar(shown=team.leads) as progress:
            how = {"more_rows": more_rows, "checkpoint": self.checkpoint, "team": team, "progress": progress}
            return self.model().fit(*data(table), groups=roles.groups(table), **how)  # type: ignore[arg-type]

    def summary(self, model: Any) -> dict[str, str]:
        X, asked = self.roles.features(self.table), len(self.named) == 1
        family, held_out, board = model.family_, model.held_out_, model.leaderboard_
        reason = "as asked" if asked else "which suits the kind of target"
        if len(board) > 1:
            tied = "" if board[0]["chosen"] else ", or as good within the noise and simpler or safer"
            reason = f"the best of {len(board)} on held-out rows{tied}"
        categories = sum(dtype == pl.String for dtype in X.dtypes)
        rows = X.height if self.split is None else self.split.rows
        lines = {
            "Table": f"{rows:,} rows, {X.width} features ({categories} categorical)",
            "Family": f"{family.name}, {reason}\nfor {family.derivation.suits}",
            "Activation": family.activation,
            "Loss": family.derivation.loss_name,
            "Held-out NLL": f"{held_out['nll']:.4f}, against {held_out['constant_nll']:.4f} for a constant prediction",
        }
        if "coverage_90" in held_out:
            lines["Coverage"] = f"90% intervals covered {held_out['coverage_90']:.1%} of held-out rows"
        if len(board) > 1:
            others = [row for row in board if not row["chosen"]][:3]
            chosen = min(row["nll"] for row in board if row["chosen"])
            if not family.allows_missing:
                lines["Runners-up"] = ", ".join(
                    f"{row['family']} ({row['nll'] - chosen:+.3f})" for row in others
                )
        return lines
