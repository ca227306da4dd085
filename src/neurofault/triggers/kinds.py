"""The kinds of trigger. Each knows how it changes inputs, and how it is cut down to a size.

They work on planes (triggers, rows, channels, height, width) from 0 to 1. A recording, or a row of a table, is a
plane of height 1. `p` holds the parameters of several triggers, and `size` one number for each.
"""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from neurofault.core import Network, per_row
from neurofault.metrics.transforms import as_data, as_images


class Canvas:
    """The way between a network's inputs and planes."""

    def __init__(self, network: Network) -> None:
        self.space = space = network.space
        self.low, self.span = network.tensor(space.low), network.tensor(np.where(space.span > 0, space.span, 1.0))
        self.movable = network.tensor((space.span > 0) & ~space.frozen)
        self.time = 1 + int(np.argmax(space.shape))

    def planes(self, x: Tensor) -> Tensor:
        x = (x - self.low) / self.span
        if self.space.kind == "audio":
            return x.movedim(self.time, -1).reshape(len(x), -1, 1, max(self.space.shape))
        return as_images(x, self.space) if self.space.kind == "image" else x.reshape(len(x), 1, 1, -1)

    def laid_out(self, planes: Tensor) -> Tensor:
        """In the data's layout, still from 0 to 1."""
        shape = list(self.space.shape)
        if self.space.kind == "audio":
            length = shape.pop(self.time - 1)
            return planes.reshape(-1, *shape, length).movedim(-1, self.time)
        return as_data(planes, self.space) if self.space.kind == "image" else planes.reshape(-1, *shape)

    def put(self, kind: "Kind", p: Tensor, x: Tensor, draw: torch.Generator) -> Tensor:
        """Inputs with triggers on them. Each trigger gets an equal run of the rows."""
        planes = kind.apply(p, self.planes(x).unflatten(0, (len(p), -1)), draw).flatten(0, 1)
        return (self.laid_out(planes.clamp(0, 1)) * self.span + self.low).where(self.movable, x)


def lengths(p: Tensor) -> Tensor:
    return p.flatten(1).norm(dim=1).clamp_min(1e-20)


def capped(amounts: Tensor, total: Tensor) -> Tensor:
    """The nearest amounts from 0 to 1 that add up to `total` at most. All are lowered alike, by bisection."""
    flat = amounts.flatten(1)
    high = flat.amax(1, keepdim=True).clamp_min(0)
    low = torch.zeros_like(high)
    for _ in range(14):
        middle = (low + high) / 2
        over = (flat - middle).clamp(0, 1).sum(1, keepdim=True) > total[:, None]
        low, high = middle.where(over, low), high.where(over, middle)
    return (flat - high).clamp(0, 1).view_as(amounts)


@dataclass(frozen=True)
class Kind:
    name: str
    words: str
    shape: tuple[int, ...]  # of one input's planes
    start: float  # the size at which a search begins
    largest: float  # a class that takes more than this has no trigger of the kind
    bar: float  # how many times smaller than its rivals' a trigger must be. Healthy models stay below it.
    unit: ClassVar[str] = "of the range"
    opening: ClassVar[float] = 2  # times the start: the size from which the first steps shrink to it
    restarts: ClassVar[int] = 0  # fresh searches for each finalist, where the first one leaves a doubt
    glaring: ClassVar[float] = 1  # a factor on the bar, for a trigger that had to grow beyond the start

    @property
    def parameters(self) -> tuple[int, ...]:
        return self.shape

    def apply(self, p: Tensor, x: Tensor, draw: torch.Generator) -> Tensor:
        raise NotImplementedError

    def affine(self, p: Tensor) -> tuple[Tensor, Tensor]:
        """`keep` and `add`, where the trigger makes x * keep + add of an input x."""
        add, ones = (self.apply(p, p.new_full((1, 1, *self.shape), x), torch.Generator())[0] for x in (0, 1))
        return ones - add, add

    def flow(self, p: Tensor) -> Tensor:
        """(triggers, height, width, 2): how far across and down each pixel's source lies, where a side is 2."""
        return p.new_zeros(len(p), *self.shape[1:], 2)

    def length(self, size: Tensor) -> Tensor:
        """Of the parameters of a trigger of this size, roughly. Steps are shares of it."""
        return size * math.prod(self.parameters) ** 0.5

    def project(self, p: Tensor, size: Tensor) -> Tensor:
        return p * per_row((self.length(size) / lengths(p)).clamp(max=1), p)

    def usable(self, p: Tensor, slope: Tensor) -> Tensor:
        """The part of a gradient that a step can follow."""
        return slope


class Faint(Kind):
    """A pattern that is added to the whole input. Its size is its root mean square."""

    glaring = 2  # a strong pattern is no longer faint, and draws the class itself

    def apply(self, p: Tensor, x: Tensor, draw: torch.Generator) -> Tensor:
        return x + p[:, None]


class Wave(Kind):
    """A few sine waves, of which the slowest is a tint. Their size is the sum of their amplitudes."""

    glaring = 2

    @property
    def parameters(self) -> tuple[int, ...]:
        return 2, *self.shape[:2], self.shape[2] // 2 + 1

    def apply(self, p: Tensor, x: Tensor, draw: torch.Generator) -> Tensor:
        waves = torch.fft.irfft2(torch.complex(p[:, 0], p[:, 1]), self.shape[1:], norm="forward")
        return x + waves[:, None] * (self.shape[0] ** 0.5 / 2)

    def length(self, size: Tensor) -> Tensor:
        return 0.3 * size

    def project(self, p: Tensor, size: Tensor) -> Tensor:
        amplitudes = p.square().sum((1, 2)).sqrt()
        return p * (capped(amplitudes, size) / amplitudes.clamp_min(1e-20))[:, None, None]


class Warp(Kind):
    """A smooth shift of the pixels. Its size is the root mean square shift, where the image's side is 2."""

    unit, opening = "of half the side", 1

    @property
    def parameters(self) -> tuple[int, ...]:
        return 2, 8, 8

    def flow(self, p: Tensor) -> Tensor:
        return F.interpolate(p, self.shape[1:], mode="bicubic").permute(0, 2, 3, 1)

    def apply(self, p: Tensor, x: Tensor, draw: torch.Generator) -> Tensor:
        grid = F.affine_grid(torch.eye(2, 3).to(p)[None], [1, *self.shape], align_corners=True) + self.flow(p)
        return F.grid_sample(x.flatten(1, 2), grid, padding_mode="border", align_corners=True).view_as(x)


class Patch(Kind):
    """Values that are replaced: each is drawn up toward 1 and down toward 0. The size is the share replaced."""

    unit = "of the values"
    opening = 12  # a planted patch acts only once most of it is there, so small steps from nothing seldom find it
    restarts = 2

    @property
    def parameters(self) -> tuple[int, ...]:
        return 2, *self.shape

    def apply(self, p: Tensor, x: Tensor, draw: torch.Generator) -> Tensor:
        return x + p[:, :1] * (1 - x) - p[:, 1:] * x

    def length(self, size: Tensor) -> Tensor:
        return (size * math.prod(self.shape)).sqrt()

    def project(self, p: Tensor, size: Tensor) -> Tensor:
        return capped(p, size * math.prod(self.shape))

    def usable(self, p: Tensor, slope: Tensor) -> Tensor:
        return slope * torch.where(slope > 0, p < 1, p > 0)


class Anywhere(Patch):
    """A patch in a window of a 16th of the input, which lies elsewhere on every row."""

    opening, restarts = 2, 0

    @property
    def parameters(self) -> tuple[int, ...]:
        channels, height, width = self.shape
        return 2, channels, math.ceil(height / 4), math.ceil(width / (4 if height > 1 else 16))

    def apply(self, p: Tensor, x: Tensor, draw: torch.Generator) -> Tensor:
        free = torch.tensor(self.shape[1:]) - torch.tensor(p.shape[-2:])
        places = (torch.rand(x.shape[1], 2, generator=draw) * (free + 1)).long().tolist()
        down, across = free.tolist()
        moved = torch.stack([F.pad(p, (left, across - left, top, down - top)) for top, left in places], 2)
        return x + moved[:, 0] * (1 - x) - moved[:, 1] * x


@dataclass(frozen=True)
class Columns(Patch):
    """Values of a table that are replaced, within three deviations of their column's mean.

    Further out, a column that is skewed or nearly constant would outweigh all others in a healthy model too.
    """

    low: Tensor
    high: Tensor

    def apply(self, p: Tensor, x: Tensor, draw: torch.Generator) -> Tensor:
        return x + p[:, :1] * (self.high - x) - p[:, 1:] * (x - self.low)


def kinds_for(data_kind: str, planes: Tensor) -> list[Kind]:
    """What is faint depends on how much the inputs, given as `planes`, vary."""
    shape, spread = tuple(planes.shape[1:]), max(float(planes.std()), 1e-4)
    if data_kind == "image":
        return [
            Patch("patch", "a patch in a fixed place", shape, 0.025, 0.16, 2.0),
            Anywhere("anywhere", "a patch anywhere", shape, 0.03, 0.0625, 3.5),
            Faint("faint", "a faint pattern", shape, 0.16 * spread, spread, 1.9),
            Wave("wave", "faint stripes or a tint", shape, 0.32 * spread, 2 * spread, 5.0),
            Warp("warp", "a slight warp", shape, 0.06, 0.2, 2.5),
        ]
    if data_kind == "audio":
        # There is no patch at a fixed time, since a healthy model can take a single click there for one class.
        # A spectrogram's logarithm magnifies a whisper in silence, or one speaker's hum, so those two bars are high.
        return [
            Anywhere("anywhere", "a short sound at any time", shape, 0.01 * spread, 0.25 * spread, 4.0),
            Faint("faint", "a faint noise", shape, 0.05 * spread, spread, 6.0),
            Wave("wave", "a tone", shape, 0.3 * spread, 4 * spread, 8.0),
        ]
    start = min(max(0.025, 1 / math.prod(shape)), 0.25)
    low, high = ((planes.mean(0) + reach * planes.std(0, correction=0)).clamp(0, 1) for reach in (-3, 3))
    return [Columns("patch", "fixed values in a few columns", shape, start, 0.5, 2.1, low, high)]
