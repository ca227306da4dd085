"""Sees which tensors the user's own code leaves unloaded, as `load_state_dict(strict=False)` does without a word."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

from torch import nn

Reasons = dict[int, str]  # by the id of a tensor: a clause on why it was not loaded


@contextmanager
def watching() -> Iterator[Reasons]:
    reasons: Reasons = {}
    load = nn.Module.load_state_dict

    def watched(module: nn.Module, state_dict: Mapping[str, Any], *arguments: Any, **keywords: Any) -> Any:
        result = load(module, state_dict, *arguments, **keywords)
        for name, tensor in module.state_dict(keep_vars=True).items():
            if name in result.missing_keys:
                reasons[id(tensor)] = why_missing(name, result.unexpected_keys)
            else:
                reasons.pop(id(tensor), None)
        return result

    with patch.object(nn.Module, "load_state_dict", watched):
        yield reasons


def by_name(module: nn.Module, reasons: Reasons) -> dict[str, str]:
    return {name: reasons[id(tensor)] for name, tensor in module.named_parameters() if id(tensor) in reasons}


def why_missing(name: str, unused: Collection[str]) -> str:
    """`unused` are the checkpoint's keys that the model has no place for."""
    for key in unused:
        if key.endswith(f".{name}"):
            return f"the checkpoint's keys start with {key.removesuffix(name)!r}, and the model's do not"
        if name.endswith(f".{key}"):
            return f"the model's keys start with {name.removesuffix(key)!r}, and the checkpoint's do not"
    if unused:
        return f"the checkpoint has no such keys, and has {min(unused)} for which the model has no place"
    return "the checkpoint has no such keys"


def why_misshapen(shapes: str) -> str:
    return f"the checkpoint has another size, {shapes}"
