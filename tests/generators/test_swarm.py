"""DeepSensor's swarm and its fitness, against a slow version written from the paper."""

import numpy as np
import pytest
import torch
from support import small, unseen
from torch import nn

import neurofault as nf
from neurofault.core import Budget
from neurofault.io.fitting.attach import attach
from neurofault.io.models.load import as_model
from neurofault.papers.deepsensor.guidance import Guide
from neurofault.papers.methods import DeepSensor
from neurofault.search import driver
from neurofault.search.judge import Search


def swarm(**options):
    with attach(as_model(small()), unseen(100)) as subject:
        generator = driver.prepare(subject, DeepSensor(particles=20, **options))
        return driver.find(subject, generator, Budget(distance=0.3), subject.seeds(6), finals=True).per_seed


def slow_fitness(module, seed, changed, label, scaling):
    """Equation 6, with each neuron's contribution from turning it down a little."""

    def worth(layer, neuron, gate):
        losses = []
        for x in (changed, seed):
            for place, part in enumerate(module):
                x = part(x)
                if place == layer:
                    x = x * torch.where(torch.arange(len(x)) == neuron, gate, 1).double()
            losses.append(nn.functional.cross_entropy(x, label))
        return float(losses[0] - losses[1])

    excitable = []
    for layer, size in ((1, 12), (3, 7)):
        values = np.array([worth(layer, neuron, 1.0) - worth(layer, neuron, 0.9999) for neuron in range(size)])
        scaled = values / np.abs(values).mean() if scaling == "mean" else (values - values.min()) / np.ptp(values)
        excitable.extend(scaled > 0.5)
    return np.mean(excitable)


@pytest.mark.parametrize("scaling", ["mean", "range"])
def test_the_fitness_is_the_share_of_neurons_that_add_most_to_the_loss(scaling):
    torch.manual_seed(0)
    module = nn.Sequential(nn.Linear(5, 12), nn.ReLU(), nn.Linear(12, 7), nn.ReLU(), nn.Linear(7, 3))
    x = torch.rand(40, 5)
    y = module(x).argmax(1)
    changes = 0.1 * torch.rand(1, 8, 5) - 0.05
    changes[0, 0] = 0
    with attach(as_model(module), nf.Data(x.numpy(), y.numpy())) as subject:
        search = Search(subject.network, subject.batch(np.arange(1)), Budget(distance=0.1))
        ours = Guide(search, DeepSensor(scaling=scaling)).judge(search.everyone, changes).fitness[0]
        who = torch.zeros(8, dtype=torch.long)
        changed = search.ball.apply(who, search.project(who, changes[0]))
    with torch.no_grad():
        slow = [slow_fitness(module.double(), x[0].double(), one.double(), y[0], scaling) for one in changed[1:]]
    assert ours[0] == 0  # as the paper says of the seed
    assert ours[1:].tolist() == pytest.approx(slow)
    assert len(set(slow)) > 1


def test_the_fitness_alone_rises_and_decides_where_the_swarm_goes():
    steered = swarm()
    curves = steered["fitness"]
    assert (curves[:, 0] > 0).all()
    assert (np.diff(curves) >= 0).all()
    assert curves[:, -1].mean() > curves[:, 0].mean()

    # No neuron can reach this lambda, so the fitness is constant. Every random number is the same as before.
    blind = swarm(excitable=1e6)
    assert not blind["fitness"].any()
    assert (blind["final"] != steered["final"]).any(axis=(1, 2)).all()
    assert (swarm(excitable=1.5)["final"] != steered["final"]).any(axis=(1, 2)).all()
    # With nothing to break ties, the first position stays the best.
    np.testing.assert_array_equal(blind["final"], swarm(excitable=1e6, generations=1)["final"])


def test_a_swarm_stops_above_the_fitness_threshold():
    stopped = swarm(fitness_threshold=0.01)
    assert (stopped["queries"] == 3 * (20 + 1)).all()
    assert (stopped["fitness"][:, -1] > 0.01).all()


@pytest.mark.parametrize("start", ["random", "fixed"])
def test_a_swarm_that_follows_the_loss_climbs_it_further_than_noise(start):
    common = {"model": small(), "data": unseen(100), "distance": 0.2, "seeds": 8}
    found = nf.generate(**common, method="deepsensor", particles=50, start=start, guidance="loss")
    assert found.synthesized["loss"] > nf.generate(**common, method="noise", queries=1000).synthesized["loss"]


@pytest.mark.parametrize(("guidance", "cost"), [("fitness", 3), ("both", 3), ("loss", 1), ("random", 1), ("none", 1)])
def test_only_a_guidance_that_takes_gradients_pays_for_them(guidance, cost):
    assert (swarm(guidance=guidance, generations=4)["queries"] == cost * (20 * 4 + 1)).all()


def test_random_bytes_are_uniform_and_each_seeds_own():
    with attach(as_model(small()), unseen(100)) as subject:
        both = Search(subject.network, subject.batch(np.arange(2)), Budget())
        second = Search(subject.network, subject.batch(np.arange(1, 2)), Budget())
        drawn = both.random_bytes(both.everyone, 999, 8)
        assert torch.equal(drawn[1:], second.random_bytes(second.everyone, 999, 8))
    assert drawn.float().mean((0, 1)).tolist() == pytest.approx([127.5] * 8, abs=6)
