"""A network model as an ONNX graph, from its feature columns to its members' parameters and its mean."""

import json
import os
from typing import Any

import onnx
import torch
from torch import Tensor

import likelynet
from likelynet.atomic import replacing
from likelynet.tabular.estimator import NetworkModel
from likelynet.tabular.export.recorder import NotExportableError, Recorder
from likelynet.tabular.inputs.features import LINEAR_RANGE, date_parts
from likelynet.tabular.inputs.table import FLAGS

_OPSETS = [onnx.helper.make_opsetid("", 19), onnx.helper.make_opsetid("ai.onnx.ml", 3)]


def export(model: NetworkModel, path: str | os.PathLike[str]) -> list[str]:
    """Write the graph, and return the names of its outputs."""
    recorder, features = Recorder(), model.features_
    model.network_.cpu()
    names = list(getattr(model, "feature_names_in_", [f"x{k}" for k in range(model.n_features_in_)]))
    if clashing := [
        name for name in names if name.startswith("_") and name[1:].removeprefix("constant").isdigit()
    ]:
        raise ValueError(f"the column name {clashing[0]!r} is reserved in an ONNX graph; rename it and refit")
    levels = dict(zip(features.columns("category"), features.levels, strict=True))
    inputs, columns = [], []
    for k, name in enumerate(names):
        kind = onnx.TensorProto.STRING if k in levels else onnx.TensorProto.DOUBLE
        inputs.append(onnx.helper.make_tensor_value_info(name, kind, ["rows"]))
        if k in levels:
            columns.append(recorder.declare(_codes(recorder, name, levels[k].labels), torch.int64))
        else:
            columns.append(recorder.declare(name, torch.float64))
    with recorder, torch.no_grad():
        results = _predict(model, columns)
    outputs = []
    for name, result in results.items():
        try:
            source = recorder.name_of(result)
        except NotExportableError as error:
            if name != "mean":
                raise ValueError(
                    f"{model.family_.name} cannot be exported: its {name} needs {error}, which ONNX lacks"
                ) from None
            continue
        name = f"predicted_{name}" if name in names else name
        recorder.nodes.append(onnx.helper.make_node("Identity", [source], [name]))
        outputs.append(
            onnx.helper.make_tensor_value_info(name, onnx.TensorProto.DOUBLE, ["rows", *result.shape[1:]])
        )
    graph = onnx.helper.make_graph(recorder.nodes, "likelynet", inputs, outputs, recorder.constants)
    proto = onnx.helper.make_model(
        graph,
        opset_imports=_OPSETS,
        ir_version=9,
        producer_name="likelynet",
        producer_version=likelynet.__version__,
    )
    classes = {"classes": json.dumps(model.classes_.tolist())} if model.predicts_classes else {}
    onnx.helper.set_model_props(proto, {"family": model.family_.name, **classes})
    with replacing(path) as partial:
        partial.write_bytes(proto.SerializeToString())
    return [output.name for output in outputs]


def _codes(recorder: Recorder, name: str, labels: list[str | None]) -> str:
    """An empty string is a missing cell."""
    index = {label or "": code for code, label in enumerate(labels)}
    index |= {flag: index[label] for flag, label in FLAGS.items() if label in index}
    mapping: dict[str, Any] = {
        "keys_strings": list(index) or [""],
        "values_int64s": list(index.values()) or [0],
    }
    return recorder.node("LabelEncoder", name, domain="ai.onnx.ml", default_int64=len(labels), **mapping)


def _channels(model: NetworkModel, columns: list[Tensor]) -> Tensor:
    """`Features.transform`, on tensors."""
    features, parts = model.features_, []
    numbers = [columns[k] for k in features.columns("number")]
    numbers += [part for k in features.columns("date") for part in date_parts(columns[k])]
    if numbers:
        block = torch.stack(numbers, 1)
        z = (block - torch.from_numpy(features.centre)) / torch.from_numpy(features.spread)
        beyond = (z.abs() - LINEAR_RANGE).clamp(0, 1e300)
        z = torch.where(z.isnan(), 0.0, z.clamp(-LINEAR_RANGE, LINEAR_RANGE) + z.sign() * beyond.log1p())
        parts += [z.float(), block.index_select(1, torch.from_numpy(features.flagged)).isnan().float()]
    codes = [columns[k] for k in features.columns("category")]
    parts += [code.unsqueeze(1).float() for code in codes]
    parts += [
        torch.from_numpy(table).index_select(0, code)
        for table, code in zip(features.tables, codes, strict=True)
    ]
    return torch.cat([part for part in parts if part.shape[1]], 1)


def _predict(model: NetworkModel, columns: list[Tensor]) -> dict[str, Tensor]:
    network, basis, family = model.network_, model.network_.basis, model.family_
    origin, slope, floor, ceiling = basis.shapes
    inputs = _channels(model, columns).index_select(1, basis.channel) - origin
    inputs = torch.where(torch.arange(basis.size) < basis.indicators, inputs.abs(), inputs)
    inputs, members = (inputs * slope).clamp(floor, ceiling) + basis.offset, []
    for member in range(network.shape.members):
        hidden = inputs
        for depth, (weight, bias) in enumerate(network.layers()):
            hidden = (torch.nn.functional.silu(hidden) if depth else hidden) @ weight[member].T + bias[
                member, :, 0
            ]
        members.append(hidden)
    raw = family.in_units(torch.stack(members, 1).clamp(*network.limits).double(), model.units_)
    if model.exposure_column_ is not None:
        moved = torch.tensor([k in family.log_mean_outputs for k in range(family.n_outputs)]).double()
        raw = raw + columns[model.exposure_column_].log().reshape(-1, 1, 1) * moved
    results = {f"member_{name}": value for name, value in family.parameters(raw).items()}
    if model.predicts_classes and family.n_outputs > 1 and not model.multilabel_:
        return {"probabilities": results["member_probabilities"].mean(1), **results}
    mean = family.distribution(raw).mean.mean(1)
    if model.predicts_classes:
        return {"probabilities": mean if model.multilabel_ else torch.stack([1 - mean, mean], 1), **results}
    return {"mean": mean, **results}
