"""Size limits, checked before anything is allocated. Each can be raised in the environment."""

import os
from pathlib import Path

from neurofault.base.errors import InputError, reading

LIMITS = {"FILE_BYTES": 64 * 2**30, "DECODED_BYTES": 16 * 2**30, "IMAGE_PIXELS": 150_000_000}


def within(limit: str, size: int, what: Path | str) -> None:
    variable = f"NEUROFAULT_MAX_{limit}"
    try:
        most = float(os.environ.get(variable, LIMITS[limit]))
    except ValueError:
        raise InputError(f"{variable} is {os.environ[variable]!r}. Set it to a number.") from None
    if size > most:
        unit = limit.lower().replace("_", " ")
        raise InputError(
            f"{what} has {size:,} {unit}, over the limit of {most:,.0f}. If it is sound, raise {variable}."
        )


def existing(path: Path) -> Path:
    """The path of a file that can be read, holds something, and is within the size limit."""
    with reading(path, "a file"):
        if path.exists() and not (path.is_file() or path.is_dir()):  # opening a pipe would wait for its writer
            raise InputError(f"{path} is a pipe or a device, and a file is needed. Save its content, and name that.")
        path.open("rb").close()
    within("FILE_BYTES", path.stat().st_size, path)
    return path
