"""Faults in the data, as the rows grow.

`diagnose --cause shortcut,labels,slice --out`, from start to exit, on MNIST_1. The rows are MNIST's training images,
drawn with noise added. A twentieth have a wrong label, and a tenth are darkened.
"""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks import subjects
from benchmarks.commands import command
from benchmarks.figures import Figure


def run() -> Iterator[Figure]:
    source, draw = subjects.data("MNIST_1", split="train"), np.random.default_rng(0)
    model = subjects.SHARED / "models/keras/mnist_test_model_5_30_leaky_relu.json"
    for count in (10_000, 30_000, 100_000):
        rows = draw.integers(len(source), size=count)
        x = np.maximum(source.x[rows], draw.integers(8, size=(count, 28, 28), dtype=np.uint8))
        x[draw.random(count) < 0.1] //= 12
        y = np.where(draw.random(count) < 0.05, draw.integers(10, size=count), source.y[rows])
        with tempfile.TemporaryDirectory() as folder:
            np.savez(data := Path(folder, "rows.npz"), x=x, y=y)
            ran = command("diagnose", model, data, "--cause", "shortcut,labels,slice", "--out", Path(folder, "run"))
        found = ", ".join(dict.fromkeys(one["cause"] for one in ran.result["findings"]))
        figures = f"{ran.seconds:.0f} s, of which {ran.result['seconds']:.0f} s of work; {ran.peak:.2f} GB"
        yield Figure(f"{count:,} rows", figures, f"found: {found}")
