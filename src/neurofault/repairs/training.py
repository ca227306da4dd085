"""Repairs that train all weights: `retrain`, `harden` and the control `finetune`.

Batch norm keeps its statistics and dropout stays off, as in every other pass: the repair data is small and partly
adversarial, and would spoil them.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from neurofault.base.progress import track
from neurofault.core import Batch, Network, Weights, cut, gradient, log_odds
from neurofault.generators import driver, words
from neurofault.generators.judge import Budget, Search
from neurofault.generators.rivals import heading
from neurofault.generators.table import GENERATORS
from neurofault.repairs.request import Patch, Request
from neurofault.repairs.table import Finetune, Harden, Retrain

BATCH = 32  # DeepSensor, section 6.2
Examples = Callable[
    [np.ndarray, Weights, int], tuple[Tensor, Tensor]
]  # from row numbers, the weights so far and the step


def train(
    network: Network, rows: int, batch: Examples, epochs: int, rate: float, seed: int, size: int = BATCH
) -> Weights:
    """Adam, with a short warm-up and a cosine decay, on copies of the weights."""
    anatomy = network.anatomy
    used = [slot.parameter for layer in anatomy.layers + anatomy.heads for slot in layer.slots]
    weights = {
        name: network.parameters[name].float().clone().requires_grad_()
        for name in dict.fromkeys(used + network.backend.trainable)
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
                loss = network.task.loss(network.run(x[part], weights=weights)[0], y[part]).sum() / len(x)
                return gradient(loss, list(weights.values()))

        for tensor, (first, *rest) in zip(
            weights.values(), zip(*network.in_batches(len(x), slopes), strict=True), strict=True
        ):
            tensor.grad = sum(rest, first)
        optimizer.step()
        schedule.step()
    return {name: tensor.detach() for name, tensor in weights.items()}


def pgd(network: Network, seeds: Batch, budget: Budget, steps: int, weights: Weights | None = None) -> Tensor:
    """Projected gradient descent (Madry et al., 2018) from a random start. Returns the changed inputs.

    Text gets random edits instead.
    """
    if network.space.kind == "text":
        return network.decode(words.mistyped(network, seeds, budget))
    search = Search(network, seeds, budget, weights)
    everyone = search.everyone
    change = search.project(everyone, (2 * search.uniform(everyone, *search.x.shape[1:]) - 1) * budget.distance)
    for _ in range(steps):
        seen = search.look(everyone, change, lambda scores, _, part: -log_odds(scores, search.label[part]))
        direction, _ = heading(search, seen.gradient, torch.zeros_like(change))
        change = search.project(everyone, change + 2 * budget.distance / steps * direction)
    return search.x + change * search.ball.span


def retrain(request: Request, settings: Retrain) -> Patch:
    subject, network, label = request.subject, request.subject.network, request.focus.label
    generator = None if settings.generator == "pgd" else driver.prepare(subject, GENERATORS[settings.generator]())
    rows = (
        driver.seeds_for(subject, generator, settings.seeds, label)
        if generator
        else subject.seeds(settings.seeds, label)
    )
    if not len(rows):
        return Patch({})
    if generator:
        made = [network.decode(driver.find(subject, generator, request.budget, rows, finals=True).per_seed["final"])]
    else:
        made = [pgd(network, subject.batch(shard), request.budget, 40) for shard in cut(rows, network, 120)]
    seeds, labels = subject.tensors(rows)
    x, y = torch.cat([seeds, *made]), torch.cat([labels, labels])
    return Patch(train(network, len(x), lambda n, *_: (x[n], y[n]), settings.epochs, settings.rate, subject.seed))


def harden(request: Request, settings: Harden) -> Patch:
    subject, network = request.subject, request.subject.network

    def examples(order: np.ndarray, weights: Weights, step: int) -> tuple[Tensor, Tensor]:
        seeds, budget = subject.batch(order), replace(request.budget, seed=request.budget.seed + step)
        x, y = network.decode(seeds.stored), network.tensor(seeds.y)
        return torch.cat([x, pgd(network, seeds, budget, 4, weights)]), torch.cat([y, y])

    rows = min(len(subject), settings.seeds)
    return Patch(train(network, rows, examples, settings.epochs, settings.rate, subject.seed, 2 * BATCH))


def finetune(request: Request, settings: Finetune) -> Patch:
    subject, recipe = request.subject, (settings.epochs, settings.rate, request.subject.seed)
    return Patch(train(subject.network, len(subject), lambda order, *_: subject.tensors(order), *recipe))
