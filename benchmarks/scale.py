"""More data, and more workers.

Whole commands on ResNet-20 and CIFAR-10 images, repeated as often as needed. Time is that of the work, without imports.
Memory is the peak of resident memory, without mapped files, sampled every 20 ms. Workers have one thread each.
"""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from benchmarks import subjects
from benchmarks.commands import Ran, command
from benchmarks.figures import Figure


def tenfold(what: str, small: Ran, large: Ran) -> Iterator[Figure]:
    before, after = small.result["seconds"], large.result["seconds"]
    yield Figure(
        f"{what}: time", f"{after:.1f} s, {after / before:.1f}x", f"{before:.1f} s", "≤ 11x", after <= 11 * before
    )
    ours = f"{large.peak:.2f} GB, {large.peak / small.peak:.2f}x"
    yield Figure("memory", ours, f"{small.peak:.2f} GB", "≤ 1.3x", large.peak <= 1.3 * small.peak)


def in_folder(folder: Path) -> Iterator[Figure]:
    data = subjects.data("ResNet-20")
    torch.save(subjects.model("ResNet-20").module, folder / "model.pt")
    scaling = [f"--{name}={','.join(map(str, values))}" for name, values in subjects.IMAGENET.items()]

    def run(verb: str, name: str, *options: object) -> Ran:
        return command(verb, folder / "model.pt", folder / name, "--trust", *scaling, *options)

    def ranked(name: str, *options: object) -> Ran:
        return run("localize", name, "--method", "ochiai", *options)

    for count in (1, 10):
        np.save(folder / f"x{count}.npy", np.tile(data.x, (count, 1, 1, 1)))
        np.save(folder / f"y{count}.npy", np.tile(data.y, count))
        for row in range(2000 * count):
            file = folder / f"files{count}/{data.y[row % 10_000]}/{row}.png"
            file.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(data.x[row % 10_000]).save(file)
    arrays = [ranked(f"x{count}.npy", "--labels", folder / f"y{count}.npy") for count in (1, 10)]
    yield from tenfold("Spectrum of 100,000 rows of NPY, beside 10,000", *arrays)
    yield from tenfold("Spectrum of 20,000 image files, beside 2,000", ranked("files1"), ranked("files10"))
    searches = [run("generate", "files1", "--distance", "8/255", "--seeds", count) for count in (64, 640)]
    yield from tenfold("`rivals` on 640 seeds, beside 64", *searches)

    one, two = (run("generate", "files1", "--seeds", 800, "--workers", count).result for count in (1, 2))
    same = all(one[key] == two[key] for key in ("broken", "failures", "queries", "synthesized"))
    gain = one["seconds"] / two["seconds"]
    ours = f"{two['seconds']:.0f} s, {gain:.2f}x faster, {'same' if same else 'another'} result"
    yield Figure(
        "`rivals` on 800 seeds with two workers", ours, f"one: {one['seconds']:.0f} s", "≥ 1.7x", same and gain >= 1.7
    )


def run() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as folder:
        yield from in_folder(Path(folder))
