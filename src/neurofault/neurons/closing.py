"""The softmax or sigmoid that a model ends in, and whether it can be skipped without changing an answer."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from neurofault.neurons import ops
from neurofault.neurons.batches import ROWS

Calls = tuple[tuple[str, int], ...]  # by name and occurrence


@dataclass(frozen=True)
class Closing:
    """The squashing that made a tensor, if only reshaping has followed. Each is one call, and any log or exp of it."""

    skipped: Calls = ()
    stray: Calls = ()  # a softmax that is not over the classes of one row
    axis: str = ""  # what that one runs over

    def then(self, name: str, occurrence: int, args: Sequence[Any], kwargs: Mapping[str, Any]) -> "Closing":
        """After one more call of `ops.CLOSING`."""
        call = ((name, occurrence),)
        if name not in ops.SQUASHES:
            if self.skipped:
                return replace(self, skipped=self.skipped + call)
            return replace(self, stray=self.stray + call) if self.stray else self
        axis = "classes" if name == "sigmoid" else _axis(args, kwargs)
        if axis == "classes":
            return replace(self, skipped=call)
        return Closing((), call, axis) if axis else Closing()


def _axis(args: Sequence[Any], kwargs: Mapping[str, Any]) -> str:
    """What a softmax runs over, or "" for parts of a row. If it is the closing one, its rows are outermost."""
    shape = tuple(args[0].shape) or (1,)
    dim = args[1] if len(args) > 1 else kwargs.get("dim", kwargs.get("axis"))
    dim = int(len(shape) not in (1, 3)) if dim is None else dim % len(shape)  # torch's own choice for None
    before = math.prod(shape[:dim])
    if shape[dim] == 1:
        return "one unit"
    if before == 1:
        return "batch"
    return "classes" if before == ROWS and math.prod(shape[dim + 1 :]) == 1 else ""
