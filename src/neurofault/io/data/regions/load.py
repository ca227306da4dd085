"""Chooses the reader for images with boxes or masks, and applies the options of such data."""

from pathlib import Path

from neurofault.core import Data, Guess, revised, sourced
from neurofault.core.errors import InputError, choose, listing, reading
from neurofault.core.limits import existing
from neurofault.core.options import BOX_FORMATS, OF_ANNOTATIONS, Options, flag
from neurofault.io.data.folder_contents import visible
from neurofault.io.data.regions import coco, mask_files, voc, yolo
from neurofault.io.data.regions.photos import Photos

OWN_OPTIONS = ("pad", *OF_ANNOTATIONS)  # that other data does not take


def read(path: Path, split: str | None, masks: Path | None, limit: int | None) -> Data | None:
    """None if the path holds no such data."""
    if masks is not None:
        return mask_files.read(path, masks, limit)
    with reading(path, "data"):
        if path.is_dir():
            return _read_folder(path, split)
        if coco.holds(path):
            return coco.read(existing(path))
    return yolo.read(existing(path), split) if path.suffix.lower() in yolo.SUFFIXES else None


def _read_folder(folder: Path, split: str | None) -> Data | None:
    entries = visible(folder)
    of_coco = [file for file in entries if coco.FILE_NAMES.fullmatch(file.name) and coco.holds(file)]
    of_yolo = [file for file in entries if file.stem == "data" and file.suffix.lower() in yolo.SUFFIXES]
    if len(of_coco) > 1:
        raise InputError(
            f"{folder} has several COCO files ({listing([file.name for file in of_coco])}). Name one of them."
        )
    for file in (*of_coco, *of_yolo):
        data = coco.read(existing(file)) if file in of_coco else yolo.read(existing(file), split)
        guess = Guess("files", f"The boxes in {file.name} were read.", "DATA")
        return sourced(revised(data, guesses=(guess, *data.guesses)), files=(file, *data.source.files))
    return voc.read(folder, split) if voc.label_files(folder) else None


def with_options(data: Data, options: Options) -> Data:
    """With these options of its framing and its labels. The failures of a suite are framed and labelled already."""
    if data.annotations is None:
        given = [name for name in OWN_OPTIONS if name in options]
        if given:
            raise InputError(
                f"{flag(given[0])} is for images with boxes or masks, and this data has none. Leave it out."
            )
        return data
    photos = data.x
    if not isinstance(photos, Photos):
        return data
    if "crop" in options:
        raise InputError("--crop would cut objects off, so it is not for images with boxes or masks. Leave it out.")
    if "box_format" in options:
        choose(BOX_FORMATS, options["box_format"], "--box-format")
    of_labels = {name: options[name] for name in OF_ANNOTATIONS if name in options}
    if of_labels:
        data = revised(data, annotations=data.annotations.read_with(of_labels))
    if options.keys() & {"size", "resize", "pad"}:
        data = revised(data, x=photos.with_options(options))
    return data
