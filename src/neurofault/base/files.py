"""Writing files whole or not at all, and never over what is not ours to replace."""

import os
import re
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from neurofault.base.errors import InputError, brief
from neurofault.base.inputs import folder_around, spare

SCRATCH = ".neurofault-partial-"
Ours = Callable[[Path], bool]  # tells from a file's content whether we wrote it


def starting(pattern: bytes) -> Ours:
    """Recognises a file by a regular expression for its first bytes."""

    def ours(path: Path) -> bool:
        with path.open("rb") as file:
            return bool(re.match(pattern, file.read(4096), re.DOTALL))

    return ours


def vacant(path: Path, force: bool, protected: Collection[Path] = (), ours: Ours | None = None) -> Path:
    """The path, if it may be written. Every output is held to this, before the work and again when it is written.

    `force` never reaches the `protected` inputs. With `ours`, it reaches only a file that is empty or that we wrote.
    Without, it reaches whatever lies in no input folder: that is for a model, which has the user's own format.
    """
    if not os.path.lexists(path):
        above = next(folder for folder in path.absolute().parents if os.path.lexists(folder))
        if not above.is_dir():
            raise InputError(f"{path} cannot be written, because {above.name} is not a folder. Choose another name.")
        if not os.access(above, os.W_OK):
            raise InputError(f"You have no permission to write in {above}. Choose another place for {path.name}.")
        return path
    spare(path, protected)
    if ours and path.is_dir():
        raise InputError(f"{path} is a folder, and a file is to be written there. Choose another name.")
    if ours and not (path.is_file() and (not path.stat().st_size or ours(path))):
        raise InputError(
            f"{path} already exists, and is not what neurofault writes there, so not even --force replaces it. "
            "Choose another name, or move it away."
        )
    if not ours and (folder := folder_around(path, protected)):
        raise InputError(f"{path} lies in the input {folder}, and is never replaced. Choose another name.")
    if not force:
        raise InputError(f"{path} already exists. Choose another name, or pass --force to replace it.")
    return path


@contextmanager
def staged(path: Path, *, force: bool = True, protected: Collection[Path] = (), trial: bool = False) -> Iterator[Path]:
    """Yield a scratch path with the same name. On success, it and all written beside it move next to `path`.

    A `trial` moves nothing. It only finds out whether they all could be moved.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=f"{SCRATCH}{path.name[:20]}-") as name:
        scratch = Path(name)
        with _writing(path, scratch):
            (scratch / SCRATCH).touch()  # some libraries keep their files private, and this has the usual mode
            usual = (scratch / SCRATCH).stat().st_mode
            (scratch / SCRATCH).unlink()
            yield scratch / path.name
            moves = {file: path.parent / file.relative_to(scratch) for file in scratch.rglob("*") if file.is_file()}
            for file, target in moves.items():
                if target.exists() and not target.is_file():
                    raise InputError(f"{target} is a folder or a device, and no file to replace. Choose another name.")
                if protected or not force:
                    vacant(target, force, protected)
                with file.open("rb+") as handle:
                    os.fsync(handle.fileno())
                with suppress(OSError):  # some file systems have no modes
                    file.chmod(target.stat().st_mode if target.exists() else usual)
        # The named file goes last: once it is there, so are its companions.
        for file in [] if trial else sorted(moves, key=lambda file: moves[file] == path):
            moves[file].parent.mkdir(exist_ok=True, parents=True)
            file.replace(moves[file])


@contextmanager
def _writing(path: Path, scratch: Path) -> Iterator[None]:
    """Each library has its own error for a full disk. They all leave here as an OSError that names `path`."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        quoted = re.search(r"(?:os error|errno =) (\d+)", str(error))  # by Rust and by HDF5
        code = getattr(error, "errno", None) or (int(quoted[1]) if quoted else _obstacle(scratch))
        raise OSError(code, os.strerror(code) if code else f"Writing failed: {brief(error)}", str(path)) from error


def _obstacle(scratch: Path) -> int | None:
    """torch.save does not say why it stopped, so we write on where it did, and hear it from the system."""
    try:
        for file in [*filter(Path.is_file, scratch.rglob("*")), scratch / SCRATCH]:
            with file.open("ab") as handle:
                handle.write(bytes(2**16))
    except OSError as error:
        return error.errno
    return None


def write_text(path: Path, text: str) -> None:
    with staged(path) as scratch:
        scratch.write_text(text, encoding="utf-8", errors="replace")


def _standard(path: Path) -> int | None:
    """The number of the standard output or error, if the path leads there."""
    for number in (1, 2):
        with suppress(OSError):
            if os.path.samestat(path.stat(), os.fstat(number)):
                return number
    return None


def is_stream(path: Path) -> bool:
    return path.is_fifo() or path.is_char_device() or _standard(path) is not None


def writable_through(path: Path, force: bool, protected: Collection[Path], ours: Ours) -> Path:
    """As `vacant`, for `write_through`. CI systems make their summary file beforehand, so an empty one is vacant."""
    if is_stream(path) or (path.is_file() and not path.stat().st_size):
        spare(path, protected)
    else:
        vacant(path if path.exists() else _followed(path), force, protected, ours)
    return path


def write_through(path: Path, text: str) -> None:
    """A link, a pipe or an empty file stays what it is, and gets the text."""
    if is_stream(path) or (path.is_file() and not path.stat().st_size):
        number = _standard(path)  # opened anew, a redirected output would be written from its start again
        with path.open("ab") if number is None else os.fdopen(os.dup(number), "wb") as file:
            file.write(text.encode(errors="replace"))
    else:
        write_text(_followed(path), text)


def _followed(path: Path) -> Path:
    return Path(os.path.realpath(path)) if path.is_symlink() else path


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
