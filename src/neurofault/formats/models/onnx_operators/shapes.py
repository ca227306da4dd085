"""Operators that make, convert, rearrange or pick from tensors."""

import functools
import math
from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional as F

from neurofault.base.limits import within
from neurofault.formats.models import rebatch
from neurofault.formats.models.onnx_operators.values import Numbers, Operator, numbers, together


def target_shape(shape: Sequence[int], target: Tensor, allowzero: int = 0) -> list[int]:
    return [shape[axis] if n == 0 and not allowzero else n for axis, n in enumerate(target.tolist())]


def pad_with(x: Tensor, before: Sequence[int], after: Sequence[int], value: float = 0) -> Tensor:
    """Pads the last axes. A negative amount cuts."""
    return F.pad(x, [side for pair in reversed(list(zip(before, after, strict=True))) for side in pair], value=value)


def _pad(
    x: Tensor, pads: Numbers, constant_value: Tensor | None = None, axes: Numbers = None,
    *, mode: Literal["constant", "reflect", "edge", "wrap"], value: float = 0,
) -> Tensor:  # fmt: skip
    amounts, chosen = numbers(pads), numbers(axes) or range(x.ndim)
    before, after = [0] * x.ndim, [0] * x.ndim
    for place, axis in enumerate(chosen):
        before[axis], after[axis] = amounts[place], amounts[place + len(chosen)]
    within("DECODED_BYTES", 4 * math.prod(map(sum, zip(x.shape, before, after, strict=True))), "A padded tensor")
    cuts = [min(side, 0) for side in before], [min(side, 0) for side in after]
    before, after = ([max(side, 0) for side in sides] for sides in (before, after))
    if mode == "constant":  # a cut may reach into the other side's padding
        x = pad_with(x, before, after, (numbers(constant_value) or [value])[0])
        return pad_with(x, *cuts) if min(amounts) < 0 else x
    x = pad_with(x, *cuts) if min(amounts) < 0 else x
    for axis, size in enumerate(x.shape):
        if before[axis] or after[axis]:
            places = torch.arange(-before[axis], size + after[axis], device=x.device)
            if mode == "reflect":
                places = size - 1 - (places % max(2 * size - 2, 1) - size + 1).abs()
            x = x.index_select(axis, places % size if mode == "wrap" else places.clamp(0, size - 1))
    return x


def _unsqueeze(x: Tensor, axes: Numbers) -> Tensor:
    chosen = numbers(axes)
    return functools.reduce(torch.unsqueeze, sorted(axis % (x.ndim + len(chosen)) for axis in chosen), x)


def _slice(x: Tensor, starts: Numbers, ends: Numbers, axes: Numbers = None, steps: Numbers = None) -> Tensor:
    count = len(numbers(starts))
    for start, end, axis, step in zip(
        numbers(starts), numbers(ends), numbers(axes) or range(count), numbers(steps) or [1] * count, strict=True
    ):
        taken = range(x.shape[axis])[max(start, -x.shape[axis]) : end : step]
        index = slice(taken.start, taken.stop, step) if step > 0 else list(taken)
        x = x[(slice(None),) * (axis % x.ndim) + (index,)]
    return x


def _split(
    x: Tensor, split: Numbers = None, *, outputs: int, axis: int = 0, num_outputs: int = 0
) -> tuple[Tensor, ...]:
    size, count = x.shape[axis], num_outputs or outputs
    each = -(-size // count)
    return tuple(x.split(numbers(split) or [max(min(each, size - each * part), 0) for part in range(count)], axis))


def _gather(x: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    if indices.ndim == 0:
        return x.select(axis, int(indices))
    x, indices = together(x, indices)
    return x[(slice(None),) * (axis % x.ndim) + (indices,)]


def _gather_elements(x: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    x, indices = together(x, indices)
    return x.gather(axis, torch.where(indices < 0, indices + x.shape[axis], indices).long())


def _gather_nd(x: Tensor, indices: Tensor) -> Tensor:
    x, indices = together(x, indices)
    return x[indices.unbind(-1)]


def _scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: Literal["none", "add"] = "none") -> Tensor:
    x, indices, updates = together(x, indices, updates)
    return x.index_put(indices.unbind(-1), updates, accumulate=reduction == "add")


def _depth_to_space(x: Tensor, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Tensor:
    if mode == "DCR":
        x = x.unflatten(1, (blocksize**2, -1)).transpose(1, 2).flatten(1, 2)
    return F.pixel_shuffle(x, blocksize)


def _space_to_depth(x: Tensor, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Tensor:
    x = F.pixel_unshuffle(x, blocksize)
    return x.unflatten(1, (-1, blocksize**2)).transpose(1, 2).flatten(1, 2) if mode == "DCR" else x


def _constant(
    *, value_int: int | None = None, value_ints: Numbers = None, value_float: float | None = None,
    value_floats: Numbers = None,
) -> Tensor:  # fmt: skip
    """A Constant that holds a tensor is stored with the weights, and never gets here."""
    if value_int is None and value_ints is None:
        return torch.tensor(value_floats if value_float is None else value_float, dtype=torch.float32)
    return torch.tensor(value_ints if value_int is None else value_int, dtype=torch.int64)


def _filled(shape: Tensor, *, value: Tensor | None = None) -> Tensor:
    value = torch.zeros(1) if value is None else value
    within("DECODED_BYTES", 4 * math.prod(shape.tolist()), "A constant")
    return torch.full(shape.tolist(), value.item(), dtype=value.dtype)


def _range(start: Tensor, limit: Tensor, delta: Tensor) -> Tensor:
    count = max(math.ceil((limit.item() - start.item()) / delta.item()), 0)
    within("DECODED_BYTES", 8 * count, "A range")
    return (torch.arange(count) * delta.item() + start.item()).to(start.dtype)


OPERATORS: dict[str, Operator] = {
    "Identity": lambda x: x,
    "Cast": lambda x, *, to: x.to(to),
    "CastLike": lambda x, like: x.to(like.dtype),
    "Constant": _constant,
    "ConstantOfShape": _filled,
    "Range": _range,
    "Shape": lambda x, *, start=0, end=None: torch.tensor(x.shape[start:end], dtype=torch.int64),
    "Size": lambda x: torch.tensor(x.numel()),
    "Reshape": lambda x, target, *, allowzero=0: x.reshape(target_shape(x.shape, target, allowzero)),
    "Flatten": lambda x, *, axis: x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:])),
    "Transpose": lambda x, *, perm=(): x.permute(perm or list(reversed(range(x.ndim)))),
    "Squeeze": lambda x, axes=None: x.squeeze(numbers(axes)) if numbers(axes) else x.squeeze(),
    "Unsqueeze": _unsqueeze,
    "Concat": lambda *parts, axis=1: rebatch.concatenate(together(*parts), axis),
    "Expand": lambda x, shape: x.expand(torch.broadcast_shapes(x.shape, shape.tolist())),
    "Tile": lambda x, counts: x.repeat(counts.tolist()),
    "Trilu": lambda x, k=None, *, upper: (torch.triu if upper else torch.tril)(x, 0 if k is None else int(k)),
    "Pad": _pad,
    "Slice": _slice,
    "Split": _split,
    "Gather": _gather,
    "GatherElements": _gather_elements,
    "GatherND": _gather_nd,
    "ScatterND": _scatter_nd,
    "DepthToSpace": _depth_to_space,
    "SpaceToDepth": _space_to_depth,
}
