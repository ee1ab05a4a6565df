"""The predict and export commands."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import polars as pl

from likelynet.cli.destinations import check_writable
from likelynet.cli.files import (
    Kind,
    ReadOptions,
    check_destination,
    match_labels,
    open_source,
    read_pieces,
    write_table,
)
from likelynet.cli.files.names import listed
from likelynet.cli.files.reading import Piece
from likelynet.cli.roles import Roles
from likelynet.tabular import load
from likelynet.tabular.classifier import ClassModel
from likelynet.tabular.estimator import Model, NetworkModel
from likelynet.tabular.inputs.table import label_of

_ROWS_AT_ONCE = 50_000


def stored_roles(model: Model) -> Roles:
    return Roles(**getattr(model, "roles_", {"targets": getattr(model, "target_names_", [])}))


def read_for(
    model: Model, data: str, options: ReadOptions, others: Mapping[str, Kind | None], keep: Sequence[str] = ()
) -> Iterator[Piece]:
    """Pieces of the table, with the model's columns read as they were in training."""
    columns = model.input_columns()
    kinds = {name: kind for name, (kind, _) in columns.items()} | dict(others)
    for piece in read_pieces(open_source(data, options), kinds=kinds, only=list(kinds) or None, keep=keep):
        labelled = [(name, labels) for name, (kind, labels) in columns.items() if kind == "category"]
        table = piece.table.with_columns(
            match_labels(piece.table[name], labels).alias(name) for name, labels in labelled
        )
        for start in range(0, table.height, _ROWS_AT_ONCE):
            yield Piece(*(part[start : start + _ROWS_AT_ONCE] for part in (table, *piece[1:])))  # type: ignore[arg-type]


def run_predict(
    model_file: Path, data: str, options: ReadOptions, out: Path | None, level: float, keep: list[str]
) -> None:
    if not 0 < level < 1:
        raise ValueError(f"--level must be between 0 and 1, such as 0.9; got {level:g}")
    check_destination(out)
    check_writable("--out", out, data, model_file)
    model = load(model_file)
    roles = stored_roles(model)

    def results() -> Iterator[pl.DataFrame]:
        noted = False
        for table, kept, _ in read_for(
            model, data, options, {roles.trials: "number"} if roles.trials else {}, keep
        ):
            result = _predicted(model, table, roles, level)
            if taken := [name for name in kept.columns if name in result.columns]:
                raise ValueError(
                    f"--keep {listed(taken)} would share a name with a prediction; rename the column"
                )
            if not noted and (noted := "mean" in result.columns and not result["mean"].is_finite().all()):
                print(f"Under {model.family_.name} the mean does not exist; use the median.", file=sys.stderr)
            yield pl.DataFrame([*kept, *result])

    write_table(results(), out)


def run_export(model_file: Path, out: Path) -> None:
    check_writable("--out", out, model_file)
    model = load(model_file)
    if not isinstance(model, NetworkModel):
        raise ValueError(
            f"{model_file} is a GLM, and only networks are exported; its summary lists its coefficients"
        )
    outputs = model.export_onnx(out)
    print(f"Wrote {out}, with the outputs {', '.join(outputs)}.")
    if outputs[0].startswith("member_"):
        print(f"The mean of {model.family_.name} has no closed form, so it is left out.", file=sys.stderr)


def _predicted(model: Model, table: pl.DataFrame, roles: Roles, level: float) -> pl.DataFrame:
    predictions = model.predict_distribution(
        table, trials=table[roles.trials].to_numpy() if roles.trials else None
    )
    if isinstance(model, ClassModel) and model.predicts_classes:
        probabilities, labels = (
            model.probabilities(predictions),
            [label_of(label) for label in model.classes_.tolist()],
        )
        columns = {f"p_{label}": probabilities[:, k] for k, label in enumerate(labels)}
        likeliest = (
            {} if model.multilabel_ else {"prediction": pl.Series(labels).gather(probabilities.argmax(1))}
        )
        return pl.DataFrame(likeliest | columns)
    results = {"mean": predictions.mean}
    if model.family_.is_ordered:
        tail = model.interval_tail(level)
        results |= {
            "median": predictions.median,
            "lower": predictions.icdf(tail),
            "upper": predictions.isf(tail),
        }
    if results["mean"].ndim == 1:
        return pl.DataFrame(results)
    width = results["mean"].shape[1]
    names = roles.targets if len(roles.targets) == width else range(width)
    return pl.DataFrame(
        {f"{name}_{key}": values[:, k] for k, name in enumerate(names) for key, values in results.items()}
    )
