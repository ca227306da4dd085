"""Boxes: the conventions in which they are written, their overlap, and the form that they take as targets."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from neurofault.core.options import SHARES

# The targets of an image are (1 + objects, FIELDS): its frame, and then its objects. All is in the canvas's pixels.
FIELDS = 7
CLASS = 4  # after the corners. It is NO_CLASS where the image has no more objects.
IGNORED = 5  # 1 for a crowd, which need not be found, and in which no box counts as spare
AREA = 6  # in the pixels of the image's own file
NO_CLASS = -1
# The frame has the image's left, top, width and height on the canvas, and then these.
COMPLETE = 4  # 1 if all objects are labelled, so that any other box is spare
FILE_SIZE = slice(5, 7)  # the width and the height


def corners(numbers: Tensor, box_format: str, size: Tensor) -> Tensor:
    """Boxes (..., 4) as left, top, right and bottom in pixels. `size` (..., 2) has the width and the height."""
    first, second = numbers[..., :2], numbers[..., 2:4]
    order = box_format.removesuffix(SHARES)
    if order in ("yxyx", "yxhw", "cycxhw"):
        first, second = first.flip(-1), second.flip(-1)
    if order != box_format:
        first, second = first * size, second * size
    if order in ("cxcywh", "cycxhw"):
        first = first - second / 2
    if order not in ("xyxy", "yxyx"):
        second = first + second
    return torch.cat([first, second], -1)


def areas(boxes: Tensor) -> Tensor:
    return (boxes[..., 2:4] - boxes[..., :2]).clamp_min(0).prod(-1)


def overlaps(boxes: Tensor, others: Tensor, is_crowd: Tensor | None = None) -> Tensor:
    """(..., boxes, others): the IoU. With a crowd it is the share of the box that lies in it, as COCO has it."""
    least = boxes[..., :, None, :2].maximum(others[..., None, :, :2])
    most = boxes[..., :, None, 2:4].minimum(others[..., None, :, 2:4])
    shared = (most - least).clamp_min(0).prod(-1)
    own = areas(boxes)[..., :, None]
    union = own + areas(others)[..., None, :] - shared
    if is_crowd is not None:
        union = own.where(is_crowd[..., None, :], union)
    return shared / union.clamp_min(1e-12)


def iou(boxes: np.ndarray, others: np.ndarray, is_crowd: np.ndarray | None = None) -> np.ndarray:
    """`overlaps` for arrays, in double precision."""
    crowds = None if is_crowd is None else torch.tensor(is_crowd)
    return overlaps(torch.tensor(boxes).double(), torch.tensor(others).double(), crowds).numpy()


@dataclass(frozen=True)
class Objects:
    """The labelled objects of some images, side by side."""

    row: np.ndarray
    place: np.ndarray  # among the objects of its image
    boxes: np.ndarray
    label: np.ndarray
    ignored: np.ndarray
    area: np.ndarray

    @classmethod
    def of(cls, y: np.ndarray, with_ignored: bool = False) -> "Objects":
        entries = y[:, 1:]
        row, place = np.nonzero((entries[..., CLASS] != NO_CLASS) & (with_ignored | (entries[..., IGNORED] == 0)))
        found = entries[row, place]
        return cls(row, place, found[:, :4], found[:, CLASS].astype(int), found[:, IGNORED] > 0, found[:, AREA])

    def __len__(self) -> int:
        return len(self.row)


def in_file(boxes: np.ndarray, frame: np.ndarray) -> np.ndarray:
    """Corners on the canvas, as corners in the image's own file. `frame` is the first entry of its targets."""
    return (boxes[..., :4] - np.tile(frame[:2], 2)) * np.tile(frame[FILE_SIZE] / frame[2:4], 2)
