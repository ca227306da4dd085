"""Ranks neurons by their mean Shapley value over seeds under small perturbations (DeepSensor, section 4.1.1)."""

from functools import partial

import numpy as np
import torch

from neurofault.core import Arrays, Batch, Network, Subject, cut, generator_for, log_odds
from neurofault.localizers.ranking import Focus, Ranking, neuron
from neurofault.localizers.table import Shapley
from neurofault.metrics.shapley import by_gradient, resolve


def _total(settings: Shapley, focus: Focus, seed: int, network: Network, batch: Batch) -> Arrays:
    network.require_numbers("The localizer shapley")
    space, x, y = network.space, network.decode(batch.stored), network.tensor(batch.y)
    streams = [generator_for(seed, row) for row in batch.rows]

    def uphill(out: torch.Tensor, part: slice) -> torch.Tensor:
        scores, label = network.task.scores(out, y[part])
        return -log_odds(scores, label) if focus.predicted is None else log_odds(scores, label * 0 + focus.predicted)

    if settings.perturbation == "noise":
        direction = torch.stack([torch.randn(x.shape[1:], generator=stream) for stream in streams]).to(x.device)
    else:
        direction = network.slopes(x, uphill)
    distance = space.usual_distance if settings.distance is None else settings.distance
    step = distance * network.tensor(space.span * ~space.frozen) * direction.sign()
    pairs = torch.stack([x, (x + step).clamp(network.tensor(space.low), network.tensor(space.high))], 1)
    values = by_gradient(network, pairs, y, resolve(network, "auto"), settings.samples, streams)
    return {"total": values.sum(0).cpu().numpy()}


def rank(subject: Subject, settings: Shapley, focus: Focus, top: int) -> Ranking:
    anatomy = subject.network.anatomy
    anatomy.require_neurons()
    seeds = subject.seeds(settings.seeds, focus.label)
    if not len(seeds):
        return Ranking(verdict="The model gets none of these inputs right, so there are no seeds to perturb.")
    shards, job = cut(seeds, subject.network, 6 * settings.samples, 2), partial(_total, settings, focus, subject.seed)
    scores = np.sum([part["total"] for part in subject.map("shapley", job, shards)], 0) / len(seeds)
    evidence = f"to the loss when a seed is perturbed, on average over {len(seeds)} seeds"
    neurons = tuple(
        neuron(anatomy, n, scores[n], f"adds {scores[n]:.3g} {evidence}") for n in anatomy.best(scores, top)
    )
    verdict = f"{neurons[0]} carries the most of the loss that small perturbations add. That does not make it faulty."
    return Ranking(verdict=verdict, neurons=neurons, scores=scores)
