"""The data sets and the sound networks that the cases start from."""

import json
import runpy
from dataclasses import replace
from functools import cache, partial

import numpy as np
import soundfile
import torch
from safetensors.torch import load_file
from sklearn import datasets

import neurofault as nf
from benchmarks.cases import networks
from benchmarks.cases.setups import Setup
from benchmarks.cases.training import fit
from benchmarks.subjects import SHARED

ZOO = runpy.run_path(str(SHARED / "zoo/networks.py"))
CIFAR = {"mean": ZOO["MEAN"], "std": ZOO["STD"]}
IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
CAFFE = {"bounds": (0, 255), "mean": (103.939, 116.779, 123.68)}
DIGITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
COLUMNS = ("age", "income", "tenure", "balance", "rate", "visits", "score", "debt", "height", "load", "margin", "delay")


def _split(kind: str, x: np.ndarray, y: np.ndarray, rows: int, seed: int, columns: tuple[str, ...] = ()) -> Setup:
    test, train = np.split(np.random.default_rng(seed).permutation(len(y)), [rows])
    return Setup(kind, x[test], y[test], (x[train], y[train]), columns=columns, train_columns=columns)


def images(name: str, seed: int, rows: int = 2000, bgr: bool = False) -> Setup:
    """A draw of the test rows of MNIST or CIFAR-10, with the first 10,000 training rows."""
    parts = [nf.load_data(SHARED / "data" / name, split=split) for split in ("test", "train")]
    test, train = ((np.array(part.x[:10_000, ..., :: -1 if bgr else 1]), part.y[:10_000]) for part in parts)
    return replace(_split("image", *test, rows, seed), train=train)


def bundled(name: str, rows: int, seed: int) -> Setup:
    table = getattr(datasets, f"load_{name}")()
    return _split("table", table.data, table.target, rows, seed, tuple(map(str, table.feature_names)))


def synthetic(classes: int, seed: int, apart: float = 1.5, shares: list[float] | None = None) -> Setup:
    """A table whose columns differ in scale by powers of ten. Some are skewed, and the large ones are whole numbers."""
    x, y = datasets.make_classification(
        5500, 12, n_informative=8, n_classes=classes, weights=shares, class_sep=apart, random_state=seed
    )
    draw, x = np.random.default_rng(seed), (x - x.mean(0)) / x.std(0)
    x[:, 1::3] = np.exp(x[:, 1::3] / 2)
    scale = 10 ** draw.uniform(-2, 4, 12)
    x = (x + draw.uniform(0.5, 6, 12)) * scale
    return _split("table", np.where(scale > 10, x.round(), x), y, 1500, seed, COLUMNS)


@cache
def speech(task: str, seed: int) -> Setup:
    """The first second of each spoken digit, labelled by `digit` or by `speaker`."""
    files = sorted((SHARED / "data/speech").glob("*/*.wav"))
    x = np.stack([soundfile.read(file, 8000, dtype="float32", fill_value=0)[0] for file in files])
    y = np.unique([file.name.split("_")[task == "speaker"] for file in files], return_inverse=True)[1]
    return _split("audio", x, y, 800, seed)


def scaling(table: Setup, minmax: bool = False) -> dict:
    x = table.train[0]
    mean, std = (x.min(0), np.ptp(x, axis=0)) if minmax else (x.mean(0), x.std(0))
    return {key: [float(f"{v:.6g}") for v in part] for key, part in (("mean", mean), ("std", std + (std == 0)))}


def trained(network: str, data: Setup, model: partial, options: dict | None = None, **recipe: float) -> Setup:
    """A newly trained network. A table is standardised unless `options` says otherwise."""
    options = options or (scaling(data) if data.kind == "table" else {})
    return fit(replace(data, network=network, model=model, options=options, recipe=recipe))


def published(file: str, data: Setup, **options: object) -> Setup:
    return replace(data, network=(SHARED / file).stem, model=SHARED / file, options=options)


def as_given(file: str, data: str, **options: object) -> Setup:
    """A published model of a table, with the data file that came with it."""
    return published(file, Setup("table", np.empty(0), np.empty(0), data_file=SHARED / data), **options)


def zoo(name: str, seed: int) -> Setup:
    truth, data = json.loads((SHARED / "zoo/truth.json").read_text("utf-8"))[name], images("cifar10", seed)
    rows = runpy.run_path(str(SHARED / "zoo/causes.py"))["training_rows"](torch.tensor(data.train[1]), truth)[0]
    module, train = ZOO["stacked"]().eval(), tuple(part[rows.numpy()] for part in data.train)
    module.load_state_dict(load_file(SHARED / f"zoo/{name}.safetensors"))
    data = replace(data, train=train, rare_class=truth.get("class"))
    return replace(data, network=f"zoo-{name}", model=partial(ZOO["stacked"]), module=module, options=CIFAR)


def resnet20(data: Setup) -> Setup:
    module, saved = networks.resnet20(), torch.load(SHARED / "models/resnet20-12fca82f.th", "cpu", weights_only=True)
    module.load_state_dict({key.removeprefix("module."): value for key, value in saved["state_dict"].items()})
    return replace(data, network="resnet20", model=partial(networks.resnet20), module=module.eval(), options=IMAGENET)
