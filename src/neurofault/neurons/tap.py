"""The one place that reads and gates neurons while a model runs.

A torch function mode sees every operation, whether a module, a function or an exported graph calls it. `probe`
has found which calls are layers; this follows each one's output to the points where it is read and gated.
"""

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from neurofault.neurons import ops
from neurofault.neurons.layers import Anatomy


def call_key(name: str, weight: Tensor, seen: Counter[Hashable], weight_first: bool = False) -> Hashable:
    """Identifies a weighted call within a pass: by its parameter if it has one, so that branches do not shift it."""
    stem = id(weight) if isinstance(weight, nn.Parameter) else name, weight_first
    seen[stem] += 1
    return stem, seen[stem]


class Tap(TorchFunctionMode):
    """One forward pass over `rows` inputs.

    read: the layers whose values are kept.
    gates: (rows, neurons) factors on the neurons' outputs.
    weights: tensors to use in place of parameters, by the parameter's id. The model itself is never written to.
    leak: a slope given to every ReLU below 0, so that gradients reach neurons that never fire.
    observe: called with a layer's place and the operands of its weighted call.
    present: (rows, tokens), false for padding, which is left out of the values.
    """

    def __init__(
        self,
        anatomy: Anatomy,
        rows: int,
        *,
        read: Collection[int] = (),
        gates: Tensor | None = None,
        weights: Mapping[int, Tensor] | None = None,
        leak: float = 0.0,
        observe: Callable[[int, ops.Operands], None] | None = None,
        present: Tensor | None = None,
    ) -> None:
        super().__init__()
        self.anatomy, self.rows, self.read, self.weights = anatomy, rows, read, weights
        self.leak, self.observe, self.present = leak, observe, present
        self.gates = None if gates is None else gates.split(anatomy.sizes, 1)
        self.follows = bool(len(read) or observe or gates is not None)
        self.found: dict[int, Tensor] = {}
        self.seen: Counter[Hashable] = Counter()
        self.pending: dict[int, tuple[Tensor, int, int]] = {}  # by id: the tensor, its layer, the steps taken

    @property
    def needed(self) -> bool:
        return bool(self.follows or self.weights or self.leak or self.anatomy.squashes or self.anatomy.steps)

    def values(self, like: Tensor) -> Tensor:
        """(rows, neurons of the layers read). A layer on a branch that was not taken reads 0."""
        sizes = self.anatomy.sizes
        parts = [self.found[i] if i in self.found else like.new_zeros(self.rows, sizes[i]) for i in self.read]
        return torch.cat(parts, 1).float()

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        args, kwargs = ops.positional(args, kwargs)
        name = ops.name_of(func)
        if self.anatomy.squashes and name in ops.CLOSING:
            self.seen[name] += 1
            if (name, self.seen[name]) in self.anatomy.skipped:
                return args[0]  # logits go on instead: probabilities saturate, and lose their gradient
        if self.anatomy.steps and name in ops.STEPS and args and args[0].requires_grad:
            # The straight-through estimator: the value is rounded, and the gradient is that of the identity.
            x, stepped = args[0], func(args[0].detach(), *args[1:], **kwargs)
            return x if ops.in_place(func) else stepped + (x - x.detach()).nan_to_num(0)
        place = self._layer(name, args, kwargs) if self.follows and name in ops.WEIGHTED else None
        if self.weights:
            weights = self.weights
            args, kwargs = ops.swap((tuple(args), kwargs), lambda leaf: weights.get(id(leaf), leaf))
        if self.leak and name == "relu":
            in_place = kwargs.get("inplace") or ops.in_place(func)
            func, args, kwargs = nn.functional.leaky_relu, (args[0], self.leak, bool(in_place)), {}
        if place is not None:
            return self._arrive(func(*args, **kwargs), place, 0, name, args)
        for arg in args[:3] if self.pending else ():
            if id(arg) in self.pending:
                return self._step(self.pending[id(arg)][0], name, func, args, kwargs)
        return func(*args, **kwargs)

    def _layer(self, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> int | None:
        found = None
        for first in (False, True) if self.anatomy.weight_first and name in ops.PRODUCTS else (False,):
            parts = ops.operands(name, args, kwargs, first)
            place = None if parts is None else self.anatomy.calls.get(call_key(name, parts.weight, self.seen, first))
            if parts is not None and place is not None:
                found = place
                if self.observe:
                    self.observe(place, parts.with_inputs_last())
        return found if found is None or self.gates is not None or found in self.read else None

    def _step(self, x: Tensor, name: str, func: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        _, place, taken = self.pending[id(x)]
        layer = self.anatomy.layers[place]
        if name != layer.steps[taken]:
            out = func(*args, **kwargs)
            if name in ops.UNCHANGED and isinstance(out, Tensor):
                self.pending[id(out)] = (out, *self.pending.pop(id(x))[1:])
            return out
        del self.pending[id(x)]
        if layer.in_place and self.gates is not None and taken + 1 == len(layer.steps):
            # The caller may ignore what an in-place operation returns, so the gated result goes into its argument.
            return args[0].copy_(self._arrive(func(args[0].clone(), *args[1:], **kwargs), place, taken + 1, name, args))
        return self._arrive(func(*args, **kwargs), place, taken + 1, name, args)

    def _arrive(self, result: Any, place: int, taken: int, name: str, args: Sequence[Any]) -> Any:
        layer = self.anatomy.layers[place]
        out = result if isinstance(result, Tensor) else result[0]
        if taken == layer.read_after and place in self.read:
            self.found[place] = layer.read_axes.mean(out, self.rows, self.present)
        if taken < (layer.read_after if self.gates is None else len(layer.steps)):
            self.pending[id(out)] = (out, place, taken)
        elif self.gates is not None:
            gates = self.gates[place]
            gated = out * layer.gate_axes.spread(gates, out)
            if name in ops.RECURRENT:
                return gated, _gate_state(result[1], gates, 1 + args[7]), *result[2:]
            return gated if isinstance(result, Tensor) else (gated, *result[1:])
        return result


def _gate_state(state: Tensor, gates: Tensor, directions: int) -> Tensor:
    """A recurrent layer's last outputs stand again in its final state, (layers * directions, rows, features)."""
    last = state[-directions:] * gates.unflatten(1, (directions, -1)).transpose(0, 1).to(state.dtype)
    return torch.cat([state[:-directions], last])
