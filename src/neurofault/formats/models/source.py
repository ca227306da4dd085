"""`file.py:name`: a module, a `Model`, or a class or function that makes one."""

import importlib.util
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import replace
from pathlib import Path

import torch
from torch import nn

from neurofault.base.errors import InputError, brief
from neurofault.core import Model

PREFIX = "neurofault_user_"  # of the names that such files are imported under


@contextmanager
def importing_from(folder: Path) -> Iterator[None]:
    """The user's code finds its neighbours, and what it prints stays out of our standard output."""
    added = [str(folder.resolve()), str(Path.cwd())]
    sys.path[:0] = added
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        for entry in added:
            sys.path.remove(entry)


@contextmanager
def keras_on_torch() -> Iterator[None]:
    """Keras chooses its back end when it is first imported."""
    before = os.environ.get("KERAS_BACKEND")
    os.environ["KERAS_BACKEND"] = "torch"
    try:
        yield
    finally:
        os.environ.pop("KERAS_BACKEND", None) if before is None else os.environ.update(KERAS_BACKEND=before)


def read(path: Path, name: str) -> Model:
    if not name:
        raise InputError(f"Say which object in {path} is the model, as in {path}:Net.")
    spec = importlib.util.spec_from_file_location(PREFIX + path.stem, path)
    assert spec is not None
    assert spec.loader is not None
    code = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        with importing_from(path.parent), keras_on_torch(), torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)  # weights that no file sets are the same in every run
            spec.loader.exec_module(code)
            made = getattr(code, name, None)
            made = made() if callable(made) and not isinstance(made, nn.Module) else made
    except (Exception, SystemExit) as error:  # the user's own code, which can raise anything
        raise InputError(
            f"Running {path}:{name} failed with {type(error).__name__}: {brief(error)}. "
            "It must be a torch module or a Keras 3 model, or a class or function that makes one without arguments."
        ) from error
    if not isinstance(made, nn.Module | Model):
        others = [
            key
            for key, value in vars(code).items()
            if isinstance(value, nn.Module) or getattr(value, "__module__", "") == spec.name
        ]
        raise InputError(
            f"{name!r} in {path} is not a torch module and makes none. The file defines: {', '.join(others)}."
        )
    model = made if isinstance(made, Model) else Model(made)
    return replace(model, origin=replace(model.origin, files=(path, *model.origin.files)))
