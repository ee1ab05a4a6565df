"""A network model as an ONNX graph, from its feature columns to its members' parameters and its mean."""

import contextlib
import functools
import json
import os

import onnx
import torch
from torch import Tensor

from likelynet.atomic import replacing
from likelynet.tabular.export.inputs import declared_inputs, input_name, label_codes, numbers_of
from likelynet.tabular.export.recorder import NotExportableError, Recorder
from likelynet.tabular.fitted import FittedNetwork
from likelynet.version import __version__

_OPSETS = [onnx.helper.make_opsetid("", 19), onnx.helper.make_opsetid("ai.onnx.ml", 3)]


def export(fitted: FittedNetwork, path: str | os.PathLike[str]) -> list[str]:
    """Write the graph, and return the names of its outputs."""
    schema, encoder = fitted.schema, fitted.encoder
    inputs, defaults = declared_inputs(schema)
    if len(inputs) == len(defaults):
        raise ValueError("the model uses none of its columns, so there is nothing to export; see its schema_")
    widths = [len(schema.numeric), len(schema.labelled), len(encoder.centre), encoder.n_channels]
    recorder = Recorder([*(size for network in fitted.networks for size in network.shape), *widths])
    with torch.no_grad():
        results = _traced(fitted, recorder)
    outputs = []
    for name, result in results.items():
        try:
            source = recorder.name_of(result)
        except NotExportableError as error:
            if name != "mean":
                raise ValueError(
                    f"{fitted.family.name} cannot be exported: its {name} needs {error}, which ONNX lacks"
                ) from None
            continue
        name = f"predicted_{name}" if name in schema.inputs else name
        recorder.nodes.append(onnx.helper.make_node("Identity", [source], [name]))
        outputs.append(
            onnx.helper.make_tensor_value_info(name, onnx.TensorProto.DOUBLE, ["rows", *result.shape[1:]])
        )
    graph = onnx.helper.make_graph(
        recorder.nodes, "likelynet", inputs, outputs, [*recorder.constants, *defaults]
    )
    proto = onnx.helper.make_model(
        graph, opset_imports=_OPSETS, ir_version=9, producer_name="likelynet", producer_version=__version__
    )
    classes = {} if schema.target.classes is None else {"classes": json.dumps(schema.target.classes.tolist())}
    onnx.helper.set_model_props(proto, {"family": fitted.family.name, "schema": str(schema), **classes})
    with replacing(path) as partial:
        partial.write_bytes(proto.SerializeToString())
    return [output.name for output in outputs]


def _traced(fitted: FittedNetwork, recorder: Recorder) -> dict[str, Tensor]:
    schema, family = fitted.schema, fitted.family
    codes = [label_codes(recorder, input_name(schema, own), own) for own in schema.labelled]
    given = [
        (recorder.declare(input_name(schema, own), torch.float64), own)
        for own in schema.needed
        if own.kind != "label"
    ]
    # The recorder follows values, so what the network changes in place has to be done on copies.
    forwards = {
        network: torch.func.functionalize(functools.partial(network, layers=network.cpu().layers()))
        for network in fitted.networks
    }
    with recorder:
        numbers = [numbers_of(values, column) for values, column in given]
        exposure = numbers.pop().unsqueeze(1) if schema.exposure else None
        stacked, coded = (torch.stack(own, 1) if own else torch.empty(0) for own in (numbers, codes))
        outputs = fitted.outputs_for(
            stacked, coded, lambda network, channels: network.limited(forwards[network](channels))
        )
        members = family.distribution(fitted.in_units(outputs), exposure)
        results = {f"member_{name}": value for name, value in family.parameters(members.raw).items()}
        if schema.target.form != "classes":
            with contextlib.suppress(NotExportableError):
                name = "probabilities" if schema.target.has_classes else "mean"
                results = {name: members.mean.mean(1), **results}
            return results
        if family.n_outputs > 1:
            probabilities = results["member_probabilities"].mean(1)
        else:
            probabilities = torch.stack([1 - (mean := members.mean.mean(1)), mean], 1)
        return {"probabilities": probabilities.index_select(1, torch.tensor(schema.target.ranks)), **results}
