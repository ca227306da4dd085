"""Faults of detectors and segmenters get their cause, and the printed options cure them."""

import numpy as np
import pytest
import rectangles
import torch
from PIL import Image
from rectangles import Detector, Segmenter, rewritten

import neurofault as nf
from neurofault.core.options import OF_DATA


def first_cause(model, data, **options):
    """The first finding's cause, after a check that its options give a nearly perfect score."""
    result = nf.diagnose(model, data, **options)
    assert len(result.findings) == 1, result
    (finding,) = result.findings
    if finding.cure.options:
        of_data = {name: value for name, value in finding.cure.options.items() if name in OF_DATA}
        of_model = {name: value for name, value in finding.cure.options.items() if name not in OF_DATA}
        cured = nf.inspect(nf.load_model(model, **of_model), nf.load_data(data, **of_data))
        assert cured.score > 0.93
        assert finding.before < finding.after == pytest.approx(cured.score, abs=0.05)
    return finding


def each(change):
    def in_all(coco):
        for one in coco["annotations"]:
            change(one, coco["images"][one["image_id"] - 100])

    return in_all


def boxes_as(convert):
    return each(lambda one, image: one.update(bbox=convert(*one["bbox"], image["width"], image["height"])))


def test_sound_models_get_no_finding(folder):
    for model, data in ((Detector(), folder), (Segmenter(), nf.load_data(folder, masks=folder / "masks"))):
        result = nf.diagnose(model, data)
        assert (result.score, result.findings, result.unexplained, result.notes) == (1, (), False, ())
        assert {"preprocessing", "class-order", "label-format", "labels", "slice"} <= set(result.tested)


@pytest.mark.parametrize(
    ("change", "cause", "options"),
    [
        (boxes_as(lambda x, y, w, h, *_: [x, y, x + w, y + h]), "label-format", {"box_format": "xyxy"}),
        (
            boxes_as(lambda x, y, w, h, a, b: [x / a, y / b, w / a, h / b]),
            "label-format",
            {"box_format": "xywh-shares"},
        ),
        (boxes_as(lambda x, y, w, h, *_: [y, x, h, w]), "label-format", {"box_format": "yxhw"}),
        (each(lambda one, _: one.update(category_id=one["category_id"] - 1)), "class-order", None),
        (each(lambda one, _: one.update(category_id=[0, 1, 3, 2][one["category_id"]])), "class-order", None),
    ],
)
def test_a_convention_of_the_boxes_is_named(folder, request, change, cause, options):
    finding = first_cause(Detector(), nf.load_data(rewritten(folder, f"{request.node.name[-20:]}.json", change)))
    assert finding.cause == cause
    assert options in (None, finding.cure.options)


def letterboxed(boxes, image):
    height, width = image.shape[1:]
    longer = max(height, width)
    return (boxes + torch.tensor([longer - width, longer - height] * 2) / 2) * 640 / longer


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (nf.Model(Detector(), bounds=(0, 255)), {"bounds": (0, 1)}),
        (nf.Model(Detector(), score_threshold=0.96), {"score_threshold": 0.01}),
        (nf.Model(Detector(copies=3)), {"nms": 0.65}),
        (nf.Model(Detector(lambda boxes, _: rectangles.centred(boxes))), {"output_boxes": "cxcywh"}),
        (nf.Model(Detector(letterboxed)), {"output_frame": "letterbox-middle:640"}),
    ],
)
def test_a_fault_before_or_after_the_detector_is_named(folder, model, options):
    finding = first_cause(model, nf.load_data(folder))
    assert (finding.cause, finding.cure.options) == ("preprocessing", options)


def test_a_wrong_scale_and_a_wrong_format_are_both_found(folder):
    path = rewritten(folder, "both.json", boxes_as(lambda x, y, w, h, *_: [x, y, x + w, y + h]))
    result = nf.diagnose(nf.Model(Detector(), bounds=(0, 255)), path)
    assert [finding.cause for finding in result.findings] == ["label-format", "preprocessing"]


def smoothed(mask):
    image = Image.fromarray(mask * 60)
    return image.resize((2 * image.width, 2 * image.height), Image.Resampling.BILINEAR)


@pytest.mark.parametrize(
    ("change", "classes", "cause"),
    [
        (lambda mask: mask + 1, None, "class-order"),
        (lambda mask: mask * 85 // 2, None, "class-order"),
        (lambda mask: np.where(np.arange(len(mask))[:, None] < 4, 99, mask), None, "class-order"),
        (smoothed, ["0", "60", "120", "180"], "label-format"),
    ],
)
def test_a_convention_of_the_masks_is_named(folder, tmp_path, change, classes, cause):
    data = nf.load_data(folder, masks=rectangles.masks_as(folder, tmp_path / "masks", change))
    assert first_cause(nf.Model(Segmenter(), classes=classes), data).cause == cause


def test_wrong_boxes_are_listed_by_kind(tmp_path):
    folder = rectangles.write(tmp_path / "data", rectangles.scenes(80))
    spoilt = {}

    def spoil(coco):
        for number, one in enumerate(coco["annotations"][::4]):
            kind = spoilt[one["image_id"] - 100] = ("missing", "misnamed", "misplaced")[number % 3]
            x, y, width, height = one["bbox"]
            if kind == "missing":
                coco["annotations"].remove(one)
            elif kind == "misnamed":
                one["category_id"] = one["category_id"] % 3 + 1
            else:
                one["bbox"] = [x, y, width, height / 3]

    result = nf.diagnose(Detector(), rewritten(folder, "spoilt.json", spoil), out=tmp_path / "run")
    (finding,) = result.findings
    assert finding.cause == "labels"
    assert set(finding.details["rows"]) <= set(spoilt)
    listed = {(one["row"], one["kind"]) for one in finding.details["doubtful"]}
    assert len(spoilt.items() & listed) >= 0.9 * len(spoilt)
    assert "doubt" in (tmp_path / "run/predictions.csv").read_text().splitlines()[0]


def test_masks_of_other_images_are_named_with_the_image_that_they_fit(tmp_path):
    folder = rectangles.write(tmp_path, rectangles.scenes(30, size=(64, 64)))
    first, second = (folder / f"masks/{row:03}.png" for row in (4, 17))
    contents = first.read_bytes(), second.read_bytes()
    second.write_bytes(contents[0])
    first.write_bytes(contents[1])
    finding = first_cause(Segmenter(), nf.load_data(folder, masks=folder / "masks"))
    assert {(one["file"], one["fits"]) for one in finding.details["doubtful"]} == {
        ("004.png", "017.png"),
        ("017.png", "004.png"),
    }


def test_a_detector_that_misses_tall_objects_has_that_slice(folder):
    def without_tall(boxes, _):
        sizes = boxes[:, 2:] - boxes[:, :2]
        return boxes * (sizes[:, 1:] < 2 * sizes[:, :1])

    result = nf.diagnose(Detector(without_tall), folder)
    assert [finding.cause for finding in result.findings] == ["slice"]
    assert result.findings[0].details["description"].startswith("tall objects")


def stale(module):
    module.norm.running_var *= 12


def loud(module):
    module.hidden.weight.data[4] = torch.tensor([8.0, -4, -4]).view(3, 1, 1)


def dead(module):
    module.norm.bias.data[[0, 1, 3, 4]] -= 50


@pytest.mark.parametrize(
    ("spoil", "cause", "method"),
    [(stale, "batch-norm", "batch-norm"), (loud, "neuron", "neurons"), (dead, "dead-neurons", "revive")],
)
def test_a_fault_in_the_weights_is_named_and_repaired(folder, spoil, cause, method):
    module = Segmenter()
    spoil(module)
    data = nf.load_data(folder, masks=folder / "masks", size=64)
    result = nf.diagnose(module, data, skip="preprocessing")
    assert result.findings[0].cause == cause
    assert f"--method {method}" in result.findings[0].command
    repaired = nf.repair(module, data, method=method)
    assert repaired.improved
    assert repaired.before + 0.2 < repaired.after == pytest.approx(nf.inspect(repaired.model, data).score, abs=0.05)


def test_a_loss_without_a_known_cause_is_unexplained(folder):
    result = nf.diagnose(Detector(lambda boxes, _: boxes + 3), folder, expect=0.9)
    assert (result.findings, result.unexplained) == ((), True)
