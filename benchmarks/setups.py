"""Sound models of images, tables and recordings, with test rows, for the benchmarks that plant faults in the data."""

from dataclasses import dataclass
from functools import cache, partial

import numpy as np

import neurofault as nf
from benchmarks import subjects, zoo
from benchmarks.cases import sources
from benchmarks.cases.networks import mlp, temporal


@dataclass(frozen=True)
class Sound:
    name: str
    kind: str
    model: nf.Model
    x: np.ndarray
    y: np.ndarray

    def data(self, x: np.ndarray | None = None, y: np.ndarray | None = None) -> nf.Data:
        x, y = self.x if x is None else x, self.y if y is None else y
        return nf.Data(x, y, sample_rate=8000 if self.kind == "audio" else None, kind=self.kind)


def _trained(name: str, data: sources.Setup, network: partial, **recipe: float) -> Sound:
    setup = sources.trained(name, data, network, **recipe)
    return Sound(name, data.kind, nf.Model(setup.module, **setup.options), setup.x, setup.y)


@cache
def sound(half: str) -> list[Sound]:
    """Thresholds are set on the `tuning` half, and figures are of the `report` half."""
    turn, (x, y) = ("tuning", "report").index(half), zoo.cifar("test")
    rows = slice(3000 * turn, 3000 * turn + 3000)
    member = next(one for one in zoo.members() if one.name == ("m13", "m27")[turn])
    digits = subjects.data("LeNet-5", rows.stop, rows.start)
    task, classes = (("digit", 10), ("speaker", 6))[turn]
    return [
        Sound(member.name, "image", member.model, x[rows], y[rows]),
        Sound(name := ("MNIST_1", "LeNet-5")[turn], "image", subjects.model(name), digits.x, digits.y),
        _trained(f"binary-{half}", sources.synthetic(2, 40 + turn), partial(mlp, 12, 48, 32, classes=2)),
        _trained(f"grades-{half}", sources.synthetic(6, 50 + turn, 2), partial(mlp, 12, 64, 48, classes=6)),
        _trained(task, sources.speech(task, 1), partial(temporal, 32, 32, 48, classes=classes), epochs=12),
    ]
