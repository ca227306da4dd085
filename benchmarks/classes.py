"""`check` as the number of classes grows.

From start to exit, with the report. The model is an MLP with 64 inputs and 128 hidden neurons. Each class is a random
point, and each row is its class's point with noise, so that the model gets most rows right.
"""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from benchmarks.commands import command
from benchmarks.figures import Figure

SOURCE = """from torch import nn

def net():
    return nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, {classes}))
"""
CASES = ((10, 4000), (200, 4000), (2000, 4000), (20000, 4000), (20000, 20000))


def write(folder: Path, classes: int, rows: int) -> list[object]:
    """The model picks the nearest point, so it needs no training. Returns the arguments that name the files."""
    torch.manual_seed(0)
    points, turn = torch.nn.functional.normalize(torch.randn(classes, 64)), torch.linalg.qr(torch.randn(64, 64)).Q
    first, y = torch.cat([turn, -turn]), torch.randperm(rows) * max(classes // rows, 1) % classes
    x = (0.5 + 0.5 * (points[y] + torch.randn(rows, 64) / (1.3 + (2 * np.log(classes)) ** 0.5))).clamp(0, 1)
    weights = {"0.weight": first, "0.bias": -first.sum(1) / 2, "2.weight": 60 * points @ first.T}
    torch.save(weights | {"2.bias": torch.zeros(classes)}, folder / "net.pt")
    np.savez(folder / "data.npz", x=x, y=y)
    (folder / "net.py").write_text(SOURCE.format(classes=classes))
    return [f"{folder / 'net.py'}:net", folder / "data.npz", "--weights", folder / "net.pt"]


def run() -> Iterator[Figure]:
    for classes, rows in CASES:
        with tempfile.TemporaryDirectory() as folder:
            ran = command("check", *write(Path(folder), classes, rows), "--out", Path(folder, "run"))
        what = f"{classes:,} classes, {rows:,} rows, {ran.result['accuracy']:.0%} right"
        ours, met = f"{ran.seconds:.0f} s, {ran.peak:.1f} GB", ran.seconds <= 120 and ran.peak <= 2
        yield Figure(what, ours, "", "≤ 120 s, ≤ 2 GB", met)
