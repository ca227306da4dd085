"""Finds a model's layers by watching a few forward passes."""

import math
import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from neurofault.neurons import ops
from neurofault.neurons.batches import ROWS, axes_of, follows_the_rows
from neurofault.neurons.closing import Closing
from neurofault.neurons.flow import Node, Use, followed
from neurofault.neurons.layers import Anatomy, Layer
from neurofault.neurons.parameters import Derived, derive, recurrent_slots, slot
from neurofault.neurons.recorder import Call, Recorder
from neurofault.neurons.tap import call_key


@dataclass
class _Draft:
    """A layer, as far as its output has been followed."""

    key: Hashable
    layer: Layer
    weight_first: bool
    hidden: bool = False


class _Probe(Recorder):
    def __init__(self, parameters: Mapping[str, Tensor], x: Tensor) -> None:
        super().__init__([x])
        self.nodes = {0: Node()}  # by the recorder's numbers
        self.derived = WeakIdKeyDictionary({tensor: Derived(name, lambda t: t) for name, tensor in parameters.items()})
        self.drafts: list[tuple[_Draft, Node]] = []
        self.seen: Counter[Hashable] = Counter()
        self.cost, self.widest, self.rounding, self.quantized = 0, x.numel(), 0.0, False

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        for tensor in ops.tensors((args, kwargs)):
            if tensor not in self.numbers and tensor not in self.derived and follows_the_rows(tensor):
                self._adopt(tensor)
        return super().__torch_function__(func, types, args, kwargs)

    def _adopt(self, tensor: Tensor) -> None:
        """Code that we cannot watch, such as TorchScript, made this. It took the tensors that nothing else has used."""
        sources = [node for node in dict.fromkeys(self.nodes.values()) if not node.uses]
        feeders = frozenset().union(*(source.feeders for source in sources))
        node = self.nodes[self.count] = Node(feeders, shape=tuple(tensor.shape), linear=False)
        use = Use("unseen", Call(torch.clone, (), {}, (), (self.count,), False), node, sources, False)
        for source in sources:
            source.uses.append(use)
        if all(math.prod(source.shape) != tensor.numel() for source in sources):  # so it is more than an activation
            self._hide(node)
        self.numbers[tensor] = self.count
        self.count += 1

    def _hide(self, node: Node) -> None:
        for feeder in node.feeders:
            self.drafts[feeder][0].hidden = True

    def observe(self, func: Any, args: Sequence[Any], kwargs: dict[str, Any], outputs: list[Tensor], call: Any) -> None:
        name, readings = ops.name_of(func), []
        for first in (False, True) if name in ops.PRODUCTS else (False,) if name in ops.WEIGHTED else ():
            if parts := ops.operands(name, args, kwargs, first):
                readings.append((call_key(name, parts.weight, self.seen, first), parts, first))
        if name in ops.CLOSING:
            self.seen[name] += 1
        if call is None:
            if outputs and outputs[0] not in self.numbers:
                derive(self.derived, name, func, args, kwargs, outputs)
            return
        if outputs[0].is_floating_point():
            self.rounding = max(self.rounding, torch.finfo(outputs[0].dtype).eps)
        if name in ops.UNCHANGED:
            self.nodes[call.outputs[0]] = self.nodes[call.inputs[0]]
            return
        self._link(name, call, args, kwargs, outputs)
        nodes = [self.nodes[number] for number in call.outputs]
        used = frozenset(self.derived[t].parameter for t in ops.tensors((args, kwargs)) if t in self.derived)
        packed = name.startswith("quantized_") or any(isinstance(arg, torch.ScriptObject) for arg in args)
        self.quantized |= packed
        if packed or (used and (name in ops.WEIGHTED or name in ops.OTHER_PRODUCTS)):
            self._hide(nodes[0])
            nodes[0].linear = True
        for key, parts, first in readings:
            if parts.x in self.numbers and (layer := self._layer(name, parts, args, outputs[0], nodes[0])):
                for node in nodes:  # a recurrent layer's final state too
                    node.feeders = frozenset({len(self.drafts)})
                self.drafts.append((_Draft(key, replace(layer, uses=used), first), nodes[0]))

    def _link(self, name: str, call: Call, args: Sequence[Any], kwargs: dict[str, Any], outputs: list[Tensor]) -> None:
        sources = [self.nodes[number] for number in call.inputs]
        feeders = frozenset().union(*(source.feeders for source in sources))
        closing = Closing()
        if name in ops.CLOSING:
            closing = sources[0].closing.then(name, self.seen[name], args, kwargs)
        elif name in ops.RESHAPES or (name in ops.SELECTIONS and outputs[0].numel() == args[0].numel()):
            closing = sources[0].closing
        masked = name == "getitem" and any(t.dtype == torch.bool and t in self.numbers for t in ops.tensors(args[1:]))
        partial = masked or name == "nonzero" or (name == "where" and len(args) == 1)
        partial |= any(source.partial for source in sources) and name not in ops.SCATTERS
        linear = all(source.linear for source in sources) and name not in ops.CURVES and name not in ops.CLOSING
        for number, out in zip(call.outputs, outputs, strict=True):
            self.nodes[number] = Node(feeders, [], closing, tuple(out.shape), partial, linear)
        in_place = bool(args) and outputs[0] is args[0]
        use = Use(name, call, self.nodes[call.outputs[0]], sources, in_place)
        for source in set(sources):
            source.uses.append(use)
        self.widest = max(self.widest, outputs[0].numel())
        self.cost += outputs[0].numel() * (1 if name in ops.RESHAPES | ops.PERMUTATIONS else 4)

    def _layer(self, name: str, parts: ops.Operands, args: Sequence[Any], out: Tensor, node: Node) -> Layer | None:
        if parts.weight not in self.derived or out.ndim <= len(parts.axes):
            return None
        features = parts.features % out.ndim
        size = math.prod(out.shape[features : features + len(parts.axes)])
        weights = args[2] if name in ops.RECURRENT else [parts.weight]
        self.cost += out.numel() // size * sum(weight.numel() for weight in weights)
        axes = None if node.partial else axes_of(out, features, len(parts.axes))
        if axes is None:
            return None
        if name in ops.RECURRENT or name in ops.CELLS:
            kind, slots = "recurrent", recurrent_slots(self.derived, name, args, size)
        else:
            kind = "convolution" if name in ops.CONVOLUTIONS else "attention" if name == ops.ATTENTION else "dense"
            slots = slot(self.derived, parts.weight, "weight", size, parts.axes)
            slots += slot(self.derived, parts.bias, "bias", size)
        return Layer(self.derived[parts.weight].parameter, kind, size, (), 0, axes, axes, False, slots)


def examine(
    forward: Callable[[Tensor], Tensor],
    pairs: Iterable[tuple[Tensor, Tensor]],
    parameters: Mapping[str, Tensor],
    names: Mapping[str, str],
    after: Callable[[], None],
) -> tuple[Anatomy, Tensor]:
    """Each pair of inputs makes a batch (a, b, b), and may take another branch. The last output is returned too.

    `after` is called after each pass, unwatched.
    """
    drafts: dict[Hashable, _Draft] = {}
    ends: list[Node] = []
    cost, widest, rounding, quantized, steps = 1, 1, 0.0, False, False
    for a, b in pairs:
        x = torch.stack([a, b, b])
        try:
            with torch.no_grad(), _Probe(parameters, x) as probe:
                out = forward(x)
        finally:
            after()
        for draft, node in probe.drafts:
            known = drafts.setdefault(draft.key, replace(draft, layer=followed(draft.layer, node, probe.derived)))
            known.hidden |= draft.hidden
        ends.append(probe.nodes[probe.numbers[out]] if out in probe.numbers else Node(linear=False))
        cost, widest = max(cost, probe.cost // ROWS), max(widest, probe.widest // ROWS)
        steps |= any(ops.name_of(call.func) in ops.STEPS for call in probe.calls)
        rounding, quantized = max(rounding, probe.rounding), quantized or probe.quantized
    calls: Counter[str] = Counter()
    for draft in drafts.values():
        name = names.get(draft.layer.name) or layer_name(draft.layer.name)
        calls[name] += 1
        draft.layer = replace(draft.layer, name=name if calls[name] == 1 else f"{name}#{calls[name]}")
    hidden, closing = [draft for draft in drafts.values() if draft.hidden], ends[0].closing
    return Anatomy(
        layers=tuple(draft.layer for draft in hidden),
        heads=tuple(draft.layer for draft in drafts.values() if not draft.hidden),
        calls={draft.key: place for place, draft in enumerate(hidden)},
        squashes=frozenset(call for end in ends for call in end.closing.skipped),
        cost=cost,
        widest=widest,
        closing=tuple(name for name, _ in closing.skipped),
        stray_softmax=closing.stray[0] if closing.stray else None,
        stray_axis=closing.axis,
        after_stray=frozenset(closing.stray[1:]),
        linear_output=all(end.linear for end in ends),
        weight_first=any(draft.weight_first for draft in hidden),
        quantized=quantized,
        steps=steps,
        rounding=rounding,
    ), out


def layer_name(parameter: str) -> str:
    return re.sub(r"\.(parametrizations\.weight\.original\d*|weight(_\w+)?)$", "", parameter)
