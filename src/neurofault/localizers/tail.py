"""Rerunning only the part of a network that depends on a few parameters."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from neurofault.core import Network, Weights
from neurofault.neurons import ops

LEAK = 1e-4  # too small to change an answer, but it lets gradients reach a neuron that never fires


@dataclass(frozen=True)
class _Result:
    """Stands for a tensor that is computed anew in each rerun."""

    number: int


@dataclass(frozen=True)
class _Call:
    func: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    overwrites_constant: bool


class _Recorder(TorchFunctionMode):
    def __init__(self, parameters: list[Tensor]) -> None:
        super().__init__()
        self.numbers = WeakIdKeyDictionary({tensor: number for number, tensor in enumerate(parameters)})
        self.count = len(parameters)
        self.calls: list[_Call] = []

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if not any(tensor in self.numbers for tensor in ops.tensors((args, kwargs))):
            return func(*args, **kwargs)
        kept, named = ops.swap((tuple(args), kwargs), self._stand_in)
        name = func.__name__.split(".")[0]
        in_place = name in ("__iadd__", "__imul__", "__isub__", "__setitem__") or (name[-1] == "_" and name[-2] != "_")
        overwrites = in_place and isinstance(kept[0], Tensor)
        if overwrites:
            kept = (kept[0].clone(), *kept[1:])
        result = func(*args, **kwargs)
        outputs = _outputs(func, args, result)
        if outputs:
            self.calls.append(_Call(func, kept, named, overwrites))
        for out in outputs:
            self.numbers[out] = self.count
            self.count += 1
        return result

    def _stand_in(self, leaf: Any) -> Any:
        return _Result(self.numbers[leaf]) if isinstance(leaf, Tensor) and leaf in self.numbers else leaf


def _outputs(func: Callable[..., Any], args: Sequence[Any], result: Any) -> list[Tensor]:
    return [args[0]] if ops.name_of(func) == "setitem" else list(ops.tensors(result))


class Tail:
    """The model's output on the batch `x`, as a differentiable function of the named parameters.

    Everything that does not depend on them is computed once. A branch on the data stays as it was first taken.
    """

    def __init__(self, network: Network, x: Tensor, names: Collection[str]) -> None:
        self.network, self.x, self.names = network, x, list(names)
        with torch.no_grad():
            with _Recorder([network.parameters[name] for name in self.names]) as recorder:
                self.out = network.run(x, leak=LEAK)[0]
            self.calls, self.last = recorder.calls, recorder.numbers.get(self.out)
        self.faithful = self.last is not None

    @classmethod
    def of_batches(cls, network: Network, batches: list[Tensor], names: Collection[str]) -> list[Tail]:
        faithful = cls(network, batches[0][:2], names).verify()
        tails = [cls(network, x, names) for x in batches]
        for tail in tails:
            tail.faithful = faithful
        return tails

    def verify(self) -> bool:
        """Writing through views can hide a dependence from the recorder. The whole network is run in that case."""
        with torch.no_grad():
            moved = {name: self.network.parameters[name] * 1.01 + 0.001 for name in self.names}
            whole = self.network.run(self.x, weights=moved, leak=LEAK)[0]
            self.faithful = self.faithful and torch.allclose(self(moved), whole, rtol=1e-3, atol=1e-4)
        return self.faithful

    def __call__(self, weights: Weights) -> Tensor:
        network = self.network
        if not self.faithful:
            return network.run(self.x, weights=weights, leak=LEAK)[0]
        results = [weights.get(name, network.parameters[name]).to(network.dtype) for name in self.names]

        def fill(leaf: Any) -> Any:
            return results[leaf.number] if type(leaf) is _Result else leaf

        for call in self.calls:
            args = ops.swap(call.args, fill)
            if call.overwrites_constant:
                args = (args[0].clone(), *args[1:])
            results += _outputs(call.func, args, call.func(*args, **ops.swap(call.kwargs, fill)))
        return results[self.last]
