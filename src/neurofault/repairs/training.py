"""Repairs that train all weights: `retrain`, `harden` and the control `finetune`.

Batch norm keeps its statistics and dropout stays off, as in every other pass: the repair data is small and partly
adversarial, and would spoil them.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from neurofault.base.progress import track
from neurofault.core import Network, Shard, Weights, cut, gradient, log_odds
from neurofault.generators import driver
from neurofault.generators.judge import Reach, Search
from neurofault.generators.rivals import heading
from neurofault.generators.table import GENERATORS
from neurofault.repairs.job import Job, Patch
from neurofault.repairs.table import Finetune, Harden, Retrain

BATCH = 32  # DeepSensor, section 6.2
Batch = Callable[[np.ndarray, Weights, int], tuple[Tensor, Tensor]]  # from row numbers, the weights so far and the step


def train(network: Network, rows: int, batch: Batch, epochs: int, rate: float, seed: int, size: int = BATCH) -> Weights:
    """Adam, with a short warm-up and a cosine decay, on copies of the weights."""
    anatomy = network.anatomy
    used = [slot.parameter for layer in anatomy.layers + anatomy.heads for slot in layer.slots]
    weights = {
        name: network.parameters[name].float().clone().requires_grad_()
        for name in dict.fromkeys(used + network.trainable)
    }
    typical = {name: max(float(tensor.detach().square().mean().sqrt()), 0.01) for name, tensor in weights.items()}
    optimizer = torch.optim.Adam([{"params": [tensor], "lr": rate * typical[name]} for name, tensor in weights.items()])
    rng = np.random.default_rng(seed)
    orders = [part for _ in range(epochs) for part in np.array_split(rng.permutation(rows), math.ceil(rows / size))]
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / 10, 1) * (1 + math.cos(math.pi * step / len(orders))) / 2
    )
    for step, order in enumerate(track(orders, "training")):
        x, y = batch(order, {name: tensor.detach() for name, tensor in weights.items()}, step)

        def slopes(part: slice, x: Tensor = x, y: Tensor = y) -> list[Tensor]:
            with torch.enable_grad():
                loss = network.loss(network.run(x[part], weights=weights)[0], y[part]).sum() / len(x)
                return gradient(loss, list(weights.values()))

        for tensor, (first, *rest) in zip(
            weights.values(), zip(*network.in_batches(len(x), slopes), strict=True), strict=True
        ):
            tensor.grad = sum(rest, first)
        optimizer.step()
        schedule.step()
    return {name: tensor.detach() for name, tensor in weights.items()}


def pgd(network: Network, shard: Shard, reach: Reach, steps: int, weights: Weights | None = None) -> Tensor:
    """Projected gradient descent (Madry et al., 2018) from a random start. Returns the changed inputs."""
    search = Search(network, shard, reach, weights)
    everyone = search.everyone
    change = search.project(everyone, (2 * search.uniform(everyone, *search.x.shape[1:]) - 1) * reach.distance)
    for _ in range(steps):
        seen = search.look(everyone, change, lambda scores, _, part: -log_odds(scores, search.label[part]))
        direction, _ = heading(search, seen.gradient, torch.zeros_like(change))
        change = search.project(everyone, change + 2 * reach.distance / steps * direction)
    return search.x + change * search.span


def _retrain(job: Job, settings: Retrain) -> tuple[int, Batch]:
    subject, network = job.subject, job.subject.network
    if settings.generator == "pgd":
        rows = subject.seeds(settings.seeds, job.focus.label)
        made = [pgd(network, subject.shard(piece), job.reach, 40) for piece in cut(rows, network, 120)]
    else:
        generator = GENERATORS[settings.generator]()
        plan = driver.prepare(subject, generator)
        rows = driver.seeds_for(subject, generator, plan, settings.seeds, job.focus.label)
        made = (
            [network.decode(driver.find(subject, generator, job.reach, rows, plan, finals=True).per_seed["final"])]
            if len(rows)
            else []
        )
    seeds, labels = subject.batch(rows)
    x, y = torch.cat([seeds, *made]), torch.cat([labels, labels])
    return len(x), lambda order, *_: (x[order], y[order])


def _harden(job: Job, settings: Harden) -> tuple[int, Batch]:
    subject = job.subject

    def batch(order: np.ndarray, weights: Weights, step: int) -> tuple[Tensor, Tensor]:
        shard, reach = (
            subject.shard(order),
            Reach(distance=job.reach.distance, norm=job.reach.norm, seed=job.reach.seed + step),
        )
        x, y = subject.network.decode(shard.stored), subject.network.tensor(shard.y)
        return torch.cat([x, pgd(subject.network, shard, reach, 4, weights)]), torch.cat([y, y])

    return min(len(subject), settings.seeds), batch


def mend(job: Job, settings: Retrain | Harden | Finetune) -> Patch:
    subject = job.subject
    if isinstance(settings, Finetune):
        return Patch(
            train(
                subject.network,
                len(subject),
                lambda order, *_: subject.batch(order),
                settings.epochs,
                settings.rate,
                subject.seed,
            )
        )
    rows, batch = _retrain(job, settings) if isinstance(settings, Retrain) else _harden(job, settings)
    size = BATCH if isinstance(settings, Retrain) else 2 * BATCH
    return Patch(
        train(subject.network, rows, batch, settings.epochs, settings.rate, subject.seed, size) if rows else {}
    )
