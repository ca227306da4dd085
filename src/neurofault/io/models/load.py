"""Chooses the reader for a model, and saves a model in the format that it came in."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from importlib import import_module
from os import PathLike
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import nn

from neurofault.core import Model, own_imports
from neurofault.core.errors import InputError, reading
from neurofault.core.files import staged, vacant
from neurofault.core.imports import Imports
from neurofault.core.limits import existing
from neurofault.core.options import Options
from neurofault.io.models import (
    checkpoint,
    exported,
    lightning,
    python_file,
    pytorch,
    states,
    text_front,
    timm_models,
    torchscript,
    trained_on,
    unsupported,
)
from neurofault.io.models.keras import weights as keras_weights
from neurofault.io.models.keras.bounds import with_inferred_bounds
from neurofault.io.models.keras.wrapped import Wrapped, from_keras

# Each of these modules has `read(path, weights, trust) -> Model`, and is imported only when needed.
READERS = {
    ".onnx": "onnx.reader",
    ".json": "keras.reader",
    ".h5": "keras.reader",
    ".hdf5": "keras.reader",
    ".keras": "keras.reader",
    ".pt2": "exported",
    ".tflite": "tflite.reader",
    ".lite": "tflite.reader",
}
PYTORCH_SUFFIXES = (".pt", ".pth", ".th", ".bin", ".ckpt", ".pkl", ".ts", ".jit", ".tar", ".safetensors")
KERAS_WEIGHTS_SUFFIXES = (".h5", ".hdf5", ".keras")
ARCHITECTURE_SUFFIXES = (".py", ".json")  # Only these files take their weights from another file.


@dataclass(frozen=True)
class _ReadOptions:
    """The arguments of `load_model` that decide how a model's files are read."""

    weights: str | PathLike[str] | None
    weights_key: str | None
    trust: bool
    task: str | None
    strict: bool
    tokenizer: Any

    @property
    def weights_path(self) -> Path | None:
        return None if self.weights is None else Path(self.weights).expanduser()


def load_model(
    name: str | PathLike[str] | Model | nn.Module,
    *,
    weights: str | PathLike[str] | None = None,
    weights_key: str | None = None,
    trust: bool = False,
    strict: bool = True,
    bounds: tuple[float, float] | None = None,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    classes: Sequence[str] | None = None,
    output: int | str | None = None,
    tolerance: float | None = None,
    target_mean: float | Sequence[float] | None = None,
    target_std: float | Sequence[float] | None = None,
    target_transform: str | None = None,
    input_shape: Sequence[int] | None = None,
    channels: str | None = None,
    transpose: bool | None = None,
    invert: bool | None = None,
    columns: Sequence[str] | None = None,
    transformer: Any = None,
    tokenizer: Any = None,
    swap_inputs: Sequence[str] | None = None,
    multi_label: bool | None = None,
    task: str | None = None,
    pooling: str | None = None,
    decode: str | Callable[..., Any] | None = None,
    score_threshold: float | None = None,
    nms: float | None = None,
    output_boxes: str | None = None,
    output_frame: str | None = None,
) -> Model:
    """Read a model. An option that is given takes the place of what the file says.

    Given a model that is loaded already, it returns that model with these options changed and the others kept.

    Args:
        name: A model's file, "file.py:name", a Hugging Face folder, "hf:name" or "timm:name".
        weights: The weights for "file.py:name" or a Keras JSON file.
        weights_key: Which weights to take from a checkpoint that has several, such as "ema".
        trust: Allow pickles and other formats that can run code when they are loaded.
        strict: Refuse weights that lack some layers. Without it, those keep their initial values, and `diagnose` names
            them.
        bounds: The range that the model expects of its inputs, before `mean` and `std`.
        mean: The mean to subtract from the inputs: one number, or one per channel.
        std: The standard deviation to divide them by.
        classes: The class names, in the order of the outputs.
        output: Which output is the prediction, if the model has several.
        tolerance: For a regression, the largest error that still counts as right.
        target_mean: Is added to a regression's outputs.
        target_std: Multiplies a regression's outputs, before `target_mean`.
        target_transform: "log" or "log1p", if the model was trained on such targets.
        input_shape: The shape of one input or, for text, the most tokens.
        channels: The colour order that the model expects, "rgb" or "bgr".
        transpose: Swap the height and width of images.
        invert: Invert images, so that light becomes dark.
        columns: The columns of a table, in the order that the model expects.
        transformer: A fitted scikit-learn transformer for a table, or its pickle, which needs `trust`.
        tokenizer: A tokenizer, its folder, or a model's name on the hub.
        swap_inputs: The names of two inputs to swap.
        multi_label: Treat each output as a separate label.
        task: The task, where the model and the labels leave it open.
        pooling: How to pool a row's tokens into one embedding.
        decode: A function that turns a detector's outputs into boxes and scores, or "file.py:function".
        score_threshold: Drop boxes with a lower score.
        nms: The IoU threshold of non-maximum suppression.
        output_boxes: The format of the model's boxes, such as "cxcywh".
        output_frame: A resizing inside the model that its boxes do not undo, such as "letterbox:640".

    Returns:
        The model, with the torch module as its `module`.

    Examples:
        >>> model = nf.load_model("demo/faulty.safetensors", bounds=(-1, 1))
        >>> model.bounds
        (-1, 1)
    """
    if isinstance(tokenizer, str | PathLike):
        tokenizer = text_front.tokenizer_named(tokenizer, trust)
    model = _named(name, _ReadOptions(weights, weights_key, trust, task, strict, tokenizer))
    source = model.source if weights is None else replace(model.source, weights=str(weights))
    if isinstance(transformer, str | PathLike):
        transformer_file = existing(Path(transformer).expanduser())
        source = replace(source, files=(*source.files, transformer_file))
        transformer = _read_transformer(transformer_file, trust)
    if isinstance(decode, str):
        source = replace(source, files=(*source.files, _split_name(decode)[0]))
        decode = python_file.function_named(decode, "--decode")
    model_options: dict[str, Any] = {
        "bounds": bounds,
        "mean": mean,
        "std": std,
        "classes": classes,
        "output": output,
        "tolerance": tolerance,
        "target_mean": target_mean,
        "target_std": target_std,
        "target_transform": target_transform,
        "input_shape": input_shape,
        "channels": channels,
        "transpose": transpose,
        "invert": invert,
        "columns": columns,
        "transformer": transformer,
        "tokenizer": tokenizer,
        "swap_inputs": swap_inputs,
        "multi_label": multi_label,
        "task": task,
        "pooling": pooling,
        "decode": decode,
        "score_threshold": score_threshold,
        "nms": nms,
        "output_boxes": output_boxes,
        "output_frame": output_frame,
    }
    given = {option: value for option, value in model_options.items() if value is not None}
    return _with_bounds(replace(model, source=source, **given))


def with_options(model: Model, options: Options) -> Model:
    """With the options of a finding, which gives a tokenizer by its name."""
    if "tokenizer" in options:
        options = {**options, "tokenizer": text_front.tokenizer_named(options["tokenizer"])}
    return replace(model, **options)


def _named(name: str | PathLike[str] | Model | nn.Module, options: _ReadOptions) -> Model:
    """The model that `name` stands for, with the record of the rows that a repair trained it on."""
    if not isinstance(name, str | PathLike):
        if options.weights is not None:
            raise InputError("This model is loaded already. `weights` goes with file.py:name, or a Keras JSON file.")
        return as_model(name)
    model = _read(str(name), options)
    checksums = trained_on.read(Path(options.weights or name).expanduser())
    return replace(model, source=replace(model.source, name=str(name)), trained_on=checksums)


def _read_transformer(path: Path, trust: bool) -> Any:
    import joblib

    if not trust:
        raise checkpoint.refusal(path, "is a pickle")
    with reading(path, "a transformer"), python_file.importing_from(path.parent):
        return joblib.load(path)


def _reader(name: str) -> ModuleType:
    return import_module(f"neurofault.io.models.{name}")


def _split_name(name: str) -> tuple[Path, str]:
    """The file and the attribute of `file.py:name`. Any other name has an empty attribute."""
    if ".py:" not in name:
        return Path(name).expanduser(), ""
    file, _, attribute = name.rpartition(":")
    return Path(file).expanduser(), attribute


def _read(name: str, options: _ReadOptions) -> Model:
    weights = options.weights_path
    path, attribute = _split_name(name)
    suffix = path.suffix.lower()
    unsupported.refuse_tensorflow(path)
    if weights is not None:
        unsupported.refuse_tensorflow(weights)
        if suffix not in ARCHITECTURE_SUFFIXES:
            raise InputError(
                f"{name} holds its own weights. --weights goes with file.py:name, or with a Keras JSON file."
            )

    if name.startswith(timm_models.PREFIX):
        return timm_models.read(name.removeprefix(timm_models.PREFIX), options.task)
    if path.is_dir() and (export := _lone_export(path)):
        path = export
        suffix = export.suffix
    is_hugging_face = name.startswith("hf:") or path.is_dir()
    if not is_hugging_face:
        existing(path)
        if suffix in PYTORCH_SUFFIXES:
            return pytorch.read(path, options.weights_key, options.trust)
        if suffix == ".py":
            return _from_code(path, attribute, options)

    # All other formats hold one set of weights.
    if options.weights_key is not None:
        raise states.no_choice(name)
    if is_hugging_face:
        return _reader("hub").read(
            name.removeprefix("hf:"), options.trust, options.task, options.strict, options.tokenizer
        )
    if path.name.endswith(checkpoint.INDEX):
        raise checkpoint.no_architecture(path)
    if suffix not in READERS:
        known = ", ".join([*READERS, *PYTORCH_SUFFIXES])
        raise InputError(f"{path} is of no known model format. Give file.py:name, hf:name, or a file in {known}.")
    if weights is not None:
        existing(weights)
    model = _reader(READERS[suffix]).read(path, weights, options.trust)
    return text_front.from_beside(model, path, options.trust) if suffix == ".onnx" and not options.tokenizer else model


def _lone_export(folder: Path) -> Path | None:
    """The model in a folder that Optimum wrote, which has no weights for transformers."""
    has_weights = any(file.suffix in (".safetensors", ".bin") for file in folder.iterdir())
    exports = [file for file in (folder / "model.onnx", folder / "onnx/model.onnx") if file.exists()]
    return exports[0] if exports and not has_weights else None


def _from_code(path: Path, attribute: str, options: _ReadOptions) -> Model:
    """The model that a Python file makes, with the weights loaded into it if any were given."""
    weights = options.weights_path
    if weights is None:
        if options.weights_key is not None:
            raise InputError("--weights-key chooses within a checkpoint, and none was given. Name it with --weights.")
        return _with_own_tokenizer(python_file.read(path, attribute), options)

    if weights.suffix.lower() in KERAS_WEIGHTS_SUFFIXES:
        if options.weights_key is not None:
            raise states.no_choice(weights)
        model = _unwrapped(python_file.read(path, attribute))
        if not isinstance(model.module, Wrapped):
            raise InputError(
                f"{weights} holds Keras weights, but {path}:{attribute} is no Keras model. Give --weights a state dict."
            )
        return keras_weights.load_into(model, existing(weights))

    guesses = []
    if weights.is_dir():
        weights, guess = checkpoint.find_in_folder(weights)
        guesses.append(guess)
    # It is read only once the file has run, which may define the classes that it needs.
    saved = cache(partial(checkpoint.read, existing(weights), options.trust))
    model = python_file.read(path, attribute, lambda make: lightning.saved_arguments(saved().content, make))
    model = _with_own_tokenizer(replace(model, guesses=(*model.guesses, *guesses)), options)
    with python_file.running(model.imports or Imports.of(path.parent)):
        return checkpoint.load_into(model, saved(), options.weights_key, options.strict)


def _with_own_tokenizer(model: Model, options: _ReadOptions) -> Model:
    model = _unwrapped(model)
    if model.tokenizer is None and getattr(model.module, "main_input_name", "") == "input_ids":
        return model if options.tokenizer else _reader("hub").with_own_tokenizer(model, options.trust)
    return model


def as_model(given: Any, strict: bool = True) -> Model:
    """Turns whatever the commands accept as a model into a `Model`, without wrappers that hide its operations."""
    if isinstance(given, str | PathLike):
        given = load_model(given, strict=strict)
    if isinstance(given, torch.export.ExportedProgram):
        return exported.from_program(given)
    model = given if isinstance(given, Model) else Model(given)
    return _with_bounds(_unwrapped(model))


def _unwrapped(model: Model) -> Model:
    """Takes off the wrappers of data parallelism and `torch.compile`, and converts TorchScript and Keras models."""
    module: Any = model.module
    if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return _unwrapped(replace(model, module=module.module))
    if hasattr(module, "_orig_mod"):
        return _unwrapped(replace(model, module=module._orig_mod))  # noqa: SLF001
    if isinstance(module, torch.jit.ScriptModule):
        converted = torchscript.from_module(module)
    elif _is_keras_model(module):
        converted = from_keras(module)
    else:
        return model
    source = replace(converted.source, name=model.source.name, files=model.source.files)
    input_shape = model.input_shape or converted.input_shape
    return replace(model, module=converted.module, source=source, input_shape=input_shape)


def _is_keras_model(module: nn.Module) -> bool:
    """Goes by the names of its classes, so that Keras need not be imported."""
    return any(base.__module__.startswith("keras.") for base in type(module).__mro__)


def _with_bounds(model: Model) -> Model:
    """A Keras model with one input may tell its bounds by the way it scales that input."""
    if isinstance(model.module, Wrapped) and model.module.named_inputs is None:
        return with_inferred_bounds(model)
    return model


def check_destination(model: Model, path: Path, force: bool) -> None:
    source = model.source
    vacant(path, force, source.files)
    if not source.suffixes or path.suffix.lower() in source.suffixes:
        return
    usual_suffix = source.suffixes[0]
    advice = f"End the name with {usual_suffix}." if usual_suffix else "Name a folder, without a dot."
    raise InputError(
        f"A model is saved in the format that it came in ({source.format}), which {path.name} does not name. {advice}"
    )


def save_model(model: Model, path: Path, force: bool) -> None:
    check_destination(model, path, force)
    if model.trained_on:
        vacant(trained_on.path_for(path), True, model.source.files, trained_on.is_record)
    write = model.source.write or checkpoint.write_plain
    with staged(path, force=force, protected=model.source.files) as scratch, own_imports(model):
        write(scratch, model.module)
    if model.trained_on:
        trained_on.write(path, model.trained_on)
