"""What the wrappers' `native` methods share. Those run a model in its user's own way, to compare ours with."""

from collections.abc import Callable
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree


def in_chunks(run: Callable[..., Any], given: Tensor | tuple[Tensor, ...], size: int | None = None) -> Any:
    """What `run` returns for the inputs, as tensors on the CPU. It gets `size` rows at a time, the last padded."""
    inputs = given if isinstance(given, tuple) else (given,)
    x, size = inputs[0], size or len(inputs[0])
    chunks = (torch.arange(len(x) + -len(x) % size) % len(x)).split(size)

    def joined(*parts: Any) -> Any:
        if not hasattr(parts[0], "shape"):
            return parts[0]
        tensors = [torch.as_tensor(part).cpu() for part in parts]
        return torch.cat(tensors)[: len(x)] if tensors[0].shape[:1] == (size,) else tensors[0]

    with torch.no_grad():
        return pytree.tree_map(joined, *(run(*(one.detach()[rows] for one in inputs)) for rows in chunks))


def tensors_of(module: nn.Module) -> dict[str, Tensor]:
    """Parameters and buffers, under each of their names."""
    return dict(chain(module.named_parameters(remove_duplicate=False), module.named_buffers(remove_duplicate=False)))
