"""Which parts of `refit` earn their place.

Each row changes one part or constant of `refit`, and localizes the single faults of the `faults` benchmark on the three
MNIST networks again. One fault is about 1.4 points, so differences of a few points are within chance.
"""

import functools
import multiprocessing
import os
from collections.abc import Iterator
from unittest.mock import patch

import numpy as np
import torch

import neurofault as nf
from benchmarks import subjects
from benchmarks.faults import ROWS, planted
from benchmarks.figures import Figure, Table
from neurofault.lab.faults import SINGLE, Fault
from neurofault.localizers import edits, refit, screen

NETWORKS = ("MNIST_1", "MNIST_3", "LeNet-5")
STARTS = edits.Edit.starts
CHANGES = {
    "nothing changed": patch.dict(screen.INTERVALS),
    "all signs take equal turns": patch.dict(screen.INTERVALS, dict.fromkeys(screen.INTERVALS, 1)),
    **{
        f"`{sign}` supplies only its best neuron": patch.dict(screen.INTERVALS, {sign: 10**6})
        for sign in screen.INTERVALS
    },
    "no discount for a neuron that looks usual": patch.object(refit, "DISCOUNT", 0),
    "no whitening": patch.object(edits, "WIDEST", 0),
    "no rescaled starting points": patch.object(edits.Edit, "starts", lambda edit: STARTS(edit)[:1]),
    "a quarter of the effort": patch.dict(screen.INTERVALS),
    "twice the effort": patch.dict(screen.INTERVALS),
}
EFFORTS = {"a quarter of the effort": 0.25, "twice the effort": 2}


@functools.cache
def faults(name: str) -> list[Fault]:
    return [fault for fault in planted(name, subjects.data(name, ROWS)) if fault.kind in SINGLE]


def trials(change: str, name: str) -> list[tuple[bool, bool, bool, float]]:
    """Per fault: whether it is first, in the top 5 and accused, and the time."""
    torch.set_num_threads(1)
    found = []
    for fault in faults(name):
        with CHANGES[change]:
            ranking = nf.localize(fault.model, subjects.data(name, ROWS), top=5, effort=EFFORTS.get(change, 1))
        hits = [(neuron.layer, neuron.index) in fault.neurons for neuron in ranking.neurons]
        found.append((hits[0], any(hits), hits[0] and ranking.suspect is not None, ranking.seconds))
    return found


def run() -> Iterator[Figure | Table]:
    with multiprocessing.get_context("spawn").Pool(os.cpu_count()) as pool:
        found = {change: pool.starmap_async(trials, [(change, name) for name in NETWORKS]) for change in CHANGES}
        results = {change: np.concatenate(parts.get()) for change, parts in found.items()}
    yield Figure("Single faults", str(len(results["nothing changed"])))
    rows = [["change", "first", "in the top 5", "first and accused", "mean seconds"]]
    for change, own in results.items():
        *shares, seconds = own.mean(0)
        rows.append([change, *(f"{share:.0%}" for share in shares), f"{seconds:.1f}"])
    yield Table(rows)
