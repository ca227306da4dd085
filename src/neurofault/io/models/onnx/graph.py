"""An ONNX graph as a torch module, so that it has gradients and gates."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn

from neurofault.core.errors import InputError
from neurofault.io.models import rebatch
from neurofault.io.models.onnx.nodes import ADVICE, Node, read_nodes
from neurofault.io.models.onnx.operators import FIRST_NON_WEIGHT, OPERATORS
from neurofault.io.models.onnx.operators.shapes import target_shape
from neurofault.io.models.onnx.operators.values import UnsupportedError, numbers
from neurofault.io.models.onnx.runtime import answers
from neurofault.io.models.onnx.tensors import DTYPES, stored, strip, to_torch


class Graph(nn.Module):
    """Takes the tensors out of `proto`. `file` is the name that messages give it."""

    runtime = "onnxruntime"

    def __init__(self, proto: Any, file: str) -> None:
        super().__init__()
        graph = proto.graph
        self.file = file
        self.nodes = read_nodes(proto, file)
        constants = {name: to_torch(tensor) for name, tensor in stored(graph)}
        inputs = [value for value in graph.input if value.name not in constants]  # Old files list weights as inputs.
        if not inputs or not graph.output:
            raise InputError(
                f"{file} has {len(inputs)} inputs and {len(graph.output)} outputs. Give a model that has both."
            )
        self.output_names = [value.name for value in graph.output]
        input_types = {value.name: value.type.tensor_type for value in inputs}
        self.input_dtypes = {name: DTYPES[tensor_type.elem_type] for name, tensor_type in input_types.items()}
        self.input_shapes = {name: _shape(tensor_type) for name, tensor_type in input_types.items()}
        self.first_shape = self.input_shapes[inputs[0].name]
        first_dtype = self.input_dtypes[inputs[0].name]
        self.declared_input_dtype = first_dtype if first_dtype.is_floating_point else None
        self.named_inputs = {name: shape[1:] or None for name, shape in self.input_shapes.items()}

        # Once this is set, a file of that fixed batch size runs on any other.
        self.fixed_batch: int | None = None
        # By a node's position, these are the lengths that it takes in at that batch size. The first pass notes them.
        self.exported_lengths: dict[int, tuple[int, ...]] = {}

        self.skeleton = strip(proto)
        self.keys = {name: f"w{number}" for number, name in enumerate(constants)}
        self._register(constants)

    def _register(self, constants: dict[str, Tensor]) -> None:
        non_weights = _non_weights(self.nodes)
        for name, tensor in constants.items():
            if not tensor.is_floating_point():
                setattr(self, self.keys[name], tensor)  # Shapes and indices stay on the CPU.
            elif tensor.ndim == 0 or name in non_weights:
                self.register_buffer(self.keys[name], tensor)
            else:
                self.register_parameter(self.keys[name], nn.Parameter(tensor))

    def tensors(self) -> dict[str, Tensor]:
        """The current value of everything that the file stores, by its name there."""
        return {name: getattr(self, key) for name, key in self.keys.items()}

    def get_input_embeddings(self) -> SimpleNamespace | None:
        """As a model of transformers gives them. They are the longest table in which the graph looks rows up."""
        tensors = self.tensors()
        looked_up = [tensors.get(node.inputs[0]) for node in self.nodes if node.operator == "Gather"]
        tables = [table for table in looked_up if table is not None and table.ndim == 2 and table.is_floating_point()]
        return SimpleNamespace(weight=max(tables, key=len)) if tables else None

    def forward(self, *inputs: Tensor) -> Any:
        values: dict[str, Any] = self.tensors()
        values[""] = None  # An optional input that is left out has this name.
        for (name, dtype), x in zip(self.input_dtypes.items(), inputs, strict=True):
            values[name] = x.to(dtype) if dtype.is_floating_point or not x.is_floating_point() else x
        for position, node in enumerate(self.nodes):
            try:
                result = self._run(position, node, [values[name] for name in node.inputs])
            except UnsupportedError as error:
                raise InputError(
                    f"{self.file} uses what is not supported: {node.operator} with {error}. {ADVICE}"
                ) from error
            results = result if isinstance(result, tuple) else (result,)
            values.update((name, value) for name, value in zip(node.outputs, results, strict=False) if name)
            for name in node.last_uses:
                del values[name]
        return self._packed([values[name] for name in self.output_names])

    def native(self, batches: list[Any]) -> list[Any]:
        """What onnxruntime returns for each batch, with the current weights, in the structure that `forward` has."""
        converted = [self._to_file_inputs(batch) for batch in batches]
        fixed_batch = self.first_shape[0] if self.first_shape else None
        results = answers(self.skeleton, self.tensors(), converted, fixed_batch)
        return [self._packed(outputs) for outputs in results]

    def _to_file_inputs(self, batch: Tensor | tuple[Tensor, ...]) -> list[Tensor]:
        inputs = batch if isinstance(batch, tuple) else (batch,)
        return [x.detach().to("cpu", dtype) for x, dtype in zip(inputs, self.input_dtypes.values(), strict=True)]

    def _packed(self, outputs: Sequence[Tensor]) -> Any:
        if len(self.output_names) == 1:
            return outputs[0]
        return dict(zip(self.output_names, outputs, strict=True))

    def _run(self, position: int, node: Node, inputs: list[Any]) -> Any:
        """A fixed batch size is baked into the constants of a few operators, and is taken out of them here."""
        batch = self.fixed_batch
        if batch is None:
            return OPERATORS[node.operator](*inputs, **node.attributes)
        if node.operator == "Reshape":
            x = inputs[0]
            exported = self.exported_lengths.setdefault(position, tuple(x.shape))
            target = target_shape(exported, inputs[1], **node.attributes)
            return rebatch.reshape(x, target, exported, batch)
        if node.operator == "Add":
            inputs = self._rebatched_add(position, inputs, batch)
        elif node.operator == "Expand":
            inputs = _rebatched_expand(inputs, batch)
        elif node.operator == "Gather":
            inputs = self._rebatched_gather(position, inputs, batch)
        elif node.operator == "Resize" and "axes" not in node.attributes:
            inputs = _rebatched_resize(inputs, batch)
        return OPERATORS[node.operator](*inputs, **node.attributes)

    def _rebatched_add(self, position: int, inputs: list[Any], batch: int) -> list[Any]:
        """An operand may have been stored once for each row of the export's batch."""
        if inputs[0].ndim != inputs[1].ndim or inputs[0].ndim == 0:
            return inputs
        exported = self.exported_lengths.setdefault(position, tuple(map(len, inputs)))
        return rebatch.align(inputs, exported, batch)

    def _rebatched_gather(self, position: int, inputs: list[Any], batch: int) -> list[Any]:
        """The indices may point into the flattened batch."""
        x, indices = inputs
        if x.ndim != 1 or indices.ndim <= 1 or len(indices) != batch:
            return inputs
        exported = self.exported_lengths.setdefault(position, tuple(x.shape))
        return [x, rebatch.positions(indices, len(x), exported[0])]


def _rebatched_expand(inputs: list[Any], batch: int) -> list[Any]:
    """A constant may have been expanded to the export's batch size already."""
    x, shape = inputs
    if batch <= 1 or x.ndim != len(shape):
        return inputs
    lengths = {}
    for axis, (length, wanted) in enumerate(zip(x.shape, numbers(shape), strict=True)):
        if length == batch and wanted > 1:
            lengths[axis] = wanted
    return [rebatch.fit(x, lengths), shape]


def _rebatched_resize(inputs: list[Any], batch: int) -> list[Any]:
    """The optional fourth input lists the output's lengths, and may start with the export's batch size."""
    if len(inputs) != 4:
        return inputs
    x, roi, scales, sizes = inputs
    lengths = numbers(sizes)
    if lengths[:1] != [batch]:
        return inputs
    return [x, roi, scales, torch.tensor([len(x), *lengths[1:]])]


def _shape(tensor_type: Any) -> tuple[int | None, ...]:
    """An axis of any length is None."""
    return tuple(axis.dim_value if axis.dim_value > 0 else None for axis in tensor_type.shape.dim)


def _non_weights(nodes: list[Node]) -> set[str]:
    """The names of the values that operators take as settings or statistics."""
    names: set[str] = set()
    # Exporters store equal tensors once and pass them on through Identity, so the nodes are read backwards.
    for node in reversed(nodes):
        if node.operator in ("Identity", "Cast") and node.outputs[0] in names:
            names.update(node.inputs)
        elif node.operator in FIRST_NON_WEIGHT:
            names.update(node.inputs[FIRST_NON_WEIGHT[node.operator] :])
    return names
