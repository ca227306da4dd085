"""Labels in any usual form, mapped onto the model's outputs."""

import copy
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from neurofault.base.errors import InputError, listing
from neurofault.core import Data, Guess, Model, MultiLabel, Network, Subject, all_labels


@dataclass(frozen=True)
class Labels:
    y: np.ndarray  # class numbers (rows,), or regression targets (rows, outputs)
    names: tuple[str, ...]
    guesses: tuple[Guess, ...] = ()


def with_task(model: Model, data: Data) -> Model:
    """Rows of 0 and 1 that are not one-hot have several labels."""
    y = all_labels(data)
    marks = y.ndim == 2 and y.shape[1] > 1 and y.dtype.kind in "buif" and np.isin(y, (0, 1)).all()
    several = model.tolerance is None and (data.origin.multi_label or (marks and (y.sum(1) != 1).any()))
    return replace(model, multi_label=True) if several and not model.multi_label else model


def _several(data: Data, outputs: int, known: Sequence[str] | None) -> Labels:
    y, own = data.y.reshape(len(data), -1), data.classes
    if known is not None and len(known) != outputs:
        raise InputError(f"There are {len(known)} class names for the model's {outputs} labels. Correct --classes.")
    places = _by_name(np.array(own), known) if own and len(own) == y.shape[1] else None
    if (places is None and y.shape[1] != outputs) or y.dtype.kind == "U" or not np.isin(y, (0, 1)).all():
        raise InputError(
            f"The model has {outputs} labels, so each row needs {outputs} values of 0 or 1, and the labels have shape "
            f"{data.y.shape}. Name a table's columns of labels as --label a,b,c, or the model's with --classes."
        )
    marks = np.zeros((len(y), outputs), np.float32)
    marks[:, slice(None) if places is None else places] = y
    how = "by name" if places is not None else f"by place ({listing(own)})" if own else "by place"
    sentence = f"Each row has several labels, which were matched with the model's outputs {how}."
    guess = Guess("labels", sentence, "--classes", doubtful=places is None and bool(own and known))
    return Labels(marks, ("all labels right", *map(str, known or own or range(outputs))), (guess,))


def labels_of(data: Data, network: Network) -> Labels:
    task = network.task
    if isinstance(task, MultiLabel):
        return _several(data, task.width, network.model.classes)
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
    own = (
        data.classes
        if data.classes and values.dtype.kind in "iu" and 0 <= values[0] <= values[-1] < len(data.classes)
        else None
    )
    names = list(map(str, known or (own if own and len(own) == count else range(count))))
    # Numbers are places among the data's own class names if it has any, and a suite's are never names.
    placed = own is not None or data.origin.seeds is not None
    texts = np.array(own)[values] if own else values.astype(str)
    index = None if (placed and not own) or own == tuple(names) else _by_name(texts, known)
    if index is not None:
        either = not own and _numeric(values) and values.dtype.kind != "U" and 0 <= values[0] <= values[-1] < count
        sentence = "The labels were matched to the model's classes by name."
        if doubtful := bool(either and (index != values).any()):
            sentence = (
                "The labels are numbers, and so are the model's class names. They were matched by name, not by place."
            )
        guess = Guess("labels", sentence, "--classes", doubtful)
    else:
        index, guess = _by_number(values, count) if _numeric(values) else _by_order(values, count, known)
        if guess.doubtful and not known:
            for place, value in zip(index, values, strict=True):
                names[place] = str(int(float(value))) if _numeric(values) else str(value)
        if own and known and own != tuple(names) and not _numeric(texts):
            sentence = f"The data's class names ({listing(own)}) are not the model's, so classes were matched by place."
            guess = Guess("labels", sentence, "--classes", doubtful=True)
    return Labels(index[inverse][: len(data)], tuple(names), (guess,))


def label_texts(subject: Subject) -> list[str]:
    """For each class, the name under which --classes finds the data's labels of that class."""
    data, texts = subject.data, [name.split(",")[0] for name in subject.names]
    values, whole = _flat(all_labels(data)), copy.copy(data)
    whole.y = all_labels(data)
    y = _classes(whole, len(texts), subject.network.model.classes).y
    named = data.classes is not None and values.dtype.kind in "iu" and values.max() < len(data.classes)
    for label, row in zip(*np.unique(y, return_index=True), strict=True):
        texts[label] = data.classes[values[row]] if data.classes and named else str(values[row])
    used = {texts[label] for label in np.unique(y)}
    for label in np.setdiff1d(np.arange(len(texts)), y):  # a class that the data lacks must not take another's name
        texts[label] += "?" * (texts[label] in used)
    return texts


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


def _places(texts: np.ndarray, known: Sequence[str]) -> list[set[int]]:
    """The classes that each label could mean: by its exact name, or else whatever its case, or else by a synonym."""
    exact, plain, synonyms = (defaultdict[str, set[int]](set) for _ in range(3))
    for place, name in enumerate(map(str, known)):
        exact[unicodedata.normalize("NFC", name)].add(place)
        plain[_plain(name)].add(place)
        for part in name.split(","):  # as in "tench, Tinca tinca"
            synonyms[_plain(part)].add(place)
    return [exact[unicodedata.normalize("NFC", t)] or plain[_plain(t)] or synonyms[_plain(t)] for t in texts.tolist()]


def _by_name(texts: np.ndarray, known: Sequence[str] | None) -> np.ndarray | None:
    if known is None or not all(places := _places(texts, known)):
        return None
    for text, own in zip(texts.tolist(), places, strict=True):
        if len(own) > 1:
            raise InputError(
                f"The label {text!r} could mean any of the model's classes {listing(sorted(own))}. "
                "Label the rows with class numbers, or give each class a name of its own with --classes."
            )
    return np.array([min(own) for own in places], dtype=np.int64)


def _plain(name: str) -> str:
    text = unicodedata.normalize("NFC", name).strip().casefold().replace("_", " ")
    return str(int(text)) if text.isdecimal() else text


def _doubt(sentence: str) -> Guess:
    return Guess("labels", sentence, "--classes", doubtful=True)


def _by_number(values: np.ndarray, count: int) -> tuple[np.ndarray, Guess]:
    numbers = values.astype(np.float64)
    odd = numbers[~np.isfinite(numbers) | (numbers != np.rint(numbers))]
    if len(odd):
        raise InputError(f"The label {odd[0]:g} is not a class number. Correct it, or give --tolerance for regression.")
    index = numbers.astype(np.int64)
    if index.min() == 1 and index.max() == count:
        return index - 1, _doubt(f"The labels run from 1 to {count}, so they were read as counted from 1.")
    if count == 2 and sorted(index) == [-1, 1]:
        return (index > 0).astype(np.int64), _doubt("The labels -1 and 1 were read as the first and second class.")
    if index.min() < 0 or index.max() >= count:
        raise InputError(
            f"The labels run from {index.min()} to {index.max()}, but the model's {count} classes are 0 to "
            f"{count - 1}. Correct the labels, name the classes in order with --classes, or give --tolerance for "
            "regression."
        )
    sentence = "The labels are read as the numbers of the model's outputs, counted from 0."
    if values.dtype.kind == "U" and (np.diff(index) < 0).any():
        return index, _doubt(
            f"{sentence} If training sorted them as text, with 10 before 2, give that order with --classes."
        )
    return index, Guess("labels", sentence, "--classes")


def _by_order(values: np.ndarray, count: int, known: Sequence[str] | None) -> tuple[np.ndarray, Guess]:
    shown = ", ".join(map(str, values[:5])) + (", ..." if len(values) > 5 else "")
    if known is not None:
        stranger = next(str(value) for value, own in zip(values, _places(values, known), strict=True) if not own)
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
    return np.arange(count), _doubt(note)
