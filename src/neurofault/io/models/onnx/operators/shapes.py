"""Operators that make, convert, rearrange or pick from tensors."""

import math
from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional as F

from neurofault.core.limits import within
from neurofault.io.models import rebatch
from neurofault.io.models.onnx.operators.values import Numbers, Operator, divide_up, numbers, on_one_device


def target_shape(shape: Sequence[int], target: Tensor, allowzero: int = 0) -> list[int]:
    """The shape that Reshape asks for. Unless `allowzero`, a 0 keeps the length that the axis has in `shape`."""
    return [shape[axis] if length == 0 and not allowzero else length for axis, length in enumerate(target.tolist())]


def pad_with(x: Tensor, before: Sequence[int], after: Sequence[int], value: float = 0) -> Tensor:
    """Pads the last axes. A negative amount cuts."""
    amounts: list[int] = []
    for start, end in reversed(list(zip(before, after, strict=True))):  # Torch lists the last axis first.
        amounts += [start, end]
    return F.pad(x, amounts, value=value)


def _pad(
    x: Tensor,
    pads: Numbers,
    constant_value: Tensor | None = None,
    axes: Numbers = None,
    *,
    mode: Literal["constant", "reflect", "edge", "wrap"],
    value: float = 0,
) -> Tensor:
    amounts = numbers(pads)
    chosen = numbers(axes) or range(x.ndim)
    before = [0] * x.ndim
    after = [0] * x.ndim
    for position, axis in enumerate(chosen):
        before[axis] = amounts[position]
        after[axis] = amounts[position + len(chosen)]
    padded_shape = [sum(lengths) for lengths in zip(x.shape, before, after, strict=True)]
    within("DECODED_BYTES", 4 * math.prod(padded_shape), "A padded tensor")

    added_before = [max(amount, 0) for amount in before]
    added_after = [max(amount, 0) for amount in after]
    if mode == "constant":
        given = numbers(constant_value)
        x = pad_with(x, added_before, added_after, given[0] if given else value)
    # A cut may reach into the constant padding of the other side. All other padding comes after the cut.
    if min(amounts) < 0:
        x = pad_with(x, [min(amount, 0) for amount in before], [min(amount, 0) for amount in after])
    if mode != "constant":
        x = _pad_with_own_values(x, added_before, added_after, mode)
    return x


def _pad_with_own_values(x: Tensor, before: Sequence[int], after: Sequence[int], mode: str) -> Tensor:
    """`mode` is reflect, edge or wrap."""
    for axis, size in enumerate(x.shape):
        if not before[axis] and not after[axis]:
            continue
        indices = torch.arange(-before[axis], size + after[axis], device=x.device)
        if mode == "reflect":
            period = max(2 * size - 2, 1)
            distance_from_last = (indices % period - size + 1).abs()
            indices = size - 1 - distance_from_last
        indices = indices % size if mode == "wrap" else indices.clamp(0, size - 1)
        x = x.index_select(axis, indices)
    return x


def _squeeze(x: Tensor, axes: Numbers = None) -> Tensor:
    chosen = numbers(axes)
    return x.squeeze(chosen) if chosen else x.squeeze()


def _unsqueeze(x: Tensor, axes: Numbers) -> Tensor:
    chosen = numbers(axes)
    new_ndim = x.ndim + len(chosen)
    for axis in sorted(axis % new_ndim for axis in chosen):
        x = torch.unsqueeze(x, axis)
    return x


def _index_along(x: Tensor, axis: int, index: slice | list[int] | Tensor) -> Tensor:
    earlier_axes = (slice(None),) * (axis % x.ndim)
    return x[(*earlier_axes, index)]


def _slice(x: Tensor, starts: Numbers, ends: Numbers, axes: Numbers = None, steps: Numbers = None) -> Tensor:
    all_starts = numbers(starts)
    all_axes = numbers(axes) or range(len(all_starts))
    all_steps = numbers(steps) or [1] * len(all_starts)
    for start, end, axis, step in zip(all_starts, numbers(ends), all_axes, all_steps, strict=True):
        size = x.shape[axis]
        taken = range(size)[max(start, -size) : end : step]
        index = slice(taken.start, taken.stop, step) if step > 0 else list(taken)  # Torch has no negative steps.
        x = _index_along(x, axis, index)
    return x


def _split(
    x: Tensor, split: Numbers = None, *, outputs: int, axis: int = 0, num_outputs: int = 0
) -> tuple[Tensor, ...]:
    lengths = numbers(split) or _even_lengths(x.shape[axis], num_outputs or outputs)
    return tuple(x.split(lengths, axis))


def _even_lengths(size: int, count: int) -> list[int]:
    """All parts have the same length, but for the last ones, which get what is left."""
    full_length = divide_up(size, count)
    remainders = [size - full_length * part for part in range(count)]
    return [max(min(full_length, remainder), 0) for remainder in remainders]


def _triangle(x: Tensor, k: Tensor | None = None, *, upper: int) -> Tensor:
    diagonal = 0 if k is None else int(k)
    return torch.triu(x, diagonal) if upper else torch.tril(x, diagonal)


def _gather(x: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    if indices.ndim == 0:
        return x.select(axis, int(indices))
    x, indices = on_one_device(x, indices)
    if axis == 0 and x.ndim == 2 and x.is_floating_point() and not (indices < 0).any():
        return torch.nn.functional.embedding(indices, x)  # by which a search knows the embeddings of tokens
    return _index_along(x, axis, indices)


def _gather_elements(x: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    x, indices = on_one_device(x, indices)
    from_start = torch.where(indices < 0, indices + x.shape[axis], indices)
    return x.gather(axis, from_start.long())


def _gather_nd(x: Tensor, indices: Tensor) -> Tensor:
    x, indices = on_one_device(x, indices)
    return x[indices.unbind(-1)]


def _scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: Literal["none", "add"] = "none") -> Tensor:
    x, indices, updates = on_one_device(x, indices, updates)
    return x.index_put(indices.unbind(-1), updates, accumulate=reduction == "add")


def _depth_to_space(x: Tensor, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Tensor:
    if mode == "DCR":
        x = x.unflatten(1, (blocksize**2, -1)).transpose(1, 2).flatten(1, 2)
    return F.pixel_shuffle(x, blocksize)


def _space_to_depth(x: Tensor, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Tensor:
    x = F.pixel_unshuffle(x, blocksize)
    if mode == "DCR":
        x = x.unflatten(1, (-1, blocksize**2)).transpose(1, 2).flatten(1, 2)
    return x


def _constant(
    *,
    value_int: int | None = None,
    value_ints: Numbers = None,
    value_float: float | None = None,
    value_floats: Numbers = None,
) -> Tensor:
    """A Constant that holds a tensor is stored with the weights, and never gets here."""
    if value_int is None and value_ints is None:
        return torch.tensor(value_floats if value_float is None else value_float, dtype=torch.float32)
    return torch.tensor(value_ints if value_int is None else value_int, dtype=torch.int64)


def _constant_of_shape(shape: Tensor, *, value: Tensor | None = None) -> Tensor:
    if value is None:
        value = torch.zeros(1)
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
    "ConstantOfShape": _constant_of_shape,
    "Range": _range,
    "Shape": lambda x, *, start=0, end=None: torch.tensor(x.shape[start:end], dtype=torch.int64),
    "Size": lambda x: torch.tensor(x.numel()),
    "Reshape": lambda x, target, *, allowzero=0: x.reshape(target_shape(x.shape, target, allowzero)),
    "Flatten": lambda x, *, axis: x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:])),
    "Transpose": lambda x, *, perm=(): x.permute(perm or list(reversed(range(x.ndim)))),
    "Squeeze": _squeeze,
    "Unsqueeze": _unsqueeze,
    "Concat": lambda *parts, axis=1: rebatch.concatenate(on_one_device(*parts), axis),
    "Expand": lambda x, shape: x.expand(torch.broadcast_shapes(x.shape, shape.tolist())),
    "Tile": lambda x, counts: x.repeat(counts.tolist()),
    "Trilu": _triangle,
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
