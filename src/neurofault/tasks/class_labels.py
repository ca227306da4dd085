"""Labels in any usual form, mapped onto the model's outputs."""

import re
from collections.abc import Sequence

import numpy as np

from neurofault.core import Data, Guess, Model, Subject, all_labels, revised
from neurofault.core.errors import InputError, listing
from neurofault.core.strings import compact
from neurofault.core.task import Targets
from neurofault.tasks import class_names

LEAST_CLASS_ROWS = 3  # a label that is rarer may be a slip


def _own_names(data: Data, values: np.ndarray) -> tuple[str, ...] | None:
    """The data's class names, if its labels are places among them."""
    if data.classes and values.dtype.kind in "iu" and 0 <= values[0] <= values[-1] < len(data.classes):
        return data.classes
    return None


def as_written(data: Data, values: np.ndarray) -> list[str]:
    """Sorted labels, as the user wrote them."""
    names = _own_names(data, values)
    if names:
        return [names[value] for value in values]
    return [data.spellings.get(value, str(value)) for value in values]


def _known_names(model: Model, count: int, texts: Sequence[str], by_place: bool) -> Sequence[str] | None:
    """Transformers calls classes without names LABEL_0, LABEL_1 and so on, and its exports lose even those."""
    if model.classes is None:
        from_hub = hasattr(getattr(model.module, "config", None), "id2label")
        return class_names.numbered(texts, count, ("LABEL_",)) if from_hub or not by_place else None
    if len(model.classes) != count:
        raise InputError(
            f"There are {len(model.classes)} class names for the model's {count} classes. Correct --classes."
        )
    return model.classes


def matched(data: Data, count: int, model: Model) -> Targets:
    """`count` is the model's number of classes."""
    values, inverse = np.unique(one_per_row(all_labels(data)), return_inverse=True)
    own = _own_names(data, values)
    texts = as_written(data, values)
    known = _known_names(model, count, texts, by_place=own is not None)
    names = list(map(str, known or (own if own and len(own) == count else range(count))))
    # Numbers are places among the data's own class names if it has any, and a suite's are never names.
    placed = own == tuple(names) if own else data.seeds is not None
    numbers = values.tolist() if values.dtype.kind in "iuf" and not own else None
    index = None if placed else class_names.by_name(texts, known, numbers)
    if index is not None:
        guess = _named(values, index, count, could_be_places=numbers is not None)
    else:
        index, guess = _unnamed(values, texts, count, known)
        if guess.doubtful and not known:
            for place, value in zip(index, values, strict=True):
                names[place] = str(int(float(value))) if _numeric(values, count) else str(value)
        if own and known and own != tuple(names) and not all(map(_is_whole, texts)):
            guess = _doubt(
                f"The data's class names ({listing(own)}) are not the model's, so classes were matched by position."
            )
    return Targets(index[inverse][: len(data)], tuple(names), (guess, *_merged(texts, index)))


def count_of(data: Data) -> int:
    """How many classes the labels have. It is 0 unless each has several rows, and numbers run on without a gap."""
    values, sizes = np.unique(one_per_row(all_labels(data)), return_counts=True)
    if values.dtype.kind in "iuf" and not (values[0] in (0, 1) and (np.diff(values) == 1).all()):
        return 0
    return len(values) if sizes.min() >= LEAST_CLASS_ROWS else 0


def _named(values: np.ndarray, index: np.ndarray, count: int, could_be_places: bool) -> Guess:
    if (
        could_be_places
        and values.dtype.kind != "f"
        and 0 <= values[0] <= values[-1] < count
        and (index != values).any()
    ):
        return _doubt(
            "The labels are numbers, and so are the model's class names. They were matched by name, not by position."
        )
    return Guess("labels", "The labels were matched to the model's classes by name.", "--classes")


def _unnamed(
    values: np.ndarray, texts: Sequence[str], count: int, known: Sequence[str] | None
) -> tuple[np.ndarray, Guess]:
    """For labels that are not the names of the model's classes."""
    truths = [class_names.truth(str(value)) for value in values]
    if None in truths or (known and values.dtype.kind != "b"):
        return _by_number(values, count) if _numeric(values, count) else _by_order(texts, count, known)
    index = np.array(truths, np.int64)
    if known:
        return index, _doubt(f"The label False was read as the class {known[0]!r}, and True as {known[1]!r}.")
    return index, Guess("labels", "The label False is read as the first output, and True as the second.", "--classes")


def _merged(texts: Sequence[str], index: np.ndarray) -> list[Guess]:
    first: dict[int, str] = {}
    for text, place in zip(texts, index.tolist(), strict=True):
        if first.setdefault(place, text) != text:
            return [_doubt(f"The labels {first[place]!r} and {text!r} were read as one class.")]
    return []


def label_texts(subject: Subject) -> list[str]:
    """For each class, the name under which --classes finds the data's labels of that class."""
    texts = [name.split(",")[0] for name in subject.names]
    data = revised(subject.data, y=all_labels(subject.data))
    values, inverse = np.unique(one_per_row(data.y), return_inverse=True)
    written = as_written(data, values)
    y = matched(data, len(texts), subject.network.model).y
    labels, first_rows = np.unique(y, return_index=True)
    for label, row in zip(labels, first_rows, strict=True):
        texts[label] = written[inverse[row]]
    taken = {texts[label] for label in labels}
    for label in np.setdiff1d(np.arange(len(texts)), y):
        if texts[label] in taken:  # a class that the data lacks must not take another's name
            texts[label] += "?"
    return texts


def one_per_row(y: np.ndarray) -> np.ndarray:
    if y.dtype.kind in "OT":
        texts = [one.decode(errors="replace") if isinstance(one, bytes) else str(one) for one in y.flat]
        y = compact(texts).reshape(y.shape)
    if y.size == len(y):
        whole = y.dtype.kind == "f" and (np.abs(y) < 2**53).all() and (y == np.rint(y)).all()
        return y.reshape(-1).astype(np.int64) if whole else y.reshape(-1)  # so that 3.0 is the class named 3
    if y.ndim == 2 and y.dtype.kind not in "UO" and (y >= 0).all() and np.allclose(y.sum(1), 1, atol=1e-3):
        return y.argmax(1)
    raise InputError(
        f"The labels have shape {y.shape} and are not one-hot. Give one class per row, or --tolerance for regression."
    )


def _is_whole(text: str) -> bool:
    return bool(re.fullmatch(r"\s*[-+]?\d+(\.0*)?\s*", text))


def _numeric(values: np.ndarray, count: int) -> bool:
    """Not where "01" and "1" both stand, and it takes both to give each of the model's classes a name."""
    if values.dtype.kind not in "UO":
        return True
    if not all(map(_is_whole, values)):
        return False
    codes = {value.strip().partition(".")[0] for value in values}
    return len(codes) != count or len(set(map(float, codes))) == count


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
    if values.dtype.kind in "UO" and (np.diff(index) < 0).any():
        return index, _doubt(
            f"{sentence} If training sorted them as text, with 10 before 2, give that order with --classes."
        )
    return index, Guess("labels", sentence, "--classes")


def _by_order(texts: Sequence[str], count: int, known: Sequence[str] | None) -> tuple[np.ndarray, Guess]:
    shown = ", ".join(text[:80] for text in texts[:5]) + (", ..." if len(texts) > 5 else "")
    if known is not None:
        stranger = next(text for text, own in zip(texts, class_names.places(texts, known), strict=True) if not own)
        raise InputError(
            f"The label {stranger[:80]!r} is not among the model's classes ({', '.join(known[:5])}, ...). "
            "Rename it, or name the model's classes in order with --classes."
        )
    if len(texts) != count:
        raise InputError(
            f"The data has {len(texts)} class names ({shown}), and the model has {count} classes without names. "
            "Name the model's classes in order with --classes. If its outputs are features, give --task embedding."
        )
    note = f"The model has no class names, so labels were matched in sorted order ({shown}). --classes sets another."
    return np.arange(count), _doubt(note)
