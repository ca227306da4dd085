"""Runs TensorFlow Lite files in LiteRT, as their users do."""

import copy
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from neurofault.backends.foreign import Foreign, Node, Stepwise
from neurofault.backends.trace import Grid, Step
from neurofault.base.errors import InputError, reading, require
from neurofault.base.limits import within
from neurofault.core import Model, ModelOrigin

DTYPES = {0: torch.float32, 1: torch.float16, 2: torch.int32, 3: torch.uint8, 4: torch.int64, 7: torch.int16}
DTYPES |= {9: torch.int8}  # by TensorType
MOVES = {"reshape", "transpose", "squeeze", "expand_dims", "dequantize", "cast", "shape"}
AS_OURS = {"conv_2d": (0, 3, 1, 2), "depthwise_conv_2d": (3, 0, 1, 2), "fully_connected": (0, 1)}  # a weight's axes


def _schema() -> Any:
    return require("ai_edge_litert.schema_py_generated", "tflite")


def _interpreter(content: bytes, **options: Any) -> Any:
    made = require("ai_edge_litert.interpreter", "tflite").Interpreter(model_content=content, **options)
    made.allocate_tensors()
    return made


def _invoke(interpreter: Any, inputs: Sequence[int], outputs: Sequence[int], values: list[Tensor]) -> list[Tensor]:
    for index, value in zip(inputs, values, strict=True):
        interpreter.set_tensor(index, value.numpy())
    interpreter.invoke()
    return [torch.from_numpy(interpreter.get_tensor(index)) for index in outputs]


def _grid(tensor: Any) -> Grid | None:
    own = tensor.quantization
    if tensor.type not in (3, 7, 9) or own is None or own.scale is None or len(own.scale) != 1:
        return None
    return Grid.of(own.scale[0], own.zeroPoint[0], DTYPES[tensor.type])


class Lite(Foreign):
    runtime, why, channels = "LiteRT", "is a TensorFlow Lite file", -1

    def __init__(self, content: bytes) -> None:
        super().__init__()
        # LiteRT goes first, since it checks the file.
        self.content, self.interpreter = content, _interpreter(content, num_threads=torch.get_num_threads())
        self.model, self.lock = _schema().ModelT.InitFromPackedBuf(content, 0), threading.Lock()
        self.graph = self.model.subgraphs[0]
        self.source = self.graph.tensors[self.graph.inputs[0]]
        last = [name for one in self.graph.operators if (name := self._operation(one)) not in MOVES | {"quantize"}]
        self.ends_in_softmax = last[-1:] == ["softmax"]

    def __reduce__(self) -> tuple[Any, ...]:
        return Lite, (self.content,)

    def _operation(self, operator: Any) -> str:
        code = self.model.operatorCodes[operator.opcodeIndex]
        names = {number: name for name, number in vars(_schema().BuiltinOperator).items() if type(number) is int}
        return names[max(code.builtinCode, code.deprecatedBuiltinCode)].lower()

    def _fed(self, x: Tensor) -> Tensor:
        dtype, grid = DTYPES[self.source.type], _grid(self.source)
        return (grid.whole(x) if grid else x if dtype.is_floating_point else x.round()).to(dtype).contiguous()

    def _real(self, results: Sequence[Tensor]) -> dict[str, Tensor]:
        tensors = [self.graph.tensors[index] for index in self.graph.outputs]
        pairs = zip(tensors, map(_grid, tensors), results, strict=True)
        return {one.name.decode(): grid.real(out) if grid else out for one, grid, out in pairs}

    def outputs(self, x: Tensor) -> dict[str, Tensor]:
        size, graph = int(self.source.shape[0]), self.graph
        padded = self._fed(x[torch.arange(len(x) + -len(x) % size).clamp(max=len(x) - 1)])
        with self.lock:
            parts = [_invoke(self.interpreter, graph.inputs, graph.outputs, [part]) for part in padded.split(size)]
        return self._real([torch.cat(each)[: len(x)] for each in zip(*parts, strict=True)])

    def _constant(self, index: int) -> Tensor | None:
        """In real numbers, also where a node only converts it."""
        maker = next((one for one in self.graph.operators if index in one.outputs), None)
        if maker is not None:
            return self._constant(maker.inputs[0]) if self._operation(maker) == "dequantize" else None
        tensor = self.graph.tensors[index]
        if (data := self.model.buffers[tensor.buffer].data) is None or tensor.type not in DTYPES or tensor.sparsity:
            return None
        values, own = torch.tensor(data).view(DTYPES[tensor.type]).view(*tensor.shape).float(), tensor.quantization
        if own is None or own.scale is None:
            return values
        scale, zero = torch.tensor(own.scale), torch.tensor(own.zeroPoint).float()
        return ((values.movedim(own.quantizedDimension, -1) - zero) * scale).movedim(-1, own.quantizedDimension)

    def _alone(self, operators: list[Any], inputs: list[int]) -> Callable[[list[Tensor]], list[Tensor]]:
        """Runs a model that has only these operators, and only the constants that they use."""
        model, graph, outputs = copy.copy(self.model), copy.copy(self.graph), list(operators[-1].outputs)
        used = list(dict.fromkeys(n for one in operators for n in (*one.inputs, *one.outputs) if n >= 0))
        place = {index: number for number, index in enumerate(used)}
        graph.tensors, graph.operators = [copy.copy(graph.tensors[n]) for n in used], list(map(copy.copy, operators))
        model.buffers = [_schema().BufferT(), *(model.buffers[one.buffer] for one in graph.tensors)]
        for number, tensor in enumerate(graph.tensors, 1):
            tensor.buffer = number
        for one in graph.operators:
            one.inputs, one.outputs = ([place.get(n, -1) for n in each] for each in (one.inputs, one.outputs))
        graph.inputs, graph.outputs = [place[n] for n in inputs], [place[n] for n in outputs]
        model.subgraphs = [graph, *model.subgraphs[1:]]
        model.signatureDefs = model.metadata = model.metadataBuffer = None
        builder, made = require("flatbuffers", "tflite").Builder(), list[Any]()

        def run(values: list[Tensor]) -> list[Tensor]:
            if not made:
                builder.Finish(model.Pack(builder), b"TFL3")
                made.append(_interpreter(bytes(builder.Output())))
            return _invoke(made[0], graph.inputs, graph.outputs, [one.contiguous() for one in values])

        return run

    def walker(self, predict: Callable[[dict[str, Tensor]], Tensor]) -> Stepwise:
        graph, source, nodes = self.graph, self.source.name.decode(), []
        keys, fixed = {int(graph.inputs[0]): source}, dict[int, list[Any]]()  # the latter: what makes each constant
        for one in graph.operators:
            inputs, operation = [n for n in dict.fromkeys(one.inputs) if n in keys], self._operation(one)
            needed = [*(maker for n in one.inputs for maker in fixed.get(n, ())), one]
            if not inputs:
                fixed |= dict.fromkeys(one.outputs, needed)
                continue
            weight = self._constant(one.inputs[1]) if operation in AS_OURS else None
            step = Step("", "move" if operation in MOVES else operation)
            step = replace(step, weight=None if weight is None else weight.permute(AS_OURS[operation]))
            # The converter joins the names of all that it has fused.
            results = [graph.tensors[n] for n in one.outputs]
            steps = [replace(step, name=out.name.decode().split(";")[0], grid=_grid(out)) for out in results]
            keys |= {n: f"#{n}" for n in one.outputs}
            names = ([keys[n] for n in each] for each in (inputs, one.outputs))
            nodes.append(Node(next(names), next(names), steps, self._alone(needed, inputs)))
        types = {one.type for one in graph.tensors if one.shape is not None and len(one.shape) > 1}
        rounding = 2.0**-8 if types & {3, 9} else 2.0**-10 if 1 in types else 2.0**-23

        def finish(values: dict[str, Tensor]) -> Tensor:
            return predict(
                {name: out[:1] for name, out in self._real([values[keys[n]] for n in graph.outputs]).items()}
            )

        first = Step(source, "input", grid=_grid(self.source))
        return Stepwise(first, self._fed, int(self.source.shape[0]), nodes, finish, rounding)


def read(path: Path, weights: Path | None, trust: bool) -> Model:
    within("DECODED_BYTES", path.stat().st_size, path)
    with reading(path, "TensorFlow Lite"):
        module = Lite(path.read_bytes())
    if len(module.graph.inputs) != 1:
        raise InputError(f"{path} has {len(module.graph.inputs)} inputs. Give a model with one input.")
    shape = np.asarray(module.source.shape[1:]).tolist()
    return Model(module, input_shape=shape, origin=ModelOrigin("TensorFlow Lite", "", (path,), None, (".tflite",)))
