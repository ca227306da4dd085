"""Finding the prediction in whatever a module returns."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from neurofault.core.errors import InputError
from neurofault.core.tensors import parts


def is_prediction(value: Any, rows: int) -> bool:
    """Whether this is one real number, or one vector of them, for each input."""
    if not (isinstance(value, Tensor) and value.is_floating_point() and value.shape[:1] == (rows,)):
        return False
    long_axes = [length for length in value.shape[1:] if length > 1]
    return len(long_axes) <= 1


def not_scores(shape: tuple[int, ...], records: bool = False) -> InputError:
    """The error for an output that is no prediction.

    `records` says that the model returns a mapping for each input, as torchvision's detectors do.
    """
    kind = None
    if records or len(shape) == 3:
        kind = "a detection or sequence model"
    elif len(shape) == 4:
        kind = "a segmentation model"
    what = f" That is the output of {kind}, and the data has one label for each row." if kind else ""
    return InputError(
        f"The model runs, but 2 inputs gave an output of shape {shape}, not (2, classes).{what} For a detector, give "
        "a COCO JSON file, a YOLO data.yaml or a VOC folder. For a segmenter, give the images with --masks. If these "
        "are features, give --task embedding and --pooling mean."
    )


def _first_tensor(result: Any, depth: int = 2) -> Tensor | None:
    """The first tensor of two or more axes, at most `depth` levels down."""
    if isinstance(result, Tensor):
        return result if result.ndim > 1 else None
    if depth == 0:
        return None
    for value in parts(result).values():
        tensor = _first_tensor(value, depth - 1)
        if tensor is not None:
            return tensor
    return None


def locate(result: Any, rows: int, choice: int | str | None, classes: int) -> str | None:
    """The key of the prediction among `parts(result)`, or None for a bare tensor. The data has `classes` classes."""
    if isinstance(result, Tensor):
        return None
    named = parts(result)
    if choice is not None:
        return _key_of_choice(named, choice)

    candidates = [key for key, value in named.items() if is_prediction(value, rows)]
    if "logits" in candidates:
        return "logits"
    if len(candidates) == 1:
        return candidates[0]
    one_per_class = [key for key in candidates if named[key].numel() == rows * classes]
    if len(one_per_class) == 1:
        return one_per_class[0]

    if not candidates:
        tensor = _first_tensor(result)
        if tensor is not None:
            records = all(isinstance(value, Mapping) for value in named.values())
            raise not_scores(tuple(tensor.shape), records)
    shapes = ", ".join(f"{key}: {tuple(getattr(value, 'shape', ()))}" for key, value in named.items())
    raise InputError(
        f"The model returns a {type(result).__name__} ({shapes}) with no single set of class scores. "
        "Choose the prediction with --output KEY."
    )


def _key_of_choice(named: Mapping[str, Any], choice: int | str) -> str:
    """The user may choose an output by its name or by its place."""
    key = str(choice)
    if key in named:
        return key
    if key.isdecimal() and int(key) < len(named):
        return list(named)[int(key)]
    raise InputError(f"The model has no output {choice!r}. Give --output one of: {', '.join(named)}.")


def chosen(result: Any, key: str | None) -> Any:
    """The part of what a module returns that `locate` has named."""
    return result if key is None else parts(result)[key]


def of_tokens(result: Any) -> str | None:
    """The key of the output that has a vector for each token or position, if just one has."""
    if isinstance(result, Tensor):
        return None
    named = parts(result)
    if "last_hidden_state" in named:
        return "last_hidden_state"
    keys = [key for key, value in named.items() if isinstance(value, Tensor) and value.ndim > 2]
    return keys[0] if len(keys) == 1 else None


def pooled(out: Any, pooling: str | None, present: Tensor | None = None) -> Any:
    """One vector for each row, from (rows, tokens, width) or from maps of (rows, width, height, breadth).

    `present` marks the tokens that are not padding. What has one vector for each row already stays as it is.
    """
    if pooling is None or not isinstance(out, Tensor) or out.ndim < 3:
        return out
    tokens = out.flatten(2).transpose(1, 2) if out.ndim > 3 else out
    if present is None or present.shape != tokens.shape[:2]:
        present = tokens.new_ones(tokens.shape[:2], dtype=torch.bool)
    counts = present.sum(1).clamp_min(1)
    if pooling == "cls":
        return tokens[:, 0]
    if pooling == "last":
        return tokens[torch.arange(len(tokens), device=tokens.device), counts - 1]
    if pooling == "max":
        return tokens.masked_fill(~present[..., None], -torch.inf).amax(1)
    return tokens.float().masked_fill(~present[..., None], 0).sum(1) / counts[:, None]
