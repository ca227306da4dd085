"""Generators against attacks and noise.

All start from the same first seeds of the test set. The peers are ART's APGD with 100 steps, and its 100-step targeted
PGD run for each wrong class. They work on floats, while our failures must also survive rounding to 8 bits. Failures
are counted once per seed and wrong class. `noise` gets as many candidates as the swarm: 2,000 a seed.

Steering adds the mean value of five neurons, times a weight, to what `rivals` climbs: the most suspicious for the
seed's class by Ochiai, or the most excitable by the `shapley` localizer.
"""

from collections.abc import Iterator
from functools import partial
from unittest.mock import patch

import numpy as np
import torch

import neurofault as nf
from benchmarks import peers, subjects
from benchmarks.figures import Figure, Table, timed
from neurofault.io.fitting.attach import attach
from neurofault.papers.deepfault import synthesis as deepfault
from neurofault.papers.methods import DeepFault
from neurofault.search.judge import Objective, Response, Search


def seeds(name: str, count: int) -> nf.Data:
    data = subjects.data(name, 2 * count)
    rows = np.flatnonzero(subjects.predictions(subjects.model(name), data.x) == data.y)[:count]
    return nf.Data(data.x[rows], data.y[rows])


def steered(model: nf.Model, data: nf.Data, neurons: np.ndarray, weight: float) -> nf.Suite:
    """`neurons` has a row of neuron numbers for each class."""
    evaluate = Search.evaluate

    def with_neurons(search: Search, who: torch.Tensor, change: torch.Tensor, aim: Objective | None = None) -> Response:
        own = torch.tensor(neurons)[search.y[who]]

        def both(scores: torch.Tensor, values: torch.Tensor, part: slice) -> torch.Tensor:
            return aim(scores, values, part) + weight * values.gather(1, own[part]).mean(1)

        return evaluate(search, who, change, aim and both, read=search.network.all_layers)

    with patch.object(Search, "evaluate", with_neurons):
        return nf.generate(model, data, distance=25 / 255, seeds=None)


def steering() -> Table:
    model, test, data = subjects.model("LeNet-5"), subjects.data("LeNet-5"), seeds("LeNet-5", 200)
    with attach(model, test) as subject:
        suspicious, anatomy = deepfault.suspicious(subject, DeepFault()), subject.network.anatomy
    excitable = [anatomy.number(n.layer, n.index) for n in nf.localize(model, test, method="shapley", top=5).neurons]
    rows = [["`rivals` on LeNet-5, steered by", "weight", "seeds broken", "failures", "queries"]]
    for name, neurons, weights in (
        ("nothing", suspicious, (0,)),
        ("suspicious neurons", suspicious, (0.1, 1)),
        ("excitable neurons", np.tile(excitable, (10, 1)), (0.1, 1)),
    ):
        for weight in weights:
            suite = steered(model, data, neurons, weight)
            rows.append([name, str(weight), str(suite.broken), str(suite.failures), f"{suite.queries:,}"])
    return Table(rows)


def run() -> Iterator[Figure | Table]:
    for name, count, levels in (("LeNet-5", 200, 25), ("ResNet-20", 32, 1), ("ResNet-20", 32, 2)):
        model, data, what = subjects.model(name), seeds(name, count), f"{name} at {levels}/255, {count} seeds"
        given = model, subjects.as_tensor(data.x), data.y, levels / 255
        nf.generate(model, data, seeds=1)  # imports
        suite, seconds = timed(partial(nf.generate, model, data, distance=levels / 255, seeds=count))
        (broken, quick), (failures, slow) = (
            timed(partial(peer, *given)) for peer in (peers.apgd, peers.pgd_for_each_class)
        )
        yield Figure(
            f"`rivals`, seeds broken: {what}", str(suite.broken), f"APGD {broken}", "as many", suite.broken >= broken
        )
        yield Figure("failures", str(suite.failures), f"PGD {failures}", "as many", suite.failures >= failures)
        ours = f"{seconds:.1f} s, {slow / seconds:.1f}x faster than PGD"
        yield Figure("time", ours, f"PGD {slow:.1f} s; APGD {quick:.1f} s", "≥ 10x", slow >= 10 * seconds)

    yield steering()
