"""Telling whether a path is one of the files that a command reads, by whatever name or link it is reached."""

import functools
import os
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from neurofault.core.errors import InputError

_opened: ContextVar[set[Path] | None] = ContextVar("opened", default=None)


def inode(path: Path | str) -> tuple[int, int] | None:
    """A key that is the same for all names of one file or folder. It is None if nothing is there."""
    try:
        stat = os.stat(path)  # noqa: PTH116 (it runs for every imported file, and making a Path takes longer)
    except (OSError, ValueError):
        return None
    return stat.st_dev, stat.st_ino


def spare(path: Path, inputs: Collection[Path]) -> None:
    """Refuses a path that is one of the inputs, or Python code that was imported, such as a model's helper."""
    key = inode(path)
    if key is None:
        return
    if key in map(inode, inputs) or key in map(inode, _imported_files()):
        raise InputError(f"{path} is an input of this command, and is never replaced. Choose another name.")


def _imported_files() -> list[str]:
    files = [getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values())]
    return [file for file in files if isinstance(file, str)]


def folder_around(path: Path, inputs: Collection[Path]) -> Path | None:
    """The input that is the path, or a folder above it."""
    real = Path(os.path.realpath(path))
    above = set(map(inode, (real, *real.parents))) - {None}
    for candidate in inputs:
        if inode(candidate) in above:
            return candidate
    return None


@contextmanager
def watching() -> Iterator[set[Path]]:
    """Gathers the files that Python opens meanwhile, such as weights that a model's own code loads."""
    _listen()
    opened: set[Path] = set()
    token = _opened.set(opened)
    try:
        yield opened
    finally:
        _opened.reset(token)
        opened -= {path for path in opened if not os.path.isfile(path)}  # noqa: PTH113 (it never raises)


@functools.cache  # a hook cannot be removed, so there is only ever one
def _listen() -> None:
    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event != "open":
            return
        opened = _opened.get()
        file = arguments[0]  # a path, or a file descriptor
        if opened is not None and not isinstance(file, int):
            opened.add(Path(os.fsdecode(file)))

    sys.addaudithook(hook)
