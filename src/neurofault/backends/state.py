"""What a module's own forward pass may change, kept so that it can be put back.

Observers write to buffers and resize them, constraints clip weights, and counters and caches rebind attributes.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch._subclasses import FakeTensor


class _Values:
    """A tensor's memory, and a copy of what was in it."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor, self.data, self.copy = tensor, tensor.data, tensor.data.clone()
        self.version = tensor._version  # noqa: SLF001

    def changed(self) -> bool:
        # The version tells of an observer that wrote what was there already. It misses writes through `.data`.
        return self.tensor._version != self.version or not self._holds(self.tensor.data)  # noqa: SLF001

    def _holds(self, data: Tensor) -> bool:
        return data.dtype == self.copy.dtype and torch.equal(data.to(self.copy.device), self.copy)

    def rewind(self) -> None:
        self.tensor.data = self.copy.to(self.tensor.device, copy=True)

    def restore(self) -> None:
        self.tensor.data = self.data
        if not self._holds(self.data):
            self.data.copy_(self.copy)


class _Contents:
    """The members of a list, set or dict, such as a module's attributes or its buffers."""

    def __init__(self, container: Any) -> None:
        self.container, self.keyed = container, hasattr(container, "items")
        self.members = self._members()

    def _members(self) -> list[Any]:
        return [part for item in self.container.items() for part in item] if self.keyed else list(self.container)

    def changed(self) -> bool:
        now = self._members()
        return len(now) != len(self.members) or any(
            a is not b and not (isinstance(a, str) and a == b) for a, b in zip(now, self.members, strict=True)
        )

    def rewind(self) -> None:
        container = self.container
        if hasattr(container, "clear"):  # a script's buffers can only be assigned
            container.clear()
        if self.keyed:
            for key, value in zip(self.members[::2], self.members[1::2], strict=True):
                container[key] = value
        else:
            (container.update if isinstance(container, set) else container.extend)(self.members)


@dataclass(eq=False)
class _Class:
    """A lazy module becomes another class in its first pass, and its hooks and attributes go with the class."""

    part: nn.Module
    kind: type[nn.Module]

    def changed(self) -> bool:
        return type(self.part) is not self.kind

    def rewind(self) -> None:
        self.part.__class__ = self.kind


def _walk(value: Any, seen: dict[int, Any]) -> Iterator[_Values | _Contents]:
    if id(value) in seen or not isinstance(value, Tensor | dict | list | tuple | set | deque):
        return
    seen[id(value)] = value
    if isinstance(value, Tensor):
        empty = value.is_meta or isinstance(value, FakeTensor) or nn.parameter.is_lazy(value)  # as an export's examples
        if value.layout == torch.strided and not (empty or value.is_inference()):
            yield _Values(value)
        return
    if not isinstance(value, tuple):
        yield _Contents(value)
    for member in value.values() if isinstance(value, dict) else value:
        yield from _walk(member, seen)


class State:
    """A module's weights, buffers and plain attributes, as they are now."""

    def __init__(self, module: nn.Module) -> None:
        parts = list(module.modules())
        self.kept: list[_Values | _Contents | _Class] = [_Class(part, type(part)) for part in parts]
        self.kept += _walk((*map(vars, parts), *module.parameters(), *module.buffers()), {})
        self.kept += [
            _Contents(vars(part)["_buffers"]) for part in parts if isinstance(part, torch.jit.RecursiveScriptModule)
        ]
        self.drifting: list[
            _Values | _Contents | _Class
        ] = []  # what a pass is known to change; for most models, nothing

    def undo(self, learn: bool = False) -> None:
        """Undo all changes, which takes a look at every weight. With `learn`, `rewind` undoes the same ones later."""
        for one in self.kept:
            if one.changed():
                one.rewind()
                if learn and one not in self.drifting:
                    self.drifting.append(one)

    def rewind(self) -> None:
        for one in self.drifting:
            one.rewind()

    def restore(self) -> None:
        """Undo all changes, with each tensor back in its own memory."""
        for one in self.kept:
            if isinstance(one, _Values):
                one.restore()
            elif one.changed():
                one.rewind()
