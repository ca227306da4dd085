"""The ways in which data is commonly fed wrongly, each as the options that would put it right."""

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from neurofault.core import Files, Network, Subject, gradient
from neurofault.diagnoses.variants import variant
from neurofault.formats.data import images
from neurofault.neurons.batch_norm import FirstMeasured, Moments
from neurofault.reading.preprocessing import picture_shape
from neurofault.repairs import batch_norm

Options = dict[str, Any]
# What networks are commonly trained on: the top of the pixels' range, and the mean and deviation in those units.
SCALINGS: list[tuple[int, Sequence[float], Sequence[float]]] = [
    (1, [0], [1]),
    (255, [0], [1]),
    (1, [0.5], [0.5]),
    (1, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),  # ImageNet
    (1, [0.4914, 0.4822, 0.4465], [0.247, 0.2435, 0.2616]),  # CIFAR-10
    (1, [0.4914, 0.4822, 0.4465], [0.2023, 0.1994, 0.201]),  # CIFAR-10, as many scripts have it
    (1, [0.1307], [0.3081]),  # MNIST
    (1, [0.5], [1]),
    (255, [127.5], [1]),
    (255, [103.939, 116.779, 123.68], [1]),  # Caffe's, for blue first
    (255, [123.68, 116.779, 103.939], [1]),
]
CROPS = (1.0, 0.875, 0.8, 0.75, 0.666, 0.571, 0.5, 0.4)
SIZES = (28, 32, 48, 64, 96, 128, 160, 224, 256, 299, 384)
RATES = (4000, 8000, 11025, 16000, 22050, 32000, 44100, 48000)
MOST_SWAPPED = 32  # columns, of which every pair is tried exchanged


def _typed(values: Any) -> list[float]:
    return [float(f"{value:.5g}") for value in np.ravel(values.cpu() if isinstance(values, Tensor) else values)]


def _unscaled(network: Network, x: Tensor) -> Tensor:
    """(values, channels): the model's inputs before the mean and deviation."""
    plain = replace(network.preprocess, mean=None, std=None, blue_first=False)(x)
    if network.space.kind == "table" or (
        network.space.kind == "array" and plain.ndim == 2 and not network.space.max_value
    ):
        return plain.flatten(1) if plain.ndim == 2 else plain.reshape(-1, 1)
    if network.space.colour and plain.ndim == 4:
        return plain.movedim(1 if plain.shape[1] == 3 else 3, -1).reshape(-1, 3)
    return plain.reshape(-1, 1)


def _standardised(values: Tensor) -> Options:
    deviation = values.std(0, correction=0)
    return {"mean": _typed(values.mean(0)), "std": _typed(deviation.where(deviation > 0, 1))}


def scalings(subject: Subject, x: Tensor, train: Tensor | None) -> Iterator[Options]:
    """`x` and `train` are inputs as the subject's network takes them. The training data's own scale comes first."""
    network, space = subject.network, subject.network.space
    yield {"mean": [0.0], "std": [1.0]}
    channels = _unscaled(network, x[:2]).shape[1]
    if picture_shape(space) or space.max_value:
        low, span = float(space.low), 1.0 if not space.max_value and x.max() <= 1 < space.high else float(space.span)
        for top, mean, std in (one for one in SCALINGS if len(one[1]) in (1, channels)):
            if space.max_value:
                yield {"bounds": (0.0, float(top)), "mean": _typed(mean), "std": _typed(std)}
            else:
                yield {"mean": _typed(low + span * np.divide(mean, top)), "std": _typed(span * np.divide(std, top))}
    for values in (_unscaled(network, one) for one in (train, x) if one is not None):
        yield _standardised(values)
        if space.kind in ("table", "array"):
            least, span = values.amin(0), (values.amax(0) - values.amin(0)).where(values.std(0) > 0, 1)  # type: ignore[assignment]
            yield {"mean": _typed(least), "std": _typed(span)}
            yield {"mean": _typed(least + span / 2), "std": _typed(span / 2)}
            yield {"mean": [0.0], "std": _typed(values.abs().max().clamp_min(1e-30))}
    if space.kind == "audio":  # as 16-bit whole numbers
        yield from ({"mean": [0.0], "std": [factor]} for factor in (2.0**-15, 2.0**15))


def fitted_scaling(subject: Subject, x: Tensor) -> Iterator[Options]:
    """The mean and deviation for which the first batch norm layer sees the statistics that it has stored."""
    network, stored = subject.network, batch_norm.stored(subject.network)
    if not (picture_shape(network.space) and network.has_gradients and batch_norm.sites(network)):
        return
    start = _standardised(_unscaled(network, x))
    steps = variant(subject, start).network.preprocess
    assert steps.mean is not None
    assert steps.std is not None
    mean, std, free = steps.mean, steps.std, torch.zeros(2, *steps.mean.shape, device=x.device, requires_grad=True)
    optimizer = torch.optim.LBFGS([free], max_iter=20, line_search_fn="strong_wolfe")

    def chosen() -> tuple[Tensor, Tensor]:
        return mean + std * free[0], std * free[1].clamp(-12, 12).exp()

    @torch.enable_grad()
    def misfit() -> Tensor:
        optimizer.zero_grad()
        centre, scale = chosen()
        with suppress(FirstMeasured), Moments(stored, first_only=True) as seen:
            network.backend.run(replace(steps, mean=centre, std=scale)(x))
        ((site, (means, variances)),) = seen.found.items()
        own, floor = stored[site[1]], 1e-3 * stored[site[1]].median() + 1e-12
        gaps = (means - stored[site[0]]) / (own + floor).sqrt(), ((variances + floor) / (own + floor)).log() / 2
        total = torch.nn.functional.huber_loss(torch.cat(gaps), torch.zeros_like(torch.cat(gaps)), delta=0.3)
        free.grad = gradient(total, [free])[0]
        return total

    optimizer.step(misfit)
    if free.isfinite().all():
        yield dict(zip(("mean", "std"), map(_typed, (one.detach() for one in chosen())), strict=True))


def arrangements(subject: Subject) -> Iterator[Options]:
    """Changes that move or invert the values of an image."""
    model, space = subject.network.model, subject.network.space
    if space.colour:
        yield {"channels": "rgb" if model.channels == "bgr" else "bgr"}
    if picture_shape(space):
        yield from ({"transpose": not model.transpose}, {"invert": not model.invert})


def decodings(subject: Subject) -> Iterator[Options]:
    """Other ways to crop, resize or resample."""
    model, space, x = subject.network.model, subject.network.space, subject.data.x
    if space.kind == "audio" and (isinstance(x, Files) or x.size < 2**27):
        yield from ({"sample_rate": rate} for rate in RATES if 1 != rate / (subject.data.sample_rate or rate) <= 3)
    if space.kind != "image" or model.origin.processor:
        return
    crop, side = getattr(x, "crop", 1.0), sorted(space.shape)[-2]
    nearby = (round(crop * factor, 3) for factor in (0.95, 1.05) if crop < 1 and crop * factor < 1)
    # Cutting the model's size out of a file as it is needs no resizing, and so loses no detail.
    whole = min(x.decoded(x.files[0]).shape[:2]) if isinstance(x, images.Images) else side
    shares = dict.fromkeys((math.floor(1e4 * side / whole) / 1e4, *CROPS, *nearby))
    yield from ({"crop": share} for share in shares if share != crop and 0.25 <= share <= 1)
    if isinstance(x, images.Images):
        yield {"resize": "crop" if x.squeeze else "squeeze"}
    if model.input_shape is None or None in model.input_shape:
        yield from ({"size": size} for size in SIZES if size != side and side / 8 <= size <= 2 * side)


def column_orders(subject: Subject, x: Tensor, train_columns: Sequence[str]) -> Iterator[Options]:
    from scipy.optimize import linear_sum_assignment

    network, table = subject.network, subject.data.origin.columns
    if table is None or network.space.kind != "table" or any("," in name for name in table.names):
        return
    own = table.names.tolist()
    now, steps = list(network.model.columns or own), network.preprocess
    orders = [list(train_columns), own, sorted(now), now[::-1], now[1:] + now[:1], now[-1:] + now[:-1]]
    if steps.mean is not None and steps.std is not None and steps.mean.numel() == steps.std.numel() == len(own):
        # Each place takes the column whose mean and deviation are nearest to those that the user gave for it.
        mean, std = steps.mean.flatten()[:, None], steps.std.flatten()[:, None]
        cost = ((x.mean(0) - mean) / std).abs().log1p() + (x.std(0).where(x.std(0) > 0, 1) / std).log().abs()
        orders.append([own[column] for column in linear_sum_assignment(cost.cpu().numpy())[1]])
    for a, b in itertools.combinations(range(len(now) if len(now) <= MOST_SWAPPED else 0), 2):
        orders.append([now[b] if place == a else now[a] if place == b else name for place, name in enumerate(now)])
    yield from ({"columns": order} for order in orders if order and order != now)
