"""Resize and Upsample, one axis at a time. torch's `interpolate` has only a few of ONNX's coordinate conventions."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from neurofault.base.limits import within
from neurofault.formats.models.onnx_operators.values import Numbers, Operator, UnsupportedError, numbers

Coordinates = Literal[
    "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric", "tf_half_pixel_for_nn"
]
ROUNDINGS = {
    "round_prefer_floor": lambda places: (places - 0.5).ceil(),
    "round_prefer_ceil": lambda places: (places + 0.5).floor(),
    "floor": torch.floor,
    "ceil": torch.ceil,
}


def _sources(size: int, length: int, scale: float, convention: Coordinates) -> Tensor:
    """Where each of `length` outputs lies among `size` inputs. In float32, so that ties fall as in onnxruntime."""
    places = torch.arange(length, dtype=torch.float32)
    if convention == "align_corners" or (convention == "pytorch_half_pixel" and length == 1):
        return places * (size - 1) / max(length - 1, 1)
    if convention == "asymmetric":
        return places / scale
    if convention == "tf_half_pixel_for_nn":
        return (places + 0.5) / scale
    offset = (size - length / scale) / 2 if convention == "half_pixel_symmetric" else 0
    return offset + (places + 0.5) / scale - 0.5


def _blend(sources: Tensor, size: int, cubic: float | None, stretch: float, exclude_outside: int) -> Tensor:
    """(size, outputs): each input's share in each output, by a triangle or by Keys's cubic with that coefficient."""
    reach = math.ceil((1 if cubic is None else 2) * stretch)
    taps = sources.floor().long() + torch.arange(1 - reach, reach + 1)[:, None]
    d = (taps - sources.double()).abs() / stretch
    if cubic is None:
        shares = (1 - d).clamp(min=0)
    else:
        near, far = (cubic + 2) * d**3 - (cubic + 3) * d**2 + 1, cubic * (d**3 - 5 * d**2 + 8 * d - 4)
        shares = torch.where(d <= 1, near, far * (d < 2))
    if exclude_outside:
        shares = shares * ((taps >= 0) & (taps < size))
    return shares.new_zeros(size, len(sources)).scatter_add(0, taps.clamp(0, size - 1), shares / shares.sum(0))


def _targets(sizes: list[int], scales: list[float], wanted: list[int], policy: str) -> tuple[list[int], list[float]]:
    """The length and the scale of each axis."""
    if not wanted:
        return [int(np.float32(size) * np.float32(scale)) for size, scale in zip(sizes, scales, strict=True)], scales
    scales = [length / size for length, size in zip(wanted, sizes, strict=True)]
    if policy == "stretch":
        return wanted, scales
    scale = min(scales) if policy == "not_larger" else max(scales)
    return [int(scale * size + 0.5) for size in sizes], [scale] * len(sizes)


def _resize(
    x: Tensor, roi: Numbers = None, scales: Numbers = None, sizes: Numbers = None,
    *, opset: int, mode: Literal["nearest", "linear", "cubic"],
    coordinate_transformation_mode: Coordinates = "asymmetric",
    nearest_mode: Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"] = "floor",
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = "stretch",
    axes: Sequence[int] = (), antialias: int = 0, cubic_coeff_a: float = -0.75, exclude_outside: int = 0,
) -> Tensor:  # fmt: skip
    """The defaults are what opset 10 did. `roi` counts only for tf_crop_and_resize, which is refused."""
    if mode != "nearest" and not x.is_floating_point():
        raise UnsupportedError(f"mode={mode!r} on an input of type {x.dtype}")
    axes, scales = axes or range(x.ndim), roi if opset < 11 else scales  # the second input of opset 10 is the scales
    lengths, factors = _targets([x.shape[a] for a in axes], numbers(scales), numbers(sizes), keep_aspect_ratio_policy)
    for axis, length, scale in zip(axes, lengths, factors, strict=True):
        size = x.shape[axis]
        if length == size and scale == 1:
            continue
        within("DECODED_BYTES", 4 * length * max(x.numel() // size, size), "A resized tensor")
        sources = _sources(size, length, scale, coordinate_transformation_mode)
        if mode == "nearest":
            places = ROUNDINGS["ceil" if opset < 11 and scale < 1 else nearest_mode](sources)
            x = x.index_select(axis, places.long().clamp(0, size - 1).to(x.device))
        else:
            stretch = max(1 / scale, 1) if antialias else 1
            shares = _blend(sources, size, cubic_coeff_a if mode == "cubic" else None, stretch, exclude_outside)
            x = (x.movedim(axis, -1) @ shares.to(x.device, x.dtype)).movedim(-1, axis)
    return x


def _upsample(x: Tensor, scales: Numbers, *, mode: Literal["nearest", "linear"]) -> Tensor:
    return _resize(x, scales, opset=10, mode=mode)


OPERATORS: dict[str, Operator] = {"Resize": _resize, "Upsample": _upsample}
