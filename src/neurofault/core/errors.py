"""The one exception that users meet, and the ways to raise it."""

import errno
import importlib
import re
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from types import ModuleType
from typing import TypeVar

from neurofault.core.escapes import visible

T = TypeVar("T")

ZIP_START = b"PK\x03\x04"
GZIP_START = b"\x1f\x8b"

# What a failed download or copy leaves under a file's name, by its first bytes.
STAND_INS = {
    rb"\Z": "is empty. Copy or save it again.",
    rb"version https://git-lfs": "is a Git LFS pointer, not the file itself. Run `git lfs pull` in its repository.",
    rb"(?is)(\xef\xbb\xbf)?\s*(<\?xml.*?>\s*)?<(!doctype html|html)": (
        "is an HTML page. Download the file itself, by its raw or download link, instead of the page about it."
    ),
}


class InputError(ValueError):
    """A model, data or option that cannot be used. The message names the cause and the cure."""

    def __str__(self) -> str:
        return visible(super().__str__())  # it quotes the user's names, and a traceback sends it to the terminal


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


def listing(names: Sequence[object], most: int = 5) -> str:
    """The first names, for a message."""
    text = ", ".join(map(str, names[:most]))
    return f"{text}, and more" if len(names) > most else text


def capitalised(text: str) -> str:
    """For the start of a sentence. Unlike `str.capitalize`, it leaves "AP" and "mean IoU" their capitals."""
    return text[:1].upper() + text[1:]


def counted(number: int, noun: str) -> str:
    """The subject and verb of a sentence: "1 row was", "2 rows were"."""
    return f"1 {noun} was" if number == 1 else f"{number:,} {noun}s were"


@contextmanager
def reading(path: PathLike[str] | str, what: str) -> Iterator[None]:
    """Name the file when a parser fails, with the cause if it is known, and else with the parser's own words.

    Parsers raise errors of nearly every type, and some raise none: an empty file is a valid ONNX message, and an LFS
    pointer a valid CSV. So the file's first bytes are looked at before the parser runs.
    """
    start = b""
    try:
        if Path(path).is_file():
            with Path(path).open("rb") as file:
                start = file.read(256)
            for pattern, fault in STAND_INS.items():
                if re.match(pattern, start):
                    raise InputError(f"{path} {fault}")
        yield
    except InputError:
        raise
    except BaseException as error:
        # Parsers in Rust can panic, which is no Exception, and has no class that could be imported.
        if not isinstance(error, Exception) and type(error).__name__ != "PanicException":
            raise
        raise InputError(_cause(error, path, start, what)) from error


def _cause(error: BaseException, path: PathLike[str] | str, start: bytes, what: str) -> str:
    if isinstance(error, MemoryError):
        return f"Memory ran out while reading {path}. Free some, or use a machine with more."
    if isinstance(error, OSError):
        name = error.filename or path
        causes = {
            errno.EACCES: f"You have no permission to open {name}. Change its permissions, or use a copy of your own.",
            errno.EISDIR: f"{name} is a folder, and a file is needed. Name the file in it.",
            errno.ENOENT: f"There is no file {name}. Check the path, and where it leads if it is a link.",
            errno.ENOSPC: f"The disk became full while reading {path}. Free some space, and try again.",
        }
        if error.errno in causes:
            return causes[error.errno]
    # A zip archive ends with its table of contents, and gzip raises EOFError only where its stream stops early.
    is_cut_zip = start.startswith(ZIP_START) and not zipfile.is_zipfile(path)
    is_cut_gzip = start.startswith(GZIP_START) and isinstance(error, EOFError)
    if is_cut_zip or is_cut_gzip:
        return f"{path} is cut off: it starts as an archive, and the archive's end is missing. Copy or save it again."
    return f"Cannot read {path} as {what}: {brief(error)}. Check that it opens in the program that wrote it."
