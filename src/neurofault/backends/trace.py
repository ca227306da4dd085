"""One pass of any runtime as a list of steps, whose values can be read and replaced.

A trace runs one row at a time, so that no axis of a value has to be known for the batch's.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Protocol

import torch
from torch import Tensor

from neurofault.base.errors import InputError

Visit = Callable[[int, Tensor], Tensor]  # from an operation's place and result, to what is passed on


@dataclass(frozen=True)
class Grid:
    """The real numbers that a quantized tensor can hold: (n - zero) * step, for whole n from `least` to `most`."""

    step: float
    zero: int
    least: int
    most: int

    @classmethod
    def of(cls, step: float, zero: int, dtype: torch.dtype) -> "Grid":
        return cls(float(step), int(zero), torch.iinfo(dtype).min, torch.iinfo(dtype).max)

    @property
    def ends(self) -> tuple[float, float]:
        return (self.least - self.zero) * self.step, (self.most - self.zero) * self.step

    def whole(self, x: Tensor) -> Tensor:
        return ((x / self.step).round() + self.zero).clamp(self.least, self.most)

    def real(self, n: Tensor) -> Tensor:
        return (n.float() - self.zero) * self.step


@dataclass(frozen=True)
class Step:
    """An operation that depends on the input. The first step is the input itself."""

    name: str
    operation: str  # in lower case; "move" for one that keeps its first input's values, and "quantize"
    inputs: tuple[int, ...] = ()  # the places of earlier ones
    weight: Tensor | None = None  # of a convolution or a dense layer, in real numbers, as (outputs, inputs, *kernel)
    grid: Grid | None = None
    epsilon: float | None = None  # of a normalisation
    variance: Tensor | None = None  # of a batch norm
    node: str = ""  # of an ONNX file, as onnxruntime's quantizer knows it


class Walker(Protocol):
    """What a runtime offers to a trace."""

    @property
    def rounding(self) -> float:
        """The epsilon of its coarsest type of number."""

    def operations(self, x: Tensor) -> list[Step]:
        """One for the input, and one for each result of each operation that depends on it."""

    def walk(self, x: Tensor, visit: Visit, known: Mapping[int, Tensor]) -> Tensor:
        """The model's prediction. Results that are `known` need not be computed."""


def _folded(operations: list[Step]) -> tuple[list[Step], list[int]]:
    """The steps, and the operation at which each is read. Moves vanish, and a result takes in its quantization."""
    source, users = list(range(len(operations))), defaultdict(list)
    for place, one in enumerate(operations):
        again = one.operation == "quantize" and operations[one.inputs[0]].grid == one.grid
        if one.operation == "move" or again:
            source[place] = source[one.inputs[0]]
        else:
            for each in one.inputs:
                users[source[each]].append(place)
    steps: list[Step] = []
    taps, number, layers = list[int](), dict[int, int](), list[str]()  # a step without a name has its last layer's
    for place, one in enumerate(operations):
        if source[place] != place:
            continue
        inputs = tuple(dict.fromkeys(number[source[each]] for each in one.inputs))
        before = steps[inputs[0]] if one.operation == "quantize" else None
        if before and (before.grid == one.grid or (not before.grid and users[source[one.inputs[0]]] == [place])):
            number[place] = inputs[0]
            if not before.grid:
                steps[inputs[0]], taps[inputs[0]] = replace(before, grid=one.grid), place
            continue
        number[place] = len(steps)
        steps.append(replace(one, inputs=inputs, name=one.name or layers[max(inputs)]))
        layers.append(steps[-1].name if one.weight is not None or not inputs else layers[max(inputs)])
        taps.append(place)
    return steps, taps


class Trace:
    """`x` is one preprocessed row, with its batch axis."""

    def __init__(self, walker: Walker, x: Tensor) -> None:
        self.walker = walker
        self.steps, self.taps = _folded(walker.operations(x))
        self.numbers = {place: number for number, place in enumerate(self.taps)}

    def run(
        self, x: Tensor, put: Mapping[int, Tensor] | None = None, skip: bool = False
    ) -> tuple[list[Tensor], Tensor]:
        """Each step's own result in real numbers, and the prediction. Values in `put` are passed on in their place.

        With `skip`, only the prediction is wanted.
        """
        values, given = dict[int, Tensor](), put or {}

        def visit(place: int, result: Tensor) -> Tensor:
            if (number := self.numbers.get(place)) is None:
                return result
            grid, real = self.steps[number].grid, result.is_floating_point()
            if not skip:
                whole = grid.real(result) if grid and not real else torch.zeros(0)
                values[number] = result.to("cpu", torch.float32, copy=True) if real else whole
            if number not in given or not (real or grid):
                return result
            value = given[number].reshape(result.shape)
            return (grid.whole(value) if grid and not real else value).to(result, copy=True)

        known = {self.taps[n]: value for n, value in given.items() if skip and not self.steps[n].grid}
        out = self.walker.walk(x, visit, known)
        if not skip and len(values) != len(self.steps):
            raise InputError("the model's operations differ from row to row")
        return [values[number] for number in sorted(values)], out.cpu()
