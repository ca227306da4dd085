"""The flow of tensors in a probe's pass, and how far a layer's output is followed through it."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace

import torch
from torch import nn
from torch.utils.weak import WeakIdKeyDictionary

from neurofault.neurons import ops
from neurofault.neurons.batches import ROWS
from neurofault.neurons.closing import Closing
from neurofault.neurons.layers import Axes, Layer, Slot
from neurofault.neurons.parameters import slot
from neurofault.neurons.recorder import Call


@dataclass(eq=False)
class Node:
    """A tensor that depends on the input."""

    feeders: frozenset[int] = frozenset()  # the layers that reach it through no other layer
    uses: list[Use] = field(default_factory=list)
    closing: Closing = field(default_factory=Closing)
    shape: tuple[int, ...] = ()
    partial: bool = False  # a mask chose its rows, so they cannot be matched to the inputs
    linear: bool = True  # no activation or unseen code lies between the last weights and it


@dataclass(eq=False)
class Use:
    name: str
    call: Call
    out: Node
    sources: list[Node]  # the arguments that depend on the input
    in_place: bool


def followed(layer: Layer, node: Node, derived: WeakIdKeyDictionary) -> Layer:
    """The layer with the bias, batch norm and activation that are the sole use of its output."""
    steps: tuple[str, ...] = ()
    axes = layer.read_axes
    while layer.kind != "recurrent":
        if path := _activation(node, layer.size):
            steps += tuple(use.name for use in path)
            return replace(layer, steps=steps, gate_axes=axes, in_place=path[-1].in_place)
        if len(node.uses) != 1 or node.uses[0].sources != [node]:
            break
        use = node.uses[0]
        steps += (use.name,)
        if use.name in ops.PERMUTATIONS and not axes.split:
            lengths = torch.empty(()).expand(*range(2, 2 + len(node.shape)))
            order = use.call.func(lengths, *use.call.args[1:], **use.call.kwargs)
            axes = Axes(order.shape.index(2 + axes.batch), order.shape.index(2 + axes.features), axes.outer)
        elif use.name in ops.RESHAPES and len(node.shape) == 2 and use.out.shape[-1:] == (layer.size,):
            shape = use.out.shape  # tokens were folded into the batch for a matrix product, and are taken out again
            batch = [a for a in range(len(shape) - 1) if (math.prod(shape[:a]), shape[a]) == (axes.outer, ROWS)]
            if not batch or axes.batch:
                break
            axes = Axes(batch[0], len(shape) - 1)
        else:
            slots = _per_neuron(use, node, axes, layer.size, derived)
            if slots is None:
                break
            layer = replace(
                layer, steps=steps, read_after=len(steps), read_axes=axes, gate_axes=axes,
                in_place=use.in_place, slots=layer.slots + slots,
            )  # fmt: skip
        node = use.out
    return layer


def _per_neuron(use: Use, node: Node, axes: Axes, size: int, derived: WeakIdKeyDictionary) -> tuple[Slot, ...] | None:
    """The parameters of a step that scales or shifts each neuron on its own; None for any other step."""
    if use.name in ops.BATCH_NORMS and axes.features == 1 and not axes.split:
        names = ["input", "weight", "bias"]
        if use.call.func is nn.functional.batch_norm:
            names[1:1] = ["running_mean", "running_var"]
        named = dict(zip(names, use.call.args, strict=False)) | use.call.kwargs
        return slot(derived, named.get("weight"), "scale", size) + slot(derived, named.get("bias"), "shift", size)
    other = next(ops.tensors((use.call.args, use.call.kwargs)), None)
    if use.name not in ops.ARITHMETIC or other is None or use.out.shape != node.shape or other.numel() != size:
        return None
    lengths = axes.split or (size,)
    if ((1,) * (len(node.shape) - other.ndim) + tuple(other.shape))[axes.features :][: len(lengths)] != lengths:
        return None
    return slot(derived, other, "shift", size) if use.name.endswith("add") else ()


def _activation(start: Node, size: int) -> list[Use]:
    """A way from `start` to the result of the activation, of one operation or several, that is its sole use."""
    inside, waiting, path, curved = {start}, set(start.uses), start.uses[:1], False
    while waiting:
        use = min(waiting, key=lambda use: use.call.outputs)
        waiting.remove(use)
        # A constant for each neuron is a slope inside an activation, and a bias or batch norm before it.
        sizes = (1, size) if waiting or use.name in ops.CURVES else (1,)
        plain = all(constant.numel() in sizes for constant in ops.tensors((use.call.args, use.call.kwargs)))
        if not (use.name in ops.ELEMENTWISE and plain and inside.issuperset(use.sources)):
            break
        curved |= use.name in ops.CURVES
        if curved and not waiting:
            return path
        inside.add(use.out)
        waiting.update(use.out.uses)
        if use is path[-1]:
            path += use.out.uses[:1]
    return []
