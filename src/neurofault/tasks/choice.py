"""The table of tasks, and the choice among them. Free of torch."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

from neurofault.core.errors import InputError, choose

if TYPE_CHECKING:
    from torch import Tensor

    from neurofault.core import Data, Model, Task

# Each task's module and class. Unless the user names one, the first that the model and the data suggest is taken.
TASKS = {
    "segmentation": "segmentation.task.Segmentation",
    "detection": "detection.task.Detection",
    "regression": "regression.Regression",
    "multi-label": "multi_label.MultiLabel",
    "embedding": "embedding.Embedding",
    "classification": "classification.Classification",
}


def task_named(name: str) -> type[Task]:
    module, _, attribute = choose(TASKS, name, "--task").rpartition(".")
    return getattr(import_module(f"neurofault.tasks.{module}"), attribute)


def asked_for(model: Model) -> str | None:
    """The task that the model's own options name, if they name one."""
    names = [name for name in TASKS if task_named(name).asked_by(model)]
    if model.task is not None:
        names = list(dict.fromkeys([task_named(model.task).name, *names]))
    if len(names) > 1:
        flags = [f"--task {name}" if name == model.task else task_named(name).flag for name in names]
        raise InputError(f"{flags[0]} and {flags[1]} ask for different tasks. Give one of them.")
    return names[0] if names else None


def task_for(model: Model, data: Data, out: Tensor | None = None) -> type[Task]:
    """`out` has the model's outputs for a few rows, once it has run."""
    name = asked_for(model)
    if name is not None:
        return task_named(name)
    return next(task for task in map(task_named, TASKS) if task.suggested_by(model, data, out))
