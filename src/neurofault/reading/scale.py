"""What kind of input the data holds, and how its stored values map onto the model's range."""

import math
from collections.abc import Iterator

import numpy as np

from neurofault.base.errors import InputError, choose
from neurofault.base.options import at_least
from neurofault.core import Columns, Data, Files, Guess, Space, is_text, revised

KINDS = ("image", "audio", "table", "array")


def kind_of(data: Data) -> str:
    shape = data.x.shape[1:]
    if data.origin.kind or is_text(data):
        return data.origin.kind or "text"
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
    choose(dict.fromkeys(KINDS), kind, "--kind")
    at_least("max_value", data.origin.max_value, 0)
    fitting = {
        "image": len(shape) == 2 or (len(shape) == 3 and bool({1, 3} & {shape[0], shape[2]})),
        "table": len(shape) == 1,
    }
    if not fitting.get(kind, True) or (kind == "audio" and data.sample_rate is None):
        raise InputError(
            f"--kind is {kind}, and the inputs have shape {shape}. An image needs a height, a width and 1 or 3 "
            "channels, a table one row of numbers, and audio a --sample-rate."
        )
    if data.origin.max_value and (data.x.dtype.kind == "f" or kind == "table"):
        raise InputError("--max-value is for images and arrays of whole numbers. Divide other inputs with --std.")
    if columns is not None and kind == "table":
        low, high = (columns.low, columns.high) if bounds is None else (np.float64(bounds[0]), np.float64(bounds[1]))
        frozen, gaps = columns.frozen | columns.categorical, bool(np.isnan(np.asarray(data.x)).any())
        return Space(kind, shape, np.asarray(low), np.asarray(high), columns.whole, frozen, None, gaps)
    low, high = map(np.asarray, np.array(bounds or ((-1, 1) if kind == "audio" else (0, 1)), dtype=np.float64))
    frozen = np.asarray(False) if columns is None else columns.frozen
    return Space(kind, shape, low, high, np.asarray(data.x.dtype.kind != "f"), frozen, _max_value(data, bounds))


def with_columns(data: Data, bounds: tuple[float, float] | None, transformed: bool = False) -> Data:
    """Rows of features in an array become a table, as the same numbers in a CSV are.

    Pixels do not, nor do numbers that keep to the bounds, which then say more than each column's own range would.
    """
    x, origin = data.x, data.origin
    if transformed and not origin.columns and isinstance(x, np.ndarray) and x.ndim == 2:
        return revised(data, columns=Columns.of(origin.headings or list(map(str, range(x.shape[1]))), x, {}, ()))
    if origin.columns or isinstance(x, Files) or x.ndim != 2 or kind_of(data) != ((origin.kind and "table") or "array"):
        return data
    if not origin.kind and (
        bounds or _max_value(data, bounds) or (x.dtype.kind == "f" and x.min() >= 0 and x.max() <= 1)
    ):
        return data
    low, high, names = x.min(0).astype(float), x.max(0).astype(float), np.arange(x.shape[1]).astype(str)
    if not np.isfinite(low + high).all():
        row = np.argmin(np.isfinite(x).all(1))
        raise InputError(f"Row {row} of the data holds NaN or infinity. Remove the row or fill the value.")
    whole = (x == np.rint(x)).all(0) if x.dtype.kind == "f" else np.full(len(names), True)
    return revised(data, columns=Columns(names, low, high, whole, np.zeros_like(whole)))


def _max_value(data: Data, bounds: tuple[float, float] | None) -> int | None:
    dtype, shape, kind = data.x.dtype, data.x.shape[1:], kind_of(data)
    if data.origin.max_value is not None or dtype.kind == "f":
        return data.origin.max_value or None
    if dtype.kind == "b":
        return 1
    if kind == "image" and dtype in (np.uint8, np.uint16):
        return int(np.iinfo(dtype).max)
    if dtype == np.uint8 and (len(shape) > 1 or data.origin.seeds is not None):
        return 255
    sample = data.x[np.unique(np.linspace(0, data.x.shape[0] - 1, 256).astype(int))]
    least, most = int(sample.min()), int(sample.max())
    if least < 0 or not 1 < most <= 255 or (bounds and bounds[0] <= least and most <= bounds[1]):
        return None
    # Other whole numbers are pixels only if they use most of a byte's range, and could be a picture.
    size = math.prod(shape)
    square = any(math.isqrt(size // channels) ** 2 * channels == size for channels in (1, 3))
    return (
        255
        if kind == "image"
        or (most > 127 and size >= (64 if dtype == np.uint8 else 256) and (square or dtype == np.uint8))
        else None
    )


def scale_guesses(data: Data, space: Space, bounds: tuple[float, float] | None) -> Iterator[Guess]:
    if not data.origin.kind:
        yield Guess("kind", f"The inputs have shape {space.shape}, and are read as {space.kind} data.", "--kind")
    ends = f"{space.low.min():g} to {space.high.max():g}"
    if space.max_value and not data.origin.max_value:
        sentence = f"Stored values of 0 to {space.max_value} are taken for pixels, and scaled to run from {ends}."
        yield Guess("scale", sentence, "--max-value", doubtful=space.kind != "image" and data.x.dtype.itemsize > 1)
    elif space.whole.all() and space.kind != "table" and data.origin.max_value is None:
        yield Guess("scale", "The stored whole numbers are given to the model as they are.", "--max-value")
    if bounds is None:
        limits = (
            "Each column ranges from its least to its greatest value"
            if space.kind == "table"
            else f"Inputs range from {ends}"
        )
        yield Guess("scale", f"{limits}, and distances are shares of that range.", "--bounds")
