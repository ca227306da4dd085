"""ONNX files, run as torch modules so that they have gradients and gates."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from neurofault.base.errors import InputError, reading, require
from neurofault.base.limits import within
from neurofault.core import Model, ModelOrigin
from neurofault.formats.models import rebatch
from neurofault.formats.models.onnx_operators import OPERATORS, Attributes, target_shape
from neurofault.neurons.probe import layer_name

# Inputs that are settings or statistics, never weights: operator, and first such position.
NOT_WEIGHTS = {"BatchNormalization": 3, "Clip": 1, "Pow": 1}


@dataclass(frozen=True)
class Node:
    operator: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Attributes
    last_uses: tuple[str, ...]  # values that can be freed afterwards


class Graph(nn.Module):
    def __init__(self, nodes: list[Node], constants: dict[str, Tensor], source: str, results: list[str]) -> None:
        super().__init__()
        self.nodes, self.source, self.results = nodes, source, results
        self.batch: int | None = None  # that is fixed in the file
        self.exported: dict[int, tuple[int, ...]] = {}  # at that batch size, the shape that each Reshape takes in
        fixed = {name for node in nodes for name in node.inputs[NOT_WEIGHTS.get(node.operator, len(node.inputs)) :]}
        self.keys = {name: f"w{number}" for number, name in enumerate(constants)}
        for name, tensor in constants.items():
            if not tensor.is_floating_point():
                setattr(self, self.keys[name], tensor)  # shapes and indices stay on the CPU
            elif tensor.ndim == 0 or name in fixed:
                self.register_buffer(self.keys[name], tensor)
            else:
                self.register_parameter(self.keys[name], nn.Parameter(tensor))

    def forward(self, x: Tensor) -> Any:
        values: dict[str, Any] = {name: getattr(self, key) for name, key in self.keys.items()}
        values |= {self.source: x, "": None}
        for place, node in enumerate(self.nodes):
            inputs = [values[name] for name in node.inputs]
            if node.operator == "Reshape" and self.batch is not None:
                then = self.exported.setdefault(place, tuple(inputs[0].shape))
                result = rebatch.reshape(inputs[0], target_shape(node.attributes, then, *inputs[1:]), then, self.batch)
            else:
                result = OPERATORS[node.operator](node.attributes, *inputs)
            results = result if isinstance(result, tuple) else (result,)
            values.update((name, value) for name, value in zip(node.outputs, results, strict=False) if name)
            for name in node.last_uses:
                del values[name]
        return values[self.results[0]] if len(self.results) == 1 else {name: values[name] for name in self.results}


def _stored(graph: Any) -> Iterator[tuple[str, Any]]:
    """Every tensor in the file, with the name that nodes know it by."""
    yield from ((tensor.name, tensor) for tensor in graph.initializer)
    for node in graph.node:
        if node.op_type == "Constant" and node.attribute[0].name == "value":
            yield node.output[0], node.attribute[0].t


def _load(path: Path) -> Any:
    onnx = require("onnx", "onnx")
    proto = onnx.load(path, format="protobuf", load_external_data=False)
    within("DECODED_BYTES", sum(4 * math.prod(tensor.dims) for _, tensor in _stored(proto.graph)), path)
    return proto


def read(path: Path, weights: Path | None, trust: bool) -> Model:
    onnx = require("onnx", "onnx")
    with reading(path, "ONNX"):
        proto = _load(path)
        external = {
            entry.value for _, t in _stored(proto.graph) for entry in t.external_data if entry.key == "location"
        }
        onnx.load_external_data_for_model(proto, str(path.parent))
        module, shape = _build(proto, path)
        names = _layer_names(proto.graph, module)

    def write(out: Path, changed: Any) -> None:
        fresh = onnx.load(path, format="protobuf")
        for name, tensor in _stored(fresh.graph):
            if not torch.equal(getattr(changed, module.keys[name]).cpu(), getattr(module, module.keys[name]).cpu()):
                array = getattr(changed, module.keys[name]).detach().cpu().numpy()
                tensor.CopyFrom(onnx.numpy_helper.from_array(array, tensor.name))
        onnx.save(fresh, out, save_as_external_data=bool(external), location=f"{out.name}.data")

    files = (path, *(path.parent / name for name in sorted(external)))
    return Model(module, input_shape=shape, origin=ModelOrigin("ONNX", "", files, write, (".onnx",), names))


def _build(proto: Any, path: Path) -> tuple[Graph, tuple[int | None, ...]]:
    onnx, graph = require("onnx", "onnx"), proto.graph
    if proto.functions:
        graph = require("onnx.inliner", "onnx").inline_local_functions(proto).graph
    constants = {name: torch.tensor(onnx.numpy_helper.to_array(tensor)) for name, tensor in _stored(graph)}
    calls = [node for node in graph.node if node.output[0] not in constants]
    unknown = sorted({str(n.op_type) for n in calls if n.op_type not in OPERATORS or n.domain not in ("", "ai.onnx")})
    if unknown:
        raise InputError(
            f"{path} uses operators that are not supported: {', '.join(unknown)}. "
            "Give the model in the format that it was exported from."
        )
    inputs = [value for value in graph.input if value.name not in constants]  # old files list weights as inputs too
    if len(inputs) != 1 or not graph.output:
        raise InputError(
            f"{path} has {len(inputs)} inputs and {len(graph.output)} outputs. Give a model with one input."
        )
    opset = max(entry.version for entry in proto.opset_import if entry.domain in ("", "ai.onnx"))
    results = [value.name for value in graph.output]
    last = {name: place for place, node in enumerate(calls) for name in node.input if name and name not in results}
    nodes = []
    for place, node in enumerate(calls):
        attributes = {item.name: _value(onnx, item) for item in node.attribute} | {
            "opset": opset,
            "outputs": len(node.output),
        }
        freed = tuple({name for name in node.input if last.get(name) == place})
        nodes.append(Node(node.op_type, tuple(node.input), tuple(node.output), attributes, freed))
    module, kind = Graph(nodes, constants, inputs[0].name, results), inputs[0].type.tensor_type
    batch, *shape = (axis.dim_value if axis.dim_value > 0 else None for axis in kind.shape.dim)
    if None not in shape:
        lengths = [batch or 1, *filter(None, shape)]
        within("IMAGE_PIXELS", math.prod(lengths), f"The input of {path}")
        example = torch.zeros(lengths, dtype=next(module.parameters(), torch.zeros(1)).dtype)
        module.batch = batch
        rebatch.verify(module, example)
    return module, tuple(shape)


def _value(onnx: Any, attribute: Any) -> Any:
    value = onnx.helper.get_attribute_value(attribute)
    if isinstance(value, onnx.TensorProto):
        return torch.tensor(onnx.numpy_helper.to_array(value))
    return value.decode() if isinstance(value, bytes) else value


def _layer_names(graph: Any, module: Graph) -> dict[str, str]:
    """The name of the module that the layer was exported from, where the file still tells; else the node's."""
    names = {key: layer_name(name) for name, key in module.keys.items()}
    for node in graph.node:
        weight = node.input[1] if len(node.input) > 1 else ""
        if node.op_type not in ("Conv", "ConvTranspose", "MatMul", "Gemm", "LSTM", "GRU") or weight not in module.keys:
            continue
        scopes = {entry.key: entry.value for entry in node.metadata_props}.get("pkg.torch.onnx.name_scopes", "").split(
            "'"
        )
        steps = node.name.split("/")[1:-1] if node.name.startswith("/") else []  # /layer1/layer1.0/conv1/Conv
        path = ".".join(a for a, b in zip(steps, [*steps[1:], ""], strict=False) if not b.startswith(a + "."))
        if layer_name(weight) == weight:
            names[module.keys[weight]] = path or (scopes[-4] if len(scopes) > 4 else "") or node.name or weight
    return names
