"""Keras files, loaded by Keras 3 on its torch back end: JSON with H5 weights, whole-model H5, and .keras."""

import json
import math
import re
import shutil
import tempfile
import warnings
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from neurofault.base.errors import InputError, brief, reading, require
from neurofault.base.limits import existing, within
from neurofault.core import Guess, Model, ModelOrigin
from neurofault.formats.models import keras_trace as replay
from neurofault.formats.models.checkpoint import refusal
from neurofault.formats.models.keras_recurrent import fused, old_hard_sigmoid
from neurofault.formats.models.native import in_chunks
from neurofault.formats.models.source import keras_on_torch

MODERN = ".weights.h5"  # the ending by which Keras 3 knows its own layout of weights


def _keras() -> ModuleType:
    with keras_on_torch():
        keras = require("keras", "keras")
    if keras.backend.backend() != "torch":
        raise InputError(
            f"Keras is already running on {keras.backend.backend()}. Set KERAS_BACKEND=torch before importing it."
        )
    keras.saving.register_keras_serializable("neurofault")(old_hard_sigmoid)
    return keras


class Wrapped(nn.Module):
    """A Keras model with its weights as plain parameters, numbered in Keras's order."""

    runtime = "Keras's predict"

    def __init__(self, model: Any) -> None:
        super().__init__()
        vars(self)["keras"] = model
        self.home = model.weights[0].value.device if model.weights else None
        self.names: dict[str, str] = {}
        numbers = {id(variable): number for number, variable in enumerate(model.weights)}
        for number, variable in enumerate(model.weights):
            self.register_parameter(f"w{number}", variable.value)
        layers = vars(self)["layers"] = model._flatten_layers(include_self=False)  # noqa: SLF001
        for layer in reversed(layers):  # the outermost name wins: lstm, not lstm_cell
            if not hasattr(layer, "layers"):
                self.names |= {f"w{numbers[id(variable)]}": layer.name for variable in layer.weights}
        inputs = list(getattr(model, "inputs", None) or ())
        self.named_inputs = {one.name: tuple(one.shape[1:]) for one in inputs} if len(inputs) > 1 else None
        shape = (inputs[0].shape[0], None) if self.named_inputs else _input_shape(model)
        self.batch, self.shape, self.replay = shape[0], shape[1:], None
        self.batch = self.batch if hasattr(model, "input_shape") else None  # else it is only that of the first call
        if model.weights and None not in self.shape:
            within("IMAGE_PIXELS", math.prod(self.shape), "The Keras model's input")
            example = torch.rand((3, *self.shape), generator=torch.Generator().manual_seed(0))
            self.replay = replay.record(self.forward, example.to(model.weights[0].value))

    def _packed(self, x: Tensor, *others: Tensor) -> Any:
        """In the list or dictionary that the model was built with."""
        return _keras().tree.pack_sequence_as(vars(self)["keras"].input, [x, *others]) if others else x

    def forward(self, x: Tensor, *others: Tensor) -> Any:
        if self.replay and (x.device, x.shape[1:]) == (self.home, self.shape):
            return self.replay(x)
        with fused(vars(self)["layers"]), nullcontext() if x.device == self.home else _keras().device(str(x.device)):
            return vars(self)["keras"](self._packed(x, *others), training=False)

    def native(self, batches: list[Any]) -> list[Any]:
        model = vars(self)["keras"]
        modes = [(part, part.training) for part in model.modules()]

        def predict(*inputs: Tensor) -> Any:
            return model.predict(self._packed(*(x.cpu() for x in inputs)), batch_size=len(inputs[0]), verbose=0)

        try:
            with (
                _keras().device(str(next(self.parameters(), torch.empty(0)).device)),
                warnings.catch_warnings(action="ignore"),
            ):
                return [in_chunks(predict, x, self.batch) for x in batches]
        finally:
            for part, training in modes:  # predict calls eval()
                part.training = training

    def __reduce__(self) -> tuple[Any, ...]:
        kinds = {type(layer) for layer in (vars(self)["keras"], *vars(self)["layers"])}
        custom = {kind.__name__: kind for kind in kinds if not kind.__module__.startswith("keras.")}
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "model.keras")
            vars(self)["keras"].save(path)
            return _from_bytes, (path.read_bytes(), custom)


def _from_bytes(saved: bytes, custom: dict[str, type]) -> Wrapped:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.keras")
        path.write_bytes(saved)
        return Wrapped(_keras().saving.load_model(path, custom, compile=False, safe_mode=False))  # our own bytes


def _input_shape(model: Any) -> tuple[Any, ...]:
    """With the batch axis. A subclassed model knows only the shape that it was built for."""
    shape = getattr(model, "input_shape", None) or (model.get_build_config() or {}).get("input_shape")
    return tuple(shape or (None, None))


def from_keras(model: Any, origin: ModelOrigin | None = None) -> Model:
    module = Wrapped(model)
    shape = None if module.named_inputs else getattr(model, "input_shape", None)
    origin = origin or ModelOrigin("Keras", write=_write_keras, suffixes=(".keras",))
    return Model(module, input_shape=shape and tuple(shape[1:]), origin=replace(origin, layer_names=module.names))


@contextmanager
def _reading(path: Path, what: str) -> Iterator[None]:
    with reading(path, what), warnings.catch_warnings(action="ignore"):
        try:
            yield
        except (TypeError, ValueError) as error:
            unknown = re.search(r"(?:Unknown layer:|Could not locate class) '(\w+)'", str(error))
            if unknown is None:
                raise
            raise InputError(
                f"{path} uses {unknown[1]}, which is no part of Keras 3. Build the model in a Python file that defines "
                "it, and give file.py:name, with the H5 or .keras file as --weights."
            ) from error


def read(path: Path, weights: Path | None, trust: bool) -> Model:
    keras, h5py = _keras(), require("h5py", "keras")
    with _reading(path, "a Keras model"):
        if path.suffix.lower() == ".keras":
            with zipfile.ZipFile(path) as archive:
                within("DECODED_BYTES", sum(member.file_size for member in archive.infolist()), path)
                _parse(archive.read("config.json"), path, trust)
            model = keras.saving.load_model(path, compile=False, safe_mode=not trust)
            return from_keras(model, ModelOrigin("Keras", "", (path,), _write_keras, (".keras",)))
        if path.suffix.lower() == ".json":
            return _read_pair(path, weights, trust)
        with h5py.File(path) as file:
            text = file.attrs.get("model_config")
        if text is not None:
            model = _load_h5(_parse(text, path, trust), path, trust)
            return from_keras(model, ModelOrigin("Keras H5", "", (path,), partial(_patch, path), (".h5", ".hdf5")))
        beside = path.with_name(path.stem.removesuffix(".weights") + ".json")
        if not beside.exists():
            raise InputError(
                f"{path} holds weights but no architecture. Give the model's JSON file, or file.py:name, and this "
                "with --weights."
            )
        guess = Guess("weights", f"The architecture is read from {beside}, which lies beside the weights.", "MODEL")
        return _read_pair(beside, path, trust, (guess,))


def load_into(model: Model, weights: Path) -> Model:
    """Weights for a `Wrapped` that the user's code made. The model that is returned saves a file like this one."""
    if not vars(model.module)["keras"].weights:
        raise InputError(
            f"The Keras model is not built, so {weights} cannot be loaded into it. Start it with keras.Input, or call "
            "it once on a batch of zeros."
        )
    write = _load_weights(vars(model.module)["keras"], weights)
    suffixes = (".keras",) if write is _write_keras else (".h5", ".hdf5")
    origin = replace(model.origin, files=(*model.origin.files, weights), write=write, suffixes=suffixes)
    # Wrapped anew: the recorded pass holds what Normalization made of the weights before these.
    return replace(model, module=Wrapped(vars(model.module)["keras"]), origin=origin)


def _load_weights(model: Any, path: Path) -> Callable[[Path, nn.Module], None]:
    """Returns the way to write such a file. Keras tells the layouts apart by name, and we by content."""
    write: Callable[[Path, nn.Module], None]
    with _reading(path, "Keras weights"), tempfile.TemporaryDirectory() as folder:
        if path.suffix.lower() == ".keras":
            ending, write = ".keras", _write_keras
        else:
            with require("h5py", "keras").File(path) as file:
                _check_size(file, path)
                old = "layer_names" in file.get("model_weights", file).attrs
            ending, write = (".h5", partial(_patch, path)) if old else (MODERN, _write_weights)
        try:
            model.load_weights(shutil.copyfile(path, Path(folder, f"model{ending}")))
        except ValueError as error:
            raise InputError(
                f"The weights in {path} do not fit the model ({brief(error)}). Give the model that they came from."
            ) from error
    return write


def _read_pair(path: Path, weights: Path | None, trust: bool, guesses: tuple[Guess, ...] = ()) -> Model:
    config = _parse(path.read_bytes(), path, trust)
    modern = "keras_version" not in config
    ending = MODERN if modern else ".h5"
    source = weights or path.with_suffix(ending)
    if weights is None:
        if not source.exists():
            raise InputError(f"{path} holds no weights, and there is no {source}. Name them with --weights.")
        guesses = (Guess("weights", f"The weights are read from {source}, which lies beside the JSON.", "--weights"),)
    if modern:
        model = _keras().saving.deserialize_keras_object(config, safe_mode=not trust)
        write_weights = _load_weights(model, existing(source))
        ending = ".keras" if write_weights is _write_keras else ending
    else:
        with _reading(source, "Keras weights"):
            model, write_weights = _load_h5(config, existing(source), trust), partial(_patch, source)

    def write(out: Path, module: nn.Module) -> None:
        out = out.with_name(out.stem.removesuffix(".weights") + ".json")
        shutil.copyfile(path, out)
        write_weights(out.with_suffix(ending), module)

    origin = ModelOrigin("Keras JSON and H5", "", (path, source), write, (".json", ".h5"), guesses=guesses)
    return from_keras(model, origin)


def _parse(text: str | bytes, path: Path, trust: bool) -> dict[str, Any]:
    """The architecture, with what Keras 3 cannot read of Keras 2's brought up to date."""

    def visit(item: dict[str, Any]) -> dict[str, Any]:
        kind = item.get("class_name")
        if kind in ("Lambda", "__lambda__", "TorchModuleWrapper") and not trust:
            raise refusal(path, f"has a {'Lambda' if kind == '__lambda__' else kind} layer")
        for key, value in item.items():
            if key.endswith("_initializer") and isinstance(value, dict):  # as TensorFlow 1 wrote them
                value["config"] = {
                    k: v for k, v in value.get("config", {}).items() if k not in ("dtype", "verify_shape")
                }
        if kind in ("BatchNormalizationV1", "BatchNormalizationV2"):
            item["class_name"] = "BatchNormalization"
        elif kind == "Sequential":
            if isinstance(item["config"], list):
                item["config"] = {"name": "sequential", "layers": item["config"]}
            layers = item["config"]["layers"]
            shape = layers[0]["config"].get("batch_input_shape")
            if shape and layers[0]["class_name"] != "InputLayer":
                layers.insert(0, {"class_name": "InputLayer", "config": {"name": "input", "batch_input_shape": shape}})
        elif kind in ("DepthwiseConv2D", "SeparableConv2D", "Conv2DTranspose"):
            unused = (
                ("kernel_initializer", "kernel_regularizer", "kernel_constraint") if "Transpose" not in kind else ()
            )
            for key in ("groups", *unused):
                item["config"].pop(key, None)
        elif kind in ("LSTM", "GRU", "SimpleRNN") and not item["config"].get("time_major"):
            item["config"].pop("time_major", None)
        return item

    config = json.loads(text, object_hook=visit)
    if isinstance(config, dict) and "model_type" in config:
        raise InputError(f"{path} is a Hugging Face configuration. Give its folder, {path.parent}, as the model.")
    if not isinstance(config, dict) or "class_name" not in config:
        raise InputError(f"{path} is not a Keras architecture. Give the file that model.to_json() wrote.")
    return config


def _load_h5(config: dict[str, Any], weights: Path, trust: bool) -> Any:
    """Keras 3 reads an old architecture only from a whole-model H5, so one is put together."""
    h5py = require("h5py", "keras")
    with tempfile.TemporaryDirectory() as folder:
        whole = Path(folder, "model.h5")
        with h5py.File(weights) as source, h5py.File(whole, "w") as file:
            _check_size(source, weights)
            text = json.dumps(config)
            if not str(np.asarray(source.attrs.get("keras_version", "2"), str)).startswith("3"):
                text = text.replace('activation": "hard_sigmoid"', 'activation": "neurofault>old_hard_sigmoid"')
            file.attrs["model_config"] = text
            source.copy(source.get("model_weights", source), file, "model_weights")
        return _keras().saving.load_model(whole, compile=False, safe_mode=not trust)


def _check_size(file: Any, path: Path) -> None:
    sizes: list[int] = []
    file.visititems(lambda _, item: sizes.append(getattr(item, "nbytes", 0)))
    within("DECODED_BYTES", sum(sizes), path)


def _patch(original: Path, out: Path, module: nn.Module) -> None:
    """A copy of the H5 file with the module's weights, so that whatever read the original reads this."""
    shutil.copyfile(original, out)
    model = vars(module)["keras"]
    owned = [layer.trainable_weights + layer.non_trainable_weights for layer in model.layers if layer.weights]
    with require("h5py", "keras").File(out, "r+") as file:
        root = file.get("model_weights", file)
        groups = [root[name] for name in root.attrs["layer_names"] if len(root[name].attrs["weight_names"])]
        if "top_level_model_weights" in root:
            in_layers = {id(variable) for variables in owned for variable in variables}
            owned.append([v for v in model.trainable_weights + model.non_trainable_weights if id(v) not in in_layers])
            groups.append(root["top_level_model_weights"])
        for variables, group in zip(owned, groups, strict=True):
            for variable, name in zip(variables, group.attrs["weight_names"], strict=True):
                group[name][...] = torch.as_tensor(variable.value).detach().cpu().numpy()


def _write_weights(out: Path, module: nn.Module) -> None:
    with tempfile.TemporaryDirectory(dir=out.parent) as folder:  # Keras insists on its ending
        vars(module)["keras"].save_weights(file := Path(folder, f"model{MODERN}"))
        file.replace(out)


def _write_keras(out: Path, module: nn.Module) -> None:
    vars(module)["keras"].save(out)
