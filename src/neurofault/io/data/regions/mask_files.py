"""Reads a folder of images, and a folder of masks of the same names."""

from pathlib import Path

import numpy as np

from neurofault.core import Data, Guess, sourced
from neurofault.core.annotations import Masks
from neurofault.core.errors import InputError, reading
from neurofault.core.masks import Runs
from neurofault.io.data import media
from neurofault.io.data.folder_contents import skipped, walk
from neurofault.io.data.image_files import open_image
from neurofault.io.data.regions import voc
from neurofault.io.data.regions.photos import Photos
from neurofault.io.data.regions.records import as_data, is_stray

LOSSLESS = (".png", ".bmp", ".gif", ".tif", ".tiff")
NAME_FILES = ("mask_classes.txt", "classes.txt", "class_names.txt")  # line n names the value n - 1
ENDING = "_mask"  # that a mask's name may have after its image's
LARGEST_VALUE = 2**16 - 1
SAME_SHAPE = 0.03  # by which the aspect ratios of a mask and its image may differ


def read(folder: Path, mask_folder: Path, limit: int | None) -> Data:
    for path in (folder, mask_folder):
        if not path.is_dir():
            raise InputError(
                f"There is no folder {path}. With --masks, DATA is a folder of images, and --masks one of PNG files."
            )
    with reading(folder, "a folder"):
        pairs, guesses = _paired(voc.inner_folders(folder, voc.OF_IMAGES)[0], mask_folder)
    pairs = pairs[:limit]
    stored = [Runs.of(_values(mask)) for _, mask in pairs]
    masks = Masks(stored, _names(mask_folder, stored))
    data = as_data([image for image, _ in pairs], masks, [np.r_[one.ends, one.values] for one in stored], guesses)
    assert isinstance(data.x, Photos)
    for (image, mask), (width, height), runs in zip(pairs, data.x.sides.tolist(), stored, strict=True):
        is_square = runs.shape[0] == runs.shape[1]  # as when it was squeezed to a model's size
        if not is_square and abs(runs.shape[1] * height / (runs.shape[0] * width) - 1) > SAME_SHAPE:
            raise InputError(
                f"The mask {mask} is {runs.shape[1]}x{runs.shape[0]}, and its image {image.name} is {width}x{height} "
                "once it is upright. A mask must cover the whole of its image. Check that the two belong together."
            )
    return sourced(data, files=(mask_folder,))


def _paired(folder: Path, mask_folder: Path) -> tuple[list[tuple[Path, Path]], list[Guess]]:
    def by_name(root: Path, files: list[Path]) -> dict[Path, Path]:
        return {file.relative_to(root).with_name(file.stem.removesuffix(ENDING)): file for file in files}

    mask_files = [file for file in walk(mask_folder) if file.suffix.lower() in LOSSLESS]
    if not mask_files:
        raise InputError(f"{mask_folder} holds no PNG file. Save the masks as PNG, since JPEG changes their values.")
    if folder.resolve() == mask_folder.resolve():
        mask_files = [file for file in mask_files if file.stem.endswith(ENDING)] or mask_files
    taken = {file.resolve() for file in mask_files}
    masks = by_name(mask_folder, mask_files)
    images = by_name(folder, [file for file in walk(folder) if media.is_image(file) and file.resolve() not in taken])
    pairs = [(image, masks[name]) for name, image in images.items() if name in masks]
    alone = [image for name, image in images.items() if name not in masks]
    if not images:
        raise InputError(f"{folder} holds no image. Give the folder of the images as DATA.")
    if not pairs or is_stray(len(alone), len(images)):
        raise InputError(
            f"The image {alone[0]} has no mask {alone[0].stem}.png in {mask_folder}. Add it, or take the image out."
        )
    spare = [mask for name, mask in masks.items() if name not in images]
    guesses = skipped(folder, alone, "for having no mask", doubtful=True)
    return pairs, guesses + skipped(mask_folder, spare, "for having no image", doubtful=True)


def _values(file: Path) -> np.ndarray:
    """A palette's places are the classes, whatever its colours."""
    with reading(file, "a mask"), open_image(file) as image:
        values = np.asarray(image)
    if values.ndim == 3:
        values = _of_colours(values[..., :3] if values.shape[2] > 2 else values[..., :1], file)
    if values.dtype.kind == "f" or values.min() < 0 or values.max() > LARGEST_VALUE:
        raise InputError(
            f"The mask {file} has values from {values.min()} to {values.max()}. "
            f"It needs whole numbers from 0 to {LARGEST_VALUE:,}."
        )
    return values.astype(np.uint16 if values.itemsize > 1 else np.uint8)


def _of_colours(pixels: np.ndarray, file: Path) -> np.ndarray:
    """Grey levels are classes themselves. Colours are those of Pascal VOC, which spreads a class's bits over them."""
    if (pixels == pixels[..., :1]).all():
        return pixels[..., 0]
    bits = [(pixels[..., place % 3] >> (7 - place // 3) & 1) << place for place in range(8)]
    is_other = (pixels & np.array([0x1F, 0x1F, 0x3F], np.uint8)).any(2)
    if is_other.any():
        raise InputError(
            f"The mask {file} has the colour {tuple(pixels[is_other][0].tolist())}, which is none of Pascal VOC's. "
            "Save the masks with a class's number in each pixel, in one channel or with a palette."
        )
    return np.bitwise_or.reduce(bits)


def _names(mask_folder: Path, stored: list[Runs]) -> dict[int, str]:
    """A file of a general name may be that of the boxes' classes, so it counts only if it names every value."""
    values = {value for one in stored for value in np.unique(one.values).tolist()} - {255}
    for file in (folder / name for name in NAME_FILES for folder in (mask_folder, mask_folder.absolute().parent)):
        if not file.is_file():
            continue
        with reading(file, "a list of classes"):
            names = [line.strip() for line in file.read_text("utf-8-sig").strip().splitlines()]
        if file.name == NAME_FILES[0] or max(values, default=0) < len(names):
            return dict(enumerate(names))
    return {}
