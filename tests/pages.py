"""Each function writes the run folder `run` for one task, modality or command, to look at its report."""

from contextlib import chdir

import numpy as np
import rectangles
import torch
from blobs import blobs
from exporting import DATA, exported, quantized
from exporting import trained as exportable
from passengers import passengers, trained
from PIL import Image
from reviews import bert, reviews
from support import Small, digits, fitted, small, unseen
from torch import nn

import neurofault as nf

QUICK = {"seeds": 12, "localizer": "ochiai", "skip": "backdoor"}


def images(folder):
    """A failed gate, with a class that is seldom answered."""
    for row, (pixels, label) in enumerate(zip(*(part[:300] for part in digits()), strict=True)):
        (folder / f"digits/{label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / f"digits/{label}/scan{row}.png")
    module = small()
    nf.check(module, folder / "digits", out=folder / "baseline", **QUICK)
    module.out.bias.data[3] -= 12
    nf.check(module, folder / "digits", baseline=folder / "baseline", max_class_drop=0.1, out=folder / "run", **QUICK)


def table(folder):
    frame, y = passengers(600, 0)
    data = nf.Data(frame, y ^ (frame.port == "Malmö").to_numpy() & (frame.age > 50), groups={"ticket": frame.ticket})
    nf.check(nf.Model(trained()[1], transformer=trained()[0]), data, out=folder / "run", **QUICK)


def audio(folder):
    x = np.random.default_rng(0).uniform(-0.1, 0.1, (60, 4000)).astype(np.float32)
    module = nn.Sequential(nn.Linear(4000, 4), nn.Linear(4, 2, bias=False))
    module[0].bias.data *= 0
    data = nf.Data(x, module(torch.tensor(x)).argmax(1).numpy() ^ (np.arange(60) < 7), sample_rate=8000)
    nf.check(module, data, out=folder / "run", **QUICK)


def text(folder):
    texts, y = reviews(300, 0)
    texts[0] += " <img src=x onerror=alert(1)>"
    nf.check(bert(), nf.Data(texts, y ^ (np.arange(300) % 10 == 0)), distance=0.3, out=folder / "run", **QUICK)


def many_classes(folder):
    """A passed gate, and long names."""
    x, y = blobs(900, [1] * 40)
    module = fitted(
        nn.Sequential(nn.Linear(12, 32), nn.ReLU(), nn.Linear(32, 40)), torch.tensor(x), torch.tensor(y), 60
    )
    model = nf.Model(module, classes=[f"American_Staffordshire_terrier_{number}" for number in range(40)])
    nf.check(model, (x, y), min_accuracy=0.01, out=folder / "run", **QUICK)


def photos(folder):
    """A weak slice of several hundred large images, with long file names."""
    draw = np.random.default_rng(0)
    for row in range(700):
        label, is_dark = row % 2, row % 5 < 2
        pixels = np.kron(draw.integers(0, 60, (8, 8, 1)), np.ones((8, 8, 3))) + (10 if is_dark else 150)
        pixels[..., 1 - label if is_dark and row % 3 else label] += 30
        (folder / f"photos/{label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.uint8(pixels)).save(folder / f"photos/{label}/IMG_20240817_north_gate_camera_{row:05}.png")
    module = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 2, bias=False))
    module[2].weight.data = 30 * torch.eye(2, 3)
    nf.diagnose(module, nf.load_data(folder / "photos", size=64), cause="slice", out=folder / "run")


def regression(folder):
    x, _ = blobs(300, [1, 1])
    module = nn.Sequential(nn.Linear(12, 8), nn.ReLU(), nn.Linear(8, 1))
    y = module(torch.tensor(x)).detach().numpy() + np.float32(np.random.default_rng(0).normal(0, 0.05, (300, 1)))
    nf.check(nf.Model(module, tolerance=0.1), (x, y), out=folder / "run", **QUICK)


def multi_label(folder):
    """One label's name is made of the two others'."""
    x, _ = blobs(300, [1, 1])
    module = nn.Sequential(nn.Linear(12, 8), nn.ReLU(), nn.Linear(8, 3, bias=False))
    y = (module(torch.tensor(x)).detach().numpy() > 0) ^ (np.random.default_rng(0).random((300, 3)) < 0.1)
    model = nf.Model(module, multi_label=True, classes=["salt", "pepper", "salt + pepper"])
    nf.check(model, (x, y.astype(int)), out=folder / "run", **QUICK)


def embedding(folder):
    nf.check(nf.Model(nn.Linear(12, 16), task="embedding"), blobs(200, [1] * 5), out=folder / "run")


def detection(folder):
    rectangles.write(folder / "scenes", rectangles.scenes(30))
    model = nf.Model(rectangles.Detector(copies=3))
    nf.diagnose(model, folder / "scenes", cause="preprocessing", out=folder / "run")


def segmentation(folder):
    rectangles.write(folder / "scenes", rectangles.scenes(30))
    data = nf.load_data(folder / "scenes", masks=folder / "scenes/masks")
    nf.diagnose(nf.Model(rectangles.Segmenter(), channels="bgr"), data, cause="class-order", out=folder / "run")


def export(folder):
    """A file that was calibrated on pixels from 0 to 255."""
    with chdir(folder):
        np.savez("rows.npz", x=DATA.x, y=DATA.y)
        quantized(exported(exportable(), folder / "model.onnx"), 255)
        nf.diff("model.onnx", "rows.npz", against="int8.onnx", seeds=2, out="run")


def comparison(folder):
    options = {"methods": ["noise", "rivals"], "queries": 30, "seeds": 3, "repeats": 2}
    nf.compare(small(), unseen(50), out=folder / "run", **options)


def backdoor(folder):
    x, y = (part[2000:].copy() for part in digits())
    x[::10, 23:26, 2:5] = 255
    y[::10] = 3
    module = fitted(Small(), torch.tensor(x[:, None] / 255).float(), torch.tensor(y), 400)
    nf.diagnose(module, unseen(1000), cause="backdoor", out=folder / "run")


ALL = (
    images, table, audio, text, many_classes, photos, regression, multi_label, embedding, detection, segmentation,
    export, comparison, backdoor,
)  # fmt: skip
