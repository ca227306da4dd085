"""What a module's own forward pass may change, kept so that it can be put back.

Observers write to buffers and resize them, constraints clip weights, and counters and caches rebind attributes.
"""

import itertools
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
        self.tensor = tensor
        self.data = tensor.data
        self.copy = tensor.data.clone()
        self.version = tensor._version  # noqa: SLF001

    def changed(self) -> bool:
        # The version reveals an observer that wrote what was there already. The values reveal writes through `.data`.
        return self.tensor._version != self.version or not self._holds(self.tensor.data)  # noqa: SLF001

    def _holds(self, data: Tensor) -> bool:
        return data.dtype == self.copy.dtype and torch.equal(data.to(self.copy.device), self.copy)

    def rewind(self) -> None:
        """Gives the tensor its old values in new memory."""
        self.tensor.data = self.copy.to(self.tensor.device, copy=True)

    def restore(self) -> None:
        """Gives the tensor its old values in its old memory."""
        self.tensor.data = self.data
        if not self._holds(self.data):
            self.data.copy_(self.copy)


class _Contents:
    """The members of a list, set or dict, such as a module's attributes or its buffers."""

    def __init__(self, container: Any) -> None:
        self.container = container
        self.keyed = hasattr(container, "items")
        self.members = self._members()

    def _members(self) -> list[Any]:
        """For a mapping, keys and values alternate."""
        if self.keyed:
            return list(itertools.chain.from_iterable(self.container.items()))
        return list(self.container)

    def changed(self) -> bool:
        current = self._members()
        if len(current) != len(self.members):
            return True
        return not all(map(_is_same, current, self.members))

    def rewind(self) -> None:
        container = self.container
        if hasattr(container, "clear"):  # a scripted module's buffers can only be assigned
            container.clear()
        if self.keyed:
            for key, value in zip(self.members[::2], self.members[1::2], strict=True):
                container[key] = value
        elif isinstance(container, set):
            container.update(self.members)
        else:
            container.extend(self.members)


def _is_same(member: Any, before: Any) -> bool:
    """Strings are compared by value, and everything else by identity."""
    return member is before or (isinstance(member, str) and member == before)


@dataclass(eq=False)
class _Class:
    """A lazy module becomes another class in its first pass, and its hooks and attributes go with the class."""

    part: nn.Module
    kind: type[nn.Module]

    def changed(self) -> bool:
        return type(self.part) is not self.kind

    def rewind(self) -> None:
        self.part.__class__ = self.kind


_Snapshot = _Values | _Contents | _Class


def _can_be_copied(tensor: Tensor) -> bool:
    # The example inputs that an exported graph keeps are among the tensors that have no values.
    has_no_values = tensor.is_meta or isinstance(tensor, FakeTensor) or nn.parameter.is_lazy(tensor)
    return tensor.layout == torch.strided and not has_no_values and not tensor.is_inference()


def _snapshots(value: Any, seen: dict[int, Any]) -> Iterator[_Snapshot]:
    """One for each tensor and each mutable container within `value`. `seen` has those already taken, by their ids."""
    if id(value) in seen or not isinstance(value, Tensor | dict | list | tuple | set | deque):
        return
    seen[id(value)] = value
    if isinstance(value, Tensor):
        if _can_be_copied(value):
            yield _Values(value)
        return
    if not isinstance(value, tuple):
        yield _Contents(value)
    members = value.values() if isinstance(value, dict) else value
    for member in members:
        yield from _snapshots(member, seen)


class State:
    """A module's weights, buffers and plain attributes, as they are when this is made."""

    def __init__(self, module: nn.Module) -> None:
        parts = list(module.modules())
        attributes = [vars(part) for part in parts]
        self.snapshots: list[_Snapshot] = [_Class(part, type(part)) for part in parts]
        self.snapshots += _snapshots((*attributes, *module.parameters(), *module.buffers()), {})
        for part in parts:
            if isinstance(part, torch.jit.RecursiveScriptModule):
                self.snapshots.append(_Contents(vars(part)["_buffers"]))
        self.drifting: list[_Snapshot] = []  # what a pass is known to change, which is nothing for most models

    @property
    def tensors(self) -> list[Tensor]:
        """The weights and buffers, and the tensors that the module keeps as plain attributes."""
        return [snapshot.tensor for snapshot in self.snapshots if isinstance(snapshot, _Values)]

    def undo(self, learn: bool = False) -> None:
        """Undoes all changes, which takes a look at every weight. With `learn`, `rewind` undoes the same ones later."""
        for snapshot in self.snapshots:
            if snapshot.changed():
                snapshot.rewind()
                if learn and snapshot not in self.drifting:
                    self.drifting.append(snapshot)

    def rewind(self) -> None:
        """Undoes only the changes that a pass is known to make, which is quick."""
        for snapshot in self.drifting:
            snapshot.rewind()

    def restore(self) -> None:
        """Undoes all changes, and puts each tensor back in its own memory."""
        for snapshot in self.snapshots:
            if isinstance(snapshot, _Values):
                snapshot.restore()
            elif snapshot.changed():
                snapshot.rewind()
