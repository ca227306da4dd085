"""The values that operators take."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

Operator = Callable[..., Any]
Numbers = Tensor | Sequence[Any] | None  # later opsets moved many attributes to inputs


class UnsupportedError(Exception):
    """A form of an operator that shows only in its inputs. The message completes "Conv with ..."."""


def numbers(given: Numbers) -> list[Any]:
    return given.reshape(-1).tolist() if isinstance(given, Tensor) else list(given or ())


def together(*tensors: Tensor) -> list[Tensor]:
    """Shapes, indices and masks stay on the CPU until they meet a tensor that is elsewhere."""
    device = next((tensor.device for tensor in tensors if not tensor.is_cpu), None)
    return [tensor.to(device) if device and tensor.is_cpu else tensor for tensor in tensors]
