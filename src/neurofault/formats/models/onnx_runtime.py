"""Runs a model in onnxruntime, as its user would."""

import os
import tempfile
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from neurofault.backends.foreign import Foreign, Stepwise
from neurofault.backends.trace import Step
from neurofault.base.errors import require
from neurofault.formats.models import onnx_steps, onnx_tensors


def _start(model: str | bytes, alone: bool = False, exact: bool = False) -> Any:
    """`alone` is for one of hundreds of sessions, which must neither keep memory nor spin while they wait."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    onnxruntime = require("onnxruntime", "onnx")
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # its errors are raised anyway
    options.intra_op_num_threads = 1 if alone else torch.get_num_threads()
    options.enable_cpu_mem_arena = not alone
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # torch needs the cores in between
    options.add_session_config_entry("session.x64quantprecision", str(int(exact)))
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


class Session(Foreign):
    """A file that onnxruntime runs. `content` is its model with the weights. If `exact`, no 8-bit sum overflows."""

    runtime, channels = "onnxruntime", 1

    def __init__(self, content: bytes, why: str, exact: bool = False) -> None:
        super().__init__()
        self.content, self.why, self.exact, self.session = content, why, exact, _start(content, exact=exact)
        graph = require("onnx", "onnx").ModelProto.FromString(content).graph
        self.inputs, self.results = self.session.get_inputs(), [one.name for one in self.session.get_outputs()]
        types = {one.name: one.type.tensor_type.elem_type for one in graph.input}
        self.dtype = onnx_tensors.DTYPES.get(types[self.inputs[0].name]) if self.inputs else None
        self.shape = [n if isinstance(n, int) and n > 0 else None for one in self.inputs[:1] for n in one.shape]
        last = [node.op_type for node in graph.node if node.op_type not in {*onnx_steps.MOVES, "QuantizeLinear"}]
        self.ends_in_softmax = last[-1:] in (["Softmax"], ["QLinearSoftmax"]) and "quantized" in why

    def __reduce__(self) -> tuple[Any, ...]:
        return Session, (self.content, self.why, self.exact)

    def _fed(self, x: Tensor) -> Tensor:
        return (x if self.dtype and self.dtype.is_floating_point else x.round()).to(self.dtype).contiguous()

    def outputs(self, x: Tensor) -> dict[str, Tensor]:
        found = _in_chunks(self.session, [self._fed(x)], (self.shape or [None])[0] or len(x))
        return dict(zip(self.results, found, strict=True))

    def walker(self, predict: Callable[[dict[str, Tensor]], Tensor]) -> Stepwise:
        proto, copies = require("onnx", "onnx").ModelProto.FromString(self.content), (self.shape or [1])[0] or 1
        nodes, rounding = onnx_steps.nodes_of(proto, partial(_start, alone=True, exact=self.exact))

        def finish(values: dict[str, Tensor]) -> Tensor:
            return predict({name: values[name].reshape(copies, -1)[:1] for name in self.results})

        rounding = max(
            rounding, 2.0**-8 * any(node.steps[0].grid for node in nodes), 2.0**-8 * ("quantized" in self.why)
        )
        return Stepwise(Step(self.inputs[0].name, "input"), self._fed, copies, nodes, finish, rounding)


def open_session(skeleton: bytes, tensors: Mapping[str, Tensor], folder: str) -> Any:
    """Goes through files in `folder`, because a model in memory cannot be larger than 2 GB."""
    onnx_tensors.save(skeleton, tensors, path := Path(folder, "model.onnx"), external=True)
    return _start(str(path))


def answers(
    skeleton: bytes, tensors: Mapping[str, Tensor], batches: list[list[Tensor]], fixed: int | None
) -> list[list[Tensor]]:
    """All outputs, for each batch. `fixed` is the only batch size that the file takes, if it has one."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        session = open_session(skeleton, tensors, folder)
        return [_in_chunks(session, inputs, fixed or len(inputs[0])) for inputs in batches]


def _in_chunks(session: Any, inputs: list[Tensor], size: int) -> list[Tensor]:
    named, x = list(zip(session.get_inputs(), inputs, strict=True)), inputs[0]
    padded = torch.arange(len(x) + -len(x) % size).clamp(max=len(x) - 1)
    chunks = [session.run(None, {one.name: own[rows].numpy() for one, own in named}) for rows in padded.split(size)]
    outputs = [[torch.tensor(part) for part in parts] for parts in zip(*chunks, strict=True)]
    return [parts[0] if len(x) == size else _joined(parts, size, len(x)) for parts in outputs]


def _joined(parts: list[Tensor], size: int, rows: int) -> Tensor:
    if size not in parts[0].shape:  # a batch axis of length 1 was squeezed away, or the output is a constant
        return torch.stack(parts) if size == 1 else parts[0]
    axis = parts[0].shape.index(size)
    return torch.cat(parts, axis).narrow(axis, 0, rows)
