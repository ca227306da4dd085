"""A probe's batch is (a, b, b). The axis of a tensor along which that pattern shows is its batch axis."""

import torch
from torch import Tensor

from neurofault.neurons.layers import Axes

ROWS = 3


def _gaps(out: Tensor, axis: int, outer: int) -> tuple[Tensor, Tensor]:
    """How far the first row lies from the second, and the second from the third."""
    first, second, third = out.detach().movedim(axis, 0).unflatten(0, (outer, ROWS, -1)).float().unbind(1)
    return (first - second).abs().max(), (second - third).abs().max()


def axes_of(out: Tensor, features: int, count: int = 1) -> Axes | None:
    """Of a layer's output, whose neurons fill `count` axes from `features` on."""
    split = tuple(out.shape[features : features + count]) if count > 1 else ()
    out = out.flatten(features, features + count - 1)
    candidates = [axis for axis in range(out.ndim) if axis != features and out.shape[axis] % ROWS == 0]
    candidates.sort(key=lambda axis: out.shape[axis] != ROWS)
    alike = [axis for axis in candidates if out.shape[axis] == ROWS]
    if alike == [0]:
        return Axes(0, features, 1, split)
    for axis in candidates:
        for outer in (1, out.shape[axis] // ROWS):
            unlike, like = _gaps(out, axis, outer)
            if like <= 0.01 * unlike:
                return Axes(axis, features, outer, split)
    return Axes(alike[0], features, 1, split) if len(alike) == 1 else None


def follows_the_rows(tensor: Tensor) -> bool:
    """Whether a tensor of unknown origin was computed from the batch, which is its first axis or follows time."""
    if tensor.ndim < 2 or tensor.layout != torch.strided or not (tensor.is_floating_point() and tensor.numel()):
        return False
    gaps = (_gaps(tensor, axis, 1) for axis in range(1 + (tensor.ndim == 3)) if tensor.shape[axis] % ROWS == 0)
    return any(like < 0.01 * unlike < torch.inf for unlike, like in gaps)
