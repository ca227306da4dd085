"""Which parts of `refit` earn their place.

Each row changes one part or constant of `refit`, and localizes the single faults of the `faults` benchmark on the three
MNIST networks again. One fault is about 1.4 points, so differences of a few points are within chance. Without refits,
the ranking is the order in which the signs supply their candidates, and no neuron can be accused.
"""

import functools
import time
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from unittest.mock import patch

import numpy as np
import torch

import neurofault as nf
from benchmarks import subjects
from benchmarks.faults import ROWS, planted
from benchmarks.figures import Figure, Table
from neurofault.diagnosis.localizers import edits, refit, screen
from neurofault.diagnosis.planted import SINGLE, Fault

NETWORKS = ("MNIST_1", "MNIST_3", "LeNet-5")
STARTS = edits.Edit.starts
IN_TURN = screen.in_turn
CHANGES = {
    "nothing changed": nullcontext(),
    "no signs from the weights' gradients": patch.object(screen, "in_turn", lambda ranks: IN_TURN(by_gates(ranks))),
    "no discount for a neuron that looks usual": patch.object(refit, "DISCOUNT", 0),
    "no whitening": patch.object(edits, "WIDEST", 0),
    "no rescaled starting points": patch.object(edits.Edit, "starts", lambda edit: STARTS(edit)[:1]),
    "a quarter of the effort": nullcontext(),
}
EFFORTS = {"a quarter of the effort": 0.25}
SCREEN = "no refits: the signs alone"


def by_gates(ranks: dict) -> dict:
    return {sign: places for sign, places in ranks.items() if sign not in ("coherence", "misalignment")}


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


def screened(name: str) -> list[tuple[bool, bool, bool, float]]:
    torch.set_num_threads(1)
    found = []
    for fault in faults(name):
        with patch.object(refit, "_edits", side_effect=InterruptedError) as stop, suppress(InterruptedError):
            started = time.perf_counter()
            nf.localize(fault.model, subjects.data(name, ROWS), top=5)
        network, numbers, _ = stop.call_args.args
        hits = [(layer.name, index) in fault.neurons for layer, index in map(network.anatomy.locate, numbers[:5])]
        found.append((hits[0], any(hits), False, time.perf_counter() - started))
    return found


def run() -> Iterator[Figure | Table]:
    results = {change: np.concatenate([trials(change, name) for name in NETWORKS]) for change in CHANGES}
    results[SCREEN] = np.concatenate([screened(name) for name in NETWORKS])
    yield Figure("Single faults", str(len(results["nothing changed"])))
    rows = [["change", "first", "in the top 5", "first and accused", "mean seconds"]]
    for change, own in results.items():
        *shares, seconds = own.mean(0)
        rows.append([change, *(f"{share:.0%}" for share in shares), f"{seconds:.1f}"])
    yield Table(rows)
