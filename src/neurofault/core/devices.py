"""How much work suits a device. The figures for accelerators are estimates, which no GPU has confirmed yet."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from neurofault.core.anatomy import Anatomy

# Speeds are relative to two cores of a CPU.
SPEEDS = {"cpu": 1, "cuda": 64}
OTHER_SPEED = 8

# These count the elements in a batch's largest tensor.
CACHED = 2**20  # about what a CPU's cache holds
MOST_ELEMENTS = 2**28  # the limit on a GPU

SMALLEST_BATCH = 4
LARGEST_BATCH = 2048
FLOAT_BYTES = 4

Settings = dict[tuple[Any, str], Any]  # values of switches, by their owner and their name


def speed(device: torch.device) -> int:
    return SPEEDS.get(device.type, OTHER_SPEED)


def steps_between_waits(device: torch.device) -> int:
    """A search that looks at its results stops an accelerator's queue, so there it does that seldom."""
    return 1 if device.type == "cpu" else 4


def precise(tensor: Tensor) -> Tensor:
    """In float64, or in float32 on Apple's GPUs, which have no more."""
    return tensor.float() if tensor.device.type == "mps" else tensor.double()


@contextmanager
def _switched(settings: Settings) -> Iterator[None]:
    with ExitStack() as stack:
        for (owner, name), value in settings.items():
            stack.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)
        yield


class _Products:
    """Torch's older switch for the precision of matrix products, as an attribute."""

    @property
    def precision(self) -> str:
        return torch.get_float32_matmul_precision()

    @precision.setter
    def precision(self, value: str) -> None:
        torch.set_float32_matmul_precision(value)


def _without_tf32() -> Settings:
    """Torch has older and newer switches, and refuses to read an older one once the user has set a newer."""
    cudnn: Any = torch.backends.cudnn
    settings: Settings = {}
    for owner, name, exact, newer_owners in (
        (cudnn, "allow_tf32", False, (cudnn.conv, cudnn.rnn)),
        (_Products(), "precision", "highest", (torch.backends.cuda.matmul,)),
    ):
        try:
            getattr(owner, name)
            settings[owner, name] = exact
        except RuntimeError:
            settings |= {(newer, "fp32_precision"): "ieee" for newer in newer_owners}
    return settings


@contextmanager
def exact_cuda(with_cudnn: bool) -> Iterator[Callable[[], AbstractContextManager[None]]]:
    """Makes cuDNN repeatable, and turns off TF32, which would blur the judge's margin.

    It yields a function that opens a context with the user's own settings of TF32.
    """
    cudnn = torch.backends.cudnn
    exact = _without_tf32()
    users_settings = {(owner, name): getattr(owner, name) for owner, name in exact}
    repeatable: Settings = {(cudnn, "enabled"): with_cudnn, (cudnn, "benchmark"): False, (cudnn, "deterministic"): True}
    with _switched(repeatable | exact):
        yield partial(_switched, users_settings)


def batch_size(anatomy: Anatomy, device: torch.device) -> int:
    """A power of two. On a GPU, a backward pass may take a third of the memory.

    What happens to be free plays no part, or a run could not be repeated or resumed.
    """
    if device.type == "cuda":
        _, total_bytes = torch.cuda.mem_get_info(device)
        kept_tensors = 2 * len(anatomy.layers) + 4  # a backward pass keeps about two tensors for each layer
        elements = min(total_bytes // (3 * FLOAT_BYTES * kept_tensors), MOST_ELEMENTS)
    else:
        elements = CACHED * speed(device)
    rows = max(elements // anatomy.widest, 1)
    power_of_two = 2 ** round(np.log2(rows))
    return int(np.clip(power_of_two, SMALLEST_BATCH, LARGEST_BATCH))
