"""The fit command."""

import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from likelynet.cli import choosing
from likelynet.cli.destinations import check_writable
from likelynet.cli.files import ReadOptions, read_table
from likelynet.cli.files.names import listed
from likelynet.cli.roles import Roles, note_empty_targets
from likelynet.cli.terminal import print_lines, progress_bar
from likelynet.tabular import Classifier, Regressor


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


def run_fit(request: FitRequest) -> None:
    started, roles, named = time.monotonic(), request.roles, choosing.named_families(request.family)
    roles.check()
    check_writable("--out", request.out, request.data)
    kinds = roles.kinds
    kinds.update((name, "category") for name in request.categorical)
    whole = read_table(request.data, request.options, kinds=kinds, drop=request.drop)
    if dropped := [name for name in roles.kinds if name not in whole.columns]:
        raise ValueError(f"--drop names {listed(dropped)}, which the fit needs")
    table = roles.with_target(whole)
    note_empty_targets(whole.height - table.height, table.height, roles.targets)
    X, y = roles.features(table), roles.target(table)
    if not X.width:
        raise ValueError("no column is left to predict from; the table needs at least one besides the target")
    model: Classifier | Regressor
    if choosing.is_classification(named, roles, request.bounds, table):
        model, y = Classifier(named[0] if named else "auto", **request.settings), choosing.class_labels(y)
    else:
        model = Regressor(
            choosing.regression_family(named, roles, request.bounds, y),
            exposure=roles.exposure,
            **request.settings,
        )
    with progress_bar() as progress:
        model.fit(X, y, roles.weights(table), groups=roles.groups(table), progress=progress)
    model.roles_ = roles._asdict()
    model.save(request.out)
    print_lines(
        summary(model, X, asked=len(named) == 1)
        | {"Saved": f"{request.out}, after {time.monotonic() - started:.1f} s"}
    )


def summary(model: Classifier | Regressor, X: pl.DataFrame, asked: bool) -> dict[str, str]:
    family, held_out, board = model.family_, model.held_out_, model.leaderboard_
    reason = "as asked" if asked else "which suits the kind of target"
    if len(board) > 1:
        tied = "" if board[0]["chosen"] else ", or as good within the noise and simpler or safer"
        reason = f"the best of {len(board)} on held-out rows{tied}"
    categories = sum(dtype == pl.String for dtype in X.dtypes)
    lines = {
        "Table": f"{X.height:,} rows, {X.width} features ({categories} categorical)",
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
            lines["Runners-up"] = ", ".join(f"{row['family']} ({row['nll'] - chosen:+.3f})" for row in others)
    return lines
