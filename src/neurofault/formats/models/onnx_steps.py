"""An ONNX graph as nodes that onnxruntime runs one at a time, so that every value can be read and replaced."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from neurofault.backends.foreign import Node
from neurofault.backends.trace import Grid, Step
from neurofault.base.errors import require

MOVES = {"Reshape", "Transpose", "Flatten", "Squeeze", "Unsqueeze", "Identity", "Dropout", "Cast", "DequantizeLinear"}
MOVES |= {"Shape", "Size", "DynamicQuantizeLinear"}
KEEP_GRID = {"Reshape", "Transpose", "Flatten", "Squeeze", "Unsqueeze", "Identity", "MaxPool", "Pad", "Resize", "Split"}
KEEP_GRID |= {"Gather", "Slice"}
# Among an operator's inputs: the scale of its output, which the zero point follows; and its weight.
SCALE_AT = {"QuantizeLinear": 1, "QLinearConv": 6, "QLinearMatMul": 6, "QLinearAdd": 6, "QLinearMul": 6, "QGemm": 7}
SCALE_AT |= {"QLinearConcat": 0}
WEIGHT_AT = dict.fromkeys(("Conv", "FusedConv", "ConvTranspose", "ConvInteger", "Gemm", "MatMul", "MatMulInteger"), 1)
WEIGHT_AT |= {"DynamicQuantizeMatMul": 1, "QLinearConv": 3, "QLinearMatMul": 3, "QGemm": 3}


def _inputs(node: Any) -> Iterator[str]:
    """With the names that its branches and loop bodies take from outside."""
    yield from node.input
    for graph in (one.g for one in node.attribute if one.HasField("g")):
        own = {one.name for one in (*graph.input, *graph.initializer)} | {out for n in graph.node for out in n.output}
        yield from (name for inner in graph.node for name in _inputs(inner) if name not in own)


class _Alone:
    """A node as a model of its own. It is made at the first call, which tells the types of its inputs."""

    def __init__(self, proto: Any, node: Any, constants: dict[str, np.ndarray], start: Callable[[bytes], Any]) -> None:
        used = list(filter(None, dict.fromkeys(_inputs(node))))
        self.proto, self.node, self.start = proto, node, start
        self.session: Any = None
        self.inputs, self.outputs = [name for name in used if name not in constants], list(filter(None, node.output))
        self.constants = {name: constants[name] for name in used if name in constants}

    def arrays(self, inputs: list[np.ndarray]) -> list[np.ndarray]:
        onnx = require("onnx", "onnx")
        helper, fed = onnx.helper, dict(zip(self.inputs, inputs, strict=True))
        if self.session is None:
            types = {name: helper.np_dtype_to_tensor_dtype(array.dtype) for name, array in fed.items()}
            graph = helper.make_graph(
                [self.node],
                "alone",
                [helper.make_tensor_value_info(name, kind, None) for name, kind in types.items()],
                [helper.make_empty_tensor_value_info(name) for name in self.outputs],
                [onnx.numpy_helper.from_array(array, name) for name, array in self.constants.items()],
            )
            model = helper.make_model(
                graph, opset_imports=self.proto.opset_import, ir_version=max(self.proto.ir_version, 4)
            )
            self.session = self.start(model.SerializeToString())
        return self.session.run(None, fed)

    def __call__(self, inputs: list[Tensor]) -> list[Tensor]:
        return [torch.from_numpy(out) for out in self.arrays([one.numpy() for one in inputs])]


def _real(array: np.ndarray) -> Tensor:
    return torch.from_numpy(array.astype(np.float32))


def _step(node: Any, constants: dict[str, np.ndarray], grids: dict[str, Grid | None]) -> Step:
    kind, given = node.op_type, [*map(constants.get, node.input), *[None] * 9]
    settings = {one.name: require("onnx", "onnx").helper.get_attribute_value(one) for one in node.attribute}
    grid = grids.get(node.input[0]) if kind in KEEP_GRID else None
    if (at := SCALE_AT.get(kind, 3 if kind.startswith("QLinear") else None)) is not None:
        scale, zero = given[at], np.asarray(np.uint8(0) if given[at + 1] is None else given[at + 1])
        if scale is not None and scale.size == 1 and zero.dtype.kind in "iu":
            grid = Grid(scale.item(), zero.item(), int(np.iinfo(zero.dtype).min), int(np.iinfo(zero.dtype).max))
    weight = None
    if kind in WEIGHT_AT and (array := given[at := WEIGHT_AT[kind]]) is not None and array.ndim > 1:
        inputs_first = kind == "ConvTranspose" or ("Conv" not in kind and not settings.get("transB"))
        weight = _real(array).transpose(0, 1) if inputs_first else _real(array)
        if at == 3 and (scale := given[4]) is not None and (shift := given[5]) is not None:
            weight = ((weight.transpose(0, -1) - _real(shift)) * _real(scale)).transpose(0, -1)
    if kind in ("LSTM", "GRU", "RNN") and (array := given[1]) is not None:
        weight = _real(array).flatten(0, 1)
    variance = _real(stored) if kind == "BatchNormalization" and (stored := given[4]) is not None else None
    epsilon = settings.get("epsilon", 1e-5) if kind.endswith("Normalization") else None
    operation = "move" if kind in MOVES else "quantize" if kind == "QuantizeLinear" else kind.removeprefix("QLinear")
    original = node.name if kind in ("QuantizeLinear", "DequantizeLinear") else re.sub("_quant$", "", node.name)
    return Step(node.name or node.output[0], operation.lower(), (), weight, grid, epsilon, variance, original)


def nodes_of(proto: Any, start: Callable[[bytes], Any]) -> tuple[list[Node], float]:
    """Those that depend on the input, and the epsilon of the coarsest type. `start` makes a session of a model."""
    to_array = require("onnx", "onnx").numpy_helper.to_array
    constants = {one.name: to_array(one) for one in proto.graph.initializer}
    nodes, grids = [], dict[str, Grid | None]()
    for node in proto.graph.node:
        alone = _Alone(proto, node, constants, start)
        if node.op_type == "Constant" and node.attribute[0].name == "value":
            constants[node.output[0]] = to_array(node.attribute[0].t)
        elif not alone.inputs:
            constants |= zip(alone.outputs, alone.arrays([]), strict=True)
        else:
            step = _step(node, constants, grids)
            grids |= dict.fromkeys(alone.outputs, step.grid)
            nodes.append(
                Node(
                    alone.inputs, alone.outputs, [step] + [replace(step, weight=None)] * (len(alone.outputs) - 1), alone
                )
            )
    sizes = [one.dtype.itemsize for one in constants.values() if one.ndim > 1]
    return nodes, {1: 2.0**-8, 2: 2.0**-10}.get(min(sizes, default=4), 2.0**-23)
