"""How a model reads some data. The package `reading` makes the guesses, and this is its record of them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from neurofault.core.model import Model
from neurofault.core.space import Space


@dataclass(frozen=True)
class Layout:
    shape: tuple[int, ...]  # of one input, as the model gets it
    move: tuple[int, int] | None = None  # an axis of the batch, and its new place

    def apply(self, x: Tensor) -> Tensor:
        return (x.movedim(*self.move) if self.move else x).reshape(len(x), *self.shape)


class Feed(Protocol):
    """Calls a module that takes something else than one tensor, with the rows that a tensor stands for."""

    def __call__(self, module: Any, x: Tensor, /) -> Any: ...

    def present(self, x: Tensor, /) -> Tensor | None:
        """Which positions count toward a neuron's value, if not all do."""


@dataclass(frozen=True)
class Preprocessing:
    """Takes a batch in the data's own layout, scaled to the bounds, to what the model gets."""

    layout: Layout
    size: tuple[int, int] | None = None  # that images are resized to
    mean: Tensor | None = None
    std: Tensor | None = None
    blue_first: bool = False  # as the last step, where a Hugging Face processor has it
    order: Tensor | None = None  # as the first step: for each element of an input, the one that takes its place
    invert: float | None = None  # the sum of the bounds, from which inputs are subtracted
    shape: tuple[int, ...] = ()  # of an input after `order`
    transform: Callable[[Tensor], Tensor] | None = None  # a table's own, before all other steps
    feed: Feed | None = None

    def __call__(self, x: Tensor) -> Tensor:
        x = x if self.transform is None else self.transform(x)
        x = x if self.order is None else x.flatten(1)[:, self.order].view(len(x), *self.shape)
        x = self.layout.apply(x if self.invert is None else self.invert - x)
        x = x if self.size is None else torch.nn.functional.interpolate(x, self.size, mode="bilinear", antialias=True)
        x = x if self.mean is None else x - self.mean
        x = x if self.std is None else x / self.std
        return x.flip(1) if self.blue_first else x


@dataclass(frozen=True, eq=False)
class Reading:
    model: Model
    space: Space
    preprocess: Preprocessing
    output: str | None  # the key of the prediction, where the model returns several things
    sample: np.ndarray  # two stored inputs
    device: torch.device
