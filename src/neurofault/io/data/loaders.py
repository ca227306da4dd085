"""A torch Dataset or DataLoader of (input, label) pairs.

It is read once, into a mapped temporary file: random augmentation would otherwise give a seed another value in each
pass, and memory does not grow with the data.
"""

import tempfile
from collections.abc import Iterable, Sequence
from typing import IO, Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, IterableDataset, RandomSampler

from neurofault.core import Arrays, Data, DataSource, head, holds_text, revised
from neurofault.core.errors import InputError
from neurofault.core.limits import within
from neurofault.core.other_reading import MOST_ROWS, OtherReading
from neurofault.core.progress import track
from neurofault.io.data import item_fields
from neurofault.io.data.item_fields import ChosenFields

TRIED_TWICE = 32  # rows, which show most random transforms
RANDOM = (
    "The data's items differ each time that they are read, as they do with random augmentation. We keep the first "
    "reading, which gives {ours}, and a second gives {theirs}. To evaluate a model, leave random crops, flips and "
    "noise out of the transform."
)


class _RowFile:
    """Collects rows of one shape and dtype in a file."""

    def __init__(self, file: IO[bytes]) -> None:
        self.rows = 0
        self._file = file
        self._first: np.ndarray | None = None

    def append(self, x: np.ndarray) -> None:
        if self._first is None:
            self._first = x
        first = self._first
        if x.shape[1:] != first.shape[1:] or x.dtype != first.dtype:
            raise InputError(
                f"Row {self.rows} is {x.dtype} {x.shape[1:]}, and row 0 {first.dtype} {first.shape[1:]}. "
                "Give all one shape."
            )
        within("FILE_BYTES", self._file.tell() + x.nbytes, "The Dataset")
        self._file.write(x.tobytes())
        self.rows += len(x)

    def mapped(self) -> np.ndarray:
        """All rows, in an array that stays valid once the file is closed."""
        assert self._first is not None
        self._file.flush()
        return np.memmap(self._file, self._first.dtype, "r", shape=(self.rows, *self._first.shape[1:]))


def read(given: Dataset | DataLoader, limit: int | None, label: str | int | None, inputs: Sequence[str] = ()) -> Data:
    data = _read_once(given, limit, label, inputs, seed=0)
    if isinstance(dataset_of(given), IterableDataset):  # which may go on where it stopped
        return data

    def other_inputs(rows: int) -> np.ndarray | None:
        """Those of a second reading, if they differ and the labels do not. A sampler that draws rows changes both."""
        again = _read_once(given, min(rows, len(data)), label, inputs, seed=1)
        count = len(again)
        x = np.asarray(again.x)[:count]
        is_same_rows = np.array_equal(again.y, data.y[:count])
        return x if is_same_rows and not np.array_equal(x, np.asarray(data.x)[:count], equal_nan=True) else None

    x = None if other_inputs(TRIED_TWICE) is None else other_inputs(MOST_ROWS)
    return data if x is None else revised(data, other_readings=(OtherReading(np.arange(len(x)), x, RANDOM),))


def _read_once(
    given: Dataset | DataLoader, limit: int | None, label: str | int | None, inputs: Sequence[str], seed: int
) -> Data:
    is_batched = isinstance(given, DataLoader) and given.batch_sampler is not None
    chosen = None
    labels = []
    other_inputs = []
    with tempfile.TemporaryFile() as file, torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        main_input = _RowFile(file)
        for original in track(_items(given), "reading"):
            if chosen is None:
                chosen = item_fields.choose(original, label, inputs)
            item = item_fields.flattened(original)
            other_inputs.append(_other_inputs(item, chosen, is_batched))
            batch = _batch(item, chosen, is_batched)
            main_input.append(np.asarray(batch.x))
            labels.append(batch.y)
            if limit is not None and main_input.rows >= limit:
                break
        if chosen is None:
            raise InputError("The data has no rows. Give at least one labelled input.")
        x = main_input.mapped()

    classes = getattr(dataset_of(given), "classes", None)
    data = Data(x, np.concatenate(labels), classes=classes)
    source = DataSource(type(given).__name__)
    data = revised(data, source=source, guesses=(chosen.guess,), inputs=_joined(other_inputs, chosen.inputs))
    return head(data, limit)


def dataset_of(given: Dataset | DataLoader) -> Any:
    """The Dataset within a DataLoader or a Subset, or else the Dataset itself."""
    return getattr(given, "dataset", given)


def _items(given: Any) -> Iterable[Any]:
    """All items or batches, in the Dataset's own order."""
    if isinstance(given, DataLoader):
        return _in_order(given)
    if isinstance(given, IterableDataset):
        return given
    return (given[row] for row in range(len(given)))


def _in_order(loader: DataLoader) -> DataLoader:
    """The loader without shuffling and `drop_last`, so that row numbers are the Dataset's own and no row is lost."""
    is_shuffled = isinstance(loader.sampler, RandomSampler)
    if loader.batch_sampler is None or not (is_shuffled or loader.drop_last):
        return loader
    sampler = None if is_shuffled or isinstance(loader.dataset, IterableDataset) else loader.sampler
    return DataLoader(
        loader.dataset, loader.batch_size, sampler=sampler, collate_fn=loader.collate_fn, num_workers=loader.num_workers
    )


def _batch(item: Any, chosen: ChosenFields, is_batched: bool) -> Data:
    """The item's main input and label."""
    fields = item_fields.fields_of(item)
    x = fields[chosen.x]
    y = fields[chosen.y]
    batch = Data(x, y) if is_batched else Data(_batch_of_one(x), _batch_of_one(y))
    if holds_text(batch):
        raise InputError("The Dataset yields text. Give nf.Data(texts, labels), or a table.")
    return batch


def _batch_of_one(field: Any) -> torch.Tensor | np.ndarray:
    if isinstance(field, torch.Tensor):
        return field[None]
    return np.asarray(field)[None]


def _other_inputs(item: Any, chosen: ChosenFields, is_batched: bool) -> Arrays:
    """The item's inputs besides the main one, each as a batch."""
    fields = item_fields.fields_of(item)
    arrays = {}
    for key in fields:
        if str(key) not in chosen.inputs or key == chosen.x:
            continue
        field = fields[key]
        if isinstance(field, torch.Tensor):
            field = field.detach().cpu()
        values = np.asarray(field)
        arrays[str(key)] = values if is_batched else values[None]
    return arrays


def _joined(batches: list[Arrays], names: Sequence[str]) -> dict[str, np.ndarray | None]:
    """All rows of each input. The main input, which the batches lack, is None as in `Data.inputs`."""
    joined: dict[str, np.ndarray | None] = dict.fromkeys(names)
    for name in names:
        if name in batches[0]:
            joined[name] = np.concatenate([batch[name] for batch in batches])
    return joined
