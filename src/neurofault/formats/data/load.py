"""Chooses the reader for data."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from torch.utils.data import DataLoader, Dataset

from neurofault.base.errors import InputError, choose, listing, reading
from neurofault.base.limits import existing
from neurofault.base.options import at_least
from neurofault.core import Data, Guess, grouping, head, revised
from neurofault.formats.data import arrays, audio, cells, cifar, downloads, folders, idx, images, loaders, media, tables


def load_data(
    name: str | PathLike[str] | Dataset | DataLoader,
    *,
    split: str | None = None,
    limit: int | None = None,
    labels: str | PathLike[str] | None = None,
    label: str | int | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    freeze: Sequence[str] = (),
    drop: Sequence[str] = (),
    size: int | tuple[int, int] | None = None,
    sample_rate: int | None = None,
    seconds: float | None = None,
    crop: float | None = None,
    resize: str | None = None,
    kind: str | None = None,
    max_value: int | None = None,
    group: Sequence[str] = (),
    text: Sequence[str] = (),
    inputs: Sequence[str] = (),
) -> Data:
    """Data from a file, a folder, a name such as "mnist", or a torch Dataset or DataLoader.

    split: "test" (the default) or "train", where the data has both. limit: keep the first rows.
    labels: the file of labels, for NPY, IDX or a flat folder.
    label: which column of a table, array of an NPZ, or field or position of a Dataset's items holds the labels.
        Columns joined by commas give each row several.
    text: a table's column of text, or the two of a pair.
    inputs: the arrays of an NPZ, or the fields of a Dataset's items, for a model with several inputs.
    sheet: of a workbook, by name. encoding: of a CSV; UTF-8 by default.
    freeze, drop: a table's columns that never change, and those that are not inputs.
    group: columns of a table, or arrays of an NPZ, that are not inputs either. Accuracy is reported by their values.
    size: of decoded images. sample_rate, seconds: of decoded audio. Each defaults to what the model takes.
    crop: the share of a resized image's sides that is kept. resize: "crop" keeps its aspect ratio, "squeeze" does not.
    kind, max_value: as for `Data`.
    """
    at_least("limit", limit, 1)
    at_least("sample_rate", sample_rate, 1)
    at_least("seconds", seconds, 0.001)
    group, text, inputs = ([names] if isinstance(names, str) else names for names in (group, text, inputs))
    split = split or "test"
    choose(folders.SPLITS, split, "--split")
    if isinstance(name, Dataset | DataLoader):
        if group:
            raise InputError("A Dataset has no columns to group by. Give nf.Data(x, y, groups={...}) instead.")
        root = getattr(getattr(name, "dataset", name), "root", None)  # as torchvision's sets have
        roots = (Path(root).absolute(),) if isinstance(root, str | Path) else ()
        return _decoded(
            revised(loaders.read(name, limit, label, inputs), files=roots),
            size,
            crop,
            resize,
            sample_rate,
            kind,
            max_value,
        )
    path, guesses = Path(name).expanduser(), []
    choices = cells.Choices(None if label is None else str(label), sheet, encoding, group)
    decoding = media.Decoding((size, size) if isinstance(size, int) else size, sample_rate, seconds)
    if str(name) in downloads.PUBLISHED and not path.exists():
        path = downloads.fetch(str(name), split)
        guesses.append(Guess("files", f"The {split} split of the public data set {name} was read.", "--split"))
    label_file = None if labels is None else existing(Path(labels).expanduser())
    with reading(path, "data"):
        is_folder, is_table = path.is_dir(), path.is_file() and path.suffix.lower() in cells.SUFFIXES
        of_arrays = arrays.find(path, split)
    if inputs and not (of_arrays and of_arrays[0].suffix.lower() == ".npz"):
        raise InputError(f"--inputs names arrays, and {path} is not an NPZ file. Leave it out.")
    if is_table:
        table = cells.read(path, choices)
        if not (freeze or text) and folders.file_columns(table, drop):
            data = folders.read_listed(path.parent, table, drop, decoding)
        else:
            data = tables.read(table, freeze, drop, text)
    elif freeze or text or (drop and not is_folder):
        raise InputError(
            f"--freeze and --drop name columns, as does --text, and {path} is not a table. Leave them out."
        )
    elif is_folder and (drop or (label_file and label_file.suffix.lower() in cells.SUFFIXES)):
        data = folders.read(path, split, label_file, choices, drop, decoding)
    elif cifar.holds(path):
        data = cifar.read(path, split)
    elif of_arrays:
        data = arrays.read(existing(of_arrays[0]), split, label_file, choices.label, inputs)
        guesses += _among(path, of_arrays)
    elif of_idx := idx.find(path, split):
        data = idx.read(existing(of_idx[0]), label_file)
        guesses += _among(path, of_idx)
    elif is_folder:
        data = folders.read(path, split, label_file, choices, drop, decoding)
    else:
        raise InputError(
            (f"{path} is of no known data format." if path.exists() else f"There is no file or folder {path}.")
            + " Give NPZ, NPY, IDX, CSV, Excel, Parquet, JSON Lines, a folder of images or audio, or one of: "
            + f"{', '.join(downloads.PUBLISHED)}."
        )
    if label_file and path.suffix.lower() in (*cells.SUFFIXES, ".npz", ".bin", ".tgz"):
        sentence = f"{path} holds its own labels, so {label_file} was not read."
        guesses.append(Guess("labels", sentence, "--label", doubtful=True))
    if group and not data.origin.groups:
        data = _grouped(data, of_arrays[0] if of_arrays else path, group)
    data = _decoded(data, size, crop, resize, sample_rate, kind, max_value)
    # Of a folder that merely holds some arrays, the rest is no input.
    named = [None if of_arrays else path, label_file, *data.origin.files, *getattr(data.x, "files", ())]
    files = tuple(file.absolute() for file in named if file)
    return head(revised(data, name=str(name), files=files, guesses=(*guesses, *data.origin.guesses)), limit)


def _decoded(
    data: Data,
    size: Any,
    crop: float | None,
    resize: str | None,
    rate: int | None,
    kind: str | None,
    max_value: int | None,
) -> Data:
    given = {name: value for name, value in (("kind", kind), ("max_value", max_value)) if value is not None}
    data = audio.resampled(revised(data, **given), rate)
    if data.origin.seeds is not None:  # saved failures are the model's inputs already
        return data
    return images.framed(data if size is None else images.resized(data, size), crop, resize)


def _grouped(data: Data, path: Path, group: Sequence[str]) -> Data:
    found = arrays.read_npz(path, list(group)) if path.suffix.lower() == ".npz" else {}
    if missing := [name for name in group if name not in found]:
        raise InputError(
            f"{path} has no column or array {missing[0]!r} for --group. Give a table, a list of files or an NPZ."
        )
    return revised(data, groups={name: grouping(found[name], name, len(data)) for name in group})


def _among(path: Path, files: list[Path]) -> list[Guess]:
    """Says which file of a folder was read."""
    first, *others = (file.name for file in files)
    sentence = f"Of the files in {path}, {first} was read" + (f", and not {listing(others)}." if others else ".")
    return [Guess("files", sentence, "--split", doubtful=bool(others))] if path.is_dir() else []


def load_suite(name: str | PathLike[str], **options: Any) -> Data:
    """As `load_data`, but a run folder stands for its saved failures, whatever other data lies in it."""
    path = Path(name).expanduser()
    file = path if path.name == arrays.FAILURES else path / arrays.FAILURES
    if file.exists():
        # The failures carry their labels and frozen columns, so the flags of the data that they came from are spent.
        spent = ("labels", "label", "freeze", "drop", "group", "text", "inputs")
        kept = {key: value for key, value in options.items() if key not in spent}
        return revised(load_data(file, **kept), name=str(name))
    if (path / "result.json").exists():
        raise InputError(f"{name} is a run that saved no {arrays.FAILURES}. Give the folder of `check` or `generate`.")
    return load_data(name, **options)


def as_data(given: Any) -> Data:
    """Whatever the verbs accept as data."""
    if isinstance(given, Data):
        return given
    if isinstance(given, tuple) and len(given) == 2:
        return Data(*given)
    if isinstance(given, str | PathLike | Dataset | DataLoader):
        return load_data(given)
    raise InputError(
        f"A {type(given).__name__} is not labelled data. Give Data(x, y), a path, a Dataset or a DataLoader."
    )
