"""Finds the tensors in whatever a module returns."""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Any

from torch import Tensor


def parts(result: Any) -> dict[str, Any]:
    """The members of a mapping, sequence or object, by their names or places."""
    if isinstance(result, Mapping):
        return {str(key): value for key, value in result.items()}
    if hasattr(result, "_asdict"):
        return dict(result._asdict())
    if isinstance(result, tuple | list):
        return {str(place): value for place, value in enumerate(result)}
    if is_dataclass(result):
        return {item.name: getattr(result, item.name) for item in fields(result)}
    if hasattr(result, "logits"):
        return {"logits": result.logits}
    return dict(getattr(result, "__dict__", {}))


def named_tensors(result: Any) -> dict[str, Tensor]:
    """All tensors, in their order. One within a list or mapping is named as in "1.0", and a bare one "0"."""
    if isinstance(result, Tensor):
        return {"0": result}
    named = {}
    for name, part in parts(result).items():
        if isinstance(part, Tensor):
            named[name] = part
        elif isinstance(part, Mapping | tuple | list):
            named |= {f"{name}.{inner}": tensor for inner, tensor in named_tensors(part).items()}
    return named


def shapes_in_words(named: Mapping[str, Tensor]) -> str:
    return ", ".join(f"{name}: {tuple(tensor.shape)}" for name, tensor in named.items()) or "no tensor"
