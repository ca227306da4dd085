"""What the wrappers' `native` methods share. Those run a model in its user's own way, to compare ours with."""

from collections.abc import Callable
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree


def in_chunks(run: Callable[[Tensor], Any], x: Tensor, size: int | None = None) -> Any:
    """What `run` returns for `x`, as tensors on the CPU. It gets `size` rows at a time, the last ones padded."""
    size = size or len(x)
    padded = x.detach()[torch.arange(len(x) + -len(x) % size) % len(x)]

    def joined(*parts: Any) -> Any:
        if not hasattr(parts[0], "shape"):
            return parts[0]
        tensors = [torch.as_tensor(part).cpu() for part in parts]
        return torch.cat(tensors)[: len(x)] if tensors[0].shape[:1] == (size,) else tensors[0]

    with torch.no_grad():
        return pytree.tree_map(joined, *map(run, padded.split(size)))


def tensors_of(module: nn.Module) -> dict[str, Tensor]:
    """Parameters and buffers, under each of their names."""
    return dict(chain(module.named_parameters(remove_duplicate=False), module.named_buffers(remove_duplicate=False)))
