"""Runs a model in onnxruntime, as its user would."""

import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from neurofault.base.errors import require
from neurofault.formats.models import onnx_tensors


def open_session(skeleton: bytes, tensors: Mapping[str, Tensor], folder: str) -> Any:
    """Goes through files in `folder`, because a model in memory cannot be larger than 2 GB."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    onnxruntime, path = require("onnxruntime", "onnx"), Path(folder, "model.onnx")
    onnx_tensors.save(skeleton, tensors, path, external=True)
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # its errors are raised anyway
    options.intra_op_num_threads = torch.get_num_threads()
    return onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])


def answers(
    skeleton: bytes, tensors: Mapping[str, Tensor], batches: list[Tensor], fixed: int | None
) -> list[list[Tensor]]:
    """All outputs, for each batch. `fixed` is the only batch size that the file takes, if it has one."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        session = open_session(skeleton, tensors, folder)
        return [_in_chunks(session, x, fixed or len(x)) for x in batches]


def _in_chunks(session: Any, x: Tensor, size: int) -> list[Tensor]:
    source = session.get_inputs()[0].name
    padded = x[torch.arange(len(x) + -len(x) % size).clamp(max=len(x) - 1)]
    chunks = [session.run(None, {source: chunk.numpy()}) for chunk in padded.split(size)]
    outputs = [[torch.tensor(part) for part in parts] for parts in zip(*chunks, strict=True)]
    return [parts[0] if len(x) == size else _joined(parts, size, len(x)) for parts in outputs]


def _joined(parts: list[Tensor], size: int, rows: int) -> Tensor:
    if size not in parts[0].shape:  # a batch axis of length 1 was squeezed away, or the output is a constant
        return torch.stack(parts) if size == 1 else parts[0]
    axis = parts[0].shape.index(size)
    return torch.cat(parts, axis).narrow(axis, 0, rows)
