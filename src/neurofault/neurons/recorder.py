"""Records the torch calls that depend on some tensors, so that they can be studied, or run again on other values."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from neurofault.neurons import ops


@dataclass(frozen=True)
class Ref:
    """Stands for a source, or for the output of an earlier call. They are numbered in that order."""

    number: int


@dataclass(frozen=True)
class Rows:
    """Stands for a multiple of the batch size."""

    factor: int


class Call(NamedTuple):
    func: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    overwrites_constant: bool


class Recorder(TorchFunctionMode):
    """With `everything`, calls that depend on no source are recorded too."""

    def __init__(self, sources: Sequence[Tensor], everything: bool = False) -> None:
        super().__init__()
        self.numbers = WeakIdKeyDictionary({tensor: number for number, tensor in enumerate(sources)})
        self.count, self.everything = len(sources), everything
        self.calls: list[Call] = []

    def stand_in(self, leaf: Any) -> Any:
        if isinstance(leaf, Tensor) and leaf in self.numbers:
            return Ref(self.numbers[leaf])
        return tuple(leaf) if isinstance(leaf, torch.Size) else leaf

    def observe(self, func: Any, args: Sequence[Any], kwargs: dict[str, Any], outputs: list[Tensor], call: Any) -> None:
        """Subclasses see every operation here, with its tensors. `call` is its record, or None if it has none."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        args, kwargs = ops.positional(args, kwargs)
        name, tensors, call = ops.name_of(func), list(ops.tensors((args, kwargs))), None
        # `a.to(b)` takes only a dtype from b.
        wanted = self.everything or any(t in self.numbers for t in (tensors[:1] if name in ops.UNCHANGED else tensors))
        kept, named = ops.swap((tuple(args), kwargs), self.stand_in) if wanted else (tuple(args), kwargs)
        if overwrites := wanted and ops.in_place(func) and isinstance(kept[0], Tensor):
            kept = (kept[0].clone(), *kept[1:])
        result = func(*args, **kwargs)
        outputs = _outputs(func, args, result)
        if wanted and outputs and not (name == "to" and result is args[0]):
            inputs = tuple(self.numbers[tensor] for tensor in tensors if tensor in self.numbers)
            call = Call(func, kept, named, inputs, tuple(range(self.count, self.count + len(outputs))), overwrites)
            self.calls.append(call)
        self.observe(func, args, kwargs, outputs, call)
        if call:
            self.numbers.update(zip(outputs, call.outputs, strict=True))
            self.count += len(outputs)
        return result


def _outputs(func: Callable[..., Any], args: Sequence[Any], result: Any) -> list[Tensor]:
    return [args[0]] if result is None and ops.name_of(func) == "setitem" else list(ops.tensors(result))


class Recording:
    """Recorded calls as a function of their sources. `out` is what it returns, with a `Ref` for each tensor."""

    def __init__(self, calls: list[Call], out: Any) -> None:
        self.calls, self.out = calls, out
        last = {number: place for place, call in enumerate(calls) for number in call.inputs}
        ops.swap(out, lambda leaf: type(leaf) is Ref and last.pop(leaf.number, None))
        self.freed: list[list[int]] = [[] for _ in calls]
        for number, place in last.items():
            self.freed[place].append(number)

    def __call__(self, *sources: Tensor) -> Any:
        results: list[Tensor | None] = list(sources)

        def fill(leaf: Any) -> Any:
            kind = type(leaf)
            return results[leaf.number] if kind is Ref else leaf.factor * len(sources[0]) if kind is Rows else leaf

        for call, freed in zip(self.calls, self.freed, strict=True):
            args = ops.swap(call.args, fill)
            args = (args[0].clone(), *args[1:]) if call.overwrites_constant else args
            results += _outputs(call.func, args, call.func(*args, **ops.swap(call.kwargs, fill)))
            for number in freed:
                results[number] = None
        return ops.swap(self.out, fill)
