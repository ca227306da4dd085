"""A torch Dataset or DataLoader of (input, label) pairs.

It is read once, into a mapped temporary file: random augmentation would otherwise give a seed another value in each
pass, and memory does not grow with the data.
"""

import tempfile
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, IterableDataset, RandomSampler

from neurofault.base.errors import InputError, listing
from neurofault.base.limits import within
from neurofault.base.progress import track
from neurofault.core import Data, Guess, head, revised

INPUTS = ("x", "image", "img", "pixel_values", "input", "inputs")
LABELS = ("y", "label", "labels", "target")


def _fields(item: Any) -> Mapping[Any, Any]:
    """An item's fields by name, or by position if they have no names."""
    if hasattr(item, "_asdict"):
        return item._asdict()
    return item if isinstance(item, Mapping) else dict(enumerate(item if isinstance(item, tuple | list) else [item]))


def _chosen(item: Any, label: str | int | None) -> tuple[Any, Any, Guess]:
    """Which of an item's fields are the input and the label."""
    keys = list(_fields(item))
    if len(keys) < 2:
        raise InputError("The Dataset or DataLoader must yield (input, label) pairs. Add the labels.")
    ordered, shown = not isinstance(item, Mapping), listing([repr(key) for key in keys], 30)
    if label is None:
        labels = [key for key in keys if str(key).lower() in LABELS] or (keys[1:] if ordered else [])
    else:
        labels = [key for key in keys if str(key) == str(label)]
        labels = labels or [key for at, key in enumerate(keys) if ordered and label in (at, at - len(keys))]
    if len(labels) != 1:
        fault = "it is not clear which is the label" if label is None else f"none is {label!r}"
        raise InputError(
            f"Each item of the Dataset has the fields {shown}, and {fault}. "
            f"Name it, as in nf.load_data(dataset, label={keys[-1]!r})."
        )
    others = [key for key in keys if key != labels[0]]
    inputs = [key for name in INPUTS for key in others if str(key).lower() == name]
    inputs = inputs or (others[:1] if ordered or len(others) == 1 else [])
    if not inputs:
        raise InputError(f"Each item of the Dataset has the fields {shown}. Give the input the name 'x'.")
    sentence = f"Of each item's fields ({shown}), {inputs[0]!r} is the input and {labels[0]!r} the label."
    return inputs[0], labels[0], Guess("labels", sentence, "label=", doubtful=len(inputs) > 1)


def _items(given: Any) -> tuple[Iterable[Any], bool]:
    """All items in their own order, and whether each is a batch."""
    if not isinstance(given, DataLoader):
        return given if isinstance(given, IterableDataset) else (given[i] for i in range(len(given))), False
    batched, shuffled = given.batch_sampler is not None, isinstance(given.sampler, RandomSampler)
    if batched and (shuffled or given.drop_last):  # so that row numbers are the Dataset's own, and no row is lost
        sampler = None if shuffled or isinstance(given.dataset, IterableDataset) else given.sampler
        given = DataLoader(
            given.dataset, given.batch_size, sampler=sampler, collate_fn=given.collate_fn, num_workers=given.num_workers
        )
    return given, batched


def _batch(item: Any, keys: tuple[Any, Any], batched: bool) -> Data:
    parts = [_fields(item)[key] for key in keys]
    if not batched:
        parts = [part[None] if isinstance(part, torch.Tensor) else np.asarray(part)[None] for part in parts]
    return Data(*parts)


def read(given: Dataset | DataLoader, limit: int | None, label: str | int | None) -> Data:
    labels: list[np.ndarray] = []
    rows, first = 0, None
    with tempfile.TemporaryFile() as file, torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        items, batched = _items(given)
        for item in track(items, "reading"):
            if first is None:
                x_key, y_key, guess = _chosen(item, label)
            batch = _batch(item, (x_key, y_key), batched)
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
    return head(revised(data, name=type(given).__name__, guesses=(guess,)), limit)
