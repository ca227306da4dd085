"""Boxes and masks as users save them."""

import json
import shutil

import numpy as np
import pytest
import rectangles
from PIL import Image
from rectangles import Detector, Segmenter, rewritten

import neurofault as nf

NAMED = nf.Model(Detector(), classes=["background", *rectangles.NAMES])


@pytest.fixture
def few(tmp_path):
    return rectangles.write(tmp_path / "set", rectangles.scenes(6))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"bbox": [1, 2, 3]}, "four finite numbers"),
        ({"bbox": [1, 2, "wide", 4]}, "four finite numbers"),
        ({"bbox": [1, 2, float("nan"), 4]}, "four finite numbers"),
        ({"bbox": [1, 2, -3, 4]}, "negative"),
        ({"bbox": None}, 'no "bbox"'),
        ({"image_id": 7}, "image 7"),
        ({"category_id": 9}, "class 9"),
    ],
)
def test_a_bad_coco_record_is_named_by_its_file_and_id(few, change, message):
    path = rewritten(few, "bad.json", lambda coco: coco["annotations"][4].update(change))
    with pytest.raises(nf.InputError, match=rf"annotation 5 in .*bad\.json.*{message}"):
        nf.load_data(path)


def test_a_lost_image_and_a_repeated_id_are_named(few):
    with pytest.raises(nf.InputError, match="two images have the id 100"):
        nf.load_data(rewritten(few, "twice.json", lambda coco: coco["images"][1].update(id=100)))
    (few / "images/002.png").unlink()
    with pytest.raises(nf.InputError, match=r"image 102 in .*instances\.json is the file 002\.png"):
        nf.load_data(few / "instances.json")


@pytest.mark.parametrize("line", ["0 0.5 0.5 0.2", "red 0.5 0.5 0.2 0.2", "7 0.5 0.5 0.2 0.2", "0 0,5 0,5 0,2 0,2"])
def test_a_bad_yolo_line_is_named(few, line):
    (few / "labels/001.txt").write_text(f"0 0.5 0.5 0.2 0.2\n{line}\n")
    with pytest.raises(nf.InputError, match=r"Line 2 of .*001\.txt"):
        nf.load_data(few / "data.yaml")


def test_a_bad_voc_file_is_named(few):
    for name in ("instances.json", "data.yaml"):
        (few / name).unlink()
    file = few / "Annotations/001.xml"
    file.write_text(file.read_text().replace("ymax>", "y2>"))
    with pytest.raises(nf.InputError, match=r"Object 1 in .*001\.xml"):
        nf.load_data(few)
    file.write_text("<annotation><object>")
    with pytest.raises(nf.InputError, match=r"001\.xml as VOC XML"):
        nf.load_data(few)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_coco_as_windows_and_other_tools_write_it(few, encoding):
    content = json.loads((few / "instances.json").read_text())
    for image in content["images"]:
        image.update(id=f"a{image['id']}", file_name=f"C:\\photos\\{image['file_name']}")
    for one in content["annotations"]:
        one.update(
            image_id=f"a{one['image_id']}", category_id=str(one["category_id"]), bbox=list(map(str, one["bbox"]))
        )
    (few / "annotations").mkdir(exist_ok=True)
    path = few / "annotations/instances_val.json"
    path.write_text(json.dumps(content), encoding)
    assert nf.inspect(NAMED, path).score == 1


def test_yolo_as_roboflow_writes_it_with_outlines_and_windows_lines(few):
    (few / "valid").mkdir()
    for name in ("images", "labels"):
        shutil.move(few / name, few / "valid")
    for file in (few / "valid/labels").iterdir():
        lines = []
        for label, x, y, width, height in np.loadtxt(file, ndmin=2):
            corners = [(x + a * width / 2, y + b * height / 2) for a, b in ((-1, -1), (1, -1), (1, 1), (-1, 1))]
            lines.append(" ".join(map(str, [int(label), *np.ravel(corners)])))
        file.write_text("\r\n".join(lines) + "\r\n\r\n", "utf-8-sig", newline="")
    (few / "data.yaml").write_text("path: /content/set\nval: ../valid/images\nnames: {0: red, 1: green, 2: blue}\n")
    assert nf.inspect(NAMED, few / "data.yaml").score == 1


def test_classes_are_matched_by_name_whatever_their_ids(few):
    def renumber(coco):
        for one in coco["categories"]:
            one.update(id=10 - one["id"], name=one["name"].upper())
        for one in coco["annotations"]:
            one["category_id"] = 10 - one["category_id"]

    assert nf.inspect(NAMED, rewritten(few, "other.json", renumber)).score == 1


def test_boxes_belong_to_the_upright_photo(few):
    file = few / "images/000.png"
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.open(file).transpose(Image.Transpose.ROTATE_90).save(file, exif=exif)
    result = nf.inspect(NAMED, few / "instances.json")
    assert (result.score, result.notes) == (1, ())


def test_an_image_of_another_size_than_its_record_gets_a_note(few):
    path = rewritten(few, "larger.json", lambda coco: coco["images"][2].update(width=500))
    assert "002.png" in nf.inspect(NAMED, path).notes[0]


VOC_COLOURS = np.array([(0, 0, 0), (128, 0, 0), (0, 128, 0), (128, 128, 0)], np.uint8)


def with_palette(mask):
    image = Image.fromarray(mask)
    image.putpalette([9, 9, 9, 200, 0, 0, 0, 200, 0, 0, 0, 200])
    return image


@pytest.mark.parametrize(
    "saved",
    [
        with_palette,
        lambda mask: Image.fromarray(mask).convert("RGBA"),
        lambda mask: Image.fromarray(mask.astype(np.uint16)),
        lambda mask: VOC_COLOURS[mask],
    ],
)
def test_masks_are_read_with_or_without_a_palette(few, saved):
    masks = rectangles.masks_as(few, few / "saved", saved)
    assert nf.inspect(Segmenter(), nf.load_data(few, masks=masks)).score == 1


def test_a_bad_mask_is_named(few):
    Image.new("RGB", (60, 60), (1, 2, 3)).save(few / "masks/001.png")
    with pytest.raises(nf.InputError, match=r"001\.png has the colour \(1, 2, 3\)"):
        nf.load_data(few, masks=few / "masks")
    Image.new("L", (300, 20)).save(few / "masks/001.png")
    with pytest.raises(nf.InputError, match=r"001\.png is 300x20"):
        nf.load_data(few, masks=few / "masks")
    (few / "masks/001.png").unlink()
    with pytest.raises(nf.InputError, match=r"001\.png has no mask"):
        nf.load_data(few, masks=few / "masks")


def test_a_model_and_labels_of_different_kinds_are_refused(few):
    with pytest.raises(nf.InputError, match="give the images with --masks"):
        nf.inspect(Segmenter(), nf.load_data(few, size=64))
    with pytest.raises(nf.InputError, match="task is detection, and the data has no labels for that"):
        nf.inspect(nf.Model(Detector(), task="detection"), nf.load_data(few, masks=few / "masks"))
    with pytest.raises(nf.InputError, match="--ignore is not for labels of detection"):
        nf.load_data(few, ignore=[3])
