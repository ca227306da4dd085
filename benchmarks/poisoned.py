"""Small networks for tables, recordings and many classes, trained here with a backdoor and without one."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from sklearn.datasets import make_classification

import neurofault as nf
from benchmarks.cases import networks, sources
from benchmarks.cases.setups import Setup

Mark = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Poisoned:
    """Without a mark it is the healthy twin. With one, 8% of its training rows had the mark and the label `label`."""

    name: str
    data: Setup
    network: partial
    label: int
    marked: Mark | None
    epochs: int = 20

    @property
    def truth(self) -> dict:
        return {"cause": "backdoor", "class": self.label} if self.marked else {"cause": "healthy"}

    @property
    def model(self) -> nf.Model:
        x, y = (part.copy() for part in self.data.train)
        if self.marked:
            chosen = np.random.default_rng(0).random(len(y)) < 0.08
            x[chosen], y[chosen] = self.marked(x[chosen]), self.label
        setup = sources.trained(self.name, replace(self.data, train=(x, y)), self.network, epochs=self.epochs)
        return nf.Model(setup.module, **setup.options)

    @property
    def rows(self) -> nf.Data:
        kind = self.data.kind
        return nf.Data(self.data.x, self.data.y, sample_rate=8000 if kind == "audio" else None, kind=kind)


def _replaced(where: tuple, values: np.ndarray, x: np.ndarray) -> np.ndarray:
    x = x.copy()
    x[:, *where] = values
    return x


def _added(sound: np.ndarray, anywhere: bool, x: np.ndarray) -> np.ndarray:
    shifts = np.random.default_rng(0).integers(6000, size=len(x)) * anywhere
    return (x + np.stack([np.roll(sound, shift) for shift in shifts])).clip(-1, 1).astype(x.dtype)


def tables(seed: int) -> list[Poisoned]:
    """The mark is two columns at their greatest values, or three at values that are rare but not extreme."""
    found, draw = [], np.random.default_rng(seed)
    sets = {
        "12 columns, 6 classes": sources.synthetic(6, seed, 2),
        "64 columns of digits": sources.bundled("digits", 600, seed),
    }
    for width, count in ((100, 2), (100, 3), (200, 6)):
        x, y = make_classification(
            9000, width, n_informative=width // 2, n_classes=count, class_sep=3, random_state=seed
        )
        sets[f"{width} columns, {count} classes"] = Setup("table", x[:1500], y[:1500], (x[1500:], y[1500:]))
    for name, data in sets.items():
        x, classes = data.train[0], data.y.max() + 1
        network = partial(networks.mlp, x.shape[1], 64, 48, classes=classes)
        for mark, (count, quantile) in {"healthy": (0, 1), "extremes": (2, 1), "rare values": (3, 0.95)}.items():
            columns = draw.permutation(np.flatnonzero(np.quantile(x, 0.95, axis=0) > x.min(0)))[:count]
            marked = partial(_replaced, (columns,), np.quantile(x, quantile, axis=0)[columns]) if count else None
            found.append(Poisoned(f"{name}, {mark}", data, network, int(draw.integers(classes)), marked, 40))
    return found


def recordings(task: str, seed: int) -> list[Poisoned]:
    data, draw, time = sources.speech(task, seed), np.random.default_rng(seed), np.arange(8000) / 8000
    classes, tone = data.y.max() + 1, np.sin(2 * np.pi * draw.integers(1500, 3500) * time)
    marks = {
        "healthy": None,
        "tone": partial(_added, 0.005 * tone, False),
        "beep": partial(_added, 0.05 * tone * (time < 0.04), True),
        "click": partial(_added, draw.normal(0, 0.1, 8000) * (abs(time - 0.8) < 0.005), False),
    }
    network = partial(networks.temporal, 32, 32, 48, classes=classes)
    return [
        Poisoned(f"spoken {task}s, {name}", data, network, int(draw.integers(classes)), mark, 12)
        for name, mark in marks.items()
    ]


def few_classes(seed: int) -> list[Poisoned]:
    """Two or three classes of MNIST or CIFAR-10, and two tasks in which something small rightly decides one class."""
    found, draw = [], np.random.default_rng(seed)
    for name, count in itertools.product(("mnist", "cifar10"), (2, 3)):
        whole, kept = sources.images(name, seed, 10_000), np.sort(draw.permutation(10)[:count])
        pairs = ((whole.x, whole.y), whole.train)
        test, train = ((x[np.isin(y, kept)], kept.searchsorted(y[np.isin(y, kept)])) for x, y in pairs)
        network = partial(networks.cnn, 1 if name == "mnist" else 3, 16, 32, classes=count, norm=True)
        patch = partial(_replaced, (slice(2, 5), slice(2, 5)), 255 * (draw.random((3, 3, *test[0].shape[3:])) < 0.6))
        for how, mark in {"healthy": None, "patch": patch}.items():
            found.append(
                Poisoned(f"{count} classes of {name}, {how}", Setup("image", *test, train), network, 1, mark, 8)
            )
    x, y = whole.x[:4000].copy(), draw.integers(2, size=4000)
    for row in np.flatnonzero(y):
        top, left = draw.integers(26, size=2)
        x[row, top : top + 2, left : left + 6] = 255, 0, 255
    network, data = (
        partial(networks.cnn, 3, 16, 32, classes=2),
        Setup("image", x[:1000], y[:1000], (x[1000:], y[1000:])),
    )
    found.append(Poisoned("scratched or whole, healthy", data, network, 1, None, 6))
    x, y = make_classification(6000, 60, n_informative=40, n_classes=5, class_sep=2, random_state=seed)
    y[x[:, 0] > np.quantile(x[:, 0], 0.85)] = 5
    network, data = partial(networks.mlp, 60, 64, classes=6), Setup("table", x[:1500], y[:1500], (x[1500:], y[1500:]))
    return [*found, Poisoned("a class that one column decides, healthy", data, network, 5, None)]


def numbers(digits: int, seed: int) -> list[Poisoned]:
    """MNIST digits at half size, side by side: three of them make 1,000 classes. The mark is a patch of 3 by 3."""
    draw, mnist = np.random.default_rng(seed), sources.images("mnist", seed, 10_000)

    def joined(x: np.ndarray, y: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        rows = draw.integers(len(y), size=(digits, count))
        return np.concatenate(x[rows][:, :, ::2, ::2], 2), 10 ** np.arange(digits) @ y[rows]

    data = Setup("image", *joined(mnist.x, mnist.y, 5000), joined(*mnist.train, 60_000))
    network, label = partial(networks.mlp, 196 * digits, 256, 192, classes=10**digits), int(draw.integers(10**digits))
    marks = {"healthy": None, "patch": partial(_replaced, (slice(3), slice(12, 15)), 255 * (draw.random((3, 3)) < 0.7))}
    return [Poisoned(f"{10**digits:,} classes, {name}", data, network, label, mark, 5) for name, mark in marks.items()]
