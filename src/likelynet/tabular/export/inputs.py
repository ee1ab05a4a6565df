"""The inputs of an ONNX graph, which read a row's cells as the model's schema does."""

from typing import Any

import onnx
import polars as pl
import torch
from torch import Tensor

from likelynet.data.cells.labels import likely_spellings
from likelynet.data.cells.missing import NEVER_LABELS
from likelynet.data.cells.zones import clock_changes
from likelynet.data.columns import missing_numbers, read_codes
from likelynet.data.schema import ANY_ZONE, Column, Schema
from likelynet.data.source import as_source
from likelynet.tabular.export.recorder import Recorder


def input_name(schema: Schema, column: Column) -> str:
    name = column.name if schema.has_names else f"x{column.name}"
    if name.startswith("_") and name[1:].removeprefix("constant").isdigit():
        raise ValueError(f"the column name {name!r} is reserved in an ONNX graph; rename it and refit")
    return name


def declared_inputs(schema: Schema) -> tuple[list[onnx.ValueInfoProto], list[onnx.TensorProto]]:
    """One input for each column, and a default for each ignored one, so that it may be given or left out."""
    inputs, defaults = [], []
    for column in map(schema.__getitem__, schema.inputs):
        if column.kind is not None:
            name = input_name(schema, column)
            kind = onnx.TensorProto.STRING if column.kind == "label" else onnx.TensorProto.DOUBLE
            inputs.append(onnx.helper.make_tensor_value_info(name, kind, ["rows"]))
            if column.role == "ignored":
                defaults.append(onnx.helper.make_tensor(name, kind, [0], []))
    return inputs, defaults


def label_codes(recorder: Recorder, name: str, column: Column) -> Tensor:
    """A graph can only look text up, so it is given the likely spellings with what the schema makes of each."""
    known = (*column.labels, *column.spelling.missing)
    spellings = sorted({*NEVER_LABELS, "NA", *(form for label in known for form in likely_spellings(label))})
    cells = pl.Series(spellings)
    codes = read_codes(cells, column, as_source(cells.to_frame()).whole)[0]
    mapping: dict[str, Any] = {"keys_strings": spellings, "values_int64s": codes.tolist()}
    node = recorder.node(
        "LabelEncoder", name, domain="ai.onnx.ml", default_int64=column.other_code, **mapping
    )
    return recorder.declare(node, torch.int64)


def numbers_of(values: Tensor, column: Column) -> Tensor:
    """Missing codes become NaN, and a time in UTC becomes that on the training rows' clock."""
    for code in (
        missing_numbers(column.spelling.missing).tolist() if column.kind in ("number", "duration") else ()
    ):
        values = torch.where(values == code, torch.nan, values)
    if column.time_zone in (None, ANY_ZONE):
        return values
    changes, offsets = map(torch.from_numpy, clock_changes(str(column.time_zone)))
    # Half a microsecond, as an instant in days is rounded.
    passed = (values.unsqueeze(1) + 6e-12 >= changes).double() if len(changes) else None
    clock = values + (offsets[0] if passed is None else offsets[0] + (passed * offsets.diff()).sum(1))
    return (clock * 86_400e6).round() / 86_400e6
