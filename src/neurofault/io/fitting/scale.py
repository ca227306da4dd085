"""What kind of input the data holds, and how its stored values map onto the model's range."""

import math
from collections.abc import Iterator

import numpy as np

from neurofault.core import Columns, Data, Files, Guess, Need, Space, holds_text, revised
from neurofault.core.errors import InputError, choose
from neurofault.core.normalisation import Normalisation, NormalisedSpace
from neurofault.core.options import at_least
from neurofault.io.fitting.calling import place_names
from neurofault.io.fitting.layouts import IMAGE_CHANNELS
from neurofault.modalities.choice import MODALITIES

KINDS = [name for name, modality in MODALITIES.items() if Need.NUMBERS in modality.offers]  # that --kind takes
USUAL_BOUNDS = (0, 1)
AUDIO_BOUNDS = (-1, 1)

ROUNDING = 1e-3  # by which values may leave the usual bounds without making others
BYTE_MAX = 255
SAMPLED_ROWS = 256  # from which the range of whole numbers is read
# Fewer elements than these are not taken for a picture.
FEWEST_BYTE_PIXELS = 64
FEWEST_WIDE_PIXELS = 256  # for whole numbers of any other type

Bounds = tuple[float, float] | None


def kind_of(data: Data) -> str:
    if data.kind:
        return data.kind
    if holds_text(data):
        return "text"
    if data.columns is not None:
        return "table"
    if data.sample_rate is not None:
        return "audio"
    shape = data.x.shape[1:]
    if _has_channels(shape):
        return "image"
    if len(shape) == 2 and (shape[0] == shape[1] or data.x.dtype == np.uint8):
        return "image"
    return "array"


def _has_channels(shape: tuple[int, ...]) -> bool:
    """Whether this is the shape of an image with its channels first or last."""
    return len(shape) == 3 and (shape[0] in IMAGE_CHANNELS or shape[2] in IMAGE_CHANNELS)


def space_of(data: Data, bounds: Bounds) -> Space:
    kind = kind_of(data)
    _check_kind(data, kind)
    columns = data.columns
    if columns is not None and kind == "table":
        return _table_space(data, columns, bounds)
    if data.normalisation and not bounds:
        return _normalised_space(data, data.normalisation)
    low, high = np.array(bounds or _default_bounds(data, kind), dtype=np.float64)
    return Space(
        MODALITIES[kind],
        data.x.shape[1:],
        low=np.asarray(low),
        high=np.asarray(high),
        whole=np.asarray(data.x.dtype.kind != "f"),
        frozen=np.asarray(False) if columns is None else columns.frozen,
        max_value=_max_value(data, bounds),
    )


def _normalised_space(data: Data, normalisation: Normalisation) -> Space:
    shape = data.x.shape[1:]
    has_channels_first = len(shape) == 3 and shape[2] not in IMAGE_CHANNELS
    return NormalisedSpace(
        MODALITIES["image"],
        shape,
        low=np.asarray(0.0),
        high=np.asarray(1.0),
        whole=np.asarray(False),
        frozen=np.asarray(False),
        max_value=None,
        normalisation=normalisation,
        along=(-1, 1, 1) if has_channels_first else (-1,),
    )


def _default_bounds(data: Data, kind: str) -> tuple[float, float]:
    """Floats that leave the usual bounds are taken as the model gets them, with the range that they have."""
    if kind == "audio":
        return AUDIO_BOUNDS
    x = getattr(data.x, "array", data.x)  # resizing keeps an array's range
    if not isinstance(x, np.ndarray) or data.x.dtype.kind != "f":
        return USUAL_BOUNDS
    sample = x[:: max(len(x) // SAMPLED_ROWS, 1)]
    if not (sample.min() < -ROUNDING or sample.max() > 1 + ROUNDING):
        return USUAL_BOUNDS
    low, high = float(x.min()), float(x.max())
    if not -math.inf < low < high < math.inf:
        return USUAL_BOUNDS
    is_pixels = low >= 0 and BYTE_MAX / 2 < high <= BYTE_MAX
    return (0, BYTE_MAX) if is_pixels else (low, high)


def _check_kind(data: Data, kind: str) -> None:
    """Refuses a --kind or a --max-value that the data cannot have."""
    choose(dict.fromkeys(KINDS), kind, "--kind")
    at_least("max_value", data.max_value, 0)
    if not _can_be(data, kind):
        raise InputError(
            f"--kind is {kind}, and the inputs have shape {data.x.shape[1:]}. An image needs a height, a width and "
            "1 or 3 channels, a table one row of numbers, and audio a --sample-rate."
        )
    if data.max_value and (data.x.dtype.kind == "f" or kind == "table"):
        raise InputError("--max-value is for images and arrays of whole numbers. Divide other inputs with --std.")


def _can_be(data: Data, kind: str) -> bool:
    shape = data.x.shape[1:]
    if kind == "image":
        return len(shape) == 2 or _has_channels(shape)
    if kind == "table":
        return len(shape) == 1
    if kind == "audio":
        return data.sample_rate is not None
    return True


def _table_space(data: Data, columns: Columns, bounds: Bounds) -> Space:
    if bounds is None:
        low = np.asarray(columns.low)
        high = np.asarray(columns.high)
    else:
        low = np.asarray(bounds[0], np.float64)
        high = np.asarray(bounds[1], np.float64)
    return Space(
        MODALITIES["table"],
        data.x.shape[1:],
        low=low,
        high=high,
        whole=columns.whole,
        frozen=columns.frozen | columns.categorical,
        max_value=None,
        gaps=bool(np.isnan(np.asarray(data.x)).any()),
        exact=bool(columns.types),
    )


def with_columns(data: Data, bounds: Bounds, for_transformer: bool = False) -> Data:
    """Rows of features in an array become a table, as the same numbers in a CSV are."""
    x = data.x
    if data.columns or isinstance(x, Files) or x.ndim != 2:
        return data
    if for_transformer:
        names = data.headings or place_names(x.shape[1])
        return revised(data, columns=Columns.of(names, x, categories={}, frozen=()))
    if not _holds_features(data, x, bounds):
        return data
    return revised(data, columns=_columns_of(x))


def _holds_features(data: Data, x: np.ndarray, bounds: Bounds) -> bool:
    """Pixels are no features. Nor are numbers that keep to the bounds, which say more than each column's own range."""
    if data.kind:
        return data.kind == "table"
    if kind_of(data) != "array" or bounds or _max_value(data, bounds):
        return False
    keeps_to_usual_bounds = x.dtype.kind == "f" and x.min() >= 0 and x.max() <= 1
    return not keeps_to_usual_bounds


def _columns_of(x: np.ndarray) -> Columns:
    low = x.min(0).astype(float)
    high = x.max(0).astype(float)
    if not np.isfinite(low + high).all():
        row = np.argmin(np.isfinite(x).all(1))
        raise InputError(f"Row {row} of the data holds NaN or infinity. Remove the row or fill the value.")
    names = np.arange(x.shape[1]).astype(str)
    whole = (x == np.rint(x)).all(0) if x.dtype.kind == "f" else np.full(len(names), True)
    return Columns(names, low, high, whole, frozen=np.zeros_like(whole))


def _max_value(data: Data, bounds: Bounds) -> int | None:
    """The stored value that stands for the top of the bounds, or None if the values are not scaled."""
    dtype = data.x.dtype
    if data.max_value is not None or dtype.kind == "f":
        return data.max_value or None
    if dtype.kind == "b":
        return 1
    if kind_of(data) == "image" and dtype in (np.uint8, np.uint16):
        return int(np.iinfo(dtype).max)
    has_several_axes = len(data.x.shape[1:]) > 1
    if dtype == np.uint8 and (has_several_axes or data.seeds is not None):
        return BYTE_MAX
    return BYTE_MAX if _values_are_pixels(data, bounds) else None


def _values_are_pixels(data: Data, bounds: Bounds) -> bool:
    """Judges whole numbers whose type does not tell by their range."""
    rows = np.unique(np.linspace(0, data.x.shape[0] - 1, SAMPLED_ROWS).astype(int))
    sample = data.x[rows]
    least = int(sample.min())
    most = int(sample.max())
    if least < 0 or not 1 < most <= BYTE_MAX:
        return False
    if bounds and bounds[0] <= least and most <= bounds[1]:
        return False
    if kind_of(data) == "image":
        return True
    # Other whole numbers are pixels only if they use most of a byte's range, and could be a picture.
    return most > BYTE_MAX // 2 and _could_be_picture(data)


def _could_be_picture(data: Data) -> bool:
    size = math.prod(data.x.shape[1:])
    if data.x.dtype == np.uint8:
        return size >= FEWEST_BYTE_PIXELS
    is_square = any(math.isqrt(size // channels) ** 2 * channels == size for channels in IMAGE_CHANNELS)
    return size >= FEWEST_WIDE_PIXELS and is_square


def scale_guesses(data: Data, space: Space, bounds: Bounds) -> Iterator[Guess]:
    kind = space.modality.name
    if not data.kind:
        yield Guess("kind", f"The inputs have shape {space.shape}, and are read as {kind} data.", "--kind")

    ends = f"{space.low.min():g} to {space.high.max():g}"
    if space.max_value and not data.max_value:
        sentence = f"Stored values of 0 to {space.max_value} are taken for pixels, and scaled to run from {ends}."
        doubtful = kind != "image" and data.x.dtype.itemsize > 1
        yield Guess("scale", sentence, "--max-value", doubtful)
    elif space.whole.all() and kind != "table" and data.max_value is None:
        yield Guess("scale", "The stored whole numbers are given to the model as they are.", "--max-value")

    if bounds is None and not data.normalisation:
        if kind == "table":
            limits = "Each column ranges from its least to its greatest value"
        else:
            limits = f"Inputs range from {ends}"
        yield Guess("scale", f"{limits}, and distances are shares of that range.", "--bounds")
