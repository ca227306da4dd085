"""CLEVER against ART's.

L2 scores of five LeNet-5 seeds within a radius of 5, three runs each. Ours takes 20 batches of 64 fresh points. ART
draws its 20 batches from one pool, which is set to hold as many distinct points: 1,280. A seed agrees if the two means
lie within the sum of the two ranges over the runs.
"""

from collections.abc import Iterator

import numpy as np
from art.metrics import clever_u

import neurofault as nf
from benchmarks import peers, subjects
from benchmarks.figures import Figure, Table, timed
from benchmarks.generation import seeds


def run() -> Iterator[Figure | Table]:
    model, data = subjects.model("LeNet-5"), seeds("LeNet-5", 5)
    x = subjects.as_tensor(data.x)
    peer = peers.classifier(model, x)

    def own(seed: int) -> list[float]:
        return nf.robustness(model, data, metric="clever", seed=seed).metrics["clever"]["scores"]

    def other() -> list[float]:
        return [clever_u(peer, one, 20, 64, 5.0, 2, pool_factor=20, verbose=False) for one in x.numpy()]

    own(0)  # imports
    ours, fast = timed(lambda: np.array([own(seed) for seed in range(3)]))
    theirs, slow = timed(lambda: np.array([other() for _ in range(3)]))
    agree = np.abs(ours.mean(0) - theirs.mean(0)) <= np.ptp(ours, axis=0) + np.ptp(theirs, axis=0)
    yield Figure("Seeds that agree", f"{agree.sum()} of 5", "", "all", agree.all())
    time = f"{fast / 15:.2f} s, {slow / fast:.1f}x faster"
    yield Figure("Time for a seed", time, f"ART {slow / 15:.2f} s", "≥ 3x", slow >= 3 * fast)
    rows = [
        [name, *(f"{min(runs):.2f} to {max(runs):.2f}" for runs in found.T)]
        for name, found in (("ours", ours), ("ART", theirs))
    ]
    yield Table([["score of seed", *"12345"], *rows])
