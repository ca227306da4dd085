"""Tells a detector's head from what it returns for a few images."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from neurofault.core import Model
from neurofault.core.errors import InputError
from neurofault.core.options import SHARES
from neurofault.core.tensors import named_tensors, parts, shapes_in_words
from neurofault.tasks.detection.heads import Apart, Columns, DenseHead, Head, ListHead, Own, Yolo
from neurofault.tasks.regions.numbering import Outputs
from neurofault.tasks.regions.vocabularies import COCO, COCO_BY_ID

STRIDES = ((8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32), (16, 32))
ANCHORS = 3  # in each cell of YOLOv5's grids
LARGEST_SHARE = 4  # Boxes whose numbers all stay below this are in shares of the image.
FOLLOWS_CELLS = 0.8  # the correlation of decoded boxes with the cells that they come from
LONGEST_LIST = 1000  # of detections that are final
MASK_NUMBERS = 32  # that follow the scores, in an instance segmenter of Ultralytics

Size = tuple[int, int]  # the width and the height


def recognised(model: Model, result: Any, rows: int, size: Size, data_classes: int) -> Head:
    are_records = isinstance(result, list | tuple) and [isinstance(one, Mapping) for one in result] == [True] * rows
    if are_records and (head := _of_records(named_tensors(result[0]), size)):
        return head
    named = named_tensors(result)
    if model.decode:
        return _own(model, {name: out for name, out in named.items() if out.shape[:1] == (rows,)}, size)
    if {"logits", "pred_boxes"} <= named.keys():
        return _of_queries(model, named, size)
    if model.output is not None and str(model.output) in named:
        named = {str(model.output): named[str(model.output)]}
    of_rows = {name: out for name, out in named.items() if out.shape[:1] == (rows,) and name in _outermost(result)}
    counts = (len(model.classes or ()), data_classes, len(COCO))
    head = _of_lists(model, of_rows, size) or _of_two(of_rows, size) or _of_one(of_rows, size, counts)
    if head is None:
        raise InputError(
            f"For {rows} images the model returns {shapes_in_words(named)}, which is no detector's head that "
            "neurofault knows. Give --decode FILE.py:FUNCTION, with a function that takes the list of these outputs, "
            "and returns boxes of (images, candidates, 4), as corners in the input's pixels, and scores of (images, "
            "candidates, classes). For a segmenter, give the images with --masks."
        )
    return head


def _outermost(result: Any) -> list[str]:
    """The names of the prediction's tensors. Beside those, a module may return a list of its maps for training."""
    if isinstance(result, Tensor):
        return list(named_tensors(result))
    members = parts(result)
    names = [name for name, member in members.items() if isinstance(member, Tensor)]
    return names or [f"{name}.{inner}" for name in list(members)[:1] for inner in _outermost(members[name])]


def _shapes(named: Mapping[str, Tensor], *names: str) -> dict[str, tuple[int, ...]]:
    return {name: tuple(named[name].shape[1:]) for name in names}


def _unit(boxes: Tensor) -> str:
    return SHARES if 0 < boxes.abs().max() < LARGEST_SHARE else ""


def _are_logits(scores: Tensor) -> bool:
    """Probabilities in 8 bits may leave their range by a step."""
    return bool((scores < -0.1).any() or (scores > 1.1).any())


def _is_whole(values: Tensor) -> bool:
    return not values.is_floating_point() or bool((values == values.round()).all())


def _own(model: Model, named: dict[str, Tensor], size: Size) -> Head:
    assert model.decode is not None
    outputs = [out.detach().float().requires_grad_() for out in named.values()]
    errors = []
    for gets in ("gradients", "tensors", "arrays"):
        decode = Own(model.decode, gets)
        try:
            with torch.enable_grad():
                _, scores = decode(outputs)
        except InputError as error:
            errors.append(error)
            continue
        return DenseHead(
            words="boxes that --decode reads",
            box_format="xyxy",
            classes=Outputs(scores.shape[2]),
            size=size,
            needs_nms=True,
            shapes=_shapes(named, *named),
            decode=decode,
        )
    raise errors[1]


def _of_queries(model: Model, named: dict[str, Tensor], size: Size) -> Head:
    """DETR has one more logit than classes, and its successors a sigmoid for each."""
    width = named["logits"].shape[2]
    config = getattr(model.module, "config", None)
    classes = getattr(config, "num_labels", None) or len(model.classes or ()) or width - (width == len(COCO_BY_ID) + 1)
    return DenseHead(
        words="a box for each query, as DETR does",
        box_format=f"cxcywh{SHARES}",
        classes=Outputs(classes),
        size=size,
        shapes=_shapes(named, "pred_boxes", "logits"),
        decode=Apart("softmax" if width > classes else "sigmoid"),
    )


def _of_records(named: dict[str, Tensor], size: Size) -> Head | None:
    columns = _columns({name: out[None] for name, out in named.items()})
    if columns is None:
        return None
    classes = Outputs(None, first=1, by_id=True, usual=COCO_BY_ID)
    words = "boxes, scores and labels for each image, as torchvision's detectors do"
    return ListHead(words=words, box_format="xyxy", classes=classes, size=size, columns=columns)


def _columns(named: dict[str, Tensor]) -> Columns | None:
    """Outputs are told apart by their names, and else by their shapes and types."""
    boxes = next((name for name, out in named.items() if out.ndim == 3 and out.shape[2] in (4, 5, 6)), None)
    if boxes is None:
        return None
    shape = named[boxes].shape
    if shape[2] == 6:
        return (
            Columns(boxes, (boxes, 4), (boxes, 5))
            if shape[1] <= LONGEST_LIST and _is_whole(named[boxes][..., 5])
            else None
        )

    def likeness_to_classes(name: str) -> tuple[bool, bool, bool]:
        is_named = any(word in name.casefold() for word in ("label", "class", "categor")) and "score" not in name
        return is_named, not named[name].is_floating_point(), _is_whole(named[name])

    lists = [name for name, out in named.items() if out.shape in (shape[:2], (*shape[:2], 1)) and name != boxes]
    lists.sort(key=likeness_to_classes, reverse=True)
    count = next((name for name, out in named.items() if out.numel() == len(out) and name not in lists), None)
    if shape[2] == 5 and lists:
        return Columns(boxes, (boxes, 4), (lists[0], None), count)
    return Columns(boxes, (lists[1], None), (lists[0], None), count) if len(lists) > 1 else None


def _of_lists(model: Model, named: dict[str, Tensor], size: Size) -> Head | None:
    columns = _columns(named)
    if columns is None:
        return None
    boxes = named[columns.boxes]
    lengths = {name: 1 for name in (columns.scores[0], columns.classes[0], columns.count) if name}
    head = ListHead(
        words="a list of boxes with scores and classes",
        box_format=f"xyxy{_unit(boxes[..., :4])}",
        classes=Outputs(None),
        size=size,
        columns=columns,
        lengths=lengths | {columns.boxes: boxes.shape[2]},
    )
    if columns.count and model.source.format == "TensorFlow Lite":  # as its own operation for detection writes them
        return replace(head, box_format=f"yxyx{SHARES}", classes=Outputs(None, usual=COCO_BY_ID[1:]))
    return head


def _of_two(named: dict[str, Tensor], size: Size) -> Head | None:
    all_boxes = [name for name, out in named.items() if out.ndim >= 3 and out.shape[2:].numel() == 4]
    all_boxes.sort(key=lambda name: "box" not in name.casefold())
    for boxes in all_boxes:
        alike = [name for name, out in named.items() if out.ndim == 3 and out.shape[:2] == named[boxes].shape[:2]]
        others = [name for name in alike if name != boxes]
        if len(others) == 1:
            scores = named[others[0]]
            return DenseHead(
                words="boxes, and a score for each class",
                box_format=f"xyxy{_unit(named[boxes])}",
                classes=Outputs(scores.shape[2]),
                size=size,
                needs_nms=True,
                shapes=_shapes(named, boxes, others[0]),
                decode=Apart("sigmoid" if _are_logits(scores) else "none"),
            )
    return None


def _cells(size: Size, count: int) -> Tensor | None:
    """(count, 3): the column, the line and the stride of each cell, if usual grids have so many."""
    for strides in STRIDES:
        grids = []
        for stride in strides:
            columns, lines = (torch.arange(math.ceil(side / stride)) for side in size)
            grids.append(torch.cartesian_prod(lines, columns, torch.tensor([stride]))[:, [1, 0, 2]])
        if sum(map(len, grids)) == count:
            return torch.cat(grids).float()
    return None


def _of_one(named: dict[str, Tensor], size: Size, class_counts: tuple[int, ...]) -> Head | None:
    """The heads of the YOLO family. `class_counts` are the numbers of classes that it may have, the likeliest first."""
    names = [name for name, out in named.items() if out.ndim == 3 and min(out.shape[1:]) > 4]
    if len(names) != 1:
        return None
    out = named[names[0]].float().cpu()
    cells = _cells(size, out.shape[2])
    boxes_last = cells is not None or (out.shape[2] > out.shape[1] and _cells(size, out.shape[1]) is None)
    if boxes_last:
        out = out.transpose(1, 2)
    _, count, width = out.shape
    cells = _cells(size, count)
    has_masks = any(other.shape[1:2] == (MASK_NUMBERS,) and other.ndim == 4 for other in named.values())
    scores = width - 4 - MASK_NUMBERS * has_masks

    is_decoded = True
    if cells is not None:
        centres = (cells[:, 0] + 0.5) * cells[:, 2]
        is_decoded = not torch.corrcoef(torch.stack([out[0, :, 0], centres]))[0, 1].nan_to_num(0) < FOLLOWS_CELLS
    has_anchors = count % ANCHORS == 0 and _cells(size, count // ANCHORS) is not None
    has_objectness = not boxes_last and scores > 1
    if has_objectness and is_decoded and not has_anchors:
        known = next((classes for classes in class_counts if classes in (scores, scores - 1)), scores - 1)
        has_objectness = known != scores
    classes = scores - has_objectness
    decode = Yolo(
        classes, has_objectness, boxes_last, _are_logits(out[..., 4 : 4 + scores]), None if is_decoded else cells
    )
    family = "YOLOv5" if has_objectness else "YOLOv8"
    return DenseHead(
        words=f"{count:,} boxes, as {family if is_decoded else 'YOLOX'} does",
        box_format=f"cxcywh{_unit(out[..., :4]) if is_decoded else ''}",
        classes=Outputs(classes),
        size=size,
        needs_nms=True,
        shapes=_shapes(named, names[0]),
        decode=decode,
    )
