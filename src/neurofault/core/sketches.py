"""Sketches of rows: a few numbers in which a copy stays near its original after recompression, noise or another gain.

A sketch is made of what the model reads. So a column that the model ignores, such as an id, never hides a copy.
"""

import hashlib
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from neurofault.core.space import Space

Inputs = Callable[[np.ndarray], Tensor]  # of the given rows, as the network takes them

BATCH_ELEMENTS = 2**22
LEAST_ROW_ELEMENTS = 1024  # a smaller input counts as this large, which bounds the rows of a batch


@dataclass(frozen=True)
class Sketcher:
    """Takes the inputs as they are. A modality whose copies differ in more than noise has its own `views`."""

    space: Space

    def values(self, x: Tensor) -> Tensor:
        """(rows, values): the part of the inputs that the model reads."""
        return x.flatten(1)

    def views(self, x: Tensor, shifted: bool = False) -> Tensor:
        """(rows, views, features). With `shifted`, there may be a view for each small shift of the input."""
        return self.values(x).nan_to_num(0).float()[:, None]

    def digests(self, x: Tensor) -> np.ndarray:
        """One number for each row, which only its exact copies share."""
        values = self.values(x).float() + 0.0  # which makes -0 into 0
        rows = values.nan_to_num(math.inf).cpu().numpy()
        digests = [hashlib.blake2b(row.tobytes(), digest_size=8).digest() for row in rows]
        return np.frombuffer(b"".join(digests), np.int64)

    def parts(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        """The rows, in parts whose inputs take bounded memory."""
        row_elements = max(math.prod(self.space.shape), LEAST_ROW_ELEMENTS)
        size = max(BATCH_ELEMENTS // row_elements, 1)
        for start in range(0, len(rows), size):
            yield rows[start : start + size]

    def batches(self, inputs: Inputs, rows: np.ndarray) -> Iterator[Tensor]:
        return map(inputs, self.parts(rows))

    def reframed_misfits(self, points: Tensor, originals: Tensor) -> Tensor | None:
        """(points, 3 or more): how far each sketch is from the nearest originals, once those are mirrored and cropped.

        None if such inputs have no frame.
        """
        return None


def narrowed(points: Tensor, width: int) -> Tensor:
    """A random projection, which keeps distances nearly as they are. It is the same for every batch."""
    if points.shape[1] <= width:
        return points
    draw = torch.Generator().manual_seed(0)
    places = torch.randperm(points.shape[1], generator=draw)
    signs = 2 * torch.randint(2, places.shape, generator=draw) - 1
    # This sums the columns whose places are equal modulo the width. On a GPU, `index_add` would do so in any order.
    signed = (points * signs.to(points))[:, places.argsort().to(points.device)]
    return F.pad(signed, (0, -len(places) % width)).unflatten(1, (-1, width)).sum(1)
