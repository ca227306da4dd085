"""How a model reads some data. The package `io.fitting` makes the guesses, and this is its record of them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from neurofault.core.model import Model
from neurofault.core.space import Space
from neurofault.core.task import Task


@dataclass(frozen=True)
class Layout:
    shape: tuple[int, ...]  # of one input, as the model gets it
    move: tuple[int, int] | None = None  # an axis of the batch, and its new place

    def apply(self, x: Tensor) -> Tensor:
        moved = x.movedim(*self.move) if self.move else x
        return moved.reshape(len(x), *self.shape)


class Feed(Protocol):
    """Calls a module that takes something else than one tensor, with the rows that a tensor stands for."""

    def __call__(self, module: Any, x: Tensor, /) -> Any: ...

    def present(self, x: Tensor, /) -> Tensor | None:
        """Which positions count toward a neuron's value, if not all do."""

    def passes(self, x: Tensor, /) -> list[Tensor] | None:
        """The rows of each pass, if they cannot all share one."""


class Decoder(Protocol):
    """Knows the outputs of a model that returns more than one vector for each row, such as boxes or masks."""

    def packed(self, result: Any, x: Tensor, /) -> Tensor:
        """(rows, width): all that matters of what the module returned for the preprocessed inputs `x`."""

    def steady(self, packed: Tensor, /) -> Tensor:
        """The part of that which rounding changes only a little, and by which two runs can be compared."""


@dataclass(frozen=True)
class Preprocessing:
    """Takes a batch in the data's own layout, scaled to the bounds, to what the model gets."""

    layout: Layout
    size: tuple[int, int] | None = None  # that images are resized to
    mean: Tensor | None = None
    std: Tensor | None = None
    blue_first: bool = False  # RGB becomes BGR as the last step, where a Hugging Face processor does so
    order: Tensor | None = None  # as the first step: for each element of an input, the one that takes its place
    invert: float | None = None  # the sum of the bounds, from which inputs are subtracted
    shape: tuple[int, ...] = ()  # of an input after `order`
    normalise: Callable[[Tensor], Tensor] | None = None  # after `invert`, as the user's own pipeline had done
    transform: Callable[[Tensor], Tensor] | None = None  # a table's own, before all other steps
    feed: Feed | None = None

    def __call__(self, x: Tensor) -> Tensor:
        if self.transform is not None:
            x = self.transform(x)
        if self.order is not None:
            x = x.flatten(1)[:, self.order].view(len(x), *self.shape)
        if self.invert is not None:
            x = self.invert - x
        if self.normalise is not None:
            x = self.normalise(x)
        x = self.layout.apply(x)
        if self.size is not None:
            x = torch.nn.functional.interpolate(x, self.size, mode="bilinear", antialias=True)
        if self.mean is not None:
            x = x - self.mean
        if self.std is not None:
            x = x / self.std
        if self.blue_first:
            x = x.flip(1)
        return x


@dataclass(frozen=True, eq=False)
class Reading:
    model: Model
    space: Space
    preprocess: Preprocessing
    output: str | None  # the key of the prediction, where the model returns several things
    sample: np.ndarray  # two stored inputs
    device: torch.device
    task_type: type[Task]
    decoder: Decoder | None = None
