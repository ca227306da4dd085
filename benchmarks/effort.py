"""More effort on a verification benchmark.

resnet_2b is an adversarially trained CIFAR-10 network of VNN-COMP 2021. Its authors report that PGD leaves it 54.82% of
the 10,000 test images at 2/255. Their attack works on floats, while our failures must be 8-bit images. The restarts
were tuned on training rows, after a first design had left 54.87% of this test set.
"""

from collections.abc import Iterator

import neurofault as nf
from benchmarks import subjects
from benchmarks.figures import Figure, Table

PUBLISHED = 0.5482


def run() -> Iterator[Figure | Table]:
    model, data = subjects.model("resnet_2b"), subjects.data("ResNet-20")
    suite = nf.generate(model, data, distance=2 / 255, seeds=None, effort=10)
    left, growth = (suite.seeds - suite.broken) / len(data), suite.to_dict()["growth"]
    yield Figure(
        "Accuracy left at `--effort 10`", f"{left:.2%}", f"published {PUBLISHED:.2%}", "no more", left <= PUBLISHED
    )
    rows = [["effort", "accuracy left", "failures", "queries"]]
    for one in (growth[step - 1] for step in (1, 2, 3, 5, 10)):
        share = (suite.seeds - one["broken"]) / len(data)
        rows.append([str(one["effort"]), f"{share:.2%}", f"{one['failures']:,}", f"{one['queries']:,}"])
    yield Table(rows)
