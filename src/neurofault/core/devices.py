"""How much work suits a device. The figures for accelerators are estimates, which no GPU has confirmed yet."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial

import numpy as np
import torch

from neurofault.neurons.layers import Anatomy

SPEEDS, OTHER_SPEED = {"cpu": 1, "cuda": 64}, 8  # against two cores of a CPU
CACHED, MOST_ELEMENTS = 2**20, 2**28  # in a batch's largest tensor: on a CPU, about what the cache holds; and on a GPU


def speed(device: torch.device) -> int:
    return SPEEDS.get(device.type, OTHER_SPEED)


def steps_between_waits(device: torch.device) -> int:
    """A search that looks at its results stops an accelerator's queue, so there it does that seldom."""
    return 1 if device.type == "cpu" else 4


@contextmanager
def _cudnn(**settings: bool) -> Iterator[None]:
    before = {name: getattr(torch.backends.cudnn, name) for name in settings}
    try:
        for name, value in settings.items():
            setattr(torch.backends.cudnn, name, value)
        yield
    finally:
        for name, value in before.items():
            setattr(torch.backends.cudnn, name, value)


@contextmanager
def exact_cudnn(enabled: bool) -> Iterator[Callable[[], AbstractContextManager[None]]]:
    """Repeatable, and without TF32, which would blur the judge's margin. Yields a context with the user's own TF32."""
    try:
        own = {"allow_tf32": torch.backends.cudnn.allow_tf32}
    except RuntimeError:  # the user has chosen with `fp32_precision`, and torch refuses the older switch beside that
        own = {}
    with _cudnn(enabled=enabled, benchmark=False, deterministic=True, **dict.fromkeys(own, False)):
        yield partial(_cudnn, **own)


def batch_size(anatomy: Anatomy, device: torch.device) -> int:
    """On a GPU, a backward pass may take half of the free memory. It keeps about two tensors for each layer."""
    elements = CACHED * speed(device)
    if device.type == "cuda":
        elements = min(torch.cuda.mem_get_info(device)[0] // (2 * 4 * (2 * len(anatomy.layers) + 4)), MOST_ELEMENTS)
    return int(np.clip(2 ** round(np.log2(max(elements // anatomy.widest, 1))), 4, 2048))
