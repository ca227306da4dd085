"""Works out the pixels behind images that come normalised, as from a DataLoader that ends in Normalize.

Pixels of 8 bits stay on a grid of 256 levels, whose step gives the standard deviation. The mean is that of a usual
normalisation that fits, or else puts the darkest value at black. Images that were resized afterwards have no grid, and
are known only by the range of a usual normalisation.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from neurofault.core import Data, Guess, Model, revised
from neurofault.core.normalisation import Normalisation
from neurofault.io.fitting.layouts import channels_last
from neurofault.io.fitting.scale import BYTE_MAX, ROUNDING, kind_of
from neurofault.modalities.scalings import repeated, usual_normalisations

SAMPLED_ROWS = 256
MOST_VALUES = 2**18  # of a channel
OFF_GRID = 0.1  # of a step, by which float32 or float16 may have moved a level
LEAST_LEVELS = 32
LEAST_FILLED = 0.8  # of the range from black to white, which the data must span
OVERSHOOT = 0.15  # of that range, by which bicubic resampling may leave it
RARE = 1e-3  # the share of the values that may do so


def with_normalisation(model: Model, data: Data) -> tuple[Model, Data]:
    """A model with its own image processor then leaves out the normalisation that the data has had already."""
    if data.normalisation is None:
        data = _recognised(model, data)
    processor = model.preprocessor.resize
    is_processors = processor is not None and model.mean is getattr(processor, "mean", None)
    return (replace(model, mean=None, std=None) if data.normalisation and is_processors else model), data


def _recognised(model: Model, data: Data) -> Data:
    array = getattr(data.x, "array", data.x)
    is_float_array = isinstance(array, np.ndarray) and array.dtype.kind == "f"
    if not is_float_array or data.inputs or kind_of(data) != "image":
        return data
    values = _by_channel(np.asarray(array))
    is_pixels = values.min() >= -ROUNDING and (values.max() <= 1 + ROUNDING or BYTE_MAX / 2 < values.max() <= BYTE_MAX)
    if is_pixels or not np.isfinite(values).all():
        return data

    found = _by_grid(values) or _by_range(values)
    return revised(data, normalisation=found, guesses=(*data.guesses, *_guesses(found, values, model)))


def _guesses(found: Normalisation, values: np.ndarray, model: Model) -> Iterator[Guess]:
    once = repeated(found) if found else None
    if once:
        yield Guess("scale", f"The images look as if {once} had been applied twice.", "--mean", doubtful=True)
    if model.bounds:
        return
    if found:
        sentence = (
            f"The images come normalised, as by {found}. Distances and pictures refer to the pixels before "
            f"normalisation."
        )
        yield Guess("scale", sentence, "--bounds")
        return
    sentence = (
        f"The images run from {values.min():.3g} to {values.max():.3g}, and we could not work out how they were "
        f"normalised. So distances are shares of that range, pictures may have odd colours, and the usual scalings "
        "and BGR are tested only roughly. To test in full, give the pixels with --mean and --std."
    )
    yield Guess("scale", sentence, "--bounds", doubtful=values.shape[1] == 3)


def _by_channel(array: np.ndarray) -> np.ndarray:
    """(values, channels) of a sample."""
    images = [channels_last(row) for row in array[:: max(len(array) // SAMPLED_ROWS, 1)]]
    step = max(len(images) * images[0][..., 0].size // MOST_VALUES, 1) | 1
    return np.concatenate([image.reshape(-1, image.shape[2])[::step] for image in images]).astype(float)


def _by_grid(values: np.ndarray) -> Normalisation:
    steps = [_step(channel) for channel in values.T]
    if not all(steps):
        return Normalisation()
    std = 1 / (BYTE_MAX * np.array(steps))
    for usual in usual_normalisations(values.shape[1]):
        levels = BYTE_MAX * (values[:1000] * usual.std + usual.mean)
        is_on_grid = abs(levels - levels.round()).max() < OFF_GRID
        if np.allclose(usual.std, std, rtol=2e-3) and is_on_grid and _filled(values, usual, overshoot=ROUNDING):
            return usual
    own = Normalisation(tuple((-values.min(0) * std).tolist()), tuple(std.tolist()))
    return own if _filled(values, own, overshoot=ROUNDING) >= LEAST_FILLED else Normalisation()


def _step(channel: np.ndarray) -> float:
    """Of the grid that the values lie on, or 0 if they lie on none."""
    levels = np.unique(channel)
    if not LEAST_LEVELS <= len(levels) <= BYTE_MAX + 1:
        return 0
    gaps = np.diff(levels)
    step = (levels[-1] - levels[0]) / (gaps / np.median(gaps)).round().sum()
    places = (levels - levels[0]) / step
    return float(step) if abs(places - places.round()).max() < OFF_GRID else 0


def _by_range(values: np.ndarray) -> Normalisation:
    best = max(usual_normalisations(values.shape[1]), key=lambda usual: _filled(values, usual, OVERSHOOT))
    return best if _filled(values, best, OVERSHOOT) >= LEAST_FILLED else Normalisation()


def _filled(values: np.ndarray, normalisation: Normalisation, overshoot: float) -> float:
    """The share of the range from black to white that the values span, or 0 if they leave it."""
    ends = np.quantile(values, [0, RARE, 1 - RARE, 1], axis=0)
    least, low, high, most = ends * normalisation.std + normalisation.mean
    if least.min() < -overshoot or most.max() > 1 + overshoot or low.min() < -ROUNDING or high.max() > 1 + ROUNDING:
        return 0
    return float((most.clip(0, 1) - least.clip(0, 1)).mean())
