"""Images of many sizes with a red, a green and a blue rectangle or fewer, their labels in each format, and models."""

import json

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import nn

NAMES = ("red", "green", "blue")


def scenes(count, seed=0, size=None):
    """For each image: its pixels, and its objects as (class, left, top, right, bottom). No two overlap."""
    rng = np.random.default_rng(seed)
    found = []
    for _ in range(count):
        width, height = size or rng.integers(48, 97, 2).tolist()
        pixels = rng.integers(20, 70, (height, width, 3)).astype(np.uint8)
        objects = []
        for band, label in enumerate(rng.permutation(3).tolist()):
            if rng.random() < 0.8:
                left = band * width // 3 + int(rng.integers(0, 4))
                right = (band + 1) * width // 3 - int(rng.integers(0, 4))
                top = int(rng.integers(0, height // 2))
                bottom = int(rng.integers(top + 14, height + 1))
                pixels[top:bottom, left:right, label] += 150
                objects.append((label, left, top, right, bottom))
        found.append((pixels, objects))
    return found


def write(folder, images):
    """As COCO, YOLO and VOC at once, and with masks."""
    for name in ("images", "labels", "Annotations", "masks"):
        (folder / name).mkdir(parents=True)
    coco = {
        "images": [],
        "annotations": [],
        "categories": [{"id": n + 1, "name": name} for n, name in enumerate(NAMES)],
    }
    for row, (pixels, objects) in enumerate(images):
        height, width, _ = pixels.shape
        stem = f"{row:03}"
        Image.fromarray(pixels).save(folder / f"images/{stem}.png")
        coco["images"].append({"id": 100 + row, "file_name": f"{stem}.png", "width": width, "height": height})
        mask = np.zeros((height, width), np.uint8)
        lines = []
        xml = f"<annotation><filename>{stem}.png</filename><size><width>{width}</width><height>{height}</height></size>"
        for label, left, top, right, bottom in objects:
            box = [left, top, right - left, bottom - top]
            entry = {"id": len(coco["annotations"]) + 1, "image_id": 100 + row, "category_id": label + 1}
            coco["annotations"].append(entry | {"bbox": box, "area": box[2] * box[3], "iscrowd": 0})
            shares = np.divide([(left + right) / 2, (top + bottom) / 2, *box[2:]], [width, height] * 2)
            lines.append(" ".join(map(str, [label, *shares])))
            corners = f"<xmin>{left}</xmin><ymin>{top}</ymin><xmax>{right}</xmax><ymax>{bottom}</ymax>"
            xml += f"<object><name>{NAMES[label]}</name><bndbox>{corners}</bndbox></object>"
            mask[top:bottom, left:right] = label + 1
        (folder / f"labels/{stem}.txt").write_text("\n".join(lines))
        (folder / f"Annotations/{stem}.xml").write_text(f"{xml}</annotation>")
        Image.fromarray(mask).save(folder / f"masks/{stem}.png")
    (folder / "instances.json").write_text(json.dumps(coco))
    (folder / "data.yaml").write_text(f"val: images\nnames: [{', '.join(NAMES)}]\n")
    return folder


def rewritten(folder, name, change):
    """The COCO file, after `change` has been given its content."""
    content = json.loads((folder / "instances.json").read_text())
    change(content)
    (folder / name).write_text(json.dumps(content))
    return folder / name


def masks_as(folder, target, change):
    target.mkdir()
    for file in (folder / "masks").iterdir():
        changed = change(np.asarray(Image.open(file)))
        (changed if isinstance(changed, Image.Image) else Image.fromarray(changed.astype(np.uint8))).save(
            target / file.name
        )
    return target


class Segmenter(nn.Module):
    """A pixel is of a colour that lies 0.3 above the others' mean. Each hidden neuron is there twice."""

    def __init__(self):
        super().__init__()
        self.hidden = nn.Conv2d(3, 6, 1)
        self.norm = nn.BatchNorm2d(6)
        self.head = nn.Conv2d(6, 4, 1)
        self.hidden.weight.data = (1.5 * torch.eye(3) - 0.5).repeat(2, 1)[..., None, None]
        self.hidden.bias.data.fill_(-0.15)
        self.norm.running_mean.fill_(-0.15)
        self.norm.running_var.fill_(0.09)
        self.norm.weight.data.fill_(0.3)
        self.norm.bias.data.fill_(-0.15)
        self.head.weight.data = F.pad(15 * torch.eye(3).repeat(1, 2), (0, 0, 1, 0))[..., None, None]
        self.head.bias.data = torch.tensor([4.5, 0, 0, 0])
        self.eval()

    def forward(self, x):
        return self.head(self.norm(self.hidden(x)).relu())


class Candidates(nn.Module):
    """For each colour: the box around its pixels, and a score. It is sure only of pixels from 0 to 1."""

    def __init__(self):
        super().__init__()
        self.segmenter = Segmenter()

    def forward(self, x):
        shares = self.segmenter(x).softmax(1)[:, 1:]
        marks = (shares > 0.5) & (x.amax(1, keepdim=True) < 1.5) & (x.amin(1, keepdim=True) >= 0)
        edges = []
        for axis in (2, 3):
            used = marks.sum(axis) > 2
            edges += [used.float().argmax(2), used.shape[2] - used.flip(2).float().argmax(2)]
        boxes = torch.stack([edges[0], edges[2], edges[1], edges[3]], 2).float()
        scores = (shares * marks).sum((2, 3)) / (marks.sum((2, 3)) + 20)
        return boxes, scores


class Detector(Candidates):
    """In torchvision's convention. `change` is given the boxes, and the image."""

    def __init__(self, change=lambda boxes, image: boxes, copies=1):
        super().__init__()
        self.change = change
        self.copies = copies

    def forward(self, images):
        found = []
        for image, boxes, scores in zip(images, *super().forward(torch.stack(images)), strict=True):
            labels = (scores > 0.01).nonzero()[:, 0].repeat(self.copies)
            found.append({"boxes": self.change(boxes[labels], image), "labels": labels + 1, "scores": scores[labels]})
        return found


class Dense(Candidates):
    """Returns the candidates as `pack` lays them out. It is given corners and a score for each class."""

    def __init__(self, pack):
        super().__init__()
        self.pack = pack

    def forward(self, x):
        boxes, scores = super().forward(x)
        return self.pack(boxes, scores.diag_embed())


def centred(boxes):
    return torch.cat([(boxes[..., :2] + boxes[..., 2:]) / 2, boxes[..., 2:] - boxes[..., :2]], -1)
