"""Ranks neurons by their mean Shapley value over seeds under small perturbations (DeepSensor, section 4.1.1)."""

from functools import partial

import numpy as np
import torch

from neurofault.core import Arrays, Network, Shard, Subject, cut, generator_for, gradient, log_odds
from neurofault.localizers.ranking import Focus, Ranking, neuron
from neurofault.localizers.table import Shapley
from neurofault.metrics.shapley import by_gradient, resolve


def _total(settings: Shapley, focus: Focus, seed: int, network: Network, shard: Shard) -> Arrays:
    space, x, y = network.space, network.decode(shard.stored), network.tensor(shard.y)
    streams = [generator_for(seed, row) for row in shard.rows]

    def uphill(part: slice) -> torch.Tensor:
        with torch.enable_grad():
            inputs = x[part].requires_grad_()
            scores, label = network.scores(network.run(inputs)[0], y[part])
            aim = -log_odds(scores, label) if focus.predicted is None else log_odds(scores, label * 0 + focus.predicted)
            return gradient(aim.sum(), [inputs])[0]

    if settings.perturbation == "noise":
        direction = torch.stack([torch.randn(x.shape[1:], generator=stream) for stream in streams]).to(x.device)
    else:
        direction = torch.cat(network.in_batches(len(x), uphill))
    distance = space.usual_distance if settings.distance is None else settings.distance
    step = distance * network.tensor(space.span * ~space.frozen) * direction.sign()
    pairs = torch.stack([x, (x + step).clamp(network.tensor(space.low), network.tensor(space.high))], 1)
    return {
        "total": by_gradient(network, pairs, y, resolve(network, "auto"), settings.samples, streams)
        .sum(0)
        .cpu()
        .numpy()
    }


def rank(subject: Subject, settings: Shapley, focus: Focus, top: int) -> Ranking:
    anatomy = subject.network.anatomy
    anatomy.require_neurons()
    seeds = subject.seeds(settings.seeds, focus.label)
    if not len(seeds):
        return Ranking(verdict="The model gets none of these inputs right, so there are no seeds to perturb.")
    pieces = cut(seeds, subject.network, 6 * settings.samples, 2)
    scores = np.sum(
        [part["total"] for part in subject.map("shapley", partial(_total, settings, focus, subject.seed), pieces)], 0
    )
    scores = scores / len(seeds)
    neurons = tuple(
        neuron(
            anatomy,
            n,
            scores[n],
            f"adds {scores[n]:.3g} to the loss when a seed is perturbed, on average over {len(seeds)} seeds",
        )
        for n in anatomy.best(scores, top)
    )
    verdict = f"{neurons[0]} carries the most of the loss that small perturbations add. That does not make it faulty."
    return Ranking(verdict=verdict, neurons=neurons, _scores=scores)
