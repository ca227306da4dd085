"""Turns a model's options into the steps that lead from the data's own layout to the model's inputs."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from neurofault.base.errors import InputError, listing
from neurofault.core import Columns, Layout, Model, Preprocessing, Space


def picture_shape(space: Space) -> tuple[int, ...] | None:
    """The shape of an input as a picture. Flat rows of a square length count, as flattened digits do."""
    side = math.isqrt(space.shape[0])
    if space.kind == "array" and space.shape == (side * side,):
        return side, side
    return space.shape if space.kind == "image" else None


def rearranged(model: Model, space: Space, columns: Columns | None) -> np.ndarray | None:
    """An input's element numbers after --channels, --transpose and --columns, or None if none of them is given."""
    order, picture = np.arange(math.prod(space.shape)).reshape(space.shape), picture_shape(space)
    if (model.channels == "bgr" and not space.colour) or ((model.transpose or model.invert) and not picture):
        raise InputError(
            f"--channels is for colour images, and --transpose and --invert for any images, but this is {space.kind} "
            f"data of shape {space.shape}. Leave the option out."
        )
    if model.columns is not None:
        names = [] if columns is None else columns.names.tolist()
        if sorted(model.columns) != sorted(names):
            odd = sorted(set(model.columns) ^ set(names)) or ["a repeated name"]
            raise InputError(
                f"--columns must name each of the table's {len(names)} input columns once, but differs in: "
                f"{listing(odd)}. To leave a column out, use --drop."
            )
        return np.array([names.index(name) for name in model.columns])
    order = np.flip(order, space.channel_axis) if model.channels == "bgr" else order
    if model.transpose and picture:
        first = int(space.channel_axis == 0)
        order = order.reshape(picture).swapaxes(first, first + 1)
        order = order if space.kind == "image" else order.ravel()
    return order if model.channels == "bgr" or model.transpose else None


def preprocessing(
    model: Model, space: Space, order: np.ndarray | None, layout: Layout, device: torch.device
) -> Preprocessing:
    def per_channel(name: str, values: Any) -> Tensor | None:
        if values is None:
            return None
        tensor, shape = torch.tensor(np.ravel(values), dtype=torch.float32, device=device), layout.shape
        if len(tensor) in (1, shape[-1]) and len(tensor) != shape[0]:
            return tensor
        if len(tensor) == shape[0]:
            return tensor.reshape(-1, *[1] * (len(shape) - 1))
        raise InputError(
            f"--{name} has {len(tensor)} values for inputs of shape {shape}. Give one, or one per channel."
        )

    size = model.origin.image_size
    return Preprocessing(
        layout,
        size if model.input_shape == (3, None, None) and layout.shape[1:] != size else None,
        per_channel("mean", model.mean),
        per_channel("std", model.std),
        model.origin.blue_first,
        None if order is None else torch.tensor(order.flatten(), device=device),
        float(space.low + space.high) if model.invert else None,
        () if order is None else order.shape,
    )
