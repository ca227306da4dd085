"""Reads `file.py:name`, which names a module, a `Model`, or a class or function that makes one."""

import importlib.util
import os
import runpy
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, redirect_stdout
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.weak import WeakIdKeyDictionary

from neurofault.core import Model, with_weights
from neurofault.core.errors import InputError, brief, reading
from neurofault.core.imports import PREFIX, Imports, top_package
from neurofault.core.limits import existing
from neurofault.io.models import unloaded

Arguments = Callable[[Any], Mapping[str, Any]]  # gives the keywords to call a class or a function with
# These packages keep no model in a variable, and have most of the modules that would otherwise be searched for one.
WITHOUT_MODELS = sys.stdlib_module_names | {
    "torch",
    "numpy",
    "scipy",
    "sklearn",
    "pandas",
    "keras",
    "transformers",
    "sympy",
}
# These are the tensors of all models that were read. Weights may have been loaded into them.
_handed_out = WeakIdKeyDictionary()


@contextmanager
def running(imports: Imports) -> Iterator[None]:
    """The user's code finds its neighbours, and what it prints stays out of our standard output."""
    with imports.active(), redirect_stdout(sys.stderr):
        yield


def importing_from(folder: Path) -> AbstractContextManager[None]:
    return running(Imports.of(folder))


def function_named(name: str, what: str) -> Callable[..., Any]:
    """The function that `file.py:function` names. `what` is the option that gave it."""
    file, _, attribute = name.rpartition(":")
    if not file.endswith(".py"):
        raise InputError(f"{what} is {name!r}. Give a Python file and a function in it, as in head.py:decode.")
    path = Path(file).expanduser()
    with reading(existing(path), "Python"), importing_from(path.parent):
        function = runpy.run_path(str(path)).get(attribute)
    if not callable(function):
        raise InputError(f"{file} has no function {attribute!r}, which {what} names.")
    return function


@contextmanager
def keras_on_torch() -> Iterator[None]:
    """Keras chooses its back end when it is first imported."""
    before = os.environ.get("KERAS_BACKEND")
    os.environ["KERAS_BACKEND"] = "torch"
    try:
        yield
    finally:
        if before is None:
            os.environ.pop("KERAS_BACKEND", None)
        else:
            os.environ["KERAS_BACKEND"] = before


def read(path: Path, name: str, arguments: Arguments = lambda _: {}) -> Model:
    """The model has weights of its own, even if the file only imports it from a module that others import too."""
    if not name:
        raise InputError(f"Say which object in {path} is the model, as in {path}:Net.")
    imports = Imports.of(path.parent)
    model = _run_file(path, name, imports, arguments)
    if imports.was_misled() or _is_shared(model.module, imports):
        imports = imports.afresh()
        model = _run_file(path, name, imports, arguments)
    if _is_shared(model.module, imports):
        # It comes from outside the folder, where no code is run twice, so it is copied.
        with running(imports):
            model = with_weights(model, {})
    _handed_out.update(dict.fromkeys(_tensors(model.module)))
    source = replace(model.source, files=(path, *model.source.files))
    return replace(model, source=source, imports=model.imports or imports)


def _tensors(module: nn.Module) -> list[Tensor]:
    return [*module.parameters(), *module.buffers()]


def _is_shared(module: nn.Module, imports: Imports) -> bool:
    """Whether it has tensors of a model that was read before, or of one that a module outside `imports` holds."""
    tensors = _tensors(module)
    if any(tensor in _handed_out for tensor in tensors):
        return True
    held_outside = {id(tensor) for other in _models_outside(imports) for tensor in _tensors(other)}
    return any(id(tensor) in held_outside for tensor in tensors)


def _models_outside(imports: Imports) -> list[nn.Module]:
    """The torch modules in the global variables of all Python modules that do not belong to `imports`."""
    models = []
    for name, code in sys.modules.copy().items():
        if imports.modules.get(name) is code or top_package(name) in WITHOUT_MODELS:
            continue
        for value in list(getattr(code, "__dict__", {}).values()):
            # This goes by type, since `isinstance` would wake lazy objects.
            if issubclass(type(value), nn.Module):
                models.append(value)
            elif type(value) is Model:
                models.append(value.module)
    return models


def _run_file(path: Path, name: str, imports: Imports, arguments: Arguments) -> Model:
    spec = importlib.util.spec_from_file_location(PREFIX + path.stem, path)
    assert spec is not None
    assert spec.loader is not None
    code = importlib.util.module_from_spec(spec)
    try:
        with running(imports), keras_on_torch(), torch.random.fork_rng(devices=[]), unloaded.watching() as reasons:
            imports.add(code)
            torch.manual_seed(0)  # Weights that no file sets are then the same in every run.
            spec.loader.exec_module(code)
            made = getattr(code, name, None)
            if callable(made) and not isinstance(made, nn.Module):
                made = made(**arguments(made))
    except InputError:
        raise
    except (Exception, SystemExit) as error:  # The user's own code can raise anything.
        raise InputError(
            f"Running {path}:{name} failed with {type(error).__name__}: {brief(error)}. "
            "It must be a torch module or a Keras 3 model, or a class or function that makes one without arguments."
        ) from error
    if not isinstance(made, nn.Module | Model):
        defined = ", ".join(_defined_names(code, spec.name))
        raise InputError(f"{name!r} in {path} is not a torch module and makes none. The file defines: {defined}.")
    model = made if isinstance(made, Model) else Model(made)
    return replace(model, source=replace(model.source, unloaded=unloaded.by_name(model.module, reasons)))


def _defined_names(code: ModuleType, module_name: str) -> list[str]:
    """The names of the torch modules in a file, and of the classes and functions that it defines itself."""
    return [
        name
        for name, value in vars(code).items()
        if isinstance(value, nn.Module) or getattr(value, "__module__", "") == module_name
    ]
