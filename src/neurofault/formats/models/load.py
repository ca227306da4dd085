"""Chooses the reader for a model, and saves a model in the format that it came in."""

from collections.abc import Sequence
from dataclasses import replace
from importlib import import_module
from os import PathLike
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import nn

from neurofault.base.errors import InputError, reading
from neurofault.base.files import staged, vacant
from neurofault.base.limits import existing
from neurofault.core import Model
from neurofault.formats.models import checkpoint, exported, foreign, pytorch, source, states, torchscript

# Each module has `read(path, weights, trust) -> Model`, and is imported only when needed.
READERS = {".onnx": "onnx", ".json": "keras", ".h5": "keras", ".hdf5": "keras", ".keras": "keras", ".pt2": "exported"}
READERS |= {".tflite": "tflite", ".lite": "tflite"}
PYTORCH = (".pt", ".pth", ".th", ".bin", ".ckpt", ".pkl", ".ts", ".jit", ".tar", ".safetensors")
TAKE_WEIGHTS = (".py", ".json")


def load_model(
    name: str | PathLike[str],
    *,
    weights: str | PathLike[str] | None = None,
    weights_key: str | None = None,
    trust: bool = False,
    bounds: tuple[float, float] | None = None,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    classes: Sequence[str] | None = None,
    output: int | str | None = None,
    tolerance: float | None = None,
    input_shape: Sequence[int] | None = None,
    channels: str | None = None,
    transpose: bool | None = None,
    invert: bool | None = None,
    columns: Sequence[str] | None = None,
    transformer: Any = None,
    multi_label: bool | None = None,
) -> Model:
    """A model from a file, `file.py:name` with `weights`, a Hugging Face folder, or `hf:name`.

    `weights_key` chooses among several sets of weights in a checkpoint, such as raw and averaged ones. `trust` allows
    formats that can run code when loaded. The other options are those of `Model`, and take the place of what the file
    says. `transformer` may also be a file that joblib or pickle wrote, which needs `trust`.
    """
    model = _read(str(name), None if weights is None else Path(weights).expanduser(), weights_key, trust)
    given: dict[str, Any] = {"bounds": bounds, "mean": mean, "std": std, "classes": classes, "output": output}
    given |= {"tolerance": tolerance, "input_shape": input_shape}
    given |= {"channels": channels, "transpose": transpose, "invert": invert, "columns": columns}
    origin = replace(model.origin, name=str(name))
    if isinstance(transformer, str | PathLike):
        origin = replace(origin, files=(*origin.files, file := existing(Path(transformer).expanduser())))
        transformer = _unpickled(file, trust)
    given |= {"transformer": transformer, "multi_label": multi_label}
    model = replace(model, origin=origin, **{key: value for key, value in given.items() if value is not None})
    return _with_bounds(model)


def _unpickled(path: Path, trust: bool) -> Any:
    import joblib

    if not trust:
        raise checkpoint.refusal(path, "is a pickle")
    with reading(path, "a transformer"), source.importing_from(path.parent):
        return joblib.load(path)


def _reader(name: str) -> ModuleType:
    return import_module(f"neurofault.formats.models.{name}")


def _read(name: str, weights: Path | None, key: str | None, trust: bool) -> Model:
    file, _, attribute = name.rpartition(":") if ".py:" in name else (name, "", "")
    path = Path(file).expanduser()
    suffix = path.suffix.lower()
    foreign.refuse_tensorflow(path)
    if weights is not None:
        foreign.refuse_tensorflow(weights)
        if suffix not in TAKE_WEIGHTS:
            raise InputError(
                f"{name} holds its own weights. --weights goes with file.py:name, or with a Keras JSON file."
            )
    hub = name.startswith("hf:") or path.is_dir()
    if not hub and existing(path).suffix.lower() in PYTORCH:
        return pytorch.read(path, key, trust)
    if not hub and suffix == ".py":
        return _from_code(path, attribute, weights, key, trust)
    if key is not None:
        raise states.no_choice(name)
    if hub:
        return _reader("hub").read(name.removeprefix("hf:"), trust)
    if path.name.endswith(checkpoint.INDEX):
        raise checkpoint.no_architecture(path)
    if suffix not in READERS:
        known = ", ".join([*READERS, *PYTORCH])
        raise InputError(f"{path} is of no known model format. Give file.py:name, hf:name, or a file in {known}.")
    return _reader(READERS[suffix]).read(path, weights and existing(weights), trust)


def _from_code(path: Path, attribute: str, weights: Path | None, key: str | None, trust: bool) -> Model:
    model = _opened(source.read(path, attribute))
    if weights is None:
        if key is not None:
            raise InputError("--weights-key chooses within a checkpoint, and none was given. Name it with --weights.")
        return model
    if weights.suffix.lower() in (".h5", ".hdf5", ".keras"):
        if key is not None:
            raise states.no_choice(weights)
        if not _wraps_keras(model):
            raise InputError(
                f"{weights} holds Keras weights, but {path}:{attribute} is no Keras model. Give --weights a state dict."
            )
        return _reader("keras").load_into(model, existing(weights))
    if weights.is_dir():
        weights, guess = checkpoint.inside(weights)
        model = replace(model, origin=replace(model.origin, guesses=(*model.origin.guesses, guess)))
    with source.importing_from(path.parent):
        return checkpoint.load_into(model, checkpoint.read(existing(weights), trust), key)


def as_model(given: Any) -> Model:
    """Whatever the verbs accept as a model, with wrappers that hide its operations taken off."""
    if isinstance(given, str | PathLike):
        given = load_model(given)
    if isinstance(given, torch.export.ExportedProgram):
        return exported.from_program(given)
    return _with_bounds(_opened(given if isinstance(given, Model) else Model(given)))


def _opened(model: Model) -> Model:
    module: Any = model.module
    if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return _opened(replace(model, module=module.module))
    if hasattr(module, "_orig_mod"):
        return _opened(replace(model, module=module._orig_mod))  # noqa: SLF001
    if isinstance(module, torch.jit.ScriptModule):
        opened = torchscript.from_module(module)
    elif any(kind.__module__.startswith("keras.") for kind in type(module).__mro__):
        opened = _reader("keras").from_keras(module)
    else:
        return model
    origin = replace(opened.origin, name=model.origin.name, files=model.origin.files, guesses=model.origin.guesses)
    return replace(model, module=opened.module, origin=origin, input_shape=model.input_shape or opened.input_shape)


def _wraps_keras(model: Model) -> bool:
    return type(model.module).__module__ == "neurofault.formats.models.keras"


def _with_bounds(model: Model) -> Model:
    single = _wraps_keras(model) and model.module.named_inputs is None
    return _reader("keras_bounds").bounded(model) if single else model


def check_destination(model: Model, path: Path, force: bool) -> None:
    origin = model.origin
    vacant(path, force, origin.files)
    if origin.suffixes and path.suffix.lower() not in origin.suffixes:
        raise InputError(
            f"A model is saved in the format that it came in ({origin.format}), which {path.name} does not name. "
            + (f"End the name with {origin.suffixes[0]}." if origin.suffixes[0] else "Name a folder, without a dot.")
        )


def save_model(model: Model, path: Path, force: bool) -> None:
    check_destination(model, path, force)
    with staged(path, force=force, protected=model.origin.files) as scratch:
        (model.origin.write or checkpoint.write_plain)(scratch, model.module)
