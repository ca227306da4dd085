"""Reads a TensorFlow Lite file into a module that runs it in LiteRT, as its users do."""

import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from neurofault.core import Model, ModelSource, Preprocessor
from neurofault.core.errors import InputError, reading
from neurofault.core.limits import within
from neurofault.io.models.rebatch import padded_rows
from neurofault.io.models.tflite import steps
from neurofault.io.models.tflite.flatbuffer import DTYPES, LiteFile, grid_of, row_shape
from neurofault.io.models.tflite.interpreter import invoke, start_interpreter
from neurofault.runtime.foreign import Foreign, Stepwise
from neurofault.runtime.trace import TraceStep


def read(path: Path, weights: Path | None, trust: bool) -> Model:
    within("DECODED_BYTES", path.stat().st_size, path)
    with reading(path, "TensorFlow Lite"):
        module = Lite(path.read_bytes())
    input_count = len(module.file.graph.inputs)
    if input_count != 1:
        raise InputError(f"{path} has {input_count} inputs. Give a model with one input.")
    source = ModelSource("TensorFlow Lite", files=(path,), suffixes=(".tflite",))
    preprocessor = Preprocessor(bounds=_bounds_of_bytes(module.input_tensor))
    return Model(module, input_shape=list(module.shape), source=source, preprocessor=preprocessor)


def _bounds_of_bytes(tensor: Any) -> tuple[float, float] | None:
    if DTYPES[tensor.type] not in (torch.uint8, torch.int8):
        return None
    grid = grid_of(tensor)
    return grid.ends if grid else (0, 255)


class Lite(Foreign):
    runtime = "LiteRT"
    why = "is a TensorFlow Lite file"
    channels = -1

    def __init__(self, content: bytes) -> None:
        super().__init__()
        self.content = content
        # LiteRT goes first, since it checks the file.
        self.interpreter = start_interpreter(content, num_threads=torch.get_num_threads())
        self.file = LiteFile.parse(content)
        self.lock = threading.Lock()
        graph = self.file.graph
        self.input_tensor = graph.tensors[graph.inputs[0]]
        self.shape = row_shape(self.input_tensor)
        self.output_names = self.file.output_names()
        tensor_names = [self.file.tensor_name(index) for index in graph.outputs]
        self.aliases = dict(zip(tensor_names, self.output_names, strict=True))
        operations = [self.file.operation(operator) for operator in graph.operators]
        computing = [name for name in operations if name not in steps.MOVES and name != "quantize"]
        self.ends_in_softmax = computing[-1:] == ["softmax"]

    def __reduce__(self) -> tuple[Any, ...]:
        return Lite, (self.content,)

    def _batch_size(self) -> int:
        return int(self.input_tensor.shape[0])

    def _to_file_input(self, x: Tensor) -> Tensor:
        """Converts real numbers to the type that the file takes."""
        dtype = DTYPES[self.input_tensor.type]
        grid = grid_of(self.input_tensor)
        if grid is not None:
            x = grid.whole(x)
        elif not dtype.is_floating_point:
            x = x.round()
        return x.to(dtype).contiguous()

    def _real_outputs(self, results: Sequence[Tensor]) -> dict[str, Tensor]:
        """The file's results by name, with quantized ones converted to real numbers."""
        graph = self.file.graph
        outputs = {}
        for name, index, result in zip(self.output_names, graph.outputs, results, strict=True):
            grid = grid_of(graph.tensors[index])
            outputs[name] = result if grid is None else grid.real(result)
        return outputs

    def outputs(self, *inputs: Tensor) -> dict[str, Tensor]:
        (x,) = inputs
        graph = self.file.graph
        batch_size = self._batch_size()
        padded = self._to_file_input(x[padded_rows(len(x), batch_size)])
        if any(wanted not in (None, length) for wanted, length in zip(self.shape, x.shape[1:], strict=True)):
            raise ValueError(f"the file takes inputs of shape {self.shape}, not {tuple(x.shape[1:])}")
        with self.lock:
            by_batch = [
                invoke(self.interpreter, graph.inputs, graph.outputs, [batch]) for batch in padded.split(batch_size)
            ]
        by_output = zip(*by_batch, strict=True)
        return self._real_outputs([torch.cat(parts)[: len(x)] for parts in by_output])

    def walker(self, predict: Callable[[dict[str, Tensor]], Tensor]) -> Stepwise:
        graph = self.file.graph
        nodes, value_names = steps.nodes_of(self.file)

        def finish(values: dict[str, Tensor]) -> Tensor:
            outputs = self._real_outputs([values[value_names[index]] for index in graph.outputs])
            return predict({name: output[:1] for name, output in outputs.items()})

        source = TraceStep(self.file.tensor_name(graph.inputs[0]), "input", grid=grid_of(self.input_tensor))
        rounding = steps.coarsest_epsilon(self.file)
        return Stepwise(source, self._to_file_input, self._batch_size(), nodes, finish, rounding)
