"""Masks, and the form that they take as targets. They are kept as runs, so that all fit in memory at their own size."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

# The targets of an image are whole numbers: its mask's height and width, its frame on the canvas, and then the runs.
SIZE = slice(0, 2)
FRAME = slice(2, 6)  # left, top, width and height
RUNS = slice(6, None)  # each is its end times CODES, plus 1 + its class. The last is repeated to fill the row.
CODES = 2**17
IGNORED = -1  # the class of pixels that are not judged


@dataclass(frozen=True)
class Runs:
    """A mask, read line by line."""

    shape: tuple[int, int]
    ends: np.ndarray
    values: np.ndarray

    @classmethod
    def of(cls, mask: np.ndarray) -> "Runs":
        flat = mask.ravel()
        ends = np.append(np.flatnonzero(flat[1:] != flat[:-1]) + 1, len(flat)).astype(np.int32)
        return cls((mask.shape[0], mask.shape[1]), ends, flat[ends - 1])

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.ends, prepend=0)

    def mask(self) -> np.ndarray:
        return np.repeat(self.values, self.lengths).reshape(self.shape)


def packed(ends: np.ndarray, classes: np.ndarray) -> np.ndarray:
    return ends.astype(np.int64) * CODES + classes + 1


def classes_of_runs(y: np.ndarray) -> np.ndarray:
    return y[..., RUNS] % CODES - 1


def mask_of(targets: Tensor) -> Tensor:
    """One image's classes, at its mask's own size."""
    runs = targets[RUNS]
    lengths = (runs // CODES).diff(prepend=runs.new_zeros(1))
    return (runs % CODES - 1).repeat_interleave(lengths).view(targets[SIZE].tolist())


def on_canvas(targets: Tensor, canvas: tuple[int, int], shape: tuple[int, ...]) -> Tensor:
    """One image's classes on a grid of this shape, which covers the whole canvas. The padding is ignored."""
    height, width = targets[SIZE].tolist()
    left, top, frame_width, frame_height = targets[FRAME].tolist()

    def sources(cells: int, side: int, start: int, length: int, pixels: int) -> Tensor:
        middles = (torch.arange(cells, device=targets.device) + 0.5) * side / cells
        return ((middles - start) * pixels / length).floor().long()

    lines = sources(shape[0], canvas[0], top, frame_height, height)[:, None]
    columns = sources(shape[1], canvas[1], left, frame_width, width)
    inside = (lines >= 0) & (lines < height) & (columns >= 0) & (columns < width)
    runs = targets[RUNS]
    places = torch.searchsorted(runs // CODES, (lines * width + columns).where(inside, 0), right=True)
    return (runs[places] % CODES - 1).where(inside, IGNORED)


def in_patches(mask: np.ndarray, side: int = 3) -> np.ndarray:
    """Marks the pixels that lie in a square of this side with one value. The others lie in thin lines."""
    from scipy import ndimage

    is_even = ndimage.minimum_filter(mask, side) == ndimage.maximum_filter(mask, side)
    return ndimage.maximum_filter(is_even, side)
