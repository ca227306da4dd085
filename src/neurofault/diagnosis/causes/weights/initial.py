"""Tells the weights that are still as an initializer drew them.

An initializer draws each value by itself, from a range or with a standard deviation that follows from the layer's
shape. The first steps of training already push some values beyond that range, and move a bias away from 0.
"""

import math

import numpy as np
import torch
from scipy import stats
from torch import Tensor

from neurofault.core import Network
from neurofault.core.anatomy import Layer

LEAST_WEIGHTS = 16
MANY_WEIGHTS = 700
LEAST_ON_GRID = 2
OFF_GRID = 0.13  # of a step: what rounding to float32 does within a quarter of the bound
MOST_SAMPLED = 20_000  # values whose distribution is tested
P_VALUE = 1e-4  # below which they do not have an initializer's distribution
STANDARD_ERRORS = 4
FIXED_BOUNDS = (0.05, 0.1)
FIXED_STDS = (0.001, 0.01, 0.02, 0.05)
TRUNCATED_STD = 0.8796  # of a standard normal distribution that is cut off at 2, as Keras draws it


def untrained_weights(network: Network) -> list[str]:
    """The names of the weights that look freshly drawn, in the order of their layers."""
    parameters = network.parameters
    found = []
    for layer in (*network.anatomy.layers, *network.anatomy.heads):
        bias = _bias(network, layer)
        names = {slot.parameter for slot in layer.slots if slot.role == "weight"} | layer.uses
        for name in sorted(names & parameters.keys()):
            if _is_as_drawn(parameters[name].detach().cpu(), bias, layer.size):
                found.append(name)
    return list(dict.fromkeys(found))


def _bias(network: Network, layer: Layer) -> Tensor | None:
    """Keras and exports add it in a step of its own. The shift of a batch norm counts if that is untrained too."""

    def values(role: str) -> list[Tensor]:
        names = dict.fromkeys(slot.parameter for slot in layer.slots if slot.role == role)
        return [network.parameters[name].detach().flatten().cpu() for name in names]

    is_unscaled = all((scale == 1).all() for scale in values("scale"))
    biases = values("bias") or (values("shift")[:1] if is_unscaled else [])
    return torch.cat(biases) if biases else None


def untrained_norms(network: Network) -> list[str]:
    """The names of the scales of normalisation layers that are all 1, while their shifts are all 0."""
    parameters = network.parameters
    found = []
    for name, scale in parameters.items():
        shift = parameters.get(name.removesuffix("weight") + "bias")
        if shift is not None and scale.ndim == 1 and (scale == 1).all() and not shift.any():
            found.append(name)
    return found


def _is_as_drawn(weight: Tensor, bias: Tensor | None, neurons: int) -> bool:
    if weight.ndim < 2 or weight.numel() < LEAST_WEIGHTS or not weight.is_floating_point():
        return False
    fan_in, fan_out = _fans(weight, neurons)
    default_bound = fan_in**-0.5
    if _is_uniform(weight, [default_bound]) and (bias is None or bias.abs().max() <= 1.01 * default_bound):
        has_zero_bias = bias is not None and not bias.any()
        return weight.numel() >= MANY_WEIGHTS or has_zero_bias or _is_on_grid(weight, default_bound)

    std = float(weight.float().square().mean().sqrt())
    if bias is not None and not bias.any():
        return std > 0 and (_is_uniform(weight, _bounds(fan_in, fan_out)) or _is_normal(weight, std))
    # Among so many initializers, one would fit a few trained weights by chance.
    if weight.numel() < MANY_WEIGHTS:
        return False
    if _is_uniform(weight, _bounds(fan_in, fan_out)):
        return True
    # torch leaves the bias as it drew it, when only the weight is drawn again.
    if bias is not None and not _is_uniform(bias, [default_bound]):
        return False
    tolerance = STANDARD_ERRORS / math.sqrt(2 * weight.numel())
    return any(abs(std / usual - 1) < tolerance for usual in _stds(fan_in, fan_out)) and _is_normal(weight, std)


def _fans(weight: Tensor, neurons: int) -> tuple[int, int]:
    """The fan-in and the fan-out. torch has the neurons on the first axis, and Keras and many exports on the last."""
    count = weight.numel()
    if weight.shape[-1] == neurons != weight.shape[0]:
        return count // weight.shape[-1], count // weight.shape[-2]
    return count // weight.shape[0], count // weight.shape[1]


def _bounds(fan_in: int, fan_out: int) -> list[float]:
    """Those of torch's default, of LeCun, He and Glorot, and of torch's LSTM and GRU."""
    squares = [1 / fan_in, 3 / fan_in, 6 / fan_in, 6 / (fan_in + fan_out), 4 / fan_out, 3 / fan_out]
    return [*map(math.sqrt, squares), *FIXED_BOUNDS]


def _stds(fan_in: int, fan_out: int) -> list[float]:
    squares = [1 / fan_in, 2 / fan_in, 2 / fan_out, 2 / (fan_in + fan_out)]
    return [*map(math.sqrt, squares), *FIXED_STDS]


def _is_uniform(values: Tensor, bounds: list[float]) -> bool:
    """Whether the values fill the range between one of the bounds and its negative, and none lies beyond."""
    rounding = max(torch.finfo(values.dtype).eps, 1e-5)
    largest = float(values.abs().max())
    least_largest = P_VALUE ** (1 / values.numel()) - rounding
    filled = [bound for bound in bounds if least_largest <= largest / bound <= 1 + rounding]
    return any(_follows(values, stats.uniform(-bound, 2 * bound)) for bound in filled)


def _is_on_grid(weight: Tensor, bound: float) -> bool:
    """A few trained weights can fill the range by chance. But torch draws from 2**24 evenly spaced values.

    Near 0, float32 is far finer than that, so any step of training leaves the grid. A processor that rounds before it
    subtracts the bound gives multiples of float32's spacing there instead.
    """
    edge = np.float32(bound)
    sizes = weight.abs().double().unique().numpy()  # rounded weights repeat a few, which one chance puts on the grid
    small = sizes[(sizes > 0) & (sizes < bound / 4)]
    places = (small / float(edge) + 1) * 2**23
    is_rounded = not (small % float(np.spacing(edge * np.float32(0.75)))).any()
    return len(small) >= LEAST_ON_GRID and bool(is_rounded or abs(places - places.round()).max() < OFF_GRID)


def _is_normal(weight: Tensor, std: float) -> bool:
    """What a layer has learned shows first as a singular value above those of a random matrix."""
    distributions = (stats.norm(scale=std), stats.truncnorm(-2, 2, scale=std / TRUNCATED_STD))
    if not any(_follows(weight, distribution) for distribution in distributions):
        return False
    matrix = weight.float().flatten(1) / std
    edge = sum(map(math.sqrt, matrix.shape))
    return float(torch.linalg.matrix_norm(matrix, 2)) <= edge + 1


def _follows(values: Tensor, distribution: stats.rv_continuous) -> bool:
    sample = values.flatten()[:: max(values.numel() // MOST_SAMPLED, 1)].double().numpy()
    return bool(stats.ks_1samp(sample, distribution.cdf, method="asymp").pvalue > P_VALUE)
