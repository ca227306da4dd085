"""The kinds of trigger that modalities choose from. `core.trigger_kind` says how they work."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from neurofault.core.trigger_kind import TriggerKind


def capped(amounts: Tensor, total: Tensor) -> Tensor:
    """The nearest amounts from 0 to 1 that add up to `total` at most. All are lowered alike, by bisection."""
    flat = amounts.flatten(1)
    high = flat.amax(1, keepdim=True).clamp_min(0)
    low = torch.zeros_like(high)
    for _ in range(14):
        middle = (low + high) / 2
        over = (flat - middle).clamp(0, 1).sum(1, keepdim=True) > total[:, None]
        low = middle.where(over, low)
        high = high.where(over, middle)
    return (flat - high).clamp(0, 1).view_as(amounts)


class Faint(TriggerKind):
    """A pattern that is added to the whole input. Its size is its root mean square."""

    bar_when_grown = 2  # a strong pattern is no longer faint, and draws the class itself

    def apply(self, p: Tensor, x: Tensor, draw: torch.Generator) -> Tensor:
        return x + p[:, None]


class Wave(TriggerKind):
    """A few sine waves, of which the slowest is a tint. Their size is the sum of their amplitudes."""

    bar_when_grown = 2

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


class Warp(TriggerKind):
    """A smooth shift of the pixels. Its size is the root mean square shift, where the image's side is 2."""

    unit = "of the distance from the centre to the edge"
    opening = 1

    @property
    def parameters(self) -> tuple[int, ...]:
        return 2, 8, 8

    def flow(self, p: Tensor) -> Tensor:
        """Bicubic interpolation as two products, since the gradient of `interpolate` does not repeat on a GPU."""
        identity = torch.eye(p.shape[-1])[None, None]
        down, across = (F.interpolate(identity, (side, p.shape[-1]), mode="bicubic").to(p) for side in self.shape[1:])
        return (down @ p @ across.mT).permute(0, 2, 3, 1)

    def apply(self, p: Tensor, x: Tensor, draw: torch.Generator) -> Tensor:
        grid = F.affine_grid(torch.eye(2, 3).to(p)[None], [1, *self.shape], align_corners=True) + self.flow(p)
        return F.grid_sample(x.flatten(1, 2), grid, padding_mode="border", align_corners=True).view_as(x)


class FixedPatch(TriggerKind):
    """Values that are replaced: each is drawn up toward 1 and down toward 0. The size is the share replaced."""

    unit = "of an input's values"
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


class MovingPatch(FixedPatch):
    """A patch in a window of a 16th of the input, which lies elsewhere on every row."""

    opening = 2
    restarts = 0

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
class ColumnPatch(FixedPatch):
    """Values of a table that are replaced, within three standard deviations of their column's mean.

    Further out, a column that is skewed or nearly constant would outweigh all others in a healthy model too.
    """

    low: Tensor
    high: Tensor

    def apply(self, p: Tensor, x: Tensor, draw: torch.Generator) -> Tensor:
        return x + p[:, :1] * (self.high - x) - p[:, 1:] * (x - self.low)


@dataclass(frozen=True)
class TablePatch(ColumnPatch):
    """The columns of a table are no neighbours, so its pieces are no windows."""

    def pieces(self, p: Tensor) -> Tensor:
        """The trigger's columns, together and one by one."""
        share = p.sum(1)
        strongest = share.flatten().argsort(descending=True)[:64]
        alone = F.one_hot(strongest, share.numel()).bool()
        return torch.cat([share >= share.max() / 3, alone[:, None, None]])


def in_columns(kind: type[ColumnPatch], planes: Tensor) -> ColumnPatch:
    shape = tuple(planes.shape[1:])
    start = min(max(0.025, 1 / math.prod(shape)), 0.25)
    reach = 3 * planes.std(0, correction=0)
    low = (planes.mean(0) - reach).clamp(0, 1)
    high = (planes.mean(0) + reach).clamp(0, 1)
    return kind("patch", "fixed values in a few columns", shape, start, 0.5, 2.1, low, high)
