"""Reads ONNX files, and writes repaired ones."""

import math
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from neurofault.base.errors import InputError, brief, reading, require
from neurofault.base.limits import within
from neurofault.core import Guess, Model, ModelOrigin
from neurofault.formats.models import onnx_tensors, rebatch
from neurofault.formats.models.onnx_graph import Graph
from neurofault.formats.models.onnx_nodes import CURE
from neurofault.formats.models.onnx_runtime import Session
from neurofault.neurons.probe import layer_name


def read(path: Path, weights: Path | None, trust: bool) -> Model:
    onnx = require("onnx", "onnx")
    with reading(path, "ONNX"):
        proto = onnx.load(path, format="protobuf", load_external_data=False)
        if proto.functions:
            proto = require("onnx.inliner", "onnx").inline_local_functions(proto)
        tensors = [tensor for _, tensor in onnx_tensors.stored(proto.graph)]
        within("DECODED_BYTES", sum(4 * math.prod(tensor.dims) for tensor in tensors), path)
        external = {entry.value for tensor in tensors for entry in tensor.external_data if entry.key == "location"}
        onnx.load_external_data_for_model(proto, str(path.parent))
        files = (path, *(path.parent / name for name in sorted(external)))
        try:
            module = Graph(proto, str(path))
            names = _layer_names(proto.graph, module)
            _try_out(module)
        except InputError as refusal:
            return _in_onnxruntime(files, refusal)
    skeleton = module.skeleton

    def write(out: Path, changed: Any) -> None:
        onnx_tensors.save(skeleton, changed.tensors(), out, bool(external))

    origin = ModelOrigin("ONNX", "", files, write, (".onnx",), names)
    single = module.source_shape and len(module.shapes) == 1
    return Model(module, input_shape=module.source_shape[1:] if single else None, origin=origin)


def _in_onnxruntime(files: tuple[Path, ...], refusal: InputError) -> Model:
    """A file that we cannot run in torch. The `refusal` stands if it is no file for onnxruntime either."""
    onnx, why = require("onnx", "onnx"), str(refusal).removeprefix(f"{files[0]} ").partition(". ")[0]
    try:
        module = Session(onnx.load(files[0], format="protobuf").SerializeToString(), why)
        if module.shape and None not in module.shape[1:]:
            within("IMAGE_PIXELS", math.prod(filter(None, module.shape)), f"The input of {files[0]}")
            module(torch.zeros([length or 1 for length in module.shape]))
    except Exception:  # onnxruntime has a class for each of its errors
        raise refusal from None
    if len(module.inputs) != 1 or "training_mode" in why:
        raise refusal
    guess = Guess(
        "weights",
        f"{files[0]} {why}. It is run in onnxruntime, without gradients.",
        "MODEL",
        doubtful="quantized" not in why,
    )
    origin = ModelOrigin("ONNX", "", files, None, (".onnx",), guesses=(guess,))
    return Model(module, input_shape=module.shape[1:] or None, origin=origin)


def as_its_users_run(model: Model) -> Model:
    """The model in onnxruntime, if it is an ONNX file that can be run there."""
    if isinstance(graph := model.module, Graph) and len(graph.shapes) == 1:
        with suppress(Exception):  # such as a file of over 2 GB, which then stays in torch
            content = onnx_tensors.filled(graph.skeleton, graph.tensors()).SerializeToString()
            return replace(model, module=Session(content, "is run in onnxruntime"))
    return model


def _try_out(module: Graph) -> None:
    """Where the file gives its input's shape: it must run, and on batches of other sizes too."""
    if any(not shape or None in shape[1:] for shape in module.shapes.values()):
        return
    lengths, *others = ([length or 1 for length in shape] for shape in module.shapes.values())
    within("IMAGE_PIXELS", sum(map(math.prod, (lengths, *others))), f"The input of {module.file}")
    dtype = torch.float32 if module.source_dtype == torch.uint8 else module.source_dtype  # pixels are fed as floats
    module.batch = module.source_shape[0]
    try:
        rest = [torch.zeros(shape, dtype=own) for shape, own in zip(others, [*module.dtypes.values()][1:], strict=True)]

        def forward(x: torch.Tensor) -> Any:
            return module(x, *(torch.cat([one] * (len(x) // lengths[0])) for one in rest))

        rebatch.verify(forward, torch.zeros(lengths, dtype=dtype))
    except (RuntimeError, IndexError) as error:
        raise InputError(
            f"{module.file} was read, but failed on an input of its own shape {tuple(lengths)}: {brief(error)}. {CURE}"
        ) from error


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
