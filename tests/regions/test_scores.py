"""AP against pycocotools, and mean IoU against a slow version."""

import numpy as np
import pytest
import rectangles
import torch
import torch.nn.functional as F
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from rectangles import Segmenter
from support import SHARED, needs_shared
from torch import nn

import neurofault as nf


class Sloppy(nn.Module):
    """Gives each image, which it knows by its sum, boxes near the labelled ones and others at random."""

    def __init__(self, images, seed):
        super().__init__()
        rng = np.random.default_rng(seed)
        self.lists = {}
        for pixels, objects in images:
            near = np.repeat(np.reshape(objects, (-1, 5)), 3, 0).astype(float)
            near[:, 1:] += rng.normal(0, 2, near[:, 1:].shape)
            corners = rng.uniform(0, 40, (4, 2))
            both = np.r_[near, np.c_[rng.integers(0, 3, 4), corners, corners + rng.uniform(3, 30, (4, 2))]]
            self.lists[int(pixels.sum())] = torch.tensor(np.c_[both, rng.random(len(both))], dtype=torch.float32)

    def forward(self, images):
        lists = [self.lists.get(int((255 * image).round().double().sum()), torch.zeros(0, 6)) for image in images]
        return [{"boxes": one[:, 1:5], "labels": one[:, 0].long() + 1, "scores": one[:, 5]} for one in lists]


def by_pycocotools(path, model, images):
    results = []
    for row, (pixels, _) in enumerate(images):
        for label, left, top, right, bottom, score in model.lists[int(pixels.sum())].tolist():
            box = [left, top, right - left, bottom - top]
            results.append({"image_id": 100 + row, "category_id": int(label) + 1, "bbox": box, "score": score})
    truth = COCO(path)
    scoring = COCOeval(truth, truth.loadRes(results), "bbox")
    scoring.evaluate()
    scoring.accumulate()
    scoring.summarize()
    return scoring.stats[0]


@pytest.mark.parametrize("seed", range(3))
def test_ap_equals_that_of_pycocotools_with_crowds_and_empty_images(tmp_path, seed):
    images = rectangles.scenes(25, seed)
    images[3] = (images[3][0], [])
    folder = rectangles.write(tmp_path, images)
    path = rectangles.rewritten(
        folder, "crowds.json", lambda coco: [one.update(iscrowd=1) for one in coco["annotations"][::7]]
    )
    model = Sloppy(images, seed)
    result = nf.inspect(model, path)
    assert result.metric == "AP"
    assert 0.1 < result.score < 0.8
    assert result.score == pytest.approx(by_pycocotools(path, model, images), abs=1e-6)


def test_the_three_formats_give_one_score(tmp_path):
    images = rectangles.scenes(20)
    folder = rectangles.write(tmp_path, images)
    model = nf.Model(Sloppy(images, 0), classes=["background", *rectangles.NAMES])
    expected = by_pycocotools(folder / "instances.json", model.module, images)
    scores = [nf.inspect(model, folder / name).score for name in ("instances.json", "data.yaml")]
    for name in ("instances.json", "data.yaml"):
        (folder / name).unlink()
    assert [*scores, nf.inspect(model, folder).score] == pytest.approx([expected] * 3, abs=1e-6)


class Coarse(Segmenter):
    def forward(self, x):
        return {"out": super().forward(F.avg_pool2d(x, 5, ceil_mode=True)), "aux": x}


def slow_mean_iou(module, folder, mask_folder):
    shared, union, present = np.zeros((3, 4))
    for file in sorted((folder / "images").iterdir()):
        x = torch.tensor(np.array(Image.open(file))).permute(2, 0, 1)[None] / 255
        mask = np.array(Image.open(mask_folder / file.name))
        answer = F.interpolate(module(x)["out"], mask.shape, mode="bilinear")[0].argmax(0).numpy()
        for label in range(4):
            shared[label] += ((mask == label) & (answer == label)).sum()
            union[label] += (((mask == label) | (answer == label)) & (mask != 255)).sum()
            present[label] += (mask == label).sum()
    return (shared / union)[present > 0].mean()


@pytest.mark.parametrize("size", [None, (60, 45)])
def test_mean_iou_equals_a_slow_version_and_leaves_out_what_is_ignored_or_absent(tmp_path, size):
    folder = rectangles.write(tmp_path, rectangles.scenes(12, size=size))
    masks = rectangles.masks_as(folder, tmp_path / "partly", lambda mask: np.where(mask == 2, 255, mask))
    result = nf.inspect(Coarse(), nf.load_data(folder / "images", masks=masks))
    assert result.metric == "mean IoU"
    assert 0.5 < result.score < 0.97
    assert result.score == pytest.approx(slow_mean_iou(Coarse(), folder, masks), abs=1e-4)


@needs_shared
def test_yolox_has_its_published_ap_on_real_photos():
    model = nf.load_model(SHARED / "detection/yolox_nano.onnx", bounds=(0, 255), channels="bgr")
    assert nf.inspect(model, SHARED / "detection/coco80/instances.json").score == pytest.approx(0.313, abs=0.01)
