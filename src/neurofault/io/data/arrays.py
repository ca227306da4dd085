"""The arrays of a failure suite: what they must say for its rows to be read back, and how they are recognised."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import astuple
from pathlib import Path
from typing import Any

import numpy as np

from neurofault.core import Arrays, Data, Subject, revised
from neurofault.core.annotations import Classes, Saved
from neurofault.core.errors import InputError
from neurofault.core.normalisation import Normalisation, NormalisedSpace
from neurofault.core.strings import compact, holds_strings
from neurofault.io.data import column_arrays
from neurofault.io.data.npz import names_in, read_npz
from neurofault.modalities.several import SeveralSpace

FAILURES = "failures.npz"
FAILURE_KEYS = ("y", "predicted", "source", "distance")
SETTING_KEYS = ("kind", "max_value", "multi_label")  # Each holds one value, for the attribute of `Data` of its name.
SUITE_KEYS = {
    "x",
    *FAILURE_KEYS,
    *SETTING_KEYS,
    "classes",
    "sample_rate",
    "input_names",
    "normalisation",
    *column_arrays.KEYS,
}


def is_suite(path: Path) -> bool:
    """A suite says how its inputs are read, or else has none but its own arrays."""
    with suppress(InputError):
        names = set(names_in(path))
        describes_inputs = {"kind", "max_value"} <= names
        if "x" in names and (describes_inputs or names <= SUITE_KEYS):
            return _has_failures(read_npz(path, list(FAILURE_KEYS)))
    return False


def _has_failures(stored: Mapping[str, np.ndarray]) -> bool:
    """Whether the arrays are those of a suite. One of its names alone, such as `source`, may well be the user's."""
    if not set(FAILURE_KEYS) <= stored.keys():
        return False
    y = stored["y"]
    axes = 1 if y.ndim > 1 and stored["predicted"].ndim == 3 else None  # boxes and masks have a form of their own
    if y.ndim == 0 or stored["predicted"].shape[:axes] != y.shape[:axes]:
        return False
    source = stored["source"]
    distance = stored["distance"]
    is_one_per_row = source.shape == distance.shape == (len(y),)
    return is_one_per_row and source.dtype.kind == "i" and distance.dtype.kind == "f"


def described(stored: Mapping[str, np.ndarray], inputs: Sequence[str], y: str) -> Data:
    """A suite's inputs and labels, under these keys, read as its other arrays say."""
    x = _inputs(stored, stored[inputs[0]])
    settings = {key: stored[key].item() for key in SETTING_KEYS if key in stored}
    data = with_metadata(x, stored[y], stored)
    if data.inputs:
        main = stored[inputs[0]]
        data = revised(data, x=main, inputs={name: None if one is main else one for name, one in dict(x).items()})
    if "ruler" in stored:
        data = revised(data, annotations=_saved_annotations(stored, stored[y]))
    normalisation = Normalisation(*map(tuple, stored.get("normalisation", np.zeros((2, 0))).tolist()))
    return revised(data, seeds=stored["source"], normalisation=normalisation, **settings)


def _saved_annotations(stored: Mapping[str, np.ndarray], y: np.ndarray) -> Saved:
    ids = tuple(stored["class_ids"].tolist()) if "class_ids" in stored else None
    first_id = int(stored["first_id"]) if "first_id" in stored else None
    classes = Classes(tuple(stored["classes"].tolist()), ids, first_id)
    return Saved(str(stored["task"]), classes, y, bool(stored["ruler"]))


def _inputs(stored: Mapping[str, np.ndarray], main: np.ndarray) -> np.ndarray | Arrays:
    """The only input, or all of several by name. The main one is that which has no numbered array."""
    if "input_names" not in stored:
        return main
    return {name: stored.get(f"input_{place}", main) for place, name in enumerate(stored["input_names"])}


def with_metadata(x: Any, y: np.ndarray, metadata: Mapping[str, np.ndarray]) -> Data:
    """Data with the classes, the sample rate and the table's columns that the arrays in `metadata` give it."""
    columns = None
    if "column_names" in metadata:
        x, columns = column_arrays.decoded(x, metadata)
    classes = metadata["classes"].tolist() if "classes" in metadata else None
    data = Data(x, y, classes=classes)
    if "sample_rate" in metadata:
        data.sample_rate = int(metadata["sample_rate"])
    if columns is None:
        return data
    return column_arrays.as_table(data, x, columns, metadata)


def description(subject: Subject, x: np.ndarray) -> Arrays:
    """What an NPZ must hold besides `y`, for these stored rows to be read back as the subject's data was read."""
    data = subject.data
    space = subject.network.space
    values: dict[str, Any] = {
        "x": x,
        "kind": space.main.modality.name,
        "max_value": space.main.max_value or 0,
        "sample_rate": data.sample_rate,
        "normalisation": astuple(space.normalisation) if isinstance(space, NormalisedSpace) else None,
    }
    if data.columns is not None:
        values |= column_arrays.of_constraints(data.columns)
    if isinstance(space, SeveralSpace):
        values |= _several_inputs(space, data, x)
    if data.columns is not None:
        values |= column_arrays.of_cells(values["x"], data.columns)
    values |= subject.task.suite_description(subject)
    return {key: _as_array(value) for key, value in values.items() if value is not None}


def _several_inputs(space: SeveralSpace, data: Data, x: np.ndarray) -> Arrays:
    """The main input becomes `x`. The others are numbered by their place in the user's order."""
    inputs = space.unpacked(x)
    names = [name for name in data.inputs if name in inputs]
    main = inputs.pop(space.parts[0].name)
    others = {f"input_{names.index(name)}": values for name, values in inputs.items()}
    return {"x": main, "input_names": np.asarray(names), **others}


def _as_array(value: Any) -> np.ndarray:
    array = np.asarray(value)
    return compact(array) if holds_strings(array) else array
