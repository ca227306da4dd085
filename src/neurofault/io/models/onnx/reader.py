"""Reads ONNX files, and writes repaired ones."""

import ast
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from neurofault.core import Guess, Model, ModelSource, Preprocessor
from neurofault.core.errors import InputError, brief, reading, require
from neurofault.core.limits import within
from neurofault.io.models import rebatch
from neurofault.io.models.onnx import tensors
from neurofault.io.models.onnx.graph import Graph
from neurofault.io.models.onnx.nodes import ADVICE
from neurofault.io.models.onnx.order import sort_nodes
from neurofault.io.models.onnx.runtime import Session
from neurofault.runtime.neurons.probe import layer_name

LAYER_OPERATORS = ("Conv", "ConvTranspose", "MatMul", "Gemm", "LSTM", "GRU")  # Their second input is their weight.


def read(path: Path, weights: Path | None, trust: bool) -> Model:
    onnx = require("onnx", "onnx")  # A missing library is reported before anything about the file.
    with reading(path, "ONNX"):
        proto, data_files = _load(path)
        takes_bytes = any(value.type.tensor_type.elem_type == onnx.TensorProto.UINT8 for value in proto.graph.input[:1])
        classes = _detectors_classes(proto)
        model = _in_torch(proto, (path, *data_files))
    return replace(model, classes=classes, preprocessor=Preprocessor(bounds=(0, 255) if takes_bytes else None))


def _detectors_classes(proto: Any) -> list[str] | None:
    """Ultralytics writes their names into the file, as a dictionary in Python's notation."""
    metadata = {entry.key: entry.value for entry in proto.metadata_props}
    if metadata.get("task") not in ("detect", "segment") or "names" not in metadata:
        return None
    names = [str(name) for _, name in sorted(ast.literal_eval(metadata["names"]).items())]
    return None if names[:1] == ["0"] else names


def _in_torch(proto: Any, files: tuple[Path, ...]) -> Model:
    path, *data_files = files
    try:
        module = Graph(proto, str(path))
        layer_names = _layer_names(proto.graph, module)
        _try_out(module)
    except InputError as refusal:
        return _in_onnxruntime(files, refusal)
    skeleton = module.skeleton

    def write(out: Path, changed: Any) -> None:
        tensors.save(skeleton, changed.tensors(), out, external=bool(data_files))

    source = ModelSource("ONNX", files=files, write=write, suffixes=(".onnx",), layer_names=layer_names)
    tells_shape = len(module.input_shapes) == 1 and len(module.first_shape) > 0
    return Model(module, input_shape=module.first_shape[1:] if tells_shape else None, source=source)


def _load(path: Path) -> tuple[Any, list[Path]]:
    """The model with its nodes in order and all its tensors, and the other files that those were read from."""
    onnx = require("onnx", "onnx")
    proto = onnx.load(path, format="protobuf", load_external_data=False)
    if proto.functions:
        proto = require("onnx.inliner", "onnx").inline_local_functions(proto)
    sort_nodes(proto.graph)
    stored = [tensor for _, tensor in tensors.stored(proto.graph)]
    within("DECODED_BYTES", sum(4 * math.prod(tensor.dims) for tensor in stored), path)
    entries = [entry for tensor in stored for entry in tensor.external_data]
    locations = {entry.value for entry in entries if entry.key == "location"}
    onnx.load_external_data_for_model(proto, str(path.parent))
    return proto, [path.parent / location for location in sorted(locations)]


def _in_onnxruntime(files: tuple[Path, ...], refusal: InputError) -> Model:
    """Loads a file that we cannot run in torch. The `refusal` stands if onnxruntime cannot run it either."""
    onnx = require("onnx", "onnx")
    path = files[0]
    why = str(refusal).removeprefix(f"{path} ").partition(". ")[0]  # This is its first sentence.
    try:
        content = onnx.load(path, format="protobuf").SerializeToString()
        module = Session(content, why)
        if len(module.inputs) == 1 and _is_fully_known(module.shape):
            shape = _trial_shape(module.shape)
            within("IMAGE_PIXELS", math.prod(shape), f"The input of {path}")
            module(torch.zeros(shape))
    except Exception:  # onnxruntime has a class for each of its errors.
        raise refusal from None
    if not module.inputs or "training_mode" in why:
        raise refusal
    sentence = f"{path} {why}. It is run in onnxruntime, without gradients."
    guess = Guess("weights", sentence, "MODEL", doubtful="quantized" not in why)
    source = ModelSource("ONNX", files=files, suffixes=(".onnx",))
    input_shape = module.shape[1:] if len(module.inputs) == 1 else None
    return Model(module, input_shape=input_shape or None, source=source, guesses=(guess,))


def as_its_users_run(model: Model) -> Model:
    """The model in onnxruntime, if it is an ONNX file that can be run there."""
    graph = model.module
    if isinstance(graph, Graph) and len(graph.input_shapes) == 1 and model.tokenizer is None:
        with suppress(Exception):  # A file of over 2 GB fails, for example, and then stays in torch.
            content = tensors.filled(graph.skeleton, graph.tensors()).SerializeToString()
            return replace(model, module=Session(content, "is run in onnxruntime"))
    return model


def _is_fully_known(shape: Sequence[int | None]) -> bool:
    """Whether the file gives the length of every axis, apart from the batch axis."""
    return len(shape) > 0 and None not in shape[1:]


def _trial_shape(shape: Sequence[int | None]) -> list[int]:
    return [length or 1 for length in shape]


def _try_out(module: Graph) -> None:
    """A file that gives its inputs' shapes must run on them, and on batches of other sizes too."""
    if not all(_is_fully_known(shape) for shape in module.input_shapes.values()):
        return
    shapes = [_trial_shape(shape) for shape in module.input_shapes.values()]
    within("IMAGE_PIXELS", sum(map(math.prod, shapes)), f"The input of {module.file}")
    first_shape, *other_shapes = shapes
    first_dtype, *other_dtypes = module.input_dtypes.values()
    if first_dtype == torch.uint8:
        first_dtype = torch.float32  # Pixels are fed as floats.
    module.fixed_batch = module.first_shape[0]
    try:
        others = [torch.zeros(shape, dtype=dtype) for shape, dtype in zip(other_shapes, other_dtypes, strict=True)]

        def forward(x: Tensor) -> Any:
            batch_count = len(x) // first_shape[0]
            repeated = [torch.cat([other] * batch_count) for other in others]
            return module(x, *repeated)

        rebatch.verify(forward, torch.zeros(first_shape, dtype=first_dtype))
    except (RuntimeError, IndexError) as error:
        raise InputError(
            f"{module.file} was read, but failed on an input of its own shape {tuple(first_shape)}: {brief(error)}. "
            f"{ADVICE}"
        ) from error


def _layer_names(graph: Any, module: Graph) -> dict[str, str]:
    """For each of the module's tensors, the name that the user knows its layer by."""
    names = {key: layer_name(name) for name, key in module.keys.items()}
    for node in graph.node:
        weight = node.input[1] if len(node.input) > 1 else ""
        if node.op_type not in LAYER_OPERATORS or weight not in module.keys:
            continue
        weight_names_its_layer = layer_name(weight) != weight
        if not weight_names_its_layer:
            names[module.keys[weight]] = _node_layer_name(node) or weight
    return names


def _node_layer_name(node: Any) -> str:
    """The name of the module that the node was exported from, where the file still tells, and else the node's."""
    for name in (_module_path_in_name(node.name), _module_path_in_metadata(node)):
        if name:
            return name
    return node.name


def _module_path_in_name(node_name: str) -> str:
    """Torch's older exporter calls a node /layer1/layer1.0/conv1/Conv, which gives layer1.0.conv1."""
    if not node_name.startswith("/"):
        return ""
    scopes = node_name.split("/")[1:-1]
    following_scopes = [*scopes[1:], ""]
    pairs = zip(scopes, following_scopes, strict=False)
    return ".".join(scope for scope, following in pairs if not following.startswith(scope + "."))


def _module_path_in_metadata(node: Any) -> str:
    """Torch's newer exporter lists a node's scopes, as in "['', 'conv1', 'conv2d']". The last but one is the module."""
    metadata = {entry.key: entry.value for entry in node.metadata_props}
    pieces = metadata.get("pkg.torch.onnx.name_scopes", "").split("'")
    return pieces[-4] if len(pieces) > 4 else ""
