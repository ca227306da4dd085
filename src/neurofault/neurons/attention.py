"""Finds attention heads: the runs of a dense layer's neurons that attention takes as its queries, keys and values.

A model splits a layer's output into heads by views, so the strides of such a view say which neurons each head has.
"""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor
from torch.overrides import TorchFunctionMode

from neurofault.neurons import ops
from neurofault.neurons.layers import Anatomy, AttentionHead


class HeadFinder(TorchFunctionMode):
    """Watches one pass, in which `observe` is the tap's observer."""

    def __init__(self, anatomy: Anatomy) -> None:
        super().__init__()
        self.anatomy, self.heads = anatomy, dict[range, AttentionHead]()
        self.outputs: dict[int, tuple[Tensor, int]] = {}  # by the address of their memory, with the layer's place
        self.calling: int | None = None

    def observe(self, place: int, _: ops.Operands) -> None:
        self.calling = place if self.anatomy.layers[place].kind == "dense" else None

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        out, name = func(*args, **(kwargs or {})), ops.name_of(func)
        if self.calling is not None and name in ops.WEIGHTED:
            self.outputs[out.untyped_storage().data_ptr()], self.calling = (out, self.calling), None
        elif name in ("scaled_dot_product_attention", "matmul"):
            *others, values = map(self._runs, args[:3] if name != "matmul" else args[1:2] or [None])
            for number, own in enumerate(values):
                beside = tuple(runs[number] for runs in others if len(runs) == len(values))
                self.heads[own] = AttentionHead(number, own, beside)
        return out

    def _runs(self, view: Any) -> list[range]:
        """The neurons of each head, if this is a layer's output as (rows, heads, tokens, width)."""
        if not isinstance(view, Tensor) or view.ndim != 4 or view.untyped_storage().data_ptr() not in self.outputs:
            return []
        place, (_, count, _, width) = self.outputs[view.untyped_storage().data_ptr()][1], view.shape
        firsts = [int(view.storage_offset()) + number * view.stride(1) for number in range(count)]
        if min(count, width) < 2 or view.stride(3) != 1 or firsts[-1] + width > self.anatomy.sizes[place]:
            return []
        start = int(self.anatomy.starts[place])
        return [range(start + first, start + first + width) for first in firsts]
