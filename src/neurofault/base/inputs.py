"""Telling whether a path is one of the files that a command reads, by whatever name or link it is reached."""

import functools
import os
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from neurofault.base.errors import InputError

_opened: ContextVar[set[Path] | None] = ContextVar("opened", default=None)


def inode(path: Path | str) -> tuple[int, int] | None:
    """The same for all names of one file or folder. None if there is nothing."""
    try:
        stat = Path(path).stat()
    except (OSError, ValueError):
        return None
    return stat.st_dev, stat.st_ino


def spare(path: Path, inputs: Collection[Path]) -> None:
    """Refuses a path that is one of the inputs, or Python code that was imported, such as a model's helper."""
    if own := inode(path):
        code = [getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values())]
        if own in map(inode, inputs) or own in (inode(file) for file in code if isinstance(file, str)):
            raise InputError(f"{path} is an input of this command, and is never replaced. Choose another name.")


def folder_around(path: Path, inputs: Collection[Path]) -> Path | None:
    """The input that is the path, or a folder above it."""
    real = Path(os.path.realpath(path))
    above = set(map(inode, (real, *real.parents))) - {None}
    return next((one for one in inputs if inode(one) in above), None)


@contextmanager
def watching() -> Iterator[set[Path]]:
    """Gathers the files that Python opens meanwhile, such as weights that a model's own code loads."""
    _listen()
    found: set[Path] = set()
    token = _opened.set(found)
    try:
        yield found
    finally:
        _opened.reset(token)
        found -= {path for path in found if not os.path.isfile(path)}  # noqa: PTH113 (it never raises)


@functools.cache  # a hook cannot be removed, so there is only ever one
def _listen() -> None:
    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and (found := _opened.get()) is not None and not isinstance(arguments[0], int):
            found.add(Path(os.fsdecode(arguments[0])))

    sys.addaudithook(hook)
