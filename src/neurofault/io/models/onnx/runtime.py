"""Runs a model in onnxruntime, as its user would."""

import os
import tempfile
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from neurofault.core.errors import require
from neurofault.io.models.onnx import steps
from neurofault.io.models.onnx.order import sort_nodes
from neurofault.io.models.onnx.tensors import DTYPES, save
from neurofault.io.models.rebatch import padded_rows
from neurofault.io.models.rounding import EIGHT_BIT_EPSILON
from neurofault.runtime.foreign import Foreign, Stepwise
from neurofault.runtime.trace import TraceStep

LOG_ONLY_FATAL = 4


def _start_session(model: str | bytes, single_node: bool = False, exact: bool = False) -> Any:
    """`single_node` is for one of hundreds of sessions, which must neither keep memory nor spin while they wait."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    onnxruntime = require("onnxruntime", "onnx")
    options = onnxruntime.SessionOptions()
    options.log_severity_level = LOG_ONLY_FATAL  # Its errors are raised anyway.
    options.intra_op_num_threads = 1 if single_node else torch.get_num_threads()
    options.enable_cpu_mem_arena = not single_node
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # Torch needs the cores in between.
    options.add_session_config_entry("session.x64quantprecision", "1" if exact else "0")
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


class Session(Foreign):
    """A file that onnxruntime runs. `content` is its model with the weights. If `exact`, no 8-bit sum overflows."""

    runtime = "onnxruntime"
    channels = 1

    def __init__(self, content: bytes, why: str, exact: bool = False) -> None:
        super().__init__()
        self.content = content
        self.why = why
        self.exact = exact
        self.session = _start_session(content, exact=exact)
        self.inputs = self.session.get_inputs()
        self.output_names = [value.name for value in self.session.get_outputs()]
        graph = require("onnx", "onnx").ModelProto.FromString(content).graph
        sort_nodes(graph)
        self.ends_in_softmax = "quantized" in why and _ends_in_softmax(graph)

        type_codes = {value.name: value.type.tensor_type.elem_type for value in graph.input}
        self.dtypes = [DTYPES.get(type_codes[value.name]) for value in self.inputs]
        shapes = {value.name: _lengths(value.shape) for value in self.inputs}
        self.named_inputs = {name: shape[1:] or None for name, shape in shapes.items()}
        self.shape = next(iter(shapes.values()), [])
        self.fixed_batch = self.shape[0] if self.shape else None

    def __reduce__(self) -> tuple[Any, ...]:
        return Session, (self.content, self.why, self.exact)

    def outputs(self, *inputs: Tensor) -> dict[str, Tensor]:
        converted = [_to_file_input(dtype, x) for dtype, x in zip(self.dtypes, inputs, strict=True)]
        results = _in_chunks(self.session, converted, self.fixed_batch or len(inputs[0]))
        return dict(zip(self.output_names, results, strict=True))

    def walker(self, predict: Callable[[dict[str, Tensor]], Tensor]) -> Stepwise:
        proto = require("onnx", "onnx").ModelProto.FromString(self.content)
        nodes, rounding = steps.nodes_of(proto, partial(_start_session, single_node=True, exact=self.exact))
        if "quantized" in self.why or any(node.steps[0].grid for node in nodes):
            rounding = EIGHT_BIT_EPSILON
        copies = self.fixed_batch or 1

        def finish(values: dict[str, Tensor]) -> Tensor:
            return predict({name: values[name].reshape(copies, -1)[:1] for name in self.output_names})

        source = TraceStep(self.inputs[0].name, "input")
        return Stepwise(source, partial(_to_file_input, self.dtypes[0]), copies, nodes, finish, rounding)


def _lengths(shape: list[Any]) -> list[int | None]:
    return [length if isinstance(length, int) and length > 0 else None for length in shape]


def _to_file_input(dtype: torch.dtype | None, x: Tensor) -> Tensor:
    """Converts real numbers to the type that the file takes."""
    takes_floats = dtype is not None and dtype.is_floating_point
    return (x if takes_floats else x.round()).to(dtype).contiguous()


def _ends_in_softmax(graph: Any) -> bool:
    operators = [node.op_type for node in graph.node]
    computing = [operator for operator in operators if operator not in steps.MOVES and operator != "QuantizeLinear"]
    return len(computing) > 0 and computing[-1] in ("Softmax", "QLinearSoftmax")


def answers(
    skeleton: bytes, tensors: Mapping[str, Tensor], batches: list[list[Tensor]], fixed_batch: int | None
) -> list[list[Tensor]]:
    """All outputs, for each batch. `fixed_batch` is the only batch size that the file takes, if it has one."""
    # The model goes through files, because one in memory cannot be larger than 2 GB.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        path = Path(folder, "model.onnx")
        save(skeleton, tensors, path, external=True)
        session = _start_session(str(path))
        return [_in_chunks(session, inputs, fixed_batch or len(inputs[0])) for inputs in batches]


def _in_chunks(session: Any, inputs: list[Tensor], size: int) -> list[Tensor]:
    """The session's outputs. It gets `size` rows at a time, and the last chunk is padded."""
    named_inputs = {value.name: x for value, x in zip(session.get_inputs(), inputs, strict=True)}
    row_count = len(inputs[0])
    by_chunk = []
    for rows in padded_rows(row_count, size).split(size):
        feed = {name: x[rows].numpy() for name, x in named_inputs.items()}
        by_chunk.append(session.run(None, feed))
    outputs = []
    for arrays in zip(*by_chunk, strict=True):
        parts = [torch.tensor(array) for array in arrays]
        outputs.append(parts[0] if row_count == size else _joined(parts, size, row_count))
    return outputs


def _joined(parts: list[Tensor], size: int, row_count: int) -> Tensor:
    """Joins one output's chunks along its batch axis, and cuts the padding off."""
    if size not in parts[0].shape:  # A batch axis of length 1 was squeezed away, or the output is a constant.
        return torch.stack(parts) if size == 1 else parts[0]
    axis = parts[0].shape.index(size)
    return torch.cat(parts, axis).narrow(axis, 0, row_count)
