"""Labels in any usual form, mapped onto the model's outputs."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from neurofault.base.errors import InputError
from neurofault.core import Data, Network, all_labels


@dataclass(frozen=True)
class Labels:
    y: np.ndarray  # class numbers (rows,), or regression targets (rows, outputs)
    names: tuple[str, ...]
    notes: tuple[str, ...] = ()


def labels_of(data: Data, network: Network) -> Labels:
    task = network.task
    return _classes(data, task.count, network.model.classes) if task.has_classes else _targets(data, task.width)


def _targets(data: Data, outputs: int) -> Labels:
    try:
        y = data.y.astype(np.float32).reshape(len(data), -1)
    except ValueError:
        raise InputError("--tolerance asks for regression, but the labels are not numbers. Leave it out.") from None
    if y.shape[1] != outputs or not np.isfinite(y).all():
        raise InputError(
            f"The model has {outputs} outputs, so each row needs {outputs} finite targets. Check the labels."
        )
    return Labels(y, ("within tolerance", "too high", "too low"))


def _classes(data: Data, count: int, known: Sequence[str] | None) -> Labels:
    """`count` is the model's number of classes, and `known` their names if it has any."""
    if known is not None and len(known) != count:
        raise InputError(f"There are {len(known)} class names for the model's {count} classes. Correct --classes.")
    values, inverse = np.unique(_flat(all_labels(data)), return_inverse=True)
    names = list(known or (data.classes if data.classes and len(data.classes) == count else map(str, range(count))))
    index = _by_name(values, known)
    notes: tuple[str, ...] = ()
    if (
        index is None
        and data.classes
        and values.dtype.kind in "iu"
        and 0 <= values[0] <= values[-1] < len(data.classes)
    ):
        index = _by_name(np.array(data.classes)[values], known)
    if index is None:
        index, notes = _by_number(values, count) if _numeric(values) else _by_order(values, count, known)
        if notes and not known:
            for place, value in zip(index, values, strict=True):
                names[place] = str(int(float(value))) if _numeric(values) else str(value)
    return Labels(index[inverse][: len(data)], tuple(map(str, names)), notes)


def _flat(y: np.ndarray) -> np.ndarray:
    if y.dtype.kind in "OS":
        y = y.astype(str)
    if y.size == len(y):
        whole = y.dtype.kind == "f" and (np.abs(y) < 2**53).all() and (y == np.rint(y)).all()
        return y.reshape(-1).astype(np.int64) if whole else y.reshape(-1)  # so that 3.0 is the class named 3
    if y.ndim == 2 and y.dtype.kind != "U" and (y >= 0).all() and np.allclose(y.sum(1), 1, atol=1e-3):
        return y.argmax(1)
    raise InputError(
        f"The labels have shape {y.shape} and are not one-hot. Give one class per row, or --tolerance for regression."
    )


def _numeric(values: np.ndarray) -> bool:
    return values.dtype.kind != "U" or all(re.fullmatch(r"\s*-?\d+(\.0*)?\s*", value) for value in values)


def _by_name(values: np.ndarray, known: Sequence[str] | None) -> np.ndarray | None:
    if known is None:
        return None
    # Hub models name a class by its synonyms: "tench, Tinca tinca". A whole name wins over a part of another.
    parts = {_plain(part): place for place, name in enumerate(known) for part in str(name).split(",")}
    lookup = parts | {_plain(str(name)): place for place, name in enumerate(known)}
    found = [lookup.get(_plain(str(value))) for value in values]
    if None in found or (values.dtype.kind != "U" and values.min() >= 0 and values.max() < len(known)):
        return None
    return np.array(found, dtype=np.int64)


def _plain(name: str) -> str:
    return name.strip().casefold().replace("_", " ")


def _by_number(values: np.ndarray, count: int) -> tuple[np.ndarray, tuple[str, ...]]:
    numbers = values.astype(np.float64)
    odd = numbers[~np.isfinite(numbers) | (numbers != np.rint(numbers))]
    if len(odd):
        raise InputError(f"The label {odd[0]:g} is not a class number. Correct it, or give --tolerance for regression.")
    index = numbers.astype(np.int64)
    if index.min() == 1 and index.max() == count:
        return index - 1, (f"The labels run from 1 to {count}, so they were read as counted from 1.",)
    if count == 2 and sorted(index) == [-1, 1]:
        return (index > 0).astype(np.int64), ("The labels -1 and 1 were read as the first and second class.",)
    if index.min() < 0 or index.max() >= count:
        raise InputError(
            f"The labels run from {index.min()} to {index.max()}, but the model's {count} classes are 0 to "
            f"{count - 1}. Correct the labels, name the classes in order with --classes, or give --tolerance for "
            "regression."
        )
    return index, ()


def _by_order(values: np.ndarray, count: int, known: Sequence[str] | None) -> tuple[np.ndarray, tuple[str, ...]]:
    shown = ", ".join(map(str, values[:5])) + (", ..." if len(values) > 5 else "")
    if known is not None:
        stranger = next(str(value) for value in values if _by_name(np.array([value]), known) is None)
        raise InputError(
            f"The label {stranger!r} is not among the model's classes ({', '.join(known[:5])}, ...). "
            "Rename it, or name the model's classes in order with --classes."
        )
    if len(values) != count:
        raise InputError(
            f"The data has {len(values)} class names ({shown}), and the model has {count} classes without names. "
            "Name the model's classes in order with --classes."
        )
    note = f"The model has no class names, so labels were matched in sorted order ({shown}). --classes sets another."
    return np.arange(count), (note,)
