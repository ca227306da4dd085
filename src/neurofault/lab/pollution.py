"""Polluted training data (DeepSensor, section 6.1.2): some images get a patch, and the label of one class."""

import numpy as np


def stamp(images: np.ndarray, sides: tuple[int, int] = (1, 6), seed: int = 0, white: float | None = None) -> np.ndarray:
    """A copy of the images, each with a white square at a random place, its side drawn from `sides` (both included).

    images: (rows, height, width), with or without an axis of 1 or 3 channels, first or last.
    white: the stored value of the patch; by default 1 for floats and 255 for integers.
    """
    stamped = np.array(images)
    view = np.moveaxis(stamped, 1, -1) if stamped.ndim == 4 and stamped.shape[3] not in (1, 3) else stamped
    white = (1 if stamped.dtype.kind == "f" else 255) if white is None else white
    rng = np.random.default_rng(seed)
    for image in view:
        side = rng.integers(sides[0], sides[1] + 1)
        top, left = (rng.integers(length - side + 1) for length in image.shape[:2])
        image[top : top + side, left : left + side] = white
    return stamped
