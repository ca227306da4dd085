"""An ONNX graph as a torch module, so that it has gradients and gates."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from neurofault.base.errors import InputError
from neurofault.formats.models import onnx_runtime, rebatch
from neurofault.formats.models.onnx_nodes import CURE, Node, read_nodes
from neurofault.formats.models.onnx_operators import NOT_WEIGHTS, OPERATORS
from neurofault.formats.models.onnx_operators.shapes import target_shape
from neurofault.formats.models.onnx_operators.values import UnsupportedError, numbers
from neurofault.formats.models.onnx_tensors import DTYPES, stored, strip, to_torch


class Graph(nn.Module):
    """Takes the tensors out of `proto`. `file` is the name that messages give it."""

    runtime = "onnxruntime"

    def __init__(self, proto: Any, file: str) -> None:
        super().__init__()
        graph, self.file, self.nodes = proto.graph, file, read_nodes(proto, file)
        constants = {name: to_torch(tensor) for name, tensor in stored(graph)}
        inputs = [value for value in graph.input if value.name not in constants]  # old files list weights as inputs too
        if not inputs or not graph.output:
            raise InputError(
                f"{file} has {len(inputs)} inputs and {len(graph.output)} outputs. Give a model that has both."
            )
        self.results, kinds = [value.name for value in graph.output], {one.name: one.type.tensor_type for one in inputs}
        self.dtypes = {name: DTYPES[kind.elem_type] for name, kind in kinds.items()}
        self.shapes = {
            name: tuple(axis.dim_value if axis.dim_value > 0 else None for axis in kind.shape.dim)
            for name, kind in kinds.items()
        }
        self.source_dtype, self.source_shape = self.dtypes[inputs[0].name], self.shapes[inputs[0].name]
        self.named_inputs = {name: shape[1:] or None for name, shape in self.shapes.items()}
        self.batch: int | None = None  # set to run a file of that fixed batch size on any other
        self.exported: dict[int, tuple[int, ...]] = {}  # at that batch size, the lengths that a node takes in
        self.skeleton = strip(proto)
        self.keys = {name: f"w{number}" for number, name in enumerate(constants)}
        fixed = _not_weights(self.nodes)
        for name, tensor in constants.items():
            if not tensor.is_floating_point():
                setattr(self, self.keys[name], tensor)  # shapes and indices stay on the CPU
            elif tensor.ndim == 0 or name in fixed:
                self.register_buffer(self.keys[name], tensor)
            else:
                self.register_parameter(self.keys[name], nn.Parameter(tensor))

    def tensors(self) -> dict[str, Tensor]:
        """The current value of everything that the file stores, by its name there."""
        return {name: getattr(self, key) for name, key in self.keys.items()}

    def forward(self, *inputs: Tensor) -> Any:
        values: dict[str, Any] = {**self.tensors(), **dict(zip(self.shapes, inputs, strict=True)), "": None}
        for place, node in enumerate(self.nodes):
            try:
                result = self._run(place, node, [values[name] for name in node.inputs])
            except UnsupportedError as error:
                raise InputError(
                    f"{self.file} uses what is not supported: {node.operator} with {error}. {CURE}"
                ) from error
            results = result if isinstance(result, tuple) else (result,)
            values.update((name, value) for name, value in zip(node.outputs, results, strict=False) if name)
            for name in node.last_uses:
                del values[name]
        return self._packed([values[name] for name in self.results])

    def native(self, batches: list[Any]) -> list[Any]:
        """What onnxruntime returns for each batch, with the current weights, in the structure that `forward` has."""
        pairs = (zip(x if isinstance(x, tuple) else (x,), self.dtypes.values(), strict=True) for x in batches)
        batches = [[x.detach().to("cpu", dtype) for x, dtype in inputs] for inputs in pairs]
        fixed = self.source_shape[0] if self.source_shape else None
        return [self._packed(out) for out in onnx_runtime.answers(self.skeleton, self.tensors(), batches, fixed)]

    def _packed(self, outputs: Sequence[Tensor]) -> Any:
        return outputs[0] if len(self.results) == 1 else dict(zip(self.results, outputs, strict=True))

    def _run(self, place: int, node: Node, inputs: list[Any]) -> Any:
        """A fixed batch size is baked into the constants of a few operators, and is taken out of them here."""
        if self.batch is None:
            return OPERATORS[node.operator](*inputs, **node.attributes)
        if node.operator == "Reshape":
            then = self.exported.setdefault(place, tuple(inputs[0].shape))
            return rebatch.reshape(inputs[0], target_shape(then, inputs[1], **node.attributes), then, self.batch)
        if node.operator == "Add" and inputs[0].ndim == inputs[1].ndim > 0:
            inputs = rebatch.align(inputs, self.exported.setdefault(place, tuple(map(len, inputs))), self.batch)
        elif node.operator == "Expand" and self.batch > 1 and inputs[0].ndim == len(inputs[1]):
            axes = enumerate(zip(inputs[0].shape, numbers(inputs[1]), strict=True))
            inputs[0] = rebatch.fit(inputs[0], {axis: n for axis, (has, n) in axes if has == self.batch and n > 1})
        elif node.operator == "Gather" and inputs[0].ndim == 1 < inputs[1].ndim and len(inputs[1]) == self.batch:
            then = self.exported.setdefault(place, tuple(inputs[0].shape))
            inputs[1] = rebatch.positions(inputs[1], len(inputs[0]), then[0])
        elif node.operator == "Resize" and len(inputs) == 4 and "axes" not in node.attributes:
            sizes = numbers(inputs[3])
            if sizes[:1] == [self.batch]:
                inputs[3] = torch.tensor([len(inputs[0]), *sizes[1:]])
        return OPERATORS[node.operator](*inputs, **node.attributes)


def _not_weights(nodes: list[Node]) -> set[str]:
    fixed: set[str] = set()
    for node in reversed(nodes):  # exporters store equal tensors once, and pass them on through Identity
        passed_on = node.operator in ("Identity", "Cast") and node.outputs[0] in fixed
        fixed.update(node.inputs[0 if passed_on else NOT_WEIGHTS.get(node.operator, len(node.inputs)) :])
    return fixed
