"""Keras files, loaded by Keras 3 on its torch back end: JSON with H5 weights, whole-model H5, and .keras."""

import json
import math
import os
import shutil
import tempfile
import warnings
import zipfile
from contextlib import nullcontext
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from neurofault.base.errors import InputError, reading, require
from neurofault.base.limits import existing, within
from neurofault.core import Model, ModelOrigin
from neurofault.formats.models import keras_trace as replay
from neurofault.formats.models.checkpoint import refusal
from neurofault.formats.models.keras_recurrent import fused, old_hard_sigmoid


def _keras() -> ModuleType:
    before = os.environ.get("KERAS_BACKEND")
    os.environ["KERAS_BACKEND"] = "torch"
    try:
        keras = require("keras", "keras")
    finally:
        os.environ.pop("KERAS_BACKEND") if before is None else os.environ.update(KERAS_BACKEND=before)
    if keras.backend.backend() != "torch":
        raise InputError(
            f"Keras is already running on {keras.backend.backend()}. Set KERAS_BACKEND=torch before importing it."
        )
    keras.saving.register_keras_serializable("neurofault")(old_hard_sigmoid)
    return keras


class Wrapped(nn.Module):
    """A Keras model with its weights as plain parameters, numbered in Keras's order."""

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
        self.shape, self.replay = tuple((getattr(model, "input_shape", None) or [None, None])[1:]), None
        if model.weights and None not in self.shape:
            within("IMAGE_PIXELS", math.prod(self.shape), "The Keras model's input")
            example = torch.rand((3, *self.shape), generator=torch.Generator().manual_seed(0))
            self.replay = replay.record(self.forward, example.to(model.weights[0].value))

    def forward(self, x: Tensor) -> Any:
        if self.replay and (x.device, x.shape[1:]) == (self.home, self.shape):
            return self.replay(x)
        with fused(vars(self)["layers"]), nullcontext() if x.device == self.home else _keras().device(str(x.device)):
            return vars(self)["keras"](x, training=False)

    def __reduce__(self) -> tuple[Any, ...]:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "model.keras")
            vars(self)["keras"].save(path)
            return _from_bytes, (path.read_bytes(),)


def _from_bytes(saved: bytes) -> Wrapped:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.keras")
        path.write_bytes(saved)
        return Wrapped(_keras().saving.load_model(path, compile=False, safe_mode=False))  # these are our own bytes


def from_keras(model: Any, origin: ModelOrigin | None = None) -> Model:
    if len(getattr(model, "inputs", None) or [None]) != 1:
        raise InputError(f"The Keras model takes {len(model.inputs)} inputs. Give one that takes a single tensor.")
    module, shape = Wrapped(model), getattr(model, "input_shape", None)
    origin = origin or ModelOrigin("Keras", write=_write_keras, suffixes=(".keras",))
    origin = ModelOrigin(origin.format, "", origin.files, origin.write, origin.suffixes, module.names)
    return Model(module, input_shape=shape and tuple(shape[1:]), origin=origin)


def read(path: Path, weights: Path | None, trust: bool) -> Model:
    keras, h5py = _keras(), require("h5py", "keras")
    with reading(path, "a Keras model"), warnings.catch_warnings(action="ignore"):
        if path.suffix.lower() == ".keras":
            with zipfile.ZipFile(path) as archive:
                within("DECODED_BYTES", sum(member.file_size for member in archive.infolist()), path)
                _parse(archive.read("config.json"), path, trust)
            model = keras.saving.load_model(path, compile=False, safe_mode=not trust)
            return from_keras(model, ModelOrigin("Keras", "", (path,), _write_keras, (".keras",)))
        if path.suffix.lower() != ".json":
            with h5py.File(path) as file:
                text = file.attrs.get("model_config")
            if text is not None:
                model = _load_h5(_parse(text, path, trust), path, trust)
                return from_keras(
                    model, ModelOrigin("Keras H5", "", (path,), lambda out, m: _patch(path, out, m), (".h5", ".hdf5"))
                )
            path, weights = path.with_name(path.name.removesuffix(".h5").removesuffix(".weights") + ".json"), path
            if not path.exists():
                raise InputError(
                    f"{weights} holds weights but no architecture. Give the model's JSON file, and this with --weights."
                )
        return _read_pair(path, weights, trust)


def _read_pair(path: Path, weights: Path | None, trust: bool) -> Model:
    config = _parse(path.read_bytes(), path, trust)
    modern = "keras_version" not in config
    ending = ".weights.h5" if modern else ".h5"
    if weights is None and not path.with_suffix(ending).exists():
        raise InputError(
            f"{path} holds no weights, and there is no {path.with_suffix(ending)}. Name them with --weights."
        )
    source = existing(weights or path.with_suffix(ending))
    with reading(source, "Keras weights"):
        if modern:
            model = _keras().saving.deserialize_keras_object(config, safe_mode=not trust)
            model.load_weights(source)
        else:
            model = _load_h5(config, source, trust)

    def write(out: Path, module: nn.Module) -> None:
        out = out.with_name(out.name.removesuffix(out.suffix).removesuffix(".weights") + ".json")
        shutil.copyfile(path, out)
        if modern:
            vars(module)["keras"].save_weights(out.with_suffix(ending))
        else:
            _patch(source, out.with_suffix(ending), module)

    return from_keras(model, ModelOrigin("Keras JSON and H5", "", (path, source), write, (".json", ".h5")))


def _parse(text: str | bytes, path: Path, trust: bool) -> dict[str, Any]:
    """The architecture, with what Keras 3 cannot read of Keras 2's brought up to date."""

    def visit(item: dict[str, Any]) -> dict[str, Any]:
        kind = item.get("class_name")
        if kind in ("Lambda", "__lambda__", "TorchModuleWrapper") and not trust:
            raise refusal(path, f"has a {'Lambda' if kind == '__lambda__' else kind} layer")
        if kind == "Sequential":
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
    if not isinstance(config, dict) or "class_name" not in config:
        raise InputError(f"{path} is not a Keras architecture. Give the file that model.to_json() wrote.")
    return config


def _load_h5(config: dict[str, Any], weights: Path, trust: bool) -> Any:
    """Keras 3 reads an old architecture only from a whole-model H5, so one is put together."""
    h5py = require("h5py", "keras")
    with tempfile.TemporaryDirectory() as folder:
        whole = Path(folder, "model.h5")
        with h5py.File(weights) as source, h5py.File(whole, "w") as file:
            sizes: list[int] = []
            source.visititems(lambda _, item: sizes.append(getattr(item, "nbytes", 0)))
            within("DECODED_BYTES", sum(sizes), weights)
            text = json.dumps(config)
            if not str(np.asarray(source.attrs.get("keras_version", "2"), str)).startswith("3"):
                text = text.replace('activation": "hard_sigmoid"', 'activation": "neurofault>old_hard_sigmoid"')
            file.attrs["model_config"] = text
            source.copy(source.get("model_weights", source), file, "model_weights")
        return _keras().saving.load_model(whole, compile=False, safe_mode=not trust)


def _patch(original: Path, out: Path, module: nn.Module) -> None:
    """A copy of the H5 file with the module's weights, so that whatever read the original reads this."""
    shutil.copyfile(original, out)
    layers = [layer for layer in vars(module)["keras"].layers if layer.weights]
    with require("h5py", "keras").File(out, "r+") as file:
        root = file.get("model_weights", file)
        groups = [root[name] for name in root.attrs["layer_names"] if len(root[name].attrs["weight_names"])]
        for layer, group in zip(layers, groups, strict=True):
            variables = layer.trainable_weights + layer.non_trainable_weights
            for variable, name in zip(variables, group.attrs["weight_names"], strict=True):
                group[name][...] = torch.as_tensor(variable.value).detach().cpu().numpy()


def _write_keras(out: Path, module: nn.Module) -> None:
    vars(module)["keras"].save(out)
