"""Which entries of which parameters belong to a neuron.

Models rarely hand a parameter to an operation as it is stored: Keras permutes kernels, ONNX reshapes them, and
recurrent layers stack their gates. Replaying those rearrangements on a tensor of positions gives the answer.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from neurofault.neurons import ops
from neurofault.neurons.layers import Slot


@dataclass(frozen=True)
class Derived:
    """A tensor made from a parameter and constants alone. `arrange` is None once the entries' places are lost."""

    parameter: str
    arrange: Callable[[Tensor], Tensor] | None
    exact: bool = True  # the entries are the parameter's own values


def derive(
    known: WeakIdKeyDictionary,
    name: str,
    func: Callable[..., Any],
    args: Sequence[Any],
    kwargs: dict[str, Any],
    outputs: list[Tensor],
) -> None:
    """Note in `known` where the outputs of an operation on parameters came from."""
    parents = [tensor for tensor in ops.tensors((args, kwargs)) if tensor in known]
    if not parents or name.endswith("_like") or name.startswith("new_"):
        return
    tensor = max(parents, key=Tensor.numel)
    parent = known[tensor]
    rearranges = name in ops.PERMUTATIONS | ops.RESHAPES | ops.SELECTIONS and tensor is args[0]
    for place, out in enumerate(outputs):
        if name in ops.UNCHANGED or name in ("data", "detach"):
            known[out] = parent
        elif rearranges and parent.arrange:

            def arrange(t: Tensor, place: int = place) -> Tensor:
                return list(ops.tensors(func(parent.arrange(t).contiguous(), *args[1:], **kwargs)))[place]

            known[out] = Derived(parent.parameter, arrange, parent.exact)
        else:  # weight norm, masks and scaling keep each entry in its place
            known[out] = Derived(parent.parameter, parent.arrange if out.shape == tensor.shape else None, False)


def slot(
    known: WeakIdKeyDictionary, operand: Tensor | None, role: str, size: int, axes: tuple[int, ...] = (0,)
) -> tuple[Slot, ...]:
    """The operand as a part of a layer with `size` neurons, if its entries can be traced to a parameter."""
    if operand is None or operand not in known:
        return ()
    source, front = known[operand], tuple(range(len(axes)))
    length = math.prod(operand.shape[axis] for axis in axes) if role == "weight" else operand.numel()
    if source.arrange is None or length != size or not (source.exact or role == "weight"):
        return ()
    return (Slot(source.parameter, lambda t: source.arrange(t).movedim(axes, front).reshape(size, -1), role),)


def recurrent_slots(known: WeakIdKeyDictionary, name: str, args: Sequence[Any], size: int) -> tuple[Slot, ...]:
    """The parameters of a recurrent call's last layer. Each stacks the rows of all gates, as (gates * units, ...)."""
    layers, directions, given = (1, 1, args[2:]) if name in ops.CELLS else (args[4], 1 + args[7], args[2])
    each, units = len(given) // (layers * directions), size // directions
    slots = []
    for place, operand in enumerate(given[-each * directions :]):
        source = known.get(operand) if isinstance(operand, Tensor) else None
        if source and source.arrange and len(operand) % units == 0:

            def rows(t: Tensor, source: Any = source) -> Tensor:
                return source.arrange(t).unflatten(0, (-1, units)).transpose(0, 1).reshape(units, -1)

            slots.append(Slot(source.parameter, rows, "weight" if operand.ndim == 2 else "bias", place // each * units))
    return tuple(slots)
