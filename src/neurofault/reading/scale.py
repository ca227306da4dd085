"""What kind of input the data holds, and how its stored values map onto the model's range."""

import numpy as np

from neurofault.core import Data, Space, all_labels


def kind_of(data: Data) -> str:
    shape = data.x.shape[1:]
    if data.origin.columns is not None:
        return "table"
    if data.sample_rate is not None:
        return "audio"
    if len(shape) == 3 and (shape[0] in (1, 3) or shape[2] in (1, 3)):
        return "image"
    square = len(shape) == 2 and shape[0] == shape[1]
    return "image" if square or (len(shape) == 2 and data.x.dtype == np.uint8) else "array"


def space_of(data: Data, bounds: tuple[float, float] | None) -> Space:
    kind, shape, columns = kind_of(data), data.x.shape[1:], data.origin.columns
    if columns is not None:
        low, high = (columns.low, columns.high) if bounds is None else (np.float64(bounds[0]), np.float64(bounds[1]))
        return Space(kind, shape, np.asarray(low), np.asarray(high), columns.whole, columns.frozen, None)
    ends = np.array(bounds or ((-1, 1) if kind == "audio" else (0, 1)), dtype=np.float64)
    whole = np.asarray(data.x.dtype.kind != "f")
    return Space(kind, shape, np.asarray(ends[0]), np.asarray(ends[1]), whole, np.asarray(False), _max_value(data))


def _max_value(data: Data) -> int | None:
    dtype, image = data.x.dtype, kind_of(data) == "image"
    if dtype.kind == "b":
        return 1
    if dtype == np.uint8:
        return 255
    if dtype == np.uint16 and image:
        return 65535
    if dtype.kind in "iu" and (image or data.x.shape[1] >= 256):  # pixels that were saved as wider integers
        sample = data.x[np.arange(min(len(all_labels(data)), 256))]
        return 255 if sample.min() >= 0 and 1 < sample.max() <= 255 else None
    return None
