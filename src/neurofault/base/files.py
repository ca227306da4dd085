"""Writing files whole or not at all."""

import os
import shutil
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from neurofault.base.errors import InputError

SCRATCH = ".partial-"


def vacant(path: Path, force: bool, protected: Collection[Path] = ()) -> Path:
    if path.exists() and any(other.exists() and path.samefile(other) for other in protected):
        raise InputError(f"{path} is an input of this command, and is never replaced. Choose another name.")
    if path.exists() and not force:
        raise InputError(f"{path} already exists. Choose another name, or pass --force to replace it.")
    return path


@contextmanager
def staged(path: Path, *, force: bool = True, protected: Collection[Path] = ()) -> Iterator[Path]:
    """Yield a scratch path with the same name. On success, it and all written beside it move next to `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=SCRATCH) as name:
        scratch = Path(name)
        yield scratch / path.name
        files = [file for file in scratch.rglob("*") if file.is_file()]
        for file in files:
            vacant(path.parent / file.relative_to(scratch), force, protected)
            with file.open("rb+") as handle:
                os.fsync(handle.fileno())
        # The named file goes last: once it is there, so are its companions.
        for file in sorted(files, key=lambda file: file == scratch / path.name):
            target = path.parent / file.relative_to(scratch)
            target.parent.mkdir(exist_ok=True, parents=True)
            file.replace(target)


def write_text(path: Path, text: str) -> None:
    with staged(path) as scratch:
        scratch.write_text(text, encoding="utf-8", errors="replace")


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
