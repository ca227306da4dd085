"""Keeps rows once they are decoded, so that no file is decoded twice."""

import math
import tempfile
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress

import numpy as np

MOST_BYTES = 2**32  # Later rows are decoded each time, as are those that the disk has no room for.


class DecodedRows:
    """They lie in a temporary file, so that memory does not grow with the data."""

    def __init__(self, row_shape: tuple[int, ...], dtype: np.dtype) -> None:
        self._shape = row_shape
        self._dtype = dtype
        self._row_bytes = math.prod(row_shape) * dtype.itemsize
        self._starts: dict[int, int] = {}  # in the file, by row
        self._lock = threading.Lock()
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def get(self, row: int, decode: Callable[[], np.ndarray]) -> np.ndarray:
        with self._lock:
            if row in self._starts:
                self._file.seek(self._starts[row])
                return np.frombuffer(self._file.read(self._row_bytes), self._dtype).reshape(self._shape)
            values = decode()
            self._keep(row, values)
            return values

    def _keep(self, row: int, values: np.ndarray) -> None:
        start = len(self._starts) * self._row_bytes
        with suppress(OSError):
            self._file.seek(start)
            if start < MOST_BYTES and self._file.write(values.tobytes()) == self._row_bytes:
                self._starts[row] = start
