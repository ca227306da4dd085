"""The weights that belong to no layer, and what the user should hear about them."""

from collections.abc import Mapping

import torch
from torch import nn

from neurofault.base.errors import listing
from neurofault.neurons.layers import Anatomy

LARGE_SHARE = 0.5  # embeddings, class tokens and the unused heads of common models stay below it


def unassigned(module: nn.Module, anatomy: Anatomy) -> tuple[str, ...]:
    """Parameters of two or more axes, and packed quantized weights, that are in no layer's slots."""
    slotted = {slot.parameter for layer in anatomy.layers + anatomy.heads for slot in layer.slots}
    loose = [name for name, tensor in module.named_parameters() if tensor.ndim > 1 and name not in slotted]
    return (*loose, *_packed(module))


def _packed(module: nn.Module) -> list[str]:
    """Quantized modules keep their weights in an object of C++, in themselves or in a private submodule."""
    owners = [
        f".{name}".split("._")[0]
        for name, part in module.named_modules()
        if any(isinstance(value, torch.ScriptObject) for value in vars(part).values())
        and not isinstance(part, torch.jit.ScriptModule)
    ]
    return [f"{owner}.weight"[1:] for owner in dict.fromkeys(owners)]


def notes(module: nn.Module, anatomy: Anatomy, names: Mapping[str, str]) -> list[str]:
    """`names` are the user's names of layers, by parameter."""
    found = []
    if (packed := _packed(module)) or anatomy.quantized:
        found.append(
            f"The model has quantized weights{f' ({listing(packed)})' if packed else ''}, whose neurons cannot be "
            "read, ranked or repaired, and which pass no gradient. Give the model from before quantization to see them."
        )
    scripts = [f"{name}." for name, part in module.named_modules() if isinstance(part, torch.jit.ScriptModule)]
    if outermost := [name[:-1] for name in scripts if not any(name.startswith(s) for s in scripts if s != name)]:
        found.append(
            f"The model has TorchScript submodules ({listing(outermost)}), and any neurons inside them cannot be read, "
            "ranked or repaired. Build the model without torch.jit.script or torch.jit.trace, or script all of it."
        )
    sizes = {name: tensor.numel() for name, tensor in module.named_parameters() if tensor.ndim > 1}
    used = frozenset[str]().union(*(layer.uses for layer in anatomy.layers + anatomy.heads))
    loose = [n for n in anatomy.unassigned if n in sizes and n not in used and not n.startswith(tuple(scripts))]
    if (share := sum(sizes[name] for name in loose) / max(sum(sizes.values()), 1)) > LARGE_SHARE:
        largest = list(dict.fromkeys(names.get(n, n) for n in sorted(loose, key=lambda name: -sizes[name])))
        found.append(
            f"{share:.0%} of the model's weights belong to no layer ({listing(largest)}), so no neuron stands for "
            "them and a fault in them cannot be located. `neurofault inspect` lists the layers that were found."
        )
    return found
