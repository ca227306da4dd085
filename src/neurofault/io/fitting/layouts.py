"""The ways to arrange a batch of the user's inputs for a model."""

import math
from collections.abc import Sequence

import numpy as np

from neurofault.core import Layout

# Each is an axis of the batch, and its new place.
CHANNELS_TO_FRONT = (-1, 1)
CHANNELS_TO_BACK = (1, -1)
MOST_CHANNELS = 4
IMAGE_CHANNELS = (1, 3)

Shape = tuple[int, ...]
WantedShape = Sequence[int | None] | None  # None stands for any length, or for any shape


def channels_last(pixels: np.ndarray) -> np.ndarray:
    """One image in any layout, as (height, width, channels)."""
    if pixels.ndim == 3 and pixels.shape[2] not in IMAGE_CHANNELS:
        return pixels.transpose(1, 2, 0)
    return np.atleast_3d(pixels)


def layouts(shape: Shape, wanted: WantedShape, channels_first: bool) -> list[list[Layout]]:
    """Candidates in groups, likeliest group first. Two that fit within one group make the data ambiguous."""
    moved = _with_channels_moved(shape)
    groups = []
    if channels_first and wanted is None:
        groups.append(moved[:1])
    groups.append([Layout(shape)])
    groups += [[Layout(other)] for other in _shapes_in_same_order(shape)]
    groups.append(moved)
    groups.append(_flattened(shape, wanted, channels_first))
    return [[layout for layout in group if _matches(layout.shape, wanted)] for group in groups]


def _with_channels_moved(shape: Shape) -> list[Layout]:
    if len(shape) not in (2, 3):
        return []
    to_front = Layout((shape[-1], *shape[:-1]), CHANNELS_TO_FRONT)
    if len(shape) == 2:  # With two axes, both moves are the same.
        return [to_front]
    to_back = Layout((*shape[1:], shape[0]), CHANNELS_TO_BACK)
    return [to_front, to_back]


def _shapes_in_same_order(shape: Shape) -> list[Shape]:
    """The other shapes that need no element moved: with or without an axis of length 1, and a vector as a square."""
    squeezed = _squeezed(shape)
    shapes = [squeezed, (1, *squeezed), (*squeezed, 1)]
    size = math.prod(shape)
    side = math.isqrt(size)
    if len(squeezed) == 1 and side * side == size:
        shapes += [(1, side, side), (side, side, 1), (side, side)]
    return [other for other in dict.fromkeys(shapes) if other != shape]


def _flattened(shape: Shape, wanted: WantedShape, channels_first: bool) -> list[Layout]:
    flat_shape = _flat_shape(math.prod(shape), wanted)
    if flat_shape is None:
        return []
    if len(_squeezed(shape)) != 3:
        return [Layout(flat_shape)]
    if channels_first:
        return [Layout(flat_shape, CHANNELS_TO_FRONT)]
    # A colour image can be flattened in two orders.
    move = CHANNELS_TO_FRONT if shape[-1] <= MOST_CHANNELS else CHANNELS_TO_BACK
    return [Layout(flat_shape), Layout(flat_shape, move)]


def _flat_shape(size: int, wanted: WantedShape) -> Shape | None:
    """A model may want its vector with axes of length 1 around it. It gives None if that vector has another size."""
    if wanted is None or None in wanted:
        return (size,)
    long_axes = [length for length in wanted if length != 1]
    if len(long_axes) != 1:
        return (size,)
    wanted_shape = tuple(length or 1 for length in wanted)
    return wanted_shape if math.prod(wanted_shape) == size else None


def _squeezed(shape: Shape) -> Shape:
    return tuple(length for length in shape if length != 1) or (1,)


def _matches(shape: Shape, wanted: WantedShape) -> bool:
    if wanted is None:
        return True
    if len(shape) != len(wanted):
        return False
    return all(wanted_length in (None, length) for length, wanted_length in zip(shape, wanted, strict=True))
