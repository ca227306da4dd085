"""The one exception that users meet, and the ways to raise it."""

import importlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from os import PathLike
from types import ModuleType
from typing import TypeVar

T = TypeVar("T")


class InputError(ValueError):
    """A model, data or option that cannot be used. The message names the cause and the cure."""


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(
            f"This needs the '{extra}' extra ({error.name} is not installed). "
            f"In neurofault's checkout, run: pip install -c constraints.txt '.[{extra}]'"
        ) from error


def choose(table: Mapping[str, T], name: str, what: str) -> T:
    if name not in table:
        raise InputError(f"Unknown {what} {name!r}. Choose one of: {', '.join(table)}.")
    return table[name]


def brief(error: BaseException) -> str:
    """The first line of another library's error."""
    lines = str(error).strip().splitlines()
    return lines[0][:300].rstrip(".") if lines else type(error).__name__


@contextmanager
def reading(path: PathLike[str] | str, what: str) -> Iterator[None]:
    """Name the file when a parser fails. Parsers of damaged files raise errors of nearly every type."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"Cannot read {path} as {what}: {brief(error)}. If it is cut off or damaged, copy or save it again."
        ) from error
