"""Chooses the device that a model runs on."""

import itertools

import torch
from torch import nn

from neurofault.core import pick_device
from neurofault.core.errors import InputError
from neurofault.runtime.foreign import Foreign

CPU = torch.device("cpu")


def device_for(module: nn.Module, name: str | torch.device | None) -> torch.device:
    """The named device, or else the accelerator that the module is on, or else the best that there is."""
    if isinstance(module, Foreign):  # its runtime uses the CPU, whatever the device of its inputs
        return CPU
    if any(map(_is_quantized, module.modules())):
        if name and pick_device(name) != CPU:
            raise InputError(f"The model is quantized, which torch runs on the CPU alone. Leave out --device {name}.")
        return CPU
    own = {tensor.device for tensor in itertools.chain(module.parameters(), module.buffers()) if not tensor.is_meta}
    if not name and len(own) == 1 and CPU not in own:
        return own.pop()
    return pick_device(name)


def _is_quantized(part: nn.Module) -> bool:
    """Such a layer keeps its weights packed in an object of the CPU's kernels."""
    if getattr(part, "has_quantized_operations", False):  # as TorchScript says of its graph
        return True
    return any(isinstance(value, torch.ScriptObject) for value in vars(part).values())
