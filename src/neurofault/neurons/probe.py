"""Finds a model's layers by watching a few forward passes."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.weak import WeakIdKeyDictionary

from neurofault.neurons import ops
from neurofault.neurons.layers import Anatomy, Axes, Layer, Slot
from neurofault.neurons.parameters import Derived, derive, recurrent_slots, slot
from neurofault.neurons.recorder import Call, Recorder
from neurofault.neurons.tap import call_key

ROWS = 3  # a probe batch is (a, b, b): the axis along which that pattern shows is the batch axis


@dataclass
class _Draft:
    """A layer, as far as its output has been followed."""

    key: Hashable
    layer: Layer
    hidden: bool = False


@dataclass(eq=False)
class _Node:
    """A tensor that depends on the input."""

    feeders: frozenset[int] = frozenset()  # the drafts that reach it through no other layer
    uses: list[_Use] = field(default_factory=list)
    closing: tuple[tuple[str, int], ...] = ()  # the squashing that made it, if only reshaping has followed
    shape: tuple[int, ...] = ()
    partial: bool = False  # a mask chose its rows, so they cannot be matched to the inputs


@dataclass(eq=False)
class _Use:
    name: str
    call: Call
    out: _Node
    sources: list[_Node]  # the arguments that depend on the input
    in_place: bool


class _Probe(Recorder):
    def __init__(self, parameters: Mapping[str, Tensor], x: Tensor) -> None:
        super().__init__([x])
        self.nodes = {0: _Node()}  # by the recorder's numbers
        self.derived = WeakIdKeyDictionary({tensor: Derived(name, lambda t: t) for name, tensor in parameters.items()})
        self.drafts: list[tuple[_Draft, _Node]] = []
        self.seen: Counter[Hashable] = Counter()
        self.cost, self.widest = 0, x.numel()

    def observe(self, func: Any, args: Sequence[Any], kwargs: dict[str, Any], outputs: list[Tensor], call: Any) -> None:
        name = ops.name_of(func)
        parts = ops.operands(name, args, kwargs) if name in ops.WEIGHTED else None
        key = None if parts is None else call_key(name, parts.weight, self.seen)
        if name in ops.SQUASHES or name in ("log", "exp"):
            self.seen[name] += 1
        if call is None:
            if outputs and outputs[0] not in self.numbers:
                derive(self.derived, name, func, args, kwargs, outputs)
        elif name in ops.UNCHANGED:
            self.nodes[call.outputs[0]] = self.nodes[call.inputs[0]]
        else:
            self._link(name, call, args, outputs)
            if parts is not None and parts.x in self.numbers:
                self._weighted(name, key, parts, args, outputs[0], [self.nodes[number] for number in call.outputs])

    def _link(self, name: str, call: Call, args: Sequence[Any], outputs: list[Tensor]) -> None:
        sources = [self.nodes[number] for number in call.inputs]
        feeders = frozenset().union(*(source.feeders for source in sources))
        before = sources[0].closing
        closing: tuple[tuple[str, int], ...] = ()
        if name in ops.SQUASHES or (name in ("log", "exp") and before):
            closing = (*(before if name in ("log", "exp") else ()), (name, self.seen[name]))
        elif name in ops.RESHAPES or (name in ops.SELECTIONS and outputs[0].numel() == args[0].numel()):
            closing = before
        masked = name == "getitem" and any(t.dtype == torch.bool and t in self.numbers for t in ops.tensors(args[1:]))
        partial = masked or name == "nonzero" or (name == "where" and len(args) == 1)
        partial |= any(source.partial for source in sources) and name not in ops.SCATTERS
        for number, out in zip(call.outputs, outputs, strict=True):
            self.nodes[number] = _Node(feeders, closing=closing, shape=tuple(out.shape), partial=partial)
        in_place = bool(args) and outputs[0] is args[0]
        use = _Use(name, call, self.nodes[call.outputs[0]], sources, in_place)
        for source in set(sources):
            source.uses.append(use)
        self.widest = max(self.widest, outputs[0].numel())
        self.cost += outputs[0].numel() * (1 if name in ops.RESHAPES | ops.PERMUTATIONS else 4)

    def _weighted(
        self, name: str, key: Hashable, parts: ops.Operands, args: Sequence[Any], out: Tensor, nodes: list[_Node]
    ) -> None:
        node, features = nodes[0], parts.features % max(out.ndim, 1)
        if parts.weight not in self.derived or out.ndim < 2:
            return
        size = out.shape[features]
        weights = args[2] if name in ops.RECURRENT else [parts.weight]
        self.cost += out.numel() // size * sum(weight.numel() for weight in weights)
        for feeder in node.feeders:
            self.drafts[feeder][0].hidden = True
        axes = None if node.partial else _axes(out, features)
        if axes is None:
            return
        if name in ops.RECURRENT or name in ops.CELLS:
            slots = recurrent_slots(self.derived, name, args, size)
        else:
            slots = slot(self.derived, parts.weight, "weight", size, parts.axis) + slot(
                self.derived, parts.bias, "bias", size
            )
        kind = "convolution" if name in ops.CONVOLUTIONS else "attention" if name == ops.ATTENTION else "dense"
        kind = "recurrent" if name in ops.RECURRENT | ops.CELLS else kind
        layer = Layer(self.derived[parts.weight].parameter, kind, size, (), 0, axes, axes, False, slots)
        for one in nodes:  # a recurrent layer's final state too
            one.feeders = frozenset({len(self.drafts)})
        self.drafts.append((_Draft(key, layer), node))

    def followed(self, layer: Layer, node: _Node) -> Layer:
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
            if use.name in ops.PERMUTATIONS:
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
                slots = self._per_neuron(use, node, axes, layer.size)
                if slots is None:
                    break
                layer = replace(
                    layer, steps=steps, read_after=len(steps), read_axes=axes, gate_axes=axes,
                    in_place=use.in_place, slots=layer.slots + slots,
                )  # fmt: skip
            node = use.out
        return layer

    def _per_neuron(self, use: _Use, node: _Node, axes: Axes, size: int) -> tuple[Slot, ...] | None:
        """The parameters of a step that scales or shifts each neuron on its own; None for any other step."""
        if use.name in ops.BATCH_NORMS and axes.features == 1:
            names = ["input", "weight", "bias"]
            if use.call.func is nn.functional.batch_norm:
                names[1:1] = ["running_mean", "running_var"]
            named = dict(zip(names, use.call.args, strict=False)) | use.call.kwargs
            return slot(self.derived, named.get("weight"), "scale", size) + slot(
                self.derived, named.get("bias"), "shift", size
            )
        other = next(ops.tensors((use.call.args, use.call.kwargs)), None)
        if use.name not in ops.ARITHMETIC or other is None or use.out.shape != node.shape or other.numel() != size:
            return None
        if ((1,) * len(node.shape) + tuple(other.shape))[axes.features - len(node.shape)] != size:
            return None
        return slot(self.derived, other, "shift", size) if use.name.endswith("add") else ()


def _activation(start: _Node, size: int) -> list[_Use]:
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


def _axes(out: Tensor, features: int) -> Axes | None:
    candidates = [axis for axis in range(out.ndim) if axis != features and out.shape[axis] % ROWS == 0]
    candidates.sort(key=lambda axis: out.shape[axis] != ROWS)
    alike = [axis for axis in candidates if out.shape[axis] == ROWS]
    if alike == [0]:
        return Axes(0, features)
    for axis in candidates:
        for outer in (1, out.shape[axis] // ROWS):
            first, second, third = out.detach().movedim(axis, 0).unflatten(0, (outer, ROWS, -1)).float().unbind(1)
            if (second - third).abs().max() <= 0.01 * (first - second).abs().max():
                return Axes(axis, features, outer)
    return Axes(alike[0], features) if len(alike) == 1 else None


def examine(
    forward: Callable[[Tensor], Tensor],
    pairs: Iterable[tuple[Tensor, Tensor]],
    parameters: Mapping[str, Tensor],
    names: Mapping[str, str],
) -> tuple[Anatomy, Tensor]:
    """Each pair of inputs makes a batch (a, b, b), and may take another branch. The last output is returned too."""
    drafts: dict[Hashable, _Draft] = {}
    squashes: frozenset[tuple[str, int]] = frozenset()
    cost = widest = 1
    for a, b in pairs:
        x = torch.stack([a, b, b])
        with torch.no_grad(), _Probe(parameters, x) as probe:
            out = forward(x)
        for draft, node in probe.drafts:
            known = drafts.setdefault(draft.key, replace(draft, layer=probe.followed(draft.layer, node)))
            known.hidden |= draft.hidden
        closing = probe.nodes[probe.numbers[out]].closing if out in probe.numbers else ()
        squashes |= frozenset(closing)
        cost, widest = max(cost, probe.cost // ROWS), max(widest, probe.widest // ROWS)
    calls: Counter[str] = Counter()
    for draft in drafts.values():
        name = names.get(draft.layer.name) or layer_name(draft.layer.name)
        calls[name] += 1
        draft.layer = replace(draft.layer, name=name if calls[name] == 1 else f"{name}#{calls[name]}")
    hidden = [draft for draft in drafts.values() if draft.hidden]
    heads = tuple(draft.layer for draft in drafts.values() if not draft.hidden)
    places = {draft.key: place for place, draft in enumerate(hidden)}
    return Anatomy(tuple(draft.layer for draft in hidden), heads, places, squashes, cost, widest), out


def layer_name(parameter: str) -> str:
    return re.sub(r"\.(parametrizations\.weight\.original\d*|weight(_\w+)?)$", "", parameter)
