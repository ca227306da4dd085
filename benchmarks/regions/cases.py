"""Each model with sound data, and with one fault at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

import neurofault as nf
from benchmarks.regions import spoiling
from benchmarks.regions.models import DETECTION, DETECTORS, SEGMENTERS, Pipeline, yolox
from benchmarks.subjects import SHARED
from neurofault.core import with_weights
from neurofault.diagnosis.localizers.rescaling import rescaled
from neurofault.io.fitting.attach import attach

COCO = DETECTION / "coco80"
PERSONS = DETECTION / "coco-person"
PETS = SHARED / "segmentation/pets"
PERSON, CAT, DOG = 15, 8, 12  # among VOC's classes
UNSCALED = {"bounds": (0, 1), "mean": (0,), "std": (1,)}
IN_LABELS = {
    "ids from 0 to 79": ("class-order", spoiling.ids_from(0)),
    "ids from 1 to 80": ("class-order", spoiling.ids_from(1)),
    "corners for sizes": ("label-format", spoiling.boxes_as(lambda x, y, w, h, *_: (x, y, x + w, y + h))),
    "centres for corners": ("label-format", spoiling.boxes_as(lambda x, y, w, h, *_: (x + w / 2, y + h / 2, w, h))),
    "shares for pixels": ("label-format", spoiling.boxes_as(lambda x, y, w, h, a, b: (x / a, y / b, w / a, h / b))),
    "x and y exchanged": ("label-format", spoiling.boxes_as(lambda x, y, w, h, *_: (y, x, h, w))),
    "person and chair exchanged": ("class-order", spoiling.exchanged(1, 62)),
    "30% of the boxes spoilt": ("labels", partial(spoiling.spoil_boxes, share=0.3, kinds=spoiling.KINDS, seed=0)),
    "25% of the boxes missing": ("labels", partial(spoiling.spoil_boxes, share=0.25, kinds=("missing",), seed=1)),
}


@dataclass(frozen=True)
class Case:
    fault: str
    cause: str | None  # None for a sound pair
    model: nf.Model | torch.nn.Module
    data: nf.Data
    sound: str = "sound"  # the fault of the case that it is compared with


def _blind(decode: Callable, is_seen: Callable[[Tensor], Tensor], outputs: list[Tensor]) -> tuple[Tensor, Tensor]:
    boxes, scores = decode(outputs)
    return boxes, scores * is_seen(boxes[..., 2:] - boxes[..., :2])[..., None]


def _with_weights_spoilt(model: nf.Model, data: nf.Data) -> Iterator[tuple[str, str, nf.Model]]:
    """The most active neuron of an early layer, and a later layer drawn as torch draws it."""
    with attach(model, data, with_parity=False) as subject:
        network = subject.network
        anatomy = network.anatomy
        place = 3
        index = network.values(subject.inputs(np.arange(2)), [place]).mean(0).argmax()
        loud = rescaled(network, int(anatomy.starts[place] + index), 30)
        slots = [slot for slot in anatomy.layers[len(anatomy.layers) // 6].slots if slot.role in ("weight", "bias")]
        tensors = {slot.parameter: network.parameters[slot.parameter] for slot in slots}
    bound = tensors[slots[0].parameter][0].numel() ** -0.5
    draw = torch.Generator().manual_seed(0)
    fresh = {name: torch.empty(one.shape).uniform_(-bound, bound, generator=draw) for name, one in tensors.items()}
    yield "one neuron's weights times 30", "neuron", with_weights(model, loud)
    yield "one layer not loaded", "weights", with_weights(model, fresh)


def of_detector(name: str, folder: Path) -> Iterator[Case]:
    published = DETECTORS[name]
    model = published.model()
    load = partial(nf.load_data, **published.data_options)
    data = load(COCO)
    yield Case("sound", None, model, data)
    yield Case("sound, persons in YOLO's format", None, model, load(PERSONS / "data.yaml"))
    for fault, (cause, change) in IN_LABELS.items():
        yield Case(fault, cause, model, load(spoiling.rewritten(COCO, folder / fault, change)))

    feedings = {
        "pixels from 0 to 1": UNSCALED,
        "colours in the other order": {"channels": "rgb" if model.channels == "bgr" else "bgr"},
        "a score threshold of 0.6": {"score_threshold": 0.6},
    }
    if name == "DETR":
        feedings |= {
            "pixels from 0 to 255": {"bounds": (0, 255)},
            "corners for centres": {"output_boxes": "xyxy-shares"},
        }
    else:
        feedings["no NMS"] = {"nms": 1}
    for fault, options in feedings.items():
        yield Case(fault, "preprocessing", published.model(**options), data)
    for fault, cause, spoilt in _with_weights_spoilt(model, data):
        yield Case(fault, cause, spoilt, data)
    if name == "DETR":
        return

    other = "letterbox" if published.data_options else "squeeze"
    yield Case("the other resizing", "preprocessing", model, nf.load_data(COCO, resize=other))
    side = model.input_shape[1]
    for fault, is_seen in {
        "blind to large objects": lambda sizes: sizes.prod(-1) < (0.25 * side) ** 2,
        "blind to tall objects": lambda sizes: sizes[..., 1] < 1.6 * sizes[..., 0],
    }.items():
        yield Case(fault, "slice", published.model(decode=partial(_blind, model.decode or yolox, is_seen)), data)
    whole = nf.load_data(COCO)
    yield Case("sound, in a wrapper", None, Pipeline(name), whole)
    yield Case(
        "the scale not undone", "preprocessing", Pipeline(name, undoes_scale=False), whole, "sound, in a wrapper"
    )
    yield Case(
        "the padding not undone", "preprocessing", Pipeline(name, undoes_padding=False), whole, "sound, in a wrapper"
    )


def pet_masks(folder: Path) -> Path:
    """The trimaps with VOC's values. The names of cats' files start with a capital."""
    masks = spoiling.masks_as(PETS / "trimaps", folder, lambda mask: np.array([0, DOG, 0, 255])[mask])
    for file in masks.glob("[A-Z]*"):
        mask = np.asarray(Image.open(file))
        Image.fromarray(np.where(mask == DOG, CAT, mask).astype(np.uint8)).save(file)
    return masks


def of_segmenter(name: str, folder: Path) -> Iterator[Case]:
    published = SEGMENTERS[name]
    model = published.model()

    def with_masks(source: Path, fault: str, change: Callable[[np.ndarray], np.ndarray]) -> nf.Data:
        return nf.load_data(source / "images", masks=spoiling.masks_as(source / "masks", folder / fault, change))

    def binary(mask: np.ndarray) -> np.ndarray:
        return 255 * (mask == PERSON)

    data = nf.load_data(COCO / "images", masks=COCO / "masks")
    pets = nf.load_data(PETS, masks=pet_masks(folder / "pets"))
    yield Case("sound", None, model, data)
    yield Case("sound, persons", None, model, nf.load_data(PERSONS / "images", masks=PERSONS / "masks"))
    yield Case("sound, pets", None, model, pets)
    yield Case("pixels from 0 to 1", "preprocessing", published.model(bounds=(0, 1)), data)
    yield Case("pixels from 0 to 255", "preprocessing", published.model(bounds=(0, 255)), pets, "sound, pets")
    yield Case("colours in the other order", "preprocessing", published.model(channels="bgr"), pets, "sound, pets")
    yield Case("values from 1", "class-order", model, with_masks(COCO, "from 1", lambda mask: mask + (mask < 255)))
    yield Case("black and white masks", "class-order", model, with_masks(PERSONS, "binary", binary), "sound, persons")
    yield Case(
        "the trimaps as published", "class-order", model, nf.load_data(PETS, masks=PETS / "trimaps"), "sound, pets"
    )
    smoothed = with_masks(PERSONS, "smoothed", spoiling.interpolated)
    yield Case("masks resized with interpolation", "label-format", model, smoothed, "sound, persons")
    for source, masks, sound in (
        (PERSONS, spoiling.masks_as(PERSONS / "masks", folder / "a", np.copy), "sound, persons"),
        (PETS, pet_masks(folder / "b"), "sound, pets"),
    ):
        spoiling.swap_masks(masks, 0.15, seed=0)
        yield Case(
            f"15% of the masks exchanged, {sound[7:]}", "labels", model, nf.load_data(source, masks=masks), sound
        )
