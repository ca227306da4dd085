"""Images of many sizes on a canvas of one size, so that they share a batch and their boxes and masks can follow them.

Some models take each image at a size of its own. Its canvas then has a *ruler* along its lower and right edges: a white
line as long as the image's side. That passes through any scaling of the pixels, and tells where to cut the image out.
"""

from abc import abstractmethod

import numpy as np
import torch
from torch import Tensor

from neurofault.core.data import Files

LEAST_SIDE = 32  # of what is cut out of a canvas


class Canvases(Files):
    """Rows of (height, width, channels) bytes, each with one image in it."""

    @property
    @abstractmethod
    def frames(self) -> np.ndarray:
        """(rows, 4): the left, top, width and height of each image on its canvas."""

    @property
    @abstractmethod
    def file_sizes(self) -> np.ndarray:
        """(rows, 2): the width and the height of each image in its file."""

    @property
    @abstractmethod
    def has_ruler(self) -> bool: ...


def draw_ruler(canvas: np.ndarray, width: int, height: int) -> None:
    canvas[-1] = 0
    canvas[:, -1] = 0
    canvas[-1, :width] = 255
    canvas[:height, -1] = 255


def read_rulers(x: Tensor) -> Tensor:
    """(rows, 2): the width and the height of each image, in a batch that has its channels first."""
    edges = (x[:, 0, -1, :], x[:, 0, :, -1])
    return torch.stack([(edge == edge[:, :1]).cumprod(1).sum(1) for edge in edges], 1)


def cut_out(x: Tensor) -> Tensor:
    """The part of a batch that holds its largest image. Noise, which has no ruler, gives a small part."""
    width, height = read_rulers(x).amax(0).tolist()
    if min(width, height) == 1:
        width = height = LEAST_SIDE
    return x[..., :height, :width]
