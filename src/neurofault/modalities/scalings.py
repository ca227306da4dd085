"""The scales on which networks are commonly trained, each as the options that feed a model so."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from torch import Tensor

from neurofault.core import Network, Subject
from neurofault.core.normalisation import Normalisation
from neurofault.core.options import Options

NONE: Options = {"mean": [0.0], "std": [1.0]}
# The top of the pixels' range, and the mean and standard deviation in those units.
OF_PIXELS: list[tuple[int, Sequence[float], Sequence[float]]] = [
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


def usual_normalisations(channels: int) -> list[Normalisation]:
    """Those above, and then each applied twice, as by mistake."""
    once = []
    for top, mean, std in OF_PIXELS:
        if len(mean) in (1, channels) and any(mean):
            per_channel = (tuple(np.resize(np.divide(values, top), channels).tolist()) for values in (mean, std))
            once.append(Normalisation(*per_channel))
    return [*once, *(one.then(one) for one in once)]


def repeated(normalisation: Normalisation) -> Normalisation | None:
    """The usual normalisation that gives this one if it is applied twice."""
    usual = usual_normalisations(len(normalisation.mean))
    return next((one for one in usual if one.then(one).is_close(normalisation)), None)


def rounded(values: Any) -> list[float]:
    """To the digits that a person would type."""
    if isinstance(values, Tensor):
        values = values.cpu()
    return [float(f"{value:.5g}") for value in np.ravel(values)]


def unscaled(network: Network, x: Tensor) -> Tensor:
    """The model's inputs before the mean and standard deviation."""
    return replace(network.preprocess, mean=None, std=None, blue_first=False)(x)


def of_pixels(subject: Subject, x: Tensor) -> Iterator[Options]:
    space = subject.network.space
    if not (subject.modality.picture_shape(space) or space.max_value):
        return
    channels = subject.modality.by_channel(subject.network, x[:2]).shape[1]
    stored = subject.data.normalisation
    low = float(space.low)
    scaled_already = not space.max_value and x.max() <= 1 < space.high
    span = 1.0 if scaled_already else float(space.span)
    for top, mean, std in OF_PIXELS:
        if len(mean) not in (1, channels):
            continue
        if stored:
            yield {
                "mean": rounded((np.divide(mean, top) - stored.mean) / stored.std),
                "std": rounded(np.divide(std, top) / stored.std),
            }
        elif space.max_value:
            yield {"bounds": (0.0, float(top)), "mean": rounded(mean), "std": rounded(std)}
        else:
            yield {"mean": rounded(low + span * np.divide(mean, top)), "std": rounded(span * np.divide(std, top))}


def standardised(values: Tensor) -> Options:
    """`values` are (values, channels), here and below."""
    std = values.std(0, correction=0)
    return {"mean": rounded(values.mean(0)), "std": rounded(std.where(std > 0, 1))}


def by_range(values: Tensor) -> list[Options]:
    """Onto 0 to 1, onto -1 to 1, and by the largest value of all."""
    least = values.amin(0)
    span = (values.amax(0) - least).where(values.std(0) > 0, 1)
    return [
        {"mean": rounded(least), "std": rounded(span)},
        {"mean": rounded(least + span / 2), "std": rounded(span / 2)},
        {"mean": [0.0], "std": rounded(values.abs().max().clamp_min(1e-30))},
    ]
