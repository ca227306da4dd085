"""Running graphs that were exported with a fixed batch size on batches of any size."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from neurofault.base.errors import InputError, brief
from neurofault.neurons import ops


def reshape(x: Tensor, target: Sequence[int], exported: Sequence[int], batch: int) -> Tensor:
    """Reshape `x` as the graph says, where it had the shape `exported` at the export's batch size.

    The axis that grew with the batch is followed by its position in memory into the target shape.
    """
    grown = [axis for axis, (now, then) in enumerate(zip(x.shape, exported, strict=True)) if now != then]
    if not grown or (-1 not in target and math.prod(target) == x.numel()):
        return x.reshape(list(target))
    if -1 in target and x.shape[grown[0]] in target and x.shape[grown[0]] != batch and batch not in target:
        return x.reshape(list(target))  # the graph worked this shape out from its input
    shape = [math.prod(exported) // -math.prod(target) if length == -1 else length for length in target]
    before = math.prod(exported[: grown[0]])
    ends = (before, before * exported[grown[0]] // batch)
    own = [axis for axis, length in enumerate(shape) if length == batch and math.prod(shape[:axis]) in ends]
    axis = own[0] if own else next((a for a in range(len(shape)) if math.prod(shape[: a + 1]) > before), 0)
    if not own and 0 < axis == len(shape) - 1:
        axis -= 1  # (tokens, batch, features) is flattened to (tokens * batch, features)
    shape[axis] = -1
    return x.reshape(shape)


def concatenate(parts: Sequence[Tensor], axis: int = 0) -> Tensor:
    """Constants such as a class token were expanded to the export's batch size, and are fitted to this one."""
    widest = max(parts, key=Tensor.numel)
    if widest.ndim > 1:
        others = [other for other in range(widest.ndim) if other != axis % widest.ndim]
        parts = [fit(part, {other: widest.shape[other] for other in others}) for part in parts]
    return torch.cat(list(parts), axis)


def fit(constant: Tensor, lengths: dict[int, int]) -> Tensor:
    """A tensor that is the same for all inputs, with the given axes brought to the given lengths."""
    for axis, length in lengths.items():
        if constant.shape[axis] != length:
            constant = constant.narrow(axis, 0, 1).repeat_interleave(length, axis)
    return constant


def align(pair: Sequence[Tensor], exported: Sequence[int], batch: int) -> list[Tensor]:
    """Two operands, whose first axes had the lengths `exported`. One that was stored for each row is repeated.

    An example is the mask of a Swin transformer, whose first axis runs over the windows of all rows.
    """
    then, lengths = exported[0], {len(part) for part in pair}
    if then != exported[1] or then == 1 or then % batch or len(lengths) == 1 or then not in lengths:
        return list(pair)
    each, now = then // batch, (lengths - {then}).pop()
    return [torch.cat([part[:each]] * (now // each)) if len(part) == then else part for part in pair]


def positions(indices: Tensor, length: int, exported: int) -> Tensor:
    """Indices (rows, ...) into a flattened batch that had `exported` entries, and now has `length`.

    That is how torch exports `as_strided`, which its adaptive pooling uses.
    """
    if length == exported:
        return indices
    return torch.cat([indices[:1] + start for start in range(0, length, exported // len(indices))])


def refuse_training(operator: str, args: Sequence[object]) -> None:
    """A graph that was recorded in train mode stays in it, and its answers then depend on the batch or on chance."""
    dropout = "dropout" in operator and len(args) > 2 and args[1] and args[2] is True
    if dropout or ("batch_norm" in operator and len(args) > 5 and args[5] is True):
        raise InputError("The model was traced or exported in train mode. Call model.eval() first, and save it again.")


def verify(forward: Callable[[Tensor], object], example: Tensor) -> None:
    """A larger batch must give what batches of the export's size give."""
    x = torch.rand((3, *example.shape), generator=torch.Generator().manual_seed(0)).to(example.dtype)
    with torch.no_grad():
        apart = torch.cat([next(ops.tensors(forward(part))).reshape(len(example), -1) for part in x])
        try:
            together = next(ops.tensors(forward(x.flatten(0, 1)))).reshape(apart.shape)
            problem = (
                "" if torch.allclose(together, apart, rtol=1e-2, atol=1e-3, equal_nan=True) else "its answers change"
            )
        except (RuntimeError, IndexError, ValueError) as error:
            problem = brief(error)
    if problem:
        raise InputError(
            f"The model was exported for batches of {len(example)}, and does not run on others ({problem}). "
            "Export it again with a dynamic batch axis."
        )
