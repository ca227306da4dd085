"""Faults that no cause tests for. The right answer is no finding."""

from dataclasses import replace

import numpy as np
import torch
from torch import nn

from benchmarks.diagnosis import around, faults
from benchmarks.diagnosis.faults import WEIGHTED, Change, Fault, all_of, classifies, copied, has_weights, layers_of
from benchmarks.diagnosis.setups import Setup, trained

COSTLY = 0.08


def noisy_weights(setup: Setup, attempt: int) -> Setup:
    setup = copied(setup)
    draw = np.random.default_rng(attempt)
    for layer in layers_of(setup.module, WEIGHTED):
        noise = torch.tensor(draw.normal(size=layer.weight.shape)).float()
        layer.weight += 0.3 * 1.3**attempt * layer.weight.std() * noise
    return setup


def pruned(setup: Setup, attempt: int) -> Setup:
    setup = copied(setup)
    for layer in layers_of(setup.module, WEIGHTED):
        sizes = layer.weight.abs()
        layer.weight *= sizes > sizes.quantile(0.55 + 0.1 * attempt)
    return setup


def other_activation(setup: Setup, _: int) -> Setup:
    layers = [nn.Tanh() if isinstance(layer, nn.ReLU) else layer for layer in copied(setup).module]
    return replace(setup, module=nn.Sequential(*layers))


def other_task(setup: Setup, _: int) -> Setup:
    """The checkpoint of a task whose classes each mix three of the data's."""
    x, y = setup.train
    count = y.max() + 1
    draw = np.random.default_rng(8)
    flat = x.reshape(len(x), -1).astype(float)
    projection = (flat - flat.mean(0)) / (flat.std(0) + 1) @ draw.normal(size=flat.shape[1])
    third = np.searchsorted(np.quantile(projection, [0.4, 0.7]), projection)
    other = draw.permutation(count)[(y + third) % count]
    return replace(setup, module=trained(replace(setup, train=(x, other))).module)


def softmax_before_loss(setup: Setup, attempt: int) -> Setup:
    return trained(setup, softmax_first=True, rate=0.02 * (attempt + 1))


def rounded_weights(setup: Setup, attempt: int) -> Setup:
    """As by quantizing to very few levels."""
    setup = copied(setup)
    for layer in layers_of(setup.module, WEIGHTED):
        step = layer.weight.abs().max() / (4 - attempt)
        layer.weight.copy_((layer.weight / step).round() * step)
    return setup


def misplaced_neurons(setup: Setup, attempt: int) -> Setup:
    """As by a port that reads some rows of the first layer's weights in another order."""
    setup = copied(setup)
    weight = layers_of(setup.module, WEIGHTED)[0].weight
    rows = np.random.default_rng(attempt).permutation(len(weight))[: max(len(weight) * (attempt + 2) // 8, 2)]
    weight[rows] = weight[np.roll(rows, 1)]
    return setup


def without_train(change: Change) -> Change:
    """Nothing can then show that the data is of another kind."""
    return lambda setup, attempt: replace(change(setup, attempt), gives_train=False)


OTHER_TASK = all_of(faults.QUICK_CLASSES, has_weights, lambda setup: setup.train[1].max() > 2)
UNLISTED = [
    Fault(None, "noise on all weights", has_weights, noisy_weights, COSTLY, 6),
    Fault(None, "pruned too far", has_weights, pruned, COSTLY, 4),
    Fault(None, "weights rounded too far", has_weights, rounded_weights, COSTLY, 4),
    Fault(None, "neurons in another order", has_weights, misplaced_neurons, COSTLY, 4),
    Fault(None, "tanh in place of ReLU", has_weights, other_activation, COSTLY),
    Fault(None, "another task's checkpoint", OTHER_TASK, other_task, COSTLY),
    Fault(None, "all images blurred", faults.is_image, without_train(around.blurred), COSTLY, 4),
    Fault(None, "all images shifted", faults.is_grey, without_train(around.moved), COSTLY, 3),
    Fault(None, "all columns noisy", faults.is_table, without_train(around.noisy_columns), COSTLY, 3),
    Fault(None, "a softmax before the loss", all_of(faults.retrains, classifies), softmax_before_loss, COSTLY, 3),
]
