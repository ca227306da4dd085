"""A network's layers and neurons, as plain data."""

import math
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from torch import Tensor

from neurofault.base.errors import InputError


@dataclass(frozen=True)
class Axes:
    """Where a layer's output keeps its inputs and its neurons.

    The batch axis may be merged with others, as (outer, inputs, inner): attention flattens tokens or windows into it.
    """

    batch: int
    features: int
    outer: int = 1

    def mean(self, out: Tensor, rows: int) -> Tensor:
        """(rows, neurons), averaged over positions or tokens."""
        out = out.movedim((self.batch, self.features), (0, -1))
        if len(out) != rows:
            out = out.unflatten(0, (self.outer, rows, -1)).transpose(0, 1)
        # The copy outlives an in-place activation.
        return out.mean(tuple(range(1, out.ndim - 1))) if out.ndim > 2 else out.clone()

    def spread(self, gates: Tensor, like: Tensor) -> Tensor:
        """Gates (rows, neurons), shaped to multiply the output."""
        inner = like.shape[self.batch] // (self.outer * len(gates))
        if inner * self.outer > 1:
            gates = gates.repeat_interleave(inner, 0).repeat(self.outer, 1)
        gates = gates.reshape(len(gates), *[1] * (like.ndim - 2), -1)
        return gates.movedim((0, -1), (self.batch, self.features)).to(like.dtype)


@dataclass(frozen=True)
class Slot:
    """A parameter's part in a layer. `rows` turns a tensor of its shape into one row per neuron, from `first` on."""

    parameter: str
    rows: Callable[[Tensor], Tensor]
    role: str  # weight, bias, scale or shift
    first: int = 0


@dataclass(frozen=True)
class Layer:
    name: str
    kind: str
    size: int
    steps: tuple[str, ...]  # operations that follow the weighted one: bias, batch norm, and last the activation
    read_after: int  # how many of the steps come before the value is read; the gate comes after all
    read_axes: Axes
    gate_axes: Axes
    in_place: bool  # the last step overwrites its argument
    slots: tuple[Slot, ...]


@dataclass(frozen=True)
class Anatomy:
    """Neurons are numbered through all hidden layers, in the order of their calls."""

    layers: tuple[Layer, ...]
    heads: tuple[Layer, ...]  # output layers
    calls: Mapping[Hashable, int]  # a weighted call's key, to its place in `layers`
    squashes: frozenset[tuple[str, int]]  # the closing softmax or sigmoid, by name and occurrence
    cost: int  # multiply-adds for one input
    widest: int  # elements in the largest tensor, for one input

    @cached_property
    def sizes(self) -> list[int]:
        return [layer.size for layer in self.layers]

    @cached_property
    def starts(self) -> np.ndarray:
        return np.cumsum([0, *self.sizes])

    @cached_property
    def depth(self) -> np.ndarray:
        """Each neuron's place in `layers`."""
        return np.repeat(np.arange(len(self.layers)), self.sizes)

    @property
    def neurons(self) -> int:
        return int(self.starts[-1])

    def locate(self, neuron: int) -> tuple[Layer, int]:
        place = self.depth[neuron]
        return self.layers[place], int(neuron - self.starts[place])

    def number(self, layer: str, index: int) -> int:
        for start, known in zip(self.starts, self.layers, strict=False):
            if known.name == layer and 0 <= index < known.size:
                return int(start + index)
        raise InputError(f"The model has no neuron {index} in a hidden layer {layer!r}. See `neurofault inspect`.")

    def require_neurons(self) -> None:
        if not self.layers:
            raise InputError(
                "The model has no hidden layer, and this method works on hidden neurons. "
                "The generators rivals and noise, and `robustness`, need none."
            )

    def best(self, scores: np.ndarray, top: int | None = None) -> np.ndarray:
        """Neurons by falling score. Ties go to the deeper layer (DeepFault, section 3.2), then the lower index."""
        return np.lexsort((-self.depth, -np.nan_to_num(scores, nan=-math.inf, posinf=math.inf)))[:top]
