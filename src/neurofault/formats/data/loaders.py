"""A torch Dataset or DataLoader of (input, label) pairs.

It is read once, into a mapped temporary file: random augmentation would otherwise give a seed another value in each
pass, and memory does not grow with the data.
"""

import tempfile
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, IterableDataset, RandomSampler

from neurofault.base.errors import InputError
from neurofault.base.limits import within
from neurofault.base.progress import track
from neurofault.core import Data, head, revised

KEYS = (("x", "image", "img", "pixel_values", "input", "inputs"), ("y", "label", "labels", "target"))


def _pair(item: Any) -> tuple[Any, Any]:
    if isinstance(item, Mapping):
        item = [item[key] for keys in KEYS for key in [key for key in keys if key in item][:1]]
    if not isinstance(item, tuple | list) or len(item) < 2:
        raise InputError("The Dataset or DataLoader must yield (input, label) pairs. Add the labels.")
    return item[0], item[1]


def _batches(given: Any) -> Iterator[Data]:
    if isinstance(given, DataLoader) and given.batch_sampler is not None:
        if isinstance(given.sampler, RandomSampler):  # so that row numbers are the Dataset's own
            given = DataLoader(
                given.dataset, given.batch_size, collate_fn=given.collate_fn, num_workers=given.num_workers
            )
        yield from (Data(*_pair(batch)) for batch in given)
        return
    items: Iterable[Any] = (
        given if isinstance(given, IterableDataset | DataLoader) else (given[i] for i in range(len(given)))
    )
    for item in items:
        yield Data(*(part[None] if isinstance(part, torch.Tensor) else np.asarray(part)[None] for part in _pair(item)))


def read(given: Dataset | DataLoader, limit: int | None) -> Data:
    labels: list[np.ndarray] = []
    rows, first = 0, None
    with tempfile.TemporaryFile() as file, torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        for batch in track(_batches(given), "reading"):
            x = np.asarray(batch.x)
            first = x if first is None else first
            if (x.shape[1:], x.dtype) != (first.shape[1:], first.dtype):
                raise InputError(
                    f"Row {rows} is {x.dtype} {x.shape[1:]}, and row 0 {first.dtype} {first.shape[1:]}. "
                    "Give all one shape."
                )
            within("FILE_BYTES", file.tell() + x.nbytes, "The Dataset")
            file.write(x.tobytes())
            labels.append(batch.y)
            rows += len(x)
            if limit is not None and rows >= limit:
                break
        if first is None:
            raise InputError("The data has no rows. Give at least one labelled input.")
        file.flush()
        x = np.memmap(file, first.dtype, "r", shape=(rows, *first.shape[1:]))
    data = Data(x, np.concatenate(labels), classes=getattr(getattr(given, "dataset", given), "classes", None))
    return head(revised(data, name=type(given).__name__), limit)
