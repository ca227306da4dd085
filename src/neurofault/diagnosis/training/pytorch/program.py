"""The user's code, as it is sent to another process: how to make a fresh module, and how to train it."""

from __future__ import annotations

import importlib.util
import inspect
import random
import sys
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle
import numpy as np
import torch
from torch import nn

from neurofault.core import Model, Network, own_imports
from neurofault.core.errors import InputError, brief
from neurofault.core.imports import INSTALLED
from neurofault.core.limits import existing

Fit = Callable[[nn.Module], object]


@dataclass(frozen=True)
class Named:
    """An object in a Python file."""

    path: Path
    name: str

    @classmethod
    def parsed(cls, text: str) -> Named | None:
        file, _, name = text.rpartition(":")
        return cls(Path(file).expanduser().absolute(), name) if file.endswith(".py") and name else None


def fit_named(fit: str | Fit) -> Named | Fit:
    """Refuses at once what cannot be a training function."""
    if callable(fit):
        return fit
    named = Named.parsed(str(fit))
    if named is None:
        raise InputError(f"--fit is {str(fit)!r}. Name a file and the function that trains the model, as train.py:fit.")
    existing(named.path)
    return named


@dataclass(frozen=True)
class Program:
    """What is not named in a file is pickled. A pickled module is the trained one, whose weights are drawn anew."""

    maker: Named | bytes
    fit: Named | bytes
    trainable: tuple[str, ...]
    checksum: float  # of the trained weights
    paths: tuple[str, ...]  # where modules are looked for

    @classmethod
    def of(cls, network: Network, fit: Named | Fit) -> Program:
        model = network.model
        with own_imports(model):
            maker = Named.parsed(model.source.name) or _pickled(model.module, *map(type, model.module.modules()))
            sent_fit = fit if isinstance(fit, Named) else _pickled(fit, getattr(fit, "func", fit))
            beside = [str(named.path.parent) for named in (sent_fit, maker) if isinstance(named, Named)]
            paths = (*beside, *sys.path, str(Path.cwd()))
        return cls(maker, sent_fit, tuple(network.backend.trainable), _checksum(model.module), paths)

    def start(self, seed: int) -> tuple[nn.Module, Fit]:
        """A fresh module and its training. The files are run anew, since a training may change their variables."""
        files: dict[Path, ModuleType] = {}
        _seed_all(seed)
        fit = _found(self.fit, files)
        if not callable(fit):
            raise InputError(f"--fit names {fit!r}, which is no function. Name one that takes a module and trains it.")
        _require_one_argument(fit)
        made = _found(self.maker, files)
        _seed_all(seed)
        if not isinstance(made, nn.Module | Model):
            made = made()
        module = made.module if isinstance(made, Model) else made
        if isinstance(self.maker, bytes):
            for name, weight in module.named_parameters():
                weight.data = weight.data.contiguous()
                weight.requires_grad_(name in self.trainable)
            module.train()
            _name_classes(module)
        if np.isclose(_checksum(module), self.checksum, rtol=1e-9):
            _draw_weights(module)
        return module, fit


def _pickled(thing: object, *code: object) -> bytes:
    """The user's own modules are sent whole, since the other process may be unable to import them."""
    modules = {sys.modules.get(getattr(part, "__module__", "")) for part in code}
    registered = cloudpickle.list_registry_pickle_by_value()
    with ExitStack() as stack:
        for module in modules:
            if module and _is_the_users(module) and module.__name__ not in registered:
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
        try:
            return cloudpickle.dumps(thing)
        except Exception as error:  # whatever the user's objects hold
            raise InputError(
                f"The model and its training cannot be sent to another process ({brief(error)}). Name both in files, "
                "as net.py:make and train.py:fit."
            ) from error


def _is_the_users(module: ModuleType) -> bool:
    file = getattr(module, "__file__", None)
    if not file or module.__name__.partition(".")[0] == "neurofault":
        return False
    return not any(Path(file).resolve().is_relative_to(folder) for folder in INSTALLED)


def _found(source: Named | bytes, files: dict[Path, ModuleType]) -> Any:
    if isinstance(source, bytes):
        return cloudpickle.loads(source)
    path = source.path
    if path not in files:
        spec = importlib.util.spec_from_file_location(path.stem, path)
        assert spec is not None
        assert spec.loader is not None
        files[path] = importlib.util.module_from_spec(spec)
        known = getattr(sys.modules.get(path.stem), "__file__", path)
        if known and Path(known) == path:  # no other module has that name
            sys.modules[path.stem] = files[path]
        sys.argv = [str(path)]
        spec.loader.exec_module(files[path])
    if not hasattr(files[path], source.name):
        functions = [name for name, value in vars(files[path]).items() if inspect.isfunction(value)]
        raise InputError(f"{path.name} has no function {source.name!r}. It has: {', '.join(functions) or 'none'}.")
    return getattr(files[path], source.name)


def _require_one_argument(fit: Callable[..., object]) -> None:
    try:
        inspect.signature(fit).bind(None)
    except TypeError as error:
        raise InputError(
            f"The training function must take the module as its only argument ({brief(error)}). Name a function that "
            "does, and that calls yours with the rest."
        ) from error


def _name_classes(module: nn.Module) -> None:
    """The user's `torch.save(model)` looks each class up by its name, which a class that was sent whole has lost."""
    for kind in {type(part) for part in module.modules()}:
        home = sys.modules.setdefault(kind.__module__, ModuleType(kind.__module__))
        if kind.__qualname__.isidentifier():
            setattr(home, kind.__qualname__, kind)


def _seed_all(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


def _checksum(module: nn.Module) -> float:
    return sum(float(weight.detach().cpu().double().nan_to_num(1, 1, 1).abs().sum()) for weight in module.parameters())


@torch.no_grad()
def _draw_weights(module: nn.Module) -> None:
    """Frozen layers are as they were before the training, and so keep their weights."""
    for part in module.modules():
        own = list(part.parameters(recurse=False))
        reset = getattr(part, "reset_parameters", None) or getattr(part, "_reset_parameters", None)
        if reset and all(weight.requires_grad for weight in own):
            reset()
