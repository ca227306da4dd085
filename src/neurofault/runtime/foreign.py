"""Models that another runtime runs, as their users do. They have no gradients, and their weights cannot change."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import Any

import torch
from torch import Tensor, nn

from neurofault.core.anatomy import Anatomy, Axes, Layer
from neurofault.core.errors import InputError, brief
from neurofault.runtime.neurons import ops
from neurofault.runtime.trace import Trace, TraceStep, Visit, Walker

FLOAT32_ROUNDING = 1e-6  # a file with a smaller epsilon computes in 32 bits or more
# The operations that may stand between a layer's weights and its values: bias, batch norm and activation.
AFTER_WEIGHTS = ops.ELEMENTWISE | {"batchnormalization", "leakyrelu", "logistic"}


class Foreign(nn.Module):
    """A module that hands its inputs to another runtime."""

    runtime: str
    why: str  # the reason why the file is not run in torch
    channels: int  # the axis that holds a convolution's channels
    ends_in_softmax = False
    aliases: Mapping[str, str] = MappingProxyType({})  # from an output's other name to the one that `outputs` gives it

    def outputs(self, *inputs: Tensor) -> dict[str, Tensor]:
        raise NotImplementedError

    def walker(self, predict: Callable[[dict[str, Tensor]], Tensor]) -> Walker:
        raise NotImplementedError

    def forward(self, *inputs: Tensor) -> Any:
        outputs = self.outputs(*(x.detach().cpu() for x in inputs))
        return self.packed({name: out.to(inputs[0].device) for name, out in outputs.items()})

    def packed(self, outputs: dict[str, Tensor]) -> Any:
        """The outputs as a module would return them: several by their names, and a single one as a tensor."""
        if len(outputs) > 1:
            return outputs
        out = next(iter(outputs.values())).float()
        is_one_vector = sum(length > 1 for length in out.shape[1:]) <= 1
        if not (self.ends_in_softmax and is_one_vector):
            return out
        # Probabilities in 8 bits add up to 1 only roughly, and may all be rounded to 0.
        positive = out + 1e-9
        return positive / positive.sum(-1, keepdim=True)


@dataclass(frozen=True)
class FileNode:
    """One operation of a file, which its runtime can run alone."""

    inputs: Sequence[str]
    outputs: Sequence[str]
    steps: Sequence[TraceStep]  # one for each output; their inputs are not filled in yet
    run: Callable[[list[Tensor]], list[Tensor]]


@dataclass(frozen=True)
class Stepwise:
    """A `Walker` that runs a file's nodes one by one."""

    source: TraceStep
    feed: Callable[[Tensor], Tensor]  # makes the file's input from preprocessed rows
    copies: int  # of the one row, which a file with a fixed batch size demands
    nodes: Sequence[FileNode]
    finish: Callable[[dict[str, Tensor]], Tensor]  # makes the prediction from all values, by their names
    rounding: float

    def operations(self, x: Tensor) -> list[TraceStep]:
        steps = [self.source]
        places = {self.source.name: 0}
        for node in self.nodes:
            inputs = tuple(places[name] for name in node.inputs)
            for place, name in enumerate(node.outputs, len(steps)):
                places[name] = place
            steps += [replace(step, inputs=inputs) for step in node.steps]
        return steps

    def walk(self, x: Tensor, visit: Visit, known: Mapping[int, Tensor]) -> Tensor:
        batch = self.feed(torch.cat([x.cpu()] * self.copies))
        values = {self.source.name: self._visit_one_copy(visit, 0, batch)}
        can_skip = self.copies == 1 and self.rounding < FLOAT32_ROUNDING
        for node in self.nodes:
            place = len(values)
            if can_skip and place in known and node.steps[0].weight is not None:
                results = [known[place]]
            else:
                results = _run_alone(node, values)
            for offset, name in enumerate(node.outputs):
                values[name] = self._visit_one_copy(visit, place + offset, results[offset])
        return self.finish(values)

    def _visit_one_copy(self, visit: Visit, place: int, result: Tensor) -> Tensor:
        """Shows `visit` the result for a single row, and repeats what it passes on for all copies of the row."""
        if self.copies == 1 or result.ndim == 0 or len(result) % self.copies != 0:
            return visit(place, result)
        first_copy = result.chunk(self.copies)[0]
        return torch.cat([visit(place, first_copy)] * self.copies)


def _run_alone(node: FileNode, values: Mapping[str, Tensor]) -> list[Tensor]:
    try:
        return node.run([values[name] for name in node.inputs])
    except Exception as error:  # each runtime has its own kinds of error
        raise InputError(f"its node {node.steps[0].name} cannot be run alone: {brief(error)}") from error


class Layers:
    """The hidden neurons of a foreign model, for the methods that only read them."""

    def __init__(self, trace: Trace, x: Tensor, channels: int) -> None:
        self.trace = trace
        values, _ = trace.run(x)
        weights = {place: step.weight for place, step in enumerate(trace.steps) if step.weight is not None}
        self.cost = 0
        for place, weight in weights.items():
            outputs = max(values[place].numel(), len(weight))
            self.cost += outputs * weight[0].numel()
        self.widest = max(value.numel() for value in values)

        self.layers: list[Layer] = []
        self.places: list[int] = []  # for each layer, the step at which it is read
        hidden = list(weights.items())[:-1]
        for place, weight in hidden:
            read_at = self._activated(place, values)
            if values[read_at].ndim > 1:
                self.layers.append(_layer(trace.steps[place].name, weight, values[read_at], channels))
                self.places.append(read_at)

    def _activated(self, place: int, values: list[Tensor]) -> int:
        """The step that has a layer's values after its bias, batch norm and activation."""
        steps = self.trace.steps
        while True:
            users = [number for number, step in enumerate(steps) if place in step.inputs]
            if len(users) != 1:
                return place
            user = steps[users[0]]
            belongs_to_layer = user.operation in AFTER_WEIGHTS and len(user.inputs) == 1
            # A step of whole numbers with no known scale has no values, so the layer cannot be read there.
            if values[place].numel() and not belongs_to_layer:
                return place
            place = users[0]

    def anatomy(self, outer: Anatomy) -> Anatomy:
        """`outer` is what can be seen of the module from outside, which has no layers."""
        return replace(outer, layers=tuple(self.layers), cost=max(self.cost, 1), widest=self.widest)

    def values(self, x: Tensor, read: Collection[int]) -> Tensor:
        """(rows, neurons of the layers in `read`)."""
        rows = []
        for row in x.detach():
            values, _ = self.trace.run(row[None])
            means = [self.layers[layer].read_axes.mean(values[self.places[layer]], 1) for layer in read]
            rows.append(torch.cat(means, 1))
        return torch.cat(rows).to(x.device)


def _layer(name: str, weight: Tensor, values: Tensor, channels: int) -> Layer:
    """A layer that can be read, but has no parameters that could be changed."""
    is_convolution = weight.ndim > 2
    axes = Axes(batch=0, features=channels if is_convolution else -1)
    return Layer(
        name=name,
        kind="convolution" if is_convolution else "dense",
        size=values.shape[axes.features],
        steps=(),
        read_after=0,
        read_axes=axes,
        gate_axes=axes,
        in_place=False,
        slots=(),
    )
