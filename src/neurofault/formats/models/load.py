"""Chooses the reader for a model, and saves a model in the format that it came in."""

from collections.abc import Sequence
from dataclasses import replace
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from torch import nn

from neurofault.base.errors import InputError
from neurofault.base.files import staged, vacant
from neurofault.base.limits import existing
from neurofault.core import Model
from neurofault.formats.models import checkpoint, exported, source, torchscript

# Each module has `read(path, weights, trust) -> Model`, and is imported only when needed.
READERS = {".onnx": "onnx", ".json": "keras", ".h5": "keras", ".hdf5": "keras", ".keras": "keras", ".pt2": "exported"}
READERS |= dict.fromkeys(
    (".pt", ".pth", ".th", ".bin", ".ckpt", ".pkl", ".ts", ".jit", ".tar", ".safetensors"), "pytorch"
)
TAKE_WEIGHTS = (".py", ".json")


def load_model(
    name: str | PathLike[str],
    *,
    weights: str | PathLike[str] | None = None,
    trust: bool = False,
    bounds: tuple[float, float] | None = None,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    classes: Sequence[str] | None = None,
    output: int | str | None = None,
    tolerance: float | None = None,
    input_shape: Sequence[int] | None = None,
) -> Model:
    """A model from a file, `file.py:name` with `weights`, a Hugging Face folder, or `hf:name`.

    `trust` allows formats that can run code when loaded. The other options are those of `Model`, and take the
    place of what the file says.
    """
    model = _read(str(name), None if weights is None else existing(Path(weights).expanduser()), trust)
    given: dict[str, Any] = {"bounds": bounds, "mean": mean, "std": std, "classes": classes, "output": output}
    given |= {"tolerance": tolerance, "input_shape": input_shape}
    origin = replace(model.origin, name=str(name))
    return replace(model, origin=origin, **{key: value for key, value in given.items() if value is not None})


def _read(name: str, weights: Path | None, trust: bool) -> Model:
    file, _, attribute = name.rpartition(":") if ".py:" in name else (name, "", "")
    path = Path(file).expanduser()
    if weights is not None and path.suffix not in TAKE_WEIGHTS:
        raise InputError(f"{name} holds its own weights. --weights goes with file.py:name, or with a Keras JSON file.")
    if name.startswith("hf:") or path.is_dir():
        return import_module("neurofault.formats.models.hub").read(name.removeprefix("hf:"), trust)
    if existing(path).suffix == ".py":
        return source.read(path, attribute, weights, trust)
    if path.suffix.lower() not in READERS:
        raise InputError(
            f"{path} is of no known model format. Give file.py:name, hf:name, or a file in {', '.join(READERS)}."
        )
    return import_module(f"neurofault.formats.models.{READERS[path.suffix.lower()]}").read(path, weights, trust)


def as_model(given: Any) -> Model:
    """Whatever the verbs accept as a model, with wrappers that hide its operations taken off."""
    if isinstance(given, str | PathLike):
        return load_model(given)
    if isinstance(given, torch.export.ExportedProgram):
        return exported.from_program(given)
    model = given if isinstance(given, Model) else Model(given)
    module: Any = model.module
    if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return as_model(replace(model, module=module.module))
    if hasattr(module, "_orig_mod"):
        return as_model(replace(model, module=module._orig_mod))  # noqa: SLF001
    if isinstance(module, torch.jit.ScriptModule):
        opened = torchscript.from_module(module)
    elif any(kind.__module__.startswith("keras.") for kind in type(module).__mro__):
        opened = import_module("neurofault.formats.models.keras").from_keras(module)
    else:
        return model
    return replace(
        model, module=opened.module, origin=opened.origin, input_shape=model.input_shape or opened.input_shape
    )


def check_destination(model: Model, path: Path, force: bool) -> None:
    origin = model.origin
    vacant(path, force, origin.files)
    if origin.suffixes and path.suffix.lower() not in origin.suffixes:
        raise InputError(
            f"A model is saved in the format that it came in ({origin.format}), which {path.name} does not name. "
            f"End the name with {origin.suffixes[0]}."
        )


def save_model(model: Model, path: Path, force: bool) -> None:
    check_destination(model, path, force)
    with staged(path, force=force, protected=model.origin.files) as scratch:
        (model.origin.write or checkpoint.write_plain)(scratch, model.module)
