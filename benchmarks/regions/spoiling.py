"""Writes labels again with a fault in them. Each function returns the rows that it has spoilt, where that is a few."""

import json
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image

KINDS = ("missing", "spare", "misplaced", "misnamed")
Change = Callable[[dict, dict], object]  # changes an annotation, given its image


def rewritten(source: Path, folder: Path, change: Callable[[dict], object]) -> Path:
    content = json.loads((source / "instances.json").read_text("utf-8"))
    change(content)
    folder.mkdir(parents=True)
    (folder / "images").symlink_to(source.absolute() / "images")
    (folder / "instances.json").write_text(json.dumps(content), "utf-8")
    return folder / "instances.json"


def each(change: Change) -> Callable[[dict], None]:
    def in_all(content: dict) -> None:
        images = {image["id"]: image for image in content["images"]}
        for annotation in content["annotations"]:
            change(annotation, images[annotation["image_id"]])

    return in_all


def boxes_as(convert: Callable[..., tuple]) -> Callable[[dict], None]:
    """`convert` gets x, y, width and height, and then the image's width and height."""
    return each(lambda one, image: one.update(bbox=convert(*one["bbox"], image["width"], image["height"])))


def ids_from(first: int) -> Callable[[dict], None]:
    """The objects get their classes' places in the list, and the list keeps its ids."""

    def renumber(content: dict) -> None:
        places = {category["id"]: place for place, category in enumerate(content["categories"], first)}
        each(lambda one, _: one.update(category_id=places[one["category_id"]]))(content)

    return renumber


def exchanged(first: int, second: int) -> Callable[[dict], None]:
    other = {first: second, second: first}
    return each(lambda one, _: one.update(category_id=other.get(one["category_id"], one["category_id"])))


def spoil_boxes(content: dict, share: float, kinds: tuple[str, ...], seed: int) -> set[int]:
    rng = np.random.default_rng(seed)
    rows = {image["id"]: row for row, image in enumerate(content["images"])}
    annotations = [one for one in content["annotations"] if not one["iscrowd"]]
    classes = sorted({one["category_id"] for one in annotations})
    spoilt = set()
    for number, place in enumerate(rng.permutation(len(annotations))[: round(share * len(annotations))]):
        annotation = annotations[place]
        image = content["images"][rows[annotation["image_id"]]]
        spoilt.add(rows[annotation["image_id"]])
        x, y, width, height = annotation["bbox"]
        kind = kinds[number % len(kinds)]
        if kind == "missing":
            content["annotations"].remove(annotation)
        elif kind == "spare":
            corner = rng.random(2) * (image["width"] - width, image["height"] - height)
            content["annotations"].append(annotation | {"bbox": [*corner, width, height], "id": -1 - number})
        elif kind == "misplaced":
            across, down = rng.choice((-1, 1), 2) * rng.uniform(0.25, 0.45, 2)
            x, y = np.clip(
                (x + across * width, y + down * height), 0, (image["width"] - width, image["height"] - height)
            )
            annotation["bbox"] = [x, y, width, height]
        else:
            annotation["category_id"] = int(
                rng.choice([one for one in classes if one != annotation["category_id"]] or [0])
            )
    return spoilt


def masks_as(source: Path, folder: Path, change: Callable[[np.ndarray], np.ndarray]) -> Path:
    (folder / "masks").mkdir(parents=True)
    for file in source.iterdir():
        Image.fromarray(change(np.asarray(Image.open(file))).astype(np.uint8)).save(folder / "masks" / file.name)
    return folder / "masks"


def interpolated(mask: np.ndarray) -> np.ndarray:
    image = Image.fromarray(mask)
    return np.asarray(image.resize((image.width // 2, image.height // 2), Image.Resampling.BILINEAR))


def swap_masks(folder: Path, share: float, seed: int) -> set[int]:
    """Each of some images gets the mask of the next of them, at its own size."""
    files = sorted(folder.iterdir())
    rows = np.random.default_rng(seed).permutation(len(files))[: round(share * len(files))].tolist()
    masks = [Image.fromarray(np.asarray(Image.open(files[row]))) for row in rows]
    for row, own, other in zip(rows, masks, masks[1:] + masks[:1], strict=True):
        other.resize(own.size, Image.Resampling.NEAREST).save(files[row])
    return set(rows)
