"""Turns a model's options into the steps that lead from the data's own layout to the model's inputs."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from neurofault.core import Columns, Layout, Model, Preprocessing, Space
from neurofault.core.errors import InputError, listing
from neurofault.core.normalisation import NormalisedSpace
from neurofault.modalities.image.layout import channel_axis


def rearranged(model: Model, space: Space, columns: Columns | None) -> np.ndarray | None:
    """An input's element numbers after --channels, --transpose and --columns, or None if none of them is given."""
    picture_shape = space.modality.picture_shape(space)
    colour_axis = space.modality.colour_axis(space)
    blue_first = model.channels == "bgr"
    lacks_colours = blue_first and colour_axis is None
    lacks_picture = (model.transpose or model.invert) and not picture_shape
    if lacks_colours or lacks_picture:
        raise InputError(
            "--channels is for colour images, and --transpose and --invert for any images, but this is "
            f"{space.modality.describe(space)}. Leave the option out."
        )
    if model.columns is not None:
        return _column_order(model.columns, columns)
    if not blue_first and not model.transpose:
        return None

    order = np.arange(math.prod(space.shape)).reshape(space.shape)
    if blue_first:
        order = np.flip(order, colour_axis)
    if model.transpose and picture_shape:
        order = _transposed(order, space, picture_shape)
    return order


def _column_order(wanted: Sequence[str], columns: Columns | None) -> np.ndarray:
    names = [] if columns is None else columns.names.tolist()
    if sorted(wanted) != sorted(names):
        differing = sorted(set(wanted) ^ set(names)) or ["a repeated name"]
        raise InputError(
            f"--columns must name each of the table's {len(names)} input columns once, but differs in: "
            f"{listing(differing)}. To leave a column out, use --drop."
        )
    return np.array([names.index(name) for name in wanted])


def _transposed(order: np.ndarray, space: Space, picture_shape: tuple[int, ...]) -> np.ndarray:
    """Exchanges height and width. A picture that is stored as a vector stays one."""
    height_axis = 1 if channel_axis(space) == 0 else 0
    picture = order.reshape(picture_shape).swapaxes(height_axis, height_axis + 1)
    return picture if picture_shape == space.shape else picture.ravel()


def preprocessing(
    model: Model, space: Space, order: np.ndarray | None, layout: Layout, device: torch.device
) -> Preprocessing:
    """`order` is what `rearranged` gives."""
    image_size = model.preprocessor.image_size
    takes_any_size = model.input_shape == (3, None, None)
    needs_resizing = takes_any_size and layout.shape[1:] != image_size
    return Preprocessing(
        layout,
        size=image_size if needs_resizing else None,
        mean=_per_channel("--mean", model.mean, layout.shape, device),
        std=_per_channel("--std", model.std, layout.shape, device),
        blue_first=model.preprocessor.blue_first,
        order=None if order is None else torch.tensor(order.flatten(), device=device),
        invert=float(space.low + space.high) if model.invert else None,
        normalise=space.normalised if isinstance(space, NormalisedSpace) else None,
        shape=() if order is None else order.shape,
    )


def _per_channel(option: str, values: Any, shape: tuple[int, ...], device: torch.device) -> Tensor | None:
    """The values in a shape that broadcasts over an input: along its first axis if they fit that, or else its last."""
    if values is None:
        return None
    tensor = torch.tensor(np.ravel(values), dtype=torch.float32, device=device)
    if len(tensor) == shape[0]:
        other_axes = [1] * (len(shape) - 1)
        return tensor.reshape(-1, *other_axes)
    if len(tensor) in (1, shape[-1]):
        return tensor
    raise InputError(f"{option} has {len(tensor)} values for inputs of shape {shape}. Give one, or one per channel.")
