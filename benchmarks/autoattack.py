"""What AutoAttack breaks that `rivals` leaves.

`rivals` searches the first 500 seeds of resnet_2b at 2/255. The seeds that `--effort 10` leaves unbroken go to the
standard AutoAttack of Croce and Hein, in its authors' own code: APGD, targeted APGD, targeted FAB and Square. It works
on floats, so its inputs are also rounded to 8 bits and judged again.
"""

from collections.abc import Iterator

import numpy as np
import torch
from pyautoattack import AutoAttack

import neurofault as nf
from benchmarks import subjects
from benchmarks.figures import Figure

SEEDS, DISTANCE = 500, 2 / 255


def run() -> Iterator[Figure]:
    model, data = subjects.model("resnet_2b"), subjects.data("ResNet-20", 2 * SEEDS)
    seeds = np.flatnonzero(subjects.predictions(model, data.x) == data.y)[:SEEDS]
    usual, suite = (nf.generate(model, data, distance=DISTANCE, seeds=SEEDS, effort=effort) for effort in (1, 10))
    ours, beside = (f"{one.broken}, in {one.seconds:.0f} s" for one in (suite, usual))
    yield Figure(f"Of {SEEDS} seeds, those broken at `--effort 10`", ours, f"by default {beside}")

    left, bare = np.setdiff1d(seeds, suite.source), subjects.Bare(model)
    x, y = subjects.as_tensor(data.x[left]).contiguous(), torch.tensor(data.y[left])
    found, _ = AutoAttack(bare, eps=DISTANCE, seed=0).run_standard_evaluation(x, y)
    broken, stored = (int((bare(one).argmax(1) != y).sum()) for one in (found, (found * 255).round() / 255))
    what = f"Of the other {len(left)}, those that AutoAttack breaks"
    yield Figure(what, str(broken), f"{stored} after rounding", "none", not broken)
