"""Reads a Pascal VOC folder, with an XML file of boxes for each image."""

from pathlib import Path, PureWindowsPath
from xml.etree import ElementTree

from neurofault.core import Data, Guess, revised
from neurofault.core.annotations import Classes
from neurofault.core.errors import InputError, reading
from neurofault.io.data import media
from neurofault.io.data.folder_contents import visible
from neurofault.io.data.regions.records import Record, four_numbers, size_guesses, with_boxes

OF_LABELS = ("annotations", "xmls", "xml", "labels")
OF_IMAGES = ("jpegimages", "images", "img", "imgs")
SPLITS = {None: ("val", "test"), "test": ("test", "val"), "train": ("train", "trainval")}
CORNERS = ("xmin", "ymin", "xmax", "ymax")


def inner_folders(folder: Path, names: tuple[str, ...]) -> list[Path]:
    """Those of these names, whatever their case, and then the folder itself."""
    return [*(entry for entry in visible(folder) if entry.name.casefold() in names and entry.is_dir()), folder]


def label_files(folder: Path) -> list[Path]:
    """Empty if it is no VOC folder."""
    for inner in inner_folders(folder, OF_LABELS):
        files = [file for file in visible(inner) if file.suffix.lower() == ".xml"]
        if any(b"<annotation" in file.read_bytes().replace(b"\0", b"") for file in files[:3]):
            return files
    return []


def read(folder: Path, split: str | None) -> Data:
    with reading(folder, "a VOC folder"):
        xmls, guesses = _of_split(folder, label_files(folder), split)
        images = [
            file for inner in inner_folders(folder, OF_IMAGES)[::-1] for file in visible(inner) if media.is_image(file)
        ]
    by_name = {name: file for file in images for name in (file.stem, file.name)}
    files = []
    sizes = []
    records = []
    for row, xml in enumerate(xmls):
        with reading(xml, "VOC XML"):
            root = ElementTree.parse(xml).getroot()
        name = PureWindowsPath(root.findtext("filename", "").strip()).name
        file = by_name.get(xml.stem) or by_name.get(name)
        if file is None:
            raise InputError(f"{xml} is for the image {name or xml.stem}, which is not in JPEGImages/ or images/.")
        files.append(file)
        sizes.append((_side(root, "width"), _side(root, "height")))
        records += [
            _record(one, f"Object {number} in {xml}", row) for number, one in enumerate(root.findall("object"), 1)
        ]
    classes = Classes(tuple(sorted({str(record.category) for record in records})))
    data = size_guesses(with_boxes(files, records, classes, "xyxy", folder), sizes, folder)
    return revised(data, guesses=(*guesses, *data.guesses))


def _of_split(folder: Path, xmls: list[Path], split: str | None) -> tuple[list[Path], list[Guess]]:
    lists = (folder / f"ImageSets/Main/{name}.txt" for name in SPLITS[split])
    chosen = next((file for file in lists if file.is_file() and file.stat().st_size), None)
    if chosen is None:
        return xmls, []
    by_stem = {xml.stem: xml for xml in xmls}
    stems = [line.strip() for line in chosen.read_text("utf-8-sig").splitlines() if line.strip()]
    for stem in stems:
        if stem not in by_stem:
            raise InputError(f"{chosen} lists {stem}, and there is no {stem}.xml. Add the file, or take the line out.")
    return [by_stem[stem] for stem in stems], [Guess("files", f"The images that {chosen} lists were read.", "--split")]


def _side(root: ElementTree.Element, name: str) -> int:
    text = root.findtext(f"size/{name}", "").strip().partition(".")[0]
    return int(text) if text.isdecimal() else 0


def _record(element: ElementTree.Element, where: str, row: int) -> Record:
    """As in VOC's own scoring, a difficult object need not be found."""
    name = element.findtext("name", "").strip()
    if not name:
        raise InputError(f"{where} has no name. Correct the record.")
    box = four_numbers([element.findtext(f"bndbox/{corner}") for corner in CORNERS], where)
    return Record(where, row, box, name, ignored=element.findtext("difficult", "").strip() == "1")
