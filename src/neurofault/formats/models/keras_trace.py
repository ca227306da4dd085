"""A forward pass as the list of its torch calls, to repeat it without the Python that chose them.

Keras spends about 0.5 ms per layer on checks and scopes, which is far more than a small layer's arithmetic.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

from neurofault.neurons import ops

# Through these, a tensor's values reach Python, where they may choose the calls that follow.
_ESCAPES = {"bool", "int", "float", "index", "item", "tolist", "numpy", "array", "equal", "allclose", "is_nonzero"}


@dataclass(frozen=True)
class _Result:
    """Stands for the input (0) or an earlier call's output."""

    number: int


@dataclass(frozen=True)
class _Rows:
    """Stands for a multiple of the batch size."""

    factor: int


class _Call(NamedTuple):
    func: Callable[..., Any]
    args: Any
    kwargs: Any


class _Recorder(TorchFunctionMode):
    def __init__(self, x: Tensor) -> None:
        super().__init__()
        self.results, self.numbers = [x], {id(x): 0}  # the list keeps the ids from being reused
        self.calls: list[_Call] = []

    def stand_in(self, leaf: Any) -> Any:
        if isinstance(leaf, Tensor) and id(leaf) in self.numbers:
            return _Result(self.numbers[id(leaf)])
        return tuple(leaf) if isinstance(leaf, torch.Size) else leaf

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        name, result = ops.name_of(func), func(*args, **(kwargs or {}))
        outputs = list(ops.tensors(result))
        if name in _ESCAPES and not outputs:
            raise ValueError("the calls depend on the data")
        if name == "setitem" or (outputs and not (name == "to" and result is args[0])):
            self.calls.append(_Call(func, *ops.swap((tuple(args), kwargs or {}), self.stand_in)))
            for out in outputs:
                self.numbers[id(out)] = len(self.results)
                self.results.append(out)
        return result


def _record(forward: Callable[[Tensor], Any], x: Tensor) -> list[_Call]:
    with _Recorder(x) as recorder:
        out = forward(x)
    return [*recorder.calls, _Call(_last, (ops.swap(out, recorder.stand_in),), {})]


def _last(out: Any) -> Any:
    return out


def _general(two: Any, three: Any) -> Any:
    """An argument for any batch size, from what it was for 2 and for 3 rows."""
    if two is three or np.array_equal(two, three):
        return two
    if type(two) is int and 3 * two == 2 * three:
        return _Rows(three - two)
    raise ValueError("the calls depend on the batch size")


class Replay:
    def __init__(self, calls: list[_Call]) -> None:
        self.calls = calls
        last = {
            leaf.number: place
            for place, call in enumerate(calls)
            for leaf in pytree.tree_leaves(call)
            if type(leaf) is _Result
        }
        self.freed: list[list[int]] = [[] for _ in calls]
        for number, place in last.items():
            self.freed[place].append(number)

    def __call__(self, x: Tensor) -> Any:
        results: list[Tensor | None] = [x]
        rows, out = len(x), None

        def fill(leaf: Any) -> Any:
            kind = type(leaf)
            return results[leaf.number] if kind is _Result else leaf.factor * rows if kind is _Rows else leaf

        for (func, args, kwargs), freed in zip(self.calls, self.freed, strict=True):
            out = func(*ops.swap(args, fill), **ops.swap(kwargs, fill))
            results += ops.tensors(out)
            for number in freed:
                results[number] = None
        return out


def record(forward: Callable[[Tensor], Any], x: Tensor) -> Replay | None:
    """`x` has three rows. None unless `forward` makes the same calls for all inputs."""
    try:
        with torch.no_grad():
            replay = Replay(pytree.tree_map(_general, _record(forward, x[:2].clone()), _record(forward, x.clone())))
            torch.testing.assert_close(replay(x[2:].clone()), forward(x[2:].clone()), rtol=0, atol=0)
    except Exception:  # custom layers can raise anything, and the caller then runs `forward` itself
        return None
    return replay
