"""Chooses the reader for data."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

from torch.utils.data import DataLoader, Dataset

from neurofault.core import Data, DataSource, Guess, grouped, head, revised, sourced
from neurofault.core.command import Variable
from neurofault.core.errors import InputError, choose, listing, reading
from neurofault.core.limits import existing
from neurofault.core.options import at_least
from neurofault.core.result import strict
from neurofault.io.data import (
    array_files,
    audio,
    cifar,
    downloads,
    file_lists,
    folders,
    idx,
    images,
    loaders,
    media,
    npz,
)
from neurofault.io.data.regions import load as regions
from neurofault.io.data.tables import cells, features
from neurofault.io.data.tables.table_file import TableOptions
from neurofault.io.data.transformed import ONLY_FOR_FILES, Transform, transformed

SUFFIXES_WITH_LABELS = (*cells.SUFFIXES, ".npz", ".bin", ".tgz")
LEAST_SECONDS = 0.001


@dataclass(frozen=True)
class _DataOptions:
    """The keyword arguments of `load_data`."""

    split: str | None
    limit: int | None
    labels: str | PathLike[str] | None
    label: str | int | None
    sheet: str | None
    encoding: str | None
    freeze: Sequence[str]
    drop: Sequence[str]
    size: int | tuple[int, int] | None
    sample_rate: int | None
    seconds: float | None
    crop: float | None
    resize: str | None
    kind: str | None
    max_value: int | None
    group: Sequence[str]
    text: Sequence[str]
    inputs: Sequence[str]
    masks: str | PathLike[str] | None
    pad: int | None
    box_format: str | None
    ignore: Sequence[int] | None
    smoothed_masks: bool | None

    @property
    def chosen_split(self) -> str:
        return self.split or "test"

    @property
    def table(self) -> TableOptions:
        return TableOptions(
            label=None if self.label is None else str(self.label),
            sheet=self.sheet,
            encoding=self.encoding,
            group=self.group,
            freeze=self.freeze,
            drop=self.drop,
            text=self.text,
        )

    @property
    def decoding(self) -> media.Decoding:
        size = (self.size, self.size) if isinstance(self.size, int) else self.size
        return media.Decoding(size, self.sample_rate, self.seconds)


@dataclass(frozen=True)
class _Location:
    """What lies at the path of the data."""

    path: Path
    label_file: Path | None
    is_folder: bool
    is_table: bool
    array_files: list[Path]  # The NPZ or NPY files of inputs, likeliest first.


def load_data(
    name: str | PathLike[str] | Dataset | DataLoader | Data | tuple[Any, Any],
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
    transform: Transform | None = None,
    masks: str | PathLike[str] | None = None,
    pad: int | None = None,
    box_format: str | None = None,
    ignore: Sequence[int] | None = None,
    smoothed_masks: bool | None = None,
) -> Data:
    """Read labelled data.

    Given data that is loaded already, it returns that data with another size, crop, sample rate, kind or limit.

    Args:
        name: A file, a folder, a name such as "mnist", or a torch Dataset or DataLoader. A COCO JSON file, a YOLO
            data.yaml and a VOC folder give images with boxes.
        split: "test" (the default) or "train", where the data has both.
        limit: Keep only so many of the first rows.
        labels: The file with the labels for an NPY or IDX file, or for a folder without class folders.
        label: The column, array or field that has the labels. Join several columns with commas for multi-label data.
        sheet: The name of a workbook's sheet.
        encoding: The encoding of a CSV file. The default is UTF-8.
        freeze: Columns that a search must not change.
        drop: Columns to leave out, since they are not inputs.
        size: Resize images to this. The default is the model's size.
        sample_rate: Resample audio to this. The default is the model's rate.
        seconds: Cut or pad audio to this length. The default is the model's.
        crop: The share of each side that a centre crop keeps.
        resize: "crop" keeps an image's aspect ratio, and "squeeze" does not. For boxes and masks it is "letterbox",
            "letterbox-middle" or "squeeze".
        kind: "image", "audio", "table" or "array". The default is guessed from the shape.
        max_value: The stored integer that maps to the upper bound. 0 turns scaling off.
        group: Columns or arrays that are not inputs, and by which the score is reported.
        text: The column that has the text, or the two columns of a pair.
        inputs: The arrays of an NPZ file, or the fields of a Dataset's items, for a model with several inputs.
        transform: For image files, a function that takes a PIL image and returns the model's input, as in ImageFolder.
        masks: The folder of PNG masks, which have the names of the images.
        pad: The grey level of a letterbox's padding.
        box_format: How the boxes are written, such as "xyxy" or "cxcywh-shares", if not as the file's format says.
        ignore: Mask values that are not scored.
        smoothed_masks: Ignore the edges in masks that were resized with interpolation.

    Returns:
        The data. Files are read only when their rows are needed.

    Examples:
        >>> len(nf.load_data("demo/digits.npz", limit=300))
        300
    """
    given = _DataOptions(
        split=split,
        limit=limit,
        labels=labels,
        label=label,
        sheet=sheet,
        encoding=encoding,
        freeze=freeze,
        drop=drop,
        size=size,
        sample_rate=sample_rate,
        seconds=seconds,
        crop=crop,
        resize=resize,
        kind=kind,
        max_value=max_value,
        group=group,
        text=text,
        inputs=inputs,
        masks=masks,
        pad=pad,
        box_format=box_format,
        ignore=ignore,
        smoothed_masks=smoothed_masks,
    )
    at_least("limit", limit, 1)
    at_least("sample_rate", sample_rate, 1)
    at_least("seconds", seconds, LEAST_SECONDS)
    choose(folders.SPLITS, given.chosen_split, "--split")
    options = replace(given, group=_as_names(group), text=_as_names(text), inputs=_as_names(inputs))
    if transform and not isinstance(name, str | PathLike):
        raise InputError(ONLY_FOR_FILES)
    if isinstance(name, Dataset | DataLoader):
        return _from_torch(name, options)
    if isinstance(name, Data | tuple):
        return head(_converted(as_data(name), options), limit)
    data = _from_disk(name, options, transform)
    recorded = strict({option: value for option, value in vars(given).items() if value is not None and value != ()})
    if transform:
        recorded["transform"] = Variable("transform")
    return head(sourced(data, options=recorded), limit)


def _as_names(names: Sequence[str]) -> Sequence[str]:
    return [names] if isinstance(names, str) else names


def _from_torch(given: Dataset | DataLoader, options: _DataOptions) -> Data:
    if options.group:
        raise InputError("A Dataset has no columns to group by. Give nf.Data(x, y, groups={...}) instead.")
    root = getattr(loaders.dataset_of(given), "root", None)  # Torchvision's data sets name their folder so.
    files = (Path(root).absolute(),) if isinstance(root, str | Path) else ()
    data = loaders.read(given, options.limit, options.label, options.inputs)
    return _converted(sourced(data, files=files), options)


def _from_disk(name: str | PathLike[str], options: _DataOptions, transform: Transform | None) -> Data:
    path = Path(name).expanduser()
    guesses = []
    if str(name) in downloads.PUBLISHED and not path.exists():
        split = options.chosen_split
        path = downloads.fetch(str(name), split)
        guesses.append(Guess("files", f"The {split} split of the public data set {name} was read.", "--split"))

    location = _locate(path, options)
    _refuse_options_of_other_formats(location, options)
    data, file_guesses = _read(location, options)
    guesses += file_guesses
    if location.label_file and path.suffix.lower() in SUFFIXES_WITH_LABELS:
        sentence = f"{path} holds its own labels, so {location.label_file} was not read."
        guesses.append(Guess("labels", sentence, "--label", doubtful=True))
    if options.group and not data.groups:
        data = _grouped_by_arrays(data, location, options.group)
    if transform and data.annotations:
        raise InputError("A transform would not move the boxes or masks. Give size, resize, mean and std instead.")
    if transform:
        data = transformed(head(data, options.limit), transform)
    data = _converted(data, options)
    source = DataSource(str(name), _input_files(data, location), is_path=True)
    return revised(data, source=source, guesses=(*guesses, *data.guesses))


def _locate(path: Path, options: _DataOptions) -> _Location:
    label_file = None
    if options.labels is not None:
        label_file = existing(Path(options.labels).expanduser())
    with reading(path, "data"):
        return _Location(
            path,
            label_file,
            is_folder=path.is_dir(),
            is_table=path.is_file() and _has_table_suffix(path),
            array_files=array_files.find(path, options.chosen_split),
        )


def _has_table_suffix(path: Path) -> bool:
    return path.suffix.lower() in cells.SUFFIXES


def _is_npz(path: Path) -> bool:
    return path.suffix.lower() == ".npz"


def _refuse_options_of_other_formats(location: _Location, options: _DataOptions) -> None:
    path = location.path
    reads_npz = bool(location.array_files) and _is_npz(location.array_files[0])
    if options.inputs and not reads_npz:
        raise InputError(f"--inputs names arrays, and {path} is not an NPZ file. Leave it out.")
    # A folder may hold a table of its files, and --drop then names columns of that.
    needs_table = options.freeze or options.text or (options.drop and not location.is_folder)
    if needs_table and not location.is_table:
        raise InputError(
            f"--freeze and --drop name columns, as does --text, and {path} is not a table. Leave them out."
        )


def _read(location: _Location, options: _DataOptions) -> tuple[Data, list[Guess]]:
    """The data in the first format that fits, and a guess that names the file if it was chosen within a folder."""
    path = location.path
    label_file = location.label_file
    split = options.chosen_split
    if label_file is None and not (location.array_files and location.is_folder):
        masks = None if options.masks is None else Path(options.masks).expanduser()
        with_regions = regions.read(path, options.split, masks, options.limit)
        if with_regions is not None:
            return with_regions, []
    if location.is_table:
        return _read_table(path, options), []
    labels_are_table = label_file is not None and _has_table_suffix(label_file)
    if location.is_folder and (options.drop or labels_are_table):
        return _read_folder(location, options), []
    if cifar.holds(path):
        return cifar.read(path, split), []
    if location.array_files:
        file = existing(location.array_files[0])
        data = array_files.read(file, split, label_file, options.table.label, options.inputs)
        return data, _chosen_file(location, location.array_files)
    idx_files = idx.find(path, split)
    if idx_files:
        data = idx.read(existing(idx_files[0]), label_file)
        return data, _chosen_file(location, idx_files)
    if location.is_folder:
        return _read_folder(location, options), []
    raise _unknown_format(path)


def _read_table(path: Path, options: _DataOptions) -> Data:
    table = cells.read(path, options.table)
    names_features = options.freeze or options.text
    if not names_features and file_lists.file_columns(table, options.drop):
        return file_lists.read(path.parent, table, options.drop, options.decoding)
    return features.read(table, options.table)


def _read_folder(location: _Location, options: _DataOptions) -> Data:
    if location.label_file is None:
        return folders.read(location.path, options.chosen_split, options.table, options.decoding)
    table = cells.read(location.label_file, options.table)
    return file_lists.read(location.path, table, options.drop, options.decoding)


def _chosen_file(location: _Location, candidates: list[Path]) -> list[Guess]:
    """Says which file of a folder was read."""
    if not location.is_folder:
        return []
    others = [file.name for file in candidates[1:]]
    sentence = f"Of the files in {location.path}, {candidates[0].name} was read"
    if others:
        sentence += f", and not {listing(others)}"
    return [Guess("files", f"{sentence}.", "--split", doubtful=bool(others))]


def _unknown_format(path: Path) -> InputError:
    fault = f"{path} is of no known data format." if path.exists() else f"There is no file or folder {path}."
    return InputError(
        f"{fault} Give NPZ, NPY, IDX, CSV, Excel, Parquet, JSON Lines, a folder of images or audio, "
        "a COCO JSON file, a YOLO data.yaml, a VOC folder, or one of: "
        f"{', '.join(downloads.PUBLISHED)}."
    )


def _grouped_by_arrays(data: Data, location: _Location, names: Sequence[str]) -> Data:
    path = location.array_files[0] if location.array_files else location.path
    stored = npz.read_npz(path, list(names)) if _is_npz(path) else {}
    for name in names:
        if name not in stored:
            raise InputError(
                f"{path} has no column or array {name!r} for --group. Give a table, a list of files or an NPZ."
            )
    return grouped(data, {name: stored[name] for name in names})


def _converted(data: Data, options: _DataOptions) -> Data:
    """The data with the kind, the scale, the sample rate, the size and the framing that the options ask for."""
    data = regions.with_options(data, {name: value for name, value in vars(options).items() if value is not None})
    if data.annotations is not None:
        return data
    if options.kind is not None:
        data = revised(data, kind=options.kind)
    if options.max_value is not None:
        data = revised(data, max_value=options.max_value)
    data = audio.resampled(data, options.sample_rate)
    if data.seeds is not None:  # Saved failures are the model's inputs already.
        return data
    if options.size is not None:
        data = images.resized(data, options.size)
    return images.framed(data, options.crop, options.resize)


def _input_files(data: Data, location: _Location) -> tuple[Path, ...]:
    files = []
    if not location.array_files:  # Of a folder that merely holds some arrays, the rest is no input.
        files.append(location.path)
    if location.label_file is not None:
        files.append(location.label_file)
    files += data.source.files
    files += data.paths
    return tuple(file.absolute() for file in files)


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
