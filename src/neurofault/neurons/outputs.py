"""Finding the prediction in whatever a module returns."""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Any

from torch import Tensor

from neurofault.base.errors import InputError


def parts(result: Any) -> dict[str, Any]:
    if isinstance(result, Mapping):
        return {str(key): value for key, value in result.items()}
    if hasattr(result, "_asdict"):
        return dict(result._asdict())
    if isinstance(result, tuple | list):
        return {str(place): value for place, value in enumerate(result)}
    if is_dataclass(result):
        return {item.name: getattr(result, item.name) for item in fields(result)}
    return {"logits": result.logits} if hasattr(result, "logits") else dict(getattr(result, "__dict__", {}))


def is_prediction(value: Any, rows: int) -> bool:
    """One real number, or one vector of them, per input."""
    if not (isinstance(value, Tensor) and value.is_floating_point() and value.shape[:1] == (rows,)):
        return False
    return sum(length > 1 for length in value.shape[1:]) <= 1


def not_scores(shape: tuple[int, ...], records: bool = False) -> InputError:
    """`records` is for a mapping per input, as torchvision's detectors return."""
    kind = {3: "a detection or sequence model", 4: "a segmentation model"}.get(3 if records else len(shape))
    what = f" That is the output of {kind}, which neurofault cannot judge." if kind else ""
    return InputError(
        f"The model runs, but 2 inputs gave an output of shape {shape}, not (2, classes).{what} Give a model with one "
        "row of scores for each input, such as its classifier alone, or wrap it in a module that pools its output."
    )


def _first_tensor(result: Any, depth: int = 2) -> Tensor | None:
    if isinstance(result, Tensor) or not depth:
        return result if isinstance(result, Tensor) and result.ndim > 1 else None
    inner = (_first_tensor(value, depth - 1) for value in parts(result).values())
    return next((tensor for tensor in inner if tensor is not None), None)


def locate(result: Any, rows: int, choice: int | str | None, classes: int) -> str | None:
    """The key of the prediction among `parts(result)`; None for a bare tensor. `classes` is the data's count."""
    if isinstance(result, Tensor):
        return None
    named = parts(result)
    if choice is not None:
        key = str(choice)
        if key not in named and key.isdecimal() and int(key) < len(named):
            key = list(named)[int(key)]
        if key not in named:
            raise InputError(f"The model has no output {choice!r}. Give --output one of: {', '.join(named)}.")
        return key
    fitting = [key for key, value in named.items() if is_prediction(value, rows)]
    for keys in (
        [key for key in fitting if key == "logits"],
        fitting,
        [key for key in fitting if named[key].numel() == rows * classes],
    ):
        if len(keys) == 1:
            return keys[0]
    if not fitting and (dense := _first_tensor(result)) is not None:
        raise not_scores(tuple(dense.shape), all(isinstance(value, Mapping) for value in named.values()))
    shapes = ", ".join(f"{key}: {tuple(getattr(value, 'shape', ()))}" for key, value in named.items())
    raise InputError(
        f"The model returns a {type(result).__name__} ({shapes}) with no single set of class scores. "
        "Choose the prediction with --output KEY."
    )
