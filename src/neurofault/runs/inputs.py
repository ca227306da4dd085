"""The files that a run reads, which none of its outputs may replace."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from neurofault.base.result import Result
from neurofault.core import Data, Model
from neurofault.runs import folder


class Settings(dict[str, Any]):
    """A result's settings. They keep its `inputs` for a later `save`, but out of the JSON, which gets published."""

    inputs: tuple[Path, ...] = ()


def files_of(*things: object) -> tuple[Path, ...]:
    """Of the models, data, results and earlier runs (as paths) among the things, or in their lists and settings."""
    return tuple(file.absolute() for thing in things for file in _files(thing))


def _files(thing: object) -> Iterator[Path]:
    if isinstance(thing, Model | Data):
        yield from thing.origin.files
    elif isinstance(thing, Path):
        yield from folder.files(thing)
    elif isinstance(thing, Result):
        yield from getattr(thing.settings, "inputs", ())
    elif isinstance(thing, Mapping | list | tuple):
        yield from files_of(*(thing.values() if isinstance(thing, Mapping) else thing))
    else:
        yield from files_of(*getattr(thing, "peers", ()))


def guarded(model: Model, inputs: Collection[Path]) -> Model:
    """The model for `save_model`, which then spares these inputs as it does the model's own files."""
    return replace(model, origin=replace(model.origin, files=(*model.origin.files, *inputs)))
