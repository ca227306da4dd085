"""A torch Dataset or DataLoader of (input, label) pairs.

It is read once, into a mapped temporary file: random augmentation would otherwise give a seed another value in each
pass, and memory does not grow with the data.
"""

import tempfile
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, IterableDataset, RandomSampler

from neurofault.base.errors import InputError, listing
from neurofault.base.limits import within
from neurofault.base.progress import track
from neurofault.core import Data, Guess, head, is_text, revised

INPUTS = ("x", "image", "img", "pixel_values", "input", "inputs")
LABELS = ("y", "label", "labels", "target")


def _fields(item: Any) -> Mapping[Any, Any]:
    """An item's fields by name, or by position if they have no names."""
    if hasattr(item, "_asdict"):
        return item._asdict()
    return item if isinstance(item, Mapping) else dict(enumerate(item if isinstance(item, tuple | list) else [item]))


def _chosen(item: Any, label: str | int | None, named: Sequence[str]) -> tuple[Any, Any, Guess]:
    """Which of an item's fields are the input and the label."""
    keys = list(_fields(item))
    if len(keys) < 2:
        raise InputError("The Dataset or DataLoader must yield (input, label) pairs. Add the labels.")
    ordered, shown = not isinstance(item, Mapping), listing([repr(key) for key in keys], 30)
    given = [key for key in keys if str(key) in map(str, named)]
    if len(given) != len(named):
        raise InputError(f"Each item of the Dataset has the fields {shown}. Give `inputs` some of those.")
    if label is None:
        rest = [key for key in keys if key not in (given or keys[:1])]
        labels = [key for key in keys if str(key).lower() in LABELS] or (rest if ordered else [])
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
    inputs = [max(given, key=lambda key: np.prod(np.shape(_fields(item)[key])))] if given else inputs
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
    data = Data(*parts)
    if is_text(data):
        raise InputError("The Dataset yields text. Give nf.Data(texts, labels), or a table.")
    return data


def _rows(field: Any, batched: bool) -> np.ndarray:
    values = np.asarray(field.detach().cpu() if isinstance(field, torch.Tensor) else field)
    return values if batched else values[None]


def _flat(item: Any) -> Any:
    """An item of the form ((image, metadata), label) or ({name: input, ...}, label), with its inputs as fields."""
    first = item[0] if isinstance(item, tuple | list) and len(item) == 2 else None
    several = isinstance(first, tuple | list) and all(np.ndim(one) for one in first[:1]) and len(first) > 1
    if isinstance(first, Mapping) or (several and len({np.shape(one) for one in first or ()}) > 1):
        return {str(key): one for key, one in _fields(first).items()} | {"label": item[1]}
    return item


def read(given: Dataset | DataLoader, limit: int | None, label: str | int | None, inputs: Sequence[str] = ()) -> Data:
    labels: list[np.ndarray] = []
    others: list[dict[str, np.ndarray]] = []
    rows, first = 0, None
    with tempfile.TemporaryFile() as file, torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        items, batched = _items(given)
        for nested in track(items, "reading"):
            item = _flat(nested)
            if first is None:
                inputs = inputs or (list(item)[:-1] if item is not nested else ())
                x_key, y_key, guess = _chosen(item, label, inputs)
            keys = [key for key in _fields(item) if str(key) in map(str, inputs) and key != x_key]
            others.append({str(key): _rows(_fields(item)[key], batched) for key in keys})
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
    named = {
        name: np.concatenate([part[name] for part in others]) if name in others[0] else None
        for name in map(str, inputs)
    }
    return head(revised(data, name=type(given).__name__, guesses=(guess,), inputs=named), limit)
