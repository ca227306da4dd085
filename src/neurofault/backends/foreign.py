"""Models that another runtime runs, as their users do. They have no gradients, and their weights cannot change."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from neurofault.backends.trace import Step, Trace, Visit, Walker
from neurofault.base.errors import InputError, brief
from neurofault.neurons import ops
from neurofault.neurons.layers import Anatomy, Axes, Layer


class Foreign(nn.Module):
    """`why` says why the file is not run in torch. `channels` is the axis that holds a convolution's channels."""

    runtime: str
    why: str
    channels: int
    ends_in_softmax = False

    def outputs(self, x: Tensor) -> dict[str, Tensor]:
        raise NotImplementedError

    def walker(self, predict: Callable[[dict[str, Tensor]], Tensor]) -> Walker:
        raise NotImplementedError

    def forward(self, x: Tensor) -> Any:
        return self.packed({name: out.to(x.device) for name, out in self.outputs(x.detach().cpu()).items()})

    def packed(self, outputs: dict[str, Tensor]) -> Any:
        if len(outputs) > 1:
            return outputs
        out = next(iter(outputs.values())).float()
        # Probabilities in 8 bits add up to 1 only roughly, and may all be rounded to 0.
        return (out + 1e-9) / (out + 1e-9).sum(-1, keepdim=True) if self.ends_in_softmax else out


@dataclass(frozen=True)
class Node:
    """One operation of a file, which its runtime runs alone. `steps` has one for each output, without its inputs."""

    inputs: Sequence[str]
    outputs: Sequence[str]
    steps: Sequence[Step]
    run: Callable[[list[Tensor]], list[Tensor]]


@dataclass(frozen=True)
class Stepwise:
    """Walks a file's nodes. `feed` makes the file's input of a row, in as many `copies` as its batch size demands."""

    source: Step
    feed: Callable[[Tensor], Tensor]
    copies: int
    nodes: Sequence[Node]
    finish: Callable[[dict[str, Tensor]], Tensor]
    rounding: float

    def operations(self, x: Tensor) -> list[Step]:
        found, places = [self.source], {self.source.name: 0}
        for node in self.nodes:
            inputs = tuple(places[name] for name in node.inputs)
            places |= {name: len(found) + number for number, name in enumerate(node.outputs)}
            found += [replace(step, inputs=inputs) for step in node.steps]
        return found

    def walk(self, x: Tensor, visit: Visit, known: Mapping[int, Tensor]) -> Tensor:
        def passed(place: int, result: Tensor) -> Tensor:
            if self.copies == 1 or not result.ndim or len(result) % self.copies:
                return visit(place, result)
            return torch.cat([visit(place, result.chunk(self.copies)[0])] * self.copies)

        values = {self.source.name: passed(0, self.feed(torch.cat([x.cpu()] * self.copies)))}
        for node in self.nodes:
            place = len(values)
            if place in known and node.steps[0].weight is not None and self.copies == 1 and self.rounding < 1e-6:
                results = [known[place]]
            else:
                try:
                    results = node.run([values[name] for name in node.inputs])
                except Exception as error:  # each runtime has its own
                    raise InputError(f"its node {node.steps[0].name} cannot be run alone: {brief(error)}") from error
            values |= {name: passed(place + n, results[n]) for n, name in enumerate(node.outputs)}
        return self.finish(values)


class Layers:
    """The hidden neurons of a foreign model, for the methods that only read them."""

    def __init__(self, trace: Trace, x: Tensor, channels: int) -> None:
        self.trace, values = trace, trace.run(x)[0]
        weights = {n: step.weight for n, step in enumerate(trace.steps) if step.weight is not None}
        self.cost = sum(max(values[n].numel(), len(w)) * w[0].numel() for n, w in weights.items())
        self.widest, self.places, self.layers = max(map(torch.numel, values)), list[int](), list[Layer]()
        for number, weight in list(weights.items())[:-1]:
            place = self._activated(number, values)
            if values[place].ndim > 1:
                axes = Axes(0, channels if weight.ndim > 2 else -1)
                name, kind = trace.steps[number].name, "convolution" if weight.ndim > 2 else "dense"
                self.layers.append(Layer(name, kind, values[place].shape[axes.features], (), 0, axes, axes, False, ()))
                self.places.append(place)

    def _activated(self, place: int, values: list[Tensor]) -> int:
        """The step that has a layer's values after its bias, batch norm and activation."""
        steps = self.trace.steps
        while len(users := [n for n, step in enumerate(steps) if place in step.inputs]) == 1:
            user, following = steps[users[0]], ops.ELEMENTWISE | {"batchnormalization", "leakyrelu", "logistic"}
            if values[place].numel() and (user.operation not in following or len(user.inputs) > 1):
                break
            place = users[0]
        return place

    def anatomy(self, outer: Anatomy) -> Anatomy:
        return replace(outer, layers=tuple(self.layers), cost=max(self.cost, 1), widest=self.widest)

    def values(self, x: Tensor, read: Collection[int]) -> Tensor:
        rows = (self.trace.run(row[None])[0] for row in x.detach())
        means = ([self.layers[n].read_axes.mean(row[self.places[n]], 1) for n in read] for row in rows)
        return torch.cat([torch.cat(row, 1) for row in means]).to(x.device)
