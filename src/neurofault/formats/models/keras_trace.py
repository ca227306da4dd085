"""A forward pass as the list of its torch calls, to repeat it without the Python that chose them.

Keras spends about 0.5 ms per layer on checks and scopes, which is far more than a small layer's arithmetic.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from neurofault.neurons import ops
from neurofault.neurons.recorder import Call, Recorder, Recording, Rows

# Through these, a tensor's values reach Python, where they may choose the calls that follow.
_ESCAPES = {"bool", "int", "float", "index", "item", "tolist", "numpy", "array", "equal", "allclose", "is_nonzero"}


class _Pass(Recorder):
    def observe(self, func: Any, args: Sequence[Any], kwargs: dict[str, Any], outputs: list[Tensor], call: Any) -> None:
        if ops.name_of(func) in _ESCAPES and not outputs:
            raise ValueError("the calls depend on the data")


def _record(forward: Callable[[Tensor], Any], x: Tensor) -> tuple[list[Call], Any]:
    with _Pass([x], everything=True) as recorder:
        out = forward(x)
    return recorder.calls, ops.swap(out, recorder.stand_in)


def _general(two: Any, three: Any) -> Any:
    """An argument for any batch size, from what it was for 2 and for 3 rows."""
    if two is three or np.array_equal(two, three):
        return two
    if type(two) is int and 3 * two == 2 * three:
        return Rows(three - two)
    raise ValueError("the calls depend on the batch size")


def record(forward: Callable[[Tensor], Any], x: Tensor) -> Recording | None:
    """`x` has three rows. None unless `forward` makes the same calls for all inputs."""
    try:
        with torch.no_grad():
            two, three = _record(forward, x[:2].clone()), _record(forward, x.clone())
            recording = Recording(*pytree.tree_map(_general, two, three))
            torch.testing.assert_close(recording(x[2:].clone()), forward(x[2:].clone()), rtol=0, atol=0)
    except Exception:  # custom layers can raise anything, and the caller then runs `forward` itself
        return None
    return recording
