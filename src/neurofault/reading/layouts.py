"""The ways to arrange a batch of the user's inputs for a model."""

import math
from collections.abc import Sequence

from neurofault.core import Layout


def layouts(shape: tuple[int, ...], wanted: Sequence[int | None] | None, channels_first: bool) -> list[list[Layout]]:
    """Candidates in groups, likeliest group first. Two that fit within one group make the data ambiguous."""
    size = math.prod(shape)
    moved = []
    if len(shape) in (2, 3):
        moved = [Layout((shape[-1], *shape[:-1]), (-1, 1)), Layout((*shape[1:], shape[0]), (1, -1))]
    as_is = [Layout(shape)]
    core = tuple(length for length in shape if length != 1) or (1,)
    same_order = [core, (1, *core), (*core, 1)]
    side = math.isqrt(size)
    if len(core) == 1 and side * side == size:
        same_order += [(1, side, side), (side, side, 1), (side, side)]
    flat = [Layout((size,))]
    if wanted is not None and None not in wanted and sum(length != 1 for length in wanted) == 1:
        flat = [Layout(tuple(length or 1 for length in wanted))] if math.prod(filter(None, wanted)) == size else []
    if len(core) == 3 and not channels_first:  # a colour image can be flattened in two orders
        flat += [Layout(layout.shape, (-1, 1) if shape[-1] <= 4 else (1, -1)) for layout in flat]
    elif len(core) == 3:
        flat = [Layout(layout.shape, (-1, 1)) for layout in flat]
    reshaped = [[Layout(other)] for other in dict.fromkeys(same_order) if other != shape]
    groups = [moved[:1]] if channels_first and wanted is None else []
    groups += [as_is, *reshaped, moved[:1] if len(shape) == 2 else moved, flat]
    return [[layout for layout in group if _matches(layout.shape, wanted)] for group in groups]


def _matches(shape: tuple[int, ...], wanted: Sequence[int | None] | None) -> bool:
    if wanted is None:
        return True
    return len(shape) == len(wanted) and all(want in (None, have) for have, want in zip(shape, wanted, strict=True))
